import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import SHAPES, assert_hits, distances, effort, nearest, random_case, wrap

from kdstore import KDTree


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("p", [2, 1, np.inf])
@pytest.mark.threaded
def test_radius_queries_equal_brute_force(make, rng, shape, p):
    for _ in range(3):
        data, queries, options = random_case(rng, shape, most=400)
        boxsize = rng.choice([0, 0.7, 1], data.shape[1]) if rng.random() < 0.3 else None
        tree = make(data, boxsize=boxsize, **options)
        table = distances(data, queries, p, boxsize)
        # Radii that are distances put points exactly on the boundary.
        radii = table[:, rng.integers(len(data))] if len(data) else np.ones(len(queries))
        radii = [radii, np.nextafter(radii, 0), radii[0], 0, np.inf][rng.integers(5)]
        mask = rng.random(len(data)) < 0.5 if rng.random() < 0.4 else None
        inside = (table <= np.reshape(radii, (-1, 1))) & (True if mask is None else ~mask)
        shared = {"p": p, "mask": mask, "workers": options["workers"]}
        assert_hits(tree.query_radius(queries, radii, sort=True, **shared), inside, table)
        assert_array_equal(tree.count_radius(queries, radii, **shared), inside.sum(axis=1))
        hits = tree.query_radius(queries, radii, return_points=True, **shared)
        assert_array_equal(hits.points, wrap(data, boxsize)[hits.indices])
        assert [sorted(rows) for rows in hits] == tree.query_ball_point(
            queries, radii, **shared
        ).tolist()
        assert_array_equal(hits.distances, table[np.nonzero(inside)[0], hits.indices])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.threaded
def test_box_queries_equal_brute_force(make, rng, shape):
    for _ in range(4):
        data, queries, options = random_case(rng, shape)
        periodic = rng.random(data.shape[1]) < 0.3
        tree = make(data, boxsize=periodic * 1.0, **options)
        a, b = queries, rng.permutation(queries)
        lo, hi = np.where(periodic, a, np.minimum(a, b)), np.where(periodic, b, np.maximum(a, b))
        lo[::7, 0], hi[::5, -1] = -np.inf, np.inf
        with np.errstate(invalid="ignore"):
            points, low, high = (
                wrap(data, periodic),
                *(wrap(x, periodic)[:, None] for x in (lo, hi)),
            )
        between = np.where(
            low <= high, (low <= points) & (points <= high), (low <= points) | (points <= high)
        )
        mask = rng.random(len(data)) < 0.2 * rng.integers(2)
        inside = (between | (periodic & (hi - lo >= 1))[:, None]).all(axis=2) & ~mask
        shared = {"mask": mask if mask.any() else None, "workers": options["workers"]}
        assert_hits(tree.query_box(lo, hi, sort=True, **shared), inside)
        for sort in (False, True):
            hits = tree.query_box(lo, hi, sort=sort, return_points=True, **shared)
            assert_array_equal(hits.points, points[hits.indices])
        assert_hits(hits, inside)
        assert_array_equal(tree.count_box(lo, hi, **shared), inside.sum(axis=1))


def test_pieces_are_bounded_and_add_up_to_the_whole(make, rng):
    data = rng.random((500, 2))
    radii = rng.random(500) ** 4
    table, covered = distances(data, data), []
    for piece, hits in make(data).iter_radius(data, radii, sort=True, max_hits=300):
        assert len(hits.indices) <= 300 or len(hits) == 1
        assert_hits(hits, table[piece] <= radii[piece, None], table[piece])
        covered += range(500)[piece]
    assert covered == list(range(500))


def test_a_point_is_within_its_reported_distance(make):
    tree, r = make([[1, 1, 1]]), np.sqrt(3)
    assert r * r < 3
    assert (
        tree.query_radius([0, 0, 0], r).indices.tolist()
        == tree.query_ball_point([0, 0, 0], r)
        == [0]
    )
    assert tree.count_neighbors(make([[0, 0, 0]]), [np.nextafter(r, 0), r]).tolist() == [0, 1]
    assert tree.query([0, 0, 0], distance_upper_bound=r) == (np.inf, 1)


def test_large_p_does_not_overflow_and_the_sets_grow(make, rng):
    data = rng.integers(0, 5000, (3000, 2))
    queries = data[:100] + rng.integers(-30, 30, (100, 2))
    tree, before = make(data), [set()] * 100
    for p in (1, 1.5, 2, 3, 20, 200, 1e9, np.inf):
        table = distances(data, queries, p)
        found = [set(rows) for rows in tree.query_ball_point(queries, 40, p)]
        assert found == [set(np.flatnonzero(line <= 40)) for line in table]
        assert all(old <= new for old, new in zip(before, found, strict=True))
        assert_allclose(tree.query(queries, 20, p=p)[0], nearest(table, 20)[0], rtol=1e-14)
        before = found


@pytest.mark.parametrize("shape", SHAPES)
def test_any_p_agrees_with_its_own_reported_distances(make, rng, shape):
    data, queries = SHAPES[shape](rng, 300, 3), SHAPES["lattice"](rng, 40, 3)
    tree = make(data, leafsize=4, boxsize=[0, 1, 0])
    table = make(queries, boxsize=[0, 1, 0]).sparse_distance_matrix(tree, np.inf, 2.5).toarray()
    assert_allclose(table, distances(data, queries, 2.5, [0, 1, 0]), rtol=1e-14)
    assert_array_equal(tree.query(queries, 7, p=2.5)[1], nearest(table, 7)[1])
    assert_array_equal(
        tree.count_radius(queries, table[:, 0], p=2.5), (table <= table[:, :1]).sum(axis=1)
    )


def test_periodic_edges_wrap_and_no_point_comes_twice(make):
    tree = make([[0], [1], [-1e-20], [0.98]], boxsize=1)
    found, rows = tree.query([0.01], 4)
    assert_allclose(found, [0.01, 0.01, 0.01, 0.03])
    assert rows.tolist() == tree.query_ball_point([0.01], 0.9) == [0, 1, 2, 3]


def test_wrapping_does_not_round_float32():
    data = np.array([[-0.001], [0.5]], np.float32)
    assert KDTree(data, boxsize=1).query([0])[0] == pytest.approx(float(-data[0, 0]), rel=1e-12)
    assert KDTree(np.abs(data), boxsize=1).dtype == np.float32


def test_too_many_hits_are_counted_and_iterated_but_not_listed(make, rng, monkeypatch):
    monkeypatch.setattr("kdstore.support.resources.available_memory", lambda: 16 * 10**9)
    data = rng.random((50_000, 3))
    tree = make(data)
    assert tree.count_radius(data, 2).sum() == tree.count_neighbors(tree, 2) == 50_000**2
    piece, hits = next(tree.iter_radius(data, 2))
    assert len(hits.indices) == 50_000 * piece.stop <= 2**20
    for listing in (
        lambda: tree.query_radius(data, 2),
        lambda: tree.query_ball_point(data, 2),
        lambda: tree.query_ball_tree(tree, 2),
        lambda: tree.query_pairs(2, output_type="ndarray"),
        lambda: tree.sparse_distance_matrix(tree, 2),
        lambda: tree.query_box(data - 2, data + 2),
    ):
        with pytest.raises(MemoryError, match="iter_radius"):
            listing()


def test_the_memory_check_counts_the_threads_that_have_work(rng, monkeypatch):
    monkeypatch.setattr("kdstore.support.resources.available_memory", lambda: 200 * 10**6)
    tree = KDTree(rng.random((10**6, 1)))
    assert len(tree.query_radius([0.5], 1, sort=True, workers=64).indices) == tree.n
    assert len(tree.query_radius([[0.5]] * 3, 1, sort=True).indices) == 3 * tree.n
    with pytest.raises(MemoryError):
        tree.query_radius([[0.5]] * 3, 1, sort=True, workers=64)


def test_counts_pass_32_bits(make):
    tree = make(np.zeros((70_000, 1)))
    assert tree.count_neighbors(tree, 0) == 70_000**2 > 2**32


def test_no_queries_give_no_hits(make):
    tree, none = make(np.eye(3)), np.empty((0, 3))
    for hits in (tree.query_radius(none, 1), tree.query_box(none, none)):
        assert (len(hits), hits.offsets.tolist(), hits.indices.dtype) == (0, [0], np.intp)
    assert list(tree.iter_radius(none, 1)) == []
    assert tree.query_pairs(0.1, output_type="ndarray").shape == (0, 2)


PRUNING = {
    "query_radius": lambda tree, x: tree.query_radius(x, 0.02),
    "count_radius": lambda tree, x: tree.count_radius(x, 0.02),
    "query_ball_point": lambda tree, x: tree.query_ball_point(x, 0.02),
    "query_box": lambda tree, x: tree.query_box(x, x + 0.02),
    "count_box": lambda tree, x: tree.count_box(x, x + 0.02),
}


@pytest.mark.parametrize("call", PRUNING)
@pytest.mark.parametrize("boxsize", [None, 1])
def test_a_small_region_scans_only_the_leaves_round_it(rng, call, boxsize):
    tree = KDTree(rng.random((200_000, 3)), boxsize=boxsize)
    PRUNING[call](tree, rng.random((100, 3)))
    assert 50 <= effort(tree).leaves_scanned <= 100 * 15  # of 8,192


def test_counting_a_large_region_scans_only_the_leaves_on_its_edge(rng):
    tree = KDTree(rng.random((200_000, 2)))
    assert tree.count_box([0.1, 0.1], [0.9, 0.9]) > 120_000
    assert tree.count_radius([0.5, 0.5], 0.45) > 120_000
    assert 0 < effort(tree).leaves_scanned <= 2 * 500  # of 8,192


PAIRING = {
    "query_pairs": lambda tree: tree.query_pairs(0.002, output_type="ndarray"),
    "query_ball_tree": lambda tree: tree.query_ball_tree(tree, 0.002),
    "sparse_distance_matrix": lambda tree: tree.sparse_distance_matrix(tree, 0.002, 2, "ndarray"),
    "count_neighbors": lambda tree: tree.count_neighbors(tree, 0.002),
}


@pytest.mark.parametrize("call", PAIRING)
@pytest.mark.parametrize("m", [2, 4])
def test_pairs_scan_only_neighbouring_leaves(rng, call, m):
    tree = KDTree(rng.random((50_000, m)))
    PAIRING[call](tree)
    assert 0 < effort(tree).leaves_scanned <= 4 * tree.n  # of 2,048 leaves for each point
