"""Columns on their way into segments."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from kdstore.columns.stash import Room, Stash
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.support.arrays import Ints


class RowValues(NamedTuple):
    """Values for some rows, in any order. Without columns, the rows mean nothing."""

    rows: range | Stash
    types: dict[str, ColumnType]
    column: Callable[[str], Iterable[Values]]  # gives one in pieces, in the order of the rows
    plain_bytes: float

    def followed_by(self, later: "RowValues", room: Room) -> "RowValues":
        if not later.types:
            return later
        rows = Stash.of_integers(chain(self._runs(room), later._runs(room)), room)
        size = self.plain_bytes + later.plain_bytes
        return RowValues(rows, later.types, lambda x: chain(self.column(x), later.column(x)), size)

    def row_at(self, place: int) -> int:
        rows = self.rows
        return rows[place] if isinstance(rows, range) else int(rows.read(place, place + 1).data[0])

    def _runs(self, room: Room) -> Iterator[Ints]:
        if isinstance(rows := self.rows, Stash):
            return rows.integers()
        step = room.piece_bytes // 8
        return (np.arange(start, min(rows.stop, start + step)) for start in rows[::step])


NO_VALUES = RowValues(range(0), {}, lambda name: (), 0)
