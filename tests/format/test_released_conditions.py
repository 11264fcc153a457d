"""Conditions work on what earlier releases wrote, whose columns lie apart and have no summaries."""

import operator
import pickle
import shutil
from functools import partial

import numpy as np
import pytest
from answers import SAMPLES, columns_as_json
from numpy.testing import assert_array_equal
from oracle import assert_same

import kdstore
from kdstore import KDTree, col, query_col

RELATIONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
RELEASED = sorted([*SAMPLES.glob("v*.kds"), *SAMPLES.glob("v*.protocol-*")])

pytestmark = pytest.mark.parametrize("sample", RELEASED, ids=lambda sample: sample.name)


def opened(sample):
    if sample.suffix != ".pickle":
        return kdstore.open(sample)
    if np.__version__ < "2":
        pytest.skip("the pickles hold numpy 2's arrays")
    return pickle.loads(sample.read_bytes())


class Plain:
    """A sample's axes and columns as `take` gives them, and a new tree of its points."""

    def __init__(self, tree):
        self.table, self.ranks = {}, {}
        taken = tree.take(np.arange(tree.n))
        for name in taken:
            values, gaps = np.ma.getdata(taken[name]), np.ma.getmaskarray(taken[name])
            self.table[name] = [
                None if gap or x != x else x for x, gap in zip(values, gaps, strict=True)
            ]
            if name in tree.columns and tree.columns[name].column_type.ordered:
                self.ranks[name] = tree.columns[name].categories.index
        self.is_live = np.array(
            [any(x is not None for x in row) for row in zip(*self.table.values(), strict=True)],
            bool,
        )
        self.tree = KDTree(tree.data, coords=tree.coords, boxsize=tree.boxsize, invalid="skip")
        self.places = np.vstack([np.nan_to_num(tree.data[:5]), [[1, 2], [30, 40]]])

    def truths(self, name, relation, other):
        """Return 1 for true, 0 for false and 1/2 for unknown, so that & is min and | is max."""
        rank = self.ranks.get(name, lambda x: x)
        return np.array(
            [
                0.5 if x is None or other is None else float(relation(rank(x), rank(other)))
                for x in self.table[name]
            ]
        )

    def pick(self, rng, name):
        present = [x for x in self.table[name] if x is not None] or [0]
        return present[rng.integers(len(present))]

    def conditions(self, rng):
        """List conditions on every axis and column, each with flags for the rows that pass."""
        tests = []
        for name, values in self.table.items():
            value, other = self.pick(rng, name), self.pick(rng, name)
            own, equal = col(name), partial(self.truths, name, operator.eq)
            tests.append((own.is_missing(), np.array([x is None for x in values], float)))
            tests.append((own.isin([value, other]), np.maximum(equal(value), equal(other))))
            for relation in rng.choice(RELATIONS, 2, replace=False):
                tests.append((relation(own, value), self.truths(name, relation, value)))
        for first, second in rng.integers(len(tests), size=(6, 2)):
            (a, x), (b, y) = tests[first], tests[second]
            tests += [(a & ~b, np.minimum(x, 1 - y)), (a | b, np.maximum(x, y))]
        return [(where, (truths == 1) & self.is_live) for where, truths in tests]


def radius_of(tree):
    return 3e6 if tree.coords in ("latlon", "lonlat") else 20


def assert_has_only(tree, plain, kept, whole):
    rows = np.arange(tree.n)
    expected = whole.take(np.where(kept, rows, tree.n))
    assert columns_as_json(tree.take(rows)) == columns_as_json(expected)
    assert tree.n_indexed == np.count_nonzero(kept & ~np.isnan(plain.tree.data[:, 0]))
    assert_same(tree.query(plain.places, 3), plain.tree.query(plain.places, 3, mask=~kept))


def test_queries_find_only_what_passes(sample, rng):
    plain = Plain(tree := opened(sample))
    x, radius = plain.places, radius_of(tree)
    for where, kept in plain.conditions(rng):
        for use in (
            lambda own, **options: own.query(x, 3, **options),
            lambda own, **options: own.query_self(2, **options),
            lambda own, **options: own.query_radius(x, radius, sort=True, **options).indices,
            lambda own, **options: own.count_box([0, 0], [40, 50], **options),
        ):
            assert_array_equal(use(tree, where=where), use(plain.tree, mask=~kept), repr(where))


def test_each_query_may_have_its_own_operand(sample, rng):
    plain = Plain(tree := opened(sample))
    for name, values in plain.table.items():
        for relation in (operator.eq, operator.ne, operator.lt):
            others = [None, *(plain.pick(rng, name) for _ in plain.places[1:])]
            distances, rows = tree.query(plain.places, 2, where=relation(col(name), others))
            for i, other in enumerate(others):
                hidden = plain.truths(name, relation, other) < 1
                assert_same(
                    (distances[i], rows[i]), plain.tree.query(plain.places[i], 2, mask=hidden)
                )
            distances, rows = tree.query_self(2, where=relation(col(name), query_col(name)))
            for row in range(0, tree.n, tree.n // 12 + 1):
                expected = plain.tree.query_self(
                    2, mask=plain.truths(name, relation, values[row]) < 1
                )
                assert_same((distances[row], rows[row]), (expected[0][row], expected[1][row]))


def test_a_view_has_only_what_passes(sample, rng):
    plain = Plain(tree := opened(sample))
    for where, kept in plain.conditions(rng):
        view = tree.where(where)
        assert_has_only(view, plain, kept, tree)
        # These have it flag all its rows at once, which is another way through.
        assert_same(view.query_self(2), plain.tree.where(kept).query_self(2))
        assert_has_only(pickle.loads(pickle.dumps(view)), plain, kept, tree)


def test_deleting_from_a_copy_takes_just_what_passes(sample, rng, tmp_path):
    plain = Plain(tree := opened(sample))
    for number, (where, gone) in enumerate(plain.conditions(rng)):
        results = [tree.updated(delete=where)]
        if sample.suffix == ".kds" and number % 5 == 0:
            copy = (shutil.copytree if sample.is_dir() else shutil.copy)(
                sample, tmp_path / f"{number}"
            )
            results.append(kdstore.update(copy, delete=where))
            results[-1].verify()
        for result in results:
            assert_has_only(result, plain, plain.is_live & ~gone, tree)
