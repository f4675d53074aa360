"""Construction of a `ConstraintOperator`: which constraints form the chain, and which need ADMM."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from steadfact.constraints import L1, Box, Constraint, Fixed, L2Ball, Ridge, Simplex, TotalVariation, Unimodal
from steadfact.parafac2.constraint_set import ConstraintSet
from steadfact.parafac2.solvers.column_views import ColumnView
from steadfact.parafac2.solvers.constraint_operator import ColumnConstraint, ConstraintOperator


class _ConstraintPartition(NamedTuple):
    """The constraints on entire columns, by their role. The chain holds at most the first two."""

    column_constraint: Constraint | None
    ball: L2Ball | None
    auxiliary_constraints: tuple[Constraint, ...]


def _is_composable(constraint: Constraint, constraint_set: ConstraintSet) -> bool:
    """Return whether the proximal operator of `constraint` composes exactly with the set's L1 and bounds."""
    lower, upper = constraint_set.bounds
    match constraint:
        case TotalVariation():
            return True
        case Unimodal():
            return not constraint_set.has_any(L1) or constraint_set.is_non_negative
        case Simplex():
            return lower <= 0 and upper >= 1
        case L2Ball():
            return lower in (0, -np.inf) and upper in (0, np.inf)
    return not constraint_set.has_any(L1, Box, Simplex)


def _has_partly_fixed_column(constraint_set: ConstraintSet, rank: int) -> bool:
    fixed_values = constraint_set.get_fixed_values(rank)
    if fixed_values is None:
        return False
    return not np.isnan(fixed_values[:, ~constraint_set.find_exempt_columns(rank)]).all()


def _partition_constraints(constraint_set: ConstraintSet, rank: int) -> _ConstraintPartition:
    column_constraints = [
        item for item in constraint_set.active_constraints if not isinstance(item, Box | Ridge | L1 | Fixed)
    ]
    candidates = []
    if not _has_partly_fixed_column(constraint_set, rank):
        candidates = [item for item in column_constraints if _is_composable(item, constraint_set)]
    # Hard constraints have priority, because the chain satisfies them exactly.
    candidates.sort(key=lambda item: item.is_penalty)
    ball = next((item for item in candidates if isinstance(item, L2Ball)), None)
    if ball is not None:
        # Projection onto a ball only rescales a column, so it composes with these two.
        candidates = [item for item in candidates if isinstance(item, TotalVariation | Unimodal)]
    chained = candidates[0] if candidates else None
    remaining = tuple(item for item in column_constraints if item is not chained and item is not ball)
    return _ConstraintPartition(column_constraint=chained, ball=ball, auxiliary_constraints=remaining)


def has_exact_prox(constraint_set: ConstraintSet) -> bool:
    """Return whether one exact proximal step applies all the constraints, at every valid rank."""
    exemptions = constraint_set.inherited_exemptions
    rank = constraint_set.fixed_count + 1 if exemptions is None else len(exemptions)
    return not _partition_constraints(constraint_set, rank).auxiliary_constraints


def build_operator(
    constraint_set: ConstraintSet,
    rank: int,
    *,
    fixed_values: NDArray | None,
    create_view: Callable[[Constraint], ColumnView],
    factor_scale: float,
    data_scale: float,
) -> ConstraintOperator:
    """Build the operator for one mode. `fixed_values` has the solver's row layout and the data's units."""

    def attach_view(constraint: Constraint) -> ColumnConstraint:
        return ColumnConstraint(constraint=constraint, view=create_view(constraint))

    partition = _partition_constraints(constraint_set, rank)
    chained = partition.column_constraint
    l1 = L1(constraint_set.sum_strengths(L1)) if constraint_set.has_any(L1) else None
    has_fixed_scale = (
        constraint_set.find_columns_bounded_below(rank)
        | constraint_set.find_columns_with_fixed_nonzero(rank)
        | constraint_set.has_custom_constraint
    )
    return ConstraintOperator(
        ridge=Ridge(constraint_set.sum_strengths(Ridge)) if constraint_set.has_any(Ridge) else None,
        linear_l1=l1 if constraint_set.is_non_negative else None,
        column_constraint=None if chained is None else attach_view(chained),
        l1=None if constraint_set.is_non_negative else l1,
        box=Box(*constraint_set.bounds) if constraint_set.has_any(Box, Simplex) else None,
        ball=None if partition.ball is None else attach_view(partition.ball),
        fixed_values=fixed_values,
        auxiliary_constraints=tuple(map(attach_view, partition.auxiliary_constraints)),
        is_exempt=constraint_set.find_exempt_columns(rank),
        shrinkage=constraint_set.shrinkage,
        is_rescalable=~has_fixed_scale,
        factor_scale=factor_scale,
        data_scale=data_scale,
    )
