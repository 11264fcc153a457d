"""The per-row values stored in an index, as programs see them."""

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from kdstore.arguments.conditions import Condition, col
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.index.by_row import MANY_LINES
from kdstore.index.snapshot import Snapshot
from kdstore.support.arrays import Array, DType, Flags
from kdstore.support.forks import late_import

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_ITERATED_AT_ONCE = 1 << 16
_FEW_SHARDS = 4
_MIRRORED: dict[Any, Callable[[Any, Any], Any]] = {
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.less: operator.gt,
    np.less_equal: operator.ge,
    np.greater: operator.lt,
    np.greater_equal: operator.le,
}


class Columns(Mapping[str, "Column"]):
    __slots__ = ("_source",)

    def __init__(self, source: Callable[[], Snapshot]) -> None:
        self._source = source

    def __getitem__(self, name: str) -> "Column":
        by_row = self._source().by_row()
        return Column(self._source, name, by_row.numbers[name], by_row.types[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._source().by_row().types)

    def __len__(self) -> int:
        return len(self._source().by_row().types)

    def __repr__(self) -> str:
        return repr(dict(self))


class Column:
    """A stored column: `column[rows]` reads just those rows, and a comparison flags every row.

    `rows` are integers of any shape, a slice or flags; one row gives its value or None. Text comes
    as an object array, with None where missing, and times with NaT. Numbers and booleans come as a
    plain array, or a masked one if any is missing. Row `n`, the missing neighbour, is always
    missing. Binary and decimals come as text does, and vectors add a last axis.

    A comparison makes a pass over all rows, and never flags a missing value or NaN, even by `!=`.
    Its flags are numpy's, so unlike a condition's `~`, theirs includes the missing values.
    """

    __slots__ = ("_is_simple", "_number", "_source", "column_type", "name")

    def __init__(
        self, source: Callable[[], Snapshot], name: str, number: int, column_type: ColumnType
    ) -> None:
        self._source, self._number = source, number
        self.name, self.column_type = name, column_type
        self._is_simple = not column_type.length and column_type.name not in ("binary", "decimal")

    @property
    def dtype(self) -> DType:
        """The type of its arrays, which is object for text, binary and decimals."""
        return self.column_type.dtype

    @property
    def unit(self) -> str | None:
        """The unit of its values, if they came with one."""
        return self.column_type.unit

    @property
    def zone(self) -> str | None:
        """The time zone of its timestamps, which are read as UTC."""
        return self.column_type.zone

    @property
    def categories(self) -> tuple[Any, ...] | None:
        """Its list of categories, or None if it is not categorical."""
        if self.column_type.categories is None:
            return None
        return self._source().settled().by_row().types[self.name].categories

    @property
    def nbytes(self) -> int:
        """The bytes that it takes in the index, with its summaries and any deleted values."""
        with late_import:
            from kdstore.index.sizes import column_bytes

        return column_bytes(self._source(), self.name)

    def __len__(self) -> int:
        return self._source().n

    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> Any: ...
    @overload
    def __getitem__(self, key: "slice | ArrayLike") -> Array: ...
    def __getitem__(self, key: Any) -> Any:
        snapshot = self._source()
        by_row, own = snapshot.by_row(), self.column_type
        if self._is_simple and by_row.is_direct:
            if type(found := by_row.native.values(self._number, key, MANY_LINES)) is tuple:
                is_plain = found[1] is None and found[2] is None
                return found[0] if is_plain else Values(own, *found).to_numpy()
            if found is not NotImplemented:
                return found
        with late_import:
            from kdstore.arguments.row_numbers import rows_to_read

        rows = rows_to_read(key, snapshot.n)
        values = by_row.values(rows.reshape(-1), self.name)
        if not rows.ndim:
            return None if values.missing_flags()[0] else values.to_numpy()[0]
        return values.to_numpy().reshape((*rows.shape, own.length) if own.length else rows.shape)

    def _pieces(self, most_rows: int) -> Iterator[Values]:
        """Yield all the values in row order, with their whole type, in one piece or more."""
        by_row, n = self._source().settled().by_row(), len(self)
        step = max(1, most_rows // (self.column_type.length or 1))
        spans = (range(start, min(n, start + step)) for start in range(0, max(1, n), step))
        # Each piece's rows would be sought in every shard.
        is_scattered = n > step and len(by_row.contents.shards) > _FEW_SHARDS
        if by_row.is_released or (by_row.fits_in_memory() and not is_scattered):
            yield from (by_row.values(np.arange(x.start, x.stop), self.name) for x in spans)
            return
        with late_import:
            from kdstore.columns.stash import Room
            from kdstore.index.row_order import RowOrder

        with Room.for_reading() as room:
            order = RowOrder(by_row, room)
            column = order.column(self.name)
            yield from (order.spread(column, span) for span in spans)

    def __iter__(self) -> Iterator[Any]:
        for values in self._pieces(_ITERATED_AT_ONCE):
            self._source()  # which raises once the tree is closed
            if self.dtype.kind in "mM":  # a list would have nanoseconds as bare integers
                yield from (None if np.isnat(x) else x for x in values.to_numpy())
            else:
                yield from values.to_list()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        values = self[:]
        if type(values) is not np.ndarray and self.dtype.kind != "f":
            values = np.array(values.tolist(), object)
        return np.asarray(values, dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """Apply a ufunc, so that a numpy scalar compares in the same way on either side."""
        mirrored = _MIRRORED.get(ufunc) if method == "__call__" and not options else None
        if mirrored and inputs[1] is self and not np.ndim(inputs[0]):
            return mirrored(self, inputs[0])
        arrays = (np.asarray(x) if isinstance(x, Column) else x for x in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def isin(self, values: Any) -> Flags:
        """Flag each row whose value is one of these `values`."""
        return self._flags(col(self.name).isin(values))

    def is_missing(self) -> Flags:
        """Flag each row whose value is missing or NaN, or that the tree lacks."""
        return ~self._flags(~col(self.name).is_missing())

    def __eq__(self, value: object) -> Flags:  # type: ignore[override]
        return self._flags(col(self.name) == value)

    def __ne__(self, value: object) -> Flags:  # type: ignore[override]
        return self._flags(col(self.name) != value)

    def __lt__(self, value: object) -> Flags:
        return self._flags(col(self.name) < value)

    def __le__(self, value: object) -> Flags:
        return self._flags(col(self.name) <= value)

    def __gt__(self, value: object) -> Flags:
        return self._flags(col(self.name) > value)

    def __ge__(self, value: object) -> Flags:
        return self._flags(col(self.name) >= value)

    __hash__ = object.__hash__

    def _flags(self, condition: Condition) -> Flags:
        with late_import:
            from kdstore.index.row_flags import flag_rows

        return flag_rows(self._source(), condition)

    def __repr__(self) -> str:
        return f"<Column {self.name!r} of {len(self):,} {self.column_type} values>"
