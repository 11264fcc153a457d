"""Checks that a change worked out from an earlier version can be made to the latest."""

import math
from collections.abc import Sized
from typing import Any, NamedTuple

import numpy as np

from kdstore.arguments.row_numbers import rising_pieces
from kdstore.changes.change import Change, changeable
from kdstore.columns.values import Values
from kdstore.format.history import History
from kdstore.index.row_sets import range_within
from kdstore.index.snapshot import Snapshot
from kdstore.ingest.adapters import frame_of
from kdstore.support.arrays import Ints
from kdstore.support.errors import ConflictError, ReplacedError

_STEP_ROWS = 1 << 18
_COMPARED_ROWS = 1 << 12  # with all their values


class Version(NamedTuple):
    """What a tree knows of the version that it holds."""

    digest: bytes
    history: History
    n: int
    snapshot: Snapshot | None  # None if it was unpickled, and has not been opened


def rebuilt_or_restored(latest: Snapshot) -> ReplacedError:
    return ReplacedError(
        f"{latest.contents.name} has been rebuilt or restored since this tree was opened, so its "
        "rows now mean something else: open the path again"
    )


def require_no_conflict(change: Change, given: Version, latest: Snapshot) -> None:
    """Raise if the change would move a row that is gone, or concerns rows that the tree lacks."""
    if latest.n != given.n and any(x is not None for x in change.set_columns.values()):
        raise ConflictError(
            "rows have been appended since this tree was opened, and set_columns has no values for "
            "them, so nothing was changed: work the values out again from tree.latest()"
        )
    is_vouched_for = latest.contents.summary.history.reaches_back_to(given.history)
    if is_vouched_for and change.append is None:
        return
    first = min(_first_row(given.snapshot), _first_row(latest)) if given.snapshot else 0
    groups = [
        range_within(x, range(first, given.n)) if isinstance(x, range) else x for x in change.delete
    ]
    for rows in rising_pieces(groups, _STEP_ROWS):
        live = _live_among(latest, rows)
        if not is_vouched_for and not (rows[-1] < latest.n and _are_same(live, given, latest)):
            raise rebuilt_or_restored(latest)
        if change.append is None or len(live) == len(rows):
            continue
        gone = np.setdiff1d(rows, live, assume_unique=True)
        if given.snapshot:
            gone = _live_among(given.snapshot, gone)
        if len(gone) and not _is_empty(change.append):
            raise ConflictError(
                f"row {gone[0]} has been deleted or moved since this tree was opened, so nothing "
                "was changed: look for it again in tree.latest(), where it has another row or none"
            )


def _first_row(snapshot: Snapshot) -> int:
    """Return a row before which none is live."""
    return min((x.extent.rows[0] for x in changeable(snapshot).members), default=snapshot.n)


def _live_among(snapshot: Snapshot, rows: Ints) -> Ints:
    rows = rows[: rows.searchsorted(snapshot.n)]
    return rows[snapshot.by_row().holder_places(rows) >= 0]


def _are_same(rows: Ints, given: Version, latest: Snapshot) -> bool:
    """Return whether the rows have the same coordinates and values in both versions."""
    if given.snapshot is None:
        return not len(rows)
    ours, theirs = given.snapshot.by_row(), latest.by_row()
    for start in range(0, len(rows), _COMPARED_ROWS):
        part = rows[start : start + _COMPARED_ROWS]
        first, second = (x.points(part) for x in (ours, theirs))
        if not np.array_equal(first, second, equal_nan=True):
            return False
        if not all(
            _are_equal(ours.values(part, x), theirs.values(part, x))
            for x in ours.types
            if x in theirs.types
        ):
            return False
    return True


def _are_equal(first: Values, second: Values) -> bool:
    """Compare values and gaps, but not types: a column with no value may since have got one."""
    present = ~first.blank_flags()
    return not (present == second.blank_flags()).any() and (
        not present.any() or np.array_equal(first.to_numpy()[present], second.to_numpy()[present])
    )


def _is_empty(data: Any) -> bool:
    frame = frame_of(data)
    return not math.prod(frame.shape) if frame else isinstance(data, Sized) and not len(data)
