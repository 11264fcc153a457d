"""Sets of row numbers, each held so that it takes little memory and is quick to test."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from kdstore.arguments.row_numbers import rising_pieces
from kdstore.support.arrays import NO_LIMIT, Ints, has_bits

_LISTED_BYTES = 64  # for a row, while a list is sorted
_MOST_RANGES_APART = 8
_MOST_FLAGGED_SPANS = 16  # each costs a scan
_FLAGS_A_ROW, _MOST_FLAGS = 64, 1 << 20


class RowSet(Protocol):
    def most_in(self, span: range) -> int:
        """Return at least the number of its rows that lie in a span."""

    def rows_in(self, span: range) -> Ints:
        """Return its rows that lie in a span, rising."""

    def places_in(self, rows: Ints) -> Ints:
        """Return where its own are among some rows."""


def row_sets(groups: list[Any], budget_bytes: int) -> Iterator[RowSet]:
    """Turn checked ranges and arrays of rows into a few sets, however many rows they have."""
    most = max(1, budget_bytes // 4 // _LISTED_BYTES)
    ranges = [
        x
        for x in groups
        if isinstance(x, range) and len(x) > min(most, _MOST_FLAGS // _FLAGS_A_ROW)
    ]
    if len(ranges) <= _MOST_RANGES_APART:
        yield from map(_Stepped, ranges)
        groups = [x for x in groups if not any(x is own for own in ranges)]
    count = sum(map(len, groups))
    if count > most:
        span = range(
            min(_least(x) for x in groups if len(x)),
            max(_greatest(x) for x in groups if len(x)) + 1,
        )
        # A byte for each row is little beside the caller's own list of them.
        starts = span[:: 8 * max(budget_bytes // 4, count)]
        if len(starts) <= min(_MOST_FLAGGED_SPANS, count // most):
            for start in starts:
                own = range(start, min(span.stop, start + starts.step))
                yield _Flagged(rising_pieces(groups, most), own)
            return
    yield from map(_Listed, rising_pieces(groups, most))


def range_within(rows: range, span: range) -> range:
    """Return those of the rows that lie in a span, rising."""
    rows = rows if rows.step > 0 else rows[::-1]
    start, stop = (max(0, -((rows.start - x) // rows.step)) for x in (span.start, span.stop))
    return rows[start:stop]


def _least(rows: Any) -> int:
    return int(min(rows[0], rows[-1]) if isinstance(rows, range) else rows.min())


def _greatest(rows: Any) -> int:
    return int(max(rows[0], rows[-1]) if isinstance(rows, range) else rows.max())


class _Stepped:
    def __init__(self, rows: range) -> None:
        self._rows = rows if rows.step > 0 else rows[::-1]

    def most_in(self, span: range) -> int:
        return len(range_within(self._rows, span))

    def rows_in(self, span: range) -> Ints:
        own = range_within(self._rows, span)
        return np.arange(own.start, own.stop, own.step)

    def places_in(self, rows: Ints) -> Ints:
        own = self._rows
        inside = (rows >= own.start) & (rows < own.stop)
        return np.flatnonzero(
            inside if own.step == 1 else inside & ((rows - own.start) % own.step == 0)
        )


class _Listed:
    def __init__(self, rising: Ints) -> None:
        self._rows = rising
        self._last_bits: Any = None

    def most_in(self, span: range) -> int:
        return len(self.rows_in(span))

    def rows_in(self, span: range) -> Ints:
        start, stop = self._rows.searchsorted((span.start, span.stop))
        return self._rows[start:stop]

    def places_in(self, rows: Ints) -> Ints:
        own = self._rows
        if (
            self._last_bits is None
        ):  # a flag in the cache rules most others out sooner than a search
            self._last_bits = np.zeros(
                min(_MOST_FLAGS, _FLAGS_A_ROW << len(own).bit_length()), bool
            )
            self._last_bits[own & len(self._last_bits) - 1] = True
        likely = np.flatnonzero(self._last_bits.take(rows & len(self._last_bits) - 1))
        return likely.compress(
            own.take(own.searchsorted(rows[likely]), mode="clip") == rows[likely]
        )


class _Flagged:
    """A bit for each row of a span. They are too many to look up."""

    def __init__(self, pieces: Iterator[Ints], span: range) -> None:
        self._span, self._bits = span, np.zeros(len(span) // 8 + 1, np.uint8)
        for places in (_Listed(rows).rows_in(span) - span.start for rows in pieces):
            firsts = np.flatnonzero(np.diff(places >> 3, prepend=-1))
            bits = np.bitwise_or.reduceat(1 << (places & 7), firsts)
            self._bits[places[firsts] >> 3] |= bits.astype(np.uint8)

    def most_in(self, span: range) -> int:
        return NO_LIMIT * (span.start < self._span.stop and self._span.start < span.stop)

    def rows_in(self, span: range) -> Ints:
        rows = np.arange(max(span.start, self._span.start), min(span.stop, self._span.stop))
        return rows[self.places_in(rows)]

    def places_in(self, rows: Ints) -> Ints:
        places = np.minimum((rows - self._span.start).view(np.uint64), len(self._span))
        return np.flatnonzero(has_bits(self._bits, places.view(np.int64)))
