"""The queries of a match: their points, and the columns that come with them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kdstore.arguments.columns import named_columns
from kdstore.arguments.coordinates import checked_rows
from kdstore.arguments.numbers import FLOAT64, as_floats
from kdstore.format.geometry import Geometry
from kdstore.ingest.frames import Frame, frame_of, is_stream, unpaired
from kdstore.ingest.names import axis_names, fit_by_position, listing
from kdstore.ingest.points import as_queries, later_points
from kdstore.support.arrays import Flags, Floats
from kdstore.support.resources import require_memory


class Queries(NamedTuple):
    points: Floats
    first: int  # the number of the first
    valid: Flags | None  # the others are zeros, and match nothing
    columns: dict[str, Any]


def query_chunks(
    data: Any, geometry: Geometry, axes: Sequence[str] | None, skip: bool
) -> Iterator[Queries]:
    """At least one."""
    if hasattr(type(data), "for_index"):  # files, whose readers one query should not wait for
        data = data.adjusted(axes, None, (), False).for_index(geometry, (), skip)
        axes, skip = None, True  # whatever is still invalid in them has been allowed and counted
    elif isinstance(data, str | bytes) or hasattr(data, "__fspath__"):
        raise TypeError("match takes points, not a path; kdstore.read(path) gives a file's")
    first, is_empty = 0, True
    for values, own in map(unpaired, data) if is_stream(data) else [(data, None)]:
        frame = frame_of(values)
        points, valid = _checked(frame or values, geometry, axes, skip, first)
        columns = (_own_columns(frame) if frame else {}) | (
            {} if own is None else named_columns(own)
        )
        yield Queries(points, first, valid, columns)
        first, is_empty = first + len(points), False
    if is_empty:
        yield Queries(np.empty((0, geometry.m)), 0, None, {})


def _checked(
    values: Any, geometry: Geometry, axes: Sequence[str] | None, skip: bool, first: int
) -> tuple[Floats, Flags | None]:
    if axes and not isinstance(values, Frame):
        raise TypeError("axes names the coordinates among a frame's columns, but data has no names")
    if axes:
        chosen = later_points(values, geometry, axes)
        if chosen.shape[-1] != geometry.m:
            raise ValueError(f"axes has {chosen.shape[-1]} names, but the index {geometry.m} axes")
        if not fit_by_position(geometry.axes, geometry.coords, axes):
            own = listing(axis_names(geometry))
            raise ValueError(f"axes is {listing(axes)}, but must be in the index's order: {own}")
        rows = chosen.read(
            slice(0, math.prod(values.shape)), geometry.coordinate_unit, "data", first
        )
    elif isinstance(values, list | tuple) and not values:
        rows = np.empty((0, geometry.m))
    else:
        rows = as_queries(values, geometry, "data")[0]
    if not rows.flags.c_contiguous or rows.dtype != FLOAT64:
        require_memory(8 * rows.size, f"a copy of {len(rows):,} queries", "give them in chunks")
    floats = as_floats(rows, "data", first_row=first)
    usable, valid = checked_rows(floats, geometry, "data", first, skip=skip)
    if valid is None:
        return usable, None
    points = np.zeros((len(valid), geometry.m))
    points[valid] = usable
    return points, valid


def _own_columns(frame: Frame) -> dict[str, Any]:
    """Geometries and positions on the sky come as their coordinates."""
    columns: dict[str, Any] = {}
    for place, name in enumerate(frame.names):
        own = [(str(name), frame.column(place))]
        if frame.positions and name == frame.positions[1]:
            inner = frame_of(frame.positions[0])
            assert inner is not None
            taken = set(map(str, frame.names)).intersection(inner.names)
            own = [
                (f"{name}.{x}" if taken else x, inner.column(i)) for i, x in enumerate(inner.names)
            ]
        for label, values in own:
            if label in columns:
                raise ValueError(f"data has two columns called {label!r}")
            columns[label] = values
    return columns
