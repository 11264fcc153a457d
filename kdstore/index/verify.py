"""Checks that an index is the tree it claims to be, beyond having the right checksums."""

import numpy as np

from kdstore._native import kernels
from kdstore.format.shape import GROUP
from kdstore.index.segment import Index
from kdstore.searchable import STEP_VALUES
from kdstore.support.arrays import Array, Bytes, Flags, Floats
from kdstore.support.progress import Reporter


def verify(index: Index, reporter: Reporter) -> None:
    with index.container.reading_all():
        index.container.verify()
        _Verifier(index).run(reporter)
        for name, kind in index.column_types.items():
            for rows in _runs(index.n if kind == "text" else 0, STEP_VALUES // 8):
                index.read_column(name, np.arange(rows.start, rows.stop))


def repeated_row(index: Index, seen: Bytes) -> int | None:
    """Set a bit for each of the index's rows, and return the first whose bit was set already."""
    for start, stop in index.steps():
        rows = np.sort(index.rows(start, stop))
        bits = (1 << (rows & 7)).astype(np.uint8)
        repeated = seen[rows >> 3] & bits != 0
        repeated[1:] |= rows[1:] == rows[:-1]
        if repeated.any():
            return int(rows[repeated.argmax()])
        np.add.at(seen, rows >> 3, bits)
    return None


class _Verifier:
    def __init__(self, index: Index) -> None:
        self.index = index
        self.shape = index.shape
        self.views = (True, False) if index.geometry.spherical else (True,)
        self.step_nodes = max(GROUP, STEP_VALUES // (4 * index.geometry.dims) // GROUP * GROUP)

    def run(self, reporter: Reporter) -> None:
        self.check_rows()
        leaves_per_step = max(1, self.step_nodes * self.shape.leaves // max(1, self.shape.size))
        for leaves in _runs(self.shape.leaves, min(leaves_per_step, self.step_nodes)):
            reporter.advance(self.check_leaves(leaves))
        for tier in range(self.shape.tiers - 1):
            for nodes in _runs(1 << self.shape.level_of(tier), self.step_nodes // GROUP):
                self.check_parents(tier, nodes)
        for level in range(self.shape.depth):
            for nodes in _runs(1 << level, self.step_nodes // GROUP):
                self.check_splits(level, nodes)

    def require(self, holds: Flags, level: int, nodes: range, cause: str) -> None:
        if not holds.all():
            node = nodes[int(holds.reshape(len(nodes), -1).all(axis=1).argmin())]
            raise self.index.container.damaged(f"node {node} of level {level} {cause}")

    def check_rows(self) -> None:
        """No row may appear twice."""
        if self.index.n > 64 * self.shape.size:  # mostly skipped: a bitmap would be waste
            rows = np.sort(self.index.indices)
            row = next(iter(rows[1:][rows[1:] == rows[:-1]]), None)
        else:
            row = repeated_row(self.index, np.zeros(self.index.n // 8 + 1, np.uint8))
        if row is not None:
            raise self.index.container.damaged(f"the rows section holds row {row} twice")

    def check_leaves(self, leaves: range) -> int:
        """Returns how many points they hold."""
        starts = self.shape.leaf_starts(leaves)
        positions = np.arange(starts[0], starts[-1])
        filled = np.diff(starts) > 0
        firsts = starts[:-1][filled] - starts[0]

        def fold(extreme: np.ufunc, values: Array, empty: float) -> Array:
            folded = np.full((len(leaves), *values.shape[1:]), empty, values.dtype)
            folded[filled] = extreme.reduceat(values, firsts)
            return folded

        tier, level = self.shape.tiers - 1, self.shape.depth
        points = [self.index.points_at(positions, searched=view) for view in self.views]
        self.check_values(points[0], points[-1], leaves)
        for view, values in zip(self.views, points, strict=True):
            tight = np.stack(
                [fold(np.minimum, values, np.inf), fold(np.maximum, values, -np.inf)], 2
            )
            stored = self.index.boxes(tier, leaves, searched=view)
            self.require(stored == tight, level, leaves, "has a box that does not fit its points")
        rows = self.index.rows(starts[0], starts[-1]).astype(self.index.schema.row_dtype)
        least = fold(np.minimum, rows, np.iinfo(rows.dtype).max)
        self.require(
            self.index.least_rows(tier, leaves) == least, level, leaves, "has the wrong least row"
        )
        return len(positions)

    def check_values(self, searched: Floats, own: Floats, leaves: range) -> None:
        geometry = self.index.geometry
        worst = max(kernels.worst_magnitude(searched, 1), kernels.worst_magnitude(own, 1))
        allowed = kernels.EXTREME if self.index.schema.extreme or geometry.spherical else 0
        if worst > allowed or not np.allclose(
            geometry.to_searched(own, 1), searched, rtol=0, atol=1e-15 * geometry.spherical
        ):
            raise self.index.container.damaged(
                f"leaves {leaves[0]} to {leaves[-1]} hold a point that the header does not allow"
            )

    def check_parents(self, tier: int, nodes: range) -> None:
        level = self.shape.level_of(tier)
        for view in self.views:
            holds = self.index.boxes(tier, nodes, searched=view) == self.united(
                level, nodes, tier + 1, view
            )
            self.require(holds, level, nodes, "has a box that does not fit its children")
        children = range(nodes.start * GROUP, nodes.stop * GROUP)
        least = self.index.least_rows(tier + 1, children).reshape(-1, GROUP).min(axis=1)
        self.require(
            self.index.least_rows(tier, nodes) == least, level, nodes, "has the wrong least row"
        )

    def united(self, level: int, nodes: range, tier: int, searched: bool) -> Array:
        """The boxes of nodes, from those of their descendants in a tier."""
        below = self.shape.level_of(tier) - level
        boxes = self.index.boxes(
            tier, range(nodes.start << below, nodes.stop << below), searched=searched
        )
        boxes = boxes.reshape(len(nodes), 1 << below, -1, 2)
        return np.stack([boxes[..., 0].min(axis=1), boxes[..., 1].max(axis=1)], axis=2)

    def check_splits(self, level: int, nodes: range) -> None:
        first = (1 << level) - 1
        slots = (first + nodes.start, first + nodes.stop)
        axes = self.index.container.read("split_axes", "<u2", *slots)
        values = self.index.container.read("split_values", self.index.schema.dtype, *slots)
        self.require(
            axes < self.index.geometry.dims, level, nodes, "splits an axis that does not exist"
        )
        children = range(2 * nodes.start, 2 * nodes.stop)
        boxes = self.united(level + 1, children, self.shape.tier_below(level + 1), True)
        lefts = 2 * np.arange(len(nodes))
        separates = (boxes[lefts, axes, 1] <= values) & (values <= boxes[lefts + 1, axes, 0])
        self.require(separates, level, nodes, "has a split that does not separate its children")


def _runs(count: int, step: int) -> list[range]:
    return [range(start, min(count, start + step)) for start in range(0, count, step)]
