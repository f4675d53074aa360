"""Parsing of CSV and other delimited text, as spreadsheets, instruments, R and pandas write it."""

import io
import re
import warnings
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from steadfact.columns.correlation_table import find_correlation_table
from steadfact.columns.names import is_label_name, is_unnamed
from steadfact.columns.parsed_table import ParsedTable
from steadfact.data.read_options import ReadOptions
from steadfact.io.readers import dialect
from steadfact.io.readers.dialect import split_line
from steadfact.io.readers.limits import reject_wide_lines, validate_filled_fraction
from steadfact.io.readers.text_file import DecodedText
from steadfact.io.readers.text_margins import (
    Head,
    get_text_codes,
    parse_head,
    remove_footer,
    skip_lines,
    take_lines,
)

# A table with fewer columns than this is parsed in chunks, which is about twice as fast (heuristic).
_MAX_CHUNKED_COLUMN_COUNT = 500
# A prime, so that a sample of every such character meets line breaks at their true rate.
_SAMPLE_STRIDE = 101
# "None" is excluded, because it is often the lowest answer.
_NA_VALUES = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>")


class _Body(NamedTuple):
    """The input of pandas' parser."""

    source: Path | bytes
    delimiter: str
    decimal_mark: str
    has_spaces: bool


def _validate_padded_size(text: str, head: Head, delimiter: str, source_name: str) -> None:
    """Raise SizeLimitError if pandas would pad many short rows to the length of the header."""
    # A text with a character for every cell is not mostly padding, so its cells need not be counted.
    sample = text[::_SAMPLE_STRIDE]
    if len(sample) < sample.count("\n") * len(head.names):
        line_count = text.count("\n", head.length) + 1
        cell_count = text.count(delimiter, head.length) + line_count
        remedy = "Give every row as many cells as the first."
        validate_filled_fraction(source_name, line_count, len(head.names), cell_count, remedy)


def _read_rows(body: _Body, head: Head, source_name: str, options: ReadOptions) -> pd.DataFrame:
    # Labels are read as text, because subjects 1.1 and 1.10 are different.
    label_dtypes = {
        index: str for index, name in enumerate(head.names) if is_label_name(name) or name == options.slices
    }

    def read_table(in_chunks: bool) -> pd.DataFrame:
        return pd.read_csv(
            body.source if isinstance(body.source, Path) else io.BytesIO(body.source),
            sep=r"\s+" if body.delimiter == " " else body.delimiter,
            header=None,
            names=range(len(head.names)),
            skiprows=head.line_count,
            decimal=body.decimal_mark,
            dtype=label_dtypes or None,
            na_values=[*_NA_VALUES, *get_text_codes(options)],
            keep_default_na=False,
            # This slows the parser by a quarter.
            skipinitialspace=body.has_spaces,
            low_memory=in_chunks,
        )

    try:
        try:
            with warnings.catch_warnings(action="error", category=pd.errors.DtypeWarning):
                table = read_table(in_chunks=len(head.names) < _MAX_CHUNKED_COLUMN_COUNT)
        except pd.errors.DtypeWarning:
            # The chunks disagree on a column's dtype.
            table = read_table(in_chunks=False)
    except pd.errors.ParserError as error:
        reason = str(error).split("C error: ")[-1].strip()
        raise ValueError(
            f"{source_name} is not a rectangular table with the delimiter {body.delimiter!r}: {reason}. "
            "Correct that line, or pass delimiter=, skip= or skip_footer=."
        ) from None
    if len(head.names) >= _MAX_CHUNKED_COLUMN_COUNT:
        # A copy consolidates the columns into blocks. Without that, each later step is slow on a wide table.
        table = table.copy()
    return table.set_axis(head.names, axis=1).set_axis(pd.RangeIndex(1, len(table) + 1))


def _reject_joined_rows(table: pd.DataFrame, text: str, head: Head, source_name: str) -> None:
    """Raise ValueError if the parser took lines for one quoted cell, although each has paired quotes."""
    filled_line_count = sum(not line.isspace() for line in text[head.length :].split("\n") if line)
    if len(table) < filled_line_count:
        raise ValueError(
            f"{source_name} has {filled_line_count} lines of data, but a quote that opens a cell joins them "
            f"into {len(table)} rows. Delete that quote, or put its cell in quotes and double it."
        )


def _reject_short_rows(table: pd.DataFrame, text: str, head: Head, delimiter: str) -> None:
    """Raise ValueError if a line has too few cells.

    pandas pads such a row at its end, although the omitted cell could be anywhere, or the file truncated.
    """
    # A delimiter at the end of only the header adds an empty, unnamed column.
    column_count = table.shape[1]
    while (
        column_count > 1
        and is_unnamed(table.columns[column_count - 1])
        and table.iloc[:, column_count - 1].isna().all()
    ):
        column_count -= 1
    if table.iloc[:, column_count - 1].notna().all():
        return

    for line_number, line in enumerate(text[head.length :].split("\n"), head.line_count + 1):
        if delimiter != " " and '"' not in line and line.count(delimiter) + 1 >= column_count:
            continue
        cells = split_line(line, delimiter)
        if any(cells) and len(cells) < column_count:
            raise ValueError(
                f"Line {line_number} has {len(cells)} cell(s) where the table has {column_count}. Delete or "
                "complete it; a missing value needs an empty cell or NA. Lines around the table can be "
                "skipped with skip= and skip_footer=."
            )


def _drop_empty_rows_and_columns(table: pd.DataFrame, has_header: bool) -> tuple[pd.DataFrame, list[str]]:
    """Return `table` without empty rows and empty unnamed columns, and a note on the rows."""
    unnamed = [name for name in table.columns.tolist() if not has_header or is_unnamed(name)]
    if unnamed:
        is_empty = table[unnamed].isna().all()
        table = table.drop(columns=is_empty.index[is_empty])
    if table.empty or not table.iloc[:, 0].hasnans:
        return table, []
    is_empty_row = table.isna().all(axis=1)
    return table[~is_empty_row], [f"Skipped {is_empty_row.sum()} blank row(s)."] if is_empty_row.any() else []


def parse_text(
    decoded: DecodedText, source_name: str, options: ReadOptions, decimal_mark: str | None = None
) -> ParsedTable:
    """Parse the table in a text. By default, the decimal mark is detected."""
    reject_wide_lines(decoded.text, source_name)
    text = skip_lines(decoded.text, options)
    if not re.search(f"[^{dialect.DELIMITERS}\n]", text):
        raise ValueError(
            f"{source_name} is empty" + (" without the skipped lines." if text != decoded.text else ".")
        )
    delimiter = options.delimiter or dialect.find_delimiter(take_lines(text))
    has_quotes = '"' in text
    if has_quotes:
        text = dialect.repair_quotes(text, delimiter)
    head = parse_head(text, delimiter, options)
    if not head.first_rows:
        raise ValueError(f"{source_name} is empty: it has no rows of data.")
    footer_notes: list[str] = []
    if options.skip_footer is None:
        text, footer_notes = remove_footer(text, head, delimiter)
    _validate_padded_size(text, head, delimiter, source_name)
    if delimiter == " " or (delimiter == "," and not has_quotes):
        decimal_mark = "."
    decimal_mark = (
        options.decimal or decimal_mark or dialect.detect_decimal_mark(text, head.length, delimiter)
    )

    source: Path | bytes | None = decoded.path
    if source is None or text is not decoded.text:
        # Empty lines replace the skipped ones, so that the line numbers in pandas' errors are the file's.
        source = ("\n" * head.line_count + text[head.length :]).encode(errors="replace")
    body = _Body(source, delimiter, decimal_mark, has_spaces=text.find(" ", head.length) >= 0)
    table = _read_rows(body, head, source_name, options)
    if has_quotes:
        _reject_joined_rows(table, text, head, source_name)
    filled_table, blank_notes = _drop_empty_rows_and_columns(table, has_header=options.header is not False)
    parsed = ParsedTable(
        table=filled_table,
        notes=(*decoded.notes, *head.notes, *footer_notes, *blank_notes),
        decimal_mark=decimal_mark,
        rejected_names=tuple(
            head.names[position] for position in head.rejected_positions if position < len(head.names)
        ),
    )
    try:
        _reject_short_rows(table, text, head, delimiter)
    except ValueError:
        # The rows of a lower triangle are short by design.
        if find_correlation_table(parsed, source_name, options) is None:
            raise
    return parsed
