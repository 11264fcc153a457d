"""Operands that differ between queries, and the small trees that serve a label for each query."""

from datetime import timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from astropy import units
from numpy.testing import assert_array_equal
from oracle import assert_same
from trees import changed

import kdstore
from kdstore import KDTree, col, query_col
from kdstore.results import grouping


@pytest.fixture
def groupings(monkeypatch):
    """Count the calls that were answered from a tree for each label."""
    calls, real = [], grouping.Groups.nearest
    monkeypatch.setattr(grouping.Groups, "nearest", lambda *x: calls.append(1) or real(*x))
    return calls


def without_groups(condition):
    """The same condition, in a form that the search must test row by row."""
    return condition | col("label").isin([])


@pytest.mark.parametrize(
    "space", [{}, {"coords": "latlon"}, {"boxsize": [50, 50]}, {"dtype": "f4"}]
)
@pytest.mark.parametrize("as_label", [int, str, lambda x: Decimal(int(x)) / 4], ids=list("isd"))
def test_a_tree_for_each_label_gives_the_same_answers(start, rng, groupings, space, as_label):
    n = 6000
    points, labels = rng.integers(0, 49, (n, 2)) * 1.0, [*map(as_label, rng.integers(0, 900, n))]
    points[::97], labels[::89] = np.nan, [None] * len(labels[::89])
    columns = {"label": labels, "other": labels[::-1], "size": rng.random(n)}
    tree = start(points, columns=columns, invalid="skip", axes=["u", "v"], **space)
    tree = changed(tree, delete=range(0, n, 13))
    tree = changed(
        tree, append=points[:500], columns={x: columns[x][:500] for x in columns}, invalid="skip"
    )
    x, wanted = (
        rng.random((40, 50, 2)) * 49,
        np.array([*map(as_label, rng.integers(0, 999, 2000))], object),
    )
    where = (col("label") == wanted.reshape(40, 50)) & (col("size") < 0.8)
    mask = rng.random(tree.n) < 0.1
    for view in (tree, tree.where(rng.random(tree.n) < 0.7).where(col("size") > 0.1)):
        for options in ({}, {"k": [3, 1], "mask": mask}, {"k": 2, "return_points": True}):
            assert_same(
                *(view.query(x, where=own, **options) for own in (where, without_groups(where)))
            )
            for own in (col("label") == query_col(name) for name in ("label", "other")):
                assert_same(
                    *(view.query_self(where=y, **options) for y in (own, without_groups(own)))
                )
    assert len(groupings) == 18
    frame, same = pd.DataFrame({"label": wanted}), col("label") == query_col("label")
    frame[["u", "v"]] = x.reshape(-1, 2)
    expected = tree.match(frame, 2, how="left", where=without_groups(same)).to_dicts()
    pieces = tree.iter_match(frame, 2, how="left", where=same, max_lines=2500)
    assert [line for piece in pieces for line in piece.to_dicts()] == expected
    assert len(groupings) == 20


def test_few_labels_and_few_queries_build_no_trees(rng, groupings):
    labels = {"few": rng.integers(0, 5, 20_000), "many": rng.integers(0, 5000, 20_000)}
    tree = KDTree(rng.random((20_000, 2)), columns=labels)
    tree.query_self(where=col("few") == query_col("few"))
    tree.query(rng.random((20, 2)), where=col("many") == [-1] * 20)
    assert not groupings
    assert tree._live().engine.queries_in_packets > 10_000


def test_a_self_query_compares_with_each_rows_own_value(start, rng):
    points, times = (
        rng.random((1500, 3)),
        rng.integers(0, 300, 1500).astype("M8[m]").astype("M8[s]"),
    )
    tree = start(points, columns={"time": times})
    gaps = np.linalg.norm(points[:, None] - points, axis=2) + np.diag([np.inf] * 1500)
    for where, passes in [
        (col("time") < query_col("time"), times < times[:, None]),
        (col("time") >= query_col("time") - timedelta(seconds=0.5), times >= times[:, None]),
        (col("z") > query_col("z") + 0.5, points[:, 2] > points[:, 2:] + 0.5),
        (col("x") <= points[:, 1], points[:, 0] <= points[:, 1:2]),
    ]:
        own = np.where(passes, gaps, np.inf)
        expected = np.where(own.min(axis=1) < np.inf, own.argmin(axis=1), 1500)
        assert_array_equal(tree.query_self(where=where)[1], expected)


def test_chunks_take_their_own_parts_of_an_array(rng):
    tree = KDTree(np.arange(100.0)[:, None], columns={"a": range(100)})
    wanted = rng.integers(0, 100, 30)

    def matched(given, **options):
        chunks = iter(np.split(np.zeros((30, 1)), [7, 7, 19]))
        return tree.match(chunks, where=col("a") == given, **options)["index"].tolist()

    for given in (wanted, wanted.tolist(), pd.Series(wanted, np.arange(30) / 2), pa.array(wanted)):
        assert matched(given) == matched(given, k=None, radius=200) == wanted.tolist()
    for given, message in (
        (wanted[:10], "10 values for more than 19"),
        ([*wanted, 1], "31 values"),
    ):
        with pytest.raises(ValueError, match=message):
            matched(given)


@pytest.mark.parametrize(
    ("stored", "given", "constant", "rows"),
    [
        ([2**63 - 2, 2**63 - 1], [2**63 - 3, 2**63 - 1], 1, [0, 2]),
        (np.array([0, 2**64 - 1], "u8"), np.array([2**63 - 1, -(2**63)]), 2**63, [1, 0]),
        (np.array([-128, 127], "i1"), np.array([127, 100], "i1"), 27, [2, 1]),
        ([1, 2], [0.5, 1.25], 0.5, [0, 2]),
        ([Decimal("0.3"), Decimal("1.0")], [Decimal("0.1"), None], Decimal("0.2"), [0, 2]),
        ([Decimal("0.3"), Decimal("1.1")], [Decimal("0.2"), Decimal("1.0")], 0.1, [0, 1]),
        ([2**60 + 1, 2**60 + 2], [2**60, 2**60 + 1], 1.0, [0, 1]),
        ([2**60, 2**60 + 1], [2**60, 2**60 + 1], 0.5, [2, 2]),
        ([1, 2] * units.mJy, [0.001, 0.002] * units.Jy, 0, [0, 1]),
        ([1500, 2000] * units.m, [1, 1.5] * units.km, 500 * units.m, [0, 1]),
        (np.array([1, 2], "M8[D]"), np.array([0, 1], "M8[D]"), timedelta(hours=24), [0, 1]),
        (
            np.array([1, 2], "m8[s]"),
            np.array([900, 1000], "m8[ms]"),
            np.timedelta64(100, "ms"),
            [0, 2],
        ),
    ],
)
def test_a_constant_is_added_exactly(stored, given, constant, rows):
    tree = KDTree([[0], [1]], axes=["x"], columns={"a": stored})
    queries = {"x": [0, 0], "b": given}
    assert tree.query(queries, where=col("a") == query_col("b") + constant)[1].tolist() == rows


def test_times_of_a_table_are_read_in_the_columns_zone():
    stored = pd.date_range("2020-01-01", periods=30, freq="h", tz="Asia/Tokyo")
    tree = KDTree(np.arange(30.0)[:, None], axes=["x"], columns={"t": pd.Series(stored)})
    for given in (stored.tz_convert("UTC"), stored.tz_localize(None), stored.astype(str)):
        queries = pd.DataFrame({"x": 0.0, "t": given})
        found = tree.match(queries, where=col("t") == query_col("t"))
        assert found["index"].tolist() == list(range(30))
    assert tree.query(np.zeros((30, 1)), where=col("t") == tree.columns["t"][:])[1].sum() == 435


def test_boxes_have_operands_too():
    tree = KDTree(np.arange(10.0)[:, None], columns={"a": range(10)})
    assert tree.count_box([0], [[9], [4]], where=col("a") >= [8, 1]).tolist() == [2, 4]
    assert tree.query_ball_point([[0], [9]], 2, where=col("a") != [1, 9]).tolist() == [
        [0, 2],
        [7, 8],
    ]


def test_a_file_of_queries_has_the_columns_that_it_keeps(tmp_path):
    (file := tmp_path / "q.csv").write_text("x,band\n0,g\n0,r\n")
    tree, same = (
        KDTree({"x": [1, 2], "band": ["r", "g"]}, axes=["x"], columns="all"),
        col("band") == query_col("band"),
    )
    assert tree.match(kdstore.read(file, keep=["band"]), where=same)["index"].tolist() == [1, 0]
    with pytest.raises(ValueError, match="told to keep"):
        tree.match(kdstore.read(file), where=same)


def test_a_float_means_the_decimal_that_it_is_written_as():
    tree, price = KDTree([[0], [1]], columns={"p": [Decimal("9.99"), Decimal("19.99")]}), col("p")
    assert tree.where((price >= 9.99) & ~(price > 19.99)).n_indexed == 2
    assert tree.query(np.zeros((20, 1)), where=np.full(20, 19.99) == price)[1].tolist() == [1] * 20
