"""Which columns are the coordinates, and which are kept."""

import geopandas
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import shapely
from astropy.table import Table as AstropyTable
from forgery import Forgery
from trees import changed

import kdstore
from kdstore import KDTree

TOWNS = {"name": ["Paris", "Lyon"], "lat": [48.75, 45.75], "lon": [2.25, 4.75], "size": [21, 5]}


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table, AstropyTable])
def test_all_keeps_what_is_no_coordinate_but_what_is_left_out(make):
    for columns, kept in (
        ("all", ["name", "size"]),
        (["all", "-name"], ["size"]),
        (["size", "all", "lat"], ["size", "name", "lat"]),
    ):
        tree = KDTree(make(TOWNS), coords="latlon", columns=columns)
        assert (tree.axes, list(tree.columns)) == (("lat", "lon"), kept)
        assert list(tree.columns["size"]) == [21, 5]
    with pytest.raises(ValueError, match="no column 'nome'"):
        KDTree(make(TOWNS), coords="latlon", columns=["all", "-nome"])


def test_all_never_guesses_the_coordinates_and_yields_to_a_column_of_its_name():
    with pytest.raises(ValueError, match="axes="):
        KDTree({"a": [1], "b": [2], "c": [3]}, columns="all")
    assert list(KDTree({"a": [1], "b": [2], "c": [3]}, axes="b", columns="all").columns) == [
        "a",
        "c",
    ]
    tree = KDTree({"a": [1], "b": [2], "all": [3]}, columns="all")
    assert (tree.axes, list(tree.columns)) == (("a", "b"), ["all"])
    assert not KDTree(np.eye(2), columns="all").columns


def test_a_column_that_cannot_be_stored_says_how_to_leave_it_out():
    frame = pd.DataFrame({"x": [1.0], "y": [2.0], "tags": [["a"]], "n": [1]})
    with pytest.raises(TypeError, match=r"'tags'.* leave it out$"):
        KDTree(frame, columns="all")
    assert list(KDTree(frame, columns=["all", "-tags"]).columns) == ["n"]


def test_a_later_chunk_with_more_columns_is_not_cut_down():
    with pytest.raises(ValueError, match=r"row 1 has columns \['a', 'b'\]"):
        KDTree(
            iter([{"x": [1], "y": [1], "a": [1]}, {"x": [2], "y": [2], "a": [1], "b": [2]}]),
            columns="all",
        )


def test_names_out_of_order_are_refused_where_results_would_call_the_axes_otherwise(start):
    tree, swapped = start([[0, 100], [100, 0]]), {"y": 100, "x": 0}
    for call in (tree.match, lambda x: changed(tree, append=x)):
        with pytest.raises(ValueError, match="columns y, x, but the index has the axes x, y"):
            call(swapped)
    assert tree.query(swapped) == (0, 1)
    assert tree.match({"x": 0, "y": 100})["index"] == [0]


def test_a_record_may_have_some_of_its_columns_given_apart(start):
    tree = start({"x": [0], "y": [0], "a": [1], "b": [2]}, columns=["a", "b"])
    tree = changed(tree, append={"x": 1, "y": 1, "a": 3}, columns={"b": [4]})
    assert tree.take(1).to_dicts() == [{"x": 1, "y": 1, "a": 3, "b": 4}]


@pytest.mark.parametrize(
    "make",
    [
        lambda x: {"v": x, "id": [7, 8, 9]},
        lambda x: pd.DataFrame({"v": list(x), "id": [7, 8, 9]}),
        lambda x: pl.DataFrame({"v": x, "id": [7, 8, 9]}),
        lambda x: pa.table({"v": x.tolist(), "id": [7, 8, 9]}),
        lambda x: AstropyTable({"v": x, "id": [7, 8, 9]}),
    ],
)
def test_a_column_of_vectors_may_be_the_points(make, rng):
    vectors = rng.random((3, 5), np.float32)
    tree = KDTree(make(vectors), axes=["v"], columns="all")
    assert (tree.axes[-1], list(tree.columns)) == ("v.4", ["id"])
    assert np.array_equal(tree.data, vectors)
    lines = tree.match(make(vectors[::-1]))
    assert (lines["id"].tolist(), lines["query_id"].tolist()) == ([9, 8, 7], [7, 8, 9])
    assert np.array_equal(np.array(lines["v"].tolist()), vectors[::-1])
    assert np.array_equal(tree.updated(make(vectors)).data[3:], vectors)


def test_a_files_axes_keep_their_case(tmp_path):
    (tmp_path / "stars.csv").write_text("RAJ2000,DEJ2000\n10,20\n")
    assert list(KDTree(kdstore.read(tmp_path / "stars.csv")).take(0)) == ["RAJ2000", "DEJ2000"]


@pytest.mark.parametrize(
    ("text", "is_suggested"), [("2.5,48.5", True), ("2.5,480.5", False), ("2,48", False)]
)
def test_the_command_suggests_a_sphere_for_x_and_y_in_degrees(
    command, tmp_path, text, is_suggested
):
    (tmp_path / "a.csv").write_text(f"id,Y,X\n1,{text.split(',')[1]},{text.split(',')[0]}\n")
    assert ("--coords lonlat" in command(f"build {tmp_path}/a.csv -o a.kds")[1]) == is_suggested
    if is_suggested:
        assert "order is Y, X" in command(f"build {tmp_path}/a.csv -o a.kds --coords latlon", 1)[1]
        command(f"build {tmp_path}/a.csv -o a.kds --coords lonlat")
        assert kdstore.open("a.kds").query({"lat": 48.5, "lon": 2.5}) == (0, 0)


@pytest.mark.parametrize("folder", [False, True])
def test_axes_in_new_metadata_mean_nothing(path, folder):
    tree = kdstore.build(np.eye(2), path, metadata={"axes": ["b", "a"]}, folder=folder)
    for own in (tree, kdstore.open(path), kdstore.update(path, append=[5, 5])):
        assert (own.axes, own.query({"a": 1, "b": 0})[1]) == (None, 0)


def test_the_first_release_kept_its_axes_in_metadata(path):
    kdstore.build(np.eye(2), path, metadata={"axes": ["b", "a"]})
    forgery = Forgery(path.read_bytes())
    del forgery.header["content"]["axes"]
    assert kdstore.open(forgery.write(path)).query({"a": 1, "b": 0}) == (0, 1)


def test_a_geometrys_x_is_an_easting():
    tree = KDTree([[10, 0], [0, 10]], axes=["Northing (m)", "Easting (m)"])
    assert tree.query(shapely.Point(10, 0)) == (0, 1)


@pytest.mark.parametrize(
    ("row", "coords", "headings"),
    [
        ({"x (m)": 1000.0, "y_km": 2.0}, None, ["x (m)", "y (m)"]),
        ({"stop_lat_rad": 0.5, "lon [rad]": 0.25}, "latlon", ["stop_lat (deg)", "lon (deg)"]),
        ({"RA (hours)": 10.0, "DErad": 0.5}, "radec", ["RA (deg)", "DE (deg)"]),
    ],
)
def test_a_converted_axis_is_headed_so_that_its_rows_can_be_given_back(
    start, row, coords, headings
):
    tree = start([row], coords=coords)
    (line,) = tree.take(0).to_dicts()
    assert list(line) == headings
    assert tree.query(line) == tree.query(row) == (0, 0)
    assert np.array_equal(*changed(tree, append=line).data)


def test_units_after_other_words_for_places_are_not_dropped():
    with pytest.raises(ValueError, match="in m and km"):
        KDTree({"x (m)": [0], "y (m)": [0], "depth (km)": [1]})
    tree = KDTree({"easting (m)": [1, 1000], "northing (m)": [0, 0]})
    assert tree.query({"easting (km)": 1, "northing (km)": 0}) == (0, 1)
    assert tree.query({"eastings (km)": 1, "northings (km)": 0}) == (0, 1)
    assert KDTree({"x (mm)": [1, 25.4]}).query({"x (in)": 1})[1] == 1


def test_other_words_for_x_and_y_are_not_swapped():
    with pytest.raises(ValueError, match="order is POINT_Y, POINT_X"):
        KDTree([[48, 2]], coords="latlon").match(
            {"POINT_X": 2, "POINT_Y": 48}, axes=["POINT_X", "POINT_Y"]
        )
    with pytest.raises(ValueError, match="the index has the axes easting, northing"):
        KDTree({"easting": [5], "northing": [60]}).match({"y": 60, "x": 5})


@pytest.mark.parametrize(
    ("turned", "straight", "crs"), [("N E", "E N", None), ("lat lon", "lon lat", 4326)]
)
def test_two_trees_are_not_compared_across_a_maps_axes(turned, straight, crs):
    ours, same, crossed = (
        KDTree([[1, 20]], axes=axes.split(), coords="cartesian", crs=crs)
        for axes in ("x y", straight, turned)
    )
    assert ours.count_neighbors(same, 0) == 1
    with pytest.raises(ValueError, match="orders of axes"):
        ours.count_neighbors(crossed, 0)


def test_degrees_that_match_a_projected_indexs_names_are_refused():
    tree = KDTree([[1, 20]], axes=["stoplat", "stoplon"], crs=27700)
    with pytest.raises(ValueError, match="is in degrees"):
        tree.query({"stop_lat": 51, "stop_lon": 0})


def test_trees_whose_names_settle_their_order_are_compared_without_pyproj(monkeypatch):
    ours = KDTree([[1, 20]], axes=["lon", "lat"], coords="cartesian", crs=4326)
    others = [KDTree([[1, 20]], axes=x, coords="cartesian") for x in (None, ["Long", "Lat"])]
    monkeypatch.delattr("kdstore.ingest.names.is_geographic")
    assert [ours.count_neighbors(other, 0) for other in others] == [1, 1]


def test_columns_left_behind_by_to_crs_are_not_taken_for_the_points():
    frame = geopandas.GeoDataFrame(
        {"x": [15.0], "y": [60.0]}, geometry=[shapely.Point(15, 60)], crs=4326
    )
    projected = frame.to_crs(32633)
    tree = KDTree(projected.get_coordinates())
    with pytest.raises(ValueError, match="other points in x, y than in its geometry"):
        tree.match(projected)
    assert tree.match(projected[["geometry"]])["distance"] == 0
    assert tree.match(frame.assign(**projected.get_coordinates()))["distance"] == 0


def test_the_labels_that_arrow_keeps_for_pandas_are_no_coordinate():
    table = pa.Table.from_pandas(pd.DataFrame({"x": [1.0, 2, 3], "y": 0.0}).iloc[[2, 0, 1]])
    assert KDTree(table).axes == ("x", "y")


def test_a_record_may_start_with_a_list_and_vectors_may_have_gaps():
    vectors = pa.array([None, [1, 2], [3], [3, 4]], pa.list_(pa.float32()))
    tree = KDTree(pa.table({"v": vectors}), axes=["v"], invalid="skip")
    assert (tree.dtype, tree.n, tree.n_indexed) == (np.float32, 4, 2)
    assert (
        KDTree(iter([pa.table({"v": x}) for x in (vectors[1:2], vectors[:0])]), axes=["v"]).n == 1
    )
    assert tree.match([{"v": [3, 4]}])["index"] == tree.match({"v": [3, 4], "id": 1})["index"] == 3


@pytest.mark.parametrize("name", ["all", "All"])
def test_a_column_called_all_hides_no_other(name):
    tree = KDTree(np.eye(2), columns={name: [1, 2], "b": [3, 4]})
    assert list(KDTree(tree).columns) == [name, "b"]
    assert list(KDTree({"x": [1], "y": [1], "ALL": [1], "b": [1]}, columns="all").columns) == [
        "ALL",
        "b",
    ]


def test_a_small_tree_is_what_its_bytes_say_and_has_raised_every_error():
    point = geopandas.GeoSeries.from_xy([1], [2], crs=4326)
    for data, axes in (({"x": [1.0], "y": [2.0]}, ["x (km)", "y (m)"]), (point, ["y", "x"])):
        small, general = (KDTree(data, axes=axes, dtype=dtype) for dtype in (None, "float64"))
        assert (small.identity, small.data.tolist()) == (general.identity, [[1, 2]])
    with pytest.raises(ValueError, match="surrogate"):
        KDTree(np.eye(2), axes=["a", "\ud800"])


def test_too_few_axes_are_refused_even_for_no_rows():
    with pytest.raises(ValueError, match="2 axes, but axes= names 1"):
        KDTree(np.eye(2)).match({"a": np.empty(0), "b": np.empty(0)}, axes=["a"])


@pytest.mark.parametrize(
    ("axes", "crs"), [(["lat", "lon"], 4326), (["northing", "easting"], 27700), (["y", "x"], None)]
)
def test_a_geometrys_x_cannot_be_named_as_its_y(axes, crs):
    points = geopandas.GeoSeries([shapely.Point(1, 20)], crs=crs)
    with pytest.raises(ValueError, match="only renames"):
        KDTree(points, axes=axes, coords="cartesian")
    assert KDTree(points, axes=axes[::-1], coords="cartesian").query(points)[0] == 0


def test_a_longitude_is_x_in_flat_space_only_if_a_system_says_so():
    options = {"axes": ["lat", "lon"], "coords": "cartesian"}
    assert KDTree([[20, 1]], **options).query(shapely.Point(20, 1))[0] == 0
    tree = KDTree([[20, 1]], **options, crs=4326)
    assert tree.query(shapely.Point(1, 20))[0] == 0
    for axes, message in [(None, "the index has the axes"), (["x", "y"], "the index's order")]:
        with pytest.raises(ValueError, match=message):
            tree.match({"x": [1], "y": [20]}, axes=axes)


def test_a_geometrys_z_is_not_dropped_or_put_before_a_column():
    frame = geopandas.GeoDataFrame({"height": [7]}, geometry=[shapely.Point(1, 20, 300)], crs=27700)
    with pytest.raises(ValueError, match="vectors of length 2"):
        KDTree([[0, 0]]).updated(append=list(frame.geometry))
    tree = KDTree([[300, 1, 20]], axes=["height", "x", "y"], crs=27700)
    assert tree.query(frame.geometry)[0] == 0
    with pytest.raises(ValueError, match="the index has the axes height, x, y"):
        tree.updated(append=frame)
