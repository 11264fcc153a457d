"""Coordinate systems: those that data declares, the one that a build states, and their units."""

import math
import subprocess
import sys

import astropy.units as u
import dask.array as da
import dask.dataframe as dd
import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
import xarray as xr
from astropy.coordinates import SkyCoord
from numpy.testing import assert_allclose

import kdstore
from kdstore import KDTree
from kdstore.arguments.ground import is_world_map
from kdstore.ingest.crs import agree, as_wkt, combined
from kdstore.integrations import dask as kd

XY = np.array([[10.0, 60], [11, 60]])
XYZ = np.array([[10.0, 60, 100], [11, 60, 200]])
MOON = "IAU_2015:30100"
SHIFTED = "+proj=utm +zone=32 +ellps=intl +towgs84={}"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def series(crs, points=XY):
    return gpd.GeoSeries(shapely.points(points), crs=crs)


def saved(crs, points=XY, name="a.parquet"):
    series(crs, points).to_frame("geometry").to_parquet(name)
    return kdstore.read(name)


def csv(text, **options):
    with open("a.csv", "w") as file:
        file.write(text)
    return kdstore.read("a.csv", **options)


def ed50(shift):
    text = pyproj.CRS(23032).to_wkt("WKT1_GDAL")
    return text.replace('AUTHORITY["EPSG","6230"]', f"TOWGS84[{shift},0,0,0,0]")


def name_of(tree):
    return pyproj.CRS(tree.crs).name


def as_released(monkeypatch, data, **fields):
    """Build a file whose geometry has fields that only an earlier release would have written."""
    from kdstore.format.geometry import Geometry

    own = Geometry.to_fields
    with monkeypatch.context() as patch:
        patch.setattr(Geometry, "to_fields", lambda self: own(self) | fields)
        kdstore.build(data, "old.kds")
    return kdstore.open("old.kds")


@pytest.mark.parametrize("crs", [MOON, "IAU_2015:49902", "IAU_2015:29900"])
def test_another_body_is_not_measured_as_the_earth(crs):
    earth = KDTree(XY, coords="lonlat")
    for call in (
        lambda: KDTree(series(crs)),
        lambda: KDTree(saved(crs)),
        lambda: KDTree(XY, coords="latlon", crs=crs),
        lambda: KDTree(iter([XY, series(crs)]), coords="lonlat"),
        lambda: kdstore.ShardWriter("folder", 2, coords="lonlat", crs=crs),
        lambda: earth.query(series(crs)),
        lambda: earth.match(saved(crs)),
        lambda: earth.updated(series(crs)),
    ):
        with pytest.raises(ValueError, match=r"are the Earth's; .*coords='radec'"):
            call()


def test_the_moon_is_measured_in_degrees_of_arc(command):
    points = np.array([[10.0, 0], [11, 0]])
    saved(MOON, points)
    assert "30,323 m" in command("build a.parquet -o moon.kds", status=1)[1]
    command("build a.parquet -o moon.kds --coords radec")
    for tree in (
        kdstore.open("moon.kds"),
        KDTree(series(MOON, points), coords="radec"),
        KDTree(points, coords="radec", crs=MOON),
    ):
        assert_allclose(tree.query(series(MOON, points), 2)[0], [[0, 1], [0, 1]])
        for other in (series(4326), SkyCoord(10, 0, unit="deg")):
            with pytest.raises(ValueError, match="Moon"):
                tree.query(other)


def test_a_released_index_of_the_moon_still_opens(monkeypatch):
    tree = as_released(monkeypatch, series(4326, [[10, 0], [11, 0]]), crs=as_wkt(MOON))
    assert tree.query([10, 0], 2)[0][1] == pytest.approx(111_195, abs=1)
    assert kdstore.update(tree, append=[[12, 0]]).n == 3
    with pytest.raises(ValueError, match="another body"):
        tree.count_radius([10, 0], 40 * u.km)


def test_a_length_is_no_radius_on_web_mercator(command):
    places = series(4326, [[10, 60], [10.018, 60]])  # 1,001 m apart
    tree = kdstore.build(places.to_crs(3857), "map.kds")
    here, r = tree.data[0], 1.5 * u.km
    for call in (
        lambda: tree.count_radius(here, r),
        lambda: tree.count_radius(tree.data, [1, 1500 * u.m]),
        lambda: tree.count_radius(here, xr.DataArray(1.5, attrs={"units": "km"})),
        lambda: tree.query(here, distance_upper_bound=r),
        lambda: tree.match(here, radius=r),
        lambda: tree.query_pairs(r),
        lambda: tree.count_neighbors(tree, r),
        lambda: tree.sparse_distance_matrix(tree, r),
    ):
        with pytest.raises(ValueError, match=r"Web Mercator.*longitude and latitude"):
            call()
    line = f"query map.kds --point {here[0]},{here[1]} --radius"
    assert "longitude and latitude" in command(f"{line} 1.5km", status=1)[1]
    command(f"{line} 1500")
    assert [tree.count_radius(here, x) for x in (2003, 2004)] == [1, 2]
    for fitting in (places, places.to_crs(32632)):
        assert KDTree(fitting).count_radius(fitting[:1], r).tolist() == [2]


WORLD_MAPS = [3857, 3395, 3832, 3994, 4087, 6933, 8857, "ESRI:54009", "ESRI:54016", "ESRI:54032"]
REGIONAL_MAPS = [32633, 27700, 2154, 2263, 5070, 3035, 3031, 3001, 3388, 2056, 28992, 5514]


@pytest.mark.parametrize("crs", WORLD_MAPS + REGIONAL_MAPS)
def test_world_maps_are_those_whose_scale_is_far_from_true(crs):
    west, south, east, north = pyproj.CRS(crs).area_of_use.bounds
    latitudes = np.linspace(south, north, 9)[1:-1]
    middle = np.full(7, (west + east + 360 * (east < west)) / 2)
    scales = pyproj.Proj(pyproj.CRS(crs)).get_factors(middle, latitudes)
    error = max(max(scales.tissot_semimajor) - 1, 1 - min(scales.tissot_semiminor))
    assert is_world_map(as_wkt(crs)) == (error > 0.1) == (crs in WORLD_MAPS)


def test_a_world_map_is_known_however_it_is_spelled():
    old = "+proj=merc +a=6378137 +b=6378137 +nadgrids=@null"
    for crs in (old, pyproj.CRS(3857).to_wkt("WKT1_ESRI"), "EPSG:3857+5773", "+proj=wintri"):
        assert is_world_map(as_wkt(crs))
    for crs in (4326, 4978, SHIFTED.format("1,2,3"), "+proj=longlat +ellps=intl +towgs84=1,2,3"):
        assert not is_world_map(as_wkt(crs))


def test_a_radius_needs_no_pyproj():
    kdstore.build(XY, "map.kds", crs=32633)
    program = """
        import sys, kdstore, astropy.units as u
        tree = kdstore.open("map.kds")
        counts = [int(tree.count_radius({"x": 10, "y": 60}, r)) for r in ([0.5], 200 * u.cm)]
        print(counts, "pyproj" in sys.modules)
    """
    output = subprocess.check_output([sys.executable, "-c", f"if 1:{program}"], text=True)
    assert output == "[1, 2] False\n"


@pytest.mark.parametrize("version", ["WKT1_GDAL", "WKT1_ESRI", "WKT2_2015"])
@pytest.mark.parametrize(
    "crs", [3006, 2180, 31467, 2193, 3035, 32661, 5513, 4326, "EPSG:3006+5613"]
)
def test_a_system_agrees_with_itself(crs, version):
    tree, text = KDTree(series(crs)), pyproj.CRS(crs).to_wkt(version)
    assert tree.query(series(text))[1].tolist() == [0, 1]
    assert tree.count_neighbors(KDTree(series(text)), 0) == 2


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        ("+proj=tmerc +lon_0=-99 +datum=NAD27", "+proj=tmerc +lon_0=-99 +datum=NAD83", "1983"),
        (SHIFTED.format("-87,-98,-121"), SHIFTED.format("-84,-107,-120"), "-84,-107,-120"),
        (ed50("-87,-98,-121"), ed50("-84,-107,-120"), 'X-axis translation",-84'),
        ("EPSG:25832+5799", "EPSG:25832+5783", "DHHN92"),
        ("EPSG:26910+5703", "EPSG:26910+5702", "NGVD29"),
        ("EPSG:26910+5703", "EPSG:26910+6357", "depth"),
        ("EPSG:32633+5773", pyproj.CRS(32633).to_3d(), "EGM96"),
        (3006, 3007, "EPSG:3007"),
        (3006, pyproj.CRS(3006).to_wkt("WKT1_GDAL").replace("500000", "400000"), "400000"),
    ],
    ids=range(9),
)
def test_different_datums_are_never_mixed(ours, theirs, words):
    tree, other = KDTree(series(ours, XYZ)), series(theirs, XYZ)
    for call in (
        lambda: tree.query(other),
        lambda: tree.match(other),
        lambda: tree.updated(other),
        lambda: tree.updated(KDTree(other)),
        lambda: tree.query_ball_tree(KDTree(other), 1),
        lambda: KDTree(iter([series(ours, XYZ), other])),
        lambda: KDTree(other, crs=ours),
    ):
        with pytest.raises(ValueError, match=words):
            call()


def test_what_a_system_leaves_unsaid_agrees_and_can_be_added():
    plain = pyproj.CRS("+proj=utm +zone=32 +ellps=intl")
    three, seven = (as_wkt(SHIFTED.format(x)) for x in ("1,2,3", "1,2,3,0,0,0,0"))
    high, low = (as_wkt(pyproj.crs.CompoundCRS("c", [plain, x])) for x in (5703, 5702))
    assert all(agree(three, x) for x in (seven, high, low, as_wkt(plain)))
    for both in (combined(three, high), combined(high, three)):
        others = (three, high, low, as_wkt(SHIFTED.format("4,5,6")))
        assert [agree(both, x) for x in others] == [True, True, False, False]


@pytest.mark.parametrize("first", [None, 26910])
def test_a_later_table_can_be_the_first_to_name_the_heights(first):
    systems = (first, "EPSG:26910+5703", "EPSG:26910+5702")
    tables = [series(x, XYZ) for x in systems]
    paths = [saved(x, XYZ, f"{i}.parquet").paths[0] for i, x in enumerate(systems)]
    writer = kdstore.ShardWriter("folder", 3)
    shards = [writer.write_points(i, x, [2 * i, 2 * i + 1]) for i, x in enumerate(tables)]
    for call in (
        lambda: KDTree(iter(tables)),
        lambda: KDTree(kdstore.read(paths)),
        lambda: KDTree(tables[0]).updated(kdstore.read(paths[1:])),
        lambda: kdstore.build(kdstore.read(paths[:2]), "a.kds").query(tables[2]),
        lambda: writer.publish(6, shards),
    ):
        with pytest.raises(ValueError, match="NGVD29"):
            call()


@pytest.mark.parametrize("folder", [False, True])
def test_an_index_remembers_the_heights_of_an_append(folder):
    before = kdstore.build(series(26910, XYZ), "index", folder=folder)
    kdstore.update(before, append=series("EPSG:26910+5703", XYZ))
    with pytest.raises(ValueError, match=r"NGVD29.*NAVD88"):
        kdstore.update(before, append=series("EPSG:26910+5702", XYZ))
    assert kdstore.update(before, delete=[0]).n_indexed == 3
    kdstore.compact("index").verify()
    assert name_of(kdstore.open("index")) == "NAD83 / UTM zone 10N + NAVD88 height"


def test_a_shard_writer_asks_whether_degrees_are_flat():
    with pytest.raises(ValueError, match="coords='latlon' or coords='lonlat'"):
        kdstore.ShardWriter("folder", 2, crs=4326)
    writer = kdstore.ShardWriter("folder", 2, crs=4326, axes=["lat", "lon"])
    assert writer.publish(2, [writer.write_points(0, XY, [0, 1])]).coords == "latlon"


def test_heights_on_one_datum_are_converted():
    tree = KDTree(series("EPSG:26910+5703", XYZ)).updated(series("EPSG:26910+8228", XYZ))
    assert_allclose(tree.data[:, 2], [100, 200, 30.48, 60.96])


def test_a_unit_is_known_by_its_size(monkeypatch):
    renamed = pyproj.CRS(2263).to_wkt("WKT1_ESRI").replace("US survey foot", "Pied")
    renamed = renamed.replace("Foot_US", "Pied").replace("0.304800609601219", "0.3048006096")
    assert KDTree(series(renamed)).unit == "ftUS"
    tree = KDTree(series("EPSG:2314+5703", XYZ))  # in Clarke's feet
    assert (tree.unit, tree.data[0, 2]) == ("0.3047972654 m", pytest.approx(100 / 0.3047972654))
    flat = KDTree(series(2314))
    assert [flat.count_radius(XY[0], x * u.mm) for x in (304.797, 304.798)] == [1, 2]
    old = as_released(monkeypatch, series(2314), unit="Clarke's foot")
    assert old.query(series(2314))[0].tolist() == [0, 0]
    assert old.count_neighbors(flat, 0) == 2


UNDECLARED = {
    "array": lambda: XY,
    "frame": lambda: pd.DataFrame(XY, columns=["x", "y"]),
    "series": lambda: series(None),
    "shapes": lambda: list(shapely.points(XY)),
    "chunks": lambda: iter([XY[:1], XY[1:]]),
    "csv": lambda: csv("x,y\n10,60\n11,60\n"),
    "parquet": lambda: saved(None),
    "tree": lambda: KDTree(XY),
}


@pytest.mark.parametrize("kind", UNDECLARED)
def test_a_stated_projection(kind):
    data = UNDECLARED[kind]
    for tree in (
        KDTree(data(), crs=2263),
        kdstore.build(data(), "a.kds", crs="EPSG:2263"),
        kdstore.build(data(), "folder", crs=pyproj.CRS(2263), folder=True),
    ):
        assert (pyproj.CRS(tree.crs).to_epsg(), tree.unit) == (2263, "ftUS")
        assert tree.count_radius(series(2263), 31 * u.cm).tolist() == [2, 2]
        with pytest.raises(ValueError, match="zone 33N"):
            tree.query(series(32633))


@pytest.mark.parametrize("kind", UNDECLARED)
def test_a_stated_system_in_degrees(kind):
    is_unnamed = kind in ("array", "chunks", "tree")
    if is_unnamed:
        with pytest.raises(ValueError, match=r"coords='latlon' or coords='lonlat'.*'cartesian'"):
            KDTree(UNDECLARED[kind](), crs=4326)
    tree = KDTree(UNDECLARED[kind](), crs=4326, coords="lonlat" if is_unnamed else None)
    assert (tree.coords, name_of(tree)) == ("lonlat", "WGS 84")
    assert_allclose(tree.query(series(4326), 2)[0], [[0, 55_597]] * 2, atol=1)


@pytest.mark.parametrize(
    "crs", [("EPSG", 32633), {"proj": "utm", "zone": 33}, pyproj.CRS(32633).to_json_dict()]
)
def test_a_system_may_be_stated_as_pyproj_takes_it(crs):
    assert pyproj.CRS(KDTree(XY, crs=crs).crs).utm_zone == "33N"


def test_a_stated_system_settles_what_names_leave_open():
    frame = pd.DataFrame({"lat": [60.0], "lon": [10.0]})
    assert KDTree(frame, crs=4326).coords == "latlon"
    flat = KDTree(frame, crs=4326, coords="cartesian")
    assert (flat.unit, flat.query(series(4326))[0].tolist()) == ("deg", [0, 1])


def test_a_stated_system_adds_to_the_declared_one():
    for stated, declared in ((26910, "EPSG:26910+5703"), ("EPSG:26910+5703", 26910)):
        assert "NAVD88" in name_of(KDTree(series(declared, XYZ), crs=stated))
    for data in (series("EPSG:26910+8228", XYZ), saved("EPSG:26910+8228", XYZ)):
        assert_allclose(KDTree(data, crs="EPSG:26910+8228").data[:, 2], [30.48, 60.96])
    assert_allclose(KDTree(series(4807), crs=4807).data, XY * 0.9)
    saved(32632)
    assert "33N" in name_of(KDTree(kdstore.read("a.parquet", ignore_crs=True), crs=32633))


def test_points_with_a_unit_are_converted_to_the_stated_systems():
    named = pd.DataFrame(XY, columns=["x (km)", "y (km)"])
    for data in (XY * u.km, named, KDTree(XY * u.km), csv(named.to_csv(index=False))):
        tree = KDTree(data, crs=32633)
        assert (tree.unit, tree.data.tolist()) == ("m", (1000 * XY).tolist())
    assert KDTree(KDTree(XY * u.km, boxsize=100), crs=32633).boxsize.tolist() == [1e5, 1e5]
    mixed = {"x": [1] * u.m, "y": [2] * u.m, "z": [100] * u.imperial.ft}
    assert_allclose(KDTree(mixed, crs="EPSG:26910+8228").data, [[1, 2, 30.48]])


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (XY, {"crs": "nonsense"}, "not understood"),
        (XY, {"crs": 5703}, "NAVD88.*2 coordinates"),
        (XY, {"crs": 4978}, "3 axes, but there are 2"),
        (np.ones((2, 5)), {"crs": 32633}, "2 axes, but there are 5"),
        (XY, {"crs": 32633, "coords": "lonlat"}, "takes degrees.*which is in m"),
        (XY, {"crs": 4807, "coords": "lonlat"}, "takes degrees.*which is in grad"),
        (XY, {"crs": 4326, "coords": "radec"}, "for the sky"),
        (XY, {"crs": 32633, "axes": ["x_km", "y_km"]}, "in m, but an axis is 'x_km'$"),
        (XY, {"crs": 32633, "axes": ["east_km", "north_km"]}, r"'east_km'; .* \"x \(km\)\""),
        (XY * u.s, {"crs": 32633}, "cannot be converted to m"),
        (XYZ, {"crs": 4326, "coords": "cartesian"}, "cannot be added to heights"),
        (XYZ, {"crs": "EPSG:26910+8228"}, "heights are in ft and the rest in m"),
        (series(None, XYZ), {"crs": 4326}, "leaves the heights out"),
        (series(4326), {"crs": 32633}, "does not convert points"),
        ({"lat": [1], "lon": [2]}, {"crs": 32633}, "lat, lon in degrees"),
    ],
)
def test_a_stated_system_that_does_not_suit_is_refused(data, options, words):
    with pytest.raises(ValueError, match=words):
        KDTree(data, **options)


@pytest.mark.parametrize(
    ("options", "unit"), [({"crs": 2263}, "ftUS"), ({"crs": 4326, "coords": "lonlat"}, "deg")]
)
def test_shards_take_a_stated_system(options, unit):
    writer = kdstore.ShardWriter("written", 2, **options)
    shards = [writer.write_points(0, XY[:1], [0])]
    shards.append(writer.write_points(1, series(options["crs"])[1:], [1]))
    with pytest.raises(ValueError, match="zone 33N"):
        writer.write_points(2, series(32633), [2, 3])
    frame = dd.from_pandas(pd.DataFrame(XY, columns=["x", "y"]), 2)
    for tree in (
        writer.publish(2, shards),
        kd.build(da.from_array(XY, 1), "array", **options),
        kd.build(frame, "frame", crs=options["crs"]),
    ):
        assert (pyproj.CRS(tree.crs).to_epsg(), tree.unit) == (options["crs"], unit)
        assert tree.query(series(options["crs"]))[0].tolist() == [0, 0]


@pytest.mark.parametrize("names", [("x (km)", "y (km)"), ("x_km", "y_km"), ("X [km]", "Y [km]")])
def test_a_unit_in_a_frames_names_is_converted(names, monkeypatch):
    metres = pd.DataFrame({"x (m)": [1.0, 1000], "y (m)": [0.0, 0]})
    given = pd.DataFrame([[1.0, 0]], columns=names)
    for tree in (KDTree(metres), as_released(monkeypatch, metres, unit=None)):
        assert (tree.unit, tree.query(metres)[1].tolist()) == ("m", [0, 1])
        if "_" in names[0]:  # other names, so they go by position and only in a query
            assert tree.query(given)[1].tolist() == [1]
            continue
        for data in (given, given.to_dict("records"), csv(given.to_csv(index=False))):
            assert tree.match(data)["distance"].tolist() == [0]
            assert tree.updated(data).data[2].tolist() == [1000, 0]


def test_an_indexs_own_names_always_match(monkeypatch):
    for names in (["x (m)", "y (km)"], ["x (m)", "y (deg)"], ["x (m)", "y (furlongs)"]):
        frame = pd.DataFrame(XY, columns=names)
        for tree in (KDTree(frame, coords="cartesian"), KDTree(XY, axes=names)):
            assert tree.query(frame)[0].tolist() == [0, 0]
            assert tree.match(csv(frame.to_csv(index=False)))["distance"].tolist() == [0, 0]


def test_a_gradient_is_no_angle():
    frame = pd.DataFrame(XY, columns=["x_grad", "y_grad"])
    for tree in (KDTree(frame), KDTree(csv(frame.to_csv(index=False), axes=list(frame)))):
        assert (tree.unit, tree.data.tolist()) == (None, XY.tolist())
    assert KDTree(XY).query(frame)[0].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("names", "coords"),
    [(["lat", "lon"], "latlon"), (["lng", "Latitude"], "lonlat"), (["ra", "dec"], "radec")],
)
def test_degrees_are_flat_only_when_that_is_said(names, coords):
    frame = pd.DataFrame(XY, columns=names)
    for call in (
        lambda: KDTree(frame),
        lambda: KDTree(frame.to_dict("records")),
        lambda: KDTree(XY, axes=names),
        lambda: kdstore.build(iter([frame]), "a.kds"),
        lambda: kd.build(dd.from_pandas(frame, 1), "folder"),
    ):
        with pytest.raises(ValueError, match=f"pass coords='{coords}'; .*coords='cartesian'"):
            call()
    assert KDTree(frame, coords="cartesian").query(XY[0], 2)[0].tolist() == [0, 1]


def test_a_star_near_the_pole_is_found():
    stars = pd.DataFrame({"dec": [80.0], "ra": [10 + 5 / 3600]})
    with pytest.raises(ValueError, match="pass coords='radec'; "):
        KDTree(stars)
    distance = KDTree(stars, coords="radec").query([10, 80], distance_upper_bound=2 * u.arcsec)[0]
    assert distance * 3600 == pytest.approx(5 * math.cos(math.radians(80)))
