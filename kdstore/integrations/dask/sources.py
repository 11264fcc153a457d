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

from kdstore.arguments.coordinates import as_float32, checked_rows
from kdstore.arguments.numbers import FLOAT64, as_floats, bare, natural_dtype
from kdstore.arguments.scalars import column_names
from kdstore.arguments.units import Measured, unit_of
from kdstore.building.options import Options
from kdstore.ingest.adapters import as_table, named_columns
from kdstore.ingest.batches import Batches
from kdstore.ingest.options import Target
from kdstore.support.arrays import Array

UNSTABLE = "the input's rows differ each time it is computed; persist it, or save it, first"


class Partitions(NamedTuple):
    """Delayed blocks of points, and of columns for the same rows; and each with no rows."""

    blocks: list[Any]
    columns: list[Any]
    sizes: Sequence[int] | None
    empty: Any
    empty_columns: Any


@dataclass(frozen=True)
class Taking:
    """Takes each block in as any other table is."""

    target: Target
    dtype: Any = None

    def clean(self, block: Any, numbers: range) -> tuple[Array, Array]:
        """Return its points and their rows. After the shuffle, a bad point's would be obscure."""
        if len(block) != len(numbers):
            raise ValueError(UNSTABLE)
        first, skip = numbers.start, self.target.options.skip_invalid
        (batch,) = batches = Batches(block, self.target, first)
        array, geometry = batch.points[:], batches.plan.geometry
        dtype = FLOAT64 if geometry.spherical else natural_dtype(array)
        points = as_floats(array, "data", dtype, may_round=self.target.may_round, first_row=first)
        points, usable = checked_rows(points, geometry, "data", first, skip=skip)
        rows = np.arange(numbers.start, numbers.stop)[slice(None) if usable is None else usable]
        if self.dtype is not None and np.dtype(self.dtype) == np.float32:
            as_float32(points, rows)
        return points, rows

    def columns(self, block: Any) -> dict[str, Any]:
        return next(iter(Batches(block, self.target))).columns

    def labelled(self, columns: list[Array]) -> Any:
        """Return clean coordinates with the names, unit and system that they came with."""
        assert self.target.geometry is not None
        return as_table(columns, self.target.geometry)


def partitions_of(data: Any, columns: Any, **options: Any) -> tuple[Partitions, Target]:
    """Cut the data up, and say how each block is to be read."""
    if isinstance(data, dd.DataFrame):
        if isinstance(columns, Mapping):
            raise TypeError(
                "for a data frame, columns must be names; assign any others to it first"
            )
        names = None if columns is None else column_names(columns, "columns")
        return _from_frame(data, Options.checked(columns=names or None, **options).target())
    if not isinstance(data, da.Array):
        raise TypeError(f"array must be a Dask array or data frame, not {type(data).__name__}")
    if data.ndim != 2:
        raise ValueError(f"an array must have shape (n, m), not {data.shape}")
    return _from_array(data.rechunk({1: -1}), columns), Options.checked(**options).target()


def _from_array(array: Any, columns: Any) -> Partitions:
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
    return Partitions(blocks_of(array), parts, sizes, no_points, empty)


def _from_frame(frame: Any, target: Target) -> tuple[Partitions, Target]:
    (_,) = empty = Batches(frame._meta, target)
    plan, own = empty.plan, dict(enumerate(frame.columns))
    used = [own[axis.column] for axis in plan.axes if axis.column in own]
    texts = [name for name in used if not pd.api.types.is_numeric_dtype(frame.dtypes[name])]
    if texts and target.options.axes is None:
        raise TypeError(f"column {texts[0]!r} is not numeric: name the coordinates with axes=")
    # Selected after the frame is cut up, so that one computation of a partition serves both.
    stored = [own[x.column] for x in plan.kept.values() if x.column in own]
    blocks = (
        frame if empty.source.located else frame[list(dict.fromkeys(used + stored))]
    ).to_delayed()
    target = target._replace(options=target.options._replace(keep=tuple(plan.kept)))
    kept = dask.delayed(Taking(target._replace(geometry=plan.geometry)).columns)
    parts = list(map(kept, blocks)) if plan.kept else []
    return Partitions(blocks, parts, None, frame._meta, tuple(plan.kept) or None), target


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
