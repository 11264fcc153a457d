"""Which columns `keep` asks for, and in what types."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from kdstore.arguments.columns import first_misfit, whole_column
from kdstore.arguments.series import Typed, as_numpy
from kdstore.arguments.units import Measured, unit_name
from kdstore.columns.cells import from_cells
from kdstore.columns.time_text import moment_in, time_texts
from kdstore.format.column_types import DATE, ColumnType
from kdstore.ingest.names import listing, matches
from kdstore.readers.file_source import Chunk, Table
from kdstore.readers.text.numbers import Axis
from kdstore.support.arrays import Array, missing_in, with_missing
from kdstore.support.errors import RowError

TRACES = ("source", "source_row")
_TIME = "datetime64[us]"
_TYPES = {
    "int": "int64",
    "float": "float64",
    "bool": "bool",
    "time": _TIME,
    "date": DATE,
    "text": "text",
}

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")  # a code may start with a zero
_CELLS_SAMPLED = 1000


class _Kept(NamedTuple):
    asked: ColumnType | None = None
    stored: ColumnType | None = None  # by an index already
    traces: bool = False
    axis: int | None = None  # if "all" has brought in one of the coordinates


class Keeping:
    """The first file settles what the names mean. One of its own columns always comes first."""

    def __init__(
        self,
        names: Sequence[str],
        table: Table,
        axes: Sequence[Axis],
        stored: Mapping[str, ColumnType],
        *,
        of_queries: bool,
    ) -> None:
        """An index has its coordinates anyway, but the lines of a match lack a query's."""
        self._kept: dict[str, _Kept] = {}
        has_all = "all" in names and "all" not in stored and not matches("all", table.names or ())
        covered = (
            table.other_columns(() if of_queries else [x.column for x in axes]) if has_all else []
        )
        plain = {axis.column: number for number, axis in enumerate(axes) if not axis.converts}
        for name in names:
            if name != "all" or not has_all:
                self._add(name, table, stored, covered)
                continue
            for own in covered:
                axis = plain.get(table.column(own))
                self._kept.setdefault(own, _Kept(None, stored.get(own), False, axis))
        self._unsettled = {x for x, kept in self._kept.items() if kept.asked == ColumnType(_TIME)}
        self._may_advise = not of_queries and not stored

    def _add(
        self, name: str, table: Table, stored: Mapping[str, ColumnType], covered: list[str]
    ) -> None:
        asked = None
        if ":" in name and name not in stored and not matches(name, table.names or ()):
            name, _, word = (x.strip() for x in name.rpartition(":"))
            if word not in _TYPES:
                raise ValueError(f"{word!r} after {name!r} is no type: {listing(list(_TYPES))}")
            asked = ColumnType(_TYPES[word])
        name = covered[found[0]] if len(found := matches(name, covered)) == 1 else name
        traces = name in TRACES and not matches(name, table.names or ())
        own_type, asked = stored.get(name), asked or self._kept.get(name, _Kept()).asked
        self._kept[name] = _Kept(asked, own_type, own_type.traces if own_type else traces)

    def places_in(self, table: Table) -> list[int]:
        return [table.column(name) for name, kept in self._kept.items() if not kept.traces]

    def columns(self, table: Table, chunk: Chunk, first_row: int) -> dict[str, Any]:
        """Of a checked chunk, which has `places_in` and starts at that row of its file."""
        count, columns = len(chunk.points), {}
        read = zip(chunk.kept, self.places_in(table), strict=True)
        for name, kept in self._kept.items():
            if kept.traces and name == "source":
                path = table.path.encode(errors="backslashreplace").decode()
                columns[name] = Typed(np.full(count, path, object), ColumnType("text", traces=True))
            elif kept.traces:
                rows = np.arange(first_row, first_row + count)
                columns[name] = Typed(rows, ColumnType("int64", traces=True))
            else:
                values, place = next(read)
                try:
                    columns[name] = self._typed(name, values, table.units.get(place), table, chunk)
                except RowError as error:
                    line = f"{table.path}, {chunk.describe(error.row)[0]}"
                    raise ValueError(f"{line}: column {name!r}: {error.cause}") from None
        if self._may_advise and count:
            self._may_advise = False
            _note_numbers_as_text(
                {x: columns[x] for x, own in self._kept.items() if not own.asked}, table
            )
        return columns

    def _typed(self, name: str, values: Any, unit: Any, table: Table, chunk: Chunk) -> Any:
        asked, stored, _, axis = self._kept[name]
        is_cells, count = isinstance(values, list), len(chunk.points)
        # A text file's cells have no type of their own, and so take the index's.
        wanted = stored if stored and is_cells and not stored.untyped else asked
        if is_cells and axis is not None:
            return with_missing(chunk.points[:, axis].copy(), np.isnan(chunk.points[:, axis]))
        if is_cells and wanted and wanted.categories is not None and "" not in wanted.categories:
            values = [cell or None for cell in values]
        if not is_cells and stored and stored == ColumnType("text"):  # as 0.1 stored times
            array, own = whole_column(name, values, count)
            return _as_text(array, own) if array.dtype.kind in "mM" else values
        if wanted is None or (wanted.name == "text" and is_cells):
            return _with_unit(values, unit)
        array, own = whole_column(name, values, count)
        if wanted.name == "text":
            return _as_text(array, own)
        if own.is_timestamp and wanted.is_timestamp:
            return values
        if own.name != "text":
            return _with_unit(_cast(array, wanted), unit)
        if name in self._unsettled and wanted is asked:
            wanted = self._settle_time(name, array.tolist())
        is_number = wanted.dtype.kind in "iuf"
        cells = table.with_decimal_points(array.tolist()) if is_number else array.tolist()
        own_unit = unit_name(unit) if is_number else None
        declared = ColumnType(wanted.name, own_unit, wanted.zone, untyped=wanted.untyped)
        return Typed(from_cells(cells, wanted, np.isnan(chunk.points[:, 0])), declared)

    def _settle_time(self, name: str, cells: list[str | None]) -> ColumnType:
        """By the first chunk that has any: UTC if they have offsets, and nanoseconds if needed."""
        moments = []
        for cell in filter(None, cells):
            with suppress(ValueError):
                moments.append(moment_in(cell.strip()))
        if not moments:
            return ColumnType(_TIME, untyped=True)
        is_fine = any(nanoseconds % 1000 for nanoseconds, _ in moments)
        own = ColumnType(
            "datetime64[ns]" if is_fine else _TIME, zone="UTC" if moments[0][1] else None
        )
        self._kept[name] = self._kept[name]._replace(asked=own)
        self._unsettled.remove(name)
        return own


def _note_numbers_as_text(columns: Mapping[str, Any], table: Table) -> None:
    def is_numbers(cells: Any) -> bool:
        some = list(filter(None, cells[:_CELLS_SAMPLED])) if isinstance(cells, list) else []
        return bool(some) and all(map(_PLAIN_NUMBER.fullmatch, some))

    if names := [name for name, cells in columns.items() if is_numbers(cells)]:
        how = f"{names[0]}:int or {names[0]}:float"
        table.options.note(f"keeping {listing(names)} as text; for numbers, write {how}")


def _with_unit(values: Any, unit: Any) -> Any:
    """Only numbers keep one."""
    if unit is None or isinstance(values, list):
        return values
    numbers = as_numpy(values)
    return Measured(numbers, unit) if numbers.dtype.kind in "iuf" else values


def _as_text(array: Array, own: ColumnType) -> list[str | None]:
    if array.dtype.kind in "mM":
        return time_texts(array, own.zone)
    missing = missing_in(array).tolist()
    return [None if gone else str(x) for x, gone in zip(np.asarray(array), missing, strict=True)]


def _cast(array: Array, wanted: ColumnType) -> Array:
    missing, values = missing_in(array), np.asarray(array)
    if values.dtype.kind == "f" and wanted.dtype.kind != "f":
        missing = missing | np.isnan(values)
    if (
        wanted.name == "bool"
        and values.dtype.kind in "iuf"
        and np.isin(values[~missing], (0, 1)).all()
    ):
        values = values == 1
    rows = np.flatnonzero(~missing)
    if (place := first_misfit(wanted.name, values[rows])) is not None:
        cause = f"{wanted} cannot hold the {ColumnType.of(values.dtype)} {values[rows[place]]}"
        raise RowError(cause, int(rows[place]), cause)
    cast = np.zeros(len(values), wanted.dtype)
    if len(rows):
        cast[rows] = values[rows]
    return with_missing(cast, missing)
