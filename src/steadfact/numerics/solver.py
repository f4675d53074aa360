"""The interface of an iterative solver, and the compiled loop that decides when a run ends."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from steadfact.numerics.jit_cache import jit_with_lru_cache
from steadfact.numerics.typing import AnyArray, PyTree, Scalar
from steadfact.protocol import Status

# The status codes of a slot whose run has not ended. `Status` values are never negative.
RUNNING = -1
IDLE = -2
# Steps allowed beyond `max_steps` for a run to become feasible. Heuristic.
FEASIBILITY_STEPS = 60


class StepResult(NamedTuple):
    """What one step reports for each run. A run ends when it is both converged and feasible."""

    loss: Float[Array, " batch"]
    converged: Bool[Array, " batch"]
    feasible: Bool[Array, " batch"]


class Solver(Hashable, Protocol):
    """The static part of an algorithm. Equal solvers share compiled code."""

    @property
    def batch_axis(self) -> int:
        """The axis along which the runs' inputs and states are stacked: 0 or -1."""

    def step(
        self,
        shared_inputs: PyTree,
        run_inputs: PyTree,
        state: PyTree,
        max_steps_reached: Bool[Array, " batch"],
        /,
    ) -> tuple[PyTree, StepResult]:
        """Advance all runs. Those with `max_steps_reached` should only seek feasibility."""


class SlotStatus(NamedTuple):
    """The progress of each slot: JAX arrays during a round, and NumPy arrays between rounds."""

    code: Int[AnyArray, " batch"]  # RUNNING, IDLE or a `Status` value
    step_count: Int[AnyArray, " batch"]
    loss: Float[AnyArray, " batch"]


class Slots(NamedTuple):
    """The stacked runs of a batch."""

    run_inputs: PyTree
    state: PyTree
    status: SlotStatus


class RoundLimits(NamedTuple):
    """When a run and a round end. The limits are traced, so changing them compiles nothing."""

    max_steps: int  # of a run, over all its rounds
    max_round_steps: int
    refill_at: int  # the round ends when only this many slots are still running


class _LoopState(NamedTuple):
    state: PyTree
    status: SlotStatus
    round_steps: Int[Array, ""]


def compute_nesterov_weight(steps_since_restart: Scalar) -> Array:
    """Return the fraction of the last update to repeat: k / (k + 3) after k improving steps."""
    k = jnp.maximum(steps_since_restart, 0)
    return k / (k + 3.0)


def _add_batch_axis(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda array: array[None], tree)


def _remove_batch_axis(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda array: array[0], tree)


def map_step[StateT](
    step: Callable[..., tuple[StateT, StepResult]], shared_inputs: PyTree, run_inputs: PyTree, state: StateT
) -> tuple[StateT, StepResult]:
    """Apply the `step` of a single run to runs that are stacked along the first axis."""
    batch_size = len(jax.tree.leaves(state)[0])
    if batch_size > 1:
        return jax.vmap(step, (None, 0, 0))(shared_inputs, run_inputs, state)
    # Matrix products are faster without a batch axis of length 1.
    return _add_batch_axis(step(shared_inputs, *_remove_batch_axis((run_inputs, state))))


def _decide_status(
    result: StepResult, step_count: Array, max_steps: int, max_steps_reached: Array
) -> Int[Array, " batch"]:
    """Return each run's status code after a step. Later conditions take precedence."""
    code = jnp.where(step_count >= max_steps + FEASIBILITY_STEPS, Status.INFEASIBLE.value, RUNNING)
    code = jnp.where(result.feasible & (step_count >= max_steps), Status.OUT_OF_ITERATIONS.value, code)
    code = jnp.where(result.feasible & result.converged & ~max_steps_reached, Status.CONVERGED.value, code)
    return jnp.where(jnp.isfinite(result.loss), code, Status.NON_FINITE.value)


def _advance_in_lockstep(
    solver: Solver, shared_inputs: PyTree, slots: Slots, limits: RoundLimits
) -> tuple[PyTree, SlotStatus]:
    """Step all slots together. A slot that is not running keeps its state."""

    def should_continue(loop: _LoopState) -> Array:
        has_steps_left = loop.round_steps < limits.max_round_steps
        return has_steps_left & ((loop.status.code == RUNNING).sum() > limits.refill_at)

    def take_step(loop: _LoopState) -> _LoopState:
        max_steps_reached = jnp.asarray(loop.status.step_count >= limits.max_steps)
        new_state, result = solver.step(shared_inputs, slots.run_inputs, loop.state, max_steps_reached)
        step_count = jnp.asarray(loop.status.step_count + 1)
        code = _decide_status(result, step_count, limits.max_steps, max_steps_reached)
        new_status = SlotStatus(code=code, step_count=step_count, loss=result.loss)

        def select_if_running(new: Array, old: Array) -> Array:
            mask_shape = [1] * new.ndim
            mask_shape[solver.batch_axis] = -1
            return jnp.where((loop.status.code == RUNNING).reshape(mask_shape), new, old)

        state, status = jax.tree.map(select_if_running, (new_state, new_status), (loop.state, loop.status))
        return _LoopState(state=state, status=status, round_steps=loop.round_steps + 1)

    initial = _LoopState(state=slots.state, status=slots.status, round_steps=jnp.zeros((), int))
    final = jax.lax.while_loop(should_continue, take_step, initial)
    return final.state, final.status


@partial(jit_with_lru_cache, static_count=2)
def run_round(
    solver: Solver, is_sequential: bool, shared_inputs: PyTree, slots: Slots, limits: RoundLimits
) -> tuple[PyTree, SlotStatus]:
    """Return the slots' states and status after one round.

    With `is_sequential`, the slots lie along the first axis and each runs its whole round in turn, so none
    waits for a slower one.
    """
    if not is_sequential or len(slots.status.code) == 1:
        return _advance_in_lockstep(solver, shared_inputs, slots, limits)

    def advance_slot(slot: Slots) -> PyTree:
        return _remove_batch_axis(_advance_in_lockstep(solver, shared_inputs, _add_batch_axis(slot), limits))

    return jax.lax.map(advance_slot, slots)
