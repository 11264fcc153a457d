"""Whatever the caller calls a column, as `Values`."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence, Set
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.libraries import Slices, is_library_column, slices_of, struct_fields
from kdstore.arguments.numbers import bare
from kdstore.arguments.storing import as_storable, storable_objects
from kdstore.arguments.units import Measured, unit_name, unit_of
from kdstore.columns.cast import concat
from kdstore.columns.times import DURATIONS, MOMENTS, in_stored_unit, times_of
from kdstore.columns.values import Values
from kdstore.format.column_types import BINARY, MAX_VECTOR_LENGTH, TEXT, UNTYPED, ColumnType
from kdstore.support.arrays import FIRST_GAP, NO_LIMIT, Array, is_missing_type

_SCAN_STEP = 1 << 16
_OBJECT_BYTES = 200

# Numbers that no one type holds exactly.
TOO_LARGE = (
    ColumnType("integers that do not fit 64 bits"),
    ColumnType("floats beside integers too large for them"),
)


def values_of(name: str, given: Any, count: int | None = None, *, to_store: bool = False) -> Values:
    """Convert a whole column, which must have `count` values if that is given.

    With `to_store`, its values get a type that an index has, if there is one for them.
    """
    return concat(name, list(_pieces(name, given, count, NO_LIMIT, to_store)))


def pieces_of(name: str, given: Any, count: int | None, most_bytes: int) -> Iterator[Values]:
    """Convert a column to store, in pieces, so that its Python objects cannot dwarf a budget."""
    return _pieces(name, given, count, most_bytes, to_store=True)


def _pieces(
    name: str, given: Any, count: int | None, most_bytes: int, to_store: bool
) -> Iterator[Values]:
    if not is_sequence(given):
        raise TypeError(f"column {name!r} must be a sequence with one value for each row")
    if hasattr(type(given), "columns"):
        raise TypeError(f"column {name!r} must be one column, not a table of them")
    if count not in (None, size := len(given)):
        raise ValueError(f"column {name!r} has {size} values for {count} rows")
    if hasattr(type(given), "_pieces"):  # a tree's
        yield from given._pieces(most_bytes // _OBJECT_BYTES)
        return
    unit = None if isinstance(given, list | tuple) else unit_name(unit_of(given))
    column = given.numbers if isinstance(given, Measured) else given
    if to_store and isinstance(column, Values) and column.type.is_foreign:
        column = column.to_numpy() if isinstance(column.data, np.ndarray) else column.data
    read, row_bytes = _slices(name, column, most_bytes, to_store)
    start, step = 0, max(1, most_bytes // row_bytes)
    while True:
        values = read(slice(start, min(size, start + step)))
        if to_store and not isinstance(column, Values):
            values = as_storable(values, partial(values_of, name))
        if unit and values.type.dtype.kind in "iuf":
            values = values.as_type(values.type._replace(unit=unit))
        yield from [values] if most_bytes == NO_LIMIT else values.pieces(most_bytes)
        if (start := start + len(values)) >= size:
            return


def is_sequence(given: Any) -> bool:
    is_sized = hasattr(given, "__len__") and getattr(given, "shape", [0]) != ()
    return is_sized and not isinstance(given, str | bytes | Mapping | Set)


def without_structs(columns: Mapping[Any, Any]) -> dict[Any, Any]:
    """Put each struct's fields in its place, at any depth, with dotted names."""
    flat: dict[Any, Any] = {}
    for name, given in columns.items():
        is_plain = type(given) is np.ndarray and not given.dtype.hasobject
        may_nest = not (is_plain or hasattr(type(given), "_pieces")) and is_sequence(given)
        fields = struct_fields(given) if may_nest and isinstance(name, str) else None
        if not fields:
            flat[name] = given
            continue
        for field, own in without_structs({f"{name}.{x}": fields[x] for x in fields}).items():
            if field in columns or field in flat:
                raise ValueError(f"{field!r} is both a column and a field of the struct {name!r}")
            flat[field] = own
    return flat


def require_storable(name: str, values: Values, remedy: str = "leave it out") -> None:
    """Raise unless an index has a type for the values."""
    if not values.type.is_known:
        raise (ValueError if values.type in TOO_LARGE else TypeError)(
            f"column {name!r} must hold numbers, booleans, text, binary, decimals, dates, "
            f"timestamps, durations, or vectors of one length up to {MAX_VECTOR_LENGTH:,}, all of "
            f"one kind; not {values.type}{lengths_in(values)}. Convert it, or {remedy}"
        )


def lengths_in(values: Values) -> str:
    """Name two lengths of its lists for a message, if they differ."""
    items = values[:_SCAN_STEP].to_numpy() if values.type.is_foreign else ()
    lengths = sorted({len(x) for x in items if is_sequence(x)})
    return f" with lengths from {lengths[0]} to {lengths[-1]}" if len(lengths) > 1 else ""


def as_numpy(column: Any) -> Array:
    """Return all of any column as an array, with its nulls masked."""
    if isinstance(column, Values):
        return column.to_numpy()
    if isinstance(getattr(column, "dtype", None), np.dtype) or not is_library_column(column):
        return bare(column)[0]
    return values_of("", column).to_numpy()


def _slices(name: str, column: Any, most_bytes: int, to_store: bool) -> Slices:
    if isinstance(column, Values):
        return Slices(column.__getitem__)
    if type(column) is not np.ndarray and is_library_column(column):
        column = slices_of(name, column, partial(values_of, name, to_store=to_store), to_store)
        if isinstance(column, Slices):
            return column
    dtype = getattr(column, "dtype", None)
    if isinstance(column, range) or (isinstance(dtype, np.dtype) and dtype.kind != "O"):
        item_bytes = getattr(dtype, "itemsize", 8) * math.prod(getattr(column, "shape", ())[1:])
        return Slices(lambda rows: _of_array(name, bare(column[rows])[0]), 64 + 4 * item_bytes)
    items = column if isinstance(column, Sequence | np.ndarray) else list(column)
    if (own := _type_of_objects(items)) is None:
        return Slices(times_of(name, _listed(items)).__getitem__)
    if to_store and own.is_foreign and own not in TOO_LARGE:
        convert = partial(values_of, name)
        if slices := storable_objects(name, lambda x: _listed(items[x]), len(items), convert):
            return slices
    return Slices(
        lambda rows: _of_objects(name, _listed(items[rows]), own, most_bytes), _OBJECT_BYTES
    )


def _of_array(name: str, array: Array) -> Values:
    dtype, kind = array.dtype, array.dtype.kind
    if array.ndim == 1 and kind in "SUT":
        return _of_objects(name, array.tolist(), BINARY if kind == "S" else TEXT, NO_LIMIT)
    if array.ndim == 1 and kind in "mM":
        native = array.astype(dtype.newbyteorder("="), copy=False)
        return Values.of_array(in_stored_unit(name, native))
    if kind in "biuf" and dtype.itemsize <= 8 and array.ndim <= 2 and 0 not in array.shape[1:]:
        own = ColumnType.of(dtype)
        if array.ndim == 1:
            return Values.of_array(array.astype(own.dtype, copy=False), own)
        gaps = np.ma.getmaskarray(array)
        if (gaps == gaps[:, :1]).all():
            vectors = np.asarray(array, own.dtype)
            return Values(own._replace(length=array.shape[1]), vectors).without(gaps[:, 0])
    what = f"arrays of {array.shape[1:]}" if array.ndim > 1 else f"numpy's {dtype}"
    return Values(ColumnType(what), np.fromiter(array.tolist(), object, len(array)))


def _listed(items: Any) -> list[Any]:
    listed: list[Any] = items.tolist() if isinstance(items, np.ndarray) else list(items)
    return listed


def _type_of_objects(items: Any) -> ColumnType | None:
    """Find the one type that holds them all. None stands for any time."""
    kinds: set[type] = set()
    least = most = 0
    has_nan = False
    for start in range(0, len(items), _SCAN_STEP):
        block = _listed(items[start : start + _SCAN_STEP])
        found = set(map(type, block))
        if np.timedelta64 not in found and any(issubclass(x, numbers.Integral) for x in found):
            integers = (int(x) for x in block if isinstance(x, numbers.Integral))
            whole = block if found == {int} else list(integers)
            least, most = min(least, min(whole)), max(most, max(whole))
        if float in found and all(x != x for x in block if type(x) is float):
            has_nan = True  # which is how pandas marks missing text
            found.remove(float)
        kinds |= {kind for kind in found if not is_missing_type(kind)}

    def are_all(*allowed: type) -> bool:
        return all(issubclass(kind, allowed) for kind in kinds)

    if not kinds:
        return ColumnType("float64") if has_nan else UNTYPED
    if are_all(str, bytes, bytearray, memoryview):
        return TEXT if are_all(str) else BINARY
    if are_all(*MOMENTS):
        zoned = {x.tzinfo is not None for x in items if isinstance(x, datetime) and x == x}
        return ColumnType("times with a zone, and times without") if len(zoned) > 1 else None
    if are_all(*DURATIONS):
        return None
    if np.timedelta64 in kinds:  # which numpy counts as an integer
        return ColumnType("durations among other values")
    if are_all(bool, np.bool_) and not has_nan:
        return ColumnType("bool")
    if are_all(numbers.Integral) and not has_nan:
        for limits in (np.iinfo(np.int64), np.iinfo(np.uint64)):
            if limits.min <= least and most <= limits.max:
                return ColumnType(limits.dtype.name)
        return TOO_LARGE[0]
    if are_all(numbers.Integral, float, np.floating):
        return ColumnType("float64") if max(-least, most) <= FIRST_GAP else TOO_LARGE[1]
    return ColumnType("objects of " + ", ".join(sorted(kind.__name__ for kind in kinds)))


def _of_objects(name: str, items: list[Any], own: ColumnType, most_bytes: int) -> Values:
    if own.is_foreign:
        return Values(own, np.fromiter(items, object, len(items)))
    if own == BINARY:
        items = [bytes(x) if isinstance(x, bytearray | memoryview) else x for x in items]
    if own.has_bytes:
        try:
            values = Values(own, *kernels.encode_texts(items, most_bytes))
        except UnicodeEncodeError as error:
            raise ValueError(
                f"column {name!r} holds invalid Unicode: {error.object!r:.80}"
            ) from None
        is_text = own == BINARY and kernels.are_utf8(values.data, values.offsets)
        return values.as_type(TEXT) if is_text else values
    if not any(map(is_missing_type, set(map(type, items)))):
        return Values(own, np.array(items, own.dtype))
    missing = [is_missing_type(type(item)) for item in items]
    filled = [0 if gone else item for item, gone in zip(items, missing, strict=True)]
    return Values(own, np.array(filled, own.dtype), np.array(missing))
