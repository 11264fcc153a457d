"""Writers of one path take turns, by a lock on a file beside it that is there only meanwhile.

The path's own file would not do: it is replaced, NFS locks only what is open for writing, and on
SMB a lock shuts readers out.
"""

import errno
import os
import re
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from kdstore.support import system

LOCK_NAME = re.compile(r"\.kdstore-[0-9a-f]{8}\.lock")

_holders: set[tuple[int, int, str]] = set()


@contextmanager
def writers_turn(path: str, *, required: bool) -> Iterator[None]:
    """Unless it is `required`, this excludes only those that the file system can."""
    folder, name = os.path.split(os.path.realpath(path))
    lock_path = os.path.join(folder, f".kdstore-{zlib.crc32(os.fsencode(name)):08x}.lock")
    process = os.getpid()
    holder = process, threading.get_ident(), lock_path
    if holder in _holders:
        raise RuntimeError(f"{path!r} is being written by this thread, which would wait for itself")
    descriptor, is_locked = _wait_for(lock_path)
    try:
        _holders.add(holder)
        if required and not (is_locked and system.locks_reach_other_machines(folder)):
            message = (
                "Refusing to update where the file system has no locks, or none that other "
                "machines see: two writers could lose a change"
            )
            raise OSError(errno.ENOLCK, message, folder)
        yield
    finally:
        _holders.discard(holder)
        is_ours = os.getpid() == process  # and not a forked child's
        try:
            with suppress(OSError):
                is_ours = is_ours and _is_at(lock_path, descriptor)  # its folder may have moved
        finally:
            _leave(lock_path, descriptor, lambda: is_ours)


def _wait_for(path: str) -> tuple[int, bool]:
    """A descriptor, and whether it could be locked. One that its holder removed is no use."""
    while True:
        descriptor, is_new = _open(path)
        try:
            if is_new:  # it stays empty, and the next writer may be another user
                system.set_mode(descriptor, 0o666)
            is_locked = system.lock(descriptor)
            if not is_locked or _is_at(path, descriptor):
                return descriptor, is_locked
        except BaseException:
            _leave(path, descriptor, partial(_take_now, path, descriptor))
            raise
        system.unlock_and_close(descriptor)


def _take_now(path: str, descriptor: int) -> bool:
    return system.lock_at_once(descriptor) and _is_at(path, descriptor)


def _leave(path: str, descriptor: int, is_ours: Callable[[], bool]) -> None:
    try:
        with suppress(OSError):
            if is_ours():
                os.unlink(path)
    finally:
        system.unlock_and_close(descriptor)


def _open(path: str) -> tuple[int, bool]:
    while True:
        try:
            return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666), True
        except FileExistsError:
            # Without O_CREAT, which a sticky folder refuses for another user's file.
            with suppress(FileNotFoundError):
                return os.open(path, os.O_RDWR | os.O_NOFOLLOW), False
        except OSError as error:  # the name would mean nothing to the caller
            raise OSError(error.errno, error.strerror, os.path.dirname(path)) from None


def _is_at(path: str, descriptor: int) -> bool:
    try:
        status = os.fstat(descriptor)
        return status.st_nlink > 0 and os.path.samestat(status, os.stat(path))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE):
            return False
        raise
