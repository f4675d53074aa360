"""All the constraints on one mode, and what they imply for its columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from numpy.typing import NDArray

from steadfact.constraints import L1, Box, Constraint, Fixed, L2Ball, Ridge, Simplex
from steadfact.constraints.base import BuiltInConstraint, CrossSlicePenalty, Penalty
from steadfact.metrics.matching import compute_cosines, solve_assignment
from steadfact.parafac2.factors import StackedFactors
from steadfact.parafac2.modes import ByMode
from steadfact.results.state import State, Variable, register_saved_type

# Added to the diagonal of a similarity matrix, so that components with equal scores keep their order.
_TIE_BREAKER = 1e-9

type ColumnMask = Bool[np.ndarray, " R"]
type ConstraintSets = ByMode[ConstraintSet]


@register_saved_type("parafac2_constraint_set")
@dataclass(frozen=True, eq=False)
class ConstraintSet:
    """The constraints on one of the modes "A", "B" and "C"."""

    mode: str
    constraints: tuple[Constraint, ...] = ()
    # The next two fields are for new slices. They replace constraints that linked only the fitted slices.
    # For each column, the strengths of a linear penalty (row 0) and of a ridge penalty (row 1).
    shrinkage: Float[np.ndarray, "2 R"] | None = None
    # The columns that were exempt from the constraints in the original fit.
    inherited_exemptions: ColumnMask | None = None

    @cached_property
    def active_constraints(self) -> tuple[Constraint, ...]:
        """The constraints other than penalties of strength zero."""
        return tuple(item for item in self.constraints if not isinstance(item, Penalty) or item.strength)

    def select_active[T: Constraint](self, constraint_type: type[T]) -> list[T]:
        """Return the active constraints of one type."""
        return [item for item in self.active_constraints if isinstance(item, constraint_type)]

    def has_any(self, *types: type[Constraint]) -> bool:
        """Return whether an active constraint has one of the types."""
        return any(isinstance(item, types) for item in self.active_constraints)

    def has_only(self, *types: type[Constraint]) -> bool:
        """Return whether every active constraint has one of the types."""
        return all(isinstance(item, types) for item in self.active_constraints)

    def sum_strengths(self, penalty_type: type[Penalty]) -> float:
        """Return the total strength of the penalties of one type."""
        return sum(penalty.strength for penalty in self.select_active(penalty_type))

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The tightest lower and upper bound on an entry."""
        boxes = self.select_active(Box)
        lower_bounds = [box.lower for box in boxes]
        if self.has_any(Simplex):
            lower_bounds.append(0.0)
        return max(lower_bounds, default=-np.inf), min((box.upper for box in boxes), default=np.inf)

    @property
    def is_non_negative(self) -> bool:
        """Whether no entry can be negative."""
        lower, _ = self.bounds
        return lower >= 0

    @property
    def is_sign_symmetric(self) -> bool:
        """Whether every column may be negated."""
        return bool(self.find_flippable_columns(self.fixed_count + 1).all())

    @property
    def is_penalized(self) -> bool:
        """Whether the constraints add a term to the objective."""
        return self.shrinkage is not None or any(item.is_penalty for item in self.active_constraints)

    @property
    def has_row_coupling(self) -> bool:
        """Whether a constraint acts on entire columns, not on single entries."""
        return not self.has_only(Box, Ridge, L1, Fixed)

    @property
    def has_slice_coupling(self) -> bool:
        """Whether negating one slice's entries can change the penalty or the feasibility of another's."""
        if self.mode == "B":
            return self.has_any(CrossSlicePenalty)
        return not self.has_only(Box, Ridge, L1, L2Ball, Fixed)

    @property
    def has_custom_constraint(self) -> bool:
        """Whether a constraint is user-defined."""
        return not self.has_only(BuiltInConstraint)

    @property
    def fixed_count(self) -> int:
        """The number of leading components that `Fixed` covers."""
        return max((fixed.values.shape[1] for fixed in self.select_active(Fixed)), default=0)

    def get_fixed_values(self, rank: int, slice_count: int = 1) -> Float[np.ndarray, "rows R"] | None:
        """Return the fixed values with NaN for free entries, or None without `Fixed`.

        On mode B, a matrix that applies to every slice is repeated `slice_count` times.
        """
        if not self.has_any(Fixed):
            return None
        fixed = self.select_active(Fixed)[0]
        repeat_count = slice_count if fixed.lengths is None else 1
        values = np.tile(fixed.values, (repeat_count, 1))
        return np.pad(values, ((0, 0), (0, rank - values.shape[1])), constant_values=np.nan)

    def find_columns_with_fixed_nonzero(self, rank: int) -> ColumnMask:
        """Mark the columns with a fixed entry other than zero, which determines their sign and scale."""
        values = self.get_fixed_values(rank)
        return np.zeros(rank, bool) if values is None else np.nan_to_num(values).any(0)

    def find_fully_fixed_columns(self, rank: int) -> ColumnMask:
        """Mark the columns whose entries are all fixed."""
        values = self.get_fixed_values(rank)
        return np.zeros(rank, bool) if values is None else ~np.isnan(values).any(0)

    def find_exempt_columns(self, rank: int) -> ColumnMask:
        """Mark the columns to which the constraints other than `Fixed` do not apply."""
        is_exempt = self.find_fully_fixed_columns(rank)
        return is_exempt if self.inherited_exemptions is None else is_exempt | self.inherited_exemptions

    def find_flippable_columns(self, rank: int) -> ColumnMask:
        """Mark the columns whose constraints treat x and −x alike."""
        lower, upper = self.bounds
        is_symmetric = lower == -upper and all(
            isinstance(item, Box | Fixed) or item.symmetric for item in self.active_constraints
        )
        return is_symmetric & ~self.find_columns_with_fixed_nonzero(rank)

    def find_columns_bounded_below(self, rank: int) -> ColumnMask:
        """Mark the columns whose norm cannot approach zero."""
        lower, upper = self.bounds
        excludes_zero = self.has_any(Simplex) or lower > 0 or upper < 0
        return self.find_fully_fixed_columns(rank) | bool(excludes_zero)

    def find_columns_limited_above(self, rank: int) -> ColumnMask:
        """Mark the columns whose norm is bounded above or penalized."""
        is_bounded = np.isfinite(self.bounds).all() or any(item.bounded for item in self.active_constraints)
        return self.find_fully_fixed_columns(rank) | bool(is_bounded or self.is_penalized)

    def enforce_exactly(self, factor: NDArray, slice_count: int = 1) -> NDArray:
        """Return `factor` with its bounds and fixed values met exactly, which rescaling may round off."""
        rank = factor.shape[1]
        clipped = np.where(self.find_exempt_columns(rank), factor, factor.clip(*self.bounds))
        values = self.get_fixed_values(rank, slice_count)
        return clipped if values is None else np.where(np.isnan(values), clipped, values)

    def align_labels(self, labels: pd.Index | None) -> Self:
        """Return a copy whose labeled fixed values are in the order of `labels`."""
        aligned = (
            item.align_labels(labels) if isinstance(item, Fixed) else item for item in self.constraints
        )
        return replace(self, constraints=tuple(aligned))

    def to_state(self) -> State:
        """Return the state that `save` writes."""
        state: State = {"mode": self.mode, "constraints": self.constraints}
        if self.shrinkage is not None:
            state["shrinkage"] = Variable(("degree", "component"), self.shrinkage)
        if self.inherited_exemptions is not None:
            state["inherited_exemptions"] = Variable(("component",), self.inherited_exemptions)
        return state

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore the constraint set from the result of `to_state`."""
        return cls(
            mode=state["mode"],
            constraints=tuple(state["constraints"]),
            shrinkage=state.get("shrinkage"),
            inherited_exemptions=state.get("inherited_exemptions"),
        )


def has_penalty(constraint_sets: Sequence[ConstraintSet]) -> bool:
    """Return whether any mode is penalized."""
    return any(constraint_set.is_penalized for constraint_set in constraint_sets)


def get_non_negative_modes(constraint_sets: ConstraintSets) -> str:
    """Return the letters of the non-negative modes, such as "AC"."""
    return "".join(item.mode for item in constraint_sets if item.is_non_negative)


def match_fixed_components(factors: StackedFactors, constraint_sets: ConstraintSets) -> StackedFactors:
    """Reorder the components so that each fixed component is paired with the most similar one."""
    similarity = np.zeros((factors.rank, factors.rank))
    for constraint_set, factor in zip(constraint_sets, factors.matrices, strict=True):
        slice_count = len(factors.A) if constraint_set.mode == "B" else 1
        values = constraint_set.get_fixed_values(factors.rank, slice_count)
        if values is not None:
            similarity += abs(compute_cosines(np.nan_to_num(values), factor))
    return factors.reorder_components(solve_assignment(similarity + _TIE_BREAKER * np.eye(factors.rank)))
