"""Detection of values that are probably codes for a missing value, but were not declared."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from steadfact.columns.correlations import compute_correlation_limit, standardize_sample
from steadfact.columns.identifiers import has_only_integers
from steadfact.columns.missing_codes import assign_declared_codes
from steadfact.columns.rating_scale import (
    DISTANT_CODES,
    MAX_LEVEL,
    SMALL_CODES,
    RatingScale,
    find_rating_scale,
    sample_rows,
)
from steadfact.data.labels import join_labels
from steadfact.data.read_options import ReadOptions

# Codes that are also ordinary numbers, so that they are suspect only beside a scale.
_NEGATIVE_CODES = (-9, -8, -7, -1)
# All thresholds in this module are heuristic.
# A value is an outlier if its distance from the column's other values is this many times their range.
_OUTLIER_DISTANCE = 2
# The range of fewer values than this is too uncertain to define an outlier.
_MIN_OTHER_VALUE_COUNT = 5
# Data are considered skewed if this many columns have a high outlier that is not a common code.
_MIN_SKEWED_COLUMN_COUNT = 5
# A scale's last level is out of order if it is this many standard errors below its neighbor.
_MIN_DISORDER = 3
# A level is a code if its count, plus two standard errors, is below this fraction of the expected count.
_MAX_CODE_RATIO = 0.2
# Only this many items are tested for adjacent codes, because the cost is quadratic.
_MAX_TESTED_ITEM_COUNT = 100
# The number of values in a block: half a megabyte.
_BLOCK_SIZE = 2**16
# The lowest code that is used directly above a scale: 6 for "not applicable" beside 1 to 5.
_MIN_ADJACENT_CODE = 6


class _Finding(NamedTuple):
    codes: list[float]
    column_indices: list[int]
    reason: str


def _find_codes_beside_scale(values: NDArray, extremes: NDArray, scale: RatingScale) -> _Finding | None:
    """Find negative values beside a scale that has none, and values that an empty level separates from it."""
    lows = np.minimum(scale.column_lows, scale.low)
    highs = np.maximum(scale.column_highs, scale.high)
    # In a small sample, an item can skip a level of a longer scale that other items show.
    may_skip_level = ~scale.has_firm_ceiling & (highs + 2 <= scale.column_highs[scale.is_rating].max())
    highs = highs + 1 + (may_skip_level & (np.mean(scale.has_firm_ceiling) < 0.25))
    lows = np.where(lows < 0, lows - 1, 0)
    codes_by_index = {}
    for index in np.flatnonzero(scale.is_rating & ((extremes[0] < lows) | (extremes[1] > highs))).tolist():
        column = values[:, index]
        codes = np.unique(column[((column < lows[index]) | (column > highs[index])) & (column % 1 == 0)])
        if scale.low == 0:
            # Small counts can have any high value.
            codes = codes[(codes < 0) | np.isin(codes, (*SMALL_CODES, *DISTANT_CODES))]
        if codes.size:
            codes_by_index[index] = codes
    if not codes_by_index:
        return None
    all_codes = np.unique(np.concatenate(list(codes_by_index.values()))).tolist()
    return _Finding(all_codes, list(codes_by_index), f"outside the scale {scale.low} to {scale.high}")


def _compute_disorder(items: NDArray, codes: list[int], neighbor: int) -> float:
    """Return a z score for how far rows at `codes` fall short of rows at `neighbor` on a related item."""
    is_code = (items >= codes[0]) & (items <= codes[-1])
    Z = standardize_sample(np.where(is_code, np.nan, items))
    R = Z.T @ Z - np.eye(Z.shape[1])
    partners = abs(R).argmax(0)
    correlations = R[partners, np.arange(len(R))]
    partner_scores = Z[:, partners] * np.sign(correlations) * np.sqrt(len(Z))
    is_usable = (partner_scores != 0) & (abs(correlations) >= compute_correlation_limit(*Z.shape))
    code_scores = partner_scores[is_usable & is_code]
    neighbor_scores = partner_scores[is_usable & (items == neighbor)]
    if not code_scores.size or not neighbor_scores.size:
        return 0
    difference = np.sign(codes[0] - neighbor) * (neighbor_scores.mean() - code_scores.mean())
    return difference / np.sqrt(1 / code_scores.size + 1 / neighbor_scores.size)


def _is_abruptly_rare(items: NDArray, codes: list[int], neighbor: int) -> bool:
    """Return whether `codes` are much rarer than the decline of the scale's last two levels predicts."""
    inner_level = neighbor - np.sign(codes[0] - neighbor)
    neighbor_count, inner_count = (int((items == level).sum()) for level in (neighbor, inner_level))
    expected_count = neighbor_count * min(1, neighbor_count / max(1, inner_count))
    code_count = max(np.count_nonzero(items == code) for code in codes)
    return bool(code_count + 2 * np.sqrt(code_count) < _MAX_CODE_RATIO * expected_count)


def _find_adjacent_codes(values: NDArray, scale: RatingScale) -> _Finding | None:
    """Find codes that continue the scale, such as 8 and 9 beside 1 to 7, by their rarity or their rows."""
    item_indices = np.flatnonzero(scale.is_rating & (abs(scale.column_highs - scale.high) <= 2))
    item_indices = item_indices[:_MAX_TESTED_ITEM_COUNT]
    items = sample_rows(values)[:, item_indices]
    high = int(scale.column_highs[item_indices].max())
    candidates = [
        (list(range(first, high + 1)), first - 1)
        for first in (high - 1, high)
        if first >= _MIN_ADJACENT_CODE and high < MAX_LEVEL
    ]
    if scale.low >= 0 and scale.high > 2 and (items == 0).any():
        candidates.append(([0], 1))
    for codes, neighbor in candidates:
        if scale.low == 1 and _is_abruptly_rare(items, codes, neighbor):
            reason = f"which is too rare beside {neighbor} to continue the scale"
        elif _compute_disorder(items, codes, neighbor) >= _MIN_DISORDER:
            reason = f"but the other answers in those rows do not place that beyond {neighbor}"
        else:
            continue
        column_indices = item_indices[np.isin(items, codes).any(0)].tolist()
        return _Finding(list(map(float, codes)), column_indices, reason)
    return None


def _find_negative_codes(values: NDArray, extremes: NDArray) -> _Finding | None:
    """Find codes that are the only negative values in a table of integers, such as ratings from 0 to 100."""
    column_indices = np.flatnonzero(extremes[0] < 0)
    if len(column_indices) < 2 or not np.isin(extremes[0, column_indices], _NEGATIVE_CODES).all():
        return None
    columns = values[:, column_indices]
    codes = np.unique(columns[columns < 0])
    has_wide_range = np.median(extremes[1, column_indices]) > MAX_LEVEL
    if has_wide_range and np.isin(codes, _NEGATIVE_CODES).all() and has_only_integers(columns).all():
        return _Finding(codes.tolist(), column_indices.tolist(), "and no other negative value")
    return None


def _is_skewed(values: NDArray, extremes: NDArray) -> bool:
    """Return whether many columns have a high outlier, as in count data, where some are 99 by chance."""
    minimum, maximum = extremes
    second_largest = np.fmax.reduce(np.where(values < maximum, values, minimum))
    is_distant = maximum - second_largest >= _OUTLIER_DISTANCE * (second_largest - minimum)
    has_outlier = is_distant & (second_largest > minimum) & ~np.isin(maximum, DISTANT_CODES)
    return bool(has_outlier.sum() >= _MIN_SKEWED_COLUMN_COUNT)


def _find_outlying_codes(values: NDArray, extremes: NDArray) -> _Finding | None:
    """Find a column's minimum or maximum that is a common code and an outlier."""
    is_extreme_code = np.isin(extremes, DISTANT_CODES)
    # The minima come first.
    for end, index in np.argwhere(is_extreme_code).tolist():
        code = extremes[end, index]
        column = values[:, index]
        other_values = column[~np.isin(column, DISTANT_CODES) & ~np.isnan(column)].astype(float)
        value_range = np.ptp(other_values) if len(other_values) >= _MIN_OTHER_VALUE_COUNT else 0
        if value_range <= 0:
            continue
        is_only_negative = code < min(_NEGATIVE_CODES) and other_values.min() >= 0
        if is_only_negative or abs(other_values - code).min() >= _OUTLIER_DISTANCE * value_range:
            if code > 0 and _is_skewed(values, extremes):
                return None
            reason = f"far from the other values ({other_values.min():g} to {other_values.max():g})"
            return _Finding([code], [index], reason)
    return None


def _compute_extremes(values: NDArray) -> NDArray[np.float64]:
    """Return each column's minimum and maximum, ignoring NaN. Blocks that stay in the cache are faster."""
    extremes = np.full((2, values.shape[1]), np.nan)
    is_column_major = values.flags.f_contiguous
    block_width = max(1, _BLOCK_SIZE // len(values)) if is_column_major else values.shape[1]
    for start in range(0, values.shape[1], block_width):
        block = values[:, start : start + block_width]
        extremes[:, start : start + block_width] = np.fmin.reduce(block), np.fmax.reduce(block)
    return extremes


def _declares_no_code(codes: Sequence[object]) -> bool:
    return [str(code).upper() for code in codes] == ["NA"]


@np.errstate(invalid="ignore", over="ignore")
def reject_undeclared_codes(values: NDArray, names: Sequence[Hashable], options: ReadOptions) -> None:
    """Raise ValueError if a column seems to hold a code, unless its only declared code is "NA"."""
    codes_by_name = assign_declared_codes(names, options)
    if codes_by_name or options.missing:
        is_tested = [not _declares_no_code(codes_by_name.get(name, options.missing)) for name in names]
        if not all(is_tested):
            values = values[:, is_tested]
            names = [name for name, is_kept in zip(names, is_tested, strict=True) if is_kept]
    if not values.size:
        return

    extremes = _compute_extremes(values)
    scale = find_rating_scale(values)
    if scale is None:
        finding = _find_negative_codes(values, extremes)
    else:
        finding = _find_codes_beside_scale(values, extremes, scale) or _find_adjacent_codes(values, scale)
    finding = finding or _find_outlying_codes(values, extremes)
    if finding is None:
        return
    codes = join_labels(map(int, finding.codes))
    argument = codes if len(finding.codes) == 1 else f"[{codes}]"
    raise ValueError(
        f"Column(s) {join_labels(names[index] for index in finding.column_indices)} hold {codes}, "
        f"{finding.reason}. Pass missing={argument} if that stands for a missing value. Otherwise correct "
        f"it, or accept it with missing={f'{names[finding.column_indices[0]]}=NA'!r} for one column or "
        "missing='NA' for all."
    )
