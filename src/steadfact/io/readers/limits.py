"""The limits on the size of a file and of its table, and errors for files that cannot be loaded."""

import re
from pathlib import Path

# The documented limit on the unpacked size of a file or directory.
MAX_BYTES = 2 * 1024**3
# The size of a value after conversion to float64.
BYTES_PER_VALUE = 8
_MEBIBYTE = 1024**2
# The documented limit on the cells in a line of text: five times the widest benchmark. pandas' parser needs
# kilobytes for each column, however few the rows.
MAX_LINE_CELLS = 100_000
# The documented limit on a table that is mostly padding: above this many cells, at least this fraction of
# them must be in the file. Heuristic.
_MAX_UNFILLED_TABLE_CELLS = 20_000_000
_MIN_FILLED_FRACTION = 0.01
# A long line with fewer tabs, semicolons, bars or commas than this is counted as space-delimited (heuristic).
_MIN_LONG_LINE_DELIMITER_COUNT = 100


class SizeLimitError(ValueError):
    """A file exceeds its size limit."""


def validate_size(path: Path, byte_count: float, max_bytes: int | None = None) -> None:
    """Raise SizeLimitError if `byte_count` exceeds `MAX_BYTES`, or a format's lower limit `max_bytes`."""
    limit = MAX_BYTES if max_bytes is None else min(max_bytes, MAX_BYTES)
    if byte_count > limit:
        raise SizeLimitError(
            f"{path.name} holds {byte_count / _MEBIBYTE:,.0f} MiB unpacked; the limit is "
            f"{limit / _MEBIBYTE:,.0f} MiB. Load it in Python and pass the array."
        )


def validate_filled_fraction(
    table_name: str, row_count: int, column_count: int, filled_count: int, remedy: str
) -> None:
    """Raise SizeLimitError for a large table of which the file holds only `filled_count` cells."""
    cell_count = row_count * column_count
    if cell_count > _MAX_UNFILLED_TABLE_CELLS and filled_count < _MIN_FILLED_FRACTION * cell_count:
        raise SizeLimitError(
            f"{table_name} would have {row_count:,} × {column_count:,} cells, of which {filled_count:,} are "
            f"filled. Above {_MAX_UNFILLED_TABLE_CELLS:,} cells, at least {_MIN_FILLED_FRACTION:.0%} must "
            f"be. {remedy}"
        )


def _estimate_cell_count(line: str) -> int:
    """Return the number of cells in a long line whose delimiter is not known yet."""
    line = re.sub(r'"[^"]*"', "_", line)
    delimiter_count = max(map(line.count, "\t;|,"))
    if delimiter_count >= _MIN_LONG_LINE_DELIMITER_COUNT:
        return delimiter_count + 1
    return len(line.split(maxsplit=MAX_LINE_CELLS))


def reject_wide_lines(text: str, source_name: str) -> None:
    """Raise SizeLimitError if a line of `text` has more than `MAX_LINE_CELLS` cells."""
    start = 0
    while len(text) - start >= MAX_LINE_CELLS:
        # A line with fewer characters than the limit cannot exceed it, so all such lines are skipped.
        end = text.rfind("\n", start, start + MAX_LINE_CELLS)
        if end < 0:
            end = text.find("\n", start)
            end = len(text) if end < 0 else end
            if _estimate_cell_count(text[start:end]) > MAX_LINE_CELLS:
                line_number = text.count("\n", 0, start) + 1
                raise SizeLimitError(
                    f"Line {line_number} of {source_name} has more than {MAX_LINE_CELLS:,} cells, the limit "
                    "for a line. Check its line breaks, or save the data as an array (.npy) or with a row "
                    "for each variable (transpose=True)."
                )
        start = end + 1


def create_damaged_file_error(path: Path, error: Exception) -> ValueError:
    """Return the error to raise when a library fails with `error` to parse `path`."""
    return ValueError(f"{path.name} is empty, cut short or damaged ({error}).")
