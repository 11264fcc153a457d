"""Finds the positions of points from their row numbers."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from kdstore.index.segment import Segment
from kdstore.support.arrays import Array, Bytes, Ints
from kdstore.support.resources import has_room

# What ordering takes for each row that it holds at once.
ORDERING_BYTES = 48

# Looking one row up takes about as long as passing over so many; and longer if the pages that it
# maps must be let go again, to keep to a budget.
_LOOKUP_COST, _UNMAPPED_LOOKUP_COST = 16, 4096
_LOOKUP_BYTES = 512 << 10

_SCAN_STEP = 1 << 16
_FLAGS_A_ROW, _MOST_FLAGS = 64, 1 << 20

# Deriving a table takes about as long as so many scans.
_SCANS_BEFORE_DERIVING = 3

# Rows that fill one in so many of the numbers between them are ordered without a sort.
_DENSE_SPAN = 4


def positions_in_row_order(
    read: Callable[[int, int], Ints], count: int, most: int
) -> Iterator[Array]:
    """Yield positions sorted by row, about `most` for each pass over `read(start, stop)`."""
    if count <= most:
        yield _order_of(read(0, count))
        return
    steps = [(start, min(count, start + most)) for start in range(0, count, most)]
    stride = max(1, most // 256, len(steps))
    sample = np.sort(np.concatenate([read(*step)[::stride].copy() for step in steps]))
    cuts = [0, *sample[:: max(1, len(sample) // len(steps))][1:].tolist(), 1 << 62]
    for low, high in pairwise(cuts):
        rows, positions = [], []
        for start, stop in steps:
            own = read(start, stop)
            inside = np.flatnonzero((own >= low) & (own < high))
            rows.append(own[inside])
            positions.append(start + inside)
        yield np.concatenate(positions)[_order_of(np.concatenate(rows))]


def _order_of(rows: Ints) -> Array:
    """Return `rows.argsort()`, several times faster, overwriting `rows`."""
    rows -= rows.min(initial=1 << 62)
    bits, span = len(rows).bit_length(), int(rows.max(initial=0)) + 1
    if span <= _DENSE_SPAN * len(rows) < 1 << 31:
        by_row = np.full(span, -1, np.int32)
        by_row[rows] = np.arange(len(rows), dtype=np.int32)
        return by_row[by_row >= 0] if span > len(rows) else by_row
    if span.bit_length() + bits > 63:
        return rows.argsort()
    rows <<= bits
    rows |= np.arange(len(rows))
    rows.sort()
    rows &= (1 << bits) - 1
    return rows


class RowFinder:
    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._scans = 0
        self._order: Bytes | None = None
        if segment.schema.has_row_order:
            self._order = segment.container.unchecked("row_order")

    def expect_more(self) -> None:
        """Prepare for more lookups: derive a table, once scans have cost as much as that would."""
        if self._scans >= _SCANS_BEFORE_DERIVING:
            self.table()

    def table(self) -> Bytes | None:
        """Return the positions in the order of their rows: stored, or derived if there is room."""
        segment, size = self._segment, self._segment.shape.size
        if self._order is None and has_room(ORDERING_BYTES * size):
            (order,) = positions_in_row_order(segment.rows, size, size)
            if len(order) < size:
                raise segment.container.damaged("it holds a row twice")
            self._order = order.astype(segment.schema.row_dtype).view(np.uint8)
        return self._order

    def find(self, rows: Ints, most_bytes: int) -> tuple[Ints, Ints]:
        """Return those of the ascending `rows` that the segment has, and their positions."""
        segment, container = self._segment, self._segment.container
        size, width = segment.shape.size, segment.schema.row_bytes
        fits = min(len(rows) * _LOOKUP_BYTES, 2 * size * width) <= most_bytes
        cost = len(rows) * (_LOOKUP_COST if fits else _UNMAPPED_LOOKUP_COST)
        if self._order is None or cost > size + _SCAN_STEP:
            return self._scan_for(rows)
        step, pieces = len(rows) if fits else max(1, most_bytes // _LOOKUP_BYTES), []
        for part in (rows[start : start + step] for start in range(0, len(rows), step)):
            pieces.append(container.floors(container.unchecked("rows"), width, part, self._order))
            if not fits:
                container.release()
        found, positions = np.hstack(pieces)
        return rows[found == rows], positions[found == rows]

    def _scan_for(self, rows: Ints) -> tuple[Ints, Ints]:
        segment, found = self._segment, [np.empty((2, 0), np.int64)]
        self._scans += 1
        # Where they are few, a flag in the cache rules most others out sooner than a search.
        last_bits = np.zeros(min(_MOST_FLAGS, _FLAGS_A_ROW << len(rows).bit_length()), bool)
        last_bits[rows & len(last_bits) - 1] = True
        with segment.container.reading_all():
            for start, stop in segment.steps(_SCAN_STEP * segment.geometry.dims):
                own = segment.rows(start, stop)
                likely = np.flatnonzero(last_bits.take(own & len(last_bits) - 1))
                exact = likely[
                    rows.take(rows.searchsorted(own[likely]), mode="clip") == own[likely]
                ]
                found.append(np.stack([own[exact], start + exact]))
                segment.container.release()
        own, positions = np.hstack(found)
        return own, positions
