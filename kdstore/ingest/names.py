"""Tells from columns' names which are the coordinates, in which order, and in what geometry."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from kdstore.arguments.units import angle_name
from kdstore.format.geometry import Geometry
from kdstore.ingest.crs import is_geographic
from kdstore.support.unit_names import EAST_WORDS, HEIGHT_WORDS, NORTH_WORDS, length_unit_in

_SYNONYMS = {
    "lat": "latitude", "decimallatitude": "latitude",
    "lon": "longitude", "long": "longitude", "lng": "longitude", "decimallongitude": "longitude",
    "rightascension": "ra", "declination": "dec",
}  # fmt: skip

SPHERE_AXES = {
    "latlon": ("latitude", "longitude"),
    "lonlat": ("longitude", "latitude"),
    "radec": ("ra", "dec"),
}
ON_EARTH = {"latlon", "lonlat"}
GALACTIC_AXES = ("glon", "glat")

_UPWARDS, _AROUND = ("latitude", "dec", "glat"), ("longitude", "ra", "glon")
_SKY_WORDS = {"de": "dec", "decl": "dec", "alpha": "ra", "delta": "dec"}
_QUALIFIERS = r"[jb]?\d+|icrs|wgs(?:84)?|mean|dd|deg(?:rees)?|rad(?:ians)?|h(?:ours|rs?)?|[hd]ms"
_QUALIFIED_WORD = re.compile(rf"([a-z]+?)(?:{_QUALIFIERS})?")
_NOT_POSITIONS = {"e", "err", "error", "sig", "sigma", "std", "pm", "d", "delta", "offset", "corr"}
_MAP_WORDS = {"x": {"x", *EAST_WORDS}, "y": {"y", *NORTH_WORDS}}
_LONGEST_NAME = 200  # of those that are looked into


def folded(name: str) -> str:
    return " ".join(name.casefold().split())


@lru_cache(1024)
def role(name: str) -> str:
    """Return the usual name of what a column holds: "Lat (deg)" is "latitude"."""
    name, *unit = re.split(r"[(\[]|[\s_](?=deg(?:rees)?$)", folded(name), maxsplit=1)
    plain = re.sub(r"[\s_]", "", name)
    plain = _SYNONYMS.get(plain, plain)
    in_degrees = not unit or re.search(r"deg|°|^(dd|wgs ?84|j2000|icrs)\b", unit[0])
    # Hours and radians must not pass for degrees.
    return plain if in_degrees or plain in ("x", "y", "z") else f"{plain}({unit[0]}"


@lru_cache(1024)
def likely_role(name: str) -> str:
    """Guess a role more freely than `role`: "stop_lat" is "latitude", and "_RAJ2000" is "ra"."""
    if role(name) in _UPWARDS + _AROUND or len(name) > _LONGEST_NAME:
        return role(name)
    spaced = _spaced(re.split(r"[(\[]", name)[0])
    words = [x for x in re.findall(r"[a-z0-9]+", spaced) if not re.fullmatch(_QUALIFIERS, x)]
    stems = [match[1] if (match := _QUALIFIED_WORD.fullmatch(x)) else x for x in words]
    if not stems or (len(stems) > 1 and _NOT_POSITIONS.intersection(stems)):
        return role(name)
    # Alone, these are as often other angles.
    if stems[-1] in ("alpha", "delta") and not re.search("j2000|icrs", spaced):
        return role(name)
    last = _SYNONYMS.get(stems[-1]) or _SKY_WORDS.get(stems[-1], stems[-1])
    if last in _UPWARDS + _AROUND:
        return last
    leading = stems[0] in ("lat", "latitude", "lon", "lng", "longitude")
    return _SYNONYMS.get(stems[0], stems[0]) if leading else role(name)


def _without_unit(name: str) -> str:
    return folded(name)[0] if length_unit_in(name) else role(name)


def _direction(name: str) -> str:
    found = likely_role(name)
    return "upwards" if found in _UPWARDS else "around" if found in _AROUND else found


def angle_unit_in(name: str) -> str | None:
    """Return the unit in a name such as "RA (hours)" or "DErad"; "?" for an unknown remark."""
    if likely_role(name) not in _UPWARDS + _AROUND:
        return None
    plain, *remark = re.split(r"[(\[]", _spaced(name), maxsplit=1)
    words = re.findall(r"[a-z°:]+", remark[0] if remark else plain)
    stuck = [] if remark else re.findall(r"(?:ra|dec?|lat|lon)(rad|deg)\b", plain)
    words = [x for x in words if remark or x != "grad"]  # which is then a gradient
    found = (angle_name("h" if x == "hh" else x) for x in (*words, *stuck))
    understood = not remark or role(name) in _UPWARDS + _AROUND
    return next(filter(None, found), None if understood else "?")


def _spaced(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", _spaced(name[:_LONGEST_NAME])))


def _systems(names: Sequence[str]) -> set[str]:
    """Return the coordinate systems that the names belong to. No two of these are comparable."""
    kinds = {"ra": "sky", "dec": "sky", "glon": "galactic", "glat": "galactic"}
    kinds |= {"latitude": "earth", "longitude": "earth"}
    return {
        "B1950" if kind == "sky" and stated_system(name) == "B1950" else kind
        for name in names
        if (kind := kinds.get(likely_role(name)))
    }


def stated_system(name: str) -> str | None:
    """Return the sky system that a name states, as "GLON" and "RAJ2000" do and "RA" does not."""
    if likely_role(name) in GALACTIC_AXES:
        return "galactic"
    return "B1950" if "1950" in name else "ICRS" if re.search("2000|icrs", folded(name)) else None


def same_system(axes: Sequence[str] | None, coords: str, names: Sequence[str]) -> bool:
    ours = _systems(axes or ()) or ({"earth"} if coords in ON_EARTH else set())
    return not ours or _systems(names) <= ours


class NameLookup:
    """Finds any number of names among the same columns, each in constant time."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._places: dict[Callable[[str], str], dict[str, list[int]]] = {}

    def places(self, name: str, key: Callable[[str], str]) -> list[int]:
        """Find the columns whose names have the same `key` as this one."""
        if key not in self._places:
            places: dict[str, list[int]] = {}
            for place, own in enumerate(self._names):
                places.setdefault(key(own), []).append(place)
            self._places[key] = places
        return self._places[key].get(key(name), [])

    def matches(self, name: str) -> list[int]:
        """Find the columns that are called `name`, in the strictest sense in which any is."""
        return self.places(name, str) or self.places(name, folded) or self.places(name, role)


def matches(name: str, names: Sequence[str]) -> list[int]:
    return NameLookup(names).matches(name)


def matched_columns(
    axes: Sequence[str] | None, coords: str, names: Sequence[str]
) -> Sequence[int] | None:
    """Find the column for each of an index's axes, if the names settle them all."""
    return _matched_columns(axes and tuple(axes), coords, tuple(names))


@lru_cache(64)  # a server asks the same at each request
def _matched_columns(
    axes: Sequence[str] | None, coords: str, names: Sequence[str]
) -> Sequence[int] | None:
    keys: list[Callable[[str], str]] = [str, folded, role, _without_unit, likely_role]
    trials = [(axes, key) for key in keys] if axes else []
    if coords in SPHERE_AXES:
        trials += [(SPHERE_AXES[coords], key) for key in (role, likely_role, _direction)]
    lookup = NameLookup(names)
    for wanted, key in trials:
        found = [lookup.places(name, key) for name in wanted]
        if all(len(x) == 1 for x in found) and len({x[0] for x in found}) == len(found):
            columns = tuple(x[0] for x in found)
            if key is str or same_system(axes, coords, [names[i] for i in columns]):
                return columns
    return None


def fit_by_position(
    axes: Sequence[str] | None, coords: str, names: Sequence[str], crs: str | None
) -> bool:
    """Return whether no name belongs to another system, or to an axis in another place.

    `crs` tells whether a longitude stands for a map's x.
    """
    for wanted, key in ((axes, _map_role), (SPHERE_AXES.get(coords), _direction)):
        roles = list(map(key, wanted or ()))
        named = set(roles)
        if any(x in named and x != own for x, own in zip(map(key, names), roles, strict=False)):
            return False
    return same_system(axes, coords, names) and not crosses_map_axes(axes or (), names, crs)


def usual_names(coords: str, m: int) -> tuple[str, ...]:
    return SPHERE_AXES.get(coords) or (
        tuple("xyz"[:m]) if m <= 3 else tuple(f"x{i + 1}" for i in range(m))
    )


def axis_names(geometry: Geometry) -> tuple[str, ...]:
    return geometry.axes or usual_names(geometry.coords, geometry.m)


def plain_choices(names: Sequence[str], coords: str | None) -> list[tuple[str, ...]]:
    """Return the sets of plainly named coordinates among these columns that suit `coords`."""
    return _choices(list(map(role, names)), coords)


def likely_choices(names: Sequence[str], coords: str | None) -> list[tuple[str, ...]]:
    """Return pairs such as "stop_lat" and "stop_lon", where no other column could be either."""
    roles = [likely_role(x) if angle_unit_in(x) in (None, "deg") else "" for x in names]
    return [
        tuple(names[roles.index(x)] for x in axes)
        for axes in _choices(roles, coords)
        if all(roles.count(x) == 1 for x in axes)
    ]


def _choices(roles: list[str], coords: str | None) -> list[tuple[str, ...]]:
    earth = "lonlat" if coords == "lonlat" else "latlon"
    sets = {"cartesian": tuple("xyz" if "z" in roles else "xy")}
    sets |= {kind: SPHERE_AXES[kind] for kind in (earth, "radec")}
    present = {kind: axes for kind, axes in sets.items() if set(roles).issuperset(axes)}
    suited = [axes for kind, axes in present.items() if coords in (None, kind)]
    return suited or (list(present.values()) if coords == "cartesian" else [])


def named_coords(names: Sequence[str]) -> str | None:
    """Return the spherical `coords` that has these axes in this order, if any does."""
    roles = tuple(likely_role(x) if angle_unit_in(x) != "?" else x for x in names)
    kinds = [*SPHERE_AXES.items(), ("radec", GALACTIC_AXES)]
    return next((kind for kind, axes in kinds if roles == axes), None)


def hold_a_sphere(names: Sequence[str]) -> bool:
    roles = set(map(likely_role, names))
    return any(roles.issuperset(axes) for axes in (*SPHERE_AXES.values(), GALACTIC_AXES))


def check_order(names: Sequence[str], coords: str | None, taker: str, axes_option: str) -> None:
    """Refuse names that put a sphere's coordinates the wrong way round. X is never a latitude."""
    if not (takes := SPHERE_AXES.get(coords or "")) or len(names) != 2:
        return
    wanted = list(map(_direction, takes))
    upwards = names[wanted.index("upwards")]
    if _map_role(upwards) == "x" or list(map(_direction, names)) == wanted[::-1]:
        raise ValueError(
            f"{taker} takes {listing(takes)}, but {listing(names)} is the reverse; "
            f"the right order is {listing(names[::-1])}, in the table or in {axes_option}"
        )


def map_order(axes: Sequence[str], names: Sequence[str], crs: str | None) -> list[int] | None:
    """Find each axis among as many names, if both have a map's x and y, such as "easting".

    A longitude is x only in a system of degrees. Without one, points are as often the other way.
    """
    if len(axes) != len(names):
        return None
    other_words = {"e": "x", "n": "y"}  # only as whole names, since "e_mag" is an error
    in_degrees = [hold_a_sphere(axes), hold_a_sphere(names)]
    if all(in_degrees) or (any(in_degrees) and is_geographic(crs)):  # which loads pyproj
        other_words |= {"longitude": "x", "latitude": "y"}
    ours, theirs = ([other_words.get(x, x) for x in map(_map_role, own)] for own in (axes, names))
    if any(x.count(y) != 1 for x in (ours, theirs) for y in _MAP_WORDS):
        return None
    others = (place for place, own in enumerate(theirs) if own not in _MAP_WORDS)
    return [theirs.index(own) if own in _MAP_WORDS else next(others) for own in ours]


def crosses_map_axes(axes: Sequence[str], names: Sequence[str], crs: str | None) -> bool:
    """Return whether pairing these by position would put a map's x or y on another axis."""
    return map_order(axes, names, crs) not in (None, list(range(len(axes))))


def is_height(name: str) -> bool:
    """Return whether an axis may take a geometry's z. A depth may not, as it counts downwards."""
    return not _words(name).isdisjoint({"z", "h", *HEIGHT_WORDS})


@lru_cache(1024)
def _map_role(name: str) -> str:
    """Guess a role as `likely_role` does, but "POINT_X" and "Easting" are "x" too."""
    if _direction(name) in ("upwards", "around"):
        return likely_role(name)
    found = [axis for axis, own in _MAP_WORDS.items() if _words(name) & own]
    return found[0] if len(found) == 1 else likely_role(name)


def axis_headings(geometry: Geometry) -> list[str]:
    """Name the axes for a table of results. A name that shows another unit gets the right one."""
    unit, headings = geometry.coordinate_unit, []
    for name in axis_names(geometry):
        shown = angle_unit_in(name) if geometry.spherical else length_unit_in(name)
        if unit and shown not in (None, "?", unit):
            stem = re.sub(r"(?i)\s*[(\[].*|[_/ ][a-z]+$|rad$", "", name)
            name = f"{stem} ({unit})"
        headings.append(name)
    return headings


def has_minutes_apart(name: str, names: Sequence[str]) -> bool:
    """Return whether a column of degrees has one of minutes, as "lat_deg" has "lat_min"."""
    stem = re.fullmatch(r"(.+[ _])deg(?:rees)?", folded(name))
    return stem is not None and any(folded(x).startswith(f"{stem[1]}min") for x in names)


def listing(names: Sequence[object]) -> str:
    return ", ".join(f"{name!s:.80}" for name in names[:40]) + ", ..." * (len(names) > 40)
