"""Patterns of values that identify or count the rows, and so are not measurements."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.columns.names import is_time_name
from steadfact.columns.rating_scale import MIN_ROWS_FOR_PATTERN

# All thresholds in this module are heuristic.
# A column whose name gives no evidence needs this many distinct integers to count as an identifier.
_MIN_ROWS_FOR_DISTINCT = 20
# Only this many rows are examined to find the columns that need a full test, which is slow for wide tables.
_SCREENING_ROW_COUNT = 30
# A time may restart with each trial, or jump when the clocks change, so only this fraction of its steps must
# be regular.
_MIN_REGULAR_STEP_FRACTION = 0.9
# The relative tolerance within which a step equals the median step.
_STEP_TOLERANCE = 0.05
_EXACT_STEP_TOLERANCE = 1e-6
# More monotonic columns than this, in number and as a fraction, are measurements with a trend.
_MAX_COUNTER_COUNT = 4
_MAX_COUNTER_FRACTION = 0.05
# A time within slices may be empty or repeated, which is then reported, in up to this fraction of the rows.
_MAX_REPEATED_TIME_FRACTION = 0.2
# Integers are "large" if their maximum is this many times the number of screened rows.
_LARGE_INTEGER_RATIO = 5
# With more columns of large integers than this (counts, or times in milliseconds), distinct values are
# no evidence of an identifier.
_MAX_LARGE_INTEGER_COLUMNS = 4
# Measurements would have had repeats, with a probability of 95%, if this many are expected.
_MIN_EXPECTED_REPEAT_COUNT = 3
# Numbers of equal length are typical of identifiers from this size on.
_MIN_LONG_IDENTIFIER = 100_000
# Slices share their times if at most this fraction of them are distinct.
_MAX_DISTINCT_TIME_FRACTION = 0.75
# An index that slices share has at most this many times as many values as the longest slice.
_MAX_INDEX_LENGTH_RATIO = 1.5


def has_only_integers(values: NDArray) -> NDArray[np.bool_]:
    """Test each column, ignoring NaN."""
    return ~(abs(values - np.rint(values)) > 0).any(0)


def _has_distinct_integers(values: NDArray) -> NDArray[np.bool_]:
    """Test each column, ignoring NaN."""
    return has_only_integers(values) & (np.diff(np.sort(values, 0), axis=0) != 0).all(0)


def _is_time_or_counter(name: str, values: NDArray, tolerance: float) -> bool:
    steps = np.diff(values[~np.isnan(values)])
    if is_time_name(name) and len(steps) and (steps > 0).all():
        return True
    if len(steps) < MIN_ROWS_FOR_PATTERN - 1:
        return False
    if is_time_name(name) and np.mean(steps >= 0) > _MIN_REGULAR_STEP_FRACTION and steps.any():
        return True
    median_step = np.median(steps)
    regular_fraction = np.mean(abs(steps - median_step) < tolerance * abs(median_step))
    # A counter may skip the numbers of many deleted rows.
    is_counter = median_step == 1 and (steps > 0).all() and regular_fraction > 0.5
    return bool(is_counter or regular_fraction > _MIN_REGULAR_STEP_FRACTION)


def find_times_and_counters(values: NDArray, names: list[str]) -> NDArray[np.bool_]:
    """Return which columns rise or fall in regular steps, or rise under the name of a time."""
    head_steps = np.diff(values[:_SCREENING_ROW_COUNT], axis=0)
    irregular_counts = np.minimum((head_steps <= 0).sum(0), (head_steps >= 0).sum(0))
    is_candidate = irregular_counts <= (1 - _MIN_REGULAR_STEP_FRACTION) * len(head_steps) + 1
    has_time_name = np.array([is_time_name(name) for name in names], bool)
    # In a dilution series or among growth curves, many measurements rise in nearly regular steps.
    is_trend_common = is_candidate.sum() > max(_MAX_COUNTER_COUNT, _MAX_COUNTER_FRACTION * len(names))
    tolerance = _EXACT_STEP_TOLERANCE if is_trend_common else _STEP_TOLERANCE
    is_counter = np.zeros(len(names), bool)
    for index in np.flatnonzero(is_candidate | has_time_name).tolist():
        is_counter[index] = _is_time_or_counter(names[index], values[:, index], tolerance)
    return (
        is_counter
        if (is_counter & ~has_time_name).sum() <= _MAX_COUNTER_COUNT
        else is_counter & has_time_name
    )


def find_distinct_integers(values: NDArray, is_candidate: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return which candidates have another integer in every row, if that sets them apart from the others."""
    head = values[:_SCREENING_ROW_COUNT]
    is_large = has_only_integers(head) & (np.fmax.reduce(head, initial=0) > _LARGE_INTEGER_RATIO * len(head))
    if (is_large & is_candidate).sum() > _MAX_LARGE_INTEGER_COLUMNS:
        return np.zeros_like(is_candidate)
    is_distinct = is_candidate & _has_distinct_integers(head)
    if is_distinct.any():
        columns = values[:, is_distinct]
        has_enough_rows = np.isfinite(columns).sum(0) >= _MIN_ROWS_FOR_DISTINCT
        is_distinct[is_distinct] = has_enough_rows & _has_distinct_integers(columns)
    return is_distinct


def has_identifier_digits(values: NDArray) -> bool:
    """Return whether distinct integers are sorted, long, or too dense to be distinct by chance."""
    observed = values[np.isfinite(values)]
    low, high = observed.min(), observed.max()
    expected_repeat_count = len(observed) ** 2 / (2 * (high - low + 1))
    are_long = low >= _MIN_LONG_IDENTIFIER and len(f"{low:.0f}") == len(f"{high:.0f}")
    is_sorted = (np.diff(observed) > 0).all()
    return bool(low >= 0 and (is_sorted or are_long or expected_repeat_count >= _MIN_EXPECTED_REPEAT_COUNT))


def has_label_pattern(values: NDArray) -> bool:
    """Return whether a column is sorted into runs, or has each of its labels equally often."""
    observed = values[~np.isnan(values)]
    _, counts = np.unique(observed, return_counts=True)
    is_repeated = len(counts) < len(observed)
    if not (is_repeated or has_only_integers(observed)):
        return bool((np.diff(observed) > 0).all())
    return int(np.count_nonzero(np.diff(observed))) < len(counts) or len(set(counts)) <= 1


def _is_slice_index(name: str, values: NDArray, slice_codes: NDArray[np.intp]) -> bool:
    slice_lengths = np.bincount(slice_codes)
    distinct_count = len(pd.unique(values))
    if is_time_name(name) and distinct_count > len(values) * _MAX_DISTINCT_TIME_FRACTION:
        # This could be a measured duration, unless it rises.
        return not (pd.Series(values).groupby(slice_codes).diff() <= 0).any()
    repeated_fraction = pd.DataFrame({"slice": slice_codes, "value": values}).duplicated().mean()
    if is_time_name(name):
        return bool(repeated_fraction <= _MAX_REPEATED_TIME_FRACTION)
    # The slices must have mostly the same values, and enough rows that this is no coincidence.
    has_enough_rows = len(slice_lengths) > 1 and len(values) - len(slice_lengths) >= MIN_ROWS_FOR_PATTERN
    is_shared = distinct_count <= _MAX_INDEX_LENGTH_RATIO * slice_lengths.max()
    return bool(has_enough_rows and is_shared and not repeated_fraction)


def find_slice_indices(table: pd.DataFrame, slice_labels: pd.Series) -> list[str]:
    """Return the numeric columns of a long table that label the rows of each slice, as a day does."""
    slice_codes, _ = pd.factorize(slice_labels, use_na_sentinel=False)
    if slice_labels.is_unique:
        return []
    numbers = table.select_dtypes("number")
    values = numbers.to_numpy(float, na_value=np.nan)
    longest_slice = values[slice_codes == np.bincount(slice_codes).argmax()]
    is_candidate = (np.diff(np.sort(longest_slice, 0), axis=0) > 0).all(0) & ~np.isnan(values).any(0)
    names = numbers.columns.tolist()
    is_candidate |= np.array([is_time_name(name) for name in names], bool)
    return [
        names[index]
        for index in np.flatnonzero(is_candidate).tolist()
        if _is_slice_index(names[index], values[:, index], slice_codes)
    ]
