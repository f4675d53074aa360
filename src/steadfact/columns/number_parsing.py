"""Conversion of text cells to numbers."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.data.validation.arrays import NUMERIC_KINDS

#: The lowercase text of cells that count as missing in a numeric column. "None" is often the lowest answer.
MISSING_TEXTS = ("", "na", "nan", "n/a", "null", "#n/a", "<na>")
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_DIGIT_BY_BOOLEAN = {"true": "1", "false": "0"}
# Maps the minus sign, the en dash and the full-width forms of East Asian keyboards to ASCII.
_ASCII_FORMS = str.maketrans("−–－．０１２３４５６７８９", "---.0123456789")
# Spaces (ordinary, no-break, narrow no-break and thin) and apostrophes.
_THOUSANDS_SEPARATORS = " '’\u00a0\u202f\u2009"
# A number with a bound, a unit, a currency symbol or an accounting sign: "<0.1", "12%", "$5", "(1.5)".
_FORMATTED_NUMBER = re.compile(
    r"[<>≤≥~(]?\s*[-−+]?[$€£]?\s*\d[\d,\s]*\.?\d*(,\d+)?\s*([-%)$€£*]|\s[^\d\s]+)?"
)


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark."""
    return bool(_NUMBER.fullmatch(cell))


def is_text(cell: str) -> bool:
    """Return whether `cell` is neither a number nor missing."""
    return cell.lower() not in MISSING_TEXTS and not is_number(cell)


def is_numeric(column: pd.Series) -> bool:
    """Return whether `column` has a boolean, integer or floating-point dtype."""
    return column.dtype.kind in NUMERIC_KINDS


def get_nonmissing_text(column: pd.Series) -> pd.Series:
    """Return the cells of `column` that are not missing, as stripped text."""
    text = column.dropna().astype(str).str.strip()
    return text[~text.str.lower().isin(MISSING_TEXTS)]


def parse_numbers(text: pd.Series, decimal_mark: str, *, is_mark_declared: bool) -> pd.Series:
    """Return `text` as floats, with NaN for each cell that is not a number.

    With the decimal mark ".", "1,234" is ambiguous. It is read as 1234 only if the user declared the mark or
    another cell, such as "1,234.5", shows that commas separate thousands.
    """
    other_mark = "," if decimal_mark == "." else "."
    text = text.str.lower().replace(_DIGIT_BY_BOOLEAN).str.translate(_ASCII_FORMS)
    separator = f"[{other_mark}{_THOUSANDS_SEPARATORS}]"
    has_separators = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{decimal_mark}]\d*)?")
    if is_mark_declared or not text[has_separators].str.fullmatch(rf"[-+]?\d+[{other_mark}]\d+").all():
        text = text.mask(has_separators, text.str.replace(separator, "", regex=True))
    text = text.mask(text.str.contains(other_mark, regex=False)).str.replace(decimal_mark, ".")
    return pd.to_numeric(text.astype(object), errors="coerce").astype(float)


def compute_numeric_fraction(text: pd.Series, numbers: pd.Series) -> float:
    """Return the fraction of `text` that was parsed to `numbers` or is a formatted number, such as "12%"."""
    count_by_text = text[numbers.isna()].value_counts()
    is_formatted = [bool(_FORMATTED_NUMBER.fullmatch(cell)) for cell in count_by_text.index]
    return (numbers.count() + count_by_text[is_formatted].sum()) / len(text)


@np.errstate(invalid="ignore")
def could_be_choice_pairs(values: NDArray[np.float64]) -> bool:
    """Return whether every fraction, written with a comma, is also two of the choices in the other cells."""
    is_fraction = values % 1 > 0
    first = np.floor(values[is_fraction])
    second = np.round(10 * (values[is_fraction] - first), 6)
    highest_choice = np.fmax.reduce(values[~is_fraction], initial=0)
    are_choices = (first >= 1) & (first < second) & (second <= min(highest_choice, 9)) & (second % 1 == 0)
    # Ratings in half points are more likely than choices that all end in 5.
    return bool(are_choices.all() and (second != 5).any() and highest_choice <= 9)
