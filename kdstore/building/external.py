"""Builds a tree larger than the memory budget.

One pass deals the points through several levels of bracketed medians. A point inside a bracket
waits at that node. Then, from the top down, each node's exact median is found among those waiting,
and they are dealt on. What reaches the bottom is a subtree small enough to build in memory.
"""

from itertools import pairwise

import numpy as np

from kdstore.building.medians import Sample, bracket, key_of_rank, keys_of, plan_brackets, route
from kdstore.building.records import to_block
from kdstore.building.scratch import WRITERS, Bucket, Scratch
from kdstore.building.subtrees import TreeWriter
from kdstore.building.workspace import Shares
from kdstore.support.arrays import Array, DType
from kdstore.support.progress import Reporter
from kdstore.support.system import spare_descriptors

# One pass has twice 2 ** levels files open. It leaves some descriptors to the passes within it.
_MAX_LEVELS = 7
_SHARE_OF_DESCRIPTORS = 0.6

# With fewer sampled points at a node, its bracket would hold back over a third of them.
_MIN_NODE_SAMPLE = 256


class Spool:
    """The input, on disk, with a sample taken on the way."""

    def __init__(self, scratch: Scratch, record: DType, shares: Shares) -> None:
        self.scratch, self.record, self.shares = scratch, record, shares
        self.random = np.random.default_rng(0)
        self.pile = [Bucket(scratch, record) for _ in range(WRITERS)]  # a file has one writer
        self.sample = Sample(shares.sample, self.random)

    def append(self, records: Array) -> None:
        if len(records):
            self.scratch.append([(self.pile[0], records)])
        self.pile.append(self.pile.pop(0))
        self.sample.add(records)

    def new_buckets(self, brackets: Array) -> list[Bucket]:
        """Make a bucket for each node that has a bracket, and for each child of the lowest."""
        return [Bucket(self.scratch, self.record) for _ in range(2 * len(brackets) + 1)]

    def sample_of(self, pile: list[Bucket], buffer: Array) -> Sample:
        sample = Sample(self.shares.sample, self.random)
        for bucket in pile:
            for records in bucket.scan(buffer):
                sample.add(records)
        return sample

    def deal(
        self, records: Array, brackets: Array, slot: int, buckets: list[Bucket], workers: int
    ) -> None:
        """Write records to their buckets, down from the node at `slot`."""
        dealt, sizes = route(records, brackets, slot, workers)
        spans = pairwise([0, *np.cumsum(sizes).tolist()])
        self.scratch.append(
            (bucket, dealt[start:stop])
            for bucket, (start, stop) in zip(buckets, spans, strict=True)
            if start < stop
        )


def levels_for(sampled: Array, wanted: int) -> int:
    """Return how many of the `wanted` levels the next pass should partition."""
    most = min(_MAX_LEVELS, max(1, (len(sampled) // _MIN_NODE_SAMPLE).bit_length()))
    allowed = _SHARE_OF_DESCRIPTORS * spare_descriptors()
    while most > 1 and 2 << most > allowed:
        most -= 1
    passes = -(-wanted // most)
    return -(-wanted // passes)


class ExternalBuild:
    def __init__(self, spool: Spool, writer: TreeWriter, reporter: Reporter) -> None:
        self._spool, self._writer, self._reporter = spool, writer, reporter
        self._shares, self._shape = spool.shares, writer.shape
        self._incoming = np.empty(self._shares.block, spool.record)
        self._loaded: Array | None = None
        self._part_level = 0
        while (
            self._part_level < self._shape.depth
            and self._largest(self._part_level) > self._shares.subtree
        ):
            self._part_level += 1

    def run(self) -> None:
        self._build(0, 0, self._spool.pile, self._spool.sample)
        self._loaded = None
        self._writer.fit_above(self._part_level)

    def _largest(self, level: int) -> int:
        return -(-self._shape.size >> level)

    def _build(
        self, level: int, node: int, pile: list[Bucket], sample: Sample | None = None
    ) -> None:
        """Write the subtree whose points are all in `pile`."""
        first = sample is not None
        if level == self._part_level:
            if first:
                self._reporter.begin("building", self._shape.size)
            self._build_in_memory(level, node, pile)
            return
        brackets = self._plan(level, pile, sample)
        buckets = self._spool.new_buckets(brackets)
        if first:
            self._reporter.begin("partitioning", self._shape.size)
        for bucket in pile:
            self._deal(bucket, brackets, 0, buckets, counted=first)
        if first:
            self._reporter.begin("building", self._shape.size)
        self._resolve(level, node, 0, brackets, buckets)

    def _plan(self, level: int, pile: list[Bucket], sample: Sample | None) -> Array:
        sampled = (sample or self._spool.sample_of(pile, self._incoming)).take()
        levels = levels_for(sampled, self._part_level - level)
        return plan_brackets(sampled, level, levels, self._writer.schema.style.split == "cycle")

    def _deal(
        self,
        source: Bucket,
        brackets: Array,
        slot: int,
        buckets: list[Bucket],
        *,
        counted: bool = False,
    ) -> None:
        for records in source.drain(self._incoming):
            self._spool.deal(records, brackets, slot, buckets, self._writer.workers)
            self._reporter.advance(len(records) if counted else 0)

    def _resolve(
        self, level: int, node: int, slot: int, brackets: Array, buckets: list[Bucket]
    ) -> None:
        if slot >= len(brackets):
            self._build(level, node, [buckets[slot]])
            return
        waiting, axis = buckets[slot], int(brackets[slot]["axis"])
        start, middle = self._shape.span(level + 1, 2 * node)
        rank = middle - start - sum(bucket.count for bucket in _below(buckets, 2 * slot + 1))
        if not 0 <= rank < waiting.count:  # the bracket missed the median
            self._build(level, node, _below(buckets, slot))
            return
        cut = key_of_rank(
            lambda: (keys_of(records, axis) for records in waiting.scan(self._incoming)),
            waiting.count,
            rank,
            self._shares.keys,
            self._spool.random,
        )
        self._writer.write_split(level, node, axis, cut.real)
        brackets[slot] = bracket(axis, cut, cut)
        self._deal(waiting, brackets, slot, buckets)
        for side in (0, 1):
            self._resolve(level + 1, 2 * node + side, 2 * slot + 1 + side, brackets, buckets)

    def _build_in_memory(self, level: int, node: int, pile: list[Bucket]) -> None:
        if self._loaded is None:
            self._loaded = np.empty(self._largest(level), self._spool.record)
        count = 0
        for bucket in pile:
            start, count = count, count + bucket.count
            bucket.move_to(self._loaded[start:count], 8 * self._shares.block)
        self._writer.write_subtree(
            level, node, to_block(self._loaded[:count]), self._reporter.preview
        )
        self._reporter.advance(count)


def _below(buckets: list[Bucket], slot: int) -> list[Bucket]:
    """Return the buckets of a node and of its descendants."""
    if slot >= len(buckets):
        return []
    return [buckets[slot], *_below(buckets, 2 * slot + 1), *_below(buckets, 2 * slot + 2)]
