"""KDTree: every query, on a file, a folder, a view or a tree in memory."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from kdstore.format.sources import SourceFile
from kdstore.handle import Handle, attribute
from kdstore.index.segment import Segment
from kdstore.index.snapshot import Snapshot
from kdstore.inputs.arguments import PathLike, absolute_path, choice, row_flags, worker_count
from kdstore.inputs.points import check_comparable
from kdstore.search import matching, pairs
from kdstore.search.column import Column, Columns
from kdstore.search.hits import DEFAULT_PIECE_HITS, Hits, radius_pieces
from kdstore.search.node import InnerNode, LeafNode, Node
from kdstore.search.segments import SegmentInfo
from kdstore.search.table import Table
from kdstore.support.arrays import DType, Floats, Ints, read_only
from kdstore.support.forks import late_import
from kdstore.support.progress import Listener, Reporter

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

Piece = TypeVar("Piece")


class KDTree(Handle):
    """An exact k-d tree, built in memory. `kdstore.build` and `kdstore.open` give one in a file.

    The options are those of `kdstore.build`. scipy's `compact_nodes`, `copy_data` and
    `balanced_tree` are accepted and change nothing: the tree is always all three.
    """

    node = Node
    innernode = InnerNode
    leafnode = LeafNode

    def __init__(
        self,
        data: Any,
        leafsize: int | None = None,
        compact_nodes: bool = True,
        copy_data: bool = False,
        balanced_tree: bool = True,
        boxsize: ArrayLike | None = None,
        *,
        split: str = "variance",
        dtype: DTypeLike | None = None,
        axes: Sequence[str] | None = None,
        coords: str | None = None,
        invalid: str = "raise",
        columns: Any = None,
        metadata: Mapping[str, Any] | None = None,
        workers: int = 1,
    ) -> None:
        with late_import:
            from kdstore.building.memory import snapshot_in_memory
            from kdstore.building.options import Options

        options = Options.checked(
            leafsize, split, dtype, axes, coords, boxsize, invalid, columns, metadata, workers
        )
        self._snapshot = snapshot_in_memory(data, options)

    def query(
        self,
        x: ArrayLike,
        k: Any = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: float = math.inf,
        workers: int = 1,
        *,
        mask: ArrayLike | None = None,
        return_points: bool = False,
    ) -> tuple[Any, ...]:
        """`(distances, rows)` of the `k` nearest neighbours, nearest first and then by row.

        `k` is a count or a list of ranks from 1. A missing neighbour is `(inf, n)`. With `eps`,
        each distance is at most `1 + eps` times the true one. `distance_upper_bound` is strict.
        True in `mask` hides a row. `return_points` adds the neighbours' coordinates.
        """
        engine = (self._snapshot or self._reopen()).engine  # a call less than _opened
        return engine.nearest(x, k, eps, p, distance_upper_bound, workers, mask, return_points)

    def query_self(
        self,
        k: Any = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: float = math.inf,
        workers: int = 1,
        *,
        mask: ArrayLike | None = None,
        return_points: bool = False,
    ) -> tuple[Any, ...]:
        """As `query` for every stored row, leaving the row itself out."""
        engine = self._opened().engine
        return engine.nearest_to_own(k, eps, p, distance_upper_bound, workers, mask, return_points)

    def query_radius(
        self,
        x: ArrayLike,
        r: ArrayLike,
        *,
        sort: bool = False,
        p: float = 2,
        mask: ArrayLike | None = None,
        workers: int = 1,
        return_points: bool = False,
    ) -> Hits:
        """The rows at distance `r` or less; with `sort`, nearest first and then by row."""
        engine = self._opened().engine
        return Hits(*engine.hits_in_balls(x, r, p, mask, workers, sort, return_points))

    def iter_radius(
        self,
        x: ArrayLike,
        r: ArrayLike,
        *,
        sort: bool = False,
        p: float = 2,
        mask: ArrayLike | None = None,
        workers: int = 1,
        return_points: bool = False,
        max_hits: int = DEFAULT_PIECE_HITS,
    ) -> Iterator[tuple[slice, Hits]]:
        """As `query_radius`, in pieces of at most `max_hits`, or of one query that has more."""
        options = p, mask, workers, bool(sort), bool(return_points), max_hits
        return self._while_live(radius_pieces(self._live(), x, r, *options))

    def _while_live(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        self._live()
        for piece in pieces:
            yield piece
            self._live()

    def count_radius(
        self,
        x: ArrayLike,
        r: ArrayLike,
        *,
        p: float = 2,
        mask: ArrayLike | None = None,
        workers: int = 1,
    ) -> Any:
        """How many rows lie at distance `r` or less."""
        return self._opened().engine.count_in_balls(x, r, p, mask, workers)

    def query_box(
        self,
        lo: ArrayLike,
        hi: ArrayLike,
        *,
        sort: bool = False,
        mask: ArrayLike | None = None,
        workers: int = 1,
        return_points: bool = False,
    ) -> Hits:
        """The rows from `lo` to `hi` inclusive. On a circular axis, `lo > hi` wraps round."""
        engine = self._opened().engine
        return Hits(*engine.hits_in_boxes(lo, hi, mask, workers, sort, return_points))

    def count_box(
        self, lo: ArrayLike, hi: ArrayLike, *, mask: ArrayLike | None = None, workers: int = 1
    ) -> Any:
        """How many rows lie from `lo` to `hi` inclusive."""
        return self._opened().engine.count_in_boxes(lo, hi, mask, workers)

    def query_ball_point(
        self,
        x: ArrayLike,
        r: ArrayLike,
        p: float = 2.0,
        eps: float = 0,
        workers: int = 1,
        return_sorted: bool | None = None,
        return_length: bool = False,
        *,
        mask: ArrayLike | None = None,
    ) -> Any:
        """As scipy: a list of the rows within `r`, or an object array of such lists."""
        engine = self._opened().engine
        return engine.lists_in_balls(x, r, p, eps, workers, return_sorted, return_length, mask)

    def query_ball_tree(
        self, other: KDTree, r: float, p: float = 2.0, eps: float = 0, *, workers: int = 1
    ) -> list[list[int]]:
        """As scipy: for each row here, a list of the rows of `other` within `r`."""
        ours, theirs = self._paired_with(other)
        return ours.engine.lists_by_row(theirs.engine, r, p, eps, workers)

    def query_pairs(
        self,
        r: float,
        p: float = 2.0,
        eps: float = 0,
        output_type: str = "set",
        *,
        mask: ArrayLike | None = None,
        workers: int = 1,
    ) -> Any:
        """As scipy: the pairs of rows `(i, j)`, with `i < j`, that lie within `r`."""
        as_set = choice(output_type, "output_type", ("set", "ndarray")) == "set"
        return self._opened().engine.pairs_within(r, p, eps, as_set, mask, workers)

    def count_neighbors(
        self,
        other: KDTree,
        r: ArrayLike,
        p: float = 2.0,
        weights: Any = None,
        cumulative: bool = True,
        *,
        workers: int = 1,
    ) -> Any:
        """As scipy: the number, or total weight, of pairs within each radius."""
        return pairs.count_pairs(*self._paired_with(other), r, p, weights, cumulative, workers)

    def sparse_distance_matrix(
        self,
        other: KDTree,
        max_distance: float,
        p: float = 2.0,
        output_type: str = "dok_matrix",
        *,
        workers: int = 1,
    ) -> Any:
        """As scipy: the distances of at most `max_distance` from rows here to rows of `other`."""
        both = self._paired_with(other)
        return pairs.sparse_distances(*both, max_distance, p, output_type, workers)

    def _paired_with(self, other: object) -> tuple[Snapshot, Snapshot]:
        if not isinstance(other, KDTree):
            kind = f"{type(other).__module__}.{type(other).__name__}"
            raise TypeError(f"other must be a kdstore.KDTree, not {kind}")
        ours, theirs = self._opened(), other._opened()
        if ours.geometry != theirs.geometry:
            check_comparable(ours.geometry, theirs.geometry)
        return ours, theirs

    def take(self, rows: Any) -> Table:
        """The coordinates and columns of some rows. Row `n`, and a deleted one, is all missing."""
        return matching.take(self._opened(), rows)

    def match(
        self,
        data: Any,
        k: int | None = 1,
        *,
        radius: Any = None,
        how: str = "inner",
        axes: Sequence[str] | None = None,
        p: float = 2,
        workers: int = 1,
        invalid: str = "raise",
        coordinates: bool = True,
    ) -> Table:
        """A line for each query and neighbour, by query and then nearest first.

        Its columns are `query`, `index` and `distance`; the neighbour's coordinates and columns;
        and the query's own columns, prefixed with `query_` on a clash.

        Args:
            data: Points, a frame, chunks of either, or files from `kdstore.read`.
            k: How many neighbours; None for all within `radius`.
            radius: The greatest distance, inclusive.
            how: "left" keeps a line for a query that has no neighbour.
            axes: Which of a frame's columns are the coordinates. By default, found by name.
            invalid: "skip" lets a query without coordinates match nothing, instead of raising.
            coordinates: False leaves the neighbours' out.
        """
        match = matching.Match(self._opened(), k, radius, how, p, workers, coordinates)
        return match.whole(data, axes, invalid)

    def iter_match(
        self,
        data: Any,
        k: int | None = 1,
        *,
        radius: Any = None,
        how: str = "inner",
        axes: Sequence[str] | None = None,
        p: float = 2,
        workers: int = 1,
        invalid: str = "raise",
        coordinates: bool = True,
        max_lines: int = matching.DEFAULT_PIECE_LINES,
    ) -> Iterator[Table]:
        """As `match`, in pieces of about `max_lines`, or of one query that has more."""
        match = matching.Match(self._live(), k, radius, how, p, workers, coordinates)
        return self._while_live(match.pieces(data, axes, invalid, max_lines))

    def where(self, flags: ArrayLike) -> Self:
        """A tree of the rows whose flag is True, under the same row numbers.

        Flags go by position, and a missing one is not True.
        """
        snapshot = self._live()
        given, _ = row_flags(flags, "flags", "True keeps a row", snapshot.n)
        kept = np.packbits(given, bitorder="little")
        view = self.__copy__()
        view._kept = read_only(kept if snapshot.kept is None else kept & snapshot.kept)
        view._adopt(snapshot.whole or snapshot)
        return view

    def updated(
        self,
        append: Any = None,
        columns: Any = None,
        delete: ArrayLike | None = None,
        *,
        invalid: str = "raise",
        dtype: DTypeLike | None = None,
        workers: int = 1,
    ) -> KDTree:
        """As `kdstore.update`, in memory alone: a new tree with no path, sharing these segments."""
        with late_import:
            from kdstore.building.changes import Change, updated

        self._require_whole("updated()")
        change = Change.checked(append, columns, delete, invalid, dtype, workers)
        tree = KDTree._of(updated(self._live(), change), None)
        if (source := self._source())[0]:
            tree._base = source
        return tree

    def latest(self) -> KDTree:
        """What the path holds now: this same object if nothing has changed, or if it has none."""
        self._require_whole("latest()")
        held = self._snapshot
        if self._path is None:
            return self
        found = Snapshot.latest_at(self._path, held)
        if held is None and found.digest == self._digest:
            held = self._adopt(found)
        return self if found is held else tree_at(self._path, found)

    def save(
        self,
        path: PathLike,
        *,
        memory: str | float | None = None,
        progress: Listener = False,
        workers: int = -1,
    ) -> None:
        """Write the index to one file, atomically.

        A folder, a view or an updated tree is built anew, with these options of `kdstore.build`.
        """
        with late_import:
            from kdstore.building.saving import save

        snapshot, name, (source, digest) = self._live(), absolute_path(path), self._source()
        is_back = source is not None and os.path.realpath(source) == os.path.realpath(name)
        copied = digest if is_back else None
        saved = save(snapshot, name, copied, memory, progress, worker_count(workers))
        if is_back:
            self._base = source, saved

    def verify(self, *, progress: Listener = False) -> None:
        """Check every byte and the tree's invariants. A FormatError says where it fails."""
        with late_import:
            from kdstore.index.verify import verify

        snapshot = self._live()
        with closing(Reporter(progress)) as reporter:
            verify(snapshot, reporter)

    def warm(self) -> None:
        """Load and check every file now, so that no query waits for the disk."""
        snapshot = self._live()
        for container in snapshot.containers():
            container.verify()
        for shard in snapshot.contents.shards:
            snapshot.contents.live_tree(shard)

    @property
    def n(self) -> int:
        """The number of rows, with those skipped, deleted or outside a view."""
        return self._live().n

    @attribute
    def n_indexed(self) -> int:
        return self._live().engine.live_count

    @attribute
    def n_deleted(self) -> int:
        """How many points have been deleted since it was built."""
        return self._live().contents.summary.history.deleted

    @attribute
    def segments(self) -> list[SegmentInfo]:
        shards = self._live().contents.shards
        return [SegmentInfo(self._live, i) for i, shard in enumerate(shards) if shard.live]

    @attribute
    def sources(self) -> list[SourceFile]:
        """The files of `kdstore.read` that still have rows here, in row order."""
        return self._live().contents.sources.listed()

    @property
    def m(self) -> int:
        return self._live().geometry.m

    @attribute
    def nbytes(self) -> int:
        """The size of the file, or of all a folder's files."""
        return self._live().file_bytes()

    @attribute
    def coords(self) -> str:
        return self._live().geometry.coords

    @attribute
    def axes(self) -> tuple[str, ...] | None:
        """The names of the coordinates."""
        return self._live().geometry.axes

    @attribute
    def unit(self) -> str | None:
        """That of the coordinates: "deg" on a sphere, and otherwise the one that they came with."""
        return self._live().geometry.coordinate_unit

    @attribute
    def crs(self) -> str | None:
        """The coordinate reference system that the points came with, as WKT."""
        return self._live().geometry.crs

    @property
    def boxsize(self) -> Floats | None:
        boxsize = self._live().geometry.boxsize
        return None if boxsize is None else read_only(np.array(boxsize))

    @property
    def mins(self) -> Floats:
        return read_only(self._live().extent()[0])

    @property
    def maxes(self) -> Floats:
        return read_only(self._live().extent()[1])

    @attribute
    def columns(self) -> Mapping[str, Column]:
        return Columns(self._opened)

    @attribute
    def metadata(self) -> dict[str, Any]:
        return copy.deepcopy(self._live().contents.summary.metadata)

    @property
    def leafsize(self) -> int:
        return self._live().contents.style.leafsize

    @attribute
    def split(self) -> str:
        return self._live().contents.style.split

    @attribute
    def dtype(self) -> DType:
        """The storage type of the coordinates."""
        return np.dtype(self._live().contents.style.dtype)

    @property
    def data(self) -> Floats:
        """The points as float64 in the caller's row order, assembled on first use."""
        return self._live().data()

    @property
    def indices(self) -> Ints:
        """Row numbers in leaf order."""
        self._one_tree()
        return self._live().indices()

    @attribute
    def root(self) -> Node:
        return Node._at(self._one_tree, 0, 0)

    @property
    def tree(self) -> Node:
        return Node._at(self._one_tree, 0, 0)

    @property
    def size(self) -> int:
        """The number of nodes that a walk from `root` meets."""
        segment = self._one_tree()
        size, leaves = segment.shape.size, segment.shape.leaves
        # In the last level that splits, only nodes with more than `leafsize` points do.
        spill = size - leaves // 2 * segment.schema.leafsize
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


class ShardedTree(KDTree):
    """A folder, which gives the answers that one file of its points would. See `kdstore.open`."""

    def __init__(self, *arguments: object, **options: object) -> None:
        raise TypeError("a ShardedTree comes from kdstore.open, kdstore.build or a ShardWriter")

    @property
    def shards(self) -> list[str]:
        """The names of the folder's files of points. Each is an ordinary index, which still has
        the points that the folder has deleted. The manifest itself holds the smallest segments."""
        return [x.name for x in self.segments if x.name]


def tree_at(path: str, snapshot: Snapshot) -> KDTree:
    return (ShardedTree if snapshot.is_folder else KDTree)._of(snapshot, path)
