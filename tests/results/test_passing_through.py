"""A match carries its queries' columns as they are, and every export that can hold them does."""

import json
import pickle
from datetime import UTC, datetime
from decimal import Decimal

import astropy.units as u
import dask.dataframe as dd
import geopandas
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import shapely

import kdstore
from kdstore import KDTree, Table
from kdstore.integrations import dask as kd

TREE = KDTree({"x": [0.0, 1.0], "y": [0.0, 1.0], "name": ["é", None]}, columns=["name"])
POINTS = {"x": [0.0, 1.0, 1.0], "y": [0.0, 1.0, 0.9]}
TWICE = [0, 0, 1, 1, 2, 2]

ARROW = {
    "decimal": pa.array([Decimal("9.50"), None, Decimal("-100.00")]),
    "binary": pa.array([b"\xff\0", None, b""]),
    "vector": pa.array([[1, 2], None, [3, 4]], pa.list_(pa.int16(), 2)),
    "list": pa.array([[1], None, []]),
    "struct": pa.array([{"a": 1}, None, {"a": 2}]),
    "time": pa.array([1, None, 2], pa.time32("s")),
}
AS_JSON = {
    "decimal": ["9.50", None, "-100.00"],
    "binary": ["/wA=", None, ""],
    "vector": [[1, 2], None, [3, 4]],
    "list": [[1], None, []],
    "struct": [{"a": 1}, None, {"a": 2}],
    "time": ["00:00:01", None, "00:00:02"],
}


@pytest.mark.parametrize("name", ARROW)
@pytest.mark.parametrize("in_chunks", [False, True])
def test_any_arrow_column_comes_back_in_its_type(name, in_chunks):
    table = pa.table({**POINTS, "own": ARROW[name]})
    lines = TREE.match(iter([table[:1], table[1:2], table[2:]]) if in_chunks else table, 2)
    lines = pickle.loads(pickle.dumps(lines))
    assert lines.to_arrow()["own"].combine_chunks().equals(ARROW[name].take(TWICE))
    assert [x["own"] for x in json.loads(json.dumps(lines.to_dicts()))][::2] == AS_JSON[name]
    assert lines.to_pandas()["own"].isna().tolist()[::2] == [False, True, False]
    assert len(lines["own"]) == len(lines.to_astropy()) == 6


@pytest.mark.parametrize(
    "column",
    [
        [[1], None, ["a", 2]],
        [Decimal("0.10"), None, Decimal(3)],
        [1j, 2, 3],
        [datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC), None],
        [2**70, 1, 2],
        pd.period_range("2020", periods=3),
        pd.cut([1, 2, 3], 2),
        geopandas.GeoSeries([shapely.box(0, 0, 1, 1), None, shapely.Point(0, 0)]),
    ],
)
def test_any_pandas_column_comes_back_equal(column):
    frame = pd.DataFrame({**POINTS, "own": column})
    found = TREE.match(frame, 2).to_pandas()["own"]
    assert found.tolist() == frame["own"].iloc[TWICE].tolist()


def test_polygons_are_carried_when_other_columns_are_the_coordinates():
    frame = geopandas.GeoDataFrame(POINTS, geometry=[shapely.box(0, 0, 1, 1)] * 3, crs=3857)
    lines = TREE.match(frame)
    assert (lines["index"].tolist(), lines["geometry"][0]) == ([0, 1, 1], frame.geometry[0])
    assert lines.to_arrow()["geometry"][0].as_py() == frame.geometry[0].wkb


def test_whatever_a_query_takes_as_a_coordinate_a_match_takes():
    for x in ([Decimal(1)], ["1"], pa.array([Decimal("1.0")]), np.ones(1, np.longdouble)):
        assert TREE.match({"x": x, "y": [1]})["index"] == TREE.query({"x": x, "y": [1]})[1] == [1]


def test_labels_of_rows_become_columns(path):
    frame = pd.DataFrame(POINTS, pd.Index(list("abc"), name="site"))
    assert TREE.match(frame)["site"].tolist() == list("abc")
    assert TREE.match(frame.rename_axis(None))["label"].tolist() == list("abc")
    assert list(TREE.match(frame.reset_index(drop=True)[1:]))[-2:] == ["query_x", "query_y"]
    assert TREE.match(frame.assign(site=1))["site_label"].tolist() == list("abc")
    assert "site_label" not in TREE.match(frame.assign(site=frame.index))
    assert list(KDTree(frame, columns="all").columns) == ["site"]
    TREE.save(path)
    assert kd.match(path, dd.from_pandas(frame, 2)).compute()["site"].tolist() == list("abc")
    built = kd.build(dd.from_pandas(frame, 2), f"{path}-folder", columns=["site"])
    assert list(built.columns["site"]) == list("abc")


def test_labels_may_have_several_levels():
    frame = pd.DataFrame({("at", "lat"): [10.0], ("at", "lon"): [20.0], ("note", ""): ["hi"]})
    frame.index = pd.MultiIndex.from_tuples([("a", 7)], names=["site", None])
    (line,) = KDTree([[20, 10]], coords="lonlat").match(frame, coordinates=False).to_dicts()
    own = {"site": "a", "level_1": 7, "at.lat": 10, "at.lon": 20, "note": "hi"}
    assert line == {"query": 0, "index": 0, "distance": 0, **own}


def test_a_field_that_only_some_records_have_is_kept():
    lines = TREE.match([{"x": 0, "y": 0}, {"x": 1, "y": 1, "note": "hi"}])
    assert lines["note"].tolist() == [None, "hi"]


def test_astropy_gets_units_and_masks():
    tree = KDTree([[0.0], [5.0]] * u.km, columns={"mass": [1, 2] * u.kg, "name": ["é", None]})
    table = tree.match([[5.0], [99.0]], radius=1, how="left").to_astropy()
    assert (table["distance"].unit, table["x"].unit, table["mass"].unit) == (u.km, u.km, u.kg)
    assert (table["mass"].tolist(), table["name"].mask.tolist()) == ([2, None], [True, True])
    assert tree.take(0).to_astropy()["name"][0] == "é"


def test_a_table_is_an_arrow_stream():
    lines = TREE.match(POINTS)
    assert pl.from_dataframe(lines).equals(pl.DataFrame(lines.to_arrow()))
    assert pa.RecordBatchReader.from_stream(lines).read_all().equals(lines.to_arrow())


def test_text_reaches_arrow_and_is_compared_without_becoming_strings(monkeypatch):
    monkeypatch.setattr(kdstore._native.kernels, "decode_texts", None)
    lines = TREE.match(pa.table({**POINTS, "own": list("abc")})).to_arrow()
    assert (lines["name"][0].as_py(), lines["own"][2].as_py()) == ("é", "c")
    name = TREE.columns["name"]
    flags = [name == "é", name > "a", name.isin(["é"]), ~name.is_missing()]
    assert np.array(flags).tolist() == [[True, False]] * 4


def test_a_tables_own_vectors_are_rows_of_an_array():
    vectors = np.arange(6, dtype=np.float32).reshape(3, 2)
    table = Table({"v": vectors})
    assert np.array_equal(table["v"], vectors)
    assert table.to_arrow().schema.field("v").type == pa.list_(pa.float32(), 2)


def test_edits_to_a_tables_arrays_reach_its_exports():
    lines = TREE.match([[0, 0.5], [9, 9]], radius=1, how="left")
    lines["distance"][0] *= 1000
    lines["name"][1] = "new"
    assert lines.to_pandas()["distance"][0] == lines.to_dicts()[0]["distance"] == 500
    assert lines.to_arrow()["name"].to_pylist() == ["é", "new"]


def test_what_arrow_cannot_hold_and_what_changes_kind_is_named():
    with pytest.raises(TypeError, match="column 'own'"):
        TREE.match({**POINTS, "own": [1, "a", 2]}).to_arrow()
    chunks = [{"x": [0], "y": [0], "own": [x]} for x in (datetime(2020, 1, 1), "NA")]
    with pytest.raises(ValueError, match="'own' is text later"):
        TREE.match(iter(chunks))
    assert KDTree([[1], [2]]).match(np.array(1.2))["index"] == [0]
