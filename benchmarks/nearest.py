"""Nearest-neighbour batches."""

from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import cKDTree
from threadpoolctl import threadpool_limits

import kdstore
from benchmarks.measure import (
    OURS,
    Settings,
    contenders,
    duration,
    race,
    ratio,
    row,
    summary,
    table,
    timed,
    versus,
)
from benchmarks.peers import peers_for
from benchmarks.workloads import Array, lidar_in_order, main_workloads, uniform


class Contest:
    """Every library's tree over one point set; ours is opened from its file."""

    def __init__(self, points: Array, settings: Settings) -> None:
        self.rounds = settings.rounds
        self.path = settings.folder / "contest.kds"
        kdstore.build(points, self.path).close()
        self.ours = kdstore.open(self.path)
        self.peers = peers_for(points)
        self.trees = {name: peer.build(points, 2) for name, peer in self.peers.items()}

    def run(self, queries: Array, k: int, threads: int = 1) -> dict[str, float]:
        """A heat on a twentieth of the queries, then all of them among those who did well."""
        middle, heat = len(queries) // 2, len(queries) // 20
        times = self._race(list(self.peers), queries[middle : middle + heat], k, threads)
        return self._race(contenders(times)[1:], queries, k, threads)

    def _race(self, peers: list[str], queries: Array, k: int, threads: int) -> dict[str, float]:
        entrants = {OURS: partial(self.ours.query, queries, k, workers=threads)}
        for name in peers:
            entrants[name] = partial(self.peers[name].query, self.trees[name], queries, k, threads)
        expected = entrants[OURS]()[0].ravel()
        tolerance = 1e-5 if queries.dtype == np.float32 else 1e-12

        # Distances, not rows: the peers break ties as they please.
        def check(name: str, result: Any) -> None:
            found = np.sqrt(result[0]) if name != OURS and self.peers[name].squared else result[0]
            np.testing.assert_allclose(found.ravel(), expected, rtol=tolerance, err_msg=name)

        with threadpool_limits(threads):
            return race(entrants, self.rounds, check)


def nearest(settings: Settings, dtype: str = "float64") -> None:
    cases = [(k, threads) for threads in settings.threads for k in (1, 10, 30)]
    table(
        f"Nearest neighbours, {dtype}: ratio (our time a query; the fastest peer's)",
        "Workload",
        *(f"k={k}, {threads} thread{'s' * (threads > 1)}" for k, threads in cases),
    )
    ratios: dict[tuple[str, int, int], float] = {}
    for name, points, queries in main_workloads(settings, dtype):
        contest = Contest(points, settings)
        results = {case: contest.run(queries, *case) for case in cases}
        row(name, *(versus(times, len(queries)) for times in results.values()))
        ratios |= {(name, *case): ratio(times) for case, times in results.items()}
    for threads in settings.threads if ratios else ():
        print(
            f"\nThreads: {threads}; {summary(x for key, x in ratios.items() if key[2] == threads)}"
        )
    if settings.chart and dtype == "float64":
        from benchmarks.chart import draw

        draw(
            {key[:2]: x for key, x in ratios.items() if key[2] == settings.threads[0]},
            settings.chart,
        )


def float32(settings: Settings) -> None:
    nearest(settings, "float32")


def large_k(settings: Settings) -> None:
    table("Many neighbours among 1M uniform 3-D points, one thread", "k", "Queries", "Ratio")
    points, queries = uniform(1_000_000, 3, 100_000)
    contest = Contest(points, settings)
    for k, count in ((20, 100_000), (100, 50_000), (10_000, 200)):
        row(f"{k:,}", f"{count:,}", versus(contest.run(queries[:count], k), count))
    table("LiDAR in file order, one thread", "k", "Ratio")
    points, queries = lidar_in_order(settings.data)
    contest = Contest(points, settings)
    for k in (16, 17, 24, 32, 33, 48, 64, 65, 128):
        row(k, versus(contest.run(queries, k), len(queries)))


def duplicates(settings: Settings) -> None:
    table(
        "1M 3-D points, 100k queries at the points or among them, one thread",
        "Points",
        "Build",
        "k=1",
        "k=10",
    )
    points, queries = uniform(1_000_000, 3, 100_000)
    queries[::2] = 0
    halved = points * (np.arange(len(points)) % 2)[:, np.newaxis]
    for name, data, asked in (
        ("all different", points, uniform(1_000_000, 3, 100_000)[1]),
        ("every second one equal", halved, queries),
        ("all equal", points * 0, queries),
    ):
        tree = kdstore.build(data, settings.folder / "duplicates.kds")
        work = [
            (partial(kdstore.KDTree, data), 1),
            *((partial(tree.query, asked, k), len(asked)) for k in (1, 10)),
        ]
        row(
            name, *(duration(min(timed(call)[0] for _ in range(5)) / count) for call, count in work)
        )
    table(
        "1M 12-D points of zeros and ones, 5,000 such queries, one thread",
        "k",
        "scipy",
        "With `balanced_tree=False`",
    )
    points, queries = (x.round() for x in uniform(1_000_000, 12, 5000))
    tree = kdstore.build(points, settings.folder / "binary.kds")
    peers = [cKDTree(points, balanced_tree=balanced) for balanced in (True, False)]

    def against(peer: cKDTree, k: int) -> str:
        entrants = {OURS: partial(tree.query, queries, k), "scipy": partial(peer.query, queries, k)}
        np.testing.assert_array_equal(*(call()[0] for call in entrants.values()))
        return versus(race(entrants, settings.rounds), len(queries))

    for k in (1, 10):
        row(k, *(against(peer, k) for peer in peers))
