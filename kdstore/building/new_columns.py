"""Collects the caller's values for each row as they stream by."""

from collections.abc import Callable, Mapping
from typing import Any

from kdstore.arguments.column_choice import stored_as
from kdstore.arguments.columns import pieces_of, values_of, without_structs
from kdstore.building.column_spool import ColumnSpool
from kdstore.building.row_values import RowValues
from kdstore.columns.stash import Room
from kdstore.columns.values import Values
from kdstore.format.column_types import UNTYPED, ColumnType, within_header
from kdstore.format.columns import MAX_COLUMNS


class NewColumns:
    def __init__(
        self,
        room: Room,
        types: Mapping[str, ColumnType] | None = None,
        is_blank_in_index: Callable[[str], bool] = lambda name: False,
    ) -> None:
        """Start with no rows. Given an index's `types`, the values must fit those."""
        self._room = room
        self._columns: dict[str, ColumnSpool] | None = None
        self._is_for_an_index = types is not None
        if types is not None:
            self._columns = {x: ColumnSpool(x, room, types[x], is_blank_in_index) for x in types}
        self._traces = [name for name, own in (types or {}).items() if own.traces]
        self.count = 0

    def append(self, columns: dict[Any, Any], count: int) -> None:
        """Add the next `count` rows. Columns that trace a row to its file may be left out."""
        absent = {x: Values.all_missing(UNTYPED, count) for x in self._traces if x not in columns}
        given = absent | without_structs(columns)
        for name in [x for x in given if self._columns and x not in self._columns]:
            fields = stored_as(name, self.spools)
            if fields != [name] and values_of(name, given[name], count).is_blank:  # null structs
                del given[name]
                given = dict.fromkeys(fields, Values.all_missing(UNTYPED, count)) | given
        for name, spool in self._check_names(list(given)).items():
            for values in pieces_of(name, given[name], count, self._room.piece_bytes):
                spool.append(values)
        self.count += count

    @property
    def spools(self) -> dict[str, ColumnSpool]:
        return self._columns or {}

    def at_rows(self, rows: Any) -> RowValues:
        """Return all the values, for a range or a stash of as many rows."""
        return values_in(self.spools, rows)

    def _check_names(self, names: list[Any]) -> dict[str, ColumnSpool]:
        if self._columns is None:
            require_few_columns(len(names))
            self._columns = {name: ColumnSpool(name, self._room) for name in names}
        if len(names) != len(self._columns) or set(names) != set(self._columns):
            first = self._is_for_an_index and not self.count
            what = "what is appended" if first else f"the chunk at row {self.count}"
            raise ValueError(f"{what} has columns {names}, but the index has {list(self._columns)}")
        return self._columns


def values_in(spools: Mapping[str, ColumnSpool], rows: Any) -> RowValues:
    types = within_header({name: spool.final_type for name, spool in spools.items()})
    size = sum(spool.stash.nbytes for spool in spools.values())
    return RowValues(rows, types, lambda name: spools[name].stash, size)


def require_few_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise ValueError(f"an index holds at most {MAX_COLUMNS} columns, not {count}")
