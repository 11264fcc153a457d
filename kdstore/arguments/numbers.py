"""Converts the caller's numbers to plain float arrays, without losing precision silently."""

import math
import numbers
import sys
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from kdstore.arguments.units import Measured, converted, noted_unit, unit_name, unit_of
from kdstore.support.arrays import FIRST_GAP, Array, DType, is_missing_type
from kdstore.support.errors import RowError
from kdstore.support.resources import require_memory

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

_PLAIN = (int, float, str, list, tuple, type(None), np.generic, numbers.Number)


def bare(values: Any) -> tuple[Array, Any]:
    """Split values into a numpy array, masked if they have a mask, and their unit."""
    if type(values) is np.ndarray:
        return values, None
    if isinstance(values, range):  # numpy would make a Python integer of each
        require_memory(8 * len(values), f"a range of {len(values):,} numbers", "give fewer")
        return np.arange(values.start, values.stop, values.step), None
    if isinstance(values, Measured):
        return as_array(values.numbers, "it"), values.unit
    if "xarray" in type(values).__module__:
        values = values.data
    if "dask" in type(values).__module__:  # as an array, it would lose its mask
        values = values.compute()
    unit = unit_of(values)
    if unit is not None or "pint" in type(values).__module__:
        values = getattr(values, "magnitude", values)
    if hasattr(values, "_mask") and hasattr(values, "unmasked"):  # astropy's
        return np.ma.MaskedArray(np.asarray(values.unmasked), values.mask), unit
    if hasattr(values, "_mask") and isinstance(values, np.ma.MaskedArray):
        unit = unit_of(values.data) if unit is None else unit
        return np.ma.MaskedArray(np.asarray(values.data), np.ma.getmask(values)), unit
    return np.asarray(values), unit


def as_array(values: Any, what: str, unit: str | None = None) -> Array:
    """Convert values to an array in `unit`, keeping any mask and rounding no integer."""
    if type(values) is np.ndarray:
        return values
    if isinstance(values, list | tuple):
        return _from_list(values, what, unit)
    array, given = bare(values)
    if given is None and unit:
        given = noted_unit(values)
    if unit_name(given) in (None, unit):
        return array
    return converted(as_floats(array, what, may_round=True), given, unit, what)


def _from_list(items: Any, what: str, unit: str | None) -> Array:
    carrying = _carry_more_than_numbers(items)
    if carrying:
        items = [as_array(item, what, unit) for item in items]
    try:
        if carrying and any(type(item) is not np.ndarray for item in items):
            return np.ma.stack(items)
        array = np.asarray(items)
    except ValueError as error:
        raise ValueError(f"{what} must have rows of equal length") from error
    # numpy has already rounded an integer that is too large for floats, or made numbers into text.
    if array.dtype.kind == "U" or (array.dtype == FLOAT64 and (np.abs(array) >= FIRST_GAP).any()):
        return np.array([x.tolist() for x in items] if carrying else items, object)
    return array


def _carry_more_than_numbers(items: Any) -> bool:
    kinds = set(map(type, items))
    if any(kind is not np.ndarray and not issubclass(kind, _PLAIN) for kind in kinds):
        return True
    # Looking into every row takes time, and there is nothing to find without these.
    if kinds & {list, tuple} and sys.modules.keys() & {"astropy", "pint", "unyt"}:
        rows = (row for row in items if isinstance(row, list | tuple))
        return _carry_more_than_numbers(list(chain.from_iterable(rows)))
    return False


def natural_dtype(array: Any) -> DType:
    return FLOAT32 if array.dtype.kind == "f" and array.dtype.itemsize == 4 else FLOAT64


def as_floats(
    array: Array, what: str, dtype: DType = FLOAT64, *, may_round: bool = False, first_row: int = 0
) -> Array:
    """Return C-ordered, aligned, native floats, with NaN where masked. Copy only if needed."""
    if type(array) is np.ndarray and array.dtype == dtype and array.flags.carray:
        return array
    if type(array) is np.ndarray and array.dtype.kind in "iu" and may_round:
        return array.astype(dtype, "C")
    hidden = np.ma.getmask(array) if type(array) is not np.ndarray else np.False_
    if array.dtype.kind in "SUT":
        array = array.astype(object)
    array = np.asarray(np.ma.filled(array, 0) if hidden.any() else array)
    if array.dtype.kind == "O":
        array = _real_objects(array, what, first_row)
    elif array.dtype.kind not in "biuf":
        raise TypeError(f"{what} must be real numbers, not {array.dtype}")
    with np.errstate(over="ignore"):
        floats: Array = np.require(array, dtype, ("C", "A"))
    if not may_round:
        _refuse_rounding(array, floats, what, first_row)
    if hidden.any():
        floats = np.where(hidden, dtype.type(np.nan), floats)
    return np.require(floats, requirements="C")


def _real_objects(array: Array, what: str, first_row: int) -> Array:
    cleaned = np.empty(array.shape, object)
    for index, value in enumerate(array.flat):
        if isinstance(value, str | bytes):
            row = first_row + index // math.prod(array.shape[1:]) if array.ndim else None
            value = _number_in(value, what, row)
        if is_missing_type(type(value)):
            value = math.nan
        elif isinstance(value, numbers.Integral):
            value = int(value)
            if abs(value) > sys.float_info.max:
                value = math.inf if value > 0 else -math.inf
        elif isinstance(value, numbers.Number) and not isinstance(value, complex):
            value = float(value)  # type: ignore[arg-type]
        else:
            raise TypeError(f"{what} must be real numbers, not {value!r:.80}")
        cleaned.flat[index] = value
    return cleaned


def _number_in(text: str | bytes, what: str, row: int | None) -> float:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    if row is None:
        raise ValueError(f"{what} must be a number, not {text!r:.80}")
    raise RowError.of(what, row, f"holds {text!r:.80}, which is not a number")


def _refuse_rounding(array: Array, floats: Array, what: str, first_row: int) -> None:
    if not array.size or array.dtype.itemsize < 8 or (array.dtype.kind, array.itemsize) == ("f", 8):
        return
    if array.dtype.kind in "iu" and max(-int(array.min()), int(array.max())) <= FIRST_GAP:
        return
    # Python compares an int with a float exactly; numpy would round the int first.
    exact = array if array.dtype.kind == "f" else array.astype(object)
    rounded = np.atleast_1d((exact != floats.astype(exact.dtype)) & ~np.isnan(floats))
    if rounded.any():
        where = tuple(np.argwhere(rounded)[0])
        row = first_row + (where[0] if array.ndim else 0)
        raise RowError.of(what, row, too_precise(np.atleast_1d(array)[where]))


def too_precise(value: object) -> str:
    return (
        f"holds {value}, which float64 cannot hold exactly; "
        "subtract an offset, or convert to float64 yourself to round it"
    )
