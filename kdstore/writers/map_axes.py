"""An index's axes as the formats of maps need them: east first, and in their system's units."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kdstore.arguments.units import converted
from kdstore.format.geometry import Geometry
from kdstore.ingest.crs import axis_units
from kdstore.ingest.names import axis_names, map_order, usual_names
from kdstore.support.arrays import Array, Floats


class MapAxis(NamedTuple):
    number: int  # among the index's axes
    factor: float  # from the index's unit to the system's

    def of(self, points: Array) -> Floats:
        return np.multiply(points[:, self.number], self.factor, dtype=np.float64)


def map_axes(geometry: Geometry) -> list[MapAxis]:
    """Return x, y and any z, for a geometry of two or three axes."""
    order = _x_first(geometry) or range(geometry.m)
    # An index has one unit, so heights in metres over a map in feet were converted to feet.
    own = geometry.coordinate_unit
    units = axis_units(geometry.crs) if geometry.crs and own else ()
    factors = [1.0 if x == own else converted(np.ones(1), own, x, "the index")[0] for x in units]
    factors += factors[:1] * 3 or [1.0] * 3  # a system without heights has them in the map's unit
    return [MapAxis(number, float(x)) for number, x in zip(order, factors, strict=False)]


def _x_first(geometry: Geometry) -> Sequence[int] | None:
    """Return the order of the axes on a map, if the geometry or their names tell it."""
    if geometry.spherical:
        return (1, 0) if geometry.latitude_axis == 0 else None
    on_map = usual_names(geometry.coords, geometry.m)
    return map_order(on_map, axis_names(geometry), geometry.crs)
