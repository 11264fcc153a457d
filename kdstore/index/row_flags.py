"""Tests a condition where the values lie, and gives the outcome by row."""

import numpy as np

from kdstore.arguments.conditions import Condition, col, require_single_values
from kdstore.format.integers import BLOCK_VALUES
from kdstore.index.by_row import ByRow
from kdstore.index.filters import compiled, passing_bits
from kdstore.index.snapshot import Snapshot
from kdstore.support.arrays import Bytes, Flags, set_bits
from kdstore.support.resources import require_memory

_SAMPLED = 61  # one byte of bits in so many shows which outcome is rarer


def flag_rows(snapshot: Snapshot, condition: Condition) -> Flags:
    """Flag the live rows that pass."""
    require_single_values(condition, "a whole column")
    require_memory(
        2 * snapshot.n, "a flag for each row", "where= tests only the rows that it meets"
    )
    return _flags_in(passing_rows(snapshot, condition), snapshot.n)


def passing_rows(snapshot: Snapshot, condition: Condition) -> Bytes:
    """Return a bit for each row, as a view has them, that is set if it is live and passes."""
    by_row, n = (snapshot.whole or snapshot).by_row(), snapshot.n
    bits = _by_row(by_row, condition, in_parts=by_row.is_released)
    axes = [test.name for test in condition._tests() if test.name not in by_row.types]
    if by_row.is_released and axes:
        # A column part has no points, so an axis is missing there.
        placed = _by_row(by_row, ~col(axes[0]).is_missing(), in_parts=False)
        bits = bits & ~placed | _by_row(by_row, condition, in_parts=False)
    bits = bits[: -(-n // 8)]
    bits[n // 8 :] &= (1 << n % 8) - 1
    return bits if snapshot.kept is None else bits & snapshot.kept


def _by_row(by_row: ByRow, condition: Condition, *, in_parts: bool) -> Bytes:
    contents, n = by_row.contents, by_row.contents.summary.n
    members = contents.holders if in_parts else contents.shards
    native = compiled(condition, by_row, in_parts=in_parts)
    found = [_no_bits(member.extent.slots) for member in members]
    for number, (member, bits) in enumerate(zip(members, found, strict=True)):
        with member.file.container.reading_all():
            for span, own in passing_bits(native, contents, number, in_parts=in_parts):
                if member.deleted:
                    own &= np.packbits(member.live_flags(span), bitorder="little")
                bits[span.start // 8 :][: len(own)] = own
    # Only the rarer outcome is moved from slots to rows, as bits, which stay in the cache. A row
    # that has no slot never passes.
    passing = _SAMPLED * sum(np.count_nonzero(np.unpackbits(bits[::_SAMPLED])) for bits in found)
    is_usual = sum(member.extent.slots for member in members) == n < 2 * passing
    rows = _no_bits(n)
    for member, bits in zip(members, found, strict=True):
        rare = ~bits if is_usual else bits
        if in_parts:
            slots = np.flatnonzero(_flags_in(rare, member.extent.slots))
            set_bits(rows, member.extent.rows[0] + member.file.part.rows_at(slots))
        else:
            with member.file.container.reading_all():
                member.file.segment.native.spread_bits(rare, rows)
    return ~rows if is_usual else rows


def _no_bits(count: int) -> Bytes:
    """Return room for so many bits, in the whole blocks that the kernels read."""
    return np.zeros(-(-count // BLOCK_VALUES) * BLOCK_VALUES // 8, np.uint8)


def _flags_in(bits: Bytes, count: int) -> Flags:
    return np.unpackbits(bits, count=count, bitorder="little").view(bool)
