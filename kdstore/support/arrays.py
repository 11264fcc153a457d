"""Names for array types, with the step sizes and small helpers that go with them."""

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

# In a piece of a result: hits, which take 16 MB with their distances, and lines of a table.
DEFAULT_PIECE_HITS, DEFAULT_PIECE_LINES = 1 << 20, 1 << 17

NO_LIMIT = 1 << 62  # on bytes or rows

# From here up, float64 cannot hold every integer.
FIRST_GAP = 2**53


def offsets_of(counts: Any) -> Ints:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def has_bits(packed: Bytes, places: Ints) -> Flags:
    """Return whether the bit at each place is set, counting from the first byte's lowest."""
    return np.asarray(packed[places >> 3] >> (places & 7) & 1, bool)


def set_bits(packed: Bytes, places: Ints) -> None:
    np.bitwise_or.at(packed, places >> 3, (1 << (places & 7)).astype(np.uint8))


def read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def is_missing_type(kind: type) -> bool:
    """Return whether it is the type of None, of pandas's NA or NaT, or of a masked item."""
    return kind.__name__ in ("NoneType", "NAType", "NaTType", "MaskedConstant")
