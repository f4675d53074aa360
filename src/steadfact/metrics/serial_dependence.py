"""Whether rows form a time series, and the effective sample size of those that do."""

from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from steadfact.metrics.autocorrelation import compute_autocovariance, compute_integrated_time
from steadfact.metrics.row_order import is_time_series
from steadfact.numerics.chunking import ceil_divide
from steadfact.numerics.linalg import compute_leading_components

# All thresholds in this module are heuristic.
# The number of principal components that are tested. Slow factors appear among the leading ones.
_MAX_COMPONENT_COUNT = 5
# The number of randomly chosen columns, and of products of columns, that are tested.
_MAX_SERIES_COUNT = 100
# Components are at most this fraction of the columns where the residuals must keep the noise.
_MAX_COMPONENT_FRACTION = 1 / 3
# A component with a smaller eigenvalue is rounding error.
_MIN_EIGENVALUE = 1e-6
# Random directions outside those components, which show dependence that only the noise has.
_NOISE_DIRECTION_COUNT = 3
# Every fit screens its rows, so the screen reads at most this many columns and pairs of consecutive rows.
_MAX_SCREENED_COLUMNS = 256
_MAX_SCREENED_PAIRS = 1000
# A series passes as independent if its lag-1 autocorrelation is below this value,
_MIN_LAG_CORRELATION = 0.2
# or below this many standard errors.
_MIN_LAG_Z_SCORE = 3
_MIN_EFFECTIVE_ROW_COUNT = 5
# A block spans this many autocorrelation times of the mean,
_AUTOCORRELATION_TIMES_PER_BLOCK = 5
# unless that gives fewer blocks than this.
_MIN_BLOCK_COUNT = 12
# Prevents division by zero for a constant series.
_MIN_DIVISOR = 1e-12


class TableStatistics(Protocol):
    """The statistics of a table that the test for dependence reads."""

    @property
    def n(self) -> int:
        """The number of non-empty rows."""

    @property
    def mean(self) -> Float[np.ndarray, " D"]:
        """The column means."""

    @property
    def scale(self) -> Float[np.ndarray, " D"]:
        """The column standard deviations."""

    @property
    def is_varying(self) -> Bool[np.ndarray, " D"]:
        """Whether each column is not constant."""

    @property
    def rows(self) -> Float[np.ndarray, "m D"]:
        """A matrix such that rowsᵀrows / len(rows) is the correlation matrix."""

    @property
    def empty_rows(self) -> tuple[int, ...]:
        """The indices of the rows to ignore."""


class EffectiveSampleSize(NamedTuple):
    """The number of independent rows that would give estimates of the same precision."""

    row_count: int  # for the covariance
    mean_row_count: float  # for the mean

    @property
    def mean_tempering(self) -> float:
        """The factor on μ − ȳ that gives `row_count` rows the precision of `mean_row_count` rows for μ."""
        return (self.mean_row_count / self.row_count) ** 0.5


def _choose_directions(rows: Float[np.ndarray, "m D"]) -> Float[np.ndarray, "D k"]:
    """Return the leading principal axes, and random orthogonal ones. Each gives scores of unit variance."""
    D = rows.shape[1]
    component_count = min(_MAX_COMPONENT_COUNT, *rows.shape)
    _, loadings = compute_leading_components(rows, np.ones(D), component_count)
    random_directions = np.random.default_rng(0).normal(size=(D, _NOISE_DIRECTION_COUNT))
    directions = np.linalg.qr(np.hstack([loadings, random_directions])).Q
    variances = np.mean((rows @ directions) ** 2, axis=0)
    has_variance = variances > _MIN_EIGENVALUE
    return directions[:, has_variance] / np.sqrt(variances[has_variance])


def find_autocorrelated_series(
    Y: Float[np.ndarray, "N D"], statistics: TableStatistics
) -> Float[np.ndarray, "n k"] | None:
    """Return the scores along the directions in which neighbouring rows correlate, or else None."""
    varying_columns = np.flatnonzero(statistics.is_varying)
    if not varying_columns.size or statistics.n < _MIN_LAG_Z_SCORE**2:
        return None
    columns = varying_columns[:: ceil_divide(len(varying_columns), _MAX_SCREENED_COLUMNS)]
    weights = _choose_directions(statistics.rows[:, columns]) / statistics.scale[columns, None]
    mean = statistics.mean[columns]
    row_indices = np.delete(np.arange(len(Y)), list(statistics.empty_rows))

    def compute_scores(indices: Int[np.ndarray, " m"]) -> Float[np.ndarray, "m k"]:
        deviations = Y.take(indices, 0) if len(columns) == Y.shape[1] else Y[np.ix_(indices, columns)]
        deviations -= mean
        deviations[np.isnan(deviations)] = 0
        return deviations @ weights

    # A random sample of pairs, because evenly spaced ones could fall on the boundaries of trials.
    pair_count = min(len(row_indices) - 1, _MAX_SCREENED_PAIRS)
    pair_starts = np.random.default_rng(0).choice(len(row_indices) - 1, pair_count, replace=False)
    first = compute_scores(row_indices[pair_starts])
    second = compute_scores(row_indices[pair_starts + 1])
    norm_products = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    lag_correlations = (first * second).sum(0) / np.maximum(norm_products, _MIN_DIVISOR)
    threshold = max(_MIN_LAG_CORRELATION, _MIN_LAG_Z_SCORE / pair_count**0.5)
    is_autocorrelated = abs(lag_correlations) > threshold
    return compute_scores(row_indices)[:, is_autocorrelated] if is_autocorrelated.any() else None


def has_serial_dependence(Y: Float[np.ndarray, "N D"], statistics: TableStatistics) -> bool:
    """Return whether the rows depend on their neighbours by more than sorting them can explain."""
    series = find_autocorrelated_series(Y, statistics)
    return series is not None and is_time_series(series)


def _estimate_autocorrelation_time(series: Float[np.ndarray, "k n"]) -> float:
    """Pool the autocorrelations of all series, because the estimate from a single one is too noisy."""
    standardized = series / np.maximum(series.std(1, keepdims=True), _MIN_DIVISOR)
    autocovariance = compute_autocovariance(standardized)
    return float(compute_integrated_time(autocovariance / max(autocovariance[0], _MIN_DIVISOR)))


def _sample_products(series: Float[np.ndarray, "k n"], rng: np.random.Generator) -> Float[np.ndarray, "m n"]:
    """Return products of pairs of series, whose means are covariances: all pairs, or a random sample."""
    if len(series) ** 2 < 2 * _MAX_SERIES_COUNT:
        first, second = np.triu_indices(len(series))
    else:
        first, second = rng.integers(len(series), size=(2, _MAX_SERIES_COUNT))
    return series[first] * series[second]


def _extract_series(
    Y: Float[np.ndarray, "N D"], statistics: TableStatistics, rng: np.random.Generator
) -> tuple[Float[np.ndarray, "columns n"], Float[np.ndarray, "components n"]]:
    """Return a sample of the standardized columns, and the leading principal components' scores."""
    is_varying = statistics.is_varying
    if statistics.empty_rows:
        Y = np.delete(Y, statistics.empty_rows, 0)
    rows = np.nan_to_num((Y - statistics.mean) / np.where(is_varying, statistics.scale, np.inf), copy=False)
    component_count = min(_MAX_COMPONENT_COUNT, len(statistics.rows))
    eigenvalues, loadings = compute_leading_components(
        statistics.rows, np.ones(len(is_varying)), component_count
    )
    component_series = (rows @ loadings[:, eigenvalues > _MIN_EIGENVALUE]).T
    columns = rng.permutation(np.flatnonzero(is_varying))[:_MAX_SERIES_COUNT]
    return np.ascontiguousarray(rows.T[columns]), component_series


def split_components(
    rows: Float[np.ndarray, "n D"],
) -> tuple[Float[np.ndarray, "n k"], Float[np.ndarray, "n D"]]:
    """Return the leading principal components' scores and the residuals: about the factors and the noise."""
    component_count = int(np.clip(_MAX_COMPONENT_FRACTION * rows.shape[1], 1, _MAX_COMPONENT_COUNT))
    axes = np.linalg.eigh(rows.T @ rows).eigenvectors[:, -component_count:]
    scores = rows @ axes
    return scores, rows - scores @ axes.T


def estimate_effective_sample_size(
    Y: Float[np.ndarray, "N D"], statistics: TableStatistics
) -> EffectiveSampleSize:
    """Estimate the effective sample size from the data alone, so that it is the same for every model."""
    n = statistics.n
    if not has_serial_dependence(Y, statistics):
        return EffectiveSampleSize(row_count=n, mean_row_count=n)
    rng = np.random.default_rng(0)
    column_series, component_series = _extract_series(Y, statistics, rng)
    # Either the factors or the noise may be slow, and the columns, which mix the two, would dilute that.
    scores, residuals = split_components(column_series.T)
    covariance_time = max(
        _estimate_autocorrelation_time(_sample_products(series, rng))
        for series in (column_series, component_series, scores.T, residuals.T)
    )
    mean_time = max(1.0, *map(_estimate_autocorrelation_time, (column_series, component_series)))
    return EffectiveSampleSize(
        row_count=min(max(round(n / covariance_time), _MIN_EFFECTIVE_ROW_COUNT), n),
        mean_row_count=max(n / mean_time, 1.0),
    )


def choose_block_length(effective_size: EffectiveSampleSize, n: int) -> int:
    """Return a number of consecutive rows such that different blocks are nearly independent."""
    if effective_size.row_count == n:
        return 1
    block_length = min(
        _AUTOCORRELATION_TIMES_PER_BLOCK * n / effective_size.mean_row_count, n / _MIN_BLOCK_COUNT
    )
    return max(int(block_length), 1)
