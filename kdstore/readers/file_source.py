"""What every reader offers."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from kdstore.arguments.numbers import FLOAT32, FLOAT64, as_floats, natural_dtype
from kdstore.ingest.names import listing, matches
from kdstore.ingest.options import ReadOptions
from kdstore.readers.text.numbers import Axis, NumberParser
from kdstore.support.arrays import Array, Flags
from kdstore.support.errors import RowError

CHUNK_VALUES = 1 << 20  # numpy puts arrays of half as many in small pages, which fault more

# Says whether a row of names has the wanted coordinates.
NamesAxes = Callable[[Sequence[str]], bool]


class Chunk(NamedTuple):
    points: Array  # NaN where a row has no valid coordinate
    kept: list[Any]
    # Where a row is in its file, and what is wrong with it if the reader knows.
    describe: Callable[[int], tuple[str, str | None]]
    withheld: Flags | None = None


class Table(ABC):
    names: Sequence[str] | None  # None if the columns are only numbered
    width: int
    rows: int | None = None

    # A map's x, y and perhaps z, and the coordinate system that the file declares for them.
    located: Sequence[int] = ()
    crs: str | None = None
    not_degrees: float | None = None  # a value that belies a geographic system

    def __init__(self, path: str, options: ReadOptions) -> None:
        self.path, self.options = path, options
        self.units: dict[int, Any] = {}  # those declared, by column
        self.frames: dict[int, str | None] = {}  # on the sky, likewise; None for ICRS
        self.saved_frames: dict[int, str | None] = {}  # of SkyCoords, which no name overrules

    @abstractmethod
    def chunks(self, axes: Sequence[Axis], keep: Sequence[int]) -> Iterator[Chunk]: ...

    def unnamed_axes(self) -> list[int] | None:
        """The coordinates of a table without names, if there can be no doubt."""
        return list(range(self.width))

    def listing(self) -> str:
        if self.names is None:
            return f"{self.width} unnamed columns, numbered from 1"
        return f"the columns {listing(self.names)}"

    def columns_called(self, name: str) -> Sequence[int]:
        """Several only for the name of a column of points."""
        return [self.column(name)]

    def other_columns(self, left_out: Sequence[int]) -> list[str]:
        """Names that `column` finds them by."""
        headings = self._headings()
        return [
            name
            for place, name in enumerate(headings)
            if place not in left_out
            and not (name.endswith(".mask") and name.removesuffix(".mask") in headings)
        ]

    def _headings(self) -> list[str]:
        """Columns whose name is empty or shared are numbered among themselves."""
        if self.names is None:
            return [str(place + 1) for place in range(self.width)]
        counts, seen, headings = Counter(self.names), Counter[str](), []
        for name in self.names:
            seen[name] += 1
            heading = name if name and counts[name] == 1 else f"{name or 'unnamed'}_{seen[name]}"
            while heading != name and heading in counts:
                heading += "_"
            headings.append(heading)
        return headings

    def with_decimal_points(self, cells: list[str | None]) -> list[str | None]:
        return cells

    def column(self, name: str, advice: str = "") -> int:
        found = matches(name, self.names or ())
        if len(found) > 1:
            numbers = " and ".join(str(i + 1) for i in found)
            raise ValueError(f"{self.path}: columns {numbers} are both {name!r}; give the number")
        if not found and name in (headings := self._headings()):
            return headings.index(name)
        if not found and name.isdecimal() and 1 <= int(name) <= self.width:
            return int(name) - 1
        if not found:
            raise ValueError(f"{self.path} has no column {name!r}; it has {self.listing()}{advice}")
        return found[0]


class TypedTable(Table):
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
