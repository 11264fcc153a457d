"""The one way between row order and leaf order, for any number of columns."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from kdstore._native import kernels
from kdstore.columns.sorting import (
    ORDERING_BYTES,
    numbered,
    order_of,
    sorted_by_key,
    sorted_integers,
    with_keys,
)
from kdstore.columns.stash import INT64, Room, Stash
from kdstore.columns.values import Values, joined
from kdstore.support.arrays import NO_LIMIT, Ints

_DROPPED = -1
_NONE = np.empty(0, np.int64)


class Reordering:
    """Moves the values of any column of one length in the same way."""

    def __init__(
        self, moves: Ints | Stash, span: range, count: int, room: Room, padding: int = 0
    ) -> None:
        """Take an array of where each result comes from, or a stash of each value's key.

        Keys lie in `span`, but for those of values that are dropped. After a column's `count`
        values come `padding` that are missing.
        """
        self._moves, self._span, self._count, self._padding = moves, span, count, padding
        self._room = room

    @classmethod
    def by_keys(cls, keys: Stash, span: range, room: Room) -> "Reordering":
        """Return the one that sorts by distinct keys."""
        if ORDERING_BYTES * len(keys) > room.sorting_bytes:
            return cls(keys, span, len(keys), room)
        order = order_of(keys.read(0, len(keys)).data).astype(np.int64, copy=False)
        return cls(order, range(len(keys)), len(keys), room)

    def applied(self, column: Iterable[Values], result: Stash) -> Stash:
        """Add a column's values to `result`, in their new order."""
        room, moves, own = self._room, self._moves, result.type
        step = max(1, room.piece_bytes // (Values.all_missing(own, 1).nbytes + 1))
        padding = (
            Values.all_missing(own, min(step, self._padding - x))
            for x in range(0, self._padding, step)
        )
        pieces: Iterator[Values] = chain(column, padding)
        if not isinstance(moves, Stash):
            held, size = [Values.all_missing(own, 0)], 0
            while 3 * size <= room.sorting_bytes and (values := next(pieces, None)) is not None:
                held.append(values)
                size += values.nbytes
            if 3 * size <= room.sorting_bytes:
                whole = joined(held[1:] or held)
                del held
                result.append(whole.taken(moves, room.workers))
                return result
            pieces = chain((held.pop(0) for _ in range(len(held))), pieces)
            moves = self._keys_from(moves)
        kept = (
            (keys, values)
            if keys.min(initial=0) >= 0
            else (keys[keys >= 0], values[np.flatnonzero(keys >= 0)])
            for keys, values in with_keys(moves, pieces)
        )
        for _, values in sorted_by_key(kept, self._span, room, len(moves)):
            result.append(values)
        return result

    def _keys_from(self, sources: Ints) -> Stash:
        keys = np.full(self._count + self._padding, _DROPPED)
        keys[sources] = np.arange(len(sources))
        return Stash.of_integers([keys], self._room)


def into_slots(
    stored: Iterable[Ints],
    slots: int,
    rows: range | Stash,
    n: int,
    room: Room,
    *,
    keep_others: bool,
) -> tuple[Reordering, Stash]:
    """Work out how values for `rows` reach the `slots` whose rows are `stored`, all below `n`.

    With `keep_others`, rows that have no slot get the next ones, and are returned in rising order.
    A slot whose row is not among `rows` gets a missing value.
    """
    if ORDERING_BYTES * max(slots, len(rows)) > room.sorting_bytes:
        return _Join(stored, slots, rows, n, room, keep_others).run()
    sources, count, others = np.concatenate([_NONE, *stored]), len(rows), _NONE
    if isinstance(rows, range):
        sources -= rows.start
    else:
        sources = kernels.places_among(listed := rows.read(0, count).data, sources)
    lacking = np.flatnonzero(sources.view(np.uint64) >= count)
    sources[lacking] = count + np.arange(len(lacking))
    if keep_others and slots - len(lacking) < count:
        is_other = np.ones(count + len(lacking), bool)
        is_other[sources] = False
        places = np.flatnonzero(is_other)
        others = rows.start + places if isinstance(rows, range) else listed[places]
        order = order_of(others)
        sources, others = np.append(sources, places[order]), others[order]
    reordering = Reordering(sources, range(len(sources)), count, room, len(lacking))
    return reordering, Stash.of_integers([others], room)


class _Join:
    """`into_slots` beyond memory: both lists of rows are sorted, and then read side by side."""

    def __init__(
        self,
        stored: Iterable[Ints],
        slots: int,
        rows: range | Stash,
        n: int,
        room: Room,
        keep_others: bool,
    ) -> None:
        self._slots, self._rows, self._n, self._keep_others = slots, rows, n, keep_others
        self._room = room
        self._step = room.piece_bytes // 16
        self._stored_rows, self._stored_slots = self._sorted(stored, slots)
        self._others, self._lacking = Stash(INT64, room), Stash(INT64, room)

    def run(self) -> tuple[Reordering, Stash]:
        count, moves = len(self._rows), self._moves()
        if isinstance(self._rows, Stash):
            moves = sorted_integers(moves, range(count), self._room, count)
        keys = Stash.of_integers((slots for _, slots in moves), self._room)
        for values in self._lacking:
            keys.append(values)
        span = range(self._slots + len(self._others))
        return Reordering(keys, span, count, self._room, len(self._lacking)), self._others

    def _sorted(self, runs: Iterable[Ints], count: int) -> tuple[Stash, Stash]:
        """Return the rows in rising order, and where each was."""
        rows, places = Stash(INT64, self._room), Stash(INT64, self._room)
        for own_rows, own_places in sorted_integers(
            numbered(runs), range(self._n), self._room, count
        ):
            rows.append(Values(INT64, own_rows))
            places.append(Values(INT64, own_places))
        return rows, places

    def _given(self) -> Iterator[tuple[Ints, Ints]]:
        """Yield runs of the given rows in rising order, with their places among the values."""
        given, step = self._rows, self._step
        if isinstance(given, Stash):
            rows, places = self._sorted(given.integers(), len(given))
        for start in range(0, len(given), step):
            stop = min(len(given), start + step)
            if isinstance(given, range):
                yield np.arange(given.start + start, given.start + stop), np.arange(start, stop)
            else:
                yield rows.read(start, stop).data, places.read(start, stop).data

    def _moves(self) -> Iterator[tuple[Ints, Ints]]:
        """Yield the values' places and their slots, in the order of their rows."""
        done = 0
        for rows, places in chain(self._given(), [(np.array([NO_LIMIT]), _NONE)]):
            slots = np.full(len(rows), _DROPPED)
            while len(stored := self._stored_rows.read(done, done + self._step).data):
                stored = stored[: stored.searchsorted(rows[-1], "right")]
                own = self._stored_slots.read(done, done := done + len(stored)).data
                found = kernels.places_among(rows, stored)
                # A damaged file may have a row twice, and each of its slots still needs a value.
                found[1:][stored[1:] == stored[:-1]] = -1
                found[slots[found] != _DROPPED] = -1
                slots[found[found >= 0]] = own[found >= 0]
                self._lacking.append(Values(INT64, own[found < 0]))
                if len(stored) < self._step:
                    break
            if not len(places):
                return
            if self._keep_others and len(others := np.flatnonzero(slots == _DROPPED)):
                slots[others] = self._slots + len(self._others) + np.arange(len(others))
                self._others.append(Values(INT64, rows[others]))
            yield places, slots
