"""A finished file, mapped or in memory, whose sections are checked as they are read.

The file may change at any moment, so its sections reach Python only as copies. The kernels make
those, and look at the file afterwards.
"""

import errno
import os
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

import numpy as np

from kdstore._native import kernels
from kdstore.storage.header import BLOCK_BYTES, PREFIX_BYTES, Head, damaged, digest_in, read_head
from kdstore.support import maps
from kdstore.support.arrays import Array, Bytes, Ints, read_only
from kdstore.support.cleanup import Result, with_descriptor
from kdstore.support.errors import FormatError
from kdstore.support.forks import late_import

# A read of more is worth readahead, whatever the size of the file.
_LONG_READ_BYTES = 1 << 20

# About what readahead fetches around one item of a column.
_AROUND_ITEM_BYTES = 32 << 10

IN_MEMORY = "the index"


def allocate(size: int) -> Bytes:
    """Return zeroed memory, aligned as a mapped file is."""
    spare = np.zeros(size + BLOCK_BYTES, np.uint8)
    start = -spare.__array_interface__["data"][0] % BLOCK_BYTES  # quicker than .ctypes
    return spare[start : start + size]


class MappedFile(NamedTuple):
    """A file that is mapped but not yet read. It needs neither a descriptor nor its name."""

    path: str
    pages: kernels.Map
    watch: kernels.Watch
    origin: kernels.Origin | None = None  # of a copy, whose blocks are fetched as they are needed

    @classmethod
    def open(cls, path: str, known_as: str | None = None) -> "MappedFile":
        shown = known_as or path

        def mapped(descriptor: int, size: int) -> MappedFile:
            if not size:
                raise FormatError(f"{shown!r} is not a kdstore index: it is empty")
            pages = maps.map_file(descriptor, size, shown, writable=False)
            watch = kernels.Watch(pages, descriptor, os.fsencode(shown), repr(shown))
            return cls(shown, pages, watch)

        return _with_regular_file(path, mapped)

    def read(self, features: Collection[str]) -> "Container":
        content = self.pages.array()

        def read_start(size: int) -> bytes:
            # The watch keeps the prefix that it first saw, and raises if a page has faulted.
            self.watch.start(PREFIX_BYTES)
            rest = content[PREFIX_BYTES:size].tobytes()
            return self.watch.start(PREFIX_BYTES) + rest

        head = read_head(read_start, len(content), repr(self.path), features)
        return Container(content, head, self)


class Container:
    """A file's checked sections. It has no `close`: the map goes with its last user."""

    is_summed = True

    def __init__(self, content: Bytes, head: Head, file: MappedFile | None = None) -> None:
        self._file, self.path = file, file and file.path
        self.name = IN_MEMORY if file is None else repr(file.path)
        self.head, self.header, self.digest = head, head.header, head.digest
        self.bytes: Bytes = read_only(content)
        self._body = self.bytes[self.header.body_offset : self.header.table_offset]
        self._checksums = self.bytes[self.header.table_offset :].view("<u4")
        self.watch, self.origin = file and file.watch, file and file.origin
        self.blocks = kernels.Body(
            self._body,
            self._checksums if self.is_summed else None,
            head.key,
            self.name,
            self.header.body_offset,
            self.watch,
            self.origin,
        )
        self.ensure_unchanged = self.blocks.ensure_unchanged

    @classmethod
    def in_memory(cls, content: Bytes, features: Collection[str]) -> "Container":
        head = read_head(lambda size: content[:size].tobytes(), len(content), IN_MEMORY, features)
        return cls(content, head)

    @classmethod
    def open(cls, path: str, features: Collection[str], known_as: str | None = None) -> "Container":
        return MappedFile.open(path, known_as).read(features)

    def damaged(self, cause: str) -> FormatError:
        """Return an error for damage, or raise ReplacedError if the file has been overwritten."""
        self.ensure_unchanged()
        return damaged(self.name, cause)

    def unchecked(self, section: str) -> Bytes:
        """Return a section's bytes for the kernels, which check each block themselves."""
        offset, size = self.header.sections[section]
        return self._body[offset : offset + size]

    def join(self, section: str, starts: Ints, stops: Ints) -> Bytes:
        """Read runs of a section's bytes into one array."""
        offset = self.header.sections[section][0]
        joined = np.empty(int((stops - starts).sum()), np.uint8)
        self.blocks.read(starts + offset, stops + offset, joined)
        return joined

    def read(self, section: str, dtype: str, start: int = 0, stop: int | None = None) -> Array:
        """Read consecutive items of a section."""
        size = np.dtype(dtype).itemsize
        items = range(self.header.sections[section][1] // size)[start:stop]
        first = np.array([items.start * size], np.int64)
        with self.reading(len(self.bytes) if len(items) * size > _LONG_READ_BYTES else 0):
            return self.join(section, first, first + len(items) * size).view(dtype)

    def gather(self, section: str, dtype: str, indices: Ints) -> Array:
        """Read the items of a section at some indices."""
        size = np.dtype(dtype).itemsize
        starts = indices * size + self.header.sections[section][0]
        items = np.empty(len(indices), dtype)
        with self.reading(len(indices) * _AROUND_ITEM_BYTES):
            self.blocks.read(starts, starts + size, items.view(np.uint8))
        return items

    def floors(self, keys: Bytes, width: int, wanted: Ints) -> Ints:
        """Search sorted integers from `unchecked` for the greatest not above each wanted one.

        The result's two rows are those and their places, or -1 for none.
        """
        found = np.empty((2, len(wanted)), np.int64)
        with self.reading(len(wanted) * _AROUND_ITEM_BYTES):
            self.blocks.floors(keys, width, wanted, found)
        return found

    def read_body(self, start: int, stop: int, out: Bytes | None) -> None:
        """Check a run of the body, and copy it if there is an `out`."""
        self.blocks.read(np.array([start], np.int64), np.array([stop], np.int64), out)

    @contextmanager
    def reading(self, expected_bytes: int) -> Iterator[None]:
        """Turn readahead on for work that will touch much of the file."""
        if expected_bytes < len(self.bytes):
            yield
            return
        self.blocks.begin_bulk()
        try:
            yield
        finally:
            self.blocks.end_bulk()

    def reading_all(self) -> AbstractContextManager[None]:
        return self.reading(len(self.bytes))

    def verify(self) -> None:
        """Check every byte. If that fails, nothing found intact before is trusted any more."""
        with self.reading_all():
            self.verify_head()
            self.read_body(0, len(self._body), None)

    def verify_head(self) -> None:
        """Check all but the body, whose blocks are checked afresh when they are next read."""
        with late_import:
            from kdstore.storage.digest import content_digest

        self.ensure_unchanged()
        self.blocks.forget()
        if self.origin:  # a copy has only the checksums of the blocks that it has fetched
            self.read_body(0, len(self._body), None)
        head = self.bytes[: self.header.body_offset].copy()
        expected = (self.head.prefix + self.header.packed).ljust(len(head), b"\0")
        changed = np.flatnonzero(head != np.frombuffer(expected, np.uint8))
        if len(changed):
            padding = changed[0] >= PREFIX_BYTES + len(self.header.packed)
            place = "after the header, is not zero" if padding else "in the header, has changed"
            raise self.damaged(f"byte {changed[0]}, {place}")
        if content_digest(self.header, self._checksums, self.head.key) != self.digest:
            raise self.damaged("its header and checksums do not match its digest")

    def release(self) -> None:
        """Hand the pages read so far to the system, so that they stop counting as ours."""
        if self._file:
            maps.drop_pages(self._file.pages)


def digest_at(path: str) -> tuple[bytes | None, int]:
    """Return the digest in a file's prefix, and the file's size."""
    return _with_regular_file(
        path, lambda descriptor, size: (digest_in(os.read(descriptor, PREFIX_BYTES)), size)
    )


def _with_regular_file(path: str, use: Callable[[int, int], Result]) -> Result:
    """Return what `use` makes of a regular file's descriptor and size."""

    def checked(descriptor: int) -> Result:
        status = os.fstat(descriptor)
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        if not stat.S_ISREG(status.st_mode):
            raise FormatError(f"{path!r} is not a kdstore index: it is not a regular file")
        return use(descriptor, status.st_size)

    # Without O_NONBLOCK, opening a named pipe would wait for a writer.
    return with_descriptor(path, os.O_RDONLY | os.O_NONBLOCK, checked)
