"""Reads back what results write where a format lacks a column's type."""

from typing import Any

import numpy as np

from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.support.arrays import Array


def is_spelled_out(given: Any, stored: ColumnType, kind: str) -> bool:
    """Whether a typed file's text stands for binary, or in FITS for integers of 64 bits."""
    is_array = isinstance(given, np.ndarray)
    if kind == "FITS" and stored.name in ("binary", "int64", "uint64"):
        return is_array and given.dtype.kind in "SU"  # its bytes are characters
    if stored.name != "binary":
        return False
    if is_array:
        return any(isinstance(x, str) for x in given.tolist())
    if isinstance(given, Values):
        return given.type.name == "text"
    return "string" in str(getattr(given, "type", ""))


def vector_cells(digits: Array) -> list[str]:
    """Join rows of digits as a text file has them. An empty row is a missing vector."""
    return [f"[{','.join(row)}]" if any(row) else "" for row in digits.tolist()]


def as_meant(values: Values, stored: ColumnType, kind: str) -> Values:
    """Take JSON's shortest digits of a float32, and FITS's integers for booleans, as those."""
    own, data = values.type, values.data
    if (kind, own.name, stored.name) == ("JSON Lines", "float64", "float32"):
        with np.errstate(over="ignore"):
            narrow = data.astype(np.float32)
        is_short = narrow.astype(str).astype(np.float64) == data
        return Values(own, np.where(is_short, narrow, data), values.missing)
    return (
        as_truths(values) if (kind, own.name, stored.name) == ("FITS", "int16", "bool") else values
    )


def as_truths(values: Values) -> Values:
    """Take a column of zeros and ones as booleans, and leave any other as it is."""
    own, blank = values.type, values.blank_flags()
    if own.dtype.kind in "iuf" and np.isin(values.data[~blank], (0, 1)).all():
        return Values(ColumnType("bool", length=own.length), values.data == 1).without(blank)
    return values
