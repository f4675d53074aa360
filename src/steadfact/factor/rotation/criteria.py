"""The criteria that rotations minimize, as functions of U for the rotated loadings Λ = W U."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from steadfact.factor.rotation.lbfgs import CriterionEvaluation, RotationCriterion

# The default δ of GPArotation's `geominQ`.
_GEOMIN_DELTA = 0.01
# Array entries in one block of rows or starts: 1 MB, which stays in a CPU's cache.
_MAX_BLOCK_ENTRIES = 2**17
# Orthomax uses W's fourth moments if D × starts is at least this times L². Heuristic: an evaluation then
# costs O(L⁵) in place of O(D L²).
_FOURTH_MOMENT_THRESHOLD = 8
# Orthomax's curvature estimates are raised by this fraction of their mean, and by the constant, so that a
# flat plane does not get a huge step. Heuristic.
_RELATIVE_CURVATURE_FLOOR = 0.1
_ABSOLUTE_CURVATURE_FLOOR = 1e-12


class _QuarticSums(NamedTuple):
    """Sums over the variables, with powers taken entry by entry."""

    cubes: Float[np.ndarray, "fit start L L"]  # ΛᵀΛ³
    squares: Float[np.ndarray, "fit start L L"]  # (Λ²)ᵀΛ²


class _RowCosts(NamedTuple):
    """The terms of a criterion that is a mean over the variables."""

    values: Float[np.ndarray, "fit start D"]
    gradient: Float[np.ndarray, "fit start D L"]  # with respect to Λ


def _compute_flat_outer_products(rows: Float[np.ndarray, "*batch L"]) -> Float[np.ndarray, "*batch L*L"]:
    return np.einsum("...a,...b->...ab", rows, rows).reshape(*rows.shape[:-1], -1)


def _sum_quartics_from_loadings(U: np.ndarray, W: Float[np.ndarray, "fit D L"]) -> _QuarticSums:
    rotated = W[:, None] @ U
    squares = rotated * rotated
    # The copy keeps NumPy from choosing its routine for AᵀA.
    return _QuarticSums(cubes=rotated.mT @ (rotated * squares), squares=squares.mT @ squares.copy())


def _sum_quartics_from_moments(U: np.ndarray, moments: Float[np.ndarray, "fit L*L L*L"]) -> _QuarticSums:
    """Compute the sums from W's fourth moments, at a cost that does not depend on D."""
    L = U.shape[-1]
    column_products = _compute_flat_outer_products(U.mT)
    contracted = (column_products.reshape(len(U), -1, L * L) @ moments).reshape(column_products.shape)
    cubes = np.einsum("fsjab,fsjb->fsja", contracted.reshape(*U.shape, L), U.mT.copy())
    return _QuarticSums(cubes=(cubes @ U).mT, squares=contracted @ column_products.mT)


def _evaluate_orthomax(
    sum_quartics: Callable[[np.ndarray, np.ndarray], _QuarticSums],
    U: Float[np.ndarray, "fit start L L"],
    loadings_or_moments: np.ndarray,
    gram: Float[np.ndarray, "fit 1 L L"],
    weight: Float[np.ndarray, "fit 1 1 1"],
) -> CriterionEvaluation:
    """Evaluate (`weight` Σₗ (Σ_d Λ²)² − Σ Λ⁴) / 4, where `gram` is WᵀW."""
    sums = sum_quartics(U, loadings_or_moments)
    C = U.mT @ gram @ U
    C_diagonal = C.diagonal(0, -2, -1)[..., None, :]
    G = weight * C * C_diagonal - sums.cubes
    G_diagonal = G.diagonal(0, -2, -1)[..., None, :]
    # In the plane of two factors, the criterion is a sinusoid of four times the angle. Its amplitude bounds
    # the second derivative.
    gram_term = 2 * weight * (C_diagonal * C_diagonal.mT + 2 * C * C)
    cosine_coefficient = G_diagonal + G_diagonal.mT + 6 * sums.squares - gram_term
    amplitude = np.sqrt(cosine_coefficient**2 + 16 * (G - G.mT) ** 2)
    # Diagonal entries belong to no plane, and would dominate the mean where the criterion is nearly flat.
    amplitude *= 1 - np.eye(U.shape[-1])
    relative_floor = _RELATIVE_CURVATURE_FLOOR * amplitude.mean((-2, -1), keepdims=True)
    return CriterionEvaluation(
        value=G_diagonal.sum((-2, -1)) / 4,
        gradient=G,
        hessian_diagonal=amplitude + relative_floor + _ABSOLUTE_CURVATURE_FLOOR,
    )


def make_orthomax_criterion(
    W: Float[np.ndarray, "fit D L"], gamma: float, start_count: int
) -> RotationCriterion:
    """Return quartimax for `gamma` = 0 and varimax for 1, on rows of unit norm (Kaiser's normalization)."""
    _, D, L = W.shape
    row_norms = np.sqrt(np.einsum("fdl,fdl->fd", W, W))[..., None]
    is_nonzero = row_norms > 0
    W = W / np.where(is_nonzero, row_norms, 1)
    gram = (W.mT @ W)[:, None]
    weight = gamma / is_nonzero.sum(1, keepdims=True)[:, None]
    if D * start_count < _FOURTH_MOMENT_THRESHOLD * L * L:
        return RotationCriterion(
            function=partial(_evaluate_orthomax, _sum_quartics_from_loadings), data=(W, gram, weight)
        )
    row_blocks = np.array_split(W, 1 + W.size * L // _MAX_BLOCK_ENTRIES, axis=1)
    moments = sum(products.mT @ products for products in map(_compute_flat_outer_products, row_blocks))
    return RotationCriterion(
        function=partial(_evaluate_orthomax, _sum_quartics_from_moments),
        data=(np.asarray(moments), gram, weight),
    )


def _evaluate_mean_cost(
    compute_costs: Callable[[np.ndarray], _RowCosts],
    U: Float[np.ndarray, "fit start L L"],
    W: Float[np.ndarray, "fit D L"],
) -> CriterionEvaluation:
    start_count = U.shape[1]
    block_count = min(start_count, 1 + start_count * W.size // _MAX_BLOCK_ENTRIES)
    values = []
    gradients = []
    for U_block in np.array_split(U, block_count, axis=1):
        rotated = W[:, None] @ U_block
        costs = compute_costs(rotated)
        values.append(costs.values.mean(-1))
        gradients.append(rotated.mT @ costs.gradient / W.shape[1])
    return CriterionEvaluation(value=np.concatenate(values, 1), gradient=np.concatenate(gradients, 1))


def _compute_quartimin_costs(rotated: Float[np.ndarray, "fit start D L"]) -> _RowCosts:
    squares = rotated * rotated
    other_squares = squares @ (1 - np.eye(rotated.shape[-1]))
    return _RowCosts(
        values=np.einsum("...l,...l->...", squares, other_squares) / 4, gradient=rotated * other_squares
    )


def _compute_geomin_costs(rotated: Float[np.ndarray, "fit start D L"]) -> _RowCosts:
    L = rotated.shape[-1]
    squares = rotated * rotated + _GEOMIN_DELTA
    geometric_means = np.exp(np.log(squares) @ np.full(L, 1 / L))
    return _RowCosts(
        values=geometric_means, gradient=rotated / squares * (2 / L * geometric_means)[..., None]
    )


def _compute_target_costs(
    target: Float[np.ndarray, "D L"], rotated: Float[np.ndarray, "fit start D L"]
) -> _RowCosts:
    residuals = np.where(np.isnan(target), 0, rotated - target)
    return _RowCosts(values=np.einsum("...l,...l->...", residuals, residuals) / 2, gradient=residuals)


def make_oblimin_criterion(W: Float[np.ndarray, "fit D L"]) -> RotationCriterion:
    """Return direct oblimin with γ = 0, which is quartimin, without row normalization."""
    return RotationCriterion(function=partial(_evaluate_mean_cost, _compute_quartimin_costs), data=(W,))


def make_geomin_criterion(W: Float[np.ndarray, "fit D L"]) -> RotationCriterion:
    """Return geomin, without row normalization."""
    return RotationCriterion(function=partial(_evaluate_mean_cost, _compute_geomin_costs), data=(W,))


def make_target_criterion(
    W: Float[np.ndarray, "fit D L"], target: Float[np.ndarray, "D L"]
) -> RotationCriterion:
    """Return the squared distance from the entries of `target` that are not NaN."""
    compute_costs = partial(_compute_target_costs, target)
    return RotationCriterion(function=partial(_evaluate_mean_cost, compute_costs), data=(W,))
