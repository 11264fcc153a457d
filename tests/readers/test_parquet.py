"""kdstore.read, on Parquet files and folders."""

import datetime as dt
import json
import os
import struct
import subprocess
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyproj
import pytest
import shapely
from numpy.testing import assert_array_equal
from reading import columns_of, tree_of

import kdstore
from kdstore import KDTree

pytestmark = pytest.mark.usefixtures("command")  # for its scratch folder

POINTS = np.array([[1001, 2, 3], [1004, 5, 6], [1007, 8, 9]])


def write(columns, name="a.parquet", metadata=None, **options):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    pq.write_table(pa.table(columns, metadata=metadata), name, **options)
    return name


def beside_points(**columns):
    count = len(next(iter(columns.values())))
    return {"x": np.arange(count) * 1.0, "y": np.zeros(count), **columns}


def run_python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_parquet_decimals_are_the_floats_of_their_digits():
    texts = [f"47.600{i:03}" for i in range(1000)]
    column = pa.array(map(Decimal, texts), pa.decimal128(9, 6))
    pq.write_table(pa.table({"x": column, "y": column}), "a.parquet.gzip", compression="gzip")
    assert tree_of("a.parquet.gzip").data[:, 0].tolist() == list(map(float, texts))


def test_a_partitioned_folder_brings_its_partitions():
    ids = [uuid.UUID(int=i) for i in range(12)]
    table = pa.table(
        {
            "x": range(12),
            "y": range(12),
            "year": range(12),
            "zip": ["01234", "a/b", None] * 4,
            "id": pa.array([x.bytes for x in ids], pa.uuid()),
        }
    )
    pq.write_to_dataset(table, "folder", partition_cols=["year", "zip"])
    Path("folder/_SUCCESS").touch()
    expected = table.select(["year", "zip"]).to_pydict() | {"id": list(map(str, ids))}
    assert columns_of(tree_of("folder", keep=list(expected))) == expected
    assert tree_of("folder", axes=["year"]).data[:, 0].tolist() == list(range(12))
    Path("folder/_delta_log").mkdir()
    with pytest.raises(ValueError, match="Delta"):
        tree_of("folder")


def test_a_parquet_page_with_a_wrong_checksum_is_an_error():
    options = {"write_page_checksum": True, "compression": "none", "write_statistics": False}
    pq.write_table(pa.table({"x": [1.5], "y": [2.5]}), "a.parquet", **options)
    content = Path("a.parquet").read_bytes()
    Path("a.parquet").write_bytes(content.replace(struct.pack("d", 1.5), struct.pack("d", 7)))
    with pytest.raises(ValueError, match=r"a\.parquet .*checksum"):
        tree_of("a.parquet")


@pytest.mark.parametrize("encoding", ["WKB", "geoarrow"])
def test_geoparquet_points(command, encoding):
    points = [shapely.Point(2.35, 48.86), None, shapely.Point(48.86, 2.35)]
    places = gpd.GeoDataFrame({"name": [*"abc"]}, geometry=points, crs=4326)
    for name, frame in (("degrees", places), ("mapped", places.to_crs(3857))):
        frame.to_parquet(f"{name}.parquet", geometry_encoding=encoding)
    with pytest.raises(ValueError, match="row 1: geometry is missing"):
        tree_of("degrees.parquet")
    for options in ({}, {"coords": "latlon"}, {"axes": "geometry"}):
        tree = tree_of("degrees.parquet", skip_invalid=True, keep="name", **options)
        assert tree.query({"lat": 48.86, "lon": 2.35}) == (0, 0)
    tree.save("degrees.kds")
    assert "\n2,2,0.0,c" in command("query degrees.kds degrees.parquet --skip-invalid")[0]
    assert "EPSG:3857" in command("query degrees.kds mapped.parquet", status=1)[1]
    tree = tree_of("mapped.parquet", skip_invalid=True)
    assert (tree.unit, tree.query(places[2:].to_crs(3857))[0]) == ("m", 0)


@pytest.mark.parametrize("flavor", ["iso", "extended"])
@pytest.mark.parametrize("byte_order", [0, 1])
def test_every_spelling_of_wkb(flavor, byte_order):
    shapes = shapely.set_srid([*shapely.points(POINTS), shapely.box(0, 0, 1, 1)], 3857)
    options = {"flavor": flavor, "byte_order": byte_order, "include_srid": flavor != "iso"}
    geo = {"primary_column": "g", "columns": {"g": {"encoding": "WKB", "crs": None}}}
    table = pa.table({"g": shapely.to_wkb(shapes, **options)}, metadata={"geo": json.dumps(geo)})
    pq.write_table(table, "a.parquet")
    assert_array_equal(tree_of("a.parquet", skip_invalid=True).data, [*POINTS, [np.nan] * 3])


def test_geoparquet_with_coordinates_of_its_own():
    places = gpd.GeoDataFrame(geometry=shapely.points(POINTS[:, :2]), crs=32632)
    places.assign(x=places.geometry.x, y=places.geometry.y).to_parquet("a.parquet")
    assert "zone 32N" in tree_of("a.parquet").crs
    places.assign(x=1.0, y=2.0).to_parquet("a.parquet")
    assert (tree_of("a.parquet").crs, tree_of("a.parquet").data[0].tolist()) == (None, [1, 2])
    places.set_geometry(places.buffer(1)).assign(stop_lat=1, stop_lon=2).to_parquet("a.parquet")
    assert tree_of("a.parquet").axes == ("stop_lat", "stop_lon")


def votable(fields, systems=""):
    content = (
        f'<VOTABLE xmlns="http://www.ivoa.net/xml/VOTable/v1.3"><RESOURCE>{systems}<TABLE>'
        + "".join(f'<FIELD datatype="double" {x}/>' for x in fields)
        + '</TABLE><TABLE><FIELD name="ra" unit="h"/></TABLE></RESOURCE></VOTABLE>'
    )
    return {"IVOA.VOTable-Parquet.version": "1.0", "IVOA.VOTable-Parquet.content": content}


@pytest.mark.parametrize(
    "fields",
    [
        ['name="ra" unit="rad"', 'name="dec" unit="rad"', 'name="flux" unit="Jy"'],
        ['name="A" unit="rad"', 'name="B" unit="rad"', 'name="C" unit="Jy"'],
        ['name="flux" unit="Jy"', 'name="dec" unit="rad"', 'name="ra" unit="rad"'],
        ['name="gone"', 'name="ra" unit="rad"', 'name="dec" unit="rad"', 'name="flux" unit="Jy"'],
    ],
)
def test_voparquet_declares_units(fields):
    write({"ra": [np.pi], "dec": [np.pi / 4], "flux": [2.0]}, metadata=votable(fields))
    tree = tree_of("a.parquet", keep="flux")
    assert (tree.data.tolist(), tree.columns["flux"].unit) == ([[180, 45]], "Jy")


@pytest.mark.parametrize("ref", ["", 'ref="old"'])
def test_voparquet_declares_a_frame(ref):
    system = '<COOSYS ID="old" system="eq_FK4" equinox="B1950"/>'
    described = votable([f'name="ra" {ref}', f'name="dec" {ref}'], system)
    write({"ra": [10.0], "dec": [20.0]}, metadata=described)
    with pytest.raises(ValueError, match="declared in FK4 of equinox 1950"):
        tree_of("a.parquet")
    assert tree_of("a.parquet", ignore_crs=True).data.tolist() == [[10, 20]]


def test_a_damaged_voparquet_description_is_noted():
    write({"ra": [10.0], "dec": [20.0]}, metadata={"IVOA.VOTable-Parquet.content": "<VOT"})
    notes = []
    assert tree_of("a.parquet", notes=notes.append).data.tolist() == [[10, 20]]
    assert "damaged VOTable" in notes[0]


class Wkb(pa.ExtensionType):
    """pyarrow writes this as Parquet's GEOMETRY."""

    def __init__(self, crs):
        self.crs = crs
        super().__init__(pa.binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self):
        return json.dumps({"crs": self.crs}).encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, _, written):
        return cls(json.loads(written)["crs"])


def write_geometry(crs, **others):
    pytest.importorskip("pyarrow", "21")
    shapes = pa.ExtensionArray.from_storage(Wkb(crs), pa.array([shapely.Point(2, 48).wkb]))
    table = pa.table({"shape": shapes, **others})
    with pq.ParquetWriter("a.parquet", table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"own": pyproj.CRS(32632).to_json()})
    assert pq.ParquetFile("a.parquet").schema.column(0).logical_type.type != "NONE"


@pytest.mark.parametrize(
    ("crs", "code"),
    [
        ("srid:0", None),
        ("srid:5070", "EPSG:5070"),
        ("projjson:own", "EPSG:32632"),
        ("EPSG:3006", "EPSG:3006"),
        ("OGC:CRS84", "OGC:CRS84"),
    ],
)
def test_each_way_that_a_geometry_names_its_system(crs, code):
    write_geometry(crs)
    tree = tree_of("a.parquet")
    assert tree.data.tolist() == [[2, 48]]
    assert (tree.crs and pyproj.CRS(tree.crs).to_string()) == code


@pytest.mark.parametrize("crs", ["srid:987654", "projjson:absent"])
def test_an_unknown_system_matters_only_if_its_geometry_is_used(crs):
    write_geometry(crs, lat=[1.0], lon=[3.0])
    assert tree_of("a.parquet").data.tolist() == [[1, 3]]
    with pytest.raises(ValueError, match="is not understood; ignore_crs=True"):
        tree_of("a.parquet", axes="shape")
    assert tree_of("a.parquet", axes="shape", ignore_crs=True).data.tolist() == [[2, 48]]


def test_an_old_pyarrow_is_told_which_one_reads_geometry(monkeypatch):
    def as_pyarrow_18(*_, **__):
        raise OSError("Metadata contains Thrift LogicalType that is not recognized")

    write_geometry("srid:0")
    monkeypatch.setattr(pa, "__version__", "18.0.0")
    monkeypatch.setattr(pq, "ParquetFile", as_pyarrow_18)
    with pytest.raises(ValueError, match="GEOGRAPHY need pyarrow 21 or later"):
        tree_of("a.parquet")


def test_numbers_need_neither_dlpack_nor_pandas():
    """Beside numpy 2.0, a new pyarrow warns of each array that goes through DLPack."""
    write({"x": [1.5], "y": [2], "n": [3]})
    code = """if True:
        import sys, numpy, kdstore
        del numpy.from_dlpack
        tree = kdstore.KDTree(kdstore.read("a.parquet", keep="n"))
        print(tree.data.tolist(), tree.columns["n"][0], "pandas" in sys.modules)
    """
    assert run_python(code) == "[[1.5, 2.0]] 3 False"


SPELLINGS = {
    "wkb": lambda shapes: pa.array(shapely.to_wkb(shapes)),
    "big-endian": lambda shapes: pa.array(shapely.to_wkb(shapes, byte_order=0, flavor="iso")),
    "view": lambda shapes: pytest.importorskip("pyarrow", "21").array(
        shapely.to_wkb(shapes), pa.binary_view()
    ),
    "wkt": lambda shapes: pa.array(shapely.to_wkt(shapes)),
    "dictionary": lambda shapes: pa.array(shapely.to_wkt(shapes)).dictionary_encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("m", [2, 3])
@pytest.mark.parametrize("axes", [None, "place", "PLACE", [2]])
def test_points_in_a_column_that_declares_nothing(spelling, m, axes):
    shapes = [None, shapely.Point(POINTS[0, :m]), shapely.MultiPoint(POINTS[1:2, :m])]
    write({"name": [*"abc"], "place": SPELLINGS[spelling](shapes)})
    tree = tree_of("a.parquet", axes=axes, keep="all", skip_invalid=True)
    assert (tree.axes, columns_of(tree)) == (tuple("xyz"[:m]), {"name": [*"abc"]})
    assert_array_equal(tree.data[1:], POINTS[:2, :m])
    found = tree.match(kdstore.read("a.parquet", skip_invalid=True)).to_dicts()
    assert [(x["query"], x["name"], x["distance"]) for x in found] == [(1, "b", 0), (2, "c", 0)]


@pytest.mark.parametrize(
    ("text", "point"),
    [
        ("point(2 48)", [2, 48]),
        (" SRID=4326;POINT ( +2.  4.8E1 ) ", [2, 48]),
        ("MULTIPOINT (-.5 48)", [-0.5, 48]),
        ("POINT M (2 48 9)", [2, 48]),
        ("POINT ZM (2 48 7 9)", [2, 48, 7]),
        ("POINT (2 48 7)", [2, 48, 7]),
    ],
)
def test_every_spelling_of_wkt(text, point):
    assert tree_of(write({"wkt": [text]})).data.tolist() == [point]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("POINT ((1 2)", "has no position"),
        ("POINT Z (1 2)", "has no position"),
        ("POINT (9007199254740993 2)", "float64 cannot hold"),
    ],
)
def test_wkt_is_as_strict_as_in_a_text_file(text, cause):
    with pytest.raises(ValueError, match=cause):
        tree_of(write({"wkt": ["POINT (5 6)", text]}))


def test_a_coordinate_in_text_is_shown_as_it_was_written():
    with pytest.raises(kdstore.RowError, match="row 1: x is 'about 3', which is not"):
        tree_of(write({"x": ["1", "about 3"], "y": [1, 2]}))


def test_a_later_file_of_a_folder_settles_the_order_of_dates():
    for i, day in enumerate(["01/02/2019", "31/05/2019"]):
        write({"x": [1], "y": [2], "t": [day]}, f"days/{i}.parquet")
    days = tree_of("days", keep="t:date").columns["t"][:]
    assert days.astype(str).tolist() == ["2019-02-01", "2019-05-31"]


@pytest.mark.parametrize("spelling", ["wkb", "wkt", "geoarrow"])
@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        (shapely.box(0, 0, 1, 1), "is a Polygon, not a single point"),
        (shapely.LineString([(0, 0), (1, 1)]), "is a LineString, not a single point"),
        (shapely.MultiPoint([(0, 0), (1, 1)]), "is a MultiPoint, not a single point"),
        (shapely.Point(), "is (an empty|.POINT EMPTY., which has no position)"),
    ],
)
def test_any_other_shape_is_refused_by_its_name(spelling, shape, cause):
    if spelling == "geoarrow":
        gpd.GeoDataFrame(geometry=[shape]).to_parquet("a.parquet", geometry_encoding=spelling)
    else:
        write({"geometry": SPELLINGS[spelling]([shape])})
    with pytest.raises(ValueError, match=f"(?i)row 0: geometry {cause}"):
        tree_of("a.parquet")


@pytest.mark.parametrize("is_text", [False, True])
def test_a_system_that_postgis_wrote_into_each_point(is_text):
    srids, shape = [32632, 32633], shapely.MultiPoint([(1, 2)])
    raw = shapely.to_wkb(shapely.set_srid(shape, srids), include_srid=True)
    write({"g": [f"SRID={x};{shape.wkt}" for x in srids] if is_text else raw})
    with pytest.raises(ValueError, match="row 1: g has SRID 32633, but the first point has 32632"):
        tree_of("a.parquet")
    assert "zone 32N" in tree_of("a.parquet", skip_invalid=True).crs
    assert tree_of("a.parquet", ignore_crs=True).data.tolist() == [[1, 2], [1, 2]]


def test_geoarrow_multipoints_of_one_point():
    shapes = [shapely.MultiPoint([(1, 2), (3, 4)]), None, shapely.MultiPoint([(5, 6)])]
    gpd.GeoDataFrame(geometry=shapes).to_parquet("a.parquet", geometry_encoding="geoarrow")
    tree = tree_of("a.parquet", skip_invalid=True)
    assert (tree.n_indexed, tree.data[2].tolist()) == (1, [5, 6])


def test_undeclared_shapes_give_way_to_named_coordinates():
    write({"stop_lat": [48.0], "stop_lon": [2.0], "wkt": ["POINT (5 6)"]})
    tree = tree_of("a.parquet", keep="all")
    assert (tree.data.tolist(), columns_of(tree)) == ([[48, 2]], {"wkt": ["POINT (5 6)"]})


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32(), 12), pa.list_(pa.float64()), pa.large_list(pa.int16())]
)
def test_a_column_of_vectors_serves_builds_queries_and_appends(command, rng, kind):
    vectors = rng.integers(999, size=(20, 12))
    write({"id": range(20), "vector": pa.array(vectors.tolist(), kind)})
    tree = kdstore.build(kdstore.read("a.parquet", axes=["vector"], keep="all"), "a.kds")
    assert tree.axes == tuple(f"vector.{i}" for i in range(12))
    assert columns_of(tree) == {"id": list(range(20))}
    for axes in (None, ["vector"]):
        found = tree.match(kdstore.read("a.parquet", axes=axes, keep="vector")).to_dicts()
        assert [(x["id"], x["distance"]) for x in found] == [(i, 0) for i in range(20)]
        assert [x["vector"] for x in found] == vectors.tolist()
    command("add a.kds a.parquet")
    assert_array_equal(kdstore.open("a.kds").data, [*vectors, *vectors])


def test_vectors_that_do_not_fit_are_refused():
    write({"v": [None, [1, 2, 3], [4, 5], [6, None, 7]]})
    with pytest.raises(ValueError, match="row 0: v is missing"):
        tree_of("a.parquet", axes="v")
    tree = tree_of("a.parquet", axes="v", skip_invalid=True)
    assert (tree.n_indexed, tree.data[1].tolist()) == (1, [1, 2, 3])
    for rows, message in (
        ([[1, 2, 3], [4, 5]], r"row 1: v has 2 value\(s\), not 3"),
        ([[1, 2, 3, 4]], "vectors of length 4, but the index's have 3"),
        ([[1, 2]], r"no column 'v\.2'"),
    ):
        with pytest.raises(ValueError, match=message):
            tree.match(kdstore.read(write({"v": rows})))


def test_vectors_of_one_value():
    tree = tree_of(write({"v": [[4.0], [7.0]]}), axes="v")
    assert [x["distance"] for x in tree.match(kdstore.read("a.parquet")).to_dicts()] == [0, 0]
    assert tree.data.tolist() == [[4], [7]]


def test_a_structs_fields_have_dotted_names():
    places = [{"at": {"lat": 48.0, "lon": 2.0}, "name": "a"}, None]
    write({"place": places, "id": [7, 8]})
    tree = tree_of("a.parquet", keep="all", skip_invalid=True)
    assert (tree.axes, tree.coords) == (("place.at.lat", "place.at.lon"), "latlon")
    assert list(columns_of(tree).items()) == [("place.name", ["a", None]), ("id", [7, 8])]


def test_all_leaves_out_boxes_and_offers_to_leave_out_what_cannot_be_stored():
    places = gpd.GeoDataFrame({"id": [7], "tags": [["a"]]}, geometry=[shapely.Point(1, 2)])
    places["second"] = gpd.GeoSeries([shapely.Point(0, 0)])  # whose WKB is valid UTF-8
    places.assign(raw=[b"\xff"]).to_parquet("a.parquet", write_covering_bbox=True)
    with pytest.raises(ValueError, match=r"""column 'tags' cannot be stored.*"all", "-tags"."""):
        tree_of("a.parquet", keep="all")
    stored = columns_of(tree_of("a.parquet", keep=["all", "-tags"]))
    assert stored == {"id": [7], "second": [places["second"][0].wkb], "raw": [b"\xff"]}
    assert columns_of(tree_of("a.parquet", keep="bbox.ymax")) == {"bbox.ymax": [2]}


def test_the_columns_of_queries_pass_through_untouched():
    own = {
        "price": pa.array([Decimal("9.50"), None], pa.decimal128(5, 2)),
        "vector": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "raw": pa.array([b"\xff", None]),
        "tags": pa.array([["a"], None]),
        "more": pa.array([{"a": 1}, None]),
        "opens": pa.array([dt.time(9), None]),
    }
    write(beside_points(**own))
    tree = KDTree([[0.0, 0.0]])
    found = tree.match(kdstore.read("a.parquet", keep=list(own))).to_arrow()
    assert found.select(list(own)).to_pydict() == pa.table(own).to_pydict()
    assert found["price"].type == own["price"].type
    found = tree.match(kdstore.read("a.parquet", keep="price:float")).to_arrow()
    assert found["price"].to_pylist() == [9.5, None]
    stored = columns_of(tree_of("a.parquet", keep=["price", "opens"]))
    assert stored == {"price": [Decimal("9.50"), None], "opens": ["09:00:00.000000", None]}


@pytest.mark.parametrize(
    ("unit", "times"),
    [
        ("us", ["9999-12-31T23:59:59.999999", "0001-01-01", "NaT", "1969-12-31T23:59:59.5"]),
        ("ns", ["2020-01-01T00:00:00.000000001", "NaT", "1969-12-31T23:59:59.999999999"]),
    ],
)
def test_sparks_times(unit, times):
    times = np.array(times, f"M8[{unit}]")
    nested = pa.StructArray.from_arrays([pa.array(times)], ["t"])
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    write(beside_points(t=pa.array(times), within=nested), **options)
    tree = tree_of("a.parquet", keep="all")
    for name in ("t", "within.t"):
        assert_array_equal(tree.columns[name][:], times, strict=True)


@pytest.mark.parametrize("time", ["1969-12-31T12:00:00.000001", "1969-12-31T23:59:59.999999999"])
def test_sparks_times_as_old_releases_of_pyarrow_wrote_them(time):
    times = np.array([time], "M8")
    options = {"use_deprecated_int96_timestamps": True, "compression": "none"}
    file = Path(write(beside_points(t=times), **options))
    nanoseconds, epoch = times.astype("M8[ns]").item(), 2_440_588
    usual = struct.pack("<qi", nanoseconds + 86_400 * 10**9, epoch - 1)
    old = struct.pack("<qi", nanoseconds, epoch)
    file.write_bytes(file.read_bytes().replace(usual, old))
    assert old in file.read_bytes()
    assert_array_equal(tree_of(file, keep="t").columns["t"][:], times, strict=True)


@pytest.mark.parametrize("use_dictionary", [True, False])
def test_categories_are_ordered_only_if_the_file_has_their_order(use_dictionary):
    sizes = pa.DictionaryArray.from_arrays([2, 0, 1], ["low", "mid", "high"], ordered=True)
    write(beside_points(size=sizes), use_dictionary=use_dictionary, row_group_size=2)
    found = tree_of("a.parquet", keep="size").take([0, 1, 2]).to_pandas()["size"]
    assert (list(found), found.cat.ordered) == (["high", "low", "mid"], use_dictionary)
    assert not use_dictionary or list(found.cat.categories) == ["low", "mid", "high"]


def test_periods_are_their_text_whether_or_not_pandas_has_registered_them():
    months = pd.PeriodIndex(["2024-05", None], freq="M")
    pd.DataFrame(beside_points(month=months)).to_parquet("a.parquet")
    tree = tree_of("a.parquet", keep="month")
    assert columns_of(tree) == {"month": ["2024-05", None]}
    found = tree.match(kdstore.read("a.parquet", keep="month")).to_dicts()
    assert found[0]["query_month"] == "2024-05"
    with pytest.raises(ValueError, match=r"holds pandas\.period"):
        tree_of("a.parquet", axes=["x", "month"])
    code = "import kdstore as k; print(*k.KDTree(k.read('a.parquet', keep='all')).columns['month'])"
    assert run_python(code) == "2024-05 None"


@pytest.mark.parametrize("store_schema", [True, False])
def test_only_a_declared_uuid_is_one(store_schema):
    pytest.importorskip("pyarrow", "21")  # to declare one
    raw = [b"sixteen letters!", None]
    columns = beside_points(code=pa.array(raw, pa.binary(16)), id=pa.array(raw, pa.uuid()))
    assert columns_of(tree_of(write(columns, store_schema=store_schema), keep="all")) == {
        "code": ["sixteen letters!", None],
        "id": ["73697874-6565-6e20-6c65-747465727321", None],
    }


def test_names_may_be_repeated_or_have_dots():
    names = ["n", "x", "n", "y", "a", "a.b"]
    pq.write_table(pa.table([[1], [2], ["c"], [4], [{"b": 5}], [6]], names=names), "a.parquet")
    tree = tree_of("a.parquet", keep="all")
    assert tree.data.tolist() == [[2, 4]]
    assert columns_of(tree) == {"n_1": [1], "n_2": ["c"], "a.b_2": [5], "a.b_1": [6]}


def test_a_path_need_not_be_utf8():
    os.makedirs(b"f\xe9/town=\xe9")
    os.rename(write({"x": [1], "y": [2]}), b"f\xe9/town=\xe9/\xe9.parquet")
    assert tree_of(b"f\xe9/town=\xe9/\xe9.parquet").data.tolist() == [[1, 2]]
    assert columns_of(tree_of(b"f\xe9", keep="town")) == {"town": ["\\xe9"]}


@pytest.mark.parametrize("kind", [pa.binary_view(), pa.string_view()])
def test_views_with_gaps(kind):
    pytest.importorskip("pyarrow", "21")  # to write them
    texts = ["longer than twelve bytes", None, "a"]
    write(beside_points(text=pa.array(texts, kind)))
    assert columns_of(tree_of("a.parquet", keep="text")) == {"text": texts}


def test_a_tsv_may_start_as_parquet_does():
    Path("a.tsv").write_text("PAR1\tx\ty\n5\t1\t2\n")
    assert tree_of("a.tsv").data.tolist() == [[1, 2]]
    assert tree_of(write({"x": [3], "y": [4]}, "no-ending")).data.tolist() == [[3, 4]]


def test_a_file_without_rows_keeps_its_columns():
    table = pa.table(
        beside_points(name=["a"], at=[{"n": 1}], kind=pa.array("a").dictionary_encode())
    )
    pq.write_table(table[:0], "a.parquet")
    tree = tree_of("a.parquet", keep="all")
    assert (tree.n, list(tree.columns)) == (0, ["name", "at.n", "kind"])


def test_links_in_a_folder_bring_each_row_once():
    write({"x": [1], "y": [0]}, "top/year=2023/a.parquet")
    write({"x": [2], "y": [0]}, "elsewhere/a.parquet")
    links = {
        "top/earliest": "year=2023",
        "top/year=2024": "../elsewhere",
        "top/latest": "year=2024",
        "top/year=2023/again.parquet": "a.parquet",
        "top/year=2023/loop": "..",
        "top/above": "..",
    }
    for name, target in links.items():
        os.symlink(target, name)
    tree = tree_of("top", keep="year")
    assert (tree.data[:, 0].tolist(), columns_of(tree)) == ([1, 2], {"year": [2023, 2024]})


def test_equal_files_that_link_to_one_cache_are_both_read():
    write({"x": [1], "y": [0]}, "cache/blob")
    for year in (2023, 2024):
        os.makedirs(f"top/year={year}")
        os.symlink("../../cache/blob", f"top/year={year}/a.parquet")
    assert columns_of(tree_of("top", keep="year")) == {"year": [2023, 2024]}


def test_only_the_pixels_of_one_hats_catalogue_are_rows():
    for name in ("dataset/Norder=0/Dir=0/Npix=4", "dataset/data_thumbnail", "statistics"):
        write({"ra": [10.0], "dec": [20.0]}, f"sky/stars/{name}.parquet")
    Path("sky/stars/hats.properties").touch()
    assert [tree_of(x).n for x in ("sky", "sky/stars", "sky/stars/dataset")] == [1, 1, 1]
    write({"ra": [10.0], "dec": [20.0]}, "sky/margin/dataset/Norder=0/Dir=0/Npix=5.parquet")
    with pytest.raises(ValueError, match="several HATS catalogues"):
        tree_of("sky")


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/a", "metadata/v1.metadata.json"])
@pytest.mark.parametrize("data", ["year=2024", "data/year=2024/month=1"])
def test_no_part_of_a_table_with_a_log_is_read(log, data):
    write({"x": [1], "y": [2]}, f"lake/table/{data}/a.parquet")
    Path("lake/table", log).parent.mkdir()
    Path("lake/table", log).touch()
    for folder in ("lake", "lake/table", f"lake/table/{data}"):
        with pytest.raises(ValueError, match="Delta, Hudi or Iceberg table"):
            tree_of(folder)


def test_a_folder_of_more_files_than_may_be_open():
    os.mkdir("many")
    for i in range(1200):
        pq.write_table(pa.table({"x": [i], "y": [0], "n": [-i]}), f"many/{i}.parquet")
    code = """if True:
        import gc, resource, kdstore
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        gc.disable()
        tree = kdstore.build(kdstore.read("many", keep="n"), "a.kds")
        print(tree.data[:, 0].tolist() == list(range(1200)), tree.columns["n"][1199])
    """
    assert run_python(code) == "True -1199"
