"""The decision which columns of a survey are its items."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from steadfact.columns.correlations import find_related
from steadfact.columns.names import get_stem
from steadfact.columns.rating_scale import MIN_BLOCK_SIZE, RatingScale

# A total score correlates at least this much with one of its items (heuristic).
_MIN_TOTAL_CORRELATION = 0.5


def find_other_measurements(
    values: NDArray, scale: RatingScale, is_counted: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return a block of columns that are not ratings but correlate, unless they are totals of the ratings."""
    is_other = is_counted & ~scale.is_rating
    if is_other.sum() >= MIN_BLOCK_SIZE:
        is_total = find_related(values, is_other, is_counted & scale.is_rating, _MIN_TOTAL_CORRELATION)
        is_other = find_related(values, is_other, is_other) & ~is_total
    return is_other & (is_other.sum() >= MIN_BLOCK_SIZE)


def _find_other_blocks(
    values: NDArray, scale: RatingScale, is_rating: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return the ratings that share another scale with enough others, of which some correlate."""
    is_in_block = np.zeros_like(is_rating)
    for high, count in Counter(scale.column_highs[is_rating].tolist()).items():
        is_member = is_rating & (scale.column_highs == high)
        if (
            high != scale.high
            and count >= MIN_BLOCK_SIZE
            and find_related(values, is_member, is_rating).any()
        ):
            is_in_block |= is_member
    return is_in_block


def classify_survey_columns(
    values: NDArray, names: list[str], scale: RatingScale, is_suspect: NDArray[np.bool_]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which columns are items, and which are certainly not. `is_suspect` is the evidence of names."""
    lows, highs = scale.column_lows, scale.column_highs
    has_full_range = scale.is_rating & (lows == scale.low) & (highs == scale.high)
    is_within_range = scale.is_rating & (lows >= scale.low) & (highs <= scale.high)
    is_binary = (scale.level_counts <= 2) & (scale.high - scale.low > 1)
    is_unremarkable = scale.is_rating & ~is_binary & ~is_suspect
    # A skewed item may lack the highest level, but does not stop abruptly below it.
    has_other_ceiling = scale.has_firm_ceiling & (highs != scale.high)

    # Ratings from 0 may be small counts, whose maxima differ.
    may_be_count = (lows == 0) & (scale.low == 0)
    has_other_ceiling &= ~may_be_count
    is_item = is_unremarkable & (may_be_count | (is_within_range & ~has_other_ceiling))
    # The fit handles a column without variation.
    is_item |= is_within_range & (scale.level_counts == 1) & ~is_suspect
    if (is_unremarkable & ~is_item).any():
        is_item |= _find_other_blocks(values, scale, is_unremarkable)
    is_off_scale = ~scale.is_rating | (is_binary & (is_suspect | ~is_within_range))

    is_doubtful = ~is_item & ~is_off_scale
    if is_doubtful.any():
        stems = np.array([get_stem(name) for name in names])
        is_named_like_item = np.isin(stems, stems[is_item]) & ~is_suspect
        is_item |= is_doubtful & is_named_like_item & ~has_other_ceiling & (highs <= scale.high + 1)
        is_item |= find_related(values, is_doubtful & ~is_item, is_item)
    return is_item, is_off_scale | (~is_item & is_suspect & ~has_full_range)
