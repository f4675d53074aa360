"""The correspondence of rows and columns in a table that may hold correlations."""

import re
from typing import NamedTuple

import pandas as pd

from steadfact.columns.number_parsing import is_number, is_numeric

#: The number before a variable's name, as in "1. Anxiety" or "(1) Anxiety".
NUMBERING = re.compile(r"\(?(\d+)(?:[.)]\s*|\s+|$)(?!\d)")
#: The position of a variable whose row or column the table omits.
OMITTED = -1
_SUMMARY_NAME = re.compile(
    r"(?i)(m|means?|s\.?d\.?|std\.?|st(andar)?d\.? ?dev\w*\.?|se|n|(cronbach.s )?(α|alpha)|ω|omega|cr|ave"
    r"|reliability|min(imum)?|max(imum)?|range|skew(ness)?|kurt(osis)?|median|mdn|variance"
    r"|(m|mean) \(sd\))\.?"
)
# In a smaller table, unnamed values can be symmetric or triangular by chance.
_MIN_UNNAMED_SIZE = 3


class Layout(NamedTuple):
    """The position of each variable among the rows and among the columns."""

    names: list[str]
    rows: list[int]
    columns: list[int]
    # Whether the names alone show that the rows and the columns are the same variables.
    is_certain: bool


def split_row_labels(table: pd.DataFrame, position: int) -> tuple[list[str], pd.DataFrame]:
    """Return the labels in the column `position`, and the other columns. Numbers may precede the names."""
    labels = table.iloc[:, position].astype(str).fillna("").str.strip().str.removesuffix(".0").tolist()
    cells = table.drop(columns=table.columns[position])
    are_numbers = all(NUMBERING.fullmatch(label) for label in labels if label)
    if not are_numbers or is_numeric(cells.iloc[:, 0]):
        return labels, cells
    names = cells.iloc[:, 0].astype(str).fillna("")
    if names.str.match(r"[^\W\d]").mean() <= 0.5:
        return labels, cells
    return [f"{label} {name}".strip() for label, name in zip(labels, names, strict=True)], cells.iloc[:, 1:]


def match_by_name(labels: list[str], headings: list[str]) -> Layout | None:
    """Match the rows `labels` to the columns `headings` that have the same names."""
    row_by_name = {label: row for row, label in enumerate(labels)}
    column_by_name = {heading: column for column, heading in enumerate(headings)}
    names = [heading for heading in headings if heading in row_by_name]
    other_labels = [
        name for name in labels if name not in column_by_name and not _SUMMARY_NAME.fullmatch(name)
    ]
    other_headings = [
        name for name in headings if name not in row_by_name and not _SUMMARY_NAME.fullmatch(name)
    ]
    is_ambiguous = any(labels.count(name) > 1 for name in names) if len(row_by_name) < len(labels) else False
    if len(names) <= max(1, len(other_labels), len(other_headings)) or is_ambiguous:
        return None
    # A triangle without a diagonal needs neither its first row nor its last column, or the reverse.
    is_certain = not (other_labels or other_headings or all(map(is_number, names)))
    if len(other_labels) == 1 and len(other_headings) <= 1:
        names = [*other_headings, *names, *other_labels]
        if other_labels == labels[:1]:
            names[0], names[-1] = names[-1], names[0]
    elif other_headings == headings[:1] and not other_labels:
        names = [*other_headings, *names]
    rows = [row_by_name.get(name, OMITTED) for name in names]
    columns = [column_by_name.get(name, OMITTED) for name in names]
    return Layout(names, rows, columns, is_certain)


def _find_variable_positions(names: list[str]) -> list[int]:
    """Return the positions of the numbered names or, if most are not numbered, of all but the summaries."""
    numbered = [position for position, name in enumerate(names) if NUMBERING.match(name)]
    unsummarized = [position for position, name in enumerate(names) if not _SUMMARY_NAME.fullmatch(name)]
    return numbered if len(numbered) > len(unsummarized) / 2 else unsummarized


def match_by_position(labels: list[str], headings: list[str]) -> Layout | None:
    """Match the rows `labels` to numbered or abbreviated `headings`, of which one may be omitted."""
    rows = _find_variable_positions(labels)
    columns = _find_variable_positions(headings)
    if len(rows) < _MIN_UNNAMED_SIZE or len(rows) - len(columns) not in (0, 1):
        return None
    if len(columns) < len(rows):
        omits_first = headings[columns[0]].strip("(.)") == "2"
        columns = [OMITTED, *columns] if omits_first else [*columns, OMITTED]
    full_names = [labels[row] for row in rows]
    short_names = [name[match.end() :] if (match := NUMBERING.match(name)) else name for name in full_names]
    for names in (short_names, full_names):
        if "" not in names and len(set(names)) == len(names):
            return Layout(names, rows, columns, is_certain=False)
    return None
