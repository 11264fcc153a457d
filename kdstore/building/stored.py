"""An opened index as the source of a build, under the same row numbers."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from kdstore._native import kernels
from kdstore.building.budget import Budget
from kdstore.building.column_writer import ColumnWriter
from kdstore.building.source import Block
from kdstore.index.segment import Segment
from kdstore.index.snapshot import Snapshot
from kdstore.support.arrays import Array, Bytes, DType


class StoredPoints:
    """In leaf order. Given `kept`, only those whose rows have a bit there."""

    def __init__(self, snapshot: Snapshot, kept: Bytes | None = None) -> None:
        self._snapshot, self._kept = snapshot, kept
        self.geometry, self.n = snapshot.geometry, snapshot.n
        self.dtype: DType = np.dtype(snapshot.dtype)
        self.known_rows = snapshot.engine.live_count if kept is None else None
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
        runs = self._snapshot.live_points(budget.block * geometry.dims, self._kept)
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
            self._finished_with(segment)

    def _finished_with(self, segment: Segment) -> None:
        pass


class StoredIndex(StoredPoints):
    """With its columns, every block checked afresh, and no page held for longer than a step."""

    def __init__(self, snapshot: Snapshot, columns: ColumnWriter) -> None:
        super().__init__(snapshot)
        self._columns = columns
        for member in snapshot.members():
            member.container.blocks.forget()

    def blocks(self, budget: Budget) -> Iterator[Block]:
        yield from super().blocks(budget)
        stored = self._snapshot.columns
        readers = {x: (partial(self._read, x), stored.units.get(x)) for x in stored.types}
        self._columns.append_read(readers, self.n, budget.block_bytes)

    def _finished_with(self, segment: Segment) -> None:
        segment.container.release()

    def _read(self, name: str, run: slice) -> Array:
        rows, stored = np.arange(*run.indices(self.n)), self._snapshot.columns
        values, missing = self._snapshot.read_column(name, rows)
        for number, _ in stored.by_part(rows):
            self._finished_with(stored.parts[number])
        return np.ma.MaskedArray(values, missing)
