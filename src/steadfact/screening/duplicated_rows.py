"""Rows that repeat an earlier row more often than discrete values explain."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, UInt64

from steadfact.numerics.chunking import choose_chunk_size, iterate_chunks

# With this many distinct rows, their counts have a common divisor by chance with probability 1e-6.
_MIN_DISTINCT_ROWS = 20
# The cells that are hashed at once: 8 MB. It affects only speed.
_CHUNK_ENTRIES = 2**20


def _hash_cells(values: Float[np.ndarray, "..."]) -> UInt64[np.ndarray, "..."]:
    """Return a hash of each cell, which is the same for 0 and −0, and for every NaN."""
    canonical = np.where(np.isnan(values), np.nan, values + 0.0)
    return pd.util.hash_array(canonical.ravel()).reshape(values.shape)


def _create_column_weights(column_count: int) -> UInt64[np.ndarray, " D"]:
    """Return odd multipliers, which make a row's hash depend on the order of its cells."""
    return pd.util.hash_array(np.arange(1, column_count + 1)) | np.uint64(1)


def hash_rows(rows: Float[np.ndarray, "n D"]) -> UInt64[np.ndarray, " n"]:
    """Return a weighted sum of each row's cell hashes, modulo 2⁶⁴."""
    weights = _create_column_weights(rows.shape[1])
    chunks = iterate_chunks(len(rows), choose_chunk_size(rows.shape[1], _CHUNK_ENTRIES))
    return np.concatenate([_hash_cells(rows[chunk]) @ weights for chunk in chunks])


def _has_neighbor(
    distinct_rows: Float[np.ndarray, "m D"], row_hashes: UInt64[np.ndarray, " m"]
) -> Bool[np.ndarray, " m"]:
    """Return whether each row differs from some other row in one cell, apart from the last column.

    If all rows have the same total, as rankings do, no two differ in exactly one cell.
    """
    *weights, last_weight = _create_column_weights(distinct_rows.shape[1])
    partial_hashes = row_hashes - _hash_cells(distinct_rows[:, -1]) * last_weight
    has_neighbor = np.zeros(len(distinct_rows), bool)
    for column, weight in zip(distinct_rows.T[:-1], weights, strict=True):
        has_neighbor |= pd.Index(partial_hashes - _hash_cells(column) * weight).duplicated(keep=False)
    return has_neighbor


def find_duplicated_rows(rows: Float[np.ndarray, "n D"]) -> Int[np.ndarray, " duplicate"]:
    """Return the ascending indices of the rows that are copies of earlier ones. Empty rows are ignored.

    Where rows are equal by chance, many more differ in exactly one cell. So a repeated row is a copy only if
    it has no such neighbor, and if such rows outnumber the pairs of neighbors. Any table is a set of copies
    if the counts of its distinct rows have a common divisor. Otherwise constant rows, such as silent frames,
    are not copies.
    """
    row_indices = np.flatnonzero(~np.isnan(rows).all(1))
    codes, distinct_hashes = pd.factorize(hash_rows(rows)[row_indices])
    if len(distinct_hashes) == len(codes) or len(distinct_hashes) < _MIN_DISTINCT_ROWS:
        return row_indices[:0]
    occurrence_indices = pd.Series(codes).groupby(codes).cumcount().to_numpy()
    counts = np.bincount(codes)
    retained_counts = counts // np.gcd.reduce(counts)

    distinct_rows = rows[row_indices[occurrence_indices == 0]]
    has_neighbor = _has_neighbor(distinct_rows, distinct_hashes)
    is_constant = np.fmax.reduce(distinct_rows, 1) == np.fmin.reduce(distinct_rows, 1)
    is_copied = (retained_counts > 1) & ~has_neighbor & ~is_constant
    if 2 * is_copied.sum() > has_neighbor.sum():
        retained_counts[is_copied] = 1
    return row_indices[occurrence_indices >= retained_counts[codes]]
