"""The space that points live in: flat, periodic or the surface of a sphere."""

import math
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from kdstore._native import kernels
from kdstore.format.shape import MAX_DIMS
from kdstore.storage.header import field
from kdstore.support.arrays import Array
from kdstore.support.unit_names import unit_shown_by

EARTH_RADIUS_METRES = 6_371_008.8
Coords = Literal["cartesian", "latlon", "lonlat", "radec"]
COORDS: tuple[Coords, ...] = get_args(Coords)


class Geometry(NamedTuple):
    m: int
    coords: str
    boxsize: tuple[float, ...] | None
    axes: tuple[str, ...] | None = None
    unit: str | None = None  # of flat coordinates
    crs: str | None = None  # as WKT
    scaling: tuple[tuple[float, float], ...] | None = None  # each axis's scale and offset, from LAS

    def checked(self, boxsize: Any) -> "Geometry":
        """Check the geometry, and return it with the periods `boxsize`, given as plain numbers."""
        m, coords = self.m, self.coords
        if not 1 <= m <= MAX_DIMS:
            raise ValueError(f"points must have from 1 to {MAX_DIMS} coordinates, not {m}")
        if coords not in COORDS:
            raise ValueError(f"coords must be one of {', '.join(COORDS)}; not {coords!r:.80}")
        if coords != "cartesian" and m != 2:
            raise ValueError(f"coords={coords!r} needs points of 2 coordinates, not {m}")
        if self.axes is not None and len(self.axes) != m:
            raise ValueError(f"axes has {len(self.axes)} names for {m} coordinates")
        if boxsize is None:
            return self
        if coords != "cartesian":
            raise ValueError(f"boxsize has no meaning with coords={coords!r}")
        sizes = np.asarray(boxsize, np.float64)
        if sizes.shape not in ((), (1,), (m,)):
            raise ValueError(f"boxsize must be one number or {m}, not of shape {sizes.shape}")
        # scipy takes either 0 or infinity for an open axis.
        periods = [0.0 if x == math.inf else x for x in sizes.reshape(-1).tolist()]
        if not all(x == 0 or 1e-100 <= x <= 1e100 for x in periods):
            raise ValueError(f"boxsize must be 0 (open) or from 1e-100 to 1e100, not {sizes}")
        return self._replace(boxsize=tuple(periods * (m // len(periods))))

    @classmethod
    def of(cls, tree: Any) -> "Geometry":
        """Read a geometry from a tree's public attributes, leaving out its periods."""
        return cls(tree.m, tree.coords, None, tree.axes, tree.unit, tree.crs)

    @classmethod
    def from_fields(cls, fields: Any) -> "Geometry":
        boxsize = field(fields, "boxsize", list, type(None))
        if any(type(size) is not float for size in boxsize or ()):
            raise ValueError("'boxsize' does not hold floats")
        axes = field(fields, "axes", list, type(None))
        if any(type(name) is not str for name in axes or ()):
            raise ValueError("'axes' does not hold text")
        unit, crs = (field(fields, key, str, type(None)) for key in ("unit", "crs"))
        m, coords = field(fields, "m", int), field(fields, "coords", str)
        scaling = field(fields, "scaling", list, type(None))
        if scaling is not None:
            if len(scaling) != m or not all(map(_is_scaling, scaling)):
                raise ValueError("'scaling' does not hold a scale and an offset for each axis")
            scaling = tuple(map(tuple, scaling))
        names = None if axes is None else tuple(axes)
        return cls(m, coords, None, names, unit, crs, scaling).checked(boxsize)

    def to_fields(self) -> dict[str, Any]:
        labels = {"axes": self.axes, "unit": self.unit, "crs": self.crs, "scaling": self.scaling}
        return {
            "m": self.m,
            "coords": self.coords,
            "boxsize": self.boxsize and list(self.boxsize),
            **{key: value for key, value in labels.items() if value is not None},
        }

    @property
    def space(self) -> tuple[Any, ...]:
        """The fields that a search depends on."""
        return self.m, self.coords, self.boxsize

    @property
    def coordinate_unit(self) -> str | None:
        return (
            "deg"
            if self.spherical
            else self.unit or (self.axes and unit_shown_by(self.axes)) or None
        )

    @property
    def distance_unit(self) -> str | None:
        return "m" if self.coords in ("latlon", "lonlat") else self.coordinate_unit

    @property
    def spherical(self) -> bool:
        return self.coords != "cartesian"

    @property
    def dims(self) -> int:
        """The number of dimensions that are searched: 3 on a sphere."""
        return 3 if self.spherical else self.m

    @property
    def latitude_axis(self) -> int:
        return 0 if self.coords == "latlon" else 1

    @property
    def sphere_radius(self) -> float:
        """The radius, in the unit of reported distances; 0 if the space is flat."""
        if not self.spherical:
            return 0.0
        return math.degrees(1) if self.coords == "radec" else EARTH_RADIUS_METRES

    @property
    def periods(self) -> list[float] | None:
        """The period of each axis: infinite where it is open, and None if all are."""
        periodic = self.boxsize and any(self.boxsize)
        return [size or math.inf for size in self.boxsize or ()] if periodic else None

    def kernel_arguments(self) -> tuple[int, float, int, list[float] | None]:
        return self.m, self.sphere_radius, self.latitude_axis, self.periods

    def check_p(self, p: float) -> None:
        if self.spherical and p != 2:
            raise ValueError(
                f"p={p:g} has no meaning with coords={self.coords!r}, whose distances are arcs"
            )

    def to_searched(self, points: Array, workers: int) -> Array:
        """Wrap finite points, or make unit vectors. The input comes back if it needs neither."""
        if self.spherical:
            vectors = np.empty((len(points), 3))
            kernels.unit_vectors(points, self.latitude_axis, vectors, workers)
            return vectors
        if self.periods is None:
            return points
        wrapped = np.array(points, np.float64, order="C")
        return wrapped if kernels.wrap_points(wrapped, np.array(self.periods)) else points


def _is_scaling(pair: Any) -> bool:
    is_pair = type(pair) is list and list(map(type, pair)) == [float, float]
    return is_pair and all(map(math.isfinite, pair)) and pair[0] > 0
