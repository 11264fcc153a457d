"""An index by URL answers as the same index does from the disk, whatever its cache holds."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from answers import SAMPLES, columns_as_json
from numpy.testing import assert_array_equal
from oracle import assert_same
from trees import KINDS, assert_answers_alike, flat, tree_of

import kdstore
from kdstore import KDTree, col, query_col

pytestmark = pytest.mark.usefixtures("stingy")

GEOMETRIES = {
    "flat": lambda rng, n: (rng.normal(size=(n, 3)).round(3), {}),
    "ties": lambda rng, n: (rng.integers(40, size=(n, 2)).astype(np.float32), {}),
    "periodic": lambda rng, n: (rng.random((n, 2)).round(5) % 1, {"boxsize": [1, 0]}),
    "sky": lambda rng, n: (rng.uniform([0, -90], [360, 90], (n, 2)).round(5), {"coords": "radec"}),
    "many axes": lambda rng, n: (rng.random((n // 4, 9)), {}),
}


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("kind", KINDS[1:])
def test_each_search_from_an_empty_cache(rng, site, cold, kind, geometry):
    data, options = GEOMETRIES[geometry](rng, 60_000)
    tree = tree_of(kind, site / "a", rng, data, leafsize=8, **options)
    x = GEOMETRIES[geometry](rng, 9000)[0]
    r, mask = tree.query(x[:9], [20])[0].mean(), rng.random(tree.n) < 0.02
    p = rng.choice([1, 2, 3, np.inf]) if tree.coords == "cartesian" else 2
    few = KDTree(x[:9], **options)
    for ask in (
        lambda t: t.query(x[0], 3, p=p, return_points=True),
        lambda t: t.query(x[:300] * 0.1, 2, workers=2),
        lambda t: t.query(x[:2100] * 0.1, 1, distance_upper_bound=r),
        lambda t: t.query(x[:2], 3, mask=mask),
        lambda t: flat(t.query_radius(x[:3], [0, r, 2 * r], p=p, sort=True)),
        lambda t: [t.count_radius(x[1], 9 * r)],
        lambda t: flat(
            t.query_box(x[2] * 0.99 - 1e-3 * (x[2] < 0) - abs(x[2]) / 50, x[2], sort=True)
        ),
        lambda t: [list(map(len, few.query_ball_tree(t, r)))],
    ):
        assert_same(ask(cold("a")), ask(tree))


@pytest.mark.parametrize("kind", KINDS[1:])
def test_every_question_of_one_tree(rng, site, cold, kind):
    data, options = GEOMETRIES["sky"](rng, 4000)
    tree = tree_of(kind, site / "a", rng, data, **options)
    assert_answers_alike(rng, cold("a"), tree, KDTree(data[:300], **options), data[:300] * 0.9)


def table(rng, first, count):
    numbers = rng.permutation(count) + first
    return rng.random((count, 2)).round(6), {
        "id": np.char.add("row-", numbers.astype(str)),
        "score": np.ma.masked_array(rng.normal(size=count).round(4), rng.random(count) < 0.1),
        "kind": rng.choice(["inn", "mill", "well"], count, p=[0.9, 0.0995, 0.0005]),
        "street": np.char.add("street number ", (numbers % 3000).astype(str)),
        "vector": rng.random((count, 20), np.float32),
    }


@pytest.mark.parametrize("compress", [True, False])
@pytest.mark.parametrize("folder", [False, True])
def test_each_read_of_values_from_an_empty_cache(rng, site, cold, folder, compress):
    points, columns = table(rng, 0, 50_000)
    tree = kdstore.build(
        points,
        site / "a",
        axes=["x", "y"],
        columns=columns,
        key="id",
        folder=folder,
        compress=compress,
    )
    points, columns = table(rng, 50_000, 3000)
    tree = kdstore.update(tree, append=points, columns=columns, delete=np.arange(0, 50_000, 9))
    x, flags = rng.random((2100, 2)), rng.random(tree.n) < 0.3
    kinds = {"x": x[:3, 0], "y": x[:3, 1], "kind": ["well", "inn", "none"]}
    for ask in (
        lambda t: t.match(x[0], k=3, coordinates=True).to_dicts(),
        lambda t: t.match(x[:2], k=None, radius=0.01, columns=["street"]).to_dicts(),
        lambda t: t.match(x[:2], k=4, where=col("kind") == "well").to_dicts(),
        lambda t: t.match(x[1], k=4, where=(col("score") > 3) | (col("x") < 0.001)).to_dicts(),
        lambda t: t.match(x[1], k=4, where=col("street") == "none").to_dicts(),
        lambda t: t.match(kinds, k=2, where=col("kind") == query_col("kind")).to_dicts(),
        lambda t: t.query(x * 0.1, where=col("score") > 2)[1].tolist(),
        lambda t: t.take([5, 9, 52_000, 31_111]).to_dicts(),
        lambda t: t.find(["row-77", "row-50001", "absent"]).tolist(),
        lambda t: t.find([f"row-{i}" for i in range(999)]).tolist(),
        lambda t: t.aggregate(x[:3], "score", radius=0.02).tolist(),
        lambda t: t.columns["id"][41],
        lambda t: t.columns["street"][:].tolist(),
        lambda t: (t.columns["score"] > 1).tolist(),
        lambda t: t.where(col("kind") == "mill").n_indexed,
        lambda t: t.where(flags).match(x[0], k=2).to_dicts(),
        lambda t: t.cluster(0.002, min_samples=2).tolist(),
        lambda t: t.updated(delete=[1, 2]).match(x[0], k=2).to_dicts(),
        lambda t: (t.mins.tolist(), t.nbytes, t.sizes, t.identity, t.verify()),
    ):
        assert ask(cold("a")) == ask(tree)


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.kds")), ids=lambda x: x.stem)
def test_a_frozen_sample(site, cold, monkeypatch, sample):
    monkeypatch.setattr("kdstore.index.remote.FIRST_BYTES", 100)
    monkeypatch.setattr("kdstore.remote.opening.FIRST_BYTES", 100)
    (shutil.copytree if sample.is_dir() else shutil.copy)(sample, site / "a.kds")
    tree = kdstore.open(sample)
    assert_same(cold("a.kds").query([3, 4], 5), tree.query([3, 4], 5))
    assert columns_as_json(cold("a.kds").columns) == columns_as_json(tree.columns)
    cold("a.kds").verify()


def test_it_can_be_saved_and_built_from(local, cold, tmp_path):
    cold("a.kds").save(tmp_path / "saved.kds")
    assert kdstore.open(tmp_path / "saved.kds").identity == local.identity
    assert_array_equal(kdstore.build(cold("a.kds"), tmp_path / "built.kds").data, local.data)


def test_threads_fill_one_copy(rng, local, cold):
    """Not for the thread sanitizer: checksums, not locks, order a copy's writes and reads."""
    tree, batches = cold("a.kds"), rng.random((24, 5, 2))
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda x: tree.match(x, k=3).to_dicts(), batches))
    assert found == [local.match(x, k=3).to_dicts() for x in batches]
