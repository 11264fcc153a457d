"""Timing and reporting shared by every suite."""

import compileall
import os
import statistics
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kdstore

OURS = "kdstore"


@dataclass(frozen=True)
class Settings:
    data: Path
    folder: Path  # for index files
    only: str
    threads: list[int]
    chart: Path | None
    rounds: int

    def wants(self, workload: str) -> bool:
        return not self.only or workload in self.only.split(",")


@contextmanager
def on_cpus(count: int) -> Iterator[None]:
    """Keep all of the process to so many CPUs, since oxvox builds on every one that it finds."""
    allowed = os.sched_getaffinity(0)

    def confine(cpus: set[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cpus)

    confine(set(sorted(allowed)[:count]))
    try:
        yield
    finally:
        confine(allowed)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def race(
    entrants: Mapping[str, Callable[[], Any]],
    rounds: int,
    check: Callable[[str, Any], None] = lambda name, result: None,
) -> dict[str, float]:
    """Each entrant's best time, taking turns so that noise falls on all alike."""
    best: dict[str, float] = {}
    for round_ in range(rounds):
        for name in contenders(best) if round_ else entrants:
            seconds, result = timed(entrants[name])
            best[name] = min(seconds, best.get(name, seconds))
            if not round_:
                check(name, result)
            del result
    return best


def contenders(times: Mapping[str, float]) -> list[str]:
    """Peers far behind the fastest are not run again: they would take most of the time."""
    return [name for name in times if name == OURS or times[name] <= 1.5 * fastest_peer(times)[1]]


def fastest_peer(times: Mapping[str, float]) -> tuple[str, float]:
    return min(((name, t) for name, t in times.items() if name != OURS), key=lambda x: x[1])


def ratio(times: Mapping[str, float]) -> float:
    return fastest_peer(times)[1] / times[OURS]


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e3), ("µs", 1e6)):
        if seconds * scale >= 0.9995:  # which would round to 1,000 of the next
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def versus(times: Mapping[str, float], per: int = 1) -> str:
    name, seconds = fastest_peer(times)
    return (
        f"**{ratio(times):.1f}** ({duration(times[OURS] / per)}; {name} {duration(seconds / per)})"
    )


def table(title: str, *headings: str) -> None:
    print(f"\n{title}\n")
    row(*headings)
    row(*["---"] * len(headings))


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def summary(ratios: Iterable[float]) -> str:
    values = list(ratios)
    return f"geometric mean {statistics.geometric_mean(values):.1f}, lowest {min(values):.1f}"


def python(code: str, *arguments: object) -> list[str]:
    """The command that runs code in a new interpreter."""
    prelude = "import os, sys, time, numpy as np, kdstore\nfrom benchmarks.measure import *\n"
    return [sys.executable, "-c", prelude + textwrap.dedent(code), *map(str, arguments)]


def numbers_from(code: str, *arguments: object) -> list[float]:
    output = subprocess.run(python(code, *arguments), check=True, stdout=subprocess.PIPE).stdout
    return [float(word) for word in output.split()]


def process_counter(file: str, key: str, process: int | str = "self") -> int:
    """A number from a process's file under /proc, in bytes."""
    for line in Path(f"/proc/{process}/{file}").read_text().splitlines():
        if line.startswith(f"{key}:"):
            return int(line.split()[1]) * (1024 if line.endswith("kB") else 1)
    raise KeyError(key)


def evict(path: str | Path) -> None:
    """Drop a file that nobody has mapped from the page cache."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def compile_package() -> None:
    """Write kdstore's bytecode, as installing it does, and did for its peers."""
    compileall.compile_dir(os.path.dirname(kdstore.__file__), quiet=1)
