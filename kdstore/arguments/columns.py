"""Whatever the caller calls a column, as blocks in the form that results have."""

import numbers
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from kdstore.arguments.labels import parts_of, require_same_labels
from kdstore.arguments.numbers import FIRST_GAP, bare, is_missing_type
from kdstore.arguments.series import (
    Typed,
    declared_type,
    sliceable,
    typed_columns,
    unsupported,
    with_gaps,
)
from kdstore.columns.time_text import tick_of
from kdstore.columns.times import DURATIONS, MOMENTS, in_stored_unit, times_of
from kdstore.format.column_types import ColumnType
from kdstore.ingest.frames import frame_of
from kdstore.support.arrays import Array, missing_in, with_missing

_SCAN_STEP = 1 << 16


class Incoming(NamedTuple):
    """`read` converts a slice at a time, as Python objects could dwarf the budget."""

    read: Callable[[slice], Array]
    declared: ColumnType  # whose name may be empty


def named_columns(columns: Any) -> dict[Any, Any]:
    if isinstance(columns, Mapping):
        require_same_labels(parts_of(columns, "columns"))
        return dict(typed_columns(columns))
    frame = frame_of(columns)
    if frame is None and hasattr(columns, "keys"):
        return {name: columns[name] for name in columns.keys()}  # noqa: SIM118
    if frame is None or frame.kind != "table" or len(frame.shape) != 1:
        raise TypeError(f"columns must map names to values, not be a {type(columns).__name__}")
    if len(set(frame.names)) < len(frame.names):
        raise ValueError("two of the columns have one name")
    return {name: frame.column(place) for place, name in enumerate(frame.names)}


def incoming(name: str, values: Any, count: int) -> Incoming:
    if len(shape := getattr(values, "shape", ())) > 1:
        cause = f"column {name!r} must have one value for each row, not arrays of {shape[1:]}"
        raise TypeError(f"{cause}; leave it out")
    if (
        isinstance(values, str | bytes | Mapping | Set)
        or not hasattr(values, "__len__")
        or len(getattr(values, "shape", [0])) != 1
    ):
        raise TypeError(f"column {name!r} must be a sequence with one value for each row")
    if len(values) != count:
        raise ValueError(f"column {name!r} has {len(values)} values for {count} rows")
    column = sliceable(values)
    declared = declared_type(name, column)
    if isinstance(column, Typed):
        return incoming(name, column.numbers, count)._replace(declared=declared)
    if getattr(column, "dtype", np.dtype(object)) != np.object_:
        return Incoming(lambda rows: _finished(name, bare(column[rows])[0]), declared)
    items = column if isinstance(column, Sequence | np.ndarray) else list(column)
    if (dtype := _common_dtype(name, items)) is np.datetime64:
        times, zone = times_of(name, _listed(items))
        return Incoming(times.__getitem__, declared._replace(zone=zone))
    return Incoming(lambda rows: _from_objects(name, _listed(items[rows]), dtype), declared)


def whole_column(name: str, values: Any, count: int) -> tuple[Array, ColumnType]:
    read, declared = incoming(name, values, count)
    array = read(slice(0, count))
    is_declared = declared.name or declared.categories is not None
    untyped = not is_declared and array.dtype.kind == "O" and bool(missing_in(array).all())
    found = ColumnType.of(array.dtype).name
    return array, declared._replace(name=found, untyped=untyped or declared.untyped)


def first_misfit(type_name: str, values: Array) -> int | None:
    """Where a type cannot hold a value exactly. A boolean is a number, but not the reverse."""
    dtype, kind = ColumnType(type_name).dtype, values.dtype.kind
    if dtype == values.dtype or not len(values):
        return None
    if dtype.kind != kind and (dtype.kind in "bOmM" or kind in "OmM"):
        return 0
    if kind in "mM":
        ticks, own, wanted = values.view(np.int64), tick_of(values.dtype), tick_of(dtype)
        most = np.iinfo(np.int64).max // max(1, own // wanted)
        wrong = (ticks % max(1, wanted // own) != 0) | (np.abs(ticks) > most)
        return int(wrong.argmax()) if wrong.any() else None
    with np.errstate(all="ignore"):
        # Python compares an integer with a float exactly; numpy would round the integer first.
        wrong = values.astype(dtype).astype(object) != values.astype(object)
    if kind == "f" and dtype.kind == "f":
        wrong &= ~np.isnan(values)
    elif kind == "f":
        wrong |= np.abs(values) >= FIRST_GAP  # it may have been rounded already
    return int(wrong.argmax()) if wrong.any() else None


def _finished(name: str, block: Array) -> Array:
    dtype = block.dtype
    if block.ndim != 1 or dtype.kind not in "biufmMOSUT" or dtype.name == "float128":
        raise unsupported(name, dtype if block.ndim == 1 else f"arrays of {block.shape[1:]}")
    if dtype.kind in "OSUT":
        items = block.tolist()
        common = _common_dtype(name, items) if dtype.kind == "O" else object
        if common is np.datetime64:
            return times_of(name, items)[0]
        return _from_objects(name, items, common)
    values = np.asarray(block, dtype.newbyteorder("="))
    if dtype.kind in "mM":
        values = in_stored_unit(name, values)
    elif dtype.name == "float16":
        values = values.astype(np.float32)
    if type(block) is np.ndarray or not np.ma.is_masked(block):
        return values
    return with_missing(values.copy(), np.ma.getmaskarray(block))


def _listed(items: Any) -> list[Any]:
    listed: list[Any] = items.tolist() if isinstance(items, np.ndarray) else list(items)
    return listed


def _common_dtype(name: str, items: Any) -> type:
    """object stands for text, and datetime64 for any time."""
    kinds: set[type] = set()
    unsigned = only_nan = False
    for start in range(0, len(items), _SCAN_STEP):
        block = _listed(items[start : start + _SCAN_STEP])
        found = set(map(type, block))
        if np.timedelta64 not in found and any(issubclass(x, numbers.Integral) for x in found):
            unsigned |= max(int(x) for x in block if isinstance(x, numbers.Integral)) >= 1 << 63
        if float in found and all(x != x for x in block if type(x) is float):
            only_nan = True
            found.remove(float)
        kinds |= {kind for kind in found if not is_missing_type(kind)}
    # pandas marks missing text with NaN.
    if all(issubclass(kind, str | bytes) for kind in kinds) and (kinds or not only_nan):
        return object
    if kinds and any(all(issubclass(kind, x) for kind in kinds) for x in (MOMENTS, DURATIONS)):
        return np.datetime64
    if np.timedelta64 in kinds:  # which numpy counts as an integer
        raise unsupported(name, "durations among other values")
    kinds |= {float} if only_nan else set()
    if all(issubclass(kind, bool | np.bool_) for kind in kinds):
        return bool
    if all(issubclass(kind, numbers.Integral) for kind in kinds):
        return np.uint64 if unsigned else np.int64
    if all(issubclass(kind, numbers.Integral | float | np.floating) for kind in kinds):
        return np.float64
    raise unsupported(name, ", ".join(sorted(kind.__name__ for kind in kinds)))


def _as_text(name: str, item: Any) -> str | None:
    if not isinstance(item, bytes):
        return str.__str__(item) if isinstance(item, str) else None
    try:
        return item.decode()
    except UnicodeDecodeError:
        raise ValueError(f"column {name!r} holds bytes that are not UTF-8 text") from None


def _from_objects(name: str, items: list[Any], dtype: type) -> Array:
    if dtype is object:
        if not set(map(type, items)) <= {str, type(None)}:
            items = [_as_text(name, item) for item in items]
        return np.fromiter(items, object, len(items))
    missing = [is_missing_type(type(item)) for item in items]
    present = [item for item, gone in zip(items, missing, strict=True) if not gone]
    if dtype in (np.int64, np.uint64) and present:
        limits = np.iinfo(dtype)
        if min(present) < limits.min or max(present) > limits.max:
            raise ValueError(f"column {name!r} has integers that do not fit 64 bits")
    if dtype is np.float64 and any(
        isinstance(x, numbers.Integral) and abs(int(x)) > 1 << 53 for x in present
    ):
        raise ValueError(f"column {name!r} mixes floats with integers too large for them")
    return _finished(name, with_gaps(np.array(present, dtype), np.array(missing, bool)))
