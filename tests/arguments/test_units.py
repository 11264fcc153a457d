"""A unit is honoured or refused, wherever a length or an angle is taken."""

import pickle

import astropy.units as u
import dask.array as da
import numpy as np
import pandas as pd
import pint
import pytest
import xarray as xr
from astropy.coordinates import Angle, SkyCoord
from astropy.table import QTable, Table
from astropy.utils.masked import Masked
from numpy.testing import assert_allclose

import kdstore
from kdstore import KDTree
from kdstore.integrations.sklearn import KNeighborsTransformer

PINT = pint.UnitRegistry()
STARS = np.array([[10.0, 0], [11, 0], [10, 1 / 3600]])

WITH_RADIUS = {
    "count_radius": lambda tree, r: tree.count_radius(tree.data[0], r),
    "query_radius": lambda tree, r: len(tree.query_radius(tree.data[0], r).indices),
    "iter_radius": lambda tree, r: len(next(tree.iter_radius(tree.data[:1], r))[1].indices),
    "one each": lambda tree, r: tree.count_radius(tree.data[:2], [r, r])[0],
    "query": lambda tree, r: (tree.query(tree.data[0], 3, distance_upper_bound=r)[1] < 3).sum(),
    "query_self": lambda tree, r: 1 + (tree.query_self(2, distance_upper_bound=r)[1][0] < 3).sum(),
    "query_ball_point": lambda tree, r: len(tree.query_ball_point(tree.data[0], r)),
    "query_ball_tree": lambda tree, r: len(tree.query_ball_tree(tree, r)[0]),
    "query_pairs": lambda tree, r: 1 + len(tree.query_pairs(r)),
    "count_neighbors": lambda tree, r: tree.count_neighbors(tree, r) - 3,
    "sparse": lambda tree, r: len(tree.sparse_distance_matrix(tree, r, output_type="dict")) - 3,
}


@pytest.mark.parametrize("call", WITH_RADIUS)
def test_a_distance_is_converted(call):
    sky, earth = KDTree(STARS, coords="radec"), KDTree(STARS, coords="lonlat")
    for tree, r in (
        (sky, 2 * u.arcsec),
        (sky, Angle("0d0m2s")),
        (sky, 2 * PINT.arcsec),
        (KDTree(STARS * u.h), 2 * u.min),
        (earth, 5 * u.km),
        (earth, 3 * PINT.mile),
        (earth, 2 * u.arcsec),
        (KDTree(STARS * u.kpc), 2 * u.pc),
        (KDTree(STARS * u.ms), 2 * u.us * 200),
        (KDTree(STARS), 0.01 * u.one),
    ):
        assert WITH_RADIUS[call](tree, r) == 2


@pytest.mark.parametrize("call", WITH_RADIUS)
def test_a_distance_that_cannot_be_converted_is_refused(call):
    for tree, r in (
        (KDTree(STARS), 2 * u.m),
        (KDTree(STARS), 2 * PINT.degree),
        (KDTree(STARS, coords="radec"), 2 * u.km),
        (KDTree(STARS, coords="latlon"), 2 * u.s),
        (KDTree(STARS * u.pc), 2 * u.deg),
    ):
        with pytest.raises(ValueError, match=r"is in \w+, (but no unit|which cannot)"):
            WITH_RADIUS[call](tree, r)


RADIANS = np.radians(STARS)
AS_GIVEN = {
    "quantity": RADIANS * u.rad,
    "pint": RADIANS * PINT.radian,
    "masked": Masked(RADIANS * u.rad),
    "rows": list(RADIANS * u.rad),
    "items": [[ra / 15 * u.hourangle, dec * 3600 * u.arcsec] for ra, dec in STARS],
    "table": Table(RADIANS[:, ::-1], names=["dec", "ra"], units=["rad", "rad"]),
    "qtable": QTable({"ra": STARS[:, 0] / 15 * u.hourangle, "dec": RADIANS[:, 1] * u.rad}),
    "mapping": {"DEJ2000": RADIANS[:, 1] * u.rad, "RAJ2000": STARS[:, 0]},
    "named": pd.DataFrame({"RA (decimal hours)": STARS[:, 0] / 15, "DErad": RADIANS[:, 1]}),
    "hours": Table([STARS[:, 0] / 15, STARS[:, 1]], names=["ra", "dec"], units=["h", "deg"]),
    "table's rows": list(Table(RADIANS, names=["ra", "dec"], units=["rad", "rad"])),
    "xarray": xr.DataArray(RADIANS, attrs={"units": "radians"}),
    "sky in a table": QTable({"n": [1, 2, 3], "c": SkyCoord(*STARS.T, unit="deg").fk4}),
    "skies": list(SkyCoord(*STARS.T, unit="deg")),
    "sky": SkyCoord(*STARS.T, unit="deg"),
    "galactic": SkyCoord(*STARS.T, unit="deg").galactic,
    "frame": SkyCoord(*STARS.T, unit="deg").fk5.frame,
}


@pytest.mark.parametrize("kind", AS_GIVEN)
def test_points_on_a_sphere_are_converted(kind):
    given, plain = AS_GIVEN[kind], KDTree(STARS, coords="radec")
    for data in (given, iter([STARS[:0], given])):
        assert_allclose(KDTree(data, coords="radec").data, STARS, atol=1e-12)
    distances, rows = plain.query(given)
    assert (rows.tolist(), distances.max() < 1e-12) == ([0, 1, 2], True)


def test_a_skycoord_brings_its_geometry_and_any_shape():
    sky = SkyCoord(*STARS.T, unit="deg")
    tree = KDTree(sky.galactic)
    assert (tree.coords, tree.axes, tree.query(sky[1])[1]) == ("radec", ("ra", "dec"), 1)
    assert tree.query(sky.reshape(3, 1))[1].tolist() == [[0], [1], [2]]
    assert tree.count_box([10.5, -1] * u.deg, [0.8 * u.hourangle, 1]) == 1
    galactic = KDTree(STARS, axes=["GLON", "GLAT"], coords="radec")
    for other in (KDTree(STARS), KDTree(STARS, coords="lonlat"), galactic):
        with pytest.raises(ValueError, match=r"radec|GLON"):
            other.query(sky)


def test_flat_points_keep_their_unit(path):
    kdstore.build([[1, 0] * u.km, [9000, 0] * u.m], path, boxsize=10_000 * u.m)
    tree = pickle.loads(pickle.dumps(kdstore.open(path)))
    assert (tree.unit, tree.data[1, 0], tree.boxsize[0]) == ("km", 9, 10)
    assert tree.query([8500, 0] * u.m) == tree.query([8.5, 0]) == (0.5, 1)
    assert KDTree(iter([[[1]] * u.km, [[2]] * u.m])).data.tolist() == [[1], [0.002]]


@pytest.mark.parametrize(
    "call",
    [
        lambda: KDTree(STARS).query(STARS * u.m),
        lambda: KDTree(STARS).query([1 * PINT.m, 2 * PINT.m]),
        lambda: KDTree(STARS).count_box([0, 0] * u.m, [1, 1] * u.m),
        lambda: KDTree(STARS, boxsize=20 * u.m),
        lambda: KDTree(iter([STARS, STARS * u.m])),
        lambda: KDTree(STARS * u.m, coords="radec"),
        lambda: KDTree({"x": [1] * u.m, "v": [1] * u.m / u.s}),
        lambda: KDTree(STARS * u.m).query_ball_tree(KDTree(STARS * u.km), 1),
        lambda: (tree := KDTree(STARS)).count_neighbors(tree, 1, weights=[1, 1, 1] * u.kg),
        lambda: KDTree((STARS, {"c": [1, 2, 3] * unit}) for unit in (u.m, u.km)),
    ],
)
def test_a_unit_is_never_dropped(call):
    with pytest.raises(ValueError, match=r"is in k?[mg]|different units|cannot be added"):
        call()


def test_a_column_keeps_its_unit(tmp_path):
    columns = QTable(
        {"parallax": Masked([1.5, 2, 3] * u.mas, [0, 1, 0]), "name": [b"a", b"b", b""]}
    )
    writer = kdstore.ShardWriter(tmp_path, 2)
    folder = writer.publish(3, [], [writer.write_columns(0, columns)])
    for tree in (KDTree(STARS, columns=columns), folder):
        assert [x.unit for x in tree.columns.values()] == ["mas", None]
        assert [list(x) for x in tree.columns.values()] == [[1.5, None, 3], ["a", "b", ""]]


@pytest.mark.parametrize("kind", [QTable, Table])
def test_a_blank_in_an_astropy_table_is_no_star_at_zero(kind):
    table = kind(Table.read("ra,dec\n10,5\n20,\n30,6", format="ascii.csv"), units=["deg"] * 2)
    stacked = np.stack([table["ra"], table["dec"]], axis=1) if kind is QTable else table
    for data in (table, stacked):
        with pytest.raises(kdstore.RowError, match="row 1 is NaN, infinite or masked"):
            KDTree(data, coords="radec")
        tree = KDTree(data, coords="radec", invalid="skip")
        assert (tree.n_indexed, tree.query([20, 0], 3)[1].tolist()) == (2, [0, 2, 3])
        with pytest.raises(kdstore.RowError, match="row 1 "):
            tree.query(data)
    for call in (
        lambda: tree.count_radius(STARS, table["dec"]),
        lambda: tree.query([0, 0], mask=table["dec"] > table["dec"][0]),
    ):
        with pytest.raises(ValueError, match=r"nan|missing"):
            call()


def test_each_distance_in_a_list_has_its_own_unit():
    tree = KDTree(STARS, coords="lonlat")
    assert tree.count_radius(STARS[[0, 0, 0]], [2 * u.deg, 5 * u.km, 5]).tolist() == [3, 2, 1]
    radius = xr.DataArray(2, attrs={"units": "arcsec"})
    assert KDTree(STARS, coords="radec").query_pairs(radius) == {(0, 2)}


def test_a_masked_dask_array_keeps_its_mask():
    lazy = da.from_array(np.ma.array(STARS, mask=[[0, 0], [1, 1], [0, 0]]), asarray=False)
    assert KDTree(lazy, invalid="skip").n_indexed == 2


def test_scikit_learns_transformer_converts():
    fitted = KNeighborsTransformer(n_neighbors=1).fit([[0, 0], [1000, 0]] * u.m)
    assert fitted.transform([[1, 0]] * u.km).data.tolist() == [0, 1000]


@pytest.mark.parametrize(
    ("ours", "theirs", "ratio"),
    [
        (u.AU, PINT.au, 1),
        (PINT.au, u.AU, 1),
        (u.AU, PINT.light_year, 63_241.077),
        (PINT.survey_foot, u.imperial.yd, 2.999994),
        (PINT.mile, u.lyr, 5.8786254e12),
        (PINT.grade, u.uas, 1 / 3.24e9),
    ],
)
def test_libraries_have_their_own_names_for_a_unit(ours, theirs, ratio):
    tree = KDTree(np.zeros((1, 1)) * ours)
    assert tree.query(np.ones(1) * theirs)[0] == pytest.approx(ratio, 1e-7, 0)


def test_an_angle_is_no_astronomical_unit():
    with pytest.raises(ValueError, match="cannot be converted to AU"):
        KDTree(STARS * u.AU).count_radius([0, 0], 2 * PINT.degree)
