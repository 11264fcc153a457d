"""Programs written for scipy get what they expect."""

import heapq

import numpy as np
import pytest
import scipy.spatial
from numpy.testing import assert_allclose, assert_array_equal
from oracle import SHAPES, distances, random_case

from kdstore import KDTree


def assert_alike(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    elif isinstance(ours, np.ndarray | np.generic | float) and np.asarray(ours).dtype != object:
        assert (np.shape(ours), np.asarray(ours).dtype) == (
            np.shape(theirs),
            np.asarray(theirs).dtype,
        )
        assert_allclose(ours, theirs, rtol=1e-12)
    elif isinstance(ours, np.ndarray):
        assert (ours.shape, ours.tolist()) == (theirs.shape, theirs.tolist())
    else:
        assert ours == theirs


@pytest.mark.parametrize("p", [1, 2, 3.5, np.inf])
@pytest.mark.parametrize("boxsize", [None, 1, [1, 0, 2]])
def test_every_method_returns_what_scipy_does(make, rng, p, boxsize):
    data, more, weights = rng.random((300, 3)), rng.random((170, 3)), rng.random(300)
    radii = [0.3, 0.05, 0.3, 0.9]

    def answers(make):
        tree, other = make(data, 10, boxsize=boxsize), make(more, boxsize=boxsize)
        for x in (more[0], more[:1], more[:12].reshape(3, 4, 3), more[:0]):
            for k in (1, 3, [1], [4, 2], 400):
                yield tree.query(x, k, 0, p, 0.4, -1)
            yield tree.query_ball_point(x, 0.2, p, 0, 1, True)
            yield tree.query_ball_point(x, 0.2, p, return_length=True)
        yield tree.query_ball_point(more, weights[:170] / 3, p)
        yield [sorted(rows) for rows in tree.query_ball_tree(other, 0.2, p)]
        yield tree.query_pairs(0.1, p)
        yield np.unique(tree.query_pairs(0.1, p, 0, "ndarray"), axis=0)
        for r in (0.2, radii, np.linspace(0, 1, 50)):
            for both in (None, (weights, None), (None, weights[:170]), (weights, weights[:170])):
                yield tree.count_neighbors(other, r, p, both)
        yield tree.count_neighbors(tree, sorted(radii), p, weights, False)
        yield tree.count_neighbors(other, sorted(radii), p, cumulative=False)
        for kind in ("dok_matrix", "coo_matrix"):
            matrix = tree.sparse_distance_matrix(other, 0.2, p, kind)
            yield type(matrix), matrix.toarray()
        yield sorted(tree.sparse_distance_matrix(other, 0.2, p, "dict"))
        entries = np.sort(tree.sparse_distance_matrix(other, 0.2, p, "ndarray"))
        yield entries.dtype.names, entries["i"], entries["j"], entries["v"]
        yield tree.n, tree.m, tree.leafsize, tree.mins, tree.maxes, tree.data, tree.boxsize

    for ours, theirs in zip(answers(make), answers(scipy.spatial.KDTree), strict=True):
        assert_alike(ours, theirs)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.threaded
def test_pair_queries_equal_brute_force(make, rng, shape):
    for _ in range(3):
        data, others, options = random_case(rng, shape, most=300)
        p, boxsize = rng.choice([1, 2, 2, np.inf]), [None, None, 1][rng.integers(3)]
        data[rng.random(len(data)) < 0.05] = np.nan
        tree = make(data, boxsize=boxsize, invalid="skip", **options)
        other, workers = make(others, 3, boxsize=boxsize), options["workers"]
        table, own = distances(others, data, p, boxsize), distances(data, data, p, boxsize)
        radii = rng.choice([0, *table[np.isfinite(table)]], rng.choice([1, 3, 40]))
        within = table[..., None] <= radii
        assert_array_equal(
            tree.count_neighbors(other, radii, p, workers=workers), within.sum(axis=(0, 1))
        )
        weights = (rng.integers(9, size=len(data)), rng.integers(9, size=len(others)))
        assert_array_equal(
            tree.count_neighbors(other, radii, p, weights), np.einsum("i,j,ijr", *weights, within)
        )
        assert tree.query_ball_tree(other, radii[0], p) == [
            np.flatnonzero(line).tolist() for line in within[..., 0]
        ]
        mask = rng.random(len(data)) < 0.2
        close = np.triu(own <= radii[0], 1)
        assert tree.query_pairs(radii[0], p, workers=workers) == set(map(tuple, np.argwhere(close)))
        assert tree.query_pairs(radii[0], p, mask=mask) == set(
            map(tuple, np.argwhere(close & ~mask & ~mask[:, None]))
        )


@pytest.mark.threaded
def test_weighted_counts_do_not_depend_on_the_worker_count(make, rng):
    tree, weights = make(rng.random((5000, 2))), rng.random(5000)
    assert (
        len({tree.count_neighbors(tree, 0.1, weights=weights, workers=w) for w in (1, 2, 5)}) == 1
    )


def test_a_pair_at_zero_distance_is_kept(make):
    tree = make([[2, 2], [2, 2], [9, 9]])
    assert tree.query_pairs(1) == {(0, 1)}
    for kind in ("dict", "dok_matrix"):
        assert set(tree.sparse_distance_matrix(tree, 1, output_type=kind).keys()) == {
            (0, 0),
            (0, 1),
            (1, 0),
            (1, 1),
            (2, 2),
        }
    assert tree.sparse_distance_matrix(tree, 1, output_type="coo_matrix").nnz == 5


def test_nodes_have_scipys_names(rng):
    tree = KDTree(rng.random((100, 2)), 10, True, False, True, None)
    heap, rows, nodes = [(0, tree.tree)], [], 0
    while heap:
        node = heapq.heappop(heap)[1]
        nodes += 1
        if isinstance(node, KDTree.leafnode):
            assert len(node.idx) == node.children <= 10
            rows += node.idx.tolist()
        else:
            assert isinstance(node, KDTree.innernode)
            assert node.children == node.less.children + node.greater.children
            heapq.heappush(heap, (0, node.less))
            heapq.heappush(heap, (0, node.greater))
    assert (sorted(rows), nodes) == (list(range(100)), tree.size)
    assert sorted(tree.indices) == sorted(rows)


@pytest.mark.parametrize(
    "call",
    [
        lambda make, tree: make([1, 2, 3]),
        lambda make, tree: make([[1j, 0]]),
        lambda make, tree: make([[np.nan, 0]]),
        lambda make, tree: make([[0, 0]], leafsize=0),
        lambda make, tree: tree.query([0, 0, 0]),
        lambda make, tree: tree.query([0, 1j]),
        lambda make, tree: tree.query([0, np.inf]),
        lambda make, tree: tree.query([0, 0], k=None),
        lambda make, tree: tree.query([0, 0], p=0.5),
        lambda make, tree: tree.query([0, 0], workers=0),
        lambda make, tree: tree.query_ball_point([[0, 0]] * 3, [1, 2]),
        lambda make, tree: tree.query_ball_tree(make([[0]]), 1),
        lambda make, tree: tree.query_pairs(1, output_type="list"),
        lambda make, tree: tree.count_neighbors(tree, [[1]]),
        lambda make, tree: tree.count_neighbors(tree, [2, 1], cumulative=False),
        lambda make, tree: tree.count_neighbors(tree, 1, weights=[1]),
        lambda make, tree: tree.count_neighbors(make(np.eye(2)), 1, weights=[1, 1]),
        lambda make, tree: tree.sparse_distance_matrix(tree, 1, output_type="csr"),
    ],
)
def test_errors_have_scipys_types(call):
    with pytest.raises((ValueError, TypeError)) as theirs:
        call(scipy.spatial.KDTree, scipy.spatial.KDTree(np.eye(2)))
    with pytest.raises(theirs.type):
        call(KDTree, KDTree(np.eye(2)))
