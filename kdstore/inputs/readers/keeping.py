"""Which columns `keep` asks for, and in what types."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from kdstore.format.column_types import DATE, ColumnType
from kdstore.inputs.cells import from_cells
from kdstore.inputs.columns import first_misfit, whole_column
from kdstore.inputs.names import listing, matches
from kdstore.inputs.readers.table import Chunk, Table
from kdstore.inputs.series import Typed, as_numpy
from kdstore.inputs.time_text import moment_in, time_texts
from kdstore.inputs.units import Measured, unit_name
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


class _Kept(NamedTuple):
    asked: ColumnType | None = None
    stored: ColumnType | None = None  # by an index already
    traces: bool = False


class Keeping:
    """The first file settles what the names mean. One of its own columns always comes first."""

    def __init__(
        self,
        names: Sequence[str],
        table: Table,
        left_out: Sequence[int],
        stored: Mapping[str, ColumnType],
    ) -> None:
        """`left_out` are the columns that "all" does not cover."""
        self._kept: dict[str, _Kept] = {}
        for name in names:
            is_own = name in stored or bool(matches(name, table.names or ()))
            if name == "all" and not is_own:
                for own in table.other_columns(left_out):
                    self._kept.setdefault(own, _Kept(None, stored.get(own)))
                continue
            asked = None
            if ":" in name and not is_own:
                name, _, word = (x.strip() for x in name.rpartition(":"))
                if word not in _TYPES:
                    raise ValueError(f"{word!r} after {name!r} is no type: {listing(list(_TYPES))}")
                asked = ColumnType(_TYPES[word])
            traces = name in TRACES and not matches(name, table.names or ())
            own_type = stored.get(name)
            self._kept[name] = _Kept(asked, own_type, own_type.traces if own_type else traces)
        self._unsettled = {x for x, kept in self._kept.items() if kept.asked == ColumnType(_TIME)}

    def places_in(self, table: Table) -> list[int]:
        return [table.column(name) for name, kept in self._kept.items() if not kept.traces]

    def columns(self, table: Table, chunk: Chunk, first_row: int) -> dict[str, Any]:
        """Of a checked chunk, which has `places_in` and starts at that row of its file."""
        count, columns = len(chunk.points), {}
        read = zip(chunk.kept, self.places_in(table), strict=True)
        for name, kept in self._kept.items():
            if kept.traces and name == "source":
                paths = np.full(
                    count, table.path.encode(errors="backslashreplace").decode(), object
                )
                columns[name] = Typed(paths, ColumnType("text", traces=True))
            elif kept.traces:
                rows = np.arange(first_row, first_row + count)
                columns[name] = Typed(rows, ColumnType("int64", traces=True))
            else:
                values, place = next(read)
                try:
                    columns[name] = self._typed(name, values, table.units.get(place), table, chunk)
                except RowError as error:
                    own = self._wanted(name, values)
                    kind = f"{own}{'' if kept.asked else ' in the index'}"
                    place_text = f"{table.path}, {chunk.describe(error.row)[0]}"
                    raise ValueError(
                        f"{place_text}: column {name!r} is {kind}, which {error.cause}"
                    ) from None
        return columns

    def _wanted(self, name: str, values: Any) -> ColumnType | None:
        """A text file's cells have no type of their own, and so take the index's."""
        asked, stored, _ = self._kept[name]
        takes_stored = stored and isinstance(values, list) and not stored.untyped
        return stored if takes_stored else asked

    def _typed(self, name: str, values: Any, unit: Any, table: Table, chunk: Chunk) -> Any:
        wanted = self._wanted(name, values)
        if wanted is None or (wanted.name == "text" and isinstance(values, list)):
            return _with_unit(values, unit)
        array, own = whole_column(name, values, len(chunk.points))
        if wanted.name == "text":
            return _as_text(array, own)
        if own.is_timestamp and wanted.is_timestamp:
            return values
        if own.name != "text":
            return _with_unit(_cast(array, wanted), unit)
        if name in self._unsettled and wanted is self._kept[name].asked:
            wanted = self._settle_time(name, array.tolist())
        is_number = wanted.dtype.kind in "iuf"
        cells = table.with_decimal_points(array.tolist()) if is_number else array.tolist()
        declared = ColumnType(wanted.name, unit_name(unit) if is_number else None, wanted.zone)
        return Typed(from_cells(cells, wanted, np.isnan(chunk.points[:, 0])), declared)

    def _settle_time(self, name: str, cells: list[str | None]) -> ColumnType:
        """By the first chunk that has any: UTC if they have offsets, and nanoseconds if needed."""
        moments = []
        for cell in filter(None, cells):
            with suppress(ValueError):
                moments.append(moment_in(cell.strip()))
        if not moments:
            return ColumnType(_TIME)
        is_fine = any(nanoseconds % 1000 for nanoseconds, _ in moments)
        own = ColumnType(
            "datetime64[ns]" if is_fine else _TIME, zone="UTC" if moments[0][1] else None
        )
        self._kept[name] = self._kept[name]._replace(asked=own)
        self._unsettled.remove(name)
        return own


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
        cause = f"cannot hold the {ColumnType.of(values.dtype)} {values[rows[place]]}"
        raise RowError(cause, int(rows[place]), cause)
    cast = np.zeros(len(values), wanted.dtype)
    if len(rows):
        cast[rows] = values[rows]
    return with_missing(cast, missing)
