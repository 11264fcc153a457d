"""Comparisons on columns, against Python's own exact ones."""

import operator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from trees import changed

from kdstore import KDTree

RELATIONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
NUMBERS = [0, -1, 2, 2.5, -0.5, 255, 256, 2**53 + 1, 2**63, 2**64, -(10**400), np.inf, -np.inf]


def column_of(values):
    return KDTree(np.zeros((len(values), 1)), columns={"c": values}).columns["c"]


def expected(items, relation, value):
    return [x is not None and x == x and relation(x, value) for x in items]


@pytest.mark.parametrize(
    "values",
    [
        pa.array([0, 2, 255, None], pa.uint8()),
        pa.array([-128, -1, 2, 127], pa.int8()),
        pa.array([-(2**63), 2**53, 2**53 + 1, 2**63 - 1, None]),
        pa.array([0, 2**63, 2**64 - 1], pa.uint64()),
        pa.array([-np.inf, -0.5, 2.0**53, 2.0**53 + 2, 2.0**64, np.inf, np.nan, None]),
        pa.array([-np.inf, 2.5, 2.0**53, 2.0**63, np.inf, np.nan], pa.float32()),
        pa.array([True, False, None]),
    ],
    ids=lambda values: str(values.type),
)
def test_numbers_compare_exactly(values):
    column, items = column_of(values), values.to_pylist()
    for value in NUMBERS:
        for relation in RELATIONS:
            flags = relation(column, value)
            assert (flags.dtype, flags.tolist()) == (bool, expected(items, relation, value))
    assert column.isin([*NUMBERS, None]).tolist() == [x in NUMBERS for x in items]
    assert column.is_missing().tolist() == [x is None or x != x for x in items]
    assert not any(relation(column, np.nan).any() for relation in RELATIONS)


def test_a_row_is_found_by_its_own_id():
    ids = [2**62, 2**62 + 1, None]
    column = column_of(ids)
    for wanted in ([ids[1]], {ids[1]}, np.uint64(ids[1:2]), pd.array(ids[1:]), pa.array(ids[1:])):
        assert column.isin(wanted).tolist() == [False, True, False]
    assert not column.isin([]).any()
    with pytest.raises(ValueError, match="rounded"):
        column.isin([float(ids[1])])


def test_a_float32_equals_the_number_that_it_is_written_as():
    column = column_of(np.float32([0.1, 0.2, np.inf]))
    assert (column <= 0.1).tolist() == (column == Decimal("0.1")).tolist() == [True, False, False]
    assert (column > 1e300).tolist() == [False, False, True]


@pytest.mark.parametrize("repeats", [1, 50], ids=["plain", "coded"])
def test_text_compares_by_code_point(repeats):
    items = ["b", "", None, "é", "a\0", "a", "B"] * repeats
    column = column_of(items)
    for value in ("a", "", "é", "zz"):
        for relation in RELATIONS:
            assert relation(column, value).tolist() == expected(items, relation, value)
    assert column.isin(np.array(["", "é"])).tolist() == [x in ("", "é") for x in items]


def test_ordered_categories_compare_by_rank():
    column = column_of(pd.Categorical(["low", "high", None], ["low", "mid", "high"], ordered=True))
    assert (column > "mid").tolist() == (column != "low").tolist() == [False, True, False]
    with pytest.raises(ValueError, match="'top' is not an ordered category"):
        column < "top"  # noqa: B015


def test_times_compare_as_instants():
    moments = pd.Series(pd.to_datetime(["2024-06-01 00:00", "2024-06-01 02:00", None]))
    zoned = moments.dt.as_unit("s").dt.tz_localize("Europe/Paris")
    column, second = column_of(zoned), [False, True, False]
    spellings = ["2024-06-01T02:00", "2024-06-01 00:00:00Z", datetime(2024, 6, 1, tzinfo=UTC)]
    for value in (*spellings, zoned[1], column[1]):
        assert (column == value).tolist() == (column >= value).tolist() == second
    for values in (spellings, zoned[1:], column[1:], moments[1:]):
        assert column.isin(values).tolist() == second
    assert (column > date(2024, 6, 1)).tolist() == second
    assert (column >= "2024-06-01T00:00:00.000000001").tolist() == second
    assert (column_of(moments.dt.as_unit("ns")) < "9999-01-01").tolist() == [True, True, False]
    took = column_of([timedelta(seconds=90), timedelta(0), None])
    assert (took > timedelta(minutes=1)).tolist() == (took == "PT1M30S").tolist() == [1, 0, 0]
    with pytest.raises(ValueError, match="twice or never"):
        column < "2024-10-27T02:30"  # noqa: B015
    with pytest.raises(ValueError, match="no zone"):
        column_of(moments) < zoned[0]  # noqa: B015


def test_a_unit_is_converted():
    units = pytest.importorskip("astropy.units")
    column = column_of([500, 2000] * units.m)
    assert (column > 1 * units.km).tolist() == column.isin([2] * units.km).tolist() == [False, True]
    assert (column_of(np.arange(9999) * units.m) == 1.001 * units.km).argmax() == 1001
    with pytest.raises(ValueError, match="no unit applies"):
        column_of([1]) > 1 * units.km  # noqa: B015


@pytest.mark.parametrize(
    ("values", "value", "message"),
    [
        (["1"], 1, "'c' is text"),
        ([1], "1", "'c' is int64"),
        ([date(2020, 1, 1)], 2020, "'c' is date"),
        ([1], None, "is_missing"),
        ([1], [1], "isin"),
    ],
)
def test_a_senseless_comparison_is_an_error(values, value, message):
    with pytest.raises(TypeError, match=message):
        column_of(values) == value  # noqa: B015


def test_rows_that_a_tree_lacks_are_never_flagged(rng, start):
    def more(count):
        numbers = rng.integers(0, 5, count)
        return {"number": numbers, "code": numbers.astype(str), "late": [None] * count}

    tree = start(rng.random((300, 2)), columns=more(300))
    for count in (40, 3, 3):
        columns = more(count) | ({"late": [1] * count} if count < 40 else {})
        gone = rng.integers(0, tree.n, 30)
        tree = changed(tree, append=rng.random((count, 2)), columns=columns, delete=gone)
        for each in (tree, tree.where(rng.random(tree.n) < 0.5)):
            for name, value in (("number", 2), ("code", "2"), ("late", 0)):
                column = each.columns[name]
                for relation in RELATIONS:
                    assert relation(column, value).tolist() == expected(column, relation, value)


def test_a_value_may_stand_on_either_side():
    column = column_of([2**53 + 1, 500, None])
    for value in (column[1], np.float64(2**53), 500):
        assert (value < column).tolist() == (column > value).tolist() == [True, False, False]
    assert (column[1] != column).tolist() == [True, False, False]
    assert (np.ones(1) + column_of([2])).tolist() == [3]
    assert (column_of([timedelta(1)]) < timedelta.max).all()
