"""Limited-memory BFGS for the mode of a log density, as a solver for the batch loop.

A coordinate on a bound, or at zero where the density is not smooth, stays there until the gradient points
away. Zeros under a Laplace prior are therefore exact. Each step evaluates the density once: a rejected step
is the next trial of a backtracking line search, so all runs of a batch do the same work.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from steadfact.numerics.solver import StepResult, map_step
from steadfact.numerics.typing import AnyArray, PyTree, Scalar

#: The number of curvature pairs. Heuristic.
HISTORY_LENGTH = 10
# The largest change of a scaled coordinate in one step. Heuristic.
_MAX_STEP = 1.0
# The inverse Hessian's scale before the first curvature pair, and its limit without one. Heuristic.
_INITIAL_INVERSE_HESSIAN_SCALE = 0.25
_MAX_INVERSE_HESSIAN_SCALE = 1e3
# One-sided derivatives are evaluated at this distance from zero.
_ONE_SIDED_OFFSET = 1e-12
# A pair is used only if its curvature is positive, and large enough to divide by.
_MIN_CURVATURE = 1e-300
# The constant of the Armijo condition, at its customary value.
_ARMIJO_CONSTANT = 1e-4
# A relative increase of the loss that is attributed to rounding.
_LOSS_ROUNDING = 2e-14
# A rejected step is divided by this. Heuristic.
_BACKTRACKING_DIVISOR = 4
# Once a step has shrunk to this fraction of a steepest-descent step, the solver takes that one. Heuristic.
_MIN_STEP_RATIO = 1e-3
# A negligible step counts as convergence if the gradient is within this multiple of the tolerance. Heuristic.
_GRADIENT_TOLERANCE_RATIO = 100
# The derivative of the deviance above which a coordinate past its threshold is diverging. Heuristic.
_MIN_DIVERGING_GRADIENT = 0.5


class Objective(Hashable, Protocol):
    """A log density over flat vectors. Equal instances share compiled code."""

    def compute_log_density(self, arguments: PyTree, position: Float[Array, " P"], /) -> Float[Array, ""]:
        """Return the value to maximize."""


class OptimizerInputs(NamedTuple):
    """The constant inputs of one run. Bounds and thresholds are in scaled coordinates: position / scales."""

    arguments: PyTree  # Passed to the objective.
    row_count: Scalar  # The loss is −2 / row_count times the log density.
    scales: Float[AnyArray, " P"]
    lower_bounds: Float[AnyArray, " P"]
    upper_bounds: Float[AnyArray, " P"]
    nonsmooth_mask: Bool[AnyArray, " P"] | None  # Where the gradient jumps at zero. None if it does nowhere.
    # If the loss still decreases with a coordinate that is below its threshold, the run ends at a loss of −∞.
    divergence_thresholds: Float[AnyArray, " P"]


class LbfgsState(NamedTuple):
    """The last accepted iterate and the next trial step, in scaled coordinates."""

    scaled_position: Float[AnyArray, " P"]
    loss: Scalar
    gradient: Float[AnyArray, " P"]  # Zero for coordinates that are fixed at a bound or at zero.
    direction: Float[AnyArray, " P"]
    step_length: Scalar
    position_changes: Float[AnyArray, "history P"]  # The most recent pair is last.
    gradient_changes: Float[AnyArray, "history P"]
    inverse_hessian_scale: Scalar  # The inverse of the curvature along the last step.


def create_initial_state(scaled_position: Float[np.ndarray, " P"]) -> LbfgsState:
    """Return a state whose first step evaluates `scaled_position`, clipped to the bounds."""
    empty_history = np.zeros((HISTORY_LENGTH, len(scaled_position)))
    return LbfgsState(
        scaled_position=scaled_position,
        loss=np.float64(np.inf),
        gradient=np.zeros_like(scaled_position),
        direction=np.zeros_like(scaled_position),
        step_length=np.float64(1),
        position_changes=empty_history,
        gradient_changes=empty_history,
        inverse_hessian_scale=np.float64(_INITIAL_INVERSE_HESSIAN_SCALE),
    )


def _compute_direction(
    g: Float[Array, " P"], S: Float[Array, "history P"], Y: Float[Array, "history P"], gamma: Array
) -> Float[Array, " P"]:
    """Return −Hg in the compact form of Byrd, Nocedal and Schnabel, starting from H₀ = `gamma` I."""
    products = S @ Y.T
    is_convex = products.diagonal() > _MIN_CURVATURE
    R = jnp.where(is_convex & is_convex[:, None], jnp.triu(products), jnp.eye(HISTORY_LENGTH))
    a = solve_triangular(R, S @ g * is_convex)
    q = gamma * (g - a @ Y)
    return -q - solve_triangular(R, (R.diagonal() * a - Y @ q) * is_convex, trans=1) @ S


def _propose_position(inputs: OptimizerInputs, state: LbfgsState) -> Float[Array, " P"]:
    """Take the trial step. A nonsmooth coordinate stops at zero, and leaves zero only downhill."""
    current = state.scaled_position
    proposal = jnp.clip(
        current + state.step_length * state.direction, inputs.lower_bounds, inputs.upper_bounds
    )
    if inputs.nonsmooth_mask is None:
        return proposal
    crosses_zero = jnp.where(current == 0, proposal * state.gradient > 0, proposal * current < 0)
    return jnp.where(inputs.nonsmooth_mask & crosses_zero, 0, proposal)


def _accept_step(
    state: LbfgsState, scaled_position: Array, loss: Array, gradient: Array, is_free: Array
) -> LbfgsState:
    position_change = scaled_position - state.scaled_position
    gradient_change = (gradient - state.gradient) * is_free
    curvature = position_change @ gradient_change
    inverse_hessian_scale = jnp.where(
        curvature > 0,
        curvature / (gradient_change @ gradient_change),
        jnp.minimum(2 * state.inverse_hessian_scale, _MAX_INVERSE_HESSIAN_SCALE),
    )
    position_changes = jnp.vstack([state.position_changes[1:], position_change])
    gradient_changes = jnp.vstack([state.gradient_changes[1:], gradient_change])
    direction = _compute_direction(
        gradient, position_changes * is_free, gradient_changes * is_free, inverse_hessian_scale
    )
    direction = jnp.where(direction @ gradient < 0, direction, -inverse_hessian_scale * gradient)
    return LbfgsState(
        scaled_position=scaled_position,
        loss=loss,
        gradient=gradient,
        direction=direction,
        step_length=_MAX_STEP / jnp.maximum(jnp.abs(direction).max(), _MAX_STEP),
        position_changes=position_changes,
        gradient_changes=gradient_changes,
        inverse_hessian_scale=inverse_hessian_scale,
    )


def _reject_step(state: LbfgsState) -> LbfgsState:
    """Shorten the step. After clipping to the bounds, only steepest descent is sure to reduce the loss."""
    step_size = state.step_length * jnp.abs(state.direction).max()
    has_stalled = step_size < _MIN_STEP_RATIO * state.inverse_hessian_scale * jnp.abs(state.gradient).max()
    steepest_descent = -state.step_length * state.inverse_hessian_scale * state.gradient
    return state._replace(
        direction=jnp.where(has_stalled, steepest_descent, state.direction),
        step_length=state.step_length / _BACKTRACKING_DIVISOR,
    )


@dataclass(frozen=True)
class LbfgsSolver:
    """The static part of the solver. Its shared input is the tolerance on the scaled gradient."""

    objective: Objective
    batch_axis = 0

    def _evaluate_loss(
        self, inputs: OptimizerInputs, scaled_position: Float[Array, " P"]
    ) -> tuple[Float[Array, ""], Float[Array, " P"], Bool[Array, " P"]]:
        """Return the loss, its projected gradient, and the mask of the coordinates that may change."""

        @jax.value_and_grad
        def compute_loss(scaled_position: Array) -> Array:
            position = scaled_position * inputs.scales
            return -2 * self.objective.compute_log_density(inputs.arguments, position) / inputs.row_count

        if inputs.nonsmooth_mask is None:
            loss, gradient = compute_loss(scaled_position)
            is_fixed = jnp.zeros(len(scaled_position), bool)
        else:
            offset = jnp.where(inputs.nonsmooth_mask & (scaled_position == 0), _ONE_SIDED_OFFSET, 0)
            both_sides = jnp.stack([scaled_position - offset, scaled_position + offset])
            (loss, _), (left_gradient, right_gradient) = jax.vmap(compute_loss)(both_sides)
            gradient = jnp.where(right_gradient < 0, right_gradient, left_gradient)
            is_fixed = (offset > 0) & (left_gradient <= 0) & (right_gradient >= 0)
        is_fixed |= (scaled_position <= inputs.lower_bounds) & (gradient >= 0)
        is_fixed |= (scaled_position >= inputs.upper_bounds) & (gradient <= 0)
        return loss, jnp.where(is_fixed, 0, gradient), ~is_fixed

    def _step_run(
        self, tolerance: Array, inputs: OptimizerInputs, state: LbfgsState
    ) -> tuple[LbfgsState, StepResult]:
        proposal = _propose_position(inputs, state)
        loss, gradient, is_free = self._evaluate_loss(inputs, proposal)
        predicted_change = jnp.minimum(state.gradient @ (proposal - state.scaled_position), 0)
        max_loss = (
            state.loss + _ARMIJO_CONSTANT * predicted_change + _LOSS_ROUNDING * (1 + jnp.abs(state.loss))
        )
        is_accepted = (loss <= max_loss) & jnp.isfinite(gradient @ gradient)
        accepted_state = _accept_step(state, proposal, loss, gradient, is_free)
        state = jax.tree.map(
            lambda accepted, rejected: jnp.where(is_accepted, accepted, rejected),
            accepted_state,
            _reject_step(state),
        )

        is_decreasing = state.gradient * inputs.row_count > _MIN_DIVERGING_GRADIENT * inputs.scales
        is_unbounded = ((state.scaled_position < inputs.divergence_thresholds) & is_decreasing).any()
        max_gradient = jnp.abs(state.gradient).max()
        has_negligible_step = jnp.abs(accepted_state.direction).max() <= tolerance
        is_stationary = (max_gradient <= tolerance) | (
            has_negligible_step & (max_gradient <= _GRADIENT_TOLERANCE_RATIO * tolerance)
        )
        return state, StepResult(
            loss=jnp.where(is_unbounded, -jnp.inf, state.loss),
            converged=is_accepted & is_stationary,
            feasible=jnp.array(True),
        )

    def step(
        self, tolerance: Array, inputs: OptimizerInputs, state: LbfgsState, max_steps_reached: Array, /
    ) -> tuple[LbfgsState, StepResult]:
        """Advance each run of a batch by one evaluation. Every iterate is feasible."""
        return map_step(self._step_run, tolerance, inputs, state)
