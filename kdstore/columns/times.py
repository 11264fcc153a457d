"""Dates, timestamps and durations of any library, as numpy's; and the zones that numpy lacks."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from typing import Any

import numpy as np

from kdstore.columns.values import Values
from kdstore.format.column_types import TIME_UNITS, ColumnType
from kdstore.support.arrays import Array, is_missing_type

MOMENTS, DURATIONS = (date, np.datetime64), (timedelta, np.timedelta64)

_MOST_DAYS = 2**31 - 1  # as in Arrow
_MOST_MICROSECONDS = timedelta(microseconds=2**63 - 1)

_OFFSET = re.compile(r"([-+])(\d\d):?([0-5]\d)?(?::([0-5]\d))?")


def in_stored_unit(name: str, values: Array) -> Array:
    """Convert times to a unit that can be stored. Coarser ones become days or seconds, exactly."""
    kind, (unit, _) = values.dtype.kind, np.datetime_data(values.dtype)
    if kind == "M" and unit in ("Y", "M", "W", "D"):
        unit = "D"
    elif unit in ("W", "D", "h", "m") or (unit == "generic" and np.isnat(values).all()):
        unit = "s"
    elif unit not in TIME_UNITS:
        raise TypeError(f"column {name!r} is {values.dtype}; convert it to s, ms, us or ns")
    stored = values.astype(f"{kind}8[{unit}]", copy=False)
    if unit == "D" and (np.abs(stored.view(np.int64)) > _MOST_DAYS).any():  # NaT's is negative
        raise ValueError(f"column {name!r} has a date more than five million years away")
    return stored


def time_of(item: Any) -> Any:
    """Convert a moment or a duration to numpy's type, in UTC if it has a zone."""
    if hasattr(item, "asm8"):  # pandas's, which may have nanoseconds
        return item.asm8
    if isinstance(item, timedelta) and abs(item) > _MOST_MICROSECONDS:  # numpy would wrap it round
        return np.timedelta64(item.days * 86_400 + item.seconds, "s")
    if isinstance(item, DURATIONS):
        return np.timedelta64(item)
    if isinstance(item, datetime) and (offset := item.utcoffset()) is not None:
        return np.datetime64(item.replace(tzinfo=None)) - np.timedelta64(offset)
    return np.datetime64(item)


def times_of(name: str, items: Sequence[Any]) -> Values:
    """Convert objects that are all moments or all durations, in the finest unit of any."""
    places = [i for i, x in enumerate(items) if not is_missing_type(type(x)) and x == x]
    zones = {id(x): x for x in (getattr(items[i], "tzinfo", None) for i in places)}
    names = {zone_name(name, zone) for zone in zones.values()}
    if None in names and len(names) > 1:
        raise ValueError(f"column {name!r} has times with a zone, and times without")
    # With no value at all, a NaT still tells whether they are moments.
    own = [time_of(items[i]) for i in places] or [
        time_of(next(x for x in items if isinstance(x, MOMENTS + DURATIONS)))
    ]
    present = np.array(own)
    if any(x.dtype != present.dtype and present[i].astype(x.dtype) != x for i, x in enumerate(own)):
        raise ValueError(f"column {name!r} has times too far apart for {present.dtype}")
    values = np.full(len(items), "NaT", present.dtype)
    values[places] = present[: len(places)]
    values = in_stored_unit(name, values)
    zone = "UTC" if len(names) > 1 else next(iter(names), None)
    return Values.of_array(values, ColumnType(values.dtype.name, zone=zone))


def zone_name(name: str, zone: Any) -> str | None:
    """Name a zone as Arrow does: by the zone database, or as an offset such as +05:30."""
    if zone is None or isinstance(zone, str):
        return zone
    # zoneinfo, pytz and dateutil each keep the name elsewhere.
    file = str(getattr(zone, "_filename", "")).rpartition("zoneinfo/")[2].lstrip("/")
    if known := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(known)
    if (offset := zone.utcoffset(None)) is not None and not offset % timedelta(minutes=1):
        return offset_text(offset) if offset else "UTC"
    if file and not file.endswith("localtime"):
        return file
    raise ValueError(f"column {name!r} is in the zone {zone!r:.80}, which has no name; convert it")


def offset_text(offset: timedelta) -> str:
    """Write an offset from UTC as +05:30, with seconds if it has any."""
    return datetime(2000, 1, 1, tzinfo=timezone(offset)).isoformat()[19:]


def zone_called(name: str) -> tzinfo:
    """Return the zone that a name in the zone database, or an offset, stands for."""
    if name in ("UTC", "Z"):
        return UTC
    if match := _OFFSET.fullmatch(name):
        hours, minutes, seconds = map(int, match.groups("0")[1:])
        offset = timedelta(hours=hours, minutes=minutes, seconds=seconds)
        return timezone(-offset if match[1] == "-" else offset)
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except zoneinfo.ZoneInfoNotFoundError:
        raise ValueError(f"the time zone {name!r} is unknown here: pip install tzdata") from None
