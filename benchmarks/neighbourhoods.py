"""Clusters, normals and aggregates. Each peer has a process of its own, to limit its threads."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import kdstore
from benchmarks.measure import (
    OURS,
    Settings,
    contenders,
    duration,
    numbers_from,
    process_counter,
    row,
    table,
    timed,
    versus,
)
from benchmarks.workloads import Array, lidar
from kdstore import KDTree

_MIN_SAMPLES, _NEIGHBOURS = 10, 20

_PEER = """
name, work, path, threads, radius, rounds = sys.argv[1:]
os.environ["OMP_NUM_THREADS"] = os.environ["PARLAY_NUM_THREADS"] = threads
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(threads)])
from benchmarks.neighbourhoods import run_peer
print(*run_peer(name, work, np.load(path), int(threads), float(radius), int(rounds)))
"""

_MEMORY = """
tree = kdstore.open(sys.argv[1])
tree.warm()
kdstore.KDTree([[0]]).cluster(1)  # for the imports
before = process_counter("status", "VmRSS")
tree.cluster(float(sys.argv[2]), min_samples=int(sys.argv[3]))
print((process_counter("status", "VmHWM") - before) / tree.n)
"""

# Past so many seconds a peer is run only once.
_SLOW_SECONDS = 3

# Open3D lists every pair, in 4 bytes each, and is not run where they would not fit.
_LISTED_PAIR_BYTES = 6


def neighbourhoods(settings: Settings) -> None:
    clusters(settings)
    friends(settings)
    normals(settings)
    aggregates(settings)


def run_peer(
    name: str, work: str, points: Array, threads: int, radius: float, rounds: int
) -> tuple[float, float]:
    """Return a peer's best time, and how many clusters it found or its normals' mean steepness."""
    run = _peer(name, work, points, threads, radius)
    seconds, found = timed(run)
    for _ in range(rounds - 1 if seconds < _SLOW_SECONDS else 0):
        seconds = min(seconds, timed(run)[0])
    return seconds, found.max() + 1 if work == "cluster" else abs(found[:, 2]).mean()


def _peer(name: str, work: str, points: Array, threads: int, radius: float) -> Callable[[], Any]:
    if name == "dbscan":
        import dbscan

        return lambda: dbscan.DBSCAN(points, radius, _MIN_SAMPLES)[0]
    if name == "small_gicp":
        import small_gicp

        def estimated() -> Any:
            cloud = small_gicp.PointCloud(points)
            small_gicp.estimate_normals(
                cloud, small_gicp.KdTree(cloud, threads), _NEIGHBOURS, threads
            )
            return cloud.normals()

        return estimated
    import open3d

    def by_open3d() -> Any:
        cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
        if work == "cluster":
            return np.asarray(cloud.cluster_dbscan(radius, _MIN_SAMPLES))
        cloud.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(_NEIGHBOURS))
        return np.asarray(cloud.normals)

    return by_open3d


def _best(work: Callable[[], Any], rounds: int) -> float:
    return min(timed(work)[0] for _ in range(rounds))


def _peers(
    settings: Settings, names: list[str], work: str, points: Array, threads: int, radius: float = 0
) -> dict[str, list[float]]:
    np.save(path := settings.folder / "points.npy", points - points.mean(axis=0))
    return {x: numbers_from(_PEER, x, work, path, threads, radius, settings.rounds) for x in names}


def _clouds(data: Path) -> Iterator[tuple[str, Array, tuple[float, ...]]]:
    yield "lone-star.laz", lidar(data), (0.1, 0.4)
    rng = np.random.default_rng(1)
    centres = rng.random((200, 3))[rng.integers(200, size=2_000_000)]
    yield "2M in 200 Gaussians", centres + rng.normal(0, 0.01, centres.shape), (0.003, 0.01)


def _clustered(points: Array, radius: float, min_samples: int, threads: int) -> Array:
    return KDTree(points, workers=threads).cluster(radius, min_samples=min_samples, workers=threads)


def clusters(settings: Settings) -> None:
    title = f"DBSCAN with min_samples={_MIN_SAMPLES}, builds included"
    table(
        title, "Data", "Radius", "Threads", "Ratio", "Clusters: ours; the peers'", "Bytes a point"
    )
    for name, points, radii in _clouds(settings.data):
        tree = kdstore.build(points, path := settings.folder / "cloud.kds")
        for radius in radii:
            pairs = tree.count_radius(points[::100], radius).sum() * 100
            fits = pairs * _LISTED_PAIR_BYTES < process_counter("../meminfo", "MemAvailable") / 2
            (memory,) = numbers_from(_MEMORY, path, radius, _MIN_SAMPLES)
            names = ["dbscan", "Open3D"][: 1 + fits]
            for threads in settings.threads:
                ours = partial(_clustered, points, radius, _MIN_SAMPLES, threads)
                theirs = _peers(settings, names, "cluster", points, threads, radius)
                times = {OURS: _best(ours, settings.rounds)} | {x: y[0] for x, y in theirs.items()}
                counts = "; ".join(
                    f"{x:,.0f}" for x in (ours().max() + 1, *(y[1] for y in theirs.values()))
                )
                row(name, radius, threads, versus(times), counts, f"{memory:.0f}")
                names = [x for x in contenders(times) if x != OURS]


def friends(settings: Settings) -> None:
    points = np.random.default_rng(2).random((2_000_000, 3))
    radius, tree = 0.7 / len(points) ** (1 / 3), KDTree(points)
    title = "Friends-of-friends on 2M uniform points, at 0.7 of their spacing"
    table(title, "Threads", "`cluster`", "With its build", "`query_pairs` alone", "Ratio")
    for threads in settings.threads:
        own, built, pairs = (
            _best(work, settings.rounds)
            for work in (
                partial(tree.cluster, radius, workers=threads),
                partial(_clustered, points, radius, 1, threads),
                partial(tree.query_pairs, radius, output_type="ndarray", workers=threads),
            )
        )
        row(threads, *map(duration, (own, built, pairs)), f"**{pairs / own:.1f}**")


def normals(settings: Settings) -> None:
    points = lidar(settings.data)
    title = f"Normals of lone-star.laz, k={_NEIGHBOURS}, builds included; centred for the peers"
    table(title, "Threads", "Ratio")
    for threads in settings.threads:

        def ours(threads: int = threads) -> Array:
            return KDTree(points, workers=threads).normals(_NEIGHBOURS, workers=threads)[0]

        theirs = _peers(settings, ["small_gicp", "Open3D"], "normals", points, threads)
        assert all(abs(x[1] - ours()[:, 2].mean()) < 1e-3 for x in theirs.values())
        times = {OURS: _best(ours, settings.rounds)} | {x: y[0] for x, y in theirs.items()}
        row(threads, versus(times))


def aggregates(settings: Settings) -> None:
    cities = pd.read_csv(settings.data / "cities.csv", keep_default_na=False)
    columns = {"population": cities["population"], "share": cities["population"] / 7e9}
    places, rng = cities[["latitude", "longitude"]].to_numpy(), np.random.default_rng(3)
    tree = kdstore.build(places, settings.folder / "cities.kds", coords="latlon", columns=columns)
    x = places[rng.integers(len(places), size=500_000)] + rng.normal(0, 0.01, (500_000, 2))
    table(
        "Aggregates for 500k places near the cities", "Work", "Time", "Against", "Time", "Over it"
    )
    for kilometres in (25, 250):
        counting = partial(tree.count_radius, x, kilometres * 1000)
        plain, hits = _best(counting, settings.rounds), int(counting().sum())
        for name in columns:
            own = _best(
                partial(tree.aggregate, x, name, "sum", radius=kilometres * 1000), settings.rounds
            )
            work = f"The sum of `{name}` within {kilometres} km: {hits / len(x):,.0f} each"
            extra = f"{own / plain:.1f}; {(own - plain) / hits * 1e9:.2f} ns more a neighbour"
            row(work, duration(own), "`count_radius`", duration(plain), extra)
    plain = _best(partial(tree.query, x, 8), settings.rounds)
    own = _best(partial(tree.aggregate, x, "share", k=8, power=2), settings.rounds)
    row(
        "An inverse-distance mean of 8",
        duration(own),
        "`query`",
        duration(plain),
        f"{own / plain:.2f}",
    )
