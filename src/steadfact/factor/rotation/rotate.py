"""Rotations of standardized loadings, for a batch of fits. The rotated loadings are W U."""

from functools import cache

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from steadfact.data.validation.arrays import freeze_array
from steadfact.factor.rotation.criteria import (
    make_geomin_criterion,
    make_oblimin_criterion,
    make_orthomax_criterion,
    make_target_criterion,
)
from steadfact.factor.rotation.factor_order import MIN_SIGNAL_TO_NOISE
from steadfact.factor.rotation.lbfgs import (
    RotationCriterion,
    compute_factor_correlation,
    minimize_criterion,
    normalize_factor_variances,
)
from steadfact.factor.rotation.target import Target, align_target
from steadfact.metrics.matching import solve_procrustes
from steadfact.numerics.linalg import compute_column_signs, compute_signs

ROTATIONS = ("varimax", "quartimax", "promax", "oblimin", "geomin", "triangular", "none")
_OBLIQUE_ROTATIONS = ("promax", "oblimin", "geomin")
_ORTHOMAX_GAMMAS = {"varimax": 1.0, "quartimax": 0.0}

# Starts for each criterion, which has several local optima. Heuristic; geomin has the most optima.
_ORTHOMAX_START_COUNT = 8
_OBLIMIN_START_COUNT = 20
_TARGET_START_COUNT = 20
_GEOMIN_START_COUNT = 50
# The default of R's `promax`.
_PROMAX_POWER = 4


@cache
def _make_orthogonal_starts(start_count: int, rank: int) -> Float[np.ndarray, "start L L"]:
    """Return the identity, followed by random orthogonal matrices that are the same in every call."""
    starts = np.linalg.qr(np.random.default_rng(0).normal(size=(start_count, rank, rank))).Q
    starts[0] = np.eye(rank)
    return freeze_array(starts)


def _make_identities(W: Float[np.ndarray, "fit D L"]) -> Float[np.ndarray, "fit L L"]:
    return np.tile(np.eye(W.shape[-1]), (len(W), 1, 1))


def _compute_column_signs(
    W: Float[np.ndarray, "fit D L"], U: Float[np.ndarray, "fit L L"]
) -> Float[np.ndarray, "fit 1 L"]:
    """Return the conventional sign of each column of W U."""
    return compute_column_signs(W @ U)[:, None]


def _optimize_rotation(
    criterion: RotationCriterion,
    W: Float[np.ndarray, "fit D L"],
    starts: Float[np.ndarray, "*fit start L L"],
    warm_starts: Float[np.ndarray, "start D _"] | None,
    *,
    oblique: bool,
) -> Float[np.ndarray, "fit L L"]:
    """Minimize from `starts`, or instead from the rotations that bring W closest to each of `warm_starts`."""
    if warm_starts is None:
        return minimize_criterion(criterion, starts, oblique=oblique)
    procrustes_starts = solve_procrustes(W[:, None], warm_starts[..., : W.shape[-1]])
    return minimize_criterion(criterion, procrustes_starts, oblique=oblique, is_warm_start=True)


def _solve_orthomax(W: np.ndarray, gamma: float, warm_starts: np.ndarray | None) -> np.ndarray:
    rank = W.shape[-1]
    # With two factors, the criterion is a sinusoid of one angle, so all its optima are equivalent.
    starts = _make_orthogonal_starts(_ORTHOMAX_START_COUNT if rank > 2 else 1, rank)
    criterion = make_orthomax_criterion(W, gamma, len(starts) if warm_starts is None else 1)
    return _optimize_rotation(criterion, W, starts, warm_starts, oblique=False)


def _solve_promax(W: np.ndarray, warm_starts: np.ndarray | None) -> np.ndarray:
    U = _solve_orthomax(W, _ORTHOMAX_GAMMAS["varimax"], warm_starts)
    varimax_loadings = W @ U
    target = varimax_loadings * abs(varimax_loadings) ** (_PROMAX_POWER - 1)
    return normalize_factor_variances(U @ np.linalg.pinv(varimax_loadings) @ target)


def _solve_triangular(W: np.ndarray) -> np.ndarray:
    """Return the U that makes the first L nonzero rows lower-triangular, with a positive diagonal."""
    rank = W.shape[-1]
    U, triangle = np.linalg.qr([loadings[loadings.any(1)][:rank].T for loadings in W])
    return U * compute_signs(triangle.diagonal(0, 1, 2))[:, None]


def _solve_target(
    W: np.ndarray, target: Float[np.ndarray, "D L"], oblique: bool, warm_starts: np.ndarray | None
) -> np.ndarray:
    filled_target = np.nan_to_num(target)
    procrustes_solution = solve_procrustes(W, filled_target)
    starts = procrustes_solution[:, None] @ _make_orthogonal_starts(_TARGET_START_COUNT, W.shape[-1])
    U = _optimize_rotation(make_target_criterion(W, target), W, starts, warm_starts, oblique=oblique)
    # A target column without nonzero entries does not determine its factor's sign.
    return U * np.where(filled_target.any(0), 1, _compute_column_signs(W, U))


def _solve_simple_structure(
    W: np.ndarray, rotation: str | None, warm_starts: np.ndarray | None
) -> np.ndarray:
    """Return U for a named criterion, with decreasing sums of squares and conventional signs in W U."""
    rank = W.shape[-1]
    if rank == 1 or rotation in (None, "none"):
        U = _make_identities(W)
    elif rotation in _ORTHOMAX_GAMMAS:
        U = _solve_orthomax(W, _ORTHOMAX_GAMMAS[rotation], warm_starts)
    elif rotation == "promax":
        U = _solve_promax(W, warm_starts)
    elif rotation == "oblimin":
        starts = _make_orthogonal_starts(_OBLIMIN_START_COUNT, rank)
        U = _optimize_rotation(make_oblimin_criterion(W), W, starts, warm_starts, oblique=True)
    else:
        starts = _make_orthogonal_starts(_GEOMIN_START_COUNT, rank)
        U = _optimize_rotation(make_geomin_criterion(W), W, starts, warm_starts, oblique=True)
    sums_of_squares = (U * (W.mT @ W @ U)).sum(1)
    order = np.argsort(-sums_of_squares, kind="stable")
    U = np.take_along_axis(U, order[:, None], -1)
    return U * _compute_column_signs(W, U)


def compute_rotation_criterion(
    W: Float[np.ndarray, "fit D L"], rotation: str | Target | None
) -> Float[np.ndarray, " fit"]:
    """Return the criterion of `rotation` at W. It is zero for promax, a target and the closed forms."""
    match rotation:
        case "varimax" | "quartimax":
            criterion = make_orthomax_criterion(W, _ORTHOMAX_GAMMAS[rotation], start_count=1)
        case "oblimin":
            criterion = make_oblimin_criterion(W)
        case "geomin":
            criterion = make_geomin_criterion(W)
        case _:
            return np.zeros(len(W))
    return criterion.evaluate(_make_identities(W)[:, None]).value[:, 0]


def to_canonical_form(
    W: Float[np.ndarray, "fit D L"], uniquenesses: Float[np.ndarray, "fit D"]
) -> tuple[Float[np.ndarray, "fit D L"], Int[np.ndarray, " fit"]]:
    """Rotate W so that WᵀΨ⁻¹W is diagonal and decreasing, and set negligible factors to zero.

    Returns the loadings and each fit's number of nonzero factors.
    """
    signal_to_noise, eigenvectors = np.linalg.eigh(W.mT @ (W / uniquenesses[..., None]))
    is_nonzero = signal_to_noise > MIN_SIGNAL_TO_NOISE
    U = eigenvectors * _compute_column_signs(W, eigenvectors) * is_nonzero[:, None]
    return W @ U[..., ::-1], is_nonzero.sum(1)


def is_oblique(rotation: str | Target | None) -> bool:
    """Return whether `rotation` lets the factors correlate."""
    return rotation.oblique if isinstance(rotation, Target) else rotation in _OBLIQUE_ROTATIONS


def rotate_loadings(
    W: Float[np.ndarray, "fit D L"],
    uniquenesses: Float[np.ndarray, "fit D"],
    rotation: str | Target | None,
    variables: pd.Index | None = None,
    *,
    use_eigenvalue_order: bool = False,
    warm_starts: Float[np.ndarray, "start D L"] | None = None,
) -> tuple[Float[np.ndarray, "fit D L"], Float[np.ndarray, "fit L L"]]:
    """Rotate the standardized loadings of a batch of fits.

    Parameters
    ----------
    W : ndarray of shape (fit, D, L)
        Loadings of uncorrelated factors.
    uniquenesses : ndarray of shape (fit, D)
        The diagonal of Ψ.
    rotation : str, Target or None
        A name in `ROTATIONS`, or a target.
    variables : Index, optional
        The variables' labels, to which a target's rows are matched.
    use_eigenvalue_order : bool, default False
        Whether unrotated factors stay in the order of their eigenvalues, as in PCA.
    warm_starts : ndarray of shape (start, D, L), optional
        Warm starts: loadings near the solution. They replace the random starts and loosen the tolerance.

    Returns
    -------
    W : ndarray of shape (fit, D, L)
        The rotated loadings.
    Phi : ndarray of shape (fit, L, L)
        The factor correlations.
    """
    _, D, rank = W.shape
    # The canonical form makes the starts independent of the rotation in which EM ended.
    W, nonzero_counts = to_canonical_form(W, uniquenesses)
    identities = _make_identities(W)
    U = identities.copy()
    if isinstance(rotation, Target):
        if rotation.oblique and nonzero_counts.min() < rank:
            raise ValueError(
                f"Only {nonzero_counts.min()} of {rank} factors have loadings, too few for an oblique target."
            )
        U = _solve_target(W, align_target(rotation, D, variables), rotation.oblique, warm_starts)
    elif not (use_eigenvalue_order and rotation in (None, "none")):
        # Zero factors stay last, and are not rotated.
        for count in np.unique(nonzero_counts[nonzero_counts > 0]):
            has_count = nonzero_counts == count
            nonzero_W = W[has_count, :, :count]
            if rotation == "triangular":
                U[has_count, :count, :count] = _solve_triangular(nonzero_W)
            else:
                U[has_count, :count, :count] = _solve_simple_structure(nonzero_W, rotation, warm_starts)
    rotated = W @ U
    if rotation == "triangular":
        is_above_diagonal = W.any(2).cumsum(1)[..., None] <= np.arange(rank)
        rotated[is_above_diagonal] = 0
    if not is_oblique(rotation):
        return rotated, identities
    Phi = compute_factor_correlation(U)
    # Remove the rounding error in the symmetry and the diagonal.
    return rotated, np.where(identities, 1, (Phi + Phi.mT) / 2)
