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
from kdstore.arguments.scalars import Invalid, column_names
from kdstore.format.geometry import Geometry
from kdstore.integrations.dask.cells import Array, Cells
from kdstore.integrations.dask.sources import UNSTABLE, Source, Taking, source_of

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
        columns: Values to store: a data frame's column names, or a mapping of Dask arrays.
        invalid: "raise" or "skip", for rows that are NaN, infinite or masked.
        metadata: A small mapping to store.
        options: Those of `kdstore.ShardWriter`, such as `coords` and `boxsize`.
    """
    if invalid not in ("raise", "skip"):
        raise ValueError(f"invalid must be 'raise' or 'skip', not {invalid!r}")
    if not shard_points >= 1:
        raise ValueError(f"shard_points must be at least 1, not {shard_points}")
    axes = None if axes is None else column_names(axes, "axes")
    source = source_of(array, axes, columns, options.get("coords"))
    # Bad arguments fail here, before any work.
    stored = {key: options[key] for key in ("coords", "boxsize", "dtype") if key in options}
    empty = kdstore.KDTree(
        source.empty, axes=axes, columns=source.empty_columns, metadata=metadata, **stored
    )
    geometry = Geometry.of(empty)
    writer = kdstore.ShardWriter(folder, empty.m, **{**options, "coords": empty.coords})
    taking = Taking(geometry, axes, source.kept, invalid == "skip", options.get("dtype"))
    try:
        n, shards, parts = _write(source, taking, writer, shard_points)
        return writer.publish(n, shards, parts, metadata=metadata)
    except BaseException:
        with suppress(OSError):
            writer.discard()  # the workers may hold copies of it for a long time yet
        raise


def _write(
    source: Source, taking: Taking, writer: kdstore.ShardWriter, shard_points: int
) -> tuple[int, list[str], list[str]]:
    """The number of rows, and the names of the shards and of the column parts."""
    sizes = source.sizes or dask.compute(*map(dask.delayed(len), source.blocks))
    starts = np.cumsum([0, *sizes]).tolist()
    clean = dask.delayed(taking.clean)
    cleaned = [
        clean(block, range(start, stop))
        for block, (start, stop) in zip(source.blocks, pairwise(starts), strict=True)
    ]
    rate = min(1, _SAMPLE_PER_SHARD / shard_points, _MAX_SAMPLE / max(starts[-1], 1))
    samples, sums, parts = dask.compute(
        [dask.delayed(_sample)(block, rate) for block in cleaned],
        [dask.delayed(_checksum)(block) for block in cleaned],
        [dask.delayed(writer.write_columns)(*numbered) for numbered in enumerate(source.columns)],
    )
    writer.check_columns(parts)
    # Dask guesses a type from the first block. Joined, the samples have the widest of all.
    points, rows, weights = (np.concatenate(pieces) for pieces in zip(*samples, strict=True))
    # After a shuffle or merge, Dask may order rows differently each time that it computes them.
    cleaned = [dask.delayed(_unchanged)(*pair) for pair in zip(cleaned, sums, strict=True)]
    shards = max(1, math.ceil(round(weights.sum()) / shard_points))
    cells = Cells(points, rows, weights, shards)

    shared = dask.delayed(cells, traverse=False)
    frames = [
        dask.delayed(_labelled)(block, start, shared, points.dtype)
        for block, size in zip(cleaned, sizes, strict=True)
        for start in range(0, max(size, 1), _PIECE_ROWS)
    ]
    labelled = dd.from_delayed(
        frames, _labelled((points[:0], rows[:0]), 0, cells, points.dtype), verify_meta=False
    )
    shuffled = labelled.set_index("cell", divisions=list(range(shards + 1)))
    write = partial(_write_shard, writer=writer, taking=taking)
    names = shuffled.map_partitions(write, meta=pd.Series(dtype=object)).compute()
    return starts[-1], list(names), list(parts)


def _checksum(block: tuple[Array, Array]) -> int:
    return zlib.crc32(np.ascontiguousarray(block[0]).view(np.uint8).reshape(-1).data)


def _unchanged(block: tuple[Array, Array], checksum: int) -> tuple[Array, Array]:
    if _checksum(block) != checksum:
        raise ValueError(UNSTABLE)
    return block


def _sample(block: tuple[Array, Array], rate: float) -> tuple[Array, Array, Array]:
    """Points, their rows, and how many each stands for."""
    points, rows = block
    count = math.ceil(len(rows) * rate)
    chosen = np.random.default_rng(rows[:1]).choice(len(rows), count, replace=False)
    return points[chosen], rows[chosen], np.full(count, len(rows) / max(count, 1))


def _labelled(block: tuple[Array, Array], start: int, cells: Cells, dtype: Any) -> Any:
    points, rows = (array[start : start + _PIECE_ROWS] for array in block)
    axes = {f"x{axis}": column for axis, column in enumerate(points.astype(dtype, copy=False).T)}
    return pd.DataFrame({**axes, "row": rows, "cell": cells.locate(points, rows)})


def _write_shard(frame: Any, writer: kdstore.ShardWriter, taking: Taking) -> Any:
    if frame.empty:
        return pd.Series([], dtype=object)
    rows = frame["row"].to_numpy()
    order = np.argsort(rows, kind="stable")
    points = taking.labelled([frame[name].to_numpy()[order] for name in frame.columns[:-1]])
    return pd.Series([writer.write_points(frame.index[0], points, rows[order])], dtype=object)
