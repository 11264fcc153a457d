"""Where an array of integers lies, and what can be checked of it without reading it."""

import math
from typing import Any, TypeAlias

BLOCK_VALUES = 128
PACKED_WIDTH = 0

# A constant; or a start, a size in bytes, and the bytes of each value or PACKED_WIDTH.
Place: TypeAlias = int | tuple[int, int, int]

# A step, an origin and a divisor for floats, or with a step of 0 a factor for integers.
Grid: TypeAlias = tuple[float, float, float, int]
NO_GRID: Grid = (0.0, 0.0, 1.0, 1)


def directory_bytes(count: int) -> int:
    entry_bits = 11 + (9 * count | 1).bit_length()
    return -(-count // BLOCK_VALUES) * -(-entry_bits // 8)


def checked_place(given: Any, count: int | None, section: tuple[int, int]) -> Place:
    """Return where in the body `count` values lie, or with None any number of bytes."""
    if is_int64(given) and count is not None:
        return int(given)
    if type(given) is list and list(map(type, given)) == [int] * 3:
        start, size, width = given
        if count is None:
            fits = width == 1
        elif width == PACKED_WIDTH:
            fits = size >= directory_bytes(count)
        else:
            fits = width in (1, 2, 4, 8) and size == count * width
        if fits and 0 <= start <= start + size <= section[1]:
            return section[0] + start, size, width
    raise ValueError("it has an array that does not fit its section")


def checked_grid(given: Any) -> Grid:
    if type(given) is list and list(map(type, given)) == [float, float, float, int]:
        step, origin, divisor, factor = given
        if (
            all(map(math.isfinite, given))
            and step >= 0 < divisor
            and factor > 0
            and is_int64(factor)
        ):
            return step, origin, divisor, factor
    raise ValueError("it has a grid that is not valid")


def is_int64(value: Any) -> bool:
    return type(value) is int and -(1 << 63) <= value < 1 << 63
