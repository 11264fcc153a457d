"""KDTree: a file, a folder, a view or a tree in memory, with its tables, changes and attributes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, Literal, Self, SupportsIndex, TypeAlias, cast, overload

import numpy as np

from kdstore.handle import attribute
from kdstore.index.snapshot import Snapshot
from kdstore.neighbourhood_queries import NeighbourhoodQueries
from kdstore.pair_queries import PairQueries
from kdstore.point_queries import PointQueries
from kdstore.results.node import InnerNode, LeafNode, Node
from kdstore.support.arrays import DEFAULT_PIECE_LINES, DType, Floats, Ints, read_only
from kdstore.support.cleanup import releases_on_failure
from kdstore.support.forks import LateModule, late_import
from kdstore.support.paths import PathLike, absolute_path

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from kdstore.arguments import conditions, scalars
    from kdstore.arguments.conditions import Condition
    from kdstore.arguments.scalars import How, Invalid
    from kdstore.building import in_memory, options
    from kdstore.format.geometry import Coords
    from kdstore.format.schema import Split
    from kdstore.format.sources import SourceFile
    from kdstore.index import keys as keyed
    from kdstore.index import remote
    from kdstore.index.segment import Segment
    from kdstore.ingest.source import TableSource
    from kdstore.remote.address import Address
    from kdstore.results import column, lines, matching
    from kdstore.results.column import Column
    from kdstore.results.segments import SegmentInfo
    from kdstore.results.table import Table
    from kdstore.support.progress import Listener
else:  # a program that only queries loads none of these
    conditions, scalars = (LateModule(f"kdstore.arguments.{x}") for x in ("conditions", "scalars"))
    keyed, remote = LateModule("kdstore.index.keys"), LateModule("kdstore.index.remote")
    in_memory, options = (LateModule(f"kdstore.building.{x}") for x in ("in_memory", "options"))
    column, lines, matching = (
        LateModule(f"kdstore.results.{x}") for x in ("column", "lines", "matching")
    )


class KDTree(PointQueries, PairQueries, NeighbourhoodQueries):
    """An exact k-d tree, built in memory. `kdstore.build` and `kdstore.open` give one in a file.

    The options are those of `kdstore.build`. scipy's `compact_nodes`, `copy_data` and
    `balanced_tree` are accepted and change nothing: the tree is always all three.
    """

    node: TypeAlias = Node
    innernode: TypeAlias = InnerNode
    leafnode: TypeAlias = LeafNode

    def __init__(
        self,
        data: Any,
        leafsize: int | None = None,
        compact_nodes: bool = True,
        copy_data: bool = False,
        balanced_tree: bool = True,
        boxsize: ArrayLike | None = None,
        *,
        split: Split = "variance",
        dtype: DTypeLike | None = None,
        axes: Sequence[str] | None = None,
        coords: Coords | None = None,
        crs: Any = None,
        invalid: Invalid = "raise",
        columns: Any = None,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        workers: int = 1,
    ) -> None:
        checked = options.Options.checked(
            leafsize=leafsize,
            split=split,
            dtype=dtype,
            axes=axes,
            coords=coords,
            crs=crs,
            boxsize=boxsize,
            invalid=invalid,
            columns=columns,
            key=key,
            metadata=metadata,
            workers=workers,
        )
        self._snapshot = in_memory.snapshot_in_memory(data, checked)

    def take(self, rows: Any, *, columns: Sequence[str] | None = None) -> Table:
        """Return a table of some rows' coordinates and columns, whose units its `units` gives.

        Row `n`, and a deleted one, is all missing. `columns` names the only stored ones to read.
        """
        return lines.take(self._opened(), rows, columns)

    @overload
    def find(self, keys: int | np.integer[Any] | str | bytes) -> np.intp: ...
    @overload
    def find(self, keys: Iterable[Any]) -> Ints: ...
    def find(self, keys: Any) -> Any:
        """Return the row that has each key, in the shape of `keys`; `n` for one that is absent."""
        return keyed.find(self._opened(), keys)

    def match(
        self,
        data: Any,
        k: SupportsIndex | None = 1,
        *,
        radius: ArrayLike | str | None = None,
        how: How = "inner",
        axes: Sequence[str] | None = None,
        p: float = 2,
        workers: int = 1,
        invalid: Invalid = "raise",
        coordinates: bool = True,
        columns: Sequence[str] | None = None,
        where: Condition | None = None,
        unique: bool = False,
    ) -> Table:
        """Return a table with a line for each query and neighbour, by query and then by distance.

        Its columns are `query`, `index` and `distance`; the neighbour's coordinates and columns;
        and the query's own columns, prefixed with `query_` on a clash.

        Args:
            data: Points, a frame, chunks of either, or files from `kdstore.read`.
            k: How many neighbours; None for all within `radius`.
            radius: The greatest distance, inclusive. Like `distance`, it is in the coordinates'
                unit; on the Earth in metres, and on the sky in degrees. It may be an array with
                one for each query, or the name of a column of theirs.
            how: "left" keeps a line for a query that has no neighbour.
            axes: Which of a frame's columns are the coordinates. By default, found by name.
            invalid: "skip" lets a query without coordinates match nothing, instead of raising.
            coordinates: False leaves the neighbours' out.
            columns: The only stored columns to read. By default it is all of them.
            where: A condition that the neighbours must pass. It may name a column of the queries,
                as in `col("band") == query_col("band")`.
            unique: Put no query and no row on two lines. Of all pairs within `radius`, nearest
                first, each is kept whose query and row are both still free.
        """
        match = matching.Match(
            self._opened(), k, radius, how, p, workers, coordinates, columns, where, unique
        )
        return match.whole(data, axes, invalid)

    def iter_match(
        self,
        data: Any,
        k: SupportsIndex | None = 1,
        *,
        radius: ArrayLike | str | None = None,
        how: How = "inner",
        axes: Sequence[str] | None = None,
        p: float = 2,
        workers: int = 1,
        invalid: Invalid = "raise",
        coordinates: bool = True,
        columns: Sequence[str] | None = None,
        where: Condition | None = None,
        unique: Literal[False] = False,
        max_lines: int = DEFAULT_PIECE_LINES,
    ) -> Iterator[Table]:
        """Yield `match`'s table in pieces of about `max_lines`, or of one query that has more."""
        if unique:
            raise ValueError("unique needs all the queries at once, so only match takes it")
        match = matching.Match(
            self._live(), k, radius, how, p, workers, coordinates, columns, where
        )
        return self._while_live(match.pieces(data, axes, invalid, max_lines))

    def where(self, flags: Condition | ArrayLike) -> Self:
        """Return a view of the rows that pass a condition, or whose flag is True.

        The rows keep their numbers. Flags go by position, and a missing one is not True. A view of
        a condition is made at once, whatever the tree's size, and has `latest()`.
        """
        snapshot, view = self._live(), self.__copy__()
        if conditions.is_expression(flags):
            own = conditions.condition_in(flags, "where")
            view._condition = own if self._condition is None else self._condition & own
            view._snapshot = view._under_condition(snapshot.unconditioned())
            return view
        given, _ = scalars.row_flags(flags, "flags", "True keeps a row", snapshot.n)
        kept = np.packbits(given, bitorder="little")
        view._kept = read_only(kept if self._kept is None else kept & self._kept)
        view._adopt(snapshot.whole or snapshot)
        return view

    @releases_on_failure
    def updated(
        self,
        append: Any = None,
        columns: Any = None,
        delete: ArrayLike | Iterable[ArrayLike] | Condition | None = None,
        *,
        upsert: Any = None,
        set_columns: Any = None,
        invalid: Invalid = "raise",
        dtype: DTypeLike | None = None,
        workers: int = 1,
    ) -> KDTree:
        """Return a new tree in memory, changed as by `kdstore.update`.

        It has no path, and shares this tree's segments.
        """
        with late_import:
            from kdstore.changes.change import Change, updated

        self._require_whole("updated()")
        change = Change.checked(
            append=append,
            upsert=upsert,
            delete=delete,
            set_columns=set_columns,
            columns=columns,
            invalid=invalid,
            dtype=dtype,
            workers=workers,
        )
        tree = KDTree._of(updated(self._live(), change), None)
        if (source := self._source())[0]:
            tree._base = source
        return tree

    def latest(self) -> KDTree:
        """Return the tree now at `path`: this same object if it is unchanged, or has no path."""
        self._require_whole("latest()", allows_condition=True)
        if self._path is None:
            return self
        held = self._snapshot and self._snapshot.unconditioned()
        address = self._address
        found = remote.latest_at(address, held) if address else Snapshot.latest_at(self._path, held)
        if held is None and found.digest == self._digest:
            held = self._adopt(found).unconditioned()
        if found is held:
            return self
        tree = tree_at(self._path, found, address)
        return tree if self._condition is None else tree.where(self._condition)

    @releases_on_failure
    def save(
        self,
        path: PathLike,
        *,
        compress: bool | None = None,
        memory: str | float | None = None,
        progress: Listener = False,
        workers: int = -1,
    ) -> None:
        """Write the index to one file, atomically.

        A folder, a view or an updated tree is built anew, with these options of `kdstore.build`.
        So is a tree that is given another `compress` than its own.
        """
        with late_import:
            from kdstore.building.saving import save
            from kdstore.building.workspace import Workspace

        snapshot, name, (source, digest) = self._live(), absolute_path(path), self._source()
        is_back = source is not None and os.path.realpath(source) == os.path.realpath(name)
        copied = digest if is_back else None
        saved = save(
            snapshot,
            name,
            copied,
            None if compress is None else scalars.flag(compress, "compress"),
            Workspace.of(memory, scalars.worker_count(workers), progress),
        )
        if is_back:
            self._base = source, saved

    def verify(self, *, progress: Listener = False) -> None:
        """Check every byte and the tree's invariants. A FormatError says where it fails."""
        with late_import:
            from kdstore.index.verify import verify
            from kdstore.support.progress import Reporter

        snapshot = self._live()
        with closing(Reporter(progress)) as reporter:
            if snapshot.is_remote:
                remote.download(snapshot, reporter, again=True)
            verify(snapshot, reporter)

    def warm(self, *, progress: Listener = False) -> None:
        """Load and check every file now, so that no query waits for the disk or the network.

        `progress` is as for `build`, and follows the download of an index that has a URL.
        """
        with late_import:
            from kdstore.support.progress import Reporter

        snapshot = self._live()
        with closing(Reporter(progress)) as reporter:
            if snapshot.is_remote:
                remote.download(snapshot, reporter)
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
        """The number of points that a query can find."""
        return self._live().live_count()

    @attribute
    def n_deleted(self) -> int:
        """How many points have been deleted since it was built."""
        return self._live().contents.summary.history.deleted

    @attribute
    def segments(self) -> list[SegmentInfo]:
        """The trees that it is made of."""
        with late_import:
            from kdstore.results.segments import SegmentInfo

        shards = self._live().contents.shards
        return [SegmentInfo(self._live, i) for i, shard in enumerate(shards) if shard.live]

    @attribute
    def sources(self) -> list[SourceFile]:
        """The files of `kdstore.read` that still have rows here, in row order."""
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
        """`nbytes` by part: "tree", "coordinates", "rows", "columns", "deletions" and "other"."""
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
        """The points as float64 in row order, assembled on first use; on a sphere, in degrees."""
        return self._live().data()

    @property
    def indices(self) -> Ints:
        """Row numbers in leaf order."""
        self._one_tree()
        return self._live().indices()

    @attribute
    def root(self) -> Node:
        """The top node."""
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

    def _as_source(self) -> TableSource:
        with late_import:
            from kdstore.index.tree_source import TreeSource

        return TreeSource(self._live().settled())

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
        """The names of the folder's files of points.

        Each is an ordinary index, which still has the points that the folder has deleted. The
        manifest itself holds the smallest segments.
        """
        return [x.file.entry.name for x in self._live().contents.shards if x.file.entry.name]


def tree_at(path: str, snapshot: Snapshot, address: Address | None = None) -> KDTree:
    return (ShardedTree if snapshot.is_folder else KDTree)._of(snapshot, path, address)
