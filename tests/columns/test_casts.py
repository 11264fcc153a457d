"""A column takes later values exactly, whatever a library guessed of its type."""

import io
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from trees import changed

import kdstore
from kdstore import KDTree


def test_float16_compares_as_in_numpy(start):
    values = np.array([0.1, 0.2, 65504], np.float16)
    column = changed(start(np.eye(3), columns={"c": values}), delete=[]).columns["c"]
    for value in (0.1, 0.2, 0.15, 65504, 1e9):
        with np.errstate(over="ignore"):
            assert (column == value).tolist() == (values == value).tolist()
            assert (column <= value).tolist() == (values <= value).tolist()
    assert column.isin([0.1, 0.3]).tolist() == [True, False, False]


def test_integers_may_have_their_first_gap_in_a_later_chunk():
    text = "x,y,n\n0,0,1\n1,1,2\n2,2,\n3,3,4\n"
    column = KDTree(pd.read_csv(io.StringIO(text), chunksize=2), columns=["n"]).columns["n"]
    assert (column.dtype, list(column)) == (np.int64, [1, 2, None, 4])


def test_a_column_of_only_nan_may_become_text(start):
    tree = start(pd.DataFrame({"x": [0.0, 1.0], "y": 0.0, "note": np.nan}), columns=["note"])
    tree = changed(changed(tree, delete=[0]), append={"x": 2, "y": 0, "note": "hi"})
    tree.verify()
    assert list(tree.columns["note"]) == [None, None, "hi"]
    assert (tree.columns["note"] == "hi").tolist() == [False, False, True]
    with pytest.raises(ValueError, match="cannot hold the text"):
        changed(start([[0]], columns={"c": [1.5]}), append=[[1]], columns={"c": ["hi"]})


def test_an_unused_category_that_does_not_fit_is_dropped(start):
    tree = start([[0]], columns={"c": pd.Categorical(np.array([1], np.int8))})
    tree = changed(tree, append=[[1]], columns={"c": pd.Categorical([2], [2, 300])})
    assert tree.take([0, 1]).to_pandas()["c"].tolist() == [1, 2]
    assert tree.columns["c"].categories == (1, 2)


def test_an_empty_ordered_dictionary_leaves_the_order_to_the_first_values():
    kind = pa.dictionary(pa.int8(), pa.string(), ordered=True)
    later = pa.DictionaryArray.from_arrays(pa.array([1, 0], pa.int8()), ["b", "a"], ordered=True)
    tree = KDTree(iter([(np.empty((0, 2)), {"c": pa.array([], kind)}), (np.eye(2), {"c": later})]))
    assert (list(tree.columns["c"]), tree.columns["c"].categories) == (["a", "b"], ("b", "a"))


@pytest.mark.parametrize("kind", [pa.binary_view(), pa.string_view(), pa.large_binary()])
def test_arrows_other_texts_may_have_nulls(kind):
    column = pa.array(["a" * 20, None], pa.string()).cast(kind)
    assert list(KDTree(np.eye(2), columns={"c": column}).columns["c"]) == ["a" * 20, None]


def test_long_texts_are_taken_in_steps_of_bounded_bytes(path):
    count, texts = 20_000, [f"{i:05}" * 3200 for i in range(4000)]
    columns = {"c": [None] * (count - len(texts)) + texts}
    tree = kdstore.build(np.zeros((count, 1)), path, columns=columns)
    tracemalloc.start()
    assert np.flatnonzero(tree.columns["c"] == texts[-1]) == [count - 1]
    assert tree.columns["c"].is_missing().sum() == count - len(texts)
    tree.verify()
    tree = kdstore.update(tree, delete=[0], memory="16MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6 < sum(map(len, texts)) / 2
    assert tree.columns["c"][count - 1] == texts[-1]


def test_a_column_of_float16_takes_any_float32_later(start):
    tree = start([[0]], columns={"c": np.float16([0.1])})
    tree = changed(tree, append=[[1]], columns={"c": [0.5]})
    assert (tree.columns["c"] == 0.1).tolist() == [True, False]
    tree = changed(tree, append=[[2]], columns={"c": np.float32([0.1])})
    assert (tree.columns["c"] == 0.1).tolist() == [False, False, True]


def test_arrows_encodings_are_undone_and_its_text_is_checked():
    runs = pa.RunEndEncodedArray.from_arrays([2], ["1"])
    for column in (runs, pa.array(["1", "1"], getattr(pa, "json_", pa.string)())):
        assert list(KDTree(np.eye(2), columns={"c": column}).columns["c"]) == ["1", "1"]
    with pytest.raises(ValueError, match="not UTF-8"):
        KDTree([[0]], columns={"c": pa.array([b"\xff"]).view(pa.string())})
