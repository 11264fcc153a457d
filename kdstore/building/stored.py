"""An opened index as the source of a build, under the same row numbers."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from kdstore._native import kernels
from kdstore.building.budget import Budget, block_bytes_within
from kdstore.building.column_writer import ColumnWriter
from kdstore.building.site import Site
from kdstore.building.source import Block
from kdstore.index.contents import Contents
from kdstore.index.members import Member
from kdstore.storage.container import Container
from kdstore.support.arrays import Array, Bytes, DType, Ints, has_bits

# What a row's slot and number take while its values are copied.
_SLOT_BYTES = 64


class StoredPoints:
    """The live points of some shards; given `kept`, only those whose rows have a bit there."""

    def __init__(
        self, contents: Contents, shards: Sequence[Member], n: int, kept: Bytes | None = None
    ) -> None:
        self._contents, self._shards, self._kept = contents, shards, kept
        self.geometry, self.n = contents.summary.geometry, n
        self.dtype: DType = np.dtype(contents.style.dtype)
        self.known_rows = sum(shard.live for shard in shards) if kept is None else None
        self.rows_read = 0
        self.extreme = False

    def in_place(self, budget: Budget) -> Block:
        """All at once, which is quicker than through records."""
        geometry = self.geometry
        nothing = Block(
            np.empty((0, geometry.dims), self.dtype), np.empty((0, 2)), np.empty(0, int)
        )
        points, degrees, rows = zip(nothing, *self.blocks(budget), strict=True)
        own = np.concatenate(degrees) if geometry.spherical else None
        return Block(np.concatenate(points), own, np.concatenate(rows))

    def blocks(self, budget: Budget) -> Iterator[Block]:
        geometry = self.geometry
        runs = self._contents.live_points(self._shards, budget.block * geometry.dims, self._kept)
        for segment, rows, points in runs:
            self.rows_read += len(rows)
            worst = kernels.worst_magnitude(points, 1)
            if worst == kernels.UNUSABLE:
                raise segment.container.damaged("it holds a point that is not finite")
            if geometry.spherical:
                yield Block(geometry.to_searched(points, 1), points, rows)
            else:
                self.extreme |= worst == kernels.EXTREME
                yield Block(points.astype(self.dtype, copy=False), None, rows)
            self._finished_with(segment.container)

    def _finished_with(self, container: Container) -> None:
        pass


class CopiedPoints(StoredPoints):
    """For a file: every block is checked afresh, and no page held for longer than a step."""

    def blocks(self, budget: Budget) -> Iterator[Block]:
        _distrust(self._shards)
        return super().blocks(budget)

    def _finished_with(self, container: Container) -> None:
        container.release()


def copied_columns(
    contents: Contents,
    pieces: Sequence[tuple[Member, range]],
    first_row: int,
    site: Site,
    kept: Bytes | None = None,
) -> ColumnWriter:
    """The live rows among some slots of some parts, counted from `first_row`."""
    types, units = contents.column_types, contents.summary.column_units
    writer = ColumnWriter(site.new_scratch, types, units)
    block_bytes = block_bytes_within(site.budget_bytes)
    step = max(1, block_bytes // _SLOT_BYTES)
    _distrust([part for part, _ in pieces])
    for part, span in pieces:
        for start in range(span.start, span.stop, step):
            slots = np.arange(start, min(span.stop, start + step))
            slots = slots[~part.has_lost(slots)]
            rows = part.extent.rows[0] + contents.columns(part).rows_at(slots)
            if kept is not None:
                slots, rows = (x[has_bits(kept, rows)] for x in (slots, rows))
            readers = {x: (partial(_read, contents, part, x, slots), units.get(x)) for x in types}
            writer.append_at(rows - first_row, readers, block_bytes)
    return writer


def _read(contents: Contents, part: Member, name: str, slots: Ints, run: slice) -> Array:
    values, missing = contents.read_slots(part, name, slots[run])
    part.file.container.release()
    return np.ma.MaskedArray(values, missing) if missing.any() else values


def _distrust(members: Sequence[Member]) -> None:
    """So that damage since a block was last checked is not passed on."""
    for member in members:
        for file in (member.file, *(stretch.file for stretch in member.deleted)):
            file.container.blocks.forget()
