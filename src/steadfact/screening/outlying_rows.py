"""Rows that are far from the others, in a direction that the others do not share."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from steadfact.screening.duplicated_rows import hash_rows
from steadfact.screening.standardization import find_dense_columns, standardize_columns

#: An outlying row is more than this many times as long as the root mean square row, and as far from the other
#: rows as its peers are. Normal rows of three columns exceed it with probability 6e-6. The peaks and events
#: of real components are long too, but close to the other rows, which share their direction.
MIN_LENGTH_RATIO = 3
# A row's peers are this many next shorter rows, because the noise of counts grows with the signal. Heuristic.
_PEER_COUNT = 20
# It also adds more than this fraction to the others' variance in its own direction, like a weak factor.
_MIN_ADDED_VARIANCE = 0.5
# At most this fraction of the rows is outlying. The root mean square excludes as many of the longest rows.
_MAX_OUTLIER_FRACTION = 0.1
# Added to the correlation matrix's diagonal, which may be singular.
_RIDGE = 1e-8


def _compute_wide_distances(standardized: Float[np.ndarray, "n D"]) -> Float[np.ndarray, " n"]:
    """Return each row's squared distance from the span of the others, divided by the ridge."""
    row_count, column_count = standardized.shape
    ridge = _RIDGE * row_count
    # Centered rows sum to zero. The added constant removes that relation.
    gram = standardized @ standardized.T + column_count + ridge * np.eye(row_count)
    return 1 / (ridge * np.linalg.inv(gram).diagonal())


def _compute_distances(
    standardized: Float[np.ndarray, "n D"],
    is_missing: Bool[np.ndarray, "n D"],
    candidates: Int[np.ndarray, " m"],
) -> Float[np.ndarray, " n"]:
    """Return each row's squared Mahalanobis distance from the other rows, in units of their scatter.

    Missing cells count as means, which inflates the distance. For `candidates` they are marginalized instead.
    """
    row_count, column_count = standardized.shape
    if row_count <= column_count + 1:
        return _compute_wide_distances(standardized)
    precision = np.linalg.inv(standardized.T @ standardized + _RIDGE * row_count * np.eye(column_count))
    gradients = standardized @ precision
    leverages = np.vecdot(gradients, standardized)
    for row_index in candidates[is_missing[candidates].any(1)]:
        missing_indices = np.flatnonzero(is_missing[row_index])
        gradient = gradients[row_index, missing_indices]
        leverages[row_index] -= gradient @ np.linalg.solve(
            precision[np.ix_(missing_indices, missing_indices)], gradient
        )
    return leverages / (1 - 1 / row_count - leverages).clip(_RIDGE)


def _find_unmasked_outliers(rows: Float[np.ndarray, "n D"]) -> Int[np.ndarray, " m"]:
    """Return the rows that are outlying beside all other `rows`, longest first."""
    standardized = standardize_columns(rows)
    is_missing = np.isnan(rows)
    squared_lengths = np.vecdot(standardized, standardized) / (~is_missing).sum(1)
    descending_indices = np.argsort(-squared_lengths)
    ordinary_indices = descending_indices[int(_MAX_OUTLIER_FRACTION * len(rows)) :]
    is_long = squared_lengths > MIN_LENGTH_RATIO**2 * squared_lengths[ordinary_indices].mean()
    long_indices = descending_indices[: is_long.sum()]
    if not long_indices.size:
        return long_indices
    distances = _compute_distances(standardized, is_missing, long_indices)
    sorted_distances = distances[descending_indices]
    peer_windows = sliding_window_view(sorted_distances[1:], min(_PEER_COUNT, len(rows) // 2))
    peer_distances = np.median(peer_windows[np.arange(len(long_indices)).clip(max=len(peer_windows) - 1)], 1)
    min_distances = np.maximum(MIN_LENGTH_RATIO**2 * peer_distances, _MIN_ADDED_VARIANCE)
    return long_indices[distances[long_indices] > min_distances]


def find_outlying_rows(rows: Float[np.ndarray, "n D"]) -> Int[np.ndarray, " outlier"]:
    """Return the ascending indices of the outlying rows. NaN marks a missing cell.

    A large outlier masks a smaller one, so the search is repeated without the rows that it has found.
    Identical rows would mask each other, so they count once.
    """
    is_dense = find_dense_columns(rows)
    dense_rows = rows if is_dense.all() else rows[:, is_dense]
    row_hashes = pd.Index(hash_rows(rows))
    # The length of a row with few observed cells is too uncertain.
    observed_counts = (~np.isnan(dense_rows)).sum(1)
    is_searched = (2 * observed_counts > np.median(observed_counts)) & ~row_hashes.duplicated()
    is_retained = is_searched.copy()
    remaining_quota = int(_MAX_OUTLIER_FRACTION * is_searched.sum())
    while remaining_quota:
        outliers = _find_unmasked_outliers(dense_rows if is_retained.all() else dense_rows[is_retained])
        if not outliers.size:
            break
        outliers = outliers[:remaining_quota]
        is_retained[np.flatnonzero(is_retained)[outliers]] = False
        remaining_quota -= len(outliers)
    return np.flatnonzero(row_hashes.isin(row_hashes[is_searched & ~is_retained]))
