"""Limited-memory BFGS over rotation matrices, for many fits and starts at once.

Rotated loadings are W U. A step multiplies U by about I + E, so gradients and steps are L × L matrices in
the current basis. The first two axes of every array are (fit, start).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

# The constants below are heuristic.
# Curvature pairs that the inverse Hessian approximation uses.
_HISTORY_LENGTH = 2
_MAX_STEPS = 5000
# The bound on a step's Frobenius norm, which keeps I + E invertible.
_MAX_STEP_NORM = 0.5
# The step norm at which the starts are ranked. Only the best start continues to the final tolerance.
_SCREENING_TOLERANCE = 1e-4
_FINAL_TOLERANCE = 1e-9
# The final tolerance for warm starts. It is far below the distance between two posterior draws.
_WARM_START_TOLERANCE = 2e-5
# Warm starts are near their optima, so a few steps rank them. Oblique ones begin further away.
_WARM_START_SCREENING_STEPS = 5
_WARM_START_OBLIQUE_SCREENING_STEPS = 20
# A run with a smaller squared gradient norm is at a stationary point, up to rounding.
_MIN_SQUARED_GRADIENT = 1e-28
# A step with a smaller sᵀy found no positive curvature, so it does not update the inverse Hessian.
_MIN_CURVATURE = 1e-30
# Added to a denominator that is zero when the gradient does not change.
_DIVISION_GUARD = 1e-60
# After a step without positive curvature, the inverse Hessian's scale grows by this factor, up to the bound.
_HESSIAN_SCALE_GROWTH = 2
_MAX_HESSIAN_SCALE = 1e12
# A step is rejected if the criterion rises by more than this fraction, which allows for rounding.
_MAX_RELATIVE_INCREASE = 1e-14
# A rejected step divides the length of the next step by this.
_BACKTRACKING_DIVISOR = 3


class CriterionEvaluation(NamedTuple):
    """A rotation criterion and its derivatives with respect to E, at E = 0."""

    value: Float[np.ndarray, "fit start"]
    gradient: Float[np.ndarray, "fit start L L"]
    # A positive estimate of the second derivative in each entry of E, which preconditions the steps.
    hessian_diagonal: Float[np.ndarray, "fit start L L"] | float = 1.0


class RotationCriterion(NamedTuple):
    """A function of U to minimize, and its data."""

    function: Callable[..., CriterionEvaluation]  # called with U and then the entries of `data`
    data: tuple[Float[np.ndarray, "fit ..."], ...]

    def evaluate(self, U: Float[np.ndarray, "fit start L L"]) -> CriterionEvaluation:
        """Evaluate the criterion at W U."""
        return self.function(U, *self.data)


class _RotationIterate(NamedTuple):
    """Each run's U, and the criterion there. The derivatives are projected and flattened."""

    U: Float[np.ndarray, "fit start L L"]
    value: Float[np.ndarray, "fit start"]
    gradient: Float[np.ndarray, "fit start L*L"]
    hessian_diagonal: Float[np.ndarray, "fit start L*L"]

    def select_fits(self, mask: Bool[np.ndarray, " fit"]) -> _RotationIterate:
        return _RotationIterate._make(array[mask] for array in self)


class _CurvaturePair(NamedTuple):
    step: Float[np.ndarray, "fit start L*L"]  # s
    gradient_change: Float[np.ndarray, "fit start L*L"]  # y
    scaled_step: Float[np.ndarray, "fit start L*L"]  # s / sᵀy, or zero without positive curvature

    def select_fits(self, mask: Bool[np.ndarray, " fit"]) -> _CurvaturePair:
        return _CurvaturePair._make(array[mask] for array in self)


def compute_factor_correlation(U: Float[np.ndarray, "*batch L L"]) -> Float[np.ndarray, "*batch L L"]:
    """Return Φ = (UᵀU)⁻¹, the covariance of the factors that have the loadings W U."""
    return np.linalg.inv(U.mT @ U)


def normalize_factor_variances(U: Float[np.ndarray, "*batch L L"]) -> Float[np.ndarray, "*batch L L"]:
    """Scale the columns of U so that Φ has a unit diagonal."""
    return U * np.linalg.norm(np.linalg.inv(U), axis=-1)[..., None, :]


def _evaluate_iterate(criterion: RotationCriterion, U: np.ndarray, oblique: bool) -> _RotationIterate:
    evaluation = criterion.evaluate(U)
    G = evaluation.gradient
    # The projection keeps the factors' variances at 1 and, unless `oblique`, their correlations at 0.
    gradient = G - G.diagonal(0, -2, -1)[..., None] * compute_factor_correlation(U) if oblique else G - G.mT
    hessian_diagonal = evaluation.hessian_diagonal + np.zeros(G.shape)
    flat_shape = (*evaluation.value.shape, -1)
    return _RotationIterate(
        U=U,
        value=evaluation.value,
        gradient=gradient.reshape(flat_shape),
        hessian_diagonal=hessian_diagonal.reshape(flat_shape),
    )


def _apply_step(U: np.ndarray, step: np.ndarray, oblique: bool) -> np.ndarray:
    E = step.reshape(U.shape)
    if oblique:
        return normalize_factor_variances(U + U @ E)
    # The Cayley transform of the skew-symmetric E is orthogonal.
    return 2 * U @ np.linalg.inv(np.eye(U.shape[-1]) - E / 2) - U


def _compute_dots(a: np.ndarray, b: np.ndarray) -> Float[np.ndarray, "fit start 1"]:
    return np.vecdot(a, b)[..., None]


def _compute_direction(
    iterate: _RotationIterate, history: list[_CurvaturePair], inverse_hessian_scale: np.ndarray
) -> Float[np.ndarray, "fit start L*L"]:
    """Return the search direction, by the two-loop recursion."""
    direction = -iterate.gradient
    coefficients = []
    for pair in reversed(history):
        coefficients.append(_compute_dots(pair.scaled_step, direction))
        direction -= coefficients[-1] * pair.gradient_change
    direction *= inverse_hessian_scale / iterate.hessian_diagonal
    for pair in history:
        correction = _compute_dots(pair.gradient_change, direction) * pair.scaled_step
        direction += coefficients.pop() * pair.step - correction
    return direction


def _update_curvature(
    step: np.ndarray, current: _RotationIterate, proposal: _RotationIterate, inverse_hessian_scale: np.ndarray
) -> tuple[_CurvaturePair, np.ndarray]:
    """Return the step's curvature pair and the next scale of the initial inverse Hessian."""
    gradient_change = proposal.gradient - current.gradient
    curvature = _compute_dots(step, gradient_change)
    is_convex = curvature > _MIN_CURVATURE
    scaled_step = step / np.where(is_convex, curvature, np.inf)
    squared_change = _compute_dots(gradient_change, gradient_change / proposal.hessian_diagonal)
    next_scale = np.where(
        is_convex,
        curvature / (squared_change + _DIVISION_GUARD),
        inverse_hessian_scale * _HESSIAN_SCALE_GROWTH,
    )
    pair = _CurvaturePair(step=step, gradient_change=gradient_change, scaled_step=scaled_step)
    return pair, np.minimum(next_scale, _MAX_HESSIAN_SCALE)


def _run_lbfgs(
    criterion: RotationCriterion,
    U: Float[np.ndarray, "fit start L L"],
    oblique: bool,
    tolerance: float,
    max_steps: int,
) -> Float[np.ndarray, "fit 1 L L"]:
    """Return each fit's best final U. A fit leaves the batch when all its starts have converged."""
    current = _evaluate_iterate(criterion, U, oblique)
    best_U = np.empty_like(U[:, :1])
    fit_indices = np.arange(len(U))
    history: list[_CurvaturePair] = []
    inverse_hessian_scale = np.ones((*current.value.shape, 1))
    step_scale = np.ones_like(inverse_hessian_scale)
    for remaining_steps in reversed(range(max_steps)):
        direction = _compute_direction(current, history, inverse_hessian_scale)
        direction_norm = np.sqrt(_compute_dots(direction, direction))
        has_gradient = _compute_dots(current.gradient, current.gradient) > _MIN_SQUARED_GRADIENT
        is_running = (step_scale * direction_norm >= tolerance) & has_gradient
        is_active = is_running.any((1, 2)) & (remaining_steps > 0)

        if not is_active.all():
            is_finished = ~is_active
            best_starts = current.value[is_finished].argmin(1)
            best_U[fit_indices[is_finished], 0] = current.U[is_finished, best_starts]
            if not is_active.any():
                break
            fit_indices = fit_indices[is_active]
            direction = direction[is_active]
            direction_norm = direction_norm[is_active]
            inverse_hessian_scale = inverse_hessian_scale[is_active]
            step_scale = step_scale[is_active]
            current = current.select_fits(is_active)
            history = [pair.select_fits(is_active) for pair in history]
            criterion = criterion._replace(data=tuple(array[is_active] for array in criterion.data))

        step = direction * (step_scale * _MAX_STEP_NORM / np.maximum(direction_norm, _MAX_STEP_NORM))
        proposal = _evaluate_iterate(criterion, _apply_step(current.U, step, oblique), oblique)
        pair, inverse_hessian_scale = _update_curvature(step, current, proposal, inverse_hessian_scale)
        history = [*history, pair][-_HISTORY_LENGTH:]

        # The negation also rejects NaN.
        is_rejected = ~(proposal.value <= current.value + _MAX_RELATIVE_INCREASE * abs(current.value))
        step_scale = np.where(is_rejected[..., None], step_scale / _BACKTRACKING_DIVISOR, 1.0)
        if is_rejected.any():
            for proposed_array, current_array in zip(proposal, current, strict=True):
                proposed_array[is_rejected] = current_array[is_rejected]
        current = proposal
    return best_U


def minimize_criterion(
    criterion: RotationCriterion,
    starts: Float[np.ndarray, "*fit start L L"],
    *,
    oblique: bool,
    is_warm_start: bool = False,
) -> Float[np.ndarray, "fit L L"]:
    """Return each fit's U with the lowest criterion. `starts` without a fit axis are shared by all fits."""
    if is_warm_start:
        screening_steps = _WARM_START_OBLIQUE_SCREENING_STEPS if oblique else _WARM_START_SCREENING_STEPS
        final_tolerance = _WARM_START_TOLERANCE
    else:
        screening_steps = _MAX_STEPS
        final_tolerance = _FINAL_TOLERANCE
    fit_count = len(criterion.data[0])
    U = starts + np.zeros((fit_count, 1, 1, 1))
    if U.shape[1] > 1:
        U = _run_lbfgs(criterion, U, oblique, _SCREENING_TOLERANCE, screening_steps)
    return _run_lbfgs(criterion, U, oblique, final_tolerance, _MAX_STEPS)[:, 0]
