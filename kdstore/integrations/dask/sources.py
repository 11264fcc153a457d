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
    columns: list[Any]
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
    return _from_array(data.rechunk({1: -1}), columns, options)


def _from_array(array: Any, columns: Any, options: dict[str, Any]) -> Partitions:
    sizes = None if math.isnan(array.shape[0]) else array.chunks[0]
    by_name, empty = {}, {}
    for name, values in named_columns({} if columns is None else columns).items():
        if sizes is None or np.shape(values) != array.shape[:1]:
            raise ValueError(
                f"column {name!r} must have one value a row, and chunk sizes must be known"
            )
        if hasattr(values, "dask"):
            lazy = da.asarray(values)
            empty[name], by_name[name] = lazy._meta, blocks_of(lazy.rechunk((sizes,)))
        else:  # cut up as it is, since Dask would drop a unit or a null
            starts = np.cumsum([0, *sizes]).tolist()
            sliced = getattr(values, "iloc", values)
            empty[name] = sliced[:0]
            by_name[name] = [_delayed_with_unit(sliced[a:b]) for a, b in pairwise(starts)]
    parts = [
        dict(zip(by_name, values, strict=True)) for values in zip(*by_name.values(), strict=True)
    ]
    no_points = Measured(np.empty((0, array.shape[1]), array.dtype), bare(array._meta)[1])
    reader = BlockReader(no_points, **options)
    return Partitions(blocks_of(array), parts, sizes, no_points, empty, reader)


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
    is_derived = len(used) < len(reader.axis_places)  # from geometries or labels
    # Points and columns come from the same partitions, so that one computation serves both.
    blocks = (frame if is_derived else frame[list(dict.fromkeys(used + stored))]).to_delayed()
    parts = list(map(dask.delayed(reader.columns), blocks)) if reader.kept_places else []
    return Partitions(blocks, parts, None, frame._meta, names, reader)


def blocks_of(array: Any) -> list[Any]:
    """Return its delayed blocks with their unit, which Dask strips as it moves them."""
    blocks, unit = list(array.to_delayed().ravel()), unit_of(array._meta)
    measure = dask.delayed(partial(_measured, unit=unit))
    return blocks if unit is None else list(map(measure, blocks))


def _delayed_with_unit(values: Any) -> Any:
    if (unit := unit_of(values)) is not None:
        values = _measured(values, unit)
    return dask.delayed(values, traverse=False)


def _measured(values: Any, unit: Any) -> Measured:
    return Measured(bare(values)[0], unit)
