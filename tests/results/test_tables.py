"""take and match, against brute force."""

import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from trees import changed, sharded

import kdstore
from kdstore import KDTree

IDS = [2**62 + 1, 2**62 + 3, 2**62 + 5]


@pytest.fixture
def towns():
    frame = pd.DataFrame({"lat": [48.86, 41.9, 52.52], "lon": [2.35, 12.5, 13.4], "id": IDS})
    frame["name"] = ["Paris", "Rome", None]
    return KDTree(frame, axes=["lat", "lon"], coords="latlon", columns=["id", "name"])


def points_of(table, names="xy"):
    return np.stack([np.asarray(table[name]) for name in names], axis=1)


def test_take_finds_any_rows_points(rng, make):
    data = rng.random((3000, 2))
    data[rng.integers(0, 3000, 50)] = np.nan
    tree, padded = make(data, invalid="skip"), np.vstack([data, [np.nan] * 2])
    flags = np.append(rng.random(3000) < 0.5, False)
    for count in (0, 1, 300, 20_000):
        rows = rng.integers(0, 3001, count)
        assert_array_equal(points_of(tree.take(rows)), padded[rows])
        hidden = np.where(flags[rows, None], padded[rows], np.nan)
        assert_array_equal(points_of(tree.where(flags[:-1]).take(rows)), hidden)
    assert tree._live().cached_data is None


@pytest.mark.parametrize("lines", [np.array([True, False]), ["id", "name"], 0])
def test_a_table_says_how_to_choose_lines(towns, lines):
    with pytest.raises(KeyError if type(lines) is int else TypeError, match="to choose lines"):
        towns.take([0, 1])[lines]


def test_take_follows_appends_and_deletions(rng, start):
    lines = []

    def more(count):
        points, numbers = rng.random((count, 2)), rng.integers(0, 9, count).tolist()
        lines.extend(
            {"x": x, "y": y, "a": a, "b": f"{a}"} for (x, y), a in zip(points, numbers, strict=True)
        )
        return points, {"a": numbers, "b": list(map(str, numbers))}

    points, columns = more(2000)
    tree = start(points, columns=columns)
    for count in (300, 40, 5, 1, 1):
        gone, (points, columns) = rng.integers(0, tree.n, 100), more(count)
        tree = changed(tree, append=points, columns=columns, delete=gone)
        for row in gone:
            lines[row] = dict.fromkeys("xyab")
        rows = rng.permutation(tree.n)
        assert tree.take(rows).to_dicts() == [lines[row] for row in rows]
        assert [tree.columns["a"][row] for row in rows[:50]] == [lines[x]["a"] for x in rows[:50]]


def test_take_on_many_shards_and_with_no_room_for_a_table(rng, path, monkeypatch):
    data, rows = rng.random((5000, 2)), rng.integers(0, 5000, 4000)
    tree = sharded(path, data, rng.integers(0, 60, 5000), {"c": np.arange(5000)})
    assert_array_equal(points_of(tree.take(rows), "xyc"), np.c_[data[rows], rows])
    monkeypatch.setattr("kdstore.index.row_finder.has_room", lambda _: False)
    assert_array_equal(points_of(KDTree(data).take(rows[:9])), data[rows[:9]])


@pytest.fixture
def changed_table(rng, start):
    """A tree with appended, skipped and deleted rows; and its columns, with None for row `n`."""
    data, numbers = rng.random((6000, 2)).round(3), rng.integers(300, size=6000)
    data[::70] = np.nan
    given = {
        "a": numbers,
        "b": numbers.astype(str),
        "c": np.char.add("r", np.arange(6000).astype(str)),
    }
    first, later = ({x: y[rows] for x, y in given.items()} for rows in np.s_[:5500, 5500:])
    tree = start(data[:5500], columns=first, invalid="skip")
    tree = changed(tree, append=data[5500:], columns=later, invalid="skip")
    tree = changed(tree, delete=(gone := rng.integers(6000, size=300)))
    given["x"] = np.where(np.isnan(data[:, 0]), None, data[:, 0])
    expected = {name: np.append(x.astype(object), None) for name, x in given.items()}
    for values in expected.values():
        values[gone] = None
    return tree, expected


def whole_and_view(rng, tree, expected):
    kept = np.append(rng.random(tree.n) < rng.choice([0.02, 0.7]), False)
    yield tree, expected
    yield tree.where(kept[:-1]), {name: np.where(kept, x, None) for name, x in expected.items()}


@pytest.mark.parametrize("path_taken", ["few", "dense", "beyond memory"])
def test_only_the_chosen_columns_are_read(rng, changed_table, monkeypatch, path_taken):
    if path_taken == "beyond memory":
        monkeypatch.setattr("kdstore.index.by_row._DENSE_SLOTS", 0)
        monkeypatch.setattr("kdstore.index.by_row.ByRow.fits_in_memory", lambda _: False)
    count = 90 if path_taken == "few" else 36_000
    for tree, expected in whole_and_view(rng, *changed_table):
        rows, queries = rng.integers(tree.n + 1, size=count), rng.random((count // 3, 2))
        nearest = tree.query(queries, 3)[1].ravel()
        for chosen in (None, ["c", "a"], "b", []):
            names = list("abc" if chosen is None else chosen)
            taken, matched = (
                tree.take(rows, columns=chosen),
                tree.match(queries, k=3, columns=chosen, workers=2),
            )
            for table, own in ((taken, rows), (matched, nearest)):
                assert list(table.keys())[-2 - len(names) :] == ["x", "y", *names]
                for name in ["x", *names]:
                    assert table[name].tolist() == expected[name][own].tolist()


@pytest.mark.parametrize("radius", [0.004, 0.3])
def test_chosen_columns_follow_a_radius_and_its_pieces(rng, changed_table, radius):
    for tree, expected in whole_and_view(rng, *changed_table):
        queries, options = rng.random((40, 2)), {"k": None, "radius": radius, "columns": ["c"]}
        pieces = tree.iter_match(queries, max_lines=5000, how="left", **options)
        for table in (tree.match(queries, how="left", **options), *pieces):
            rows = np.ma.filled(table["index"], tree.n)
            assert (table["c"].tolist(), "a" in table) == (expected["c"][rows].tolist(), False)


def test_a_column_that_is_not_stored_cannot_be_chosen(towns):
    for call in (towns.take, towns.match, towns.iter_match):
        with pytest.raises(ValueError, match=r"has 'size', but the index stores \['id', 'name'\]"):
            call([0, 0], columns=["id", "size"])


def test_beyond_memory_a_whole_index_is_read_without_looking_rows_up(
    rng, changed_table, tmp_path, monkeypatch
):
    monkeypatch.setattr("kdstore.index.by_row.ByRow.fits_in_memory", lambda _: False)
    monkeypatch.setattr("kdstore.columns.stash.available_memory", lambda: 0)
    monkeypatch.setattr("kdstore.columns.stash._LEAST_READING_BYTES", 100_000)
    monkeypatch.setattr("kdstore.results.column._ITERATED_AT_ONCE", 700)
    for tree, expected in whole_and_view(rng, *changed_table):
        with monkeypatch.context() as patch:
            patch.delattr("kdstore.index.by_row.ByRow.places")
            assert all(list(x) == expected[name][:-1].tolist() for name, x in tree.columns.items())
            copies = KDTree(tree), kdstore.build(tree, tmp_path / "copy", memory="1MB")
        live = np.flatnonzero(expected["c"].astype(bool))
        for table in (copy.take(slice(None)) for copy in copies):
            assert all(table[name].tolist() == x[live].tolist() for name, x in expected.items())


def test_only_an_index_with_columns_stores_the_table_of_rows(rng, path):
    data = rng.random((1000, 3))
    for columns in (None, {"c": range(1000)}):
        segment = kdstore.build(data, path, columns=columns)._live().only_segment
        assert segment.has_row_index == bool(columns)


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        (1, ["Rome"]),
        (np.int32([[1], [0]]), ["Rome", "Paris"]),
        (np.arange(4)[::-2], [None, "Rome"]),
        (np.array([-2]), ["Rome"]),
        (slice(2), ["Paris", "Rome"]),
        ([True, False, False], ["Paris"]),
        (pd.array([None, 1], "Int8"), [None, "Rome"]),
        ([], []),
    ],
)
def test_rows_may_come_in_any_form(towns, rows, names):
    assert towns.take(rows)["name"].tolist() == names


def test_rows_that_are_none_are_refused(towns):
    with pytest.raises(IndexError, match="row 4"):
        towns.take(np.array([4]))
    with pytest.raises(TypeError, match="integers"):
        towns.take([0.5])


def test_names_that_clash_are_called_as_the_command_calls_them():
    names = ["x", "Index", "kept_x", "query"]
    tree = KDTree([[1, 2]], columns={name: [0] for name in names})
    assert list(tree.take(0)) == ["x", "y", "kept_kept_x", "Index", "kept_x", "query"]
    own = {"x": [1], "y": [2], "distance": [3], "query_x": [4]}
    assert list(tree.match(own, axes=["x", "y"]))[3:] == [
        *("x", "y", "kept_kept_x", "kept_Index", "kept_x", "kept_query"),
        *("query_query_x", "query_y", "query_distance", "query_x"),
    ]


@pytest.mark.parametrize("how", ["inner", "left"])
@pytest.mark.parametrize(
    ("k", "radius"), [(1, None), (4, None), (1, 2), (3, 2), (None, 2), (999, 0)]
)
def test_match_agrees_with_brute_force(rng, make, k, radius, how):
    data, queries = rng.integers(0, 30, (200, 2)), rng.integers(-5, 35, (60, 2)) * 1.0
    queries[[0, 17, 59]] = np.nan
    tree, expected = make(data), []
    for number, query in enumerate(queries):
        gaps = np.abs(data - query).sum(axis=1)
        rows = [
            x
            for x in np.argsort(gaps, kind="stable")
            if gaps[x] <= (999 if radius is None else radius)
        ]
        lines = [(number, row, gaps[row], *data[row], number) for row in rows[:k]]
        expected += lines or [(number, None, None, None, None, number)] * (how == "left")
    options = {"radius": radius, "how": how, "p": 1, "invalid": "skip"}
    chunks = [(queries[at], {"own": range(60)[at]}) for at in (slice(0), slice(25), slice(25, 60))]
    whole = tree.match(iter(chunks), k, **options)
    pieces = list(tree.iter_match(iter(chunks), k, max_lines=9, **options))
    for tables in ([whole], pieces):
        assert [tuple(x.values()) for table in tables for x in table.to_dicts()] == expected
    assert all(x.n_lines <= 9 or len(set(x["query"])) == 1 or how == "left" for x in pieces)


def test_a_left_match_rounds_no_id(towns):
    visits = pd.DataFrame({"longitude": [0, 12.5], "latitude": [0, 41.9], "id": IDS[:2]})
    table = towns.match(visits, radius=1000, how="left")
    expected = {
        "query": [0, 1],
        "index": pd.array([None, 1]),
        "distance": [np.nan, 0],
        "lat": [np.nan, 41.9],
        "lon": [np.nan, 12.5],
        "id": pd.array([None, IDS[1]]),
        "name": pd.Series([None, "Rome"], dtype="str"),
        "longitude": [0, 12.5],
        "latitude": [0, 41.9],
        "query_id": IDS[:2],
    }
    assert_frame_equal(table.to_pandas(), pd.DataFrame(expected))
    assert table.to_arrow().to_pylist() == json.loads(json.dumps(table.to_dicts()))
    assert table.to_arrow().schema.field("distance").metadata == {b"unit": b"m"}
    assert table.to_arrow().to_pandas()["id"][1] == IDS[1]
    assert KDTree([[0], [1]], columns=table.to_arrow()).columns["distance"].unit == "m"
    with pytest.raises(TypeError, match="to_pandas"):
        pd.DataFrame(table)
    assert (bool(table), bool(towns.match([0, 0], radius=1))) == (True, False)
    assert table.units == {"distance": "m", "lat": "deg", "lon": "deg"}
    assert towns.take(table["index"])["id"].tolist() == [None, IDS[1]]
    assert pickle.loads(pickle.dumps(table)).to_dicts() == table.to_dicts()


def test_one_point_may_come_in_any_form(towns):
    for point in ([42, 12], (42.0, 12.0), np.array([42, 12]), [[42, 12]], {"lon": 12, "lat": 42}):
        (line,) = towns.match(point).to_dicts()
        assert (line["name"], line["distance"]) == ("Rome", towns.query([42, 12])[0])


def test_the_radius_is_inclusive_on_a_sphere(rng):
    tree = KDTree(rng.uniform(-80, 80, (50, 2)), coords="radec")
    for query in rng.uniform(-80, 80, (50, 2)):
        radius = tree.query(query, [3])[0][0]
        for k in (None, 5):
            counts = [
                tree.match(query, k, radius=x).n_lines for x in (radius, np.nextafter(radius, 0))
            ]
            assert counts == [3, 2]


def test_nothing_to_match_still_has_its_columns(towns):
    names = ["query", "index", "distance", "lat", "lon", "id", "name"]
    for tree, data in ((towns, []), (towns, iter([])), (towns.where([0, 0, 0]), [1, 2])):
        table = tree.match(data, 2)
        assert (list(table.to_pandas()), table.to_arrow().num_rows, table.to_dicts()) == (
            names,
            0,
            [],
        )
    assert KDTree(np.empty((0, 1))).match([[1]], how="left")["index"].tolist() == [None]


def test_axes_choose_among_a_frames_columns(towns):
    trips = pa.table({"a": [42.0], "b": [12.0], "lat": [49.0], "lon": [2.0]})
    assert towns.match(trips)["name"][0] == "Paris"
    assert towns.match(trips, axes=["a", "b"])["name"][0] == "Rome"
    with pytest.raises(ValueError, match="the index's order"):
        towns.match(trips, axes=["lon", "lat"])


def test_geometries_and_sky_positions_come_as_their_coordinates(towns):
    geopandas, coordinates, tables = map(
        pytest.importorskip, ("geopandas", "astropy.coordinates", "astropy.table")
    )
    mapped = geopandas.GeoDataFrame(
        {"n": [1]}, geometry=geopandas.points_from_xy([12], [42]), crs=4326
    )
    assert list(towns.match(mapped).to_dicts()[0].values())[-4:] == ["Rome", 1, 12, 42]
    sky = coordinates.SkyCoord([10], [20], unit="deg")
    table = KDTree(sky).match(tables.QTable({"at": sky, "name": [b"Vega"]}))
    assert_allclose(points_of(table, ["query_ra", "query_dec"]), [[10, 20]])
    assert table["name"][0] == "Vega"


def test_files_are_matched_with_their_kept_columns(towns, tmp_path):
    (tmp_path / "v.csv").write_text("lon,lat,who,n\n12,42,a,1\n,,b,2\n")
    files = kdstore.read(tmp_path / "v.csv", keep=["who", "n:int"], skip_invalid=True)
    lines = towns.match(files, how="left").to_dicts()
    assert [(x["name"], x["who"], x["n"]) for x in lines] == [("Rome", "a", 1), (None, "b", 2)]


def test_chunks_get_one_type_or_an_error(towns):
    def matched(*columns):
        return towns.match(([[0, 0]], {"c": x}) for x in columns)["c"].tolist()

    assert matched([None], np.int8([1]), [300], [None]) == [None, 1, 300, None]
    assert matched([2**60 + 1], [np.nan], np.uint64([1])) == [2**60 + 1, None, 1]
    assert matched(["a"], [np.nan]) == ["a", None]
    for columns in (([1], ["a"]), ([2**62 + 1], [0.5])):
        with pytest.raises(ValueError, match="one type"):
            matched(*columns)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": None}, "radius"),
        ({"k": 0}, "at least 1"),
        ({"k": [1]}, "whole number"),
        ({"radius": -1}, "at least 0"),
        ({"radius": np.nan}, "radius"),
        ({"how": "outer"}, "'inner', 'left'"),
        ({"axes": ["a", "b"]}, "no names"),
        ({"data": "visits.csv"}, "kdstore.read"),
        ({"data": [[0, 0], [np.nan, 0]]}, "row 1.*skip"),
    ],
)
def test_a_bad_match_names_its_cause(towns, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        towns.match(**{"data": [[0, 0]], **options})


def test_a_closed_tree_has_no_tables(towns):
    column, pieces = towns.columns["id"], towns.iter_match([[0, 0]])
    towns.close()
    for use in (lambda: column[0], lambda: column > 0, lambda: towns.take(0), lambda: next(pieces)):
        with pytest.raises(ValueError, match="closed"):
            use()


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("join", [{"k": 3}, {"k": None, "radius": 0.1}, {"radius": 0.001}])
@pytest.mark.parametrize("how", ["inner", "left"])
def test_many_more_lines_than_rows_are_as_they_are_in_pieces(rng, start, workers, join, how):
    columns = {"name": [f"é{i}" * (i % 20) if i % 7 else None for i in range(99)], "n": range(99)}
    tree = changed(start(rng.random((99, 2)), columns=columns), delete=[5])
    queries = {
        "x": rng.random(40_000),
        "y": rng.random(40_000),
        "own": list(map(str, range(40_000))),
    }
    options = {**join, "how": how, "workers": workers, "axes": ["x", "y"]}
    pieces = [x.to_arrow() for x in tree.iter_match(queries, max_lines=9999, **options)]
    assert tree.match(queries, **options).to_arrow().equals(pa.concat_tables(pieces))


def test_a_frames_vectors_are_its_own():
    table = KDTree([[0, 0]], columns={"v": [[1.0, 2]]}).take([0])
    table.to_pandas()["v"][0][0] = 7
    assert table["v"].tolist() == [[1, 2]]
