"""A tree as the data of a build, an append or a match; and a table of its rows."""

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from trees import changed

import kdstore
from kdstore import KDTree

FRAME = pd.DataFrame(
    {
        "lat": [10.0, np.nan, 30.0, 40.0],
        "lon": [1.0, 2.0, 3.0, 4.0],
        "kind": pd.Categorical(["b", "a", None, "b"], ["b", "a"], ordered=True),
        "seen": pd.date_range("2020", periods=4, tz="Asia/Tokyo"),
    }
)


def rows(tree, key=slice(None)):
    return tree.take(key).to_dicts()


def test_a_build_takes_the_live_rows_in_order_with_all_that_they_have(start, tmp_path):
    tree = changed(start(FRAME, coords="latlon", columns="all", invalid="skip"), delete=[2])
    copy = kdstore.build(tree, tmp_path / "copy")
    assert (copy.coords, copy.axes, copy.n, copy.n_indexed) == ("latlon", ("lat", "lon"), 3, 2)
    assert rows(copy) == rows(tree, [0, 1, 3])
    assert copy.take(0).column_types == tree.take(0).column_types
    view = KDTree(tree.where([False, False, True, True]), columns=["kind"])
    assert rows(view) == [{"lat": 40, "lon": 4, "kind": "b"}]
    assert not KDTree(tree, columns=[]).columns
    assert list(KDTree(tree, columns={"new": [1, 2, 3]}).columns) == ["new"]


def test_a_flat_tree_keeps_its_type_unit_periods_and_system(rng):
    points = rng.random((70_000, 3), np.float32)
    tree = KDTree(points * u.km, boxsize=[1, 1, 0])
    copy = KDTree(tree.updated(delete=range(0, 70_000, 2)))
    assert (copy.dtype, copy.unit, copy.axes, copy.boxsize.tolist()) == (
        "f4",
        "km",
        None,
        [1, 1, 0],
    )
    assert np.array_equal(copy.data, points[1::2])
    assert KDTree(tree, axes=["a", "b", "c"]).axes == ("a", "b", "c")
    mapped = KDTree(points[:5, :2], crs="EPSG:32633")
    for data in (mapped, mapped.take([0, 1])):
        assert (KDTree(data).crs, KDTree(data).unit) == (mapped.crs, "m")
    with pytest.raises(ValueError, match="zone 32N"):
        KDTree(points[:5, :2], crs="EPSG:32632").match(mapped.take([0]))


def test_a_tree_is_appended_and_matched_in_the_indexs_order_and_unit():
    tree = KDTree(FRAME.dropna(), coords="latlon", columns=["kind"])
    other = KDTree({"a": [4.0], "b": [40.0], "kind": ["a"]}, coords="lonlat", columns=["kind"])
    assert rows(tree.updated(other))[2] == {"lat": 40, "lon": 4, "kind": "a"}
    lines = tree.match(other)
    assert (lines["index"], lines["distance"], lines["query_kind"]) == ([1], [0], ["a"])
    assert KDTree([[0.0], [1000.0]] * u.m).match(KDTree([[1.0]] * u.km))["index"] == [1]
    with pytest.raises(ValueError, match="a tree of cartesian"):
        tree.match(KDTree([[40, 4]]))


def test_a_table_from_a_sphere_needs_coords():
    table = KDTree({"a": [4.0], "b": [40.0]}, coords="lonlat").take([0])
    with pytest.raises(ValueError, match="coords='lonlat'"):
        KDTree(table)
    assert KDTree(table, coords="lonlat").data.tolist() == [[4, 40]]


@pytest.mark.parametrize("columns", [None, {"a": np.arange(50_000)}])
def test_a_match_names_a_trees_queries_by_their_rows(rng, columns):
    whole = KDTree(rng.random((50_000, 2)), columns=columns)
    kept = rng.random(whole.n) < 0.9
    for tree in (whole.where(kept), whole.updated(delete=np.flatnonzero(~kept))):
        for options in ({}, {"radius": 0, "unique": True}, {"how": "left"}):
            lines = tree.match(tree, **options)
            assert (
                lines["query"].tolist() == lines["index"].tolist() == np.flatnonzero(kept).tolist()
            )
