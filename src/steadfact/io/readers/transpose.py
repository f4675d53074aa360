"""Transposition of tables with a row for each variable, as in omics and spectroscopy."""

import re
from dataclasses import replace

import pandas as pd

from steadfact.columns.missing_codes import mask_text_codes
from steadfact.columns.names import is_identifier_name
from steadfact.columns.number_parsing import get_nonmissing_text, is_number, is_numeric, parse_numbers
from steadfact.columns.parsed_table import ParsedTable
from steadfact.columns.rating_scale import MIN_ROWS_FOR_PATTERN
from steadfact.columns.selection import find_column, find_columns, matches_any_column
from steadfact.data.dataset import normalize_label
from steadfact.data.labels import join_labels, list_labels
from steadfact.data.read_options import ReadOptions

# The first column of a transposed table, which holds the file's column names.
_HEADER_COLUMN = "Unnamed: column names"
# The names of numeric columns that describe the variables.
_ANNOTATION_NAME = re.compile(
    r"(?i)(chr|chromosome|start|end|strand|length|m/?z|mass|rt|retention.time|ppm|wavelength|wavenumber)(\W.*)?"
)
_REJECTING_STATUSES = ("0", "0.0", "false", "rejected")
_ACCEPTING_STATUSES = ("1", "1.0", "true", "accepted", "undecided")


def _is_annotation(name: str) -> bool:
    return is_identifier_name(name) or bool(_ANNOTATION_NAME.fullmatch(name))


def _has_label_column(table: pd.DataFrame) -> bool:
    """Return whether the first column is text, an annotation or a strictly monotonic sequence."""
    column = table.iloc[:, 0]
    if not is_numeric(column) or _is_annotation(table.columns[0]):
        return True
    is_monotonic = column.is_monotonic_increasing or column.is_monotonic_decreasing
    return len(column) >= MIN_ROWS_FOR_PATTERN and is_monotonic and column.is_unique


def _find_status_column(table: pd.DataFrame) -> str | None:
    """Return the name of a column that accepts or rejects each variable, as Suite2p's `iscell` does."""
    for name in table.columns.tolist():
        if name.lower() in ("iscell", "is_cell", "status", "accepted"):
            statuses = table[name].astype(str).str.strip().str.lower()
            if statuses.isin([*_REJECTING_STATUSES, *_ACCEPTING_STATUSES]).all():
                return name
    return None


def _extract_variable_names(table: pd.DataFrame, names_column: str | None) -> tuple[pd.DataFrame, pd.Index]:
    """Return `table` without its column of variable names, and the names. Row numbers are the default."""
    if names_column is not None:
        table = table.set_index(table.columns[find_column(names_column, table.columns, "names")])
    elif _has_label_column(table):
        table = table.set_index(table.columns[0])
    names = pd.Index([str(normalize_label(name)).removesuffix(".0") for name in table.index])
    if names.has_duplicates:
        raise ValueError(
            f"The rows' names repeat: {join_labels(names[names.duplicated()])}. Make them unique, or select "
            "another column of names with names=."
        )
    return table.set_axis(range(len(table))), names


def transpose_table(parsed: ParsedTable, options: ReadOptions) -> tuple[ParsedTable, ReadOptions]:
    """Return the transposed table, and `options` without what has been applied."""
    table = parsed.table
    applied_patterns = [pattern for pattern in options.drop if matches_any_column(pattern, table.columns)]
    remaining_patterns = tuple(pattern for pattern in options.drop if pattern not in applied_patterns)
    table = table.drop(columns=table.columns[find_columns(applied_patterns, table.columns, "drop")])
    table, variable_names = _extract_variable_names(table, options.names)
    status_name = _find_status_column(table)
    rejected_names = []
    if status_name is not None:
        statuses = table.pop(status_name).astype(str).str.strip().str.lower()
        rejected_names = variable_names[statuses.isin(_REJECTING_STATUSES)].tolist()

    text_codes = [code for code in options.missing if not is_number(str(code))]
    # Each has an entry for every non-missing cell of a text column: its number, or NaN.
    parsed_columns = {
        name: parse_numbers(
            get_nonmissing_text(mask_text_codes(column, text_codes)),
            parsed.decimal_mark,
            is_mark_declared=options.decimal is not None,
        )
        for name, column in table.items()
        if not is_numeric(column)
    }
    annotations = [
        name
        for name in table.columns
        if _is_annotation(name) or (name in parsed_columns and parsed_columns[name].count() == 0)
    ]
    if len(annotations) == table.shape[1]:
        raise ValueError(
            f"With transpose=True, no column holds numbers; got {join_labels(annotations) or 'none'}."
        )
    transposed = pd.DataFrame(dict(table) | parsed_columns).drop(columns=annotations).astype(float).T

    # A row with any text stays text, and later becomes a covariate or causes an error.
    text_rows = {
        row
        for name, numbers in parsed_columns.items()
        if name not in annotations
        for row in numbers.index[numbers.isna()]
    }
    for row in text_rows:
        transposed[row] = table.loc[row].drop(annotations).astype(str)

    notes = [*parsed.notes, f"Transposed, so the rows are {join_labels(transposed.index)}."]
    if annotations:
        notes.append(f"Left out {list_labels(annotations)}, which describe the variables.")
    transposed = transposed.set_axis(variable_names, axis=1).reset_index(names=_HEADER_COLUMN)
    transposed.index += 1
    result = ParsedTable(transposed, tuple(notes), parsed.decimal_mark, tuple(rejected_names))
    return result, replace(options, drop=remaining_patterns, names=None)
