"""What an update takes as rows to append or delete, and what it refuses."""

from collections import namedtuple
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from trees import changed

import kdstore
from kdstore import RowError


def test_a_frames_axes_and_columns_are_found_by_name(start):
    frame = pd.DataFrame({"lat": [48.0], "lon": [2.0], "name": ["a"], "size": np.int16([1])})
    tree = start(frame, axes=["lat", "lon"], coords="latlon", columns=["name", "size"])
    for more in (
        pd.DataFrame({"size": [2], "other": [0], "longitude": [3], "name": "b", "latitude": [40]}),
        [{"lon": 4, "name": None, "size": 3, "lat": 30}],
        iter([pd.DataFrame({"lon": [5, 6], "lat": 0, "name": "c", "size": [np.nan, 4]})]),
        iter([([[10, 7]], {"size": [None], "name": ["d"]})]),
    ):
        tree = changed(tree, append=more)
    assert tree.data.tolist() == [[48, 2], [40, 3], [30, 4], [0, 5], [0, 6], [10, 7]]
    assert list(tree.columns["name"]) == ["a", "b", None, "c", "c", "d"]
    assert (list(tree.columns["size"]), tree.columns["size"].dtype) == (
        [1, 2, 3, None, 4, None],
        "i2",
    )


def test_a_plain_array_without_the_columns_is_refused(start):
    tree = start(np.eye(2), columns={"a": [1, 2]})
    with pytest.raises(ValueError, match=r"has columns \[\], but the index has \['a'\]"):
        changed(tree, append=np.eye(2))


def test_one_point_may_come_alone_and_values_from_two_places(start):
    tree = start({"x": [0], "y": [0], "a": [0], "b": [0]}, columns=["a", "b"])
    for append, columns in (
        ({"y": 1, "x": 1, "a": 1, "b": 1}, None),
        (pd.Series({"y": 2, "x": 2, "a": 2, "b": 2}), None),
        (iter([{"y": 3, "x": 3, "a": 3, "b": 3}]), None),
        ([4, 4], {"a": [4], "b": [4]}),
        (np.array([5, 5]), {"a": [5], "b": [5]}),
        (pd.DataFrame({"x": [6], "y": [6], "b": [6]}), {"a": [6]}),
        (pd.DataFrame(), None),
        ([{"x": 7, "y": 7, "a": 7}, {"x": 8, "y": 8, "a": 8, "b": 8}], None),
    ):
        tree = changed(tree, append=append, columns=columns)
    assert tree.data.T.tolist() == [list(tree.columns["a"])] * 2 == [list(range(9))] * 2
    assert list(tree.columns["b"]) == [*range(7), None, 8]


@pytest.mark.parametrize("names", [("lat", "rating"), ("x", "y"), ("price", "rating")])
@pytest.mark.parametrize("axes", [None, ["lat", "lon"]])
def test_other_names_are_never_taken_for_the_axes(start, names, axes):
    tree = start([[0, 0]], axes=axes, coords="latlon")
    with pytest.raises(ValueError, match=r"but the index has the axes|order is y, x"):
        changed(tree, append=pd.DataFrame([[1, 2]], columns=names))
    assert changed(tree, append=pd.DataFrame([[1, 2]])).data[1].tolist() == [1, 2]


def test_a_column_takes_its_type_from_its_first_value(start):
    tree = start([[0]], columns={"stock": [None]})
    for stock in (None, 4, None):
        tree = changed(tree, append=[[0]], columns={"stock": [stock]})
    tree.verify()
    assert (list(tree.columns["stock"]), tree.columns["stock"].dtype) == (
        [None, None, 4, None],
        int,
    )


@pytest.mark.parametrize(
    ("first", "takes_numbers"),
    [([None, None], True), (["s", None], False), (np.ma.masked_all(2, "U1"), False)],
)
@pytest.mark.parametrize("gone", [[0], [0, 1]])
def test_deletions_do_not_change_whether_a_column_has_a_type(start, first, takes_numbers, gone):
    tree = changed(start([[0], [1]], columns={"a": first}), delete=gone)
    with nullcontext() if takes_numbers else pytest.raises(ValueError, match="is text in the"):
        assert changed(tree, append=[[2]], columns={"a": [5]}).columns["a"][2] == 5


def test_geometries_are_not_taken_for_other_axes(start):
    geopandas = pytest.importorskip("geopandas")
    mapped = geopandas.GeoDataFrame(geometry=geopandas.points_from_xy([1], [2]), crs=3857)
    with pytest.raises(ValueError, match="but the index has the axes price, weight"):
        changed(start([[0, 0]], axes=["price", "weight"]), append=mapped)
    for tree in (mapped, [[1, 2]]):
        assert changed(start(tree), append=mapped).data.tolist() == [[1, 2]] * 2
    assert changed(start(mapped.geometry, axes=["a", "b"]), append=mapped).n == 2


@pytest.mark.parametrize(
    ("dtype", "cell", "value"),
    [
        *(("int64", cell, 1000) for cell in ("1e3", "1000.00", " +1000")),
        ("int64", "NaN", None),
        ("bool", "1.0", True),
        ("float32", "0.100000001", np.float32(0.1)),
        ("float64", "-inf", -np.inf),
        *(("float64", cell, ValueError) for cell in (str(2**53 + 1), "1e999", "1_0", "9" * 400)),
        *(("float32", cell, ValueError) for cell in ("123456790", "1e39")),
        *(("int64", cell, ValueError) for cell in ("1e18", "1_0", "inf", str(2**63))),
        ("bool", "2", ValueError),
    ],
)
def test_a_cell_is_read_exactly_or_refused(tmp_path, dtype, cell, value):
    tree = kdstore.KDTree([[0, 0]], axes=["x", "y"], columns={"a": np.zeros(1, dtype)})
    (tmp_path / "a.csv").write_text(f"x,y,a\n1,1,{cell}\nfoo,bar,baz\n")
    with pytest.raises(value, match="cannot hold") if value is ValueError else nullcontext():
        more = tree.updated(kdstore.read(tmp_path / "a.csv"), invalid="skip")
        assert list(more.columns["a"])[1:] == [value, None]


FITTING = {"size": [1], "half": [0.5], "name": ["b"], "open": [True]}


@pytest.mark.parametrize(
    ("append", "columns", "error", "message"),
    [
        ([[0.5, 0.1]], FITTING, RowError, "row 0 would be rounded.*dtype=.float32"),
        ([[0, 2**24 + 1]], FITTING, RowError, "would be rounded"),
        (np.float32([[-1e-9, 0]]), FITTING, RowError, "would be rounded"),
        ([[0, np.nan]], FITTING, RowError, "row 0 is NaN"),
        ([[0, 0, 0]], FITTING, ValueError, "have 3 coordinates, but the index has 2"),
        ([0, 0, 0], FITTING, ValueError, r"shape \(n, m\)"),
        ("a.csv", FITTING, TypeError, "kdstore.read"),
        ([[0, 0]], None, ValueError, r"has columns \[\], but the index has"),
        ([[0, 0]], FITTING | {"more": [1]}, ValueError, "but the index has"),
        ([[0, 0]], FITTING | {"size": [300]}, ValueError, "'size' is int8 .* the int64 300"),
        ([[0, 0]], FITTING | {"size": [1.5]}, ValueError, "'size' is int8 in the index"),
        ([[0, 0]], FITTING | {"size": ["1"]}, ValueError, "the text '1'"),
        ([[0, 0]], FITTING | {"half": [0.1]}, ValueError, "'half' is float32"),
        ([[0, 0]], FITTING | {"name": [1]}, ValueError, "'name' is text"),
        ([[0, 0]], FITTING | {"open": [1]}, ValueError, "'open' is bool"),
        ([[0, 0]] * 2, FITTING, ValueError, "1 values for 2 rows"),
        (None, FITTING, ValueError, "there is no append"),
    ],
)
def test_an_append_that_does_not_fit_is_refused_whole(start, path, append, columns, error, message):
    own = FITTING | {"size": np.int8([1]), "half": np.float32([1])}
    tree = start(np.float32([[1, 1]]), columns=own, boxsize=[9, 0])
    with pytest.raises(error, match=message):
        changed(tree, append=append, columns=columns, delete=[0])
    assert (tree.latest() is tree, list(path.parent.rglob(".*"))) == (True, [])
    assert changed(tree, append=[[0.1, 2]], columns=FITTING, dtype="float32").n_indexed == 2


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ([0, 3], ValueError, "row 3, which an index of 3 rows never gave out; it stands for a"),
        (-1, ValueError, "row -1"),
        ([2**70], ValueError, "never gave out"),
        (np.uint64([2**63]), ValueError, "never gave out"),
        (range(10**15), ValueError, "never gave out"),
        ([0.5], TypeError, "integers, not float64"),
        ((0.0, np.int64(2)), TypeError, "pass only the rows"),
        ((np.zeros(1), np.array([2])), TypeError, "pass only the rows"),
        (pd.Series([1.0]), TypeError, "astype"),
        (np.array([1, 2.0], object), TypeError, "integers, not float"),
        (np.array([1], "m8[s]"), TypeError, "integers, not timedelta"),
        ([True, 2], TypeError, "not flags"),
        (np.array([0, 0, 1]), ValueError, "flatnonzero"),
        ([1, 1, 1], ValueError, "flatnonzero"),
        ([np.uint8([0, 1, 0])], ValueError, "flatnonzero"),
        ([True, False, True], TypeError, "not flags"),
        (pd.DataFrame({"row": [1]}), TypeError, "not a table"),
        ("1", TypeError, "integers, not str"),
        (np.ma.array([0, 1], mask=[0, 1]), ValueError, "no missing rows"),
    ],
)
def test_what_is_not_a_row_is_refused(start, rows, error, message):
    tree = start(np.eye(3))
    with pytest.raises(error, match=message):
        changed(tree, append=np.eye(3), delete=rows)
    assert tree.latest() is tree


def test_rows_may_be_given_in_any_way_and_twice(start):
    tree = start(np.arange(90.0)[:, None])
    for rows in (
        0,
        [1, 1],
        {2},
        iter([3]),
        range(5, 3, -1),
        pd.Series([6]),
        [range(7, 8), np.zeros(2, int)],
        [],
        np.array([]),
    ):
        tree = changed(tree, delete=rows)
    assert (tree.query([0]), tree.n_deleted) == ((8, 8), 8)
    for nothing in ({"delete": range(8)}, {"append": []}, {"append": iter(())}, {}):
        assert changed(tree, **nothing).identity == tree.identity


Record = namedtuple("Record", "lat lon id phone")
PLACE = {"lat": 1, "lon": 1, "id": 3}


@pytest.mark.parametrize(
    "records",
    [
        lambda: PLACE | {"phone": "555"},
        lambda: [PLACE, PLACE | {"phone": "555"}],
        lambda: iter([[PLACE], [PLACE | {"phone": "555"}]]),
        lambda: Record(1, 1, 3, "555"),
        lambda: [Record(1, 1, 3, "555")],
        lambda: pd.Series(PLACE | {"phone": 555}),
    ],
)
def test_a_record_with_an_unknown_field_is_refused(start, records):
    tree = start([PLACE], coords="latlon", columns=["id"])
    with pytest.raises(ValueError, match=r"field\(s\) phone, which would be lost"):
        changed(tree, append=records())
    assert tree.latest() is tree
    wider = {name: [value] for name, value in (PLACE | {"phone": "555"}).items()}
    assert changed(tree, append=wider).n == 2


def test_flags_of_another_version_and_lists_of_lists_are_no_rows(start):
    tree = start(np.arange(40.0)[:, None])
    with pytest.raises(ValueError, match="as flags do"):
        changed(tree, delete=np.arange(39) % 2)
    with pytest.raises(TypeError, match=r"np\.concatenate"):
        changed(tree, delete=tree.query_ball_point([[0], [5]], 1))
    assert changed(tree, delete=[np.uint64(1), 2]).n_indexed == 38
