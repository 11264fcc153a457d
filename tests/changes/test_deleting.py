"""Deleting costs what is deleted, or a few passes over the rows that are there."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kdstore
from kdstore import ConflictError
from kdstore.index.by_row import ByRow
from kdstore.index.row_finder import RowFinder
from kdstore.index.row_sets import row_sets


@pytest.fixture
def visited(monkeypatch):
    """How many rows each scan or lookup goes through."""
    counts = []

    def count(owner, name, size):
        def counted(self, rows, *others, real=getattr(owner, name)):  # noqa: B008
            counts.append(size(self, rows))
            return real(self, rows, *others)

        monkeypatch.setattr(owner, name, counted)

    count(RowFinder, "_scan_for", lambda finder, _: finder._segment.slots)
    count(RowFinder, "_look_up", lambda _, rows: len(rows))
    count(ByRow, "holder_places", lambda _, rows: len(rows))
    return counts


def live_rows(tree):
    return tree.query_box([0], [1], sort=True).indices


def spread_out(rng, tmp_path, rows, folder):
    writer = kdstore.ShardWriter(tmp_path / "folder", 1)
    shard = writer.write_points(0, rng.random((len(rows), 1)), rows)
    tree = writer.publish(int(rows[-1]) + 1, [shard])
    if not folder:
        tree.save(tmp_path / "file")
    return tree if folder else kdstore.open(tmp_path / "file")


@pytest.mark.parametrize("folder", [False, True])
@pytest.mark.parametrize("form", ["range", "steps", "array", "ranges"])
def test_half_the_rows_go_in_one_pass_however_small_the_budget(rng, path, visited, form, folder):
    n = 100_000
    gone = {
        "range": [range(n // 2)],
        "steps": [range(n - 1, 0, -2)],
        "array": [rng.permutation(n)[: n // 2]],
        "ranges": [range(start, start + 50) for start in range(0, n, 100)],
    }[form]
    kdstore.build(rng.random((n, 1)), path, folder=folder)
    tree = kdstore.update(path, delete=gone, memory="1MB")
    assert 0 < sum(visited) <= n
    assert_array_equal(live_rows(tree), np.setdiff1d(np.arange(n), np.concatenate(gone)))


def test_scattered_rows_go_in_a_few_passes(rng, tmp_path, visited):
    rows = np.arange(100_000) * 50
    gone = rng.permutation(rows)[:60_000]
    tree = kdstore.update(spread_out(rng, tmp_path, rows, False), delete=gone, memory="1MB")
    assert 0 < sum(visited) <= 4 * len(rows)
    assert_array_equal(live_rows(tree), np.setdiff1d(rows, gone))


@pytest.mark.parametrize("folder", [False, True])
def test_a_few_rows_are_looked_up(rng, path, visited, folder):
    kdstore.build(rng.random((50_000, 1)), path, columns={"a": range(50_000)}, folder=folder)
    assert kdstore.update(path, delete=[5, 49_000, 777]).n_deleted == sum(visited) == 3


@pytest.mark.parametrize("folder", [False, True])
def test_all_before_a_cutoff_costs_only_the_rows_that_are_left(rng, tmp_path, visited, folder):
    rows = 10**12 + np.arange(10_000)
    first = tree = spread_out(rng, tmp_path, rows, folder)
    tree = kdstore.update(tree, append=[[0.5]])
    tree = kdstore.update(first, delete=range(rows[100]), append=[[0.5]])  # checked for conflicts
    with pytest.raises(ConflictError, match=f"row {rows[0]} has been deleted"):
        kdstore.update(first, delete=range(rows[200]), append=[[0.5]])
    tree = kdstore.update(tree, delete=range(rows[200]), memory="1MB").updated(
        delete=range(rows[300])
    )
    assert sum(visited) < 4 * len(rows)
    assert_array_equal(live_rows(tree), np.arange(rows[300], rows[-1] + 3))


@pytest.mark.parametrize("budget", [1000, 30_000, 10**9])
@pytest.mark.parametrize("n", [50, 40_000, 10**6])
def test_sets_of_rows_have_just_the_rows_that_were_given(rng, n, budget):
    def group():
        start, stop = np.sort(rng.integers(n, size=2)).tolist()
        steps = range(start, stop, int(rng.choice([1, 3])) * -(-n // 20_000))
        return [steps, steps[::-1], rng.integers(n, size=rng.choice([0, 1, 900]))][rng.integers(3)]

    for count in (0, 1, 1, 2, 3, 30):
        groups, asked = [group() for _ in range(count)], rng.integers(n + 9, size=2000)
        span, found, listed = range(*np.sort(rng.integers(n, size=2))), np.zeros(2000, bool), set()
        for own in row_sets(groups, budget * 10):
            found[own.places_in(asked)] = True
            listed.update(rows := own.rows_in(span).tolist())
            assert own.most_in(span) >= len(rows)
        expected = np.concatenate([[], *groups]).astype(int)
        assert_array_equal(found, np.isin(asked, expected))
        assert listed == {x for x in expected.tolist() if x in span}
