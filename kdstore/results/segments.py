"""A tree's segments, as programs see them."""

from collections.abc import Callable

from kdstore.index.members import Member
from kdstore.index.snapshot import Snapshot
from kdstore.results.node import sampled_at, spread_over
from kdstore.support.arrays import Floats, read_only


class SegmentInfo:
    """One segment of a tree.

    `name` is that of its file, if it has one in a folder. Its `n_deleted` points still take space.
    """

    def __init__(self, source: Callable[[], Snapshot], number: int) -> None:
        self._source, self._number = source, number
        shard = self._shard()
        self.name = shard.file.entry.name or None
        self.n_indexed, self.n_deleted = shard.live, shard.dead

    @property
    def mins(self) -> Floats:
        return self._extent()[0]

    @property
    def maxes(self) -> Floats:
        return self._extent()[1]

    def sample(self, count: int) -> Floats:
        """Return up to `count` of its points, spread evenly over the leaves."""
        shard = self._shard()
        segment = self._source().contents.segment(shard)
        positions = spread_over(range(shard.extent.size), count)
        return sampled_at(segment, positions[~shard.is_deleted(positions)])

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        return f"<Segment{name} of {self.n_indexed:,} points, and {self.n_deleted:,} deleted>"

    def _shard(self) -> Member:
        return self._source().contents.shards[self._number]

    def _extent(self) -> list[Floats]:
        tree = self._source().contents.live_tree(self._shard())
        return list(read_only(tree.live_extent(False).reshape(2, -1)))
