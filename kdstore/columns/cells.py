"""Text as the values that it spells, exactly."""

import base64
import math
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.columns.time_text import duration_in, moment_in, tick_of
from kdstore.columns.values import Values
from kdstore.format.column_types import DATE, TEXT, ColumnType
from kdstore.support.arrays import Flags
from kdstore.support.errors import RowError

_INTEGER = re.compile(r"[-+]?[0-9]{1,400}(?:\.0*)?")
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(
    ("false", "f", "no", "n"), False
)
_NOTHING = {"", "na", "n/a", "nan", "nat", "null", "none", "\\n", "--"}
_PLAIN_READERS = {"int64": kernels.plain_integers, "float64": kernels.plain_floats}


class TextCells(Sequence[str]):
    """A text file's cells as bytes, which become strings only if they are used as a sequence."""

    def __init__(self, texts: Values) -> None:
        self.texts = texts

    @cached_property
    def _strings(self) -> list[str]:
        return list(self.texts.to_numpy())

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, place: Any) -> Any:
        return self._strings[place]

    def __iter__(self) -> Iterator[str]:
        return iter(self._strings)


def from_cells(
    cells: Values | list[str | None], own: ColumnType, skipped: Flags, date_order: str | None = None
) -> Values:
    """Read cells as a type. One that makes no sense is a RowError, or in a skipped row missing."""
    texts = Values.of_texts(cells) if isinstance(cells, list) else cells
    if own.has_bytes or own.length:
        return _each_from_cells(texts, own, skipped)
    if read_plain := _PLAIN_READERS.get(own.name):
        data, unread = read_plain(texts.data, texts.offsets)
    elif own.dtype.kind == "M":
        data, unread = kernels.plain_times(
            texts.data, texts.offsets, tick_of(own.dtype), bool(own.zone)
        )
    else:
        data = np.zeros(len(texts), np.int64 if own.dtype.kind == "m" else own.dtype)
        unread = np.ones(len(texts), bool)
    missing = texts.missing_flags().copy()
    if len(rows := np.flatnonzero(unread & ~missing)):
        # Each distinct text is read once, as most are gaps, booleans or dates.
        distinct, rest = kernels.TextCodes(), texts[rows]
        codes = distinct.add(rest.data, rest.offsets)
        values, absent = np.zeros(len(distinct), data.dtype), np.ones(len(distinct), bool)
        causes = {}
        for code, cell in enumerate(Values(TEXT, *distinct.labels()).to_numpy()):
            try:
                if cell.strip().lower() not in _NOTHING:
                    values[code], absent[code] = _value(cell.strip(), own, date_order), False
            except ValueError as error:
                causes[code] = _refusal(own, cell, error)
        if causes and (wrong := np.isin(codes, list(causes)) & ~skipped[rows]).any():
            at = wrong.argmax()
            raise RowError(causes[codes[at]], int(rows[at]), causes[codes[at]])
        data[rows], missing[rows] = values[codes], absent[codes]
    return Values(own, data.view(own.dtype)).without(missing)


def without_iso_times(texts: Values) -> Values:
    """Return the texts that are not plainly in ISO 8601."""
    naive, zoned = (kernels.plain_times(texts.data, texts.offsets, 1, x)[1] for x in (False, True))
    return texts[np.flatnonzero(naive & zoned)]


def _each_from_cells(texts: Values, own: ColumnType, skipped: Flags) -> Values:
    """Read decimals, binary as base64, or vectors as JSON, which is how results spell them."""
    items: list[Any] = [None] * len(texts)
    # "null" and "None" are base64 too.
    gaps = {""} if own.name == "binary" else _NOTHING
    for row, cell in enumerate(texts.to_numpy()):
        try:
            if cell is not None and cell.strip().lower() not in gaps:
                items[row] = _whole_value(cell.strip(), own)
        except ValueError as error:
            if not skipped[row]:
                cause = _refusal(own, cell, error)
                raise RowError(cause, row, cause) from None
    if own.has_bytes:
        return Values.of_texts(items, own)
    missing = np.array([x is None for x in items], bool)
    vectors = np.zeros((len(items), own.length or 1), own.dtype)
    if present := [x for x in items if x is not None]:
        vectors[~missing] = present
    return Values(own, vectors).without(missing)


def _whole_value(cell: str, own: ColumnType) -> Any:
    if own.digits:
        return decimal_text(decimal_in(cell), own.digits)
    if own.has_bytes:
        return bytes_in(cell)
    items = [x.strip() for x in cell[1:-1].split(",")]
    if cell[0] + cell[-1] != "[]" or len(items) != own.length:
        raise ValueError
    is_float = own.dtype.kind == "f"
    return [math.nan if is_float and x.lower() in _NOTHING else _value(x, own, None) for x in items]


def _refusal(own: ColumnType, cell: str, error: ValueError) -> str:
    return f"{own} cannot hold {cell!r:.80}{f': {error}' if str(error) else ''}"


def bytes_in(cell: str) -> bytes:
    try:
        # CSV guards a leading + against spreadsheets.
        return base64.b64decode(cell[cell.startswith("'+") :], validate=True)
    except ValueError:
        raise ValueError("it is not base64") from None


def decimal_in(cell: str) -> Decimal:
    """Read a number with all its digits."""
    if "_" in cell:
        raise ValueError
    try:
        return Decimal(cell.replace("\N{MINUS SIGN}", "-"))
    except InvalidOperation:
        raise ValueError from None


def decimal_text(number: Decimal, digits: tuple[int, int]) -> str:
    """Spell a number in the one form that decimals are stored in, or raise if it does not fit.

    It has no exponent and no negative zero, and all of the type's digits after the point.
    """
    precision, scale = digits
    if not number.is_finite():
        raise ValueError
    if number and number.adjusted() >= precision - scale:
        raise ValueError(f"there is room for {precision - scale} digit(s) before the point")
    if Decimal(text := format(number or Decimal(0), f".{scale}f")) != number:
        raise ValueError(f"there is room for {scale} digit(s) after the point")
    return text


def truth_in(cell: str) -> bool:
    """Read a boolean, written as a word or as 0 or 1."""
    if cell.lower() in _TRUTHS:
        return _TRUTHS[cell.lower()]
    if (number := number_in(cell)) not in (0, 1):
        raise ValueError
    return bool(number)


def number_in(cell: str) -> float:
    """Read a number, which is an int if it is written as one."""
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if _INTEGER.fullmatch(cell):
        return int(cell.partition(".")[0])
    try:
        number = float(cell)
    except ValueError:
        raise ValueError from None
    if "_" in cell or (math.isinf(number) and "inf" not in cell.lower()):
        raise ValueError
    return number


def _value(cell: str, own: ColumnType, date_order: str | None) -> Any:
    if own.name == "bool":
        return truth_in(cell)
    if own.name.startswith("float"):
        return _float(number_in(cell), "float16" if own.half else own.name)
    if own.name.startswith(("datetime", "timedelta")):
        return _ticks(cell, own, date_order)
    number, limits = number_in(cell), np.iinfo(own.name)
    if isinstance(number, float) and not (number.is_integer() and abs(number) < 2**53):
        raise ValueError
    if not limits.min <= number <= limits.max:
        raise ValueError
    return int(number)


def _float(number: float, dtype: str) -> float:
    """Return the float of that type which is written with these digits."""
    if isinstance(number, int) and (abs(number) > 1e308 or float(number) != number):
        raise ValueError
    narrow = number
    if dtype != "float64":
        with np.errstate(over="ignore"):
            narrow = float(short := np.dtype(dtype).type(number))
        spellings = () if isinstance(number, int) else (str(short), f"{narrow:.9g}")
        if number != narrow and number not in map(float, spellings):
            raise ValueError
    return narrow


def _ticks(cell: str, own: ColumnType, date_order: str | None) -> int:
    nanoseconds, has_offset = (
        moment_in(cell, date_order) if own.dtype.kind == "M" else (duration_in(cell), False)
    )
    ticks, rest = divmod(nanoseconds, tick_of(own.dtype))
    if own.name == DATE:
        if rest:
            raise ValueError(f"it is not midnight{' UTC' if has_offset else ''}")
    elif has_offset != bool(own.zone):
        raise ValueError(f"its other times have {'an' if own.zone else 'no'} offset from UTC")
    if rest:
        raise ValueError("it has finer digits than the column's first times, which set its unit")
    if abs(ticks) >= 1 << 63:
        in_nanoseconds = own.name == "datetime64[ns]"
        raise ValueError(
            "the column's times need nanoseconds, which span only 1678 to 2261" * in_nanoseconds
        )
    return ticks
