"""The base classes of constraints, and their registration as JAX pytrees."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from steadfact.constraints.prox_1d import Columns, PerColumn
from steadfact.data.validation.scalars import validate_real


@dataclass(frozen=True)
class _PytreeStructure:
    constraint_type: type[Constraint]
    traced_names: tuple[str, ...]
    static_attributes: tuple[tuple[str, Hashable], ...]


def _flatten_constraint(constraint: Constraint) -> tuple[list[object], _PytreeStructure]:
    """Trace the float and array attributes, so that a new strength compiles nothing."""
    attributes = dict(vars(constraint))
    # An unflattened constraint may hold JAX's sentinel objects, so it records which attributes are leaves.
    traced_names = attributes.pop("_traced_names", None) or tuple(
        name for name, value in attributes.items() if isinstance(value, float | np.ndarray | jax.Array)
    )
    leaves = [attributes.pop(name) for name in traced_names]
    return leaves, _PytreeStructure(type(constraint), traced_names, tuple(attributes.items()))


def _unflatten_constraint(structure: _PytreeStructure, leaves: Iterable[object]) -> Constraint:
    constraint = object.__new__(structure.constraint_type)
    vars(constraint).update(structure.static_attributes, _traced_names=structure.traced_names)
    vars(constraint).update(zip(structure.traced_names, leaves, strict=True))
    return constraint


class Constraint:
    """The base class of constraints. Subclass it, with `jax.numpy`, to define your own.

    A hard constraint defines `prox`, and a penalty also `value`. Both must treat each column separately,
    because the columns belong to different components, slices and starts.

    Attributes
    ----------
    bounded : bool
        Whether the constraint limits a column's size, so that another mode's penalty cannot be evaded by
        rescaling.
    symmetric : bool
        Whether it treats x and −x alike, so that the signs of a result may be changed.
    """

    bounded: ClassVar[bool] = False
    symmetric: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, _flatten_constraint, _unflatten_constraint)

    def prox(self, values: Columns, weight: Array) -> Columns:
        """Apply the proximal operator.

        Parameters
        ----------
        values : Array of shape (rows, columns)
            The point to approach.
        weight : Array
            The weight of each squared difference. It broadcasts against `values`.

        Returns
        -------
        Array of shape (rows, columns)
            The feasible x that minimizes value(x) + ½ Σ weight (x − values)².
        """
        raise NotImplementedError(f"{type(self).__name__} must define prox(values, weight).")

    def value(self, values: Columns) -> PerColumn:
        """Evaluate the penalty.

        Parameters
        ----------
        values : Array of shape (rows, columns)
            The columns to evaluate.

        Returns
        -------
        Array of shape (columns,)
            Each column's penalty, which is zero for a hard constraint.
        """
        return jnp.zeros(values.shape[1:])

    @property
    def is_penalty(self) -> bool:
        """Whether the class defines `value`."""
        return type(self).value is not Constraint.value


class BuiltInConstraint(Constraint):
    """A constraint whose `prox` ignores rows of zero weight: padding, and slices outside a subset."""

    def _set_attributes(self, **attributes: object) -> None:
        """Assign validated attributes to a frozen dataclass."""
        vars(self).update(attributes)


@dataclass(frozen=True)
class Penalty(BuiltInConstraint):
    """A built-in penalty that is homogeneous: value(c·x) = |c| ** degree · value(x)."""

    strength: float

    degree: ClassVar[int]
    symmetric = True

    def __post_init__(self) -> None:
        strength = validate_real(f"The strength of {type(self).__name__}", self.strength, 0)
        self._set_attributes(strength=strength)


class CrossSlicePenalty(Penalty):
    """A penalty on mode B whose methods receive one row for each slice: Bᵢ, flattened."""

    degree = 2
