"""What a tree tells about itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from kdstore.handle import Handle, attribute
from kdstore.results.node import Node
from kdstore.support.arrays import DType, Floats, Ints, read_only
from kdstore.support.forks import LateModule, late_import

if TYPE_CHECKING:
    from kdstore.format.geometry import Coords
    from kdstore.format.schema import Split
    from kdstore.format.sources import SourceFile
    from kdstore.index.segment import Segment
    from kdstore.results import column
    from kdstore.results.column import Column
    from kdstore.results.segments import SegmentInfo
else:
    column = LateModule("kdstore.results.column")


class Attributes(Handle):
    @property
    def n(self) -> int:
        """The number of rows, with those skipped, deleted or outside a view."""
        return self._live().n

    @attribute
    def n_indexed(self) -> int:
        """The number of points that a query can find."""
        return self._live().live_count()

    @attribute
    def n_deleted(self) -> int:
        """How many points have been deleted since it was built."""
        return self._live().contents.summary.history.deleted

    @attribute
    def segments(self) -> list[SegmentInfo]:
        """The trees that it is made of.

        Each has `n_indexed`, `n_deleted` (which still take space), `mins`, `maxes`,
        `sample(count)`, and the `name` of its file, which is None unless it has one of its own in a
        folder.
        """
        with late_import:
            from kdstore.results.segments import SegmentInfo

        shards = self._live().contents.shards
        return [SegmentInfo(self._live, i) for i, shard in enumerate(shards) if shard.live]

    @attribute
    def sources(self) -> list[SourceFile]:
        """The files of `kdstore.read` that still have rows here, in row order.

        Each has a `name`, its `rows` as a range, and `n_indexed`. A relative path is named as it
        was given, and an absolute one by its last part, with "#2" and so on if another has that
        name. Standard input is not listed.
        """
        return self._live().contents.sources.listed()

    @property
    def m(self) -> int:
        """The number of coordinates that a point has."""
        return self._live().geometry.m

    @attribute
    def nbytes(self) -> int:
        """The bytes of the file, or of all a folder's files."""
        return self._live().file_bytes()

    @attribute
    def sizes(self) -> dict[str, int]:
        """`nbytes` by part: "tree", "coordinates", "rows", "columns", "deletions" and "other".

        The last is mostly headers, checksums and padding.
        """
        with late_import:
            from kdstore.index.sizes import part_sizes

        return part_sizes(self._live())

    @attribute
    def coords(self) -> Coords:
        """The kind of coordinates: "cartesian", "latlon", "lonlat" or "radec"."""
        return cast("Coords", self._live().geometry.coords)

    @attribute
    def axes(self) -> tuple[str, ...] | None:
        """The names of the coordinates."""
        return self._live().geometry.axes

    @attribute
    def unit(self) -> str | None:
        """The coordinates' unit: "deg" on a sphere, and otherwise the one that they came with."""
        return self._live().geometry.coordinate_unit

    @attribute
    def crs(self) -> str | None:
        """The coordinate reference system that the points came with, as WKT."""
        return self._live().geometry.crs

    @property
    def boxsize(self) -> Floats | None:
        """The period of each axis, in the coordinates' unit; 0 for one that is open."""
        boxsize = self._live().geometry.boxsize
        return None if boxsize is None else read_only(np.array(boxsize))

    @property
    def mins(self) -> Floats:
        """The least coordinate on each axis; on a sphere, in degrees."""
        return read_only(self._live().extent()[0])

    @property
    def maxes(self) -> Floats:
        """The greatest coordinate on each axis; on a sphere, in degrees."""
        return read_only(self._live().extent()[1])

    @attribute
    def columns(self) -> Mapping[str, Column]:
        """The stored values of each row, by name."""
        return column.Columns(self._opened)

    @attribute
    def key(self) -> str | None:
        """The name of the column whose values are unique, which `find` and `upsert` go by."""
        return self._live().contents.key

    @attribute
    def metadata(self) -> dict[str, Any]:
        """A copy of the mapping that was stored with it."""
        with late_import:
            import copy

        return copy.deepcopy(self._live().contents.summary.metadata)

    @property
    def leafsize(self) -> int:
        """The most points in a leaf."""
        return self._live().style.leafsize

    @attribute
    def split(self) -> Split:
        """The rule by which each node chose its axis: "variance" or "cycle"."""
        return cast("Split", self._live().style.split)

    @attribute
    def compress(self) -> bool:
        """Whether its values are packed, and its points too where that pays."""
        return self._live().style.compress

    @attribute
    def dtype(self) -> DType:
        """The storage type of the coordinates."""
        return np.dtype(self._live().style.dtype)

    @property
    def data(self) -> Floats:
        """The points as read-only float64 in row order, assembled on first use.

        On a sphere they are in degrees. A row that has no point here is NaN.
        """
        return self._live().data()

    @property
    def indices(self) -> Ints:
        """Row numbers in leaf order."""
        self._one_tree()
        return self._live().indices()

    @attribute
    def root(self) -> Node:
        """The top node.

        Like `indices`, `tree` and `size`, it needs one whole tree. On a folder, a view or an
        updated tree they raise AttributeError: `save` it, and open that.
        """
        return Node._at(self._one_tree, 0, 0)

    @property
    def tree(self) -> Node:
        """scipy's name for `root`."""
        return Node._at(self._one_tree, 0, 0)

    @property
    def size(self) -> int:
        """The number of nodes that a walk from `root` meets."""
        segment = self._one_tree()
        size, leaves = segment.shape.size, segment.shape.leaves
        # In the last level that splits, only nodes with more than `leafsize` points do.
        spill = size - leaves // 2 * segment.schema.style.leafsize
        return 2 * min(leaves, leaves // 2 + max(spill, 1)) - 1

    def _one_tree(self) -> Segment:
        snapshot = self._live()
        if not snapshot.is_one_tree:
            kind = "a folder" if snapshot.is_folder else "an updated tree"
            raise AttributeError(
                f"{'a view' if snapshot.whole else kind} has no root, tree, size or indices, "
                "which need one whole tree: save(path) writes one"
            )
        return snapshot.only_segment
