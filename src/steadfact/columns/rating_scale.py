"""Detection of the rating scale that most columns of a table share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

#: Conventional codes for a missing value that lie far outside any rating scale.
DISTANT_CODES = (
    -99999, -9999, -999, -99, -98, -97, -88, -77, -66, -9, -8, -7,
    66, 77, 88, 97, 98, 99, 777, 888, 997, 998, 999, 9999, 99999,
)  # fmt: skip
#: Codes that lie beside the short scales, and within the long ones.
SMALL_CODES = (7, 8, 9)
#: The extremes of the common rating scales, −5 to 5 and 0 to 10.
MIN_LEVEL = -5
MAX_LEVEL = 10
LEVELS = np.arange(MIN_LEVEL, MAX_LEVEL + 1)
#: The number of levels of the longest common rating scale.
MAX_LEVEL_COUNT = 11
# All thresholds below are heuristic.
#: This many columns with the same answers are a block of items, not a coincidence.
MIN_BLOCK_SIZE = 3
#: In fewer rows than this, a pattern in a column could arise by chance.
MIN_ROWS_FOR_PATTERN = 10
# Statistics of columns use at most this many rows.
_SAMPLE_ROW_COUNT = 1000
# The fraction of an item's values that must be levels. The others may be typing errors or imputed means.
_MIN_LEVEL_FRACTION = 0.75
# Ratings, unlike counts, have a ceiling. The evidence is one highest level in this fraction of the columns,
_CERTAIN_CEILING_FRACTION = 0.8
# or in this fraction, if the typical column reaches it this many times.
_MIN_CEILING_FRACTION = 0.4
_MIN_CEILING_COUNT = 3
# A level that occurs this often would be followed by the next, if the scale had one.
_FIRM_CEILING_COUNT = 20
# A scale from −1 to 1 has −1 at least this often, relative to its other levels.
_MIN_NEGATIVE_RATIO = 0.25
# The columns are not ratings if more than this fraction of them continue beyond the highest level.
_MAX_OVERFLOW_FRACTION = 0.25


class RatingScale(NamedTuple):
    """The most common range of a table's ratings, and the levels of each column."""

    low: int
    high: int
    # Whether each column's values are, with few exceptions, among `LEVELS`.
    is_rating: NDArray[np.bool_]
    # Each column's lowest and highest level and their number, without apparent codes for a missing value.
    column_lows: NDArray[np.intp]
    column_highs: NDArray[np.intp]
    level_counts: NDArray[np.intp]
    # Whether each column reaches its highest level so often that a further level would have occurred.
    has_firm_ceiling: NDArray[np.bool_]


def sample_rows(values: NDArray) -> NDArray:
    """Return evenly spaced rows of `values`."""
    return np.ascontiguousarray(values[:: -(-len(values) // _SAMPLE_ROW_COUNT) or 1])


@np.errstate(invalid="ignore")
def _count_levels(sample: NDArray) -> NDArray[np.intp]:
    """Return the frequency of each of `LEVELS` (rows) in each column."""
    column_count = sample.shape[1]
    integers = sample.astype(np.int8)
    is_level = (integers == sample) & (integers >= MIN_LEVEL) & (integers <= MAX_LEVEL)
    # Every other value goes to an additional bin.
    level_indices = np.where(is_level, integers - MIN_LEVEL, len(LEVELS)).astype(np.intp)
    bins = level_indices * column_count + np.arange(column_count)
    counts = np.bincount(bins.ravel(), minlength=(len(LEVELS) + 1) * column_count)
    return counts.reshape(-1, column_count)[:-1]


def _remove_detached_levels(counts: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Return which levels each column has, without a 7, 8 or 9 above an empty level."""
    is_present = counts > 0
    for empty_level in (6, 7, 8):
        index = empty_level - MIN_LEVEL
        is_detached = ~is_present[index] & ~is_present[-1] & (is_present[:index].sum(0) > 1)
        is_present[index:, is_detached] = False
    return is_present


def _find_mode(levels: NDArray[np.intp]) -> int:
    """Return the most common level. A tie gives the highest."""
    return MAX_LEVEL - int(np.bincount(MAX_LEVEL - levels).argmax())


def _has_ceiling(sample: NDArray, counts: NDArray[np.intp], highs: NDArray[np.intp], high: int) -> bool:
    """Distinguish ratings that do not start at 1 from counts. `counts` and `highs` describe the items."""
    maxima = np.fmax.reduce(sample[:, (sample == 0).any(0)], initial=0)
    higher_maxima = np.setdiff1d(maxima[maxima > high], DISTANT_CODES)
    if high + 1 in higher_maxima and len(higher_maxima) >= MIN_BLOCK_SIZE:
        return False
    if np.count_nonzero(highs == high) < MIN_BLOCK_SIZE:
        return False
    ceiling_fraction = np.mean(highs == high)
    ceiling_counts = counts[highs - MIN_LEVEL, np.arange(len(highs))]
    is_often_reached = np.median(ceiling_counts) >= _MIN_CEILING_COUNT
    return bool(
        ceiling_fraction >= (_MIN_CEILING_FRACTION if is_often_reached else _CERTAIN_CEILING_FRACTION)
    )


def find_rating_scale(values: NDArray, is_counted: NDArray[np.bool_] | None = None) -> RatingScale | None:
    """Return the scale if most columns hold ratings. Only the columns `is_counted` enter that decision."""
    if is_counted is None:
        is_counted = np.ones(values.shape[1], bool)
    if len(values) < MIN_ROWS_FOR_PATTERN or is_counted.sum() < MIN_BLOCK_SIZE:
        return None
    head = values[:MIN_ROWS_FOR_PATTERN]
    may_be_integer = (abs(head - np.rint(head)) > 0).mean(0) < 0.5
    if may_be_integer.sum() < is_counted.sum() / 2:
        return None

    sample = sample_rows(values)
    counts = _count_levels(sample)
    other_counts = (~np.isnan(sample)).sum(0) - counts.sum(0)
    has_others = other_counts > 0
    if has_others.any():
        other_counts[has_others] -= np.isin(sample[:, has_others], DISTANT_CODES).sum(0)
    is_rating = counts.sum(0) > _MIN_LEVEL_FRACTION * (counts.sum(0) + other_counts)
    is_present = _remove_detached_levels(counts)
    is_item = is_rating & is_counted & (is_present.sum(0) > 1)
    if is_item.sum() < MIN_BLOCK_SIZE or is_item.sum() <= (is_counted & (is_item | ~is_rating)).sum() / 2:
        return None

    if (sample == MAX_LEVEL + 1).any(0)[is_item].mean() > _MAX_OVERFLOW_FRACTION:
        return None

    highs = MAX_LEVEL - is_present[::-1].argmax(0)
    high = _find_mode(highs[is_item])
    is_bipolar = 0 < high <= -MIN_LEVEL and is_present[-high - MIN_LEVEL : -MIN_LEVEL, is_item].any(1).all()
    if is_bipolar and high == 1:
        # Beside 0 and 1, a rare −1 is a code.
        negative_count, *binary_counts = counts[-1 - MIN_LEVEL : 2 - MIN_LEVEL, is_item].sum(1)
        is_bipolar = negative_count >= _MIN_NEGATIVE_RATIO * np.mean(binary_counts)
    if not is_bipolar and high > 0:
        # Unless a column has its own bipolar scale, a negative level is a code.
        has_own_scale = (MIN_LEVEL + is_present.argmax(0) == -highs) & (highs != high)
        is_present[:-MIN_LEVEL, ~has_own_scale] = False
    lows = MIN_LEVEL + is_present.argmax(0)
    low = -high if is_bipolar else -_find_mode(-lows[is_item].clip(0, -MIN_LEVEL))
    if low != 1 and not _has_ceiling(sample[:, is_counted], counts[:, is_item], highs[is_item], high):
        return None
    ceiling_counts = counts[highs - MIN_LEVEL, np.arange(len(highs))]
    has_firm_ceiling = ceiling_counts >= _FIRM_CEILING_COUNT
    return RatingScale(low, high, is_rating, lows, highs, is_present.sum(0), has_firm_ceiling)
