"""Small and awkward calls. Each timing goes through many different queries, so that neither the
caches nor the branch predictor learn one answer."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.spatial
from threadpoolctl import threadpool_limits

import kdstore
from benchmarks.measure import OURS, Settings, duration, race, row, table, versus
from benchmarks.peers import PEERS
from benchmarks.workloads import Array

BATCHES = (1, 2, 10, 100, 1000, 10_000)
QUERIES = 20_000  # in one timing
MOST_CALLS = 4000
ROUNDS_EACH = 3  # short timings are noisy, so they get this many for each of the usual


def calls(settings: Settings) -> None:
    rng = np.random.default_rng(5)
    with threadpool_limits(1):
        for part in (
            _batches,
            _scipys_methods,
            _small_trees,
            _one_point,
            _thin_shards,
            _folder_batches,
            _views,
        ):
            part(settings, rng)


def _each(call: Callable[..., Any], inputs: Sequence[Any], *more: Any) -> Callable[[], Any]:
    def run() -> Any:
        for x in inputs:
            found = call(x, *more)
        return found

    return run


def _race(entrants: dict[str, Callable[[], Any]], settings: Settings) -> dict[str, float]:
    return race(entrants, ROUNDS_EACH * settings.rounds)


def _over(ours: Callable[[], Any], other: Callable[[], Any], per: int, settings: Settings) -> str:
    mine, theirs = _race({OURS: ours, "other": other}, settings).values()
    return f"**{mine / theirs:.2f}** ({duration(mine / per)}; {duration(theirs / per)})"


def _batches(settings: Settings, rng: np.random.Generator) -> None:
    headings = (f"{size:,}" for size in BATCHES)
    table("Uniform 3-D, one thread: ratio, and the time of a call", "Points", "k", *headings)
    for count in (10_000, 10_000_000):
        points, queries = rng.random((count, 3)), rng.random((QUERIES, 3))
        kdstore.build(points, settings.folder / "batches.kds")
        ours = kdstore.open(settings.folder / "batches.kds")
        asks = {OURS: partial(lambda tree, x, k, threads: tree.query(x, k, workers=threads), ours)}
        asks |= {name: partial(x.query, x.build(points, 1)) for name, x in PEERS.items()}
        for k in (1, 10):
            rows = [ask(queries, k, 1)[1].reshape(-1) for ask in asks.values()]
            np.testing.assert_equal(rows[1:], rows[:1] * len(PEERS))
            cells = []
            for size in BATCHES:
                batches = list(queries.reshape(-1, size, 3))[:MOST_CALLS]
                times = _race({name: _each(x, batches, k, 1) for name, x in asks.items()}, settings)
                cells.append(versus(times, len(batches)))
            row(f"{count:,}", k, *cells)


FORMS: dict[str, Callable[[Array], Any]] = {
    "floats": lambda x: x,
    "integers": lambda x: x.astype(int),
    "lists": lambda x: x.tolist(),
}
RADIUS = 80  # in a cube of side 1,000
POINT_METHODS: dict[str, Callable[..., Any]] = {
    "query": lambda x, tree: tree.query(x),
    "query, k=5": lambda x, tree: tree.query(x, 5),
    "query_ball_point": lambda x, tree: tree.query_ball_point(x, RADIUS),
    "query_ball_point, p=inf": lambda x, tree: tree.query_ball_point(x, RADIUS, np.inf),
}
TREE_METHODS: dict[str, Callable[..., Any]] = {
    "query_ball_tree": lambda tree: tree.query_ball_tree(tree, RADIUS),
    "query_pairs": lambda tree: tree.query_pairs(RADIUS),
    "query_pairs, array": lambda tree: tree.query_pairs(RADIUS, output_type="ndarray"),
    "count_neighbors": lambda tree: tree.count_neighbors(tree, RADIUS),
    "sparse_distance_matrix": lambda tree: tree.sparse_distance_matrix(tree, RADIUS),
}


def _scipys_methods(settings: Settings, rng: np.random.Generator) -> None:
    cases = list(itertools.product((100, 1000), FORMS))
    table("scipy's methods in 3-D: ratio to cKDTree", "Call", *(f"{n:,}, {x}" for n, x in cases))
    makers = {OURS: kdstore.KDTree, "scipy": scipy.spatial.cKDTree}
    cells: dict[str, list[str]] = {name: [] for name in ("build", *POINT_METHODS, *TREE_METHODS)}
    for count, form in cases:
        sets = list(FORMS[form](1000 * rng.random((20, count, 3))))
        points = list(FORMS[form](1000 * rng.random((1000, 3))))
        trees = {name: list(map(make, sets)) for name, make in makers.items()}
        times = _race({name: _each(make, sets) for name, make in makers.items()}, settings)
        cells["build"].append(versus(times, len(sets)))
        for method, call in POINT_METHODS.items():
            times = _race({name: _each(call, points, x[0]) for name, x in trees.items()}, settings)
            cells[method].append(versus(times, len(points)))
        for method, call in TREE_METHODS.items():
            times = _race({name: _each(call, x) for name, x in trees.items()}, settings)
            cells[method].append(versus(times, len(sets)))
    for method, each in cells.items():
        row(method, *each)


def _small_trees(settings: Settings, rng: np.random.Generator) -> None:
    table("A tree of 100 points: time over that of only building it", "And then", "Time")
    sets = list(rng.random((200, 100, 3)))
    for name, work in {
        "closing it": lambda x: kdstore.KDTree(x).close(),
        "asking its `leafsize`": lambda x: kdstore.KDTree(x).leafsize,
    }.items():
        row(name, _over(_each(work, sets), _each(kdstore.KDTree, sets), len(sets), settings))


def _folder(settings: Settings, points: Array, grid: tuple[int, ...]) -> kdstore.KDTree:
    """A shard for each cell of a grid over the unit cube."""
    folder = settings.folder / f"{math.prod(grid)} shards"
    cells = np.ravel_multi_index(tuple((points * grid).astype(int).T), grid)
    order, writer = np.argsort(cells, kind="stable"), kdstore.ShardWriter(folder, 3)
    shards = np.split(order, np.cumsum(np.bincount(cells))[:-1])
    writer.publish(
        len(points), [writer.write_points(i, points[x], x) for i, x in enumerate(shards)]
    )
    return kdstore.open(folder)


def _one_point(settings: Settings, rng: np.random.Generator) -> None:
    points, queries = rng.random((1_000_000, 3)), list(rng.random((QUERIES, 3)))
    kdstore.build(points, settings.folder / "one.kds")
    file = kdstore.open(settings.folder / "one.kds")
    half, hidden, boxes = points[:, 0] < 0.5, rng.random(len(points)) < 0.5, np.add(queries, 0.02)
    trees = {
        "a view of half of space": file.where(half),
        "a view of a random half": file.where(hidden),
        "a folder of 4 shards": _folder(settings, points, (2, 2, 1)),
        "a folder of 3,000 shards": _folder(settings, points, (20, 15, 10)),
    }
    variants = {
        "`return_points`": _each(lambda x: file.query(x, return_points=True), queries),
        "ranks `[1, 3]`": _each(lambda x: file.query(x, [1, 3]), queries),
        "a bound": _each(lambda x: file.query(x, distance_upper_bound=0.01), queries),
        "a mask of a random half": _each(lambda x: file.query(x, mask=hidden), queries),
        "`workers=-1`": _each(lambda x: file.query(x, workers=-1), queries),
        "a box of 8 points": _each(
            lambda x: file.query_box(x[0], x[1]), list(zip(queries, boxes, strict=True))
        ),
        **{name: _each(lambda x, y: y.query(x), queries, tree) for name, tree in trees.items()},
    }
    table("One point among 1M: time over the plain call's", "With", "Time")
    for name, work in variants.items():
        row(name, _over(work, _each(lambda x: file.query(x), queries), QUERIES, settings))


def _thin_shards(settings: Settings, rng: np.random.Generator) -> None:
    points, queries = rng.random((1_000_000, 3)), list(rng.random((QUERIES, 3)))
    trees = _folder(settings, points, (300, 1, 1)), kdstore.KDTree(points)
    table("One point on 300 thin shards: time over one tree's in memory", "k", "Time")
    for k in (1, 10):
        row(k, _over(*(_each(x.query, queries, k) for x in trees), QUERIES, settings))


BATCH_METHODS: dict[str, Callable[..., Any]] = {
    "query": lambda x, tree: tree.query(x),
    "query, k=10, points": lambda x, tree: tree.query(x, 10, return_points=True),
    "query_radius, sorted": lambda x, tree: tree.query_radius(x, 0.012, sort=True).indices,
    "count_radius": lambda x, tree: tree.count_radius(x, 0.012),
    "query_box, sorted": lambda x, tree: tree.query_box(x, x + 0.02, sort=True).indices,
}
WHOLE_METHODS: dict[str, Callable[..., Any]] = {
    "query_self": lambda tree: tree.query_self(),
    "query_pairs": lambda tree: len(tree.query_pairs(0.004, output_type="ndarray")),
    "count_neighbors": lambda tree: tree.count_neighbors(tree, 0.004),
}


def _folder_batches(settings: Settings, rng: np.random.Generator) -> None:
    points, queries = rng.random((2_000_000, 3)), rng.random((100_000, 3))
    kdstore.build(points, settings.folder / "whole.kds")
    trees = _folder(settings, points, (5, 5, 2)), kdstore.open(settings.folder / "whole.kds")
    sizes = (100, 1000, 100_000)
    table(
        "2M points in 50 shards: time over one file's", "Call", *(f"{x:,} queries" for x in sizes)
    )
    for name, call in BATCH_METHODS.items():
        np.testing.assert_equal(*(call(queries, tree) for tree in trees))
        cells = []
        for size in sizes:
            batches = list(queries.reshape(-1, size, 3))
            ours, files = (_each(call, batches, tree) for tree in trees)
            cells.append(_over(ours, files, len(batches), settings))
        row(name, *cells)
    table("The same, over all the points", "Call", "Time")
    for name, call in WHOLE_METHODS.items():
        np.testing.assert_equal(*map(call, trees))
        row(name, _over(partial(call, trees[0]), partial(call, trees[1]), 1, settings))


def _views(settings: Settings, rng: np.random.Generator) -> None:
    points, queries = rng.random((2_000_000, 3)), rng.random((20_000, 3))
    kdstore.build(points, settings.folder / "viewed.kds")
    file, chances = kdstore.open(settings.folder / "viewed.kds"), rng.random(len(points))
    table(
        "Views of 2M points: time over that of a tree of their rows",
        *("Keeping", "k=1", "k=10", "Radius", "k=10 by `mask=`", "Making it, over building all"),
    )
    for name, flags in {
        "half of space": points[:, 0] < 0.5,
        "a random fifth": chances < 0.2,
        "a random tenth": chances < 0.1,
        "a random thousandth": chances < 0.001,
    }.items():
        view, alone = file.where(flags), kdstore.KDTree(points[flags])
        np.testing.assert_equal(view.query(queries, 10)[0], alone.query(queries, 10)[0])
        radius = (10 / flags.sum() / 4) ** (1 / 3)
        works = [
            *([partial(x.query, queries, k) for x in (view, alone)] for k in (1, 10)),
            [partial(x.query_radius, queries, radius) for x in (view, alone)],
            [partial(file.query, queries, 10, mask=~flags), partial(alone.query, queries, 10)],
            [partial(file.where, flags), partial(kdstore.KDTree, points)],
        ]
        row(name, *(_over(*pair, 1, settings) for pair in works))
