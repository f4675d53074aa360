"""How much a low-rank covariance improves the prediction of rows that it was not fitted to."""

import numpy as np
from jaxtyping import Bool, Float

from steadfact.metrics.row_density import (
    compute_log_determinants,
    compute_masked_grams,
    compute_row_posteriors,
    compute_squared_distances,
)

# Array entries in one block of rows, which bounds the temporary arrays at 8 MB each.
_MAX_BLOCK_ENTRIES = 2**20
# `has_constant_row_sum` checks at most this many evenly spaced rows. Heuristic.
_MAX_CHECKED_ROWS = 200
# The error in the row sums, relative to the data's range, that saving with a few digits leaves. Heuristic.
_ROW_SUM_TOLERANCE = 1e-4
# The norm, in noise standard deviations, of a loading vector whose factor has a practically flat prior.
# Its square, 1e8, leaves half of float64's digits for the other factors.
_DIFFUSE_LOADING_NORM = 1e4


def split_row_blocks(rows: Float[np.ndarray, "n D"], rank: int) -> list[Float[np.ndarray, "_ D"]]:
    """Split the rows into blocks that stay small with a `rank` × `rank` matrix for each row."""
    entry_count = len(rows) * (rows.shape[1] + rank * rank)
    return np.array_split(rows, 1 + entry_count // _MAX_BLOCK_ENTRIES)


def compute_observed_grams(
    is_observed: Bool[np.ndarray, "n D"], W: Float[np.ndarray, "D L"]
) -> Float[np.ndarray, "#n L L"]:
    """Return WᵀW over each row's observed cells. If all rows are complete, the first axis has length 1."""
    if is_observed.all():
        return (W.T @ W)[None]
    return np.asarray(compute_masked_grams(is_observed.T, W, W.T)).T


def has_constant_row_sum(rows: Float[np.ndarray, "n D"], total: float | None = None) -> bool:
    """Return whether all rows have one sum, as proportions, log-ratios and average-referenced signals do.

    If `total` is not None, that sum must equal it.
    """
    sample = rows[:: 1 + len(rows) // _MAX_CHECKED_ROWS]
    sample = sample[~np.isnan(sample).all(1)]
    if len(sample) <= 2:
        return False
    row_sums = np.nansum(sample, 1)
    expected_sum = row_sums[0] if total is None else total
    column_minima = np.fmin.reduce(sample, initial=np.inf)
    magnitude = np.nansum(abs(sample - column_minima))
    return bool(abs(row_sums - expected_sum).sum() < _ROW_SUM_TOLERANCE * magnitude)


def _compute_angular_log_likelihood(
    Y: Float[np.ndarray, "D n"],
    is_observed: Bool[np.ndarray, "D n"] | None,
    W: Float[np.ndarray, "D L"],
    sigma2: Float[np.ndarray, " D"],
    excluded_direction: Float[np.ndarray, " D"] | None,
) -> float:
    """Return the total log-likelihood of the rows' directions, up to a constant."""
    dimensions = len(Y) if is_observed is None else is_observed.sum(0)
    diffuse_log_det = 0.0
    if excluded_direction is not None:
        # One more factor, with so large a variance that a row's coordinate along it carries no information.
        diffuse_scale = _DIFFUSE_LOADING_NORM / np.linalg.norm(excluded_direction / np.sqrt(sigma2))
        W = np.column_stack([W, diffuse_scale * excluded_direction])
        diffuse_log_det = 2 * np.log(diffuse_scale)
        dimensions = dimensions - 1
    if W.size:
        posteriors = compute_row_posteriors(Y, is_observed, W, sigma2)
        log_dets = compute_log_determinants(is_observed, sigma2, posteriors) - diffuse_log_det
        squared_distances = compute_squared_distances(Y, is_observed, W, sigma2, posteriors)
    else:
        log_dets = np.log(sigma2).sum() if is_observed is None else np.log(sigma2) @ is_observed
        squared_distances = (1 / sigma2) @ Y**2
    return -float((log_dets + dimensions * np.log(squared_distances)).sum()) / 2


def compute_held_out_gain(
    rows: Float[np.ndarray, "n D"],
    W: Float[np.ndarray, "D L"],
    sigma2: Float[np.ndarray, " D"],
    excluded_direction: Float[np.ndarray, " D"] | None = None,
) -> float:
    """Return the log-likelihood of the rows' directions under WWᵀ + diag(σ²), minus that under the identity.

    Directions have the same distribution for every elliptical family, so an outlier has the weight of one
    row. NaN marks a missing cell. Rows with a constant sum cannot vary along one direction, and any factor
    would gain by modeling that; pass it as `excluded_direction`.
    """
    no_loadings = W[:, :0]
    unit_variances = np.ones(len(W))
    total_gain = 0.0
    for block in split_row_blocks(rows, W.shape[1]):
        filled = np.nan_to_num(block)
        has_direction = filled.any(1)
        is_missing = np.isnan(block)[has_direction]
        is_observed = ~is_missing.T if is_missing.any() else None
        Y = filled[has_direction].T
        model = _compute_angular_log_likelihood(Y, is_observed, W, sigma2, excluded_direction)
        null = _compute_angular_log_likelihood(
            Y, is_observed, no_loadings, unit_variances, excluded_direction
        )
        total_gain += model - null
    return total_gain
