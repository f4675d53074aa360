"""Separation of a table's data from the lines above and below it."""

import re
from collections import Counter
from functools import partial
from typing import NamedTuple

from steadfact.columns.answer_scales import is_answer
from steadfact.columns.number_parsing import is_text
from steadfact.data.read_options import ReadOptions
from steadfact.io.readers import text_layout
from steadfact.io.readers.dialect import split_line
from steadfact.io.readers.text_layout import Rows

# The documented number of lines at each end of the text that are searched for a preamble or a footer.
_SEARCHED_LINE_COUNT = 300
# To stay fast on wide tables, the search ends after this many characters and this many lines of the table.
_SEARCHED_LENGTH = 50_000
_MIN_TABLE_LINE_COUNT = 8
_ROW_NAMES = "Unnamed: row names"


class Head(NamedTuple):
    """The layout of the lines above the data."""

    names: list[str]
    # The number of the file's lines above the data.
    line_count: int
    # The position of the data in the text, which lacks the lines that `skip` covers.
    length: int
    first_rows: Rows
    rejected_positions: list[int]
    notes: list[str]


def get_text_codes(options: ReadOptions) -> list[str]:
    """Return the codes for a missing value that are not numbers."""
    return [code for code in map(str, options.missing) if is_text(code)]


def take_lines(text: str) -> list[str]:
    """Return the first lines of `text`."""
    lines: list[str] = []
    start = 0
    max_length = 0
    while start < len(text) and len(lines) < _SEARCHED_LINE_COUNT:
        end = text.find("\n", start)
        end = len(text) if end < 0 else end
        lines.append(text[start:end])
        max_length = max(max_length, end - start)
        start = end + 1
        if start > _SEARCHED_LENGTH + _MIN_TABLE_LINE_COUNT * max_length:
            break
    return lines


def skip_lines(text: str, options: ReadOptions) -> str:
    """Remove the lines that `skip` and `skip_footer` cover."""
    if options.skip_footer:
        text = "".join(text.rstrip("\n").rsplit("\n", options.skip_footer)[: -options.skip_footer])
    if options.skip:
        text = "".join(text.split("\n", options.skip)[options.skip :])
    return text


def _name_columns(header: list[str], first_rows: Rows) -> list[str]:
    """Return a distinct name for each column. R omits the cell above the row names."""
    width = max(len(header), len(first_rows[0])) if first_rows else len(header)
    if width > len(header) and any(any(cells[len(header) :]) for cells in first_rows):
        labels = [cells[0] for cells in first_rows]
        has_fractions = any(not is_text(label) and re.search("[.,]", label) for label in labels)
        if width > len(header) + 1 or has_fractions or len(set(labels)) < len(labels):
            raise ValueError(
                f"The header names {len(header)} columns, but the rows have {width}. Give every column a "
                "name, or pass the number of lines above the table as skip=."
            )
        header = [_ROW_NAMES, *header]
    names = [name or f"Unnamed: {index}" for index, name in enumerate(header + [""] * (width - len(header)))]
    # A repeated name is numbered as pandas does.
    repeat_counts: Counter[str] = Counter()
    for index, name in enumerate(names):
        if repeat_counts[name]:
            names[index] = f"{name}.{repeat_counts[name]}"
        repeat_counts[name] += 1
    return names


def _is_value(text: str, start: int, delimiter: str, cell: str) -> bool:
    """Return whether `cell` is a known answer, or a cell of `text` from `start` on."""
    forms = (f"{delimiter}{cell}{delimiter}", f'"{cell}"')
    return is_answer(cell) or any(text.find(form, start) >= 0 for form in forms)


def parse_head(text: str, delimiter: str, options: ReadOptions) -> Head:
    """Find the column names and the first row of data."""
    lines = take_lines(text)
    rows = [split_line(line, delimiter) for line in lines]
    has_header = options.header is None or bool(options.header)
    start = next((index for index, cells in enumerate(rows) if any(cells)), 0)
    if options.skip is None:
        start = text_layout.find_table_start(rows, has_header)
    skipped_count = start + (options.skip or 0)
    notes = [f"Skipped the {skipped_count} line(s) above the table."] if skipped_count else []

    subheader_rows = []
    if has_header:
        # NumPy's savetxt writes the header as a comment.
        header = split_line(lines[start].removeprefix("# "), delimiter)
        start += 1
        if options.header is None:
            text_layout.require_header(header, list(filter(any, rows[start:])))
        if not options.transpose:
            data_start = sum(len(line) + 1 for line in lines[: start + text_layout.MAX_SUBHEADER_ROWS])
            is_value = partial(_is_value, text, data_start, delimiter)
            count = text_layout.count_subheader_rows(header, rows[start:], get_text_codes(options), is_value)
            subheader_rows = rows[start : start + count]
    else:
        header = list(map(str, range(len(rows[start]))))
    if subheader_rows:
        start += len(subheader_rows)
        names = text_layout.merge_headings(header, next(filter(any, subheader_rows)))
        verb = "Skipped" if names == header else "Took some names from"
        notes.append(f"{verb} {len(subheader_rows)} line(s) of text below the column names.")
        header = names
    first_rows = list(filter(any, rows[start:]))
    return Head(
        names=_name_columns(header, first_rows),
        line_count=start + (options.skip or 0),
        length=sum(len(line) + 1 for line in lines[:start]),
        first_rows=first_rows,
        rejected_positions=text_layout.find_rejected_columns(subheader_rows),
        notes=notes,
    )


def remove_footer(text: str, head: Head, delimiter: str) -> tuple[str, list[str]]:
    """Return `text` without its footer, and a note on it."""
    # The first part is a row of data, or is incomplete.
    tail = text[max(head.length, len(text) - _SEARCHED_LENGTH) :].rstrip("\n")
    last_lines = tail.rsplit("\n", _SEARCHED_LINE_COUNT)[1:]
    reversed_rows = (split_line(line, delimiter) for line in reversed(last_lines))
    line_count = text_layout.count_footer_rows(reversed_rows, head.names, head.first_rows)
    if not line_count:
        return text, []
    filled_count = sum(any(split_line(line, delimiter)) for line in last_lines[-line_count:])
    note = f"Skipped the {filled_count} line(s) of text below the table."
    return text.rstrip("\n").rsplit("\n", line_count)[0] + "\n", [note]
