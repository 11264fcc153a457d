"""A tree as a table of its live rows, in row order."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kdstore.arguments.columns import as_numpy
from kdstore.columns.stash import Room
from kdstore.index.row_order import RowOrder
from kdstore.index.snapshot import Snapshot
from kdstore.ingest.names import axis_names
from kdstore.ingest.source import Batch, Plan, TableSource

_STEP_ROWS = 1 << 15


class TreeSource(TableSource):
    is_tree = is_checked = True

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self._snapshot, self._by_row, own = snapshot, snapshot.by_row(), snapshot.geometry
        self.own, self.own_axes, self.crs = own, range(own.m), own.crs
        self.names = [*axis_names(own), *self._by_row.types]
        self.width = len(self.names)
        units = [*[own.coordinate_unit] * own.m, *(x.unit for x in self._by_row.types.values())]
        self.units = {column: unit for column, unit in enumerate(units) if unit}

    def is_named(self, column: int) -> bool:
        return column not in self.own_axes or self._snapshot.geometry.axes is not None

    def column(self, name: str, advice: str = "") -> int:
        """Find a stored column before an axis of the same name."""
        number = self._by_row.numbers.get(name)
        return super().column(name, advice) if number is None else len(self.own_axes) + number

    def headings(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names or ())}

    def batches(self, plan: Plan, first_row: int) -> Iterator[Batch]:
        with Room.for_reading() as own_room:
            yield from self._batches(plan, plan.target.room or own_room)

    def _batches(self, plan: Plan, room: Room) -> Iterator[Batch]:
        by_row, m = self._by_row, len(self.own_axes)
        order, names = RowOrder(by_row, room), list(by_row.types)
        wanted = {x.column for x in plan.axes} | {
            x.column for x in plan.kept.values() if x.column is not None
        }
        stored = {x: order.column(names[x - m]) for x in sorted(wanted) if x >= m}
        points = order.points()
        # Without columns, nothing tells a skipped row from one that is deleted or hidden.
        has_every_row = not (
            names or by_row.kept is not None or by_row.contents.summary.history.has_lost_rows
        )
        count = self._snapshot.n if has_every_row else len(order.rows)
        row_bytes = sum(x.nbytes for x in (points, *stored.values())) // max(1, len(points)) + 8 * m
        step = min(_STEP_ROWS, max(1, room.piece_bytes // row_bytes))
        for span in (range(0), *(range(x, min(count, x + step)) for x in range(0, count, step))):
            own = (
                order.spread(points, span) if has_every_row else points.read(span.start, span.stop)
            )
            columns: dict[int, Any] = dict(enumerate(np.ma.filled(own.to_numpy(), np.nan).T))
            columns |= {x: stash.read(span.start, span.stop) for x, stash in stored.items()}
            axes = [
                axis.convert(np.ma.filled(as_numpy(columns[axis.column]), np.nan))
                for axis in plan.axes
            ]
            kept = {
                name: columns[x.column] for name, x in plan.kept.items() if x.column is not None
            }
            if not has_every_row:
                self.row_numbers = order.rows.read(span.start, span.stop).data
            yield Batch(np.stack(axes, axis=1), kept)
