"""A finished file, mapped or in memory, whose sections are checked as they are read."""

import errno
import mmap
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from kdstore._native import kernels
from kdstore.arrays import Array, Bytes, Ints, read_only
from kdstore.errors import FormatError, ReplacedError
from kdstore.storage.header import PREFIX_BYTES, Header, content_digest, damaged, unpack_head

# Below this size, readahead fetches little more than scattered reads would.
_SMALL_FILE_BYTES = 1 << 20


class Container:
    """There is no close: the map goes when the last call or array that uses it does."""

    def __init__(
        self,
        source: mmap.mmap | Bytes,
        path: str | None,
        features: Collection[str],
        known_head: tuple[Header, bytes] | None = None,
    ) -> None:
        """`known_head` saves decoding the header and digest that this process has just written."""
        self.path = path
        self.name = "the index" if path is None else repr(path)
        self.map = source if isinstance(source, mmap.mmap) else None
        self.bytes: Bytes = read_only(np.frombuffer(source, np.uint8))
        self._size = len(self.bytes)
        self._advised = self.map is not None and self._size > _SMALL_FILE_BYTES
        self._bulk_readers: list[None] = []
        if self.map is not None and self._advised:
            self.map.madvise(mmap.MADV_RANDOM)  # before the header is read
        self._prefix = self.bytes[:PREFIX_BYTES].tobytes()
        self.header, self.digest = known_head or unpack_head(self.bytes.data, self.name, features)
        self._body = self.bytes[self.header.body_offset : self.header.table_offset]
        self._checksums = self.bytes[self.header.table_offset :].view("<u4")
        self.blocks = self._unchecked_blocks()
        self.blocks.set_scattered(self._advised)

    @classmethod
    def open(cls, path: str, features: Collection[str], known_as: str | None = None) -> "Container":
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if stat.S_ISDIR(status.st_mode):
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
            if not stat.S_ISREG(status.st_mode):
                raise FormatError(f"{path!r} is not a kdstore index: it is not a regular file")
            if not status.st_size:
                return cls(np.empty(0, np.uint8), path, features)
            source = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        finally:
            os.close(descriptor)
        return cls(source, known_as or path, features)

    def ensure_unchanged(self) -> None:
        """Size first: touching a page that was truncated away would kill the process."""
        source = self.map
        if source is not None and (
            source.size() != self._size or source[:PREFIX_BYTES] != self._prefix
        ):
            raise ReplacedError(
                f"{self.name} was overwritten in place after it was opened; open it again. "
                "To update an index under live readers, rename the new file over it"
            )

    def damaged(self, cause: str) -> FormatError:
        return damaged(self.name, cause)

    def unchecked(self, section: str) -> Bytes:
        """For kernels, which check each block themselves."""
        offset, size = self.header.sections[section]
        return self._body[offset : offset + size]

    def check(self, section: str, starts: Ints, stops: Ints) -> None:
        offset = self.header.sections[section][0]
        self.blocks.check(starts + offset, stops + offset)

    def read(self, section: str, dtype: str, start: int = 0, stop: int | None = None) -> Array:
        """A checked view of consecutive items."""
        items = self.unchecked(section).view(dtype)[start:stop]
        first = np.array([start * items.itemsize], np.int64)
        with self.reading(self._size if items.nbytes > _SMALL_FILE_BYTES else 0):
            self.check(section, first, first + items.nbytes)
        return items

    def gather(self, section: str, dtype: str, indices: Ints) -> Array:
        """A checked copy of scattered items."""
        items = self.unchecked(section).view(dtype)
        starts = indices * items.itemsize
        with self.reading(len(indices) << 15):
            self.check(section, starts, starts + items.itemsize)
        gathered: Array = items[indices]
        return gathered

    @contextmanager
    def reading(self, expected_bytes: int) -> Iterator[None]:
        """Turn readahead on for work that will touch much of the file."""
        if not self._advised or expected_bytes < self._size:
            yield
            return
        self._bulk_readers.append(None)
        try:
            self._set_readahead(True)
            yield
        finally:
            self._bulk_readers.pop()
            if not self._bulk_readers:
                self._set_readahead(False)

    def reading_all(self) -> AbstractContextManager[None]:
        return self.reading(self._size)

    def check_all(self, *, afresh: bool) -> None:
        blocks = self._unchecked_blocks() if afresh else self.blocks
        with self.reading_all():
            blocks.check(np.array([0], np.int64), np.array([len(self._body)], np.int64))

    def verify(self) -> None:
        """Check every byte of the file, including those that were found intact before."""
        header, _ = unpack_head(self.bytes.data, self.name, self.header.requires)
        head_bytes = PREFIX_BYTES + len(header.packed)
        stray = np.flatnonzero(self.bytes[head_bytes : header.body_offset])
        if len(stray):
            raise self.damaged(f"byte {head_bytes + stray[0]}, after the header, is not zero")
        self.check_all(afresh=True)
        if content_digest(header, self._checksums.data) != self.digest:
            raise self.damaged("its header and checksums do not match its digest")

    def _unchecked_blocks(self) -> kernels.Body:
        return kernels.Body(self._body, self._checksums, self.name, self.header.body_offset)

    def _set_readahead(self, on: bool) -> None:
        assert self.map is not None
        self.map.madvise(mmap.MADV_NORMAL if on else mmap.MADV_RANDOM)
        self.blocks.set_scattered(not on)
