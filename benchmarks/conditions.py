"""Searches under conditions, and rows by their keys. Values do not follow space."""

import sqlite3
import statistics
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute
from scipy.spatial import cKDTree

import kdstore
from benchmarks.measure import Settings, duration, numbers_from, row, table, timed
from benchmarks.workloads import Array
from kdstore import KDTree, col, query_col

SIZES = (2_000_000, 20_000_000)
_KINDS = [f"kind {i}" for i in range(10)]
_CODES = 10_000

# Each makes a new condition from a number between 0 and 1.
_CONDITIONS: dict[str, Callable[[float], Any]] = {
    "Half pass, by a range of floats": lambda x: col("score").between(x / 2, x / 2 + 0.5),
    "A tenth, by a label": lambda x: col("kind") == _KINDS[int(x * 10)],
    "A tenth, by two tests": lambda x: (
        col("kind").isin(_KINDS[int(x * 8) :][:2]) & (col("code") >= 4900 + int(x * 200))
    ),
    "1 in 10,000, by an integer": lambda x: col("code") == int(x * _CODES),
    "1 in 10,000, by a middle range": lambda x: col("score").between(x * 0.9, x * 0.9 + 1e-4),
    "1 in 10,000, by a tail": lambda x: col("score") > 0.9999 - x * 1e-9,
    "None, as the summaries show": lambda x: col("score") > 1 + x,
}

_COLD = """
path, is_filtered, seed = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
point = np.random.default_rng(seed).uniform(-60, 60, 2)
where = kdstore.col("kind") == "kind 3" if is_filtered else None
kdstore.KDTree([[0, 0]], columns={"kind": ["a"]}).match([0, 0], where=where)  # for the imports
evict(path)
before = process_counter("io", "read_bytes")
kdstore.open(path).match(point, 10, where=where)
print(process_counter("io", "read_bytes") - before)
"""


def conditions(settings: Settings) -> None:
    for n in SIZES:
        single_calls(settings, n)
        keys(settings, n)
    same_label(settings)
    self_queries(settings)


def _places(n: int, rng: np.random.Generator) -> Array:
    return np.column_stack([rng.uniform(-70, 70, n), rng.uniform(-180, 180, n)]).round(5)


def _best(works: Sequence[Callable[[], Any]], rounds: int) -> list[float]:
    """Return each one's best time, taking turns."""
    return np.min([[timed(work)[0] for work in works] for _ in range(rounds)], axis=0).tolist()


def single_calls(settings: Settings, n: int) -> None:
    rng, path = np.random.default_rng(1), settings.folder / "places.kds"
    columns = {
        "score": rng.random(n),
        "code": rng.integers(0, _CODES, n),
        "kind": pyarrow.array(_KINDS).take(rng.integers(0, 10, n)),
    }
    tree = kdstore.build(_places(n, rng), path, coords="latlon", columns=columns)
    tree.warm()
    calls = list(zip(_places(1000, rng).tolist(), rng.random(1000).tolist(), strict=True))

    def run(make: Callable[[float], Any], count: int = len(calls)) -> None:
        for point, x in calls[:count]:
            tree.match(point, 10, where=make(x))

    title = f"The nearest 10 of {n:,} by `match`, with a new condition each call"
    table(title, "Passing", "Time", "Over the unfiltered call")
    for name, make in _CONDITIONS.items():
        point, x = calls[0]
        expected = tree.where(~tree.where(make(x)).columns["code"].is_missing()).query(point, 10)
        assert np.array_equal(tree.query(point, 10, where=make(x)), expected)
        plain, own = _best([partial(run, lambda _: None), partial(run, make)], settings.rounds)
        row(name, duration(own / len(calls)), f"{own / plain:.2f}")
    for name, make in {
        "None, by an integer between two": lambda x: col("code").between(5000.2, 5000.3 + x / 2),
        "None, by a float that no row has": lambda x: col("score") == 0.25 + x / 2,
    }.items():
        (own,) = _best([partial(run, make, 3)], settings.rounds)
        row(name, duration(own / 3), f"{own / 3 / n * 1e9:.2f} ns a row")
    tree.close()
    plain, own = (
        statistics.median(numbers_from(_COLD, path, x, seed)[0] for seed in range(5))
        for x in (0, 1)
    )
    row("A tenth, cold from opening", f"{own / 1024:.0f} KiB read", f"{own / plain:.2f}")


def same_label(settings: Settings) -> None:
    rng, n, count = np.random.default_rng(2), SIZES[0], 500_000
    points, queries = rng.random((n, 2)), rng.random((count, 2))
    title = f"{count:,} queries among {n:,} points, each within its own group, on one thread"
    table(title, "Groups", "Ours", "With our build", "A scipy tree for each", "Ratio", "With it")
    for groups in (10, 1000, 50_000):
        labels, wanted = rng.integers(0, groups, n), rng.integers(0, groups, count)
        build = partial(KDTree, points, columns={"label": labels})
        ours = partial(build().query, queries, where=col("label") == wanted)
        theirs = partial(_by_scipy, points, labels, queries, wanted, groups)
        assert np.array_equal(ours()[1], theirs())
        own, built, peer = _best([ours, build, theirs], settings.rounds)
        ratios = (f"**{peer / x:.1f}**" for x in (own, own + built))
        row(f"{groups:,}", *map(duration, (own, own + built, peer)), *ratios)


def _by_scipy(points: Array, labels: Array, queries: Array, wanted: Array, groups: int) -> Array:
    rows, asking = (
        np.split(x.argsort(), np.bincount(x, minlength=groups).cumsum()[:-1])
        for x in (labels, wanted)
    )
    found = np.empty(len(queries), np.int64)
    for own, theirs in zip(rows, asking, strict=True):
        if len(theirs):
            found[theirs] = own[cKDTree(points[own]).query(queries[theirs])[1]]
    return found


def self_queries(settings: Settings) -> None:
    rng = np.random.default_rng(3)
    table("For every row, the nearest other", "Rows", "With", "Time", "Over `query_self`")
    for n in SIZES:
        columns = {
            "label": rng.integers(0, 10, n),
            "time": rng.integers(0, 10**9, n).astype("M8[s]"),
        }
        tree = kdstore.build(rng.random((n, 2)), settings.folder / "self.kds", columns=columns)
        for name, where in {
            "Another label": col("label") != query_col("label"),
            "An earlier time": col("time") < query_col("time"),
        }.items():
            works = [tree.query_self, partial(tree.query_self, where=where)]
            plain, own = _best(works, settings.rounds)
            row(f"{n:,}", name, duration(own), f"{own / plain:.2f}")


def keys(settings: Settings, n: int) -> None:
    rng, path = np.random.default_rng(4), settings.folder / f"keys-{n}"
    numbers = pyarrow.array(rng.permutation(n)).cast(pyarrow.string())
    ids = pyarrow.compute.binary_join_element_wise("poi", numbers, "-")
    options: dict[str, Any] = {"coords": "latlon", "key": "id", "folder": True}
    tree = kdstore.build(_places(n, rng), path, columns={"id": ids}, **options)
    tree.warm()
    rows = rng.integers(0, n, 100_000)
    wanted = ids.take(rows).to_pylist()
    title = f"Text keys among {n:,} rows, in {len(tree.segments)} segments"
    table(title, "Work", "Ours", "Against", "Time", "Ours over it")
    with closing(sqlite3.connect(settings.folder / f"keys-{n}.sqlite")) as database:
        with database:
            database.execute("create table t (id text)")
            for start in range(0, n, 1 << 20):
                database.executemany(
                    "insert into t values (?)", zip(ids[start:][: 1 << 20].to_pylist())
                )
            database.execute("create unique index by_id on t (id)")
        database.execute("pragma mmap_size = 2000000000")

        def select(key: str) -> Any:
            return database.execute("select rowid - 1 from t where id = ?", (key,)).fetchone()[0]

        def select_all() -> list[int]:
            found: dict[str, int] = {}
            for part in (wanted[x : x + 10_000] for x in range(0, len(wanted), 10_000)):
                marks = ",".join("?" * len(part))
                found.update(
                    database.execute(f"select id, rowid - 1 from t where id in ({marks})", part)
                )
            return [found[key] for key in wanted]

        assert tree.find(wanted).tolist() == select_all() == rows.tolist()
        few = wanted[:20_000]
        works = [lambda: list(map(tree.find, few)), lambda: list(map(select, few))]
        own, peer = (x / len(few) for x in _best(works, settings.rounds))
        row("`find` of one", duration(own), "SQLite", duration(peer), f"{own / peer:.2f}")
        own, peer = _best([partial(tree.find, wanted), select_all], settings.rounds)
        row("`find` of 100,000", duration(own), "SQLite", duration(peer), f"{own / peer:.2f}")
    times: dict[str, list[float]] = {"append": [], "upsert": []}
    for number, point in enumerate(_places(400, rng).tolist()):
        verb, key = ("upsert", wanted[number]) if number % 2 else ("append", f"new-{number}")
        change = {verb: [point], "columns": {"id": [key]}}
        seconds, tree = timed(partial(kdstore.update, tree, **change))
        times[verb].append(seconds)
    peer, own = map(statistics.median, times.values())
    row("An upsert of one row", duration(own), "An append", duration(peer), f"{own / peer:.2f}")
