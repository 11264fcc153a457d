"""Angles written in hours or degrees, minutes and seconds."""

import math
import re

from kdstore.format.geometry import Geometry
from kdstore.ingest.names import likely_role

_ANGLE = re.compile(
    r"""(?P<sign>[-+\N{MINUS SIGN}]?)(?P<whole>\d{1,3})
    (?:\ *+(?P<mark>[hd°º])\ *+|:|\ ++)
    (?:(?P<minutes>\d{1,2})(?:\ *+[m'\N{PRIME}]\ *+|:|\ ++)(?P<seconds>\d{1,2}(?:[.,]\d*+)?)
        \ *+(?:[s"\N{DOUBLE PRIME}]|'')?
      |(?P<last_minutes>\d{1,2}(?:[.,]\d*+)?)\ *+[m'\N{PRIME}]?)
    \ *+(?P<side>[NSEW]?)""",
    re.VERBOSE,
)
_DECIMAL = re.compile(r"(?P<size>\d{1,3}(?:\.\d*+)?) *+[°º]? *+(?P<side>[NSEW])")


def is_sexagesimal(text: str) -> bool:
    return bool(_ANGLE.fullmatch(text.strip()))


def counts_hours(geometry: Geometry, axis: int) -> bool:
    """Whether an angle with no letters is in hours: only a right ascension is."""
    galactic = geometry.axes is not None and likely_role(geometry.axes[0]) == "glon"
    return geometry.coords == "radec" and axis == 0 and not galactic


def degrees_in(text: str, *, in_hours: bool, upwards: bool) -> float:
    """Read an angle on an axis that runs north (`upwards`) or east. Anything else gives NaN."""
    match = _ANGLE.fullmatch(text.strip())
    if not match:
        match = _DECIMAL.fullmatch(text.strip())
        if not match or match["side"] not in ("NS" if upwards else "EW"):
            return math.nan
        return float(match["size"]) * (-1 if match["side"] in "SW" else 1)
    whole, side = int(match["whole"]), match["side"]
    minutes = float((match["minutes"] or match["last_minutes"]).replace(",", "."))
    seconds = float((match["seconds"] or "0").replace(",", "."))
    hours = match["mark"] == "h" or (in_hours and not match["mark"])
    # Programs that round each part alone write 60 seconds.
    if minutes >= 60 or seconds > 60 or (hours and (whole > 24 or upwards)):
        return math.nan
    if side and (match["sign"] or side not in ("NS" if upwards else "EW")):
        return math.nan
    size = (whole * 3600 + minutes * 60 + seconds) / (240 if hours else 3600)
    return -size if match["sign"] not in ("", "+") or side in ("S", "W") else size
