"""KDTree: a file, a folder, a view or a tree in memory, with its views and changes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from kdstore.attributes import Attributes
from kdstore.index.snapshot import Snapshot
from kdstore.neighbourhood_queries import NeighbourhoodQueries
from kdstore.pair_queries import PairQueries
from kdstore.point_queries import PointQueries
from kdstore.results.node import InnerNode, LeafNode, Node
from kdstore.support.arrays import read_only
from kdstore.support.cleanup import releases_on_failure
from kdstore.support.forks import LateModule, late_import
from kdstore.support.paths import PathLike, absolute_path
from kdstore.table_queries import TableQueries

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from kdstore.arguments import conditions, scalars
    from kdstore.arguments.conditions import Condition
    from kdstore.arguments.scalars import Invalid
    from kdstore.building import in_memory, options
    from kdstore.format.geometry import Coords
    from kdstore.format.schema import Split
    from kdstore.index import remote
    from kdstore.ingest.source import TableSource
    from kdstore.remote.address import Address
    from kdstore.support.progress import Listener
else:  # a program that only queries loads none of these
    conditions, scalars = (LateModule(f"kdstore.arguments.{x}") for x in ("conditions", "scalars"))
    remote = LateModule("kdstore.index.remote")
    in_memory, options = (LateModule(f"kdstore.building.{x}") for x in ("in_memory", "options"))


class KDTree(PointQueries, TableQueries, PairQueries, NeighbourhoodQueries, Attributes):
    """An exact k-d tree, built in memory. `kdstore.build` and `kdstore.open` give one in a file.

    A tree never changes. Its answers name points by row, which is their place in `data`, from 0.

    `data`, `leafsize`, `boxsize`, `split`, `dtype`, `axes`, `coords`, `crs`, `invalid`, `columns`,
    `key`, `metadata` and `workers` are as for `kdstore.build`. scipy's `compact_nodes`, `copy_data`
    and `balanced_tree` are accepted and change nothing: the tree is always all three.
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

    def where(self, flags: Condition | ArrayLike) -> Self:
        """Return a view of the rows that pass a condition, or whose flag is True.

        The rows keep their numbers. Any other counts in `n` but not in `n_indexed`, is NaN in
        `data`, and is missing in every column. A view supports every search, but cannot be updated.
        Closing it leaves its tree open. `save` writes its rows alone, but `path`, `nbytes`,
        `sizes`, `n_deleted`, `segments`, `sources`, `verify`, `warm` and `is_stale` refer to the
        whole tree. Its tables list only the unordered categories that it has.

        A view of a condition is made at once, and has `latest()`. Its queries from points test the
        rows that they meet, and `take`, `find` and `columns` test just the rows asked for, up to
        32,768. Whatever concerns all its rows, such as `n_indexed`, `cluster` or `data`, tests them
        all, once.

        A view of flags takes a pass over all rows, and a few bytes for each. If it keeps up to an
        eighth of the points, it copies them, unless they need over 256 MiB. For flags that are used
        once, a query's `mask` is cheaper.

        Args:
            flags: A condition on single values; or for each row a boolean, or 0 or 1. Flags go by
                position, and a missing one is not True.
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

        It has no path and shares this tree's segments, so it costs about what the change does. It
        is never committed, and pickling it takes a rebuild. `append`, `columns`, `delete`,
        `upsert`, `set_columns`, `invalid`, `dtype` and `workers` are as for `kdstore.update`.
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
        """Return the tree now at `path`: this same object if it is unchanged, or has no path.

        It reads the first bytes of one file, so a service can call it for each request. The new
        tree keeps the segments that it shares with this one. For a URL it makes one request, which
        brings a folder's whole manifest, so to poll often, ask `is_stale()`.
        """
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
        """Write the index to one file, atomically, with the same row numbers.

        A tree in one file is copied and checked. A folder, a view or an updated tree is built anew,
        and has an identity of its own.

        Args:
            path: As for `kdstore.build`.
            compress: Whether to pack it. By default it stays as it is.
            memory: As for `kdstore.build`.
            progress: As for `kdstore.build`.
            workers: Threads; -1 is every usable CPU.

        Raises:
            ReplacedError: This would undo commits that the tree's own path has had since it was
                opened.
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
        """Check every byte, the tree's invariants and the columns' summaries.

        A FormatError says where it fails. For a URL it checks the server's files, not the cache.
        `progress` is as for `kdstore.build`.
        """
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

    def _as_source(self) -> TableSource:
        with late_import:
            from kdstore.index.tree_source import TreeSource

        return TreeSource(self._live().settled())


class ShardedTree(KDTree):
    """A folder, which gives the answers that one file of its points would. See `kdstore.open`.

    If its shards differ, `dtype` and `leafsize` are their largest, and `split` is the first's.
    """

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
