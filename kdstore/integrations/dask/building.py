"""A sharded build: sample, cut space into cells, shuffle, and write a shard for each cell."""

import math
import os
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

import kdstore
from kdstore.arguments.scalars import Invalid
from kdstore.building.medians import plan_brackets, route
from kdstore.format.geometry import Geometry
from kdstore.integrations.dask.sources import UNSTABLE, Partitions, Taking, partitions_of
from kdstore.support.arrays import Array

# Enough to keep shards within about a tenth of their planned size.
_SAMPLE_PER_SHARD = 2000
_MAX_SAMPLE = 2_000_000

# The shuffle holds several copies of each piece, outside what Dask can spill.
_PIECE_ROWS = 250_000


def build(
    array: Any,
    folder: str | os.PathLike[str],
    shard_points: int = 1_000_000,
    *,
    axes: Sequence[str] | None = None,
    columns: Any = None,
    invalid: Invalid = "raise",
    metadata: Mapping[str, Any] | None = None,
    **options: Any,
) -> kdstore.ShardedTree:
    """Index a Dask array or data frame as a folder of shards, and return it opened.

    Rows are numbered by position. The input is computed more than once, and must not change.

    Args:
        array: An (n, m) Dask array, or a Dask data frame.
        folder: New, empty or an earlier index; every worker must reach it by this path.
        shard_points: About how many points a shard holds, and so a worker at a time.
        axes: As for `kdstore.build`: a frame's coordinate columns, or names for an array's.
        columns: Values to store: a data frame's column names or "all"; or a mapping of Dask arrays.
        invalid: "raise" or "skip", for rows that are NaN, infinite or masked.
        metadata: A small mapping to store.
        options: Those of `kdstore.ShardWriter`, such as `coords` and `boxsize`.
    """
    if not shard_points >= 1:
        raise ValueError(f"shard_points must be at least 1, not {shard_points}")
    stated: dict[str, Any] = {
        key: options[key] for key in ("coords", "crs", "dtype") if key in options
    }
    source, target = partitions_of(array, columns, axes=axes, invalid=invalid, **stated)
    # Bad arguments fail here, before any work.
    stated |= {"axes": axes, "boxsize": options.get("boxsize"), "metadata": metadata}
    empty = kdstore.KDTree(source.empty, columns=source.empty_columns, **stated)
    writer = kdstore.ShardWriter(folder, empty.m, **{**options, "coords": empty.coords})
    taking = Taking(target._replace(geometry=Geometry.of(empty)), options.get("dtype"))
    try:
        n, shards, parts = _write(source, taking, writer, shard_points)
        return writer.publish(n, shards, parts, metadata=metadata)
    except BaseException:
        with suppress(OSError):
            writer.discard()  # the workers may hold copies of it for a long time yet
        raise


def _write(
    source: Partitions, taking: Taking, writer: kdstore.ShardWriter, shard_points: int
) -> tuple[int, list[str], list[str]]:
    """Write all the files, and return the number of rows and the shards' and parts' names."""
    sizes = source.sizes or dask.compute(*map(dask.delayed(len), source.blocks))
    starts = np.cumsum([0, *sizes]).tolist()
    clean = dask.delayed(taking.clean)
    cleaned = [
        clean(block, range(start, stop))
        for block, (start, stop) in zip(source.blocks, pairwise(starts), strict=True)
    ]
    rate = min(1, _SAMPLE_PER_SHARD / shard_points, _MAX_SAMPLE / max(starts[-1], 1))
    samples, counts, sums, parts = dask.compute(
        [dask.delayed(_sample)(block, rate) for block in cleaned],
        [dask.delayed(len)(block[1]) for block in cleaned],
        [dask.delayed(_checksum)(block) for block in cleaned],
        [dask.delayed(writer.write_columns)(*numbered) for numbered in enumerate(source.columns)],
    )
    writer.check_columns(parts)
    # Dask guesses a type from the first block. Joined, the samples have the widest of all.
    points, rows = (np.concatenate(pieces) for pieces in zip(*samples, strict=True))
    # After a shuffle or merge, Dask may order rows differently each time that it computes them.
    cleaned = [dask.delayed(_unchanged)(*pair) for pair in zip(cleaned, sums, strict=True)]
    cells = _Cells(_records(points, rows), max(1, math.ceil(sum(counts) / shard_points)))

    shared = dask.delayed(cells, traverse=False)
    frames = [
        dask.delayed(_labelled)(block, start, shared, points.dtype)
        for block, size in zip(cleaned, sizes, strict=True)
        for start in range(0, max(size, 1), _PIECE_ROWS)
    ]
    labelled = dd.from_delayed(
        frames, _labelled((points[:0], rows[:0]), 0, cells, points.dtype), verify_meta=False
    )
    shuffled = labelled.set_index("cell", divisions=list(range(cells.count + 1)))
    write = partial(_write_shard, writer=writer, taking=taking)
    names = shuffled.map_partitions(write, meta=pd.Series(dtype=object)).compute()
    return starts[-1], list(names), list(parts)


class _Cells:
    """Cuts space into cells of about equal population, as a build does from its sample."""

    def __init__(self, sample: Array, count: int) -> None:
        levels = max(1, (count - 1).bit_length())
        self._brackets = plan_brackets(sample, 0, levels, cycle=False, cells=count)
        # A bucket that no sampled point reaches joins the cell before it.
        self._numbers = (
            np.cumsum(route(sample, self._brackets, 0, 1)[1] > 0, dtype=np.int32).clip(1) - 1
        )
        self.count = int(self._numbers[-1]) + 1

    def sort(self, records: Array) -> tuple[Array, Array]:
        """Return records in the order of their cells, and the cell of each."""
        dealt, sizes = route(records, self._brackets, 0, 1)
        return dealt, self._numbers.repeat(sizes)


def _records(points: Array, rows: Array) -> Array:
    records = np.empty(len(rows), [("point", points.dtype, points.shape[1:]), ("row", "<i8")])
    records["point"], records["row"] = points, rows
    return records


def _checksum(block: tuple[Array, Array]) -> int:
    return zlib.crc32(np.ascontiguousarray(block[0]).view(np.uint8).reshape(-1).data)


def _unchanged(block: tuple[Array, Array], checksum: int) -> tuple[Array, Array]:
    if _checksum(block) != checksum:
        raise ValueError(UNSTABLE)
    return block


def _sample(block: tuple[Array, Array], rate: float) -> tuple[Array, Array]:
    points, rows = block
    random = np.random.default_rng(rows[:1])
    chosen = random.choice(len(rows), int(len(rows) * rate + random.random()), replace=False)
    return points[chosen], rows[chosen]


def _labelled(block: tuple[Array, Array], start: int, cells: _Cells, dtype: Any) -> Any:
    points, rows = (array[start : start + _PIECE_ROWS] for array in block)
    records, numbers = cells.sort(_records(points.astype(dtype, copy=False), rows))
    axes = {f"x{axis}": column for axis, column in enumerate(records["point"].T)}
    return pd.DataFrame({**axes, "row": records["row"], "cell": numbers})


def _write_shard(frame: Any, writer: kdstore.ShardWriter, taking: Taking) -> Any:
    if frame.empty:
        return pd.Series([], dtype=object)
    rows = frame["row"].to_numpy()
    order = np.argsort(rows, kind="stable")
    points = taking.labelled([frame[name].to_numpy()[order] for name in frame.columns[:-1]])
    return pd.Series([writer.write_points(frame.index[0], points, rows[order])], dtype=object)
