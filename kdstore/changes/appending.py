"""Reads the caller's data as more rows for an index, in its geometry, type and columns."""

from typing import Any

import numpy as np

from kdstore.building.new_columns import NewColumns
from kdstore.building.new_points import NewPoints
from kdstore.building.options import Options
from kdstore.building.workspace import Workspace
from kdstore.index.contents import Contents
from kdstore.support.arrays import Array, Floats, Ints
from kdstore.support.errors import RowError


class AppendedPoints(NewPoints):
    rows_are_of = " of what is appended"

    def __init__(self, data: Any, options: Options, workspace: Workspace, to: Contents) -> None:
        self.geometry, self.first_row = to.summary.geometry, to.summary.n
        self.dtype, types = np.dtype(to.style.dtype), to.column_types
        if options.dtype is not None and options.dtype != self.dtype:
            raise ValueError(f"dtype is {options.dtype}, but the index stores {self.dtype}")
        if self.geometry.boxsize and to.shards:
            self._reach = np.max([x.extent.own_box[self.geometry.m :] for x in to.shards], axis=0)
        target = options.target("append")._replace(geometry=self.geometry, stored=types)
        columns = NewColumns(
            workspace.room, types, lambda name: all(x.is_blank for x in to.live_values(name))
        )
        super().__init__(data, options._replace(key=to.key), workspace, target, columns)

    def _settle(self, points: Any) -> None:
        """Do nothing: the index has settled the geometry and the type."""

    def _check_type(self, points: Any) -> None:
        """Accept any type: `_narrow` checks that the values fit."""

    def _add(self, columns: dict[Any, Any], count: int) -> None:
        if count or any(map(len, (self._options.columns or {}).values())):
            super()._add(columns, count)

    def _narrow(self, points: Floats, rows: Ints | range) -> Array:
        narrowed = super()._narrow(points, rows)
        if self._options.dtype is None and (rounded := (narrowed != points).any(axis=1)).any():
            option = self._batches.source.options.spelled("dtype", "float32")
            when = " once it is wrapped into the box" if self.geometry.boxsize else ""
            cause = f"would be rounded{when}, as the index stores float32; {option} allows that"
            raise RowError.of("the appended", rows[int(rounded.argmax())], cause)
        return narrowed
