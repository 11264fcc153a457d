"""How much CPU and memory this process may really use, container limits included."""

import math
import re
import sys
from collections.abc import Iterator

from kdstore._native import kernels
from kdstore.support import system
from kdstore.support.system import cached_for_a_second, text_of

_CGROUP_ROOT = "/sys/fs/cgroup"
_PROC = "/proc"

_UNITS = {"": 1, "b": 1} | {
    f"{letter}{suffix}": base**power
    for power, letter in enumerate("kmgt", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


def parse_size(size: str | float, name: str = "memory") -> int:
    """Return the bytes in a number, or in text such as "512MB" or "1.5 GiB"."""
    match = re.fullmatch(
        r"\s*([0-9]+\.?[0-9]*(?:e\+?[0-9]{1,2})?)\s*([a-z]*)\s*", str(size).lower()
    )
    if not match or match[2] not in _UNITS:
        raise ValueError(
            f'{name} must be a number of bytes or a size such as "512MB", not {size!r}'
        )
    return int(float(match[1]) * _UNITS[match[2]])


@cached_for_a_second
def usable_cpus() -> int:
    count = system.allowed_cpus()
    for folder in _cgroups("cpu"):
        quota = _numbers(f"{folder}/cpu.max") or (
            _numbers(f"{folder}/cpu.cfs_quota_us") + _numbers(f"{folder}/cpu.cfs_period_us")
        )
        if len(quota) == 2 and quota[0] > 0:
            count = min(count, math.ceil(quota[0] / quota[1]))
    return count


def available_memory() -> int:
    """Return the bytes that can still be allocated without swapping or passing a limit."""
    installed = system.installed_memory()
    if sys.platform == "darwin":
        return system.free_memory_on_macos() or installed
    room = [1024 * _entry(text_of(f"{_PROC}/meminfo"), "MemAvailable") or installed]
    for used, most in system.memory_limits().items():
        room.append(most - 1024 * _entry(text_of(f"{_PROC}/self/status"), used))
    for folder, limit in _cgroup_limits():
        if limit < 2 * installed:
            # Cached file pages are given back on demand, but shared memory and tmpfs are not.
            usage = text_of(f"{folder}/memory.stat")
            shared = _entry(usage, "total_shmem") or _entry(usage, "shmem")
            room.append(limit - _entry(usage, "(?:anon|total_rss)") - shared)
    return max(0, min(room))


@cached_for_a_second
def _cgroup_limits() -> list[tuple[str, int]]:
    """Return the folder and the memory limit of each control group that has one."""
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    found = {
        folder: [most for name in names for most in _numbers(f"{folder}/{name}")]
        for folder in _cgroups("memory")
    }
    for folder, limits in found.items():
        # In version 1, a container may be unable to see the parent that sets its limit.
        if inherited := _entry(text_of(f"{folder}/memory.stat"), "hierarchical_memory_limit"):
            limits.append(inherited)
    return [(folder, min(limits)) for folder, limits in found.items() if limits]


def has_room(size: float) -> bool:
    """Return whether so many bytes can be allocated, with room left to use them."""
    return size <= kernels.SMALL_RESULT_BYTES or size <= available_memory() * 0.75


def require_memory(size: float, what: str, advice: str) -> None:
    """Raise MemoryError unless there is room, before the system would kill the process."""
    if not has_room(size):
        raise MemoryError(
            f"{what} would need {size / 1e9:,.1f} GB, and {available_memory() / 1e9:,.1f} GB is "
            f"available; {advice}"
        )


def _cgroups(controller: str) -> Iterator[str]:
    """Yield the folders of this process's control group and its ancestors, in version 1 or 2."""
    for line in text_of(f"{_PROC}/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = f"{_CGROUP_ROOT}/{controller}" if controllers else _CGROUP_ROOT
            parts = path.rstrip("/").split("/")
            for length in range(1, len(parts) + 1):
                yield root + "/".join(parts[:length])


def _numbers(path: str) -> list[int]:
    return [int(word) for word in text_of(path).split() if word.lstrip("-").isdigit()]


def _entry(text: str, key: str) -> int:
    match = re.search(rf"^{key}:?\s+(\d+)", text, re.MULTILINE)
    return int(match[1]) if match else 0
