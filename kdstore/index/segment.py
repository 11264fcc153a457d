"""An opened index: its header, its kernels, and checked reads of its parts."""

from contextlib import AbstractContextManager

import numpy as np

from kdstore._native import kernels
from kdstore.format.schema import COLUMN_TYPES, DEGREE_SECTIONS, TREE_SECTIONS, Schema
from kdstore.format.shape import GROUP
from kdstore.index.column_reader import read_rows
from kdstore.searchable import STEP_VALUES, Found, Listing, Searchable, Wanted
from kdstore.storage.container import Container
from kdstore.support.arrays import Array, Flags, Floats, Ints, read_only
from kdstore.support.forks import late_import
from kdstore.support.progress import Reporter
from kdstore.support.resources import require_memory

# About what readahead fetches around one query. A batch that would so cover the file gets it.
_READAHEAD_BYTES = 128 << 10


class Index(Searchable):
    def __init__(self, container: Container) -> None:
        self.container = container
        try:
            self.schema = schema = Schema.from_header(container.header)
        except ValueError as error:
            raise container.damaged(f"its header is malformed: {error}") from error
        self.geometry = geometry = schema.geometry.with_axes_from(schema.metadata)
        self.n, self.n_indexed, self.metadata = schema.n, schema.n_indexed, schema.metadata
        self.column_types = {x.name: x.type for x in schema.columns if x.type in COLUMN_TYPES}
        self.column_units = {x.name: x.unit for x in schema.columns if x.unit}
        self.shape = schema.shape
        self.latitude_axis = geometry.latitude_axis
        self.reader = self._reader(TREE_SECTIONS, geometry.dims)
        # Points and boxes in the caller's own coordinates.
        self.own_reader = self._reader(DEGREE_SECTIONS, 2) if geometry.spherical else self.reader
        # Not cached_property: before Python 3.12 it takes a lock, which a fork could find held.
        self._indices: Ints | None = None
        self._data: Floats | None = None

    def _reader(self, names: tuple[str, ...], dims: int) -> kernels.Reader:
        return kernels.Reader(
            self.container.blocks,
            *self.schema.kernel_arguments(dims),
            [self.container.unchecked(name) for name in names],
            self.n,
            self.geometry.periods,
            self.geometry.sphere_radius,
            self.schema.extreme,
        )

    def searching(self, queries: int, hits: int) -> AbstractContextManager[None]:
        hit_bytes = self.geometry.dims * 8 * GROUP  # each comes with its leaf's relatives
        return self.container.reading(queries * _READAHEAD_BYTES + hits * hit_bytes)

    def nearest(self, points: Floats | None, wanted: Wanted, found: Found, workers: int) -> None:
        """With no points, from each stored point, leaving itself out."""
        positions = None if found.points is None else np.full(found.rows.shape, -1)
        self.reader.nearest(points, *wanted, found.distances, found.rows, positions, workers)
        if found.points is not None and positions is not None:
            self.own_reader.points_at(positions, found.points)

    def within_radius(
        self,
        points: Floats | None,
        radii: Floats,
        p: float,
        hidden: Flags | None,
        out: Listing,
        workers: int,
    ) -> None:
        """With no points, finds pairs of stored points."""
        self.reader.within_radius(points, radii, p, hidden, *out, workers)

    def within_box(self, pieces: Floats, hidden: Flags | None, out: Listing, workers: int) -> None:
        boxes = pieces.reshape(len(pieces), -1)
        self.own_reader.within_box(
            boxes, pieces.shape[1], hidden, out.tally, out.rows, out.sort, workers
        )

    def extent(self) -> tuple[Floats, Floats]:
        return self.bounds(0, 0)

    def read_column(self, name: str, rows: Ints) -> tuple[Array, Flags]:
        number = [column.name for column in self.schema.columns].index(name)
        return read_rows(self.container, number, self.schema.columns[number], rows)

    def file_bytes(self) -> int:
        return len(self.container.bytes)

    def verify(self, reporter: Reporter) -> None:
        with late_import:
            from kdstore.index.verify import verify

        verify(self, reporter)

    def warm(self) -> None:
        self.container.verify()

    def rows(self, start: int, stop: int) -> Ints:
        """Row numbers of consecutive positions."""
        rows = self.container.read("rows", self.schema.row_dtype, start, stop)
        if len(rows) and rows.max() >= self.n:
            cause = f"the rows section holds row {rows.max()} of only {self.n}"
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

    @property
    def indices(self) -> Ints:
        if self._indices is None:
            self._indices = self._assemble_indices()
        return self._indices

    @property
    def data(self) -> Floats:
        if self._data is None:
            self._data = self._assemble_data()
        return self._data

    def _assemble_indices(self) -> Ints:
        require_memory(8 * self.shape.size, "tree.indices", "walk tree.root for part of them")
        indices = np.empty(self.shape.size, np.int64)
        with self.container.reading_all():
            for start, stop in self.steps():
                indices[start:stop] = self.rows(start, stop)
        return read_only(indices)

    def _assemble_data(self) -> Floats:
        n, m = self.n, self.geometry.m
        require_memory(8 * n * m, "tree.data", "query(..., return_points=True) reads single points")
        data = np.empty((n, m))
        for start in range(0, data.size, STEP_VALUES):
            data.reshape(-1)[start : start + STEP_VALUES] = np.nan
        with self.container.reading_all():
            for start, stop in self.steps():
                data[self.rows(start, stop)] = self.points_at(np.arange(start, stop))
        return read_only(data)
