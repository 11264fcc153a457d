"""Text as the numbers, booleans or times that it spells, exactly."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from kdstore.columns.time_text import duration_in, moment_in, tick_of
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.support.arrays import Flags
from kdstore.support.errors import RowError

_INTEGER = re.compile(r"[-+]?[0-9]{1,400}(?:\.0*)?")
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(
    ("false", "f", "no", "n"), False
)
_NOTHING = {"", "na", "n/a", "nan", "nat", "null", "none", "\\n", "--"}

# Short runs of these need no closer look. Integers of 15 digits are exact as floats.
_PLAIN = {
    "int64": re.compile(r"(?:-?[0-9]{1,18}\0)*+"),
    "float64": re.compile(r"(?:-?[0-9]{1,15}(?:\.[0-9]{1,30})?\0)*+"),
}


def from_cells(cells: Sequence[str | None], own: ColumnType, skipped: Flags) -> Values:
    """Read cells as a type. One that makes no sense is a RowError, or in a skipped row missing."""
    dtype, plain = own.dtype, _PLAIN.get(own.name)
    if plain and None not in cells:
        joined = "\0".join([*cells, ""])  # type: ignore[list-item]
        if plain.fullmatch(joined) and joined.count("\0") == len(cells):
            parse: Any = int if dtype.kind == "i" else float
            return Values(own, np.fromiter(map(parse, cells), dtype))
    stored = np.dtype(np.int64) if dtype.kind in "mM" else dtype
    values, missing = np.zeros(len(cells), stored), np.ones(len(cells), bool)
    for row, cell in enumerate(cells):
        if cell is None or cell.strip().lower() in _NOTHING:
            continue
        try:
            values[row], missing[row] = _value(cell.strip(), own), False
        except ValueError as error:
            if not skipped[row]:
                cause = f"{own} cannot hold {cell!r:.80}{f': {error}' if str(error) else ''}"
                raise RowError(cause, row, cause) from None
    return Values(own, values.view(dtype)).without(missing)


def truth_in(cell: str) -> bool:
    if cell.lower() in _TRUTHS:
        return _TRUTHS[cell.lower()]
    if (number := number_in(cell)) not in (0, 1):
        raise ValueError
    return bool(number)


def number_in(cell: str) -> float:
    """An int, if it is written as one."""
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


def _value(cell: str, own: ColumnType) -> Any:
    if own.name == "bool":
        return truth_in(cell)
    if own.name.startswith("float"):
        return _float(number_in(cell), "float16" if own.half else own.name)
    if own.name.startswith(("datetime", "timedelta")):
        return _ticks(cell, own)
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


def _ticks(cell: str, own: ColumnType) -> int:
    nanoseconds, has_offset = (
        moment_in(cell) if own.name.startswith("datetime") else (duration_in(cell), False)
    )
    if has_offset != bool(own.zone):
        raise ValueError(f"its other times have {'an' if own.zone else 'no'} offset from UTC")
    ticks, rest = divmod(nanoseconds, tick_of(own.dtype))
    if rest or abs(ticks) >= 1 << 63:
        raise ValueError
    return ticks
