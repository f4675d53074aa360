"""Time zones and frequencies as plain values."""

import datetime as dt
from contextlib import suppress
from zoneinfo import ZoneInfo

import dateutil.tz
import pandas as pd
from pandas.tseries.frequencies import to_offset

from steadfact.results.state import State


def encode_time_zone(zone: dt.tzinfo | None) -> State | None:
    match zone:
        case None:
            return None
        case dateutil.tz.tzutc():
            return {"kind": "dateutil_utc"}
        case dateutil.tz.tzlocal():
            return {"kind": "dateutil_local"}
        case dateutil.tz.tzoffset():
            return {"kind": "dateutil_offset", "offset": zone.utcoffset(None), "name": zone.tzname(None)}
        case dateutil.tz.tzfile():
            # Only the repr exposes the file name.
            return {"kind": "dateutil", "key": parse_dateutil_key(repr(zone))}
        case dt.timezone():
            offset = zone.utcoffset(None)
            has_default_name = zone.tzname(None) == dt.timezone(offset).tzname(None)
            return {
                "kind": "offset",
                "offset": offset,
                "name": None if has_default_name else zone.tzname(None),
            }
    # zoneinfo and pytz name the IANA key differently.
    key = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if not isinstance(key, str):
        raise ValueError(f"the time zone {zone!r} has neither an IANA key nor a fixed offset")
    return {"kind": "iana", "key": key}


def decode_time_zone(state: State | None) -> dt.tzinfo | None:
    match state:
        case None:
            return None
        case {"kind": "iana", "key": key}:
            return ZoneInfo(key)
        case {"kind": "offset", "offset": offset, "name": name}:
            return dt.timezone(offset) if name is None else dt.timezone(offset, name)
        case {"kind": "dateutil_utc"}:
            return dateutil.tz.tzutc()
        case {"kind": "dateutil_local"}:
            return dateutil.tz.tzlocal()
        case {"kind": "dateutil_offset", "offset": offset, "name": name}:
            return dateutil.tz.tzoffset(name, offset)
        case {"kind": "dateutil", "key": key}:
            # ZoneInfo rejects a key that is not in the time zone database, which gettz would open as a path.
            return dateutil.tz.gettz(ZoneInfo(key).key)
    raise ValueError(f"Unknown time zone {state}.")


def parse_dateutil_key(zone_repr: str) -> str:
    """Return the IANA key in a repr such as "tzfile('/usr/share/zoneinfo/Europe/Oslo')"."""
    file_name = zone_repr.split("'")[1]
    return file_name.rpartition("zoneinfo/")[2]


def encode_frequency(frequency: pd.offsets.BaseOffset | None) -> State | str | None:
    """Return the frequency's alias, or its class name and arguments if the alias does not determine it."""
    if frequency is None:
        return None
    with suppress(ValueError):
        if to_offset(frequency.freqstr) == frequency:
            return frequency.freqstr
    # The calendar is derived from the weekmask and the holidays.
    arguments = {name: value for name, value in frequency.kwds.items() if name != "calendar"}
    arguments["n"] = frequency.n
    arguments["normalize"] = frequency.normalize  # type: ignore[attr-defined]
    return {"name": type(frequency).__name__, "arguments": arguments}


def decode_frequency(state: State | str | None) -> pd.offsets.BaseOffset | None:
    if not isinstance(state, dict):
        return to_offset(state)
    offset_class = vars(pd.offsets)[state["name"]]
    if not issubclass(offset_class, pd.offsets.BaseOffset):
        raise ValueError(f"{state['name']} is not a pandas offset.")
    return offset_class(**state["arguments"])
