"""Parsing of Excel and OpenDocument workbooks. A sheet is converted to text for the delimited-text parser."""

import csv
import io
import re
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NoReturn

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from steadfact.columns.parsed_table import ParsedTable
from steadfact.data.labels import join_labels
from steadfact.data.read_options import ReadOptions
from steadfact.io.readers.delimited import parse_text
from steadfact.io.readers.limits import validate_size
from steadfact.io.readers.text_file import DECOMPRESSION_ERRORS, DecodedText

type SheetRows = Sequence[Sequence[object]]

# The documented limits on a workbook's unpacked size and on a sheet's cells.
MAX_BYTES = 512 * 1024**2
MAX_CELLS = 20_000_000
# The range that a sheet declares can include formatted empty cells, so its limit is higher (heuristic).
_MAX_DECLARED_CELLS = 10 * MAX_CELLS
# The declared range is in the first bytes of a sheet's XML.
_XML_HEAD_LENGTH = 4096
_DECLARED_RANGE = re.compile(rb'<dimension ref="(?:\w+:)?(?P<column>[A-Z]+)(?P<row>\d+)"')
# Three decimals could be thousands.
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d{1,2}|\d{4,})")
# A sheet holds data, not notes or a codebook, if its first rows have this many numbers (heuristic).
_MIN_NUMBER_COUNT = 6
_SCREENING_ROW_COUNT = 100


def _reject_large_sheet(path: Path, extent: str) -> NoReturn:
    raise ValueError(
        f"A sheet of {path.name} extends to {extent}; the limit is {MAX_CELLS:,} cells. Clear any cells "
        "outside the table, or save the table as CSV."
    )


def _parse_column_letters(letters: str) -> int:
    """Return the column's number: 1 for "A", 27 for "AA"."""
    return sum(26**power * (ord(letter) - ord("A") + 1) for power, letter in enumerate(reversed(letters)))


def _validate_declared_size(path: Path) -> None:
    """Check the size before loading: one distant cell makes the library allocate the entire range."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        validate_size(path, sum(member.file_size for member in archive.infolist()), MAX_BYTES)
        for member_name in archive.namelist():
            with archive.open(member_name) as stream:
                match = _DECLARED_RANGE.search(stream.read(_XML_HEAD_LENGTH))
            if match is None:
                continue
            last_column = match["column"].decode()
            last_row = int(match["row"])
            if _parse_column_letters(last_column) * last_row > _MAX_DECLARED_CELLS:
                _reject_large_sheet(path, f"cell {last_column}{last_row}")


def _load_sheet(path: Path, workbook: CalamineWorkbook, name: str) -> SheetRows:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    if sheet.height * sheet.width > MAX_CELLS:
        _reject_large_sheet(path, f"{sheet.height} × {sheet.width} cells")
    # The empty rows at the top are restored, so that `skip` and messages use the sheet's row numbers.
    first_row, _ = sheet.start or (0, 0)
    return [*[[]] * first_row, *sheet.to_python(preserve_errors=True)]


def _format_sheet(rows: SheetRows, decimal_mark: str) -> str:
    """Return the sheet as tab-separated text, with one line for each row."""

    def convert_cell(cell: object) -> object:
        if type(cell) is float:
            if cell.is_integer():
                return int(cell)
            return cell if decimal_mark == "." else repr(cell).replace(".", decimal_mark)
        if isinstance(cell, str):
            return " ".join(cell.splitlines())
        # The value of an error cell is its text, such as "#DIV/0!".
        return getattr(cell, "value", cell)

    stream = io.StringIO()
    csv.writer(stream, delimiter="\t", lineterminator="\n").writerows(map(convert_cell, row) for row in rows)
    return stream.getvalue()


def _detect_decimal_mark(rows: SheetRows) -> str:
    """Return "," if the sheet stores its fractions as text with a decimal comma."""
    cells = [cell for row in islice(filter(None, rows), _SCREENING_ROW_COUNT) for cell in row]
    has_commas = any(isinstance(cell, str) and _DECIMAL_COMMA.fullmatch(cell) for cell in cells)
    return "," if has_commas and not any(type(cell) is float and cell % 1 for cell in cells) else "."


def _contains_table(rows: SheetRows) -> bool:
    """Return whether the sheet has enough numbers, counting only rows with more than one."""
    number_counts = [
        sum(type(cell) in (int, float) for cell in row)
        for row in islice(filter(None, rows), _SCREENING_ROW_COUNT)
    ]
    return sum(count for count in number_counts if count > 1) >= _MIN_NUMBER_COUNT


def _resolve_sheet_name(path: Path, names: list[str], sheet: str | int) -> str:
    """Return the name of `sheet`, which is a name or a position from 0. A name takes precedence."""
    name_by_key = {str(position): name for position, name in enumerate(names)} | {
        name: name for name in names
    }
    if str(sheet) not in name_by_key:
        raise ValueError(f"{path.name} has no sheet {sheet!r}. Its sheets are {join_labels(names)}.")
    return name_by_key[str(sheet)]


def _load_selected_sheets(
    path: Path, workbook: CalamineWorkbook, sheet: str | int | None
) -> dict[str, SheetRows]:
    if sheet is not None and sheet != "*":
        name = _resolve_sheet_name(path, workbook.sheet_names, sheet)
        return {name: _load_sheet(path, workbook, name)}

    visible_sheets = {
        metadata.name: _load_sheet(path, workbook, metadata.name)
        for metadata in workbook.sheets_metadata
        if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible
    }
    nonempty_sheets = {name: rows for name, rows in visible_sheets.items() if rows}
    if not nonempty_sheets:
        raise ValueError(f"{path.name} is empty.")
    tables = {
        name: rows for name, rows in nonempty_sheets.items() if _contains_table(rows)
    } or nonempty_sheets
    if len(tables) > 1 and sheet is None:
        raise ValueError(
            f"{path.name} has tables on the sheets {join_labels(tables)}. Select one with sheet=, or read "
            "each as a slice with sheet='*'."
        )
    return tables


def parse_workbook(path: Path, options: ReadOptions) -> dict[str, ParsedTable]:
    """Return the table of each sheet that `options.sheet` selects, by sheet name."""
    try:
        _validate_declared_size(path)
        with CalamineWorkbook.from_path(path) as workbook:
            sheets = _load_selected_sheets(path, workbook, options.sheet)
            sheet_count = len(workbook.sheet_names)
    except (CalamineError, *DECOMPRESSION_ERRORS) as error:
        raise ValueError(f"{path.name} is empty, cut short, damaged or locked ({error}).") from None

    tables = {}
    for name, rows in sheets.items():
        decimal_mark = options.decimal or _detect_decimal_mark(rows)
        text = DecodedText(_format_sheet(rows, decimal_mark))
        parsed = parse_text(
            text, f"Sheet {name!r} of {path.name}", replace(options, delimiter="\t"), decimal_mark
        )
        if sheet_count > 1 and options.sheet != "*":
            parsed = replace(parsed, notes=(f"Used the sheet {name!r}.", *parsed.notes))
        tables[name] = parsed
    return tables
