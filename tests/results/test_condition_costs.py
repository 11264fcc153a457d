"""A condition costs what its answer costs, and a view of one shows nothing of other rows."""

import gc
import pickle

import numpy as np
import pandas as pd
import pytest
from oracle import assert_same

import kdstore
from kdstore import KDTree, col, query_col
from kdstore.results import condition_views


@pytest.fixture
def places(rng, path):
    points = rng.random((200_000, 2)).round(6)
    kinds = pd.Categorical.from_codes(
        (points[:, 0] * 300).astype(int), [f"k{i}" for i in range(301)]
    )
    columns = {"score": rng.random(len(points)), "kind": kinds}
    return kdstore.build(points, path, columns=columns, folder=True)


def leaves_scanned(tree, work):
    engine = tree._live().engine
    before = engine.leaves_scanned
    work()
    return engine.leaves_scanned - before


@pytest.mark.parametrize(
    ("where", "most"),
    [
        (col("score") < 0.1, 40),
        (col("score") > 0.9999, 50),
        (col("score") > 2, 0),
        (col("kind") == "k299", 100),
    ],
)
def test_only_leaves_in_which_a_row_passes_are_measured(places, where, most):
    assert leaves_scanned(places, lambda: places.query([0.1, 0.5], 10, where=where)) <= most


def test_summaries_spare_the_values_of_other_places(rng, path):
    """Damage in the middle of a column is never met, since its blocks are never read."""
    points = rng.random((200_000, 2))
    points[:, 1] /= 1000
    columns = {"x2": 2 * points[:, 0], "tag": np.char.mod("%.12f", points[:, 0])}
    tree = kdstore.build(points, path, columns=columns, compress=False)
    container = tree._live().file
    sections, start = container.header.sections, len(container.bytes) - container.header.body_bytes
    tree.close()
    del container
    damaged = np.memmap(path, mode="r+")
    for first, size in (sections["column.0"], sections["column.1"]):
        damaged[start + first + size // 8] ^= 1
    tree = kdstore.open(path)
    nearest = KDTree(points).query([0.6, 0], mask=points[:, 0] <= 0.95)
    for where in (col("x2") > 1.9, col("tag") >= "0.95", col("x") > 0.95):
        assert tree.query([0.6, 0], where=where) == nearest
        assert tree.count_box([0, 0], [1, 1], where=where) == (points[:, 0] > 0.95).sum()
    with pytest.raises(kdstore.FormatError):
        tree.verify()


def test_a_view_answers_small_calls_without_a_pass(places, monkeypatch):
    monkeypatch.delattr(condition_views, "passing_rows")
    view = places.where(col("score") < 0.5).where(col("x") > 0.5)
    rows = view.match([0, 0], 5)["index"]
    assert (view.columns["score"][rows] < 0.5).all()
    assert len(view.take(np.arange(100)).to_pandas().dropna()) < 50
    assert view.n_indexed == ((places.columns["score"] < 0.5) & (places.data[:, 0] > 0.5)).sum()
    assert "where (col('score') < 0.5) & (col('x') > 0.5)" in repr(view)
    assert_same(pickle.loads(pickle.dumps(view)).query([0, 0]), view.query([0, 0]))


def test_a_view_names_no_category_of_a_hidden_row(places, tmp_path):
    view = places.where(col("x") < 0.005)
    assert list(view.match([0, 0]).to_pandas()["kind"].cat.categories) == ["k0"]
    assert view.columns["kind"].categories == ("k0", "k1")
    view.save(tmp_path / "view.kds")
    assert b"k299" not in (tmp_path / "view.kds").read_bytes() + pickle.dumps(KDTree(view))


def test_a_view_of_a_condition_follows_its_index(places):
    view = places.where(col("score") > 1)
    assert (view.latest() is view, view.n_indexed) == (True, 0)
    unopened = pickle.loads(pickle.dumps(view))
    assert unopened.latest() is unopened
    kdstore.update(places, append=[[0, 0]], columns={"score": [2], "kind": ["new"]})
    assert (view.is_stale(), view.n_indexed, view.latest().n_indexed) == (True, 0, 1)
    for misuse in (
        lambda: kdstore.update(view, delete=[0]),
        view.where(places.columns["score"] > 0).latest,
    ):
        with pytest.raises(ValueError, match="view"):
            misuse()


def test_closing_unmaps_the_file_at_once(rng, path):
    tree = kdstore.build(rng.random((5000, 2)), path, columns={"a": range(5000)}, key="a")
    gc.disable()
    try:
        with tree.where(col("a") > 5) as view:
            view.match([0, 0], where=col("a") != 9), view.data, view.find(7)
        tree.query_self(where=col("a") == query_col("a") + 1)
        tree.close()
        with open("/proc/self/maps") as maps:
            assert str(path) not in maps.read()
    finally:
        gc.enable()


def test_a_huge_k_takes_room_only_for_what_passes(places):
    where, x = col("score") > 0.99999, np.zeros((100_000, 2))
    lines = len(x) * places.where(where).n_indexed
    assert len(places.match(x, 10**9, where=where, columns=[])["index"]) == lines
