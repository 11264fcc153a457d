"""An opened index: its header, its kernels, and checked reads of its parts."""

from functools import cached_property
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.arguments import real_number
from kdstore.arrays import Array, Floats, Ints, read_only
from kdstore.coordinates import finite_queries
from kdstore.resources import require_memory
from kdstore.schema import DEGREE_SECTIONS, TREE_SECTIONS, Schema
from kdstore.shape import GROUP
from kdstore.storage.container import Container

# Values moved in one step of a whole-tree read: small enough for Ctrl-C, big enough to be quick.
STEP_VALUES = 1 << 21

# About what readahead fetches around one query. A batch that would so cover the file gets it.
_READAHEAD_BYTES = 128 << 10


class Index:
    def __init__(self, container: Container) -> None:
        self.container = container
        try:
            self.schema = schema = Schema.from_header(container.header)
        except ValueError as error:
            raise container.damaged(f"its header is malformed: {error}") from error
        self.geometry = geometry = schema.geometry
        self.shape = schema.shape
        self.reader = self._reader(TREE_SECTIONS, geometry.dims)
        # Points and boxes in the caller's own coordinates.
        self.own_reader = self._reader(DEGREE_SECTIONS, 2) if geometry.spherical else self.reader

    def _reader(self, names: tuple[str, ...], dims: int) -> kernels.Reader:
        return kernels.Reader(
            self.container.blocks,
            *self.schema.kernel_arguments(dims),
            [self.container.unchecked(name) for name in names],
            self.schema.n,
            self.geometry.periods,
            self.geometry.sphere_radius,
            self.schema.extreme,
        )

    def norm(self, p: Any) -> float:
        checked = real_number(p, "p", least=1)
        self.geometry.check_p(checked)
        return checked

    def searched(self, queries: Array, first_row: int, workers: int) -> Floats:
        """Rows of a batch, checked and converted for the kernels."""
        points = finite_queries(queries, first_row, workers)
        self.geometry.check_degrees(points, "x", first_row)
        return self.geometry.to_searched(points, workers)

    def batches(self, count: int, values_each: int) -> list[slice]:
        """Slices of a batch that bound the memory for ordering and converting it."""
        step = max(1, min(kernels.MAX_BATCH, 2 * STEP_VALUES // values_each))
        return [slice(start, min(count, start + step)) for start in range(0, count, step)]

    def expected_bytes(self, queries: int, hits: int) -> int:
        """A rough size of what a search would read with readahead on."""
        return queries * _READAHEAD_BYTES + hits * self.geometry.dims * 8 * GROUP

    def rows(self, start: int, stop: int) -> Ints:
        """Row numbers of consecutive positions."""
        rows = self.container.read("rows", self.schema.row_dtype, start, stop)
        if len(rows) and rows.max() >= self.schema.n:
            cause = f"the rows section holds row {rows.max()} of only {self.schema.n}"
            raise self.container.damaged(cause)
        return rows.astype(np.int64)

    def points_at(self, positions: Ints, *, searched: bool = False) -> Floats:
        """In the caller's coordinates unless `searched`; NaN for a position of -1."""
        reader, dims = (
            (self.reader, self.geometry.dims) if searched else (self.own_reader, self.geometry.m)
        )
        points = np.empty((*positions.shape, dims))
        reader.points_at(positions, points)
        return points

    def boxes(self, tier: int, nodes: range, *, searched: bool = False) -> Array:
        """Boxes as [node][axis][low, high]."""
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
        """The tight box of any node; as in scipy, zeros if the tree is empty."""
        tier = self.shape.tier_below(level)
        boxes = self.boxes(tier, self.shape.descendants(level, node, tier), searched=searched)
        boxes = boxes.astype(np.float64) if self.shape.size else np.zeros(boxes.shape)
        return read_only(boxes[..., 0].min(axis=0)), read_only(boxes[..., 1].max(axis=0))

    def steps(self) -> list[tuple[int, int]]:
        step = max(1, STEP_VALUES // self.geometry.dims)
        size = self.shape.size
        return [(start, min(size, start + step)) for start in range(0, size, step)]

    @cached_property
    def indices(self) -> Ints:
        require_memory(8 * self.shape.size, "tree.indices", "walk tree.root for part of them")
        indices = np.empty(self.shape.size, np.int64)
        with self.container.reading_all():
            for start, stop in self.steps():
                indices[start:stop] = self.rows(start, stop)
        return read_only(indices)

    @cached_property
    def data(self) -> Floats:
        n, m = self.schema.n, self.geometry.m
        require_memory(8 * n * m, "tree.data", "query(..., return_points=True) reads single points")
        data = np.empty((n, m))
        for start in range(0, data.size, STEP_VALUES):
            data.reshape(-1)[start : start + STEP_VALUES] = np.nan
        with self.container.reading_all():
            for start, stop in self.steps():
                data[self.rows(start, stop)] = self.points_at(np.arange(start, stop))
        return read_only(data)
