"""Joins that use no row twice, and joins with a radius for each query."""

import numpy as np
import pandas as pd
import pytest
from astropy import units
from astropy.table import QTable

from kdstore import KDTree, col, query_col


def pairs_in(table):
    return list(zip(table["query"].tolist(), table["index"].tolist(), strict=True))


@pytest.mark.parametrize("in_chunks", [False, True])
def test_unique_pairs_are_taken_nearest_first(make, rng, in_chunks):
    points, queries = rng.integers(0, 30, (300, 2)), rng.integers(0, 30, (400, 2))
    tree, radii = make(points), rng.integers(0, 4, 400)
    distances, expected = np.linalg.norm(queries[:, None] - points, axis=2), {}
    for _, query, row in sorted(
        (distances[x], *x) for x in zip(*np.nonzero(distances <= radii[:, None]), strict=True)
    ):
        if query not in expected and row not in expected.values():
            expected[query] = row
    for how, lines in (("inner", sorted(expected)), ("left", range(400))):
        data = iter(np.split(queries, [0, 100, 399])) if in_chunks else queries
        found = tree.match(data, radius=radii, unique=True, how=how)
        assert pairs_in(found) == [(x, expected.get(x)) for x in lines]


def test_unique_pairs_pass_their_condition():
    tree = KDTree({"x": [0, 1], "band": ["g", "r"]}, axes=["x"], columns="all")
    seen = {"x": [0.1, 0.2, 0.3], "band": ["r", "r", "g"]}
    found = tree.match(seen, radius=2, unique=True, where=col("band") == query_col("band"))
    assert pairs_in(found) == [(1, 1), (2, 0)]
    assert not len(tree.match(np.empty((0, 1)), radius=1, unique=True)["index"])


@pytest.mark.parametrize("k", [None, 1, 3])
def test_each_query_may_have_its_own_radius(rng, k):
    stars, seen = rng.random((2000, 2)) / 10, rng.random((300, 2)) / 10
    tree, errors = KDTree(stars, coords="radec"), rng.random(300) * 30
    expected = [
        (i, row)
        for i in range(300)
        for row in tree.match(seen[i], k, radius=errors[i] * units.arcsec)["index"]
    ]
    frame = pd.DataFrame(
        {"ra": seen[:, 0], "dec": seen[:, 1], "error": errors / 3600, "error (arcsec)": errors}
    )
    table = QTable(
        {
            "ra": seen[:, 0] * units.deg,
            "dec": seen[:, 1] * units.deg,
            "error": errors * units.arcsec,
        }
    )
    for data, radius in [
        (seen, errors * units.arcsec),
        (seen, list(errors / 3600)),
        (table, "error"),
        (frame, "error"),
        (frame, "error (arcsec)"),
        (frame, frame["error"]),
    ]:
        assert pairs_in(tree.match(data, k, radius=radius)) == expected
        pieces = tree.iter_match(data, k, radius=radius, max_lines=50)
        assert [pair for piece in pieces for pair in pairs_in(piece)] == expected


@pytest.mark.parametrize("queries", [[0, 0], {"lat": [0], "lon": [0]}, None])
def test_a_radius_typed_with_its_unit_is_explained(queries):
    tree = KDTree([[0, 0]], coords="latlon")
    with pytest.raises(ValueError, match="give a number in m, or an astropy"):
        tree.aggregate(queries, radius="400m")
    if queries:
        with pytest.raises(ValueError, match="give a number in m, or an astropy"):
            tree.match(queries, radius=".5 KM")
        with pytest.raises(ValueError, match="has the column 'influence'"):
            tree.match(queries, radius="influence")


def test_a_query_without_a_radius_is_refused_or_skipped():
    tree, queries = KDTree([[0]], axes=["x"]), {"x": [0, 0, np.nan], "r": [None, 1, -1]}
    assert pairs_in(tree.match(queries, radius="r", invalid="skip")) == [(1, 0)]
    with pytest.raises(ValueError, match="radius of query 0 is missing"):
        tree.match({"x": [0], "r": [np.nan]}, radius="r")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"unique": True}, ValueError, "within a radius"),
        ({"unique": True, "radius": 1, "k": 2}, ValueError, "k cannot be 2"),
        ({"radius": [1, 2, 3]}, ValueError, "3 values for 2 queries"),
        ({"radius": [1, -2]}, ValueError, "query 1 must be at least 0"),
        ({"radius": "error"}, ValueError, "has the column 'error'"),
        ({"radius": "name"}, TypeError, "which is text"),
    ],
)
def test_mistakes_are_named(options, error, message):
    tree = KDTree([[0]], axes=["x"])
    with pytest.raises(error, match=message):
        tree.match({"x": [0, 1], "name": ["a", "b"]}, **options)
    with pytest.raises(ValueError, match="only match"):
        tree.iter_match([[0]], radius=1, unique=True)


def test_a_column_of_radii_keeps_the_unit_in_its_name():
    stars = KDTree([[10, 20], [10, 20.1]], coords="radec", columns={"e_arcmin": [7, None]})
    seen = pd.DataFrame({"ra": [10.0], "dec": [20.05], "error_arcsec": [1.0]})
    for radius in ("error_arcsec", seen["error_arcsec"]):
        assert stars.match(seen, radius=radius).n_lines == 0
        assert stars.aggregate(seen, how="sum", radius=radius) == 0
    with pytest.raises(ValueError, match="radius of query 1 is missing"):
        stars.aggregate(None, radius="e_arcmin")
    assert stars.updated(delete=[1]).aggregate(None, how="sum", radius="e_arcmin").tolist() == [
        0,
        0,
    ]
