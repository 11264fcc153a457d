"""The caller's data as a stream of checked blocks, ready to store."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.columns import named_columns
from kdstore.arguments.coordinates import as_float32, checked_rows, require_wrappable
from kdstore.arguments.labels import parts_of, require_same_labels
from kdstore.arguments.numbers import FLOAT32, FLOAT64, as_floats, natural_dtype
from kdstore.arguments.scalars import with_periods
from kdstore.building.budget import Budget
from kdstore.building.column_writer import ColumnWriter
from kdstore.building.options import Options, check_storage
from kdstore.format.shape import MAX_ROWS
from kdstore.format.sources import SourceFile
from kdstore.ingest.frames import frame_of, is_stream, unpaired
from kdstore.ingest.points import Points, find_columns, first_points, later_points
from kdstore.readers.files import Files
from kdstore.support.arrays import Array, DType, Floats, Ints

# Raises unless there is room for so many bytes of a thing.
RoomCheck = Callable[[int, str], None]


class Block(NamedTuple):
    points: Array  # as searched, in the storage type
    degrees: Floats | None
    rows: Ints | range

    def row_numbers(self) -> Ints:
        rows = self.rows
        return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows


class Source:
    """Reads as far as the first chunk, which settles the geometry and the storage type."""

    first_row = 0
    _axes_only_by_name = False
    _reach: Any = 0  # the greatest magnitude on each axis, where a period is huge

    def __init__(
        self, data: Any, options: Options, columns: ColumnWriter, require_room: RoomCheck
    ) -> None:
        if isinstance(data, str | os.PathLike):
            raise ValueError(
                f"{str(data)!r:.80} is a name, not points: kdstore.read gives those of a file, "
                "and kdstore.open opens an index"
            )
        self._files: Files | None = None
        if isinstance(data, Files):
            data = self._files = self._adjusted(data, options)
            # Whatever is still invalid in them has been allowed and counted.
            options = options._replace(axes=None, kept=(), skip_invalid=True)
        self._options = options
        self._columns, self._require_room = columns, require_room
        self.rows_read = 0
        self.extreme = False
        self._streamed = is_stream(data)
        if options.columns and not self._streamed:
            require_same_labels([*parts_of(data, "data"), *parts_of(options.columns, "columns")])
        chunks = map(unpaired, data) if self._streamed else iter([(data, None)])
        chunks = self._prepared(chunks)
        first = next(chunks, None) or self._no_chunk()
        points = self._settle(*first)
        self.known_rows: int | None = None if self._streamed else points.shape[0]
        self._whole = None if self._streamed else points.table
        self._first, self._later = (points, *first), chunks

    def _adjusted(self, files: Files, options: Options) -> Files:
        return files.adjusted(options.axes, options.coords, options.kept, options.skip_invalid)

    def _prepared(self, chunks: Iterator[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
        return chunks

    def _no_chunk(self) -> tuple[Any, Any]:
        raise ValueError("data gave no chunks; for an empty index, give one of shape (0, m)")

    def _settle(self, values: Any, columns: Any) -> Points:
        options = self._options
        points, found = first_points(values, options.axes, options.coords, options.kept)
        self._check_shape(points)
        self.geometry = with_periods(
            self._files.geometry if self._files else found, options.boxsize
        )
        check_storage(options.dtype, self.geometry.coords)
        self.dtype: DType = self._natural_dtype(points) if options.dtype is None else options.dtype
        return points

    @property
    def n(self) -> int:
        """One past the highest row number."""
        numbers = self._options.row_numbers
        if numbers is None:
            return self.first_row + self.rows_read
        return int(numbers.max(initial=-1)) + 1

    def files_read(self) -> list[SourceFile]:
        files, end = [], self.first_row
        for name, rows, points in self._files.counts if self._files else ():
            start, end = end, end + rows
            if name != "-":
                files.append(SourceFile(os.path.normpath(name), range(start, end), points))
        return files

    def in_place(self, budget: Budget) -> Block | None:
        """The whole input, if it is an array that can be indexed as it lies."""
        table = self._whole
        if (
            self._options.row_numbers is not None
            or self._options.kept
            or type(table) not in (np.ndarray, np.memmap)
            or table is None
            or table.dtype != self.dtype
            or not (table.flags.c_contiguous and table.flags.aligned)
            or self.geometry.spherical
            or self.geometry.boxsize
        ):
            return None
        worst = kernels.worst_magnitude(table, self._options.workers)
        if worst == kernels.UNUSABLE:
            return None
        self.extreme = worst == kernels.EXTREME
        self._add_own_columns(table, None, len(table), budget)
        self.rows_read = len(table)
        self._add_whole_columns(budget)
        return Block(
            table, None, np.arange(self.first_row, self.n) if self.first_row else range(self.n)
        )

    def blocks(self, budget: Budget) -> Iterator[Block]:
        # Kept on self, this would be a cycle, and hold the caller's data after the build.
        later = ((self._later_points(values), values, own) for values, own in self._later)
        for points, values, columns in chain([self._first], later):
            with self._naming_the_file():
                self._check_chunk(points)
                self._check_type(points)
                self._add_own_columns(values, columns, points.shape[0], budget)
                for start in range(0, points.shape[0], budget.block):
                    yield self._clean(self._read(points, start, budget.block))
        self._add_whole_columns(budget)

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError) as error:
            if self._files:
                error.args = (f"{self._files.current}: {error}",)
            raise

    def _add_own_columns(self, values: Any, columns: Any, count: int, budget: Budget) -> None:
        own = {} if columns is None else named_columns(columns)
        if own and self._options.columns is not None:
            raise ValueError("give columns either with the chunks or as columns=, not both")
        if kept := self._options.kept:
            frame = frame_of(values)
            if frame is None:
                raise TypeError("columns must map names to values, unless data is a frame")
            own |= dict(zip(kept, map(frame.column, find_columns(frame, kept)), strict=True))
        if self._options.columns is None:
            self._columns.append(own, count, budget.block_bytes)

    def _add_whole_columns(self, budget: Budget) -> None:
        if self._options.columns is not None:
            self._columns.append(self._options.columns, self.rows_read, budget.block_bytes)

    def _later_points(self, values: Any) -> Points:
        axes, kept = self._options.axes, self._options.kept
        points = later_points(
            values, self.geometry, axes, kept, only_by_name=self._axes_only_by_name
        )
        self._check_shape(points)
        self.geometry = self.geometry._replace(crs=self.geometry.crs or points.crs)
        return points

    def _read(self, points: Points, start: int, count: int) -> Array:
        may_round, unit = self._options.dtype is not None, self.geometry.coordinate_unit
        return points.read(slice(start, start + count), unit, "data", self.rows_read, may_round)

    def _check_shape(self, points: Points) -> None:
        if len(points.shape) != 2:
            what = "each chunk of data" if self._streamed else "data"
            advice = "; pass a list of chunks as iter(chunks)" if len(points.shape) == 3 else ""
            raise ValueError(f"{what} must have shape (n, m), not {points.shape}{advice}")
        count, m = points.shape
        if self.first_row + self.rows_read + count > MAX_ROWS:
            raise ValueError(f"an index can give out at most {MAX_ROWS:,} row numbers")
        if not self._options.skip_invalid:
            stored = natural_dtype(points) if self._options.dtype is None else self._options.dtype
            self._require_room(count * (m * stored.itemsize + 4), f"{count:,} points")

    def _natural_dtype(self, points: Points) -> DType:
        if self.geometry.spherical or natural_dtype(points) == FLOAT64:
            return FLOAT64
        # Wrapping into a box can need more digits than float32 has.
        for start in range(0, points.shape[0] if self.geometry.boxsize else 0, 1 << 12):
            block = as_floats(self._read(points, start, 1 << 12), "data")
            wrapped = self.geometry.to_searched(block[np.isfinite(block).all(axis=1)], 1)
            if (wrapped != wrapped.astype(FLOAT32)).any():
                return FLOAT64
        return FLOAT32

    def _check_chunk(self, points: Points) -> None:
        if points.shape[1] != self.geometry.m:
            raise ValueError(
                f"the chunk at row {self.rows_read} has {points.shape[1]} coordinates, "
                f"but the first had {self.geometry.m}"
            )

    def _check_type(self, points: Points) -> None:
        if self._options.dtype is None and self._streamed and self.dtype == FLOAT32:
            fits = np.can_cast(points.dtype, FLOAT32) and points.dtype != FLOAT32
            if points.shape[0] and not fits and self._natural_dtype(points) != FLOAT32:
                option = self._files.options.spelled("dtype") if self._files else "dtype="
                when = " once it is wrapped into the box" if points.dtype == FLOAT32 else ""
                raise ValueError(
                    f"the chunk at row {self.rows_read} needs float64{when}, "
                    f"but the first was float32; pass {option} to choose one for all"
                )

    def _clean(self, array: Array) -> Block:
        options, first = self._options, self.rows_read
        self.rows_read += len(array)
        exact = self.dtype if natural_dtype(array) == FLOAT32 else FLOAT64
        points = as_floats(
            array, "data", exact, may_round=options.dtype is not None, first_row=first
        )
        # Another thread could change the caller's array after it has been checked.
        if not self._files and np.may_share_memory(points, array):
            points = points.copy()
        points, kept = checked_rows(points, self.geometry, "data", first, skip=options.skip_invalid)
        places: Ints | range = (
            range(first, self.rows_read) if kept is None else first + np.flatnonzero(kept)
        )
        self._reach = require_wrappable(points, self.geometry, "data", places, self._reach)
        rows = self._numbers_of(places)
        searched = self.geometry.to_searched(points, options.workers)
        if self.geometry.spherical:
            return Block(searched, points, rows)
        stored = searched if searched.dtype == self.dtype else self._narrow(searched, places)
        self.extreme |= kernels.worst_magnitude(stored, 1) == kernels.EXTREME
        return Block(stored, None, rows)

    def _numbers_of(self, places: Ints | range) -> Ints | range:
        numbers, first = self._options.row_numbers, self.first_row
        if not isinstance(places, range):
            return first + places if numbers is None else numbers[places]
        if numbers is None:
            return range(first + places.start, first + places.stop)
        return numbers[places.start : places.stop]

    def _narrow(self, points: Floats, rows: Ints | range) -> Array:
        narrowed = as_float32(points, rows)
        for axis, size in enumerate(self.geometry.boxsize or ()):
            if size:  # rounding may have carried a point onto the far edge
                narrowed[narrowed[:, axis].astype(FLOAT64) >= size, axis] = 0
        return narrowed
