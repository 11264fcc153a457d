"""Radius queries, pairs and other geometries."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import cKDTree
from sklearn.neighbors import BallTree

import kdstore
from benchmarks.measure import OURS, Settings, race, row, table, versus
from benchmarks.peers import PEERS
from benchmarks.workloads import cities, uniform

EARTH_RADIUS_METRES = 6_371_008.8


def _compare(
    settings: Settings,
    title: str,
    entrants: Mapping[str, Callable[[], Any]],
    gist: Callable[[str, Any], Any],
) -> None:
    expected = gist(OURS, entrants[OURS]())

    def check(name: str, result: Any) -> None:
        np.testing.assert_allclose(gist(name, result), expected, rtol=1e-9, err_msg=name)

    row(title, versus(race(entrants, settings.rounds, check)))


def _row_sums(name: str, result: Any) -> list[int]:
    lists = (
        result if name in (OURS, "scipy", "sklearn") else result[0 if name == "flannrust" else 1]
    )
    return [int(np.sum(rows)) for rows in lists]


def ranges(settings: Settings) -> None:
    table(
        "1M uniform 3-D points, 200k queries, about 30 hits each, one thread",
        "Query",
        "Ratio (our time; the peer's)",
    )
    points, queries = uniform(1_000_000, 3, 200_000)
    r = (30 / len(points) / (4 / 3 * np.pi)) ** (1 / 3)
    ours = kdstore.build(points, settings.folder / "ranges.kds")
    trees = {name: peer.build(points, 1) for name, peer in PEERS.items()}
    scipy = trees["scipy"]
    entrants = {
        OURS: partial(ours.query_radius, queries, r),
        "scipy": partial(scipy.query_ball_point, queries, r, return_sorted=False),
        "flannrust": partial(trees["flannrust"].query_radius, queries, r * r, sorted=False),
        "pynanoflann": partial(trees["pynanoflann"].radius_neighbors, queries, r),
        "sklearn": partial(trees["sklearn"].query_radius, queries, r),
    }
    _compare(settings, "`query_radius`", entrants, _row_sums)

    def against_scipy(
        title: str,
        call: Callable[[Any], Any],
        gist: Callable[[Any], Any],
        trees: Any = (ours, scipy),
    ) -> None:
        entrants = {
            name: partial(call, tree) for name, tree in zip((OURS, "scipy"), trees, strict=True)
        }
        _compare(settings, title, entrants, lambda _, result: gist(result))

    against_scipy(
        "`query_ball_point`",
        lambda tree: tree.query_ball_point(queries, r),
        lambda lists: np.concatenate(lists),
    )
    against_scipy(
        "`query_pairs`, as an array",
        lambda tree: tree.query_pairs(r, output_type="ndarray"),
        lambda pairs: np.sort(pairs @ [len(points), 1]),
    )
    against_scipy("`count_neighbors`", lambda tree: tree.count_neighbors(tree, r), int)
    for p in (1, 3):
        against_scipy(
            f"k=10, p={p}", lambda tree, p=p: tree.query(queries, 10, p=p), lambda found: found[0]
        )
    periodic = (
        kdstore.build(points, settings.folder / "periodic.kds", boxsize=1),
        cKDTree(points, boxsize=1),
    )
    against_scipy(
        "k=10, periodic", lambda tree: tree.query(queries, 10), lambda found: found[0], periodic
    )

    if (settings.data / "cities.csv").exists():
        places, visits = cities(settings.data)
        globe = kdstore.build(places, settings.folder / "cities.kds", coords="latlon")
        ball = BallTree(np.radians(places), metric="haversine")
        _compare(
            settings,
            'k=1, `coords="latlon"` (cities, 100k queries)',
            {
                OURS: partial(globe.query, visits),
                "haversine BallTree": partial(ball.query, np.radians(visits)),
            },
            lambda name, found: found[0].ravel() * (1 if name == OURS else EARTH_RADIUS_METRES),
        )
