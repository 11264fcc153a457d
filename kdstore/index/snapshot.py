"""A tree as an unchanging list of segments. A file, a folder and a view are each one of these."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from kdstore._native import kernels
from kdstore.format.geometry import Geometry
from kdstore.index.heads import holds, is_manifest, open_head
from kdstore.index.segment import Segment
from kdstore.storage.container import Container
from kdstore.support.arrays import STEP_VALUES, Bytes, Floats, Ints, read_only
from kdstore.support.errors import FormatError, ReplacedError
from kdstore.support.forks import LateModule, late_import

if TYPE_CHECKING:
    from kdstore.arguments.conditions import Condition
    from kdstore.format.schema import Style
    from kdstore.index import contents as described
    from kdstore.index import folder
    from kdstore.index.by_row import ByRow
    from kdstore.index.contents import Contents, Listed
    from kdstore.ingest import gate
    from kdstore.support import resources
else:  # a query of one file needs none of these
    described, folder = LateModule("kdstore.index.contents"), LateModule("kdstore.index.folder")
    gate, resources = LateModule("kdstore.ingest.gate"), LateModule("kdstore.support.resources")


class LateGate:
    """A proxy for `ingest`'s `Gate`, which is not loaded while all arguments are plain."""

    __slots__ = ("_gate", "_geometry", "_n")

    def __init__(self, geometry: Geometry, n: int) -> None:
        self._geometry, self._n = geometry, n
        self._gate: gate.Gate | None = None

    def __getattr__(self, name: str) -> Any:
        self._gate = self._gate or gate.Gate(self._geometry, self._n)
        return getattr(self._gate, name)


class Snapshot:
    # For a view: what it is a view of, and a bit for each row that it keeps.
    whole: Snapshot | None = None
    kept: Bytes | None = None
    condition: Condition | None = None  # that a view's rows pass
    known_style: Style | None = None  # of a small tree, whose contents would take a second build
    has_own_places = True  # or its engine searches a copy, in which the rows lie elsewhere

    # Not cached_property: before Python 3.12 it takes a lock, which a fork could find held.
    cached_contents: Contents | None = None
    cached_watches: list[kernels.Watch] | None = None
    cached_by_row: ByRow | None = None
    cached_placed: kernels.Engine | None = None
    cached_indices: Ints | None = None
    cached_data: Floats | None = None

    def __init__(
        self,
        engine: kernels.Engine,
        geometry: Geometry,
        n: int,
        describe: Callable[[], Contents],  # not until it is needed: a query needs only the engine
        file: Container | None = None,  # the one at its path: the index, or a manifest
        is_listed: bool = False,  # as for a folder or an updated tree, however few its segments
    ) -> None:
        self.engine, self.geometry, self.n, self.describe = engine, geometry, n, describe
        self.file, self.is_listed = file, is_listed
        self.is_remote = file is not None and file.origin is not None
        self.searcher = engine  # for queries from points and boxes

    def settled(self) -> Snapshot:
        """Return the same rows, with any condition worked out for them all."""
        return self

    def unconditioned(self) -> Snapshot:
        """Return the rows that its condition, if it has one, is tested on."""
        return self

    def live_count(self) -> int:
        return self.engine.live_count

    def placed_engine(self) -> kernels.Engine:
        """Return an engine that finds its rows where they are stored, beside their values."""
        if self.has_own_places:
            return self.engine
        if self.cached_placed is None:
            assert self.whole is not None
            assert self.kept is not None
            self.cached_placed = self.whole.engine.with_only(self.kept)
        return self.cached_placed

    def narrowed(self, engine: kernels.Engine, kept: Bytes) -> Snapshot:
        """Return a view, given an engine that finds only the rows that it keeps."""
        view = Snapshot(
            engine, self.geometry, self.n, lambda: self.contents, self.file, self.is_listed
        )
        view.whole, view.kept = self, kept
        return view

    @classmethod
    def open(cls, path: str, earlier: Snapshot | None = None) -> Snapshot:
        """Open a file or folder, sharing any segments of an `earlier` version that it lists."""
        head = open_head(path)
        is_of_use = earlier is not None and earlier.is_listed and not earlier.is_spoiled()
        shared = earlier.contents if earlier and is_of_use else None
        while is_manifest(head):
            try:
                return cls.of_contents(folder.read_local_folder(head, shared), head)
            except FileNotFoundError as error:
                # A writer removes the old members only once the new manifest is in place.
                before, head = head, open_head(path)
                if head.digest == before.digest:
                    raise FormatError(
                        f"{path!r} is incomplete: {error.filename!r} is missing"
                    ) from None
        return cls.of_file(head)

    @classmethod
    def latest_at(cls, path: str, held: Snapshot | None) -> Snapshot:
        """Return the version at the path, which is `held` itself if nothing has changed."""
        if held and not held.is_spoiled() and holds(path, held.digest, held.file):
            return held
        return cls.open(path, held)

    @classmethod
    def of_file(cls, container: Container) -> Snapshot:
        segment = Segment(container)
        geometry, n = segment.geometry, segment.n
        engine = kernels.Engine.of_one_segment(
            LateGate(geometry, n), container.name, geometry.kernel_arguments(), n, segment.native
        )
        file = container if container.path else None
        return cls(engine, geometry, n, lambda: described.Contents.of_segment(segment), file)

    @classmethod
    def of_contents(cls, contents: Contents, manifest: Container | None) -> Snapshot:
        geometry, n, shards = contents.summary.geometry, contents.summary.n, contents.shards
        engine = kernels.Engine.of_segments(
            LateGate(geometry, n),
            contents.name,
            geometry.kernel_arguments(),
            n,
            np.array([x.live for x in shards], np.int64),
            np.array([x.extent.box for x in shards], np.float64),
            np.array([x.extent.own_box for x in shards], np.float64),
            lambda number: contents.live_tree(shards[number]),
        )
        return cls(engine, geometry, n, lambda: contents, manifest, is_listed=True)

    @property
    def contents(self) -> Contents:
        if self.cached_contents is None:
            self.cached_contents = self.describe()
        return self.cached_contents

    @property
    def style(self) -> Style:
        return self.known_style or self.contents.style

    @property
    def is_one_tree(self) -> bool:
        return not self.is_listed and self.whole is None

    @property
    def is_folder(self) -> bool:
        return self.is_listed and self.file is not None

    @property
    def only_segment(self) -> Segment:
        (shard,) = self.contents.shards
        return shard.file.segment

    @property
    def digest(self) -> bytes:
        """The digest of the whole index, even for a view."""
        if self.file or not self.is_listed:
            return (self.file or self.only_segment.container).digest
        with late_import:
            import hashlib

        header, sections = self.contents.to_manifest().pack(self.contents.sources.sections())
        return hashlib.sha256(b"".join([header.packed, *sections.values()])).digest()

    def containers(self) -> list[Container]:
        manifest = [self.file] if self.file and self.is_listed else []
        return manifest + [file.container for file in self.contents.files()]

    def is_spoiled(self) -> bool:
        """Return whether a file that has been read has since been overwritten in place."""
        try:
            if self.file:
                self.file.ensure_unchanged()
        except (ReplacedError, OSError):
            return True
        if self.cached_watches is None or self.is_remote:  # whose files are opened late
            files = self.contents.files() if self.is_listed else []
            self.cached_watches = [file.watch for file in files if file.watch]
        return kernels.any_spoiled(self.cached_watches)

    def file_bytes(self) -> int:
        """Return the size of all its files, counting embedded members within their manifest."""
        entries = [file.entry for file in self.contents.files()]
        if self.file:
            return len(self.file.bytes) + sum(x.file_bytes for x in entries if x.name)
        return sum(x.file_bytes for x in entries)

    def extent(self) -> Floats:
        """Return the lows and highs of the live points, which a shard's listed box may exceed."""
        shards = self.contents.shards if self.is_listed and self.whole is None else ()
        if not any(shard.dead for shard in shards):
            return self.engine.extent()
        live_tree = self.contents.live_tree
        own = [
            live_tree(x).live_extent(False) if x.dead else x.extent.own_box
            for x in shards
            if x.live
        ]
        if not own:
            return self.engine.extent()
        boxes = np.array(own).reshape(len(own), 2, -1)
        return np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)])

    def by_row(self) -> ByRow:
        if self.cached_by_row is None:
            self.cached_by_row = self.by_row_among(self.kept)
        return self.cached_by_row

    def by_row_among(self, kept: Bytes | None, listed: Listed | None = None) -> ByRow:
        """Return a reader of some rows. If they are `listed` too, nothing scans for them."""
        with late_import:
            from kdstore.index.by_row import ByRow
            from kdstore.index.categories import without_unused_categories

        contents = self.contents
        if kept is not None:  # a category would tell of a hidden row
            contents = without_unused_categories(contents, kept if listed is None else listed)
        by_row = ByRow(contents, kept, self.is_listed or self.file is not None)
        by_row.listed = listed
        return by_row

    def live_points(self) -> Iterator[tuple[Segment, Ints, Floats]]:
        return self.contents.live_points(self.contents.shards, kept=self.kept)

    def indices(self) -> Ints:
        if self.cached_indices is None:
            segment, end = self.only_segment, 0
            resources.require_memory(
                8 * segment.shape.size, "tree.indices", "walk tree.root for a part"
            )
            indices = np.empty(segment.shape.size, np.int64)
            for rows in segment.row_runs(stop=segment.shape.size):
                indices[end : (end := end + len(rows))] = rows
            self.cached_indices = read_only(indices)
        return self.cached_indices

    def data(self) -> Floats:
        if self.cached_data is None:
            n, m = self.n, self.geometry.m
            resources.require_memory(
                8 * n * m, "tree.data", "return_points=True reads single points"
            )
            data = np.empty((n, m))
            for start in range(0, data.size, STEP_VALUES):
                data.reshape(-1)[start : start + STEP_VALUES] = np.nan
            for _, rows, points in self.live_points():
                data[rows] = points
            self.cached_data = read_only(data)
        return self.cached_data
