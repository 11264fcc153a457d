"""Queries that are searched together: in packets, jointly, and leaf against leaf."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import SHAPES, assert_same, distances, effort, nearest, ranks
from trees import by_row

from kdstore import KDTree

# What a filter in floats or bytes could get wrong.
DISTORTIONS = {
    "none": lambda rng, x: x,
    "offset": lambda rng, x: x + 4e9,
    "huge": lambda rng, x: x * 1e90,
    "tiny": lambda rng, x: x * 1e-90,
    "uneven axes": lambda rng, x: x * np.geomspace(1, 1e-3, x.shape[1]),
    "nearly tied": lambda rng, x: (x * 9).round() + rng.integers(-2, 3, x.shape) * 2.0**-40,
    "tied": lambda rng, x: (x * 9).round(),
    "outliers": lambda rng, x: x * np.where(rng.random((len(x), 1)) < 0.002, 1e12, 1),
}


def distorted(rng, name, n, count, m):
    """n points and `count` queries, of which a few lie outside them."""
    both = rng.random((n + count, m))
    both[-count // 20 :] *= rng.choice([-3, 1.5], m)
    return np.split(DISTORTIONS[name](rng, both), [n])


@pytest.mark.parametrize("distortion", DISTORTIONS)
@pytest.mark.parametrize("m", [2, 3])
def test_a_dense_batch_equals_brute_force(rng, distortion, m):
    data, queries = distorted(rng, distortion, 1000, 700, m)
    queries[:300] = data[:300]
    tree, table = KDTree(data), distances(data, queries)
    for bound in (np.inf, 0, np.quantile(table, 0.01, method="lower")):
        expected = nearest(table, 129, bound)
        for k in (1, 2, 11, 12, 24, 64, 128, 129):
            found = tree.query(queries, ranks(k), distance_upper_bound=bound)
            assert_same(found, [x[:, :k] for x in expected])
    assert effort(tree).queries_in_packets > 0


@pytest.mark.parametrize("k", [32, 128])
@pytest.mark.parametrize("far", [1e21, 3.4e38, 1e140])
def test_a_dense_batch_finds_neighbours_too_far_for_a_float(rng, far, k):
    data = np.vstack([rng.random((30, 3)) * 100, np.full((90, 3), far)])
    queries = rng.random((400, 3)) * 100
    assert_same(KDTree(data).query(queries, k), nearest(distances(data, queries), k))


@pytest.mark.parametrize(("dtype", "leafsize"), [("f8", None), ("f4", 5), ("f8", 150)])
@pytest.mark.threaded
def test_packets_serve_every_kind_of_tree_and_its_views(make, rng, dtype, leafsize):
    data = rng.random((1200, 2)).astype(dtype)
    whole, table = make(data, leafsize), distances(data, data)
    for kept in (np.ones(len(data), bool), rng.random(len(data)) < 0.8):
        tree, table[:, ~kept] = whole.where(kept), np.nan
        assert_same(tree.query(data, 9, workers=2), nearest(table, 9))
        others = np.where(np.eye(len(data), dtype=bool) | ~kept[:, None], np.nan, table)
        *found, points = tree.query_self(20, return_points=True)
        assert_same(found, nearest(others, 20))
        assert_array_equal(points[kept], data[found[1][kept]])
        assert effort(tree).queries_in_packets > 0


@pytest.mark.parametrize(("n", "spread"), [(20, 1), (3000, 1), (3000, 1e-6)])
@pytest.mark.parametrize("bound", [np.inf, 3e5])
def test_a_dense_batch_on_a_sphere_gets_what_each_point_gets_alone(rng, n, spread, bound):
    data, queries = (rng.uniform([-90, -180], [90, 180], (x, 2)) * spread for x in (n, 1000))
    tree, limit = KDTree(data, coords="latlon"), {"distance_upper_bound": bound * spread}
    alone = zip(*(tree.query(query, 25, **limit) for query in queries), strict=True)
    assert_same(tree.query(queries, 25, **limit), list(alone))


@pytest.mark.parametrize("k", [10, 63])
def test_most_of_a_self_join_goes_in_packets_and_little_of_a_sparse_batch(rng, k):
    data = rng.random((50_000, 3))
    tree = KDTree(data)
    tree.query(rng.random((150, 3)), k)
    assert effort(tree).queries_in_packets < 15
    found = tree.query_self(k)
    assert effort(tree).queries_in_packets > 0.9 * tree.n
    expected = nearest(distances(data, data[:40]), k + 1)
    assert_same([x[:40] for x in found], [x[:, 1:] for x in expected])


@pytest.mark.parametrize("distortion", DISTORTIONS)
@pytest.mark.parametrize(("m", "dtype"), [(13, "f8"), (32, "f4"), (70, "f8")])
def test_quantizing_drops_no_neighbour(rng, distortion, m, dtype):
    data, queries = distorted(rng, distortion, 4000, 100, m)
    data = data.astype(dtype if distortion not in ("huge", "tiny", "offset") else "f8")
    tree, table = KDTree(data), distances(data, queries)
    for k, bound in ((1, np.inf), (10, np.inf), (10, np.quantile(table, 0.002, method="lower"))):
        found = tree.query(queries, ranks(k), distance_upper_bound=bound)
        assert_same(found, nearest(table, k, bound))
    assert effort(tree).joint_queries > 0 or (m, distortion) == (13, "uneven axes")


def test_quantizing_keeps_points_whose_rounding_all_goes_one_way(rng):
    # The first two make the grid's step 1, so that points and queries are rounded far apart.
    data = 10.501 + rng.random((2000, 40)) * 0.002
    data[:2] = [[-53], [53]]
    queries = 10.499 - rng.random((100, 40)) * 0.002
    tree = KDTree(data)
    assert_same(tree.query(queries, 3), nearest(distances(data, queries), 3))
    assert effort(tree).joint_queries > 0


def test_hidden_points_outside_a_views_boxes_do_not_upset_quantizing(make, rng):
    data, queries = rng.random((4000, 30)), rng.random((100, 30))
    kept = rng.random(len(data)) < 0.7
    data[~kept] *= 1e6
    table = np.where(kept, distances(data, queries), np.nan)
    view = make(data).where(kept)
    assert_same(view.query(queries, 5), nearest(table, 5))
    assert effort(view).joint_queries > 0


@pytest.mark.parametrize(
    ("shape", "dtype", "p", "boxsize", "leafsize"),
    [
        ("uniform", "float64", 2, None, None),
        ("lattice", "float32", 2, None, 500),
        ("half equal", "float64", 1, None, 20),
        ("uniform", "float32", 2, 1, None),
    ],
)
@pytest.mark.threaded
def test_queries_that_cross_the_tree_together_get_their_own_answers(
    make, rng, shape, dtype, p, boxsize, leafsize
):
    # Over 2 MB of points, in too many dimensions to prune.
    data = SHAPES[shape](rng, 15_000, 37).astype(dtype)
    queries = SHAPES["uniform" if shape == "half equal" else shape](rng, 30, 37)
    tree, table = make(data, leafsize, boxsize=boxsize), distances(data, queries, p, boxsize)
    mask = rng.random(len(data)) < 0.3
    table[:, mask] = np.nan
    expected = nearest(table, 40)
    for k, repeats, workers in ((1, 9, 1), (10, 1, 1), (40, 2, 3)):
        before = effort(tree).joint_queries
        found = tree.query(
            np.tile(queries, (repeats, 1)), ranks(k), 0, p, np.inf, workers, mask=mask
        )
        assert_same(found, [np.tile(x[:, :k], (repeats, 1)) for x in expected])
        # Each thread first tries a few alone, and their shares are a matter of timing.
        assert effort(tree).joint_queries - before > (workers == 1) * len(queries) * repeats / 2


@pytest.mark.threaded
def test_stored_points_cross_the_tree_together_too(make, rng):
    data, rows = rng.random((1100, 250)), rng.integers(1100, size=40)
    table = distances(data, data[rows])
    table[np.arange(len(rows)), rows] = np.nan
    tree = make(data)
    assert_same([x[rows] for x in tree.query_self(3, workers=2)], nearest(table, 3))
    assert effort(tree).joint_queries > len(data) / 2


def test_queries_that_prune_well_are_searched_alone(rng):
    data = np.hstack([rng.random((40_000, 2)), np.zeros((40_000, 10))])
    tree = KDTree(data)
    assert_array_equal(tree.query(data[:500])[1], np.arange(500))
    assert effort(tree).joint_queries == 0


@pytest.mark.parametrize("scale", [1e25, 1e-30])
def test_an_approximate_answer_does_not_depend_on_the_query_before(rng, scale):
    data = rng.random((3000, 4)) * scale
    tree, queries = KDTree(data, leafsize=1), data[:200].copy()
    queries[::2] += 0.01 * scale
    alone = [tree.query(query, 10, eps=1)[1] for query in queries]
    assert_array_equal(tree.query(queries, 10, eps=1)[1], alone)


def test_an_approximate_answer_does_not_depend_on_its_batch(rng):
    tree, queries = KDTree(rng.random((20_000, 16))), rng.random((60, 16))
    alone = np.vstack([tree.query(query[np.newaxis], 30, eps=0.7)[1] for query in queries])
    assert_array_equal(tree.query(queries, 30, eps=0.7)[1], alone)


@pytest.mark.parametrize("shape", ["uniform", "lattice", "clusters"])
@pytest.mark.parametrize(("m", "boxsize"), [(2, None), (2, [1, 0]), (3, None), (3, 1)])
@pytest.mark.threaded
def test_pairs_found_leaf_against_leaf_equal_brute_force(make, rng, shape, m, boxsize):
    # More points than one leaf's list may hold, so that the largest radius overflows it.
    data = SHAPES[shape](rng, 1100, m).astype(rng.choice(["f4", "f8"]))
    tree, other = (make(x, boxsize=boxsize) for x in (data, data[::-3]))
    table, hidden = distances(data, data, 2, boxsize), rng.random(len(data)) < 0.2
    for r in (*np.quantile(table, [0.003, 0.05], method="lower"), 0.7):
        inside = table <= r
        pairs = tree.query_pairs(r, output_type="ndarray", workers=2)
        assert_array_equal(by_row(pairs), np.argwhere(np.triu(inside, 1)))
        pairs = tree.query_pairs(r, output_type="ndarray", mask=hidden)
        assert_array_equal(
            by_row(pairs), np.argwhere(np.triu(inside, 1) & ~hidden & ~hidden[:, None])
        )
        found = tree.sparse_distance_matrix(other, r, output_type="ndarray")
        assert len(found) == inside[:, ::-3].sum()
        assert_array_equal(found["v"], table[:, ::-3][found["i"], found["j"]])
