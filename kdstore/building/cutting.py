"""Cuts a spool of more points than a shard should hold into piles that do not overlap."""

import math
from collections.abc import Iterator

import numpy as np

from kdstore._native import kernels
from kdstore.building.external import Spool, levels_for
from kdstore.building.medians import Sample, plan_brackets
from kdstore.building.records import Block, to_block
from kdstore.building.scratch import Bucket
from kdstore.building.tree_build import PointSource
from kdstore.building.workspace import Shares

# Cuts come from a sample, so a pile that they leave a little too large is not cut again.
_SLACK = 1.25


def cut(spool: Spool, most_points: float, workers: int) -> Iterator[list[Bucket]]:
    return _cut(spool, spool.pile, spool.sample, most_points, workers)


def _cut(
    spool: Spool, pile: list[Bucket], sample: Sample | None, most_points: float, workers: int
) -> Iterator[list[Bucket]]:
    count = sum(bucket.count for bucket in pile)
    if count <= most_points * (1 if sample else _SLACK):
        yield from [pile] if count else []
        return
    buffer = np.empty(spool.shares.block, spool.record)
    sampled = (sample or spool.sample_of(pile, buffer)).take()
    levels = levels_for(sampled, math.ceil(math.log2(count / most_points)))
    brackets = plan_brackets(sampled, 0, levels, cycle=False, cells=1 << levels)
    buckets = spool.new_buckets(brackets)
    for bucket in pile:
        for records in bucket.drain(buffer):
            spool.deal(records, brackets, 0, buckets, workers)
    del buffer, sampled
    for bucket in buckets:
        yield from _cut(spool, [bucket], None, most_points, workers)


class Pile:
    """A source of points that reads some buckets, and empties them as it goes."""

    def __init__(self, buckets: list[Bucket], spool: Spool, whole: PointSource) -> None:
        self._buckets, self._record = buckets, spool.record
        self.geometry, self.dtype, self.n = whole.geometry, whole.dtype, whole.n
        self.known_rows: int | None = sum(bucket.count for bucket in buckets)
        self.rows_read = 0
        self.extreme, self._may_be_extreme = False, whole.extreme

    def in_place(self, shares: Shares) -> Block:
        records = np.empty(sum(bucket.count for bucket in self._buckets), self._record)
        for bucket in self._buckets:
            start, self.rows_read = self.rows_read, self.rows_read + bucket.count
            bucket.move_to(records[start : self.rows_read], 8 * shares.block)
        return self._noted(to_block(records))

    def blocks(self, shares: Shares) -> Iterator[Block]:
        buffer = np.empty(shares.block, self._record)
        for bucket in self._buckets:
            for records in bucket.drain(buffer):
                self.rows_read += len(records)
                yield self._noted(to_block(records))

    def _noted(self, block: Block) -> Block:
        if self._may_be_extreme:
            worst = kernels.worst_magnitude(np.ascontiguousarray(block.points), 1)
            self.extreme |= worst == kernels.EXTREME
        return block
