"""Sorts a column by integer keys, within a memory budget, reading and writing only in sequence."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from kdstore.columns.stash import INT64, Room, ScratchFile, Stash
from kdstore.columns.values import Values, joined
from kdstore.format.column_types import ColumnType
from kdstore.support.arrays import Array, Ints

Keyed: TypeAlias = tuple[Ints, Values]

# What ordering takes for each key that it holds at once.
ORDERING_BYTES = 48

# Keys that fill one in so many of the numbers between them are ordered without a sort.
_DENSE_SPAN = 4

_MOST_RUN_BYTES = 64 << 20
_LEAST_BUCKETS, _MOST_BUCKETS, _BYTES_FOR_A_BUCKET = 4, 256, 64 << 10


def order_of(keys: Ints) -> Array:
    """Return `keys.argsort()`, several times faster, for keys that are not negative."""
    if not len(keys):
        return keys
    least = int(keys.min())
    bits, span = len(keys).bit_length(), int(keys.max()) + 1 - least
    if span <= _DENSE_SPAN * len(keys) < 1 << 31:
        by_key = np.full(span, -1, np.int32)
        by_key[keys - least if least else keys] = np.arange(len(keys), dtype=np.int32)
        order = by_key if span == len(keys) and by_key.min() >= 0 else by_key[by_key >= 0]
        if len(order) == len(keys):  # or a key is repeated
            return order
    if span.bit_length() + bits > 63:
        return keys.argsort()
    tagged = keys - least
    tagged <<= bits
    tagged |= np.arange(len(keys))
    tagged.sort()
    tagged &= (1 << bits) - 1
    return tagged


def sorting_cost(values: Values) -> int:
    """Return the bytes that sorting needs for a piece: itself, joined, sorted, and its keys."""
    return 3 * values.nbytes + ORDERING_BYTES * len(values)


def sorted_by_key(pieces: Iterable[Keyed], span: range, room: Room, count: int) -> Iterator[Keyed]:
    """Yield the same keys and values by rising key. About `count` come, each within `span`."""
    held: list[Keyed] = []
    buckets, size, most = None, 0, room.sorting_bytes
    for keys, values in pieces:
        held.append((keys, values))
        size += sorting_cost(values)
        if size > most and len(span) > 1:
            expected = size * count // max(1, sum(len(x) for x, _ in held))
            buckets = buckets or _Buckets(values.type, span, expected, room)
            most = min(most, _MOST_RUN_BYTES)
            buckets.deal(*_emptied(held))
            size = 0
    if buckets:
        if held:
            buckets.deal(*_emptied(held))
        del keys, values
        yield from buckets.sorted()
    elif held:
        keys, values = _emptied(held)
        order = order_of(keys).astype(np.int64, copy=False)
        keys, values = keys.take(order), values.taken(order)
        del order
        yield keys, values


def sorted_integers(
    pieces: Iterable[tuple[Ints, Ints]], span: range, room: Room, count: int
) -> Iterator[tuple[Ints, Ints]]:
    keyed = ((keys, Values(INT64, numbers)) for keys, numbers in pieces)
    return ((keys, values.data) for keys, values in sorted_by_key(keyed, span, room, count))


def numbered(runs: Iterable[Ints]) -> Iterator[tuple[Ints, Ints]]:
    """Yield each run with its items' places among those of all the runs."""
    end = 0
    for run in runs:
        yield run, np.arange(end, end := end + len(run))


def _emptied(held: list[Keyed]) -> Keyed:
    keys, values = zip(*held, strict=True)
    held.clear()
    return keys[0] if len(keys) == 1 else np.concatenate(keys), joined(values)


class _Buckets:
    """Stashes of keys and values for equal parts of a span of keys."""

    def __init__(self, own: ColumnType, span: range, expected_bytes: int, room: Room) -> None:
        # Enough that each can be sorted in memory, unless their pieces would be too small.
        wanted = 3 * expected_bytes // min(room.sorting_bytes, _MOST_RUN_BYTES)
        count = max(
            _LEAST_BUCKETS, min(wanted, _MOST_BUCKETS, room.sorting_bytes // _BYTES_FOR_A_BUCKET)
        )
        self._key_type = ColumnType("int32") if len(span) < 1 << 31 else INT64  # from the first
        self._first, self._room = span.start, room
        self._shift = ((len(span) - 1) // count).bit_length()
        self._file = file = ScratchFile(room.new_file)
        self._stashes = [
            (Stash(self._key_type, room, file), Stash(own, room, file)) for _ in range(count)
        ]
        self._least, self._greatest = np.full(count, len(span)), np.full(count, 0)

    def deal(self, keys: Ints, values: Values) -> None:
        keys = (keys - self._first).astype(self._key_type.dtype, copy=False)
        numbers = (keys >> self._shift).astype(np.uint8)
        order = numbers.argsort(kind="stable")
        keys, values = keys.take(order), values.taken(order)
        ends = np.append(0, np.bincount(numbers).cumsum())
        used = np.flatnonzero(np.diff(ends))
        self._least[used] = np.minimum(self._least[used], np.minimum.reduceat(keys, ends[used]))
        self._greatest[used] = np.maximum(
            self._greatest[used], np.maximum.reduceat(keys, ends[used])
        )
        for (own_keys, own_values), (start, stop) in zip(
            self._stashes, pairwise(ends.tolist()), strict=False
        ):
            own_keys.spill(Values(self._key_type, keys[start:stop]))
            own_values.spill(values[start:stop])

    def sorted(self) -> Iterator[Keyed]:
        for (keys, values), least, greatest in zip(
            self._stashes, self._least, self._greatest, strict=True
        ):
            pieces = ((x.astype(np.int64), own) for x, own in with_keys(keys, values))
            for own_keys, own in sorted_by_key(
                pieces, range(least, greatest + 1), self._room, len(keys)
            ):
                own_keys += self._first
                yield own_keys, own
        self._file.close()


def with_keys(keys: Stash, column: Iterable[Values]) -> Iterator[Keyed]:
    """Yield each piece of a column with as many of the keys."""
    runs, left = keys.integers(), np.empty(0, np.int64)
    for values in column:
        own = [left] if len(left) else []
        while sum(map(len, own)) < len(values):
            own.append(next(runs))
        left = own[0] if len(own) == 1 else np.concatenate([left[:0], *own])
        yield left[: len(values)], values
        left = left[len(values) :]
