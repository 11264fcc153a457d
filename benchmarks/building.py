"""Builds, and how builds and queries scale with size and threads."""

import os
import subprocess
import time
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import kdstore
from benchmarks.measure import (
    OURS,
    Settings,
    contenders,
    duration,
    on_cpus,
    python,
    race,
    row,
    table,
    timed,
    versus,
)
from benchmarks.peers import peers_for
from benchmarks.workloads import catalogue, main_workloads, uniform


def build(settings: Settings, dtype: str = "float64") -> None:
    table(
        f"Building in memory, {dtype}: ratio (our time; the fastest peer's)",
        "Workload",
        *(
            f"{order}, threads: {threads}"
            for threads in settings.threads
            for order in ("In turns", "Back to back")
        ),
    )
    for name, points, _ in main_workloads(settings, dtype):
        if name == "clusters-far":  # the same points as "clusters"
            continue
        cells = []
        for threads in settings.threads:
            entrants = {OURS: partial(kdstore.KDTree, points, workers=threads)}
            entrants |= {
                who: partial(x.build, points, threads) for who, x in peers_for(points).items()
            }
            with threadpool_limits(threads), on_cpus(threads):
                times = race(entrants, settings.rounds)
                # Memory that was freed a moment ago can be far cheaper to touch than idle memory.
                repeated = {
                    who: min(timed(entrants[who])[0] for _ in range(settings.rounds))
                    for who in contenders(times)
                }
            cells += [versus(times), versus(repeated)]
        row(name, *cells)
    idle, freed = _touch_times(300_000_000)
    print(f"\nTouching 300 MB: {duration(idle)} if idle, {duration(freed)} if just freed")


def build_float32(settings: Settings) -> None:
    build(settings, "float32")


def build_sphere(settings: Settings) -> None:
    table(
        "Building on the sphere, over a flat build in 3-D; one thread",
        "Points",
        "In memory",
        "To a file",
    )
    for count in (200_000, 5_000_000):
        degrees, flat = catalogue(count, np.random.default_rng(0))[0], uniform(count, 3, 0)[0]
        to_file = partial(kdstore.build, path=settings.folder / "sphere.kds", workers=1)
        cells = []
        for make in (kdstore.KDTree, to_file):
            times = race(
                {OURS: partial(make, degrees, coords="radec"), "flat": partial(make, flat)}, 5
            )
            cells.append(f"**{times[OURS] / times['flat']:.2f}** ({duration(times[OURS])})")
        row(f"{count:,}", *cells)


def serial_shares(settings: Settings) -> None:
    """With two threads, the time in which one is idle is twice the wall time less the CPU time."""
    table(
        "The share of the work that runs on one thread (least of 7)", "Work", "Two threads", "Share"
    )
    rng = np.random.default_rng(0)
    points, queries = uniform(10_000_000, 3, 4_000_000)
    degrees, columns = catalogue(5_000_000, rng)
    tree = kdstore.build(points, settings.folder / "shares.kds")
    stars = kdstore.build(degrees, settings.folder / "stars.kds", coords="radec", columns=columns)
    works = {
        "Building 10M points in memory": partial(kdstore.KDTree, points),
        "The same for 5M on the sphere": partial(kdstore.KDTree, degrees, coords="radec"),
        "Building the 10M to a file": partial(kdstore.build, points, settings.folder / "a.kds"),
        "The 5M to a packed file, with four columns": partial(
            kdstore.build, degrees, settings.folder / "b.kds", coords="radec", columns=columns
        ),
        "4M queries, k=1": partial(tree.query, queries),
        "4M queries, k=10": partial(tree.query, queries, 10),
        "`match` of 2M to stars with four columns": partial(
            stars.match, catalogue(2_000_000, rng)[0]
        ),
        "`cluster` of 10M points": partial(tree.cluster, 0.004, min_samples=4),
        "The same by friends-of-friends": partial(tree.cluster, 0.003),
    }
    for name, work in works.items():
        runs = []
        for _ in range(7):
            start = time.process_time()
            seconds = timed(partial(work, workers=2))[0]
            runs.append((2 * seconds / (time.process_time() - start) - 1, seconds))
        share, seconds = min(runs)
        row(name, duration(seconds), f"{share:.1%}")


def _touch_times(size: int) -> tuple[float, float]:
    def touch() -> None:
        np.zeros(size, np.uint8)[::4096] = 1

    time.sleep(8)
    idle, *freed = (timed(touch)[0] for _ in range(4))
    return idle, min(freed)


def _write_and_sync(content: bytes, path: Path) -> None:
    with open(path, "xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def build_file(settings: Settings) -> None:
    table(
        "Building 10M 3-D points to a file",
        "Threads",
        "Build",
        "Plain write and sync of as many bytes",
    )
    points, _ = uniform(10_000_000, 3, 0)
    index, plain = settings.folder / "build.kds", settings.folder / "plain"
    for threads in settings.threads:
        builds, writes = [], []
        for _ in range(5):
            builds.append(timed(partial(kdstore.build, points, index, workers=threads))[0])
            writes.append(timed(partial(_write_and_sync, index.read_bytes(), plain))[0])
            index.unlink()
            plain.unlink()
            os.sync()
        row(threads, duration(min(builds)), duration(min(writes)))


def scaling(settings: Settings) -> None:
    table("From 1M to 10M uniform 3-D points, one thread", "Time", "1M", "10M", "Growth")
    points, queries = uniform(10_000_000, 3, 500_000)
    sizes = (1_000_000, 10_000_000)
    trees = [kdstore.build(points[:size], settings.folder / f"{size}.kds") for size in sizes]
    cases = {
        f"a query, k={k}": [(partial(tree.query, queries, k), len(queries)) for tree in trees]
        for k in (1, 10)
    }
    cases["a point built"] = [(partial(kdstore.KDTree, points[:size]), size) for size in sizes]
    for name, pair in cases.items():
        small, large = np.min(
            [[timed(work)[0] / count for work, count in pair] for _ in range(9)], axis=0
        )
        row(name, duration(small), duration(large), f"{large / small:.2f}")


_WORKER = """
    from benchmarks.workloads import uniform
    points, queries = uniform(10_000_000, 3, 2_000_000)
    tree = kdstore.open(sys.argv[1])
    print(flush=True)
    for line in sys.stdin:
        k, workers = map(int, line.split())
        work, arguments = (tree.query, (queries, k)) if k else (kdstore.KDTree, (points,))
        print(timed(lambda: work(*arguments, workers=workers))[0], flush=True)
"""


def threads(settings: Settings) -> None:
    table(
        "10M 3-D points: two threads, and two one-thread processes doing the same work each",
        "Work",
        "Two threads",
        "Each of two processes",
        "Throughput",
    )
    path = settings.folder / "threads.kds"
    kdstore.build(uniform(10_000_000, 3, 0)[0], path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen(python(_WORKER, path), **pipes) as a,
        subprocess.Popen(python(_WORKER, path), **pipes) as b,
    ):
        a.stdout.readline()
        b.stdout.readline()

        def together(processes: list[subprocess.Popen[str]], k: int, workers: int) -> float:
            for process in processes:
                print(k, workers, file=process.stdin, flush=True)
            return np.mean([float(process.stdout.readline()) for process in processes])

        for name, k in (("2M queries, k=1", 1), ("2M queries, k=10", 10), ("build in memory", 0)):
            threaded, apart = np.min(
                [(together([a], k, 2), together([a, b], k, 1)) for _ in range(9)], axis=0
            )
            row(name, duration(threaded), duration(apart), f"{apart / 2 / threaded:.0%}")
