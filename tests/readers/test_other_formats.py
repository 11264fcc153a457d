"""kdstore.read, on Feather, JSON Lines and the formats that GDAL reads."""

import bz2
import gzip
import json
import lzma
import os
import sqlite3
import struct
import tempfile
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import pyproj
import pytest
import shapely
from reading import columns_of, tree_of

import kdstore

pytestmark = pytest.mark.usefixtures("command")  # for its scratch folder

MAPS = ["geojson", "gpkg", "shp", "fgb"]
COLUMNS = {"name": ["Évry", None, "c"], "count": [5, 6, 7]}
POINTS = [[2.5, 48.5], [3.5, 47.5], [4.5, 46.5]]


def write_map(name, shapes=None, crs=4326, **options):
    shapes = shapely.points(POINTS) if shapes is None else shapes
    places = gpd.GeoDataFrame(COLUMNS, geometry=shapes, crs=crs)
    if name.endswith("feather"):
        places.to_feather(name)
    else:  # FlatGeobuf's index would reorder the rows
        places.to_file(name, **options, **({"SPATIAL_INDEX": "NO"} if "fgb" in name else {}))
    return name


def write_arrow(name, table, new=pa.ipc.new_file):
    with new(name, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    return name


def write_lines(name, records):
    Path(name).write_text("".join(json.dumps(x) + "\n" for x in records))
    return name


@pytest.mark.parametrize("ending", [*MAPS, "feather"])
def test_a_map_serves_builds_queries_and_appends(command, ending):
    name = write_map(f"a.{ending}")
    command(f"build {name} -o a.kds --keep all")
    tree = kdstore.open("a.kds")
    assert (tree.coords, tree.data.tolist()) == ("lonlat", POINTS)
    assert columns_of(tree) == COLUMNS | ({"fid": [1, 2, 3]} if ending == "gpkg" else {})
    found = tree.match(kdstore.read(name)).to_dicts()
    assert [(x["count"], x["distance"]) for x in found] == [(5, 0), (6, 0), (7, 0)]
    command(f"add a.kds {name}")
    assert kdstore.open("a.kds").data.tolist() == POINTS * 2


@pytest.mark.parametrize("ending", [*MAPS, "feather"])
def test_a_maps_system_is_honoured(ending):
    shapes = [shapely.MultiPoint([x]) for x in np.arange(9).reshape(3, 3)]
    tree = tree_of(write_map(f"32.{ending}", shapes, 32632))
    assert (pyproj.CRS(tree.crs).to_epsg(), tree.unit, tree.data[2].tolist()) == (
        32632,
        "m",
        [6, 7, 8],
    )
    both = [f"32.{ending}", write_map(f"33.{ending}", shapes, 32633)]
    with pytest.raises(ValueError, match=r"zone 33N.*zone 32N"):
        tree_of(both)
    assert tree_of(both, ignore_crs=True).n == 6


@pytest.mark.parametrize("ending", MAPS)
def test_a_map_of_other_shapes_is_refused_by_their_name(ending):
    with pytest.raises(ValueError, match=r"row 0: geom\w* is a Polygon, not a single point"):
        tree_of(write_map(f"a.{ending}", [shapely.box(0, 0, 1, 1)] * 3))


@pytest.mark.parametrize("ending", [*MAPS, "feather"])
def test_a_map_that_is_cut_short_is_refused(ending):
    name = write_map(f"a.{ending}")
    os.truncate(name, os.path.getsize(name) - (10_000 if ending == "gpkg" else 20))
    with pytest.raises(ValueError, match=f"^{name}") as caught:
        tree_of(name, skip_invalid=True)
    assert "layer." not in str(caught.value)


@pytest.mark.parametrize(("name", "part"), [("a.fgb", "a.fgb"), ("a.shp", "a.dbf")])
def test_no_cut_loses_rows_quietly(name, part):
    write_map(name)
    for size in range(os.path.getsize(part) - 2, os.path.getsize(part) - 150, -2):
        os.truncate(part, size)
        with pytest.raises(ValueError, match=r"cut short|cannot be read"):
            tree_of(name, skip_invalid=True)


@pytest.mark.parametrize("ending", ["geojson", "gpkg", "fgb", "feather"])
def test_a_map_is_known_by_its_start(ending):
    os.rename(write_map(f"a.{ending}"), "download.json")
    assert tree_of("download.json").data.tolist() == POINTS


def test_a_layer_is_chosen_by_its_points_or_by_table():
    write_map("a.gpkg", [shapely.box(0, 0, 1, 1)] * 3, layer="areas")
    write_map("a.gpkg", layer="towns")
    assert tree_of("a.gpkg").data.tolist() == POINTS
    write_map("a.gpkg", shapely.points([[1, 2]] * 3), layer="wells")
    with pytest.raises(
        ValueError, match="tables 1 areas, 2 towns, 3 wells; choose one with table="
    ):
        tree_of("a.gpkg")
    assert [tree_of("a.gpkg", table=x).data[0].tolist() for x in ("Wells", 2)] == [
        [1, 2],
        POINTS[0],
    ]


def test_a_shapefiles_parts_and_encoding():
    write_map("a.shp", encoding="cp1252")
    for name in Path().glob("a.*"):
        name.rename(name.name.upper())
    assert columns_of(tree_of("A.SHP", keep="all")) == COLUMNS
    os.remove("A.CPG")
    assert columns_of(tree_of("A.SHP", keep="all", encoding="cp1252")) == COLUMNS
    os.remove("A.SHX")
    with pytest.raises(ValueError, match=r"A\.shx"):
        tree_of("A.SHP")


def test_excel_sheets():
    towns = pd.DataFrame(COLUMNS).assign(lon=[2.5, 3.5, 4.5], lat=[48.5, 47.5, 46.5])
    pyogrio.write_dataframe(pd.DataFrame({"year": [2024]}), "a.xlsx", layer="About")
    pyogrio.write_dataframe(towns, "a.xlsx", layer="Towns", append=True)
    for table in (None, "towns", 2):
        tree = tree_of("a.xlsx", keep="all", table=table)
        assert (tree.coords, tree.data[:, ::-1].tolist()) == ("latlon", POINTS)
        assert columns_of(tree) == COLUMNS


def test_a_sheets_header_may_be_stated():
    texts = pd.DataFrame({"x": ["1.5"], "y": ["2"]})
    pyogrio.write_dataframe(texts, "a.xlsx")
    assert tree_of("a.xlsx", header=True).data.tolist() == [[1.5, 2]]
    assert tree_of("a.xlsx", header=False, axes=[1, 2], skip_invalid=True).n == 2


def write_sheet(*rows):
    pyogrio.write_dataframe(pd.DataFrame(rows, columns=["Field1", "Field2", "Field3"]), "a.xlsx")
    return "a.xlsx"


def test_a_sheets_title_and_empty_rows_are_passed_over():
    title, empty = ["Towns", None, None], [None] * 3
    rows = [["01", "2.5", "48"], empty, ["02", "3.5", "47"]]
    tree = tree_of(write_sheet(title, empty, ["code", "x", "y"], *rows), keep=["code", "y"])
    assert tree.data.tolist() == [[2.5, 48], [3.5, 47]]
    assert columns_of(tree) == {"code": ["01", "02"], "y": [48, 47]}


def test_a_sheets_header_is_never_below_its_data():
    with pytest.raises(ValueError, match="say which are the coordinates"):
        tree_of(write_sheet(["a", "1", "2"], ["b", "x", "y"], ["c", "3", "4"]))


def write_features(*changes, **properties):
    point = {"type": "Point", "coordinates": [1, 2]}
    usual = {"type": "Feature", "geometry": point, "properties": properties}
    collection = {"type": "FeatureCollection", "features": [usual | x for x in changes]}
    Path("a.geojson").write_text(json.dumps(collection))
    return "a.geojson"


def test_a_feature_that_gdal_would_drop_is_an_error():
    with pytest.raises(ValueError, match='1 of its features lack "type": "Feature"'):
        tree_of(write_features({}, {"type": "feature"}))
    centre = {"geometry": {"type": "Point", "coordinates": [3, 4]}}
    assert tree_of(write_features({"id": 7}, {"id": 7}, centre=centre)).n == 2


@pytest.mark.parametrize("name", ["a.jsonl", "a.geojson"])
@pytest.mark.parametrize("numbers", [[1, 2**64 - 1], [0.5, 2**53 + 1], [1e30, 2**60]])
def test_no_integer_in_json_is_rounded(name, numbers):
    write_features(*({"properties": {"n": n}} for n in numbers))
    Path("a.jsonl").write_text("\n".join(json.dumps({"x": 1, "y": 2, "n": n}) for n in numbers))
    assert tree_of(name).n == 2
    if float(numbers[1]) == numbers[1]:
        assert columns_of(tree_of(name, keep="n")) == {"n": numbers}
    else:
        with pytest.raises(ValueError, match=r"column 'n' has an integer .* rounded"):
            tree_of(name, keep="n")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_json_lines_in_another_encoding(encoding):
    Path("a.jsonl").write_text('{"x": 1, "y": 2, "name": "Évry"}\r\n', encoding)
    assert columns_of(tree_of("a.jsonl", keep="name", encoding=encoding)) == {"name": ["Évry"]}


def test_a_geopackage_with_a_lost_page_is_refused():
    places = gpd.GeoDataFrame(geometry=shapely.points(np.ones((20_000, 2))), crs=4326)
    places.to_file("a.gpkg", SPATIAL_INDEX="NO")
    with open("a.gpkg", "r+b") as file:
        file.seek(os.path.getsize("a.gpkg") // 8192 * 4096)
        file.write(bytes(4096))
    with pytest.raises(ValueError, match="malformed"):
        tree_of("a.gpkg")


def test_a_shapefile_with_anothers_table_is_refused():
    gpd.read_file(write_map("a.shp"))[:2].to_file("b.shp")
    os.replace("b.dbf", "a.dbf")
    with pytest.raises(ValueError, match=r"3 shapes, but a\.dbf has 2 rows"):
        tree_of("a.shp")


def test_a_kept_error_holds_no_map_open():
    name = write_features({}, {"geometry": None})
    tree_of(name, skip_invalid=True)
    before = len(os.listdir("/dev/fd"))
    with pytest.raises(kdstore.RowError) as kept:
        tree_of(name)
    assert (kept.value.row, len(os.listdir("/dev/fd"))) == (1, before)


def test_a_second_arrow_stream_in_a_file_is_not_lost():
    table = pa.table({"x": [1], "y": [2]})
    with pa.ipc.new_stream("a.arrows", table.schema) as stream:
        stream.write_table(table)
    Path("a.arrows").write_bytes(Path("a.arrows").read_bytes() * 2)
    with pytest.raises(ValueError, match="more follows the end of its stream"):
        tree_of("a.arrows")


@pytest.fixture
def server():
    """A server on this machine, which records what it is asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            own.asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as own, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        own.asked, own.url = [], f"http://127.0.0.1:{own.server_port}"
        thread = threading.Thread(target=own.serve_forever, args=[0.01])
        thread.start()
        yield own
        own.shutdown()
        thread.join()


@pytest.mark.parametrize("ending", [*MAPS, "xlsx", "vrt"])
@pytest.mark.parametrize(
    "start",
    [
        b"",
        b"{",
        b"fgb\3fgb\1",
        b"fgb\3fgb\1aaa\0",
        b"\0\0\x27\x0a",
        b"PK\3\4",
        b"SQLite format 3\0",
    ],
)
def test_a_link_to_another_source_is_not_followed_under_any_name(server, ending, start):
    for target in (f"/vsicurl/{server.url}/b.geojson", os.path.abspath(write_map("b.geojson"))):
        layer = f'<OGRVRTLayer name="b"><SrcDataSource>{target}</SrcDataSource></OGRVRTLayer>'
        content = f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>"
        Path(f"a.{ending}").write_bytes(start + content.encode())
        with pytest.raises(ValueError, match=r"cannot be read as|is not read"):
            tree_of(f"a.{ending}")
    assert server.asked == []


@pytest.mark.parametrize(
    "member",
    [
        '"crs": {"type": "link", "properties": {"href": "URL"}}',
        '"CRS": {"properties": {"url": "URL"}, "Type": "Url"}',
        r'"\u0063r\u0053": {"typ\u0065": "\u006cink", "properties": {"href": "URL"}}',
        '"crs": {"type": "name", "type": "link", "properties": {"href": "URL"}}',
        '"crs"' + " " * 20_000 + ': {"type": "link", "properties": {"href": "URL"}}',
        "'crs' /**/ : {'type': 'link', 'properties': {'href': 'URL'}}",
    ],
    ids=range(6),
)
@pytest.mark.parametrize("in_geometry", [False, True])
def test_a_geojson_crs_link_is_not_fetched(server, monkeypatch, member, in_geometry):
    monkeypatch.setattr("kdstore.readers.gis_confinement._SCAN_BYTES", 3)
    member = member.replace("URL", f"{server.url}/crs") + ","
    outer, inner = ("", member) if in_geometry else (member, "")
    point = f'{{"type": "Point", {inner} "coordinates": [1, 2]}}'
    feature = f'{{"type": "Feature", "properties": {{}}, "geometry": {point}}}'
    Path("a.geojson").write_text(
        f'{{"type": "FeatureCollection", {outer} "features": [{feature}]}}'
    )
    with pytest.raises(ValueError, match="is a link, which is not followed"):
        tree_of("a.geojson")
    assert server.asked == []


def test_geojson_properties_may_look_like_links(server):
    own = {"type": "link", "url": server.url, "crs": "a", "at": "2020-01-01T10:00:00.123456+02:00"}
    point = {"type": "Point", "coordinates": [1, 2]}
    features = [{"type": "Feature", "properties": own, "geometry": point}]
    write_lines("a.json", [{"type": "FeatureCollection", "crs": None, "features": features}])
    assert columns_of(tree_of("a.json", keep="all")) == {name: [x] for name, x in own.items()}
    assert server.asked == []


@pytest.mark.parametrize("start", ["CREATE VIRTUAL TABLE", "create/**/virtual table"])
def test_a_geopackages_virtual_table_is_not_opened(server, start):
    statement = f"{start} b USING VirtualOGR('/vsicurl/{server.url}/b.geojson')"
    with closing(sqlite3.connect(write_map("a.gpkg"))) as database, database:
        database.execute(
            "INSERT INTO gpkg_contents (table_name, data_type) VALUES ('b', 'attributes')"
        )
        database.execute("PRAGMA writable_schema = ON")
        database.execute("INSERT INTO sqlite_master VALUES ('table', 'b', 'b', 0, ?)", [statement])
    with pytest.raises(ValueError, match="table 'b' is virtual"):
        tree_of("a.gpkg", table="b")
    assert server.asked == []


def test_a_name_is_only_ever_a_local_path(server):
    write_map("b.geojson")
    for name in (
        f"/vsicurl/{server.url}/a.fgb",
        f"GeoJSON:{server.url}/a.fgb",
        "GeoJSON:b.geojson",
    ):
        with pytest.raises((FileNotFoundError, ValueError), match=r"No such file|is a URL"):
            tree_of(name)
    for name in (
        f"WFS:{server.url}/a.fgb",
        "b.zip!a.fgb",
        "GPKG:a;b?.fgb",
        os.fsdecode(b"\xe9.fgb"),
    ):
        os.renames(write_map("a.fgb"), name)
        assert tree_of(name).data.tolist() == POINTS
    assert server.asked == []


def test_reading_a_map_leaves_no_files(monkeypatch):
    os.mkdir("scratch")
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("scratch"))
    assert tree_of(write_map("a.gpkg")).n == 3
    with pytest.raises(ValueError, match="Polygon") as caught:
        tree_of(write_map("a.fgb", [shapely.box(0, 0, 1, 1)] * 3))
    assert (os.listdir("scratch"), sorted(os.listdir())) == ([], ["a.fgb", "a.gpkg", "scratch"])
    assert caught.value.__traceback__  # which would keep alive whatever was not released


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("name", ["a.arrow", "no-ending"])
def test_arrow_files_and_streams(monkeypatch, new, name):
    monkeypatch.setattr("kdstore.readers.feather.CHUNK_VALUES", 1)
    kinds = pa.DictionaryArray.from_arrays([1, 0, 1], ["low", "high"], ordered=True)
    raw = pa.array([b"a", None, b"b"], pa.binary_view())
    table = pa.table({**COLUMNS, "unused": [[1]] * 3, "kind": kinds, "v": POINTS, "raw": raw})
    tree = tree_of(write_arrow(name, table, new), axes="v", keep=["all", "-unused"])
    assert (tree.axes, tree.data.tolist()) == (("v.0", "v.1"), POINTS)
    assert columns_of(tree) == COLUMNS | {"kind": ["high", "low", "high"], "raw": ["a", None, "b"]}
    assert list(tree.take([0]).to_pandas()["kind"].cat.categories) == ["low", "high"]


def test_false_offsets_in_an_arrow_file_are_refused():
    file = Path(write_arrow("a.arrow", pa.table({"x": [1, 2], "y": [1, 2], "t": ["abcde", "fg"]})))
    true, false = struct.pack("3i", 0, 5, 7), struct.pack("3i", 0, 1 << 30, 7)
    file.write_bytes(file.read_bytes().replace(true, false))
    with pytest.raises(ValueError, match="cannot be read as Arrow"):
        tree_of(file, keep="t")


@pytest.mark.parametrize("block_bytes", [1, 1 << 20])
def test_any_line_of_json_may_widen_the_types(monkeypatch, block_bytes):
    monkeypatch.setattr("kdstore.readers.json_lines._BLOCK_BYTES", block_bytes)
    records = [
        {"x": 1, "y": 2, "name": None, "at": "2020-01-01T10:00:00+02:00", "never": None},
        {"y": 4, "x": 3.5, "name": "b", "more": {"id": 2**62 + 1}},
        {"x": 5, "y": 6, "at": "soon", "more": {"open": True}},
    ]
    file = Path(write_lines("a.jsonl", records))
    file.write_text(f"\ufeff{file.read_text()}\n\n")
    tree = tree_of(file, keep="all")
    assert tree.data.tolist() == [[1, 2], [3.5, 4], [5, 6]]
    assert columns_of(tree) == {
        "name": [None, "b", None],
        "at": ["2020-01-01T10:00:00+02:00", None, "soon"],
        "never": [None] * 3,
        "more.id": [None, 2**62 + 1, None],
        "more.open": [None, None, True],
    }


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("part-0.json", bytes),
        ("a.jsonl.gz", gzip.compress),
        ("a.ndjson.bz2", bz2.compress),
        ("a.jsonl.xz", lzma.compress),
        ("a.jsonl.zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_points_in_one_field_of_json_lines(name, pack):
    records = [{"wkt": f"POINT ({x} {y})", "vector": [x, y]} for x, y in POINTS]
    Path(name).write_bytes(pack(Path(write_lines(name, records)).read_bytes()))
    for axes in (None, "vector"):
        tree = tree_of(name, axes=axes)
        assert tree.data.tolist() == POINTS
        assert [x["index"] for x in tree.match(kdstore.read(name)).to_dicts()] == [0, 1, 2]


def test_a_bad_line_of_json_is_placed(monkeypatch):
    monkeypatch.setattr("kdstore.readers.json_lines._BLOCK_BYTES", 1)
    Path("a.jsonl").write_text('{"x": 1, "y": 2}\n{"x": 1, "y": 2}\n{"x": 1, "y"\n')
    with pytest.raises(ValueError, match=r"a\.jsonl cannot be read as JSON Lines.*line 3"):
        tree_of("a.jsonl")


@pytest.mark.parametrize("ending", [*MAPS, "xlsx", "jsonl", "feather"])
def test_a_pipe_is_refused_without_waiting_for_it(ending):
    os.mkfifo(f"a.{ending}")
    with pytest.raises(ValueError, match="read only from a file"):
        tree_of(f"a.{ending}")


@pytest.mark.parametrize(
    "ending", [*MAPS, "xlsx", "feather", "arrow", "jsonl", "ndjson", "bz2", "xz", "zst", "gz"]
)
def test_an_index_may_not_take_these_endings(ending):
    with pytest.raises(ValueError, match=rf"not a \.{ending} file"):
        kdstore.build(POINTS, f"a.{ending}")


def test_flatgeobufs_times_keep_their_offsets(tmp_path):
    times = [pd.Timestamp("2020-05-31 10:00+09:00"), pd.Timestamp("2020-05-31 10:00+02:00")]
    frame = gpd.GeoDataFrame({"t": times}, geometry=gpd.points_from_xy([1, 1], [2, 2]), crs=4326)
    frame.to_file(tmp_path / "a.fgb", SPATIAL_INDEX="NO")
    lines = kdstore.KDTree(kdstore.read(tmp_path / "a.fgb", keep="t:time")).take([0, 1]).to_dicts()
    assert [x["t"][11:] for x in lines] == ["01:00:00+00:00", "08:00:00+00:00"]


def test_a_geopackage_in_wal_mode_is_left_as_it_was():
    with closing(sqlite3.connect(write_map("a.gpkg"))) as database:
        database.execute("PRAGMA journal_mode = WAL")
    content = Path("a.gpkg").read_bytes()
    assert tree_of("a.gpkg").data.tolist() == POINTS
    assert (os.listdir(), Path("a.gpkg").read_bytes()) == (["a.gpkg"], content)


def test_a_geopackages_own_log_is_read_and_kept():
    with closing(sqlite3.connect(write_map("b.gpkg", SPATIAL_INDEX="NO"))) as database:
        database.executescript("PRAGMA journal_mode = WAL; DELETE FROM b WHERE fid = 3")
        files = {f"a.gpkg{x}": Path(f"b.gpkg{x}").read_bytes() for x in ("", "-wal")}
    for name, content in files.items():
        Path(name).write_bytes(content)
    assert tree_of("a.gpkg").data.tolist() == POINTS[:2]
    assert {name: Path(name).read_bytes() for name in files} == files
