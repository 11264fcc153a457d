"""A Dask array or frame as delayed blocks, which pass through the same gate as any other points."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd

from kdstore.arguments.columns import named_columns
from kdstore.arguments.coordinates import as_float32, checked_rows
from kdstore.arguments.numbers import FLOAT64, as_floats, bare, natural_dtype
from kdstore.arguments.scalars import column_names
from kdstore.arguments.units import Measured, unit_of
from kdstore.format.geometry import Geometry
from kdstore.ingest.frames import Frame, frame_of
from kdstore.ingest.points import find_columns, first_points, later_points
from kdstore.integrations.dask.cells import Array

UNSTABLE = "the input's rows differ each time it is computed; persist it, or save it, first"


class Source(NamedTuple):
    """Delayed blocks of points, and of columns for the same rows; and each with no rows."""

    blocks: list[Any]
    columns: list[Any]
    sizes: Sequence[int] | None
    kept: tuple[str, ...]
    empty: Any
    empty_columns: Any


@dataclass(frozen=True)
class Taking:
    geometry: Geometry
    axes: Sequence[str] | None
    kept: Sequence[str]
    skip: bool
    dtype: Any

    def clean(self, block: Any, numbers: range) -> tuple[Array, Array]:
        """Points and their rows. After the shuffle, the row of a bad point would be obscure."""
        if len(block) != len(numbers):
            raise ValueError(UNSTABLE)
        geometry, first, may_round = self.geometry, numbers.start, self.dtype is not None
        table = later_points(block, geometry, self.axes, self.kept)
        array = table.read(slice(0, len(block)), geometry.coordinate_unit, "data", first, may_round)
        dtype = FLOAT64 if geometry.spherical else natural_dtype(array)
        points = as_floats(array, "data", dtype, may_round=may_round, first_row=first)
        points, usable = checked_rows(points, geometry, "data", first, skip=self.skip)
        rows = np.arange(numbers.start, numbers.stop)[slice(None) if usable is None else usable]
        if may_round and np.dtype(self.dtype) == np.float32:
            as_float32(points, rows)
        return points, rows

    def labelled(self, columns: list[Array]) -> Frame:
        """Clean coordinates, with the names, unit and system that they came with."""
        geometry = self.geometry
        measured = [Measured(column, geometry.coordinate_unit) for column in columns]
        names = geometry.axes or range(geometry.m)
        return Frame(names, measured.__getitem__, (len(columns[0]),), crs=geometry.crs)


def source_of(data: Any, axes: Any, columns: Any, coords: str | None) -> Source:
    if isinstance(data, dd.DataFrame):
        return _from_frame(data, axes, columns, coords)
    if not isinstance(data, da.Array):
        raise TypeError(f"array must be a Dask array or data frame, not {type(data).__name__}")
    if data.ndim != 2:
        raise ValueError(f"an array must have shape (n, m), not {data.shape}")
    return _from_array(data.rechunk({1: -1}), columns)


def _from_array(array: Any, columns: Any) -> Source:
    sizes = None if math.isnan(array.shape[0]) else array.chunks[0]
    by_name, empty = {}, {}
    for name, values in named_columns({} if columns is None else columns).items():
        if sizes is None or np.shape(values) != array.shape[:1]:
            raise ValueError(
                f"column {name!r} must have one value a row, and chunk sizes must be known"
            )
        if isinstance(values, da.Array) or hasattr(values, "dask"):
            lazy = da.asarray(values)
            empty[name], by_name[name] = lazy._meta, blocks_of(lazy.rechunk((sizes,)))
        else:  # cut up as it is, since Dask would drop a unit or a null
            starts = np.cumsum([0, *sizes]).tolist()
            sliced = getattr(values, "iloc", values)
            empty[name] = sliced[:0]
            by_name[name] = [_travelling(sliced[a:b]) for a, b in pairwise(starts)]
    parts = [
        dict(zip(by_name, values, strict=True)) for values in zip(*by_name.values(), strict=True)
    ]
    no_points = Measured(np.empty((0, array.shape[1]), array.dtype), bare(array._meta)[1])
    return Source(blocks_of(array), parts, sizes, (), no_points, empty)


def _from_frame(frame: Any, axes: Any, columns: Any, coords: str | None) -> Source:
    if isinstance(columns, Mapping):
        raise TypeError("for a data frame, columns must be names; assign any others to it first")
    kept = () if columns is None else column_names(columns, "columns")
    empty = frame_of(frame._meta)
    assert empty is not None
    stored = [empty.names[place] for place in find_columns(empty, kept)]
    points, _ = first_points(empty, axes, coords, kept)
    used = points.names if empty.positions is None else list(frame.columns)
    for name in used if axes is None and empty.positions is None else ():
        if not pd.api.types.is_numeric_dtype(frame.dtypes[name]):
            raise TypeError(f"column {name!r} is not numeric: name the coordinates with axes=")
    # Selected after the frame is cut up, so that one computation of a partition serves both.
    frame = frame[list(dict.fromkeys([*used, *stored]))]
    partitions = frame.to_delayed()
    parts = [{name: x[own] for name, own in zip(kept, stored, strict=True)} for x in partitions]
    return Source(partitions, parts if kept else [], None, kept, frame._meta, kept or None)


def blocks_of(array: Any) -> list[Any]:
    """Dask strips the unit from a block that it moves between workers, so it is put back."""
    blocks, unit = list(array.to_delayed().ravel()), unit_of(array._meta)
    measure = dask.delayed(partial(_measured, unit=unit))
    return blocks if unit is None else list(map(measure, blocks))


def _travelling(values: Any) -> Any:
    if (unit := unit_of(values)) is not None:
        values = _measured(values, unit)
    return dask.delayed(values, traverse=False)


def _measured(values: Any, unit: Any) -> Measured:
    return Measured(bare(values)[0], unit)
