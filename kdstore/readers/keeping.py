"""The types of the columns that are kept from files: as asked for, as stored, or their own."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from kdstore.arguments.columns import require_storable, values_of
from kdstore.arguments.units import unit_name
from kdstore.columns.cast import cast, with_enough_digits
from kdstore.columns.cells import TextCells, from_cells, without_iso_times
from kdstore.columns.exports import as_text
from kdstore.columns.time_text import DATE_ORDERS, EITHER_ORDER, date_order_in, moment_in
from kdstore.columns.values import Values
from kdstore.format.column_types import BINARY, DATE, MOST_DIGITS, TEXT, ColumnType
from kdstore.ingest.names import listing
from kdstore.ingest.options import ReadOptions
from kdstore.ingest.source import Plan
from kdstore.readers.written import as_meant, as_truths, is_spelled_out, vector_cells
from kdstore.support.arrays import Array
from kdstore.support.errors import RowError

_TIME = ColumnType("datetime64[us]")
ASKED_TYPES = {
    "int": ColumnType("int64"),
    "float": ColumnType("float64"),
    "bool": ColumnType("bool"),
    "time": _TIME,
    "date": ColumnType(DATE),
    "text": TEXT,
    "binary": BINARY,
}

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")  # a code may start with a zero
_CELLS_SAMPLED = 1000

# Gives cells that are meant as numbers with a point for the file's decimal mark.
WithPoints = Callable[[Values], Values]
# Gives all the chunks of the column of some name, from all the files.
ReadAgain = Callable[[str], Iterable[Any]]


class Keeping:
    """Gives each chunk's columns their types. The first file's plan settles what is kept."""

    def __init__(self, plan: Plan, options: ReadOptions, read_again: ReadAgain) -> None:
        self._options, self._read_again = options, read_again
        self._date_orders: dict[str, str] = {}
        self.kept, self._stored = plan.kept, plan.target.stored
        self._is_storing = plan.target.is_storing
        self._asked: dict[str, ColumnType] = {}
        for name, (_, word, _) in plan.kept.items():
            if word is not None and word not in ASKED_TYPES:
                raise ValueError(
                    f"{word!r} after {name!r} is no type: {listing(list(ASKED_TYPES))}"
                )
            self._asked |= {name: ASKED_TYPES[word]} if word else {}
        self._unsettled = {name for name, own in self._asked.items() if own == _TIME}

    def trace(self, name: str, path: str, rows: range) -> Values:
        """Make a column that tells where some rows came from."""
        if name == "source":
            text = Values.of_texts([path.encode(errors="backslashreplace").decode()])
            return text.as_type(TEXT._replace(traces=True))[np.zeros(len(rows), np.int64)]
        return Values(ColumnType("int64", traces=True), np.arange(rows.start, rows.stop))

    def typed(
        self, name: str, given: Any, unit: Any, points: Array, with_points: WithPoints, kind: str
    ) -> Values:
        """Convert a column of a `kind` of file. A RowError tells of a value that does not fit."""
        values = self._converted(name, given, points, with_points, kind)
        if self._is_storing:
            require_storable(name, values, self._options.leaving_out(name))
        has_unit = unit is not None and values.type.dtype.kind in "iuf"
        return values.as_type(values.type._replace(unit=unit_name(unit))) if has_unit else values

    def _converted(
        self, name: str, given: Any, points: Array, with_points: WithPoints, kind: str
    ) -> Values:
        asked, stored = self._asked.get(name), self._stored.get(name)
        is_cells = isinstance(given, list | TextCells)
        if is_cells and (axis := self.kept[name].axis) is not None:
            return Values.of_array(points[:, axis].copy()).without(np.isnan(points[:, axis]))
        # A text file's cells have no type of their own, and so take the index's.
        # So does the text that stands for a type that another format lacks.
        meant = stored if stored and not stored.untyped else asked
        is_spelled = is_cells or (meant is not None and is_spelled_out(given, meant, kind))
        wanted = meant if is_spelled else asked
        if is_spelled and wanted and wanted.length and getattr(given, "ndim", 1) == 2:
            given = vector_cells(given)
        if isinstance(given, TextCells):
            values = given.texts
        else:
            values = values_of(name, given, len(points), to_store=self._is_storing or bool(asked))
        own = values.type
        if is_cells and (wanted is None or wanted.name == "text"):
            if wanted and wanted.categories is not None and "" not in wanted.categories:
                return values.without(np.diff(values.offsets) == 0)
            return values
        if wanted == TEXT and own == BINARY:
            return cast(values, TEXT)
        if wanted == TEXT or (stored == TEXT and own.dtype.kind in "mM"):  # as 0.1 stored times
            return as_text(values).as_type(TEXT)
        if wanted is None or (own.is_timestamp and wanted.is_timestamp):
            return as_meant(values, stored, kind) if stored else values
        if own.name != "text" or (wanted == BINARY and not is_spelled):
            return cast(as_truths(values) if wanted.name == "bool" else values, wanted)
        is_number = wanted.digits or (wanted.dtype.kind in "iuf" and not wanted.length)
        return self._parsed(name, with_points(values) if is_number else values, wanted, points)

    def _parsed(self, name: str, cells: Values, wanted: ColumnType, points: Array) -> Values:
        """Read text as the values that it spells."""
        order = self._date_order(name, cells) if wanted.dtype.kind == "M" else None
        if name in self._unsettled and wanted is self._asked[name]:
            wanted = self._settle_time(name, cells, order)
        declared = ColumnType(
            wanted.name,
            zone=wanted.zone,
            untyped=wanted.untyped,
            half=wanted.half,
            length=wanted.length,
            digits=wanted.digits and (MOST_DIGITS, wanted.digits[1]),
        )
        try:
            values = from_cells(cells, declared, np.isnan(points[:, 0]), order)
            return with_enough_digits(values, wanted) if wanted.digits else values
        except RowError as error:
            if not error.cause.endswith(EITHER_ORDER):
                raise
            choices = (self._options.spelled("date_order", x) for x in DATE_ORDERS)
            cause = f"{error.cause}; pass {' or '.join(choices)}"
            raise RowError(cause, error.row, cause) from None

    def _date_order(self, name: str, cells: Values) -> str | None:
        """Return the order of a column's days and months: as stated, or the only one that fits."""
        if known := self._options.date_order or self._date_orders.get(name):
            return known
        order = date_order_in(without_iso_times(cells).to_numpy())
        if order == EITHER_ORDER:  # these rows cannot wait for a later one to show it
            chunks = (values_of(name, x).to_numpy() for x in self._read_again(name))
            order = date_order_in(cell for chunk in chunks for cell in chunk)
        return self._date_orders.setdefault(name, order) if order in DATE_ORDERS else None

    def _settle_time(self, name: str, cells: Values, order: str | None) -> ColumnType:
        """Choose a type by the first times: UTC if they have offsets, and nanoseconds if needed."""
        moments = []
        for cell in filter(None, cells.to_numpy()):
            with suppress(ValueError):
                moments.append(moment_in(cell.strip(), order))
        if not moments:
            return _TIME._replace(untyped=True)
        is_fine = any(nanoseconds % 1000 for nanoseconds, _ in moments)
        own = ColumnType("datetime64[ns]") if is_fine else _TIME
        self._asked[name] = own._replace(zone="UTC" if moments[0][1] else None)
        self._unsettled.remove(name)
        return self._asked[name]

    def note_numbers_as_text(self, columns: dict[str, Values]) -> None:
        """Suggest a type for a text file's columns that are kept as text, but look like numbers."""

        def is_numbers(values: Values) -> bool:
            is_text = values.type == TEXT
            some = list(filter(None, values[:_CELLS_SAMPLED].to_numpy())) if is_text else []
            return bool(some) and all(map(_PLAIN_NUMBER.fullmatch, some))

        if names := [
            name for name, x in columns.items() if name not in self._asked and is_numbers(x)
        ]:
            how = f"{names[0]}:int or {names[0]}:float"
            self._options.note(f"keeping {listing(names)} as text; for numbers, write {how}")
