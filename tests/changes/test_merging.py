"""An index that keeps changing needs no maintenance: it stays small, and in few segments."""

import os

import numpy as np
import pytest
from oracle import assert_same

import kdstore
from kdstore import KDTree
from kdstore.changes import member_stores as stores
from kdstore.index.members import Member


def on_disk(path):
    return b"".join(x.read_bytes() for x in (path.iterdir() if path.is_dir() else [path]))


@pytest.fixture
def written(monkeypatch):
    """The points of each shard that is made."""
    counts, real = [], Member.of_shard

    def counted(file, layer):
        counts.append(file.segment.shape.size)
        return real(file, layer)

    monkeypatch.setattr(Member, "of_shard", counted)
    return counts


@pytest.mark.unsanitized
def test_thousands_of_single_inserts_take_little_space(rng, path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    data = rng.random((5000, 3))
    tree, most = kdstore.build(data[:0], path, folder=True), 0
    for point in data:
        tree = kdstore.update(tree, append=[point])
        most = max(most, len(tree.segments))
    assert (most <= 4, len(os.listdir(path)) <= 3) == (True, True)
    assert len(on_disk(path)) == tree.nbytes < 1.5 * KDTree(data).nbytes
    assert_same(tree.query(data, 2), KDTree(data).query(data, 2))


def test_segments_stay_few_and_each_point_is_written_few_times(rng, written):
    tree, counts = KDTree(np.empty((0, 2))), []
    for _ in range(300):
        tree = tree.updated(rng.random((2000, 2)))
        counts.append(len(tree.segments))
    assert (np.mean(counts) < 4, sum(written) / tree.n < 15) == (True, True)


@pytest.mark.parametrize("folder", [False, True])
@pytest.mark.parametrize("window", ["sliding", "random"])
def test_size_follows_the_live_rows(rng, path, folder, window):
    def batch(count):
        return rng.random((count, 3)), {"id": rng.random(count), "name": ["x" * 20] * count}

    fresh = tree = kdstore.build(iter([batch(20_000)]), path, folder=folder)
    live, least = np.arange(20_000), fresh.nbytes
    for _ in range(40):
        gone = live[:2500] if window == "sliding" else rng.choice(live, 2500, replace=False)
        tree = kdstore.update(tree, append=iter([batch(2500)]), delete=gone)
        live = np.append(np.setdiff1d(live, gone), range(tree.n - 2500, tree.n))
        assert len(on_disk(path)) == tree.nbytes < 1.5 * least
    assert np.flatnonzero(~np.isnan(tree.columns["id"][:].data)).tolist() == live.tolist()


@pytest.mark.parametrize("folder", [False, True])
@pytest.mark.parametrize("coords", ["cartesian", "latlon"])
def test_nothing_of_a_deleted_row_is_left_or_comes_back(rng, tmp_path, path, folder, coords):
    data = rng.random((9000, 2))
    data[0], data[1], data[2] = 50.12345, np.nan, np.median(data, axis=0)
    columns = {"name": [f"<{i}>" for i in range(9000)], "id": rng.random(9000)}
    first, later = (
        {name: values[rows] for name, values in columns.items()}
        for rows in (slice(8900), slice(8900, None))
    )
    options = {"folder": folder, "coords": coords, "invalid": "skip", "compress": False}
    kdstore.build(data[:8900], path, columns=first, **options)
    gone = [0, 1, 2, *range(100, 9000, 50)]
    kdstore.update(path, append=data[8900:], columns=later)
    tree = kdstore.update(path, delete=gone)
    if folder:
        tree.save(tmp_path / "saved.kds")
        tree = kdstore.compact(path)
        assert kdstore.compact(path).identity == tree.identity
    content = on_disk(path) + (on_disk(tmp_path / "saved.kds") if folder else b"")
    traces = [
        *data[gone].ravel(),
        *columns["id"][gone],
        *(columns["name"][i].encode() for i in gone),
    ]
    assert not [x for x in traces if x == x and bytes(memoryview(x)) in content]
    assert (b"<3>" in content, data[3, 0].tobytes() in content) == (True, True)
    for each in (tree, kdstore.open(path)):
        assert (each.n_indexed, np.isnan(each.data[gone]).all()) == (9000 - len(gone), True)


@pytest.mark.parametrize("memory", [None, "1MB"])
@pytest.mark.parametrize("shape", ["uniform", "equal"])
def test_a_large_folder_is_cut_into_shards(rng, path, monkeypatch, memory, shape):
    monkeypatch.setattr(stores, "MEMBER_BYTES", 500_000)
    data = rng.random((100_000, 3)) * (shape == "uniform")
    columns = {"row": np.arange(100_000), "name": ["abc"] * 100_000}
    tree = kdstore.build(data, path, columns=columns, folder=True, memory=memory)
    tree.verify()
    assert max(x.stat().st_size for x in path.iterdir()) < 700_000
    assert 8 <= len(tree.shards) <= 16
    assert sum(np.prod(x.maxes - x.mins) for x in tree.segments) <= 1
    assert_same(tree.query(data[:999], 2), KDTree(data).query(data[:999], 2))
    assert list(tree.columns["row"]) == list(range(100_000))
    assert kdstore.compact(tree).identity == tree.identity


@pytest.mark.unsanitized
def test_above_the_cap_no_commit_rewrites_much_and_shards_overlap_little(
    rng, path, monkeypatch, written
):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(stores, "MEMBER_BYTES", 64_000)
    tree, most = kdstore.build(np.empty((0, 3)), path, folder=True), 0
    for _ in range(500):
        written.clear()
        tree = kdstore.update(tree, append=rng.random((1000, 3)))
        most = max(most, sum(written))
    depth = sum(np.prod(x.maxes - x.mins) for x in tree.segments)  # shards that a query is in
    assert most < 20 * 2000  # full shards
    assert depth < 20  # of over 60 layers
    for _ in range(8):  # the shards all go stale at about one time
        written.clear()
        tree = kdstore.update(tree, delete=rng.integers(tree.n, size=20_000))
        assert sum(written) < 150_000
    tree.verify()
