"""Clusters, aggregates and normals, against brute force and scikit-learn."""

import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_same
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from trees import changed

from kdstore import KDTree, col, query_col

SPACES = [
    ({}, 1, 2), ({}, 2, 2), ({}, 3, 2), ({}, 5, 2), ({}, 3, 1), ({}, 2, np.inf), ({}, 2, 3),
    ({"boxsize": [40, 0]}, 2, 2), ({"coords": "latlon"}, 2, 2), ({"dtype": "float32"}, 3, 2),
]  # fmt: skip


def clumps(rng, n, m):
    """Whole numbers, so that many lie just on the radius or on each other; with some gaps."""
    centres = rng.random((6, m)) * 40
    points = centres[rng.integers(6, size=n)] + rng.normal(0, rng.choice([1, 3, 9], (n, 1)), (n, m))
    points = points.round(rng.choice([0, 1])).astype(np.float32).astype(float).clip(-80, 80)
    points[rng.random(n) < 0.02] = np.nan
    return points


def all_distances(points, p=2, **options):
    """Return the distances that queries report, which are infinite for a row that has no point."""
    tree, n = KDTree(points, invalid="skip", **options), len(points)
    placed = np.flatnonzero(~np.isnan(points[:, 0]))
    found, table = (
        tree.query(tree.data[placed], range(1, len(placed) + 1), p=p),
        np.full((n, n), np.inf),
    )
    table[placed[:, None], found[1]] = found[0]
    return table


def dbscan(distances, radius, min_samples=1, min_size=1):
    near = distances <= radius
    is_core = near.sum(axis=1) >= min_samples
    sets = connected_components(near & is_core & is_core[:, None])[1]
    to_cores = np.where(near & is_core, distances, np.inf)
    sets = np.where(to_cores.min(axis=1) < np.inf, sets[to_cores.argmin(axis=1)], -1)
    labels = np.full(len(sets), -1)
    large = [x for x in dict.fromkeys(sets[is_core]) if (sets == x).sum() >= min_size]
    for number, own in enumerate(large):
        labels[sets == own] = number
    return labels


@pytest.mark.parametrize(("options", "m", "p"), SPACES)
def test_clusters_are_those_of_brute_force(make, rng, options, m, p):
    points = clumps(rng, 900, m)
    tree = make(points, rng.choice([1, 5, 40, 200]), "skip", **options)
    distances = all_distances(points, p, **options)
    for rank in (0, 1, 4, 30, 400):
        radius = np.sort(distances[rng.choice(np.flatnonzero(~np.isnan(points[:, 0])))])[rank]
        for own in ((1, 1), (1, 4), (3, 1), (rng.integers(2, 60), rng.integers(1, 30))):
            found = tree.cluster(radius, min_samples=own[0], min_size=own[1], p=p, workers=2)
            assert_array_equal(found, dbscan(distances, radius, *own))


def test_views_and_deletions_cut_chains(start, rng):
    points, keep = clumps(rng, 1500, 2), rng.random(1500)
    tree = start(points, invalid="skip", columns={"keep": keep})
    for share, own in [
        (0.7, changed(tree, delete=col("keep") >= 0.7)),
        (0.5, tree.where(col("keep") < 0.5)),
        (0.1, tree.where(keep < 0.1)),
    ]:
        distances = all_distances(np.where(keep[:, None] < share, points, np.nan))
        for min_samples in (1, 5):
            assert_array_equal(
                own.cluster(2, min_samples=min_samples), dbscan(distances, 2, min_samples)
            )


@pytest.mark.threaded
def test_many_points_cluster_as_in_scikit_learn(make, rng):
    cluster = pytest.importorskip("sklearn.cluster")
    points = rng.random((30, 3))[rng.integers(30, size=40_000)] + rng.normal(0, 0.02, (40_000, 3))
    expected, tree = cluster.DBSCAN(0.01, min_samples=8).fit(points), make(points)
    labels, cores = tree.cluster(0.01, min_samples=8, workers=2), expected.core_sample_indices_
    assert_array_equal(labels[cores], expected.labels_[cores])
    assert_array_equal(labels < 0, expected.labels_ < 0)
    assert_array_equal(tree.cluster(0.01, min_samples=8), labels)


@pytest.mark.threaded
@pytest.mark.parametrize("min_size", [1, 3, 500, 2**70])
def test_threads_number_clusters_by_their_lowest_rows(rng, min_size):
    points = rng.random((150_000, 2))
    tree = KDTree(points)
    pairs = tree.query_pairs(0.003, output_type="ndarray").T
    graph = coo_array((np.ones(pairs.shape[1]), pairs), (tree.n, tree.n))
    sets = connected_components(graph, directed=False)[1]  # numbered by their lowest rows too
    is_large = np.bincount(sets) >= min(min_size, tree.n + 1)
    expected = np.where(is_large, is_large.cumsum() - 1, -1)[sets]
    assert_array_equal(tree.cluster(0.003, min_size=min_size, workers=3), expected)


def test_the_least_trees_have_labels():
    assert KDTree(np.empty((0, 2))).cluster(1).tolist() == []
    assert KDTree([[np.nan]], invalid="skip").cluster(1, min_samples=2).tolist() == [-1]
    assert KDTree([[0], [1e-300], [1e200]]).cluster(1e-300).tolist() == [0, 0, 1]
    assert KDTree([[0], [1]]).cluster(np.inf, min_samples=10**30).tolist() == [-1, -1]


def expected_total(values, distances, how, power=0):
    values, distances = values[values == values], distances[values == values]
    if not len(values):
        return 0 if how == "sum" else np.nan
    if power:
        return np.average(
            values, weights=distances == 0 if distances[0] == 0 else distances**-power
        )
    total = math.fsum(values)
    return {"sum": total, "mean": total / len(values), "min": min(values), "max": max(values)}[how]


@pytest.mark.parametrize(("options", "m", "p"), SPACES[1::2] + SPACES[8:9])
def test_aggregates_are_exact(start, rng, options, m, p):
    points = clumps(rng, n := 700, m)
    columns = {
        "small": np.ma.MaskedArray(rng.integers(-99, 99, n, "i1"), rng.random(n) < 0.3),
        "huge": rng.integers(0, 2**64, n, "u8"),
        "real": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
        "wild": rng.normal(size=n) * 10.0 ** rng.integers(-320, 300, n),
        "flag": rng.random(n) < 0.5,
    }
    tree = start(
        points[:600], columns={x: columns[x][:600] for x in columns}, invalid="skip", **options
    )
    tree = changed(
        tree, append=points[600:], columns={x: columns[x][600:] for x in columns}, invalid="skip"
    )
    tree, table = changed(tree, delete=range(0, n, 9)), all_distances(points, p, **options)
    placed, table[:, ::9] = np.flatnonzero(~np.isnan(points[:, 0]))[:300], np.inf
    columns[next(iter(tree.take([])))] = KDTree(points, invalid="skip", **options).data[:, 0]
    for name in [*columns, None] * 3:
        radius = np.sort(table[placed[0]])[rng.choice([3, 200])]
        reach = [
            {"k": 5},
            {"radius": radius},
            {"k": 9, "radius": radius},
            {"radius": radius * rng.random(n)},
        ][rng.integers(4)]
        how, power = [("sum", 0), ("mean", 0), ("min", 0), ("max", 0), ("mean", 2.5)][
            rng.integers(5)
        ]
        power *= name != "wild"
        where = [None, col("huge") > 2**62][rng.integers(2)]
        radii, given = (
            np.broadcast_to(reach.get("radius", 1e300), n),
            {"p": p, "power": power, "where": where},
        )
        of_rows = tree.aggregate(None, name, how, **reach, **given, workers=2)
        own = reach | ({"radius": radii[placed]} if np.ndim(reach.get("radius")) else {})
        of_points = tree.aggregate(points[placed], name, how, **own, **given)
        for i, row in list(enumerate(placed))[::7]:
            near = np.argsort(table[row], kind="stable")
            near = near[
                (table[row][near] <= radii[row]) & (where is None or columns["huge"][near] > 2**62)
            ]
            for found, rows in (
                (of_points[i], near),
                (of_rows[row], near[(near != row) & (row % 9 > 0)]),
            ):
                rows = rows[: reach.get("k")]
                values = (
                    table[row][rows]
                    if name is None
                    else np.ma.filled(columns[name][rows].astype(float), np.nan)
                )
                expected = expected_total(values, table[row][rows], how, power)
                assert_allclose(found, expected, rtol=1e-9 * bool(power), atol=1e-9 * bool(power))


def test_a_sum_is_rounded_once(rng):
    for values in (
        [1e308, 1e308, -1e308, -1e308, 5e-324],
        [2.0**53, 1, 1e-200],
        [-(2.0**53), -1, 1e-200],
        rng.normal(size=5000) * 2.0 ** rng.integers(-60, 60, 5000),
    ):
        tree = KDTree(np.zeros((len(values), 1)), columns={"a": values})
        assert tree.aggregate([0], "a", "sum", radius=0) == float(sum(map(Fraction, values)))
    assert KDTree([[0], [0]], columns={"a": [1e308] * 2}).aggregate([0], "a", k=2) == 1e308
    tree = KDTree([[0], [1], [2]], columns={"a": [np.inf, 1, -np.inf]})
    assert_array_equal(
        tree.aggregate([[0], [1], [2]], "a", "sum", radius=1), [np.inf, np.nan, -np.inf]
    )


def test_an_aggregate_of_a_view_with_operands_of_each_row(rng):
    points, labels = rng.random((3000, 2)), rng.integers(0, 3, 3000)
    tree, same = KDTree(points, columns={"a": labels}), col("a") == query_col("a")
    for view in (tree.where(col("x") < 0.5), tree.where(points[:, 0] < 0.05)):
        distances = view.query_self(where=same)[0]
        found = view.aggregate(None, how="max", k=1, where=same)
        assert_array_equal(found, np.where(distances < np.inf, distances, np.nan))
        rows = view.query(points[:9].reshape(3, 3, 2), 4)[1]
        assert_array_equal(
            view.aggregate(points[:9].reshape(3, 3, 2), "a", "sum", k=4), labels[rows].sum(2)
        )


@pytest.mark.parametrize(
    "reach", [{}, {"k": 6, "radius": 0.5}, {"k": None, "radius": 0.5}, {"k": 200}]
)
def test_normals_are_right_in_map_coordinates(make, rng, reach):
    flat = rng.random((1200, 2)) * 10
    points = (
        np.column_stack([flat, np.sin(flat[:, 0]) + rng.normal(0, 0.01, 1200)])
        + np.array([6e5, 4.9e6, 2300])
    ).round(3)
    points[::50] = np.nan
    found = normals, values = make(points, invalid="skip").normals(**reach, workers=2)
    assert_same(found, KDTree(points, 7, invalid="skip").normals(**reach))
    table = all_distances(points)
    for row in range(0, 1200, 5):
        near = np.argsort(table[row], kind="stable")[: reach.get("k", 20)]
        near = near[table[row][near] <= reach.get("radius", 1e9)]
        if len(near) < 3:
            assert np.isnan([normals[row], values[row]]).all()
            continue
        spread, directions = np.linalg.eigh(np.cov((points[near] - points[row]).T, bias=True))
        assert_allclose(values[row], spread, rtol=0, atol=1e-14 * spread[2])
        assert_allclose(normals[row], directions[:, 0] * np.sign(directions[2, 0]), atol=1e-8)


def test_normals_of_a_view_are_those_of_its_rows_alone(make, rng):
    points = rng.random((900, 3))
    kept = rng.random(900) < 0.5
    found = np.array(make(points).where(kept).normals(8))
    assert_array_equal(found[:, kept], KDTree(points[kept]).normals(8))
    assert np.isnan(found[:, ~kept]).all()


def test_normals_do_not_depend_on_where_a_periodic_box_is_cut(rng):
    points = rng.random((900, 3))
    found, shifted = (KDTree(x, boxsize=1).normals(12) for x in (points, (points + 0.5) % 1))
    assert_allclose(found, shifted, atol=1e-9)
    assert not np.allclose(found, KDTree(points).normals(12))


def test_normals_of_degenerate_and_extreme_neighbourhoods(rng):
    wall = np.column_stack([rng.random(50), np.zeros(50), rng.random(50)])
    for scale in (1, 1e-200, 1e200):
        assert_array_equal(KDTree(wall * scale).normals()[0], [[0, 1, 0]] * 50)
    normals, values = KDTree(np.ones((5, 3))).normals()
    assert (np.linalg.norm(normals, axis=1).tolist(), values.any()) == ([1] * 5, False)
    assert np.isnan(KDTree(wall).normals(2)).all()
    wall[:, 1] = rng.normal(0, 1e-4, 50)
    assert_allclose(KDTree(wall, boxsize=[0, 1, 0]).normals(), KDTree(wall).normals(), atol=1e-9)


@pytest.mark.parametrize(
    ("call", "phases"),
    [
        (
            lambda x, **own: x.cluster(0.1, min_samples=3, **own),
            ["counting", "linking", "labelling"],
        ),
        (lambda x, **own: x.aggregate(None, k=3, **own), ["searching"]),
        (KDTree.normals, ["searching"]),
    ],
)
def test_progress_is_shown_and_may_stop_the_work(rng, call, phases):
    tree, seen = KDTree(rng.random((2000, 3))), []
    call(tree, progress=seen.append)
    assert [x.phase for x in seen if x.done == x.total] == phases
    with pytest.raises(ZeroDivisionError):
        call(tree, progress=lambda _: 1 / 0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.cluster(-1), ValueError, "radius must be at least 0"),
        (lambda x: x.cluster(np.nan), ValueError, "radius"),
        (lambda x: x.cluster(1, min_samples=0), ValueError, "min_samples must be at least 1"),
        (lambda x: x.cluster(1, min_size=1.5), (TypeError, ValueError), "min_size"),
        (lambda x: x.normals(), ValueError, "these are in 2-D"),
        (lambda x: x.aggregate(None), ValueError, "give k"),
        (lambda x: x.aggregate(None, "b", k=1), ValueError, "no column or axis 'b'"),
        (lambda x: x.aggregate(None, "t", k=1), TypeError, "'t' is text"),
        (lambda x: x.aggregate(None, [1], k=1), TypeError, "name of a column"),
        (lambda x: x.aggregate(None, how="median", k=1), ValueError, "how"),
        (lambda x: x.aggregate(None, how="sum", k=1, power=2), ValueError, "weights a mean"),
        (
            lambda x: x.aggregate([[0, 0]] * 3, radius=[1, 2]),
            ValueError,
            "2 values for 3 queries",
        ),
        (lambda x: x.aggregate([0, np.nan], k=1), ValueError, "finite"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(KDTree([[0, 0]], columns={"t": ["a"]}))
