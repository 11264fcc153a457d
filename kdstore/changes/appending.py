"""The caller's data as more rows for an index, which settles their geometry, type and columns."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from kdstore.arguments.labels import parts_of, require_same_labels
from kdstore.building.budget import Budget
from kdstore.building.column_writer import ColumnWriter
from kdstore.building.new_points import RoomCheck, Source
from kdstore.building.options import Options
from kdstore.index.contents import Contents
from kdstore.ingest.frames import Frame, frame_of
from kdstore.ingest.names import listing
from kdstore.ingest.points import Points, find_columns
from kdstore.readers.files import Files
from kdstore.support.arrays import Array, Floats, Ints
from kdstore.support.errors import RowError


class Appended(Source):
    _axes_only_by_name = True

    def __init__(
        self,
        data: Any,
        options: Options,
        columns: ColumnWriter,
        require_room: RoomCheck,
        to: Contents,
    ) -> None:
        self.geometry, self.first_row = to.summary.geometry, to.summary.n
        self.dtype = np.dtype(to.style.dtype)
        self._types, self._names = to.column_types, tuple(to.column_types)
        if isinstance(data, str | bytes | os.PathLike):
            raise TypeError("append takes points, not a path; kdstore.read(path) gives a file's")
        if options.dtype is not None and options.dtype != self.dtype:
            raise ValueError(f"dtype is {options.dtype}, but the index stores {self.dtype}")
        if self.geometry.boxsize and to.shards:
            self._reach = np.max([x.extent.own_box[self.geometry.m :] for x in to.shards], axis=0)
        if options.columns:
            require_same_labels([*parts_of(data, "append"), *parts_of(options.columns, "columns")])
        frame = frame_of(data)  # once: a lazy one is computed for it
        has_no_shape = not frame.names if frame else isinstance(data, list | tuple) and not data
        super().__init__(
            iter(()) if has_no_shape else frame or data, options, columns, require_room
        )

    def _adjusted(self, files: Files, options: Options) -> Files:
        stated = options.kept or options.columns is not None or files.options.keep
        keep = options.kept if stated else self._names
        return files.for_index(self.geometry, keep, options.skip_invalid, self._types)

    def _prepared(self, chunks: Iterator[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
        m = self.geometry.m
        return ((_as_rows(values, m), own) for values, own in chunks)

    def _no_chunk(self) -> tuple[Any, Any]:
        return np.empty((0, self.geometry.m), self.dtype), None

    def _settle(self, values: Any, columns: Any) -> Points:
        options, frame, axes = self._options, frame_of(values), self.geometry.axes
        if frame is not None and frame.kind == "table":
            names = tuple(x for x, own in self._types.items() if not own.traces or x in frame.names)
            if options.columns is None and columns is None:
                options = options._replace(kept=options.kept or names)
            elif options.columns is not None and not self._streamed:
                others = [name for name in names if name not in options.columns]
                own = zip(others, map(frame.column, find_columns(frame, others)), strict=True)
                options = options._replace(columns=options.columns | dict(own))
            # A table's geometries come first only for an index that was made from such.
            if axes and not self.geometry.crs and set(axes) <= set(map(str, frame.names)):
                options = options._replace(axes=axes)
        self._options = options
        points = self._later_points(values)
        self._check_chunk(points)
        return points

    def _later_points(self, values: Any) -> Points:
        points = super()._later_points(values)
        if isinstance(values, Frame) and values.is_listed and values.kind == "table":
            self._refuse_unknown_fields(values, points)
        return points

    def _refuse_unknown_fields(self, records: Frame, points: Points) -> None:
        """A frame may be wider than the index, but a record's every field was meant to be kept."""
        used = {
            *points.names,
            *(records.names[i] for i in find_columns(records, self._options.kept)),
        }
        if unknown := [name for name in records.names if name not in used]:
            raise ValueError(
                f"what is appended has the field(s) {listing(unknown)}, which would be lost: the "
                f"index has the columns [{listing(self._names)}]. Leave them out of the records"
            )

    def _add_own_columns(self, values: Any, columns: Any, count: int, budget: Budget) -> None:
        if count:
            super()._add_own_columns(values, columns, count, budget)

    def _check_chunk(self, points: Points) -> None:
        if points.shape[1] != self.geometry.m:
            raise ValueError(
                f"the appended points have {points.shape[1]} coordinates, "
                f"but the index has {self.geometry.m}"
            )

    def _check_type(self, points: Points) -> None:
        """Any will do, if its values fit."""

    def _narrow(self, points: Floats, rows: Ints | range) -> Array:
        narrowed = super()._narrow(points, rows)
        if self._options.dtype is None and (rounded := (narrowed != points).any(axis=1)).any():
            files = self._files
            option = files.options.spelled("dtype", "float32") if files else 'dtype="float32"'
            when = " once it is wrapped into the box" if self.geometry.boxsize else ""
            cause = f"would be rounded{when}, as the index stores float32; {option} allows that"
            raise RowError.of("the appended", rows[int(rounded.argmax())], cause)
        return narrowed


def _as_rows(values: Any, m: int) -> Any:
    """One point may come alone."""
    frame = frame_of(values)
    if frame is not None:
        return frame if frame.shape else frame._replace(shape=(1,), is_listed=True)
    if isinstance(values, list | tuple):
        return [values] if len(values) == m > 1 and not np.ndim(values[0]) else values
    return [values] if m > 1 and getattr(values, "shape", None) == (m,) else values
