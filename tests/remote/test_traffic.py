"""How much is fetched, and in how many rounds."""

import numpy as np
import pytest
from oracle import assert_same
from trees import sharded, strips

import kdstore
from kdstore import col
from kdstore.remote.transfers import joined


def size_of(requests):
    return sum(x.stop - x.start for x in requests)


@pytest.fixture(scope="module")
def stars(tmp_path_factory):
    rng, count = np.random.default_rng(0), 2_000_000
    columns = {"id": rng.permutation(count), "mag": rng.normal(18, 2, count).astype(np.float32)}
    points, path = rng.uniform([0, -60], [360, 60], (count, 2)), tmp_path_factory.mktemp("stars")
    return kdstore.build(points, path / "stars.kds", coords="radec", columns=columns, key="id")


@pytest.fixture
def site(stars, tmp_path):
    (folder := tmp_path / "site").mkdir()
    (folder / "stars.kds").symlink_to(stars.path)
    return folder


QUERIES = np.random.default_rng(1).uniform([0, -60], [360, 60], (5000, 2))
HERE = QUERIES[0]

# Each with the most rounds after opening, and the most KiB. The file has 45,000.
QUESTIONS = {
    "nearest": (lambda t: t.match(HERE, k=10), 3, 200),
    "a few": (lambda t: t.match(QUERIES[:5], k=10), 4, 700),
    "an ordered batch": (lambda t: t.query(QUERIES[:300] / 20, 5), 5, 1200),
    "a large batch": (lambda t: t.query(QUERIES / 20, 5), 4, 2500),
    "everywhere": (lambda t: t.query(QUERIES, 5), 1, 36_000),
    "a cone": (lambda t: t.match(HERE, k=None, radius=1), 3, 300),
    "a count": (lambda t: t.count_radius([180, 0], 50), 4, 4500),
    "a box": (lambda t: t.query_box([359, 0], [1, 1]), 5, 300),
    "most pass": (lambda t: t.match(HERE, k=10, where=col("mag") < 18), 3, 250),
    "few pass": (lambda t: t.match(HERE, k=10, where=col("mag").between(18, 18.005)), 8, 1200),
    "none passes": (lambda t: t.match(HERE, k=10, where=col("mag") < 0), 2, 200),
    "rows": (lambda t: t.take([5, 1_000_000]), 7, 200),
    "a key": (lambda t: t.find([77]), 6, 100),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_question_takes_few_rounds_and_its_repeat_none(server, rounds, name):
    ask, most_rounds, most_kib = QUESTIONS[name]
    tree = kdstore.open(f"{server.url}/stars.kds")
    assert len(server.taken()) == 1
    ask(tree)
    assert 0 < len(rounds) <= most_rounds
    assert size_of(server.taken()) <= most_kib << 10
    ask(kdstore.open(f"{server.url}/stars.kds"))
    assert [(x.start, x.stop) for x in server.taken()] == [(0, 52)]


def test_columns_that_are_not_asked_for_are_not_fetched(server, cold):
    cold("stars.kds").match(QUERIES, columns=[])
    bare = size_of(server.taken())
    tree = cold("stars.kds")
    tree.match(QUERIES, columns=["id"])
    assert size_of(server.taken()) - bare <= tree.columns["id"].nbytes


def test_exporting_a_box_fetches_little(server, stars, command):
    words = "-o - --box 10,10,13,13"
    assert command(f"export {server.url}/stars.kds {words}") == command(
        f"export {stars.path} {words}"
    )
    assert size_of(server.taken()) <= 600 << 10


def test_warming_fetches_the_rest_once_and_reports_it(server, stars):
    tree, seen = kdstore.open(f"{server.url}/stars.kds"), []
    tree.query(HERE)
    tree.warm(progress=seen.append)
    assert size_of(server.taken()) <= 1.02 * stars.nbytes
    assert {x.phase for x in seen} == {"downloading"}
    assert (seen[0].done, seen[-1].done) == (0, stars.n)
    assert_same(tree.query(QUERIES), stars.query(QUERIES))
    tree.warm()
    assert not server.taken()


def test_latest_costs_one_request_and_keeps_its_segments(rng, site, server):
    written = kdstore.build(rng.random((50_000, 2)), site / "a", folder=True)
    tree = kdstore.open(f"{server.url}/a")
    tree.warm(), server.taken()
    assert tree.latest() is tree
    assert not tree.is_stale()
    assert len(server.taken()) == 2
    written = kdstore.update(written, append=[[2, 2]])
    newer = tree.latest()
    assert_same(newer.query(QUERIES / 100), written.query(QUERIES / 100))
    assert [x.headers["Cache-Control"] for x in server.taken()] == ["no-cache"]
    assert (newer.path, type(newer)) == (f"{server.url}/a", kdstore.ShardedTree)
    assert tree.is_stale()


def test_only_the_shards_that_are_needed_are_opened(rng, site, server):
    data = rng.random((40_000, 2))
    sharded(site / "a", data, strips(data, 40))
    kdstore.open(f"{server.url}/a").query([0.51, 0.5])
    assert len({x.path for x in server.taken()}) <= 6


def test_joined_ranges_cover_all_and_close_the_narrowest_gaps(rng):
    for _ in range(200):
        edges = np.cumsum(rng.integers(1, 50, 2 * rng.integers(1, 40)))
        starts, stops, most, widest = edges[::2], edges[1::2], *rng.integers(1, 30, 2)
        firsts, ends = np.array(joined(starts, stops, most, widest)).T
        own = np.searchsorted(firsts, starts, "right") - 1
        assert (own >= 0).all()
        assert (stops <= ends[own]).all()
        gaps, is_closed = starts[1:] - stops[:-1], np.diff(own) == 0
        assert gaps[is_closed].max(initial=0) <= min(widest, gaps[~is_closed].min(initial=99))
        assert len(firsts) <= most or gaps[~is_closed].min() > widest


def test_a_column_of_text_costs_at_most_one_more_round(site, cold, rounds, rng):
    count = 300_000
    columns = {"size": rng.random(count), "name": [f"star {x}" for x in rng.random(count)]}
    kdstore.build(rng.random((count, 2)), site / "named.kds", columns=columns)
    taken = []
    for name in columns:
        rounds.clear()
        cold("named.kds").match([0.5, 0.5], k=10, columns=[name])
        taken.append(len(rounds))
    assert 0 < taken[1] <= taken[0] + 1
