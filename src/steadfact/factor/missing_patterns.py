"""Compression of rows that have the same pattern of missing cells."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray

from steadfact.results.state import State, Variable, register_saved_type

# A pattern is compressed only if that divides its row count by more than this. Heuristic.
_MIN_COMPRESSION_RATIO = 2


@register_saved_type("weighted_rows")
class WeightedRows(NamedTuple):
    """Rows that have the same likelihood as the data, with NaN for a missing cell.

    Row i counts as weights[i]² observations, and its deviation from μ is values[i] − weights[i] μ. A row of
    the data has weight 1. The m rows of a compressed pattern become √m times their mean, with weight √m, and
    a square root of their scatter matrix, with weight 0.
    """

    values: Float[np.ndarray, "n D"]
    weights: Float[np.ndarray, " n"]

    def to_state(self) -> State:
        """Return the state to save."""
        return {
            "values": Variable(("weighted_row", "feature"), self.values),
            "weights": Variable(("weighted_row",), self.weights),
        }

    @classmethod
    def from_state(cls, state: State) -> WeightedRows:
        """Restore the rows from a saved state."""
        return cls(values=state["values"], weights=state["weights"])


def _find_frequent_patterns(values: NDArray, min_row_count: int) -> list[NDArray[np.intp]]:
    """Return the row indices of each pattern of missing cells that at least `min_row_count` rows have."""
    packed_masks = np.ascontiguousarray(np.packbits(np.isnan(values), axis=1))
    keys = packed_masks.view(f"V{packed_masks.shape[1]}").ravel()
    _, pattern_indices, row_counts = np.unique(keys, return_inverse=True, return_counts=True)
    rows_by_pattern = np.argsort(pattern_indices, kind="stable")
    ends = np.cumsum(row_counts)
    return [
        rows_by_pattern[ends[pattern] - row_counts[pattern] : ends[pattern]]
        for pattern in np.flatnonzero(row_counts >= min_row_count)
    ]


def compress_rows(values: Float[np.ndarray, "n D"]) -> WeightedRows:
    """Replace the rows of each frequent pattern by D + 1 rows. `values` is overwritten."""
    row_count, column_count = values.shape
    summary_row_count = column_count + 1
    weights = np.ones(row_count)
    is_retained = np.ones(row_count, bool)
    for indices in _find_frequent_patterns(values, _MIN_COMPRESSION_RATIO * summary_row_count + 1):
        rows = np.nan_to_num(values[indices], copy=False)
        mean = rows.mean(0)
        rows -= mean
        mean_weight = np.sqrt(len(rows))
        summary = np.vstack([mean_weight * mean, np.linalg.qr(rows, mode="r")])
        summary[:, np.isnan(values[indices[0]])] = np.nan

        values[indices[:summary_row_count]] = summary
        is_retained[indices[summary_row_count:]] = False
        weights[indices] = 0
        weights[indices[0]] = mean_weight
    if is_retained.all():
        return WeightedRows(values=values, weights=weights)
    return WeightedRows(values=values[is_retained], weights=weights[is_retained])
