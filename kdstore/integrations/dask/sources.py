"""Splits a Dask array or frame into delayed blocks."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd

from kdstore.arguments.numbers import bare
from kdstore.arguments.scalars import column_names
from kdstore.arguments.units import Measured, unit_of
from kdstore.building.partitioned import BlockReader
from kdstore.ingest.adapters import named_columns


class Partitions(NamedTuple):
    """Delayed blocks of points and of their columns, with an empty example of each."""

    blocks: list[Any]
    columns: list[dict[str, Any]]  # for each block, those that are not in it
    sizes: Sequence[int] | None
    empty: Any
    empty_columns: Any
    reader: BlockReader


def partitions_of(data: Any, columns: Any, options: dict[str, Any]) -> Partitions:
    if isinstance(data, dd.DataFrame):
        return _from_frame(data, columns, options)
    if not isinstance(data, da.Array):
        raise TypeError(f"array must be a Dask array or data frame, not {type(data).__name__}")
    if data.ndim != 2:
        raise ValueError(f"an array must have shape (n, m), not {data.shape}")
    return _from_array(data, columns, options)


def _from_array(array: Any, columns: Any, options: dict[str, Any]) -> Partitions:
    sizes = None if math.isnan(array.shape[0]) else array.chunks[0]
    by_name, empty = {}, {}
    for name, values in named_columns({} if columns is None else columns).items():
        if sizes is None or np.shape(values)[:1] != array.shape[:1]:
            raise ValueError(
                f"column {name!r} must have one value a row, and chunk sizes must be known"
            )
        empty[name], by_name[name] = cut(values, sizes)
    blocks = blocks_of(array)
    apart = [{name: own[i] for name, own in by_name.items()} for i in range(len(blocks))]
    no_points = Measured(np.empty((0, array.shape[1]), array.dtype), bare(array._meta)[1])
    reader = BlockReader(no_points, **options)
    return Partitions(blocks, apart, sizes, no_points, empty, reader)


def _from_frame(frame: Any, columns: Any, options: dict[str, Any]) -> Partitions:
    if isinstance(columns, Mapping):
        raise TypeError("for a data frame, columns must be names; assign any others to it first")
    names = None if columns is None else column_names(columns, "columns") or None
    reader, own = BlockReader(frame._meta, columns=names, **options), dict(enumerate(frame.columns))
    used = [own[place] for place in reader.axis_places if place in own]
    texts = [name for name in used if not pd.api.types.is_numeric_dtype(frame.dtypes[name])]
    if texts and options["axes"] is None:
        raise TypeError(f"column {texts[0]!r} is not numeric: name the coordinates with axes=")
    stored = [own[place] for place in reader.kept_places.values() if place in own]
    # From geometries, labels or the fields of a struct.
    is_derived = len(used) + len(stored) < len(reader.axis_places) + len(reader.kept_places)
    blocks = (frame if is_derived else frame[list(dict.fromkeys(used + stored))]).to_delayed()
    return Partitions(blocks, [{} for _ in blocks], None, frame._meta, names, reader)


def cut(values: Any, sizes: Sequence[int]) -> tuple[Any, list[Any]]:
    """Return an empty example of some values, and delayed blocks of them that have these sizes."""
    if hasattr(values, "dask"):
        lazy = da.asarray(values)
        return lazy._meta.reshape(0, *lazy.shape[1:]), blocks_of(lazy, tuple(sizes))
    # Cut up as they are, since Dask would drop a unit or a null.
    starts, sliced = np.cumsum([0, *sizes]).tolist(), getattr(values, "iloc", values)
    return sliced[:0], [_delayed_with_unit(sliced[a:b]) for a, b in pairwise(starts)]


def blocks_of(array: Any, sizes: Sequence[int] | None = None) -> list[Any]:
    """Return delayed blocks of whole rows, of its own sizes or of these, with their unit."""
    if (
        unit := unit_of(array._meta)
    ) is not None:  # which Dask strips, or fails on, as it moves them
        array = array.map_blocks(_numbers, meta=_numbers(array._meta))
    chunks = dict.fromkeys(range(1, array.ndim), -1) | ({0: sizes} if sizes else {})
    blocks = list(array.rechunk(chunks).to_delayed().ravel())
    measure = dask.delayed(partial(_measured, unit=unit))
    return blocks if unit is None else list(map(measure, blocks))


def _delayed_with_unit(values: Any) -> Any:
    if (unit := unit_of(values)) is not None:
        values = _measured(values, unit)
    return dask.delayed(values, traverse=False)


def _measured(values: Any, unit: Any) -> Measured:
    return Measured(_numbers(values), unit)


def _numbers(values: Any) -> Any:
    return bare(values)[0]
