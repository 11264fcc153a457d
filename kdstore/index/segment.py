"""One file's tree: its header, its kernels, and checked reads of its parts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from kdstore._native import kernels
from kdstore.format.schema import Schema
from kdstore.format.shape import GROUP
from kdstore.storage.container import Container
from kdstore.storage.header import field
from kdstore.support.arrays import STEP_VALUES, Array, Floats, Ints, read_only
from kdstore.support.forks import LateModule

if TYPE_CHECKING:
    from kdstore.format import columns, released_columns
    from kdstore.format.columns import ColumnSpec
else:  # a file without columns needs neither
    columns = LateModule("kdstore.format.columns")
    released_columns = LateModule("kdstore.format.released_columns")


class Segment:
    """A file's tree. Its *slots* are the positions, and then the rows that have only values."""

    def __init__(self, container: Container, *, as_stored: bool = False) -> None:
        """Open it. `as_stored` has it read a released sphere's own vectors, to verify them."""
        self.container, header = container, container.header
        self.specs: list[ColumnSpec] = []
        try:
            self.schema = schema = Schema.from_header(header)
            if schema.has_leaf_columns:
                self.specs = columns.specs_in(header)
            elif field(header.content, "columns", list):
                self.specs = released_columns.ReleasedLayout.from_header(header).specs
        except ValueError as error:
            raise container.damaged(f"its header is malformed: {error}") from error
        self.geometry = geometry = schema.geometry
        self.n, self.slots, self.shape = schema.n, schema.slots, schema.shape
        self.native = kernels.Segment(
            container.blocks,
            header.sections,
            schema.n_indexed,
            schema.slots,
            geometry.m,
            self.shape.depth,
            schema.coordinate_bytes,
            schema.row_bytes,
            schema.n,
            schema.extreme,
            geometry.latitude_axis if geometry.spherical else -1,
            schema.has_released_vectors and not as_stored,
            schema.packed_axes,
        )

    @property
    def has_row_index(self) -> bool:
        sections, is_packed = self.container.header.sections, self.schema.packed_axes is not None
        return "row_order" in sections or (is_packed and "row_blocks" in sections)

    def rows(self, start: int, stop: int) -> Ints:
        """Read the row numbers of consecutive slots."""
        with self.container.reading(len(self.container.bytes) * (stop - start > STEP_VALUES // 8)):
            return self.native.rows(start, stop)

    def points_at(self, positions: Ints, *, searched: bool = False) -> Floats:
        """Read points, in the caller's coordinates unless `searched`. Any other slot gives NaN."""
        points = np.empty((*positions.shape, self.geometry.dims if searched else self.geometry.m))
        self.native.points_at(positions, searched, points)
        return points

    def boxes(self, tier: int, nodes: range, *, searched: bool = False) -> Array:
        """Read some nodes' boxes, as [node][axis][low, high]."""
        return self.native.boxes(tier, nodes.start, nodes.stop, searched).transpose(0, 2, 1)

    def least_rows(self, tier: int, nodes: range) -> Array:
        first = self.shape.first_group(tier) * GROUP
        return self.container.read(
            "least_rows", self.schema.row_dtype, first + nodes.start, first + nodes.stop
        )

    def bounds(self, level: int, node: int, *, searched: bool = False) -> tuple[Floats, Floats]:
        """Return the tight box of any node; as in scipy, zeros if the tree is empty."""
        tier = self.shape.tier_below(level)
        boxes = self.boxes(tier, self.shape.descendants(level, node, tier), searched=searched)
        boxes = boxes if self.shape.size else np.zeros(boxes.shape)
        return read_only(boxes[..., 0].min(axis=0)), read_only(boxes[..., 1].max(axis=0))

    def steps(self, values: int = STEP_VALUES) -> list[tuple[int, int]]:
        """Split the positions into runs of about `values` coordinates."""
        step, size = max(1, values // self.geometry.dims), self.shape.size
        return [(start, min(size, start + step)) for start in range(0, size, step)]

    def row_runs(self, step: int = STEP_VALUES, stop: int | None = None) -> Iterator[Ints]:
        """Yield the rows of all slots, or of those before `stop`."""
        stop = self.slots if stop is None else stop
        with self.container.reading_all():
            for start in range(0, stop, step):
                yield self.native.rows(start, min(stop, start + step))
