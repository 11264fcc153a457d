"""One column of any library: its values a slice at a time, and what it says of their type."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from kdstore.arguments.numbers import bare
from kdstore.arguments.units import Measured, unit_name, unit_of
from kdstore.columns.times import zone_name
from kdstore.format.column_types import ColumnType
from kdstore.support.arrays import Array


class Typed(Measured):
    """Values, with what an array cannot say of them."""

    def __init__(self, values: Any, column_type: ColumnType) -> None:
        super().__init__(values, column_type.unit)
        self.column_type = column_type


def typed_columns(columns: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """A `Table` has types beside its arrays."""
    types = getattr(columns, "column_types", None)
    return {x: Typed(columns[x], types[x]) for x in columns} if types else columns


def libraries_of(values: Any) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(values).__mro__}


def sliceable(column: Any) -> Any:
    """A column whose slices `numbers.bare` can take, with its nulls masked."""
    libraries = libraries_of(column)
    if isinstance(getattr(column, "dtype", None), np.dtype):
        return np.asarray(column) if "pandas" in libraries else column
    if "pandas" in libraries:
        pandas = sys.modules["pandas"]
        column = pandas.Series(column, copy=False)
        if isinstance(column.dtype, pandas.ArrowDtype):
            return sliceable(sys.modules["pyarrow"].array(column))
    elif "pyarrow" in libraries and not hasattr(column, "chunks"):
        column = sys.modules["pyarrow"].chunked_array([column])
    if libraries.isdisjoint(("pandas", "pyarrow")) and not hasattr(column, "null_count"):
        return column
    return _Series(column)


def as_numpy(column: Any) -> Array:
    """All of a column, with its nulls masked."""
    ready = sliceable(column)
    return bare(ready[0 : len(ready)] if isinstance(ready, _Series) else ready)[0]


def declared_type(name: str, column: Any) -> ColumnType:
    """Of a sliceable column. Its values give the type's name, unless they are missing text."""
    if isinstance(own := getattr(column, "column_type", None), ColumnType):
        return own
    if isinstance(column, _Series):
        return column.declared(name)
    is_text = getattr(getattr(column, "dtype", None), "kind", None) in ("S", "U", "T")
    return ColumnType("text" if is_text else "", unit_name(unit_of(column)))


class _Series:
    def __init__(self, column: Any) -> None:
        import narwhals

        self._given, self._is_arrow = column, "pyarrow" in libraries_of(column)
        if self._is_arrow:
            column = _plain_arrow(column)
        self._series: Any = narwhals.from_native(column, series_only=True)
        self._is_text = self._series.dtype == narwhals.String
        self.dtype = np.dtype(np.float32) if self._series.dtype == narwhals.Float32 else None

    def __len__(self) -> int:
        return len(self._series)

    def __getitem__(self, rows: slice) -> Array:
        part = self._series[rows.start : min(rows.stop, len(self))]
        missing = np.asarray(part.is_null().to_numpy(), bool)
        if self._is_text:
            # Arrow takes ten times as long to make a list.
            texts = part.to_numpy() if self._is_arrow else np.fromiter(part.to_list(), object)
            return np.ma.MaskedArray(texts, missing) if missing.any() else texts
        # The libraries would turn integers with gaps into floats, so the gaps go first.
        return with_gaps((part.drop_nulls() if missing.any() else part).to_numpy(), missing)

    def declared(self, name: str) -> ColumnType:
        given = self._given
        own = given.type if self._is_arrow else given.dtype
        if self._series.dtype.is_nested():
            raise unsupported(name, own)
        listed, ordered = None, bool(getattr(own, "ordered", False))
        if hasattr(own, "index_type"):  # Arrow's
            lists = [chunk.dictionary.drop_null().to_pylist() for chunk in given.chunks]
            listed = _in_one_order(name, lists) if ordered else [x for some in lists for x in some]
            own = own.value_type
        elif "pandas" in libraries_of(own) and hasattr(own, "categories"):
            listed, own = own.categories.tolist(), own.categories.dtype
        elif type(own).__name__ == "Enum":  # polars's, as is the next
            listed, ordered = own.categories.to_list(), True
        elif type(own).__name__ == "Categorical":  # which shares its list with other columns
            listed = []
        zone = zone_name(name, getattr(own, "tz", None) or getattr(own, "time_zone", None))
        listed = listed and [x.decode(errors="replace") if type(x) is bytes else x for x in listed]
        kinds = set(map(type, listed or ()))
        if listed is not None and len(kinds) <= 1 and kinds <= {str, int, float, bool}:
            return ColumnType("", categories=tuple(dict.fromkeys(listed)), ordered=ordered)
        # Other categories are stored as their values, which must then have the same order.
        if listed and (len(kinds) > 1 or (ordered and listed != sorted(listed))):
            names = " and ".join(sorted(kind.__name__ for kind in kinds))
            raise unsupported(name, f"{'ordered ' * ordered}categories of {names}")
        return ColumnType("text" if self._is_text else "", zone=zone)


def _in_one_order(name: str, lists: list[list[Any]]) -> list[Any]:
    longest = max(lists, key=len, default=[])
    for some in lists:
        rest = iter(longest)
        if not all(x in rest for x in some):
            raise ValueError(f"the chunks of column {name!r} differ in their ordered categories")
    return longest


def arrow_unit(field: Any) -> str | None:
    """As `Table.to_arrow` records it."""
    return str((field.metadata or {}).get(b"unit", b""), "utf-8", "replace") or None


def _plain_arrow(column: Any) -> Any:
    arrow = sys.modules["pyarrow"]
    if arrow.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    plainer = {"date64[ms]": "date32", "string_view": "large_string"}.get(str(column.type))
    return column.cast(plainer) if plainer else column


def unsupported(name: str, found: object) -> TypeError:
    return TypeError(
        f"column {name!r} must hold numbers, booleans, text, dates, timestamps or durations, "
        f"all of one kind; not {found}. Convert it, or leave it out"
    )


def with_gaps(present: Array, missing: Array) -> Array:
    if not missing.any():
        return present
    filled = np.zeros((len(missing), *present.shape[1:]), present.dtype)
    filled[~missing] = present
    return np.ma.MaskedArray(filled, np.broadcast_to(missing, filled.T.shape).T)
