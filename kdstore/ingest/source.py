"""What every table offers, whether it is an array, a frame, a file or a tree."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from kdstore.arguments.units import converted, unit_name
from kdstore.format.geometry import Geometry
from kdstore.ingest.names import NameLookup, listing
from kdstore.ingest.options import ReadOptions, Target
from kdstore.support.arrays import Array, DType, Ints


class Axis(NamedTuple):
    """A column of coordinates, and how to bring it into a geometry."""

    column: int
    unit: Any = None
    target: str | None = None
    on_sphere: bool = False
    upwards: bool = False
    in_hours: bool = False  # if it is sexagesimal, and has no letters

    @property
    def converts(self) -> bool:
        return self.unit is not None and unit_name(self.unit) != self.target

    def convert(self, numbers: Array) -> Array:
        return converted(numbers, self.unit, self.target, "it")


class Kept(NamedTuple):
    """A column that goes with the points."""

    column: int | None  # None if it tells which file, or which row of it, each row came from
    asked: str | None = None  # the type that follows its name, as in "population:int"
    axis: int | None = None  # if "all" has brought in one of the coordinates as it is


class Plan(NamedTuple):
    """How to read one table for a target, whose geometry is now settled."""

    target: Target
    geometry: Geometry
    axes: Sequence[Axis]
    kept: dict[str, Kept]


class Batch(NamedTuple):
    """Consecutive rows of a table."""

    points: Any  # has a `shape` and a `dtype`, and its slices are arrays of real numbers
    columns: dict[str, Any]  # each as `arguments.columns` takes it


class TableSource(ABC):
    """A table's schema, and its rows in batches. `resolve` makes the plan that links the two."""

    label: str  # for messages
    options: ReadOptions
    names: Sequence[str] | None = None  # None if the columns are only numbered
    width: int
    rows: int | None = None
    shape: tuple[int, ...] | None = None  # of its rows, if it is in memory: none for one point

    row_numbers: Ints | None = None  # a tree's own, for the batch in use

    is_file = False  # so its columns are found only by name, and its errors name options
    is_checked = False  # its batches are its own, and a row of NaN in them is meant to be skipped
    is_only_points = False  # it is just geometries, or positions on the sky
    is_records = False  # it came as single points with named fields

    # The columns that it has made of its geometries or positions on the sky, and what those are
    # called; and the coordinate system that it declares for them.
    located: Sequence[int] = ()
    taken_apart: Sequence[int] = ()  # structs, and vectors whose elements are the coordinates
    geometry_name: str | None = None
    on_sky = False
    crs: str | None = None
    not_degrees: float | None = None  # a value that belies a geographic system

    # If it is a tree's rows: that tree's geometry, and the columns of its coordinates.
    own: Geometry | None = None
    own_axes: Sequence[int] = ()
    is_tree = False

    def __init__(self) -> None:
        self.units: dict[int, Any] = {}  # those declared, by column
        self.frames: dict[int, str | None] = {}  # on the sky, likewise; None for ICRS
        self.saved_frames: dict[int, str | None] = {}  # of SkyCoords, which no name overrules
        self.scalings: dict[int, tuple[float, float]] = {}  # a LAS file's scales and offsets
        self._lookup: NameLookup | None = None  # made at first use, when the names are known

    @abstractmethod
    def batches(self, plan: Plan, first_row: int) -> Iterator[Batch]:
        """Give its rows, in one batch or more. Errors number them from `first_row`."""

    def unit(self, column: int) -> Any:
        return self.units.get(column)

    def scaling(self, axes: Sequence[Axis]) -> tuple[tuple[float, float], ...] | None:
        """Return the axes' scales and offsets, if all are a LAS file's coordinates as they came."""
        own = self.own and self.own.scaling
        known = dict(zip(self.own_axes, own, strict=True)) if own else self.scalings
        if any(axis.column not in known or axis.converts for axis in axes):
            return None
        return tuple(known[axis.column] for axis in axes)

    def fields_of(self, column: int) -> list[int] | None:
        """Return the columns of a struct's fields, which have dotted names; None for any other."""
        return None

    def is_named(self, column: int) -> bool:
        """Whether its name was given as text, and so may say what it holds."""
        return self.names is not None

    def by_position(self) -> Sequence[int]:
        """Return the columns that may be taken as coordinates whatever their names."""
        return range(self.width)

    def unnamed_axes(self) -> list[int] | None:
        """Return the coordinates of a table without names, if there can be no doubt."""
        return list(range(self.width))

    def is_on_map(self, columns: Collection[int]) -> bool:
        """Whether these are the columns that its coordinate system speaks of."""
        mapped = self.located or self.own_axes
        return bool(mapped) and all(column in columns for column in mapped[:2])

    def listing(self) -> str:
        if self.names is None:
            return f"{self.width} unnamed columns, numbered from 1"
        return f"the columns {listing(self.names)}"

    def heading(self, column: int) -> str:
        return self.names[column] if self.names else str(column + 1)

    def columns_called(self, name: str) -> Sequence[int]:
        """Find a column, or the coordinates of a column of points."""
        return self.located if name == self.geometry_name else [self.column(name)]

    def column(self, name: str, advice: str = "") -> int:
        """Find a column by its name; or in a file, by its number."""
        self._lookup = self._lookup or NameLookup(self.names or ())
        found = self._lookup.matches(name)
        if len(found) == 1:
            return found[0]
        if found:
            numbers = " and ".join(str(i + 1) for i in found)
            remedy = "give the number" if self.is_file else "rename one"
            raise ValueError(f"{self.label}: columns {numbers} are both {name!r}; {remedy}")
        if name in (headings := self.headings()):
            return headings[name]
        if self.is_file and name.isdecimal() and 1 <= int(name) <= self.width:
            return int(name) - 1
        raise ValueError(f"{self.label} has no column {name!r}; it has {self.listing()}{advice}")

    def allow_null_struct(self, name: str) -> None:  # noqa: B027
        """Give it a field of this dotted name, if the struct is there but always missing."""

    def all_columns(self) -> dict[str, int]:
        """Return the columns that "all" stands for, by heading."""
        return self.headings()

    def headings(self) -> dict[str, int]:
        """Return each column by a name of its own. Empty and shared names are numbered."""
        if self.names is None:
            return {str(place + 1): place for place in range(self.width)}
        counts, seen, headings = Counter(self.names), Counter[str](), {}
        for place, name in enumerate(self.names):
            seen[name] += 1
            heading = name if name and counts[name] == 1 else f"{name or 'unnamed'}_{seen[name]}"
            while heading != name and heading in counts:
                heading += "_"
            headings[heading] = place
        return headings


class TableStream(ABC):
    """Tables that follow one another, as files do."""

    known_rows: int | None = None  # in all, if that is known once the first is open
    counts: Sequence[tuple[str, int, int]] = ()  # once read: each one's path, rows and points

    @abstractmethod
    def sources(self, target: Callable[[], Target]) -> Iterator[TableSource]:
        """Open each in turn, once the one before has been read and has settled the `target`."""


class Unread:
    """Coordinates that are converted only as they are sliced."""

    def __init__(
        self, read: Callable[[slice], Array], shape: tuple[int, int], dtype: DType
    ) -> None:
        self._read, self.shape, self.dtype = read, shape, dtype

    def __getitem__(self, rows: slice) -> Array:
        return self._read(slice(*rows.indices(self.shape[0])[:2]))
