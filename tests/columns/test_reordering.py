"""Stashing, sorting and reordering agree with numpy, however little memory they have."""

from contextlib import ExitStack
from tempfile import TemporaryFile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kdstore.columns.reordering import Reordering, into_slots
from kdstore.columns.sorting import order_of, sorted_by_key
from kdstore.columns.stash import Room, Stash
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType

KEYS = {
    "dense": lambda rng, n: rng.permutation(n),
    "far from 0": lambda rng, n: 2**40 + rng.permutation(3 * n)[:n],
    "sparse": lambda rng, n: rng.permutation(n) * 2**37 + rng.integers(2**37, size=n),
    "crowded": lambda rng, n: rng.permutation(np.arange(n) + 2 ** (np.arange(n) * 47 // (n + 1))),
    "falling": lambda rng, n: np.arange(n)[::-1] * 5,
}
COUNTS = [0, 1, 2, 130, 900]


@pytest.fixture(params=[4096, 50_000, 10**9], ids=["tiny", "small", "ample"])
def room(request, tmp_path):
    with ExitStack() as files:
        yield Room(request.param, lambda: files.enter_context(TemporaryFile(dir=tmp_path)))


def columns_of(rng, n):
    gaps = rng.random(n) < 0.2
    texts = [None if gap else "é" * int(rng.pareto(0.8) % 3000) for gap in gaps]
    return [
        Values.of_array(rng.integers(-99, 99, n).astype("i1")),
        Values.of_array(np.ma.array(rng.random(n), mask=gaps)),
        Values(ColumnType("float32", length=3), rng.random((n, 3), np.float32), gaps),
        Values.of_texts(texts),
    ]


def cuts(rng, n):
    """Slices that cover `n` values, some of them empty."""
    ends = [0, *np.sort(rng.integers(n + 1, size=rng.choice([0, 3, 40]))).tolist(), n]
    return list(map(slice, ends, ends[1:]))


def in_pieces(rng, values):
    return [values[x] for x in cuts(rng, len(values))]


def listed(pieces):
    return [
        None if gap else value
        for x in pieces
        for gap, value in zip(x.missing_flags(), x.to_numpy().tolist(), strict=True)
    ]


@pytest.mark.parametrize("spread", KEYS)
def test_an_order_sorts_its_keys(rng, spread):
    for n in [*COUNTS, 70_000 * (spread != "sparse")]:
        keys = KEYS[spread](rng, n)
        for own in (keys, rng.choice(keys, n), np.append(keys, 2**62)):
            assert_array_equal(np.sort(order := order_of(own)), np.arange(len(own)))
            assert_array_equal(own[order], np.sort(own))


def test_a_stash_gives_back_any_stretch_and_then_its_memory(rng, room):
    free = room.free_bytes
    for values in columns_of(rng, 700):
        stash, expected = Stash.apart(values.type, room), listed([values])
        for piece in in_pieces(rng, values):
            stash.append(piece)
        assert (listed(stash), room.free_bytes >= 0) == (expected, True)
        for start, stop in [(0, 0), (700, 700), *np.sort(rng.integers(750, size=(20, 2)))]:
            assert listed([stash.read(start, stop)]) == expected[start:stop]
        stash.discard()
        assert room.free_bytes == free


@pytest.mark.parametrize("spread", KEYS)
def test_values_are_sorted_with_their_keys(rng, room, spread):
    for n in COUNTS:
        keys = KEYS[spread](rng, n)
        for values in columns_of(rng, n):
            pieces = [(keys[x], values[x]) for x in cuts(rng, n)]
            found = list(sorted_by_key(pieces, range(2**48), room, len(keys)))
            assert [x for own, _ in found for x in own] == sorted(keys)
            assert listed(x for _, x in found) == listed([values[keys.argsort()]])


def test_a_key_may_repeat_beyond_the_budget(rng, room):
    keys = rng.choice([5, 5, 5, 6, 10**9], 2000)
    pieces = [(keys[x], Values.of_array(np.arange(2000)[x])) for x in cuts(rng, 2000)]
    places = listed(x for _, x in sorted_by_key(pieces, range(10**10), room, 1000))
    assert (sorted(places), keys[places].tolist()) == (list(range(2000)), sorted(keys))


@pytest.mark.parametrize("spread", KEYS)
def test_one_reordering_serves_many_columns(rng, room, spread):
    for n in COUNTS:
        keys = KEYS[spread](rng, n)
        stash = Stash.of_integers(in_pieces(rng, keys), room)
        reordering = Reordering.by_keys(stash, range(2**48), room)
        for values in columns_of(rng, n):
            found = reordering.applied(in_pieces(rng, values), Stash(values.type, room))
            assert listed(found) == listed([values[keys.argsort()]])


@pytest.mark.parametrize("keep_others", [False, True])
@pytest.mark.parametrize("as_range", [False, True])
def test_values_reach_the_slots_of_their_rows(rng, room, as_range, keep_others):
    for n in COUNTS * 3:
        stored = rng.permutation(n)[: rng.choice([0, n, n, rng.integers(n + 1)])]
        if as_range:
            given = rows = range(*rng.choice([(0, n), np.sort(rng.integers(n + 1, size=2))]))
        else:
            rows = rng.permutation(n)[: rng.choice([0, n, n, rng.integers(n + 1)])]
            given = Stash.of_integers(in_pieces(rng, rows), room)
        reordering, others = into_slots(
            in_pieces(rng, stored), len(stored), given, n, room, keep_others=keep_others
        )
        unplaced = sorted(set(rows) - set(stored)) * keep_others
        assert listed(others) == unplaced
        for values in columns_of(rng, len(rows)):
            by_row = dict(zip(rows, listed([values]), strict=True))
            found = reordering.applied(in_pieces(rng, values), Stash(values.type, room))
            assert listed(found) == [by_row.get(row) for row in [*stored, *unplaced]]


def test_a_row_that_a_damaged_file_has_twice_leaves_no_slot_without_a_value(rng, room):
    stored, values = rng.integers(300, size=900), Values.of_array(np.arange(300))
    for rows in (range(300), Stash.of_integers([np.arange(300)], room)):
        reordering, _ = into_slots([stored], 900, rows, 300, room, keep_others=False)
        found = listed(reordering.applied([values], Stash(values.type, room)))
        assert all(x in (row, None) for x, row in zip(found, stored, strict=True))
