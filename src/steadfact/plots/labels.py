"""Labels as text and as coordinates, and the axis ticks that show them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from os.path import commonprefix

import numpy as np
import pandas as pd
from bokeh.models import (
    Axis,
    BasicTicker,
    CustomJSTickFormatter,
    DatetimeTicker,
    DatetimeTickFormatter,
    FixedTicker,
)
from numpy.typing import NDArray

from steadfact.data.labels import escape_control_characters

#: Bokeh represents a date as milliseconds since 1970.
MILLISECONDS_PER_SECOND = 1000
# A longer label loses its middle, and retains this many characters at its end.
_MAX_LABEL_LENGTH = 22
_LABEL_SUFFIX_LENGTH = 7
# The number of shared characters that are shown on each side of the part in which labels differ.
_CONTEXT_LENGTH = 4


def to_strings(labels: Iterable[object]) -> list[str]:
    """Convert labels to text, without the rounding error of a float or the midnight of a date."""
    return [
        f"{label:.13g}" if isinstance(label, float) else str(label).removesuffix(" 00:00:00")
        for label in labels
    ]


def shorten_label(label: object) -> str:
    """Collapse whitespace, escape control characters, and replace a long label's middle with an ellipsis."""
    text = escape_control_characters(" ".join(str(label).split()))
    if len(text) <= _MAX_LABEL_LENGTH:
        return text
    prefix_length = _MAX_LABEL_LENGTH - _LABEL_SUFFIX_LENGTH - 1
    return f"{text[:prefix_length]}…{text[-_LABEL_SUFFIX_LENGTH:]}"


def shorten_labels(labels: Sequence[str]) -> list[str]:
    """Shorten each label. Labels that would become equal lose their common prefix and suffix instead."""
    groups: defaultdict[str, set[str]] = defaultdict(set)
    for label in labels:
        groups[shorten_label(label)].add(label)
    short_by_label: dict[str, str] = {}
    for short_label, group in groups.items():
        short_by_label |= dict.fromkeys(group, short_label) if len(group) == 1 else _strip_common_ends(group)
    return [short_by_label[label] for label in labels]


def _strip_common_ends(labels: set[str]) -> dict[str, str]:
    # The comparison is meant to be by character, which the lint rule warns of.
    prefix_length = len(commonprefix(list(labels)))  # noqa: RUF071
    suffix_length = len(commonprefix([label[::-1] for label in labels]))  # noqa: RUF071
    start = max(prefix_length - _CONTEXT_LENGTH, 0)
    return {
        label: shorten_label(f"…{label[start : len(label) - suffix_length + _CONTEXT_LENGTH]}…")
        for label in labels
    }


def _to_numbers(labels: pd.Index) -> pd.Series:
    """Convert dates to milliseconds, durations to days, and text that is not a number to NaN."""
    if isinstance(labels, pd.DatetimeIndex):
        seconds = (labels.tz_localize(None) - pd.Timestamp(0)).total_seconds()
        return pd.Series(seconds * MILLISECONDS_PER_SECOND)
    if isinstance(labels, pd.TimedeltaIndex):
        return pd.Series(labels / pd.Timedelta(days=1))
    values = pd.Series(labels.to_flat_index())
    return values if values.dtype.kind in "iuf" else pd.to_numeric(values.astype(str), errors="coerce")


def is_coordinate(labels: pd.Index | None) -> bool:
    """Return whether the labels are strictly monotonic numbers or times. None stands for 0, 1, 2, ..."""
    if labels is None:
        return True
    numbers = _to_numbers(labels)
    return numbers.is_unique and (numbers.is_monotonic_increasing or numbers.is_monotonic_decreasing)


def to_coordinates(labels: pd.Index | None, length: int) -> NDArray:
    """Return the labels as numbers if they are a coordinate, and otherwise 0 to `length - 1`."""
    if labels is None or not is_coordinate(labels):
        return np.arange(length, dtype=float)
    return _to_numbers(labels).to_numpy(float)


def set_coordinate_ticks(axis: Axis, labels: pd.Index | None) -> None:
    """Format the ticks as dates or days, where `to_coordinates(labels)` are such."""
    if isinstance(labels, pd.DatetimeIndex) and is_coordinate(labels):
        axis.ticker = DatetimeTicker()
        axis.formatter = DatetimeTickFormatter(days="%F")
    elif isinstance(labels, pd.TimedeltaIndex) and is_coordinate(labels):
        axis.formatter = CustomJSTickFormatter(code="return `${+tick.toPrecision(6)} d`")


def set_label_ticks(axis: Axis, labels: Sequence[str], max_tick_count: int) -> None:
    """Show `labels[i]` at coordinate i. Beyond `max_tick_count` labels, zooming in reveals more of them."""
    if len(labels) <= max_tick_count:
        axis.ticker = FixedTicker(ticks=list(range(len(labels))))
    else:
        axis.ticker = BasicTicker(min_interval=1, desired_num_ticks=max_tick_count // 2)
    axis.formatter = CustomJSTickFormatter(
        args={"labels": shorten_labels(labels)}, code='return labels[tick] ?? ""'
    )
