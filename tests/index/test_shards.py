"""A folder of shards answers as one file does."""

import os
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import SHAPES, assert_same, memory_growth, run_python
from trees import assert_answers_alike, sharded, strips

import kdstore
from kdstore import FormatError, KDTree, ReplacedError, ShardWriter
from kdstore.index import snapshot


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("options", [{}, {"boxsize": [0.9, 0]}, {"coords": "lonlat"}], ids=str)
@pytest.mark.threaded
def test_every_query_is_as_one_files(rng, tmp_path, shape, options):
    scale = [360, 90] if "coords" in options else 1
    data = np.clip(SHAPES[shape](rng, 300, 2), 0, 1) * scale
    queries = np.vstack(
        [data[:150], SHAPES["lattice"](rng, 50, 2) * scale, rng.random((100, 2)) * scale]
    )
    labels = rng.integers(3, size=300) if rng.random() < 0.5 else strips(data, 11)
    labels[::50] = -1
    folder = sharded(tmp_path / "folder", data, labels, **options)
    file = KDTree(np.where(labels[:, None] < 0, np.nan, data), invalid="skip", **options)
    folder.verify()
    other = sharded(tmp_path / "other", queries[::3], strips(queries[::3], 2), **options)
    assert_answers_alike(rng, folder, file, other, queries)


@pytest.mark.threaded
def test_hundreds_of_shards_of_two_types_answer_as_one_file(rng, tmp_path):
    data = rng.random((900, 2), np.float32).astype(float)
    labels, writer = strips(data, 15) * 10 + strips(data[:, 1:], 10), ShardWriter(tmp_path, 2)
    rows = [np.flatnonzero(labels == label) for label in range(150)]
    names = [
        writer.write_points(i, data[own].astype(["f4", "f8"][i % 2]), own)
        for i, own in enumerate(rows)
    ]
    queries = rng.random((300, 2))
    assert_answers_alike(rng, writer.publish(900, names), KDTree(data), KDTree(queries), queries)


@pytest.mark.parametrize("shape", ["uniform", "lattice"])
def test_deep_shards_that_touch_or_hold_one_another_answer_as_one_file(rng, tmp_path, shape):
    data, queries = SHAPES[shape](rng, 6000, 2), rng.random((3000, 2))
    labels = strips(data, 3)
    labels[np.flatnonzero(labels == 0)[::10]] = 3  # within the first, and apart from the others
    folder = sharded(tmp_path, data, labels, leafsize=2)
    for k in (1, 4):
        assert_same(folder.query(queries, k), KDTree(data, leafsize=6000).query(queries, k))


def test_a_shard_of_tiny_values_is_scaled_though_its_box_does_not_show_them(tmp_path):
    data = np.array([[-1], [1e-200], [3e-200], [1], [7], [9]])
    sharded(tmp_path, data, np.array([0, 0, 0, 0, 1, 1]))
    assert kdstore.open(tmp_path).query([0], 2)[0].tolist() == [1e-200, 3e-200]
    assert kdstore.open(tmp_path).count_radius([0], 2e-200) == 1
    assert kdstore.open(tmp_path).query_pairs(1e-200) == set()


@pytest.mark.parametrize("memory", [None, "1MB"])
@pytest.mark.parametrize(
    "options", [{"dtype": "f4"}, {"boxsize": 50}, {"coords": "radec"}], ids=str
)
def test_a_folder_saves_as_one_file(rng, tmp_path, path, options, memory):
    data = np.round(rng.random((20_000, 2)) * 80)
    labels = np.where(np.arange(20_000) % 9, rng.integers(4, size=20_000), -1)
    writer = ShardWriter(tmp_path / "folder", 2, axes=["a", "b"], leafsize=20, **options)
    rows = [np.flatnonzero(labels == label) for label in range(4)]
    names = [writer.write_points(i, data[own], own) for i, own in enumerate(rows)]
    gaps = np.arange(10_000) % 3 == 0
    halves = [
        {"id": [None] * 10_000, "name": [None, "é"] * 5000, "x": np.full(10_000, np.nan, "f4")},
        {"id": np.ma.array(np.arange(10_000) + 2**60, mask=gaps), "name": ["", "b"] * 5000},
    ]
    halves[1]["x"] = np.ones(10_000, "f4")
    parts = [writer.write_columns(*numbered) for numbered in enumerate(halves)]
    folder = writer.publish(20_000, names, parts, metadata={"a": 1})
    folder.save(path, memory=memory)
    file = kdstore.open(path)
    file.verify()
    assert (type(file), file.root.count) == (KDTree, folder.n_indexed)
    for name in ("n", "dtype", "leafsize", "axes", "coords", "metadata"):
        assert getattr(file, name) == getattr(folder, name)
    assert_same([file.data, *file.query(data, 3)], [folder.data, *folder.query(data, 3)])
    for name, column in folder.columns.items():
        saved = file.columns[name]
        assert (saved.dtype, str(list(saved))) == (column.dtype, str(list(column)))


@pytest.mark.unsanitized
@pytest.mark.parametrize("first", ["", "tree.save(sys.argv[2]); tree = kdstore.open(sys.argv[2])"])
def test_saving_keeps_to_its_budget(tmp_path, path, first):
    setup = """
        writer, rows = kdstore.ShardWriter(sys.argv[1], 3), np.arange(10**6)
        names = [writer.write_points(i, rng.random((10**6, 3)), rows * 4 + i) for i in range(4)]
        parts = [writer.write_columns(i, {"a": rows, "b": rows}) for i in range(4)]
        writer.publish(4 * 10**6, names, parts)
        tree = kdstore.open(sys.argv[1])
    """
    code = "tree.save(sys.argv[2], memory='40MB')"
    growth = memory_growth(f"{setup}    {first}", code, tmp_path / "folder", path)
    assert growth < 40e6  # the folder has 180 MB


def test_damage_in_a_shard_is_not_saved(rng, tmp_path, path):
    data = rng.random((3000, 2))
    tree = sharded(tmp_path / "folder", data, strips(data, 2))
    tree.query(data)
    shard = np.memmap(tmp_path / "folder" / tree.shards[1], mode="r+")
    shard[12_000] ^= 1
    with pytest.raises(FormatError, match="checksum"):
        tree.save(path)
    assert not path.exists()


def test_a_folders_own_files_are_not_replaced_one_by_one(tmp_path):
    tree = sharded(tmp_path, np.eye(3), np.arange(3))
    for name in ("manifest.kds", tree.shards[0]):
        for write in (tree.save, KDTree(np.eye(2)).save, lambda x: kdstore.build(np.eye(2), x)):
            with pytest.raises(FileExistsError, match="published file of a folder"):
                write(tmp_path / name)
    assert kdstore.open(tmp_path).query([0, 0, 1]) == (0, 2)


@pytest.mark.parametrize("name", ["root", "tree", "size", "indices"])
def test_what_needs_one_whole_tree_points_to_save(tmp_path, name):
    folder = sharded(tmp_path, np.eye(3), np.arange(3))
    assert isinstance(folder, KDTree)
    for tree in (folder, KDTree(np.eye(3)).where([True] * 3)):
        with pytest.raises(AttributeError, match=r"save\(path\)"):
            getattr(tree, name)


def test_row_numbers_may_be_huge(tmp_path, path, monkeypatch):
    monkeypatch.setattr("kdstore.index.verify._SORTED_ROWS", 2)
    n, writer = 2**48, ShardWriter(tmp_path / "folder", 1)
    rows = [[5, 2**47], [2**40, n - 1], [2**47]]
    names = [writer.write_points(i, np.add(own, 0.0)[:, None], own) for i, own in enumerate(rows)]
    with pytest.raises(ValueError, match=f"row {2**47} is in two shards"):
        writer.publish(n, names)
    folder = writer.publish(n, names[:2])
    folder.save(path)
    for tree in (folder, kdstore.open(path)):
        tree.verify()
        assert tree.query([0], 5)[1].tolist() == [5, 2**40, 2**47, n - 1, n]
        assert tree.query_pairs(2**41) == {(5, 2**40)}
        assert tree.count_neighbors(tree, 0) == len(tree.query_radius([0], np.inf)[0]) == 4
        assert len(tree.sparse_distance_matrix(tree, 0, output_type="ndarray")) == 4
        with pytest.raises(MemoryError):
            tree.query_self()


def test_columns_are_read_by_global_row(rng, tmp_path):
    data = rng.random((350, 2))
    columns = {"name": [str(i) for i in range(350)], "late": [None] * 200 + list(range(150))}
    tree = sharded(tmp_path, data, strips(data, 3), columns)
    rows = rng.permutation(351)
    for name, values in columns.items():
        assert tree.columns[name][rows].tolist() == [[*values, None][row] for row in rows]
    assert (tree.metadata, tree.nbytes) == (
        {"a": 1},
        sum(x.stat().st_size for x in tmp_path.iterdir()),
    )


def test_only_shards_that_could_matter_are_read(tmp_path):
    data = np.arange(100.0)[:, None]
    names = sharded(tmp_path, data, strips(data, 10)).shards
    assert kdstore.open(tmp_path / names[9]).query([0]) == (90, 90)
    for name in names[2:]:
        (tmp_path / name).write_text("not a shard")
    tree = kdstore.open(tmp_path)
    assert tree.query([9.4], 2)[1].tolist() == [9, 10]
    assert tree.count_radius([9], 5) == tree.count_box([4], [14]) == 11
    for x, workers in (([50], 1), (np.tile(data[:21], (9000, 1)), 3)):
        with pytest.raises(FormatError, match="is not a kdstore index"):
            tree.query(x, workers=workers)
    (tmp_path / names[5]).unlink()
    with pytest.raises(FormatError, match=f"incomplete.*{names[5]}"):
        kdstore.open(tmp_path)


def test_shards_take_a_map_each_and_no_descriptor(rng, tmp_path):
    def held():
        with open("/proc/self/maps") as maps:
            return len(os.listdir("/proc/self/fd")), maps.read().count(f"{tmp_path}/points")

    data = rng.random((100, 2))
    sharded(tmp_path, data, strips(data, 20))
    descriptors, tree = held()[0], kdstore.open(tmp_path)
    assert_array_equal(tree.query(data)[1], np.arange(100))
    assert held() == (descriptors, 20)
    tree.close()
    assert held() == (descriptors, 0)


@pytest.mark.threaded
def test_threads_may_all_be_the_first_to_need_a_shard(rng, tmp_path):
    data = rng.random((30_000, 2))
    expected = sharded(tmp_path, data, strips(data, 30)).count_radius(data[:200], 0.5, p=3)
    for _ in range(5):
        tree = kdstore.open(tmp_path)
        with ThreadPoolExecutor(3) as pool:
            calls = [pool.submit(tree.count_radius, data[:200], 0.5, p=3, workers=3) for _ in "abc"]
        assert_same([call.result() for call in calls], [expected] * 3)


@pytest.mark.parametrize("change", ["rebuilt", "renamed", "removed"])
def test_a_reader_keeps_its_answers_whatever_happens_to_the_names(rng, tmp_path, change):
    data, folder = rng.random((300, 2)), tmp_path / "folder"
    sharded(folder, data, strips(data, 5), {"row": range(300)})
    reader = kdstore.open(folder)
    if change == "rebuilt":
        sharded(folder, data + 1, strips(data, 2))
    else:
        folder.rename(tmp_path / "other") if change == "renamed" else shutil.rmtree(folder)
    assert reader.is_stale()
    assert_array_equal(reader.columns["row"][reader.query(data)[1]], np.arange(300))
    reader.verify()


def test_opening_in_the_middle_of_a_rebuild_gets_the_new_folder(tmp_path, monkeypatch):
    sharded(tmp_path, np.eye(3), np.arange(3))

    def rebuilt_first(*arguments):
        monkeypatch.undo()
        sharded(tmp_path, np.eye(2), np.arange(2))
        return snapshot.folder.read_local_folder(*arguments)

    monkeypatch.setattr(snapshot.folder, "read_local_folder", rebuilt_first)
    assert kdstore.open(tmp_path).query([0, 1]) == (0, 1)


@pytest.mark.threaded
def test_readers_never_fail_beside_rebuilds(tmp_path):
    data, done = np.arange(20.0)[:, None], threading.Event()
    sharded(tmp_path, data, strips(data, 5))

    def read():
        while not done.is_set():
            tree = kdstore.open(tmp_path)
            assert_array_equal(tree.query(data + tree.mins)[1], np.arange(20))

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read)
        try:
            for shift in range(10):
                sharded(tmp_path, data + shift, strips(data, 5))
        finally:
            done.set()
        reader.result()


def test_an_index_under_the_manifests_name_is_no_manifest(tmp_path):
    kdstore.build(np.eye(2), tmp_path / "manifest.kds")
    with pytest.raises(FormatError, match="not a manifest"):
        kdstore.open(tmp_path)


def test_a_rebuild_is_atomic_and_clears_the_old_files(tmp_path):
    old = sharded(tmp_path, np.eye(3), np.arange(3))
    pickled = pickle.dumps(old)
    ShardWriter(tmp_path, 3).write_points(0, np.eye(3), [0, 1, 2])  # a build that then died
    assert pickle.loads(pickled).query([0, 0, 1]) == (0, 2)
    assert (len(pickled) < 1000, old.is_stale()) == (True, False)
    new = sharded(tmp_path, np.eye(2), np.arange(2))
    assert sorted(os.listdir(tmp_path)) == ["manifest.kds", *new.shards]
    assert old.is_stale()
    with pytest.raises(ReplacedError):
        pickle.loads(pickled).query([0, 0, 1])


def test_a_folder_of_nothing_is_valid(tmp_path, path):
    writer = ShardWriter(tmp_path / "folder", 2)
    folder = writer.publish(5, [], [writer.write_columns(0, {"a": range(5)})])
    folder.save(path)
    for tree in (folder, kdstore.open(path)):
        assert (tree.query([0, 0]), tree.count_radius([0, 0], 9)) == ((np.inf, 5), 0)
        assert (len(tree.query_box([0, 0], [1, 1])[0]), tree.columns["a"][4]) == (0, 4)


def test_names_may_come_from_iterators(tmp_path):
    writer = ShardWriter(tmp_path, 1)
    with ThreadPoolExecutor(2) as pool:
        shards = pool.map(writer.write_points, [0, 1], [[[0]], [[5]]], [[0], [1]])
        tree = writer.publish(2, shards, (writer.write_columns(i, {"a": [i]}) for i in (0, 1)))
    assert (tree.query([5]), list(tree.columns["a"])) == ((0, 1), [0, 1])


@pytest.mark.unsanitized
def test_threads_may_open_shards_while_python_shuts_down(rng, tmp_path):
    data = rng.random((20_000, 2))
    sharded(tmp_path, data, strips(data, 10))
    code = """
        class Last:
            def __del__(self, write=os.write):
                write(1, b"%d" % len(self.tree.count_radius(self.x, 0.1, p=3, workers=2)))
        last = Last()
        last.tree, last.x = kdstore.open(sys.argv[1]), np.linspace([0, 0], [1, 1], 250)
    """
    assert run_python(code, tmp_path) == "250"


def test_mistakes_in_writing_are_named(tmp_path):
    writer = ShardWriter(tmp_path / "index", 2)
    with pytest.raises(FormatError, match=r"no manifest\.kds"):
        kdstore.open(tmp_path / "index")
    with pytest.raises(FileExistsError, match="other files"):
        ShardWriter(tmp_path, 2)
    with pytest.raises(ValueError, match="must rise"):
        writer.write_points(0, np.eye(2), [1, 1])
    with pytest.raises(ValueError, match="2 coordinates each"):
        writer.write_points(0, np.eye(3), range(3))
    with pytest.raises(ValueError, match="the limit is"):
        writer.publish(2**48 + 1, [writer.write_points(0, [], [])])
    with pytest.raises(ValueError, match="numbers must rise"):
        writer.publish(2, [], [writer.write_columns(i, {"a": [i]}) for i in (1, 0)])
    with pytest.raises(ValueError, match=r"row 1, which is row 70 .* masked$"):
        writer.write_points(0, [[0, 0], [0, np.nan]], [5, 70])
    names = [writer.write_points(i, np.eye(2), [i, i + 1]) for i in range(2)]
    with pytest.raises(ValueError, match="has row 2, but n is 2"):
        writer.publish(2, names)
    with pytest.raises(ValueError, match="row 1 is in two shards"):
        writer.publish(4, names)
    tree = writer.publish(2, names[:1])
    with pytest.raises(FileExistsError, match="published"):
        writer.write_points(0, [[5, 5]], [0])
    assert tree.query([0, 1]) == (0, 1)


def test_a_damaged_manifest_is_refused(tmp_path):
    sharded(tmp_path, np.eye(3), np.arange(3))
    manifest = tmp_path / "manifest.kds"
    content = manifest.read_bytes()
    for offset in (*range(200), *range(4096, len(content))):
        manifest.write_bytes(
            content[:offset] + bytes([content[offset] ^ 4]) + content[offset + 1 :]
        )
        with pytest.raises(FormatError):
            kdstore.open(tmp_path).verify()


def test_reading_loads_no_extra(tmp_path):
    sharded(tmp_path, np.eye(3), np.arange(3))
    code = """
        kdstore.open(sys.argv[1]).query([0, 0, 0])
        extras = "dask distributed scipy pandas pyarrow sklearn xarray matplotlib laspy plyfile"
        print(sys.modules.keys() & extras.split())
    """
    assert run_python(code, tmp_path) == "set()"
