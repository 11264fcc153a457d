import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import kdstore
from kdstore import KDTree

POINTS = [[0], [1], [2]]


@pytest.mark.parametrize(
    ("given", "stored", "dtype"),
    [
        (["NA", "01234", ""], ["NA", "01234", ""], object),
        (["é\0", None, "北京"], ["é\0", None, "北京"], object),
        (np.array(["a", "bc", ""]), ["a", "bc", ""], object),
        (pd.Series(["a", None, "c"], index=[9, 8, 7]), ["a", None, "c"], object),
        (pd.Series(["a", None, "a"], dtype="category"), ["a", None, "a"], object),
        (pd.array([2**62 + 1, None, 3], "Int64"), [2**62 + 1, None, 3], np.int64),
        (pd.Categorical([2**62 + 1, None, 3]), [2**62 + 1, None, 3], np.int64),
        (pd.Series(["a", np.nan, "c"], dtype=object), ["a", None, "c"], object),
        (pa.array([2**62 + 1, None, 3]), [2**62 + 1, None, 3], np.int64),
        (pa.array([1, None, 3], pa.int8()), [1, None, 3], np.int8),
        (pa.chunked_array([["a"], [None, "c"]]), ["a", None, "c"], object),
        (pa.array([None] * 3, pa.float32()), [None] * 3, np.float32),
        ([True, None, False], [True, None, False], bool),
        ([1, 2.5, None], [1, 2.5, None], np.float64),
        ([2**64 - 1, 0, 1], [2**64 - 1, 0, 1], np.uint64),
        (range(3), [0, 1, 2], np.int64),
        (np.ma.MaskedArray([1, 2, 3], [0, 1, 0], ">i2"), [1, None, 3], np.int16),
        (np.ma.MaskedArray(["a", "b", "c"], [0, 1, 0], object), ["a", None, "c"], object),
        ([None] * 3, [None] * 3, object),
    ],
)
def test_values_come_back_as_given(path, given, stored, dtype):
    kdstore.build(POINTS, path, columns={"c": given})
    tree = kdstore.open(path)
    tree.verify()
    column = tree.columns["c"]
    assert column[:].tolist() == list(column) == [column[i] for i in range(3)] == stored
    assert column.dtype == column[:].dtype == dtype


@pytest.mark.parametrize("values", [["a", "b", "c"], [7, 8, 9], [0.5, 1.5, 2.5], [True] * 3])
def test_a_missing_neighbour_shows_no_value(values):
    tree = KDTree(POINTS, columns={"c": values})
    rows = tree.query([[2], [50]], 2, distance_upper_bound=9)[1]
    assert tree.columns["c"][rows].tolist() == [[values[2], values[1]], [None, None]]
    assert tree.columns["c"][3] is None
    with pytest.raises(IndexError, match="row 4"):
        tree.columns["c"][[0, 4]]


def test_columns_stream_with_their_chunks(path):
    chunks = [
        (POINTS, {"late": [None] * 3, "name": [None] * 3, "gap": [1.0, 2.0, 3.0]}),
        (
            POINTS,
            pd.DataFrame({"gap": pd.array([4, None, 6]), "late": [7, 8, 9], "name": list("abc")}),
        ),
        (POINTS, {"late": [None] * 3, "name": [None] * 3, "gap": np.ones(3, np.int8)}),
    ]
    columns = kdstore.build(iter(chunks), path).columns
    assert {name: list(column) for name, column in columns.items()} == {
        "late": [None] * 3 + [7, 8, 9] + [None] * 3,
        "name": [None] * 3 + list("abc") + [None] * 3,
        "gap": [1, 2, 3, 4, None, 6, 1, 1, 1],
    }


def test_skipped_rows_keep_their_values():
    tree = KDTree([[np.nan], [1]], invalid="skip", columns={"c": ["skipped", "kept"]})
    assert tree.columns["c"][tree.query([0])[1]] == "kept"
    assert_array_equal(tree.columns["c"][[True, False]], ["skipped"])


@pytest.mark.parametrize(
    ("chunks", "error", "message"),
    [
        ([{"c": [1, 2]}], ValueError, "2 values for 3 rows"),
        ([{"c": "abc"}], TypeError, "one value for each row"),
        ([{"c": {0: "x", 1: "y", 2: "z"}}], TypeError, "must be a sequence"),
        ([{"c": np.ones((3, 2, 2))}], TypeError, r"arrays of \(2, 2\)"),
        ([{"c": [1, "a", 2]}], TypeError, "int, str"),
        ([{"c": [2**53 + 1, 0.5, 0]}], ValueError, "too large"),
        ([{"c": [2**70, 0, 0]}], ValueError, "64 bits"),
        ([{"c": np.zeros(3, complex)}], TypeError, "complex128"),
        ([{"c": ["\ud800", "", ""]}], ValueError, "Unicode"),
        ([{1: [1, 2, 3]}], TypeError, "names must be text"),
        ([{"c": [1, 2, 3]}, {"d": [1, 2, 3]}], ValueError, "row 3 has columns"),
        ([{"c": [1, 2, 3]}, None], ValueError, "row 3 has columns"),
        ([{"c": [1, 2, 3]}, {"c": [0.5] * 3}], ValueError, "float64 at row 3, but was int64"),
        ([{"c": [0.5] * 3}, {"c": [2**53 + 1] * 3}], ValueError, "int64 at row 3"),
        ([{"c": [1, 2, 3]}, {"c": ["a"] * 3}], ValueError, "text at row 3"),
    ],
)
def test_a_bad_column_is_named(chunks, error, message):
    with pytest.raises(error, match=message):
        KDTree((POINTS, columns) for columns in chunks)


def test_chunks_with_nothing_in_them_settle_no_type():
    nothing = np.full(3, np.nan)  # as pandas reads empty cells of any column
    chunks = [np.array([]), nothing, ["a", "b", "c"], nothing]
    tree = KDTree((np.zeros((len(x), 1)), {"c": x}) for x in chunks)
    assert list(tree.columns["c"]) == [None] * 3 + ["a", "b", "c"] + [None] * 3
    assert np.isnan(KDTree(POINTS, columns={"c": nothing}).columns["c"][:]).all()


def test_a_long_list_has_one_type_throughout():
    values = [1] * 999 + [0.5]
    assert KDTree(np.zeros((1000, 1)), columns={"c": values}).columns["c"][:].tolist() == values


def test_the_most_columns_need_no_more_descriptors(path):
    columns, held = {str(i): ["a", None, "c"] for i in range(1024)}, []
    before = len(os.listdir("/proc/self/fd"))
    tree = kdstore.build(
        POINTS,
        path,
        columns=columns,
        progress=lambda _: held.append(len(os.listdir("/proc/self/fd"))),
    )
    assert (max(held) < before + 9, list(tree.columns["1023"])) == (True, ["a", None, "c"])
