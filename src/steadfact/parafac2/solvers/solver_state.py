"""What both solvers use: their inputs, the stopping tests and the loss history."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from steadfact.parafac2.modes import ByMode
from steadfact.parafac2.solvers.array_types import (
    PerRun,
    RunFlags,
    SliceMask,
    SliceMatrices,
    to_state_leaf,
)
from steadfact.parafac2.solvers.constraint_operator import ConstraintOperator
from steadfact.parafac2.solvers.tiles import Tiles

# A sweep updates every factor once, and is what `max_iter` counts. Convergence is tested once per step.
SWEEPS_PER_STEP = 10
# The rounding error of the loss, a few times the float64 epsilon. It lets an exact fit converge.
_ABSOLUTE_TOLERANCE = 1e-15
# A run switches from approximate to exact data at this multiple of the tolerance. Heuristic.
_APPROXIMATION_TOLERANCE_SCALE = 3
# The steps whose loss is recorded: all at first, and then 4% apart up to 6 million, so that the history's
# shape does not depend on `max_iter`.
_RECORDED_STEPS = np.unique(np.round(1.04 ** np.arange(400)))


class SolverInputs(NamedTuple):
    """The inputs that all runs of a batch have in common."""

    tiles: Tiles
    operators: ByMode[ConstraintOperator]
    tol: float
    is_Delta_fixed: bool = False  # for new slices, which take BᵢᵀBᵢ from an existing fit

    def compute_loss_normalizer(self, slice_mask: SliceMask) -> PerRun:
        """Return the sum of squares of each run's slices, or 1 if that is zero."""
        sum_of_squares = (slice_mask * self.tiles.sum_of_squares[:, None]).sum(0)
        return jnp.where(sum_of_squares > 0, sum_of_squares, 1)

    def compute_loss(
        self, slice_mask: SliceMask, use_approximation: RunFlags, explained: PerRun, penalty: PerRun
    ) -> PerRun:
        """Return twice the objective over the sum of squares. `explained` is ‖X‖² − ‖X − X̂‖²."""
        patterns = self.tiles.missing_patterns
        if patterns is not None:
            interpolated = (slice_mask * patterns.interpolated_sum_of_squares[:, None]).sum(0)
            explained -= patterns.get_interpolation_weight(use_approximation) * interpolated
        return 1 + (2 * penalty - explained) / self.compute_loss_normalizer(slice_mask)

    def is_below_tolerance(self, change: PerRun, loss: PerRun) -> RunFlags:
        """Return whether one step's `change` is below the tolerance, per sweep and relative to `loss`."""
        return abs(change) <= SWEEPS_PER_STEP * (self.tol * loss + _ABSOLUTE_TOLERANCE)

    def has_converged_on_approximation(self, change: PerRun, loss: PerRun) -> RunFlags:
        """Return whether a run should switch from the approximate data to the exact data."""
        return self.is_below_tolerance(change / _APPROXIMATION_TOLERANCE_SCALE, loss)


class LossHistory(NamedTuple):
    """The losses at `_RECORDED_STEPS`. Entries for future steps hold the latest loss."""

    losses: Float[Array, "records batch"]
    step_count: PerRun

    def record_loss(self, loss: PerRun) -> LossHistory:
        """Return the history after one more step."""
        is_pending = (self.step_count[:, None] < _RECORDED_STEPS).T
        return LossHistory(losses=jnp.where(is_pending, loss, self.losses), step_count=self.step_count + 1)

    def to_table(self) -> Float[np.ndarray, "records 2"]:
        """Return one finished run's iterations and losses, as two columns."""
        record_count = np.searchsorted(_RECORDED_STEPS, self.step_count) + 1
        steps = np.minimum(_RECORDED_STEPS[:record_count], self.step_count)
        return np.column_stack([SWEEPS_PER_STEP * steps, self.losses[:record_count]])


def create_loss_history() -> LossHistory:
    """Return one run's history before its first step."""
    return LossHistory(losses=to_state_leaf(np.zeros(len(_RECORDED_STEPS))), step_count=to_state_leaf(0))


def create_polar_eigenvectors(slice_count: int, rank: int) -> SliceMatrices:
    """Return one run's warm start for the first polar decomposition."""
    return to_state_leaf(np.broadcast_to(np.eye(rank), (slice_count, rank, rank)))


def extrapolate_factors[T](current: T, previous: T, momentum: PerRun) -> T:
    """Repeat the fraction `momentum` of the change from `previous` to `current`, in every array."""
    return jax.tree.map(lambda new, old: new + momentum * (new - old), current, previous)
