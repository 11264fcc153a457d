"""What a file gives: instant opening, shared pages, cheap cold queries."""

import pickle
import statistics
import subprocess
from contextlib import ExitStack
from pathlib import Path

import joblib
import numpy as np

import kdstore
from benchmarks.measure import (
    Settings,
    duration,
    numbers_from,
    process_counter,
    python,
    row,
    table,
)
from benchmarks.peers import PEERS
from benchmarks.workloads import uniform

POINTS = 10_000_000


def _saved(settings: Settings) -> tuple[Path, Path]:
    points, _ = uniform(POINTS, 3, 0)
    ours, pickled = settings.folder / "files.kds", settings.folder / "scipy.pickle"
    kdstore.build(points, ours).close()
    pickled.write_bytes(pickle.dumps(PEERS["scipy"].build(points, 1), protocol=5))
    return ours, pickled


_LOADERS = """
    import pickle, scipy.spatial
    def load(path):
        return kdstore.open(path) if path.endswith(".kds") else pickle.load(open(path, "rb"))
"""


def opening(settings: Settings) -> None:
    code = """
    before = process_counter("status", "RssAnon")
    start = time.perf_counter()
    tree = load(sys.argv[1])
    tree.query([0.3, 0.6, 0.9])
    print(time.perf_counter() - start, process_counter("status", "RssAnon") - before)
    """
    table(
        "A new process opens 10M cached 3-D points and answers one query (median of 9)",
        "Tree",
        "Time",
        "Private memory",
        "Bytes a point",
    )
    for name, path in zip(("kdstore", "scipy, unpickled"), _saved(settings), strict=True):
        seconds, private = np.median(
            [numbers_from(_LOADERS + code, path) for _ in range(9)], axis=0
        )
        row(
            name,
            duration(seconds),
            f"{private / 1e6:.2f} MB",
            f"{path.stat().st_size / POINTS:.1f}",
        )


def sharing(settings: Settings) -> None:
    code = """
    print(flush=True)
    input()
    tree = load(sys.argv[1])
    rng = np.random.default_rng(os.getpid())
    for _ in range(100):
        tree.query(rng.random((10_000, 3)))
    print(flush=True)
    input()
    """
    table(
        "Eight processes each make 1M queries all over 10M points",
        "Tree",
        "Memory beyond the interpreters",
        "Times our file's size",
    )
    paths = _saved(settings)
    for name, path in zip(("kdstore", "scipy"), paths, strict=True):
        with ExitStack() as stack:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            readers = [
                stack.enter_context(subprocess.Popen(python(_LOADERS + code, path), **pipes))
                for _ in range(8)
            ]
            held = []
            for _ in range(2):
                for reader in readers:
                    reader.stdout.readline()
                held.append(
                    sum(process_counter("smaps_rollup", "Pss", reader.pid) for reader in readers)
                )
                for reader in readers:
                    print(file=reader.stdin, flush=True)
        growth = held[1] - held[0]
        row(name, f"{growth / 1e6:,.0f} MB", f"{growth / paths[0].stat().st_size:.2f}")


_SCATTERED = """
    import joblib, sklearn.neighbors
    path, queries = sys.argv[1], np.random.default_rng(int(sys.argv[2])).random((100, 3))
    evict(path)
    before, start = process_counter("io", "read_bytes"), time.perf_counter()
    tree = kdstore.open(path) if path.endswith(".kds") else joblib.load(path, mmap_mode="r")
    found = tree.query(queries, 10)[0]
    print(time.perf_counter() - start, process_counter("io", "read_bytes") - before, found.sum())
"""

_BATCH = """
    path, queries = sys.argv[1], np.random.default_rng(0).random((1_000_000, 3))
    def read():
        buffer = bytearray(1 << 20)
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    evict(path)
    sequential = timed(read)[0]
    evict(path)
    tree = kdstore.open(path)
    print(sequential, *(timed(lambda: tree.query(queries, 10))[0] for _ in range(2)))
"""


def cold(settings: Settings) -> None:
    points, _ = uniform(POINTS, 3, 0)
    ours, theirs = settings.folder / "files.kds", settings.folder / "sklearn.joblib"
    kdstore.build(points, ours).close()
    joblib.dump(PEERS["sklearn"].build(points, 1), theirs)
    table(
        "100 scattered queries, k=10, on 10M uncached points (median of 5)",
        "Tree",
        "Time",
        "Read a query",
    )
    runs = np.array(
        [[numbers_from(_SCATTERED, path, seed) for path in (ours, theirs)] for seed in range(5)]
    )
    np.testing.assert_allclose(runs[:, 0, 2], runs[:, 1, 2])
    for name, (seconds, read, _) in zip(
        ("kdstore", "scikit-learn, mapped by joblib"), np.median(runs, axis=0), strict=True
    ):
        row(name, duration(seconds), f"{read / 100 / 1024:,.0f} KiB")

    table(
        "1M queries, k=10, on the same file (median of 7)",
        "Sequential read",
        "Cold batch",
        "Warm batch",
        "Cold over read plus warm",
    )
    batches = [numbers_from(_BATCH, ours) for _ in range(7)]
    overhead = statistics.median(first / (read + again) for read, first, again in batches)
    row(*map(duration, np.median(batches, axis=0)), f"{overhead:.2f}")
