"""Converts what a column is compared with into the terms in which the column is stored.

A value becomes its *floor*, which is a sort key or bytes, and a *tie*: how a stored value that is
just that floor compares with it. So 2.5 for a column of integers is 2, which is below.
"""

import math
import numbers
import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.columns import values_of
from kdstore.arguments.conditions import BYTES
from kdstore.arguments.numbers import bare
from kdstore.arguments.storing import is_uuid
from kdstore.arguments.units import converted, unit_name, unit_of
from kdstore.columns.cells import decimal_text
from kdstore.columns.packers import as_sort_keys, kind_of
from kdstore.columns.stash import INT64
from kdstore.columns.time_text import duration_in, from_wall_clock, moment_in, tick_of, time_texts
from kdstore.columns.times import DURATIONS, MOMENTS, in_stored_unit, time_of
from kdstore.columns.values import Values
from kdstore.format.column_types import MOST_DIGITS, ColumnType
from kdstore.support.arrays import FIRST_GAP, Array, Flags, is_missing_type
from kdstore.support.unit_names import size_of

BELOW, EQUAL, ABOVE, UNKNOWN = -1, 0, 1, 2

Floors: TypeAlias = tuple[Values, Array]  # and their ties

_BEYOND_DECIMALS = 10**MOST_DIGITS
_PLAIN_TYPES: dict[str, set[type]] = {"text": {str}, "binary": {bytes}}
_MAY_BE_NAN = (float, np.generic, Decimal)
_FEW = 16  # values, which are sooner converted one by one


class Operands:
    """Converts values for one column or axis."""

    def __init__(self, name: str, own: ColumnType) -> None:
        self.name, self.type = name, own
        kind = own.dtype.kind
        self._dtype: Any = np.dtype(
            {"b": np.uint8, "m": np.int64, "M": np.int64}.get(kind, own.dtype)
        )
        limits = np.iinfo(self._dtype) if self._dtype.kind in "iu" else None
        self._integers = range(int(limits.min), int(limits.max) + 1) if limits else range(0)
        self._key_of_zero = -(1 << 63) * (own.name == "uint64")
        self._floor_dtype: Any = np.dtype(np.float16) if own.half else self._dtype
        # The type of Python's whose values are their own floors, if they are in range.
        self._plain = None if own.length else {"f": float, "i": int, "u": int}.get(kind)

    def one(self, value: Any, is_order: bool) -> tuple[int | float | bytes, int]:
        """Return a value's floor and tie. A float stands for its own key."""
        kind = type(value)
        if kind is self._plain and kind is int and value in self._integers:
            return value + self._key_of_zero, EQUAL
        if kind is self._plain and self.type.name == "float64":
            return value, EQUAL if value == value else UNKNOWN
        if kind is str and self.type.name == "text":
            return value.encode(errors="surrogatepass"), EQUAL
        floor, tie = self._floor_of(value, is_order)
        if isinstance(floor, bytes):
            return floor, tie
        return float(floor) if self._dtype.kind == "f" else int(floor) + self._key_of_zero, tie

    def each(self, given: Any, is_order: bool) -> Floors:
        """Return the floor and tie of each value. Those of a missing one are unknown."""
        self._refuse_vectors()
        given = bare(given)[0] if isinstance(given, range) else given
        flat = given.reshape(-1) if isinstance(given, np.ndarray) else given
        is_numpys = isinstance(given, np.ndarray)
        if isinstance(flat, Sequence | Set | Mapping) or (is_numpys and flat.dtype.hasobject):
            flat = list(flat)
            if len(flat) <= _FEW or not self._are_alike(flat):
                return self._one_by_one(flat, is_order)
        values = flat if isinstance(flat, Values) else values_of(f"{self.name}'s operand", flat)
        if values.type.unit and values.type.unit != self.type.unit:
            data = np.array(self._converted(values.data, unit_of(flat) or values.type.unit))
            values = Values(ColumnType.of(data.dtype), data, values.missing)
        return self._of_values(values, is_order, is_numpys)

    def listed(self, given: Any) -> Values:
        """Return the floors of those of the values that the column could hold."""
        self._refuse_vectors()
        if type(given) in (list, tuple, set) and len(given) <= _FEW and self._dtype.kind != "f":
            pairs = [self.one(x, False) for x in given if not _is_gap(x)]
            few = [floor for floor, tie in pairs if tie == EQUAL]
            return (
                Values.of_texts(few)
                if self.type.has_bytes
                else Values(INT64, np.array(few, np.int64))
            )
        floors, ties = self.each(given, False)
        floors = floors if not ties.any() else floors[np.flatnonzero(ties == EQUAL)]
        is_many_numbers = floors.offsets is None and len(floors) > _FEW
        return Values(INT64, np.unique(floors.data)) if is_many_numbers else floors

    def lookup(self, floors: Values, sorts: bool = False) -> kernels.Lookup:
        if floors.offsets is None:
            return kernels.Lookup.of_keys(floors.data)
        return kernels.Lookup.of_texts(floors.data, floors.offsets, kind_of(self.type), sorts)

    def _refuse_vectors(self) -> None:
        if self.type.length:
            raise TypeError(f"column {self.name!r} is {self.type}, which have only is_missing()")

    def _are_alike(self, items: list[Any]) -> bool:
        """Return whether Python's objects mean the same as an array of them would."""
        kinds = set(map(type, items)) - {type(None)}
        return len(kinds) == 1 and kinds <= _PLAIN_TYPES.get(self.type.name, {int, float})

    def _of_values(self, values: Values, is_order: bool, is_numpys: bool) -> Floors:
        given, own = values.type, self.type
        ties = values.blank_flags() * np.int8(UNKNOWN)
        if own.has_bytes and given.has_bytes and given.stored_as[2] == own.stored_as[2]:
            return _contiguous(values), ties
        if (found := self._near(values, is_numpys)) is None:
            return self._one_by_one(self._objects(values, is_numpys), is_order)
        near, is_exact, is_sure = found
        ties[~is_exact & (ties != UNKNOWN)] = BELOW
        floors = as_sort_keys(Values(own, near.astype(self._dtype, copy=False)))
        if len(places := np.flatnonzero(~is_sure & (ties != UNKNOWN))):
            others = self._one_by_one(self._objects(values[places], is_numpys), is_order)
            floors.data[places], ties[places] = others[0].data, others[1]
        return floors, ties

    def _near(self, values: Values, is_numpys: bool) -> tuple[Array, Flags, Flags] | None:
        """Return the floors of an array, which of them are exact, and which can be relied on."""
        data, given, own = values.data, values.type, self.type
        kind, own_kind = given.dtype.kind, own.dtype.kind
        is_alike = bool(given.zone) == bool(own.zone) or (is_numpys and not given.zone)
        with np.errstate(all="ignore"):
            if kind in "mM" and kind == own_kind and is_alike:
                near = data.astype(own.dtype)
                is_exact = near.astype(data.dtype) == data
                return (
                    near.view(np.int64),
                    is_exact,
                    is_exact | (tick_of(own.dtype) > tick_of(data.dtype)),
                )
            if given.length or not {kind, own_kind} <= set("biuf"):
                return None
            everywhere = np.ones(len(data), bool)
            if own_kind == "f":
                near = data.astype(self._floor_dtype)
                if kind == "f":
                    return near, everywhere, np.isfinite(near) | (near == data)
                wide = data.astype(np.float64)
                return near, everywhere, (near == wide) & (abs(wide) < FIRST_GAP)
            whole = (
                np.floor(data, dtype=np.float64)
                if kind == "f"
                else data.astype(data.dtype if kind != "b" else np.uint8)
            )
            is_sure = (whole >= self._integers[0]) & (whole <= self._integers[-1])
            is_sure &= abs(whole) < FIRST_GAP if kind == "f" else True
            return whole.astype(self._dtype), whole == data, is_sure

    def _objects(self, values: Values, is_numpys: bool) -> Iterable[Any]:
        if values.type.dtype.kind not in "mM":
            return values.to_list()
        if is_numpys:
            return values.to_numpy()
        # As text, times keep what their type says of a zone.
        texts = time_texts(values.data, values.type.zone and "UTC")
        return [None if x else y for x, y in zip(values.missing_flags(), texts, strict=True)]

    def _one_by_one(self, items: Iterable[Any], is_order: bool) -> Floors:
        nothing = b"" if self.type.has_bytes else 0, UNKNOWN
        pairs = [nothing if _is_gap(x) else self._floor_of(x, is_order) for x in items]
        floors, ties = [x for x, _ in pairs], np.array([tie for _, tie in pairs], np.int8)
        if self.type.has_bytes:
            return Values.of_texts(floors), ties
        return as_sort_keys(Values(self.type, np.array(floors, self._dtype))), ties

    def _floor_of(self, value: Any, is_order: bool) -> tuple[Any, int]:
        """Return a value's floor, as bytes or as a number of the column's type, and its tie."""
        self._refuse_vectors()
        if (wanted := self._operand(value, is_order)) != wanted:
            return b"" if self.type.has_bytes else 0, UNKNOWN
        floor, is_exact = self._floor_text(wanted) if self.type.has_bytes else self._floor(wanted)
        if floor is None:
            return self._integers[0], ABOVE
        return floor, EQUAL if is_exact else BELOW

    def _operand(self, value: Any, is_order: bool = False) -> Any:
        """Convert a value to text, bytes or an exact number, which for a time counts ticks."""
        own, kind = self.type, self.type.dtype.kind
        if (unit := unit_of(value)) is not None and kind in "iuf":
            (value,) = self._converted(bare(value)[0].reshape(1), unit)
        value = value[()] if isinstance(value, np.ndarray) else value
        value = value.as_py() if hasattr(value, "as_py") else value
        if own.name == "binary" and isinstance(value, BYTES):
            return bytes(value)
        if own.untyped:  # no value can match
            return str(value)
        if isinstance(value, bytes) and not own.digits:
            with suppress(UnicodeDecodeError):  # and then it is refused below
                value = value.decode()
        if own.name == "text" and (isinstance(value, str) or is_uuid(value)):
            return str(value)
        if kind in "mM" and isinstance(value, (str, *(MOMENTS if kind == "M" else DURATIONS))):
            return self._ticks(value)
        is_real = isinstance(value, numbers.Number) and not isinstance(value, (complex, *DURATIONS))
        if (kind in "biuf" or own.digits) and (is_real or isinstance(value, np.bool_)):
            number = value.item() if isinstance(value, np.generic) else value
            is_coarse = isinstance(number, float) and FIRST_GAP <= abs(number) < math.inf
            if is_coarse and kind in "iu" and not is_order:
                raise ValueError(f"{number!r} may have been rounded; give {self.name!r} integers")
            return number
        raise TypeError(f"column {self.name!r} is {own}, which does not compare with {value!r:.80}")

    def _converted(self, numbers: Array, unit: Any) -> list[Any]:
        # A table's column has only its unit's name, which astropy may know though we do not.
        library = sys.modules.get("astropy.units")
        if library and isinstance(unit, str) and not size_of(unit):
            with suppress(ValueError):
                unit = library.Unit(unit)
        own = converted(numbers, unit, self.type.unit, f"a value for {self.name!r}").tolist()
        # Without the last digit's error, so that 1.001 km is 1001 m.
        return list(own) if unit_name(unit) == self.type.unit else [float(f"{x:.15g}") for x in own]

    def _ticks(self, value: Any) -> Any:
        own = self.type
        try:
            if not isinstance(value, str):
                time = in_stored_unit(self.name, np.array(time_of(value)))
                if np.isnat(time):
                    return math.nan
                nanoseconds = int(time.view(np.int64)) * tick_of(time.dtype)
                # numpy's are UTC, as are those that a column gives.
                is_utc = isinstance(value, np.datetime64) and bool(own.zone)
                has_offset = is_utc or getattr(value, "tzinfo", None) is not None
            elif own.dtype.kind == "m":
                nanoseconds, has_offset = duration_in(value.strip()), False
            else:
                nanoseconds, has_offset = moment_in(value.strip())
            if has_offset and not own.zone:
                raise ValueError("the column's times have no zone")
            if own.zone and not has_offset:
                nanoseconds = from_wall_clock(nanoseconds, own.zone)
        except ValueError as error:
            cause = f"column {self.name!r} does not compare with {value!r:.80}: {error}"
            raise ValueError(cause) from None
        return Fraction(nanoseconds, tick_of(own.dtype))

    def _floor(self, number: Any) -> tuple[Any, bool]:
        """Return the type's greatest value not above `number`, or None, and whether it is equal."""
        dtype = self._floor_dtype
        if dtype.kind in "iu":
            if number < self._integers[0]:
                return None, False
            floor = math.floor(min(number, self._integers[-1]))
            return floor, floor == number
        largest = sys.float_info.max
        with np.errstate(over="ignore"):
            near = dtype.type(
                max(-largest, min(number, largest)) if type(number) is int else number
            )
        # As in numpy, 0.1 stands for the float32 that is written so.
        if float(near) == number or (not isinstance(number, int) and np.isfinite(near)):
            return near, True
        with np.errstate(over="ignore"):
            return np.nextafter(near, dtype.type(-np.inf)) if float(near) > number else near, False

    def _floor_text(self, value: Any) -> tuple[bytes, bool]:
        """Do as `_floor` does for a column that is stored as bytes, and return those."""
        if not self.type.digits:
            return value.encode(errors="surrogatepass") if isinstance(value, str) else value, True
        scale, value = self.type.digits[1], as_written(value)
        # Written out in full, 1E+999999999 or its inverse would fill the memory.
        if -_BEYOND_DECIMALS < value < _BEYOND_DECIMALS:
            least = Fraction(1, 10 * _BEYOND_DECIMALS)
            is_tiny = isinstance(value, Decimal) and value and -least < value < least
            number = (
                (least if value > 0 else -least) if is_tiny else Fraction(*value.as_integer_ratio())
            )
        else:
            number = Fraction(_BEYOND_DECIMALS if value > 0 else -_BEYOND_DECIMALS)
        steps, rest = divmod(number * 10**scale, 1)
        floor = Decimal(f"{steps}E-{scale}")
        return decimal_text(floor, (MOST_DIGITS + 1 + scale, scale)).encode(), not rest


def as_written(number: Any) -> Any:
    """Take a float for its shortest decimal, since whoever writes 9.99 for a price means that."""
    return Decimal(repr(number)) if type(number) is float and math.isfinite(number) else number


def _is_gap(value: Any) -> bool:
    """Return whether it is missing, NaN or NaT, which may be among values of any type."""
    value = value.as_py() if hasattr(value, "as_py") else value
    return is_missing_type(type(value)) or (isinstance(value, _MAY_BE_NAN) and value != value)


def _contiguous(texts: Values) -> Values:
    offsets = np.ascontiguousarray(texts.offsets, np.int64)
    return Values(texts.type, np.ascontiguousarray(texts.data), None, offsets)
