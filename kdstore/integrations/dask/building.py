"""A sharded build: sample, cut space into cells, shuffle, and write a shard for each cell."""

import math
import os
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

import kdstore
from kdstore.arguments.scalars import Invalid
from kdstore.building.partitioned import BlockReader, Cells
from kdstore.integrations.dask.sources import Partitions, partitions_of
from kdstore.support.arrays import Array

_UNSTABLE = "the input's rows differ each time it is computed; persist it, or save it, first"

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
    source = partitions_of(array, columns, stated | {"axes": axes, "invalid": invalid})
    # Bad arguments fail here, before any work.
    stated |= {"axes": axes, "boxsize": options.get("boxsize"), "metadata": metadata}
    empty = kdstore.KDTree(source.empty, columns=source.empty_columns, **stated)
    writer = kdstore.ShardWriter(folder, empty.m, **{**options, "coords": empty.coords})
    try:
        n, shards, parts = _write(source, writer, shard_points)
        return writer.publish(n, shards, parts, metadata=metadata)
    except BaseException:
        with suppress(OSError):
            writer.discard()  # the workers may hold copies of it for a long time yet
        raise


def _write(
    source: Partitions, writer: kdstore.ShardWriter, shard_points: int
) -> tuple[int, list[str], list[str]]:
    """Write all the files, and return the number of rows and the shards' and parts' names."""
    sizes = source.sizes or dask.compute(*map(dask.delayed(len), source.blocks))
    starts = np.cumsum([0, *sizes]).tolist()
    clean = dask.delayed(partial(_points_of, reader=source.reader))
    cleaned = list(map(clean, source.blocks, starts, sizes))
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
    cleaned = list(map(dask.delayed(_unchanged), cleaned, sums))
    cells = Cells(points, rows, max(1, math.ceil(sum(counts) / shard_points)))

    shared = dask.delayed(cells, traverse=False)
    frames = [
        dask.delayed(_labelled)(block, start, shared)
        for block, size in zip(cleaned, sizes, strict=True)
        for start in range(0, max(size, 1), _PIECE_ROWS)
    ]
    labelled = dd.from_delayed(
        frames, _labelled((points[:0], rows[:0]), 0, cells), verify_meta=False
    )
    shuffled = labelled.set_index("cell", divisions=list(range(cells.count + 1)))
    write = partial(_write_shard, writer=writer, reader=source.reader)
    names = shuffled.map_partitions(write, meta=pd.Series(dtype=object)).compute()
    return starts[-1], list(names), list(parts)


def _points_of(block: Any, start: int, size: int, reader: BlockReader) -> tuple[Array, Array]:
    if len(block) != size:
        raise ValueError(_UNSTABLE)
    return reader.points(block, start)


def _checksum(block: tuple[Array, Array]) -> int:
    return zlib.crc32(np.ascontiguousarray(block[0]).view(np.uint8).reshape(-1).data)


def _unchanged(block: tuple[Array, Array], checksum: int) -> tuple[Array, Array]:
    if _checksum(block) != checksum:
        raise ValueError(_UNSTABLE)
    return block


def _sample(block: tuple[Array, Array], rate: float) -> tuple[Array, Array]:
    points, rows = block
    random = np.random.default_rng(rows[:1])
    chosen = random.choice(len(rows), int(len(rows) * rate + random.random()), replace=False)
    return points[chosen], rows[chosen]


def _labelled(block: tuple[Array, Array], start: int, cells: Cells) -> Any:
    points, rows, numbers = cells.sort(*(array[start : start + _PIECE_ROWS] for array in block))
    axes = {f"x{axis}": column for axis, column in enumerate(points.T)}
    return pd.DataFrame({**axes, "row": rows, "cell": numbers})


def _write_shard(frame: Any, writer: kdstore.ShardWriter, reader: BlockReader) -> Any:
    if frame.empty:
        return pd.Series([], dtype=object)
    rows = frame["row"].to_numpy()
    order = np.argsort(rows, kind="stable")
    points = reader.labelled([frame[name].to_numpy()[order] for name in frame.columns[:-1]])
    return pd.Series([writer.write_points(frame.index[0], points, rows[order])], dtype=object)
