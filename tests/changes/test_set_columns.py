"""Columns are added, replaced and dropped, and the trees stay as they are."""

import pickle

import numpy as np
import pandas as pd
import pytest
from mishaps import litter
from numpy.testing import assert_array_equal
from oracle import assert_same, memory_growth
from trees import HOMES, changed, started

import kdstore
from kdstore import ConflictError, KDTree


def columns_of(tree):
    tree.verify()
    return {name: list(column) for name, column in tree.columns.items()}


def leaf_order(tree):
    return [x.rows(0, x.shape.size).tolist() for x in tree._live().contents.segments()]


@pytest.mark.parametrize("digits", [2, 20], ids=["packed", "plain"])
def test_columns_come_and_go_and_no_tree_is_rebuilt(start, rng, monkeypatch, digits):
    data, numbers = rng.random((3100, 2)).round(digits), rng.integers(99, size=3100).tolist()
    tree = changed(start(data[:3000], metadata={"a": 1}), append=data[3000:])
    order, answers = leaf_order(tree), tree.query(data, 3)
    monkeypatch.delattr("kdstore.building.subtrees.TreeWriter.write_subtree")
    texts, halves = list(map(str, numbers)), [x / 2 for x in numbers]
    for change, expected in [
        ({"a": numbers}, {"a": numbers}),
        ({"b": texts, "c": ["wide" * 200] * 3100}, {"a": numbers, "b": texts, "c": ...}),
        ({"a": texts, "c": None}, {"a": texts, "b": texts}),
        ({"a": None, "b": None, "d": halves}, {"d": halves}),
        ({"d": None}, {}),
        (pd.DataFrame({"b": numbers}), {"b": numbers}),
    ]:
        old, before = tree, columns_of(tree)
        tree = changed(tree, set_columns=change)
        found = columns_of(tree)
        assert list(found) == list(expected)
        assert all(found[name] == x for name, x in expected.items() if x is not ...)
        assert (leaf_order(tree), tree.metadata, columns_of(old)) == (order, {"a": 1}, before)
        assert_same(tree.query(data, 3), answers)


def test_values_may_come_in_chunks_or_from_another_column(start, rng):
    tree = start(rng.random((300, 2)), columns={"a": range(300)})
    chunks = iter([[None] * 100, [], np.arange(150), pd.Series(range(50))])
    tree = changed(tree, set_columns={"b": chunks, "c": tree.columns["a"], "a": None})
    assert columns_of(tree) == {"b": [None] * 100 + [*range(150), *range(50)], "c": [*range(300)]}


def test_an_empty_index_takes_columns(start):
    tree = changed(start(np.empty((0, 2))), set_columns={"a": [], "b": iter([])})
    tree = changed(tree, append=[[0, 0]], columns={"a": ["x"], "b": [1]})
    assert columns_of(tree) == {"a": ["x"], "b": [1]}


@pytest.mark.parametrize("columns", [None, {"old": range(5)}])
def test_one_commit_may_delete_set_and_append(start, columns):
    tree = start([[0], [np.nan], [2], [np.nan], [4]], columns=columns, invalid="skip")
    tree = changed(
        tree,
        delete=[0, 3],
        set_columns={"a": list("vwxyz")} | dict.fromkeys(columns or ()),
        append=[[5]],
        columns={"a": ["new"]},
    )
    assert columns_of(tree) == {"a": [None, "w", "x", None, "z", "new"]}


@pytest.mark.parametrize("placed", [0, 1, 2000])
def test_skipped_rows_have_values_only_while_there_are_columns(start, rng, placed):
    data = np.vstack([np.full((3, 2), np.nan), rng.random((placed, 2)).round(2)])
    tree, rows = start(data, invalid="skip"), list(range(len(data)))
    for _ in range(2):
        tree = changed(tree, set_columns={"a": rows})
        assert columns_of(tree) == {"a": rows}
        tree = changed(tree, set_columns={"a": None})
        assert (columns_of(tree), tree.n_indexed) == ({}, placed)
        assert sum(x.slots for x in tree._live().contents.segments()) == placed


def test_a_deleted_row_with_no_point_never_comes_back(start):
    tree = changed(
        start([[0], [np.nan], [2]], invalid="skip", columns={"a": [0, 1, 2]}), delete=[1]
    )
    for change in ([3, 4, 5], None, [3, 4, 5]):
        tree = changed(tree, set_columns={"a": change})
        assert columns_of(tree) == ({"a": [3, None, 5]} if change else {})


def test_a_row_that_a_saved_view_hid_never_comes_back(path):
    KDTree([[0], [1], [2]]).where(np.array([True, False, True])).save(path)
    assert KDTree(kdstore.open(path)).n == 2
    assert columns_of(kdstore.update(path, set_columns={"a": [3, 4, 5]})) == {"a": [3, None, 5]}


@pytest.mark.parametrize("as_file", [False, True])
def test_a_row_in_no_shard_takes_a_value(tmp_path, path, as_file):
    writer = kdstore.ShardWriter(path, 1)
    old = {"a": ["x", "y"], "v": np.ones((2, 2))}
    tree = writer.publish(
        4, [writer.write_points(0, [[0], [np.nan]], [0, 2], columns=old, invalid="skip")]
    )
    if as_file:
        tree.save(tree := tmp_path / "one.kds")
    found = columns_of(kdstore.update(tree, set_columns={"b": range(4)}))
    assert found == {"a": ["x", None, "y", None], "v": [[1, 1], None] * 2, "b": [0, 1, 2, 3]}


def test_a_category_of_a_deleted_row_is_not_stored(start):
    tree = changed(start(np.arange(9.0)[:, None]), delete=[1])
    tree = changed(tree, set_columns={"a": pd.Categorical(["x", "secret", *"x" * 6, "y"])})
    assert tree.columns["a"].categories == ("x", "y")
    assert not any(b"secret" in x.container.bytes.tobytes() for x in tree._live().contents.files())


def test_a_deleted_row_gets_no_value(start):
    tree = changed(start(np.arange(100.0)[:, None]), delete=[1])
    tree = changed(tree, set_columns={"a": range(100)})
    assert columns_of(tree) == {"a": [0, None, *range(2, 100)]}
    assert np.flatnonzero(tree.columns["a"] >= 0).tolist() == [0, *range(2, 100)]


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        (lambda: {"b": [1, 2]}, ValueError, "'b' has 2 values for 3 rows"),
        (lambda: {"b": [1, 2, 3, 4]}, ValueError, "'b' has 4 values for 3 rows"),
        (lambda: {"b": iter([[1], [2]])}, ValueError, "'b' has 2 values for 3 rows"),
        (lambda: {"b": iter([[1, 2], [3, 4]])}, ValueError, "'b' has more than 3 values"),
        (lambda: {"b": iter([1, 2, 3])}, TypeError, "'b' must yield chunks"),
        (lambda: {"b": iter([[1], ["x", "y"]])}, (TypeError, ValueError), "'b'"),
        (lambda: {"b": ([1 / x] for x in (1, 0))}, ZeroDivisionError, "zero"),
        (lambda: {"b": 5}, TypeError, "'b' must be a sequence"),
        (lambda: {"b": [{}, {}, {}]}, TypeError, "'b' must hold numbers"),
        (lambda: {"a": None, "b": None}, ValueError, r"drops 'b', but the index has \['a'\]"),
        (lambda: {7: [1, 2, 3]}, TypeError, "names must be text"),
        (lambda: {"b": pd.Series([1, 2, 3], [2, 0, 1])}, ValueError, "out of order"),
        (lambda: {f"{i}": [1, 2, 3] for i in range(1024)}, ValueError, "at most 1024 columns"),
        (lambda: ["a"], TypeError, "set_columns must map names to values"),
    ],
)
def test_bad_columns_change_nothing(start, path, given, error, message):
    tree = start(np.eye(3), columns={"a": [1, 2, 3]})
    for others in ({}, {"delete": [0]}):
        with pytest.raises(error, match=message):
            changed(tree, set_columns=given(), **others)
    assert changed(tree, set_columns={}).n == 3
    assert (tree.latest() is tree, litter(path)) == (True, set())


@pytest.mark.parametrize("folder", [False, True])
def test_values_from_before_an_append_are_a_conflict(path, folder):
    first = kdstore.build(np.eye(3), path, columns={"a": [1, 2, 3]}, folder=folder)
    pickled = pickle.dumps(first)
    kdstore.update(path, delete=0)
    assert columns_of(kdstore.update(first, set_columns={"a": [4, 5, 6]})) == {"a": [None, 5, 6]}
    latest = kdstore.update(path, append=[[2, 2, 2]], columns={"a": [7]})
    for stale in (first, pickle.loads(pickled)):
        for count in (3, 4):
            with pytest.raises(ConflictError, match="rows have been appended"):
                kdstore.update(stale, set_columns={"b": range(count)})
    assert not latest.is_stale()
    assert columns_of(kdstore.update(first, set_columns={"a": None})) == {}


def test_a_source_is_listed_while_it_has_a_point_or_a_value(start, tmp_path_factory, monkeypatch):
    def listed(**change):
        nonlocal tree
        (tree := changed(tree, **change)).verify()
        return [(x.name, x.n_indexed) for x in tree.sources]

    monkeypatch.chdir(folder := tmp_path_factory.mktemp("sources"))
    for name in ("a.csv", "b.csv"):
        (folder / name).write_text("x,y\n1,2\n3,\n")
    tree = start(kdstore.read(["a.csv", "b.csv"], skip_invalid=True))
    assert listed(set_columns={"v": range(4)}) == [("a.csv", 1), ("b.csv", 1)]
    assert listed(delete=0) == [("a.csv", 0), ("b.csv", 1)]
    assert listed(set_columns={"v": None}) == [("b.csv", 1)]
    assert listed(set_columns={"v": range(4)}) == [("b.csv", 1)]
    assert listed(delete=2) == []
    assert columns_of(tree) == {"v": [None] * 4}


class Model:
    """Plain lists. A row is `held` if it has a point, or has had values ever since it came."""

    def __init__(self, rng):
        self.rng, self.data, self.held = rng, np.empty((0, 2)), np.empty(0, bool)
        self.columns, self.kinds, self.deleted = {}, {}, 0

    def values(self, name, count):
        numbers = self.rng.integers(self.rng.choice([2, 10**6]), size=count).tolist()
        return [None if x % 9 == 8 and i else self.kinds[name](x) for i, x in enumerate(numbers)]

    def append(self, count):
        points = self.rng.random((count, 2)).round(self.rng.choice([2, 20]))
        points[self.rng.random(count) < self.rng.choice([0, 0.1, 0.1, 1])] = np.nan
        columns = {name: self.values(name, count) for name in self.columns}
        self.data = np.vstack([self.data, points])
        self.held = np.append(self.held, ~np.isnan(points[:, 0]) | bool(columns))
        for name, values in columns.items():
            self.columns[name] = self.columns[name] + values
        return {"append": points, "columns": columns}

    def set_columns(self):
        given, had_columns = {}, bool(self.columns)
        for name in self.rng.choice(["a", "b"], 2).tolist():
            self.kinds[name] = self.rng.choice([int, str, lambda x: x / 100])
            is_dropped = name in self.columns and self.rng.random() < 0.6
            given[name] = None if is_dropped else self.values(name, len(self.data))
        self.columns = {name: x for name, x in (self.columns | given).items() if x is not None}
        if not self.columns:
            self.held = ~np.isnan(self.data[:, 0])
        elif not (had_columns or self.deleted):
            self.held[:] = True
        return {"set_columns": given}

    def delete(self):
        n = len(self.data)
        rows = self.rng.choice(n, self.rng.choice([1, 9, n // 3]))
        rows = np.arange(self.rng.integers(n)) if self.rng.random() < 0.15 else np.unique(rows)
        self.deleted += np.count_nonzero(~np.isnan(self.data[rows, 0]))
        self.data[rows], self.held[rows] = np.nan, False
        return {"delete": rows}

    def check(self, tree):
        expected = {
            name: [x if held else None for x, held in zip(values, self.held, strict=True)]
            for name, values in self.columns.items()
        }
        assert (columns_of(tree), tree.n_deleted) == (expected, self.deleted)
        assert_array_equal(tree.data, self.data)
        queries = self.rng.random((9, 2))
        found = tree.match(queries, k=2)
        rows = KDTree(self.data, invalid="skip").query(queries, 2)[1].ravel()
        for name, values in expected.items():
            assert tree.columns[name].is_missing().tolist() == [x is None for x in values]
            assert found[name].tolist() == [values[row] for row in rows if row < tree.n]


@pytest.mark.parametrize("home", [*HOMES, "small members"])
@pytest.mark.parametrize("seed", range(4))
def test_random_changes_agree_with_plain_lists(request, rng, tmp_path, path, home, seed):
    if home == "small members":
        home = request.getfixturevalue("small_members") or "folder"
    model = Model(rng)
    tree = started(home, path, model.append(600)["append"], invalid="skip")
    for step in range(20):
        change = model.set_columns() if rng.random() < 0.5 else {}
        change |= model.delete() if rng.random() < 0.5 and step > 2 * seed else {}
        change |= model.append(rng.choice([1, 9, 200])) if rng.random() < 0.5 else {}
        model.check(tree := changed(tree, invalid="skip", **change))
        if step % 7 == 3:
            tree.save(tmp_path / "saved.kds")
            model.check(kdstore.open(tmp_path / "saved.kds"))
            tree = pickle.loads(pickle.dumps(tree))
        elif step % 7 == 6 and tree.path:
            model.check(tree := kdstore.compact(path, compress=bool(rng.integers(2))))


@pytest.mark.unsanitized
@pytest.mark.parametrize("folder", [False, True])
def test_setting_a_column_keeps_to_its_budget(path, folder):
    setup = f"""
        kdstore.build(rng.random((10**6, 3)).round(4), sys.argv[1], folder={folder})
        kdstore.update(sys.argv[1], set_columns={{"a": np.arange(10**6)}}, delete=0)
        chunks = (rng.random((10**4, 4)) for _ in range(100))
    """
    code = "kdstore.update(sys.argv[1], set_columns={'b': chunks}, memory='16MB')"
    assert (
        memory_growth(setup, code, path) < 19e6
    )  # as documented, a few MB more; the column has 32
