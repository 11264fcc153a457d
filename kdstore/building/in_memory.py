"""Builds trees in memory.

A tree of a few points takes less time to build than its header would, so its bytes, as a file would
have them, are made only if they are asked for.
"""

from typing import Any

from kdstore._native import kernels
from kdstore.arguments.columns import values_of
from kdstore.arguments.coordinates import checked_degrees, require_wrappable
from kdstore.arguments.numbers import FLOAT64
from kdstore.building.column_spool import storable
from kdstore.building.new_columns import require_few_columns
from kdstore.building.one_file import build_in_memory
from kdstore.building.options import Options
from kdstore.format.geometry import Geometry
from kdstore.format.shape import Shape
from kdstore.index.contents import Contents
from kdstore.index.segment import Segment
from kdstore.index.snapshot import LateGate, Snapshot
from kdstore.ingest.adapters import frame_of
from kdstore.ingest.batches import Batches, with_periods
from kdstore.ingest.conforming import stated_coords
from kdstore.ingest.frames import Frame
from kdstore.ingest.options import ReadOptions
from kdstore.storage.container import IN_MEMORY
from kdstore.support.arrays import Array

# Building more takes several times as long as the header, and a second copy starts to matter.
_FEW_VALUES = 1 << 15


def snapshot_in_memory(data: Any, options: Options) -> Snapshot:
    small = None
    if options.dtype is None and options.crs is None and options.key is None:
        if (points := kernels.copy_of_few_points(data, _FEW_VALUES)) is not None:
            small = None if options.reading.keep else _of_array(points, options)
        elif options.columns is None and (frame := frame_of(data)):
            data = frame  # once: a lazy one is computed for it
            if (frame.rows or 0) * frame.width <= _FEW_VALUES:
                small = _of_frame(frame, options)
    return small or Snapshot.of_file(build_in_memory(data, options))


def _of_array(points: Array, options: Options) -> Snapshot | None:
    reading = options.reading
    geometry = options.geometry or Geometry(points.shape[1], "cartesian", None)
    if reading.axes or reading.coords:
        coords = stated_coords(reading, reading.axes or ())
        geometry = Geometry(geometry.m, coords, None, reading.axes).checked(None)
    return _of_points(points, geometry, options)


def _of_frame(frame: Frame, options: Options) -> Snapshot | None:
    ((unread, columns),) = batches = Batches(frame, options.target())
    if (points := kernels.copy_of_few_points(unread[:], _FEW_VALUES)) is None:
        return None
    geometry = batches.plan.geometry.checked(None)
    return _of_points(points, geometry, options._replace(columns=columns))


def _of_points(points: Array, geometry: Geometry, options: Options) -> Snapshot | None:
    """Build just the native tree from a private copy of finite points, or else return None."""
    n, searched, degrees = len(points), points, None
    if options.boxsize is not None:
        if points.dtype != FLOAT64:  # wrapping may widen it
            return None
        geometry = with_periods(geometry, options.boxsize)
        require_wrappable(points, geometry, "data", range(n))
        searched = geometry.to_searched(points, 1)
    elif geometry.spherical:
        degrees = checked_degrees(points, geometry, "data", 0)
        searched = geometry.to_searched(degrees, 1)
    if geometry.axes or options.columns:
        names = "".join(map(str, (*(geometry.axes or ()), *(options.columns or ()))))
        if len(names) > _FEW_VALUES or not names.isprintable():  # the header may refuse them
            return None
    if options.columns:
        if (columns := _copied_columns(options.columns, n)) is None:
            return None
        options = options._replace(columns=columns)
    style = options.style(searched.dtype, geometry.dims)
    depth = Shape.fitting(n, style.leafsize).depth
    native = kernels.Segment.built(searched, degrees, depth, options.split == "cycle")
    engine = kernels.Engine.of_one_segment(
        LateGate(geometry, n), IN_MEMORY, geometry.kernel_arguments(), n, native
    )

    def describe() -> Contents:
        # The same points and options always give the same tree.
        settled = options._replace(reading=ReadOptions(), boxsize=None, geometry=geometry)
        return Contents.of_segment(Segment(build_in_memory(points, settled)))

    snapshot = Snapshot(engine, geometry, n, describe)
    if sum(x.nbytes for x in (options.columns or {}).values()) <= 8 * _FEW_VALUES:
        snapshot.known_style = style  # so that closing it neither describes it nor lets it go
    return snapshot


def _copied_columns(columns: dict[Any, Any], n: int) -> dict[Any, Any] | None:
    """Check and copy columns, unless they have categories, which need more checks."""
    require_few_columns(len(columns))
    copies = {}
    for name, given in columns.items():
        values = storable(name, values_of(name, given, n, to_store=True))
        if values.type.categories is not None:
            return None
        copies[name] = values.copy()
    return copies
