"""Flags rows by a test of their values in one column."""

import math
import numbers
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, Sized
from decimal import Decimal
from fractions import Fraction
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.columns import values_of
from kdstore.arguments.numbers import bare
from kdstore.arguments.units import converted, unit_name, unit_of
from kdstore.columns.cells import decimal_text
from kdstore.columns.time_text import duration_in, from_wall_clock, moment_in, tick_of, time_texts
from kdstore.columns.times import DURATIONS, MOMENTS, in_stored_unit, time_of
from kdstore.columns.values import Values
from kdstore.format.column_types import MOST_DIGITS, ColumnType
from kdstore.index.columns import StoredColumns
from kdstore.index.row_flags import Test, flag_rows
from kdstore.index.snapshot import Snapshot
from kdstore.support.arrays import FIRST_GAP, Array, Bytes, Flags, is_missing_type

Operator = Callable[[Any, Any], Any]

# Writes a small number for each of a column's texts, from some slot on.
Scan = Callable[[kernels.Column, int, Bytes], None]

_MOST_VALUES = 100_000_000
_BYTES = (bytes, bytearray, memoryview)
_BEYOND_DECIMALS = 10**MOST_DIGITS


class Comparisons(NamedTuple):
    snapshot: Snapshot
    name: str
    type: ColumnType

    def present(self) -> Flags:
        if self.type.dtype.kind == "f" and not self.type.length:
            return self._of_numbers(lambda values: values == values)
        return self._flags(lambda columns, slots: _without(True, columns.gaps(self.name, slots)))

    def compared(self, relation: Operator, value: Any) -> Flags:
        self._refuse_vectors()
        if is_missing_type(type(value)):
            raise TypeError(f"nothing compares with {value!r}; is_missing() finds the gaps")
        if hasattr(value, "__len__") and not isinstance(value, (str, *_BYTES)) and np.ndim(value):
            raise TypeError(f"column {self.name!r} compares with one value; isin takes several")
        is_order = relation not in (operator.eq, operator.ne)
        wanted = self._operand(value, is_order)
        if self.type.ordered and is_order:
            listed = self.type.categories or ()
            if wanted not in listed:
                raise ValueError(f"{value!r:.80} is not an ordered category of {self.name!r}")
            rank = listed.index(wanted)
            return self.among([x for i, x in enumerate(listed) if relation(i, rank)])
        if not self.type.has_bytes:
            return self._of_numbers(self._number_test(relation, wanted))
        if wanted != wanted:
            return self._flags(lambda *_: False)
        text, is_exact = self._floor_text(wanted)
        # Of a stored value that is below the text, equal to it, or above.
        passes = relation(np.array([-1, 0 if is_exact else -1, 1]), 0)
        if not is_order:
            return self._of_texts(_among([text] * is_exact), relation(np.arange(2), 1))
        is_decimal = bool(self.type.digits)
        return self._of_texts(
            lambda own, first, out: own.order_against(first, text, is_decimal, out), passes
        )

    def among(self, values: Any) -> Flags:
        self._refuse_vectors()
        if isinstance(values, (str, *_BYTES)) or not isinstance(values, Iterable):
            raise TypeError(f"isin takes several values, not {values!r:.80}; == takes one")
        if not isinstance(values, Sized):
            values = list(islice(values, _MOST_VALUES + 1))
        if (values.size if isinstance(values, np.ndarray) else len(values)) > _MOST_VALUES:
            raise ValueError(
                f"isin takes at most {_MOST_VALUES:,} values; for a range, compare with its ends"
            )
        values = bare(values)[0] if isinstance(values, range) else values
        dtype = self._compared_dtype()
        if dtype.kind == "O":
            found = (self._floor_text(x) for x in self._operands(values) if x == x)
            texts = [text for text, is_exact in found if is_exact]
            return self._of_texts(_among(texts), np.array([False, True]))
        if type(values) is np.ndarray and values.dtype == self.type.dtype == dtype:
            wanted = np.unique(values)
        elif type(values) is np.ndarray and {values.dtype.kind, self.type.dtype.kind} <= set("iu"):
            limits = np.iinfo(dtype)
            wanted = np.unique(values[(values >= limits.min) & (values <= limits.max)]).astype(
                dtype
            )
        else:
            floors = map(self._floor, self._operands(values))
            wanted = np.unique(np.array([x for x, is_exact in floors if is_exact], dtype))
        if not len(wanted):
            return self._flags(lambda *_: False)
        return self._of_numbers(
            lambda own: wanted.take(wanted.searchsorted(own), mode="clip") == own
        )

    def _refuse_vectors(self) -> None:
        if self.type.length:
            raise TypeError(f"column {self.name!r} is {self.type}, which have only is_missing()")

    def _operands(self, values: Any) -> Iterator[Any]:
        """Convert each value as `_operand` does, leaving out those that are missing."""
        flat = values.reshape(-1) if isinstance(values, np.ndarray) else values
        if self.type.name == "binary":  # `values_of` would take bytes that are UTF-8 as text
            values = flat.to_pylist() if hasattr(flat, "to_pylist") else flat
        elif hasattr(values, "__len__") and not isinstance(values, Sequence | Set | Mapping):
            given = values_of(f"isin({self.name})", flat)
            values, own = np.asarray(given.to_numpy())[~given.missing_flags()], given.type
            if own.unit:
                values = self._converted(values, own.unit)
            # As text, times keep what their type says of a zone.
            elif values.dtype.kind in "mM" and not isinstance(flat, np.ndarray):
                values = time_texts(values, own.zone and "UTC")
        return (self._operand(x) for x in values if not is_missing_type(type(x)) and x == x)

    def _operand(self, value: Any, is_order: bool = False) -> Any:
        """Convert a value to text, bytes or an exact number, which for a time counts ticks."""
        own, kind = self.type, self.type.dtype.kind
        if (unit := unit_of(value)) is not None and kind in "iuf":
            (value,) = self._converted(bare(value)[0].reshape(1), unit)
        value = value[()] if isinstance(value, np.ndarray) else value
        value = value.as_py() if hasattr(value, "as_py") else value
        if own.name == "binary" and isinstance(value, _BYTES):
            return bytes(value)
        if own.untyped:  # no value can match
            return str(value)
        value = value.decode() if isinstance(value, bytes) and not own.digits else value
        if own.name == "text" and isinstance(value, str):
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

    def _compared_dtype(self) -> np.dtype[Any]:
        dtype = self.type.dtype
        return np.dtype({"b": np.uint8, "m": np.int64, "M": np.int64}.get(dtype.kind, dtype))

    def _floor(self, number: Any) -> tuple[Any, bool]:
        """Return the type's greatest value not above `number`, or None, and whether it is equal."""
        dtype: Any = np.dtype(np.float16) if self.type.half else self._compared_dtype()
        if number != number:
            return None, False
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            if number < limits.min:
                return None, False
            floor = math.floor(min(number, limits.max))
            return dtype.type(floor), floor == number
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
        scale = self.type.digits[1]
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

    def _number_test(self, relation: Operator, number: Any) -> Callable[[Array], Any]:
        floor, is_exact = self._floor(number)
        if is_exact and relation is operator.ne:  # which alone holds for NaN
            return lambda values: (values != floor) & (values == values)
        if is_exact:
            return lambda values: relation(values, floor)
        # No value equals it, so all that matters is which side each is on.
        below, above = (number == number and relation(side, 0) for side in (-1, 1))
        if floor is None:
            return lambda values: (values == values) & above
        return lambda values: (values <= floor) & below | (values > floor) & above

    def _of_numbers(self, test: Callable[[Array], Any]) -> Flags:
        """Flag the rows whose values pass, where times are given as their ticks."""
        dtype = self._compared_dtype()

        def passes(columns: StoredColumns, slots: range) -> Any:
            numbers, gaps = columns.read_run(self.name, slots)
            return _without(test(numbers.view(dtype)), gaps)

        return self._flags(passes)

    def _of_texts(self, scan: "Scan", passes: Flags) -> Flags:
        """Flag the rows for which a scan gives a number that `passes`."""

        def scanned(columns: StoredColumns, texts: range) -> Flags:
            found = np.empty(len(texts), np.uint8)
            scan(columns.column(self.name, self.type), texts.start, found)
            # Comparing is much quicker than looking each up.
            return np.asarray(found == passes[1]) if len(passes) == 2 else passes.take(found)

        by_code = cache(scanned)

        def test(columns: StoredColumns, slots: range) -> Any:
            if (labels := columns.specs[self.name].labels) is None:
                return _without(scanned(columns, slots), columns.gaps(self.name, slots))
            codes, gaps = columns.read_run(self.name, slots)
            if codes.max() >= labels:
                raise columns.container.damaged(
                    f"column {self.name!r} has a code that stands for no text"
                )
            return _without(by_code(columns, range(labels)).take(codes), gaps)

        return self._flags(test)

    def _flags(self, test: Test) -> Flags:
        return flag_rows(self.snapshot, self.name, test)


def _without(passes: Any, gaps: Flags | None) -> Any:
    return passes if gaps is None else passes & ~gaps


def _among(texts: list[bytes]) -> Scan:
    wanted, values = kernels.TextCodes(), Values.of_texts(texts)
    wanted.add(values.data, values.offsets)
    return lambda column, first, out: column.flag_among(first, wanted, out)
