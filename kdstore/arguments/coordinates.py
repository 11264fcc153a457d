"""Checks that rows of floats can be coordinates."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.format.geometry import Geometry
from kdstore.support.arrays import Array, Flags, Floats, Ints
from kdstore.support.errors import RowError


def limits_of(geometry: Geometry) -> Floats:
    """Return the greatest magnitude allowed on each axis."""
    if not geometry.spherical:
        return np.full(geometry.m, kernels.COORDINATE_LIMIT)
    limits = np.full(2, kernels.MAX_LONGITUDE + kernels.DEGREE_SLACK)
    limits[geometry.latitude_axis] = 90 + kernels.DEGREE_SLACK
    return limits


def checked_rows(
    points: Array,
    geometry: Geometry,
    what: str,
    first_row: int,
    *,
    skip: bool = False,
    workers: int = 1,
) -> tuple[Array, Flags | None]:
    """Return the points that can be indexed or queried; if any were skipped, also flag the rest."""
    if kernels.worst_magnitude(points, workers) != kernels.UNUSABLE:
        return checked_degrees(points, geometry, what, first_row, workers), None
    finite = np.asarray(np.isfinite(points).all(axis=1))
    huge = finite & (np.abs(points) > limits_of(geometry._replace(coords="cartesian"))).any(axis=1)
    unusable = huge if skip else huge | ~finite
    row, limit = int(unusable.argmax()), kernels.COORDINATE_LIMIT
    if huge[row]:
        cause = f"is out of range: coordinates must lie between {-limit:g} and {limit:g}"
        raise RowError.of(what, first_row + row, cause)
    if not skip:
        cause = "is NaN, infinite or masked"
        advice = '; invalid="skip" leaves such rows out' if what == "data" else ""
        message = f"{what} must be finite, but row {first_row + row} {cause}{advice}"
        raise RowError(message, first_row + row, cause)
    zeroed = np.where(finite[:, np.newaxis], points, 0)
    return checked_degrees(zeroed, geometry, what, first_row, workers)[finite], finite


def checked_degrees(
    points: Array,
    geometry: Geometry,
    what: str,
    first_row: int,
    workers: int = 1,
    *,
    allows_infinity: bool = False,
) -> Array:
    """Copy degrees, refuse any that are out of range, and clamp those just past it by rounding."""
    if not geometry.spherical:
        return points
    degrees, up = np.require(points, np.float64, ["C", "A"]), geometry.latitude_axis
    clamped = np.empty(points.shape)
    row = kernels.clamp_degrees(degrees, up, clamped, allows_infinity, workers)
    if row == len(points):
        return clamped
    sky = geometry.coords == "radec"
    names = ("declination", "right ascension") if sky else ("latitude", "longitude")
    if abs(clamped[row, up]) > 90 and not (allows_infinity and np.isinf(clamped[row, up])):
        order = ", ".join(names if geometry.coords == "latlon" else reversed(names))
        name, axis, limit = names[0], up, 90
        hint = f"Are the axes swapped? coords={geometry.coords!r} takes ({order})"
    else:
        name, axis, limit, hint = names[1], 1 - up, kernels.MAX_LONGITUDE, "Is it in degrees?"
    cause = f"has {name} {points[row, axis]}, outside -{limit} to {limit}. {hint}"
    raise RowError.of(what, first_row + row, cause)


def require_wrappable(
    points: Array, geometry: Geometry, what: str, rows: Sequence[int] | Ints, reach: Any = 0
) -> Any:
    """Refuse a negative coordinate that would be rounded away in a huge period.

    `reach` is the greatest magnitude so far on each axis, and is returned with these points'.
    """
    periods = geometry.periods or ()
    unit = min((1, *periods))
    if all(math.ulp(x) <= kernels.MOST_WRAPPING_ERROR * unit for x in periods if x < math.inf):
        return reach
    sizes, finite = np.array(geometry.boxsize), np.where(np.isfinite(points), points, 0.0)
    reach = np.maximum(reach, np.abs(finite).max(axis=0, initial=0))
    errors = np.abs(finite + sizes - sizes - finite) * (finite < 0)
    if (lost := errors > kernels.MOST_WRAPPING_ERROR * np.maximum(reach, unit)).any():
        place, axis = np.argwhere(lost)[0]
        cause = (
            f"has {points[place, axis]} on axis {axis}, which would lose its digits if it were "
            f"wrapped into a period of {periods[axis]:g}; for an open axis, use a boxsize of 0"
        )
        raise RowError.of(what, rows[place], cause)
    return reach


def as_float32(points: Array, rows: Ints | range) -> Array:
    with np.errstate(over="ignore"):
        narrowed = points.astype(np.float32)
    overflowed = np.isinf(narrowed).any(axis=1)
    if overflowed.any():
        raise RowError.of("data", rows[int(overflowed.argmax())], "is too large for float32")
    return narrowed
