"""Temporary files whose names identify their writer, so that only dead writers' are removed.

A name tells the writer's process, which settles it for others in the same space of process numbers.
For the rest the writer holds a lock, and the name tells who can see that lock. Where neither
applies, the writer may be alive on another machine, and the file is left alone.
"""

import os
import re
import weakref
from contextlib import suppress
from functools import partial

from kdstore.support import system
from kdstore.support.cleanup import on_failure

TEMPORARY_NAME = re.compile(r"\.kdstore-.*\.tmp")

_CLAIM_NAME = re.compile(
    r"\.kdstore-(?P<space>\w+)-(?P<process>[1-9]\d{0,8})-(?P<birth>\d+)-(?P<reach>\w+)"
    r"-(?P<label>\w*)-\w+\.tmp"
)
_UNLOCKED = "unlocked"

# This process's own that it failed to remove, which would otherwise seem to be in use.
_abandoned: set[str] = set()


def temporary_path(folder: str, reach: str | None = None, label: str = "") -> str:
    """Make a name for a new file of this process, which must lock it if given a `reach`."""
    process = os.getpid()
    writer = f"{system.process_space()}-{process}-{system.birth_of(process)}"
    name = f".kdstore-{writer}-{reach or _UNLOCKED}-{label}-{os.urandom(4).hex()}.tmp"
    return os.path.join(folder, name)


def remove_temporary(path: str) -> None:
    """Remove a file of this process now, or else leave it for the next writer to clear."""
    _abandoned.add(os.path.basename(path))
    with suppress(OSError):
        with suppress(FileNotFoundError):
            os.unlink(path)
        _abandoned.discard(os.path.basename(path))


class Claim:
    """A new empty file, removed on `release()` or with this object unless it has been renamed."""

    def __init__(self, folder: str, mode: int, label: str = "") -> None:
        reach = system.lock_reach(folder)
        while True:
            self.path, self._file = temporary_path(folder, reach, label), system.LockableFile()
            on_failure(partial(_release, self.path, self._file))
            try:
                self._file.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
            except OSError as error:  # the name would mean nothing to the caller
                raise OSError(error.errno, error.strerror, folder) from None
            self._finalizer = weakref.finalize(self, _release, self.path, self._file)
            if reach and not system.lock(self.descriptor):
                reach = None  # the name must not promise a lock
            elif self.is_held():  # another writer may have cleared it before it was locked
                return
            self.release()

    @property
    def descriptor(self) -> int:
        return self._file.descriptor

    def is_held(self) -> bool:
        """Return whether the file is still there, and this process's and not a fork parent's."""
        return not self._file.is_inherited and os.path.exists(self.path)

    def release(self) -> None:
        self._finalizer.detach()  # Python would drop an interrupt that came within it
        _release(self.path, self._file)


def _release(path: str, file: system.LockableFile) -> None:
    try:
        file.close()
    finally:
        if not file.is_inherited:
            remove_temporary(path)


def remove_orphans(folder: str, finished_label: str | None = None) -> set[str]:
    """Remove the files of writers that have died, and return the labels of those that remain."""
    remaining = set()
    for claim in filter(None, map(_CLAIM_NAME.fullmatch, os.listdir(folder))):
        path = os.path.join(folder, claim[0])
        with suppress(OSError):
            if claim["label"] == finished_label or claim[0] in _abandoned:
                os.unlink(path)
            elif claim["space"] == system.process_space():
                if _has_ended(int(claim["process"]), int(claim["birth"])):
                    os.unlink(path)
            elif claim["reach"] == system.lock_reach(folder):
                system.remove_unless_locked(path)
        if os.path.lexists(path):
            remaining.add(claim["label"])
    return remaining


def _has_ended(process: int, birth: int) -> bool:
    found = system.birth_of(process)
    return found is None or (0 not in (found, birth) and found != birth)
