import importlib
import os
import pickle
import signal
from decimal import Decimal
from functools import partial

import astropy.units as u
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from oracle import SHAPES, assert_same
from trees import sharded, strips

import kdstore
from kdstore import KDTree, col, query_col
from kdstore.building import partitioned
from kdstore.integrations import dask as kd
from kdstore.results import condition_views


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},  # or it takes a fixed port
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize("shape", ["clusters", "half equal", "equal", "line"])
def test_skewed_and_repeated_points_make_even_shards_and_exact_answers(rng, tmp_path, shape):
    data = SHAPES[shape](rng, 30_000, 3)
    tree = kd.build(da.from_array(data, (7000, 2)), tmp_path, shard_points=4500)
    tree.verify()
    sizes = [kdstore.open(tmp_path / name).n_indexed for name in tree.shards]
    assert (len(sizes), sum(sizes), max(sizes) < 4500 * 1.1) == (7, 30_000, True)
    assert_same(tree.query(data[::50], 4), KDTree(data).query(data[::50], 4))


def test_a_failed_build_leaves_nothing_and_a_url_is_refused(rng, tmp_path, monkeypatch):
    points = da.from_array(rng.random((900, 2)), (300, 2))
    names = da.from_array(np.array([*"a" * 899, "\ud800"], object), 300)
    with pytest.raises(ValueError, match="invalid Unicode"):
        kd.build(points, tmp_path, 300, columns={"name": names})
    monkeypatch.setattr("kdstore.shard_writer.assemble", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):  # after the shards
        kd.build(points, tmp_path, 300)
    with pytest.raises(ValueError, match="is a URL"):
        kd.build(points, "s3://bucket/x")
    assert not list(tmp_path.glob("points-*"))


def test_a_data_frame_brings_its_columns_and_geometry(rng, tmp_path):
    frame = pd.DataFrame({"lat": rng.uniform(-90, 90, 900), "lon": rng.integers(-180, 180, 900)})
    frame["name"] = [f"place {i}" if i % 9 else None for i in range(900)]
    frame.loc[407, "lat"] = np.nan
    lazy = dd.from_pandas(frame, 4)
    with pytest.raises(ValueError, match="row 407 "):
        kd.build(lazy, tmp_path, 200, columns=["name"], coords="latlon")
    with pytest.raises(ValueError, match=r"row \d+ has latitude .* swapped"):
        kd.build(lazy[["lon", "lat"]].values, tmp_path, coords="latlon", invalid="skip")
    with pytest.raises(TypeError, match="axes="):
        kd.build(lazy, tmp_path, coords="cartesian")
    tree = kd.build(lazy, tmp_path, 200, columns=["name"], coords="latlon", invalid="skip")
    file = KDTree(frame[["lat", "lon"]], columns=frame[["name"]], coords="latlon", invalid="skip")
    queries = rng.uniform(-90, 90, (99, 2))
    assert_same(tree.query(queries, 3), file.query(queries, 3))
    assert (tree.n_indexed, list(tree.columns["name"])) == (899, list(file.columns["name"]))


def test_arrays_may_have_columns_unknown_chunks_or_no_rows(rng, tmp_path):
    data = rng.random((500, 2), np.float32)
    lazy = da.from_array(data, 120)
    tree = kd.build(lazy, tmp_path, 200, columns={"x": lazy[:, 0].rechunk(77)})
    assert_array_equal(tree.columns["x"][:], data[:, 0])
    assert kdstore.open(tmp_path / tree.shards[0]).dtype == np.float32
    kept = data[data[:, 0] < 0.5]
    assert_array_equal(
        kd.build(lazy[lazy[:, 0] < 0.5], tmp_path, 100).query(kept)[1], range(len(kept))
    )
    assert kd.build(lazy[:0], tmp_path).n == 0


def test_queries_are_lazy_and_send_only_paths(rng, tmp_path, path):
    data, queries = rng.random((20_000, 2)), da.random.default_rng(0).random((300, 2), chunks=110)
    file = kdstore.build(data, path)
    folder = kd.build(da.from_array(data, 5000), tmp_path / "folder", 8000)
    for index in (file, path, folder):
        for k in (1, [3, 1]):
            lazy = kd.query(index, queries, k, return_points=True)
            assert len(pickle.dumps(lazy)) < file.nbytes / 10
            assert_same(da.compute(*lazy), file.query(queries.compute(), k, return_points=True))
        found = kd.query_radius(index, queries, 0.01, sort=True).compute()
        hits = file.query_radius(queries.compute(), 0.01, sort=True)
        assert_same((found["index"], found["distance"]), (hits.indices, hits.distances))
        assert_array_equal(np.bincount(found["query"], minlength=300), np.diff(hits.offsets))
    with pytest.raises(ValueError, match="save it"):
        kd.query(KDTree(data), queries)
    lazy = kd.query(file, queries)[1]
    kdstore.build(data[:9], path)
    for use in (lazy.compute, lambda: kd.query_radius(file, queries, 1)):
        with pytest.raises(kdstore.ReplacedError):
            use()


def test_each_worker_opens_a_folder_once(rng, tmp_path, client):
    def count_opens():
        from kdstore.index.snapshot import Snapshot

        real, os.environ["OPENS"] = Snapshot.of_contents, ""

        def counted(contents, head):
            os.environ["OPENS"] += "x" * (str(tmp_path) in head.path)
            return real(contents, head)

        Snapshot.of_contents = counted

    data = rng.random((2000, 2))
    folder = sharded(tmp_path, data, strips(data, 20))
    client.run(count_opens)
    rows = kd.query(folder, da.from_array(data, (20, 2)))[1].compute()
    assert_array_equal(rows, np.arange(2000))
    assert set(client.run(os.getenv, "OPENS").values()) in ({"x"}, {"x", ""})


def test_a_view_and_the_points_of_hits_reach_the_workers(rng, path):
    data = rng.random((500, 2))
    view = kdstore.build(data, path, axes=["east", "north"]).where(data[:, 0] < 0.5)
    found = kd.query_radius(view, da.from_array(data, (200, 2)), 0, return_points=True).compute()
    assert_array_equal(found[["east", "north"]], data[data[:, 0] < 0.5])


def test_a_worker_killed_while_writing_a_shard_costs_only_time(rng, tmp_path, client):
    marker = tmp_path / "killed"

    def arm():
        def rename_or_die(*paths, rename=os.replace):
            if "points-" in str(paths[1]) and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            rename(*paths)

        os.replace = rename_or_die

    client.run(arm)
    data = rng.integers(0, 30, (20_000, 2))
    tree = kd.build(da.from_array(data, 3000), tmp_path / "index", 2500)
    assert marker.exists()
    tree.verify()
    assert_same(tree.query(data[:300], 9), KDTree(data).query(data[:300], 9))
    assert sorted(os.listdir(tree.path)) == ["manifest.kds", *tree.shards]


def test_rows_in_no_fixed_order_are_refused_not_mismatched(tmp_path):
    frame = dd.from_pandas(pd.DataFrame({"x": np.arange(99.0), "id": range(99)}), 2)
    unstable = frame.map_partitions(lambda part: part.sample(frac=1), meta=frame._meta)
    with pytest.raises(ValueError, match="persist"):
        kd.build(unstable, tmp_path, columns="id")
    tree = kd.build(unstable.persist(), tmp_path, columns="id")
    assert_array_equal(tree.columns["id"][tree.query(np.arange(99)[:, None])[1]], range(99))


def test_names_and_units_follow_the_rules_of_one_file(rng, tmp_path):
    frame = pd.DataFrame({"lon": rng.uniform(-80, 80, 300), "lat": rng.uniform(-80, 80, 300)})
    lazy = dd.from_pandas(frame, 3)
    tmp_path, other = tmp_path / "index", tmp_path / "radians"
    tree = kd.build(lazy, tmp_path, 100, coords="latlon")
    assert (tree.axes, tree.query(frame[["lat", "lon"]].values)[0].max()) == (("lat", "lon"), 0)
    radians = np.radians(frame[["lat", "lon"]].values) * u.rad
    chunked = da.from_array(radians, (50, 1))
    assert kd.build(chunked, other, 100, coords="latlon").query(frame)[0].max() < 1e-6
    for x in (lazy, frame, radians, chunked):
        assert_array_equal(kd.query(tree, x)[1].compute(), range(300))
        found = kd.query_radius(tree, x, 900 * u.km).compute()
        assert_array_equal(np.bincount(found["query"]), tree.count_radius(frame, 900_000))
    frame.loc[250, "lat"] = 99
    for call in (
        lambda: kd.build(dd.from_pandas(frame, 3), tmp_path, coords="latlon"),
        lambda: kd.query(tree, da.from_array(frame[["lat", "lon"]].values, 100))[0].compute(),
    ):
        with pytest.raises(kdstore.RowError, match="row 250 has latitude 99") as failure:
            call()
        assert failure.value.row == 250
    assert (
        kd.build(lazy, tmp_path, axes=lazy.columns[:1]).axes
        == kd.build(lazy, tmp_path, axes="lon").axes
    )
    columns = {"size": np.arange(4.0) * u.m, "id": pd.array([2**53 + 1, None, 1, 2])}
    tree = kd.build(
        da.from_array(np.eye(4), 2), tmp_path, axes=["a", "b", "c", "d"], columns=columns
    )
    assert (tree.axes, tree.columns["size"].unit) == (tuple("abcd"), "m")
    assert list(tree.columns["id"]) == [2**53 + 1, None, 1, 2]


def test_dasks_guess_of_a_type_rounds_nothing(rng, tmp_path):
    data = rng.random((200, 2))
    data[:100] = data[:100].astype("f4")
    (tmp_path / "in").mkdir()
    for name, part, count in (("a", data[:100].astype("f4"), 1), ("b", data[100:], 0.5)):
        pd.DataFrame(part, columns=["x", "y"]).assign(n=count).to_parquet(
            tmp_path / "in" / f"{name}.parquet"
        )
    lazy = dd.read_parquet(tmp_path / "in")
    for source in (lazy[["x", "y"]], da.from_array(data.astype(">f8"), (70, 2))):
        assert kd.build(source, tmp_path / "out", 60).query(data)[0].max() == 0


def frame_of_parts(columns):
    """A lazy frame with a partition for each of these pieces of column `n`."""
    parts = [pd.DataFrame({"x": -np.arange(len(x), dtype=float), "n": x}) for x in columns]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(
            lambda i: parts[i], range(len(parts)), meta=parts[0][:0], enforce_metadata=False
        )


def assert_same_columns(tree, expected):
    tree.verify()
    assert list(tree.columns) == list(expected.columns)
    found, wanted = (x.take(slice(None)) for x in (tree, expected))
    assert found.column_types == wanted.column_types
    for name in wanted:
        assert repr(found[name].tolist()) == repr(wanted[name].tolist()), name


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        ([[1], [0.5]], "is float64 in the partition at row 1, but int64"),
        ([pd.to_datetime([0], utc=x) for x in (True, False)], "one type throughout"),
        ([pd.Categorical(["a"], x, ordered=True) for x in (["a", "b"], ["b", "a"])], "one type"),
    ],
)
def test_columns_that_change_type_fail_before_the_shuffle(tmp_path, monkeypatch, pieces, message):
    monkeypatch.setattr(dd, "from_delayed", None)
    with pytest.raises(ValueError, match=message):
        kd.build(frame_of_parts(pieces), tmp_path, columns=["n"])


@pytest.mark.parametrize(
    "pieces",
    [
        [pd.Categorical(list(x), sorted({*x, "u"})[::-1]) for x in ("dd", "", "cab", "ea")],
        [pd.Categorical([None], ["z"]), pd.Categorical(["a", "b"]), pd.Categorical([None], ["y"])],
        [pd.Categorical([f"{i} {j:0200}" for j in range(400)]) for i in range(3)],
        [[np.nan, np.nan], ["a", "b"], [None]],
        [[np.nan], pd.array([2**62 + 1, None])],
        [[b"\xff"], [b"a", b"b"]],
        [np.array([0.5], "f2"), np.array([0.1], "f4")],
        [[Decimal("1.50"), None], [Decimal("22.5")]],
        [[np.ones(3), np.zeros(3)], [np.arange(3.0)]],
    ],
    ids=[
        "categories",
        "unused",
        "too many",
        "blank",
        "blank integers",
        "bytes",
        "half",
        "decimals",
        "vectors",
    ],
)
def test_partitions_settle_a_type_as_chunks_do(tmp_path, pieces):
    lazy = frame_of_parts(pieces)
    tree = kd.build(lazy, tmp_path, max(2, len(pieces[0]) // 2), columns=["n"])
    assert_same_columns(tree, KDTree(iter(dask.compute(*lazy.to_delayed())), columns=["n"]))


def test_a_structs_fields_become_columns(tmp_path):
    homes = pd.array(pa.array([{"a": 1}, {"a": 2}]), pd.ArrowDtype(pa.struct({"a": pa.int64()})))
    lazy = dd.from_pandas(pd.DataFrame({"x": [0.0, 1], "y": [0.0, 1], "home": homes}), 2)
    assert list(kd.build(lazy, tmp_path, columns="all").columns["home.a"]) == [1, 2]


def typed_frame(rng, n):
    def with_gaps(values, kind):
        gaps = rng.random(n) < 0.2
        listed = [None if gap else x for x, gap in zip(values, gaps, strict=True)]
        return pd.array(pa.array(listed, kind), pd.ArrowDtype(kind))

    return pd.DataFrame(
        {
            "x": rng.integers(9999, size=n) / 100,
            "y": rng.integers(9999, size=n) / 100,
            "id": pd.array([None, *(2**62 + np.arange(1, n))], "Int64"),
            "float": rng.choice(np.array([-0.0, np.nan, 0.1], "f4"), n),
            "flag": with_gaps(rng.random(n) < 0.5, pa.bool_()),
            "text": with_gaps(["é" * i for i in rng.integers(5, size=n)], pa.string()),
            "rare": pd.array([*[None] * (n - 1), "last"], "string"),
            "kind": pd.Categorical(rng.choice(["a", "c", None], n), ["c", "unused", "a"]),
            "size": pd.Categorical(rng.choice([3, 1], n), [3, 2, 1], ordered=True),
            "seen": pd.date_range("2020", periods=n, tz="Asia/Tokyo", unit="ms"),
            "wait": pd.to_timedelta(rng.integers(99, size=n), "s"),
            "price": with_gaps([Decimal(i) / 100 for i in range(n)], pa.decimal128(20, 2)),
            "bytes": with_gaps([rng.bytes(i % 3) for i in range(n)], pa.binary()),
            "vector": with_gaps(rng.random((n, 3)).tolist(), pa.list_(pa.float32(), 3)),
        }
    )


@pytest.mark.parametrize(
    ("settings", "compress"),
    [({}, True), ({"scheduler": "threads", "dataframe.shuffle.method": "disk"}, False)],
)
def test_workers_write_finished_shards_with_every_type(
    rng, tmp_path, path, monkeypatch, settings, compress
):
    frame = typed_frame(rng, 900)
    frame.loc[[0, *range(250, 500), 899], "x"] = np.nan
    monkeypatch.setattr(partitioned, "_PIECE_ROWS", 130)
    monkeypatch.setattr("kdstore.changes.member_stores.FolderStore.keep", None)
    options = {"axes": ["x", "y"], "columns": "all", "invalid": "skip", "compress": compress}
    with dask.config.set({**settings, "dataframe.convert-string": False}):
        tree = kd.build(dd.from_pandas(frame, 3), tmp_path / "folder", 200, **options)
    file = kdstore.build(frame, path, **options)
    assert_same_columns(tree, file)
    assert_same(tree.query([[50, 50]], 700), file.query([[50, 50]], 700))
    segments = tree._opened().contents.segments()
    assert [x.slots for x in segments if not x.shape.size] == [200, 52]
    assert {x.schema.packed_axes is not None for x in segments if x.shape.size} == {compress}


def test_an_arrays_columns_may_be_vectors_with_units_and_gaps(rng, tmp_path):
    data, speeds = rng.random((300, 2)), rng.random((300, 3)) * u.m / u.s
    data[::7] = np.nan
    counts = np.ma.masked_less(rng.integers(9, size=300), 3)
    columns = {"speed": speeds, "count": counts, "pair": rng.integers(9, size=(300, 2))}
    lazy = {"speed": da.from_array(speeds, (70, 2)), "count": da.from_array(counts, 40)}
    tree = kd.build(da.from_array(data, 90), tmp_path, 99, columns=columns | lazy, invalid="skip")
    assert_same_columns(tree, KDTree(data, columns=columns, invalid="skip"))
    assert tree.columns["speed"].unit == "m / s"


def test_rows_that_all_lack_a_point_keep_their_values(tmp_path):
    lazy = dd.from_pandas(pd.DataFrame({"x": np.nan, "id": range(9)}), 2)
    tree = kd.build(lazy, tmp_path, 4, columns="id", invalid="skip")
    assert (tree.n_indexed, list(tree.columns["id"])) == (0, [*range(9)])
    tree = kd.build(lazy[lazy["id"] < 0], tmp_path, columns="id")
    assert (tree.n, tree.columns["id"].dtype) == (0, np.int64)


def test_wide_rows_make_smaller_pieces_and_shards(rng):
    data = rng.random((4000, 2))
    block = partitioned.BlockReader(data[:0]).read(data, {"text": ["a" * 99] * 4000}, 0)
    survey = block.survey(1)
    cells = partitioned.Cells([survey], 500)
    assert sum(map(len, cells.deal(block, range(1000)).values())) < 1000 * 150
    wide = survey._replace(value_bytes=10**9)
    assert max(map(len, wide.pieces())) * 10**9 / 4000 < 20e6
    assert [partitioned.Cells([x], 10**6).count for x in (survey, wide)] == [1, 8]


@pytest.mark.parametrize("kind", [int, str])
def test_columns_that_differ_each_time_are_refused(tmp_path, kind):
    def noisy(part):
        return part.assign(n=np.random.default_rng().integers(99, size=len(part)).astype(kind))

    lazy = dd.from_pandas(pd.DataFrame({"x": np.arange(99.0)}), 2).map_partitions(noisy)
    with pytest.raises(ValueError, match="persist"):
        kd.build(lazy, tmp_path, columns="n")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("columns", [[], ["id"], ["vector", "price", "bytes", "flag"]], ids=str)
def test_a_match_reads_only_the_columns_that_are_named(rng, path, columns):
    tree = kdstore.build(typed_frame(rng, 60), path, axes=["x", "y"], columns="all")
    queries = pd.DataFrame({"x": rng.random(9) * 99, "y": rng.random(9) * 99, "id": range(9)})
    lazy = kd.match(path, dd.from_pandas(queries, 2), 2, columns=columns)
    found, expected = lazy.compute(), tree.match(queries, 2, columns=columns).to_pandas()
    assert list(lazy) == list(found) == list(expected)
    assert list(map(str, found.dtypes)) == list(map(str, lazy.dtypes))
    pd.testing.assert_frame_equal(found.reset_index(drop=True), expected, check_dtype=False)
    with pytest.raises((KeyError, ValueError), match="absent"):
        kd.match(path, dd.from_pandas(queries, 2), columns=["absent"])


@pytest.mark.parametrize("how", ["inner", "left"])
def test_a_match_is_lazy_and_gives_one_frames_lines(rng, path, how):
    stored = pd.DataFrame({"x": rng.random(50), "y": rng.random(50), "id": 2**62 + np.arange(50)})
    stored["kind"] = pd.Categorical(rng.choice(["a", "b"], 50))
    stored["seen"] = pd.date_range("2020", periods=50, tz="Asia/Tokyo")
    stored["size"] = pd.Categorical(rng.choice([3, 2, 1], 50), [3, 2, 1], ordered=True)
    stored["day"] = stored["seen"].dt.date
    with dask.config.set({"dataframe.convert-string": False}):
        tree = kd.build(dd.from_pandas(stored, 3), path, 20, columns=list(stored)[2:])
    queries = pd.DataFrame({"y": rng.random(90), "x": rng.random(90), "who": list("abc") * 30})
    queries.loc[:29, "x"] += 9  # a partition with no match
    queries["id"] = pd.array([None, *range(89)])
    lazy = kd.match(path, dd.from_pandas(queries, 3), 2, radius=0.1, how=how)
    expected = tree.match(queries, 2, radius=0.1, how=how).to_pandas()
    found = lazy.compute().reset_index(drop=True)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, check_categorical=False)
    assert found["id"].dropna().tolist() == (2**62 + found["index"].dropna()).tolist()
    assert found["seen"].dtype == stored["seen"].dtype
    assert (lazy["size"] > 2).sum().compute() == (expected["size"] == 1).sum()
    for partition in lazy.partitions:
        assert list(map(str, partition.compute().dtypes)) == list(map(str, lazy.dtypes))

    def fail(_):
        raise ZeroDivisionError

    unread = kd.match(tree, dd.from_pandas(queries, 3).map_partitions(fail, meta=queries[:0]))
    with pytest.raises(ZeroDivisionError):
        unread.compute()


def test_partitions_that_dask_fuses_give_their_answers(rng, tmp_path, path):
    wide = pd.DataFrame(rng.random((800, 30)), columns=["x", "y", *map(str, range(28))])
    dd.from_pandas(wide, 8).to_parquet(tmp_path / "wide")
    frame = dd.read_parquet(tmp_path / "wide", columns=["x", "y"]).dropna()
    assert len(frame.to_delayed()) < frame.npartitions
    tree = kd.build(frame, path)
    assert_array_equal(kd.query(tree, frame)[1].compute(), np.arange(800))
    for lines in (kd.query_radius(tree, frame, 0), kd.match(tree, frame)):
        assert lines.compute()[["query", "index"]].to_numpy().T.tolist() == [list(range(800))] * 2


def test_a_column_that_is_left_out_is_no_coordinate(path):
    lazy = dd.from_pandas(pd.DataFrame({"x": [1.0, 2], "y": 0.0, "v": 1.0, "w": 2}), 2)
    tree = kd.build(lazy, path, columns=["all", "-v"])
    assert (tree.axes, list(tree.columns)) == (("x", "y"), ["w"])


def banded(rng, n):
    return pd.DataFrame(
        {
            "x": rng.random(n),
            "y": rng.random(n),
            "band": rng.choice(["g", "r", "i"], n),
            "size": rng.integers(9, size=n),
            "seen": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(99, size=n), "h"),
        }
    )


@pytest.fixture
def stars(rng, path):
    return kdstore.build(banded(rng, 900), path, axes=["x", "y"], columns="all")


def assert_same_searches(tree, lazy, lazy_where, queries, where):
    found = da.compute(*kd.query(tree, lazy, 3, where=lazy_where))
    assert_same(found, tree.query(queries, 3, where=where))
    lines = kd.query_radius(tree, lazy, 0.1, sort=True, where=lazy_where).compute()
    hits = tree.query_radius(queries, 0.1, sort=True, where=where)
    assert len(lines)
    assert_array_equal(lines["index"], hits.indices)
    assert_array_equal(np.bincount(lines["query"], minlength=len(hits)), np.diff(hits.offsets))


@pytest.mark.parametrize(
    "where",
    [
        (col("size") > 4) & col("band").isin(["g", "i"]),
        (col("band") == query_col("band")) & (col("x") < query_col("x")),
        (col("seen") < query_col("seen") - pd.Timedelta("9h")) | (col("size") == query_col("kind")),
    ],
    ids=["constants", "same band", "earlier"],
)
def test_a_frames_queries_take_conditions(rng, stars, where):
    queries = banded(rng, 90).assign(kind=lambda x: pd.Categorical(x["size"]))
    lazy = dd.from_pandas(queries, 3)
    lazy["kind"] = lazy["kind"].cat.as_unknown()
    assert_same_searches(stars, lazy, where, queries, where)
    options = {"radius": 0.05, "how": "left", "where": where}
    lines = kd.match(stars, lazy, 2, **options)
    found, expected = lines.compute(), stars.match(queries, 2, **options).to_pandas()
    assert list(map(str, found.dtypes)) == list(map(str, lines.dtypes))
    pd.testing.assert_frame_equal(
        found.reset_index(drop=True), expected, check_dtype=False, check_categorical=False
    )


@pytest.mark.parametrize(
    "given",
    [
        np.asarray,
        list,
        pa.array,
        pd.Series,
        partial(da.from_array, chunks=17),
    ],
)
def test_an_arrays_queries_may_each_have_their_own_operand(rng, stars, given):
    queries = banded(rng, 90)
    points, bands, sizes = (
        queries[["x", "y"]].values,
        np.array(queries["band"], "U"),
        queries["size"],
    )

    def where(own):
        return ~((col("band") != own(bands)) | (col("size") < own(sizes.values))) & (col("x") > 0.1)

    lazy = da.from_array(points, (40, 2))
    assert_same_searches(stars, lazy, where(given), points, where(np.asarray))


def unreadable(lazy):
    def fail(_):
        raise ZeroDivisionError

    return (lazy.map_blocks if isinstance(lazy, da.Array) else lazy.map_partitions)(
        fail, meta=lazy._meta
    )


@pytest.mark.parametrize(
    ("where", "message"),
    [
        (col("absent") > 1, "no column or axis 'absent'"),
        (col("absent") > query_col("size"), "no column or axis 'absent'"),
        (col("size") > "big", "does not compare"),
        (col("size") == query_col("absent"), "in a table that has the column 'absent'"),
        (col("size") == query_col("band"), "does not compare"),
        (col("size") == np.arange(9), "assign it to the frame"),
        (col("size"), "takes a condition"),
        (np.ones(900, bool), "takes a condition"),
    ],
)
def test_a_bad_condition_fails_before_any_task(rng, stars, where, message):
    lazy = unreadable(dd.from_pandas(banded(rng, 9), 2))
    for call in (kd.query, kd.query_radius, kd.match):
        with pytest.raises((TypeError, ValueError), match=message):
            call(stars, lazy, 1, where=where)


def test_a_bad_array_of_operands_fails_before_any_task(rng, stars):
    points, sizes = unreadable(da.zeros((9, 2), chunks=4)), unreadable(da.arange(9, chunks=5))
    frame = banded(rng, 9)
    for x, where, message in [
        (points, col("size") == sizes[1:], "has 8 values for 9 queries"),
        (points, col("size") == np.ones((9, 2)), "has 9 by 2 values"),
        (points, col("band") == sizes, "does not compare"),
        (points, col("size") == list("abcdefghi"), "does not compare"),
        (points, col("absent") == sizes, "no column or axis"),
        (points, col("size") == sizes[sizes > 0], "known chunk sizes"),
        (points, col("size") == dd.from_pandas(frame, 2)["size"], "known chunk sizes"),
        (points[sizes > 0], col("size") == sizes, "known chunk sizes"),
        (points, col("size") == query_col("size"), "must be in a table"),
        (frame, col("size") == query_col("size"), "needs a Dask data frame"),
        (frame, col("size") == frame["size"][::-1], "another pandas index"),
    ]:
        for call in (kd.query, kd.query_radius):
            with pytest.raises((TypeError, ValueError), match=message):
                call(stars, x, 1, where=where)


def test_a_view_of_a_condition_travels_without_its_flags(rng, stars, client, monkeypatch):
    queries, large, same = banded(rng, 90), col("size") > 4, col("band") == query_col("band")
    lazy = dd.from_pandas(queries, 3)
    rows = stars.query(queries, where=large)[1]
    lines = stars.match(queries, where=large & same)
    hits = stars.query_radius(queries, 0.1, sort=True, where=large)
    monkeypatch.setattr(condition_views, "_of_flags", None)
    client.run(setattr, condition_views, "_of_flags", None)
    try:
        view = stars.where(large)
        assert_array_equal(kd.query(view, lazy)[1].compute(), rows)
        assert_array_equal(kd.match(view, lazy, where=same).compute()["index"], lines["index"])
        found = kd.query_radius(view, lazy, 0.1, sort=True, return_points=True).compute()
        assert_array_equal(found["index"], hits.indices)
    finally:
        client.run(importlib.reload, condition_views)


@pytest.mark.parametrize("columns", [None, ["size"], ["all", "-band", "-seen"]], ids=str)
def test_a_frames_key_is_always_kept(rng, tmp_path, columns):
    frame = banded(rng, 600).assign(id=[f"é{i}" for i in rng.permutation(600)])
    frame.loc[::50, "x"] = np.nan
    lazy = dd.from_pandas(frame if columns else frame[["x", "id", "y"]], 3)
    axes = ["x", "y"] if columns else None
    tree = kd.build(lazy, tmp_path, 200, axes=axes, columns=columns, key="id", invalid="skip")
    tree.verify()
    assert (tree.key, tree.m, list(tree.columns)) == ("id", 2, ["size", "id"][not columns :])
    assert_array_equal(tree.find(frame["id"]), range(600))
    tree = kdstore.update(tree, upsert=frame[7:8])
    assert tree.find(frame["id"][7]) == 600


def test_an_arrays_key_is_among_its_columns(rng, tmp_path):
    points, ids = da.from_array(rng.random((300, 2)), (70, 2)), da.arange(300, chunks=99) * 3
    tree = kd.build(points, tmp_path, 99, columns={"id": ids}, key="id")
    assert tree.find([897, 1, 3]).tolist() == [299, 300, 1]
    tree = kd.build(points[:0], tmp_path, columns={"id": ids[:0]}, key="id")
    assert kdstore.update(tree, upsert=[[0, 0]], columns={"id": [5]}).find(5) == 0
    for columns, message in (({"other": ids}, "key is 'id'"), ({"id": ids / 2}, "hold integers")):
        with pytest.raises((TypeError, ValueError), match=message):
            kd.build(unreadable(points), tmp_path, columns=columns, key="id")


@pytest.mark.parametrize(
    ("row", "value", "message"),
    [
        (4, 3, "'id' is 3 in both rows 3 and 4"),
        (1999, 3, "'id' is 3 in both rows 3 and 1999"),
        (1500, None, "'id' is missing in row 1500"),
    ],
    ids=["in a shard", "across shards", "missing"],
)
def test_a_bad_key_refuses_the_whole_build(tmp_path, client, row, value, message):
    frame = pd.DataFrame({"x": np.arange(2000.0), "id": pd.array(range(2000))})
    earlier = kd.build(dd.from_pandas(frame[:9], 1), tmp_path / "old", key="id")
    frame.loc[row, "id"] = value
    for name in ("new", "old"):
        with pytest.raises(ValueError, match=message):
            kd.build(dd.from_pandas(frame, 3), tmp_path / name, 250, key="id")
    # Each worker has one thread, so any task that was still running ends before these do.
    client.gather([client.submit(id, x, workers=[x]) for x in client.nthreads()])
    assert os.listdir(tmp_path) == ["old"]
    assert sorted(os.listdir(earlier.path)) == ["manifest.kds", *earlier.shards]
    assert not earlier.is_stale()


def gaps_between(tree, queries):
    return np.linalg.norm(queries[["x", "y"]].values[:, None] - tree.data, axis=2)


def test_a_frames_aggregates_are_those_of_brute_force(rng, stars):
    queries = banded(rng, 90)
    lazy = dd.from_map(lambda rows: queries[rows], [slice(40), slice(0), slice(40, 90)])
    same = col("band") == query_col("band")
    near = gaps_between(stars, queries) <= 0.1
    near &= stars.columns["band"][:] == np.array(queries["band"])[:, None]
    sums = kd.aggregate(stars.path, lazy, "size", "sum", radius=0.1, where=same)
    assert_array_equal(sums.compute(), near @ stars.columns["size"][:])
    assert_array_equal(lazy.assign(total=sums).compute()["total"], sums.compute())
    view = stars.where(col("size") > 4)
    for values, options in (None, {"k": 3}), ("y", {"k": 8, "power": 2, "radius": 0.03, "p": 1}):
        found = kd.aggregate(view, lazy, values, **options).compute()
        assert_array_equal(found, view.aggregate(queries, values, **options))


@pytest.mark.parametrize(
    "given", [np.asarray, list, pa.array, pd.Series, partial(da.from_array, chunks=17)]
)
def test_an_arrays_queries_may_each_have_their_own_radius(rng, stars, given):
    queries, radii, sizes = banded(rng, 90), rng.uniform(0, 0.1, 90), stars.columns["size"][:]
    lazy, least = (
        da.from_array(queries[["x", "y"]].values, ((40, 1, 49), 2)),
        queries["size"].values,
    )
    near = (gaps_between(stars, queries) <= radii[:, None]) & (sizes >= least[:, None])
    where = col("size") >= given(least)
    sums = kd.aggregate(stars, lazy, "size", "sum", radius=given(radii), where=where)
    assert (sums.chunks, sums.dtype) == (((40, 1, 49),), float)
    assert_array_equal(sums.compute(), near @ sizes)
    lines = kd.query_radius(stars, lazy, given(radii), where=where).compute()
    assert_array_equal(lines.sort_values(["query", "index"])[["query", "index"]], np.argwhere(near))


@pytest.mark.parametrize("k", [2, None])
def test_a_match_takes_each_querys_radius_from_a_column(rng, stars, k):
    queries = banded(rng, 90).assign(error=rng.uniform(0, 0.05, 90))
    queries.loc[70, "error"] = np.nan
    lazy, options = dd.from_pandas(queries, 3), {"radius": "error", "how": "left"}
    lines = kd.match(stars, lazy, k, invalid="skip", **options)
    found = lines.compute().reset_index(drop=True)
    assert list(map(str, found.dtypes)) == list(map(str, lines.dtypes))
    expected = stars.match(queries, k, invalid="skip", **options).to_pandas()
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)
    counts = (gaps_between(stars, queries) <= queries[["error"]].values).sum(axis=1)
    assert_array_equal(found.groupby("query")["index"].count(), counts.clip(0, k))
    with pytest.raises(ValueError, match="the radius of query 70 is missing"):
        kd.match(stars, lazy, k, **options).compute()


def test_radii_are_converted_by_their_unit(path):
    sky = kdstore.build([[10, 0], [20, 0]], path, coords="radec", columns={"flux": [3, 4]})
    seen = pd.DataFrame({"ra": [10.001, 20.001], "dec": 0.0, "error (arcsec)": [3, 4]})
    lines = kd.match(sky, dd.from_pandas(seen, 2), radius="error (arcsec)")
    assert lines["index"].compute().tolist() == [1]
    points, radii = da.from_array(seen.values[:, :2], (1, 2)), [3, 4] * u.arcsec
    for given in (radii, da.from_array(radii, 1, asarray=False)):
        assert kd.aggregate(sky, points, "flux", "sum", radius=given).compute().tolist() == [0, 4]
    assert kd.aggregate(sky, seen, "flux", "sum", radius=4 * u.arcsec).compute().tolist() == [3, 4]


def test_a_bad_radius_or_aggregate_fails_before_any_task(rng, stars):
    frame, points = unreadable(dd.from_pandas(banded(rng, 9), 2)), unreadable(da.zeros((9, 2)))
    for call, x, options, message in [
        (kd.match, frame, {"radius": 1, "unique": True}, "unique needs all the queries at once"),
        (kd.match, frame, {"radius": "absent"}, "has the column 'absent'"),
        (kd.match, frame, {"radius": "seen"}, "the radius is column 'seen'"),
        (kd.match, frame, {"radius": "band"}, "the radius is column 'band'"),
        (kd.match, frame, {"radius": np.ones(9)}, "give that column's name"),
        (kd.match, frame, {"radius": frame["size"]}, "give that column's name"),
        (kd.match, frame, {"radius": -1}, "at least 0"),
        (kd.aggregate, frame, {"radius": frame["size"]}, "give both as arrays"),
        (kd.aggregate, points, {"radius": da.ones(8)}, "has 8 values for 9 queries"),
        (kd.aggregate, points, {"radius": np.ones(9) * u.m}, "unit"),
        (kd.aggregate, points, {"radius": -1}, "at least 0"),
        (kd.aggregate, points, {}, "give k"),
        (kd.aggregate, points, {"k": 1, "how": "median"}, "how must be"),
        (kd.aggregate, points, {"k": 1, "values": "band"}, "needs integers, floats or booleans"),
        (kd.aggregate, frame, {"k": 1, "where": col("size") == query_col("band")}, "not compare"),
        (kd.aggregate, None, {"k": 1}, "only for tree.aggregate"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call(stars, x, **options)
