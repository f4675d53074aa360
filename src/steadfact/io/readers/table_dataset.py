"""Conversion of a table with a row for each observation to a dataset."""

from dataclasses import replace

import numpy as np
import pandas as pd

from steadfact.columns.classification import ClassifiedColumns, classify_columns
from steadfact.columns.correlation_table import find_correlation_table
from steadfact.columns.names import is_identifier_name, is_unnamed
from steadfact.columns.number_parsing import is_numeric
from steadfact.columns.parsed_table import ParsedTable
from steadfact.columns.selection import find_column
from steadfact.columns.summary_rows import reject_summary_rows
from steadfact.data.dataset import Dataset
from steadfact.data.read_options import ReadOptions
from steadfact.io.readers.postprocess import find_retained_rows
from steadfact.io.readers.transpose import transpose_table


def _can_label_rows(column: pd.Series) -> bool:
    """Return whether the values are distinct, mostly present and, if fractional, increasing."""
    present = column.dropna()
    if not present.is_unique or len(present) <= len(column) / 2:
        return False
    return column.dtype.kind != "f" or present.is_monotonic_increasing or not (column % 1).any()


def _find_label_column(classified: ClassifiedColumns, first_column: str, options: ReadOptions) -> str | None:
    """Return the name of the column that labels the rows, if there is one."""
    other_columns = classified.other_columns
    if options.index is not None:
        return other_columns.columns[find_column(options.index, other_columns.columns, "index")]
    for name, column in other_columns.items():
        is_like_identifier = name in classified.identifiers or (
            not options.columns and is_identifier_name(str(name))
        )
        is_candidate = (name == first_column or is_like_identifier) and name not in options.covariates
        if is_candidate and _can_label_rows(column):
            return str(name)
    return None


def build_table_dataset(parsed: ParsedTable, source_name: str, options: ReadOptions) -> Dataset:
    """Return the dataset of a table with one row for each observation or, if transposed, each variable."""
    correlations = find_correlation_table(parsed, source_name, options)
    if correlations is not None:
        options.reject_if_set("a correlation table", "drop_rows")
        return correlations
    if options.transpose:
        parsed, options = transpose_table(parsed, options)
    if options.drop_rows:
        # These rows must not affect the roles of the columns, or raise an error.
        parsed = replace(parsed, table=parsed.table.take(find_retained_rows(len(parsed.table), options)))
    classified = classify_columns(parsed, source_name, options)
    variables, covariates, notes = classified.variables, classified.other_columns, list(classified.notes)
    reject_summary_rows(variables.to_numpy(), covariates)

    label_column = _find_label_column(classified, parsed.table.columns[0], options)
    if label_column is not None:
        has_name = not is_unnamed(label_column)
        index = pd.Index(covariates.pop(label_column)).rename(label_column if has_name else None)
        variables.index = index
        covariates.index = index
        notes.append(f"Took {repr(label_column) if has_name else 'the first column'} as row labels.")
    # An unnamed column of distinct numbers is a row index that was saved with the table.
    is_saved_index = [
        is_unnamed(name) and is_numeric(column) and column.is_unique for name, column in covariates.items()
    ]
    if any(is_saved_index):
        covariates = covariates.loc[:, ~np.array(is_saved_index)]
        notes.append(f"Left out {sum(is_saved_index)} unnamed column(s) of row numbers.")
    return Dataset(data=variables, covariates=covariates, notes=tuple(notes), name=source_name)
