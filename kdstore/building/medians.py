"""Medians of more points than fit in memory: bracketed from a sample, then found exactly.

Points are ordered by (coordinate, row), so that equal coordinates can be split. numpy orders
complex numbers the same way, so a key is `coordinate + row * 1j`.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from kdstore._native import kernels
from kdstore.support.arrays import Array, Ints

LOWEST, HIGHEST = complex(-math.inf, 0), complex(math.inf, 0)

# The kernels' Bracket.
BRACKET = np.dtype(
    [("axis", "<i8"), ("low", "<f8"), ("low_row", "<u8"), ("high", "<f8"), ("high_row", "<u8")]
)

# A bracket reaches this many square roots of the sample's size to either side. A sampled median
# strays by at most 0.71 of one, its ancestors' errors included, so a miss is very rare; and a miss
# costs only another pass.
MARGIN = 3.0


def keys_of(records: Array, axis: int) -> Array:
    keys = np.empty(len(records), complex)
    keys.real, keys.imag = records["point"][:, axis], records["row"]
    return keys


def bracket(axis: int, low: complex, high: complex) -> tuple[int, float, int, float, int]:
    return axis, low.real, int(low.imag), high.real, int(high.imag)


class Sample:
    """A uniform sample, of up to `capacity` items, from a stream of unknown length."""

    def __init__(self, capacity: int, random: np.random.Generator) -> None:
        self._capacity = capacity
        self._random = random
        self._rate = 1.0
        self._items: Array | None = None
        self._count = 0

    def add(self, items: Array) -> None:
        self._dtype = items.dtype
        items = items.view(f"V{items.itemsize}")  # copied whole, not field by field
        if self._items is None:
            self._items = np.empty(self._capacity, items.dtype)
        wanted = self._random.binomial(len(items), self._rate)
        while self._count + wanted > self._capacity:
            kept = self._items.compress(self._random.random(self._count) < 0.7)
            self._items[: len(kept)], self._count = kept, len(kept)
            self._rate *= 0.7
            wanted = self._random.binomial(wanted, 0.7)
        if wanted < len(items):
            items = items.take(self._random.integers(len(items), size=wanted))
        self._items[self._count : self._count + wanted] = items
        self._count += wanted

    def items(self) -> Array:
        assert self._items is not None
        return self._items[: self._count].view(self._dtype)

    def take(self) -> Array:
        items, self._items = self.items(), None
        return items


def around(keys: Array, rank: int) -> tuple[complex, complex]:
    """Return two sampled keys that very likely enclose the true key of `rank`. Reorder `keys`."""
    margin = int(MARGIN * math.sqrt(len(keys)))
    low, high = rank - margin, rank + margin
    keys.partition([x for x in (low, high) if 0 <= x < len(keys)] or 0)
    return keys[low] if low >= 0 else LOWEST, keys[high] if high < len(keys) else HIGHEST


def plan_brackets(sample: Array, level: int, levels: int, cycle: bool, *, cells: int = 0) -> Array:
    """Plan brackets for the top `levels` of a subtree whose root is at `level`, breadth-first.

    To cut space into so many equal `cells`, each is one key of the sample, and holds no point back.
    """
    brackets = np.empty((1 << levels) - 1, BRACKET)
    dims = sample["point"].shape[1]

    pending = [(0, np.arange(len(sample)), level, cells or 1 << levels)]
    while pending:
        slot, members, level, shares = pending.pop()
        axis = level % dims
        if not cycle and len(members):
            few = members[:: 1 + len(members) // min(2048, 32 + (1 << 14) // dims)]
            points = sample["point"][few].astype(np.float64)
            points -= points[0]
            spreads = (points / (np.abs(points).max() or 1)).var(axis=0)
            axis = int(spreads.argmax()) if spreads.any() else axis
        keys = np.empty(len(members), complex)
        keys.real, keys.imag = sample["point"][members, axis], sample["row"][members]
        lower = (shares + 1) // 2
        middle = len(members) * lower // max(1, shares)
        order = np.argpartition(keys, middle) if middle < len(keys) else np.arange(len(keys))
        if cells:
            cut = keys[order[middle]] if middle < len(keys) else HIGHEST
            brackets[slot] = bracket(axis, cut, cut)
        else:
            brackets[slot] = bracket(
                axis, *(around(keys, middle) if len(keys) else (LOWEST, HIGHEST))
            )
        if 2 * slot + 1 < len(brackets):
            pending.append((2 * slot + 1, members[order[:middle]], level + 1, lower))
            pending.append((2 * slot + 2, members[order[middle:]], level + 1, shares - lower))
    return brackets


def key_of_rank(
    scan: Callable[[], Iterator[Array]],
    count: int,
    rank: int,
    capacity: int,
    random: np.random.Generator,
) -> complex:
    """Find the key of a rank among the `count` that `scan` yields, holding `capacity` at most."""
    low, high = LOWEST, HIGHEST

    def candidates() -> Iterator[Array]:
        return (keys[(keys >= low) & (keys < high)] for keys in scan())

    while count > capacity:
        sample = Sample(capacity, random)
        for keys in candidates():
            sample.add(keys)
        sampled = sample.take()
        first, last = around(sampled, rank * len(sampled) // count)
        below = through = 0
        for keys in candidates():
            below += int((keys < first).sum())
            through += int((keys < last).sum())
        if rank < below:
            high, count = first, below
        elif rank >= through:
            low, rank, count = last, rank - through, count - through
        else:
            low, high = low if first == LOWEST else first, high if last == HIGHEST else last
            rank, count = rank - below, through - below
    held, filled = np.empty(count, complex), 0
    for keys in candidates():
        held[filled : filled + len(keys)] = keys
        filled += len(keys)
    held.partition(rank)
    return complex(held[rank])


def route(records: Array, brackets: Array, slot: int, workers: int) -> tuple[Array, Ints]:
    """Send records down from the node at `slot`. Return them by bucket, and each bucket's size.

    There is a bucket for each node that has a bracket, and then for each child of the lowest.
    """
    sizes, dealt = np.empty(2 * len(brackets) + 1, np.int64), np.empty_like(records)
    coordinate_bytes = records.dtype["point"].base.itemsize
    given, out = records.view(np.uint8), dealt.view(np.uint8)
    kernels.route(
        given,
        records.itemsize,
        coordinate_bytes,
        brackets.view(np.uint8),
        slot,
        out,
        sizes,
        workers,
    )
    return dealt, sizes
