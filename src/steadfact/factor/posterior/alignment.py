"""Alignment of draws with the MAP, by the rotations, permutations and sign flips that preserve the prior."""

from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Float

from steadfact.factor.parameters import Symmetry
from steadfact.factor.posterior.draws import Draws, compute_variable_std
from steadfact.factor.posterior.site_transforms import SiteTransform, transform_site
from steadfact.factor.result import FactorFit
from steadfact.factor.rotation.factor_order import match_factors
from steadfact.factor.rotation.rotate import (
    compute_rotation_criterion,
    is_oblique,
    rotate_loadings,
    to_canonical_form,
)
from steadfact.factor.rotation.target import Target
from steadfact.numerics.chunking import ceil_divide, choose_chunk_size, iterate_chunks
from steadfact.numerics.threading import map_partitions

# The loadings that are rotated together. Heuristic.
_CHUNK_ENTRIES = 2**18
# The draws on which warm starts are compared with a full search are limited in number, and to a number of
# chunks. Both are heuristic.
_MAX_TRIAL_DRAWS = 100
_MAX_TRIAL_CHUNKS = 10
# Two rotations are the same optimum if no standardized loading differs by more. Heuristic.
_SAME_OPTIMUM_TOLERANCE = 5e-3
# The trial draws that are tried as further warm starts. Heuristic.
_MAX_WARM_START_CANDIDATES = 8
# Warm starts replace the full search if they are worse on at most this fraction of draws, net. Heuristic.
_MAX_WORSE_FRACTION = 0.03

type Loadings = Float[np.ndarray, "draw D L"]
type Correlations = Float[np.ndarray, "draw L L"]


def _rotate_draws(
    W: Loadings, uniquenesses: Float[np.ndarray, "draw D"], fit: FactorFit, warm_starts: Loadings | None
) -> tuple[Loadings, Correlations]:
    """Rotate each draw by the criterion of `fit`, so that intervals include the rotation's uncertainty."""
    rotation = fit.model.rotation
    has_target = isinstance(rotation, Target)
    # Factors that the prior has shrunk to zero are not rotated, because they would add noise to the others.
    active_count = int(fit.standardized_loadings.any(0).sum())
    if has_target or active_count == 0:
        active_count = fit.rank
    W = to_canonical_form(W, uniquenesses)[0] if active_count < fit.rank else W.copy()
    Phi = np.tile(np.eye(fit.rank), (len(W), 1, 1))
    active = slice(active_count)
    W[..., active], Phi[:, active, active] = rotate_loadings(
        W[..., active],
        uniquenesses,
        rotation,
        fit.variables,
        use_eigenvalue_order=fit.model.isotropic,
        warm_starts=warm_starts,
    )
    if rotation == "triangular":
        return W, Phi
    return match_factors(W, Phi, fit.standardized_loadings, Symmetry(order=not has_target))


def _select_warm_starts(
    align_trial_draws: Callable[[Loadings | None], Loadings], fit: FactorFit
) -> Loadings | None:
    """Return a few starts that rotate the trial draws as well as a full search does, or None if none do."""
    reference = align_trial_draws(None)
    reference_criterion = compute_rotation_criterion(reference, fit.model.rotation)

    def compare_with_reference(warm_starts: Loadings) -> tuple[np.ndarray, int]:
        """Return the indices of the draws that reach a worse optimum, and the number that reach a better."""
        W = align_trial_draws(warm_starts)
        is_different = abs(W - reference).max((1, 2)) > _SAME_OPTIMUM_TOLERANCE
        is_better = compute_rotation_criterion(W, fit.model.rotation) < reference_criterion
        return np.flatnonzero(is_different & ~is_better), (is_different & is_better).sum()

    warm_starts = fit.standardized_loadings[None]
    worse_indices, better_count = compare_with_reference(warm_starts)
    tried_indices: list[int] = []
    for _ in range(_MAX_WARM_START_CANDIDATES):
        untried_indices = np.setdiff1d(worse_indices, tried_indices)
        if not untried_indices.size:
            break
        tried_indices.append(untried_indices[0])
        candidate_starts = np.vstack([warm_starts, reference[None, untried_indices[0]]])
        candidate_worse_indices, candidate_better_count = compare_with_reference(candidate_starts)
        if len(candidate_worse_indices) < len(worse_indices):
            warm_starts = candidate_starts
            worse_indices = candidate_worse_indices
            better_count = candidate_better_count
    return warm_starts if len(worse_indices) - better_count <= _MAX_WORSE_FRACTION * len(reference) else None


def _align_loadings(
    draws: Draws, variable_std: Float[np.ndarray, "chain draw D"], fit: FactorFit, symmetry: Symmetry
) -> tuple[Float[np.ndarray, "chain draw D L"], Float[np.ndarray, "chain draw L L"]]:
    """Return the aligned W and Φ. Like the MAP, the draws are rotated on the correlation scale."""
    parameters = draws.parameters
    chain_count, draw_count, D, L = parameters.W.shape
    total_count = chain_count * draw_count
    W = np.reshape(parameters.W, (total_count, D, L))
    variable_std = variable_std.reshape(total_count, D)
    uniquenesses = (parameters.sigma.reshape(total_count, D) / variable_std) ** 2
    if parameters.Phi is None:
        Phi = np.tile(np.eye(L), (total_count, 1, 1))
    else:
        Phi = np.reshape(parameters.Phi, (total_count, L, L)).copy()
    is_varying = fit.is_varying

    def align_chunk(chunk: slice, warm_starts: Loadings | None) -> tuple[Loadings, Correlations]:
        """Return standardized loadings of all columns, including the constant ones."""
        standardized = np.zeros((len(W[chunk]), len(is_varying), L))
        standardized[:, is_varying] = W[chunk] / variable_std[chunk, :, None]
        if not symmetry.rotation:
            return match_factors(standardized, Phi[chunk], fit.standardized_loadings, symmetry)
        all_uniquenesses = np.ones(standardized.shape[:2])
        all_uniquenesses[:, is_varying] = uniquenesses[chunk]
        return _rotate_draws(standardized, all_uniquenesses, fit, warm_starts)

    chunk_size = choose_chunk_size(D * L, _CHUNK_ENTRIES)
    trial_count = min(_MAX_TRIAL_DRAWS, _MAX_TRIAL_CHUNKS * chunk_size)
    trial_draws = slice(None, None, ceil_divide(total_count, trial_count))
    warm_starts = _select_warm_starts(lambda starts: align_chunk(trial_draws, starts)[0], fit)
    aligned_W = np.empty_like(W)

    def align_partition(partition: slice) -> None:
        for chunk in iterate_chunks(partition, chunk_size):
            standardized, Phi[chunk] = align_chunk(chunk, warm_starts)
            aligned_W[chunk] = standardized[:, is_varying] * variable_std[chunk, :, None]

    map_partitions(align_partition, total_count, 2 * W.size)
    return aligned_W.reshape(parameters.W.shape), Phi.reshape(chain_count, draw_count, L, L)


def align_draws(
    draws: Draws, fit: FactorFit, symmetry: Symmetry, site_transforms: Mapping[str, SiteTransform]
) -> Draws:
    """Align each draw with `fit`. Sites whose transform is unknown are dropped."""
    parameters = draws.parameters
    variable_std = compute_variable_std(parameters)
    W, Phi = _align_loadings(draws, variable_std, fit, symmetry)

    sites = {
        name: value
        for name, value in draws.sites.items()
        if site_transforms[name] is not SiteTransform.UNKNOWN
    }
    if parameters.Phi is not None and site_transforms.get("z") is SiteTransform.SCORES:
        # The model samples z for uncorrelated factors.
        sites["z"] = sites["z"] @ np.linalg.cholesky(parameters.Phi).mT
    if sites:
        # A is the matrix that alignment has applied to each draw's loadings.
        row_scales = variable_std[..., None]
        A = np.linalg.pinv(parameters.W / row_scales) @ (W / row_scales)
        if not symmetry.rotation:
            A = A.round()
        sites = {name: transform_site(site_transforms[name], value, A) for name, value in sites.items()}

    is_correlated = parameters.Phi is not None or (symmetry.rotation and is_oblique(fit.model.rotation))
    return draws._replace(
        parameters=parameters._replace(W=W, Phi=Phi if is_correlated else None), sites=sites
    )
