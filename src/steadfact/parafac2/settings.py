"""The settings of PARAFAC2, and their validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from steadfact.constraints import Constraint, NonNegative
from steadfact.data.validation.scalars import MAX_STARTS, validate_choice, validate_fraction, validate_integer
from steadfact.parafac2.constraint_set import ConstraintSet, ConstraintSets
from steadfact.parafac2.constraint_validation import validate_constraint_set, validate_rank
from steadfact.parafac2.modes import MODE_NAMES, ByMode

_CONSTRAINTS_EXAMPLE = '{"B": [Unimodal(), NonNegative()], "AC": L2Ball(1)}'


def _is_mode_letters(value: object) -> bool:
    return isinstance(value, str) and set(value) <= set(MODE_NAMES)


def _to_tuple(value: Constraint | Sequence[Constraint]) -> tuple[Constraint, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,)  # type: ignore[return-value]


def _group_by_mode(constraints: object) -> dict[str, tuple[Constraint, ...]]:
    """Validate `constraints=`, and return it with one key for each constrained mode."""
    if not isinstance(constraints, Mapping) or not all(key and _is_mode_letters(key) for key in constraints):
        raise ValueError(
            f'constraints must map letters from "ABC" to constraints, as in {_CONSTRAINTS_EXAMPLE}.'
        )
    by_mode: dict[str, tuple[Constraint, ...]] = {}
    for letters, value in constraints.items():
        items = _to_tuple(value)
        for item in items:
            if not isinstance(item, Constraint):
                raise ValueError(
                    "Each constraint must be an object from steadfact.constraints, or of a subclass of its "
                    f"Constraint, as in {_CONSTRAINTS_EXAMPLE}; got {item!r} in constraints[{letters!r}]."
                )
        for mode in set(letters):
            by_mode[mode] = by_mode.get(mode, ()) + items
    return dict(sorted(by_mode.items()))


@dataclass(frozen=True, kw_only=True)
class Parafac2Settings:
    """The fields of `Parafac2`, which documents them. Checkpoints digest their names, order and defaults."""

    non_negative: bool | str = False
    constraints: Mapping[str, Constraint | Sequence[Constraint]] | None = field(default=None, hash=False)
    solver: str = "auto"
    starts: int | None = None
    tol: float = 1e-6
    max_iter: int = 5000

    def __post_init__(self) -> None:
        if not isinstance(self.non_negative, bool | np.bool_) and not _is_mode_letters(self.non_negative):
            raise ValueError(
                f'non_negative must be True, False or letters from "ABC"; got {self.non_negative!r}.'
            )
        if self.starts is not None:
            validate_integer("starts", self.starts, 1, MAX_STARTS)
        validate_integer("max_iter", self.max_iter, 1)
        validate_fraction("tol", self.tol)
        validate_choice("solver", self.solver, ("auto", "matcouply"))
        if self.constraints is not None:
            object.__setattr__(self, "constraints", _group_by_mode(self.constraints))
        for constraint_set in self.constraint_sets:
            validate_constraint_set(constraint_set)
        min_rank = max(1, *(constraint_set.fixed_count for constraint_set in self.constraint_sets))
        validate_rank(self.constraint_sets, min_rank)

    def _collect_constraints(self, mode: str) -> ConstraintSet:
        constraints = _to_tuple((self.constraints or {}).get(mode, ()))
        is_non_negative = (
            mode in self.non_negative if isinstance(self.non_negative, str) else self.non_negative
        )
        if is_non_negative:
            constraints = (NonNegative(), *constraints)
        return ConstraintSet(mode=mode, constraints=constraints)

    @cached_property
    def constraint_sets(self) -> ConstraintSets:
        """The constraints on each mode, including those from `non_negative`."""
        return ByMode._make(map(self._collect_constraints, MODE_NAMES))
