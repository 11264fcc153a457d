"""A text file's cells as the numbers or booleans that a column already has."""

import math
import re
from typing import Any

import numpy as np

from kdstore.support.arrays import Flags

_INTEGER = re.compile(r"[-+]?[0-9]{1,400}(?:\.0*)?")
_WORDS = {"true": True, "false": False}


def from_cells(what: str, cells: list[Any], dtype: str, skipped: Flags) -> list[Any]:
    """An empty cell is missing, and so is one that makes no sense in a skipped row.

    The values are exact, so that whoever stores them finds any that the type would round.
    """
    values = []
    for cell, is_skipped in zip(cells, skipped.tolist(), strict=True):
        try:
            values.append(_value(cell.strip(), dtype) if cell and cell.strip() else None)
        except (KeyError, OverflowError, ValueError):
            if not is_skipped:
                cause = f"{what} is {dtype} in the index, which cannot hold {cell!r:.80}"
                raise ValueError(cause) from None
            values.append(None)
    return values


def _value(cell: str, dtype: str) -> float | None:
    if dtype == "bool" and cell.lower() in _WORDS:
        return _WORDS[cell.lower()]
    number = _number(cell)
    if dtype.startswith("float"):
        return _float(number, dtype)
    if math.isnan(number):
        return None
    if isinstance(number, float) and not (number.is_integer() and abs(number) < 2**53):
        raise ValueError
    return {0: False, 1: True}[int(number)] if dtype == "bool" else int(number)


def _number(cell: str) -> float:
    if _INTEGER.fullmatch(cell):
        return int(cell.partition(".")[0])
    number = float(cell)
    if "_" in cell or (math.isinf(number) and "inf" not in cell.lower()):
        raise ValueError
    return number


def _float(number: float, dtype: str) -> float:
    """The digits that a float32 is written with stand for it."""
    if float(number) != number and isinstance(number, int):
        raise ValueError
    if dtype == "float32" and isinstance(number, float):
        with np.errstate(over="ignore"):
            narrow = np.float32(number)
        if number in (float(str(narrow)), float(f"{float(narrow):.9g}")):
            return float(narrow)
    return float(number)
