"""Views that present a factor to a constraint as the columns of a matrix, whatever the tiling and subset."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from steadfact.constraints import Constraint
from steadfact.constraints.base import BuiltInConstraint, CrossSlicePenalty
from steadfact.numerics.typing import AnyArray
from steadfact.parafac2.factors import compute_row_offsets, count_rows, split_rows
from steadfact.parafac2.solvers.array_types import FactorRows, RowMask

#: A proximal operator on a matrix: (values, weight) -> values.
type Prox = Callable[[Array, Array], Array]
#: A function that reduces each column of a matrix to a number.
type ColumnFunction = Callable[[Array], Array]


class ColumnView(Protocol):
    """Applies functions of a rows × columns matrix to a batched factor."""

    def apply_prox(self, prox: Prox, x: FactorRows, weight: FactorRows, row_mask: RowMask) -> FactorRows:
        """Apply `prox` to every column of the view."""

    def evaluate_columns(
        self, function: ColumnFunction, x: FactorRows, row_mask: RowMask
    ) -> Float[Array, "segments R batch"]:
        """Evaluate `function` on every column of the view."""


def _apply_prox(prox: Prox, x: FactorRows, weight: FactorRows, row_mask: AnyArray) -> FactorRows:
    weight = jnp.broadcast_to(weight * row_mask, x.shape)
    return prox(x.reshape(len(x), -1), weight.reshape(len(x), -1)).reshape(x.shape)


def _evaluate_columns(function: ColumnFunction, x: FactorRows) -> Float[Array, "1 R batch"]:
    return function(x.reshape(len(x), -1)).reshape(1, *x.shape[1:])


class FullColumnView(NamedTuple):
    """All rows of A or C. Rows that a subset excludes have weight zero."""

    def apply_prox(self, prox: Prox, x: FactorRows, weight: FactorRows, row_mask: RowMask) -> FactorRows:
        return _apply_prox(prox, x, weight, row_mask)

    def evaluate_columns(self, function: ColumnFunction, x: FactorRows, row_mask: RowMask) -> Array:
        return _evaluate_columns(function, x)


class SelectedRowView(NamedTuple):
    """Only the rows of A that a run fits, for a custom constraint. All runs of a batch fit equally many."""

    positions: Int[AnyArray, " selected"]  # 0, 1, ...; an array, so that its length is a static shape

    def _find_rows(self, row_mask: RowMask) -> Array:
        return jnp.argsort(-row_mask, axis=0, stable=True)[self.positions]

    def apply_prox(self, prox: Prox, x: FactorRows, weight: FactorRows, row_mask: RowMask) -> FactorRows:
        rows = self._find_rows(row_mask)
        all_rows = jnp.ones((1, 1, 1))
        updated = _apply_prox(prox, jnp.take_along_axis(x, rows, 0), weight, all_rows)
        return jnp.put_along_axis(x, jnp.broadcast_to(rows, updated.shape), updated, 0, inplace=False)

    def evaluate_columns(self, function: ColumnFunction, x: FactorRows, row_mask: RowMask) -> Array:
        return _evaluate_columns(function, jnp.take_along_axis(x, self._find_rows(row_mask), 0))


class SegmentGroups(NamedTuple):
    """Sequences of B's tiled rows, grouped by length so that padding at most doubles a segment."""

    row_indices: tuple[Int[AnyArray, "length segments"], ...]  # by group; padding repeats the last row
    valid_masks: tuple[Float[AnyArray, "length segments"], ...]  # by group; 0 in the padding
    inverse_index: Int[AnyArray, " rows"]  # each tiled row's index among the entries of all groups

    def apply_prox(self, prox: Prox, x: FactorRows, weight: FactorRows) -> FactorRows:
        """Apply `prox` to each segment's columns, and return the rows to their tiled order."""
        groups = [
            _apply_prox(prox, x[rows], weight[rows], valid_mask[..., None, None]).reshape(-1, *x.shape[1:])
            for rows, valid_mask in zip(self.row_indices, self.valid_masks, strict=True)
        ]
        return jnp.concatenate(groups)[self.inverse_index]


class WithinSliceView(NamedTuple):
    """The columns of each Bᵢ."""

    segments: SegmentGroups

    def apply_prox(self, prox: Prox, x: FactorRows, weight: FactorRows, row_mask: RowMask) -> FactorRows:
        return self.segments.apply_prox(prox, x, weight)

    def evaluate_columns(self, function: ColumnFunction, x: FactorRows, row_mask: RowMask) -> Array:
        # A slice's first row tells whether the subset includes the slice.
        groups = self.segments.row_indices
        return jnp.concatenate(
            [_evaluate_columns(function, x[rows])[0] * row_mask[rows[0]] for rows in groups]
        )


class CrossSliceView(NamedTuple):
    """For each row position, the rows of all the Bᵢ at that position. Excluded slices have weight zero."""

    segments: SegmentGroups

    def apply_prox(self, prox: Prox, x: FactorRows, weight: FactorRows, row_mask: RowMask) -> FactorRows:
        return self.segments.apply_prox(prox, x, weight * row_mask)

    def evaluate_columns(self, function: ColumnFunction, x: FactorRows, row_mask: RowMask) -> Array:
        return jnp.concatenate(
            [_evaluate_columns(function, x[rows])[0] for rows in self.segments.row_indices]
        )


def _group_segments(segments: Iterable[NDArray], tiled_row_count: int, allow_padding: bool) -> SegmentGroups:
    """Group segments by their length, or with `allow_padding` by their length rounded up to a power of 2."""
    groups: dict[int, list[NDArray]] = defaultdict(list)
    for segment in segments:
        key = (len(segment) - 1).bit_length() if allow_padding else len(segment)
        groups[key].append(segment)

    row_indices = []
    valid_masks = []
    inverse_index = np.zeros(tiled_row_count, int)
    offset = 0
    for group in groups.values():
        lengths = count_rows(group)
        positions = np.arange(lengths.max())[:, None]
        rows = np.concatenate(group)[compute_row_offsets(lengths) + np.minimum(positions, lengths - 1)]
        is_valid = positions < lengths
        inverse_index[rows[is_valid]] = offset + np.flatnonzero(is_valid)
        offset += is_valid.size
        row_indices.append(rows)
        valid_masks.append(is_valid.astype(float))
    return SegmentGroups(
        row_indices=tuple(row_indices), valid_masks=tuple(valid_masks), inverse_index=inverse_index
    )


def create_view_of_A(constraint: Constraint, selected_count: int) -> ColumnView:
    """Return the view of A for runs that fit `selected_count` slices. A custom constraint sees only those."""
    if isinstance(constraint, BuiltInConstraint):
        return FullColumnView()
    return SelectedRowView(positions=np.arange(selected_count))


def create_view_of_B(constraint: Constraint, valid_mask: AnyArray, row_counts: NDArray) -> ColumnView:
    """Return the view of the tiled B. A custom constraint sees no padding."""
    rows = np.flatnonzero(valid_mask)
    allow_padding = isinstance(constraint, BuiltInConstraint)
    if not isinstance(constraint, CrossSlicePenalty):
        segments = split_rows(rows, row_counts)
        return WithinSliceView(segments=_group_segments(segments, valid_mask.size, allow_padding))
    positions = np.arange(len(rows)) - np.repeat(compute_row_offsets(row_counts), row_counts)
    segments = split_rows(rows[np.argsort(positions, kind="stable")], np.bincount(positions))
    return CrossSliceView(segments=_group_segments(segments, valid_mask.size, allow_padding))
