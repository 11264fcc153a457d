"""The units that kdstore knows by name, and their sizes."""

import math
import re
from functools import lru_cache

# Whole numbers, so that the ratio of two is rounded only once.
_DEGREE = 3_600_000
_METRE = 3937 * 10_000
_PARSEC = 30_856_775_814_913_673 * _METRE

# Each unit's size, then its names, of which the first is the one that is stored.
_ANGLES: list[tuple[float, str]] = [
    (1, "mas milliarcsec milliarcsecond"),
    (_DEGREE // 3600, 'arcsec arcsecond arcseconds " \N{DOUBLE PRIME}'),
    (_DEGREE // 60, "arcmin arcminute arcminutes ' \N{PRIME}"),
    (_DEGREE * 9 // 10, "grad gon grade"),
    (_DEGREE, "deg degree degrees ° d:m:s dms degrees_north degrees_east degree_north degree_east"),
    (_DEGREE * 15, "hourangle h:m:s hms"),
    (_DEGREE * math.degrees(1), "rad radian radians"),
]
_LENGTHS: list[tuple[float, str]] = [
    (
        _METRE / 1_000_000,
        "um \N{MICRO SIGN}m \N{GREEK SMALL LETTER MU}m micron micrometer micrometre",
    ),
    (_METRE // 1000, "mm millimeter millimetre"),
    (_METRE // 100, "cm centimeter centimetre"),
    (_METRE * 254 // 10_000, "inch in inches"),
    (_METRE * 3048 // 10_000, "ft foot feet"),
    (_METRE * 1200 // 3937, "ftUS us_survey_foot us_survey_feet survey_foot foot_us"),
    (_METRE * 9144 // 10_000, "yd yard yards"),
    (_METRE, "m meter meters metre metres"),
    (_METRE * 1000, "km kilometer kilometers kilometre kilometres"),
    (_METRE * 16_093_440 // 10_000, "mi mile miles"),
    (_METRE * 1852, "nmi nautical_mile"),
    (_METRE * 149_597_870_700, "AU au astronomical_unit"),
    (_PARSEC, "pc parsec"),
    (_PARSEC * 1000, "kpc kiloparsec"),
    (_PARSEC * 1_000_000, "Mpc megaparsec"),
]
_USUAL_NAME = {x: names.split()[0] for _, names in _ANGLES + _LENGTHS for x in names.split()}
ANGLES, LENGTHS = ({names.split()[0]: size for size, names in x} for x in (_ANGLES, _LENGTHS))

# What axes on a map are called, other than x, y and z.
EAST_WORDS = ("east", "easting", "eastings")
NORTH_WORDS = ("north", "northing", "northings")
HEIGHT_WORDS = ("height", "elev", "elevation", "alt", "altitude")

# WKT often cuts a size short. The closest two feet in use differ by more than this.
_SAME_SIZE = 5e-8


def known_unit(unit: object) -> str | None:
    """Return the usual name of a unit, or None if it is not in the tables."""
    text = str(unit).strip().replace(" ", "_")
    # Case tells "Mm" from "mm", but not "Degrees" from "degrees".
    return _USUAL_NAME.get(text) or (_USUAL_NAME.get(text.lower()) if len(text) > 2 else None)


def unit_of_size(size: float, base: str) -> str:
    """Name the unit that is `size` times `base`. One with no name is written as "0.201168 m"."""
    sizes = ANGLES if base in ANGLES else LENGTHS
    named = (x for x in sizes if math.isclose(sizes[x] / sizes[base], size, rel_tol=_SAME_SIZE))
    return next(named, f"{size:.15g} {base}")


@lru_cache(256)
def size_of(unit: str) -> tuple[str, float] | None:
    """Return a unit's kind, as "deg" or "m", and its size relative to others of that kind."""
    multiple = re.fullmatch(r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?) (m|rad)", unit)
    factor, name = (float(multiple[1]), multiple[2]) if multiple else (1, known_unit(unit))
    for kind, sizes in (("deg", ANGLES), ("m", LENGTHS)):
        if name in sizes and factor:
            return kind, factor * sizes[name]
    return None


@lru_cache(1024)
def length_unit_in(name: str) -> str | None:
    """Return the unit that an axis's name shows, as "x (km)" and "z_ft" do.

    Other columns are as often unlike things, and scaled on purpose. "x_grad" is a gradient, and
    "x_in" an input.
    """
    return _unit_after("[xyz]", name)


@lru_cache(1024)
def place_unit_in(name: str) -> str | None:
    """Return the unit in a name such as "easting (km)" or "depth_ft"."""
    return _unit_after("|".join((*EAST_WORDS, *NORTH_WORDS, *HEIGHT_WORDS, "depth")), name)


def radius_unit_in(name: str) -> str | None:
    """Return the unit in the name of a column that is known to be a distance: "error (arcsec)"."""
    return _unit_after(".+", name)


def _unit_after(stem: str, name: str) -> str | None:
    unit = r"\s*[(\[]([^()\[\]]+)[)\]]|[_/ ](?!grad$|in$)(\w+)"
    found = re.fullmatch(rf"(?i)\s*(?:{stem})(?:{unit})\s*", name)
    return found and known_unit(found[1] or found[2])


@lru_cache(64)
def unit_shown_by(axes: tuple[str, ...]) -> str | None:
    """Return the unit of axes whose names show one, unless they show several."""
    shown = set(map(length_unit_in, axes)) - {None}
    return shown.pop() if len(shown) == 1 else None
