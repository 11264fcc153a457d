"""An index that keeps changing, against a fresh build, flannrust's dynamic tree and SQLite."""

import sqlite3
import statistics
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import flannrust
import numpy as np

import kdstore
from benchmarks.measure import OURS, Settings, duration, race, row, table, timed

POINTS, COMMITS, BATCH, QUERIES = 2_000_000, 200, 10_000, 50_000

# A fresh build takes longer than all else, so only every so many versions are queried. It shares no
# factor with the merges' rhythm.
QUERIED_EVERY = 7

# SQLite would take minutes over all the batches. It gains by this, as its table stays smaller.
SQLITE_EVERY = 10


def updates(settings: Settings) -> None:
    _churn(settings)
    _durable_appends(settings)
    _in_memory()
    _single_rows(settings)
    _deleted_region(settings)


def _changes(batch: int, deleting: bool) -> Iterator[tuple[Any, Any]]:
    """Points to add, and random live rows to delete."""
    rng, live = np.random.default_rng(1), np.arange(POINTS)
    for commit in range(COMMITS):
        places = rng.choice(POINTS, batch if deleting else 0, replace=False)
        yield rng.random((batch, 3)), live[places]
        live[places] = POINTS + commit * batch + np.arange(len(places))


def _start(count: int = POINTS) -> Any:
    return np.random.default_rng(0).random((count, 3))


def _dynamic(points: Any) -> Any:
    tree = flannrust.DynamicKDTree(3, dtype="float64")
    tree.add_points(points)
    return tree


def _change_dynamic(tree: Any, points: Any, rows: Any) -> None:
    tree.add_points(points)
    for deleted in rows.tolist():
        tree.remove_point(deleted)


def _churn(settings: Settings) -> None:
    start, queries = _start(), np.random.default_rng(2).random((QUERIES, 3))
    folder, peer = settings.folder / "churn", _dynamic(start)
    tree = kdstore.build(start, folder, folder=True)
    fresh_bytes = kdstore.KDTree(start).nbytes
    commits, sizes, segments, firsts = [], [], [], []
    spent: dict[tuple[str, int], float] = defaultdict(float)
    for commit, (points, rows) in enumerate(_changes(BATCH, deleting=True)):
        seconds, tree = timed(partial(kdstore.update, tree, append=points, delete=rows, workers=1))
        _change_dynamic(peer, points, rows)
        commits.append(seconds)
        sizes.append(sum(file.stat().st_size for file in folder.iterdir()) / fresh_bytes)
        segments.append(len(tree.segments))
        if commit % QUERIED_EVERY == QUERIED_EVERY - 1:
            firsts.append(timed(partial(kdstore.open(folder).query, queries[0]))[0])
            fresh = kdstore.build(tree.data, settings.folder / "fresh.kds", invalid="skip")
            for k in (1, 10):
                for name, seconds in _query_times(tree, fresh, peer, queries, k, settings).items():
                    spent[name, k] += seconds / (COMMITS // QUERIED_EVERY) / QUERIES
    title = f"{POINTS:,} points; {COMMITS} commits that each add {BATCH:,} and delete as many"
    table(
        title, "A query, over the versions", "Time", "Over a fresh build's", "flannrust's over ours"
    )
    for k in (1, 10):
        ours = spent[OURS, k]
        ratios = ours / spent["fresh", k], spent["flannrust", k] / ours
        row(f"k={k}", duration(ours), *(f"{x:.2f}" for x in ratios))
    table("Its commits, on one thread", "Measure", "Mean", "Median", "Most")
    for name, values, shown in (
        ("Time", commits, duration),
        ("Segments", segments, "{:.1f}".format),
        ("Disk, over a fresh file's", sizes, "{:.2f}".format),
        ("A new reader's first query", firsts, duration),
    ):
        row(name, *(shown(x(values)) for x in (statistics.mean, statistics.median, max)))


def _query_times(
    tree: Any, fresh: Any, peer: Any, queries: Any, k: int, settings: Settings
) -> dict[str, float]:
    answers = [x.query(queries, k) for x in (tree, fresh)]
    assert all(map(np.array_equal, *answers))
    rounds = [
        [timed(partial(x.query, queries, k))[0] for x in (tree, fresh)]
        for _ in range(settings.rounds)
    ]
    peer_seconds, (squares, _) = timed(partial(peer.query, queries, k))
    assert np.allclose(np.sqrt(squares).ravel(), answers[0][0].ravel())
    ours, built = np.min(rounds, axis=0)
    return {OURS: ours, "fresh": built, "flannrust": peer_seconds}


class _RTree:
    """With its default journal."""

    def __init__(self, path: Path, points: Any) -> None:
        self.database, self.n = sqlite3.connect(path), 0
        self.database.execute("pragma synchronous = FULL")
        self.database.execute("create virtual table t using rtree(id, x0, x1, y0, y1, z0, z1)")
        self.add(points)

    def add(self, points: Any) -> None:
        records = ((i, x, x, y, y, z, z) for i, (x, y, z) in enumerate(points.tolist(), self.n))
        with self.database:
            self.database.executemany("insert into t values (?, ?, ?, ?, ?, ?, ?)", records)
        self.n += len(points)

    def delete(self, number: int) -> None:
        with self.database:
            self.database.execute("delete from t where id = ?", (number,))

    def close(self) -> None:
        self.database.close()


def _durable_appends(settings: Settings) -> None:
    tree, ours = kdstore.build(_start(), settings.folder / "appends", folder=True), 0.0
    peers = {n: _RTree(settings.folder / f"{n}.sqlite", _start(n)) for n in (POINTS, 0)}
    theirs = dict.fromkeys(peers, 0.0)
    for commit, (points, _) in enumerate(_changes(BATCH, deleting=False)):
        seconds, tree = timed(partial(kdstore.update, tree, append=points, workers=1))
        ours += seconds
        for n, peer in peers.items() if commit % SQLITE_EVERY == 0 else ():
            theirs[n] += timed(partial(peer.add, points))[0] * SQLITE_EVERY
    title = f"Durable appends alone, on one thread: {COMMITS * BATCH / ours:,.0f} points a second"
    table(title, "SQLite's R*Tree, from", "Points a second", "Ratio")
    for n, peer in peers.items():
        row(f"{n:,} points", f"{COMMITS * BATCH / theirs[n]:,.0f}", f"**{theirs[n] / ours:.1f}**")
        peer.close()


def _in_memory() -> None:
    title = (
        f"updated, against flannrust, through {COMMITS} batches or as many as add {POINTS:,} points"
    )
    table(title, "Each", "Mean", "flannrust's", "Ratio", "Median", "flannrust's", "Ratio")
    start = _start()
    for batch in (1000, 10_000, 100_000):
        for deleting in (False, True):
            tree, peer, times = kdstore.KDTree(start), _dynamic(start), []
            for points, rows in islice(_changes(batch, deleting), POINTS // batch):
                seconds, tree = timed(partial(tree.updated, points, delete=rows))
                times.append((seconds, timed(partial(_change_dynamic, peer, points, rows))[0]))
            cells = []
            for ours, theirs in (np.mean(times, axis=0), np.median(times, axis=0)):
                cells += [duration(ours), duration(theirs), f"**{theirs / ours:.1f}**"]
            row(f"Adds {batch:,}{', deletes as many' if deleting else ''}", *cells)


def _single_rows(settings: Settings) -> None:
    rng, sizes, count = np.random.default_rng(3), (200_000, 20_000_000), 1000
    trees = {n: kdstore.build(_start(n), settings.folder / f"{n}", folder=True) for n in sizes}
    times = defaultdict(list)
    with closing(_RTree(settings.folder / "single.sqlite", _start(sizes[0]))) as peer:
        for point, share in zip(
            rng.random((count, 1, 3)), rng.permutation(count) / count, strict=True
        ):
            for n in sizes:
                for verb, change in (
                    ("add", {"append": point}),
                    ("delete", {"delete": int(share * n)}),
                ):
                    seconds, trees[n] = timed(partial(kdstore.update, trees[n], **change))
                    times[verb, n].append(seconds)
            times["add", 0].append(timed(partial(peer.add, point))[0])
            times["delete", 0].append(timed(partial(peer.delete, int(share * sizes[0])))[0])
    title = f"A one-row commit; means of {count:,}"
    table(title, "To", "200k points", "SQLite's", "Over SQLite's", "20M points", "Over 200k's")
    for verb in ("add", "delete"):
        small, large, theirs = (statistics.mean(times[verb, n]) for n in (*sizes, 0))
        cells = duration(theirs), f"{small / theirs:.2f}", duration(large), f"{large / small:.2f}"
        row(verb, duration(small), *cells)


def _deleted_region(settings: Settings) -> None:
    points, rng = _start(), np.random.default_rng(4)
    table(
        "20,000 queries inside a deleted region: time over that after `compact`",
        "Region",
        "k=1",
        "k=10",
    )
    for name, norm in (("A cube", np.inf), ("A ball", 2)):
        around = 0.25 + rng.random((50_000, 3)) / 2
        queries, gone = (np.linalg.norm(x - 0.5, norm, axis=1) < 0.25 for x in (around, points))
        holed = kdstore.update(
            kdstore.build(points, settings.folder / name, folder=True), delete=gone.nonzero()[0]
        )
        trees, cells = {OURS: holed, "compacted": kdstore.compact(holed.path)}, []
        for k in (1, 10):
            works = {
                x: partial(tree.query, around[queries][:20_000], k) for x, tree in trees.items()
            }
            ours, compacted = race(works, 2 * settings.rounds).values()
            cells.append(f"**{ours / compacted:.2f}** ({duration(ours / 20_000)})")
        row(name, *cells)
