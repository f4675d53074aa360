"""Codecs for the scalars that JSON lacks and that pandas allows as labels."""

import datetime as dt
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath
from uuid import UUID

import numpy as np
import pandas as pd

from steadfact.io.codecs.base import Codec, is_equal_scalar
from steadfact.io.codecs.time_zones import decode_time_zone, encode_time_zone
from steadfact.results.state import State


def _encode_text(value: object) -> State:
    return {"value": str(value)}


def _encode_numpy_scalar(value: np.generic) -> State:
    item = value.view(np.int64).item() if value.dtype.kind in "mM" else value.item()
    if isinstance(item, np.generic):
        raise ValueError("it has more precision than a Python number")
    return {"dtype": value.dtype.name if value.dtype.kind in "biufcmM" else value.dtype.str, "value": item}


def _decode_numpy_scalar(state: State) -> object:
    dtype = np.dtype(state["dtype"])
    if dtype.kind in "mM":
        return np.int64(state["value"]).view(dtype)
    return np.array(state["value"], dtype)[()]


def _encode_timestamp(value: pd.Timestamp) -> State:
    return {"utc": value.to_datetime64(), "time_zone": encode_time_zone(value.tzinfo)}


def _decode_timestamp(state: State) -> pd.Timestamp:
    utc_time: np.datetime64 = state["utc"]
    timestamp = pd.Timestamp(utc_time)
    zone = decode_time_zone(state["time_zone"])
    return timestamp if zone is None else timestamp.tz_localize("UTC").tz_convert(zone)


def _encode_local_time(value: dt.datetime | dt.time) -> State:
    return {
        "value": value.replace(tzinfo=None).isoformat(),
        "fold": value.fold,
        "time_zone": encode_time_zone(value.tzinfo),
    }


def _decode_local_time(time_class: type[dt.datetime | dt.time], state: State) -> dt.datetime | dt.time:
    naive_time = time_class.fromisoformat(state["value"])
    return naive_time.replace(tzinfo=decode_time_zone(state["time_zone"]), fold=state["fold"])


def _is_equal_time(original: dt.datetime | dt.time, restored: dt.datetime | dt.time) -> bool:
    return is_equal_scalar(original, restored) and original.utcoffset() == restored.utcoffset()


def _decode_ufunc(state: State) -> np.ufunc:
    ufunc = vars(np)[state["name"]]
    if not isinstance(ufunc, np.ufunc):
        raise ValueError(f"numpy.{state['name']} is not a ufunc.")
    return ufunc


#: Only for the ufuncs in NumPy's own namespace. Others, such as SciPy's, are saved by name.
UFUNC_CODEC = Codec("ufunc", np.ufunc, lambda value: {"name": value.__name__}, _decode_ufunc)

#: The first match is used, so a subclass precedes its base class.
SCALAR_CODECS = (
    Codec("numpy_scalar", np.generic, _encode_numpy_scalar, _decode_numpy_scalar),
    Codec("float", float, lambda value: {"value": str(float(value))}, lambda state: float(state["value"])),
    Codec("complex", complex, _encode_text, lambda state: complex(state["value"])),
    Codec("decimal", Decimal, _encode_text, lambda state: Decimal(state["value"])),
    Codec("fraction", Fraction, _encode_text, lambda state: Fraction(state["value"])),
    Codec("uuid", UUID, _encode_text, lambda state: UUID(state["value"])),
    Codec("path", PurePath, _encode_text, lambda state: Path(state["value"])),
    Codec("bytes", bytes, lambda value: {"hex": value.hex()}, lambda state: bytes.fromhex(state["hex"])),
    Codec(
        "range",
        range,
        lambda value: {"start": value.start, "stop": value.stop, "step": value.step},
        lambda state: range(state["start"], state["stop"], state["step"]),
    ),
    Codec("na", type(pd.NA), lambda _: {}, lambda _: pd.NA),
    Codec("nat", type(pd.NaT), lambda _: {}, lambda _: pd.NaT),
    Codec("timestamp", pd.Timestamp, _encode_timestamp, _decode_timestamp, _is_equal_time),
    Codec(
        "datetime",
        dt.datetime,
        _encode_local_time,
        lambda state: _decode_local_time(dt.datetime, state),
        _is_equal_time,
    ),
    Codec(
        "time", dt.time, _encode_local_time, lambda state: _decode_local_time(dt.time, state), _is_equal_time
    ),
    Codec("date", dt.date, _encode_text, lambda state: dt.date.fromisoformat(state["value"])),
    Codec(
        "pandas_timedelta",
        pd.Timedelta,
        lambda value: {"value": value.to_timedelta64()},
        lambda state: pd.Timedelta(state["value"]),
    ),
    Codec(
        "timedelta",
        dt.timedelta,
        lambda value: {"days": value.days, "seconds": value.seconds, "microseconds": value.microseconds},
        lambda state: dt.timedelta(**state),
    ),
    Codec(
        "period",
        pd.Period,
        lambda value: {"ordinal": value.ordinal, "frequency": value.freqstr},
        lambda state: pd.Period(ordinal=state["ordinal"], freq=state["frequency"]),
    ),
    Codec(
        "interval",
        pd.Interval,
        lambda value: {"left": value.left, "right": value.right, "closed": value.closed},
        lambda state: pd.Interval(**state),
    ),
)
