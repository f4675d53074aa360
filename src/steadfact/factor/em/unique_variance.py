"""The fraction of each variable's variance that the other variables cannot predict.

It bounds the variable's uniqueness from above, and is close to zero for near duplicates.
"""

import numpy as np
from jaxtyping import Float

from steadfact.factor.sufficient_statistics import SufficientStatistics
from steadfact.numerics.chunking import iterate_chunks

# Added to the diagonal to make the correlation matrix invertible. It is also the lowest result. Heuristic.
_RIDGE = 1e-4
# Wide data are searched for near duplicates only while n D², the cost of all correlations, is below this.
_MAX_PAIRWISE_FLOPS = 4e9
# Chunk sizes, which bound the temporary memory.
_CHUNK_COLUMNS = 128
_CHUNK_ROWS = 1024
# Prevents 0 / 0 for a pair of variables that no row observes together.
_MIN_DIVISOR = 1e-300


def _compute_pairwise_complete(rows: Float[np.ndarray, "n D"]) -> Float[np.ndarray, " D"]:
    """Return 1 − r² for each variable and the one most correlated with it, without a D × D matrix."""
    columns = (rows.T / np.sqrt(len(rows))).astype(np.float32)
    max_correlations = []
    for chunk in iterate_chunks(len(columns), _CHUNK_COLUMNS):
        correlations = columns[chunk] @ columns.T
        np.fill_diagonal(correlations[:, chunk.start :], 0)
        max_correlations.append(abs(correlations).max(1))
    return 1 - np.concatenate(max_correlations).astype(float) ** 2


def _compute_pairwise_incomplete(values: Float[np.ndarray, "n D"]) -> Float[np.ndarray, " D"]:
    """Return the same for rows with NaN, where each r is computed from the rows that observe the pair."""
    D = values.shape[1]
    products = np.zeros((D, D))
    squares = np.zeros((D, D))  # entry (i, j) sums variable i's squares over the rows that observe j
    for chunk in iterate_chunks(len(values), _CHUNK_ROWS):
        is_observed = ~np.isnan(values[chunk])
        rows = np.where(is_observed, values[chunk], 0)
        products += rows.T @ rows
        squares += (rows * rows).T @ is_observed.astype(float)
    np.fill_diagonal(products, 0)
    return 1 - (products**2 / np.maximum(squares * squares.T, _MIN_DIVISOR)).max(0)


def estimate_unique_variance(statistics: SufficientStatistics) -> Float[np.ndarray, " D"] | None:
    """Return 1 − R² of each variable's regression on the others, or None if that is too expensive."""
    rows = statistics.rows
    D = rows.shape[1]
    if statistics.n <= D:
        # In wide data the regression is exact, so only the most correlated variable is used.
        return _compute_pairwise_complete(rows) + _RIDGE if rows.size * D < _MAX_PAIRWISE_FLOPS else None
    unique_variance = 1 / np.diag(np.linalg.inv(rows.T @ rows / len(rows) + _RIDGE * np.eye(D)))
    if statistics.incomplete is None:
        return unique_variance
    # `rows` have column means imputed, which lowers the correlation of near duplicates.
    return np.minimum(unique_variance, _compute_pairwise_incomplete(statistics.incomplete.values) + _RIDGE)
