"""Values go by position, so pandas labels that would pair them otherwise are refused."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import kdstore
from kdstore import KDTree

FRAME = pd.DataFrame({"x": [0.0, 1, 2], "y": 0.0, "pop": [10, 9, 1]})
POINTS, SORTED = FRAME[["x", "y"]], FRAME.sort_values("pop")


@pytest.mark.parametrize(
    "call",
    [
        lambda tree, flags: tree.where(flags).query([2, 0])[1] == 1,
        lambda tree, flags: tree.query([0, 0], mask=flags)[1] == 2,
        lambda tree, flags: tree.count_box([0, 0], [1, 0], mask=flags) == 0,
        lambda tree, flags: tree.query_pairs(9, mask=~flags) == {(0, 1)},
        lambda tree, flags: next(tree.iter_radius([0, 0], 9, mask=flags))[1].indices == [2],
        lambda tree, flags: tree.take(flags)["pop"].tolist() == [10, 9],
        lambda tree, flags: tree.columns["pop"][flags].tolist() == [10, 9],
        lambda tree, flags: tree.count_neighbors(tree, 0, weights=flags * 1.0) == 2,
    ],
)
@pytest.mark.parametrize("dtype", [bool, "boolean"])
def test_flags_whose_index_is_the_rows_out_of_order_are_refused(call, dtype):
    tree, flags = KDTree(FRAME, columns=["pop"]), (SORTED["pop"] > 8).astype(dtype)
    with pytest.raises(ValueError, match=r"sort_index.*to_numpy"):
        call(tree, flags)
    assert call(tree, flags.sort_index())
    for labels in ([30, 10, 20], list("cab")):  # which are no row numbers
        assert call(tree, flags.sort_index().set_axis(labels))


def test_row_numbers_may_have_any_index():
    rows = pd.Series([2, 0, 1], index=[1, 2, 0])
    assert KDTree(FRAME, columns=["pop"]).take(rows)["pop"].tolist() == [1, 10, 9]


@pytest.mark.parametrize(
    "call",
    [
        lambda other, _: KDTree(POINTS, columns={"pop": other["pop"]}),
        lambda other, _: KDTree(POINTS, columns=other[["pop"]]),
        lambda other, _: KDTree(POINTS.to_numpy(), columns={"a": FRAME["x"], "b": other["pop"]}),
        lambda other, _: KDTree({"x": FRAME["x"], "y": other["y"]}),
        lambda other, _: KDTree(iter([(POINTS, {"pop": other["pop"]})])),
        lambda other, _: KDTree(FRAME, columns=["pop"]).updated(POINTS, {"pop": other["pop"]}),
        lambda other, _: KDTree(POINTS).match(iter([(POINTS, other[["pop"]])])),
        lambda other, _: KDTree(POINTS).query({"x": FRAME["x"], "y": other["y"]}),
        lambda other, _: KDTree(POINTS).count_radius(POINTS, other["pop"]),
        lambda other, _: KDTree(POINTS).iter_radius(POINTS, other["pop"]),
        lambda other, _: KDTree(POINTS).count_box(POINTS, other[["x", "y"]] + 9),
        lambda other, path: kdstore.ShardWriter(path, 2).write_points(
            0, POINTS, pd.Series([0, 1, 2], other.index)
        ),
    ],
)
def test_a_column_whose_index_is_not_its_frames_is_refused(path, call):
    with pytest.raises(ValueError, match=r"another pandas index.*reindex.*to_numpy"):
        call(SORTED, path)
    call(SORTED.reindex(FRAME.index), path)


def test_labels_that_agree_may_be_in_any_order():
    points = SORTED[["x", "y"]]
    for data in (points, points.to_numpy()):
        tree = KDTree(data, columns={"pop": SORTED["pop"]})
        assert tree.match([2, 0])["pop"].tolist() == [1]
    assert np.array_equal(tree.count_radius(points, SORTED["pop"]), [2, 3, 3])


def test_the_labels_of_dask_and_xarray_count_too():
    tree, flags = KDTree(np.arange(3.0)[:, None]), pd.Series([True, False, False], [2, 0, 1])
    for make in (lambda x: dd.from_pandas(x, 1, sort=False), xr.DataArray):
        with pytest.raises(ValueError, match="out of order"):
            tree.where(make(flags))
        assert tree.where(make(flags.sort_index())).query([0])[1] == 2
