"""The types of the columns that are kept from files: as asked for, as stored, or their own."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from kdstore.arguments.columns import values_of
from kdstore.arguments.units import unit_name
from kdstore.columns.cast import cast
from kdstore.columns.cells import from_cells
from kdstore.columns.exports import as_text
from kdstore.columns.time_text import moment_in
from kdstore.columns.values import Values
from kdstore.format.column_types import DATE, TEXT, ColumnType
from kdstore.ingest.names import listing
from kdstore.ingest.options import ReadOptions
from kdstore.ingest.source import Kept, Plan
from kdstore.support.arrays import Array

_TIME = ColumnType("datetime64[us]")
_TYPES = {
    "int": ColumnType("int64"),
    "float": ColumnType("float64"),
    "bool": ColumnType("bool"),
    "time": _TIME,
    "date": ColumnType(DATE),
    "text": TEXT,
}

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")  # a code may start with a zero
_CELLS_SAMPLED = 1000

# Gives cells that are meant as numbers with a point for the file's decimal mark.
WithPoints = Callable[[list[str | None]], list[str | None]]


class Keeping:
    """Gives each chunk's columns their types. The first file's plan settles what is kept."""

    def __init__(self, plan: Plan) -> None:
        self.kept, self._stored = plan.kept, plan.target.stored
        self._asked: dict[str, ColumnType] = {}
        for name, (_, word, _) in plan.kept.items():
            if word is not None and word not in _TYPES:
                raise ValueError(f"{word!r} after {name!r} is no type: {listing(list(_TYPES))}")
            self._asked |= {name: _TYPES[word]} if word else {}
        self._unsettled = {name for name, own in self._asked.items() if own == _TIME}

    def trace(self, name: str, path: str, rows: range) -> Values:
        """Make a column that tells where some rows came from."""
        if name == "source":
            text = Values.of_texts([path.encode(errors="backslashreplace").decode()])
            return text.as_type(TEXT._replace(traces=True))[np.zeros(len(rows), np.int64)]
        return Values(ColumnType("int64", traces=True), np.arange(rows.start, rows.stop))

    def typed(
        self, name: str, given: Any, unit: Any, points: Array, with_points: WithPoints
    ) -> Values:
        """Convert a reader's column. A RowError tells of a value that its type cannot hold."""
        values = self._converted(name, self.kept[name], given, points, with_points)
        has_unit = unit is not None and values.type.dtype.kind in "iuf"
        return values.as_type(values.type._replace(unit=unit_name(unit))) if has_unit else values

    def _converted(
        self, name: str, kept: Kept, given: Any, points: Array, with_points: WithPoints
    ) -> Values:
        asked, stored, is_cells = (
            self._asked.get(name),
            self._stored.get(name),
            isinstance(given, list),
        )
        if is_cells and kept.axis is not None:
            return Values.of_array(points[:, kept.axis].copy()).without(
                np.isnan(points[:, kept.axis])
            )
        # A text file's cells have no type of their own, and so take the index's.
        wanted = stored if stored and is_cells and not stored.untyped else asked
        if is_cells and wanted and wanted.categories is not None and "" not in wanted.categories:
            given = [cell or None for cell in given]
        if not (is_cells and wanted and wanted.name != "text"):
            values = values_of(name, given, len(points))
            own = values.type
            if wanted == TEXT or (stored == TEXT and own.dtype.kind in "mM"):  # as 0.1 stored times
                return values if is_cells else as_text(values).as_type(TEXT)
            if wanted is None or is_cells or (own.is_timestamp and wanted.is_timestamp):
                return values
            if own.name != "text":
                return cast(_as_truths(values) if wanted.name == "bool" else values, wanted)
            given = values.to_numpy().tolist()
        if name in self._unsettled and wanted is asked:
            wanted = self._settle_time(name, given)
        assert wanted is not None
        cells = with_points(given) if wanted.dtype.kind in "iuf" else given
        declared = ColumnType(
            wanted.name, None, wanted.zone, untyped=wanted.untyped, half=wanted.half
        )
        return from_cells(cells, declared, np.isnan(points[:, 0]))

    def _settle_time(self, name: str, cells: list[str | None]) -> ColumnType:
        """Choose by the first times: UTC if they have offsets, and nanoseconds if needed."""
        moments = []
        for cell in filter(None, cells):
            with suppress(ValueError):
                moments.append(moment_in(cell.strip()))
        if not moments:
            return _TIME._replace(untyped=True)
        is_fine = any(nanoseconds % 1000 for nanoseconds, _ in moments)
        own = ColumnType("datetime64[ns]") if is_fine else _TIME
        self._asked[name] = own._replace(zone="UTC" if moments[0][1] else None)
        self._unsettled.remove(name)
        return self._asked[name]

    def note_numbers_as_text(self, columns: dict[str, Values], options: ReadOptions) -> None:
        def is_numbers(values: Values) -> bool:
            is_text = values.type == TEXT and options.notes
            some = list(filter(None, values[:_CELLS_SAMPLED].to_numpy())) if is_text else []
            return bool(some) and all(map(_PLAIN_NUMBER.fullmatch, some))

        if names := [
            name for name, x in columns.items() if name not in self._asked and is_numbers(x)
        ]:
            how = f"{names[0]}:int or {names[0]}:float"
            options.note(f"keeping {listing(names)} as text; for numbers, write {how}")


def _as_truths(values: Values) -> Values:
    """Take a column of zeros and ones as booleans, and leave any other as it is."""
    blank = values.blank_flags()
    if values.type.dtype.kind in "iuf" and np.isin(values.data[~blank], (0, 1)).all():
        return Values(ColumnType("bool"), values.data == 1).without(blank)
    return values
