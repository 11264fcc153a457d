import os
import pickle
import signal
from decimal import Decimal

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
from kdstore import KDTree
from kdstore.building import partitioned
from kdstore.integrations import dask as kd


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
