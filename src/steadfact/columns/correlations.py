"""Rough correlations between columns, as evidence of their roles."""

import numpy as np
from numpy.typing import NDArray

from steadfact.columns.rating_scale import DISTANT_CODES, sample_rows

# A measurement correlates at least this much with some other variable: the usual limit of factorability.
_MIN_CORRELATION = 0.3
# The correlation must also exceed the largest that noise would give by this many standard errors.
_CORRELATION_MARGIN = 2
# A column is compared with at most this many variables, so that the cost is linear in their number.
_MAX_COMPARED_COUNT = 1000


def standardize_sample(values: NDArray) -> NDArray[np.float64]:
    """Return sampled rows whose columns have mean 0 and norm 1, with 0 for missing values and codes."""
    sample = sample_rows(values)
    is_observed = np.isfinite(sample)
    is_distant = abs(sample) >= min(map(abs, DISTANT_CODES))
    is_observed[is_distant] &= ~np.isin(sample[is_distant], DISTANT_CODES)
    sample = np.where(is_observed, sample, 0).astype(float, copy=False)
    centered = is_observed * (sample - sample.sum(0) / is_observed.sum(0).clip(1))
    return centered / np.linalg.norm(centered, axis=0).clip(np.finfo(float).tiny)


def compute_correlation_limit(row_count: int, column_count: int) -> float:
    """Return the size from which the largest correlation with `column_count` columns shows a relation."""
    noise_limit = (np.sqrt(2 * np.log(column_count)) + _CORRELATION_MARGIN) / np.sqrt(row_count)
    return max(_MIN_CORRELATION, noise_limit)


def find_related(
    values: NDArray, is_tested: NDArray[np.bool_], is_variable: NDArray[np.bool_], min_correlation: float = 0
) -> NDArray[np.bool_]:
    """Return which of the tested columns correlate with one of the variables other than themselves."""
    is_related = np.zeros_like(is_tested)
    if is_tested.any() and is_variable.any():
        Z = standardize_sample(values)
        variable_indices = np.flatnonzero(is_variable)[:_MAX_COMPARED_COUNT]
        correlations = abs(Z[:, is_tested].T @ Z[:, variable_indices])
        correlations[np.flatnonzero(is_tested)[:, None] == variable_indices] = 0
        limit = max(min_correlation, compute_correlation_limit(len(Z), len(variable_indices)))
        is_related[is_tested] = correlations.max(1) >= limit
    return is_related
