"""The files that a version of an index lists, and what it has deleted from each.

Neither ever changes, so later versions share them, with all that has been read and checked.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kdstore._native import kernels
from kdstore.format.columns import WIDE_FEATURE, row_bytes_in
from kdstore.format.kinds import DELETIONS_FEATURE, MEMBER_FEATURES
from kdstore.format.manifest import Extent, FileEntry
from kdstore.index.columns import ColumnPart
from kdstore.index.row_order import RowFinder
from kdstore.index.segment import Segment
from kdstore.storage.container import Container, MappedFile
from kdstore.support.arrays import Bytes, Flags, Ints
from kdstore.support.errors import FormatError, ReplacedError
from kdstore.support.forks import once

_PIECE_PLACES = 1 << 16

# Looking so many up maps much of a list, which is then let go.
_MANY_PLACES = 256


class MemberFile:
    """A file that a version lists, which is read when it is first needed."""

    def __init__(self, entry: FileEntry, content: MappedFile | Container | Bytes) -> None:
        self.entry, self._content = entry, content
        self.watch = None if isinstance(content, np.ndarray) else content.watch
        self._made: dict[str, Any] = {}

    @classmethod
    def of(cls, container: Container, name: str = "") -> "MemberFile":
        return cls(FileEntry(name, container.digest, len(container.bytes)), container)

    @classmethod
    def of_segment(cls, segment: Segment) -> "MemberFile":
        file = cls.of(segment.container)
        file._made["segment"] = segment
        return file

    @property
    def container(self) -> Container:
        return once(self._made, "container", self._read)

    @property
    def segment(self) -> Segment:
        return once(self._made, "segment", lambda: Segment(self.container))

    @property
    def columns(self) -> ColumnPart:
        return once(self._made, "columns", lambda: ColumnPart(self.container))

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
    """A stretch of a list of deletions: rising positions of a shard, or slots of a column part."""

    file: MemberFile
    start: int
    stop: int

    def places(self) -> Ints:
        return self._read(self.start, self.stop)

    def pieces(self) -> Iterator[Ints]:
        for start in range(self.start, self.stop, _PIECE_PLACES):
            yield self._read(start, min(self.stop, start + _PIECE_PLACES))

    def _read(self, start: int, stop: int) -> Ints:
        container, width = self._checked()
        places = container.read("places", f"<u{width}", start, stop).astype(np.int64)
        container.release()
        return places

    def holds(self, places: Ints) -> Flags:
        container, keys, width = self.unchecked()
        found = container.floors(keys, width, places)[0]
        if len(places) >= _MANY_PLACES:
            container.release()
        return np.asarray(found == places)

    def unchecked(self) -> tuple[Container, Bytes, int]:
        """Return, for the kernels, its container, the bytes of its places and the width of each."""
        container, width = self._checked()
        places = container.unchecked("places")[self.start * width : self.stop * width]
        return container, places, width

    def _checked(self) -> tuple[Container, int]:
        container = self.file.container
        width = row_bytes_in(container.header)
        size = container.header.sections.get("places", [0, 0])
        if set(container.header.requires) - {WIDE_FEATURE} != {DELETIONS_FEATURE} or (
            self.stop * width > size[1]
        ):
            raise container.damaged("it is not the list of deletions that the manifest describes")
        return container, width


class Member:
    """A shard or a column part, as one version has it."""

    def __init__(
        self, file: MemberFile, extent: Extent, deleted: tuple[DeletedRun, ...] = ()
    ) -> None:
        self.file, self.extent, self.deleted = file, extent, deleted
        self.dead = sum(x.stop - x.start for x in deleted)
        self.live = extent.size - self.dead
        self._made: dict[str, Any] = {}

    @classmethod
    def of_shard(cls, file: MemberFile, layer: int) -> "Member":
        segment = file.segment
        boxes = [tuple(segment.native.live_extent(x).tolist()) for x in (True, False)]
        first_row = int(segment.least_rows(0, range(1 << segment.shape.level_of(0))).min())
        return cls(
            file, Extent(segment.shape.size, (first_row, segment.n), boxes[0], boxes[1], layer)
        )

    @classmethod
    def of_part(cls, file: MemberFile, first_row: int) -> "Member":
        part = file.columns
        return cls(file, Extent(part.layout.slots, (first_row, first_row + part.n)))

    @property
    def live_bytes(self) -> float:
        return self.file.entry.file_bytes * self.live / max(1, self.extent.size)

    def is_deleted(self, places: Ints) -> Flags:
        lost = np.zeros(len(places), bool)
        for stretch in self.deleted:
            lost |= stretch.holds(places)
        return lost

    def live_slots(self) -> kernels.Slots:
        slots = self.file.columns.slots
        for container, places, width in map(DeletedRun.unchecked, self.deleted):
            slots = slots.without(container.blocks, places, width)
        return slots

    def live_tree(self) -> kernels.Segment:
        whole = self.file.segment.native
        if not self.deleted:
            return whole
        pieces = (piece for stretch in self.deleted for piece in stretch.pieces())
        return once(self._made, "live_tree", lambda: whole.without(pieces))
