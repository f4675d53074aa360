"""Checks that constraints are consistent with each other, with the data and with the rank."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from steadfact.constraints import Constraint, Fixed, L2Ball, LinearDynamics, Simplex, Smoothness
from steadfact.constraints.base import BuiltInConstraint, CrossSlicePenalty
from steadfact.constraints.contract import validate_column_independence
from steadfact.parafac2.constraint_set import ConstraintSet, ConstraintSets

# What the rows of each mode's factor correspond to in the data.
_ROW_NOUNS = {"A": "slices", "B": "rows", "C": "columns"}


def validate_constraint_set(constraint_set: ConstraintSet) -> None:
    """Raise a ValueError if the constraints conflict with each other or do not suit their mode."""
    mode = constraint_set.mode
    lower, upper = constraint_set.bounds
    if lower >= upper:
        raise ValueError(
            f"The bounds on mode {mode} leave no room: the lower bound {lower:g} is not below the upper "
            f"bound {upper:g}."
        )
    fixed_count = len(constraint_set.select_active(Fixed))
    if fixed_count > 1:
        raise ValueError(
            f"Mode {mode} takes one Fixed; got {fixed_count}. Give it a column for each component."
        )
    cross_slice_penalties = constraint_set.select_active(CrossSlicePenalty)
    if mode != "B" and cross_slice_penalties:
        name = type(cross_slice_penalties[0]).__name__
        raise ValueError(f"{name} is for mode B. On mode {mode}, use Smoothness.")


def _list_required_row_counts(constraint_set: ConstraintSet) -> list[tuple[Constraint, int]]:
    """Return each constraint that is defined by a matrix, with the number of rows that it requires."""
    required: list[tuple[Constraint, int]] = []
    for smoothness in constraint_set.select_active(Smoothness):
        if smoothness.laplacian is not None:
            required.append((smoothness, len(smoothness.laplacian)))
    for dynamics in constraint_set.select_active(LinearDynamics):
        required.append((dynamics, len(dynamics.transition)))
    for fixed in constraint_set.select_active(Fixed):
        if fixed.lengths is None:
            required.append((fixed, len(fixed.values)))
    return required


def _has_feasible_columns(constraint_set: ConstraintSet, row_counts: NDArray) -> bool:
    """Return whether columns of these lengths can meet the bounds, the simplex and the L2 ball together."""
    lower, upper = constraint_set.bounds
    radius = min((ball.radius for ball in constraint_set.select_active(L2Ball)), default=np.inf)
    # The feasible column with the smallest norm has equal entries of this magnitude.
    min_magnitude = np.full(len(row_counts), max(lower, -upper, 0.0))
    if constraint_set.has_any(Simplex):
        if ((lower * row_counts > 1) | (upper * row_counts < 1)).any():
            return False
        min_magnitude = np.maximum(min_magnitude, 1 / row_counts)
    return not (min_magnitude * np.sqrt(row_counts) > radius).any()


def validate_row_counts(constraint_set: ConstraintSet, row_counts: NDArray) -> None:
    """Raise a ValueError unless the constraints suit `row_counts`: those of each Bᵢ, or that of A or C."""
    mode = constraint_set.mode
    for fixed in constraint_set.select_active(Fixed):
        if fixed.lengths is not None and (mode != "B" or fixed.lengths != tuple(row_counts)):
            raise ValueError(
                f"Fixed on mode {mode} has a list of matrices, which must match the slices of mode B in "
                "number and in rows."
            )
    for constraint, required_count in _list_required_row_counts(constraint_set):
        mismatches = np.flatnonzero(row_counts != required_count)
        if mismatches.size:
            location = f"slice {mismatches[0]} has" if mode == "B" else "the data have"
            raise ValueError(
                f"Wrong shape: {type(constraint).__name__} on mode {mode} is for {required_count} "
                f"{_ROW_NOUNS[mode]}, and {location} {row_counts[mismatches[0]]}."
            )
    if not _has_feasible_columns(constraint_set, row_counts):
        raise ValueError(
            f"No column can meet all the constraints on mode {mode}: {list(constraint_set.constraints)}."
        )


def validate_custom_constraints(constraint_set: ConstraintSet, row_count: int) -> None:
    """Raise a ValueError if a custom constraint does not treat columns of `row_count` rows separately."""
    for constraint in constraint_set.constraints:
        if not isinstance(constraint, BuiltInConstraint):
            validate_column_independence(constraint, row_count, f"constraints[{constraint_set.mode!r}]")


def validate_rank(constraint_sets: ConstraintSets, rank: int) -> None:
    """Raise a ValueError if `rank` is below the fixed components, or if rescaling can cancel a penalty."""
    for constraint_set in constraint_sets:
        if constraint_set.fixed_count > rank:
            raise ValueError(
                f"Rank {rank} is too low: Fixed on mode {constraint_set.mode} holds "
                f"{constraint_set.fixed_count} components."
            )
    penalized_sets = [item for item in constraint_sets if item.is_penalized]
    for penalized, other in product(penalized_sets, constraint_sets):
        can_shrink = ~penalized.find_columns_bounded_below(rank)
        can_grow = ~other.find_columns_limited_above(rank)
        if (can_shrink & can_grow).any():
            raise ValueError(
                f"The penalty on mode {penalized.mode} would have no effect: {penalized.mode} can shrink "
                f"while {other.mode} grows, which does not change the fit. In constraints=, bound or "
                "penalize every other mode too, for example with L2Ball(1) or Ridge."
            )
