"""Tests a column where it lies, and gives the outcome by row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kdstore.index.columns import StoredColumns
from kdstore.index.contents import Contents
from kdstore.index.members import Member
from kdstore.index.snapshot import Snapshot
from kdstore.support.arrays import Flags
from kdstore.support.resources import require_memory

# Flags those of a run of one file's slots that pass.
Test = Callable[[StoredColumns, range], Any]

_STEP_SLOTS = 1 << 16


def flag_rows(snapshot: Snapshot, name: str, test: Test) -> Flags:
    """Flag the live rows that pass a test of one column."""
    contents, n = snapshot.contents, snapshot.n
    require_memory(2 * n, "a flag for each row", "take reads the rows that you name")
    by_slot = {holder: _passes(contents, holder, name, test) for holder in contents.holders}
    # Only the rarer outcome is moved from slots to rows. A row that has no slot never passes.
    is_usual = (
        sum(map(len, by_slot.values())) == n < 2 * sum(map(np.count_nonzero, by_slot.values()))
    )
    flags = np.ones(n, bool) if is_usual else np.zeros(n, bool)
    for holder, passes in by_slot.items():
        if contents.parts is None:
            with holder.file.container.reading_all():
                holder.file.segment.native.spread_flag(passes, not is_usual, flags)
        else:
            rows = holder.file.part.rows_at(np.flatnonzero(passes != is_usual))
            flags[holder.extent.rows[0] + rows] = not is_usual
    if snapshot.kept is not None:
        flags &= np.unpackbits(snapshot.kept, count=n, bitorder="little").view(bool)
    return flags


def _passes(contents: Contents, holder: Member, name: str, test: Test) -> Flags:
    columns, count = contents.columns_with(holder, name), holder.extent.slots
    if not columns.has_values(name, contents.summary.columns[name]):
        return np.zeros(count, bool)
    passes = np.empty(count, bool)
    with columns.container.reading_all():
        for start in range(0, count, _STEP_SLOTS):
            passes[start : start + _STEP_SLOTS] = test(
                columns, range(start, min(count, start + _STEP_SLOTS))
            )
    for lost in (piece for stretch in holder.deleted for piece in stretch.pieces()):
        if lost.min() < 0 or lost.max() >= count:
            raise contents.misdescribes(holder)
        passes[lost] = False
    return passes
