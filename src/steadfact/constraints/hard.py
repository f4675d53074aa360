"""Hard constraints, whose proximal operators are projections."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import override

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

from steadfact.constraints.base import BuiltInConstraint
from steadfact.constraints.prox_1d import Columns, PerColumn, fit_unimodal
from steadfact.data.typing import DataLike
from steadfact.data.validation.arrays import align_columns, freeze_array, to_matrix
from steadfact.data.validation.scalars import validate_real
from steadfact.numerics.batched_linalg import TINY
from steadfact.results.state import State, Variable, register_saved_type


def _validate_bound(name: str, bound: float | None, infinity: float) -> float:
    is_unbounded = bound is None or (isinstance(bound, float) and bound == infinity)
    return infinity if is_unbounded else validate_real(f"Box's {name} bound", bound)


@register_saved_type("box", fields=("lower", "upper"))
@dataclass(frozen=True, init=False)
class Box(BuiltInConstraint):
    """Keep every entry from `lower` to `upper`.

    Parameters
    ----------
    lower, upper : float, optional
        The bounds. None means no bound.
    """

    lower: float
    upper: float

    def __init__(self, lower: float | None = None, upper: float | None = None) -> None:
        self._set_attributes(
            lower=_validate_bound("lower", lower, -np.inf), upper=_validate_bound("upper", upper, np.inf)
        )
        if self.lower >= self.upper:
            raise ValueError(f"Box's lower bound must be below its upper one; got {self}. See also Fixed.")

    @override
    def prox(self, values: Columns, weight: Array) -> Columns:
        return jnp.clip(values, self.lower, self.upper)


@register_saved_type("non_negative", fields=())
class NonNegative(Box):
    """Keep every entry at or above zero."""

    def __init__(self) -> None:
        super().__init__(lower=0.0)

    def __repr__(self) -> str:
        return "NonNegative()"


@register_saved_type("l2_ball", fields=("radius",))
@dataclass(frozen=True)
class L2Ball(BuiltInConstraint):
    """Keep the Euclidean norm of each column at or below `radius`.

    Parameters
    ----------
    radius : float, default 1
        The largest norm. It must be positive.
    """

    radius: float = 1.0

    bounded = True
    symmetric = True

    def __post_init__(self) -> None:
        self._set_attributes(radius=validate_real("L2Ball's radius", self.radius, TINY))

    @override
    def prox(self, values: Columns, weight: Array) -> Columns:
        norms = jnp.sqrt(jnp.where(weight > 0, values**2, 0).sum(0))
        return values * (self.radius / jnp.maximum(norms, self.radius))


@register_saved_type("simplex", fields=())
@dataclass(frozen=True)
class Simplex(BuiltInConstraint):
    """Keep each column non-negative with a sum of 1."""

    bounded = True

    @override
    def prox(self, values: Columns, weight: Array) -> Columns:
        # The projection is max(values − threshold, 0). With the largest value shifted to zero, the threshold
        # is at least −1, and each update raises it until the set of entries above it stops changing.
        values = jnp.where(weight > 0, values, -jnp.inf)
        values -= values.max(0)

        def is_rising(thresholds: tuple[PerColumn, PerColumn]) -> Array:
            previous, current = thresholds
            return (current > previous).any()

        def update_threshold(thresholds: tuple[PerColumn, PerColumn]) -> tuple[PerColumn, PerColumn]:
            _, current = thresholds
            is_above = values > current
            updated = (jnp.where(is_above, values, 0).sum(0) - 1) / is_above.sum(0)
            return current, jnp.maximum(updated, current)

        initial = jnp.full(values.shape[1:], -1.0, values.dtype)
        _, threshold = jax.lax.while_loop(is_rising, update_threshold, (2 * initial, initial))
        return jnp.maximum(values - threshold, 0)


@register_saved_type("unimodal", fields=())
@dataclass(frozen=True)
class Unimodal(BuiltInConstraint):
    """Make each column rise to one peak and then fall."""

    @override
    def prox(self, values: Columns, weight: Array, within: Box | None = None) -> Columns:
        # Clipping the unimodal fit afterwards would not give the projection onto both constraints.
        return fit_unimodal(values, weight, lambda x: x if within is None else within.prox(x, weight))


def _is_matrix_list(values: DataLike) -> bool:
    is_sequence = isinstance(values, Sequence | np.ndarray) and np.iterable(values)
    return is_sequence and len(values) > 0 and np.ndim(values[0]) == 2


@register_saved_type("fixed")
@dataclass(frozen=True, eq=False)
class Fixed(BuiltInConstraint):
    """Fix entries of the first components at known values.

    Parameters
    ----------
    values : array_like, Series, DataFrame or list of array_like
        Rows × components, or a vector for one component. NaN marks a free entry. For mode B, give one matrix
        for all slices or a list with a matrix for each. On A and C, labelled rows are matched to the data's
        labels.

    Attributes
    ----------
    lengths : tuple of int or None
        If a list was given, the number of rows of each matrix. `values` then holds them stacked.
    labels : tuple or None
        The row labels of a Series or DataFrame.
    """

    values: DataLike = field(repr=False)
    lengths: tuple[int, ...] | None = field(default=None, init=False, repr=False)
    labels: tuple[Hashable, ...] | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        values = self.values
        if _is_matrix_list(values):
            matrices = [to_matrix(matrix, "the fixed values", allow_missing=True) for matrix in values]
            if len({matrix.shape[1] for matrix in matrices}) > 1:
                raise ValueError("Fixed needs the same number of components (columns) for every slice.")
            self._set_attributes(values=freeze_array(np.vstack(matrices)), lengths=tuple(map(len, matrices)))
        else:
            matrix = np.asarray(values)[:, None] if np.ndim(values) == 1 else values
            self._set_attributes(
                values=to_matrix(matrix, "the fixed values", allow_missing=True), lengths=None
            )
        is_pandas = isinstance(values, pd.Series | pd.DataFrame)
        if is_pandas and not values.index.equals(pd.RangeIndex(len(values))):
            self._set_attributes(labels=tuple(values.index))

    def align_labels(self, labels: pd.Index | None) -> Fixed:
        """Reorder labelled values to match the data.

        Parameters
        ----------
        labels : Index or None
            The data's labels on the constrained mode.

        Returns
        -------
        Fixed
            The constraint with its rows in the order of `labels`, or itself if either side has no labels.
        """
        if labels is None or self.labels is None or self.labels == tuple(labels):
            return self
        transposed = pd.DataFrame(self.values.T, columns=pd.Index(self.labels))
        return Fixed(align_columns(transposed, labels, "Fixed").to_numpy().T)

    @override
    def prox(self, values: Columns, weight: Array) -> Columns:
        free_count = values.shape[1] - self.values.shape[1]
        fixed_values = jnp.pad(self.values, ((0, 0), (0, free_count)), constant_values=np.nan)
        return jnp.where(jnp.isnan(fixed_values), values, fixed_values)

    def to_state(self) -> State:
        return {
            "values": Variable(("fixed_row", "fixed_component"), self.values),
            "slice_lengths": self.lengths,
            "labels": self.labels,
        }

    @classmethod
    def from_state(cls, state: State) -> Fixed:
        constraint = cls(state["values"])
        constraint._set_attributes(lengths=state["slice_lengths"])
        if state["labels"] is not None:
            constraint._set_attributes(labels=state["labels"])
        return constraint
