"""Conversion of a table's text columns to numbers, where they hold numbers or worded answers."""

import re
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfact.columns import worded_answers
from steadfact.columns.missing_codes import assign_declared_codes, mask_text_codes
from steadfact.columns.names import is_identifier_name, is_label_name
from steadfact.columns.number_parsing import (
    compute_numeric_fraction,
    could_be_choice_pairs,
    get_nonmissing_text,
    is_number,
    parse_numbers,
)
from steadfact.columns.parsed_table import ParsedTable
from steadfact.columns.worded_answers import AnswerCounts, Scoring
from steadfact.data.read_options import ReadOptions

# A column with text is a measurement if at least this fraction of its cells are numbers (heuristic).
_MIN_NUMERIC_FRACTION = 0.1
# Up to this magnitude, float64 represents every integer.
_MAX_EXACT_INTEGER = 2**53
# The `dtype.kind` of the columns that need no conversion: numbers, durations and dates.
_TYPED_KINDS = "biufmM"
# A column with more distinct answers is free text: a scale from 0 to 10, and a few non-answers.
_MAX_ANSWER_COUNT = 15
_RANGE = re.compile(r"\d\s*(-|–|to)\s*[$€£]?\d")
_WORD = r"[a-z]{3}"
_OPEN_BAND = re.compile(r"[<>≤≥].*|.*\+")
# The answers to a multiple-choice question, such as "1,3" or "2".
_CHOICE_LIST = r"[1-9]\d?(, ?[1-9]\d?)*"
# A column holds bands or choices if this fraction of its cells are ranges or lists (heuristic).
_MIN_COMPOSITE_FRACTION = 0.1


class ConvertedTable(NamedTuple):
    """A table whose columns of numerals are numeric, and the scores of its worded answers."""

    table: pd.DataFrame
    # The answers of each text column that has few distinct ones.
    answers: dict[str, AnswerCounts]
    # The columns that hold numbers once they are scored, whatever the other columns hold.
    declared: dict[str, Scoring]


def _create_invalid_cell_error(name: str, invalid_cells: pd.Series) -> ValueError:
    cell = invalid_cells.iloc[0]
    remedy = "Name the decimal mark with decimal=, correct it" if "," in cell else "Correct it"
    if cell.replace(" ", "").isalpha():
        remedy += f", score it as in levels={f'{cell}=0'!r}"
    return ValueError(
        f"Found text among numbers: {cell!r} at column {name!r}, row {invalid_cells.index[0]}. {remedy}, "
        f"declare it with missing={cell!r}, or exclude the column from the fit with covariates={name!r}."
    )


def _is_conversion_lossy(text: pd.Series, numbers: pd.Series) -> bool:
    """Return whether conversion would merge labels, or lose leading zeros or digits beyond float64's 15."""
    return numbers.nunique() < text.nunique() or bool(text.str.match(r"0\d|\d{16}").any())


def _holds_bands(counts: AnswerCounts) -> bool:
    """Return whether the answers are bands, such as "18-24" and "> 64"."""
    range_count = sum(count for answer, count in counts.items() if _RANGE.search(answer))
    # "0", "1", "2" and "3+" are bands, but "<0.1" among numbers is a censored value.
    has_top_band = any(answer.endswith("+") for answer in counts)
    are_open_bands = all(
        _OPEN_BAND.fullmatch(answer) or (has_top_band and answer.isdigit()) for answer in counts
    )
    return are_open_bands or range_count >= _MIN_COMPOSITE_FRACTION * sum(counts.values())


def _holds_choice_lists(text: pd.Series) -> bool:
    """Return whether the cells list choices, and at least one list cannot be a decimal number."""
    has_lists = text.str.contains(",").mean() >= _MIN_COMPOSITE_FRACTION
    return bool(has_lists and text.str.fullmatch(_CHOICE_LIST).all() and text.str.contains(",.*,|, ").any())


def _is_measurement(name: str, text: pd.Series, numbers: pd.Series, is_first_column: bool) -> bool:
    """Return whether a column that has some text is a measurement with invalid cells."""
    if not text.str.contains(r"\d").any() or _holds_choice_lists(text):
        return False
    if is_identifier_name(name) and (text.is_unique or numbers.isna().mean() > 0.5 or is_label_name(name)):
        return False
    is_like_row_names = is_first_column and text.is_unique and numbers.isna().mean() > 0.5
    if is_like_row_names and not text.str.contains(r"\d[.,]\d").any():
        return False
    return compute_numeric_fraction(text, numbers) >= _MIN_NUMERIC_FRACTION


def _convert_to_column(numbers: pd.Series, index: pd.Index) -> pd.Series:
    is_complete = len(numbers) == len(index)
    is_integer = is_complete and (numbers % 1 == 0).all() and abs(numbers).max() < _MAX_EXACT_INTEGER
    return numbers.reindex(index).astype(int if is_integer else float)


class _TextConverter:
    """Converts one text column at a time."""

    def __init__(self, parsed: ParsedTable, options: ReadOptions, excluded_names: Container[str]) -> None:
        self._table = parsed.table
        self._new_columns: dict[str, pd.Series] = {}
        self._answers: dict[str, AnswerCounts] = {}
        self._declared: dict[str, Scoring] = {}
        self._decimal_mark = parsed.decimal_mark
        self._options = options
        self._excluded_names = excluded_names

    def build_result(self) -> ConvertedTable:
        table = self._table
        if self._new_columns:
            # Assigning the columns one by one would take quadratic time.
            parts = [table.drop(columns=list(self._new_columns)), pd.DataFrame(self._new_columns)]
            table = pd.concat(parts, axis=1)[table.columns]
        return ConvertedTable(table, self._answers, self._declared)

    def restore_choice_pairs(self, name: str) -> None:
        """Convert a float column back to text if its decimal commas could separate choices, as in "1,3"."""
        column = self._table[name]
        if not could_be_choice_pairs(column.to_numpy()):
            return
        text = column.map(lambda value: f"{value:g}".replace(".", ","), na_action="ignore")
        if name not in self._excluded_names:
            raise _create_invalid_cell_error(name, text[column % 1 > 0])
        self._new_columns[name] = text

    def _parse_numbers(self, text: pd.Series) -> pd.Series:
        if not text.str.contains(r"(?i)[0-9０-９]|^(?:true|false)$").any():
            return pd.Series(np.nan, text.index)
        return parse_numbers(text, self._decimal_mark, is_mark_declared=self._options.decimal is not None)

    def convert_column(self, name: str, codes: Sequence[object]) -> None:
        table = self._table
        is_key = is_label_name(name) or name == self._options.slices
        # A numeric code among numbers is masked later, if it lies outside their range.
        column = mask_text_codes(table[name], [code for code in codes if not is_number(str(code))])
        text = get_nonmissing_text(column)
        numbers = self._parse_numbers(text)
        if is_key and _is_conversion_lossy(text, numbers):
            return
        is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
        if numbers.notna().all() and (self._options.columns or not is_categorical):
            self._new_columns[name] = _convert_to_column(numbers, table.index)
            return
        if codes:
            self._new_columns[name] = mask_text_codes(column, codes)
        text = mask_text_codes(text, codes).dropna()
        if name not in self._excluded_names and len(text):
            self._classify_text(name, text, numbers[text.index], is_categorical)

    def _classify_text(self, name: str, text: pd.Series, numbers: pd.Series, is_categorical: bool) -> None:
        """Record the answers of a column that has text. Raise ValueError if it is a damaged measurement."""
        counts = {str(answer): count for answer, count in text.value_counts().to_dict().items()}
        has_few_answers = len(counts) <= _MAX_ANSWER_COUNT
        numerals = dict(zip(text[numbers.notna()], numbers.dropna(), strict=True))
        numbered = worded_answers.score_numbered_answers(counts) if has_few_answers else None
        declared = worded_answers.score_declared_levels(counts, self._options.levels, numerals)
        if declared is None and numerals:
            # Often only the ends of a scale are worded.
            declared = numbered
        if declared is not None:
            self._declared[name] = declared
            return

        is_worded = has_few_answers and (is_categorical or numbered is not None or _holds_bands(counts))
        is_first_column = name == self._table.columns[0]
        is_comment = len(text) < len(self._table) / 2 and text.str.contains(_WORD).mean() > 0.5
        if not (is_worded or is_comment) and _is_measurement(name, text, numbers, is_first_column):
            raise _create_invalid_cell_error(name, text[numbers.isna()])
        if has_few_answers:
            self._answers[name] = counts
        elif self._options.columns:
            raise _create_invalid_cell_error(name, text[numbers.isna()] if numbers.hasnans else text)


def convert_text_columns(
    parsed: ParsedTable, options: ReadOptions, excluded_names: Container[str]
) -> ConvertedTable:
    """Convert each text column that holds only numbers to int or float, and count the others' answers.

    A measurement that also holds text raises ValueError, unless it is one of `excluded_names`.
    """
    converter = _TextConverter(parsed, options, excluded_names)
    is_comma_inferred = parsed.decimal_mark == "," and options.decimal is None
    codes_by_name = assign_declared_codes(parsed.table.columns, options)
    for name, dtype in zip(parsed.table.columns.tolist(), parsed.table.dtypes, strict=True):
        if dtype.kind not in _TYPED_KINDS:
            converter.convert_column(name, (*options.missing, *codes_by_name.get(name, ())))
        elif dtype.kind == "f" and is_comma_inferred:
            converter.restore_choice_pairs(name)
    return converter.build_result()
