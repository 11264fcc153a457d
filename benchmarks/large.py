"""Builds far beyond the memory budget."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import kdstore
from benchmarks.measure import Settings, duration, numbers_from, row, table, timed
from benchmarks.workloads import Array

CHUNK = 500_000

_BUILD = """
    import resource
    from benchmarks.large import chunks
    resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
    path, count, dtype, memory = sys.argv[1:]
    seconds, tree = timed(lambda: kdstore.build(chunks(int(count), dtype), path, memory=memory))
    # The index itself is written through a map, which these counters miss.
    moved = process_counter("io", "rchar") + process_counter("io", "wchar") + tree.nbytes
    print(seconds, process_counter("status", "VmHWM"), moved)
"""


def chunks(count: int, dtype: str) -> Iterator[Array]:
    rng = np.random.default_rng(5)
    for _ in range(count // CHUNK):
        yield rng.random((CHUNK, 3), dtype)


def _check_against_brute_force(tree: kdstore.KDTree, dtype: str, k: int = 5) -> None:
    queries = np.random.default_rng(6).random((8, 3))
    found, rows = tree.query(queries, k)
    candidates: list[list[tuple[float, int]]] = [[] for _ in queries]
    for number, chunk in enumerate(chunks(tree.n, dtype)):
        x = chunk[:, 0].astype(float)
        for query, reach, kept in zip(queries, found[:, -1], candidates, strict=True):
            # Farther than our own k-th along one axis, a point could not displace it.
            near = np.flatnonzero(np.abs(x - query[0]) <= reach)
            distances = np.sqrt(sum(((chunk[near] - query) ** 2).T))
            kept += sorted(zip(distances.tolist(), (near + number * CHUNK).tolist(), strict=True))[
                :k
            ]
    for kept, distances, numbers in zip(candidates, found, rows, strict=True):
        assert sorted(kept)[:k] == list(zip(distances, numbers, strict=True))


def large(settings: Settings, count: int = 200_000_000, dtype: str = "float64") -> None:
    path, small = settings.folder / "large.kds", settings.folder / "small.kds"
    points = np.vstack(list(chunks(10_000_000, dtype)))
    references = []
    for make in (lambda: chunks(len(points), dtype), lambda: points):
        builds = []
        for _ in range(3):
            builds.append(timed(partial(kdstore.build, make(), small))[0] / len(points))
            small.unlink()
        references.append(np.median(builds))
    kdstore.build(points[:1_000_000], small)
    seconds, resident, moved = numbers_from(_BUILD, path, count, dtype, "512MB")
    _check_against_brute_force(kdstore.open(path), dtype)
    opens = np.median(
        [[timed(partial(kdstore.open, x))[0] for x in (path, small)] for _ in range(200)], axis=0
    )

    table(
        f'{count:,} 3-D {dtype} points from a generator, memory="512MB", 1 GB data segment',
        "Measure",
        "Value",
    )
    row("Time", duration(seconds))
    for source, reference in zip(("the same generator", "an array"), references, strict=True):
        row(
            f"Time a point, over that of 10M points from {source}",
            f"{seconds / count / reference:.2f}",
        )
    row("Peak resident memory, mapped pages included", f"{resident / 1e6:,.0f} MB")
    row("Bytes read and written, over the data's", f"{moved / (count * points[0].nbytes):.1f}")
    row("Time to open it; and a 1M-point file", "; ".join(map(duration, opens)))


def billion(settings: Settings) -> None:
    large(settings, 1_000_000_000, "float32")
