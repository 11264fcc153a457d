"""Reads blocks and cuts space into cells, for a build in many processes."""

from typing import Any

import numpy as np

from kdstore.arguments.coordinates import as_float32, checked_rows
from kdstore.arguments.numbers import FLOAT32, FLOAT64, as_floats, natural_dtype
from kdstore.building.medians import plan_brackets, route
from kdstore.building.options import Options
from kdstore.ingest.adapters import as_table
from kdstore.ingest.batches import Batches
from kdstore.support.arrays import Array, Ints


class BlockReader:
    """Reads each block of a table as any other data is read. It can be sent to other processes."""

    def __init__(self, empty: Any, **options: Any) -> None:
        """Settle the geometry and the columns from a block with no rows, and a build's options."""
        checked = Options.checked(**options)
        (_,) = batches = Batches(empty, checked.target())
        target, self._geometry, axes, kept = batches.plan
        self.axis_places = [axis.column for axis in axes]
        self.kept_places = {name: own.column for name, own in kept.items()}
        reading = target.options._replace(keep=tuple(kept))
        self._target = target._replace(geometry=self._geometry, options=reading)
        self._is_narrowed = checked.dtype is not None and checked.dtype == FLOAT32

    def points(self, block: Any, first: int) -> tuple[Array, Ints]:
        """Return a block's points and rows, checked now: a shuffle would obscure a bad row."""
        target, geometry = self._target, self._geometry
        (batch,) = Batches(block, target, first)
        array = batch.points[:]
        dtype = FLOAT64 if geometry.spherical else natural_dtype(array)
        floats = as_floats(array, "data", dtype, may_round=target.may_round, first_row=first)
        points, usable = checked_rows(
            floats, geometry, "data", first, skip=target.options.skip_invalid
        )
        rows = first + (np.arange(len(points)) if usable is None else np.flatnonzero(usable))
        if self._is_narrowed:
            as_float32(points, rows)
        return points, rows

    def columns(self, block: Any) -> dict[str, Any]:
        (batch,) = Batches(block, self._target)
        return batch.columns

    def labelled(self, columns: list[Array]) -> Any:
        """Give checked coordinates the names, unit and system that they came with."""
        return as_table(columns, self._geometry)


class Cells:
    """Cuts space into cells of about equal population, as a build does from its sample."""

    def __init__(self, points: Array, rows: Ints, count: int) -> None:
        sample, levels = _records(points, rows, points.dtype), max(1, (count - 1).bit_length())
        self._dtype = points.dtype
        self._brackets = plan_brackets(sample, 0, levels, False, cells=count)
        # A bucket that no sampled point reaches joins the cell before it.
        is_reached = route(sample, self._brackets, 0, 1)[1] > 0
        self._numbers = np.cumsum(is_reached, dtype=np.int32).clip(1) - 1
        self.count = int(self._numbers[-1]) + 1

    def sort(self, points: Array, rows: Ints) -> tuple[Array, Ints, Array]:
        """Return points and their rows in the order of their cells, and the cell of each."""
        dealt, sizes = route(_records(points, rows, self._dtype), self._brackets, 0, 1)
        return dealt["point"], dealt["row"], self._numbers.repeat(sizes)


def _records(points: Array, rows: Ints, dtype: Any) -> Array:
    records = np.empty(len(rows), [("point", dtype, points.shape[1:]), ("row", "<i8")])
    records["point"], records["row"] = points, rows
    return records
