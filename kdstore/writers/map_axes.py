"""An index's axes as the formats of maps need them: east first, and in their system's units."""

from typing import NamedTuple

import numpy as np

from kdstore.arguments.units import converted
from kdstore.format.geometry import Geometry
from kdstore.ingest.crs import axis_units
from kdstore.ingest.names import axis_names, is_north_first, role
from kdstore.support.arrays import Array, Floats


class MapAxis(NamedTuple):
    number: int  # among the index's axes
    factor: float  # from the index's unit to the system's

    def of(self, points: Array) -> Floats:
        return np.multiply(points[:, self.number], self.factor, dtype=np.float64)


def map_axes(geometry: Geometry) -> list[MapAxis]:
    """Return x, y and any z, for a geometry of two or three axes."""
    names, order = axis_names(geometry), list(range(geometry.m))
    roles = list(map(role, names))
    if not geometry.spherical and sorted(roles) == list("xyz"[: geometry.m]):
        order.sort(key=roles.__getitem__)
    elif geometry.latitude_axis == 0 if geometry.spherical else is_north_first(names):
        order[:2] = 1, 0
    # An index has one unit, so heights in metres over a map in feet were converted to feet.
    own = geometry.coordinate_unit
    units = axis_units(geometry.crs) if geometry.crs and own else ()
    factors = [1.0 if x == own else converted(np.ones(1), own, x, "the index")[0] for x in units]
    factors += factors[:1] * 3 or [1.0] * 3  # a system without heights has them in the map's unit
    return [MapAxis(number, float(x)) for number, x in zip(order, factors, strict=False)]
