"""Atomic publishing: write a sibling temporary file, sync it, and rename it into place."""

import errno
import fcntl
import mmap
import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from kdstore.storage.header import MAGIC

TEMPORARY_NAME = re.compile(r"\.kdstore-[0-9a-f]{16}\.tmp")

# System calls cannot be interrupted, so long ones are cut into steps that Ctrl-C can get between.
_SYNC_STEP_BYTES = 32 << 20
_RESERVE_STEP_BYTES = 1 << 30


class Publication:
    """Within `with`, write to `reserve()` and call `commit()`; otherwise nothing is changed."""

    def __init__(self, path: str) -> None:
        self._target = os.path.realpath(path)
        self.folder = os.path.dirname(self._target)
        self.temporary_path = ""
        self._descriptor = -1
        self._map: mmap.mmap | None = None

    def __enter__(self) -> Self:
        replaced = self._replaceable()
        _clear_litter(self.folder)
        try:
            self._create(0o666 if replaced is None else 0o600 & replaced.st_mode)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._map = None
        with suppress(OSError):  # what is left is litter, and the next build clears it
            os.unlink(self.temporary_path)
        if self._descriptor >= 0:
            os.close(self._descriptor)

    def require_space(self, size: int) -> None:
        status = os.statvfs(self.folder)
        free = status.f_bavail * status.f_frsize
        if status.f_blocks and size > free:
            message = f"{size:,} bytes of disk are needed and {free:,} are free"
            raise OSError(errno.ENOSPC, message, self.folder)

    def reserve(self, size: int) -> mmap.mmap:
        """A zeroed map with real blocks behind it: on a full disk a sparse one raises SIGBUS."""
        self.require_space(size)
        for start in range(0, size, _RESERVE_STEP_BYTES):
            _allocate(self._descriptor, start, min(_RESERVE_STEP_BYTES, size - start))
        self._map = mmap.mmap(self._descriptor, size)
        return self._map

    def commit(self, report: Callable[[float], None] = lambda fraction: None) -> None:
        if self._map is not None:
            for start in range(0, len(self._map), _SYNC_STEP_BYTES):
                self._map.flush(start, min(_SYNC_STEP_BYTES, len(self._map) - start))
                report(start / len(self._map))
        replaced = self._replaceable()
        if replaced is not None:
            self._copy_permissions(replaced)
        os.fsync(self._descriptor)
        os.replace(self.temporary_path, self._target)
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def _create(self, mode: int) -> None:
        """The lock tells other builds that this file is not litter."""
        while True:
            self.temporary_path = os.path.join(self.folder, f".kdstore-{os.urandom(8).hex()}.tmp")
            self._descriptor = os.open(
                self.temporary_path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode
            )
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            if os.path.exists(self.temporary_path):
                return
            # Another build cleared it before it was locked.
            descriptor, self._descriptor = self._descriptor, -1
            os.close(descriptor)

    def _replaceable(self) -> os.stat_result | None:
        try:
            status = os.stat(self._target)
        except FileNotFoundError:
            return None
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), self._target)
        if stat.S_ISREG(status.st_mode):
            with open(self._target, "rb") as file:
                if file.read(len(MAGIC)) in (b"", MAGIC):
                    return status
        message = "Refusing to replace a file that is not a kdstore index"
        raise FileExistsError(errno.EEXIST, message, self._target)

    def _copy_permissions(self, replaced: os.stat_result) -> None:
        for owner, group in ((-1, replaced.st_gid), (replaced.st_uid, -1)):
            with suppress(OSError):  # only some users may give a file away
                os.fchown(self._descriptor, owner, group)
        mode = stat.S_IMODE(replaced.st_mode)
        if os.fstat(self._descriptor).st_gid != replaced.st_gid:
            mode &= ~0o070 | (mode & 0o007) << 3  # another group gets no more than everyone does
        os.fchmod(self._descriptor, mode)


def _allocate(descriptor: int, start: int, size: int) -> None:
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, start, size)
        return
    end = start + size
    while start < end:
        start += os.pwrite(descriptor, bytes(min(_SYNC_STEP_BYTES, end - start)), start)


def _clear_litter(folder: str) -> None:
    """Remove the temporary files of builds that died: nothing holds their locks."""
    for name in filter(TEMPORARY_NAME.fullmatch, os.listdir(folder)):
        path = os.path.join(folder, name)
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                os.unlink(path)
            finally:
                os.close(descriptor)
