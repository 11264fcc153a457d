"""Reads a whole index in row order, without going to and fro in its files."""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from kdstore.columns.reordering import Reordering
from kdstore.columns.stash import INT64, Room, Stash
from kdstore.columns.values import Values, joined
from kdstore.format.column_types import ColumnType
from kdstore.index.by_row import ByRow
from kdstore.support.arrays import Ints


class RowOrder:
    """The live rows in rising order. Any column is read in leaf order, and then sorted likewise."""

    def __init__(self, by_row: ByRow, room: Room) -> None:
        self._by_row, self._contents, self._room = by_row, by_row.contents, room
        unsorted = Stash.of_integers((rows for _, _, rows in self._runs(room.piece_bytes)), room)
        self._reordering = Reordering.by_keys(unsorted, range(self._contents.summary.n), room)
        self.rows = self._reordering.applied(unsorted, Stash(INT64, room))
        self._firsts, self._ranks = [0], [0]  # of the pieces of rows
        for run in self.rows.integers():
            self._firsts.append(int(run[-1]) + 1)
            self._ranks.append(self._ranks[-1] + len(run))

    def column(self, name: str) -> Stash:
        pieces = self._contents.live_values(name, None, self._by_row.kept, self._room.piece_bytes)
        return self._reordering.applied(pieces, Stash(self._by_row.types[name], self._room))

    def points(self) -> Stash:
        """Return the coordinates as vectors, which are NaN for a row that has only values."""
        contents, m = self._contents, self._contents.summary.geometry.m
        own = ColumnType(contents.style.dtype, length=m)

        def pieces() -> Iterator[Values]:
            for number, slots, rows in self._runs(self._room.piece_bytes // m):
                if contents.parts is None:
                    points = contents.segment(contents.shards[number]).points_at(slots)
                else:
                    points = self._by_row.points(rows)
                yield Values(own, np.ascontiguousarray(points, own.dtype))

        return self._reordering.applied(pieces(), Stash(own, self._room))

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

    def _runs(self, most_bytes: int) -> Iterator[tuple[int, Ints, Ints]]:
        for number, holder in enumerate(self._contents.holders):
            for slots, rows in self._contents.live_slots(holder, self._by_row.kept, most_bytes):
                yield number, slots, rows
