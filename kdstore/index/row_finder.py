"""Finds the slots of a segment's rows."""

from collections.abc import Iterator

import numpy as np

from kdstore.columns.sorting import ORDERING_BYTES, order_of
from kdstore.index.row_sets import RowSet
from kdstore.index.segment import Segment
from kdstore.support.arrays import Bytes, Ints
from kdstore.support.resources import has_room

# Looking one row up takes about as long as passing over so many; and longer if the pages that it
# maps must be let go again, to keep to a budget.
_LOOKUP_COST, _UNMAPPED_LOOKUP_COST = 16, 4096
_LOOKUP_BYTES = 512 << 10

_LEAST_SCAN_COST = 1 << 12
_MOST_SCAN_STEP = 1 << 16

# Deriving a table takes about as long as so many scans.
_SCANS_BEFORE_DERIVING = 3


class RowFinder:
    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._scans = 0
        self._order: Bytes | None = None

    def expect_more(self) -> None:
        """Prepare for more lookups: derive a table, once scans have cost as much as that would."""
        if self._scans >= _SCANS_BEFORE_DERIVING:
            self.derived_order()

    def derived_order(self) -> Bytes | None:
        """Return the slots in the order of their rows, if the file lacks that and there is room."""
        segment = self._segment
        if (
            self._order is None
            and not segment.has_row_index
            and has_room(ORDERING_BYTES * segment.slots)
        ):
            order = order_of(segment.rows(0, segment.slots))
            self._order = order.astype(segment.schema.row_dtype).view(np.uint8)
        return self._order

    def find(self, wanted: RowSet, span: range, most_bytes: int) -> Iterator[tuple[Ints, Ints]]:
        """Yield runs of the wanted rows that it has, and their slots, which rise throughout.

        All its rows lie in `span`.
        """
        segment, count = self._segment, wanted.most_in(span)
        fits = (
            min(count * _LOOKUP_BYTES, 2 * segment.slots * segment.schema.row_bytes) <= most_bytes
        )
        cost = count * (_LOOKUP_COST if fits else _UNMAPPED_LOOKUP_COST)
        can_look_up = (
            segment.has_row_index or self._order is not None
        ) and ORDERING_BYTES * count <= most_bytes
        if can_look_up and cost <= segment.slots + _LEAST_SCAN_COST:
            yield self._look_up(
                wanted.rows_in(span), count if fits else most_bytes // _LOOKUP_BYTES
            )
        elif count:
            yield from self._scan_for(
                wanted, min(_MOST_SCAN_STEP, max(1, most_bytes // ORDERING_BYTES))
            )

    def _look_up(self, rows: Ints, step: int) -> tuple[Ints, Ints]:
        segment, slots, step = self._segment, np.empty_like(rows), max(1, step)
        for start in range(0, len(rows), step):
            slots[start : start + step] = segment.native.slots_of(
                rows[start : start + step], self._order
            )
            if step < len(rows):
                segment.container.release()
        found = slots.argsort()[np.count_nonzero(slots < 0) :]
        return rows[found], slots[found]

    def _scan_for(self, wanted: RowSet, step: int) -> Iterator[tuple[Ints, Ints]]:
        self._scans += 1
        for number, rows in enumerate(self._segment.row_runs(step)):
            found = wanted.places_in(rows)
            self._segment.container.release()
            yield rows[found], number * step + found
