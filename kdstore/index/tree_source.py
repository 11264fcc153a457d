"""A tree as a table of its live rows, in row order."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kdstore.index.snapshot import Snapshot
from kdstore.ingest.names import axis_names
from kdstore.ingest.source import Batch, Plan, TableSource
from kdstore.support.arrays import Array, Ints

_STEP_VALUES, _STEP_ROWS = 1 << 20, 1 << 15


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
        dtype, m = self._snapshot.contents.style.dtype, len(self.own_axes)
        for rows, points in self._live_rows():
            columns: list[Any] = [*points.astype(dtype).T, *self._by_row.columns(rows)]
            axes = [
                columns[x.column] if x.column < m else columns[x.column].to_numpy()
                for x in plan.axes
            ]
            converted = [
                axis.convert(np.ma.filled(x, np.nan))
                for axis, x in zip(plan.axes, axes, strict=True)
            ]
            kept = {
                name: columns[x.column] for name, x in plan.kept.items() if x.column is not None
            }
            yield Batch(np.stack(converted, axis=1), kept)

    def _live_rows(self) -> Iterator[tuple[Ints, Array]]:
        """Yield runs of rows and their points, which are NaN for a row that was skipped."""
        snapshot, read = self._snapshot, self._by_row.native.points
        contents = snapshot.contents
        step = min(_STEP_ROWS, max(1, _STEP_VALUES // self.width))
        yield np.empty(0, np.int64), np.empty((0, snapshot.geometry.m))
        for part in contents.parts:
            for _, rows in contents.live_slots(part, range(part.extent.size), step, snapshot.kept):
                yield rows, read(rows)
        # Without columns, nothing tells a skipped row from one that is deleted or hidden.
        lacks_rows = snapshot.kept is not None or contents.summary.history.deleted
        for start in range(0, 0 if self._by_row.types else snapshot.n, step):
            points = read(rows := np.arange(start, min(snapshot.n, start + step)))
            live = ~np.isnan(points[:, 0]) if lacks_rows else slice(None)
            yield rows[live], points[live]
