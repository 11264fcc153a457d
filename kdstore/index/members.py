"""The files that a version of an index lists, and what it has deleted from each.

Neither ever changes, so later versions share them, with all that has been read and checked.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kdstore._native import kernels
from kdstore.format.kinds import DELETIONS, MEMBER_FEATURES, WIDE_ROWS
from kdstore.format.manifest import Extent, FileEntry
from kdstore.format.schema import row_bytes_in
from kdstore.index.columns import StoredColumns
from kdstore.index.released import ColumnPart
from kdstore.index.row_finder import RowFinder
from kdstore.index.segment import Segment
from kdstore.storage.container import Container, MappedFile
from kdstore.support.arrays import Bytes, Flags, Ints
from kdstore.support.errors import FormatError, ReplacedError
from kdstore.support.forks import once

# A file in any of these states, or what opens a remote one.
Content: TypeAlias = MappedFile | Container | Bytes | Callable[[], Container]

_PIECE_PLACES = 1 << 16

# Looking so many up maps much of a list, which is then let go.
_MANY_PLACES = 256


class MemberFile:
    """A file that a version lists, which is read when it is first needed."""

    def __init__(self, entry: FileEntry, content: Content) -> None:
        self.entry, self._content = entry, content
        self._made: dict[str, Any] = {}
        self.is_in_memory = self.watch is None and not callable(content)

    @classmethod
    def of(cls, container: Container, name: str = "") -> "MemberFile":
        return cls(FileEntry(name, container.digest, len(container.bytes)), container)

    @classmethod
    def of_segment(cls, segment: Segment) -> "MemberFile":
        file = cls.of(segment.container)
        file._made["segment"] = segment
        return file

    @property
    def watch(self) -> kernels.Watch | None:
        content = self._made.get("container", self._content)
        return content.watch if isinstance(content, MappedFile | Container) else None

    @property
    def container(self) -> Container:
        return once(self._made, "container", self._read)

    @property
    def segment(self) -> Segment:
        return once(self._made, "segment", lambda: Segment(self.container))

    @property
    def columns(self) -> StoredColumns:
        """The columns that lie beside its points."""

        def opened() -> StoredColumns:
            segment = self.segment
            specs = segment.specs if segment.schema.has_leaf_columns else []
            return StoredColumns(self.container, specs, segment.slots, segment.shape.groups)

        return once(self._made, "columns", opened)

    @property
    def part(self) -> ColumnPart:
        return once(self._made, "part", lambda: ColumnPart(self.container))

    @property
    def row_finder(self) -> RowFinder:
        return once(self._made, "row_finder", lambda: RowFinder(self.segment))

    def _read(self) -> Container:
        content = self._content
        if isinstance(content, Container):
            return content
        try:
            if isinstance(content, MappedFile):
                container = content.read(MEMBER_FEATURES)
            elif callable(content):
                container = content()
            else:
                container = Container.in_memory(content, MEMBER_FEATURES)
            if container.digest != self.entry.digest:
                raise ReplacedError(f"{container.name} is not the file that the manifest lists")
        except FormatError:
            if self.watch:
                self.watch.fail_if_written()
            raise
        return container


class DeletedRun(NamedTuple):
    """A stretch of a list of deletions: some slots of one member, rising."""

    file: MemberFile
    start: int
    stop: int

    def between(self, slots: range) -> Ints:
        """Read those of its slots that lie in a range."""
        first, end = self._floors(np.array([slots.start, slots.stop]) - 1)[1] + 1
        found = self._read(self.start + first, self.start + max(first, end))
        return found[(found >= slots.start) & (found < slots.stop)]

    def below(self, slot: int) -> "DeletedRun":
        """Return the stretch of those of its slots that come before one."""
        return self._replace(stop=self.start + int(self._floors(np.array([slot - 1]))[1][0]) + 1)

    def pieces(self) -> Iterator[Ints]:
        for start in range(self.start, self.stop, _PIECE_PLACES):
            yield self._read(start, min(self.stop, start + _PIECE_PLACES))

    def _read(self, start: int, stop: int) -> Ints:
        container, width = self._checked()
        places = container.read("places", f"<u{width}", start, stop).astype(np.int64)
        container.release()
        return places

    def holds(self, places: Ints) -> Flags:
        return np.asarray(self._floors(places)[0] == places)

    def _floors(self, wanted: Ints) -> Ints:
        container, width = self._checked()
        places = container.unchecked("places")[self.start * width : self.stop * width]
        found = container.floors(places, width, wanted)
        if len(wanted) >= _MANY_PLACES:
            container.release()
        return found

    def _checked(self) -> tuple[Container, int]:
        container = self.file.container
        width = row_bytes_in(container.header)
        size = container.header.sections.get("places", [0, 0])
        if set(container.header.requires) - {WIDE_ROWS} != {DELETIONS} or (
            self.stop * width > size[1]
        ):
            raise container.damaged("it is not the list of deletions that the manifest describes")
        return container, width


class Member:
    """A shard or a released column part, as one version has it."""

    def __init__(
        self,
        file: MemberFile,
        extent: Extent,
        deleted: tuple[DeletedRun, ...] = (),
        dead_unplaced: int = 0,
    ) -> None:
        self.file, self.extent, self.deleted, self.dead_unplaced = (
            file,
            extent,
            deleted,
            dead_unplaced,
        )
        self.dead_slots = sum(x.stop - x.start for x in deleted)
        self.live_slots = extent.slots - self.dead_slots
        self.dead = self.dead_slots - dead_unplaced  # points
        self.live = extent.size - self.dead
        self._made: dict[str, Any] = {}

    @classmethod
    def of_shard(cls, file: MemberFile, layer: int) -> "Member":
        segment, size = file.segment, file.segment.shape.size
        extents = (segment.native.live_extent(searched) for searched in (True, False))
        box, own_box = (tuple(x.tolist()) if size else (0.0,) * len(x) for x in extents)
        firsts = [*segment.least_rows(0, range(1 << segment.shape.level_of(0))).tolist(), segment.n]
        firsts += segment.rows(size, min(size + 1, segment.slots)).tolist()  # the unplaced rise
        plain_bytes = sum(segment.schema._replace(packed_axes=None).section_sizes().values())
        plain_bytes += sum(spec.plain_bytes for spec in segment.specs)
        rows = min(firsts), segment.n
        return cls(file, Extent(size, rows, box, own_box, layer, segment.slots - size, plain_bytes))

    @property
    def live_bytes(self) -> float:
        """What its live rows would take unpacked."""
        return self.extent.plain_bytes * self.live_slots / max(1, self.extent.slots)

    def rewritten_as(self, new: "Member") -> "Member":
        """Give its deletions to a copy, which has the same slots or only those of the points."""
        if new.extent.slots >= self.extent.slots:
            return Member(new.file, new.extent, self.deleted, self.dead_unplaced)
        runs = (x.below(self.extent.size) for x in self.deleted)
        return Member(new.file, new.extent, tuple(x for x in runs if x.start < x.stop))

    def is_deleted(self, slots: Ints) -> Flags:
        lost = np.zeros(len(slots), bool)
        for stretch in self.deleted:
            lost |= stretch.holds(slots)
        return lost

    def live_flags(self, slots: range) -> Flags:
        live = np.ones(len(slots), bool)
        for stretch in self.deleted:
            live[stretch.between(slots) - slots.start] = False
        return live

    def live_tree(self) -> kernels.Segment:
        whole = self.file.segment.native
        if not self.deleted:
            return whole
        pieces = (piece for stretch in self.deleted for piece in stretch.pieces())
        return once(self._made, "live_tree", lambda: whole.without(pieces))
