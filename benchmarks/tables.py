"""Joins, small requests and output, for those who hold tables."""

import subprocess
import sys
from functools import partial
from typing import Any

import geopandas
import numpy as np
import pandas as pd
import polars
import pyarrow
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import pycanopy

import kdstore
from benchmarks.command import COMMAND
from benchmarks.measure import (
    OURS,
    Settings,
    compile_package,
    duration,
    numbers_from,
    race,
    row,
    table,
)
from kdstore.writers.files import write_csv

RADIUS_ARCSEC = 2

_BY_ASTROPY = """
import sys, astropy.units as u
from astropy.coordinates import SkyCoord
from astropy.table import Table, hstack
stars, seen = (Table.read(path) for path in sys.argv[1:3])
ours, theirs = (SkyCoord(x["ra"], x["dec"], unit="deg") for x in (seen, stars))
rows, apart, _ = ours.match_to_catalog_sky(theirs)
near = apart <= float(sys.argv[4]) * u.arcsec
joined = hstack([stars[rows[near]], seen[near]], table_names=["star", "seen"])
joined["distance"] = apart[near].deg
joined.write(sys.argv[3], overwrite=True)
"""


def tables(settings: Settings) -> None:
    rng = np.random.default_rng(7)
    table("Tables (best times)", "Work", "Ours", "Against", "Time", "Ratio")
    _cross_match(settings, rng)
    cities = pd.read_csv(settings.data / "cities.csv", keep_default_na=False)
    _join(settings, cities, rng)
    tree = kdstore.build(cities, settings.folder / "cities.kds", **_OPTIONS)
    _matches(settings, cities, rng)
    _filter(settings, tree, cities)
    _texts(settings)
    _csv(settings, tree, rng)
    _requests(settings, "file", tree, rng)
    folder = kdstore.build(cities, settings.folder / "cities", folder=True, **_OPTIONS)
    for _ in range(20):
        gone = rng.integers(len(cities), size=100)
        folder = kdstore.update(folder, append=cities.iloc[gone], delete=gone)
    _requests(settings, "folder after 20 commits", folder, rng)
    wide = {f"c{i}": np.zeros(len(cities), np.int8) for i in range(500)} | {"name": cities["name"]}
    points = cities[_OPTIONS["axes"]]
    tree = kdstore.build(points, settings.folder / "wide.kds", coords="latlon", columns=wide)
    _one_value(settings, "file of 501 columns", tree, rng)
    _small_trees(settings, rng)
    _first_query(settings)
    _memory(settings, rng)


_OPTIONS: dict[str, Any] = {
    "axes": ["latitude", "longitude"],
    "coords": "latlon",
    "columns": ["geonameid", "name", "countrycode", "population"],
}
_FLAT = _OPTIONS | {"coords": "cartesian"}

_RADIUS_DEGREES = 0.1
_JOINS: dict[str, dict[str, Any]] = {
    "k=1": {"k": 1},
    "k=10": {"k": 10},
    f"radius={_RADIUS_DEGREES}": {"k": None, "radius": _RADIUS_DEGREES},
}


def _report(work: str, times: dict[str, float], *, as_cost: bool = False, per: int = 1) -> None:
    (_, ours), (against, theirs) = times.items()
    ratio = (
        f"{ours / theirs:.2f} times as long" if as_cost else f"{theirs / ours:.1f} times as fast"
    )
    row(work, duration(ours / per), against, duration(theirs / per), ratio)


def _on_globe(count: int, rng: np.random.Generator) -> tuple[Any, Any]:
    return np.degrees(np.arcsin(rng.uniform(-1, 1, count))), rng.uniform(-180, 180, count)


def _catalogue(dec: Any, ra: Any, rng: np.random.Generator) -> Any:
    count = len(ra)
    ids, magnitudes = rng.integers(2**62, size=count), rng.normal(18, 2, count).astype(np.float32)
    return pyarrow.table({"source_id": ids, "ra": ra % 360, "dec": dec, "mag": magnitudes})


def _cross_match(settings: Settings, rng: np.random.Generator) -> None:
    compile_package()
    stars, seen, index, ours, theirs = (
        str(settings.folder / x)
        for x in ("a.parquet", "b.parquet", "a.kds", "c.parquet", "d.parquet")
    )
    dec, ra = _on_globe(2_000_000, rng)
    again, errors = (
        rng.choice(len(ra), 500_000, replace=False),
        rng.normal(0, 1 / 3600, (2, 500_000)),
    )
    pyarrow.parquet.write_table(_catalogue(dec, ra, rng), stars)
    moved = (dec[again] + errors[0]).clip(-90, 90), ra[again] + errors[1]
    pyarrow.parquet.write_table(_catalogue(*moved, rng), seen)
    kdstore.build(kdstore.read(stars, keep="all"), index)
    options = ["-k", "1", "--radius", f"{RADIUS_ARCSEC}arcsec", "--carry", "all", "--coordinates"]
    lines = {
        OURS: [COMMAND, "query", index, seen, *options, "-o", ours],
        "astropy": [sys.executable, "-c", _BY_ASTROPY, stars, seen, theirs, str(RADIUS_ARCSEC)],
    }
    run = partial(subprocess.run, check=True, capture_output=True)
    times = race({name: partial(run, x) for name, x in lines.items()}, settings.rounds)
    found = pyarrow.parquet.read_table(ours, columns=["source_id", "query_source_id"])
    expected = pyarrow.parquet.read_table(theirs, columns=["source_id_star", "source_id_seen"])
    assert all(a.equals(b) for a, b in zip(found.columns, expected.columns, strict=True))
    _report(f"Cross-match of 2M and 500k stars, {len(found):,} matches, whole process", times)


def _visits(cities: Any, rng: np.random.Generator) -> Any:
    near = cities.iloc[rng.integers(len(cities), size=500_000)]
    points = {x: near[x].to_numpy() + rng.normal(0, 0.1, len(near)) for x in _OPTIONS["axes"]}
    return pd.DataFrame(points | {"visit": np.arange(len(near))})


def _join(settings: Settings, cities: Any, rng: np.random.Generator) -> None:
    """geopandas measures in the plane, so both do."""
    visits = _visits(cities, rng)
    left, right = (
        geopandas.GeoDataFrame(x, geometry=geopandas.points_from_xy(x.longitude, x.latitude))
        for x in (visits, cities)
    )
    options, distances = _FLAT, {}
    entrants = {
        OURS: lambda: kdstore.KDTree(cities, **options).match(visits).to_pandas(),
        # A copy has no spatial index yet.
        "`sjoin_nearest`": lambda: left.sjoin_nearest(right.copy(), distance_col="distance"),
    }

    def note(name: str, joined: Any) -> None:
        distances[name] = joined.groupby("visit")["distance"].first()

    times = race(entrants, settings.rounds, note)
    np.testing.assert_allclose(*distances.values(), rtol=1e-9)
    _report("`match` of 500k points to the cities, with the build, as a frame", times)


def by_match(tree: kdstore.KDTree, _: Any, visits: Any, join: dict[str, Any]) -> Any:
    return tree.match(visits, **join).to_arrow()


def by_hand(tree: kdstore.KDTree, cities: Any, visits: Any, join: dict[str, Any]) -> Any:
    """Make the same table with a query and Arrow's `take`, from the cities in memory."""
    points = np.column_stack([visits[name] for name in _OPTIONS["axes"]])
    if join["k"]:
        distances, rows = (x.ravel() for x in tree.query(points, join["k"]))
        queries = np.arange(len(points)).repeat(join["k"])
    else:
        hits = tree.query_radius(points, join["radius"], sort=True)
        distances, rows = hits.distances, hits.indices
        queries = np.arange(len(points)).repeat(np.diff(hits.offsets))
    columns = [queries, rows, distances, *cities.take(rows).columns, *visits.take(queries).columns]
    own = [f"query_{x}" if x in cities.column_names else x for x in visits.column_names]
    return pyarrow.table(columns, ["query", "index", "distance", *cities.column_names, *own])


def _matches(settings: Settings, frame: Any, rng: np.random.Generator) -> None:
    """pycanopy measures in the plane, so all do."""
    code = """
        import ast, pyarrow.feather, benchmarks.tables
        tables = [pyarrow.feather.read_table(path) for path in sys.argv[2:4]]
        way, tree = getattr(benchmarks.tables, sys.argv[4]), kdstore.open(sys.argv[1])
        tree.warm()
        open("/proc/self/clear_refs", "w").write("5")
        before = process_counter("status", "VmRSS")
        way(tree, *tables, ast.literal_eval(sys.argv[5]))
        print(process_counter("status", "VmHWM") - before)
    """
    cities = pyarrow.table({x: frame[x].to_numpy() for x in (*_OPTIONS["axes"], "name")})
    visits, options = pyarrow.table(_visits(frame, rng)), _FLAT | {"columns": ["name"]}
    paths = [settings.folder / x for x in ("flat.kds", "cities.arrow", "visits.arrow")]
    tree = kdstore.build(cities, paths[0], **options)
    for own, path in zip((cities, visits), paths[1:], strict=True):
        pyarrow.feather.write_feather(own, path, "uncompressed")
    ways, against = (by_match, by_hand), "`query` and Arrow's `take`"
    for name, join in _JOINS.items():
        ours, theirs = (partial(way, tree, cities, visits, join) for way in ways)
        assert ours().equals(theirs())
        work = f"`match(..., {name}).to_arrow()` of 500k points to the cities' names"
        _report(work, race({OURS: ours, against: theirs}, 3 * settings.rounds), as_cost=True)
        (most,), (least,) = (numbers_from(code, *paths, way.__name__, join) for way in ways)
        sizes = (f"{x / 1e6:.0f} MB" for x in (most, least))
        row(
            "Its peak memory",
            next(sizes),
            against,
            next(sizes),
            f"{most / least:.2f} times as much",
        )
    left, right = polars.DataFrame(visits), polars.DataFrame(cities)
    entrants = {
        OURS: lambda: by_match(
            kdstore.KDTree(right, **options), None, left, {**join, "workers": -1}
        ),
        "pycanopy": lambda: (
            pycanopy.SpatialFrame(right, *_OPTIONS["axes"], coordinate_system="planar")
            .lazy()
            .within_distance_join(left, *_OPTIONS["axes"], _RADIUS_DEGREES)
            .collect()
        ),
    }
    pairs = {}

    def note(name: str, joined: Any) -> None:
        pairs[name] = polars.DataFrame(joined).select("visit", "name").sort("visit", "name")

    times = race(entrants, 3 * settings.rounds, note)
    assert pairs[OURS].equals(pairs["pycanopy"])
    _report("The same radius join of polars frames, with the build, on every core", times)


def _texts(settings: Settings) -> None:
    texts = pd.Series(np.char.add("place ", np.arange(5_000_000).astype(str)), dtype="str")
    tree = kdstore.build(
        np.zeros((len(texts), 1)), settings.folder / "texts.kds", columns={"c": texts}
    )
    column, wanted = tree.columns["c"], texts[4_000_000]
    entrants = {OURS: lambda: column == wanted, "pandas": lambda: texts == wanted}
    assert np.array_equal(*(compare() for compare in entrants.values()))
    _report("`==` on 5M distinct texts", race(entrants, 5 * settings.rounds))


def _small_trees(settings: Settings, rng: np.random.Generator) -> None:
    points, repeats = rng.random((100, 2)), range(1000)
    for what, options in (
        ("a column of numbers", {"columns": {"id": np.arange(100)}}),
        ("a column of text", {"columns": {"name": [f"place {i}" for i in range(100)]}}),
        ("named axes", {"axes": ["east", "north"]}),
        ("a sphere", {"coords": "latlon"}),
    ):
        entrants = {
            name: lambda own=own: [kdstore.KDTree(points, **own).n for _ in repeats]
            for name, own in ((OURS, options), ("a plain one", {}))
        }
        times = race(entrants, 5 * settings.rounds)
        _report(f"A tree of 100 points with {what}", times, as_cost=True, per=len(repeats))


def _first_query(settings: Settings) -> None:
    code = """if True:
        import sys, time
        start = time.perf_counter()
        import numpy
        middle = time.perf_counter()
        import kdstore
        kdstore.open(sys.argv[1]).query([48.85, 2.35])
        print(time.perf_counter() - middle, middle - start)
    """
    line = [sys.executable, "-P", "-c", code, settings.folder / "cities.kds"]
    best = np.min([list(map(float, subprocess.check_output(line).split())) for _ in range(31)], 0)
    times = dict(zip((OURS, "`import numpy`"), best, strict=True))
    _report("`import kdstore`, opening the cities and one query", times, as_cost=True)


def _filter(settings: Settings, tree: kdstore.KDTree, cities: Any) -> None:
    points = cities[_OPTIONS["axes"]].to_numpy()
    for text, flags in (
        ('== "FR"', lambda column: column == "FR"),
        ('== "US"', lambda column: column == "US"),
        ('!= "US"', lambda column: column != "US"),
    ):
        entrants = {
            OURS: lambda flags=flags: tree.where(flags(tree.columns["countrycode"])),
            "building their tree": lambda: kdstore.KDTree(points, coords="latlon"),
        }
        _report(
            f"A view of the cities with `countrycode {text}`", race(entrants, 3 * settings.rounds)
        )


def _csv(settings: Settings, tree: kdstore.KDTree, rng: np.random.Generator) -> None:
    queries, path = np.column_stack(_on_globe(145_000, rng)), settings.folder / "out.csv"
    pieces = list(tree.iter_match(queries, 10))
    whole = pyarrow.concat_tables(piece.to_arrow() for piece in pieces)

    def write() -> None:
        with open(path, "wb") as file:
            write_csv(file, pieces, raw=False)

    entrants = {OURS: write, "pyarrow's writer": lambda: pyarrow.csv.write_csv(whole, path)}
    _report("Writing 1.45M matches as CSV", race(entrants, settings.rounds), as_cost=True)


def _queries(tree: kdstore.KDTree, rng: np.random.Generator) -> list[list[float]]:
    """Near the points, where a plain query is quickest."""
    near = tree.segments[0].sample(2000) + rng.normal(0, 0.05, (1, 2))
    return list(rng.permutation(near).tolist())


def _against_plain(
    settings: Settings, work: str, call: Any, inputs: Any, plain: Any, queries: Any
) -> None:
    def each(function: Any, items: Any) -> None:
        for item in items:
            function(item)

    entrants = {OURS: partial(each, call, inputs), "the plain query": partial(each, plain, queries)}
    _report(work, race(entrants, 5 * settings.rounds), as_cost=True, per=len(queries))


def _requests(
    settings: Settings, home: str, tree: kdstore.KDTree, rng: np.random.Generator
) -> None:
    queries = _queries(tree, rng)
    for how, request in (
        ("`match`", lambda x: tree.match(x, 10).to_dicts()),
        ("`query` and `take`", lambda x: tree.take(tree.query(x, 10)[1]).to_dicts()),
    ):
        work = f"The nearest 10 with four columns as dicts, by {how}, {home}"
        _against_plain(settings, work, request, queries, lambda x: tree.query(x, 10), queries)
    _one_value(settings, home, tree, rng)


def _one_value(
    settings: Settings, home: str, tree: kdstore.KDTree, rng: np.random.Generator
) -> None:
    queries = _queries(tree, rng)
    rows = list(tree.query(queries)[1])
    work, read = f'`tree.columns["name"][row]`, {home}', lambda x: tree.columns["name"][x]
    _against_plain(settings, work, read, rows, lambda x: tree.query(x), queries)


def _memory(settings: Settings, rng: np.random.Generator) -> None:
    code = """
        from kdstore.cli import main
        main(sys.argv[1:])
        print(process_counter("status", "VmHWM"))
    """
    table("`query --carry all -o out.csv` on the cities", "Queries in Parquet", "Peak memory")
    queries, index, output = (settings.folder / x for x in ("q.parquet", "cities.kds", "out.csv"))
    for count in (1_000_000, 4_000_000, 16_000_000):
        columns = dict(zip(("lat", "lon"), _on_globe(count, rng), strict=True))
        pyarrow.parquet.write_table(pyarrow.table(columns), queries)
        (peak,) = numbers_from(code, "query", index, queries, "--carry", "all", "-o", output)
        row(f"{count:,}", f"{peak / 1e6:.0f} MB")
