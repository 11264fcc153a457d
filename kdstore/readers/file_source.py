"""The base classes of the readers, and the helpers that they share."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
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
from kdstore.support.arrays import Array, Flags
from kdstore.support.errors import RowError
from kdstore.support.quiet import warnings_ignored

CHUNK_VALUES = 1 << 20  # numpy puts arrays of half as many in small pages, which fault more

# The values of a file's `name=value` folders, each as its text and its type in Arrow.
Partition = Mapping[str, tuple[str | None, str]]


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
    kind: str  # the format's name, for messages
    reads_pipes = False
    shared: Shared

    def __init__(
        self, path: str, options: ReadOptions, names_axes: NamesAxes, partition: Partition
    ) -> None:
        super().__init__()
        self.path = self.label = path
        self.options, self.names_axes, self.partition = options, names_axes, partition

    @abstractmethod
    def read_schema(self) -> None:
        """Find the table's columns, and what the file declares about them. This comes first."""

    @abstractmethod
    def chunks(self, axes: Sequence[Axis], keep: Sequence[int]) -> Iterator[Chunk]:
        """Read the points and some columns, in one chunk or more. A RowError counts within one."""

    def reading(self) -> AbstractContextManager[None]:
        """Name the file and its format in any error."""
        return reading(self.path, self.kind)

    @contextmanager
    def reading_quietly(self) -> Iterator[None]:
        """Name the file in any error, and silence the warnings that most files would raise."""
        with self.reading(), warnings_ignored():
            yield

    def chosen_table(self, tables: list[tuple[str, list[str]]]) -> int:
        """Return the place of the wanted table in the file, given each one's name and columns."""
        if not tables:
            raise ValueError(f"{self.path} holds no table")
        if self.options.table is not None:
            wanted = str(self.options.table).casefold()
            fits = [wanted in (str(i + 1), name.casefold()) for i, (name, _) in enumerate(tables)]
        else:
            fits = [len(tables) == 1 or self.names_axes(names) for _, names in tables]
        if sum(fits) != 1:
            names = listing([f"{i + 1} {name}".strip() for i, (name, _) in enumerate(tables)])
            option = self.options.spelled("table")
            raise ValueError(f"{self.path} has the tables {names}; choose one with {option}")
        place = fits.index(True)
        if len(tables) > 1:
            self.options.note(f"{self.path}: reading table {place + 1} of {len(tables)}")
        return place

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
                name, given, self.unit(column), chunk.points, self.with_decimal_points, self.kind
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


class Block(NamedTuple):
    """Consecutive rows of a file whose columns have types."""

    columns: dict[int, Any]  # by place
    withheld: Flags | None = None
    explain: Callable[[int], str | None] | None = None  # why a row has no point, if that is known


class TypedFile(FileSource):
    """A table whose columns come as arrays."""

    @abstractmethod
    def blocks(self, wanted: Sequence[int], axes: Sequence[int]) -> Iterator[Block]:
        """Give the wanted columns, in one block or more. Those of `axes` are numpy's arrays.

        An empty block ends the file.
        """

    def chunks(self, axes: Sequence[Axis], keep: Sequence[int]) -> Iterator[Chunk]:
        places, start = [axis.column for axis in axes], 0
        for block in self.blocks(list(dict.fromkeys((*places, *keep))), places):
            chunk = self._chunk(start, block, axes, keep)
            start += len(chunk.points)
            yield chunk
            if not len(chunk.points):
                break
        if self.rows not in (None, start):
            raise ValueError(f"{self.path} is cut short: it has {start:,} of {self.rows:,} rows")

    def _chunk(self, start: int, block: Block, axes: Sequence[Axis], keep: Sequence[int]) -> Chunk:
        columns = [self._floats(block.columns[axis.column], axis, start) for axis in axes]

        def fault_of(row: int) -> str | None:
            if block.explain and (cause := block.explain(row)):
                return cause
            for axis, floats in zip(axes, columns, strict=True):
                cells = block.columns[axis.column][row : row + 1]
                if cells.dtype.kind in "OSUT" and not np.isfinite(floats[row]):
                    fault = self._numbers.complaint(_as_texts(cells)[0])
                    return f"{self.heading(axis.column)} {fault}"
            return None

        points, kept = np.stack(columns, axis=1), [block.columns[i] for i in keep]
        return Chunk(points, kept, lambda i: (f"row {start + i}", fault_of(i)), block.withheld)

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


def spans(rows: int, step: int) -> Iterator[range]:
    """Divide a table's rows into one run or more, of `step` rows at most."""
    step = max(1, step)
    return (range(start, min(start + step, rows)) for start in range(0, max(1, rows), step))


def read_items(file: Any, dtype: Any, count: int) -> Array:
    """Read up to `count` items from an open file."""
    # Not mapped: a map would stay resident, and fault if the file were cut short.
    data = file.read(count * dtype.itemsize)
    return np.frombuffer(data, dtype, len(data) // dtype.itemsize)
