"""Opens a remote file as a container over its local copy."""

import errno
import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from kdstore._native import kernels
from kdstore.format.kinds import MEMBER_FEATURES
from kdstore.format.manifest import FileEntry
from kdstore.remote.address import Address
from kdstore.remote.cache import Copies
from kdstore.remote.copy import Copy, fetch
from kdstore.remote.reply import web_page
from kdstore.remote.transfers import CONNECTIONS, Transfer, side_by_side
from kdstore.storage.container import Container, MappedFile
from kdstore.storage.header import PREFIX_BYTES, VERSION, Head, digest_in, read_head
from kdstore.support import maps, system
from kdstore.support.errors import FormatError, ReplacedError

# What comes with a header. It holds the top eleven levels of a tree in three dimensions.
FIRST_BYTES = 128 << 10

_MOST_CREATIONS = 100


def digest_at(address: Address) -> bytes | None:
    return digest_in(address.read(0, PREFIX_BYTES, fresh=True).data)


def cached(address: Address, digest: bytes, features: Collection[str]) -> Container | None:
    """Open a file whose head is in the cache, with no request; or return None."""
    copies = Copies(address)

    def opened(descriptor: int) -> Container:
        def read_start(size: int) -> bytes:
            return system.read_at(descriptor, 0, size)

        head = read_head(read_start, os.fstat(descriptor).st_size, repr(address.shown), features)
        return _container(address, copies, descriptor, head, b"")

    for version in range(VERSION, 0, -1):
        with suppress(FileNotFoundError, FormatError):  # as when another process is just making it
            return copies.open(copies.path_of(digest, version), opened)
    return None


def fetched(address: Address, features: Collection[str], first_bytes: int) -> Container:
    """Open a file from its start as the server has it now, keeping any copy of the same."""
    start, size, _ = address.read(0, first_bytes, fresh=True)
    if start.lstrip().startswith(b"<"):
        raise web_page(address.shown)

    def read_start(stop: int) -> bytes:
        nonlocal start
        if stop > len(start) >= first_bytes:
            start = address.read(0, stop + first_bytes, fresh=True).data
        return start[:stop]

    if not start:
        raise FormatError(f"{address.shown!r} is not a kdstore index: it is empty")
    head, copies = read_head(read_start, size, repr(address.shown), features), Copies(address)

    def opened(descriptor: int) -> Container | None:
        if os.fstat(descriptor).st_size != head.header.file_bytes:
            return None  # another process is just making it
        system.write_at(descriptor, 0, start[: head.header.body_offset])
        return _container(address, copies, descriptor, head, start)

    path = copies.path_of(head.digest, head.version)
    for _ in range(_MOST_CREATIONS):
        copies.create(path, head.header.file_bytes)
        with suppress(FileNotFoundError):  # or has just removed it
            if container := copies.open(path, opened):
                copies.note_growth()
                return container
    raise OSError(errno.EIO, "the cache does not keep its files; choose another folder", path)


def _container(
    address: Address, copies: Copies, descriptor: int, head: Head, start: bytes
) -> Container:
    copy, name = Copy(address, copies, descriptor, head, start), address.shown
    pages = maps.map_file(descriptor, head.header.file_bytes, name, writable=False)
    watch = kernels.Watch(pages, descriptor, os.fsencode(name), repr(name), is_being_filled=True)
    watch.start(PREFIX_BYTES)
    origin = kernels.Origin(copy, fetch, copy.preview)
    return Container(pages.array(), head, MappedFile(name, pages, watch, origin))


class Members:
    """A remote folder's files, which are opened when they are first needed.

    A few are all opened together. Of many, each of a quick succession brings more of the next.
    """

    _FEW = 8
    _QUICK_SECONDS = 0.5
    _LEAST_FIRST_BYTES = 32 << 10

    def __init__(self, manifest: Address) -> None:
        self._manifest = manifest
        self._unopened: dict[FileEntry, None] = {}
        self._early: dict[FileEntry, Container] = {}
        self._together, self._last_time = 1, 0.0

    def opener(self, entry: FileEntry) -> partial[Container]:
        self._unopened[entry] = None
        return partial(self._open, entry)

    def _open(self, entry: FileEntry) -> Container:
        found = self._early.pop(entry, None) or self._cached(entry)
        if found is None:
            others = [Transfer(partial(self._open_early, x)) for x in self._companions(entry)]
            own = Transfer(partial(self._fetched, entry))
            transfers: list[Transfer[Any]] = [own, *others]
            list(side_by_side(transfers))
            found, self._last_time = own.result(), time.monotonic()
        self._unopened.pop(entry, None)
        return found

    def _companions(self, entry: FileEntry) -> Sequence[FileEntry]:
        is_quick = time.monotonic() - self._last_time < self._QUICK_SECONDS
        self._together = min(4 * self._together, CONNECTIONS) if is_quick else 1
        entries = list(self._unopened)
        place = entries.index(entry) if entry in entries else 0
        others = [x for x in entries[place:] + entries[:place] if x != entry]
        return others if len(others) < self._FEW else others[: self._together - 1]

    def _open_early(self, entry: FileEntry) -> None:
        self._unopened.pop(entry, None)
        with suppress(OSError, FormatError):  # which can wait until it is needed
            self._early[entry] = self._cached(entry) or self._fetched(entry)

    def _cached(self, entry: FileEntry) -> Container | None:
        return cached(self._manifest.sibling(entry.name), entry.digest, MEMBER_FEATURES)

    def _fetched(self, entry: FileEntry) -> Container:
        address, size = self._manifest.sibling(entry.name), entry.file_bytes
        share = min(max(size >> 11, self._LEAST_FIRST_BYTES), FIRST_BYTES)
        try:
            return fetched(address, MEMBER_FEATURES, FIRST_BYTES if size <= FIRST_BYTES else share)
        except FileNotFoundError:
            raise ReplacedError(
                f"{address.shown!r} is not there: either the folder has changed, and tree.latest() "
                "opens the new version, or its manifest was published before its other files"
            ) from None
