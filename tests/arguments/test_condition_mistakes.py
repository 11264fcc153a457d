"""A condition is data, and a bad one is named before any work."""

import copy
import operator
import pickle
from functools import reduce

import numpy as np
import pandas as pd
import pytest

from kdstore import KDTree, col, query_col

a, TWO = col("a"), np.zeros((2, 1))


@pytest.fixture(scope="module")
def tree():
    grades = pd.Categorical(["low", "high"], ["low", "high"], ordered=True)
    return KDTree(
        [[0], [1]], axes=["x"], columns={"a": [1, 2], "t": ["x", "y"], "v": np.eye(2), "g": grades}
    )


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: a > 1 and a < 3, TypeError, "in place of and"),
        (lambda: not a > 1, TypeError, "in place of and"),
        (lambda: 1 < a < 3, TypeError, "between"),
        (lambda: a > 1 & a < 3, TypeError, "parentheses"),
        (lambda: (a > 1) & a == 2, TypeError, "parentheses"),
        (lambda: a == 2 | (a > 1), TypeError, "parentheses"),
        (lambda: np.ones(2, bool) & (a > 1), TypeError, "is not one"),
        (lambda: ~a, TypeError, "== True"),
        (lambda: a, TypeError, r"col\('a'\) == True"),
        (lambda: "a > 1", TypeError, "takes a condition"),
        (lambda: np.ones(2, bool), TypeError, "mask="),
        (lambda: col(3), TypeError, "name is text"),
        (lambda: a == None, TypeError, "is_missing"),  # noqa: E711
        (lambda: a < col("t"), TypeError, "query_col"),
        (lambda: a == {1, 2}, TypeError, "isin"),
        (lambda: a.isin(pd.DataFrame({"a": [1]})), TypeError, "not a table"),
        (lambda: col("t") == b"\xff", TypeError, "text, which does not compare"),
        (lambda: (a == 1) | (query_col("a") == 0), TypeError, "only with a col"),
        (lambda: abs(a - query_col("a")) < 1, TypeError, "between"),
        (lambda: a.isin("ab"), TypeError, "several values"),
        (lambda: a.isin(query_col("a")), TypeError, "several values"),
        (lambda: a.isin(range(10**9)), ValueError, "at most 100,000,000"),
        (lambda: a > query_col("a") + "1", TypeError, "one number or timedelta"),
        (lambda: a > query_col("a") + [1, 2], TypeError, "one number or timedelta"),  # noqa: RUF005
        (lambda: col("b") > 1, ValueError, r"no column or axis 'b'.*\['a', 't', 'v', 'g'\]"),
        (lambda: a == "1", TypeError, "int64, which does not compare with '1'"),
        (lambda: col("t") < 1, TypeError, "text, which does not compare"),
        (lambda: col("t") == np.arange(2), TypeError, "text, which does not compare"),
        (lambda: col("v") == 1, TypeError, "only is_missing"),
        (lambda: col("g") > "top", ValueError, "'top' is not an ordered category"),
        (lambda: col("g") > ["low", "top"], ValueError, "query 1 is not an ordered category"),
        (lambda: a == [1, 2, 3], ValueError, "3 values for 2 queries"),
        (lambda: a == np.eye(2), ValueError, "2 by 2 values"),
        (lambda: a == query_col("a"), ValueError, "must be in a table"),
        (lambda: reduce(operator.or_, [a == 1] * 1025), ValueError, "at most 1,024"),
        (lambda: reduce(lambda x, _: ~(x & (a > 1)), range(40), a > 0), ValueError, "64 deep"),
    ],
)
@pytest.mark.parametrize("call", ["query", "match", "count_radius"])
def test_a_bad_condition_is_named(tree, call, make, error, message):
    with pytest.raises(error, match=message):
        getattr(tree, call)(TWO, 1, where=make())


@pytest.mark.parametrize("where", [a == [1, 2], a > query_col("a")])
def test_a_view_and_a_deletion_have_no_queries(tree, where):
    for misuse in (tree.where, lambda x: tree.updated(delete=x)):
        with pytest.raises(TypeError, match="has no queries"):
            misuse(where)


def test_an_unknown_column_is_named_before_any_piece(tree):
    with pytest.raises(ValueError, match="no column or axis"):
        tree.iter_match(TWO, where=col("b") == query_col("b"))


def test_operands_are_paired_by_position_or_refused(tree):
    queries = pd.DataFrame({"x": [0.0, 0.0], "a": [1, 2]})
    with pytest.raises(ValueError, match="another pandas index"):
        tree.match(queries, where=a == queries["a"][::-1])
    with pytest.raises(ValueError, match="out of order"):
        tree.query_self(where=a == queries["a"][::-1])


def test_a_condition_prints_and_pickles(tree):
    where = ~(a.between(0, 1) | col("t").isin(["z"])) & (a >= query_col("x") + 1 - 0.5)
    where &= ~col("v").is_missing() & (np.int8(5) > a)
    shown = repr(where)
    assert shown.startswith("(~(((col('a') >= 0) & (col('a') <= 1)) | (col('t').isin(['z'])))) & ")
    copies = [pickle.loads(pickle.dumps(where, x)) for x in (0, 5)]
    for own in (*copies, copy.deepcopy(where), eval(shown)):
        assert (repr(own), tree.query([0], where=own)[1]) in [(shown, 1), (repr(eval(shown)), 1)]


def test_later_changes_to_a_list_do_not_reach_a_condition(tree):
    listed, array = [1], np.array([2])
    first, second = tree.where(a.isin(listed)), a.isin(array)
    listed[0], array[0] = 2, 1
    assert first.data[0] == 0
    assert tree.query([0], where=second)[1] == 1


def test_a_column_wins_over_an_axis_of_its_name():
    tree = KDTree([[0, 0], [1, 1]], columns={"x": [1, 0]})
    assert [tree.query([0, 0], where=col(x) == 1)[1] for x in "xy"] == [0, 1]
