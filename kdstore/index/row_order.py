"""Reads a whole index in row order, without going to and fro in its files."""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from kdstore.columns.reordering import Reordering
from kdstore.columns.stash import INT64, Room, Stash
from kdstore.columns.values import Values, joined
from kdstore.format.column_types import ColumnType
from kdstore.index.by_row import ByRow
from kdstore.index.contents import Listed
from kdstore.index.members import Member
from kdstore.support.arrays import Array, Bytes, Ints

# If at most one row in so many is kept, they are looked up instead of being met in a scan.
_SPARSE_ROWS = 64


class LeafOrder:
    """The live rows as they lie in the files, in the same order for the points and each column."""

    def __init__(self, by_row: ByRow, piece_bytes: int) -> None:
        self.by_row, self._contents, self._piece_bytes = by_row, by_row.contents, piece_bytes
        self.geometry = self._contents.summary.geometry
        self.point_type = ColumnType(self._contents.style.dtype, length=self.geometry.m)
        self._kept = self._looked_up() if by_row.listed is None else by_row.listed

    def rows(self) -> Iterator[Ints]:
        return (rows for _, _, rows in self._runs(self._piece_bytes))

    def column(self, name: str) -> Iterator[Values]:
        return self._contents.live_values(name, None, self._kept, self._piece_bytes)

    def points(self) -> Iterator[tuple[Ints, Array]]:
        """Yield runs of rows with their points, which are NaN for a row that has only values."""
        contents = self._contents
        for holder, slots, rows in self._runs(self._piece_bytes // self.geometry.m):
            if contents.parts is None:
                points = contents.segment(holder).points_at(slots)
            else:
                points = self.by_row.points(rows)
            yield rows, np.ascontiguousarray(points, self.point_type.dtype)

    def _runs(self, most_bytes: int) -> Iterator[tuple[Member, Ints, Ints]]:
        for holder in self._contents.holders:
            for slots, rows in self._contents.live_slots(holder, self._kept, most_bytes):
                yield holder, slots, rows

    def _looked_up(self) -> Bytes | Listed | None:
        """Find the rows of a narrow view in the holders, or return its flags if they are many."""
        kept = self.by_row.kept
        most = min(self._contents.summary.n // _SPARSE_ROWS, self._piece_bytes // 8)
        if kept is None or int.from_bytes(kept.data).bit_count() > most:
            return kept
        used = np.flatnonzero(kept)
        bits = np.flatnonzero(np.unpackbits(kept[used], bitorder="little"))
        rows = 8 * used[bits >> 3] + (bits & 7)
        return self._contents.listed(self.by_row.holder_places(rows), rows)


class RowOrder:
    """The live rows in rising order. Any column is read in leaf order, and then sorted likewise."""

    def __init__(self, by_row: ByRow, room: Room) -> None:
        self._stored, self._room = LeafOrder(by_row, room.piece_bytes), room
        unsorted = Stash.of_integers(self._stored.rows(), room)
        self._reordering = Reordering.by_keys(unsorted, range(by_row.contents.summary.n), room)
        self.rows = self._reordering.applied(unsorted, Stash(INT64, room))
        self._firsts, self._ranks = [0], [0]  # of the pieces of rows
        for run in self.rows.integers():
            self._firsts.append(int(run[-1]) + 1)
            self._ranks.append(self._ranks[-1] + len(run))

    def column(self, name: str) -> Stash:
        result = Stash(self._stored.by_row.types[name], self._room)
        return self._reordering.applied(self._stored.column(name), result)

    def points(self) -> Stash:
        """Return the coordinates as vectors, which are NaN for a row that has only values."""
        own = self._stored.point_type
        pieces = (Values(own, points) for _, points in self._stored.points())
        return self._reordering.applied(pieces, Stash(own, self._room))

    def spread(self, column: Stash, span: range) -> Values:
        """Return a sorted column's value for every row of a span; missing if it is not live."""
        start, stop = self._rank(span.start), self._rank(span.stop)
        values = column.read(start, stop)
        if len(values) == len(span):
            return values
        places = np.full(len(span), len(values))
        places[self.rows.read(start, stop).data - span.start] = np.arange(len(values))
        return joined([values, Values.all_missing(column.type, 1)])[places]

    def _rank(self, row: int) -> int:
        piece = bisect_right(self._firsts, row) - 1
        start, stop = self._ranks[piece], self._ranks[min(piece + 1, len(self._ranks) - 1)]
        return start + int(self.rows.read(start, stop).data.searchsorted(row))
