"""The writers' lock: an `flock` on a file beside the index, which is there only while it is held.

The index's own file would not do: it is replaced, NFS locks only what is open for writing, and on
SMB a lock shuts readers out.
"""

import errno
import os
import re
import threading
import zlib
from contextlib import suppress

from kdstore.support import system
from kdstore.support.cleanup import on_failure

LOCK_NAME = re.compile(r"\.kdstore-[0-9a-f]{8}\.lock")

# By process, thread and path.
_holders: dict[tuple[int, int, str], "WritersLock"] = {}


class WritersLock:
    """Keeps other writers of a path waiting, within `with`. A link at the path is not followed.

    Unless it is `required`, it excludes only those that the file system can.
    """

    def __init__(self, path: str, *, required: bool) -> None:
        folder, name = os.path.split(path)
        self._folder, self._locked_path, self._required = os.path.realpath(folder), path, required
        self._path = f"{self._folder}/.kdstore-{zlib.crc32(os.fsencode(name)):08x}.lock"
        self._holder = os.getpid(), threading.get_ident(), self._path
        self._file = system.LockableFile()
        self._has_waited = False

    def __enter__(self) -> None:
        if self._holder in _holders:
            raise RuntimeError(
                f"this thread is writing {self._locked_path!r} already, and would wait for itself"
            )
        on_failure(self._release)
        _holders[self._holder] = self
        is_locked = self._wait()
        self._has_waited = True
        if self._required and not (is_locked and system.locks_reach_other_machines(self._folder)):
            message = (
                "Refusing to update where the file system has no locks, or none that other "
                "machines see: two writers could lose a change"
            )
            raise OSError(errno.ENOLCK, message, self._folder)

    def __exit__(self, *_: object) -> None:
        self._release()

    def _wait(self) -> bool:
        """Wait for the lock, and return False if the file system has none."""
        while True:
            self._open()
            if not system.lock(self._file.descriptor):
                return False
            if self._is_in_place():
                return True
            self._file.close()  # its last holder has removed it

    def _open(self) -> None:
        while not self._file.is_open:
            try:
                self._file.open(self._path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
                # It stays empty, and the next writer may be another user.
                system.set_mode(self._file.descriptor, 0o666)
            except FileExistsError:
                # Without O_CREAT, which a sticky folder refuses for another user's file.
                if os.path.islink(self._path):
                    message = (
                        "The writers' lock is a link, as in a copy made during a commit; delete it"
                    )
                    raise OSError(errno.ELOOP, message, self._path) from None
                with suppress(FileNotFoundError):
                    self._file.open(self._path, system.OPEN_IN_PLACE)
            except OSError as error:  # the name would mean nothing to the caller
                raise OSError(error.errno, error.strerror, self._folder) from None

    def _is_in_place(self) -> bool:
        try:
            status = os.fstat(self._file.descriptor)
            return status.st_nlink > 0 and os.path.samestat(status, os.stat(self._path))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ESTALE):
                return False
            raise

    def _release(self) -> None:
        if _holders.get(self._holder) is self:
            del _holders[self._holder]
        if self._file.is_open and not self._file.is_inherited:
            is_ours = self._has_waited
            with suppress(OSError):
                is_held = is_ours or system.lock_at_once(self._file.descriptor)
                is_ours = is_held and self._is_in_place()  # its folder may have moved
            if is_ours:
                with suppress(OSError):
                    os.unlink(self._path)
        self._file.close()
