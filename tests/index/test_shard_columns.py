"""A ShardWriter takes columns with the points, or in parts that `publish` moves to them."""

import itertools
import os
import pickle

import numpy as np
import pandas as pd
import pytest
from mishaps import litter
from numpy.testing import assert_array_equal
from oracle import memory_growth

import kdstore
from kdstore import ShardWriter
from kdstore.changes import folder as folders
from kdstore.changes.member_stores import FolderStore


def two_of_each(writer):
    """The arguments of `publish`, for an index whose row 1 is in no shard."""
    shards = [writer.write_points(i, [[row]], [row]) for i, row in enumerate((2, 0))]
    return 3, shards, [writer.write_columns(i, {"a": x}) for i, x in enumerate(([5], [6, 7]))]


def published(path, way, pieces):
    """An index of one column, which has a shard or a part for each of these pieces."""
    writer, starts = ShardWriter(path, 1), np.cumsum([0, *map(len, pieces)])
    shards, parts = [], []
    for i, (piece, span) in enumerate(zip(pieces, itertools.pairwise(starts), strict=True)):
        rows, columns = np.arange(*span), {"a": piece}
        own = columns if way == "points" else None
        shards.append(writer.write_points(i, rows[:, None], rows, columns=own))
        parts += [] if own else [writer.write_columns(i, columns)]
    tree = writer.publish(starts[-1], shards, parts)
    tree.verify()
    return tree


@pytest.mark.parametrize("way", ["points", "parts"])
@pytest.mark.parametrize(("compress", "memory"), [(True, "1MB"), (False, None)])
def test_values_reach_their_rows_either_way(rng, path, way, compress, memory):
    n, writer = 30_000, ShardWriter(path, 2, compress=compress, memory=memory)
    data, labels = rng.integers(999, size=(n, 2)) / 10, rng.choice([0, 1, 3], n)
    data[::11] = np.nan
    columns = {"row": np.arange(n), "text": np.arange(n).astype(str), "pair": data[::-1]}
    shards, parts = [writer.write_points(9, [], [])], []
    for i in range(4):
        rows = np.flatnonzero(labels == i)
        own = {name: x[rows] for name, x in columns.items()} if way == "points" else None
        shards.append(writer.write_points(i, data[rows], rows, columns=own, invalid="skip"))
    for i, span in enumerate(itertools.pairwise([0, 0, 7, n] if way == "parts" else [])):
        parts.append(writer.write_columns(i, {x: columns[x][slice(*span)] for x in columns}))
    tree = writer.publish(n, shards, parts)
    tree.verify()
    assert_array_equal(tree.data, data)
    for name, values in columns.items():
        assert_array_equal(tree.columns[name][:], values)
    assert not litter(path)
    assert (tree.nbytes < 45 * n) == compress
    assert (set(tree.shards) < set(shards)) == (way == "points")


@pytest.mark.parametrize("way", ["points", "parts"])
@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([[None], [2**62], np.array([np.nan]), []], [None, 2**62, None]),
        ([np.array([np.nan]), ["a"], np.ma.masked_all(1, int)], [None, "a", None]),
        ([[None], np.ones((1, 2), "i1")], [None, [1, 1]]),
        ([np.array([0.5], "f2"), np.array([4097], "f4")], [0.5, 4097]),
        ([[None], [None]], [None, None]),
    ],
)
def test_a_blank_piece_has_no_say_in_the_type(tmp_path, path, way, pieces, expected):
    tree = published(tmp_path / "folder", way, pieces)
    tree.save(path)
    for own in (tree, kdstore.open(path), kdstore.compact(tree)):
        assert own.take(slice(None)).to_arrow()["a"].to_pylist() == expected


@pytest.mark.parametrize("way", ["points", "parts"])
def test_categories_are_listed_in_their_order_or_not_at_all(path, way):
    pieces = [
        pd.Categorical(x, y) for x, y in (([None], ["z"]), (["b"], ["c", "b"]), (["a"], None))
    ]
    assert published(path, way, pieces).columns["a"].categories == tuple("zcba")
    many = pd.Categorical([f"{i:0200}" for i in range(900)])
    for unlisted in ([many[:1], pieces[2]], [pieces[2], many], [pieces[2], ["plain"]]):
        assert published(path, way, unlisted).columns["a"].categories == ()


def test_a_category_that_only_a_shards_header_still_lists_leaves_the_disk(path):
    names = pd.Categorical(["Secret", "Open"])
    kdstore.compact(kdstore.update(published(path, "points", [names[:1], names[1:]]), delete=0))
    assert not any(b"Secret" in x.read_bytes() for x in path.iterdir())


def test_bytes_that_pass_for_text_join_binary_only_in_parts(path):
    pieces = [[b"a"], [b"\xff"]]
    assert list(published(path, "parts", pieces).columns["a"]) == [b"a", b"\xff"]
    with pytest.raises(ValueError, match=r"is binary in 'points.* but text before"):
        published(path, "points", pieces)


def test_mistakes_with_columns_are_named(path):
    writer = ShardWriter(path, 1)
    n, shards, parts = two_of_each(writer)
    filled = writer.write_points(2, [[1]], [1], columns={"b": [1]})
    for given, message in (
        ((n, parts), "shards must be names that write_points returned"),
        ((n, [], shards), "column_parts must be names that write_columns returned"),
        ((n, shards, parts[:1] * 3), "each once"),
        ((n, [f"../{shards[0]}"]), "shards must be names"),
        ((n, shards, parts[:1]), "the columns have 1 rows, but n is 3"),
        ((n, [filled], parts), "not both"),
        ((n, [*shards, filled]), r"has columns \['b'\], not \[\]"),
    ):
        with pytest.raises(ValueError, match=message):
            writer.publish(*given)
    with pytest.raises(ValueError, match="write_columns returned"):
        writer.check_columns(shards)
    with pytest.raises(TypeError, match="'a' must be a sequence"):
        writer.write_columns(2, {"a": 1})
    assert list(writer.publish(n, shards, parts).columns["a"]) == [5, 6, 7]
    assert not litter(path)


def test_a_retry_replaces_a_part_and_publishing_uses_it_up(path):
    writer = ShardWriter(path, 1)
    given = two_of_each(writer)
    assert pickle.loads(pickle.dumps(writer)).write_columns(0, {"a": [4]}) == given[2][0]
    tree = writer.publish(*given)
    with pytest.raises(FileNotFoundError, match="used up by an earlier publish"):
        writer.publish(*given)
    writer.discard()
    assert (list(kdstore.open(path).columns["a"]), tree.is_stale()) == ([4, 6, 7], False)
    assert not litter(path)
    assert list(writer.publish(*two_of_each(writer)).columns["a"]) == [5, 6, 7]
    assert not litter(path)


def test_shards_with_their_columns_can_be_published_again(path):
    writer = ShardWriter(path, 1)
    shards = [writer.write_points(0, [[0]], [0], columns={"a": [5]})]
    writer.publish(1, shards)
    shards.append(writer.write_points(1, [[2]], [2], columns={"a": [7]}))
    assert list(writer.publish(3, shards).columns["a"]) == [5, None, 7]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("where", [(FolderStore, "written"), (folders, "write_manifest")])
@pytest.mark.parametrize("is_retried", [False, True])
def test_a_failed_publish_leaves_only_what_it_was_given(
    path, monkeypatch, error, where, is_retried
):
    old, writer = published(path, "parts", [[1]]), ShardWriter(path, 1)
    given, real = two_of_each(writer), getattr(*where)
    before = set(os.listdir(path))

    def failing(*arguments):
        if where[0] is FolderStore:
            real(*arguments)
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(*where, failing)
        with pytest.raises(error):
            writer.publish(*given)
    assert (set(os.listdir(path)), old.is_stale()) == (before, False)
    writer.publish(*given) if is_retried else writer.discard()
    assert list(kdstore.open(path).columns["a"]) == ([5, 6, 7] if is_retried else [1])
    assert not litter(path)


def test_files_discarded_during_a_publish_are_not_listed(path, monkeypatch):
    old, writer, real = published(path, "parts", [[1]]), ShardWriter(path, 1), folders.folder_lock
    shard = writer.write_points(0, [[0]], [0], columns={"a": [2]})

    def discarded_first(folder):
        monkeypatch.undo()
        pickle.loads(pickle.dumps(writer)).discard()
        return real(folder)

    monkeypatch.setattr(folders, "folder_lock", discarded_first)
    with pytest.raises(FileNotFoundError):
        writer.publish(1, [shard])
    assert (old.is_stale(), litter(path)) == (False, set())


def test_a_file_written_again_during_a_publish_is_not_listed(path, monkeypatch):
    old, writer, real = published(path, "parts", [[1]]), ShardWriter(path, 1), folders.folder_lock
    shard = writer.write_points(0, [[0]], [0])

    def retried_first(folder):
        monkeypatch.undo()
        writer.write_points(0, [[5]], [0])
        return real(folder)

    monkeypatch.setattr(folders, "folder_lock", retried_first)
    with pytest.raises(kdstore.ReplacedError, match="written again"):
        writer.publish(1, [shard])
    assert not old.is_stale()


@pytest.mark.parametrize("compress", [False, True])
def test_a_vector_of_one_nan_is_not_missing(path, compress):
    tree = kdstore.build(
        [[0], [1]], path, columns={"a": np.array([[np.nan], [1]])}, compress=compress
    )
    assert not tree.columns["a"].is_missing().any()


def test_many_interleaved_shards_are_read_in_row_order(rng, path):
    writer, rows = ShardWriter(path, 1), np.sort(rng.permutation(600).reshape(6, 100))
    names = [writer.write_points(i, x[:, None], x, columns={"a": x}) for i, x in enumerate(rows)]
    pieces = writer.publish(600, names).columns["a"]._pieces(64)
    assert [x for piece in pieces for x in piece.to_list()] == list(range(600))


def test_shards_that_are_written_again_get_the_folders_access(path):
    previous = os.umask(0o077)
    try:
        writer = ShardWriter(path, 1)
        os.umask(0o022)
        writer.publish(*two_of_each(writer))
    finally:
        os.umask(previous)
    assert {x.stat().st_mode & 0o777 for x in path.iterdir()} == {0o600}
    given = two_of_each(writer)
    (path / "manifest.kds").chmod(0o640)
    writer.publish(*given)
    assert {x.stat().st_mode & 0o777 for x in path.iterdir()} == {0o640}


@pytest.mark.unsanitized
def test_moving_parts_keeps_to_the_budget(path):
    setup = """
        writer, rows = kdstore.ShardWriter(sys.argv[1], 3, memory="30MB"), np.arange(100_000)
        names = [writer.write_points(i, rng.random((10**5, 3)), rows * 20 + i) for i in range(20)]
        columns = {"a": rng.random(10**5), "b": rng.random((10**5, 3)), "c": rows.astype(str)}
        parts = [writer.write_columns(i, columns) for i in range(20)]
    """
    assert memory_growth(setup, "writer.publish(2 * 10**6, names, parts)", path) < 30e6
