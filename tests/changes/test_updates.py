"""After any appends and deletions, a tree answers as a fresh build of its live rows would."""

import gc
import os
import pickle

import numpy as np
import pytest
import reference_reader
from numpy.testing import assert_array_equal
from oracle import SHAPES, assert_same, effort, memory_growth
from trees import HOMES, assert_answers_alike, changed, sharded, started, strips

import kdstore
from kdstore import KDTree, ReplacedError, ShardedTree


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


@pytest.mark.parametrize("folder", [False, True])
def test_a_writer_starts_from_the_latest_version(path, folder):
    first = kdstore.build([[0], [1]], path, folder=folder)
    pickled = pickle.dumps(first)
    second = kdstore.update(path, append=[[2]])
    later_pickle = pickle.dumps(second)
    for each in (first, second, pickle.loads(pickled), pickle.loads(later_pickle)):
        tree = kdstore.update(each, append=[[9]])
        kdstore.update(each, delete=[1])
    tree = tree.latest()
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
    stale = draft = kdstore.open(path)
    for _ in range(2):
        draft = draft.updated([[4]])
        draft.save(path)
    for each in (stale, pickle.loads(pickle.dumps(stale.updated()))):
        with pytest.raises(ReplacedError, match="would undo that"):
            each.save(path)
    assert kdstore.open(path).n_indexed == 5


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
@pytest.mark.threaded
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

    def writers():  # errors that other tests keep hold some
        return sum(
            type(x).__name__ in ("ColumnSpool", "AppendedPoints", "SegmentPlan")
            for x in gc.get_objects()
        )

    gc.collect()
    gc.disable()
    try:
        before = writers()
        changed(tree, append=[[2]], columns={"a": [2]}, delete=1).query([0])
        assert writers() == before
    finally:
        gc.enable()


def test_a_deleted_region_is_not_scanned(rng):
    data, queries = rng.random((400_000, 3)), rng.random((200, 3)) * 0.3
    gone = np.flatnonzero(data.max(axis=1) < 0.55)
    less = KDTree(data).updated(delete=gone)
    assert less.segments[0].n_deleted == len(gone)
    less.query(queries)
    assert 200 <= effort(less).leaves_scanned < 200 * len(gone) / 25 / 10


def test_boxes_shrink_to_a_sliver_that_a_deletion_leaves_along_a_split(rng):
    data, queries = rng.random((400_000, 3)), 0.45 - rng.random((200, 3)) / 5
    gone = data.max(axis=1) < 0.498
    holed, fresh = KDTree(data).updated(delete=np.flatnonzero(gone)), KDTree(data[~gone])
    assert_array_equal(holed.query(queries)[0], fresh.query(queries)[0])
    assert effort(holed).leaves_scanned < 3 * effort(fresh).leaves_scanned


def test_a_query_far_from_a_deleted_region_reads_none_of_its_edge(rng, tmp_path):
    data = rng.random((1_000_000, 2))
    whole = kdstore.build(data, tmp_path / "a", folder=True)
    kdstore.update(whole, delete=np.flatnonzero(data[:, 0] < 0.17))
    shard, on_edge = tmp_path / "a" / whole.shards[0], data[data[:, 0] >= 0.17, 0].min()
    content = bytearray(shard.read_bytes())
    content[content.rindex(on_edge.tobytes())] ^= 1
    shard.write_bytes(content)
    assert kdstore.open(tmp_path / "a").query([1, 1])[1] == np.hypot(*(1 - data).T).argmin()


@pytest.mark.parametrize("kind", ["float64", "float32", "packed", "sphere"])
def test_the_boxes_round_a_deleted_region_shrink_and_lose_no_point(rng, tmp_path, kind):
    data, queries = rng.uniform(-40, 40, (60_000, 2)), rng.uniform(-20, 20, (300, 2))
    data = data.round(3) if kind == "packed" else data.astype(kind if "float" in kind else float)
    options = {"coords": "lonlat"} if kind == "sphere" else {}
    gone = (np.hypot(*data.T) < 15) | (rng.random(len(data)) < 0.03)
    whole = kdstore.build(data, tmp_path / "a", folder=True, **options)
    holed = kdstore.update(whole, delete=np.flatnonzero(gone))
    assert holed.segments[0].n_deleted == gone.sum()
    halved = rng.random(len(data)) < 0.5
    for tree, live in ((holed.where(halved), halved & ~gone), (holed, ~gone)):
        fresh = KDTree(np.where(live[:, None], data, np.nan), invalid="skip", **options)
        assert_same(tree.query(queries, 3), fresh.query(queries, 3))
        assert_same(tree.query_self(), fresh.query_self())
        assert_same(tree.count_radius(queries, 9), fresh.count_radius(queries, 9))
    scanned = [effort(x).leaves_scanned for x in (holed, fresh)]
    for tree in (holed, fresh):
        tree.query(queries[:200] / 3)
    assert effort(holed).leaves_scanned - scanned[0] < 1.5 * (
        effort(fresh).leaves_scanned - scanned[1]
    )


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
    assert (len(os.listdir(tmp_path)), kdstore.open(tmp_path).n_indexed) == (2, 30_000)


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
