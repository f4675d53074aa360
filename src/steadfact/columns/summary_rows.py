"""Detection of rows that hold totals or means instead of observations."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.columns.number_parsing import is_numeric
from steadfact.columns.rating_scale import MIN_ROWS_FOR_PATTERN
from steadfact.data.labels import format_labels

_SUMMARY_LABEL = r"\s*((grand|overall|column) )?(total|sum|mean|average|median|std|sd|stdev)(s| score)?[ :]*"
# All thresholds in this module are heuristic.
# The number of final rows that are compared with the total and the mean of the rows above them.
_TESTED_ROW_COUNT = 3
# Only this many columns are compared, and only this many rows determine their standard deviations.
_TESTED_COLUMN_COUNT = 20
_STD_ROW_COUNT = 1000
# The tolerances allow for rounding. That of a total is relative to its value, that of a mean to the
# column's standard deviation.
_TOTAL_TOLERANCE = 1e-3
_MEAN_TOLERANCE = 0.01
# Fewer columns with a non-zero tolerance than this could match by chance.
_MIN_MATCHING_COLUMN_COUNT = 3


def _reject_summary_labels(column: pd.Series) -> None:
    summary_labels = column[column.astype(str).str.fullmatch(_SUMMARY_LABEL, case=False)]
    # Without other summaries, "SD" more likely means South Dakota.
    if summary_labels.tolist() in ([], ["SD"]):
        return
    # As a level of a covariate, "average" would occur repeatedly.
    if summary_labels.is_unique and (column.is_unique or summary_labels.index[-1] == column.index[-1]):
        raise ValueError(
            f"The row(s) named {format_labels(summary_labels)} look like summaries, not observations. "
            "Delete them."
        )


@np.errstate(over="ignore", invalid="ignore")
def _reject_summary_values(values: NDArray[np.float64], row_numbers: pd.Index) -> None:
    if len(values) <= MIN_ROWS_FOR_PATTERN:
        return
    values = values[:, :_TESTED_COLUMN_COUNT]
    is_observed = np.isfinite(values)
    finite_values = values if is_observed.all() else np.where(is_observed, values, 0)
    std = finite_values[:_STD_ROW_COUNT].std(0)
    totals = finite_values.sum(0)
    counts = np.count_nonzero(is_observed, axis=0)
    for position in range(max(len(values) - _TESTED_ROW_COUNT, MIN_ROWS_FOR_PATTERN), len(values)):
        row = values[position]
        total = totals - finite_values[position:].sum(0)
        mean = total / (counts - is_observed[position:].sum(0)).clip(1)
        comparisons = [("total", total, _TOTAL_TOLERANCE * abs(row)), ("mean", mean, _MEAN_TOLERANCE * std)]
        for statistic, expected, tolerance in comparisons:
            is_informative = np.count_nonzero(tolerance) >= _MIN_MATCHING_COLUMN_COUNT
            if is_informative and (abs(row - expected) <= tolerance).all():
                raise ValueError(
                    f"Row {row_numbers[position]} is the {statistic} of the rows above, not data. Delete it."
                )


def reject_summary_rows(values: NDArray[np.float64], other_columns: pd.DataFrame) -> None:
    """Raise ValueError if a row is labeled like a summary, or if a final row equals the totals or means."""
    for _, column in other_columns.items():
        if not is_numeric(column):
            _reject_summary_labels(column)
    _reject_summary_values(values, other_columns.index)
