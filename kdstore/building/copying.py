"""Reads an opened index as the source of a build, under the same row numbers."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.coordinates import limits_of
from kdstore.building.records import Block
from kdstore.building.row_values import NO_VALUES, RowValues
from kdstore.building.workspace import Shares
from kdstore.columns.stash import Room, Stash
from kdstore.index.contents import Contents
from kdstore.index.members import Member
from kdstore.index.segment import Segment
from kdstore.storage.container import Container
from kdstore.support.arrays import Bytes, DType, Floats

# So many coordinates stay in the cache between being read and being copied on.
_CACHED_VALUES = 1 << 17


class StoredPoints:
    """The live points of some shards."""

    def __init__(self, contents: Contents, shards: Sequence[Member], n: int) -> None:
        self._contents, self._shards = contents, shards
        self.geometry, self.n = contents.summary.geometry, n
        self.dtype: DType = np.dtype(contents.style.dtype)
        self.known_rows: int | None = sum(shard.live for shard in shards)
        self.rows_read = 0
        self.extreme = False
        self._kept: Bytes | None = None
        self._added: list[Block] = []

    def only(self, kept: Bytes, at_most: int) -> Self:
        """Restrict the source to the rows that have a bit in `kept`."""
        self._kept, self.known_rows = kept, at_most
        return self

    def with_added(self, block: Block, extreme: bool) -> Self:
        self.known_rows = (self.known_rows or 0) + len(block.points)
        self._added.append(block)
        self.extreme |= extreme
        return self

    def in_place(self, shares: Shares) -> Block:
        """Read all the points into one block, which is quicker than going through records."""
        most, spherical = self.known_rows or 0, self.geometry.spherical
        points, rows = np.empty((most, self.geometry.dims), self.dtype), np.empty(most, np.int64)
        degrees, end = np.empty((most if spherical else 0, 2)), 0
        for block in self.blocks(shares):
            start, end = end, end + len(block.points)
            points[start:end], rows[start:end] = block.points, block.row_numbers()
            if block.degrees is not None:
                degrees[start:end] = block.degrees
        return Block(points[:end], degrees[:end] if spherical else None, rows[:end])

    def blocks(self, shares: Shares) -> Iterator[Block]:
        geometry = self.geometry
        step = min(shares.block * geometry.dims, _CACHED_VALUES)
        runs = self._contents.live_points(self._shards, step, self._kept)
        for segment, rows, points in runs:
            self.rows_read += len(rows)
            worst = checked_magnitude(points, segment)
            if self.rows_read > (self.known_rows or 0):
                raise segment.container.damaged("it holds a row twice")
            if geometry.spherical:
                yield Block(geometry.to_searched(points, 1), points, rows)
            else:
                self.extreme |= worst == kernels.EXTREME
                yield Block(points.astype(self.dtype, copy=False), None, rows)
            self._finished_with(segment.container)
        for block in self._added:
            self.rows_read += len(block.points)
            yield block

    def _finished_with(self, container: Container) -> None:
        pass


class CopiedPoints(StoredPoints):
    """Stored points bound for a file: each block is checked afresh, and its pages then released."""

    def blocks(self, shares: Shares) -> Iterator[Block]:
        forget_checks(self._shards)
        return super().blocks(shares)

    def _finished_with(self, container: Container) -> None:
        container.release()


def checked_magnitude(points: Floats, segment: Segment) -> int:
    """Return the worst magnitude among a segment's points, unless one shows it to be damaged."""
    if segment.geometry.spherical and (np.abs(points) > limits_of(segment.geometry)).any():
        raise segment.container.damaged("it holds degrees that are out of range")
    if (worst := kernels.worst_magnitude(points, 1)) == kernels.UNUSABLE:
        raise segment.container.damaged("it holds a point that is not finite")
    return worst


def stored_values(
    contents: Contents, holders: Sequence[Member], room: Room, kept: Bytes | None = None
) -> RowValues:
    """Return the live values of some members, which are read only when they are needed."""
    if not (types := contents.column_types):
        return NO_VALUES
    forget_checks(holders)
    runs = (rows for x in holders for _, rows in contents.live_slots(x, kept, room.piece_bytes))
    size = sum(
        sum(spec.plain_bytes for spec in contents.columns(x).specs.values())
        * x.live_slots
        / max(1, x.extent.slots)
        for x in holders
    )
    return RowValues(
        Stash.of_integers(runs, room),
        types,
        lambda name: contents.live_values(name, holders, kept, room.piece_bytes),
        size,
    )


def forget_checks(members: Sequence[Member]) -> None:
    """Have every block checked again, so that damage since its last check is not copied."""
    for member in members:
        for file in (member.file, *(stretch.file for stretch in member.deleted)):
            file.container.blocks.forget()
