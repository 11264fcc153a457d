"""A sharded build: sample, cut space into cells, shuffle, and write a shard for each cell."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Unpack

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

import kdstore
from kdstore.arguments.scalars import Invalid
from kdstore.building.partitioned import BlockReader, Cells
from kdstore.integrations.dask.options import BuildOptions
from kdstore.integrations.dask.sources import Partitions, partitions_of

_UNSTABLE = "the input's rows differ each time it is computed; persist it, or save it, first"

# Enough to keep shards within about a tenth of their planned size.
_SAMPLE_PER_SHARD = 2000
_MAX_SAMPLE = 2_000_000


def build(
    array: Any,
    folder: str | os.PathLike[str],
    shard_points: int = 1_000_000,
    *,
    axes: Sequence[str] | None = None,
    columns: Any = None,
    key: str | None = None,
    invalid: Invalid = "raise",
    metadata: Mapping[str, Any] | None = None,
    **options: Unpack[BuildOptions],
) -> kdstore.ShardedTree:
    """Index a Dask array or data frame as a folder of shards, and return it opened.

    Rows are numbered by position. The input is computed more than once, and must not change:
    after a shuffle or a merge, `persist` it first. A failure leaves any earlier index as it was.

    Args:
        array: An (n, m) Dask array, or a Dask data frame.
        folder: New, empty or an earlier index; every worker must reach it by this path.
        shard_points: About how many points a shard holds, and so a worker at a time. It holds
            fewer if their columns would take over 128 MB, and over 128 bytes for each of these.
        axes: As for `kdstore.build`: a frame's coordinate columns, or names for an array's.
        columns: Values to store: a data frame's column names or "all"; or a mapping of Dask arrays.
            Each must have one type in every partition.
        key: As for `kdstore.build`. A frame's is stored even if `columns` does not name it.
        invalid: "raise" or "skip", for rows that are NaN, infinite or masked.
        metadata: A small mapping to store.
        options: Those of `kdstore.ShardWriter`, such as `coords`, `boxsize` and `compress`.
            `memory` and `workers` are for each shard.
    """
    if not shard_points >= 1:
        raise ValueError(f"shard_points must be at least 1, not {shard_points}")
    stated: dict[str, Any] = {x: y for x, y in options.items() if x in ("coords", "crs", "dtype")}
    stated |= {"axes": axes, "key": key}
    source = partitions_of(array, columns, stated | {"invalid": invalid})
    # Bad arguments fail here, before any work.
    stated |= {"boxsize": options.get("boxsize"), "metadata": metadata}
    empty = kdstore.KDTree(source.empty, columns=source.empty_columns, **stated)
    is_new = not os.path.lexists(folder)
    options["coords"] = empty.coords
    writer = kdstore.ShardWriter(folder, empty.m, key=key, **options)
    try:
        n, shards = _write(source, writer, shard_points)
        return writer.publish(n, shards, metadata=metadata)
    except BaseException:
        with suppress(OSError):
            writer.discard()  # the workers may hold copies of it for a long time yet
            if is_new:
                os.rmdir(writer.folder)
        raise


def _write(
    source: Partitions, writer: kdstore.ShardWriter, shard_points: int
) -> tuple[int, list[str]]:
    """Write the shards, and return the number of rows and the shards' names."""
    sizes = source.sizes or dask.compute(*map(dask.delayed(len), source.blocks))
    starts = np.cumsum([0, *sizes]).tolist()
    read = dask.delayed(partial(_read, reader=source.reader))
    blocks = list(map(read, source.blocks, source.columns, starts, sizes))
    if not starts[-1]:  # only a shard can tell the writer what columns there are
        empty = blocks[0].compute()
        points = source.reader.labelled(empty.points)
        return 0, [writer.write_points(0, points, [], columns=empty.columns)]
    rate = min(1, _SAMPLE_PER_SHARD / shard_points, _MAX_SAMPLE / starts[-1])
    surveys = dask.compute(*(block.survey(rate) for block in blocks))
    cells = Cells(surveys, shard_points)

    # After a shuffle or merge, Dask may order rows differently each time that it computes them.
    blocks = list(map(dask.delayed(_unchanged), blocks, (x.checksum for x in surveys)))
    shared = dask.delayed(cells, traverse=False)
    frames = [
        dask.delayed(_as_frame)(shared.deal(block, piece))
        for block, survey in zip(blocks, surveys, strict=True)
        for piece in survey.pieces()
    ]
    parcels = dd.from_delayed(frames, _as_frame({}), verify_meta=False)
    shuffled = parcels.set_index("cell", divisions=list(range(cells.count + 1)))
    write = dask.delayed(partial(_write_shard, writer=writer, reader=source.reader))
    names = dask.compute(*(write(frame, shared) for frame in shuffled.to_delayed()))
    if refusals := [x for x in names if isinstance(x, ValueError)]:
        raise refusals[0]
    return starts[-1], [name for name in names if name]


def _read(
    block: Any, columns: Mapping[str, Any], start: int, size: int, reader: BlockReader
) -> Any:
    if len(block) != size:
        raise ValueError(_UNSTABLE)
    return reader.read(block, columns, start)


def _unchanged(block: Any, checksum: int) -> Any:
    if block.checksum() != checksum:
        raise ValueError(_UNSTABLE)
    return block


def _as_frame(parcels: dict[int, bytes]) -> Any:
    # Dask would make text of a column of objects.
    contents = pd.array(list(parcels.values()), "large_binary[pyarrow]")
    return pd.DataFrame({"cell": np.array(list(parcels), np.int64), "parcel": contents})


def _write_shard(
    frame: Any, cells: Cells, writer: kdstore.ShardWriter, reader: BlockReader
) -> str | ValueError | None:
    """Return a shard's name, or why it is refused.

    If that were raised, other tasks would go on to write their shards after the clearing up.
    """
    if frame.empty:
        return None
    points, rows, columns = cells.gather(frame["parcel"])
    try:
        return writer.write_points(
            frame.index[0], reader.labelled(points), rows, columns=columns, invalid="skip"
        )
    except ValueError as refusal:
        return refusal
