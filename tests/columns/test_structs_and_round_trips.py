"""Structs by every way in, words that choose columns, and results that are appended again."""

from decimal import Decimal

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from astropy.table import Table

import kdstore
from kdstore import KDTree

POINTS = [[0.0, 0.0], [1.0, 1.0], [2.0, 2.0]]
HOMES = [{"a": 1, "in": {"t": "x"}}, None, {"a": 3, "in": {"t": "z"}}]
FIELDS = {"home.a": [1, None, 3], "home.in.t": ["x", None, "z"]}


def stored(tree):
    return {name: tree.columns[name][:].tolist() for name in tree.columns}


@pytest.mark.parametrize(
    "columns",
    [
        {"home": HOMES},
        {"home": pd.Series(HOMES)},
        {"home": pa.array(HOMES)},
        pd.DataFrame({"home": HOMES}),
        pa.table({"home": HOMES}),
    ],
)
def test_structs_apart_from_the_points(columns, tmp_path):
    writer = kdstore.ShardWriter(tmp_path / "f", m=2)
    folder = writer.publish(3, [writer.write_points(0, POINTS, [0, 1, 2], columns=columns)])
    tree = kdstore.build(POINTS, tmp_path / "t", columns=columns)
    assert stored(tree) == stored(folder) == stored(KDTree(POINTS, columns=columns)) == FIELDS
    assert stored(KDTree(POINTS).updated(set_columns=columns)) == FIELDS
    assert stored(tree.updated(POINTS, columns)) == {x: y * 2 for x, y in FIELDS.items()}


def test_null_structs_are_appended():
    tree = KDTree([{"x": 0, "y": 0, "home": HOMES[0]}], columns="all")
    tree = tree.updated(append={"x": 1, "y": 1, "home": None})
    tree = tree.updated([[2, 2]], {"home": [None]})
    assert stored(tree) == {"home.a": [1, None, None], "home.in.t": ["x", None, None]}


def test_words_choose_stored_columns(command):
    tree = kdstore.build(POINTS, "t", columns={"n": [1, 2, 3], "home": HOMES})
    for words, names in {
        "home": [*FIELDS],
        "all": ["n", *FIELDS],
        "all,-home": ["n"],
        "home,all,-home.a": [*FIELDS, "n"],
    }.items():
        assert list(tree.take([0], columns=words.split(",")))[2:] == names
        assert list(tree.match([0, 0], columns=words.split(",")))[5:] == names
        assert list(KDTree(tree, columns=words.split(",")).columns) == names
        command(f"query t --point 0,0 --coordinates --columns {words} -o o.parquet")
        assert pq.read_table("o.parquet").column_names[5:] == names
    assert list(tree.updated(set_columns={"home": None}).columns) == ["n"]
    assert list(tree.updated(set_columns={"home": [{"b": 1}] * 3}).columns) == ["n", "home.b"]
    namesake = KDTree(POINTS, columns={"all": [1, 2, 3], "n": [1, 2, 3]})
    assert list(namesake.take([0], columns="all")) == ["x", "y", "all"]
    with pytest.raises(TypeError, match="columns must be a name or a list of names, not False"):
        tree.take([0], columns=False)


@pytest.mark.parametrize("ending", ["csv", "jsonl", "fits", "parquet"])
def test_results_are_appended_as_they_were(command, ending):
    columns = {
        "b": [b"\xfb\xff", None, b"abcd"],
        "f": np.array([0.1, 0.2, 0.3], "f4"),
        "v": np.full((3, 2), 0.1, "f4"),
        "flags": [[True, False], None, [False, False]],
    }
    if ending != "jsonl":  # whose reader has no unsigned integers
        columns |= {"u": [2**64 - 1, None, 1], "us": [[2**64 - 1, 0], None, [1, 2]]}
    before = stored(kdstore.build(POINTS, "t", columns=columns))
    command(f"query t --point 0,0 -k 3 --coordinates -o o.{ending}")
    command(f"add t o.{ending}")
    assert stored(kdstore.open("t")) == {x: y * 2 for x, y in before.items()}


@pytest.mark.parametrize(("name", "form"), [("o.ecsv", "ascii.ecsv"), ("o.vot", "votable")])
def test_text_for_binary_is_base64(command, name, form):
    kdstore.build([[0, 0]], "t", columns={"b": [b"\xff"]})
    Table({"x": [1.0], "y": [1.0], "b": ["/w=="]}).write(name, format=form)
    command(f"add t {name}")
    assert stored(kdstore.open("t")) == {"b": [b"\xff"] * 2}


def test_binary_can_be_forced(command):
    blobs = pa.array([b"abcd"], "binary")
    assert stored(KDTree([[0, 0]], columns=kdstore.Table({"b": blobs}))) == {"b": [b"abcd"]}
    pq.write_table(pa.table({"x": [0], "y": [0], "b": blobs}), "b.parquet")
    command("build b.parquet -o t --keep b:binary")
    command("add t b.parquet")
    assert stored(kdstore.open("t")) == {"b": [b"abcd"] * 2}


@pytest.mark.parametrize(
    "text", ["POINT Z (1 2 3)", "MULTIPOINT (1 2, 3 4)", "MULTIPOLYGON (((0 0, 1 0, 1 1, 0 0)))"]
)
def test_a_second_geometry_in_geoarrow_becomes_wkb(command, text):
    shape = shapely.from_wkt(text)
    frame = geopandas.GeoDataFrame(
        {"other": geopandas.GeoSeries([shape] * 3)}, geometry=shapely.points(POINTS)
    )
    if not hasattr(frame, "to_arrow"):
        pytest.skip("this geopandas writes only WKB")
    frame.to_parquet("g.parquet", geometry_encoding="geoarrow")
    command("build g.parquet -o t --keep all")
    assert stored(kdstore.open("t")) == {"other": [shapely.to_wkb(shape, flavor="iso")] * 3}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"x": [1, 2, 3]}, "'x', which is an axis"),
        ({"n": iter(range(3))}, "must yield chunks"),
        ({"n": [[1], [1, 2], [3]]}, "lengths from 1 to 2. Convert it, or leave it out$"),
    ],
)
def test_columns_that_cannot_be_set(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        KDTree(POINTS).updated(set_columns=given)


def test_the_shape_of_cells_is_named(command):
    Table({"x": [1.0], "y": [1.0], "c": np.ones((1, 2, 2))}).write("c.fits")
    message = command("build c.fits -o t --keep all", 1)[1]
    assert "arrays of (2, 2). Convert it, or leave it out, as all,-c does" in message


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([Decimal("1.5"), Decimal("1.25")], "scale 2 .* scale 1 before"),
        ([b"a", b"\xff"], "kdstore.Table"),
    ],
)
def test_shards_that_differ_get_a_remedy(tmp_path, values, message):
    writer = kdstore.ShardWriter(tmp_path / "f", m=2)
    shards = [writer.write_points(i, [[i, i]], [i], columns={"c": [values[i]]}) for i in (0, 1)]
    with pytest.raises(ValueError, match=message):
        writer.publish(2, shards)
