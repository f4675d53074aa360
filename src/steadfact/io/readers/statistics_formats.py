"""SPSS and Stata files, with their value labels and declared missing values."""

from pathlib import Path

import pandas as pd

from steadfact.columns.answer_scales import find_non_answers
from steadfact.columns.number_parsing import is_numeric
from steadfact.columns.parsed_table import ParsedTable
from steadfact.data.labels import join_labels
from steadfact.io.readers.limits import BYTES_PER_VALUE, create_damaged_file_error, validate_size

STATISTICS_SUFFIXES = (".sav", ".zsav", ".dta")


def parse_statistics_file(path: Path, encoding: str | None) -> ParsedTable:
    """Return the stored codes, with NaN for those that are declared missing or labeled as no answer."""
    import pyreadstat

    read_file = pyreadstat.read_dta if path.suffix.lower() == ".dta" else pyreadstat.read_sav
    try:
        _, metadata = read_file(path, metadataonly=True, encoding=encoding)
        validate_size(path, BYTES_PER_VALUE * (metadata.number_rows or 0) * (metadata.number_columns or 0))
        table, metadata = read_file(path, encoding=encoding, dates_as_pandas_datetime=True)
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        UnicodeError,
        OverflowError,
        TypeError,
    ) as error:
        raise create_damaged_file_error(path, error) from None

    table = table.set_axis(pd.RangeIndex(1, len(table) + 1))
    value_labels = {}
    masked_labels: set[str] = set()
    for name, all_labels in metadata.variable_value_labels.items():
        if name not in table or not is_numeric(table[name]):
            continue
        # Stata's extended missing values have letters as their codes.
        labels = {code: label for code, label in all_labels.items() if not isinstance(code, str)}
        is_fully_labeled = table[name].dropna().isin(labels).all()
        # "Missing" beside only "Present" is an answer.
        non_answers = {} if is_fully_labeled and len(labels) <= 2 else find_non_answers(labels)
        is_non_answer = table[name].isin(non_answers)
        if is_non_answer.any():
            masked_labels |= {non_answers[code] for code in table[name][is_non_answer].unique()}
            table[name] = table[name].mask(is_non_answer)
        if is_fully_labeled:
            value_labels[name] = {code: label for code, label in labels.items() if code not in non_answers}
    notes = (
        (f"Took the values labeled {join_labels(sorted(masked_labels))} as missing.",)
        if masked_labels
        else ()
    )
    return ParsedTable(table=table, notes=notes, value_labels=value_labels)
