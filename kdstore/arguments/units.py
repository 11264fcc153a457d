"""Units: those that astropy, pint and unyt attach to numbers, and those written beside them."""

from contextlib import suppress
from typing import Any

import numpy as np

from kdstore.support.arrays import Array
from kdstore.support.unit_names import SIZES, known_unit

_HOURS = ("h", "hr", "hrs", "hour", "hours")  # of time, unless an angle is wanted


class Measured:
    """Numbers with a unit, which is a library's or a name."""

    def __init__(self, numbers: Any, unit: Any) -> None:
        self.numbers, self.unit = numbers, unit
        self.dtype = getattr(numbers, "dtype", None)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | int) -> "Measured":
        return Measured(self.numbers[rows], self.unit)


def unit_of(values: Any) -> Any:
    """That of the values, or of the first item of a list that has one; or None."""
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
    """xarray's `units` is a remark, and counts only where there is a unit to convert to."""
    attributes = getattr(values, "attrs", None)
    return known_unit(attributes.get("units")) if isinstance(attributes, dict) else None


def unit_name(unit: Any) -> str | None:
    return None if unit is None else known_unit(unit) or str(unit)


def angle_name(unit: Any) -> str | None:
    """The usual name, if this is a known unit for a coordinate on a sphere."""
    name = "hourangle" if str(unit).strip().lower() in _HOURS else known_unit(unit)
    return name if name in SIZES[0] else None


def is_angle(unit: Any) -> bool:
    with suppress(ValueError):
        return unit is not None and bool(converted(1.0, unit, "rad", "it"))
    return False


def converted(numbers: Any, unit: Any, target: str | None, what: str) -> Array:
    """Plain numbers in `unit` as numbers in `target`. With no unit, they are taken to be in it."""
    name = unit_name(unit)
    if name is None or name == target:
        return np.asarray(numbers)
    if target is None:
        raise ValueError(
            f"{what} is in {name}, but no unit applies to it: give plain numbers, "
            "or for coordinates and distances build the index from points that have a unit"
        )
    numbers = np.asarray(numbers, np.float64)
    if not isinstance(unit, str):
        # Each library has its own errors for what it cannot read or convert.
        with suppress(Exception):
            quantity = (numbers * unit).to(target)
            return np.asarray(getattr(quantity, "magnitude", quantity))
    name = (target == "deg" and angle_name(unit)) or name
    for sizes in SIZES:
        if name in sizes and target in sizes:
            return np.asarray(numbers * (sizes[name] / sizes[target]))
    raise ValueError(f"{what} is in {name}, which cannot be converted to {target}")
