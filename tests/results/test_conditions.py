"""Conditions in queries, views and deletions, against Python's own comparisons and brute force."""

import operator
import pickle
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import chain, pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from oracle import assert_same
from trees import changed

import kdstore
from kdstore import KDTree, col

RELATIONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
GRADES = ["low", "middle", "high"]
START = datetime(2020, 1, 1)

# For each column: what it may hold, and other values to compare it with.
POOLS = {
    "small": ([-128, -3, 0, 5, 127], [-200, -3.5, 4, 300.0]),
    "wide": ([-(2**63), -1, 7, 2**53 + 1, 2**63 - 1], [2**53, 6.5, 2**70]),
    "unsigned": ([0, 9, 2**63, 2**64 - 1], [-1, 2**63 - 1, 9.5]),
    "real": ([-np.inf, -1.25, -0.0, 0.1, 3.0, np.inf, np.nan], [0, 3, 0.2, np.nan]),
    "single": ([-2.5, 0.0, 0.5, 1024.0, np.nan], [1, 0.25]),
    "flag": ([False, True], [0, 1, 2]),
    "label": (["", "a", "cafe", "cafeteria-1", "cafeteria-2", "é"], ["b", "cafeteria"]),
    "name": ([f"place number {i}" for i in range(4000)], ["place", "q"]),
    "blob": ([b"\xff", b"\xff\0", b"\0", b""], [b"\xfe"]),
    "price": ([Decimal(x) for x in ("-10.50", "0.00", "9.99", "100.00")], [100, Decimal("9.995")]),
    "time": ([START + timedelta(hours=i) for i in range(9)], [START + timedelta(microseconds=1)]),
    "grade": (GRADES, []),
}
DTYPES = {"small": "i1", "wide": "i8", "unsigned": "u8", "real": "f8", "single": "f4", "flag": "?"}


def pick(rng, items):
    return items[rng.integers(len(items))]


def random_table(rng, points):
    """Return plain lists, in which values partly follow space, so that summaries prune."""
    table = {}
    for name, (pool, _) in POOLS.items():
        spread = points[:, 0] / 100 + rng.random(len(points)) * pick(rng, [0.05, 1, 1])
        gaps = rng.random(len(points)) < pick(rng, [0, 0.1]) + (points[:, 1] > 80) * pick(
            rng, [0, 1]
        )
        places = (spread % 1 * len(pool)).astype(int)
        table[name] = [None if gap else pool[i] for i, gap in zip(places, gaps, strict=True)]
        table[name][0] = pool[0]
    return table


def as_columns(table):
    columns = dict(table)
    for name, dtype in DTYPES.items():
        data = np.array([0 if x is None else x for x in table[name]], dtype)
        columns[name] = np.ma.MaskedArray(data, [x is None for x in table[name]])
    columns["time"] = np.array(table["time"], "M8[s]")
    columns["grade"] = pd.Categorical(table["grade"], GRADES, ordered=True)
    return columns


def truth(relation, name, value, other):
    """Return 1 for true, 0 for false and 1/2 for unknown, so that & is min and | is max."""
    if any(x is None or x != x for x in (value, other)):
        return 0.5
    if name == "grade":
        value, other = GRADES.index(value), GRADES.index(other)
    return float(relation(value, other))


def random_condition(rng, table, queries=None, depth=2):
    """Return a condition, and a function from a query's number to each row's truth."""
    if depth and (kind := rng.integers(4)) < 3:
        (a, first), (b, second) = (random_condition(rng, table, queries, depth - 1) for _ in "ab")
        return [
            (a & b, lambda i: np.minimum(first(i), second(i))),
            (a | b, lambda i: np.maximum(first(i), second(i))),
            (~a, lambda i: 1 - first(i)),
        ][kind]
    name, kind = pick(rng, list(table)), rng.integers(8)
    values, relation = table[name], pick(rng, RELATIONS)
    pool = [*chain(*POOLS[name])] if name in POOLS else values[:20]
    codes, distinct = pd.factorize(pd.Series([x if x == x else None for x in values], dtype=object))

    def rows(test, other=0):
        return (
            np.array([*map(test, distinct), 0.5])[codes] if other is not None else codes * 0 + 0.5
        )

    if kind == 0:
        return col(name).is_missing(), lambda i: (codes < 0) * 1.0
    if kind == 1:
        listed = [pick(rng, pool) for _ in range(pick(rng, [0, 1, 3, 20]))]
        return col(name).isin(listed), lambda i: rows(lambda x: float(x in listed))
    if kind < 5 or not queries:
        others = [operand := pick(rng, pool)] * (queries or 1)
    else:
        some = [None, *(pick(rng, pool) for _ in range(5))]
        operand = others = [pick(rng, some) for _ in range(queries)]
    known = {}

    def truths(i):
        if (key := repr(others[i])) not in known:
            known[key] = rows(lambda x: truth(relation, name, x, others[i]))
        return known[key]

    return relation(col(name), operand), truths


class Case:
    """A tree of several segments with deleted and skipped rows, beside its plain values."""

    def __init__(self, rng, path, home, m=2, n=3000, **options):
        points = (rng.random((n, m)) * [90, 89.9, *[100] * m][:m]).round(pick(rng, [0, 3]))
        self.table = random_table(rng, points)
        points[rng.random(n) < 0.01] = np.nan
        self.points, self.options, self.live = points, options, np.ones(n, bool)
        cuts = [0, n] if home in ("file", "plain") else [0, n * 9 // 10, n - 20, n]
        for start, stop in pairwise(cuts):
            part = {name: x[start:stop] for name, x in as_columns(self.table).items()}
            given = {"columns": part, "invalid": "skip"}
            if start:
                self.tree = changed(self.tree, append=points[start:stop], **given)
            elif home == "memory":
                self.tree = KDTree(points[:stop], 8, **given, **options)
            else:
                given |= {"folder": home == "folder", "compress": home != "plain"}
                self.tree = kdstore.build(
                    points[:stop], path, leafsize=pick(rng, [3, 20, 150]), **given, **options
                )
        if home != "plain":
            self.live = rng.random(n) < 0.9
            self.tree = changed(self.tree, delete=np.flatnonzero(~self.live))
        self.whole = KDTree(points, invalid="skip", **options)
        self.table[next(iter(self.tree.take([])))] = self.whole.data[:, 0].tolist()

    def hidden(self, truths, query=0):
        return (truths(query) < 1) | ~self.live


HOMES = ["file", "plain", "folder", "memory"]
SPACES = [{}, {"m": 3}, {"m": 6}, {"coords": "latlon"}, {"boxsize": [90, 90]}]


@pytest.fixture(params=range(20))
def case(request, rng, path):
    return Case(rng, path, HOMES[request.param % 4], **SPACES[request.param % 5])


def some_queries(rng, case, count):
    return rng.random((count, case.tree.m)) * 89


def radius_of(case):
    return {2: 1e6 if case.tree.coords == "latlon" else 9, 3: 20, 6: 50}[case.tree.m]


def test_queries_find_only_what_passes(case, rng):
    tree, whole, radius = case.tree, case.whole, radius_of(case)
    for _ in range(12):
        where, truths = random_condition(rng, case.table)
        x, k = some_queries(rng, case, pick(rng, [1, 5, 1500])), pick(rng, [1, 7])
        ours, theirs = {"where": where, "workers": 2}, {"mask": case.hidden(truths)}
        assert_same(tree.query(x, k, **ours), whole.query(x, k, **theirs))
        x = x[:300]
        found, expected = (
            own.query_radius(x, radius, sort=True, **options)
            for own, options in ((tree, ours), (whole, theirs))
        )
        assert_array_equal(found.offsets, expected.offsets, repr(where))
        assert_array_equal(found.indices, expected.indices)
        low, high = x * 0.3, x
        assert_array_equal(tree.count_box(low, high, **ours), whole.count_box(low, high, **theirs))


def test_each_query_may_have_its_own_operands(case, rng):
    tree, whole, radius = case.tree, case.whole, radius_of(case)
    for count in (3, 3, 40, 1200):
        where, truths = random_condition(rng, case.table, count)
        x, k, mask = some_queries(rng, case, count), pick(rng, [1, 4]), rng.random(tree.n) < 0.2
        mask = pick(rng, [None, None, mask])
        distances, rows = tree.query(x, k, where=where, mask=mask, workers=2)
        counts = tree.count_radius(x, radius, where=where, mask=mask)
        for i in range(0, count, count // 100 + 1):
            hidden = case.hidden(truths, i) | (False if mask is None else mask)
            assert_same((distances[i], rows[i]), whole.query(x[i], k, mask=hidden))
            assert counts[i] == whole.count_radius(x[i], radius, mask=hidden)
        pieces = tree.iter_radius(x, radius, where=where, mask=mask, max_hits=500)
        assert_array_equal(np.concatenate([np.diff(own.offsets) for _, own in pieces]), counts)


def test_a_view_of_a_condition_is_one_of_its_flags(case, rng):
    tree = case.tree
    for _ in range(3):
        (first, one), (second, other) = (random_condition(rng, case.table) for _ in "ab")
        flags = rng.random(tree.n) < pick(rng, [0.05, 0.9, 1])
        base = tree if flags.all() else tree.where(flags)
        view, kept = base.where(first), flags & ~case.hidden(one)
        expected, x, rows = (
            tree.where(kept),
            some_queries(rng, case, 20),
            rng.integers(0, tree.n, 50),
        )
        assert view.match(x, 3).to_dicts() == expected.match(x, 3).to_dicts()
        assert view.take(rows).to_dicts() == expected.take(rows).to_dicts()
        assert view.columns["name"][rows].tolist() == expected.columns["name"][rows].tolist()
        assert view.n_indexed == expected.n_indexed
        both = tree.where(kept & ~case.hidden(other))
        assert_same(view.query(x, 2, where=second), both.query(x, 2))
        assert_same(view.where(second).query(x, 2), both.query(x, 2))
        assert_same(view.query_self(2), expected.query_self(2))
        assert_same(view.query_self(where=second), expected.query_self(mask=case.hidden(other)))
        assert list(view.columns["name"]) == list(expected.columns["name"])
        copy = pickle.loads(pickle.dumps(view))
        assert (copy.identity, copy.n_indexed) == (expected.identity, expected.n_indexed)


def test_deleting_takes_just_what_passes(case, rng):
    tree, live = case.tree, case.live
    for _ in range(3):
        where, truths = random_condition(rng, case.table)
        tree, live = changed(tree, delete=where), live & (truths(0) < 1)
        assert_array_equal(~np.isnan(tree.data[:, 0]), live & ~np.isnan(case.points[:, 0]))
        has_name = np.array([x is not None for x in case.table["name"]])
        assert_array_equal(~tree.columns["name"].is_missing(), live & has_name)
