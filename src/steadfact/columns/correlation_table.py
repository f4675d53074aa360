"""Extraction of a correlation or covariance matrix from a table, also as a paper prints it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.columns.correlation_layout import Layout, match_by_name, match_by_position, split_row_labels
from steadfact.columns.number_parsing import MISSING_TEXTS, parse_numbers
from steadfact.columns.parsed_table import ParsedTable
from steadfact.columns.selection import find_column, find_columns
from steadfact.data.dataset import Dataset
from steadfact.data.labels import list_labels
from steadfact.data.read_options import ReadOptions

_SIGNIFICANCE_MARKS = r"(\s*([*∗⁎†‡]|n\.?s\.?|[a-dᵃᵇᶜ]))+$"
_PLACEHOLDER = r"[-–—−_.xX]+"
_BRACKETED_NUMBER = r"^[(\[](.*)[)\]]$"
# A paper adds at most this many rows or columns of descriptive statistics and headings (heuristic).
_MAX_EXTRA_COUNT = 12
# Each row may be followed by two more: its confidence intervals, or its p-values and sample sizes.
_MAX_EXTRA_ROW_RATIO = 2
# The rows of SPSS's output that hold the coefficients.
_COEFFICIENT_LABELS = ("Pearson Correlation", "Correlation Coefficient")
# A reliability below this is hardly ever reported.
_MIN_RELIABILITY = 0.5
# The fraction of a triangle that must be correlations. The rest is reported as blank or invalid (heuristic).
_MIN_CORRELATION_FRACTION = 0.8
# Values with more decimals than this were not rounded for print.
_MAX_PRINTED_DECIMALS = 4
# Eigenvalues above this are zero, apart from floating-point error.
_MIN_EIGENVALUE = -1e-9


class _Cells(NamedTuple):
    """The matrix of the variables, with NaN for a blank or invalid cell."""

    values: NDArray[np.float64]
    is_bracketed: NDArray[np.bool_]
    is_invalid: NDArray[np.bool_]


def _parse_cells(table: pd.DataFrame, layout: Layout) -> _Cells:
    # The additional, blank row and column stand for those that are omitted.
    shape = (len(table) + 1, table.shape[1] + 1)
    cells = _Cells(np.full(shape, np.nan), np.zeros(shape, bool), np.zeros(shape, bool))
    has_numbers = np.array([dtype.kind in "iuf" for dtype in table.dtypes])
    cells.values[:-1, np.flatnonzero(has_numbers)] = table.loc[:, has_numbers].to_numpy(
        float, na_value=np.nan
    )

    text = pd.Series(table.loc[:, ~has_numbers].to_numpy(object).ravel()).fillna("").astype(str).str.strip()
    is_blank = text.str.lower().isin(MISSING_TEXTS) | text.str.fullmatch(_PLACEHOLDER)
    unmarked = text.str.replace(_SIGNIFICANCE_MARKS, "", regex=True)
    numerals = unmarked.str.replace(_BRACKETED_NUMBER, r"\1", regex=True).str.replace(" ", "")
    # No correlation has a thousands separator, so either mark separates decimals.
    numbers = parse_numbers(numerals.str.replace(",", "."), ".", is_mark_declared=False)
    parts = (numbers, unmarked.str.match(_BRACKETED_NUMBER), numbers.isna() & ~is_blank)
    for array, part in zip(cells, parts, strict=True):
        array[:-1, np.flatnonzero(~has_numbers)] = part.to_numpy().reshape(len(table), -1)
    return _Cells._make(array[np.ix_(layout.rows, layout.columns)] for array in cells)


@np.errstate(invalid="ignore")
def _has_correlation_pattern(S: NDArray) -> bool:
    """Return whether the matrix is symmetric or triangular, with most entries of a triangle within ±1."""
    triangle = np.tril_indices(len(S), -1)
    lower, upper = S[triangle], S.T[triangle]
    entries = np.where(np.isnan(lower), upper, lower)
    is_consistent = np.mean(abs(lower - upper) > 0) < 1 - _MIN_CORRELATION_FRACTION
    # Two groups can share a table, one above the diagonal and one below it.
    has_unit_diagonal = (np.nan_to_num(S.diagonal(), nan=1) == 1).all()
    are_correlations = np.mean(abs(entries) <= 1) > _MIN_CORRELATION_FRACTION and (entries % 1 > 0).any()
    return bool(are_correlations and (is_consistent or has_unit_diagonal))


def _complete_diagonal(S: NDArray, is_bracketed: NDArray[np.bool_], is_from_paper: bool) -> list[str]:
    """Put 1 on a correlation table's diagonal, in place, where it is blank or holds reliabilities."""
    diagonal = S.diagonal().copy()
    is_replaced = np.isnan(diagonal) | is_bracketed.diagonal()
    has_only_fractions = not (abs(S) > 1).any()
    is_unexplained = ~is_replaced & (diagonal != 1)
    if has_only_fractions and is_unexplained.any() and (is_from_paper or is_replaced.any()):
        raise ValueError(
            f"The table's diagonal holds {diagonal[is_unexplained][0]:g}, which could be a variance or a "
            "reliability. For correlations, clear the diagonal or put it in parentheses. For covariances, "
            "keep only the full matrix, with the same names on its rows and columns."
        )
    if not is_replaced.any():
        return []
    if not has_only_fractions:
        raise ValueError("The table has values beyond ±1, so it needs the variances on its diagonal.")
    np.fill_diagonal(S, 1)
    return ["Took the diagonal as 1."]


def _smooth_rounded_correlations(R: NDArray) -> tuple[NDArray, list[str]]:
    """Set negative eigenvalues to zero, if that moves no correlation by more than its last decimal."""
    is_correlation = (R.diagonal() == 1).all() and np.array_equal(R, R.T) and (abs(R) <= 1).all()
    decimal_counts = [count for count in range(2, _MAX_PRINTED_DECIMALS + 1) if (R.round(count) == R).all()]
    if not is_correlation or not decimal_counts:
        return R, []
    eigenvalues, eigenvectors = np.linalg.eigh(R)
    root = eigenvectors * np.sqrt(eigenvalues.clip(0))
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    smoothed = root @ root.T
    change = abs(smoothed - R).max()
    if eigenvalues[0] >= _MIN_EIGENVALUE or change > 10.0 ** -decimal_counts[0]:
        return R, []
    cause = f"rounding left an eigenvalue of {eigenvalues[0]:.2g}"
    return smoothed, [f"Smoothed the correlations by at most {change:.1g}, as {cause}."]


def _select_coefficient_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Reduce SPSS's output, which has three rows for each variable, to a table of labels and coefficients."""
    for position in range(1, min(table.shape[1] - 1, 3)):
        is_coefficient = table.iloc[:, position].isin(_COEFFICIENT_LABELS)
        if is_coefficient.any():
            return table[is_coefficient].iloc[:, position - 1 :].drop(columns=table.columns[position])
    return table


def _select_variables(names: list[str], options: ReadOptions) -> list[int]:
    excluded = {
        *find_columns(options.drop, names, "drop"),
        *find_columns(options.covariates, names, "covariates"),
    }
    requested = find_columns(options.columns, names, "columns") or range(len(names))
    retained = [index for index in requested if index not in excluded]
    if len(retained) < 2:
        raise ValueError("columns= and drop= must leave at least two variables of a correlation table.")
    return retained


def find_correlation_table(parsed: ParsedTable, source_name: str, options: ReadOptions) -> Dataset | None:
    """Return the matrix of a table whose rows and columns are the same variables, or else None."""
    row_count, column_count = parsed.table.shape
    is_near_square = (
        -_MAX_EXTRA_COUNT
        <= row_count - column_count
        <= _MAX_EXTRA_ROW_RATIO * column_count + _MAX_EXTRA_COUNT
    )
    if min(row_count, column_count) < 2 or not is_near_square:
        return None
    table = _select_coefficient_rows(parsed.table)
    label_position = 0 if options.index is None else find_column(options.index, table.columns, "index")
    labels, table = split_row_labels(table, label_position)
    headings = table.columns.tolist()
    layout = match_by_name(labels, headings) or match_by_position(labels, headings)
    if layout is None:
        return None
    cells = _parse_cells(table, layout)
    if not (layout.is_certain or _has_correlation_pattern(cells.values)):
        return None
    if cells.is_invalid.any():
        row, column = np.argwhere(cells.is_invalid)[0]
        raise ValueError(
            f"Found text among correlations: {table.iat[layout.rows[row], layout.columns[column]]!r} for "
            f"{layout.names[row]!r} with {layout.names[column]!r}. Correct it."
        )

    unused_names = [
        *(labels[row] for row in sorted(set(range(len(labels))) - set(layout.rows)) if labels[row]),
        *(headings[column] for column in sorted(set(range(len(headings))) - set(layout.columns))),
    ]
    notes = [f"Left out {list_labels(unused_names)}, which are not correlations."] if unused_names else []
    retained = _select_variables(layout.names, options)
    selection = np.ix_(retained, retained)
    S = np.where(np.isnan(cells.values), cells.values.T, cells.values)[selection]
    has_marks = any(dtype.kind == "O" for dtype in table.dtypes)
    may_hold_reliabilities = np.isnan(cells.values).any() and (S.diagonal() >= _MIN_RELIABILITY).all()
    is_numbered = not set(layout.names) <= set(labels)
    is_from_paper = bool(unused_names or has_marks or is_numbered or may_hold_reliabilities)
    notes += _complete_diagonal(S, cells.is_bracketed[selection], is_from_paper)
    S, smoothing_notes = _smooth_rounded_correlations(S)
    names = pd.Index(layout.names)[retained]
    return Dataset(
        data=pd.DataFrame(S, index=names, columns=names),
        covariates=pd.DataFrame(index=names),
        notes=(*parsed.notes, *notes, *smoothing_notes),
        name=source_name,
    )
