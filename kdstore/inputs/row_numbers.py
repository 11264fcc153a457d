"""Whatever the caller gives as the numbers of rows."""

from collections.abc import Iterator, Set
from typing import Any

import numpy as np

from kdstore.inputs.arguments import whole_number
from kdstore.inputs.frames import as_numpy, frame_of
from kdstore.inputs.numbers import as_array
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
