"""After any appends and deletions, a tree answers as a fresh build of its live rows would."""

import gc
import os
import pickle

import numpy as np
import pandas as pd
import pytest
import reference_reader
from numpy.testing import assert_array_equal
from oracle import SHAPES, assert_same, memory_growth
from trees import assert_answers_alike, sharded, strips

import kdstore
from kdstore import KDTree, ReplacedError, RowError, ShardedTree

HOMES = ["folder", "file", "memory"]


@pytest.fixture
def small_members(monkeypatch):
    """So that a few hundred points need every kind of file, cut and merge."""
    monkeypatch.setattr("kdstore.building.stores.MEMBER_BYTES", 6000)
    monkeypatch.setattr("kdstore.building.stores._MOST_HELD_BYTES", 7000)
    monkeypatch.setattr("kdstore.building.merge_policy._LEAST_BYTES", 0)
    monkeypatch.setattr("kdstore.building.merge_policy.RATIO", 1.2)
    monkeypatch.setattr("kdstore.building.folder._MOST_EMBEDDED_IN_ALL", 14_000)


def started(home, path, data, **options):
    if home == "memory":
        return KDTree(data, **options)
    return kdstore.build(data, path, folder=home == "folder", **options)


def changed(tree, **change):
    return kdstore.update(tree, **change) if tree.path else tree.updated(**change)


@pytest.fixture(params=HOMES)
def start(request, path):
    return lambda data, **options: started(request.param, path, data, **options)


class Model:
    def __init__(self, rng, shape, options):
        self.rng, self.shape, self.options = rng, SHAPES[shape], options
        self.scale = [360, 90] if "coords" in options else 1
        self.data, self.columns = np.empty((0, 2)), {"id": [], "name": []}
        self.deleted = 0

    def points(self, count):
        points = np.clip(self.shape(self.rng, count, 2), 0, 1) * self.scale
        return points.astype(self.options.get("dtype", float))

    def grow(self, count):
        points, rows = self.points(count), range(len(self.data), len(self.data) + count)
        points[self.rng.random(count) < 0.05] = np.nan
        columns = {"id": np.array(rows), "name": [f"é{i}" if i % 7 else None for i in rows]}
        self.data = np.vstack([self.data, points])
        for name, values in columns.items():
            self.columns[name] += list(values)
        return points, columns

    def shrink(self):
        n, rng = len(self.data), self.rng
        rows = [
            rng.integers(n, size=rng.choice([1, 5, n // 4 + 1])),
            np.flatnonzero(self.data[:, 0] < rng.random() * np.nanmax(self.data, initial=0) / 4),
            np.arange(rng.integers(n // 2 + 1)),
        ][rng.choice(3, p=[0.7, 0.15, 0.15])]
        self.deleted += int((~np.isnan(self.data[np.unique(rows), 0])).sum())
        self.data[rows] = np.nan
        for values in self.columns.values():
            for row in rows:
                values[row] = None
        return rows

    def fresh(self):
        return KDTree(self.data, invalid="skip", **self.options)

    def check(self, tree):
        fresh, queries = self.fresh(), self.points(20)
        assert_same(
            [*tree.query(queries, 3), tree.data, tree.mins, tree.maxes, tree.n_indexed],
            [*fresh.query(queries, 3), fresh.data, fresh.mins, fresh.maxes, fresh.n_indexed],
        )
        assert {name: list(column) for name, column in tree.columns.items()} == self.columns
        assert (tree.n_deleted, tree.metadata) == (self.deleted, {"a": 1})


@pytest.mark.parametrize("home", [*HOMES, "small members"])
@pytest.mark.parametrize(
    "options",
    [{}, {"dtype": "float32", "leafsize": 2}, {"boxsize": [0.9, 0]}, {"coords": "lonlat"}],
    ids=str,
)
def test_random_changes_give_a_fresh_builds_answers(request, rng, tmp_path, path, home, options):
    if home == "small members":
        home = request.getfixturevalue("small_members") or "folder"
    model = Model(rng, rng.choice(list(SHAPES)), options)
    points, columns = model.grow(900)
    tree = started(
        home, path, points, columns=columns, invalid="skip", metadata={"a": 1}, **options
    )
    earlier = []
    for step in range(30):
        change = {"delete": model.shrink()} if rng.random() < 0.7 else {}
        if rng.random() < 0.7:
            change["append"], change["columns"] = model.grow(rng.choice([0, 1, 9, 40, 300]))
        tree = changed(tree, invalid="skip", **change)
        model.check(tree)
        earlier.append((tree, model.data.copy()))
        if step % 10 == 3:
            tree.verify()
            tree.save(tmp_path / "saved.kds")
            model.check(kdstore.open(tmp_path / "saved.kds"))
            tree = pickle.loads(pickle.dumps(tree))
        elif step % 10 == 6 and tree.path:
            tree = rng.choice([kdstore.open, kdstore.open, kdstore.compact])(path)
            model.check(tree)
        if step in (7, 29):
            if tree.path:
                plain = reference_reader.read(path)
                assert (plain.columns(), plain.data().tobytes()) == (
                    model.columns,
                    tree.data.tobytes(),
                )
            queries = model.points(260).astype(float)
            assert_answers_alike(rng, tree, model.fresh(), KDTree(queries, **options), queries)
            for kept in (rng.random(tree.n) < share for share in (0.05, 0.7, 1)):
                view, expected = tree.where(kept), model.fresh().where(kept)
                assert_same(
                    [*view.query_self(2), view.mins], [*expected.query_self(2), expected.mins]
                )
    for version, data in earlier:
        assert_array_equal(
            version.query_self(1)[1], KDTree(data, invalid="skip", **options).query_self(1)[1]
        )


@pytest.mark.parametrize("m", [1, 3, 9, 40])
@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_any_dimension_and_magnitude_may_come_and_go(start, rng, m, scale):
    data, queries = rng.random((3000, m)), rng.random((300, m))
    data[2900:] *= scale
    tree = changed(start(data[:2800]), append=data[2800:])
    assert_same(tree.query(queries * scale, 2), KDTree(data).query(queries * scale, 2))
    gone = [*range(0, 2800, 9), *range(2900, 3000)]
    data[gone] = np.nan
    tree = changed(tree, delete=gone)
    tree.verify()
    assert_same(tree.query(queries, 2), KDTree(data, invalid="skip").query(queries, 2))


def test_rows_beyond_32_bits_come_and_go(tmp_path, path):
    writer = kdstore.ShardWriter(tmp_path / "folder", 1)
    n = 2**32 - 2
    folder = writer.publish(n, [writer.write_points(0, [[0], [1]], [5, n - 1])])
    folder.save(path)
    for tree in (folder, kdstore.open(path), folder.updated()):
        tree = changed(changed(tree, append=[[2], [3], [4], [5]]), delete=[5, n + 2])
        tree.verify()
        assert tree.query([0], 5)[1].tolist() == [n - 1, n, n + 1, n + 3, n + 4]
    with pytest.raises(ValueError, match="at most 281,474,976,710,656 row numbers"):
        writer.publish(2**48 - 1, []).updated([[0], [1]])


def test_an_index_may_start_empty_and_be_emptied(start):
    tree = start(np.empty((0, 2)), columns={"name": [], "size": []})
    for row in range(3):
        tree = changed(tree, append=[[row, 0]], columns={"name": ["a"], "size": [7]})
        assert (tree.query([9, 0]), tree.columns["size"][row]) == ((9 - row, row), 7)
        tree = changed(tree, delete=row)
        tree.verify()
        assert (tree.query([9, 0]), tree.n_indexed) == ((np.inf, row + 1), 0)
        assert (list(tree.columns["name"]), tree.mins.tolist()) == ([None] * (row + 1), [0, 0])


def test_a_frames_axes_and_columns_are_found_by_name(start):
    frame = pd.DataFrame({"lat": [48.0], "lon": [2.0], "name": ["a"], "size": np.int16([1])})
    tree = start(frame, axes=["lat", "lon"], coords="latlon", columns=["name", "size"])
    for more in (
        pd.DataFrame({"size": [2], "other": [0], "longitude": [3], "name": "b", "latitude": [40]}),
        [{"lon": 4, "name": None, "size": 3, "lat": 30}],
        iter([pd.DataFrame({"lon": [5, 6], "lat": 0, "name": "c", "size": [np.nan, 4]})]),
        iter([([[10, 7]], {"size": [None], "name": ["d"]})]),
    ):
        tree = changed(tree, append=more)
    assert tree.data.tolist() == [[48, 2], [40, 3], [30, 4], [0, 5], [0, 6], [10, 7]]
    assert list(tree.columns["name"]) == ["a", "b", None, "c", "c", "d"]
    assert (list(tree.columns["size"]), tree.columns["size"].dtype) == (
        [1, 2, 3, None, 4, None],
        "i2",
    )


def test_a_plain_array_without_the_columns_is_refused(start):
    tree = start(np.eye(2), columns={"a": [1, 2]})
    with pytest.raises(ValueError, match=r"has columns \[\], but the index has \['a'\]"):
        changed(tree, append=np.eye(2))


def test_one_point_may_come_alone_and_values_from_two_places(start):
    tree = start({"x": [0], "y": [0], "a": [0], "b": [0]}, columns=["a", "b"])
    for append, columns in (
        ({"y": 1, "x": 1, "a": 1, "b": 1}, None),
        (pd.Series({"y": 2, "x": 2, "a": 2, "b": 2}), None),
        (iter([{"y": 3, "x": 3, "a": 3, "b": 3}]), None),
        ([4, 4], {"a": [4], "b": [4]}),
        (np.array([5, 5]), {"a": [5], "b": [5]}),
        (pd.DataFrame({"x": [6], "y": [6], "b": [6]}), {"a": [6]}),
        (pd.DataFrame(), None),
        ([{"x": 7, "y": 7, "a": 7}, {"x": 8, "y": 8, "a": 8, "b": 8}], None),
    ):
        tree = changed(tree, append=append, columns=columns)
    assert tree.data.T.tolist() == [list(tree.columns["a"])] * 2 == [list(range(9))] * 2
    assert list(tree.columns["b"]) == [*range(7), None, 8]


@pytest.mark.parametrize("names", [("lat", "rating"), ("x", "y"), ("price", "rating")])
@pytest.mark.parametrize("axes", [None, ["lat", "lon"]])
def test_other_names_are_never_taken_for_the_axes(start, names, axes):
    tree = start([[0, 0]], axes=axes, coords="latlon")
    with pytest.raises(ValueError, match="but the index has the axes"):
        changed(tree, append=pd.DataFrame([[1, 2]], columns=names))
    assert changed(tree, append=pd.DataFrame([[1, 2]])).data[1].tolist() == [1, 2]


def test_a_column_takes_its_type_from_its_first_value(start):
    tree = start([[0]], columns={"stock": [None]})
    for stock in (None, 4, None):
        tree = changed(tree, append=[[0]], columns={"stock": [stock]})
    tree.verify()
    assert (list(tree.columns["stock"]), tree.columns["stock"].dtype) == (
        [None, None, 4, None],
        int,
    )


def test_saving_over_its_own_path_never_undoes_a_commit(tmp_path, path):
    tree = kdstore.build([[0], [1]], path)
    tree.updated([[2]]).save(path)
    tree = tree.latest()
    kdstore.update(path, delete=0)
    for stale in (tree, tree.updated([[3]]).updated(), tree.where([True] * 3)):
        with pytest.raises(ReplacedError, match="would undo that"):
            stale.save(path)
    tree.latest().save(path)
    tree.save(tmp_path / "backup")
    assert kdstore.open(path).n_indexed == 2
    kdstore.open(tmp_path / "backup").save(path)
    assert kdstore.open(path).n_indexed == 3


FITTING = {"size": [1], "half": [0.5], "name": ["b"], "open": [True]}


@pytest.mark.parametrize(
    ("append", "columns", "error", "message"),
    [
        ([[0.5, 0.1]], FITTING, RowError, 'row 0 would be rounded.*dtype="float32"'),
        ([[0, 2**24 + 1]], FITTING, RowError, "would be rounded"),
        (np.float32([[-1e-9, 0]]), FITTING, RowError, "would be rounded"),
        ([[0, np.nan]], FITTING, RowError, "row 0 is NaN"),
        ([[0, 0, 0]], FITTING, ValueError, "have 3 coordinates, but the index has 2"),
        ([0, 0, 0], FITTING, ValueError, r"shape \(n, m\)"),
        ("a.csv", FITTING, TypeError, "kdstore.read"),
        ([[0, 0]], None, ValueError, r"has columns \[\], but the index has"),
        ([[0, 0]], FITTING | {"more": [1]}, ValueError, "but the index has"),
        ([[0, 0]], FITTING | {"size": [300]}, ValueError, "'size' is int8 .* the int64 300"),
        ([[0, 0]], FITTING | {"size": [1.5]}, ValueError, "'size' is int8 in the index"),
        ([[0, 0]], FITTING | {"size": ["1"]}, ValueError, "the text '1'"),
        ([[0, 0]], FITTING | {"half": [0.1]}, ValueError, "'half' is float32"),
        ([[0, 0]], FITTING | {"name": [1]}, ValueError, "'name' is text"),
        ([[0, 0]], FITTING | {"open": [1]}, ValueError, "'open' is bool"),
        ([[0, 0]] * 2, FITTING, ValueError, "1 values for 2 rows"),
        (None, FITTING, ValueError, "there is no append"),
    ],
)
def test_an_append_that_does_not_fit_is_refused_whole(start, path, append, columns, error, message):
    own = FITTING | {"size": np.int8([1]), "half": np.float32([1])}
    tree = start(np.float32([[1, 1]]), columns=own, boxsize=[9, 0])
    with pytest.raises(error, match=message):
        changed(tree, append=append, columns=columns, delete=[0])
    assert (tree.latest() is tree, list(path.parent.rglob(".*"))) == (True, [])
    assert changed(tree, append=[[0.1, 2]], columns=FITTING, dtype="float32").n_indexed == 2


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ([0, 3], ValueError, "row 3, which an index of 3 rows never gave out; it stands for a"),
        (-1, ValueError, "row -1"),
        ([2**70], ValueError, "never gave out"),
        (np.uint64([2**63]), ValueError, "never gave out"),
        (range(10**15), ValueError, "never gave out"),
        ([0.5], ValueError, "whole number"),
        ([True, False, True], TypeError, "not flags"),
        (pd.DataFrame({"row": [1]}), TypeError, "not a table"),
        ("1", TypeError, "whole number"),
        (np.ma.array([0, 1], mask=[0, 1]), ValueError, "no missing rows"),
    ],
)
def test_what_is_not_a_row_is_refused(start, rows, error, message):
    tree = start(np.eye(3))
    with pytest.raises(error, match=message):
        changed(tree, append=np.eye(3), delete=rows)
    assert tree.latest() is tree


def test_rows_may_be_given_in_any_way_and_twice(start):
    tree = start(np.arange(90.0)[:, None])
    for rows in (
        0,
        [1.0, 1],
        {2},
        iter([3]),
        range(5, 3, -1),
        pd.Series([6]),
        [range(7, 8), np.zeros(2)],
        [],
    ):
        tree = changed(tree, delete=rows)
    assert (tree.query([0]), tree.n_deleted) == ((8, 8), 8)
    for nothing in ({"delete": range(8)}, {"append": []}, {"append": iter(())}, {}):
        assert changed(tree, **nothing).identity == tree.identity


@pytest.mark.parametrize("folder", [False, True])
def test_a_writer_starts_from_the_latest_version(path, folder):
    first = kdstore.build([[0], [1]], path, folder=folder)
    pickled = pickle.dumps(first)
    second = kdstore.update(path, append=[[2]])
    later_pickle = pickle.dumps(second)
    for each in (first, second, pickle.loads(pickled), pickle.loads(later_pickle)):
        tree = kdstore.update(each, append=[[9]], delete=[2])
    assert (tree.n, tree.n_indexed, isinstance(tree, ShardedTree)) == (7, 6, folder)
    assert (first.n, first.is_stale(), tree.latest() is tree) == (2, True, True)
    for each in (first, pickle.loads(pickled), pickle.loads(pickle.dumps(tree))):
        assert each.latest().identity == tree.identity


@pytest.mark.parametrize("folder", [False, True])
@pytest.mark.parametrize("commits", [0, 1, 2])
def test_a_tree_from_before_a_rebuild_cannot_update(path, folder, commits):
    built = kdstore.build([[0], [1]], path, folder=folder)
    appended = kdstore.update(built, append=[[2]])
    for data, trees in (([[0], [1]], [appended]), ([[5], [6]], [appended, built])):
        kdstore.build(data, path)
        for _ in range(commits):
            kdstore.update(path, append=[[7]])
        for tree in trees:
            for use in (kdstore.compact, lambda x: kdstore.update(x, delete=[0])):
                with pytest.raises(ReplacedError, match="has been rebuilt"):
                    use(tree)
        assert appended.latest().n_indexed == 2 + commits


def test_a_tree_from_after_a_restored_backup_cannot_update(path):
    kdstore.update(kdstore.build([[0]], path), append=[[1]])
    backup, later = path.read_bytes(), kdstore.update(path, append=[[2]])
    path.unlink()
    path.write_bytes(backup)
    for _ in range(4):
        with pytest.raises(ReplacedError):
            kdstore.update(later, delete=[2])
        kdstore.update(path, append=[[3]])


def test_what_cannot_be_updated_says_why(tmp_path, path):
    view = kdstore.build(np.eye(3), path).where([True] * 3)
    for use in (
        view.latest,
        view.updated,
        lambda: kdstore.update(view),
        lambda: kdstore.compact(view),
    ):
        with pytest.raises(ValueError, match="view's flags belong to one version"):
            use()
    in_memory = KDTree(np.eye(3))
    assert in_memory.latest() is in_memory
    with pytest.raises(ValueError, match=r"tree\.updated"):
        kdstore.update(in_memory, delete=0)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        kdstore.update(tmp_path / "nowhere", delete=0)
    with pytest.raises(FileExistsError, match="a file with a folder"):
        kdstore.build(np.eye(3), path, folder=True)
    folder = sharded(tmp_path / "folder", np.eye(3), np.arange(3))
    with pytest.raises(FileExistsError, match="published file of a folder"):
        kdstore.update(tmp_path / "folder" / folder.shards[0], delete=0)
    with pytest.raises(AttributeError, match="an updated tree has no root"):
        _ = in_memory.updated(delete=0).root


def test_in_memory_nothing_is_written_and_the_old_segments_are_shared(rng, path):
    data = rng.random((20_000, 2))
    for tree in (kdstore.build(data, path, folder=True), KDTree(data)):
        files = list(path.rglob("*"))
        one, other = tree.updated([[5, 5]], delete=[0]), tree.updated([[6, 6]], delete=[1])
        assert (type(one), one.path, list(path.rglob("*"))) == (KDTree, None, files)
        assert one._live().contents.shards[0].file is tree._live().contents.shards[0].file
        assert [x.query([9, 9], 1, p=1)[0] for x in (one, other)] == [8, 6]
        assert [x.count_radius(data[0], 0) for x in (tree, one, other)] == [1, 0, 1]
        assert pickle.loads(pickle.dumps(one)).identity == one.identity != other.identity


def test_latest_keeps_the_segments_that_it_has(rng, path):
    data = rng.random((60_000, 2))
    reader = kdstore.build(data[:55_000], path, folder=True)
    kdstore.update(path, append=data[55_000:], delete=[0, 1])
    reader = reader.latest()
    kdstore.update(path, delete=[55_000])
    before, after = (x._live().contents.shards for x in (reader, reader.latest()))
    assert [x.file for x in before] == [x.file for x in after]


@pytest.mark.parametrize("spread", ["even", "crowded", "vast"])
def test_rows_are_found_however_their_numbers_are_spread(rng, tmp_path, spread):
    draws = {"even": rng.random(9000) * 2e4, "crowded": 2 ** (rng.random(9000) * 40)}
    rows = np.unique(draws.get(spread, rng.random(9000) * 2**48).astype(np.int64))
    writer, n = kdstore.ShardWriter(tmp_path / "folder", 1), int(rows[-1]) + 1
    folder = writer.publish(n, [writer.write_points(0, rng.random((len(rows), 1)), rows)])
    folder.save(tmp_path / "file")
    for tree in (folder, kdstore.open(tmp_path / "file")):
        left = rows
        for count in (1, 40, 2, 300, 1, 70):
            gone = np.append(rng.choice(rows, count), rng.choice(rows[:-1], count) + 1)
            tree, left = tree.updated(delete=gone), np.setdiff1d(left, gone)
            assert_array_equal(tree.query_box([0], [1], sort=True).indices, left)


def test_a_change_leaves_nothing_for_the_cycle_collector(start):
    tree = changed(start([[0]], columns={"a": [0]}), append=[[1]], columns={"a": [1]}, delete=0)
    gc.collect()
    gc.disable()
    try:
        changed(tree, append=[[2]], columns={"a": [2]}, delete=1).query([0])
        assert not [x for x in gc.get_objects() if type(x).__name__ in ("ColumnWriter", "Appended")]
    finally:
        gc.enable()


def test_a_deleted_region_is_not_scanned(rng):
    data, queries = rng.random((400_000, 3)), rng.random((200, 3)) * 0.3
    gone = np.flatnonzero(data.max(axis=1) < 0.55)
    less = KDTree(data).updated(delete=gone)
    assert less.segments[0].n_deleted == len(gone)
    less.query(queries)
    assert 200 <= less._live().engine.leaves_scanned_alone < 200 * len(gone) / 25 / 10


def test_a_folder_of_shards_changes_by_little(rng, tmp_path):
    data = rng.random((30_000, 2))
    writer, labels = kdstore.ShardWriter(tmp_path, 2), strips(data, 10)
    rows = [np.flatnonzero(labels == label) for label in range(10)]
    shards = [writer.write_points(i, data[own], own) for i, own in enumerate(rows)]
    parts = [writer.write_columns(i, {"row": range(10_000)}) for i in range(3)]
    tree, before = writer.publish(30_000, shards, parts), set(os.listdir(tmp_path))
    for row in range(20):
        tree = kdstore.update(tree, append=[[2, row]], columns={"row": [-1]}, delete=[row * 999])
    assert set(os.listdir(tmp_path)) == before
    assert len(kdstore.compact(tree).segments) == 1
    assert (len(os.listdir(tmp_path)), kdstore.open(tmp_path).n_indexed) == (3, 30_000)


@pytest.mark.unsanitized
@pytest.mark.parametrize("folder", [False, True])
@pytest.mark.parametrize("step", [1, 50, 10**4])
def test_an_update_keeps_to_its_budget(path, folder, step):
    setup = f"""
        rows = np.arange(2 * 10**6)
        points = rng.random((len(rows), 3))
        kdstore.build(points, sys.argv[1], columns={{"a": rows}}, folder={folder})
        more = ((rng.random((10**4, 3)), {{"a": rows[: 10**4]}}) for _ in range(100))
    """
    gone = f"range(0, 15 * 10**5, {step})"
    code = f"kdstore.update(sys.argv[1], append=more, delete={gone}, memory='40MB')"
    assert memory_growth(setup, code, path) < 40e6  # the index has 80 MB to begin with
    tree = kdstore.open(path)
    tree.verify()
    assert (tree.n_deleted, tree.columns["a"][step]) == (1_500_000 // step, None)
