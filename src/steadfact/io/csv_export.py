"""Exporting a result's tables as CSV files."""

import csv
import os
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from steadfact.data.atomic_write import write_atomically
from steadfact.data.typing import DataLike
from steadfact.results.anonymization import remove_row_labels
from steadfact.results.base import Result, validate_result

# Text that a spreadsheet would evaluate as a formula. A negative number is not one.
_FORMULA_PATTERN = re.compile(r"(?!-\d+\.?\d*\Z)(\s*[=+\-@]|[\t\r])")
# One table that each type of result always has, then the optional tables. A file with one of these names
# that the result would not replace belongs to another result.
_MARKER_TABLE_NAMES = ("loadings", "C", "ranks", "posterior", "components", "statistics", "factor_scores")


def write_tables(
    result: Result, output_directory: str | os.PathLike[str], *, data: DataLike | None = None
) -> list[Path]:
    """Write a result's tables as CSV files in UTF-8, at full precision.

    Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.

    Parameters
    ----------
    result : Result
        A fit, a study or a posterior.
    output_directory : str or path-like
        Created if its parent exists. Files with the tables' names are replaced.
    data : array_like, DataFrame or Dataset, optional
        The fitted data. With them, the tables contain the factor scores, labels and covariates of the rows.
        Without them, PARAFAC2's slices and rows are numbered from 0.

    Returns
    -------
    list of Path
        The files that were written.

    Raises
    ------
    ValueError
        If `output_directory` holds tables of another result that would not be replaced.
    """
    tables = _get_tables(validate_result("write_tables", result), data)
    directory = Path(output_directory).expanduser()
    directory.mkdir(exist_ok=True)
    raise_if_stale_table(directory, tables.keys())
    paths = []
    for name, table in tables.items():
        path = directory / f"{name}.csv"
        _write_table(table, path)
        paths.append(path)
    return paths


def _get_tables(result: Result, data: DataLike | None) -> dict[str, pd.DataFrame]:
    """Return the export tables, which have row and slice labels only if `data` is given."""
    tables = result.get_export_tables(data)
    fit = result.point_estimate
    if data is not None or not isinstance(fit, Result):
        return tables
    anonymous_fit = remove_row_labels(fit)
    return tables if anonymous_fit is fit else tables | anonymous_fit.get_export_tables()


def raise_if_stale_table(directory: Path, table_names: Collection[str]) -> None:
    """Raise ValueError if `directory` holds a table of another result that is not one of `table_names`."""
    for name in _MARKER_TABLE_NAMES:
        if name not in table_names and (directory / f"{name}.csv").exists():
            raise ValueError(
                f"{directory} holds {name}.csv, which this result does not have, so it would be mistaken for "
                "one of this result's tables. Delete it, or choose another output directory."
            )


def _write_table(table: pd.DataFrame, path: Path) -> None:
    flat_table = table.reset_index(allow_duplicates=True)
    # Excel needs the byte order mark to detect UTF-8.
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", newline="") as stream,
    ):
        writer = csv.writer(stream, quoting=csv.QUOTE_STRINGS)
        writer.writerow(map(_escape_cell, flat_table.columns))
        writer.writerows(map(_escape_cell, row) for row in flat_table.itertuples(index=False, name=None))


def _escape_cell(cell: object) -> object:
    """Return a number, None for a missing value, or text that no spreadsheet evaluates."""
    if isinstance(cell, int | float | np.number | np.bool_):
        is_nan = cell != cell
        return None if is_nan else cell
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return None
    text = str(cell)
    return f"'{text}" if _FORMULA_PATTERN.match(text) else text
