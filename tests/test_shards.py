"""A folder of shards answers as one file does."""

import os
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import SHAPES, assert_same, run_python

import kdstore
from kdstore import FormatError, KDTree, ReplacedError, ShardWriter


def sharded(folder, data, labels, columns=None, **options):
    writer = ShardWriter(folder, data.shape[1], **options)
    rows = [np.flatnonzero(labels == label) for label in range(labels.max(initial=0) + 1)]
    names = [writer.write_points(i, data[own], own) for i, own in enumerate(rows)]
    parts = [
        writer.write_columns(i, {name: values[at : at + 100] for name, values in columns.items()})
        for i, at in enumerate(range(0, len(data) if columns else 0, 100))
    ]
    return writer.publish(len(data), names, parts, metadata={"a": 1})


def strips(data, count):
    return np.argsort(np.argsort(data[:, 0])) * count // max(1, len(data))


def flat(hits):
    return [x for x in vars(hits).values() if x is not None]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("options", [{}, {"boxsize": [0.9, 0]}, {"coords": "lonlat"}], ids=str)
@pytest.mark.parametrize("overlapping", [False, True])
def test_every_query_is_as_one_files(rng, tmp_path, shape, options, overlapping):
    scale = [360, 90] if "coords" in options else 1
    data = np.clip(SHAPES[shape](rng, 700, 2), 0, 1) * scale
    queries = np.vstack(
        [data[:150], SHAPES["lattice"](rng, 50, 2) * scale, rng.random((100, 2)) * scale]
    )
    labels = rng.integers(3, size=700) if overlapping else strips(data, 11)
    labels[::50] = -1
    folder = sharded(tmp_path, data, labels, **options)
    file = KDTree(np.where(labels[:, None] < 0, np.nan, data), invalid="skip", **options)
    folder.verify()
    radii = file.query(queries, [20])[0][:, 0]
    for mask in (None, rng.random(700) < 0.8):
        p = 2 if "coords" in options else rng.choice([1, 2, 3, np.inf])
        lo, hi = np.sort([queries, queries[::-1]], axis=0)
        hi[:, 0] = queries[:, 0] if options else hi[:, 0]

        def answers(tree, mask=mask, p=p, lo=lo, hi=hi):
            for k in (1, 5, [800, 2, 90]):
                yield tree.query(queries, k, p=p, mask=mask, return_points=True, workers=2)
            yield tree.query(queries, 30, distance_upper_bound=radii[0], mask=mask)
            yield tree.query(queries[0])
            yield flat(tree.query_radius(queries, radii, sort=True, p=p, mask=mask))
            yield flat(list(tree.iter_radius(queries, radii[0], sort=True, max_hits=900))[-1][1])
            yield flat(
                tree.query_box(hi * [1, 0] + lo * [0, 1], lo * [1, 0] + hi * [0, 1], sort=True)
                if options
                else tree.query_box(lo, hi, sort=True)
            )
            yield tree.count_radius(queries, radii, mask=mask), tree.count_box(lo, hi, mask=mask)
            yield tree.n, tree.n_indexed, tree.m, tree.mins, tree.maxes

        for ours, expected in zip(answers(folder), answers(file), strict=True):
            assert_same(ours, expected)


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


def test_only_shards_that_could_matter_are_opened(tmp_path):
    data = np.arange(100.0)[:, None]
    tree = sharded(tmp_path, data, strips(data, 10))
    assert kdstore.open(tmp_path / tree.shards[9]).query([0]) == (90, 90)
    for name in tree.shards[2:]:
        (tmp_path / name).unlink()
    assert tree.query([9.4], 2)[1].tolist() == [9, 10]
    assert tree.count_radius([9], 5) == tree.count_box([4], [14]) == 11
    with pytest.raises(ReplacedError, match="missing"):
        tree.query([50])


@pytest.mark.parametrize("most", [3, 100])
def test_shards_take_no_descriptors_and_a_bounded_number_of_maps(rng, tmp_path, monkeypatch, most):
    monkeypatch.setattr("kdstore.index.folder.MAX_OPEN", most)
    data = rng.random((100, 2))
    tree = sharded(tmp_path, data, strips(data, 20))
    before = len(os.listdir("/proc/self/fd"))
    assert_array_equal(tree.query(data)[1], np.arange(100))
    assert len(os.listdir("/proc/self/fd")) <= before
    with open("/proc/self/maps") as maps:
        assert 0 < maps.read().count(f"{tmp_path}/points") <= most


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


def test_a_folder_of_nothing_is_valid(tmp_path):
    tree = ShardWriter(tmp_path, 2).publish(5, [])
    assert (
        tree.query([0, 0]),
        tree.count_radius([0, 0], 9),
        len(tree.query_box([0, 0], [1, 1])[0]),
    ) == ((np.inf, 5), 0, 0)


def test_mistakes_in_writing_are_named(tmp_path):
    writer = ShardWriter(tmp_path / "index", 2)
    with pytest.raises(FormatError, match=r"no manifest\.kds"):
        kdstore.open(tmp_path / "index")
    with pytest.raises(FileExistsError, match="other files"):
        ShardWriter(tmp_path, 2)
    with pytest.raises(ValueError, match="must rise"):
        writer.write_points(0, np.eye(2), [1, 1])
    with pytest.raises(ValueError, match="row 1 "):
        writer.write_points(0, [[0, 0], [0, np.nan]], [5, 70])
    names = [writer.write_points(i, np.eye(2), [i, i + 1]) for i in range(2)]
    with pytest.raises(ValueError, match="rows from n=2"):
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
