"""Files of points as one stream of checked chunks."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kdstore.arguments.coordinates import limits_of
from kdstore.arguments.scalars import local_path
from kdstore.arguments.series import as_numpy
from kdstore.arguments.units import unit_name
from kdstore.format.column_types import ColumnType
from kdstore.format.geometry import Geometry
from kdstore.ingest import names as naming
from kdstore.ingest import resolve as selection
from kdstore.ingest.keeping import Keeping
from kdstore.ingest.options import ReadOptions
from kdstore.readers.file_source import Chunk, Table
from kdstore.readers.formats import Member, members_at
from kdstore.readers.text.numbers import Axis
from kdstore.support.arrays import Array
from kdstore.support.errors import RowError


class Files:
    """From `kdstore.read`. Iterating gives `(points, columns)`, with NaN in skipped rows."""

    def __init__(self, paths: Any, options: ReadOptions, index: Geometry | None = None) -> None:
        """Without an index's geometry, the first file settles one."""
        given = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
        self.paths = [local_path(path) for path in given]
        self.options = options.checked()
        if not self.paths:
            raise ValueError("there are no files to read")
        if self.paths.count("-") > 1:
            raise ValueError("standard input can be read only once")
        # A missing or unreadable last file is found before hours of work.
        for path in self.paths:
            if path != "-":
                os.stat(path)
        found = [members_at(path, self.options) for path in self.paths]
        self._members = [member for members in found for member in members]
        self._path_numbers = [number for number, members in enumerate(found) for _ in members]
        self._geometry = index
        self._is_for_an_index = index is not None
        self._first: tuple[Table, list[int]] | None = None
        self._pipes_read: set[str] = set()
        self._stored: Mapping[str, ColumnType] | None = None  # the columns of an index to add to
        self.current = self.paths[0]
        self.known_rows: int | None = None
        self.counts: list[
            tuple[str, int, int]
        ] = []  # once read: each path, its rows and its points

    @property
    def geometry(self) -> Geometry:
        if self._geometry is None:
            self._check_systems()
            table = self._open(self._members[0])
            self._geometry, columns = selection.first_geometry(table)
            self._first = table, columns
        return self._geometry

    @property
    def axes(self) -> tuple[str, ...] | None:
        return self.geometry.axes

    @property
    def coords(self) -> str:
        return self.geometry.coords

    def adjusted(
        self, axes: Sequence[str] | None, coords: str | None, keep: Sequence[str], skip: bool
    ) -> "Files":
        """With what a build says of the same options."""
        own = self.options
        for name, ours, theirs in (("axes", own.axes, axes), ("coords", own.coords, coords)):
            if ours and theirs and ours != theirs:
                raise ValueError(f"{name} is {ours!r} for the files, but {theirs!r} for the index")
        wanted = own._replace(
            axes=own.axes or axes,
            coords=own.coords or coords,
            keep=(*own.keep, *keep),
            skip_invalid=own.skip_invalid or skip,
        ).checked()
        if wanted == own:
            return self
        other = Files(self.paths, wanted)
        other._pipes_read = self._pipes_read
        return other

    def for_index(
        self,
        geometry: Geometry,
        keep: Sequence[str],
        skip: bool,
        stored: Mapping[str, ColumnType] | None = None,
    ) -> "Files":
        """As queries of an index; or, given the columns that it has `stored`, as more rows."""
        if self.options.coords not in (None, geometry.coords):
            raise ValueError(
                f"coords is {self.options.coords!r} for the files, "
                f"but {geometry.coords!r} for the index"
            )
        own = self.options
        wanted = own._replace(keep=(*own.keep, *keep), skip_invalid=own.skip_invalid or skip)
        other = self
        if not (self._is_for_an_index and wanted.checked() == own):
            other = Files(self.paths, wanted, geometry._replace(axes=naming.axis_names(geometry)))
        other._pipes_read, other._stored = self._pipes_read, stored
        return other

    def __iter__(self) -> Iterator[tuple[Array, dict[str, Any]]]:
        geometry, keeping = self.geometry, None
        tally: Counter[str] = Counter()
        left_out: set[str] = set()
        ends = np.zeros((len(self.paths), 2), np.int64)  # the rows and points up to each path's end
        for number, member in enumerate(self._members):
            table, columns = self._first if self._first and not number else self._later(member)
            self._first, self.current = None, table.path
            self.known_rows = table.rows if len(self._members) == 1 else None
            axes = selection.axes_of(table, columns, geometry)
            self._note_conversions(table, axes)
            keeping, file_start = keeping or self._keeping(table, axes), tally["rows"]
            kept = keeping.places_in(table)
            if self._stored is not None:
                self._note_left_out(table, [*columns, *kept], left_out)
            for chunk in self._numbered(_masked_chunks(table, axes, kept), tally):
                first_row = tally["rows"] - file_start
                self._check(table, chunk, tally)
                yield chunk.points, keeping.columns(table, chunk, first_row)
            points = tally["rows"] - tally["invalid"] - tally["withheld"]
            ends[self._path_numbers[number] :] = tally["rows"], points
        self._sum_up(tally)
        counts = np.diff(ends, axis=0, prepend=0).T.tolist()
        self.counts = list(zip(self.paths, *counts, strict=True))

    def _keeping(self, table: Table, axes: Sequence[Axis]) -> Keeping:
        of_queries = self._is_for_an_index and self._stored is None
        return Keeping(self.options.keep, table, axes, self._stored or {}, of_queries=of_queries)

    def _open(self, member: Member) -> Table:
        if member.path == "-" or not os.path.isfile(member.path):
            if member.path in self._pipes_read:
                raise ValueError(f"{member.path!r} is a pipe, which can be read only once")
            self._pipes_read.add(member.path)
        return member.open(self.options, self._names_axes)

    def _later(self, member: Member) -> tuple[Table, list[int]]:
        table = self._open(member)
        columns = selection.columns_for(table, self.geometry)
        if table.names and not self.options.axes and self._is_for_an_index:
            names = [table.names[i] for i in columns]
            if list(map(naming.role, names)) != list(map(naming.role, self.geometry.axes or names)):
                self.options.note(f"{table.path}: using {naming.listing(names)} as coordinates")
        return table, columns

    def _names_axes(self, cells: Sequence[str]) -> bool:
        axes = self.options.axes
        if axes and not selection.are_numbers(axes):
            return all(naming.matches(name, cells) for name in axes)
        wanted = self._geometry.axes if self._geometry and not axes else None
        if wanted and all(naming.matches(name, cells) for name in wanted):
            return True
        return not wanted and bool(naming.plain_choices(cells, None))

    def _check_systems(self) -> None:
        declaring = [x for x in self._members if x.may_declare_crs]
        first, ignore = None, self.options.spelled("ignore_crs", True)
        for table in map(self._open, declaring if len(declaring) > 1 else ()):
            first = first if first and first.crs else table
            selection.check_agreement(table.path, table.crs, first.path, first.crs, ignore)

    def _note_conversions(self, table: Table, axes: Sequence[Axis]) -> None:
        for axis in axes:
            if axis.converts and table.names:
                name, unit = table.names[axis.column], unit_name(axis.unit)
                self.options.note(f"{table.path}: converting {name} from {unit} to {axis.target}")

    def _note_left_out(self, table: Table, used: Sequence[int], noted: set[str]) -> None:
        if names := [name for name in table.other_columns(used) if name not in noted]:
            noted.update(names)
            self.options.note(
                f"{table.path}: leaving out {naming.listing(names)}, which the index does not store"
            )

    def _numbered(self, chunks: Iterator[Chunk], tally: Counter[str]) -> Iterator[Chunk]:
        """A reader numbers a bad row within its chunk."""
        try:
            yield from chunks
        except RowError as error:
            raise RowError(str(error), tally["rows"] + error.row, error.cause) from None

    def _check(self, table: Table, chunk: Chunk, tally: Counter[str]) -> None:
        """Bad rows become NaN or an error here, while their place in the file is known."""
        points, first_row = chunk.points, tally["rows"]
        tally["rows"] += len(points)
        limits, withheld = limits_of(self.geometry), chunk.withheld
        if withheld is not None and withheld.any():
            points[withheld] = np.nan
            tally["withheld"] += int(withheld.sum())
        elif float(np.abs(points).max(initial=0)) <= limits.min():  # much quicker than by axis
            return
        invalid = ~(np.abs(points) <= limits)
        if withheld is not None:
            invalid[withheld] = False
        if not invalid.any():
            return
        rows = np.flatnonzero(invalid.any(axis=1))
        row = int(rows[0])
        place, cause = chunk.describe(row)
        cause = cause or self._cause(points[row], int(invalid[row].argmax()))
        if not self.options.skip_invalid:
            advice = f"{self.options.spelled('skip_invalid', True)} skips such rows"
            raise RowError(f"{table.path}, {place}: {cause} ({advice})", first_row + row, cause)
        if not tally["invalid"]:
            self._first_skipped = f"{table.path}, {place}: {cause}"
            self.options.note(f"first skipped: {self._first_skipped}")
        tally["invalid"] += len(rows)
        points[rows] = np.nan

    def _cause(self, point: Array, axis: int) -> str:
        geometry = self.geometry
        name = naming.axis_names(geometry)[axis]
        if not np.isfinite(point[axis]):
            return f"{name} is {point[axis]}, which is missing or not finite"
        hint = "; are the axes swapped?" if geometry.spherical else ""
        return f"{name} is {point[axis]}, which is out of range{hint}"

    def _sum_up(self, tally: Counter[str]) -> None:
        include = self.options.spelled("withheld", True)
        if tally["rows"] == tally["invalid"] + tally["withheld"] > 0:
            reason = (
                self._first_skipped if tally["invalid"] else f"they are withheld; see {include}"
            )
            raise ValueError(f"all {tally['rows']:,} row(s) would be skipped: {reason}")
        if tally["invalid"]:
            self.options.note(
                f"skipped {tally['invalid']:,} invalid row(s); the others keep their numbers"
            )
        if tally["withheld"]:
            self.options.note(
                f"skipped {tally['withheld']:,} withheld point(s); {include} keeps them"
            )

    def __repr__(self) -> str:
        return f"<Files {naming.listing(self.paths)}>"


def _masked_chunks(table: Table, axes: Sequence[Axis], kept: Sequence[int]) -> Iterator[Chunk]:
    """astropy may save a column's mask beside it, as "name.mask"."""
    names, used = list(table.names or ()), [*(axis.column for axis in axes), *kept]
    masks = {
        place: names.index(f"{names[i]}.mask")
        for place, i in enumerate(used if names else ())
        if f"{names[i]}.mask" in names
    }
    for chunk in table.chunks(axes, [*kept, *masks.values()]):
        values = chunk.kept[: len(kept)]
        for place, flags in zip(masks, chunk.kept[len(kept) :], strict=True):
            hidden = np.array([x in (True, "True") for x in np.asarray(flags).tolist()], bool)
            if place < len(axes):
                chunk.points[hidden, place] = np.nan
            else:
                at = place - len(axes)
                values[at] = np.ma.MaskedArray(as_numpy(values[at]), hidden)
        yield chunk._replace(kept=values)
