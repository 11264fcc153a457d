import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import (
    SHAPES,
    assert_same,
    distances,
    effort,
    memory_growth,
    nearest,
    random_case,
    ranks,
    run_python,
)

import kdstore
from kdstore import KDTree


@pytest.mark.parametrize("split", ["variance", "cycle"])
@pytest.mark.parametrize("leafsize", [1, None])
@pytest.mark.parametrize(
    ("points", "query", "answer"),
    [
        ([(2, 3), (5, 4), (9, 6), (4, 7), (8, 1), (7, 2)], (7.1, 2.1), (7, 2)),
        ([(2, 3), (5, 4), (9, 6), (8, 7), (7, 2)], (2.1, 3.1), (2, 3)),
    ],
)
def test_textbook_answers(path, points, query, answer, split, leafsize):
    kdstore.build(points, path, split=split, leafsize=leafsize)
    distance, row, point = kdstore.open(path).query(query, return_points=True)
    assert (round(distance, 4), points[row], tuple(point)) == (0.1414, answer, answer)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("p", [2, 1, np.inf])
@pytest.mark.threaded
def test_answers_are_the_same_bits_as_brute_force(make, rng, shape, p):
    for _ in range(5 if p == 2 else 2):
        data, queries, options = random_case(rng, shape)
        boxsize = rng.choice([0, 0.7, 1], data.shape[1]) if rng.random() < 0.3 else None
        tree = make(data, boxsize=boxsize, **options)
        table = distances(data, queries, p, boxsize)
        mask = rng.random(len(data)) < 0.7 if rng.random() < 0.3 else None
        bound = rng.choice(table.ravel()) if table.size and rng.random() < 0.3 else np.inf
        if mask is not None:
            table[:, mask] = np.nan
        expected = nearest(table, 200, bound)
        for k in (1, 2, 10, 16, 17, 40, 200):
            found = tree.query(queries, k, 0, p, bound, options["workers"], mask=mask)
            assert_same([x.reshape(-1, k) for x in found], [x[:, :k] for x in expected])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.threaded
def test_query_self_leaves_out_only_the_row_itself(make, rng, shape):
    for _ in range(3):
        data, _, options = random_case(rng, shape, most=400)
        data[rng.random(len(data)) < 0.1] = np.nan
        tree = make(data, invalid="skip", **options)
        table = distances(data, data)
        np.fill_diagonal(table, np.nan)
        for k in (1, 15, 30):
            *found, points = tree.query_self(ranks(k), workers=2, return_points=True)
            assert_same(found, nearest(table, k))
            assert_array_equal(points, np.vstack([data, np.full(tree.m, np.nan)])[found[1]])


@pytest.mark.parametrize("shape", ["uniform", "lattice", "near ties", "clusters"])
def test_every_k_gives_a_prefix_of_one_order(rng, shape):
    data, queries = SHAPES[shape](rng, 2000, 4), SHAPES[shape](rng, 12, 4)
    tree, expected = KDTree(data), nearest(distances(data, queries), 260)
    for k in range(1, 261):
        assert_same(tree.query(queries, ranks(k)), [x[:, :k] for x in expected])


@pytest.mark.parametrize("p", [2, 1, np.inf])
def test_neighbours_at_every_magnitude_come_in_order(rng, p):
    data = rng.normal(size=(900, 2)) * 10.0 ** rng.integers(-120, 120, (900, 1))
    queries = np.vstack([[0, 0], data[:20]])
    for k in (2, 15, 16, 100, 255, 256):
        found = KDTree(data).query(queries, k, p=p)
        assert_same(found, nearest(distances(data, queries, p), k))


@pytest.mark.parametrize("k", [1, 5, 50])
@pytest.mark.parametrize("p", [1, 2, 3])
@pytest.mark.parametrize("eps", [0.5, 1e300, np.inf])
def test_eps_bounds_every_distance_and_loses_no_neighbour(make, rng, k, p, eps):
    data, queries = rng.random((2000, 4)), rng.random((300, 4))
    table = distances(data, queries, p)
    found, rows = make(data, leafsize=4).query(queries, ranks(k), eps, p)
    assert (found <= nearest(table, k)[0] * (1 + eps)).all()
    assert_allclose(found, np.take_along_axis(table, rows, axis=1), rtol=1e-14)


@pytest.mark.parametrize("k", [1, 10])
def test_eps_saves_work(rng, k):
    data, queries = rng.random((100_000, 6)), rng.random((100, 6))
    exact, approximate = KDTree(data), KDTree(data)
    exact.query(queries, k)
    approximate.query(queries, k, eps=2)
    assert 0 < effort(approximate).leaves_scanned < effort(exact).leaves_scanned / 2


def test_ties_on_a_grid_go_by_row_and_k_is_a_prefix_of_k_plus_one(make, rng):
    grid = rng.permutation(np.indices((30, 30)).reshape(2, -1).T)
    expected = nearest(distances(grid, grid + 0.5), 4)
    for k in (1, 2, 3, 4):
        assert_same(make(grid).query(grid + 0.5, ranks(k)), [x[:, :k] for x in expected])


@pytest.mark.parametrize("leafsize", [1, None])
@pytest.mark.parametrize("k", [1, 2, 20])
def test_different_squares_with_one_root_tie(make, leafsize, k):
    found, rows = make([[1, 2**-26], [1, 0]], leafsize).query([0, 0], ranks(k))
    assert (found[0], rows[0]) == (1.0, 0)


@pytest.mark.parametrize("p", [2, 1, 3, np.inf])
@pytest.mark.parametrize("k", [1, 10, 100])
def test_a_million_equal_points_give_the_lowest_rows(rng, k, p):
    queries = np.vstack([np.zeros((150, 3)), rng.normal(size=(150, 3))])
    tree = KDTree(np.zeros((10**6, 3)))
    assert (tree.query(queries, ranks(k), p=p)[1] == np.arange(k)).all()
    assert len(queries) <= effort(tree).leaves_scanned <= 10 * len(queries)  # of 32,768


def test_points_of_zeros_and_ones_are_pruned(rng):
    data, queries = rng.integers(0, 2, (100_000, 10)), rng.integers(0, 2, (40, 10))
    tree = KDTree(data)
    alone = zip(*(tree.query(query, 10) for query in queries), strict=True)
    assert_same(list(alone), nearest(distances(data, queries), 10))
    assert effort(tree).leaves_scanned <= 15 * len(queries)  # of 4,096


def test_ordered_data_builds_as_shuffled_data_does(rng):
    grid = np.indices((1000, 1000)).reshape(2, -1).T
    line = np.arange(10**6)[:, None] * [1, 2]
    for data in (grid, grid[::-1], rng.permutation(grid), line):
        rows = rng.integers(10**6, size=300)
        tree = KDTree(data)
        assert_array_equal(tree.query(data[rows] + 0.1)[1], rows)
        assert effort(tree).leaves_scanned <= 1.5 * len(rows)  # of 32,768
        tree.query(data[rows] + 0.1, 20)
        assert effort(tree).leaves_scanned <= 5.5 * len(rows)  # thin leaves would take 7 or more


def test_k_equal_to_a_large_n_gives_every_row_once(rng):
    data = rng.integers(0, 2, (600_000, 3))
    assert_same(
        KDTree(data).query([[0.2, 0.3, 1]], len(data)),
        nearest(distances(data, [[0.2, 0.3, 1]]), len(data)),
    )


def test_one_far_rank_is_the_last_of_all_up_to_it(make, rng):
    data, queries = rng.random((20_000, 2)), rng.random((5, 2))
    expected = nearest(distances(data, queries), 5000)
    assert_same(make(data).query(queries, [5000]), [x[:, -1:] for x in expected])


@pytest.mark.unsanitized
def test_one_far_rank_takes_memory_for_one_column():
    setup = "tree, queries = kdstore.KDTree(rng.random((20_000, 2))), rng.random((1000, 2))"
    assert memory_growth(setup, "tree.query(queries, [5000])") < 2e6  # every rank would be 80 MB


def test_ranks_may_repeat_and_come_in_any_order(make):
    found = make([[0], [1], [3]]).query([0], [3, 1, 10**30, 3])
    assert_same(found, ([3, 0, np.inf, 3], [2, 0, 3, 2]))


def test_neighbours_past_n_are_missing(make):
    found, rows, points = make(np.eye(3)).query([1, 0, 0], 5, return_points=True)
    assert_same((found, rows), ([0, 2**0.5, 2**0.5, np.inf, np.inf], [0, 1, 2, 3, 3]))
    assert_array_equal(points, np.vstack([np.eye(3), np.full((2, 3), np.nan)]))


def test_nothing_is_valid_and_has_the_right_shape(make):
    empty, tree = make(np.empty((0, 3))), make(np.eye(3))
    assert empty.query([0, 0, 0]) == (np.inf, 0)
    found, rows = tree.query(np.empty((0, 3)), 2)
    assert (found.shape, rows.shape, rows.dtype) == ((0, 2), (0, 2), np.intp)
    assert empty.query_self(2)[1].shape == (0, 2)


def test_queries_are_never_narrowed(make):
    tree = make(np.array([[0, 5e6], [0.3, 5e6 + 0.5]], np.float32))
    assert tree.dtype == np.float32
    assert tree.query([0, 5e6 + 0.26]) == (pytest.approx(0.26), 0)


@pytest.mark.parametrize("scale", [1e200, 1e-200, 1e299, 1e-320, 1e149, 1e-134])
@pytest.mark.parametrize("others", [[], [[1e300, 1e300]]])
def test_distances_neither_overflow_nor_underflow(make, scale, others):
    tree = make([[0, 0], [3 * scale, 4 * scale], *others])
    assert_allclose(tree.query([0, 0], 2)[0], [0, 5 * scale], rtol=1e-15)
    assert tree.count_radius([0, 0], 4.9 * scale) == 1
    assert make([[0, 0]]).query([3 * scale, 4 * scale])[0] == pytest.approx(5 * scale, 1e-15, 0)


def test_one_extreme_query_changes_no_other_answer(make, rng):
    tree, queries = make(rng.random((500, 3))), rng.random((50, 3))
    found = tree.query(np.vstack([queries, [1e-300, 0, 1e200]]), 5)
    assert_same([x[:-1] for x in found], tree.query(queries, 5))


@pytest.mark.threaded
def test_a_batch_larger_than_one_kernel_call_is_answered_whole(make, rng):
    rows = rng.integers(100, size=1_100_000)
    assert_array_equal(
        make(np.arange(100)[:, None]).query(rows[:, None] + 0.25, workers=2)[1], rows
    )


def test_a_result_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match="smaller batches"):
        KDTree(np.eye(3)).query(np.zeros((2**17, 3)), 2**23)


@pytest.mark.unsanitized
def test_a_forked_child_repeats_a_threaded_query():
    code = """
        points = np.random.default_rng(0).random((20_000, 3))
        tree = kdstore.KDTree(points, workers=2)
        before = tree.query(points, 3, workers=2)[1]
        if not (child := os.fork()):
            os._exit(int((tree.query(points, 3, workers=2)[1] != before).any()))
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(code) == "0"


def test_lidar_is_built_here_and_searched_in_another_process(real_data, rng, tmp_path, path):
    points = pytest.importorskip("laspy").read(real_data("lone-star.laz")).xyz
    kdstore.build(points, path)
    queries = points[::25] + rng.normal(size=points[::25].shape) * 0.05
    np.save(tmp_path / "queries.npy", queries)
    code = (
        "np.savez('found', *kdstore.open(sys.argv[1]).query(np.load('queries.npy'), 10, workers=2))"
    )
    run_python(code, path, cwd=tmp_path)
    found = list(np.load(tmp_path / "found.npz").values())
    for i in rng.integers(len(queries), size=20):
        assert_same([x[[i]] for x in found], nearest(distances(points, queries[[i]]), 10))


def test_eps_holds_on_a_sphere(make, rng):
    tree = make(rng.uniform([35, -10], [60, 30], (5000, 2)), coords="latlon")
    queries = rng.uniform([-60, -180], [-35, -150], (3000, 2))
    assert (tree.query(queries, eps=0.01)[0] <= 1.01 * tree.query(queries)[0]).all()


@pytest.mark.parametrize("k", [1, 5, 40])
def test_duplicates_that_only_nearly_tie_are_not_scanned(k):
    data = np.ones((10**6, 1))
    data[-40:] = 1 - 1e-14
    tree = KDTree(data)
    assert (tree.query(np.zeros((300, 1)), ranks(k))[1] == 10**6 - 40 + np.arange(k)).all()
    assert 300 <= effort(tree).leaves_scanned <= 10 * 300  # of 32,768


@pytest.mark.parametrize(
    "options", [{}, {"boxsize": [40, 0]}, {"coords": "latlon"}, {"coords": "radec"}], ids=str
)
def test_one_point_alone_gets_what_it_gets_in_a_batch(make, rng, options):
    tree = make(rng.integers(-50, 50, (900, 2)), **options)
    queries = np.vstack([rng.integers(-60, 60, (20, 2)), [[1e-200, 0]]])
    r = 9e5 if options.get("coords") == "latlon" else 9
    for p in (2,) if "coords" in options else (1, 2, 2.5, np.inf):
        batch, hits = (
            tree.query(queries, 20, 0, p, r),
            tree.query_radius(queries, r, p=p, sort=True),
        )
        for i, query in enumerate(queries):
            own = slice(*hits.offsets[i : i + 2])
            for x in (
                query,
                query.tolist(),
                *((query.astype("f4"), tuple(map(int, query))) * (i < 20)),
            ):
                assert_same(tree.query(x, 20, 0, p, r), [found[i] for found in batch])
                alone = tree.query_radius(x, r, p=p, sort=True)
                assert_same((alone.indices, alone.distances), (hits[i], hits.distances[own]))
                assert tree.query_ball_point(x, r, p) == sorted(hits[i])
                assert tree.count_radius(x, r, p=p) == len(hits[i])
