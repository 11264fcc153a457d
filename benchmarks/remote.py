"""An index behind a URL with a delay, beside FlatGeobuf and COPC."""

import os
import shutil
import statistics
import subprocess
import tempfile
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import pyarrow
import pyogrio

import kdstore
from benchmarks.measure import Settings, duration, numbers_from, race, row, table, timed
from benchmarks.slow_server import Server, serving
from benchmarks.workloads import Array, catalogue
from kdstore import col

_STARS, _DELAY, _TRIALS = 20_000_000, 0.05, 21

# Half the side of a box that holds about 10 stars, for the peers, which have no nearest query.
_REACH = 0.075


def remote(settings: Settings) -> None:
    os.environ["no_proxy"] = "127.0.0.1"
    rng = np.random.default_rng(0)
    points, columns = catalogue(_STARS, rng)
    local = kdstore.build(points, settings.folder / "stars.kds", coords="radec", columns=columns)
    queries = catalogue(100_000, rng)[0]
    with serving(settings.folder, _DELAY) as server:
        url, opened = f"{server.url}/stars.kds", partial(_with_empty_cache, settings.folder)
        _single_queries(server, partial(opened, url), queries)
        _batches(url, partial(opened, url), local, queries, server, settings.folder)
        with opened(url) as tree:
            _cached(tree(), local, queries)
        _peers(server, settings.folder, points, columns, queries[abs(queries[:, 1]) < 45])


@contextmanager
def _with_empty_cache(folder: Path, url: str) -> Iterator[partial[kdstore.KDTree]]:
    with tempfile.TemporaryDirectory(dir=folder) as cache:
        yield partial(kdstore.open, url, cache=cache)


def _measured(server: Server, work: Callable[[], Any]) -> tuple[float, ...]:
    server.traffic()
    return timed(work)[0], *server.traffic()


def _report(name: str, trials: list[tuple[float, ...]]) -> None:
    seconds, trips, requests, size = map(statistics.median, zip(*trials, strict=True))
    amount = f"{size / 1024:,.0f} KiB" if size >= 1024 else f"{size:.0f} bytes"
    row(name, f"{trips:.0f}", f"{requests:.0f}", amount, duration(seconds))


def _traffic_table(title: str) -> None:
    table(f"{title} (median of {_TRIALS})", "Work", "Round trips", "Requests", "Fetched", "Time")


def _single_queries(server: Server, empty: Callable[[], Any], queries: Array) -> None:
    conditions = {
        "A first one where a tenth pass": col("visits") < 25,
        "A first one where 1 in 10,000 does": col("mag").between(18, 18.0005),
    }
    found: dict[str, list[tuple[float, ...]]] = {}

    def measure(name: str, work: Callable[[], Any]) -> None:
        found.setdefault(name, []).append(_measured(server, work))

    def first(opened: Any, here: Array, where: Any = None) -> None:
        trees.append(tree := opened())
        tree.match(here, k=10, where=where)

    again = "kdstore.open(sys.argv[1], cache=sys.argv[2]).match(eval(sys.argv[3]), k=10)"
    for here, there in queries[: 2 * _TRIALS].reshape(-1, 2, 2):
        trees: list[kdstore.KDTree] = []
        with empty() as opened:
            measure("From `open` to a first answer", partial(first, opened, here))
            measure("A later one elsewhere", partial(trees[0].match, there, k=10))
            arguments = opened.args[0], opened.keywords["cache"], there.tolist()
            measure("The same in a new process", partial(numbers_from, again, *arguments))
        for name, where in conditions.items():
            with empty() as opened:
                measure(name, partial(first, opened, here, where))
    _traffic_table("The nearest 10 of 20M stars, with four columns, behind 50 ms")
    for name, trials in found.items():
        _report(name, trials)


def _batches(
    url: str,
    empty: Callable[[], Any],
    local: kdstore.KDTree,
    queries: Array,
    server: Server,
    folder: Path,
) -> None:
    def downloaded(search: Callable[[kdstore.KDTree], Any]) -> None:
        with urllib.request.urlopen(url) as reply, open(folder / "whole.kds", "wb") as file:
            shutil.copyfileobj(reply, file, 1 << 20)
        search(kdstore.open(folder / "whole.kds"))

    def in_place(opened: Any, search: Callable[[kdstore.KDTree], Any]) -> None:
        search(opened())

    title = f"Scattered queries in one call, k=10, on a file of {local.nbytes / 1e6:,.0f} MB"
    table(f"{title} (median of 5)", "Call", "Queries", "Fetched", "Time", "Over a download's")
    for call in ("query", "match"):
        for count in (100, 1000, 10_000, 100_000):
            search = partial(getattr(kdstore.KDTree, call), k=10)

            def on(tree: kdstore.KDTree, search: Any = search, count: int = count) -> Any:
                return search(tree, queries[:count])

            ours, whole = [], []
            for _ in range(5):
                whole.append(timed(partial(downloaded, on))[0])
                os.remove(folder / "whole.kds")
                with empty() as opened:
                    ours.append(_measured(server, partial(in_place, opened, on)))
            seconds, *_, size = map(statistics.median, zip(*ours, strict=True))
            over = f"{seconds / statistics.median(whole):.2f}"
            row(f"`{call}`", f"{count:,}", f"{size / 1e6:,.0f} MB", duration(seconds), over)


def _cached(tree: kdstore.KDTree, local: kdstore.KDTree, queries: Array) -> None:
    works: dict[str, Callable[[kdstore.KDTree], Any]] = {
        "`query`, one a call": lambda t: [t.query(x, 10) for x in queries[:100].repeat(50, 0)],
        "`match`, one a call": lambda t: [t.match(x, 10) for x in queries[:100].repeat(50, 0)],
        "`query`, 1,000 a call": lambda t: t.query(queries[:1000], 10),
        "`match`, 100,000 a call": lambda t: t.match(queries, 10),
    }
    tree.match(queries[:100], 10)
    table("Once their blocks are cached (best of 15)", "Work", "Over a local file")
    for name, work in works.items():
        times = race({"kdstore": partial(work, tree), "local": partial(work, local)}, 15)
        row(name, f"{times['kdstore'] / times['local']:.2f}")


def _peers(
    server: Server, folder: Path, points: Array, columns: dict[str, Array], queries: Array
) -> None:
    _traffic_table("The peers, from opening to a box of about 10 stars")
    _write_flatgeobuf(folder / "stars.fgb", points, columns)
    # A new process each time, as GDAL keeps what it has fetched.
    read = """
        import pyogrio
        seconds, _ = timed(lambda: pyogrio.raw.read(sys.argv[1], bbox=eval(sys.argv[2])))
        print(seconds)
    """
    os.environ["GDAL_DISABLE_READDIR_ON_OPEN"] = "EMPTY_DIR"
    trials, boxes = [], [(x - _REACH, x + _REACH) for x in queries[:_TRIALS]]
    for box in boxes:
        server.traffic()
        bounds = tuple(np.concatenate(box).tolist())
        (seconds,) = numbers_from(read, f"/vsicurl/{server.url}/stars.fgb", bounds)
        trials.append((seconds, *server.traffic()))
    _report("FlatGeobuf, by pyogrio", trials)
    if not shutil.which("pdal"):
        return print("COPC is left out: writing it needs the program pdal")
    _write_copc(folder, points, columns)

    def read_copc(box: tuple[Array, Array]) -> None:
        with laspy.CopcReader.open(f"{server.url}/stars.copc.laz") as reader:
            reader.query(laspy.Bounds(*box))

    _report("COPC, by laspy", [_measured(server, partial(read_copc, box)) for box in boxes])


def _write_flatgeobuf(path: Path, points: Array, columns: dict[str, Array]) -> None:
    shapes = np.empty(len(points), [("order", "u1"), ("kind", "<u4"), ("point", "<f8", 2)])
    shapes["order"], shapes["kind"], shapes["point"] = 1, 1, points
    buffers = [None, pyarrow.py_buffer(shapes.view(np.uint8))]
    wkb = pyarrow.Array.from_buffers(pyarrow.binary(shapes.itemsize), len(points), buffers)
    stars = pyarrow.table({**columns, "shape": wkb.cast(pyarrow.binary())})
    pyogrio.write_arrow(stars, path, geometry_name="shape", geometry_type="Point", crs="EPSG:4326")


def _write_copc(folder: Path, points: Array, columns: dict[str, Array]) -> None:
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.scales, header.offsets = [1e-7, 1e-7, 1], [180, 0, 0]
    header.add_extra_dims([laspy.ExtraBytesParams(name, x.dtype) for name, x in columns.items()])
    stars = laspy.LasData(header)
    stars.x, stars.y, stars.z = *points.T, np.zeros(len(points))
    for name, values in columns.items():
        stars[name] = values
    stars.write(folder / "stars.las")
    options = ["--writers.copc.extra_dims=all", "--writers.copc.forward=all"]
    subprocess.run(
        ["pdal", "translate", "stars.las", "stars.copc.laz", *options], cwd=folder, check=True
    )
