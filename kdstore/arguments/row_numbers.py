"""Checks and converts the row numbers that the caller gives."""

from collections.abc import Iterable, Iterator, Mapping, Set
from numbers import Integral
from typing import Any

import numpy as np

from kdstore.arguments.columns import as_numpy
from kdstore.arguments.conditions import is_expression
from kdstore.arguments.labels import require_row_order
from kdstore.arguments.numbers import as_array
from kdstore.support.arrays import Ints
from kdstore.support.resources import require_memory

_FLAGS = {bool, np.bool_}
_MOST_REPEATS = 16  # more zeros and ones than this are flags, if of another version
_READING_BYTES = 24  # for a row, while its number is checked


def rows_to_delete(given: Any, name: str, n: int) -> list[Any]:
    """Check that each is the number of a row below `n`, and return them as ranges and arrays."""
    if given is None:
        return []
    is_several = isinstance(given, list | tuple) and all(
        isinstance(x, range | np.ndarray) for x in given
    )
    return [_checked_rows(x, name, n) for x in (given if is_several else [given])]


def rising_pieces(groups: Iterable[Any], most: int) -> Iterator[Ints]:
    """Yield checked rows, `most` at a time. Each piece is sorted and has no repeats."""
    held: list[Ints] = []
    count = 0
    for rows in groups:
        for part in (rows[start : start + most] for start in range(0, len(rows), most)):
            if count + len(part) > most:
                yield _rising(held)
                held, count = [], 0
            count += len(part)
            held.append(as_array(part, "rows").astype(np.int64, copy=False))
    if held:
        yield _rising(held)


def rows_to_read(key: Any, n: int) -> Ints:
    """Convert an indexing key to rows of the same shape, from 0 to `n`, the row with no values."""
    if isinstance(key, slice):
        key = range(n)[key]
    if isinstance(key, range):
        _require_readable([key[0], key[-1]] if key else [], n)
        _require_room(len(key))
    if is_expression(key):
        raise TypeError("rows must be integers, a slice or flags; tree.where takes a condition")
    if _is_table(key):
        raise TypeError("rows must be integers, a slice or one flag a row; not a table")
    rows = as_numpy(key)
    if type(rows) is not np.ndarray:  # a masked row has no value, and a masked flag is not set
        is_whole = rows.dtype.kind in "iu" and np.can_cast(rows.dtype, np.int64)
        rows = np.ma.filled(rows.astype(np.int64) if is_whole else rows, n * (rows.dtype != bool))
    if rows.dtype.kind == "b" and rows.shape == (n,):
        require_row_order(key, "the flags")
        return np.flatnonzero(rows)
    if rows.size and rows.dtype.kind not in "iu":
        raise TypeError(f"rows must be integers, a slice or one flag a row; not {rows.dtype}")
    _require_room(rows.size)
    _require_readable([int(rows.min()), int(rows.max())] if rows.size else [], n)
    rows = rows.astype(np.int64, order="C")
    return np.where(rows < 0, rows + n, rows)


def _is_table(given: Any) -> bool:
    is_records = getattr(getattr(given, "dtype", None), "names", None)
    return bool(is_records) or isinstance(given, Mapping) or hasattr(type(given), "columns")


def _rising(parts: list[Ints]) -> Ints:
    rows = np.sort(np.concatenate(parts))
    return rows[np.diff(rows, prepend=-1) > 0]


def _checked_rows(given: Any, name: str, n: int) -> Any:
    """Check row numbers, and return them as a range or a flat array."""
    if isinstance(given, range):
        _require_given_out([given[0], given[-1]] if given else [], name, n)
        return given
    if _is_table(given):
        raise TypeError(f"{name} takes row numbers, not a table of rows")
    listed = list(given) if isinstance(given, Set | Iterator) else given
    is_list = isinstance(listed, list | tuple)
    if _has_lists(listed):
        raise TypeError(f"{name} takes one list of row numbers; np.concatenate joins several")
    if is_list and np.uint64 in set(map(type, listed)):  # beside others, numpy would make floats
        listed = [int(x) if type(x) is np.uint64 else x for x in listed]
    rows = as_array(listed, name) if is_list else as_numpy(listed)
    if np.ma.is_masked(rows):
        raise ValueError(f"{name} must have no missing rows")
    rows = np.asarray(rows).reshape(-1)
    if not len(rows):
        return range(0)
    kinds = set(map(type, rows.tolist())) if rows.dtype.kind == "O" else {rows.dtype.type}
    _require_integers(kinds | (set(map(type, listed)) & _FLAGS if is_list else set()), name)
    least, most = rows.min(), rows.max()
    is_as_many = len(rows) == n or len(rows) > _MOST_REPEATS
    if is_as_many and len(rows) > most - least + 1 and least >= 0 and most <= 1:
        raise ValueError(
            f"{name} takes row numbers, but has {len(rows):,} values that are 0 or 1, as flags do; "
            "np.flatnonzero(flags) gives the flagged rows, and np.unique(rows) drops repeats"
        )
    _require_given_out([least, most], name, n)
    return rows


def _has_lists(given: Any) -> bool:
    """Return whether it is a list of lists, as `query_ball_point` gives for several points."""
    if getattr(given, "dtype", None) == np.dtype(object) and isinstance(given, np.ndarray):
        return list in set(map(type, given.flat))
    return isinstance(given, list | tuple) and len({len(x) for x in given if type(x) is list}) > 1


def _require_integers(kinds: set[type], name: str) -> None:
    if kinds & _FLAGS:
        raise TypeError(f"{name} takes row numbers, not flags; np.flatnonzero(flags) gives those")
    # numpy counts a duration as an integer.
    others = [x for x in kinds if issubclass(x, np.timedelta64) or not issubclass(x, Integral)]
    if others:
        raise TypeError(
            f"{name} takes row numbers, which are integers, not {others[0].__name__}. Of a query's "
            "(distances, rows), pass only the rows; if these are rows, use astype(int)"
        )


def _require_room(count: int) -> None:
    require_memory(_READING_BYTES * count, f"{count:,} rows", "read fewer at a time")


def _require_readable(rows: list[int], n: int) -> None:
    for row in rows:
        if not -n <= row <= n:
            raise IndexError(f"row {row} is outside an index of {n} rows")


def _require_given_out(rows: list[Any], name: str, n: int) -> None:
    for row in rows:
        if not 0 <= row < n:
            cause = "; it stands for a missing neighbour, so leave it out" if row == n else ""
            if row > n:
                cause = "; for a row that was appended since, use tree.latest()"
            raise ValueError(
                f"{name} has row {row}, which an index of {n:,} rows never gave out{cause}"
            )
