"""The folder of sparse copies, which all of a user's processes share."""

import errno
import hashlib
import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress

from kdstore.remote.address import Address
from kdstore.support import system
from kdstore.support.cleanup import Result, with_descriptor
from kdstore.support.paths import absolute_path
from kdstore.support.resources import parse_size

_DEFAULT_LIMIT = "10GB"
_NAME = re.compile(r"[0-9a-f]{32}-[0-9a-f]{64}\.v\d+")

# Each copy counts for at least so much, which keeps the folder quick to list.
_LEAST_BYTES = 1 << 20

# By folder: what this process has added since it last held that to its limit.
_added: dict[str, int] = {}


def _default_folder() -> str:
    import platformdirs

    return absolute_path(os.environ.get("KDSTORE_CACHE") or platformdirs.user_cache_dir("kdstore"))


class Copies:
    """The copies of the files that one address has held.

    They are named for the address as well as their digests, so that no server can supply the blocks
    of another's index.
    """

    def __init__(self, address: Address) -> None:
        self.folder = address.cache or _default_folder()
        limit = os.environ.get("KDSTORE_CACHE_LIMIT") or _DEFAULT_LIMIT
        self._limit = parse_size(limit, "KDSTORE_CACHE_LIMIT")
        self._prefix = hashlib.sha256(os.fsencode(address.identity)).hexdigest()[:32]

    def exist(self) -> bool:
        with suppress(OSError):
            return any(name.startswith(self._prefix) for name in os.listdir(self.folder))
        return False

    def path_of(self, digest: bytes, version: int) -> str:
        return os.path.join(self.folder, f"{self._prefix}-{digest.hex()}.v{version}")

    def create(self, path: str, size: int) -> None:
        """See that there is a copy of that size, which is empty unless it was there before."""
        try:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            with suppress(FileNotFoundError):
                # If a truncated one were extended, its readers would take its holes for data.
                if os.lstat(path).st_size != size:
                    os.unlink(path)
            with suppress(FileExistsError, FileNotFoundError):
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with_descriptor(path, flags, lambda own: os.ftruncate(own, size), mode=0o600)
        except OSError as error:
            cause = f"the cache cannot be written ({error.strerror}); choose another folder for it"
            raise OSError(errno.EIO, cause, self.folder) from None

    def open(self, path: str, use: Callable[[int], Result]) -> Result:
        """Return what `use` makes of a copy's descriptor. A map of it keeps it from eviction."""

        def checked(descriptor: int) -> Result:
            status = os.fstat(descriptor)
            if not (stat.S_ISREG(status.st_mode) and system.is_private(status)):
                cause = "others can write to this file in the cache; choose another folder"
                raise PermissionError(errno.EACCES, cause, path)
            system.share_lock(descriptor)
            os.utime(descriptor)
            return use(descriptor)

        return with_descriptor(path, system.OPEN_IN_PLACE, checked)

    def note_growth(self, size: int = _LEAST_BYTES) -> None:
        """Count bytes that have been added, and now and then hold the folder to its limit."""
        added = _added[self.folder] = _added.get(self.folder, self._limit) + size
        if added >= self._limit / 64:
            _added[self.folder] = 0
            self._evict()

    def _evict(self) -> None:
        """Remove the copies that were used longest ago, but none that is open."""
        copies = []
        with suppress(FileNotFoundError), os.scandir(self.folder) as entries:
            for entry in (x for x in entries if _NAME.fullmatch(x.name)):
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    size = max(system.disk_bytes(status), _LEAST_BYTES)
                    copies.append((status.st_mtime_ns, size, entry.path))
        excess = sum(size for _, size, _ in copies) - self._limit
        for _, size, path in sorted(copies):
            if excess <= 0:
                return
            with suppress(OSError):
                system.remove_unless_shared(path)
                excess -= size
