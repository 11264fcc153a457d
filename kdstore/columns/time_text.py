"""Dates, timestamps and durations as ISO 8601 writes them."""

import re
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

import numpy as np

from kdstore.columns.times import offset_text, zone_called
from kdstore.support.arrays import Array

# Compiled on first use, as every program imports this.
_MOMENT = (
    r"(?a)(\d{4}-\d\d-\d\d)(?:[Tt ](\d\d:\d\d(?::\d\d)?)(?:(?<=:\d\d:\d\d)[.,](\d{1,9}))?"
    r" ?([Zz]|UTC|[-+]\d\d(?::?\d\d)?)?)?"
)
_DURATION = (
    r"(?a)(-)?P(?=\d|T\d)(?:(\d{1,14})D)?(?:T(?=\d)(?:(\d{1,15})H)?(?:(\d{1,17})M)?"
    r"(?:(\d{1,19})(?:\.(\d{1,9}))?S)?)?"
)
SECOND = 10**9
_NANOSECONDS = {"D": 86_400 * SECOND, "s": SECOND, "ms": 10**6, "us": 1000, "ns": 1}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Within Python's years, whatever the offset.
_ZONED_SECONDS = (-62_135_000_000, 253_402_000_000)


def tick_of(dtype: Any) -> int:
    """In nanoseconds."""
    return _NANOSECONDS[np.datetime_data(dtype)[0]]


def moment_in(text: str) -> tuple[int, bool]:
    """Nanoseconds from 1970, and whether it has an offset, in which case they are UTC's."""
    if not (match := re.fullmatch(_MOMENT, text)):
        raise ValueError("it is not written as 2024-05-31 or 2024-05-31T18:30:00+02:00")
    day, time, fraction, offset = match.groups()
    zone = zone_called(offset.upper()) if offset else UTC
    whole = datetime.fromisoformat(f"{day}T{time or '00:00'}").replace(tzinfo=zone)
    seconds = (whole - _EPOCH) // timedelta(seconds=1)
    return seconds * SECOND + int((fraction or "").ljust(9, "0")), bool(offset)


def duration_in(text: str) -> int:
    """In nanoseconds."""
    if not (match := re.fullmatch(_DURATION, text)):
        raise ValueError("it is not written as PT90S or P1DT12H")
    days, hours, minutes, seconds = (int(x or 0) for x in match.groups()[1:5])
    whole = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return (-1 if match[1] else 1) * (whole * SECOND + int((match[6] or "").ljust(9, "0")))


def from_wall_clock(nanoseconds: int, zone: str) -> int:
    """To UTC's."""
    wall = (_EPOCH + timedelta(seconds=nanoseconds // SECOND)).replace(tzinfo=zone_called(zone))
    offset = wall.utcoffset()
    if offset is None or offset != wall.replace(fold=1).utcoffset():
        raise ValueError(f"the clocks of {zone} show it twice or never; give it an offset")
    return nanoseconds - offset // timedelta(seconds=1) * SECOND


def time_texts(values: Array, zone: str | None) -> list[str | None]:
    """A whole second has no fraction, and any other has all its unit's digits."""
    tick, missing = tick_of(values.dtype), np.isnat(values)
    ticks = np.where(missing, 0, values.view(np.int64))
    if tick > SECOND:
        texts = np.datetime_as_string(values).tolist()
    elif values.dtype.kind == "m":
        seconds, fractions = np.divmod(np.abs(ticks), SECOND // tick)
        parts = zip(ticks.tolist(), seconds.tolist(), _fractions(fractions, tick), strict=True)
        texts = [f"{'-' * (x < 0)}PT{whole}{fraction}S" for x, whole, fraction in parts]
    else:
        seconds, fractions = np.divmod(ticks, SECOND // tick)
        offsets, endings = _offsets(seconds, zone)
        clocks = np.datetime_as_string((seconds + offsets).view("M8[s]")).tolist()
        texts = list(map("".join, zip(clocks, _fractions(fractions, tick), endings, strict=True)))
    for place in np.flatnonzero(missing).tolist():
        texts[place] = None
    return list(texts)


def _fractions(ticks: Array, tick: int) -> list[str]:
    digits = len(str(SECOND // tick)) - 1
    return [f".{x:0{digits}}" if x else "" for x in ticks.tolist()]


def _offsets(seconds: Array, zone: str | None) -> tuple[Any, list[str]]:
    if zone is None:
        return 0, [""] * len(seconds)
    rules, spelled = zone_called(zone), cache(offset_text)
    if (fixed := rules.utcoffset(None)) is not None:
        return int(fixed.total_seconds()), [offset_text(fixed)] * len(seconds)
    offsets = [
        (_EPOCH + timedelta(seconds=x)).astimezone(rules).utcoffset() or timedelta()
        for x in np.clip(seconds, *_ZONED_SECONDS).tolist()
    ]
    return np.array(offsets, "m8[s]").view(np.int64), list(map(spelled, offsets))
