"""Coordinate reference systems, kept as WKT and compared by pyproj."""

import re
from functools import lru_cache
from typing import Any

from kdstore.support.extras import needs


def name_of(crs: str) -> str:
    name = re.search(r'"([^"]*)"', crs)
    code = re.search(r'ID\["(\w+)",\s*"?(\w+)"?\]\]$', crs)
    return f"{name[1] if name else crs:.120}" + (f" ({code[1]}:{code[2]})" if code else "")


@lru_cache(64)
def parsed(crs: str) -> Any:
    with needs("geo"):
        import pyproj
    try:
        return pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError as error:
        raise ValueError(f"the coordinate system {crs!r:.80} is not understood") from error


def as_wkt(crs: Any) -> str:
    """Return a system that is given as a code, as text or as pyproj's."""
    return str(parsed(crs.to_wkt() if hasattr(crs, "to_wkt") else str(crs)).to_wkt())


def local_system(name: str) -> str:
    """One that agrees only with another of its name."""
    axes = 'AXIS["x",east],AXIS["y",north],LENGTHUNIT["metre",1]'
    return f'ENGCRS["{name}",EDATUM["{name}"],CS[Cartesian,2],{axes}]'


def is_geographic(crs: str) -> bool:
    return bool(parsed(crs).is_geographic)


def axis_units(crs: str) -> list[str]:
    """Of x and y, and of z if the system has heights."""
    return [axis.unit_name for axis in parsed(crs).axis_info]


@lru_cache(64)
def agree(first: str | None, second: str | None) -> bool:
    """What either leaves unsaid, such as its heights or all of it, agrees with anything."""
    if first is None or second is None or first == second:
        return True
    for ours, theirs in zip(_parts(first), _parts(second), strict=False):
        # One system has many spellings, which only its code in a registry may show to be the same.
        if not ours.equals(theirs, ignore_axis_order=True):
            code = ours.to_authority()
            if code is None or code != theirs.to_authority():
                return False
    return True


def _parts(crs: str) -> list[Any]:
    """The horizontal system, and any vertical one."""
    whole = parsed(crs)
    parts = [x.source_crs if x.is_bound else x for x in whole.sub_crs_list or [whole]]
    return [parts[0].to_2d(), *parts[1:]]
