"""The effective sample size of rows that come in groups, such as repeated measures of subjects."""

import numpy as np
from jaxtyping import Float

from steadfact.data.groups import Groups
from steadfact.metrics.design_effects import compute_mean_design_effect, compute_product_variances
from steadfact.metrics.serial_dependence import EffectiveSampleSize, TableStatistics, split_components
from steadfact.numerics.chunking import ceil_divide

# The number of columns whose design effects are estimated. Heuristic.
_MAX_COLUMN_COUNT = 100
_MIN_EFFECTIVE_ROW_COUNT = 5


def _estimate_covariance_effect(series: Float[np.ndarray, "n K"], groups: Groups) -> float:
    """Return the larger of the pooled design effects of the variances and of the covariances."""
    variances = compute_product_variances(series, groups.codes)
    columns = range(series.shape[1])
    return max(variances.pool_squares(columns).mean, variances.pool_pairs(columns, columns).mean)


def estimate_grouped_sample_size(
    Y: Float[np.ndarray, "N D"], statistics: TableStatistics, groups: Groups
) -> EffectiveSampleSize:
    """Estimate the effective sample size from the data alone. `groups` covers the non-empty rows.

    Either the factors or the noise may hold the groups' effects, so the result allows for the larger.
    """
    n = statistics.n
    varying_columns = np.flatnonzero(statistics.is_varying)
    if not varying_columns.size:
        return EffectiveSampleSize(row_count=n, mean_row_count=n)
    columns = varying_columns[:: ceil_divide(len(varying_columns), _MAX_COLUMN_COUNT)]
    rows = np.delete(Y[:, columns], list(statistics.empty_rows), 0)
    rows = np.nan_to_num((rows - statistics.mean[columns]) / statistics.scale[columns], copy=False)

    covariance_effect = max(_estimate_covariance_effect(series, groups) for series in split_components(rows))
    mean_effect = compute_mean_design_effect(rows, groups.codes)

    # Only a row count below n turns tempering on, which the means may need when the covariances do not.
    max_row_count = n - 1 if mean_effect > 1 else n
    row_count = min(max(round(n / covariance_effect), _MIN_EFFECTIVE_ROW_COUNT), max_row_count)
    return EffectiveSampleSize(row_count=row_count, mean_row_count=max(n / mean_effect, 1.0))
