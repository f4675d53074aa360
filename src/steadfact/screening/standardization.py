"""The standardized columns on which outlying rows and dependent columns are detected."""

import numpy as np
from jaxtyping import Bool, Float

# A column is sparse if one value fills all but this fraction of its observed cells at each end. In such a
# column, one ordinary row has high leverage, and two columns are equal by chance. Heuristic.
_SPARSE_TAIL_FRACTION = 0.05
# Sparsity is estimated from at most this many evenly spaced rows. It affects only speed.
_MAX_SAMPLED_ROWS = 1000


def find_dense_columns(rows: Float[np.ndarray, "n D"]) -> Bool[np.ndarray, " D"]:
    """Return a mask of the columns that are neither constant nor sparse."""
    sorted_rows = np.sort(rows[:: 1 + len(rows) // _MAX_SAMPLED_ROWS], axis=0)  # NaN sorts last.
    observed_counts = (~np.isnan(sorted_rows)).sum(0)
    tail_counts = np.ceil(_SPARSE_TAIL_FRACTION * observed_counts).astype(int).clip(max=observed_counts // 2)
    column_indices = np.arange(rows.shape[1])
    lower_values = sorted_rows[tail_counts, column_indices]
    upper_values = sorted_rows[observed_counts - 1 - tail_counts, column_indices]
    return upper_values > lower_values


def standardize_columns(rows: Float[np.ndarray, "n D"]) -> Float[np.ndarray, "n D"]:
    """Return a copy with zero mean and unit variance. Missing cells and constant columns become zero."""
    is_missing = np.isnan(rows)
    observed_counts = (len(rows) - is_missing.sum(0)).clip(1)
    standardized = rows - np.fmin.reduce(rows)
    standardized[is_missing] = 0
    # Dividing by the range first prevents an overflow in the squares.
    ranges = standardized.max(0)
    standardized /= np.where(ranges > 0, ranges, 1)
    standardized -= standardized.sum(0) / observed_counts
    standardized[is_missing] = 0
    std = np.sqrt(np.einsum("nd,nd->d", standardized, standardized) / observed_counts)
    standardized /= np.where(std > 0, std, 1)
    return standardized
