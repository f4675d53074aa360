"""Accelerated EM as a solver for the batched loop. It converges quickly even in Heywood cases.

Three methods accelerate the E and M steps: parameter expansion for W (Liu, Rubin and Wu 1998), a step of σ²
toward its conditional maximum (Zhao, Yu and Jiang 2008), and Nesterov momentum. A proposal that increases the
loss is replaced by the parameter-expanded EM update, which cannot. Everything is on the correlation scale.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from steadfact.factor.em.e_step import ROUNDING_ERROR
from steadfact.factor.em.likelihood_data import compute_expectation
from steadfact.factor.em.updates import (
    EMObjective,
    compute_monotone_update,
    overrelax_diagonal_noise,
    overrelax_isotropic_noise,
)
from steadfact.factor.parameters import StandardizedParameters
from steadfact.numerics.solver import StepResult, compute_nesterov_weight, map_step
from steadfact.numerics.typing import AnyArray, Scalar

# A run that is worse than the incumbent can be pruned only once its step is shorter than this. Heuristic.
_MAX_PRUNING_STEP = 0.03
# It is pruned if it needs more than this many steps, at its last rate, to reach the incumbent. Heuristic.
_MAX_STEPS_TO_INCUMBENT = 300.0
# The value of `steps_since_restart` when the proposal is an initial value or a monotone update.
_UNCONDITIONAL_STEP = -1.0


class Incumbent(NamedTuple):
    """The best optimum of the earlier starts. A run that cannot improve on it is pruned."""

    loss: Scalar
    sigma2: Float[AnyArray, " D"]
    basin_radius: Scalar  # a relative difference in σ²

    def is_in_basin(self, sigma2: Float[AnyArray, " D"]) -> Bool[AnyArray, ""]:
        """Return whether a run with this σ² is assumed to converge to the incumbent."""
        return abs(sigma2 / self.sigma2 - 1).max() < self.basin_radius


class EMInputs(NamedTuple):
    """The inputs that stay constant during one run."""

    objective: EMObjective
    incumbent: Incumbent


class EMState(NamedTuple):
    """The state of one run between steps."""

    accepted: StandardizedParameters
    loss: Scalar  # at `accepted`: the mean deviance plus the prior's penalty
    mean_deviance: Scalar  # at `accepted`
    proposal: StandardizedParameters  # evaluated by the next step
    previous_update: StandardizedParameters  # the last overrelaxed update, before momentum was added
    fallback: StandardizedParameters  # the monotone update from `accepted`
    # Sets the momentum. If negative, `proposal` is accepted unconditionally; below −1, σ² is also fixed.
    steps_since_restart: Scalar


def create_initial_state(parameters: StandardizedParameters, warm_up_steps: int) -> EMState:
    """Return the state before the first step. During the first `warm_up_steps` steps, σ² is fixed."""
    return EMState(
        accepted=parameters,
        loss=np.float64(np.inf),
        mean_deviance=np.float64(np.inf),
        proposal=parameters,
        previous_update=parameters,
        fallback=parameters,
        steps_since_restart=np.float64(_UNCONDITIONAL_STEP - warm_up_steps),
    )


def _select_tree[T](condition: Array, if_true: T, if_false: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def _extrapolate_update(
    state: EMState, update: StandardizedParameters, floor: AnyArray
) -> tuple[StandardizedParameters, Array]:
    """Add momentum to `update`. Return the result and the step count, which is reset on a restart."""
    velocity = jax.tree.map(jnp.subtract, update, state.previous_update)
    # Near the optimum the loss is too flat to reveal an overshoot, but a step against the velocity does.
    inner_products = jax.tree.map(
        lambda new, old, direction: jnp.vdot(new - old, direction), update, state.proposal, velocity
    )
    should_restart = sum(jax.tree.leaves(inner_products)) < 0
    steps_since_restart = jnp.where(
        should_restart, jnp.minimum(state.steps_since_restart, 0), state.steps_since_restart
    )
    extrapolated = jax.tree.map(
        lambda new, direction: new + compute_nesterov_weight(steps_since_restart) * direction,
        update,
        velocity,
    )
    return extrapolated._replace(sigma2=jnp.maximum(extrapolated.sigma2, floor)), steps_since_restart


def _should_prune(state: EMState, incumbent: Incumbent, loss: Array, step_length: Array) -> Array:
    """Return whether a run, whose proposal has this `loss`, is unlikely to end below the incumbent."""
    loss_gap = loss - incumbent.loss
    improvement = state.loss - loss
    is_dominated = (state.steps_since_restart > 0) & (loss_gap > _MAX_STEPS_TO_INCUMBENT * improvement)
    is_duplicate = incumbent.is_in_basin(state.proposal.sigma2)
    return (loss_gap > 0) & (step_length < _MAX_PRUNING_STEP) & (is_dominated | is_duplicate)


@dataclass(frozen=True)
class AcceleratedEM:
    """The static part of the solver. A pruned run is reported as converged."""

    isotropic: bool
    batch_axis = 0

    def step(
        self, tol: Array, inputs: EMInputs, state: EMState, max_steps_reached: Bool[Array, " batch"]
    ) -> tuple[EMState, StepResult]:
        """Advance every run of the batch by one step."""
        return map_step(self._step_run, tol, inputs, state)

    def _step_run(self, tol: Array, inputs: EMInputs, state: EMState) -> tuple[EMState, StepResult]:
        objective = inputs.objective
        current = state.proposal
        expectation = compute_expectation(objective.data, current)
        em_update = compute_monotone_update(objective, current, expectation, isotropic=self.isotropic)
        if self.isotropic:
            update = overrelax_isotropic_noise(objective, current, expectation, em_update)
        else:
            momentum = compute_nesterov_weight(state.steps_since_restart)
            update = overrelax_diagonal_noise(objective, current, expectation, em_update, momentum)

        distance = update.noise_distance
        if em_update.mu is not None and current.mu is not None:
            distance = jnp.maximum(distance, jnp.abs(em_update.mu - current.mu))
        step_length = jnp.maximum(jnp.abs(em_update.W - current.W).max(), distance.max())

        # A constant column has σ² at the floor, and contributes only log σ² to the deviance.
        mean_deviance = expectation.mean_deviance - (1 - objective.data.variance) @ jnp.log(objective.floor)
        loss = mean_deviance
        if objective.prior is not None:
            loss = mean_deviance + objective.prior.compute_penalty(current)

        extrapolated, steps_since_restart = _extrapolate_update(state, update.parameters, objective.floor)
        is_warming_up = jnp.less(state.steps_since_restart, _UNCONDITIONAL_STEP)
        state_if_accepted = EMState(
            accepted=current,
            loss=loss,
            mean_deviance=mean_deviance,
            proposal=_select_tree(is_warming_up, em_update._replace(sigma2=current.sigma2), extrapolated),
            previous_update=update.parameters,
            fallback=em_update,
            steps_since_restart=steps_since_restart + 1,
        )
        state_if_rejected = state._replace(proposal=state.fallback, steps_since_restart=_UNCONDITIONAL_STEP)

        loss_tolerance = ROUNDING_ERROR * (1 / current.sigma2).sum()
        is_accepted = jnp.less(state.steps_since_restart, 0) | (loss <= state.loss + loss_tolerance)
        should_stop = (step_length <= tol) | _should_prune(state, inputs.incumbent, loss, step_length)
        new_state = _select_tree(is_accepted, state_if_accepted, state_if_rejected)
        return new_state, StepResult(
            loss=jnp.asarray(new_state.loss), converged=is_accepted & should_stop, feasible=jnp.array(True)
        )
