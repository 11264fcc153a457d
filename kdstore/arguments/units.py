"""Units: those that astropy, pint and unyt attach to numbers, and those written beside them."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from kdstore.support.arrays import Array
from kdstore.support.unit_names import ANGLES, known_unit, size_of

_HOURS = ("h", "hr", "hrs", "hour", "hours")  # of time, unless an angle is wanted


class Measured:
    """Numbers with a unit, which is a library's or a name."""

    def __init__(self, numbers: Any, unit: Any) -> None:
        self.numbers, self.unit = numbers, unit
        self.dtype = getattr(numbers, "dtype", None)

    @property
    def ndim(self) -> int:
        return int(np.ndim(self.numbers))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | int) -> "Measured":
        return Measured(self.numbers[rows], self.unit)


def written_distance(text: str) -> Measured | None:
    """Split a text such as "5km" into its number, from 0 up, and whatever stands for its unit."""
    number = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?\b"
    match = re.fullmatch(rf"\s*\+?({number})\s*(\D*)", text, re.IGNORECASE)
    return Measured(float(match[1]), match[2] or None) if match else None


def unit_of(values: Any) -> Any:
    """Return the unit of the values, or of the first item of a list that has one; or None."""
    if type(values) is np.ndarray:
        return None
    if isinstance(values, Measured):
        return values.unit
    if isinstance(values, list | tuple):
        plain = set(map(type, values)) <= {int, float}
        return None if plain else next((x for x in map(unit_of, values) if x is not None), None)
    for unit in (getattr(values, "unit", None), getattr(values, "units", None)):
        if type(unit).__module__.partition(".")[0] in ("astropy", "pint", "unyt"):
            return None if str(unit) in ("", "dimensionless") else unit
    return None


def noted_unit(values: Any) -> str | None:
    """Return the unit in xarray's `units`, which counts only if there is one to convert to."""
    attributes = getattr(values, "attrs", None)
    return known_unit(attributes.get("units")) if isinstance(attributes, dict) else None


def unit_name(unit: Any) -> str | None:
    """Return the name that a unit is stored under: the usual one, or else its own."""
    return None if unit is None else known_unit(unit) or str(unit)


def angle_name(unit: Any) -> str | None:
    """Return the usual name of a unit that a coordinate on a sphere can have, or None."""
    name = "hourangle" if str(unit).strip().lower() in _HOURS else known_unit(unit)
    return name if name in ANGLES else None


def is_angle(unit: Any) -> bool:
    with suppress(ValueError):
        return unit is not None and bool(converted(1.0, unit, "rad", "it"))
    return False


def converted(numbers: Any, unit: Any, target: str | None, what: str) -> Array:
    """Convert plain numbers from `unit` to `target`. With no unit, they are taken to be in it."""
    name = unit_name(unit)
    if name is None or name == target:
        return np.asarray(numbers)
    if target is None:
        raise ValueError(
            f"{what} is in {name}, but no unit applies to it: give plain numbers, "
            "or store the points with a coordinate system, or them or the column with a unit"
        )
    numbers, wanted = np.asarray(numbers, np.float64), size_of(target)
    name = (target == "deg" and angle_name(unit)) or name
    if not isinstance(unit, str) and not (wanted and known_unit(name)):
        # A library is given only names that all read alike: to pint, "AU" is an absorbance.
        step = wanted[0] if wanted else target
        with suppress(Exception):  # each has its own errors for what it cannot convert
            quantity = (numbers * unit).to(step)
            return converted(getattr(quantity, "magnitude", quantity), step, target, what)
    own = size_of(name)
    if own and wanted and own[0] == wanted[0]:
        return np.asarray(numbers * (own[1] / wanted[1]))
    raise ValueError(f"{what} is in {name}, which cannot be converted to {target}")
