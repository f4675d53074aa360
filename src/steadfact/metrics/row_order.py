"""Whether autocorrelated series come from a time series or from exchangeable rows that were sorted.

Sorting by a variable or by groups gives each series a piecewise constant or piecewise linear mean, around
which the rows stay independent. In a time series, the recent rows predict the next one better than any such
mean does. The two models are compared by their penalized Gaussian deviance.

The constants were tuned on seed 0 of benchmarks/row_order.py and on its real tables.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

type Series = Float[np.ndarray, "n k"]
type PerSeries = Float[np.ndarray, " k"]

# The deviance that each coefficient must save, in either model.
_COEFFICIENT_PENALTY = 3.0
# The deviance that each changepoint must save in addition, as a multiple of log n.
_CHANGEPOINT_PENALTY = 2.0
_MAX_CHANGEPOINT_COUNT = 40
_MIN_SEGMENT_LENGTH = 4
# Added to each residual variance. A sort key has no noise, so any tiny lack of fit would otherwise decide.
_VARIANCE_FLOOR = 0.02
# The predictors of a row are the means of this many preceding rows,
_WINDOW_LENGTHS = (1, 2, 4, 8, 16, 32, 64)
# as far as the series has at least this many such windows.
_MIN_WINDOW_COUNT = 8


class _Split(NamedTuple):
    """The best changepoint within the segment from `start` to `stop`."""

    weighted_gain: float
    start: int
    changepoint: int
    stop: int
    gains: PerSeries  # the decrease of each residual sum of squares


def _to_standardized_ranks(series: Series) -> Series:
    """Return ranks with unit variance, which limit outliers and make a sort key linear. Ties share a rank."""
    ranks = np.empty(series.shape)
    for index, values in enumerate(series.T):
        _, value_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
        mid_ranks = counts.cumsum() - counts / 2
        ranks[:, index] = mid_ranks[value_indices]
    ranks -= ranks.mean(0)
    return ranks / ranks.std(0)


def _compute_prediction_variances(series: Series, window_lengths: list[int]) -> PerSeries:
    """Return the residual variance of each series' regression on the means of its preceding rows."""
    partial_sums = np.pad(series.cumsum(0), ((1, 0), (0, 0)))
    stops = np.arange(1, len(series))[:, None]
    starts = np.maximum(stops - window_lengths, 0)
    variances = []
    for values, sums in zip(series.T, partial_sums.T, strict=True):
        window_means = (sums[stops] - sums[starts]) / (stops - starts)
        coefficients, *_ = np.linalg.lstsq(window_means, values[1:])
        residuals = values[1:] - window_means @ coefficients
        variances.append(np.mean(residuals**2))
    return np.array(variances)


def _compute_prefix_residuals(series: Series, degree: int) -> Series:
    """Return each prefix's residual sum of squares around a constant (`degree` 0) or a line (1)."""
    lengths = np.arange(1.0, len(series) + 1)[:, None]
    sums = series.cumsum(0)
    squares = (series**2).cumsum(0) - sums**2 / lengths
    if degree == 0:
        return squares
    time_products = (series * lengths).cumsum(0) - sums * (lengths + 1) / 2
    time_squares = lengths * (lengths**2 - 1) / 12
    # A single row determines no slope.
    time_squares[0] = np.inf
    return squares - time_products**2 / time_squares


def _find_split(series: Series, start: int, stop: int, degree: int, weights: PerSeries) -> _Split:
    segment = series[start:stop]
    left_lengths = np.arange(_MIN_SEGMENT_LENGTH, len(segment) - _MIN_SEGMENT_LENGTH + 1)
    if not left_lengths.size:
        return _Split(weighted_gain=0.0, start=start, changepoint=start, stop=stop, gains=0 * weights)
    prefixes = _compute_prefix_residuals(segment, degree)
    suffixes = _compute_prefix_residuals(segment[::-1], degree)[::-1]
    gains = prefixes[-1] - prefixes[left_lengths - 1] - suffixes[left_lengths]
    weighted_gains = gains @ weights
    best = weighted_gains.argmax()
    return _Split(
        weighted_gain=float(weighted_gains[best]),
        start=start,
        changepoint=start + int(left_lengths[best]),
        stop=stop,
        gains=gains[best],
    )


def _compute_segment_variances(
    series: Series, degree: int, weights: PerSeries
) -> Float[np.ndarray, "changepoints k"]:
    """Return the residual variances after 0, 1, 2... shared changepoints, found by binary segmentation."""
    residual_sums = [_compute_prefix_residuals(series, degree)[-1]]
    splits = [_find_split(series, 0, len(series), degree, weights)]
    for _ in range(_MAX_CHANGEPOINT_COUNT):
        splits.sort(key=lambda split: split.weighted_gain)
        split = splits.pop()
        if split.weighted_gain <= 0:
            break
        residual_sums.append(residual_sums[-1] - split.gains)
        splits.append(_find_split(series, split.start, split.changepoint, degree, weights))
        splits.append(_find_split(series, split.changepoint, split.stop, degree, weights))
    return np.array(residual_sums) / len(series)


def is_time_series(series: Series) -> bool:
    """Return whether the preceding rows explain the series better than sorting does. None may be constant."""
    ranks = _to_standardized_ranks(series)
    row_count, series_count = ranks.shape
    window_lengths = [length for length in _WINDOW_LENGTHS if length * _MIN_WINDOW_COUNT <= row_count] or [1]
    prediction_variances = _compute_prediction_variances(ranks, window_lengths) + _VARIANCE_FLOOR
    time_deviance = row_count * np.log(prediction_variances).sum()
    time_deviance += _COEFFICIENT_PENALTY * series_count * len(window_lengths)

    for degree in (0, 1):
        variances = _compute_segment_variances(ranks, degree, 1 / prediction_variances) + _VARIANCE_FLOOR
        changepoint_counts = np.arange(len(variances))
        coefficient_counts = series_count * (degree + 1) * (changepoint_counts + 1)
        sorted_deviances = row_count * np.log(variances).sum(1)
        sorted_deviances += _COEFFICIENT_PENALTY * coefficient_counts
        sorted_deviances += _CHANGEPOINT_PENALTY * np.log(row_count) * changepoint_counts
        if sorted_deviances.min() <= time_deviance:
            return False
    return True
