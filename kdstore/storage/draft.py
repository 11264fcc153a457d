"""A file being written: writable sections, then checksums and the header."""

import mmap

import numpy as np

from kdstore._native import kernels
from kdstore.arrays import Bytes
from kdstore.storage.header import BLOCK_BYTES, Header, content_digest, pack_head


def allocate(size: int) -> Bytes:
    """Zeroed memory aligned as a mapped file is."""
    spare = np.zeros(size + BLOCK_BYTES, np.uint8)
    start = -spare.ctypes.data % BLOCK_BYTES
    return spare[start : start + size]


class Draft:
    def __init__(self, header: Header, target: mmap.mmap | Bytes, workers: int) -> None:
        """`target` is zeroed, and as long as the header says."""
        self._header = header
        self._map = target if isinstance(target, mmap.mmap) else None
        self._workers = workers
        self.bytes: Bytes = np.frombuffer(target, np.uint8)
        self._body = self.bytes[header.body_offset : header.table_offset]
        self._checksums = self.bytes[header.table_offset :].view("<u4")
        self._summed = np.zeros(header.blocks, bool)

    def section(self, name: str) -> Bytes:
        offset, size = self._header.sections[name]
        return self._body[offset : offset + size]

    def settle(self, name: str, start: int, stop: int) -> None:
        """Checksum bytes that will not change again, while they are still in memory."""
        offset = self._header.sections[name][0]
        self._sum_blocks(-(-(offset + start) // BLOCK_BYTES), (offset + stop) // BLOCK_BYTES)

    def release(self) -> None:
        """Hand the pages written so far to the system, so that they stop counting as ours."""
        if self._map is not None:
            self._map.madvise(mmap.MADV_DONTNEED)

    def finish(self, step_bytes: int) -> None:
        """Sum the remaining blocks, holding about `step_bytes` at a time, and write the header."""
        step = max(1, step_bytes // BLOCK_BYTES)
        edges = np.flatnonzero(np.diff(self._summed, prepend=True, append=True))
        for start, stop in edges.reshape(-1, 2).tolist():
            for block in range(start, stop, step):
                self._sum_blocks(block, min(stop, block + step))
                self.release()
        head = pack_head(self._header, content_digest(self._header, self._checksums.data))
        self.bytes[: len(head)] = np.frombuffer(head, np.uint8)

    def _sum_blocks(self, start: int, stop: int) -> None:
        if start < stop:
            blocks = self._body[start * BLOCK_BYTES : stop * BLOCK_BYTES]
            kernels.checksum_blocks(blocks, self._checksums[start:stop], self._workers)
            self._summed[start:stop] = True
