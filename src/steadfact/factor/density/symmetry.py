"""Numerical detection of the rotations, permutations and sign flips of the factors that preserve a prior."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from steadfact.factor.density.flat_model import Evaluation, FlatModel
from steadfact.factor.parameters import Symmetry

# The tests run at a random position this far from the initial one, in units of the coordinates' scales,
# because a special position, such as one with zero loadings, can have extra symmetries. Heuristic.
_PERTURBATION_SCALE = 0.1
# Two log priors are equal within this relative tolerance, which allows for rounding.
_LOG_PRIOR_TOLERANCE = 1e-9


class SymmetryTrial(NamedTuple):
    """The effect of applying an orthogonal matrix Q to every site that has a factor dimension."""

    Q: Float[np.ndarray, "L L"]
    site_values: dict[str, np.ndarray]  # After the transformation.
    is_invariant: bool  # The log prior and WΦWᵀ are unchanged.
    is_equivariant: bool  # The log prior is unchanged, W has become WQ, and Φ has become QᵀΦQ.


class SymmetryAnalysis(NamedTuple):
    """The symmetries of a model, and the trials that show them."""

    symmetry: Symmetry
    gauge_site: str | None  # The only D × L site, if rotating it does not change the density.
    site_values: dict[str, np.ndarray]  # Before each trial's transformation.
    trials: list[SymmetryTrial]  # Only those of the symmetries that hold.


def _is_transposed(shape: tuple[int, ...], rank: int) -> bool:
    """Return whether a site is a matrix with a row, and not a column, for each factor."""
    return len(shape) == 2 and shape[0] == rank != shape[1]


def _find_factor_sites(
    flat_model: FlatModel, evaluation: Evaluation[np.ndarray], rng: np.random.Generator
) -> list[str]:
    """Find the sites whose last dimension runs over the factors, and the matrices whose first one does.

    If μ or σ depends on a site, its dimension is assumed to have length L by coincidence.
    """
    noise = jax.tree.map(lambda value: rng.normal(size=value.shape), evaluation.parameters)
    cotangent = noise._replace(W=0 * noise.W, Phi=None if noise.Phi is None else 0 * noise.Phi)
    dependence = flat_model.probe(evaluation.position, cotangent=cotangent).parameter_vjp
    return [
        name
        for name, site in flat_model.sites.items()
        if (site.shape[-1:] == (flat_model.rank,) or _is_transposed(site.shape, flat_model.rank))
        and (name == "W" or not dependence[site.coordinates].any())
    ]


def _run_trial(
    flat_model: FlatModel,
    evaluation: Evaluation[np.ndarray],
    factor_sites: list[str],
    Q: Float[np.ndarray, "L L"],
) -> SymmetryTrial:
    is_signed_permutation = np.isin(Q, (-1, 0, 1)).all()
    site_values = {}
    for name in factor_sites:
        value = evaluation.site_values[name]
        site = flat_model.sites[name]
        is_signed = site.is_untransformed and not site.is_positive
        if site.shape == Q.shape:
            site_values[name] = Q.T @ value @ Q
        elif is_signed or is_signed_permutation:
            A = Q if is_signed else abs(Q)
            site_values[name] = A.T @ value if _is_transposed(site.shape, len(Q)) else value @ A
    transformed = flat_model.probe(evaluation.position, site_values=site_values).evaluation

    before = evaluation.parameters
    after = transformed.parameters
    variable_std = np.sqrt(before.sigma**2 + (before.W**2).sum(1))[:, None]
    W_before = before.W / variable_std
    W_after = after.W / variable_std
    is_rotated = np.allclose(W_after, W_before @ Q)
    if before.Phi is not None and after.Phi is not None:
        is_rotated = is_rotated and np.allclose(after.Phi, Q.T @ before.Phi @ Q)
    # A random projection compares WWᵀ without forming a D × D matrix.
    projection = np.random.default_rng(0).normal(size=len(variable_std))
    has_same_covariance = after.Phi is None and np.allclose(
        projection @ W_after @ W_after.T, projection @ W_before @ W_before.T
    )
    log_prior_change = abs(transformed.log_prior - evaluation.log_prior)
    has_same_prior = bool(log_prior_change < _LOG_PRIOR_TOLERANCE * (1 + abs(evaluation.log_prior)))
    return SymmetryTrial(
        Q=Q,
        site_values=transformed.site_values,
        is_invariant=has_same_prior and (is_rotated or has_same_covariance),
        is_equivariant=has_same_prior and is_rotated,
    )


def analyze_symmetry(
    flat_model: FlatModel, evaluation: Evaluation[np.ndarray], scales: Float[np.ndarray, " P"]
) -> SymmetryAnalysis:
    """Test each sign flip, two permutations that generate all others, and a random rotation."""
    rng = np.random.default_rng(0)
    D, L = evaluation.parameters.W.shape
    position = evaluation.position + _PERTURBATION_SCALE * scales * rng.normal(size=flat_model.size)
    is_within_bounds = (evaluation.lower_bounds < position) & (position < evaluation.upper_bounds)
    evaluation = flat_model.probe(np.where(is_within_bounds, position, evaluation.position)).evaluation
    factor_sites = _find_factor_sites(flat_model, evaluation, rng)
    identity = np.eye(L)

    def run_trial(Q: np.ndarray) -> SymmetryTrial:
        return _run_trial(flat_model, evaluation, factor_sites, Q)

    sign_trials = [run_trial(identity - 2 * np.diag(row)) for row in identity]
    allows_sign = all(trial.is_equivariant for trial in sign_trials)
    trials = sign_trials if allows_sign else []
    if L == 1:
        symmetry = Symmetry(rotation=allows_sign, order=True, sign=allows_sign)
        return SymmetryAnalysis(symmetry, gauge_site=None, site_values=evaluation.site_values, trials=trials)

    cyclic_shift = np.roll(range(L), 1)
    transposition = [1, 0, *range(2, L)]
    order_trials = [run_trial(identity[cyclic_shift]), run_trial(identity[transposition])]
    allows_order = all(trial.is_equivariant for trial in order_trials)
    if allows_order:
        trials += order_trials

    rotation_trial = run_trial(np.linalg.qr(rng.normal(size=(L, L))).Q)
    allows_rotation = rotation_trial.is_equivariant and allows_sign and evaluation.parameters.Phi is None
    if allows_rotation:
        trials.append(rotation_trial)

    loading_sites = [
        name
        for name in factor_sites
        if flat_model.sites[name].shape == (D, L) and flat_model.sites[name].is_untransformed
    ]
    return SymmetryAnalysis(
        symmetry=Symmetry(rotation=allows_rotation, order=allows_order, sign=allows_sign),
        gauge_site=loading_sites[0] if rotation_trial.is_invariant and len(loading_sites) == 1 else None,
        site_values=evaluation.site_values,
        trials=trials,
    )
