"""Whatever the caller calls a column, as typed blocks that are masked where missing."""

import numbers
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from kdstore.inputs.frames import frame_of, sliceable, with_gaps
from kdstore.inputs.numbers import FIRST_GAP, bare, is_missing_type
from kdstore.inputs.units import unit_name, unit_of
from kdstore.support.arrays import Array

_SCAN_STEP = 1 << 16


def named_columns(columns: Any) -> dict[Any, Any]:
    if isinstance(columns, Mapping):
        return dict(columns)
    frame = frame_of(columns)
    if frame is None and hasattr(columns, "keys"):
        return {name: columns[name] for name in columns.keys()}  # noqa: SIM118
    if frame is None or frame.kind != "table" or len(frame.shape) != 1:
        raise TypeError(f"columns must map names to values, not be a {type(columns).__name__}")
    if len(set(frame.names)) < len(frame.names):
        raise ValueError("two of the columns have one name")
    return {name: frame.column(place) for place, name in enumerate(frame.names)}


def block_reader(name: str, values: Any, count: int) -> tuple[Callable[[slice], Array], str | None]:
    """Converts a slice at a time, as Python objects could dwarf the budget. Also gives the unit."""
    if (
        isinstance(values, str | bytes | Mapping | Set)
        or not hasattr(values, "__len__")
        or len(getattr(values, "shape", [0])) != 1
    ):
        raise TypeError(f"column {name!r} must be a sequence with one value for each row")
    if len(values) != count:
        raise ValueError(f"column {name!r} has {len(values)} values for {count} rows")
    column = sliceable(values)
    if getattr(column, "dtype", np.dtype(object)) != np.object_:
        return lambda rows: _typed(name, bare(column[rows])[0]), unit_name(unit_of(column))
    items = column if isinstance(column, Sequence | np.ndarray) else list(column)
    dtype = _common_dtype(name, items)
    return lambda rows: _from_objects(name, _listed(items[rows]), dtype), None


def first_misfit(dtype: str, values: Array) -> int | None:
    """Where a type cannot hold a number exactly. A boolean is a number, but not the reverse."""
    floats = values.dtype.kind == "f"
    if dtype == "bool":
        return 0 if len(values) and values.dtype.kind != "b" else None
    with np.errstate(all="ignore"):
        # Python compares an integer with a float exactly; numpy would round the integer first.
        wrong = values.astype(dtype).astype(object) != values.astype(object)
    if floats and dtype.startswith("float"):
        wrong &= ~np.isnan(values)
    elif floats:
        wrong |= np.abs(values) >= FIRST_GAP  # it may have been rounded already
    return int(wrong.argmax()) if wrong.any() else None


def _typed(name: str, block: Array) -> Array:
    if block.dtype.kind == "S":
        try:
            texts = np.char.decode(np.asarray(block), "utf-8")
        except UnicodeDecodeError:
            raise ValueError(f"column {name!r} holds bytes that are not UTF-8 text") from None
        return np.ma.MaskedArray(texts.astype(str), np.ma.getmask(block))
    if block.dtype.kind == "O":
        return _from_objects(name, block.tolist(), _common_dtype(name, block))
    return block


def _listed(items: Any) -> list[Any]:
    listed: list[Any] = items.tolist() if isinstance(items, np.ndarray) else list(items)
    return listed


def _common_dtype(name: str, items: Any) -> type:
    kinds: set[type] = set()
    unsigned = only_nan = False
    for start in range(0, len(items), _SCAN_STEP):
        block = _listed(items[start : start + _SCAN_STEP])
        found = set(map(type, block))
        if any(issubclass(kind, numbers.Integral) for kind in found):
            unsigned |= max(int(x) for x in block if isinstance(x, numbers.Integral)) >= 1 << 63
        if float in found and all(x != x for x in block if type(x) is float):
            only_nan = True
            found.remove(float)
        kinds |= {kind for kind in found if not is_missing_type(kind)}
    # pandas marks missing text with NaN.
    if all(issubclass(kind, str) for kind in kinds) and (kinds or not only_nan):
        return object
    kinds |= {float} if only_nan else set()
    if all(issubclass(kind, bool | np.bool_) for kind in kinds):
        return bool
    if all(issubclass(kind, numbers.Integral) for kind in kinds):
        return np.uint64 if unsigned else np.int64
    if all(issubclass(kind, numbers.Integral | float | np.floating) for kind in kinds):
        return np.float64
    listing = ", ".join(sorted(kind.__name__ for kind in kinds))
    raise TypeError(f"column {name!r} must be all numbers, booleans or text, not {listing}")


def _from_objects(name: str, items: list[Any], dtype: type) -> Array:
    if dtype is object:
        missing = [not isinstance(item, str) for item in items]
        texts = np.fromiter(items, object, len(items))
        return np.ma.MaskedArray(texts, missing) if any(missing) else texts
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
    return with_gaps(np.array(present, dtype), np.array(missing, bool))
