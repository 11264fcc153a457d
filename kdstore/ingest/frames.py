"""A table in memory that has named columns, whichever library it is from."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from kdstore.arguments.columns import as_numpy, values_of
from kdstore.arguments.libraries import is_library_column, struct_fields
from kdstore.arguments.numbers import FLOAT32, FLOAT64, as_array, as_floats, natural_dtype
from kdstore.arguments.units import Measured, unit_of
from kdstore.columns.values import Values
from kdstore.ingest.names import listing
from kdstore.ingest.source import Axis, Batch, Plan, TableSource, Unread
from kdstore.support.arrays import Array, DType

_SAMPLED_ROWS = 100


class Frame(TableSource):
    """Fetches each column only when it is needed. `adapters.frame_of` makes one of anything."""

    names: list[str]
    shape: tuple[int, ...]
    has_other_shapes = False  # some of its geometries are not points

    # If its columns are floats of one type: that type, and what reads a run of rows at once.
    # One by one, hundreds of columns would be slow.
    uniform: tuple[DType, Callable[[slice], Array]] | None = None

    def __init__(
        self, labels: Sequence[Any], fetch: Callable[[int], Any], shape: tuple[int, ...]
    ) -> None:
        """`fetch` gives a column by its place, flat whatever the `shape`."""
        super().__init__()
        self.labels, self.shape, self.rows = labels, shape, math.prod(shape)
        self.names = [
            ".".join(map(str, x)).strip(".") if type(x) is tuple else str(x) for x in labels
        ]
        self.width, self._fetch = len(labels), fetch
        self.row_labels: list[int] = []  # the columns made of a pandas index
        self._added: dict[int, Callable[[], Any]] = {}
        self._fetched: dict[int, Any] = {}
        self._fields: dict[int, list[int] | None] = {}

    def add(self, name: str, fetch: Callable[[], Any]) -> int:
        """Add a column that is not among the library's own, and return its place."""
        self._added[self.width] = fetch
        self.names.append(name)
        self.width += 1
        self._lookup = None
        return self.width - 1

    def add_points(self, column: int, points: "Frame") -> None:
        """Add the coordinates of its column of geometries, or of positions on the sky."""
        name = self.geometry_name = self.names[column]
        prefix = "" if set(self.names).isdisjoint(points.names) else f"{name}."
        self.located = [
            self.add(prefix + x, partial(points.values, i)) for i, x in enumerate(points.names)
        ]
        self.units |= {self.located[i]: unit for i, unit in points.units.items()}
        self.crs, self.on_sky = points.crs, points.on_sky
        self.has_other_shapes = points.has_other_shapes

    def columns_called(self, name: str) -> Sequence[int]:
        """Find a column. One of vectors gives a new column for each of their elements."""
        found = super().columns_called(name)
        if name == self.geometry_name or not (length := _vector_length(self.values(found[0]))):
            return found
        vectors = cache(partial(_as_matrix, name, self.values(found[0]), length))
        elements = [
            self.add(f"{name}.{i}", partial(lambda i: vectors()[:, i], i)) for i in range(length)
        ]
        self.units |= dict.fromkeys(elements, self.unit(found[0]))
        self.taken_apart = [*self.taken_apart, *found]
        return elements

    def column(self, name: str, advice: str = "") -> int:
        """Find a column, or a struct's field by its dotted name."""
        for dot in (i for i, letter in enumerate(name) if letter == "."):
            if name not in self.names and name[:dot] in self.names:
                self.fields_of(self.names.index(name[:dot]))
        return super().column(name, advice)

    def allow_null_struct(self, name: str) -> None:
        for struct in (name[:i] for i, letter in enumerate(name) if letter == "."):
            if name in self.names or struct not in self.names:
                continue
            place = self.names.index(struct)
            if self.fields_of(place) is None and values_of(struct, self.values(place)).is_blank:
                self.taken_apart = [*self.taken_apart, place]
                self.add(name, partial(self.values, place))

    def fields_of(self, column: int) -> list[int] | None:
        if column not in self._fields:
            is_plain = self.uniform or column in self.located
            fields = None if is_plain else struct_fields(self.values(column))
            self._fields[column] = None
            if fields is not None:
                self.taken_apart = [*self.taken_apart, column]
                self._fields[column] = [
                    self.add(f"{self.names[column]}.{x}", partial(fields.get, x)) for x in fields
                ]
        return self._fields[column]

    def values(self, column: int) -> Any:
        if column not in self._fetched:
            added = self._added.get(column)
            self._fetched[column] = added() if added else self._fetch(column)
        return self._fetched[column]

    def measured(self, column: int) -> Any:
        """Return a column with any unit that the table declares for it."""
        values, unit = self.values(column), self.units.get(column)
        return values if unit is None or isinstance(values, Values) else Measured(values, unit)

    def unit(self, column: int) -> Any:
        if column in self.units or self.uniform:
            return self.units.get(column)
        return unit_of(self.values(column))

    def has_same_points(self, first: Sequence[int], second: Sequence[int]) -> bool:
        """Whether two sets of columns agree in their first rows, but for rounding and gaps."""

        def start_of(column: int) -> Array:
            numbers = as_array(_part_of(self.values(column), slice(_SAMPLED_ROWS)), "data")
            return as_floats(numbers, "data", may_round=True)

        ours, theirs = (np.array(list(map(start_of, own))) for own in (first, second))
        return not (np.abs(ours - theirs) > 1e-3 * np.abs(theirs) + 0.01).any()

    def is_named(self, column: int) -> bool:
        return column in self._added or isinstance(self.labels[column], str)

    def by_position(self) -> Sequence[int]:
        # Arrow keeps an unnamed pandas index as a column.
        own = self.names[: len(self.labels)]
        return [i for i, name in enumerate(own) if not name.startswith("__index_level_")]

    def all_columns(self) -> dict[str, int]:
        """Its labels of rows come first, and its points' coordinates stand for the points."""
        headings = {place: name for name, place in self.headings().items()}
        places = list(self.row_labels)
        for place in self.by_position():
            is_points = self.names[place] == self.geometry_name and not self.has_other_shapes
            places += self.located if is_points else [place]
        return {headings[place]: place for place in places}

    def batches(self, plan: Plan, first_row: int) -> Iterator[Batch]:
        kept = {
            name: self.measured(x.column) for name, x in plan.kept.items() if x.column is not None
        }
        yield Batch(self._points(plan, first_row), kept)

    def _points(self, plan: Plan, first_row: int) -> Unread | Array:
        places, shape = [axis.column for axis in plan.axes], (math.prod(self.shape), len(plan.axes))
        is_plain = not any(axis.converts for axis in plan.axes)
        if self.uniform and is_plain and self._added.keys().isdisjoint(places):
            dtype, read = self.uniform
            return Unread(lambda rows: np.asarray(read(rows).take(places, axis=1)), shape, dtype)
        columns = list(map(self.values, places))
        is_one_point = is_plain and not self.shape
        if is_one_point and all(type(x) is list and type(x[0]) is float for x in columns):
            return np.array(columns).reshape(shape)
        if any(len(column) != shape[0] for column in columns):
            names = listing([self.names[i] for i in places])
            raise ValueError(f"the columns {names} differ in length")

        def read_each(rows: slice) -> Array:
            first, may_round = first_row + rows.start, plan.target.may_round
            return np.stack([self._floats(x, rows, first, may_round) for x in plan.axes], axis=1)

        is_single = plan.target.is_storing and is_plain and all(map(_is_float32, columns))
        return Unread(read_each, shape, FLOAT32 if is_single else FLOAT64)

    def _floats(self, axis: Axis, rows: slice, first_row: int, may_round: bool) -> Array:
        """Read some rows of one coordinate, in the unit of the index."""
        label = f"{self.label} (column {self.names[axis.column]!r:.80})"
        part = _part_of(self.values(axis.column), rows)
        if axis.converts and unit_of(part) is None:
            part = Measured(part, axis.unit)
        array = as_array(part, label, axis.target)
        if array.ndim != 1:
            raise ValueError(f"{label} must have one number for each row")
        dtype = natural_dtype(array)
        return as_floats(array, label, dtype, may_round=may_round, first_row=first_row)


def _part_of(column: Any, rows: slice) -> Any:
    """Slice a column by position, into something that `as_array` takes with its nulls masked."""
    if type(column) in (np.ndarray, list) or not (
        isinstance(column, Values) or is_library_column(column)
    ):
        return column[rows]
    if hasattr(column, "iloc") and isinstance(column.dtype, np.dtype):
        return np.asarray(column)[rows]
    return as_numpy(getattr(column, "iloc", column)[rows])


def _vector_length(column: Any) -> int:
    """Return how many numbers its first values have, if they are vectors, and else 0."""
    first = _part_of(column, slice(_SAMPLED_ROWS))
    first = first.numbers if isinstance(first, Measured) else first
    if getattr(first, "ndim", 1) == 2:
        return int(first.shape[1])
    items = first if getattr(first, "dtype", np.dtype(object)) == np.dtype(object) else ()
    return next((len(x) for x in items if isinstance(x, list | tuple | np.ndarray)), 0)


def _as_matrix(name: str, column: Any, length: int) -> Array:
    """Return vectors as rows. One that is missing, or of another length, is NaN."""
    vectors = np.asarray(column) if is_library_column(column) else column
    if getattr(vectors, "ndim", 1) == 2 or isinstance(vectors, Values):
        return as_numpy(vectors)
    gap = np.full(length, np.nan, np.float32)
    rows = [x if np.shape(x) == gap.shape else gap for x in vectors]
    return as_array(rows, f"column {name!r}")


def _is_float32(column: Any) -> bool:
    empty = _part_of(column, slice(0))
    return getattr(empty, "dtype", None) is not None and natural_dtype(empty) == FLOAT32
