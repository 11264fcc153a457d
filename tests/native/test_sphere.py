import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import arcs, assert_hits, assert_same, nearest

import kdstore
from kdstore import KDTree

EARTH = 6_371_008.8


def places(rng, n):
    """Latitudes and longitudes, crowded at the poles and the date line."""
    points = np.column_stack(
        [np.degrees(np.arcsin(rng.uniform(-1, 1, n))), rng.uniform(-180, 180, n)]
    )
    points[::4, 0] = np.sign(points[::4, 0]) * (90 - rng.random(len(points[::4])) ** 9)
    points[::5, 1] = np.sign(points[::5, 1]) * (180 - rng.random(len(points[::5])) ** 9)
    return points


@pytest.mark.parametrize(
    ("coords", "order", "unit"),
    [("latlon", 1, EARTH), ("lonlat", -1, EARTH), ("radec", -1, 180 / np.pi)],
)
def test_distances_are_arcs_and_points_stay_in_degrees(rng, path, coords, order, unit):
    data, queries = places(rng, 1500), places(rng, 300)
    kdstore.build(data[:, ::order], path, coords=coords)
    tree = kdstore.open(path)
    tree.verify()
    found, rows, points = tree.query(queries[:, ::order], 5, return_points=True)
    assert_allclose(found / unit, nearest(arcs(data, queries), 5)[0], rtol=0, atol=1e-14)
    assert (tree.m, tree.coords) == (2, coords)
    data = data[:, ::order]
    assert_same(
        (tree.data, points, tree.mins, tree.maxes), (data, data[rows], data.min(0), data.max(0))
    )


def test_every_query_agrees_with_the_reported_distances(make, rng):
    data, queries = np.round(places(rng, 600)), np.round(places(rng, 300) / 15) * 15
    tree, other = make(data, 8, coords="latlon"), make(queries, coords="latlon")
    table = other.sparse_distance_matrix(tree, np.inf, output_type="coo_matrix").toarray()
    assert_allclose(table, arcs(data, queries) * EARTH, rtol=0, atol=0.5)
    for k in (1, 6, 40):
        assert_same([x.reshape(-1, k) for x in tree.query(queries, k)], nearest(table, k))
    for radii in (table[:, 0], table.max(axis=1), np.nextafter(table.max(axis=1), 0)):
        assert_hits(tree.query_radius(queries, radii, sort=True), table <= radii[:, None], table)
    assert other.count_neighbors(tree, table[0, 0]) == (table <= table[0, 0]).sum()


def test_nearby_places_are_right_to_a_micrometre(make, rng):
    data = places(rng, 200) * 0.999
    queries = data + rng.normal(size=data.shape) * 1e-8
    found = make(data, coords="latlon").query(queries)[0]
    assert_allclose(found, arcs(data, queries).min(axis=1) * EARTH, rtol=0, atol=1e-6)


def test_the_date_line_is_no_edge(make):
    tree = make([(0, 179.9), (0, -175)], coords="latlon")
    assert tree.query((0, -179.9)) == (pytest.approx(22_239, abs=1), 0)


def test_each_name_of_a_place_is_that_place(make):
    tree = make([(90, 0), (90, 77), (10, 180), (10, -180), (10, 540)], coords="latlon")
    assert tree.query_pairs(0) == {(0, 1), (2, 3), (2, 4), (3, 4)}


@pytest.mark.parametrize("stored_from", [-180, 0, -720])
def test_boxes_wrap_in_longitude_whatever_the_convention(make, rng, stored_from):
    data = np.round(places(rng, 800))
    data[:, 1] = data[:, 1] % 360 + stored_from
    latitudes = np.sort(rng.integers(-90, 91, (300, 2)))
    west, east = rng.integers(-180, 361, (2, 300))
    lo, hi = np.column_stack([latitudes[:, 0], west]), np.column_stack([latitudes[:, 1], east])
    width = np.where(east - west >= 360, 360, (east - west) % 360)
    inside = (lo[:, :1] <= data[:, 0]) & (data[:, 0] <= hi[:, :1])
    inside &= (data[:, 1] - west[:, None]) % 360 <= width[:, None]
    assert_hits(make(data, coords="latlon").query_box(lo, hi, sort=True), inside)
    flipped = make(data[:, ::-1], coords="radec")
    assert_array_equal(flipped.count_box(lo[:, ::-1], hi[:, ::-1]), inside.sum(axis=1))


def test_a_box_includes_its_edges_exactly(make, rng):
    data = places(rng, 500)
    assert (make(data, coords="latlon").count_box(data, data) >= 1).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda tree: KDTree([(0, 0), (151, -33)], coords="latlon"),
            "row 1 has latitude 151.*swapped",
        ),
        (lambda tree: tree.query([(0, 0), (91, 0)]), "row 1 has latitude 91.*swapped"),
        (lambda tree: tree.count_box((100, 0), (120, 9)), "swapped"),
        (lambda tree: KDTree([(5e5, 0)], coords="radec"), "right ascension.*degrees"),
        (lambda tree: tree.query((0, 0), p=1), "p=1 has no meaning"),
        (lambda tree: tree.count_neighbors(KDTree([(0, 0)]), 1), "different coords"),
        (lambda tree: KDTree([(0, 0)], coords="latlon", boxsize=1), "boxsize has no meaning"),
        (lambda tree: KDTree([(0, 0, 0)], coords="latlon"), "2 coordinates"),
        (lambda tree: KDTree([(0, 0)], coords="latlon", dtype="float32"), "float64"),
    ],
)
def test_what_has_no_meaning_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(KDTree([(0, 0)], coords="latlon"))
