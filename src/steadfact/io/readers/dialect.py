"""The delimiter, the quoted cells and the decimal mark of delimited text."""

import csv
import re
from itertools import chain, islice

from steadfact.columns.number_parsing import is_number

#: In order of precedence.
DELIMITERS = "\t;|, "
# All thresholds in this module are heuristic.
# CleverCSV is given this many lines, cut to this many characters.
_SAMPLE_LINE_COUNT = 20
_SAMPLE_LINE_LENGTH = 400
# The decimal mark is that of the majority of this many numbers.
_MARK_SAMPLE_SIZE = 100

# The closing quote may be beyond the cut.
_QUOTED_TEXT = re.compile(r'"(?:[^"]|"")*+(?:"|$)')
_EXPONENT = re.compile(r"(?<=\d)[eE][-+]?\d+")
# Words, with any delimiters between them.
_WORD = rf"(?<![^{DELIMITERS}])[\d.+-]*+[^{DELIMITERS}]++"
_WORDS = re.compile(rf"{_WORD}(?:[{DELIMITERS}]++{_WORD})*+")
# A number such as 1.234, whose mark could separate either decimals or thousands.
_AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def split_line(line: str, delimiter: str) -> list[str]:
    """Return the stripped cells of one line, or no cells if one exceeds the csv module's size limit."""
    if delimiter == " ":
        line = line.replace("\t", " ").strip()
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
    return list(map(str.strip, cells))


def _simplify_cells(line: str) -> str:
    """Replace each quoted cell with "0" or "x", and remove exponents and padding."""
    line = _QUOTED_TEXT.sub(lambda cell: "0" if is_number(cell[0].strip('"')) else "x", line)
    return re.sub(" +", " ", _EXPONENT.sub("", line).strip(" "))


def find_delimiter(lines: list[str]) -> str:
    """Return the delimiter of the table with which `lines` end."""
    filled_lines = [line for line in lines if line.strip(DELIMITERS)]
    # A line with an unpaired quote is only part of a row.
    whole_lines = [line for line in filled_lines if line.count('"') % 2 == 0]
    last_lines = (whole_lines if 2 * len(whole_lines) > len(filled_lines) else filled_lines)[
        -_SAMPLE_LINE_COUNT:
    ]
    sample = [_simplify_cells(line[:_SAMPLE_LINE_LENGTH]) for line in last_lines]
    # Punctuation within text, as in a taxonomy, is no evidence. That between the numbers is.
    numeric_lines = [masked for line in sample if re.search(r"\d", masked := _WORDS.sub("x", line))]
    if 2 * len(numeric_lines) >= len(sample):
        sample = numeric_lines
    half_length = sum(map(len, sample)) / 2
    candidates = [
        mark for mark in DELIMITERS if sum(len(line) for line in sample if mark in line) > half_length
    ]
    # Spaces also pad the other delimiters.
    candidates = [mark for mark in candidates if mark != " "] or candidates or [","]
    if len(candidates) == 1:
        return candidates[0]
    # This import takes a quarter of a second.
    from clevercsv import Detector

    dialect = Detector().detect("\n".join(sample), delimiters=candidates, method="consistency")
    return dialect.delimiter if dialect and dialect.delimiter else candidates[0]


def repair_quotes(text: str, delimiter: str) -> str:
    """Put each row on one line, and make a quote that opens no cell an ordinary character.

    Two lone quotes, such as ditto marks, are also a valid cell with line breaks. They are told apart by their
    lines, each of which is a complete row.
    """
    escaped = re.escape(delimiter)
    opening = re.compile(
        rf'(?<![^{escaped}]) *+"(?:(?:[^"]|"")*+"(?= *+(?:{escaped}|$))|(?P<rest>[^{escaped}]*+))'
    )

    def escape_lone_quotes(line: str) -> str:
        return opening.sub(
            lambda cell: cell[0] if cell["rest"] is None else '"{}"'.format(cell[0].replace('"', '""')), line
        )

    lines = text.split("\n")
    odd_indices = [index for index, line in enumerate(lines) if line.count('"') % 2]
    if not odd_indices:
        return text
    rows: list[str] = []
    position = 0
    for start, end in zip(odd_indices, [*odd_indices[1:], odd_indices[-1]], strict=True):
        if start < position:
            continue
        rows += lines[position:start]
        own_row = escape_lone_quotes(lines[start])
        joined_row = " ".join(lines[start : end + 1])
        neighbors = [*rows[-1:], escape_lone_quotes(lines[end])] if rows else []
        cell_counts = {len(split_line(line, delimiter)) for line in [own_row, *neighbors]}
        are_complete_rows = bool(neighbors) and len(cell_counts) == 1
        is_one_row = end > start and own_row != lines[start] and escape_lone_quotes(joined_row) == joined_row
        if is_one_row and not are_complete_rows:
            rows.append(joined_row)
            position = end + 1
        else:
            rows.append(own_row)
            position = start + 1
    return "\n".join(rows + lines[position:])


def detect_decimal_mark(text: str, start: int, delimiter: str) -> str:
    """Return the mark of most unambiguous numbers from `start` on. Raise ValueError if all are ambiguous."""
    boundary = rf"[^\n{re.escape(delimiter)}]"
    clear_counts = {".": 0, ",": 0}
    ambiguous_number = None
    for mark in clear_counts:
        # Between commas, a decimal comma needs quotes. The first search is much faster than the second.
        quote = '"' if mark == delimiter else '"?'
        if not re.compile(r'"[-+]?\d*,\d' if mark == delimiter else rf"[{mark}]\d").search(text, start):
            continue
        cell = rf"(?<!{boundary}) *{quote}[ +-]*(\d*[{mark}]\d+(?:[eE][-+]?\d+)?)\** *{quote} *(?!{boundary})"
        numbers = (match[1] for match in re.compile(cell).finditer(text, start))
        first_number = next(numbers, None)
        if first_number is None:
            continue
        clear_numbers = (
            number for number in chain([first_number], numbers) if not _AMBIGUOUS_NUMBER.fullmatch(number)
        )
        clear_counts[mark] = len(list(islice(clear_numbers, _MARK_SAMPLE_SIZE)))
        ambiguous_number = ambiguous_number or first_number
    if ambiguous_number and delimiter != "," and not any(clear_counts.values()):
        raise ValueError(
            f"The mark in {ambiguous_number!r} could separate decimals or thousands. Pass decimal='.' or "
            "decimal=',' to name the decimal mark."
        )
    # Beside decimal points, "1,2" lists two choices. Beside decimal commas, "1.2" is a label.
    return "," if clear_counts[","] > clear_counts["."] else "."
