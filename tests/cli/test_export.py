"""export: which rows it writes, and what each format keeps of them."""

import io
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import geopandas
import laspy
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pyproj
import pytest
import shapely
from astropy.table import Table as AstropyTable

import kdstore
from kdstore.cli import export
from kdstore.index.contents import Contents

pytestmark = pytest.mark.usefixtures("command")  # for its scratch folder

TEXTS = ["007", "=1+1", "NA", "1e5", "Zürich, CH"]


def frame_of(rng, count):
    points = {axis: rng.integers(0, 8000, count) / 8 for axis in "xy"}
    return pd.DataFrame({**points, "id": np.arange(count), "size": rng.integers(0, 500, count)})


def read_back(path):
    if path.endswith(".kds"):
        tree = kdstore.open(path)
        return tree.take(range(tree.n)).to_pandas()
    if path.endswith(".laz"):
        cloud = laspy.read(path)
        names = ["x", "y", *cloud.point_format.extra_dimension_names]
        return pd.DataFrame({name: np.array(cloud[name]) for name in names})
    if path.endswith(".fits"):
        frame = AstropyTable.read(path).to_pandas()
        return frame.assign(text=frame["text"].map(bytes.decode)) if "text" in frame else frame
    if path.endswith(".jsonl"):
        return pd.DataFrame(map(json.loads, Path(path).read_text().splitlines()))
    return pd.read_csv(path) if path.endswith(".csv") else pd.read_parquet(path)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "fits", "laz", "kds"])
def test_the_live_rows_come_in_row_order(rng, command, suffix):
    frame = frame_of(rng, 12_000)
    kdstore.build(frame[:11_000], "index", columns=["id", "size"], folder=True)
    kdstore.update("index", append=frame[11_000:], delete=range(0, 11_000, 7))
    live = frame.drop(range(0, 11_000, 7))
    for words, test in {
        "": "id >= 0",
        "--where size==3": "size == 3",
        "--where 'size<300' --box 0,0,500,600 --box 400,0,700,100": (
            "size < 300 and (x <= 500 and y <= 600 or 400 <= x <= 700 and y <= 100)"
        ),
    }.items():
        command(f"export index -o out.{suffix} --memory 1MB {words}")
        pd.testing.assert_frame_equal(
            read_back(f"out.{suffix}"), live.query(test).reset_index(drop=True)
        )
    command(f"export index -o out.{suffix} --where 'size<0'")
    assert len(read_back(f"out.{suffix}")) == 0
    command(f"export index -o out.{suffix} --columns ''")
    assert np.array_equal(read_back(f"out.{suffix}"), live[["x", "y"]])
    assert sorted(os.listdir()) == ["index", f"out.{suffix}"]


@pytest.mark.parametrize("output", ["out.csv", "out.laz", "out.kds"])
def test_a_few_rows_cost_no_scan(rng, command, monkeypatch, output):
    frame = frame_of(rng, 20_000)
    kdstore.build(frame, "a.kds", columns=["id", "size"])
    scan = Contents._scanned_slots

    def scanned_slots(contents, *arguments, **options):
        assert contents.summary.n < len(frame)
        return scan(contents, *arguments, **options)

    monkeypatch.setattr(Contents, "_scanned_slots", scanned_slots)
    for words, test in (
        ("--box 0,0,50,50", "x <= 50 and y <= 50"),
        ("--where size=7", "size == 7"),
    ):
        command(f"export a.kds -o {output} {words}")
        assert list(read_back(output)["id"]) == list(frame.query(test)["id"])


@pytest.mark.parametrize("space", [{}, {"boxsize": [360, 0]}, {"coords": "lonlat"}])
def test_a_large_box_is_listed_by_halves(rng, command, monkeypatch, space):
    points = rng.integers([0, -90], [360, 91], (1500, 2))
    tree = kdstore.build(points, "a.kds", columns={"id": np.arange(1500)}, **space)
    monkeypatch.setattr(export, "_MOST_LISTED_ROWS", 50)
    boxes = [[10, -80, 300, 90], [-100, -20, 100, 20], [-np.inf, -90, np.inf, 90]]
    for box in boxes + [[300, -90, 100, 50]] * bool(space):
        output, _ = command(f"export a.kds -o - --box {','.join(map(str, box))}")
        expected = sorted(tree.query_box(box[:2], box[2:]).indices)
        assert list(pd.read_csv(io.StringIO(output))["id"]) == expected


def test_text_stays_text(command):
    kdstore.build(np.zeros((5, 2)), "a.kds", columns={"text": TEXTS})
    for suffix in ("jsonl", "parquet", "fits", "kds"):
        command(f"export a.kds -o out.{suffix}")
        assert list(read_back(f"out.{suffix}")["text"]) == TEXTS
    for option, formula in (("", "'=1+1"), ("--raw", "=1+1")):
        lines = io.StringIO(command(f"export a.kds -o - {option}")[0])
        found = pd.read_csv(lines, dtype=str, keep_default_na=False)["text"]
        assert list(found) == [TEXTS[0], formula, *TEXTS[2:]]


def test_a_new_index_is_like_its_source(rng, command):
    options = {"dtype": "float32", "leafsize": 9, "boxsize": 1000, "metadata": {"a": 1}}
    options |= {"crs": "EPSG:2992", "compress": False, "columns": ["size"], "key": "id"}
    old = kdstore.build(frame_of(rng, 99), "a.kds", **options)
    command("export a.kds -o b.kds --where 'id>=9'")
    new = kdstore.open("b.kds")
    for name in ("axes", "crs", "unit", "key", "dtype", "leafsize", "metadata", "compress"):
        assert getattr(new, name) == getattr(old, name)
    assert (list(new.boxsize), new.find(10)) == ([1000, 1000], 1)
    command("export a.kds -o b.kds --columns size")
    assert (list(kdstore.open("b.kds").columns), kdstore.open("b.kds").key) == (["size"], None)


def test_it_never_writes_over_its_index(command):
    kdstore.build([[1, 2]], "a.kds")
    kdstore.build([[1, 2]], "folder.kds", folder=True)
    os.symlink("a.kds", "link.kds")
    os.link("a.kds", "same.laz")
    for words in ("a.kds -o a.kds", "a.kds -o link.kds", "a.kds -o same.laz"):
        assert "the index being exported" in command(f"export {words}", 1)[1]
    for output in ("folder.kds", "folder.kds/b.kds"):
        assert "the index being exported" in command(f"export folder.kds -o {output}", 1)[1]
    assert ".laz, .kds: a.shp" in command("export a.kds -o a.shp", 1)[1]
    assert "only to LAS" in command("export a.kds -o a.csv --scale 1", 1)[1]


@pytest.mark.parametrize("name", ["autzen_trim.laz", "lone-star.laz", "public/old-compressor.laz"])
def test_a_survey_comes_back_bit_for_bit(command, real_data, name):
    command(f"build {real_data(name)} -o a.kds --keep all")
    command("export a.kds -o b.kds")
    command("export b.kds -o out.laz")
    old, new = (
        laspy.read(x, laz_backend=laspy.LazBackend.Laszip) for x in (real_data(name), "out.laz")
    )
    assert new.point_format == old.point_format
    assert new.points.array.tobytes() == old.points.array.tobytes()
    assert [*new.header.scales, *new.header.offsets] == [*old.header.scales, *old.header.offsets]
    first, again = kdstore.open("a.kds"), kdstore.KDTree(kdstore.read("out.laz"))
    assert again.unit == first.unit
    assert again.crs == first.crs or pyproj.CRS(again.crs) == pyproj.CRS(first.crs)


@pytest.mark.parametrize("number", range(11))
@pytest.mark.parametrize("suffix", ["las", "laz"])
def test_every_point_format_comes_back(rng, command, number, suffix):
    header = laspy.LasHeader(version="1.4", point_format=number)
    header.scales, header.offsets = [0.01, 0.00025, 1 / 3], [5e5 + 0.123, -4e6, 0]
    header.add_extra_dims([laspy.ExtraBytesParams(x, x) for x in ("i8", "3f4", "5u1")])
    cloud = laspy.LasData(header, laspy.PackedPointRecord.zeros(200, header.point_format))
    cloud.points.array.view("u1")[:] = rng.integers(0, 127, cloud.points.array.nbytes)
    cloud.write("in.las")
    command("build in.las -o a.kds --keep all --withheld")
    command(f"export a.kds -o out.{suffix}")
    new = laspy.read(f"out.{suffix}")
    assert (new.point_format.id, new.header.are_points_compressed) == (number, suffix == "laz")
    for backend in (laspy.LazBackend.Lazrs, laspy.LazBackend.Laszip):
        found = laspy.read(f"out.{suffix}", laz_backend=backend).points.array
        assert found.tobytes() == cloud.points.array.tobytes()
    assert new.header.global_encoding.gps_time_type == (number not in (0, 2))


def test_other_columns_are_extra_dimensions_with_their_gaps(command):
    gaps = [False, True, False, False]
    columns = {
        "classification": [2, 40, 7, -1],  # which needs a later format
        "count": np.ma.array([255, 0, 1, 0], "u1", mask=False),
        "label": np.ma.array([(1 << 63) - 1, 0, -1, 0], mask=gaps),
        "flag": np.ma.array([True, True, False, True], mask=gaps),
        "height": np.ma.array([0.1, 0, 2, 0], mask=gaps),
    }
    points = [[0.07, 1, 2], [5e6, 1, 2], [3, 1, 2], [np.nan] * 3]
    kdstore.build(points, "a.kds", columns=columns, invalid="skip")
    assert "leaving out 1 row(s) without coordinates" in command("export a.kds -o out.laz")[1]
    cloud, tree = laspy.read("out.laz"), kdstore.KDTree(kdstore.read("out.laz", keep=["all"]))
    assert (cloud.point_format.id, list(cloud.X)) == (6, [7, 500_000_000, 300])
    assert cloud.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[0].max is None
    for name, values in columns.items():
        assert tree.columns[name][:].tolist() == np.ma.array(values)[:3].tolist()


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("name", ["a", "b", "c"], "it is text"),
        ("seen", np.zeros(3, "M8[D]"), "it is date"),
        ("vector", np.zeros((3, 4)), "it is vectors of 4"),
        ("é" * 17, [1, 2, 3], "a name takes from 1 to 32 bytes"),
        ("Z", [1, 2, 3], "that name stands for"),
        ("intensity", [1, 2, 0.5], "its field takes whole numbers from 0 to 65535"),
        ("intensity", np.ma.array([1, 2, 3], mask=[0, 0, 1]), "it has gaps"),
        ("full", np.ma.array([0, 255, 3], "u1", mask=[0, 0, 1]), "it has gaps, and no spare"),
    ],
)
def test_what_las_cannot_hold_is_named(command, name, values, cause):
    kdstore.build(np.eye(3), "a.kds", columns={name: values})
    Path("out.las").write_text("as it was")
    assert f"{name!r} ({cause}" in command("export a.kds -o out.las", 1)[1]
    assert (sorted(os.listdir()), Path("out.las").read_text()) == (
        ["a.kds", "out.las"],
        "as it was",
    )
    command(f"export a.kds -o out.las --columns all,-{name}")


def test_coordinates_are_rounded_only_if_that_is_asked_for(rng, command):
    kdstore.build(points := rng.uniform(0, 100, (50, 3)), "a.kds")
    assert "--scale 1e-07, or a larger" in command("export a.kds -o out.las", 1)[1]
    assert "do not reach x" in command("export a.kds -o out.las --scale 1e-9", 1)[1]
    command("export a.kds -o out.las --scale 0.001")
    assert np.abs(laspy.read("out.las").xyz - points).max() <= 0.0005
    kdstore.update(kdstore.build(kdstore.read("out.las"), "b.kds"), append=[[0.00001, 0, 0]])
    assert "do not hold every x" in command("export b.kds -o again.las")[1]
    assert list(laspy.read("again.las").header.scales) == [1e-5, 1e-3, 1e-3]
    kdstore.build(np.eye(4), "c.kds")
    assert "2 or 3 coordinates, not 4" in command("export c.kds -o out.las", 1)[1]


@pytest.mark.parametrize("name", ["intensity", "wavepacket_size"])  # one for each encoder
def test_a_failed_write_is_one_line_and_leaves_nothing(rng, name):
    columns = {name: np.arange(9000)}
    kdstore.build(rng.integers(0, 1 << 30, (9000, 3)), "a.kds", columns=columns)
    done = subprocess.run(
        [sys.executable, "-m", "kdstore", "export", "a.kds", "-o", "out.laz"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000)),
        capture_output=True,
        text=True,
    )
    assert (done.stderr, os.listdir()) == ("kdstore: error: File too large\n", ["a.kds"])


def test_heights_go_back_to_their_systems_unit(command):
    system = pyproj.CRS("EPSG:2992+5703")  # feet across, and metres up
    points = geopandas.points_from_xy([1.5, 2], [3, 4], [10.25, 20.01])
    geopandas.GeoDataFrame(geometry=points, crs=system).to_parquet("in.parquet")
    command("build in.parquet -o a.kds")
    command("export a.kds -o out.las")
    command("export a.kds -o out.parquet")
    cloud, frame = laspy.read("out.las"), geopandas.read_parquet("out.parquet")
    assert (cloud.header.parse_crs(), frame.crs, list(cloud.Z)) == (system, system, [1025, 2001])
    np.testing.assert_allclose(frame.geometry.z, [10.25, 20.01], rtol=1e-15)


@pytest.mark.parametrize(("crs", "heights"), [(4326, None), (4269, None), (3035, [5.5, 6, 7])])
def test_geoparquet_comes_back_equal(command, crs, heights):
    points = geopandas.points_from_xy([151.21, 1 / 3, 0], [-33.87, 48, 0], heights)
    points[2] = None
    columns = {"name": TEXTS[:3], "id": [1, 2, 3], "count": pd.array([1 << 60, None, 1])}
    old = geopandas.GeoDataFrame(columns, geometry=points, crs=crs)
    old.to_parquet("in.parquet")
    command("build in.parquet -o a.kds --keep all --skip-invalid")
    command("export a.kds -o out.parquet")
    new = geopandas.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(new.to_wkb(), old.to_wkb())
    about = json.loads(pq.read_metadata("out.parquet").metadata[b"geo"])["columns"]["geometry"]
    assert (new.crs, about["geometry_types"]) == (old.crs, ["Point Z" if heights else "Point"])


@pytest.mark.parametrize(
    ("options", "crs"),
    [({"coords": "latlon"}, "OGC:CRS84"), ({"axes": ["y", "x"], "crs": "EPSG:3035"}, "EPSG:3035")],
)
def test_maps_have_east_first(command, options, crs):
    kdstore.build([[48.5, 2.25]], "a.kds", columns={"geometry": [7]}, **options)
    command("export a.kds -o out.parquet")
    command("export a.kds -o out.las")
    frame, cloud = geopandas.read_parquet("out.parquet"), laspy.read("out.las")
    assert (frame.crs, frame.geometry[0].wkt, frame["geometry"][0]) == (crs, "POINT (2.25 48.5)", 7)
    assert cloud.xyz.tolist() == [[2.25, 48.5, 0]]
    assert cloud.header.parse_crs().equals(crs, ignore_axis_order=True)


def test_a_late_gap_leaves_integers_exact_in_pandas(rng, command):
    ids = np.ma.array((1 << 60) + np.arange(5000), mask=np.arange(5000) == 4999)
    kdstore.build(rng.random((5000, 2)), "a.kds", columns={"id": ids})
    command("export a.kds -o out.parquet --memory 1MB")
    assert pd.read_parquet("out.parquet")["id"].tolist() == [*ids[:-1].tolist(), pd.NA]


@pytest.mark.parametrize("is_absolute", [False, True])
def test_no_output_replaces_a_source(command, monkeypatch, is_absolute):
    (source := Path("a.csv").absolute()).write_text(text := "x,y,other\n1,2,3\n")
    command(f"build {source if is_absolute else source.name} -o a.kds")
    for line in ("export a.kds", "query a.kds --point 0,0", "cluster a.kds --radius 1"):
        for output in ("a.csv", source):
            assert "a source" in command(f"{line} -o {output}", 1)[1]
    os.mkdir("below")
    monkeypatch.chdir("below")
    assert "a source" in command("export ../a.kds -o ../a.csv", 1)[1]
    assert source.read_text() == text


@pytest.mark.parametrize("offset", [0, 100 / 3])
def test_heights_beside_two_axes_come_back_as_z(rng, command, offset):
    points, z = rng.integers(0, 80, (99, 2)), rng.integers(0, 10**6, 99) * 0.001 + offset
    columns = {"z": z, "id": np.arange(99)}
    kdstore.build(points, "a.kds", coords="lonlat", columns=columns, folder=True)
    for option in ("", "--scale 1e-7"):
        assert "every Z" not in command(f"export a.kds -o a.laz {option}")[1]
        np.testing.assert_allclose(laspy.read("a.laz").z, z, rtol=0, atol=1e-6 if option else 1e-12)
    assert "every Z is 0" in command("export a.kds -o a.laz --columns id")[1]
    kdstore.update("a.kds", set_columns={"z": np.where(z > 500, np.nan, z)})
    assert "'z' (it has gaps" in command("export a.kds -o a.laz", 1)[1]


def test_what_would_surprise_is_noted_or_refused(command):
    kdstore.build([[1, 2]], "sky.kds", coords="radec")
    assert "no coordinate system" in command("export sky.kds -o a.las")[1]
    assert "half way round" in command("export sky.kds -o - --box 20,0,10,5")[1]
    assert "half way round" not in command("export sky.kds -o - --box 350,0,10,5")[1]
    assert "not COPC" in command("export sky.kds -o a.COPC.laz", 1)[1]
    assert "only to CSV" in command("export sky.kds -o a.kds --raw", 1)[1]
    kdstore.build([[1, 2, 3]], "a.kds")
    assert "-inf and inf" in command("export a.kds -o - --box 0,0,1,1", 1)[1]


@pytest.mark.parametrize(
    ("axes", "system"),
    [
        ("easting,northing", "27700"),
        ("northing,easting", "27700"),
        ("y,x", "27700"),
        ("N,E", "27700"),
        ("height,northing,easting", "27700"),
        ("lat,lon", "4326 --coords cartesian"),
    ],
)
def test_geometries_meet_the_axes_whatever_their_order(command, axes, system):
    Path("in.csv").write_text("easting,northing,height,x,y,lon,lat,E,N\n1,20,300,1,20,1,20,1,20\n")
    command(f"build in.csv -o map.kds --axes {axes} --crs {system}")
    point = kdstore.open("map.kds").data[0]
    command("export map.kds -o out.parquet")
    frame = geopandas.read_parquet("out.parquet")[["geometry"]]
    assert frame.geometry[0].coords[0] == (1, 20, 300)[: len(point)]
    frame.to_parquet("points.parquet")
    for line in ["points.parquet", "points.parquet --axes geometry", "points.parquet --ignore-crs"]:
        command(f"add map.kds {line}")
    tree = kdstore.update("map.kds", append=frame)
    assert tree.data.tolist() == [point.tolist()] * 5
    assert tree.query(frame.geometry[0])[0] == 0
    assert tree.match(frame, axes=["geometry"])["distance"] == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("add map.kds in.csv --axes easting,northing", "in the index's order: y, x"),
        ("add map.kds in.csv --axes lat,lon", "is in degrees, but the index in OSGB36"),
        ("add map.kds in.csv", "the index stores that column, so give it too"),
        ("build in.csv -o new.kds --axes 7,8 --crs 27700 --coords cartesian", '"x (km)"'),
        ("build in.csv -o new.kds --axes 1,2 --crs 4326", "(EPSG:4326) is the right system"),
        ("build in.csv -o new.kds --axes lat,lon --crs 27700", "takes degrees, but --crs is"),
        ("build map.kds -o new.kds --crs 27700", "as kdstore export does"),
    ],
)
def test_slips_with_a_maps_axes_are_refused(command, line, message):
    Path("in.csv").write_text(
        "easting,northing,x,y,lon,lat,east (km),north (km)\n1,20,1,20,1,20,1,20\n"
    )
    kdstore.build([[20, 1]], "map.kds", axes=["y", "x"], crs=27700, columns={"cluster": [0]})
    assert message in command(line, 1)[1]


def test_a_geometrys_z_does_not_stand_in_for_another_axis(command):
    frame = geopandas.GeoDataFrame(
        {"height": [7.0]}, geometry=[shapely.Point(1, 20, 300)], crs=27700
    )
    frame.to_parquet("in.parquet")
    kdstore.build([[1, 20, 7]], "map.kds", axes=["x", "y", "height"], crs=27700)
    command("add map.kds in.parquet")
    assert kdstore.open("map.kds").data.tolist() == [[1, 20, 7]] * 2
    for axes in ["x,y,time", "easting,northing,time", "easting,northing,height", "time,x,y"]:
        kdstore.build([[1, 20, 7]], "map.kds", axes=axes.split(","), crs=27700)
        assert "has no column" in command("add map.kds in.parquet", 1)[1]
    with pytest.raises(ValueError, match="the index has the axes time, x, y"):
        kdstore.update("map.kds", append=frame[["geometry"]])
