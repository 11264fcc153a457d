"""Whatever the caller gives as the numbers of rows."""

from collections.abc import Iterator, Set
from typing import Any

import numpy as np

from kdstore.inputs.arguments import whole_number
from kdstore.inputs.frames import frame_of
from kdstore.inputs.numbers import as_array
from kdstore.inputs.series import as_numpy
from kdstore.support.arrays import Ints


def row_pieces(given: Any, name: str, n: int, most: int) -> Iterator[Ints]:
    """Row numbers below `n`, `most` at a time. Within a piece they rise, and none comes twice."""
    is_several = isinstance(given, list | tuple) and all(
        isinstance(x, range | np.ndarray) for x in given
    )
    held: list[Ints] = []
    count = 0
    for rows in [_checked_rows(x, name, n) for x in (given if is_several else [given])]:
        for part in (rows[start : start + most] for start in range(0, len(rows), most)):
            if count + len(part) > most:
                yield _rising(held)
                held, count = [], 0
            count += len(part)
            is_range = isinstance(part, range)
            held.append(
                np.arange(part.start, part.stop, part.step) if is_range else part.astype(np.int64)
            )
    if held:
        yield _rising(held)


def rows_to_read(key: Any, n: int) -> Ints:
    """In the key's shape, from 0 to `n`, which is a row with no values."""
    if isinstance(key, slice):
        return np.arange(*key.indices(n))
    if (frame := frame_of(key)) is not None and frame.shape:
        raise TypeError("rows must be integers, a slice or one flag a row; not a table")
    rows = as_numpy(key)
    if type(rows) is not np.ndarray:  # a masked row has no value, and a masked flag is not set
        is_whole = rows.dtype.kind in "iu" and np.can_cast(rows.dtype, np.int64)
        rows = np.ma.filled(rows.astype(np.int64) if is_whole else rows, n * (rows.dtype != bool))
    if rows.dtype.kind == "b" and rows.shape == (n,):
        return np.flatnonzero(rows)
    if rows.size and rows.dtype.kind not in "iu":
        raise TypeError(f"rows must be integers, a slice or one flag a row; not {rows.dtype}")
    for row in (int(rows.min()), int(rows.max())) if rows.size else ():
        if not -n <= row <= n:
            raise IndexError(f"row {row} is outside an index of {n} rows")
    rows = rows.astype(np.int64, order="C")
    return np.where(rows < 0, rows + n, rows)


def _rising(parts: list[Ints]) -> Ints:
    rows = np.sort(np.concatenate(parts))
    return rows[np.diff(rows, prepend=-1) > 0]


def _checked_rows(given: Any, name: str, n: int) -> Any:
    """A range, or a flat array."""
    if isinstance(given, range):
        _require_given_out([given[0], given[-1]] if given else [], name, n)
        return given
    if (frame := frame_of(given)) is not None and frame.shape:
        raise TypeError(f"{name} takes row numbers, not a table of rows")
    listed = list(given) if isinstance(given, Set | Iterator) else given
    rows = as_array(listed, name) if isinstance(listed, list | tuple) else as_numpy(listed)
    if np.ma.is_masked(rows):
        raise ValueError(f"{name} must have no missing rows")
    rows = np.asarray(rows).reshape(-1)
    if rows.dtype.kind == "b" and len(rows):
        raise TypeError(f"{name} takes row numbers, not flags; np.flatnonzero(flags) gives those")
    if rows.dtype.kind not in "iu":
        rows = np.array([whole_number(row, f"a row of {name}") for row in rows.tolist()], object)
    _require_given_out([rows.min(), rows.max()] if len(rows) else [], name, n)
    return rows


def _require_given_out(rows: list[Any], name: str, n: int) -> None:
    for row in rows:
        if not 0 <= row < n:
            cause = "; it stands for a missing neighbour" if row == n else ""
            raise ValueError(
                f"{name} has row {row}, which an index of {n:,} rows never gave out{cause}"
            )
