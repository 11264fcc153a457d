"""A lazy view of the tree's nodes."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from kdstore.index.segment import Segment
from kdstore.support.arrays import Floats, Ints, read_only
from kdstore.support.forks import late_import

# About how much of a file is fetched for each of a run of points, and for each of a few.
_AROUND_POINT_BYTES, _AROUND_SAMPLE_BYTES = 200, 16 << 10


def spread_over(positions: range, count: int) -> Ints:
    with late_import:
        from kdstore.arguments.scalars import whole_number

    count = max(0, min(whole_number(count, "count"), len(positions)))
    return np.linspace(positions.start, positions.stop, count, endpoint=False).astype(np.int64)


def sampled_at(segment: Segment, positions: Ints) -> Floats:
    with segment.container.reading(len(positions) * _AROUND_SAMPLE_BYTES):
        return segment.points_at(positions)


class Node:
    """A node of the tree, whose attributes are read from the index when they are asked for.

    Coordinates are in the tree's unit: on a sphere degrees, except for `split`.
    """

    def __init__(self, source: Callable[[], Segment], level: int, number: int) -> None:
        self._source = source
        self._number = number
        self.level = level

    @staticmethod
    def _at(source: Callable[[], Segment], level: int, number: int) -> "Node":
        segment = source()
        start, stop = segment.shape.span(level, number)
        kind = LeafNode if stop - start <= segment.schema.style.leafsize else InnerNode
        return kind(source, level, number)

    @property
    def count(self) -> int:
        """How many points lie at or below the node."""
        return self.end_idx - self.start_idx

    @property
    def indices(self) -> Ints:
        """The row numbers of the node's points."""
        return read_only(self._source().rows(self.start_idx, self.end_idx))

    @property
    def data_points(self) -> Floats:
        """The coordinates of the node's points, in the order of `indices`."""
        segment = self._source()
        with segment.container.reading(self.count * _AROUND_POINT_BYTES):
            return read_only(segment.points_at(np.arange(self.start_idx, self.end_idx)))

    def sample(self, count: int) -> Floats:
        """Return up to `count` of the node's points, spread evenly over its leaves."""
        return sampled_at(self._source(), spread_over(range(self.start_idx, self.end_idx), count))

    @property
    def mins(self) -> Floats:
        """The least coordinate on each axis among the node's points."""
        return self._source().bounds(self.level, self._number)[0]

    @property
    def maxes(self) -> Floats:
        """The greatest coordinate on each axis among the node's points."""
        return self._source().bounds(self.level, self._number)[1]

    @property
    def split_dim(self) -> int:
        """The axis split, or -1 in a leaf. On a sphere it is an axis of the unit vectors."""
        if isinstance(self, LeafNode):
            return -1
        segment = self._source()
        slot = (1 << self.level) - 1 + self._number
        axis = int(segment.container.read("split_axes", "<u2", slot, slot + 1)[0])
        if axis >= segment.geometry.dims:
            raise segment.container.damaged(f"node {slot} splits axis {axis}, which does not exist")
        return axis

    @property
    def split(self) -> float | None:
        """The median's coordinate on the split axis; None in a leaf."""
        if isinstance(self, LeafNode):
            return None
        return float(self._source().points_at(self._median(), searched=True)[0, self.split_dim])

    @property
    def point(self) -> Floats | None:
        """The median: rank count // 2 on the split axis, or in a leaf on axis level mod m."""
        return read_only(self._source().points_at(self._median())[0]) if self.count else None

    @property
    def left(self) -> "Node | None":
        """The child below the split; None in a leaf."""
        return self._child(0)

    @property
    def right(self) -> "Node | None":
        """The child that has the median; None in a leaf."""
        return self._child(1)

    @property
    def parent(self) -> "Node | None":
        """The node above; None at the root."""
        return Node._at(self._source, self.level - 1, self._number // 2) if self.level else None

    @property
    def start_idx(self) -> int:
        """Where the node's rows start in `tree.indices`."""
        return self._source().shape.span(self.level, self._number)[0]

    @property
    def end_idx(self) -> int:
        """Where the node's rows end in `tree.indices`."""
        return self._source().shape.span(self.level, self._number)[1]

    # scipy's names.
    children = count
    lesser = left
    greater = right
    if TYPE_CHECKING:  # only inner nodes have the first, and only leaves the second
        less = left
        idx = indices

    def _child(self, side: int) -> "Node | None":
        if isinstance(self, LeafNode):
            return None
        return Node._at(self._source, self.level + 1, 2 * self._number + side)

    def _median(self) -> Ints:
        """Find the median's position: the right child's lowest, or a larger left's highest."""
        segment = self._source()
        level, number = self.level, self._number
        if isinstance(self, LeafNode):
            axis, rank = level % segment.geometry.dims, self.count // 2
        else:
            axis = self.split_dim
            highest = (
                segment.shape.span(level + 1, 2 * number)[1] > self.start_idx + self.count // 2
            )
            level, number, rank = level + 1, 2 * number + (not highest), -highest
            while level < segment.shape.depth:
                level += 1
                left, right = (
                    segment.bounds(level, 2 * number + side, searched=True)[highest][axis]
                    for side in (0, 1)
                )
                number = 2 * number + bool(right >= left if highest else right < left)
        positions = np.arange(*segment.shape.span(level, number))
        if not len(positions):
            raise segment.container.damaged(f"an empty node of level {level} has a box")
        values = segment.points_at(positions, searched=True)[:, axis]
        median: Ints = positions[np.argsort(values, kind="stable")[[rank]]]
        return median

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self._key() == other._key()

    def __lt__(self, other: "Node") -> bool:
        # Programs put nodes in heaps, as scipy's allow.
        return self._key() < other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[int, int, int]:
        return hash(self._source), self.level, self._number

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._number} of level {self.level}>"


class InnerNode(Node):
    less = Node.left


class LeafNode(Node):
    idx = Node.indices
