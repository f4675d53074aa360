"""Labels in messages, and their sort order."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

_LABELS_AT_EACH_END = 4
# More columns than a long questionnaire has.
_MAX_LISTED_COUNT = 1000
# Digit runs are padded to the length of the largest 64-bit integer.
_PADDED_DIGIT_COUNT = 20
# The C0 and C1 controls other than tab and newline, and Unicode's bidirectional overrides and isolates.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    """Replace each character that a terminal would interpret with its Python escape sequence."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _to_list(labels: Iterable[object]) -> list[object]:
    """Return Python scalars, because the repr of a NumPy scalar includes its type."""
    return labels.tolist() if isinstance(labels, np.ndarray | pd.Index | pd.Series) else list(labels)


def join_labels(labels: Iterable[object], max_count: int = 10) -> str:
    """Join the labels' reprs with commas. More than `max_count` are abbreviated to the first and last few."""
    texts = [repr(label) for label in _to_list(labels)]
    if len(texts) > max_count:
        texts = [*texts[:_LABELS_AT_EACH_END], "...", *texts[-_LABELS_AT_EACH_END:]]
    return ", ".join(texts)


def list_labels(labels: Iterable[object]) -> str:
    """Join the labels' reprs with commas, and abbreviate only a list that is too long to read."""
    return join_labels(labels, _MAX_LISTED_COUNT)


def format_labels(labels: Iterable[object], max_count: int = 20) -> str:
    """Format labels as a list. An abbreviated list is followed by its length."""
    all_labels = _to_list(labels)
    text = f"[{join_labels(all_labels, max_count)}]"
    return f"{text} ({len(all_labels)} in total)" if len(all_labels) > max_count else text


def make_natural_sort_key(label: str) -> str:
    """Return a key that sorts run2 before run10."""
    return re.sub(r"\d+", lambda match: match[0].zfill(_PADDED_DIGIT_COUNT), label.lower())
