"""A tree as an unchanging list of segments. A file, a folder and a view are each one of these."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.format.geometry import Geometry
from kdstore.format.manifest import MANIFEST_FEATURE
from kdstore.format.schema import SPLIT_RULES, default_leafsize
from kdstore.index.columns import StoredColumns
from kdstore.index.folder import Folder, open_head
from kdstore.index.segment import Segment
from kdstore.inputs.gate import Gate
from kdstore.storage.container import Container
from kdstore.support.arrays import (
    STEP_VALUES,
    Array,
    Bytes,
    Flags,
    Floats,
    Ints,
    offsets_of,
    read_only,
)
from kdstore.support.errors import FormatError, ReplacedError
from kdstore.support.resources import require_memory


@dataclass(eq=False, slots=True)
class Snapshot:
    engine: kernels.Engine
    segments: Sequence[Segment]  # those that the engine searches, in its order
    geometry: Geometry
    n: int
    columns: StoredColumns
    metadata: dict[str, Any]
    file: Container | None = None  # the one at its path: the index, or a manifest
    folder: Folder | None = None

    # For a view: what it is a view of, and a bit for each row that it keeps.
    whole: "Snapshot | None" = None
    kept: Bytes | None = None

    # Not cached_property: before Python 3.12 it takes a lock, which a fork could find held.
    cached_indices: Ints | None = None
    cached_data: Floats | None = None

    @classmethod
    def open(cls, path: str) -> "Snapshot":
        head = open_head(path)
        while MANIFEST_FEATURE in head.header.requires:
            try:
                return cls.of_folder(head)
            except FileNotFoundError as error:
                # A rebuild removes the old members only once the new manifest is in place.
                earlier, head = head, open_head(path)
                if head.digest == earlier.digest:
                    raise FormatError(
                        f"{path!r} is incomplete: {error.filename!r} is missing"
                    ) from None
        return cls.of_file(head)

    @classmethod
    def of_file(cls, container: Container) -> "Snapshot":
        segment = Segment(container)
        geometry, n = segment.geometry, segment.n
        engine = kernels.Engine.of_one_segment(
            Gate(geometry, n), container.name, geometry.kernel_arguments(), n, segment.native
        )
        columns, file = StoredColumns.of(segment), container if container.path else None
        return cls(engine, [segment], geometry, n, columns, segment.schema.metadata, file)

    @classmethod
    def of_folder(cls, head: Container) -> "Snapshot":
        folder = Folder(head)
        manifest, shards = folder.manifest, folder.shards
        geometry, n = manifest.geometry, manifest.n
        engine = kernels.Engine.of_files(
            Gate(geometry, n),
            head.name,
            geometry.kernel_arguments(),
            n,
            np.array([x.size for x in manifest.shards], np.int64),
            np.array([x.box for x in manifest.shards], np.float64),
            np.array([x.own_box for x in manifest.shards], np.float64),
            lambda number: shards[number].native,
        )
        first_rows = offsets_of(np.array([x.size for x in manifest.column_parts], np.int64))[:-1]
        columns = StoredColumns(
            manifest.column_types, manifest.column_units, folder.column_parts, first_rows
        )
        return cls(engine, shards, geometry, n, columns, manifest.metadata, head, folder)

    @property
    def stored_segments(self) -> Sequence[Segment]:
        return (self.whole or self).segments

    @property
    def head(self) -> Container:
        """What has the digest of the whole."""
        return self.file or self.stored_segments[0].container

    @property
    def dtype(self) -> str:
        """The narrowest type that holds every coordinate."""
        dtypes = {segment.schema.dtype for segment in self.stored_segments}
        return "float32" if dtypes == {"float32"} else "float64"

    @property
    def leafsize(self) -> int:
        sizes = (segment.schema.leafsize for segment in self.stored_segments)
        return max(sizes, default=default_leafsize(self.geometry.dims))

    @property
    def split(self) -> str:
        return next((segment.schema.split for segment in self.stored_segments), SPLIT_RULES[0])

    @property
    def is_one_tree(self) -> bool:
        return self.folder is None and self.whole is None

    def members(self) -> list[Segment]:
        """Of points and of columns."""
        return [*self.stored_segments, *(self.folder.column_parts if self.folder else ())]

    def is_spoiled(self) -> bool:
        """Whether a file that has been read has since been overwritten in place."""
        folder = self.folder
        members = [*folder.shards.made(), *folder.column_parts.made()] if folder else []
        try:
            for container in [self.file, *(x.container for x in members)] if self.file else ():
                container.ensure_unchanged()
        except (ReplacedError, OSError):
            return True
        return folder is not None and any(file.watch.has_failed() for file in folder.files)

    def file_bytes(self) -> int:
        manifest = self.folder and self.folder.manifest
        members = manifest.shards + manifest.column_parts if manifest else []
        return len(self.head.bytes) + sum(member.file_bytes for member in members)

    def read_column(self, name: str, rows: Ints) -> tuple[Array, Flags]:
        values, missing = self.columns.read(name, rows)
        if self.kept is not None:
            hidden = self.kept[rows >> 3] >> (rows & 7) & 1 == 0
            values[hidden], missing[hidden] = 0, True
        return values, missing

    def live_points(
        self, step_values: int = STEP_VALUES, kept: Bytes | None = None
    ) -> Iterator[tuple[Segment, Ints, Floats]]:
        """Runs of rows and their own coordinates, in leaf order."""
        for number, segment in enumerate(self.segments):
            with segment.container.reading_all():
                for start, stop in segment.steps(step_values):
                    yield segment, *self.engine.live_points(number, start, stop, kept)

    def indices(self) -> Ints:
        if self.cached_indices is None:
            (segment,), end = self.segments, 0
            require_memory(8 * segment.shape.size, "tree.indices", "walk tree.root for a part")
            indices = np.empty(segment.shape.size, np.int64)
            for rows in segment.row_runs():
                indices[end : (end := end + len(rows))] = rows
            self.cached_indices = read_only(indices)
        return self.cached_indices

    def data(self) -> Floats:
        if self.cached_data is None:
            n, m = self.n, self.geometry.m
            require_memory(8 * n * m, "tree.data", "return_points=True reads single points")
            data = np.empty((n, m))
            for start in range(0, data.size, STEP_VALUES):
                data.reshape(-1)[start : start + STEP_VALUES] = np.nan
            for _, rows, points in self.live_points():
                data[rows] = points
            self.cached_data = read_only(data)
        return self.cached_data
