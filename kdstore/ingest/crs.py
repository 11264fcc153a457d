"""Coordinate reference systems, kept as WKT and compared by pyproj."""

import json
import re
from functools import lru_cache
from typing import Any, NamedTuple

from kdstore.support.extras import needs
from kdstore.support.unit_names import unit_of_size

_ELLIPSOIDAL = "ellipsoidal"  # the heights of a 3-D system that is not compound
_CLAUSE = re.compile(r'(?:\w*DATUM|ENSEMBLE|METHOD|PARAMETER)\["[^"]*"(?:,[-\d.]+)?')


class _Parts(NamedTuple):
    """What a system says. Only the first is always said."""

    horizontal: Any
    anchor: Any  # its TOWGS84 parameters, or the datum of a local system
    vertical: Any


def name_of(crs: str) -> str:
    """Return a system's name and code, for messages. This does not need pyproj."""
    name = re.search(r'"([^"]*)"', crs)
    code = re.search(r'ID\["(\w+)",\s*"?(\w+)"?\]\]$', crs)
    return f"{name[1] if name else crs:.120}" + (f" ({code[1]}:{code[2]})" if code else "")


def distinct_names(first: str, second: str) -> tuple[str, str]:
    """Name two systems. If their names are the same, add the first clause in which they differ."""
    ours, theirs = name_of(first), name_of(second)
    for one, other in zip(_CLAUSE.findall(first), _CLAUSE.findall(second), strict=False):
        if ours == theirs and one != other:
            return f"{ours} with {one}]", f"{theirs} with {other}]"
    return ours, theirs


@lru_cache(64)
def parsed(crs: str) -> Any:
    """Return pyproj's object for a system in any form that it reads."""
    with needs("geo"):
        import pyproj
    try:
        return pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError as error:
        raise ValueError(f"the coordinate system {crs!r:.80} is not understood") from error


def as_wkt(crs: Any) -> str:
    """Return the WKT of a system that is given as a code, as text or as pyproj's object."""
    if isinstance(crs, tuple):
        crs = ":".join(map(str, crs))
    elif isinstance(crs, dict):
        crs = json.dumps(crs)
    return str(parsed(crs.to_wkt() if hasattr(crs, "to_wkt") else str(crs)).to_wkt())


def local_system(name: str, datum: str | None = None) -> str:
    """Make a system that agrees only with one of the same name, on no other datum."""
    title, remark = (f"{datum}, {name}", f',REMARK["{datum}"]') if datum else (name, "")
    axes = 'AXIS["x",east],AXIS["y",north],LENGTHUNIT["metre",1]'
    return f'ENGCRS["{title}",EDATUM["{name}"],CS[Cartesian,2],{axes}{remark}]'


def compound(horizontal: Any, vertical: Any) -> str:
    """Join two of pyproj's systems into one with heights."""
    name = f"{horizontal.name} + {vertical.name}"
    return as_wkt(f'COMPOUNDCRS["{name}",{horizontal.to_wkt()},{vertical.to_wkt()}]')


@lru_cache(64)
def is_geographic(crs: str | None) -> bool:
    """Return whether x and y are angles. pyproj does not count a planet's centric latitudes."""
    return bool(crs and (parsed(crs).is_geographic or "CS[spherical," in crs))


@lru_cache(64)
def axis_units(crs: str) -> tuple[str, ...]:
    """Return the units of x and y, and of z if the system has heights.

    They are known by their sizes, since every program has its own name for a survey foot.
    """
    angles = 2 * is_geographic(crs)
    return tuple(
        unit_of_size(axis.unit_conversion_factor, "rad" if place < angles else "m")
        for place, axis in enumerate(parsed(crs).axis_info)
    )


@lru_cache(64)
def agree(first: str | None, second: str | None) -> bool:
    """Return whether points in two systems can be mixed.

    What either leaves unsaid, such as its heights or all of it, agrees with anything.
    """
    if first is None or second is None or first == second:
        return True
    ours, theirs = _parts(first), _parts(second)
    return (
        _is_same_map(ours.horizontal, theirs.horizontal)
        and (ours.anchor is None or theirs.anchor is None or ours.anchor == theirs.anchor)
        and _heights_agree(ours.vertical, theirs.vertical)
    )


@lru_cache(64)
def combined(first: str | None, second: str | None) -> str | None:
    """Return a system that says all that either of two that agree does; the first, if it does."""
    if first is None or second is None or first == second:
        return first or second
    ours, theirs = _parts(first), _parts(second)
    anchored = second if ours.anchor is None and theirs.anchor is not None else first
    with_heights = second if ours.vertical is None and theirs.vertical is not None else first
    if anchored == with_heights or ours.anchor == theirs.anchor:
        return with_heights
    if (vertical := _parts(with_heights).vertical) is None:
        return anchored
    whole = parsed(anchored)
    horizontal = (whole.sub_crs_list or [whole])[0]
    if vertical is _ELLIPSOIDAL:
        return as_wkt(horizontal.to_3d())
    return compound(horizontal, vertical) if _parts(anchored).vertical is None else anchored


@lru_cache(64)
def _parts(crs: str) -> _Parts:
    shifts = []

    def unbound(system: Any) -> Any:
        if not system.is_bound:
            return system
        if shift := system.coordinate_operation.towgs84:
            shifts.append([round(x, 3) for x in (*shift, 0, 0, 0, 0)[:7]])
        return system.source_crs

    whole = unbound(parsed(crs))
    horizontal, *others = map(unbound, whole.sub_crs_list or [whole])
    vertical = next((x for x in others if x.is_vertical), None)
    if vertical is None and len(horizontal.axis_info) == 3:
        vertical = _ELLIPSOIDAL
    elif vertical is not None and _datum_name(vertical) == "unknown":
        vertical = None
    anchor = horizontal.remarks if horizontal.is_engineering else next(iter(shifts), None)
    return _Parts(_easting_first(horizontal.to_2d()), anchor or None, vertical)


def _easting_first(system: Any) -> Any:
    """Put a map's axes in the order that files hold them. pyproj ignores order only in degrees."""
    if not system.is_projected or not (
        system.axis_info[0].name.lower() == "northing" or system.axis_info[1].direction == "east"
    ):
        return system
    definition = system.to_json_dict()
    definition["coordinate_system"]["axis"].reverse()
    return parsed(json.dumps(definition))


def _is_same_map(ours: Any, theirs: Any) -> bool:
    if ours.equals(theirs, ignore_axis_order=True):
        return True
    # WKT1 often leaves out the axes, which are then read as east and north even in Krovak.
    claim = _claimed_code(ours)
    return (claim is not None and claim == _claimed_code(theirs)) or _have_one_code(ours, theirs)


def _claimed_code(system: Any) -> tuple[Any, ...] | None:
    """Return the code that a map gives itself, with what would show that it had been edited."""
    code = system.to_json_dict().get("id")
    if not (code and system.is_projected):
        return None
    sizes = [x.value * x.unit_conversion_factor for x in system.coordinate_operation.params]
    sizes += [system.axis_info[0].unit_conversion_factor, system.ellipsoid.semi_major_metre]
    return code, _datum_name(system.geodetic_crs), [f"{x:.9g}" for x in sizes]


def _heights_agree(ours: Any, theirs: Any) -> bool:
    """Compare heights by their datum and direction alone, since their units are converted."""
    if ours is None or theirs is None:
        return True
    if ours is _ELLIPSOIDAL or theirs is _ELLIPSOIDAL:
        return ours is theirs
    is_same_way = ours.axis_info[0].direction == theirs.axis_info[0].direction
    return is_same_way and (
        _datum_name(ours) == _datum_name(theirs) or _have_one_code(ours, theirs)
    )


def _datum_name(system: Any) -> str:
    """Return the name of a system's datum or ensemble of datums, as WKT1 too would have it."""
    definition = system.to_json_dict()
    name = (definition.get("datum") or definition.get("datum_ensemble") or definition)["name"]
    return re.sub(r"[\W_]|ensemble$", "", name.lower())


def _have_one_code(ours: Any, theirs: Any) -> bool:
    """Look two systems up, since only the registry may show that two spellings are one system."""
    code = ours.to_authority()
    return code is not None and code == theirs.to_authority()
