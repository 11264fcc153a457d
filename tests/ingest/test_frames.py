"""Named columns, from any library: exact, and matched by name."""

from collections import namedtuple
from pathlib import Path

import astropy.coordinates
import astropy.table
import geopandas as gpd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import shapely
import xarray as xr

import kdstore
from kdstore import KDTree

PARIS, SOMALIA = (48.86, 2.35), (2.35, 48.86)
PLACES = {"latitude": [SOMALIA[0], PARIS[0]], "longitude": [SOMALIA[1], PARIS[1]]}
BIG = 2**53 + 1


def with_masks(columns):
    def masked(values):
        filler = next(x for x in values if x is not None)
        return np.ma.array(
            [filler if x is None else x for x in values], mask=[x is None for x in values]
        )

    return astropy.table.Table({name: masked(values) for name, values in columns.items()})


NULLABLE = {
    "pandas": lambda columns: pd.DataFrame({name: pd.array(x) for name, x in columns.items()}),
    "pandas on arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "lazy polars": pl.LazyFrame,
    "arrow": pa.table,
    "record batch": pa.record_batch,
    "astropy": with_masks,
    "mapping": dict,
    "records": lambda x: [dict(zip(x, row, strict=True)) for row in zip(*x.values(), strict=True)],
}
FRAMES = NULLABLE | {
    "structured": lambda columns: np.rec.fromarrays(list(columns.values()), names=list(columns)),
    "named tuples": lambda x: list(map(namedtuple("Row", x), *x.values())),
}


@pytest.mark.parametrize("kind", NULLABLE)
def test_values_are_exact_with_their_nulls(kind):
    kept = {"id": [BIG, None, 3], "name": [None, "é", ""], "flag": [True, None, False]}
    frame = NULLABLE[kind]({**kept, "x": [1, None, 3], "y": [0.5, 1.5, 2.5]})
    for tree in (
        KDTree(frame, columns=list(kept), invalid="skip"),
        KDTree(iter([frame]), axes=["x", "y"], columns=list(kept), invalid="skip"),
        KDTree(frame, axes=["x", "y"], columns=NULLABLE[kind](kept), invalid="skip"),
    ):
        assert {name: list(column) for name, column in tree.columns.items()} == kept
        assert (tree.axes, tree.n_indexed, tree.query([3, 2.5])) == (("x", "y"), 2, (0, 2))
    with pytest.raises(kdstore.RowError, match=f"row 1 holds {BIG}"):
        KDTree(NULLABLE[kind]({"x": [0.5, 0.5], "t": [0, BIG]}))


@pytest.mark.parametrize(
    ("series", "stored"),
    [
        (pl.Series([BIG, None]), [BIG, None]),
        (pl.Series(["a", None], dtype=pl.Categorical), ["a", None]),
        (pl.Series([None, None]), [None, None]),
        (pa.array(["a", None], pa.string_view()), ["a", None]),
        (pa.array([BIG, None]).dictionary_encode(), [BIG, None]),
        (pd.Index(["a", "b"]), ["a", "b"]),
    ],
)
def test_a_lone_series_is_exact(series, stored):
    assert list(KDTree(np.eye(2), columns={"c": series}).columns["c"]) == stored


@pytest.mark.parametrize("kind", FRAMES)
@pytest.mark.parametrize("coords", ["cartesian", "latlon"])
def test_columns_are_matched_by_name(kind, coords):
    make, swapped = FRAMES[kind], dict(reversed(PLACES.items()))
    tree = KDTree(iter([make(PLACES), make(swapped)]), coords=coords)
    assert tree.axes == ("latitude", "longitude")
    assert tree.data.tolist() == [list(SOMALIA), list(PARIS)] * 2
    for query in (
        {"longitude": [2.3], "latitude": [48.8]},
        {"id": [7], "LNG": [2.3], "Lat": [48.8]},
        {"stop_lon": [2.3], "stop_lat": [48.8]},
        {"Y": [48.8], "X": [2.3]},
    ):
        assert tree.query(make(query))[1].tolist() == [1]
    assert tree.count_box(make({"lon": [2], "lat": [48]}), make({"lat": [49], "lon": [3]})) == [2]
    refused = [{"lon": [2.3], "b": [48.8]}, {"a": [1], "b": [2], "c": [3]}]
    unrelated = [{"a": [48.8], "b": [2.3]}, {"lat": [48.8], "b": [2.3]}]
    for query in unrelated if coords == "cartesian" else ():
        assert tree.query(make(query))[1].tolist() == [1]
    for query in refused + unrelated * (coords == "latlon"):
        with pytest.raises(ValueError, match="but the index has the axes latitude, longitude"):
            tree.query(make(query))


def test_one_point_with_names_is_matched_too():
    tree = KDTree([SOMALIA, PARIS], coords="latlon")
    point = {"lon": 2.3, "lat": 48.8}
    table = astropy.table.Table([point])
    for query in (
        point,
        pd.Series({"name": "?", **point}),
        namedtuple("P", point)(**point),
        table[0],
        table.as_array()[0],
    ):
        assert tree.query(query)[1] == 1
    assert (tree.axes, tree.query(pd.Series(PARIS))) == (None, (0, 1))


@pytest.mark.parametrize("coords", ["latlon", "lonlat"])
def test_coords_puts_a_frames_columns_in_its_order(coords):
    frame = pd.DataFrame(
        {"name": ["a", "b"], "lon": PLACES["longitude"], "lat": PLACES["latitude"]}
    )
    tree = KDTree(frame, coords=coords, columns=["name", "lat"])
    assert (tree.axes, tree.query(frame)[1].tolist()) == ((coords[:3], coords[3:]), [0, 1])
    assert list(tree.columns["lat"]) == PLACES["latitude"]
    with pytest.raises(ValueError, match="the reverse"):
        KDTree(frame, axes=[coords[3:], coords[:3]], coords=coords)


def test_frames_keep_float32_and_may_repeat_a_name():
    assert KDTree(pl.DataFrame(np.eye(2, dtype="f4"))).dtype == np.float32
    tree = KDTree(pd.DataFrame(np.eye(2), columns=["a", "a"]))
    assert (tree.axes, tree.data.tolist()) == (None, [[1, 0], [0, 1]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"column 'name'\) row 0 holds 'a'"),
        ({"axes": ["x", "z"]}, "no column 'z'; it has the columns name, x, y"),
        ({"axes": ["x", "X"]}, "twice"),
        ({"axes": ["x", "y"], "columns": ["nome"]}, "no column 'nome'"),
    ],
)
def test_a_mistake_about_columns_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        KDTree(pd.DataFrame({"name": ["a"], "x": [1], "y": [2]}), **options)


def test_names_are_stored_and_metadata_gives_none(path, tmp_path):
    kdstore.build(np.eye(2), path, axes=["east", "north"])
    assert kdstore.open(path).axes == ("east", "north")
    kdstore.build(np.eye(2), path, metadata={"axes": ["b", "a"]})
    assert (kdstore.open(path).axes, kdstore.open(path).metadata) == (None, {"axes": ["b", "a"]})
    with pytest.raises(ValueError, match="3 names for 2"):
        KDTree(np.eye(2), axes=["x", "y", "z"])
    with pytest.raises(ValueError, match="orders of axes"):
        KDTree(np.eye(2), axes=["a", "b"]).count_neighbors(KDTree(np.eye(2), axes=["b", "a"]), 1)
    writer = kdstore.ShardWriter(Path(tmp_path, "folder"), 2)
    names = [writer.write_points(i, {x: [i] for x in "xy"[:: 1 - 2 * i]}, [i]) for i in (0, 1)]
    with pytest.raises(ValueError, match="orders of axes"):
        writer.publish(2, names)
    assert writer.publish(2, names[1:]).axes == ("y", "x")


@pytest.fixture
def places():
    points = [shapely.Point(SOMALIA[::-1]), None, shapely.Point(PARIS[::-1]), shapely.Point()]
    return gpd.GeoDataFrame({"name": list("abcd")}, geometry=points, crs=4326)


def test_geometries_in_degrees_are_on_the_sphere(places):
    tree = KDTree(places, columns=["name"], invalid="skip")
    assert (tree.coords, tree.n_indexed, list(tree.columns["name"])) == ("lonlat", 2, [*"abcd"])
    for index in (tree, KDTree(places.geometry, coords="latlon", invalid="skip")):
        for query in (places[2:3], places.geometry[2:3], [places.geometry[2]], places.geometry[2]):
            assert np.ravel(index.query(query)).tolist() == [0, 2]
    assert KDTree([SOMALIA, PARIS], coords="latlon").query(places[2:3])[1] == [1]


def test_projected_geometries_keep_their_system_and_unit(places):
    mapped = places[::2].to_crs(3857)
    tree = KDTree(mapped)
    assert (tree.coords, tree.axes, tree.unit) == ("cartesian", ("x", "y"), "m")
    assert tree.query(mapped)[1].tolist() == KDTree(tree.data).query(mapped)[1].tolist() == [0, 1]
    for call, message in (
        (lambda: tree.query(places[::2]), r"EPSG:4326.*EPSG:3857"),
        (lambda: KDTree(iter([mapped, mapped.to_crs(32631)])), "EPSG:32631"),
        (lambda: KDTree([PARIS], coords="latlon").query(mapped), "need degrees"),
        (lambda: KDTree(mapped.buffer(1)), "row 0 is a Polygon"),
        (lambda: KDTree(places[::2].force_3d()), "heights"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert KDTree(places[::2].force_3d(), coords="lonlat").m == 2


def test_rows_in_a_list_and_labelled_arrays_are_matched():
    tree, frame = KDTree(PLACES, coords="latlon"), pd.DataFrame(PLACES).iloc[:, ::-1]
    mixed = [next(frame[i:].itertuples(index=False)) for i in (0, 1)]
    for query in ([frame.iloc[0], frame.iloc[1]], mixed, xr.DataArray(frame)):
        assert tree.query(query)[1].tolist() == [0, 1]
    assert KDTree(
        PLACES, coords="cartesian", boxsize={"longitude": 360, "latitude": 0}
    ).boxsize.tolist() == [0, 360]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_of_one_type_is_matched_too(rng, make):
    columns = {name: rng.random(50) for name in "abcd"}
    tree = KDTree(make(columns), columns=["b"])
    assert tree.data.tolist() == np.column_stack([columns[x] for x in "acd"]).tolist()
    assert tree.query(make(dict(reversed(columns.items()))))[1].tolist() == list(range(50))


@pytest.mark.parametrize("names", [("glon", "glat"), ("RAB1950", "DEB1950"), ("lon", "lat")])
def test_positions_in_another_system_are_refused(names):
    tree, other = KDTree({"ra": [1], "dec": [2]}, coords="radec"), dict.fromkeys(names, (1,))
    for call in (tree.query, lambda x: tree.count_neighbors(KDTree(x, coords="radec"), 1)):
        with pytest.raises(ValueError, match="axes"):
            call(other)


def test_systems_are_compared_from_the_first_chunk_that_has_one():
    plain = gpd.GeoSeries.from_xy([1], [2])
    with pytest.raises(ValueError, match=r"32633.*32632"):
        KDTree(iter([plain, plain.set_crs(32632), plain.set_crs(32633)]))
    with pytest.raises(ValueError, match="is in degrees"):
        KDTree(plain.set_crs(32632)).query(PLACES)


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow"])
def test_flags_may_be_a_column_with_nulls(kind):
    flags = [True, None, False, True]
    column = {"pandas": pd.array, "polars": pl.Series, "arrow": pa.array}[kind](flags)
    assert KDTree(np.eye(4)).where(column).query_ball_point([0] * 4, 9) == [0, 3]


def test_a_list_of_positions_on_the_sky_is_matched_as_one_skycoord_is():
    sky = astropy.coordinates.SkyCoord([10, 20], [30, 40], unit="deg", frame="galactic")
    tree = KDTree(sky)
    assert tree.match(list(sky)).to_dicts() == tree.match(sky).to_dicts()
