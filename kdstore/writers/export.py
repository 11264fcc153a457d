"""An index's live rows as a file, in row order."""

import os
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np

from kdstore.arguments.scalars import worker_count
from kdstore.building.workspace import Workspace
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.index.by_row import ByRow
from kdstore.index.row_order import LeafOrder, RowOrder
from kdstore.index.snapshot import Snapshot
from kdstore.results.headings import Headings
from kdstore.results.table import Table
from kdstore.support.arrays import Array, set_bits
from kdstore.support.paths import absolute_path
from kdstore.support.progress import Listener
from kdstore.writers import geoparquet
from kdstore.writers.destination import output_file
from kdstore.writers.files import suffix_of, write_csv, write_parquet, writer_for

LAS_SUFFIXES = ".las", ".laz"


class Piece(NamedTuple):
    """Consecutive rows. One that has only values has a point of NaN."""

    points: Array
    columns: dict[str, Values]


_Writer = Callable[[BinaryIO, Iterator[Piece]], None]


class Export:
    """Writes the coordinates and some columns to `path`, which is "-" for standard output."""

    def __init__(
        self,
        snapshot: Snapshot,
        by_row: ByRow,  # for those of its rows that are wanted
        names: Sequence[str],
        path: str,
        note: Callable[[str], None],
        *,
        memory: str | float | None,
        workers: int,
        progress: Listener,
    ) -> None:
        self._snapshot, self._names, self._path, self._note = snapshot, names, path, note
        self._by_row = by_row
        is_piped = path == "-"
        self._folder = tempfile.gettempdir() if is_piped else os.path.dirname(absolute_path(path))
        # A progress line would tear lines that go to the same terminal.
        is_torn = is_piped and sys.stdout.isatty()
        self._workspace = Workspace.of(memory, worker_count(workers), not is_torn and progress)
        self._count = 0

    def write(self, index: str, *, raw: bool, scale: float | None) -> int:
        """Write the file, and return its number of rows. `index` is where they come from."""
        if self._path == "-":
            write_csv(sys.stdout.buffer, map(self._table, self._pieces()), raw)
            return self._count
        with output_file(self._path, [index]) as file:
            is_las = suffix_of(self._path) in LAS_SUFFIXES
            write = self._las_writer(scale) if is_las else self._table_writer(raw)
            with closing(self._pieces()) as pieces:
                write(file, pieces)
        return self._count

    def _stored(self) -> LeafOrder:
        return LeafOrder(self._by_row, self._workspace.room.piece_bytes)

    def _pieces(self) -> Generator[Piece, None, None]:
        """Sort each column into row order, and then yield one piece or more of them all."""
        with self._workspace.in_folder(self._folder) as workspace:
            reporter = workspace.reporter
            order = RowOrder(self._by_row, workspace.room)
            self._count = count = len(order.rows)
            reporter.begin("sorting", count)
            points, columns = order.points(), {}
            for done, name in enumerate(self._names, 1):
                columns[name] = order.column(name)
                reporter.reach(done / len(self._names))
            row_bytes = sum(x.nbytes for x in (points, *columns.values())) // max(1, count)
            step = max(1, workspace.room.piece_bytes // max(1, row_bytes))
            reporter.begin("writing", count)
            for start in range(0, max(1, count), step):
                stop = min(count, start + step)
                own = {name: x.read(start, stop) for name, x in columns.items()}
                yield Piece(points.read(start, stop).data, own)
                reporter.advance(stop - start)

    def _table(self, piece: Piece) -> Table:
        geometry, types = self._snapshot.geometry, self._by_row.types
        headings = Headings.of(geometry, types, self._names, in_match=False, coordinates=True)
        own = ColumnType(piece.points.dtype.name, geometry.coordinate_unit)
        axes = [Values(own, x).without(np.isnan(x)) for x in np.ascontiguousarray(piece.points.T)]
        return Table._of(dict(zip(headings.types, [*axes, *piece.columns.values()], strict=True)))

    def _table_writer(self, raw: bool) -> _Writer:
        write, table = writer_for(self._path, raw=raw, may_have_gaps=False), self._table
        if suffix_of(self._path) == ".parquet":
            geo = None
            if geoparquet.suits(self._snapshot.geometry):
                geo = geoparquet.GeoParquet(self._snapshot.geometry, self._names)
                table = lambda piece: geo.table(*piece)  # noqa: E731
            gappy, metadata = self._with_gaps(), geo.metadata if geo else None
            write = partial(
                write_parquet, folder=self._folder, has_gaps=gappy.__contains__, metadata=metadata
            )
        return lambda file, pieces: write(file, map(table, pieces))

    def _with_gaps(self) -> set[str]:
        """Return the columns of integers or booleans that have gaps."""
        stored = self._stored()
        return {
            name
            for name in self._names
            if stored.by_row.types[name].dtype.kind in "biu"
            and any(values.missing_flags().any() for values in stored.column(name))
        }

    def _las_writer(self, scale: float | None) -> _Writer:
        from kdstore.writers import las

        types = self._by_row.types
        las.require_holdable(self._snapshot.geometry, {x: types[x] for x in self._names})
        self._leave_out_rows_without_points()
        writer = las.LasOutput(self._stored(), self._names, scale, self._note)
        return partial(writer.write, compress=suffix_of(self._path) == ".laz")

    def _leave_out_rows_without_points(self) -> None:
        contents = self._snapshot.contents
        if sum(x.live_slots for x in contents.holders) == sum(x.live for x in contents.shards):
            return
        placed, others = np.zeros(-(-self._snapshot.n // 8), np.uint8), 0
        for rows, points in self._stored().points():
            set_bits(placed, own := rows[~np.isnan(points[:, 0])])
            others += len(rows) - len(own)
        if others:
            self._note(f"leaving out {others:,} row(s) without coordinates, which LAS cannot hold")
            self._by_row = self._snapshot.by_row_among(placed)
