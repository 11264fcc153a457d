"""Tests a column where it lies, and gives the outcome by row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kdstore.format.integers import BLOCK_VALUES
from kdstore.index.columns import StoredColumns
from kdstore.index.contents import Contents
from kdstore.index.members import Member
from kdstore.index.snapshot import Snapshot
from kdstore.support.arrays import Bytes, Flags, set_bits
from kdstore.support.resources import require_memory

# Flags those of a run of one file's slots that pass.
Test = Callable[[StoredColumns, range], Any]

_STEP_SLOTS = 1 << 17


def flag_rows(snapshot: Snapshot, name: str, test: Test) -> Flags:
    """Flag the live rows that pass a test of one column."""
    contents, n = snapshot.contents, snapshot.n
    require_memory(2 * n, "a flag for each row", "take reads the rows that you name")
    found = {holder: _passes(contents, holder, name, test) for holder in contents.holders}
    # Only the rarer outcome is moved from slots to rows, as bits, which stay in the cache. A row
    # that has no slot never passes.
    is_usual = sum(x.extent.slots for x in found) == n < 2 * sum(x for _, x in found.values())
    by_row = _no_bits(n)
    for holder, (bits, _) in found.items():
        rare = ~bits if is_usual else bits
        if contents.parts is None:
            with holder.file.container.reading_all():
                holder.file.segment.native.spread_bits(rare, by_row)
        else:
            slots = np.flatnonzero(_flags_in(rare, holder.extent.slots))
            rows = holder.extent.rows[0] + holder.file.part.rows_at(slots)
            set_bits(by_row, rows)
    by_row = ~by_row if is_usual else by_row
    return _flags_in(
        by_row if snapshot.kept is None else by_row[: len(snapshot.kept)] & snapshot.kept, n
    )


def _passes(contents: Contents, holder: Member, name: str, test: Test) -> tuple[Bytes, int]:
    """Return a bit for each of a holder's slots, and how many are set."""
    columns, count = contents.columns_with(holder, name), holder.extent.slots
    bits, passing = _no_bits(count), 0
    if not columns.has_values(name, contents.summary.columns[name]):
        return bits, passing
    with columns.container.reading_all():
        for slots in (range(x, min(count, x + _STEP_SLOTS)) for x in range(0, count, _STEP_SLOTS)):
            passes = test(columns, slots)
            if holder.deleted or not np.ndim(passes):
                passes = holder.live_flags(slots) & passes
            own = np.packbits(passes, bitorder="little")
            bits[slots.start // 8 :][: len(own)] = own
            passing += int(np.count_nonzero(passes))
    return bits, passing


def _no_bits(count: int) -> Bytes:
    """Return room for so many bits, in the whole blocks that the kernels read."""
    return np.zeros(-(-count // BLOCK_VALUES) * BLOCK_VALUES // 8, np.uint8)


def _flags_in(bits: Bytes, count: int) -> Flags:
    return np.unpackbits(bits, count=count, bitorder="little").view(bool)
