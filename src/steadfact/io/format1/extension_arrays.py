"""Timestamps and pandas extension arrays in format 1.

Format 1 stored an extension array as its items and `str(dtype)`. pandas cannot parse that text for most time
zones, or for Arrow types with parameters.
"""

import datetime as dt
import re
from ast import literal_eval
from collections.abc import Sequence
from contextlib import suppress

import dateutil.tz
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray

from steadfact.io.codecs.time_zones import decode_time_zone, parse_dateutil_key

_ARROW_SUFFIX = "[pyarrow]"


def create_timestamp(iso_text: str, zone_key: str | None) -> pd.Timestamp:
    """Create a timestamp. Without `zone_key`, it keeps the UTC offset in `iso_text`, if there is one."""
    timestamp = pd.Timestamp(iso_text)
    return timestamp if zone_key is None else timestamp.tz_convert(zone_key)


def create_extension_array(items: list, dtype_name: str) -> ExtensionArray:
    """Create the array. If `dtype_name` cannot be parsed, the items determine the dtype."""
    if dtype_name.endswith(_ARROW_SUFFIX):
        return _create_arrow_array(items, dtype_name.removesuffix(_ARROW_SUFFIX))
    if dtype_name.startswith("interval[datetime64"):
        return _create_time_interval_array(items, dtype_name)
    if dtype_name.startswith("datetime64"):
        return _create_datetime_array(items, dtype_name)
    if match := re.fullmatch(r"Sparse\[(\w+), (-?[\d.]+)\]", dtype_name):
        return pd.arrays.SparseArray(items, dtype=pd.SparseDtype(match[1], literal_eval(match[2])))
    with suppress(TypeError):
        return pd.Series(items, dtype=dtype_name).array
    return pd.array(items)


def _parse_time_zone(zone_text: str, timestamps: Sequence[object]) -> dt.tzinfo | str | None:
    """Return the time zone whose `str` is `zone_text`, or else the first timestamp's fixed offset."""
    if zone_text == "UTC":
        return dt.UTC
    if zone_text == "tzutc()":
        return dateutil.tz.tzutc()
    if zone_text == "tzlocal()":
        return dateutil.tz.tzlocal()
    if zone_text.startswith("tzoffset("):
        return dateutil.tz.tzoffset(*literal_eval(zone_text.removeprefix("tzoffset")))
    with suppress(LookupError, ValueError):
        if zone_text.startswith("tzfile("):
            return decode_time_zone({"kind": "dateutil", "key": parse_dateutil_key(zone_text)})
        return decode_time_zone({"kind": "iana", "key": zone_text})
    return next((item.tzinfo for item in timestamps if isinstance(item, pd.Timestamp)), dt.UTC)


def _create_datetime_array(items: list, dtype_name: str) -> ExtensionArray:
    unit, _, zone_text = dtype_name.removeprefix("datetime64[").removesuffix("]").partition(", ")
    if not zone_text:
        return pd.DatetimeIndex(items, dtype=dtype_name).array
    utc_index = pd.DatetimeIndex(items, dtype=f"datetime64[{unit}, UTC]")
    return utc_index.tz_convert(_parse_time_zone(zone_text, items)).array


def _create_time_interval_array(items: list, dtype_name: str) -> ExtensionArray:
    subtype_name, _, closed = dtype_name.removeprefix("interval[").removesuffix("]").rpartition(", ")
    # A missing interval is NaN, which has no bounds.
    left = _create_datetime_array([getattr(item, "left", pd.NaT) for item in items], subtype_name)
    right = _create_datetime_array([getattr(item, "right", pd.NaT) for item in items], subtype_name)
    return pd.arrays.IntervalArray.from_arrays(left, right, closed=closed)  # type: ignore[arg-type]


def _parse_arrow_type(type_name: str) -> pa.DataType | None:
    if match := re.fullmatch(r"(decimal(?:32|64|128|256))\((\d+), (-?\d+)\)", type_name):
        return getattr(pa, match[1])(int(match[2]), int(match[3]))
    if match := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", type_name):
        return pa.timestamp(match[1], match[2])
    if match := re.fullmatch(r"fixed_size_binary\[(\d+)\]", type_name):
        return pa.binary(int(match[1]))
    with suppress(ValueError):
        return pa.type_for_alias(type_name)
    return None


def _create_arrow_array(items: list, type_name: str) -> ExtensionArray:
    values = [None if item is pd.NA else item for item in items]
    match = re.fullmatch(r"dictionary<values=(.+), indices=(\w+), ordered=([01])>", type_name)
    if match is None:
        return pd.arrays.ArrowExtensionArray(pa.array(values, _parse_arrow_type(type_name)))
    encoded = pa.array(values, _parse_arrow_type(match[1])).dictionary_encode()
    indices = encoded.indices.cast(match[2])
    array = pa.DictionaryArray.from_arrays(indices, encoded.dictionary, ordered=match[3] == "1")
    return pd.arrays.ArrowExtensionArray(array)
