"""Trees in memory. One of a few points is built in less time than its header would be, so it gets
its bytes, as a file would have them, only if they are asked for."""

from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.columns import values_of
from kdstore.arguments.coordinates import checked_degrees, require_wrappable
from kdstore.arguments.numbers import FLOAT64
from kdstore.building.column_spool import storable
from kdstore.building.column_writer import require_few_columns
from kdstore.building.one_file import build_in_memory
from kdstore.building.options import Options
from kdstore.columns.values import Values
from kdstore.format.geometry import Geometry
from kdstore.format.schema import default_leafsize
from kdstore.format.shape import Shape
from kdstore.index.contents import Contents
from kdstore.index.segment import Segment
from kdstore.index.snapshot import LateGate, Snapshot
from kdstore.ingest.batches import with_periods
from kdstore.ingest.conforming import stated_coords
from kdstore.storage.container import IN_MEMORY
from kdstore.support.arrays import Array

# Building more takes several times as long as the header, and a second copy starts to matter.
_FEW_VALUES = 1 << 15


def snapshot_in_memory(data: Any, options: Options) -> Snapshot:
    is_plain = options.dtype is None and not (options.reading.keep or options.crs)
    points = kernels.copy_of_few_points(data, _FEW_VALUES) if is_plain else None
    # Wrapping may widen float32.
    is_few = points is not None and (options.boxsize is None or points.dtype == FLOAT64)
    small = _of_few_points(points, options) if points is not None and is_few else None
    return small or Snapshot.of_file(build_in_memory(data, options))


def _of_few_points(points: Array, options: Options) -> Snapshot | None:
    (n, m), reading, degrees = points.shape, options.reading, None
    geometry, searched = Geometry(m, "cartesian", None), points
    if reading.axes or reading.coords or options.boxsize is not None:
        coords = stated_coords(reading, reading.axes or ())
        geometry = with_periods(Geometry(m, coords, None, reading.axes), options.boxsize)
        if geometry.spherical:
            points = degrees = checked_degrees(points, geometry, "data", 0)
        require_wrappable(points, geometry, "data", range(n))
        searched = geometry.to_searched(points, 1)
        if geometry.boxsize:
            options = options._replace(boxsize=geometry.boxsize)  # the caller may change a list
    if options.columns:
        if (columns := _copied_columns(options.columns, n)) is None:
            return None
        options = options._replace(columns=columns)
    depth = Shape.fitting(n, options.leafsize or default_leafsize(geometry.dims)).depth
    native = kernels.Segment.built(searched, degrees, depth, options.split == "cycle")
    engine = kernels.Engine.of_one_segment(
        LateGate(geometry, n), IN_MEMORY, geometry.kernel_arguments(), n, native
    )
    # The same points and options always give the same tree.
    return Snapshot(
        engine, geometry, n, lambda: Contents.of_segment(Segment(build_in_memory(points, options)))
    )


def _copied_columns(columns: dict[Any, Any], n: int) -> dict[Any, Any] | None:
    """Check and copy arrays and lists. Others have more to check, which only a whole build does."""
    require_few_columns(len(columns))
    copies = {}
    for name, given in columns.items():
        if type(given) not in (np.ndarray, list):
            return None
        values = storable(name, values_of(name, given, n))
        copies[name] = Values(values.type, values.data.copy(), values.missing, values.offsets)
    return copies
