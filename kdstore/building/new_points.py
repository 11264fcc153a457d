"""The caller's data as a stream of checked blocks, ready to store."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.columns import without_structs
from kdstore.arguments.coordinates import as_float32, checked_rows, require_wrappable
from kdstore.arguments.labels import parts_of, require_same_labels
from kdstore.arguments.numbers import FLOAT32, FLOAT64, as_floats, natural_dtype
from kdstore.building.keys import require_among, require_keys
from kdstore.building.new_columns import NewColumns, require_few_columns
from kdstore.building.options import Options, check_storage
from kdstore.building.records import Block
from kdstore.building.row_values import RowValues
from kdstore.building.workspace import Shares, Workspace
from kdstore.columns.stash import Stash
from kdstore.format.schema import Style
from kdstore.format.shape import MAX_ROWS
from kdstore.format.sources import SourceFile
from kdstore.ingest.batches import Batches, with_periods
from kdstore.ingest.options import Target
from kdstore.ingest.source import Batch, TableStream
from kdstore.support.arrays import Array, DType, Floats, Ints


class NewPoints:
    """A source of the caller's points, which passes their columns to `columns` as it is read.

    Making one reads the first batch, which settles the geometry and the storage type.
    """

    first_row = 0
    rows_are_of = ""  # for messages
    _reach: Any = 0  # the greatest magnitude on each axis, where a period is huge

    def __init__(
        self,
        data: Any,
        options: Options,
        workspace: Workspace,
        target: Target | None = None,
        columns: NewColumns | None = None,
    ) -> None:
        self._options, self._workspace = options, workspace
        self.columns = columns or NewColumns(workspace.room)
        self.rows_read, self.extreme = 0, False
        self._batches = batches = Batches(
            data, (target or options.target())._replace(room=workspace.room)
        )
        self._stream = data if isinstance(data, TableStream) else None
        if options.columns and not batches.is_stream:
            require_same_labels([*parts_of(data, "data"), *parts_of(options.columns, "columns")])
        self._later = iter(batches)
        self._first: Batch | None = next(self._later)
        self._is_whole = not batches.is_stream and batches.source.shape is not None
        self.known_rows: int | None = self._first.points.shape[0] if self._is_whole else None
        self._require_room(self._first.points)
        self._settle(self._first.points)

    def _settle(self, points: Any) -> None:
        options = self._options
        if options.key is not None and options.row_numbers is None:
            # Now, as the column that was meant may have been taken for a coordinate.
            assert self._first is not None
            given = without_structs((options.columns or {}) | self._first.columns)
            require_among(options.key, dict.fromkeys([*(self._batches.source.names or ()), *given]))
        self.geometry = with_periods(self._batches.plan.geometry, options.boxsize)
        check_storage(options.dtype, self.geometry.coords)
        self.dtype: DType = self._natural_dtype(points) if options.dtype is None else options.dtype

    @property
    def n(self) -> int:
        """One past the highest row number."""
        numbers = self._options.row_numbers
        if numbers is None:
            return self.first_row + self.rows_read
        return int(numbers.max(initial=-1)) + 1

    @property
    def style(self) -> Style:
        return self._options.style(self.dtype, self.geometry.dims)

    def values(self) -> RowValues:
        """Return the columns, once all the points have been read. Any key is checked."""
        numbers, room = self._options.row_numbers, self._workspace.room
        rows = (
            range(self.first_row, self.n) if numbers is None else Stash.of_integers([numbers], room)
        )
        values = self.columns.at_rows(rows)
        # A shard's columns may come apart from it.
        if (key := self._options.key) is not None and (values.types or numbers is None):
            # In a file, an empty cell is how a gap is written.
            is_file = self._batches.source.is_file
            require_keys(
                values, key, room, self.rows_are_of, self.first_row, may_be_empty=not is_file
            )
        return values

    def files_read(self) -> list[SourceFile]:
        files, end = [], self.first_row
        for name, rows, points in self._stream.counts if self._stream else ():
            start, end = end, end + rows
            if name != "-":
                files.append(SourceFile(os.path.normpath(name), range(start, end), points))
        return files

    def in_place(self, shares: Shares) -> Block | None:
        """Return the whole input, if it is an array that can be indexed in one piece."""
        assert self._first is not None
        table, geometry = self._first.points, self.geometry
        if not (
            self._is_whole
            and self._options.row_numbers is None
            and type(table) in (np.ndarray, np.memmap)
            and table.dtype == self.dtype
            and table.flags.c_contiguous
            and table.flags.aligned
            and not geometry.boxsize
        ):
            return None
        worst = kernels.worst_magnitude(table, self._options.workers)
        if worst == kernels.UNUSABLE:
            return None
        self._add_columns(self._first)
        if geometry.spherical:
            with self._naming_the_file():
                block = self._clean(table)
        else:
            self.extreme, self.rows_read = worst == kernels.EXTREME, len(table)
            block = Block(table, None, range(self.first_row, self.n))
        return block._replace(rows=block.row_numbers()) if self.first_row else block

    def blocks(self, shares: Shares) -> Iterator[Block]:
        first, self._first = iter([self._first] if self._first else []), None
        for batch in chain(first, self._later):
            self._workspace.reporter.expect(self._stream.known_rows if self._stream else None)
            self.geometry = self.geometry._replace(crs=self._batches.plan.geometry.crs)
            with self._naming_the_file():
                self._require_room(batch.points)
                self._check_type(batch.points)
                self._add_columns(batch)
                for start in range(0, batch.points.shape[0], shares.block):
                    yield self._clean(batch.points[start : start + shares.block])
        if self._options.columns is not None and not self._is_whole:
            self._add_supplied(self._options.columns)

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError) as error:
            if self._batches.source.is_file:
                error.args = (f"{self._batches.source.label}: {error}",)
            raise

    def _add_columns(self, batch: Batch) -> None:
        supplied = self._options.columns
        if supplied is None or self._is_whole:
            self._add((supplied or {}) | batch.columns, batch.points.shape[0])
        elif list(batch.columns) == [self._unasked_key]:
            self._add(batch.columns, batch.points.shape[0])
        elif batch.columns:
            raise ValueError("give columns either with the chunks or as columns=, not both")

    @property
    def _unasked_key(self) -> str | None:
        """The key, if a build takes it from the chunks although the other columns come apart."""
        target = self._batches.plan.target
        is_supplied = target.key in (self._options.columns or ())
        return None if is_supplied or target.use != "build" else target.key

    def _add_supplied(self, columns: dict[Any, Any]) -> None:
        """Add the columns that came apart from the chunks, now that their rows are counted."""
        if self._unasked_key is None:
            self._add(columns, self.rows_read)
        else:
            others = NewColumns(self._workspace.room)
            others.append(columns, self.rows_read)
            self.columns.spools.update(others.spools)
            require_few_columns(len(self.columns.spools))

    def _add(self, columns: dict[Any, Any], count: int) -> None:
        self.columns.append(columns, count)

    def _require_room(self, points: Any) -> None:
        (count, m), dtype = points.shape, self._options.dtype
        if self.first_row + self.rows_read + count > MAX_ROWS:
            raise ValueError(f"an index can give out at most {MAX_ROWS:,} row numbers")
        if not self._options.reading.skip_invalid:
            size = (natural_dtype(points) if dtype is None else dtype).itemsize
            self._workspace.require_room(count * (m * size + 4), f"{count:,} points")

    def _natural_dtype(self, points: Any) -> DType:
        if self.geometry.spherical or natural_dtype(points) == FLOAT64:
            return FLOAT64
        # Wrapping into a box can need more digits than float32 has.
        for start in range(0, points.shape[0] if self.geometry.boxsize else 0, 1 << 12):
            block = as_floats(points[start : start + (1 << 12)], "data")
            wrapped = self.geometry.to_searched(block[np.isfinite(block).all(axis=1)], 1)
            if (wrapped != wrapped.astype(FLOAT32)).any():
                return FLOAT64
        return FLOAT32

    def _check_type(self, points: Any) -> None:
        if self._options.dtype is None and not self._is_whole and self.dtype == FLOAT32:
            fits = np.can_cast(points.dtype, FLOAT32) and points.dtype != FLOAT32
            if points.shape[0] and not fits and self._natural_dtype(points) != FLOAT32:
                option = self._batches.source.options.spelled("dtype")
                when = " once it is wrapped into the box" if points.dtype == FLOAT32 else ""
                raise ValueError(
                    f"the chunk at row {self.rows_read} needs float64{when}, "
                    f"but the first was float32; pass {option} to choose one for all"
                )

    def _clean(self, array: Array) -> Block:
        options, first, is_checked = self._options, self.rows_read, self._batches.source.is_checked
        self.rows_read += len(array)
        exact = self.dtype if natural_dtype(array) == FLOAT32 else FLOAT64
        points = as_floats(
            array, "data", exact, may_round=options.dtype is not None, first_row=first
        )
        # Another thread could change the caller's array after it has been checked. Degrees are
        # copied as they are checked.
        if not (is_checked or self.geometry.spherical) and np.may_share_memory(points, array):
            points = points.copy()
        skip = is_checked or options.reading.skip_invalid
        points, kept = checked_rows(
            points, self.geometry, "data", first, skip=skip, workers=options.workers
        )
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
