"""Names for array types, and habits that all arrays here share."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Bytes: TypeAlias = np.ndarray[Any, np.dtype[np.uint8]]
Flags: TypeAlias = np.ndarray[Any, np.dtype[np.bool_]]
Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Ints: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
DType: TypeAlias = np.dtype[Any]

# Values moved in one step of a long loop: small enough for Ctrl-C, big enough to be quick.
STEP_VALUES = 1 << 21


def offsets_of(counts: Any) -> Ints:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def has_bits(packed: Bytes, places: Ints) -> Flags:
    """Whether each is set, counting from the lowest of the first byte."""
    return np.asarray(packed[places >> 3] >> (places & 7) & 1, bool)


def read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def missing_in(values: Array) -> Flags:
    """Of a column's values: text is None where it is missing, a time NaT, and a number masked."""
    if values.dtype.kind == "O":
        return np.fromiter((x is None for x in values.tolist()), bool, len(values))
    if values.dtype.kind in "mM":
        return np.isnat(values)
    if type(values) is np.ndarray:
        return np.zeros(len(values), bool)
    return np.ma.getmaskarray(values)


def with_missing(values: Array, missing: Flags) -> Array:
    """The reverse, which writes to `values`. Floats are NaN there, for those who ignore a mask."""
    if not missing.any():
        return values
    values[missing] = None if values.dtype.kind in "OfmM" else 0
    return values if values.dtype.kind in "OmM" else np.ma.MaskedArray(values, missing)
