"""One file's tree: its header, its kernels, and checked reads of its parts."""

from collections.abc import Iterator

import numpy as np

from kdstore._native import kernels
from kdstore.format.schema import DEGREE_SECTIONS, TREE_SECTIONS, Schema
from kdstore.format.shape import GROUP
from kdstore.storage.container import Container
from kdstore.support.arrays import STEP_VALUES, Array, Floats, Ints, read_only


class Segment:
    def __init__(self, container: Container) -> None:
        self.container = container
        try:
            self.schema = schema = Schema.from_header(container.header)
        except ValueError as error:
            raise container.damaged(f"its header is malformed: {error}") from error
        self.geometry = geometry = schema.geometry
        self.n, self.shape = schema.n, schema.shape
        searched = own = [container.unchecked(name) for name in TREE_SECTIONS]
        if geometry.spherical:
            own = [container.unchecked(name) for name in DEGREE_SECTIONS]
        self.native = kernels.Segment(
            container.blocks,
            *schema.kernel_arguments(geometry.dims),
            searched,
            own,
            geometry.m,
            schema.n,
            schema.extreme,
        )

    def rows(self, start: int, stop: int) -> Ints:
        """Read the row numbers at consecutive positions."""
        rows = self.container.read("rows", self.schema.row_dtype, start, stop)
        if len(rows) and rows.max() >= self.n:
            cause = f"the rows section holds row {rows.max()} of only {self.n}"
            raise self.container.damaged(cause)
        return rows.astype(np.int64)

    def points_at(self, positions: Ints, *, searched: bool = False) -> Floats:
        """Read points, in the caller's coordinates unless `searched`. Position -1 gives NaN."""
        points = np.empty((*positions.shape, self.geometry.dims if searched else self.geometry.m))
        self.native.points_at(positions, searched, points)
        return points

    def boxes(self, tier: int, nodes: range, *, searched: bool = False) -> Array:
        """Read some nodes' boxes, as [node][axis][low, high]."""
        degrees = self.geometry.spherical and not searched
        dims = 2 if degrees else self.geometry.dims
        values = self._groups(
            "degree_boxes" if degrees else "boxes", self.schema.dtype, 2 * dims, tier, nodes
        )
        return values.reshape(len(nodes), dims, 2)

    def least_rows(self, tier: int, nodes: range) -> Array:
        return self._groups("least_rows", self.schema.row_dtype, 1, tier, nodes)[:, 0]

    def _groups(self, section: str, dtype: str, width: int, tier: int, nodes: range) -> Array:
        first = self.shape.first_group(tier)
        start, stop = first + nodes.start // GROUP, first + -(-nodes.stop // GROUP)
        values = self.container.read(section, dtype, start * width * GROUP, stop * width * GROUP)
        by_node = values.reshape(-1, width, GROUP).transpose(0, 2, 1).reshape(-1, width)
        return by_node[nodes.start % GROUP :][: len(nodes)]

    def bounds(self, level: int, node: int, *, searched: bool = False) -> tuple[Floats, Floats]:
        """Return the tight box of any node; as in scipy, zeros if the tree is empty."""
        tier = self.shape.tier_below(level)
        boxes = self.boxes(tier, self.shape.descendants(level, node, tier), searched=searched)
        boxes = boxes.astype(np.float64) if self.shape.size else np.zeros(boxes.shape)
        return read_only(boxes[..., 0].min(axis=0)), read_only(boxes[..., 1].max(axis=0))

    def steps(self, values: int = STEP_VALUES) -> list[tuple[int, int]]:
        """Split the positions into runs of about `values` coordinates."""
        step, size = max(1, values // self.geometry.dims), self.shape.size
        return [(start, min(size, start + step)) for start in range(0, size, step)]

    def row_runs(self) -> Iterator[Ints]:
        with self.container.reading_all():
            for start, stop in self.steps():
                yield self.rows(start, stop)
