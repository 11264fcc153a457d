"""The one atomic writer: fill a sibling temporary file, sync it, and rename it into place."""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO, Self

from kdstore._native import kernels
from kdstore.storage.access import Access
from kdstore.storage.claims import Claim, remove_orphans
from kdstore.storage.header import MAGIC
from kdstore.support import maps, system
from kdstore.support.cleanup import open_file

# Short enough for Ctrl-C to get between two.
_SYNC_STEP_BYTES = 32 << 20


def has_signature(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def require_index(path: str, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not stat.S_ISREG(status.st_mode) or (status.st_size and not has_signature(path)):
        message = "Refusing to replace a file that is not a kdstore index"
        raise FileExistsError(errno.EEXIST, message, path)


class Publication:
    """An atomic write: within `with`, fill `reserve()` or `stream()`, then `commit()`.

    Without the commit, nothing is changed. `check_replaced` sees any file that is in the way, and
    raises to keep it. The new file gets `access`, or else that of the file that it replaces. A link
    at the path is followed, unless `replaces_link` is set.
    """

    def __init__(
        self,
        path: str,
        *,
        check_replaced: Callable[[str, os.stat_result], None] = require_index,
        access: Access | None = None,
        replaces_link: bool = False,
    ) -> None:
        folder, name = os.path.split(path if replaces_link else os.path.realpath(path))
        self.folder = os.path.realpath(folder) if replaces_link else folder
        self._target = os.path.join(self.folder, name)
        self._check_replaced = check_replaced
        self._stated_access = self._access = access
        self._map: kernels.Map | None = None

    def __enter__(self) -> Self:
        self._look_at_target()
        with suppress(PermissionError):  # one may write in a folder, and yet not list it
            remove_orphans(self.folder)
        self._claim = Claim(self.folder, self._access.mode & 0o600 if self._access else 0o666)
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        try:
            # Whatever went wrong after a fault came of the zeros that it left.
            if isinstance(error, Exception):
                self._check_map()
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                error.filename = error.filename or self._target
        finally:
            self._map = None
            self._claim.release()

    @property
    def temporary_path(self) -> str:
        return self._claim.path

    def reserve(self, size: int) -> kernels.Map:
        """Grow the new file to `size` bytes, and return a zeroed, writable map of it."""
        system.require_space(self.folder, size)
        system.reserve(self._claim.descriptor, size)
        self._map = maps.map_file(self._claim.descriptor, size, self._target, writable=True)
        return self._map

    def stream(self) -> BinaryIO:
        """Open the new file as a stream, which must be closed before the commit."""
        file: BinaryIO = open_file(self._claim.descriptor, "wb", closefd=False)
        return file

    def write_back(self, report: Callable[[float], None] = lambda fraction: None) -> None:
        """Send the map's pages to the disk, and let go of it."""
        if self._map is not None:
            size = len(self._map)
            for start in range(0, size, _SYNC_STEP_BYTES):
                maps.write_back(self._map, start, min(_SYNC_STEP_BYTES, size - start))
                report(min(1, (start + _SYNC_STEP_BYTES) / size))
            self._check_map()
            self._map = None

    def commit(self) -> None:
        self.write_back()
        self._look_at_target()
        if self._access:
            self._access.give_to(self._claim.descriptor)
        system.sync(self._claim.descriptor)
        os.replace(self._claim.path, self._target)
        system.sync_folder(self.folder)

    def _look_at_target(self) -> None:
        with suppress(FileNotFoundError):
            self._check_replaced(self._target, os.stat(self._target))
        self._access = self._stated_access or Access.of(self._target) or self._access

    def _check_map(self) -> None:
        pages = self._map
        if pages is None:
            return
        if os.fstat(self._claim.descriptor).st_size != len(pages):
            message = "Its temporary file was cut short while it was being written"
            raise OSError(errno.EIO, message, self._target) from None
        if pages.faulted():
            message = "A page could not be written: the disk or quota is full, or the disk failed"
            raise OSError(errno.ENOSPC, message, self._target) from None
