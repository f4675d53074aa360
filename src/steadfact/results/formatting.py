"""Tables, labels and settings as text and as JSON values."""

import json
import re
from collections.abc import Hashable, Iterable
from dataclasses import fields, is_dataclass
from inspect import ismethod
from typing import Any

import numpy as np
import pandas as pd

from steadfact.data.labels import escape_control_characters

#: What `to_dict` returns: nested lists and dicts of numbers, strings, booleans and None.
type JsonObject = dict[str, Any]

# A distribution's argument with more entries than this is abbreviated.
_MAX_PRINTED_ENTRIES = 10


def to_records(table: pd.DataFrame) -> list[dict[Hashable, object]]:
    """Return the rows as dicts of Python values, with None for a missing value."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def to_json_labels(labels: Iterable[object] | None) -> list[object] | None:
    """Return the labels as JSON values. Those that JSON has no type for, such as dates, become text."""
    return None if labels is None else json.loads(json.dumps(list(labels), default=str))


def name_index_levels(table: pd.DataFrame, *names: str) -> pd.DataFrame:
    """Give `names` to the index levels that have none. The last name is repeated for further levels."""
    level_names = [name or names[min(level, len(names) - 1)] for level, name in enumerate(table.index.names)]
    return table.rename_axis(level_names)


def _escape_label(label: Hashable) -> Hashable:
    return escape_control_characters(label) if isinstance(label, str) else label


def escape_table_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Escape the control characters of the labels, so that columns are aligned by their printed width."""
    return table.rename(index=_escape_label, columns=_escape_label)


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun in the singular or plural."""
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}es" if noun.endswith("s") else f"{count} {noun}s"


def get_object_name(value: object) -> str:
    """Return a function's name, or an object's repr without memory addresses."""
    name = getattr(value, "__name__", None)
    if ismethod(value):
        return f"{get_object_name(value.__self__)}.{name}"
    return name if isinstance(name, str) else re.sub(r" at 0x\w+", "", repr(value))


def format_setting(value: object) -> str:
    """Format a model's setting. A prior omits the arguments that are None, which the data determine."""
    if is_dataclass(value) and hasattr(value, "conjugate"):
        arguments = {field.name: getattr(value, field.name) for field in fields(value) if field.repr}
        texts = [f"{name}={format_setting(item)}" for name, item in arguments.items() if item is not None]
    elif hasattr(value, "arg_constraints"):
        with np.printoptions(threshold=_MAX_PRINTED_ENTRIES):
            texts = [f"{name}={getattr(value, name, '...')}" for name in value.arg_constraints]
    else:
        return get_object_name(value)
    return f"{type(value).__name__}({', '.join(texts)})"


def format_model_settings(model: object) -> dict[str, str]:
    """Return the model's name and, for a dataclass, each field other than arrays of data."""
    if model is None:
        return {}
    if not is_dataclass(model):
        return {"model": format_setting(model)}
    values = {field.name: getattr(model, field.name) for field in fields(model) if field.repr}
    settings = {
        name: format_setting(value)
        for name, value in values.items()
        if not isinstance(value, np.ndarray | pd.DataFrame)
    }
    return {"model": type(model).__name__} | settings
