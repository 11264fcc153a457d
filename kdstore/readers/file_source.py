"""What every reader offers."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kdstore.arguments.columns import values_of
from kdstore.arguments.numbers import FLOAT32, FLOAT64, as_floats, natural_dtype
from kdstore.arguments.units import unit_name
from kdstore.columns.values import Values
from kdstore.ingest.names import axis_names, listing, role
from kdstore.ingest.options import ReadOptions
from kdstore.ingest.source import Axis, Batch, Plan, TableSource
from kdstore.readers.chunks import Chunk, RowChecks
from kdstore.readers.keeping import Keeping
from kdstore.readers.text.numbers import NumberParser
from kdstore.support.arrays import Array
from kdstore.support.errors import RowError

CHUNK_VALUES = 1 << 20  # numpy puts arrays of half as many in small pages, which fault more

# Says whether a row of names has the wanted coordinates.
NamesAxes = Callable[[Sequence[str]], bool]


@dataclass
class Shared:
    """What the files of one reading have in common."""

    checks: RowChecks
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

    def with_decimal_points(self, cells: list[str | None]) -> list[str | None]:
        return cells

    def all_columns(self) -> dict[str, int]:
        headings = self.headings()
        return {
            x: i for x, i in headings.items() if not (x.endswith(".mask") and x[:-5] in headings)
        }

    def batches(self, plan: Plan, first_row: int) -> Iterator[Batch]:
        shared, checks = self.shared, self.shared.checks
        keeping = shared.keeping = shared.keeping or Keeping(plan)
        places = {
            name: self.column(name) for name, x in keeping.kept.items() if x.column is not None
        }
        self._note_plan(plan, [*(x.column for x in plan.axes), *places.values()])
        chunks, start = self._masked_chunks(plan.axes, list(places.values())), checks.rows
        while chunk := _next_of(chunks, checks.rows):
            rows, is_first = (
                range(checks.rows - start, checks.rows - start + len(chunk.points)),
                not checks.rows,
            )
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
                cells = {name: columns[name] for name in read if isinstance(read[name], list)}
                keeping.note_numbers_as_text(cells, self.options)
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


def _next_of(chunks: Iterator[Chunk], first_row: int) -> Chunk | None:
    try:
        return next(chunks, None)
    except RowError as error:
        raise RowError(str(error), first_row + error.row, error.cause) from None


class TypedFile(FileSource):
    """A table whose columns come as arrays."""

    @abstractmethod
    def blocks(self, wanted: Sequence[int], axes: Sequence[int]) -> Iterator[dict[int, Any]]:
        """The wanted columns, in one block or more. Those of `axes` are numpy's, or masked."""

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
        return Chunk(
            np.stack(columns, axis=1),
            [block[i] for i in keep],
            lambda row: (f"row {start + row}", None),
        )

    def _floats(self, values: Array, axis: Axis, start: int) -> Array:
        name = repr(self.names[axis.column]) if self.names else axis.column + 1
        if values.dtype.kind not in "biufOSUT" or values.ndim != 1:
            kind = values.dtype if values.ndim == 1 else f"arrays of shape {values.shape[1:]}"
            raise ValueError(f"{self.path}: column {name} must hold numbers, not {kind}")
        try:
            if values.dtype.kind in "OSUT":
                cells = [x.decode("latin-1") if type(x) is bytes else x for x in values.tolist()]
                texts = ["" if x is None else str(x) for x in cells]
                return NumberParser("point", "", self.options).parse([texts], [axis])[:, 0]
            single = natural_dtype(values) == FLOAT32 and not axis.converts
            return axis.convert(as_floats(values, "it", FLOAT32 if single else FLOAT64))
        except RowError as error:
            message = f"{self.path}, row {start + error.row} of column {name}: {error.cause}"
            raise RowError(message, error.row, error.cause) from None


@contextmanager
def reading(path: str, kind: str) -> Iterator[None]:
    """The libraries raise many types of error, and seldom name the file."""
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
    """As many as there are. Read, not mapped: a map would stay resident, and fault if cut short."""
    data = file.read(count * dtype.itemsize)
    return np.frombuffer(data, dtype, len(data) // dtype.itemsize)
