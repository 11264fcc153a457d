"""Every call on files and processes whose promise differs between systems.

A file system that lacks a call says so with one of several errors. Those are passed over, and any
other error is raised. What a mere reader needs is in `maps` and `forks`, which load sooner.
"""

import errno
import fcntl
import functools
import math
import os
import resource
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from kdstore.support.cleanup import open_into, with_descriptor
from kdstore.support.forks import FIRST_PROCESS
from kdstore.support.maps import UNSUPPORTED, IgnoredErrors

# SMB and FAT take owners and modes from the mount, and only root may give a file away.
_NOT_ALLOWED = UNSUPPORTED | {errno.EPERM, errno.EACCES}

# NFS gives ENOLCK with no lock service, and EBADF unless the descriptor is open for writing.
_NO_LOCKS = _NOT_ALLOWED | {errno.ENOLCK, errno.EBADF}

_DISKS = (
    *("bcachefs", "btrfs", "exfat", "ext2", "ext3", "ext4"),
    *("f2fs", "overlay", "vfat", "xfs", "zfs"),
)
_SHARED = ("nfs", "nfs4", "lustre")

# System calls cannot be interrupted, so long ones are cut into steps that Ctrl-C can get between.
_RESERVE_STEP_BYTES = 1 << 30

# From Apple's <mach/host_info.h>.
_HOST_VM_INFO64, _VM_STATISTICS_WORDS = 4, 38

# Linux's PF_FORKNOEXEC, which also tells of a fork from before kdstore was imported.
_FORKED_WITHOUT_EXEC = 0x40

Answer = TypeVar("Answer")

# The flags to open a file that exists, but not through a link that another user may have left.
OPEN_IN_PLACE = os.O_RDWR | os.O_NOFOLLOW

_held_locks: set[int] = set()


def cached_for_a_second(ask: Callable[..., Answer]) -> Callable[..., Answer]:
    """Cache a function's answers for up to a second: for what is slow to ask and seldom changes."""
    during = functools.lru_cache(16)(lambda second, *arguments: ask(*arguments))
    return functools.wraps(ask)(lambda *arguments: during(int(time.monotonic()), *arguments))


def text_of(path: str) -> str:
    """Return a file's text, or "" if the system does not offer it."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.read())
    return ""


def read_at(descriptor: int, offset: int, size: int) -> bytes:
    """Read without moving the file's position, which other threads and forked children share."""
    return os.pread(descriptor, size, offset)


def read_into(descriptor: int, offset: int, out: memoryview) -> int:
    return os.preadv(descriptor, [out], offset)


def write_at(descriptor: int, offset: int, data: bytes | memoryview) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, data[done:], offset + done)


def link_to(target: str, link: str) -> None:
    os.symlink(os.path.realpath(target), link)


def is_private(status: os.stat_result) -> bool:
    """Return whether a file is this user's, and nobody else may write to it."""
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def disk_bytes(status: os.stat_result) -> int:
    """Return what a file takes on the disk, which leaves out its holes."""
    return 512 * status.st_blocks


def require_space(folder: str, size: int) -> None:
    """Raise if the file system says that it has fewer bytes free."""
    with IgnoredErrors(UNSUPPORTED):
        status = os.statvfs(folder)
        if status.f_blocks and size > (free := status.f_bavail * status.f_frsize):
            message = f"{size:,} bytes of disk are needed and {free:,} are free"
            raise OSError(errno.ENOSPC, message, folder)


def reserve(descriptor: int, size: int) -> None:
    """Grow a file. Where no blocks can be set aside, a full disk shows as a fault in its map."""
    if hasattr(os, "posix_fallocate"):
        with IgnoredErrors(UNSUPPORTED):
            for start in range(0, size, _RESERVE_STEP_BYTES):
                os.posix_fallocate(descriptor, start, min(_RESERVE_STEP_BYTES, size - start))
            return
    os.ftruncate(descriptor, size)


def sync(descriptor: int) -> None:
    """Flush a file to the disk. On NFS, a full disk or quota may first be reported here."""
    if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync leaves the data in the drive's cache
        with IgnoredErrors(UNSUPPORTED | {errno.ENOTTY}):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    with IgnoredErrors(UNSUPPORTED):
        os.fsync(descriptor)


def sync_folder(folder: str) -> None:
    # One may be allowed to write in a folder, and not to open it.
    with IgnoredErrors(_NOT_ALLOWED | {errno.EBADF}):
        with_descriptor(folder, os.O_RDONLY, sync)


def spare_descriptors() -> float:
    """Return how many more files this process may open."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if most == resource.RLIM_INFINITY:
        return math.inf
    with suppress(FileNotFoundError):
        most -= len(os.listdir("/dev/fd"))
    return most


def allowed_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def installed_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def memory_limits() -> dict[str, int]:
    """Return the limits that `ulimit` has set, by Linux's names for what each counts."""
    kinds = {"VmData": resource.RLIMIT_DATA, "VmSize": resource.RLIMIT_AS}
    limits = {name: resource.getrlimit(kind)[0] for name, kind in kinds.items()}
    return {name: most for name, most in limits.items() if most != resource.RLIM_INFINITY}


def free_memory_on_macos() -> int | None:
    """Return the bytes of free and inactive pages, or None if the system will not tell."""
    import ctypes

    library, words = ctypes.CDLL(None), (ctypes.c_uint * _VM_STATISTICS_WORDS)()
    host, count = library.mach_host_self(), ctypes.pointer(ctypes.c_uint(len(words)))
    failed = library.host_statistics64(host, _HOST_VM_INFO64, words, count)
    library.mach_port_deallocate(library.mach_task_self(), host)
    free, _active, inactive = words[:3]
    return None if failed else int(free + inactive) * os.sysconf("SC_PAGE_SIZE")


def set_owner(descriptor: int, owner: int, group: int) -> None:
    with IgnoredErrors(_NOT_ALLOWED):
        os.fchown(descriptor, owner, group)


def set_mode(descriptor: int, mode: int) -> None:
    with IgnoredErrors(_NOT_ALLOWED):
        os.fchmod(descriptor, mode)


def attribute(file: str | int, name: str) -> bytes | None:
    """Return an extended attribute of a file, or None if it has none."""
    if hasattr(os, "getxattr"):
        with IgnoredErrors(UNSUPPORTED | {errno.ENODATA}):
            return os.getxattr(file, name)
    return None


def set_attribute(descriptor: int, name: str, value: bytes | None) -> bool:
    """Set an extended attribute, or remove it if `value` is None. Return whether that worked."""
    if attribute(descriptor, name) == value:
        return True
    with IgnoredErrors(_NOT_ALLOWED):
        if value is None:
            os.removexattr(descriptor, name)
        else:
            os.setxattr(descriptor, name, value)
        return True
    return False


def lock(descriptor: int) -> bool:
    """Wait for an exclusive lock on a `LockableFile`. Return False if the file system has none."""
    _held_locks.add(descriptor)
    with IgnoredErrors(_NO_LOCKS):
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return True
    return False


def lock_at_once(descriptor: int) -> bool:
    """Take an exclusive lock without waiting. Return False if another holds it."""
    with IgnoredErrors(frozenset([errno.EWOULDBLOCK])):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


class LockableFile:
    """A descriptor that may get a lock. If an interrupt cuts `close` short, call that again."""

    def __init__(self) -> None:
        self._descriptors: list[int] = []
        self._process = os.getpid()

    def open(self, path: str, flags: int, mode: int = 0o666) -> None:
        open_into(self._descriptors, path, flags, mode)

    @property
    def is_open(self) -> bool:
        return bool(self._descriptors)

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child's copy, which must leave the file to the parent."""
        return self._process != os.getpid()

    @property
    def descriptor(self) -> int:
        return self._descriptors[0]

    def close(self) -> None:
        if not self._descriptors:
            return
        descriptor = self._descriptors[0]
        # Closing is not enough while a map, or a child forked just before the lock, shares it.
        if not self.is_inherited:
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)
        _held_locks.discard(descriptor)
        del self._descriptors[0]  # with no call between these two, at which Python would interrupt
        os.close(descriptor)


def _leave_locks_to_the_parent() -> None:
    while _held_locks:
        # The number stays taken, since whatever holds it may yet close it.
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, _held_locks.pop(), inheritable=False)
        os.close(nothing)


os.register_at_fork(after_in_child=_leave_locks_to_the_parent)


def share_lock(descriptor: int) -> None:
    """Take a shared lock, if that can be done at once. On Linux it lasts as long as any map."""
    with IgnoredErrors(_NO_LOCKS | {errno.EWOULDBLOCK}):
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)


def remove_unless_shared(path: str) -> None:
    """Remove a file, unless it has a lock of any kind, which raises OSError."""

    def remove(descriptor: int) -> None:
        with IgnoredErrors(_NO_LOCKS):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.unlink(path)

    with_descriptor(path, OPEN_IN_PLACE | os.O_NONBLOCK, remove)


def remove_unless_locked(path: str) -> None:
    """Remove a file, or raise OSError if it is locked or if that cannot be told."""

    def remove(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        os.unlink(path)

    with_descriptor(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, remove)


def lock_reach(folder: str) -> str | None:
    """Return a token that two processes share only if they see each other's locks in a folder.

    None on SMB, where a lock would make every other descriptor's reads fail.
    """
    kind, options = _mount_of(folder)
    if kind in ("cifs", "smb3"):
        return None
    if kind in _DISKS:
        return "disk"
    if kind in _SHARED and _shares_locks(kind, options):
        return kind.removesuffix("4")
    return _token(_boot(), os.stat(folder).st_dev)


def locks_reach_other_machines(folder: str) -> bool:
    """Return False if the mount says that a lock succeeds without the server's knowing."""
    kind, options = _mount_of(folder)
    if kind in ("cifs", "smb3"):
        return "nobrl" not in options
    return kind not in _SHARED or _shares_locks(kind, options)


def _shares_locks(kind: str, options: list[str]) -> bool:
    sharing = {"flock"} if kind == "lustre" else {"local_lock=none", "local_lock=posix"}
    return not sharing.isdisjoint(options)


@cached_for_a_second
def _mount_of(folder: str) -> tuple[str, list[str]]:
    """Return the type and options of a folder's file system, if the system tells."""
    flags = getattr(os, "O_PATH", os.O_RDONLY)
    about = with_descriptor(folder, flags, lambda number: text_of(f"/proc/self/fdinfo/{number}"))
    number = about.partition("mnt_id:")[2].split()[:1]
    for line in text_of("/proc/self/mountinfo").splitlines():
        if line.split(" ", 1)[:1] == number:
            kind, *_, options = line.partition(" - ")[2].split()
            return kind, options.split(",")
    return "", []


def process_space() -> str:
    """Return a token that two processes share only if a process number means the same to both."""
    namespace = 0
    with suppress(OSError):
        namespace = os.stat("/proc/self/ns/pid").st_ino
    return _token(_boot(), namespace)


def _stat_fields(folder: str) -> list[str]:
    """Return the fields that follow the name in Linux's `stat` file of a process, if it has one."""
    return text_of(f"/proc/{folder}/stat").rpartition(")")[2].split()


def birth_of(process: int) -> int | None:
    """Return a process's start time, as its number may be reused: 0 if unknown, None if ended."""
    # Through its first thread, since qemu gives each thread another time for its own process.
    if fields := _stat_fields(f"{process}/task/{process}"):
        state, started = fields[0], fields[19]
        return None if state in "ZX" else int(started)
    try:
        with suppress(PermissionError):
            os.kill(process, 0)
    except ProcessLookupError:
        return None
    return 0


def is_forked() -> bool:
    """Return whether this process is a fork of another, and so lacks the other's threads."""
    fields = _stat_fields("self")  # not by its number, which /proc may count in another namespace
    return os.getpid() != FIRST_PROCESS or bool(fields and int(fields[6]) & _FORKED_WITHOUT_EXEC)


@functools.cache
def _boot() -> str:
    return text_of("/proc/sys/kernel/random/boot_id") or os.uname().nodename


def _token(*parts: object) -> str:
    return f"{zlib.crc32(repr(parts).encode()):08x}"
