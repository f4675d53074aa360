"""The data and constraints in the solvers' units and layout, and the conversions in both directions."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
from jaxtyping import Bool
from numpy.typing import NDArray

from steadfact.constraints import Constraint, Fixed, L2Ball, Simplex
from steadfact.numerics.batch_solver import TaskResult
from steadfact.numerics.linalg import normalize_columns
from steadfact.parafac2.constraint_set import ConstraintSet, ConstraintSets
from steadfact.parafac2.factors import (
    StackedFactors,
    compute_square_root,
    compute_sum_of_squares,
    count_rows,
    solve_for_B,
    split_rows,
)
from steadfact.parafac2.modes import ByMode
from steadfact.parafac2.run_record import StartResult
from steadfact.parafac2.solvers.als import ALSState
from steadfact.parafac2.solvers.aoadmm import AOADMMState
from steadfact.parafac2.solvers.column_views import (
    ColumnView,
    FullColumnView,
    create_view_of_A,
    create_view_of_B,
)
from steadfact.parafac2.solvers.compression import CompressedSlices, compress_slices
from steadfact.parafac2.solvers.constraint_operator import ConstraintOperator
from steadfact.parafac2.solvers.initialization import InitialFactors
from steadfact.parafac2.solvers.missing_data import interpolate_empty_rows
from steadfact.parafac2.solvers.operator_builder import build_operator, has_exact_prox
from steadfact.parafac2.solvers.solver_state import SWEEPS_PER_STEP
from steadfact.parafac2.solvers.tiles import create_tiles
from steadfact.protocol import UnitIndices

# The typical norm of a column on the simplex, relative to that of a constant one. Heuristic.
_SIMPLEX_NORM_RATIO = 1.2
# The typical magnitude of an entry with two finite bounds, relative to the larger bound. Heuristic.
_BOUNDED_ENTRY_RATIO = 0.5
# Data are largely negative if negative entries hold more than this fraction of the sum of squares. Heuristic.
_LARGELY_NEGATIVE_FRACTION = 0.2


def _estimate_column_norm(constraint_set: ConstraintSet, row_count: float) -> float | None:
    """Return the typical norm of a column under the constraints, or None if they imply none."""
    for fixed in constraint_set.select_active(Fixed):
        entries = np.nan_to_num(fixed.values)
        if entries.any():
            return float(np.sqrt(row_count * np.mean(entries[entries != 0] ** 2)))
    norms = [ball.radius for ball in constraint_set.select_active(L2Ball)]
    if constraint_set.has_any(Simplex):
        norms.append(_SIMPLEX_NORM_RATIO / np.sqrt(row_count))
    lower, upper = constraint_set.bounds
    if np.isfinite(lower) and np.isfinite(upper):
        norms.append(_BOUNDED_ENTRY_RATIO * max(-lower, upper) * np.sqrt(row_count))
    return min(norms, default=None)


def _choose_factor_scales(
    constraint_sets: ConstraintSets, row_counts: ByMode[float], data_scale: float
) -> ByMode[float]:
    """Return each factor in the data's units divided by the solver's. The product is `data_scale`.

    In the solver, the entries of A and the column norms of each Bᵢ and of C are about 1.
    """
    norms: ByMode[float] = ByMode._make(map(_estimate_column_norm, constraint_sets, row_counts, strict=True))
    scales = np.array([norm or 1.0 for norm in norms])
    if norms.A:
        scales[0] /= np.sqrt(row_counts.A)
    # The remaining scale goes to the modes with no typical norm, or else to those that are free to shrink.
    is_adjustable = np.array([norm is None for norm in norms])
    if not is_adjustable.any():
        is_adjustable = np.array([not item.has_any(Simplex, Fixed) for item in constraint_sets])
    if not is_adjustable.any():
        is_adjustable[:] = True
    scales *= (data_scale / scales.prod()) ** (is_adjustable / is_adjustable.sum())
    return ByMode._make(scales.tolist())


class ScaledProblem:
    """Slices and constraints as the solvers take them. All subsets of the slices share one instance."""

    def __init__(self, slices: Sequence[NDArray], constraint_sets: ConstraintSets) -> None:
        self.slices = slices
        self.constraint_sets = constraint_sets
        self.row_counts = count_rows(slices)
        # The root mean square of the slices' norms.
        self.data_scale = float(np.sqrt(np.mean([compute_sum_of_squares(X) for X in slices]))) or 1.0
        factor_row_counts = ByMode[float](A=len(slices), B=self.row_counts.mean(), C=slices[0].shape[1])
        self.factor_scales = _choose_factor_scales(constraint_sets, factor_row_counts, self.data_scale)
        self.uses_als = (
            not constraint_sets.B.active_constraints
            and has_exact_prox(constraint_sets.A)
            and has_exact_prox(constraint_sets.C)
        )
        compressed = CompressedSlices(slices=slices)
        if self.uses_als:
            compressed = compress_slices(slices, is_C_unconstrained=not constraint_sets.C.active_constraints)
        self._column_basis = compressed.column_basis
        self.tiles = create_tiles(compressed.slices, self.data_scale, interpolate_empty_rows(slices))

    @cached_property
    def is_largely_negative(self) -> bool:
        """Whether a positive start is likely to point away from the data."""
        negative_part = np.minimum(self.tiles.values, 0)
        threshold = _LARGELY_NEGATIVE_FRACTION * self.tiles.sum_of_squares.sum()
        return bool(np.vdot(negative_part, negative_part) > threshold)

    @cached_property
    def _is_incomplete_row(self) -> Bool[np.ndarray, "tiles tile_rows"]:
        patterns = self.tiles.missing_patterns
        if patterns is None:
            return np.zeros(self.tiles.valid_mask.shape, bool)
        return ~np.all(patterns.observed_mask, axis=1)[patterns.pattern_index]

    def _tile_fixed_B(self, rank: int) -> NDArray | None:
        values = self.constraint_sets.B.get_fixed_values(rank, len(self.slices))
        if values is None:
            return None
        padding = np.where(np.isnan(values).any(0), np.nan, 0)
        return self.tiles.tile_stacked_rows(values, padding).reshape(-1, rank)

    def build_operators(self, rank: int, selected_count: int) -> ByMode[ConstraintOperator]:
        """Build each mode's operator. Only a custom constraint on A uses the count of selected slices."""
        fixed_values = ByMode(
            A=self.constraint_sets.A.get_fixed_values(rank),
            B=self._tile_fixed_B(rank),
            C=self.constraint_sets.C.get_fixed_values(rank),
        )
        view_factories = ByMode[Callable[[Constraint], ColumnView]](
            A=partial(create_view_of_A, selected_count=selected_count),
            B=partial(create_view_of_B, valid_mask=self.tiles.valid_mask, row_counts=self.row_counts),
            C=lambda _: FullColumnView(),
        )
        modes = zip(self.constraint_sets, fixed_values, view_factories, self.factor_scales, strict=True)
        return ByMode._make(
            build_operator(
                constraint_set,
                rank,
                fixed_values=values,
                create_view=create_view,
                factor_scale=factor_scale,
                data_scale=self.data_scale,
            )
            for constraint_set, values, create_view, factor_scale in modes
        )

    def to_solver_columns(self, C: NDArray) -> NDArray:
        """Return `C` with a row for each column of the tiles, which may be compressed."""
        return C if self._column_basis is None else self._column_basis.T @ C

    def to_initial_factors(self, factors: StackedFactors, normalize: bool = False) -> InitialFactors:
        """Convert factors to a start. With `normalize`, B and C get the column norms of a random start."""
        A = factors.A / self.factor_scales.A
        B = factors.B / self.factor_scales.B
        C = factors.C / self.factor_scales.C
        slice_count = len(A)
        if normalize:
            B, B_norms = normalize_columns(B)
            C, C_norms = normalize_columns(C)
            A = A * B_norms * C_norms / np.sqrt(slice_count)
            B = B * np.sqrt(slice_count)
        Delta = compute_square_root(B.T @ B / slice_count)
        if not self.uses_als:
            return InitialFactors(A=A, B=self.tiles.tile_stacked_rows(B), C=C, Delta=Delta)
        # ALS uses B only to impute missing cells, and compression preserves the incomplete rows.
        tiled_B = np.zeros((*self.tiles.valid_mask.shape, factors.rank))
        tiled_B[self._is_incomplete_row] = B[np.concatenate([np.isnan(X).any(1) for X in self.slices])]
        return InitialFactors(A=A, B=tiled_B, C=self.to_solver_columns(C), Delta=Delta)

    def _apply_imputation_weights(
        self, state: ALSState, is_imputed: Bool[np.ndarray, "tiles tile_rows"], imputation_weights: NDArray
    ) -> NDArray:
        """Return the profiles of the rows `is_imputed`, moved toward those of their filled-in cells.

        Under a ridge, ALS imputes the weighted mean of the model and the filled-in cell.
        """
        patterns = self.tiles.missing_patterns
        assert patterns is not None
        pattern_index = np.asarray(patterns.pattern_index)[is_imputed]
        empty_rows = (
            np.asarray(self.tiles.values)[is_imputed] * np.asarray(patterns.empty_mask)[pattern_index, None]
        )
        targets = empty_rows @ np.linalg.pinv(np.asarray(state.current.C)).T
        weights = imputation_weights[pattern_index, None]
        return (1 - weights) * np.asarray(state.current.scaled_B)[is_imputed] + weights * targets

    def to_start_result(
        self, task_result: TaskResult, slice_indices: UnitIndices, imputation_weights: NDArray | None
    ) -> StartResult:
        """Convert a finished run on the slices `slice_indices` to the data's units.

        `imputation_weights` are the weights that the run gave to each pattern's missing cells, if any.
        """
        state: ALSState | AOADMMState = task_result.state
        scales = self.factor_scales
        is_valid = np.asarray(self.tiles.valid_mask) > 0
        is_selected = is_valid & np.isin(self.tiles.slice_index, slice_indices)[:, None]

        B = None
        incomplete_row_profiles = None
        feasibility_gaps = np.zeros(3)
        if isinstance(state, AOADMMState):
            stacked_B = np.asarray(state.current.B)[is_valid] * scales.B
            B = self.constraint_sets.B.enforce_exactly(stacked_B, len(self.slices))[is_selected[is_valid]]
            feasibility_gaps = np.asarray(state.mode_feasibility_gaps)
        elif state.current.scaled_B is not None:
            is_imputed = is_selected & self._is_incomplete_row
            if imputation_weights is None:
                scaled_B = np.asarray(state.current.scaled_B)[is_imputed]
            else:
                scaled_B = self._apply_imputation_weights(state, is_imputed, imputation_weights)
            incomplete_row_profiles = scaled_B * scales.A * scales.B

        C = np.asarray(state.current.C)
        if self._column_basis is not None:
            C = self._column_basis @ C
        return StartResult(
            A=self.constraint_sets.A.enforce_exactly(np.asarray(state.current.A) * scales.A)[slice_indices],
            B=B,
            C=self.constraint_sets.C.enforce_exactly(C * scales.C),
            Delta=np.asarray(state.current.Delta) * scales.B,
            incomplete_row_profiles=incomplete_row_profiles,
            loss_history=state.loss_history.to_table(),
            feasibility_gaps=feasibility_gaps,
            loss=task_result.loss,
            status=task_result.status,
            iterations=task_result.steps * SWEEPS_PER_STEP,
            has_imputation_penalty=imputation_weights is not None,
        )


def recover_B(result: StartResult, slices: Sequence[NDArray]) -> NDArray:
    """Return the stacked Bᵢ of a run on `slices`. For ALS, this takes one more pass over the data."""
    if result.B is not None:
        return result.B
    if result.incomplete_row_profiles is not None:
        X = np.concatenate(slices)
        missing_mask = np.isnan(X)
        imputed_rows = result.incomplete_row_profiles @ result.C.T
        X[missing_mask] = imputed_rows[missing_mask[missing_mask.any(1)]]
        slices = split_rows(X, count_rows(slices))
    return solve_for_B(slices, result.A, result.Delta, result.C)
