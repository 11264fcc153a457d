"""Each live row has a key of its own, by which it is found and replaced."""

import operator
import os
import pickle
import subprocess
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from mishaps import litter
from numpy.testing import assert_array_equal
from oracle import effort, memory_growth, python
from trees import HOMES, changed, started

import kdstore
from kdstore import KDTree, ShardWriter, col

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TEXTS = ["", " ", "a", "A", "a ", "a\0", "\0", "é", "e\u0301", "🌍", "x" * 5000, "x" * 4999 + "y"]


def pool_of(kind, rng, count=250):
    """Different keys, the awkward ones first, and what makes a column of some of them."""
    if kind in INTEGERS:
        low, high = np.iinfo(kind).min, np.iinfo(kind).max
        others = rng.integers(low, high, 20 * count, kind, endpoint=True).tolist()
        keys = [low, high, 0, 1, low + 1, high - 1, high // 2, high // 2 + 1, *others]
        return list(dict.fromkeys(keys))[:count], lambda x: np.array(x, kind)
    texts = [*TEXTS, *(f"poi-{i}" for i in range(count - len(TEXTS)))]
    if kind == "binary":
        keys = [b"\xff", b"\xff\0", *(x.encode() for x in texts[:-2])]
        return keys, lambda x: pa.array(x, pa.binary())
    if kind == "categorical":  # pandas takes text to end at a zero
        return [x for x in texts if "\0" not in x], lambda x: pd.Categorical(pd.array(x, "string"))
    return texts, lambda x: pa.array(x, pa.string())


def numbered(ids, **others):
    return pd.DataFrame({"x": np.arange(len(ids), dtype=float), "y": 0.0, "id": ids, **others})


class Model:
    """A tree beside a dict of each live key's row, point and value."""

    def __init__(self, rng, kind, home, path):
        self.rng, self.n, self.live = rng, 0, {}
        self.pool, self.column = pool_of(kind, rng)
        points, columns = self.added(self.pool[:120])
        options = {"compress": bool(rng.integers(2))} if home != "memory" else {}
        options |= {"columns": columns, "key": "id", "invalid": "skip", "leafsize": 4}
        self.tree = started(home, path, points, **options)

    def some(self, keys):
        count = min(len(keys), self.rng.choice([1, 2, 20, 90]))
        return [keys[i] for i in self.rng.permutation(len(keys))[:count]]

    def added(self, keys):
        points, values = self.rng.random((len(keys), 2)), self.rng.integers(99, size=len(keys))
        points[self.rng.random(len(keys)) < 0.15] = np.nan
        for key, point, value in zip(keys, points, values, strict=True):
            self.live[key], self.n = (self.n, point, value), self.n + 1
        return points, {"id": self.column(keys), "value": values}

    def add(self, how, keys, **others):
        points, columns = self.added(keys)
        self.tree = changed(self.tree, **{how: points}, columns=columns, invalid="skip", **others)

    def append(self):
        self.add("append", self.some([x for x in self.pool if x not in self.live]))

    def upsert(self):
        self.add("upsert", self.some(self.pool))

    def move(self):
        keys = self.some(list(self.live))
        self.add("append", keys, delete=[self.live[x][0] for x in keys])

    def delete_and_upsert(self):
        self.live = {x: own for x, own in self.live.items() if own[2] >= 20}
        self.add("upsert", self.some(self.pool), delete=col("value") < 20)

    def clash(self):
        for key in self.some(list(self.live))[:1]:
            columns = {"id": self.column([key]), "value": [0]}
            with pytest.raises(ValueError, match=f"already in row {self.live[key][0]} "):
                changed(self.tree, append=[[0, 0]], columns=columns)

    def delete_rows(self):
        rows = [self.live.pop(x)[0] for x in self.some(list(self.live))]
        self.tree = changed(self.tree, delete=rows)

    def delete_keys(self):
        keys = self.some(self.pool)
        self.live = {x: own for x, own in self.live.items() if x not in keys}
        self.tree = changed(self.tree, delete=col("id").isin(keys))

    def set_columns(self):
        values = self.rng.integers(99, size=self.n)
        self.live = {x: (row, point, values[row]) for x, (row, point, _) in self.live.items()}
        self.tree = changed(self.tree, set_columns={"value": values})

    def compact(self):
        if self.tree.path:
            self.tree = kdstore.compact(self.tree, compress=bool(self.rng.integers(2)))
        self.tree = pickle.loads(pickle.dumps(self.tree))

    def check(self, tree):
        tree.verify()
        assert (tree.key, tree.n) == ("id", self.n)
        rows = [self.live[x][0] if x in self.live else self.n for x in self.pool]
        assert tree.find(self.pool).tolist() == tree.find(self.column(self.pool)).tolist() == rows
        assert [tree.find(x) for x in self.pool[:14]] == rows[:14]
        table = tree.take([row for row, _, _ in self.live.values()])
        assert table["id"].tolist() == list(self.live)
        assert table["value"].tolist() == [value for _, _, value in self.live.values()]
        placed = {x: row for x, (row, point, _) in self.live.items() if not np.isnan(point[0])}
        keys = self.some(self.pool)
        for where, wanted in [
            (None, set(placed)),
            (col("id").isin(keys), placed.keys() & keys),
            (~col("id").isin(keys), placed.keys() - keys),
            (col("id") == keys[0], placed.keys() & keys[:1]),
            (col("id") != keys[0], placed.keys() - keys[:1]),
        ]:
            found = tree.query_box([0, 0], [1, 1], sort=True, where=where).indices
            assert found.tolist() == sorted(placed[x] for x in wanted)

    def run(self, steps, copy):
        names = "append upsert upsert move delete_and_upsert clash delete_rows delete_keys"
        self.check(self.tree)
        for name in self.rng.permutation([*names.split(), "set_columns", "compact"] * steps):
            getattr(self, name)()
            self.check(self.tree)
        self.tree.save(copy)
        self.tree = kdstore.open(copy)
        self.upsert()
        self.check(self.tree)


@pytest.mark.parametrize("home", HOMES)
@pytest.mark.parametrize("kind", [*INTEGERS, "text", "categorical", "binary"])
def test_random_changes_agree_with_a_dict(rng, path, tmp_path, home, kind):
    Model(rng, kind, home, path).run(1, tmp_path / "copy")


@pytest.mark.parametrize("kind", ["int8", "uint64", "text", "categorical", "binary"])
def test_random_changes_to_many_small_members(rng, path, tmp_path, small_members, kind):
    Model(rng, kind, "folder", path).run(3, tmp_path / "copy")


@pytest.mark.parametrize(
    ("keys", "rows"),
    [
        (30, 2),
        (np.uint8(30), 2),
        (np.array(30), 2),
        (pa.scalar(30), 2),
        (30.0, 2),
        *((x, 4) for x in (31, 30.5, 2**70, -(2**70), np.nan, np.inf, None, pd.NA)),
        ([30, 5, 10, 30], [2, 4, 0, 2]),
        ((30, None, 2**70, 20.0, 20.5), [2, 4, 4, 1, 4]),
        ([30, None] * 20, [2, 4] * 20),
        ([30, 2**70] * 20, [2, 4] * 20),
        ([2**63, -1] * 20, [4, 3] * 20),
        (range(10, 31, 10), [0, 1, 2]),
        ([[10, 20], [5, -1]], [[0, 1], [4, 3]]),
        (np.array([[[10], [20]], [[5], [-1]]]).T, [[[0, 4], [1, 3]]]),
        (xr.DataArray([[10, 20], [5, -1]]), [[0, 1], [4, 3]]),
        (np.array([2**64 - 1, 10], np.uint64), [4, 0]),
        (np.array([10, 20], ">i2"), [0, 1]),
        (np.array([10, np.nan, 10.5], "f4"), [0, 4, 4]),
        (np.ma.array([10, 20], mask=[True, False]), [4, 1]),
        (pd.Series([30, 10], [1, 0]), [2, 0]),
        (pd.Series([30, None], dtype="Int64"), [2, 4]),
        (pd.Index([30, 10]), [2, 0]),
        (pd.Categorical([30, None, 10]), [2, 4, 0]),
        (pa.array([30, None]), [2, 4]),
        (pa.chunked_array([[30], [None, 10]]), [2, 4, 0]),
        ({30: 1, 10: 2}.keys(), [2, 0]),
        ([], []),
        ([[], []], [[], []]),
        (np.empty((0, 3)), np.empty((0, 3))),
        (pa.array([]), []),
    ],
    ids=lambda x: type(x).__name__,
)
def test_find_gives_rows_in_the_shape_of_the_keys(keys, rows):
    found = KDTree(numbered([10, 20, 30, -1]), key="id").find(keys)
    assert (found.shape, found.dtype) == (np.shape(rows), np.intp)
    assert_array_equal(found, rows)


def test_text_is_found_however_it_is_given():
    tree = KDTree(numbered(["é", "", "bc"]), key="id")
    given = ["bc", "b", "", "é"] * 9
    for make in (list, iter, np.array, pd.Series, pd.Categorical, pa.array):
        assert tree.find(make(given)).tolist() == [2, 3, 1, 0] * 9
    for own in (pa.large_string(), pa.string_view(), pa.binary()):
        assert tree.find(pa.array(given, own)[1:]).tolist() == ([2, 3, 1, 0] * 9)[1:]
    assert tree.find([["", None], ["bc", np.nan]]).tolist() == [[1, 3], [2, 3]]
    assert tree.find(pd.Series(["", None])).tolist() == [1, 3]
    assert [tree.find(x) for x in (np.str_("bc"), b"bc", None, "\ud800")] == [2, 2, 3, 3]
    assert tree.find(tree.columns["id"]).tolist() == [0, 1, 2]


def test_find_refuses_what_cannot_be_a_key():
    numbers, texts = (KDTree(numbered(x), key="id") for x in ([1, 2**53 + 1], ["1", "2"]))
    for tree, keys, message in [
        (numbers, "1", "does not compare with '1'"),
        (numbers, ["1"] * 99, "does not compare with '1'"),
        (numbers, np.datetime64("2020"), "does not compare"),
        (numbers, float(2**53), "may have been rounded"),
        (numbers, np.array([2.0**53]), "may have been rounded"),
        (numbers, numbered([1, 2]), "not a table"),
        (numbers, pa.table({"id": [1, 2]}), "not a table"),
        (numbers, {1}, "order of the keys"),
        (numbers, [[1], [1, 2]], "does not compare"),
        (texts, 1, "does not compare with 1"),
        (texts, np.arange(99), "does not compare with 0"),
        (KDTree([[0]]), 1, "built with key="),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            tree.find(keys)


@pytest.mark.parametrize("share", [0.02, 0.6])
def test_a_view_finds_only_its_own_rows(rng, start, share):
    frame = numbered(rng.permutation(500), score=rng.random(500))
    frame.loc[::7, "x"] = np.nan
    tree = changed(start(frame, columns="score", key="id", invalid="skip"), delete=range(40))
    low, odd = frame["score"].values < share, np.arange(500) % 2 == 1
    for view, kept in [
        (tree.where(low), low),
        (tree.where(col("score") < share), low),
        (tree.where(odd).where(col("score") < share), low & odd),
        (tree.where(col("id").isin(frame["id"][low])), low),
    ]:
        rows = np.where(kept & (np.arange(500) >= 40), np.arange(500), 500)
        for own in (view, pickle.loads(pickle.dumps(view))):
            assert_array_equal(own.find(frame["id"]), rows)
            assert [own.find(x) for x in frame["id"][30:70]] == rows[30:70].tolist()
            found = own.query_box([0, 0], [500, 0], sort=True, where=col("id") != -1).indices
            assert_array_equal(found, rows[(rows < 500) & (rows % 7 > 0)])


def test_rows_without_coordinates_have_keys_too(start):
    nowhere = numbered(["a", "b"]).assign(x=np.nan)
    tree = start(nowhere, key="id", invalid="skip")
    assert (tree.n_indexed, tree.find("b")) == (0, 1)
    with pytest.raises(ValueError, match="already in row 0"):
        changed(tree, append=numbered(["a"]))
    tree = changed(tree, upsert=numbered(["b"]))
    tree = changed(tree, upsert=nowhere[:1], invalid="skip")
    assert (tree.n_indexed, tree.find(["a", "b"]).tolist()) == (1, [3, 2])
    assert changed(tree, delete=col("id") == "a").find("a") == 4


@pytest.mark.parametrize(
    ("empty", "keys"),
    [
        (np.array([], int), [7, 8]),
        (pd.array([], "string"), ["a", "b"]),
        ([], [7, 8]),
        ([], ["a", "b"]),
        (np.array([], object), [b"\xff", b"b"]),
    ],
)
def test_an_empty_index_keeps_its_key(start, empty, keys):
    tree = start(np.empty((0, 2)), columns={"id": empty}, key="id")
    assert (tree.key, tree.find(keys).tolist(), tree.find(keys[0])) == ("id", [0, 0], 0)
    tree = changed(tree, upsert=np.eye(2), columns={"id": keys})
    assert tree.find(keys).tolist() == [0, 1]
    tree = changed(tree, delete=col("id").isin(keys))
    tree = changed(tree, append=np.eye(2), columns={"id": keys[::-1]})
    tree.verify()
    assert tree.find(keys).tolist() == [3, 2]
    with pytest.raises(ValueError, match="already in row 3"):
        changed(tree, append=[[0, 0]], columns={"id": keys[:1]})


def test_a_key_that_has_no_type_yet_takes_only_a_keys(start):
    tree = start(np.empty((0, 2)), columns={"id": []}, key="id")
    with pytest.raises(TypeError, match="must hold integers"):
        changed(tree, append=[[0, 0]], columns={"id": [0.5]})


@pytest.mark.parametrize(
    ("columns", "stored"),
    [
        (None, ["id"]),
        ([], ["id"]),
        (["v"], ["v", "id"]),
        (["id", "v"], ["id", "v"]),
        ("all", ["id", "v"]),
        (["all", "-id"], ["id", "v"]),
        ({"w": [1, 2, 3]}, ["id", "w"]),
    ],
    ids=str,
)
def test_the_key_is_kept_unasked(start, columns, stored):
    frame = numbered([7, 8, 9], v=list("abc"))
    for data in (frame, pa.table(frame), iter([frame[:1], frame[1:]])):
        tree = start(data, axes=["x", "y"], columns=columns, key="id")
        assert (sorted(tree.columns), tree.find(9)) == (sorted(stored), 2)


def test_the_key_is_no_coordinate_unless_it_is_named_as_one():
    frame = numbered([7, 8, 9]).rename(columns={"x": "a", "y": "b"})
    assert KDTree(frame, key="id").axes == ("a", "b")
    tree = KDTree(frame, axes=["a", "id"], key="id").updated(upsert=frame[1:2])
    assert (tree.find(8), tree.query([1, 8])) == (3, (0, 3))
    assert KDTree(pa.table({"x": [1, 2], "of": [{"id": 7}, {"id": 8}]}), key="of.id").find(8) == 1
    chunks = ((np.eye(2), {"id": x}) for x in ([1, 2], [3, 4]))
    assert KDTree(chunks, key="id").find(3) == 2


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("keep", [[], ["v"], ["all"], ["id:int"], ["ID"], ["all", "-id"]], ids=str)
def test_a_files_key_is_kept_unasked(tmp_path, start, suffix, keep):
    def read(name, ids, **options):
        file = tmp_path / f"{name}.{suffix}"
        getattr(numbered(ids, v="a"), f"to_{suffix}")(file, index=False)
        return kdstore.read(file, **options)

    tree = start(read("first", [7, 8, 9], keep=keep), key="id")
    tree = changed(tree, upsert=read("second", [6, 8]))
    keys = np.array([6, 7, 8, 9]).astype(int if tree.columns["id"].dtype.kind == "i" else str)
    assert (tree.m, tree.find(keys).tolist()) == (2, [3, 0, 4, 2])


def test_a_tree_as_data_is_given_a_key_or_upserted(start):
    plain = KDTree(numbered([7, 8, 7], name=list("abc")), columns=["id", "name"])
    with pytest.raises(ValueError, match="is 7 in both rows 0 and 2"):
        start(plain, key="id")
    tree = start(plain.updated(delete=[0]), key="id")
    assert (list(tree.columns), tree.find([7, 8]).tolist()) == (["id", "name"], [1, 0])
    tree = changed(tree, upsert=plain.where(col("name") == "a"))
    assert tree.take(tree.find([7, 8]))["name"].tolist() == ["a", "b"]
    assert KDTree(tree, key="name").find("a") == 1
    assert list(KDTree(tree, columns=[], key="name").columns) == ["name"]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([5, 6, 5], "'id' is 5 in both rows 0 and 2"),
        (["", "é", ""], "'id' is '' in both rows 0 and 2"),
        (pd.Categorical(["b", "a", "a"]), "'id' is 'a' in both rows 1 and 2"),
        ([b"\xff", b"\xff", b"a"], r"'id' is b'\\xff' in both rows 0 and 1"),
        ([5, None, 6], "'id' is missing in row 1"),
        ([5, 6, np.nan], "'id' is missing in row 2"),
        (["a", "b", None], "'id' is missing in row 2"),
        ([None] * 3, "'id' is missing in row 0"),
        ([1.0, 2.0, 3.0], "must hold integers, text or binary, not float64"),
        ([True, False, True], "must hold integers"),
        (np.arange(3).astype("M8[s]"), "must hold integers"),
        (np.eye(3, dtype=int), "must hold integers"),
    ],
)
def test_a_bad_key_refuses_a_build(start, tmp_path, ids, message):
    with pytest.raises((TypeError, ValueError), match=message):
        start([[0, 0], [1, 1], [np.nan, 2]], columns={"id": ids}, key="id", invalid="skip")
    assert not [x for x in tmp_path.rglob("*") if x.is_file()]


def test_the_key_must_name_one_column(start):
    for data, key, message in [
        (np.eye(2), "id", r"key is 'id', but the columns are \[\]"),
        (np.eye(2), "", "key is ''"),
        (numbered(["a"]), "name", r"key is 'name', but the columns are \['x', 'y', 'id'\]"),
        (numbered([1]), ["id"], "key is the name of one column"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            start(data, key=key)


def test_a_bad_key_refuses_a_whole_update(start, path):
    tree = start(numbered([5, 6, 7]), key="id")
    for change, message in [
        ({"append": numbered([8, 6])}, "is 6 in row 1 of what is appended, and already in row 1 "),
        ({"append": numbered([8, 9, 8])}, "is 8 in both rows 0 and 2 of what is appended"),
        ({"upsert": numbered([6, 9, 6])}, "is 6 in both rows 0 and 2 of what is appended"),
        ({"upsert": iter([numbered([8]), numbered([8])])}, "is 8 in both rows 0 and 1 "),
        ({"upsert": numbered([6, None])}, "is missing in row 1 of what is appended"),
        ({"upsert": numbered([6.5])}, "'id'"),
        ({"upsert": numbered(["a"])}, "'id'"),
        ({"upsert": [[0, 0]]}, "'id'"),
        ({"upsert": numbered([6]), "append": numbered([9])}, "not both"),
        ({"set_columns": {"id": [1, 2, 3]}}, "cannot change the key"),
        ({"set_columns": {"id": None}}, "cannot change the key"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            changed(tree, delete=[0], **change)
        assert not tree.is_stale()
        assert not litter(path)
    with pytest.raises(ValueError, match="built with key="):
        KDTree(np.eye(2)).updated(upsert=np.eye(2))


def test_keys_that_share_a_hash_are_told_apart(monkeypatch):
    monkeypatch.setattr("kdstore.building.keys._HASH_BITS", 4)
    assert KDTree(numbered(range(300)), key="id").find(299) == 299
    with pytest.raises(ValueError, match="is 7 in both rows 7 and 300"):
        KDTree(numbered([*range(300), 7]), key="id")


@pytest.mark.parametrize("kind", [int, str])
def test_keys_beyond_memory(rng, path, tmp_path, kind):
    n = 60_000
    points, ids = rng.random((n, 2)), rng.permutation(n).astype(kind)
    # With no points, since the order of a tree's leaves may depend on the budget.
    given = {"columns": {"id": ids}, "key": "id", "invalid": "skip"}
    trees = (kdstore.build(points * np.nan, path, memory=x, **given) for x in ("1GB", "3MB", "1MB"))
    assert len({x.identity for x in trees}) == 1
    file = kdstore.build(points, path, memory="1MB", **given)
    assert_array_equal(file.find(ids), range(n))
    options = {"key": "id", "memory": "1MB", "folder": True}
    tree = kdstore.build(points, tmp_path / "folder", columns={"id": ids}, **options)
    tree = kdstore.update(tree, upsert=points[::2], columns={"id": ids[::2]}, memory="1MB")
    tree.verify()
    assert (tree.n_indexed, tree.find(ids[-2:]).tolist()) == (n, [n + n // 2 - 1, n - 1])
    for bad, message in [
        (np.append(ids[:-1], ids[9]), f"in both rows 9 and {n - 1}"),
        (np.full(n, ids[0]), "in both rows 0 and 1"),
        (np.ma.array(ids, mask=np.arange(n) == n - 2), f"missing in row {n - 2}"),
    ]:
        with pytest.raises(ValueError, match=message):
            kdstore.build(points, path, columns={"id": bad}, key="id", memory="1MB")
        with pytest.raises(ValueError, match=message):
            kdstore.update(tree, upsert=points, columns={"id": bad}, memory="1MB")
    assert not tree.is_stale()
    assert not file.is_stale()


@pytest.mark.unsanitized
@pytest.mark.parametrize("ids", ["rng.permutation(10**6)", "rng.permutation(400_000).astype('U')"])
def test_keys_keep_to_the_budget(path, ids):
    setup = f"""
        ids = {ids}
        points, options = rng.random((len(ids), 2)), dict(key="id", memory="16MB")
        kdstore.build(points[:9], sys.argv[1], columns=dict(id=ids[:9]), **options)
    """
    build = "kdstore.build(points, sys.argv[1], columns=dict(id=ids), **options)"
    assert memory_growth(setup, build, path) < 16e6


def published(writer, ids, way):
    """Three shards of every third row. Row 1 has no point."""
    points, rows = np.arange(2.0 * len(ids)).reshape(-1, 2), np.arange(len(ids))
    points[1] = np.nan
    shards = [
        writer.write_points(
            i,
            points[i::3],
            rows[i::3],
            columns={"id": ids[i::3]} if way == "with points" else None,
            invalid="skip",
        )
        for i in range(3)
    ]
    shards.append(writer.write_points(3, [], []))
    starts = range(0, len(ids), 4) if way == "in parts" else ()
    parts = [writer.write_columns(i, {"id": ids[i : i + 4]}) for i in starts]
    return writer.publish(len(ids), shards, parts)


@pytest.mark.parametrize("way", ["with points", "in parts"])
@pytest.mark.parametrize("kind", ["uint64", "text", "categorical"])
def test_a_shard_writer_takes_a_key(rng, path, way, kind):
    keys, column = pool_of(kind, rng, 30)
    tree = published(pickle.loads(pickle.dumps(ShardWriter(path, 2, key="id"))), column(keys), way)
    assert (tree.key, tree.find(keys).tolist()) == ("id", list(range(len(keys))))
    tree = kdstore.update(tree, upsert=np.eye(2), columns={"id": column(keys[:2])})
    tree.verify()
    assert tree.find(keys[:3]).tolist() == [len(keys), len(keys) + 1, 2]


@pytest.mark.parametrize("way", ["with points", "in parts"])
@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([0, 1, 2, 3, 4, 2], "is 2 in both rows 2 and 5"),
        ([0, 1, 2, 3, 4, 1], "is 1 in both rows 1 and 5"),
        ([0, 1, 2, 3, None, 5], "missing in row 4"),
        (["a", "b", None, "d", "e", None], "missing in row 2"),
        (np.arange(6.0), "must hold integers"),
        (np.eye(6, dtype=int), "must hold integers"),
    ],
)
def test_a_shard_writer_refuses_a_bad_key(path, way, ids, message):
    writer = ShardWriter(path, 2, key="id")
    with pytest.raises((TypeError, ValueError), match=message):
        published(writer, ids, way)
    writer.discard()
    assert not os.listdir(path)


def test_a_shard_writer_needs_the_key_that_it_names(path):
    writer = ShardWriter(path, 2, key="id")
    with pytest.raises(ValueError, match="key is 'id', but the columns are"):
        published(writer, range(6), "not at all")
    with pytest.raises(ValueError, match="key is 'id', but the columns are"):
        writer.write_points(0, [[0, 0]], [0], columns={"other": [1]})
    shard = writer.write_points(0, numbered([7, 8]), [0, 2])
    with pytest.raises(ValueError, match="another key"):
        ShardWriter(path, 2).publish(3, [shard])
    tree = writer.publish(3, [shard])
    tree.verify()
    assert tree.find([7, 8, 9]).tolist() == [0, 2, 3]


@pytest.mark.parametrize("folder", [True, False])
def test_two_processes_that_upsert_the_same_ids_leave_one_row_each(path, folder):
    kdstore.build(np.eye(2), path, columns={"id": [0, 1]}, key="id", folder=folder)
    code = """
        tree = kdstore.open(sys.argv[1])  # which is soon out of date
        print(flush=True), input()
        for i in range(15):
            kdstore.update(tree, upsert=np.ones((3, 2)), columns={"id": [0, i + 1, i + 2]})
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        subprocess.Popen(python(code, path), **pipes) as first,
        subprocess.Popen(python(code, path), **pipes) as second,
    ):
        for writer in (first, second):
            writer.stdout.readline()
        for writer in (first, second):
            writer.stdin.write(b"\n")
        assert (first.wait(60), second.wait(60)) == (0, 0)
    tree = kdstore.open(path)
    tree.verify()
    assert (tree.n, sorted(tree.match([0, 0], 99)["id"])) == (92, list(range(17)))


@pytest.mark.parametrize("kind", [int, str])
def test_conditions_on_the_key_go_by_its_table(rng, path, kind):
    """Damage in the middle of the column would stop a pass over it."""
    n = 100_000
    points, ids = rng.random((n, 2)), (10**15 + rng.permutation(n)).astype(kind)
    tree = kdstore.build(points, path, columns={"id": ids}, key="id", compress=False)
    order = tree.indices.copy()
    ends, middle = order[[0, 1, -1]], ids[order[n // 2]]
    tree.close()
    content = bytearray(path.read_bytes())
    content[content.index(middle.tobytes() if kind is int else middle.encode())] ^= 1
    path.write_bytes(content)
    tree, here = kdstore.open(path), points[order[n // 2]]
    with pytest.raises(kdstore.FormatError):
        tree.query(here, where=col("id") >= ids[0])
    tree = kdstore.open(path)
    assert tree.query(here, where=col("id") == ids[ends[0]])[1] == ends[0]
    assert set(tree.query(here, 5, where=col("id").isin(ids[ends]))[1]) == {*ends, n}
    assert effort(tree).leaves_scanned <= 3
    assert tree.query(here, where=col("id") != ids[ends[0]])[1] == order[n // 2]
    assert tree.count_box([0, 0], [1, 1], where=~col("id").isin(ids[ends])) == n - 3
    assert effort(tree).leaves_scanned <= 12


def test_a_key_within_a_struct_cannot_be_set():
    tree = KDTree([[0], [1]], columns={"h": [{"id": 1}, {"id": 2}]}, key="h.id")
    for values in (None, [{"id": 5}] * 2, [{"other": 5}] * 2):
        with pytest.raises(ValueError, match="cannot change the key"):
            tree.updated(set_columns={"h": values})


def test_an_empty_cell_is_a_missing_key(tmp_path):
    (file := tmp_path / "a.csv").write_text("x,y,id\n0,0,a\n1,1,\n")
    with pytest.raises(ValueError, match="missing in row 1"):
        KDTree(kdstore.read(file), key="id")


def test_uuids_are_keys_of_text():
    ids = [uuid.UUID(int=x) for x in range(3)]
    tree = KDTree([[0], [1]], columns={"id": ids[:2]}, key="id")
    tree = tree.updated(upsert=[[5]], columns={"id": ids[:1]})
    assert (tree.find(ids).tolist(), tree.find(str(ids[1]))) == ([2, 1, 3], 1)


def test_keys_given_as_rows_to_delete_get_advice():
    with pytest.raises(TypeError, match=r"col\('id'\).isin"):
        KDTree([[0]], columns={"id": ["007"]}, key="id").updated(delete=["007"])


@pytest.mark.parametrize("relation", [operator.eq, operator.ne])
def test_a_key_compares_as_a_plain_copy_of_it_does(start, relation):
    tree = start(
        np.arange(300.0)[:, None], columns={"id": range(300), "copy": range(300)}, key="id"
    )
    x, each = np.zeros((6, 1)), [7, 7.5, -1, 2**70, np.nan, None]
    for operand in (*each[:-1], each):
        ours, theirs = (relation(col(name), operand) for name in ("id", "copy"))
        for both in ((ours, theirs), (~ours, ~theirs)):
            assert len({tuple(tree.count_radius(x, 999, where=own)) for own in both}) == 1
