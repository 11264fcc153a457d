"""A file being written: writable sections, then checksums and the header."""

import errno
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from kdstore._native import kernels
from kdstore.storage.container import Container
from kdstore.storage.digest import content_digest
from kdstore.storage.header import BLOCK_BYTES, Head, Header
from kdstore.support import maps
from kdstore.support.arrays import Bytes


class Draft:
    def __init__(self, header: Header, target: kernels.Map | Bytes, workers: int) -> None:
        """Write into `target`, which must be zeroed and as long as the header says."""
        self.header = header
        self._map = target if isinstance(target, kernels.Map) else None
        self._workers = workers
        self.bytes: Bytes = target.array() if isinstance(target, kernels.Map) else target
        self.body = self.bytes[header.body_offset : header.table_offset]
        self._checksums = self.bytes[header.table_offset :].view("<u4")
        self._settled: list[tuple[int, int]] = []  # runs of blocks

    def section(self, name: str) -> Bytes:
        offset, size = self.header.sections[name]
        return self.body[offset : offset + size]

    def fill(self, sections: Mapping[str, Any]) -> None:
        for name, content in sections.items():
            self.section(name)[:] = np.frombuffer(content, np.uint8)

    def prefer_huge_pages(self) -> None:
        """Ask for huge pages, which stay cached and spare readers most address translation."""
        if self._map is not None:
            with suppress(OSError):  # not every system has them
                self._map.prefer_huge_pages()

    def settle(self, name: str, start: int, stop: int) -> None:
        """Checksum bytes that will not change again, while they are still in memory."""
        offset = self.header.sections[name][0]
        first, end = -(-(offset + start) // BLOCK_BYTES), (offset + stop) // BLOCK_BYTES
        if first < end:
            self._sum_blocks(first, end)
            self._settled.append((first, end))

    def release(self) -> None:
        """Hand the pages written so far to the system, so that they stop counting as ours."""
        if self._map is not None:
            if self._map.faulted():  # the rest would only fill memory
                raise OSError(errno.EIO, "a page of the new file could not be written")
            maps.drop_pages(self._map)

    def finish(self, step_bytes: int) -> Head:
        """Sum the remaining blocks, `step_bytes` at a time, and write the head."""
        step = max(1, step_bytes // BLOCK_BYTES)
        start = 0
        for stop, resume in [*sorted(self._settled), (self.header.blocks, 0)]:
            for block in range(start, stop, step):
                self._sum_blocks(block, min(stop, block + step))
                self.release()
            start = resume
        head = Head.of(self.header, content_digest(self.header, self._checksums, key=0))
        self._checksums ^= np.uint32(head.key)
        packed = head.prefix + head.header.packed
        self.bytes.data[: len(packed)] = packed
        return head

    def _sum_blocks(self, start: int, stop: int) -> None:
        blocks = self.body[start * BLOCK_BYTES : stop * BLOCK_BYTES]
        kernels.checksum_blocks(blocks, self._checksums[start:stop], self._workers)


class Sketch(Draft):
    """A draft that only its writer will read, and that so needs no checksums."""

    def settle(self, name: str, start: int, stop: int) -> None:
        pass

    def opened(self) -> Container:
        self.release()
        return _OpenSketch(self)


class _OpenSketch(Container):
    is_summed = False

    def __init__(self, sketch: Sketch) -> None:
        super().__init__(sketch.bytes[:], Head.of(sketch.header, bytes(32)))
        self._sketch = sketch

    def release(self) -> None:
        self._sketch.release()


class Blueprint(NamedTuple):
    """A file that is ready to be written anywhere."""

    header: Header
    fill: Callable[[Draft], None]
    points: int = 0  # for progress

    @classmethod
    def of_sections(cls, header: Header, sections: Mapping[str, Any]) -> "Blueprint":
        return cls(header, lambda draft: draft.fill(sections))
