"""Dates, timestamps and durations as text: ISO 8601, and dates as people write them."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

import numpy as np

from kdstore.columns.times import offset_text, zone_called
from kdstore.support.arrays import Array

# Compiled on first use, as every program imports this.
_CLOCK = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<part>\d{1,9}))?)?"
    r"(?: ?(?P<half>[AP])M)? ?(?P<offset>Z|UTC|GMT|[-+]\d\d(?::[0-5]\d:[0-5]\d|:?[0-5]\d)?)?)?"
)
_EITHER_WAY = r"(?P<first>\d\d?)(?P<gap>[-/.]) ?(?P<next>\d\d?)(?P=gap) ?(?P<year>\d{4})"
_DAY, _WEEKDAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_MOMENTS = [
    f"(?ai){day}{_CLOCK}"
    for day in (
        r"(?P<year>\d{4})(?P<gap>[-/.])(?P<month>\d\d?)(?P=gap)(?P<day>\d\d?)",
        _EITHER_WAY,
        rf"{_WEEKDAY}{_DAY}\.?[-/ ]?(?P<month>[a-z]{{3,9}})\.?,?[-/ ]?(?P<year>\d{{4}})",
        rf"{_WEEKDAY}(?P<month>[a-z]{{3,9}})\.?[-/ ]{_DAY},?[-/ ](?P<year>\d{{4}})",
    )
]
_MONTHS = "january february march april may june july august september october november december"
_DURATION = (
    r"(?a)(-)?P(?=\d|T\d)(?:(\d{1,14})D)?(?:T(?=\d)(?:(\d{1,15})H)?(?:(\d{1,17})M)?"
    r"(?:(\d{1,19})(?:\.(\d{1,9}))?S)?)?"
)
SECOND = 10**9
_NANOSECONDS = {"D": 86_400 * SECOND, "s": SECOND, "ms": 10**6, "us": 1000, "ns": 1}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Within Python's years, whatever the offset.
_ZONED_SECONDS = (-62_135_000_000, 253_402_000_000)


DATE_ORDERS = {"dmy": "day", "mdy": "month"}  # and what comes first in each
EITHER_ORDER = "its day and month could be either way round"


def tick_of(dtype: Any) -> int:
    """Return the length of a time type's unit, in nanoseconds."""
    return _NANOSECONDS[np.datetime_data(dtype)[0]]


def moment_in(text: str, order: str | None = None) -> tuple[int, bool]:
    """Read a time as nanoseconds from 1970, and say if it has an offset, so that they are UTC's.

    A date such as 01/02/2019 needs an `order`, which is one of DATE_ORDERS.
    """
    for pattern in _MOMENTS:
        if match := re.fullmatch(pattern, text):
            break
    else:
        raise ValueError(
            "it is not written as 2024-05-31, 31/05/2024, 31 May 2024 or 2024-05-31T18:30:00+02:00"
        )
    hour, minute, second = (int(x or 0) for x in match.group("hour", "minute", "second"))
    if match["half"]:
        if not 1 <= hour <= 12:
            raise ValueError("with AM or PM, the hour must be from 1 to 12")
        hour = hour % 12 + 12 * (match["half"] in "Pp")
    offset = match["offset"]
    zone = zone_called(offset) if offset and offset[0] in "+-" else UTC
    whole = datetime(
        int(match["year"]), *_month_and_day(match, order), hour, minute, second, 0, zone
    )
    seconds = (whole - _EPOCH) // timedelta(seconds=1)
    return seconds * SECOND + int((match["part"] or "").ljust(9, "0")), bool(offset)


def _month_and_day(match: re.Match[str], order: str | None) -> tuple[int, int]:
    if "first" in match.re.groupindex:
        first, second = int(match["first"]), int(match["next"])
        if order is None and first != second and max(first, second) <= 12:
            raise ValueError(EITHER_ORDER)
        is_day_first = order == "dmy" if order else first > 12
        month, day = (second, first) if is_day_first else (first, second)
        if order and day <= 12 < month:
            raise ValueError(f"the column's dates have the {DATE_ORDERS[order]} first")
        return month, day
    if (name := match["month"].lower()).isdecimal():
        return int(name), int(match["day"])
    for month, full in enumerate(_MONTHS.split(), 1):
        if full.startswith(name):
            return month, int(match["day"])
    raise ValueError(f"{match['month']!r} is not a month in English")


def date_order_in(cells: Iterable[Any]) -> str | None:
    """Return the order of the first date that fits only one.

    It is EITHER_ORDER if the dates that need an order all fit both, and None if none needs one.
    """
    found, starts_so = None, re.compile(rf"\s*{_EITHER_WAY}").match
    for cell in cells:
        if isinstance(cell, str) and (match := starts_so(cell)):
            try:
                moment_in(cell.strip())
            except ValueError as error:
                found = EITHER_ORDER if str(error) == EITHER_ORDER else found
                continue
            if (first := int(match["first"])) != int(match["next"]):
                return "dmy" if first > 12 else "mdy"
    return found


def duration_in(text: str) -> int:
    """Read an ISO 8601 duration as nanoseconds."""
    if not (match := re.fullmatch(_DURATION, text)):
        raise ValueError("it is not written as PT90S or P1DT12H")
    days, hours, minutes, seconds = (int(x or 0) for x in match.groups()[1:5])
    whole = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return (-1 if match[1] else 1) * (whole * SECOND + int((match[6] or "").ljust(9, "0")))


def from_wall_clock(nanoseconds: int, zone: str) -> int:
    """Convert the time that a zone's clocks show to UTC."""
    wall = (_EPOCH + timedelta(seconds=nanoseconds // SECOND)).replace(tzinfo=zone_called(zone))
    offset = wall.utcoffset()
    if offset is None or offset != wall.replace(fold=1).utcoffset():
        raise ValueError(f"the clocks of {zone} show it twice or never; give it an offset")
    return nanoseconds - offset // timedelta(seconds=1) * SECOND


def time_texts(values: Array, zone: str | None) -> list[str | None]:
    """Write times in ISO 8601. A whole second has no fraction; any other has its unit's digits."""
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
