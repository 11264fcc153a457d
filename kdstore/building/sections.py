"""The bytes of a file that has yet to be written: set aside, or still in another file."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kdstore._native import kernels
from kdstore.columns.stash import Room
from kdstore.storage.container import Container
from kdstore.storage.draft import Draft

_HUGE_PAGE_BYTES = 2 << 20


class Copied:
    """Bytes of another file's body, which are checked as they are copied."""

    def __init__(self, container: Container, start: int, size: int) -> None:
        self.container, self.start, self.size = container, start, size

    def __len__(self) -> int:
        return self.size


# A section is a list of these. A range lies in the room's shared scratch.
Chunk: TypeAlias = bytes | range | Copied
Chunks: TypeAlias = list[Chunk]


def size_of(chunks: Chunks) -> int:
    return sum(map(len, chunks))


class Packed(NamedTuple):
    """Arrays that lie end to end in one section, and what a header says of each."""

    chunks: Chunks
    arrays: dict[str, Any]


class Collector:
    """Takes a packer's arrays from it as they grow."""

    def __init__(self, packer: kernels.Packer, room: Room) -> None:
        self._packer, self._room = packer, room
        self._directories: dict[str, Chunks] = defaultdict(list)
        self._data: dict[str, Chunks] = defaultdict(list)

    def collect(self) -> None:
        for name, directory, data in self._packer.drain():
            if directory:
                self._directories[name].append(self._kept(directory))
            self._data[name].append(self._kept(data))

    def as_sections(self) -> dict[str, Chunks]:
        """Return each finished array as a section of its own."""
        self.collect()
        return {name: self._directories[name] + self._data[name] for name in self._packer.forms()}

    def as_one_section(self, after: Packed | None = None) -> Packed:
        """Join the finished arrays, after any others. A constant takes no bytes."""
        self.collect()
        packed = after or Packed([], {})
        end = size_of(packed.chunks)
        for name, (constant, width) in self._packer.forms().items():
            if constant is None:
                own = self._directories[name] + self._data[name]
                packed.arrays[name] = [end, size_of(own), width]
                packed.chunks.extend(own)
                end += size_of(own)
            elif constant:
                packed.arrays[name] = constant
        return packed

    def _kept(self, content: bytes) -> Chunk:
        return content if self._room.take(len(content)) else self._room.shared.store(content)


def write_sections(
    sections: Mapping[str, Chunks], draft: Draft, room: Room, step_bytes: int
) -> None:
    """Fill a draft, and let its pages go after every `step_bytes`."""
    if min(len(draft.bytes) // 8, step_bytes) >= _HUGE_PAGE_BYTES:  # or a few would be too much
        draft.prefer_huge_pages()
    written = 0
    for name, chunks in sections.items():
        section, settled, end = draft.section(name), 0, 0
        for chunk in chunks:
            for start in range(0, len(chunk), step_bytes):
                out = section[end : end + min(step_bytes, len(chunk) - start)]
                _copy(chunk, start, out, room)
                end, written = end + len(out), written + len(out)
                if written >= step_bytes:
                    draft.settle(name, settled, end)
                    draft.release()
                    settled, written = end, 0
            if isinstance(chunk, bytes):
                room.free_bytes += len(chunk)


def _copy(chunk: Chunk, start: int, out: Any, room: Room) -> None:
    if isinstance(chunk, bytes):
        out[:] = np.frombuffer(chunk, np.uint8, len(out), start)
    elif isinstance(chunk, range):
        out[:] = room.shared.load(chunk[start : start + len(out)])
    else:
        with chunk.container.reading_all():
            chunk.container.read_body(chunk.start + start, chunk.start + start + len(out), out)
        chunk.container.release()
