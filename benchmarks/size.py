"""How small a packed index is, what packing costs, and what a cold question reads."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import vortex

import kdstore
from benchmarks.measure import Settings, duration, numbers_from, row, table, timed
from benchmarks.workloads import Array, catalogue, lidar

_CITIES: dict[str, Any] = {"axes": ["latitude", "longitude"], "coords": "latlon"}


def size(settings: Settings) -> None:
    _sizes(settings)
    warm_queries(settings)
    _tables(settings)
    _cold(settings)
    _deleting(settings)


def _datasets(data: Path) -> Iterator[tuple[str, Any, dict[str, Any], Path | None]]:
    """Each is a name, a build's data and options, and any LAZ file of the same."""
    yield "lone-star.laz, bare, from an array", lidar(data), {}, None
    for name in ("lone-star.laz", "autzen_trim.laz"):
        yield f"{name}, every attribute", kdstore.read(data / name, keep=["all"]), {}, data / name
    cities = pd.read_csv(data / "cities.csv", keep_default_na=False)
    yield "cities.csv, bare", cities, _CITIES, None
    yield "cities.csv, every column", cities, _CITIES | {"columns": "all"}, None
    yield "gaia_radec.npy", np.load(data / "gaia_radec.npy"), {"coords": "radec"}, None
    yield "Random float64 in 3-D", np.random.default_rng(1).random((1_000_000, 3)), {}, None


def _sizes(settings: Settings) -> None:
    path, other = settings.folder / "size.kds", settings.folder / "other"
    table(
        "Bytes a row; only ours holds an index",
        *("Data", "Packed", "Plain", "Parquet, zstd", "Vortex", "Vortex, compact", "LAZ"),
    )
    writers = (
        partial(pyarrow.parquet.write_table, compression="zstd"),
        vortex.io.VortexWriteOptions.default().write,
        vortex.io.VortexWriteOptions.compact().write,
    )
    for name, data, options, laz in _datasets(settings.data):
        packed, plain = (kdstore.build(data, path, compress=x, **options) for x in (True, False))
        arrow, sizes = plain.take(np.arange(plain.n)).to_arrow(), [packed.nbytes, plain.nbytes]
        assert packed.take(np.arange(plain.n)).to_arrow().equals(arrow)
        for write in writers:
            write(pyarrow.table(arrow.columns, arrow.column_names), str(other))
            sizes.append(other.stat().st_size)
        each = [f"{x / plain.n:.1f}" for x in sizes]
        row(name, *each, f"{laz.stat().st_size / plain.n:.1f}" if laz else "")


def _geometries(data: Path) -> Iterator[tuple[str, Array, dict[str, Any], float]]:
    """Each is a name, points, options, and how far a query lies from a point."""
    rng = np.random.default_rng(2)
    yield "lone-star.laz", lidar(data), {}, 0.01
    yield "5M points in 3-D, to 4 decimals", rng.random((5_000_000, 3)).round(4), {}, 0.01
    yield "letter_16d.npy", np.load(data / "letter_16d.npy").astype(float), {}, 0.3
    cities = pd.read_csv(data / "cities.csv")[_CITIES["axes"]].to_numpy()
    yield "cities.csv", cities, {"coords": "latlon"}, 0.05
    yield "gaia_radec.npy", np.load(data / "gaia_radec.npy"), {"coords": "radec"}, 0.01


def warm_queries(settings: Settings) -> None:
    table(
        "Warm queries: a packed file's time over a plain one's",
        *("Data", "Batch, k=1", "Batch, k=10", "Batch, radius", "Every point, k=10"),
        *("One point, k=1", "One point, k=10"),
    )
    rng = np.random.default_rng(3)
    for name, points, options, apart in _geometries(settings.data):
        count = 200_000 if points.shape[1] <= 3 else 5000
        queries = rng.choice(points, count) + rng.normal(0, apart, (count, points.shape[1]))
        if options:
            latitudes = queries[:, int(options["coords"] == "radec")]
            latitudes.clip(-90, 90, out=latitudes)
        trees = [
            kdstore.build(points, settings.folder / f"{compress}.kds", compress=compress, **options)
            for compress in (True, False)
        ]
        radius = float(np.median(trees[1].query(queries[:1000], [20])[0]))
        row(name, *(_cost(settings, trees, work) for work in _searches(queries, radius)))


def _searches(queries: Array, radius: float) -> list[Callable[[kdstore.KDTree], Any]]:
    few = list(queries[:5000])
    return [
        lambda tree: tree.query(queries),
        lambda tree: tree.query(queries, 10),
        lambda tree: tree.query_radius(queries[:50_000], radius).indices,
        lambda tree: tree.query_self(10),
        lambda tree: [tree.query(x)[1] for x in few],
        lambda tree: [tree.query(x, 10)[1] for x in few],
    ]


def _cost(
    settings: Settings, trees: list[kdstore.KDTree], work: Callable[[kdstore.KDTree], Any]
) -> str:
    np.testing.assert_array_equal(*map(work, trees))
    runs = [[timed(partial(work, tree))[0] for tree in trees] for _ in range(settings.rounds)]
    packed, plain = np.min(runs, axis=0)
    return f"{packed / plain:.2f}"


def _tables(settings: Settings) -> None:
    rng = np.random.default_rng(4)
    points, columns = catalogue(5_000_000, rng)
    requests = list(rng.integers(len(points), size=(2000, 10)))
    table("5M stars with four columns", "Work", "Packed", "Plain")
    cells: dict[str, list[str]] = {}
    for compress in (True, False):
        path = settings.folder / f"{compress}.kds"
        build = partial(
            kdstore.build, points, path, coords="radec", columns=columns, compress=compress
        )
        tree = build()
        work: dict[str, tuple[Callable[[], Any], int]] = {
            "Take 10 random rows": (partial(_take_each, tree, requests), len(requests)),
            "Compare a column that half pass": (partial(tree.columns["mag"].__lt__, 18), 1),
            "Compare a column that 1 in 1,000 pass": (partial(tree.columns["mag"].__lt__, 11.8), 1),
            "Read a whole column": (partial(tree.columns["mag"].__getitem__, slice(None)), 1),
            "Build": (build, 1),
            "Replace a column": (
                partial(kdstore.update, path, set_columns={"mag": -columns["mag"]}),
                1,
            ),
        }
        for name, (call, count) in work.items():
            seconds = min(timed(call)[0] for _ in range(settings.rounds))
            cells.setdefault(name, []).append(duration(seconds / count))
    for name, times in cells.items():
        row(name, *times)


def _take_each(tree: kdstore.KDTree, requests: list[Array]) -> None:
    for rows in requests:
        tree.take(rows)


_COLD = """
    path, work = sys.argv[1:]
    kdstore.KDTree([[0, 0]], columns={"a": [1]}).match([0, 0], None, radius=1)  # loads the code
    evict(path)
    before, start = process_counter("io", "read_bytes"), time.perf_counter()
    tree = kdstore.open(path)
    if work == "cone":
        lines = tree.match([123.4, -21.0], None, radius=0.513).n_lines
    else:
        lines = len(tree.columns["mag"][:])
    print(time.perf_counter() - start, process_counter("io", "read_bytes") - before, lines)
"""


def _cold(settings: Settings) -> None:
    points, columns = catalogue(20_000_000, np.random.default_rng(5))
    path = settings.folder / "stars.kds"
    table(
        "Cold, from opening 20M stars with four columns (median of 5)",
        "File",
        "Work",
        "Lines",
        "Time",
        "Read",
    )
    for compress in (True, False):
        kdstore.build(points, path, coords="radec", columns=columns, compress=compress).close()
        for name, work in (("A cone with every column", "cone"), ("A whole column", "column")):
            seconds, read, lines = np.median(
                [numbers_from(_COLD, path, work) for _ in range(5)], axis=0
            )
            row(
                "Packed" if compress else "Plain",
                name,
                f"{lines:,.0f}",
                duration(seconds),
                f"{read / 1024:,.0f} KiB",
            )


def _deleting(settings: Settings) -> None:
    rng, path = np.random.default_rng(6), settings.folder / "deleting.kds"
    table("Deleting", "Work", "Time")
    for count in (1_000_000, 10_000_000):
        kdstore.build(rng.random((count, 3)), path)
        half = partial(kdstore.update, path, delete=np.arange(0, count, 2), memory="32MB")
        row(f'Half of a file of {count:,} points, memory="32MB"', duration(timed(half)[0]))
    writer, n = kdstore.ShardWriter(settings.folder / "window", 3), 10**8
    tree = writer.publish(
        n, [writer.write_points(0, rng.random((10_000, 3)), range(n - 10_000, n))]
    )
    expire = partial(kdstore.update, tree, delete=range(n - 9000))
    row("delete=range(cutoff), with 10,000 live rows of 100,000,000", duration(timed(expire)[0]))
