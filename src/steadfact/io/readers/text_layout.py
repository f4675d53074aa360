"""Recognition of the lines of text around a table's data: preamble, headings, units and footer."""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable
from itertools import zip_longest

import numpy as np

from steadfact.columns.answer_scales import is_answer
from steadfact.columns.correlation_layout import NUMBERING
from steadfact.columns.missing_codes import get_numeric_codes
from steadfact.columns.number_parsing import is_number, is_text
from steadfact.data.labels import join_labels

#: The cells of each line.
type Rows = list[list[str]]

#: The documented number of rows below the names that may hold units or the wording of questions.
MAX_SUBHEADER_ROWS = 5
# All thresholds below are heuristic.
# A heading is compared with this many rows of data, in this many columns.
_COMPARED_ROW_COUNT = 50
_COMPARED_COLUMN_COUNT = 200
# A first row needs this many numbers to be recognized as a sequence, such as wavelengths.
_MIN_SEQUENCE_LENGTH = 4
# A row of data does not rise in this many equal steps by chance.
_CERTAIN_SEQUENCE_LENGTH = 12
# The relative tolerance within which the steps of a sequence are equal.
_SEQUENCE_STEP_TOLERANCE = 0.2

_TWO_WORDS = re.compile(r"\w\W*\s\W*\w")
# Qualtrics' third row, which follows the wording of the questions.
_QUALTRICS_IMPORT_ID = '{"ImportId"'
# The status row of Inscopix's cell traces.
_CELL_STATUSES = ("accepted", "rejected", "undecided")


def _count_filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def contains_number(cells: list[str]) -> bool:
    """Return whether any of `cells` is a number."""
    return any(map(is_number, cells))


def _follows_title(rows: Rows, start: int, index: int) -> bool:
    """Return whether the row `index` is a header, and the rows from `start` are a title or comments."""
    cells = rows[index]
    title_rows = list(filter(any, rows[start:index]))
    are_comments = all(title[0].startswith("#") for title in title_rows)
    is_separate = not any(rows[index - 1]) and all(
        _count_filled(title) != _count_filled(cells) for title in title_rows
    )
    return (are_comments or is_separate) and not contains_number(cells)


def _is_upper_heading(upper: list[str], lower: list[str]) -> bool:
    """Return whether a mostly blank row, such as the titles of grids, completes the names below it."""
    if len(upper) != len(lower) or _count_filled(upper) < 2 or contains_number(lower):
        return False
    has_repeated_names = len(set(filter(None, lower))) < _count_filled(lower)
    return has_repeated_names or any(title and not name for title, name in zip(upper, lower, strict=True))


def find_table_start(rows: Rows, may_have_header: bool) -> int:
    """Return the index of the first row that has more than half as many cells as those of the table."""
    counts = np.array([_count_filled(cells) for cells in rows])
    if counts.max() <= 1:
        return int(counts.argmax())
    # Most cells belong to the table, although most lines may not.
    is_wide = counts > np.median(np.repeat(counts, counts)) / 2
    if not may_have_header:
        return next(
            index for index, cells in enumerate(rows) if is_wide[index] or any(map(is_number, cells[:1]))
        )

    start, *wide_indices = np.flatnonzero(is_wide & (counts > 1)).tolist() or [int(counts.argmax())]
    for index in wide_indices:
        if (
            len(rows[index]) <= len(rows[start])
            and contains_number(rows[index])
            and index > start + MAX_SUBHEADER_ROWS
        ):
            break
        if _follows_title(rows, start, index):
            start = index
    return start - 1 if start and _is_upper_heading(rows[start - 1], rows[start]) else start


def _get_columns(rows: Rows) -> list[list[str]]:
    """Return the filled cells of the first columns, in the first rows."""
    cropped = [cells[:_COMPARED_COLUMN_COUNT] for cells in rows[:_COMPARED_ROW_COUNT]]
    return [list(filter(None, column)) for column in zip_longest(*cropped, fillvalue="")]


def _is_numeric_column(column: list[str]) -> bool:
    return sum(map(is_number, column)) > len(column) / 2


def _is_like_data(cells: list[str], rows: Rows) -> bool:
    """Return whether the numbers or the label in `cells` could come from the same source as `rows`."""
    columns = _get_columns(rows)
    pairs = [(cell, column) for cell, column in zip(cells, columns, strict=False) if column]
    if not pairs or any(is_text(cell) and _is_numeric_column(column) for cell, column in pairs):
        return False
    numbers = np.array(get_numeric_codes(cell for cell, _ in pairs))
    values = np.array(
        get_numeric_codes(value for cell, column in pairs if is_number(cell) for value in column)
    )
    if not numbers.size or not values.size:
        return sum(cell in column for cell, column in pairs) > len(pairs) / 2
    label, labels = pairs[0]
    if (
        is_text(label)
        and re.search(r"\d", label)
        and re.sub(r"\d+", "", label) == re.sub(r"\d+", "", labels[0])
    ):
        return True
    if np.mean(values % 1 > 0) > 0.5 and not (numbers % 1).any():
        return False
    is_in_range = ((numbers >= values.min()) & (numbers <= values.max())).mean() > 0.5
    return bool(is_in_range) and len(numbers) < _CERTAIN_SEQUENCE_LENGTH and bool(cells[0])


@np.errstate(invalid="ignore", over="ignore")
def require_header(cells: list[str], rows: Rows) -> None:
    """Raise ValueError unless `cells`, the row above `rows`, are clearly column names."""
    numbers = np.array(get_numeric_codes(cells))
    steps = np.diff(numbers)
    is_monotonic = abs(np.sign(steps).sum()) == len(numbers) - 1
    # Wavelengths or pandas' column numbers follow the cell above the row names, which is empty or text.
    is_sequence = is_monotonic and len(numbers) >= _MIN_SEQUENCE_LENGTH and not is_number(cells[0])
    if is_sequence and cells[0]:
        is_sequence = np.allclose(steps, steps[0], rtol=_SEQUENCE_STEP_TOLERANCE, atol=0)

    first_data_row = next(filter(contains_number, rows[: MAX_SUBHEADER_ROWS + 1]), [])
    has_text_above_number = any(
        is_text(cell) and is_number(value) for cell, value in zip(cells, first_data_row, strict=False)
    )
    are_years = is_monotonic and len(numbers) > 1 and not (numbers % 1).any()
    is_mostly_text = sum(map(is_text, cells)) >= len(numbers)
    if is_mostly_text and has_text_above_number:
        return
    if (is_sequence or (is_mostly_text and (are_years or not numbers.size))) and not _is_like_data(
        cells, rows
    ):
        return
    raise ValueError(
        f"The first row ({join_labels(cells[:3])}, ...) could hold column names or data. Pass header=True if "
        "they are names, header=False if they are data, or the number of lines above the table as skip=."
    )


def _is_subheader(cells: list[str], header: list[str], rows: Rows, missing_codes: Container[str]) -> bool:
    """Return whether `cells`, which have no number, describe the columns of `rows`, as units do."""
    columns = _get_columns(rows)
    text_cells = {cell for column in columns if not _is_numeric_column(column) for cell in column}
    # For each kind of column, whether the cell is text of a kind that the column does not hold.
    above_numbers, above_categories, below_blanks = [], [], []
    for cell, name, column in zip(cells + [""] * len(columns), header, columns, strict=False):
        is_foreign = is_text(cell) and cell not in missing_codes and cell not in column
        if _is_numeric_column(column):
            above_numbers.append(is_foreign)
        elif column and len(set(column)) <= len(column) / 2:
            above_categories.append(is_foreign and cell not in text_cells)
        below_blanks.append(is_foreign and not name and cell not in text_cells)
    if _count_filled(cells) == 1 and cells[0] and _is_numeric_column(columns[0]):
        return above_numbers[0]
    is_mostly_foreign = any(
        len(tests) > 1 and np.mean(tests) >= 0.5 for tests in (above_numbers, above_categories)
    )
    return is_mostly_foreign or above_numbers == [True] or sum(below_blanks) > 1


def count_subheader_rows(
    header: list[str], rows: Rows, missing_codes: Container[str], is_value: Callable[[str], bool]
) -> int:
    """Return how many of `rows`, which follow `header`, hold units or other descriptions of the columns.

    `is_value` tells whether a text is an answer, or occurs anywhere in the data.
    """
    if len(rows) > 2 and rows[1] and rows[1][0].startswith(_QUALTRICS_IMPORT_ID):
        return 2
    count = 0
    for index, cells in enumerate(rows[: min(MAX_SUBHEADER_ROWS, len(rows) - 1)]):
        if not any(cells):
            continue
        later_rows = rows[index + 1 :]
        data_rows = list(filter(contains_number, later_rows[:_COMPARED_ROW_COUNT])) or list(
            filter(any, later_rows)
        )
        if (
            contains_number(cells)
            or not data_rows
            or not _is_subheader(cells, header, data_rows, missing_codes)
        ):
            break
        # A respondent may give one rare answer throughout.
        ((common_cell, cell_count),) = Counter(filter(None, cells)).most_common(1)
        if cell_count > 1 and is_value(common_cell):
            break
        count = index + 1
    return count


def merge_headings(upper: list[str], lower: list[str]) -> list[str]:
    """Return the names of columns under two heading rows. Within a grid, the lower row names the items."""
    lower = [*lower, *[""] * len(upper)][: len(upper)]
    upper_counts = Counter(upper)
    names = list(upper)
    grid_titles = {}
    title = ""
    for index, (name, item) in enumerate(zip(upper, lower, strict=True)):
        title = name or title
        starts_grid = index + 1 < len(upper) and not upper[index + 1] and lower[index + 1]
        if item and (not name or starts_grid or upper_counts[name] > 1):
            names[index] = item
            grid_titles[index] = title
    name_counts = Counter(names)
    for index, title in grid_titles.items():
        if name_counts[names[index]] > 1:
            names[index] = f"{title}: {names[index]}"
    return names


def find_rejected_columns(subheader_rows: Rows) -> list[int]:
    """Return the positions of the columns that a status row rejects."""
    for cells in subheader_rows:
        statuses = [cell.lower() for cell in cells]
        if sum(status in _CELL_STATUSES for status in statuses) >= len(cells) / 2:
            return [index for index, status in enumerate(statuses) if status == "rejected"]
    return []


def count_footer_rows(reversed_rows: Iterable[list[str]], header: list[str], first_rows: Rows) -> int:
    """Return how many of the last rows are footnotes or an instrument's settings."""
    labels = [cells[0] for cells in first_rows if cells[0]]
    has_numeric_labels = _is_numeric_column(labels)
    max_word_count = max((len(label.split()) for label in labels[: len(labels) // 2 + 1]), default=0)
    heading_numbers = [int(match[1]) for name in header if (match := NUMBERING.fullmatch(name))]
    numbered_rows = first_rows[: len(heading_numbers) + 1] if 2 in heading_numbers[:2] else []
    count = 0
    for position, cells in enumerate(reversed_rows, 1):
        filled = list(filter(None, cells))
        if not filled:
            continue
        # The last row of an upper triangle has only its name.
        is_variable = filled[0] in header or (len(cells) == len(header) and cells in numbered_rows)
        # A respondent who dropped out may have only a name or one answer.
        is_like_label = len(cells) == len(header) and (
            len(filled[0].split()) <= max_word_count or is_answer(filled[0])
        )
        is_prose = len(filled) == 1 and _TWO_WORDS.search(filled[0]) and not (is_variable or is_like_label)
        is_narrow = len(filled) <= len(header) / 2 and bool(cells[0])
        is_setting = has_numeric_labels and (len(cells) < len(header) or len(filled) == 1)
        if not is_text(filled[0]) or not (is_prose or (is_narrow and (is_setting or filled[0][-1] == ":"))):
            break
        count = position
    return count
