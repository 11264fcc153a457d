"""The base classes of the readers, and the helpers that they share."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kdstore.arguments.columns import values_of
from kdstore.arguments.numbers import FLOAT32, FLOAT64, as_floats, natural_dtype
from kdstore.arguments.units import unit_name
from kdstore.columns.cells import TextCells
from kdstore.columns.values import Values
from kdstore.ingest.names import axis_names, listing, matches, plain_choices, role
from kdstore.ingest.options import ReadOptions
from kdstore.ingest.resolve import resolve
from kdstore.ingest.source import Axis, Batch, Plan, TableSource
from kdstore.readers.chunks import Chunk, RowChecks
from kdstore.readers.keeping import Keeping
from kdstore.readers.text.numbers import NumberParser
from kdstore.support.arrays import Array
from kdstore.support.errors import RowError

CHUNK_VALUES = 1 << 20  # numpy puts arrays of half as many in small pages, which fault more


class NamesAxes(NamedTuple):
    """Tells whether a row of names has the wanted coordinates."""

    wanted: Sequence[str] = ()  # if there are none, any plainly named coordinates will do

    def __call__(self, cells: Sequence[str]) -> bool:
        if self.wanted:
            return all(matches(name, cells) for name in self.wanted)
        return bool(plain_choices(cells, None))


@dataclass
class Shared:
    """What the files of one reading have in common."""

    checks: RowChecks
    reopen: Callable[[], Iterator["FileSource"]]  # gives them all anew, except for pipes
    keeping: Keeping | None = None
    left_out: set[str] = field(default_factory=set)  # the columns that a note has named


class FileSource(TableSource):
    """One file. A reader gives its schema and its `chunks`, which are checked and typed here."""

    is_file = is_checked = True
    shared: Shared

    def __init__(self, path: str, options: ReadOptions) -> None:
        super().__init__()
        self.path = self.label = path
        self.options = options

    @abstractmethod
    def chunks(self, axes: Sequence[Axis], keep: Sequence[int]) -> Iterator[Chunk]:
        """Read the points and some columns, in one chunk or more. A RowError counts within one."""

    def with_decimal_points(self, cells: Values) -> Values:
        """Rewrite cells that are meant as numbers with a point for the file's decimal mark."""
        return cells

    def all_columns(self) -> dict[str, int]:
        """Return every column but the masks that astropy saves beside others."""
        headings = self.headings()
        return {
            x: i for x, i in headings.items() if not (x.endswith(".mask") and x[:-5] in headings)
        }

    def batches(self, plan: Plan, first_row: int) -> Iterator[Batch]:
        shared, checks = self.shared, self.shared.checks
        if shared.keeping is None:
            shared.keeping = Keeping(plan, self.options, partial(_read_again, shared.reopen, plan))
        keeping = shared.keeping
        places = {
            name: self.column(name) for name, x in keeping.kept.items() if x.column is not None
        }
        self._note_plan(plan, [*(x.column for x in plan.axes), *places.values()])
        chunks, start = self._masked_chunks(plan.axes, list(places.values())), checks.rows
        while chunk := _next_of(chunks, checks.rows):
            rows = range(checks.rows - start, checks.rows - start + len(chunk.points))
            is_first = not checks.rows
            checks.check(self.path, chunk, plan.geometry)
            read = dict(zip(places, chunk.kept, strict=True))
            columns = {
                name: self._typed(keeping, name, read[name], places[name], chunk)
                if name in read
                else keeping.trace(name, self.path, rows)
                for name in keeping.kept
            }
            if is_first and rows and plan.target.use == "build" and self.options.notes:
                checks.note_if_degrees(chunk.points, plan.geometry)
                cells = {
                    name: columns[name] for name in read if isinstance(read[name], list | TextCells)
                }
                keeping.note_numbers_as_text(cells)
            yield Batch(chunk.points, columns)

    def _typed(self, keeping: Keeping, name: str, given: Any, column: int, chunk: Chunk) -> Values:
        try:
            return keeping.typed(
                name, given, self.unit(column), chunk.points, self.with_decimal_points
            )
        except RowError as error:
            line = f"{self.path}, {chunk.describe(error.row)[0]}"
            raise ValueError(f"{line}: column {name!r}: {error.cause}") from None

    def _note_plan(self, plan: Plan, used: Sequence[int]) -> None:
        note, names = self.options.note, [self.heading(axis.column) for axis in plan.axes]
        is_chosen = self.names and not self.options.axes and plan.target.use != "build"
        if is_chosen and list(map(role, names)) != list(map(role, axis_names(plan.geometry))):
            note(f"{self.path}: using {listing(names)} as coordinates")
        for name, axis in zip(names if self.names else (), plan.axes, strict=False):
            if axis.converts:
                note(f"{self.path}: converting {name} from {unit_name(axis.unit)} to {axis.target}")
        others = self.all_columns() if plan.target.use == "append" else {}
        if new := [x for x, i in others.items() if i not in used and x not in self.shared.left_out]:
            self.shared.left_out.update(new)
            note(f"{self.path}: leaving out {listing(new)}, which the index does not store")

    def _masked_chunks(self, axes: Sequence[Axis], kept: Sequence[int]) -> Iterator[Chunk]:
        """Apply the mask that astropy may save beside a column, as "name.mask"."""
        names, used = list(self.names or ()), [*(axis.column for axis in axes), *kept]
        masks = {
            place: names.index(f"{names[i]}.mask")
            for place, i in enumerate(used if names else ())
            if f"{names[i]}.mask" in names
        }
        for chunk in self.chunks(axes, [*kept, *masks.values()]):
            values = chunk.kept[: len(kept)]
            for place, flags in zip(masks, chunk.kept[len(kept) :], strict=True):
                hidden = np.array([x in (True, "True") for x in np.asarray(flags).tolist()], bool)
                if (at := place - len(axes)) < 0:
                    chunk.points[hidden, place] = np.nan
                else:
                    values[at] = values_of(names[kept[at]], values[at]).without(hidden)
            yield chunk._replace(kept=values)


def _read_again(reopen: Callable[[], Iterator[FileSource]], plan: Plan, name: str) -> Iterator[Any]:
    """Read a column from all the files anew, in chunks."""
    for file in reopen():
        axes = resolve(file, plan.target._replace(geometry=plan.geometry)).axes
        try:
            yield from (chunk.kept[0] for chunk in file.chunks(axes, [file.column(name)]))
        except RowError as error:  # whose row is not among those being converted
            raise ValueError(str(error)) from None


def _next_of(chunks: Iterator[Chunk], first_row: int) -> Chunk | None:
    try:
        return next(chunks, None)
    except RowError as error:
        raise RowError(str(error), first_row + error.row, error.cause) from None


class TypedFile(FileSource):
    """A table whose columns come as arrays."""

    @abstractmethod
    def blocks(self, wanted: Sequence[int], axes: Sequence[int]) -> Iterator[dict[int, Any]]:
        """Give the wanted columns, in one block or more. Those of `axes` are numpy's arrays."""

    def chunks(self, axes: Sequence[Axis], keep: Sequence[int]) -> Iterator[Chunk]:
        places, start = [axis.column for axis in axes], 0
        for block in self.blocks(list(dict.fromkeys((*places, *keep))), places):
            chunk = self._chunk(start, block, axes, keep)
            start += len(chunk.points)
            yield chunk
        if self.rows not in (None, start):
            raise ValueError(f"{self.path} is cut short: it has {start:,} of {self.rows:,} rows")

    def _chunk(
        self, start: int, block: dict[int, Any], axes: Sequence[Axis], keep: Sequence[int]
    ) -> Chunk:
        columns = [self._floats(block[axis.column], axis, start) for axis in axes]

        def describe(row: int) -> tuple[str, str | None]:
            for axis, floats in zip(axes, columns, strict=True):
                cells = block[axis.column][row : row + 1]
                if cells.dtype.kind in "OSUT" and not np.isfinite(floats[row]):
                    fault = self._numbers.complaint(_as_texts(cells)[0])
                    return f"row {start + row}", f"{self.heading(axis.column)} {fault}"
            return f"row {start + row}", None

        return Chunk(np.stack(columns, axis=1), [block[i] for i in keep], describe)

    @property
    def _numbers(self) -> NumberParser:
        return NumberParser("point", "", self.options)

    def _floats(self, values: Array, axis: Axis, start: int) -> Array:
        name = repr(self.names[axis.column]) if self.names else axis.column + 1
        if values.dtype.kind not in "biufOSUT" or values.ndim != 1:
            kind = values.dtype if values.ndim == 1 else f"arrays of shape {values.shape[1:]}"
            raise ValueError(f"{self.path}: column {name} must hold numbers, not {kind}")
        try:
            if values.dtype.kind in "OSUT":
                return self._numbers.parse([_as_texts(values)], [axis])[:, 0]
            single = natural_dtype(values) == FLOAT32 and not axis.converts
            return axis.convert(as_floats(values, "it", FLOAT32 if single else FLOAT64))
        except RowError as error:
            message = f"{self.path}, row {start + error.row} of column {name}: {error.cause}"
            raise RowError(message, error.row, error.cause) from None


def _as_texts(values: Array) -> list[str]:
    cells = (x.decode("latin-1") if type(x) is bytes else x for x in values.tolist())
    return ["" if x is None else str(x) for x in cells]


def chosen_table(
    path: str, tables: list[tuple[str, list[str]]], options: ReadOptions, names_axes: NamesAxes
) -> int:
    """Return the place of the wanted table in a file, given each one's name and columns."""
    if not tables:
        raise ValueError(f"{path} holds no table")
    labels = [(str(place + 1), name.casefold()) for place, (name, _) in enumerate(tables)]
    if options.table is not None:
        fitting = [i for i, own in enumerate(labels) if str(options.table).casefold() in own]
    else:
        fitting = [
            i for i, (_, names) in enumerate(tables) if len(tables) == 1 or names_axes(names)
        ]
    if len(fitting) != 1:
        names = listing([f"{place + 1} {name}".strip() for place, (name, _) in enumerate(tables)])
        raise ValueError(
            f"{path} has the tables {names}; choose one with {options.spelled('table')}"
        )
    if len(tables) > 1:
        options.note(f"{path}: reading table {fitting[0] + 1} of {len(tables)}")
    return fitting[0]


def require_regular_file(path: str, kind: str) -> None:
    if not os.path.isfile(path):
        raise ValueError(f"{path} is a pipe, but {kind} is read only from a file")


@contextmanager
def reading(path: str, kind: str) -> Iterator[None]:
    """Turn whatever a library raises into a ValueError that names the file and its format."""
    try:
        yield
    except (GeneratorExit, KeyboardInterrupt, MemoryError, ModuleNotFoundError, SystemExit):
        raise
    except BaseException as error:  # a panic in Rust is no Exception
        if isinstance(error, OSError) and error.filename:
            raise
        cause = " ".join((str(error) or str(error.__cause__ or repr(error))).split())
        raise ValueError(f"{path} cannot be read as {kind}: {cause:.300}") from error


def read_items(file: Any, dtype: Any, count: int) -> Array:
    """Read up to `count` items from an open file."""
    # Not mapped: a map would stay resident, and fault if the file were cut short.
    data = file.read(count * dtype.itemsize)
    return np.frombuffer(data, dtype, len(data) // dtype.itemsize)
