"""The graph of the pairs of variables whose covariance incomplete rows inform, and its vertex cuts.

A pair is uninformed if almost no row observes both variables, or if one is constant in the rows that do.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import NDArray

from steadfact.factor.missing_patterns import WeightedRows
from steadfact.numerics.chunking import choose_chunk_size, iterate_chunks

# A smaller standardized variance is rounding error: a few thousand times float64's epsilon.
_CONSTANT_VARIANCE = 1e-12
#: Fewer rows neither link two forms nor show that a column of ratings is constant. Heuristic.
MIN_JOINT_ROW_COUNT = 5
# In sparse data, a pair needs only this fraction of the rows that its columns have on average. Heuristic.
_MIN_JOINT_ROW_FRACTION = 0.1
# A standardized value that is closer to the mean counts as neither above nor below it.
_MIN_DEVIATION = 1e-3
# A wide table is first compared with this many of its most complete columns. If each column is informed with
# three quarters of them, any two have half of them as common neighbors, so every rank up to 128 is linked.
_REFERENCE_COLUMN_COUNT = 256
_MIN_REFERENCE_FRACTION = 0.75
# With more distinct columns in the mask of observed cells, the graph would need over 100 MB, and only its
# connected components are found.
_MAX_MASK_COUNT = 10_000
# The entries of each temporary matrix of sums: 8 MB. Heuristic.
_CHUNK_ENTRIES = 2**20
# Only the smallest links are kept, which bounds the cost of testing them. Heuristic.
_MAX_LINK_COUNT = 20


class Link(NamedTuple):
    """A vertex cut, as column indices: no pair of one column from each side is informed."""

    shared_columns: NDArray[np.intp]
    smaller_side: NDArray[np.intp]
    larger_side: NDArray[np.intp]


@dataclass(frozen=True, eq=False, kw_only=True)
class PairGraph:
    """The informed pairs. The columns of a class are informed with each other and with the same columns."""

    columns: Int[np.ndarray, " D"]  # the indices of the varying columns
    class_indices: Int[np.ndarray, " D"]
    is_informed: Bool[np.ndarray, "C C"]  # symmetric, and true on the diagonal
    flag_columns: NDArray[np.intp]  # those that are constant in the rows that they share with another column

    @classmethod
    def create_complete(cls, columns: Int[np.ndarray, " D"]) -> PairGraph:
        """Return the graph in which every pair of `columns` is informed."""
        return cls(
            columns=columns,
            class_indices=np.zeros(len(columns), np.intp),
            is_informed=np.ones((1, 1), bool),
            flag_columns=columns[:0],
        )

    @cached_property
    def class_sizes(self) -> Int[np.ndarray, " C"]:
        """The number of columns in each class."""
        return np.bincount(self.class_indices)

    @cached_property
    def degrees(self) -> Int[np.ndarray, " C"]:
        """For each class, the number of columns that it is informed with, including its own."""
        return np.array([self.class_sizes[row].sum() for row in self.is_informed])

    @property
    def uninformed_pair_count(self) -> int:
        """The number of unordered pairs that are not informed."""
        return int(len(self.columns) ** 2 - self.degrees @ self.class_sizes) // 2

    @cached_property
    def links(self) -> list[Link]:
        """The smallest vertex cuts that were found, by increasing size.

        They include a minimum cut if the graph is chordal, as that of any chain or tree of forms is. The
        graph must not be complete.
        """
        order = _order_by_maximum_cardinality(self)
        positions = np.argsort(order)
        last_neighbor_positions = np.array([positions[row].max() for row in self.is_informed])
        # Each prefix of the order has a cut: its classes that have a neighbor after it. The cut is minimal
        # only if the prefix ends with some class's last neighbor.
        cuts = [
            (last_neighbor_positions <= end, positions > end)
            for end in np.unique(last_neighbor_positions)[:-1]
        ]
        sparsest_class = self.degrees.argmin()
        cuts.append((np.arange(len(order)) == sparsest_class, ~self.is_informed[sparsest_class]))
        cuts.sort(key=lambda sides: self.class_sizes[~(sides[0] | sides[1])].sum())
        return [self._build_link(*sides) for sides in cuts[:_MAX_LINK_COUNT]]

    def find_uninformed_columns(self, column: int) -> NDArray[np.intp]:
        """Return the columns that `column` is not informed with."""
        class_index = self.class_indices[np.searchsorted(self.columns, column)]
        return self.columns[~self.is_informed[class_index, self.class_indices]]

    def select_pairs(self, positions: NDArray[np.intp]) -> Bool[np.ndarray, "K K"]:
        """Return whether each pair of `columns[positions]` is informed."""
        class_indices = self.class_indices[positions]
        return self.is_informed[np.ix_(class_indices, class_indices)]

    def _build_link(self, is_first_side: NDArray[np.bool_], is_second_side: NDArray[np.bool_]) -> Link:
        is_shared = ~(is_first_side | is_second_side)
        sides = [self.columns[mask[self.class_indices]] for mask in (is_second_side, is_first_side)]
        return Link(self.columns[is_shared[self.class_indices]], *sorted(sides, key=len))


def _order_by_maximum_cardinality(graph: PairGraph) -> Int[np.ndarray, " C"]:
    """Order the classes so that each has the most neighbors among the columns that precede it."""
    class_count = len(graph.class_sizes)
    order = np.empty(class_count, np.intp)
    neighbor_counts = np.zeros(class_count)
    for position in range(class_count):
        class_index = neighbor_counts.argmax()
        order[position] = class_index
        neighbor_counts += graph.class_sizes[class_index] * graph.is_informed[class_index]
        neighbor_counts[class_index] = -np.inf
    return order


def _has_variation_in_every_pair(values: Float[np.ndarray, "n D"]) -> bool:
    """Return True if no column misses enough rows to hide all of another's high or all of its low values."""
    high_counts = np.count_nonzero(values > _MIN_DEVIATION, axis=0)
    low_counts = np.count_nonzero(values < -_MIN_DEVIATION, axis=0)
    missing_counts = np.count_nonzero(np.isnan(values), axis=0)
    return bool(missing_counts.max() < min(high_counts.min(), low_counts.min()))


def _test_variation(
    rows: WeightedRows, row_masks: Bool[np.ndarray, "n U"]
) -> tuple[Bool[np.ndarray, "D U"], Bool[np.ndarray, " D"]]:
    """Return whether each column is informative in each set of rows, and whether it is constant in any.

    A single row can be informative: in very sparse data, most pairs have no more.
    """
    column_count = rows.values.shape[1]
    indicators = row_masks.astype(float)
    mask_row_counts = rows.weights**2 @ indicators
    is_informative = np.empty((column_count, row_masks.shape[1]), bool)
    is_flag = np.empty(column_count, bool)
    for chunk in iterate_chunks(column_count, choose_chunk_size(row_masks.shape[1], _CHUNK_ENTRIES)):
        is_observed = ~np.isnan(rows.values[:, chunk].T)
        values = np.where(is_observed, rows.values[:, chunk].T, 0)
        counts = np.rint((is_observed * rows.weights**2) @ indicators)
        sums = (values * rows.weights) @ indicators
        squares = values**2 @ indicators
        is_varying = counts * squares - sums**2 > _CONSTANT_VARIANCE * counts * (counts + squares)
        typical_counts = np.minimum(counts.mean(1, keepdims=True), mask_row_counts)
        min_counts = np.minimum(_MIN_JOINT_ROW_FRACTION * typical_counts, MIN_JOINT_ROW_COUNT)
        is_informative[chunk] = (is_varying | (counts == 1)) & (counts >= min_counts)
        is_flag[chunk] = (~is_varying & (counts >= MIN_JOINT_ROW_COUNT)).any(1)
    return is_informative, is_flag


def _is_linked_by_reference_columns(rows: WeightedRows, is_observed: Bool[np.ndarray, "n D"]) -> bool:
    """Return whether every column is informed with most of the most complete columns."""
    references = np.argsort(-is_observed.sum(0), kind="stable")[:_REFERENCE_COLUMN_COUNT]
    is_informative, _ = _test_variation(rows, is_observed[:, references])
    is_reference_informative, _ = _test_variation(
        rows._replace(values=rows.values[:, references]), is_observed
    )
    is_informed = is_informative & is_reference_informative.T
    return bool(is_informed.mean(1).min() >= _MIN_REFERENCE_FRACTION)


def find_connected_columns(is_observed: Bool[np.ndarray, "n D"]) -> Bool[np.ndarray, " D"]:
    """Return the connected component of column 0, where columns are adjacent if a row is true for both."""
    is_connected = np.arange(is_observed.shape[1]) == 0
    while True:
        connected_rows = is_observed[:, is_connected].any(1)
        is_reached = is_observed[connected_rows].any(0)
        if is_reached.sum() <= is_connected.sum():
            return is_connected
        is_connected = is_reached


def group_equal_rows(*masks: Bool[np.ndarray, "K _"]) -> tuple[NDArray[np.intp], Int[np.ndarray, " K"]]:
    """Return the first index of each distinct row of the concatenated `masks`, and each row's group index."""
    packed = np.ascontiguousarray(np.hstack([np.packbits(mask, axis=1) for mask in masks]))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first_indices, group_indices = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(first_indices)
    return first_indices[order], np.argsort(order)[group_indices]


def _build_component_graph(
    is_observed: Bool[np.ndarray, "n D"], columns: NDArray[np.intp]
) -> PairGraph | None:
    """Return the graph that separates the first column's connected component from any other columns."""
    is_connected = find_connected_columns(is_observed)
    if is_connected.all():
        return None
    return PairGraph(
        columns=columns,
        class_indices=(~is_connected).astype(np.intp),
        is_informed=np.eye(2, dtype=bool),
        flag_columns=columns[:0],
    )


def compute_pair_graph(rows: WeightedRows, is_varying: Bool[np.ndarray, " column"]) -> PairGraph | None:
    """Return the graph of standardized rows, or None if it would not limit the model."""
    columns = np.flatnonzero(is_varying)
    if not is_varying.all():
        rows = rows._replace(values=rows.values[:, columns])
    # A row of weight 0 is part of a scatter matrix, so its signs are arbitrary.
    if _has_variation_in_every_pair(rows.values if rows.weights.all() else rows.values[rows.weights > 0]):
        return None

    is_observed = ~np.isnan(rows.values)
    mask_columns, mask_indices = group_equal_rows(is_observed.T)
    if len(mask_columns) > 2 * _REFERENCE_COLUMN_COUNT and _is_linked_by_reference_columns(rows, is_observed):
        return None
    if len(mask_columns) > _MAX_MASK_COUNT:
        return _build_component_graph(is_observed, columns)

    is_informative, is_flag = _test_variation(rows, is_observed[:, mask_columns])
    # Columns that agree in both masks are interchangeable, so the square matrix has one row for all of them.
    group_columns, group_indices = group_equal_rows(is_observed.T, is_informative)
    is_informed = is_informative[np.ix_(group_columns, mask_indices[group_columns])]
    is_informed &= is_informed.T
    if is_informed.all():
        return None
    class_groups, class_indices = group_equal_rows(is_informed)
    return PairGraph(
        columns=columns,
        class_indices=class_indices[group_indices],
        is_informed=is_informed[np.ix_(class_groups, class_groups)],
        flag_columns=columns[is_flag],
    )
