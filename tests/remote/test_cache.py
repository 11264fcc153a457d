"""The cache is shared, private and bounded, and nothing that happens to it gives a wrong answer."""

import gc
import multiprocessing
import os
import pickle
import shutil
import stat

import pytest
from oracle import assert_same

import kdstore
from kdstore import ReplacedError, col

X = [[0.3, 0.7], [0.9, 0.1]]


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def test_by_default_it_is_private_and_in_the_users_cache_folder(
    server, local, tmp_path, monkeypatch
):
    monkeypatch.delenv("KDSTORE_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    kdstore.open(f"{server.url}/a.kds").query(X[0])
    (copy,) = (tmp_path / "kdstore").iterdir()
    assert [stat.S_IMODE(x.stat().st_mode) for x in (copy.parent, copy)] == [0o700, 0o600]
    copy.chmod(0o666)
    with pytest.raises(PermissionError, match="others can write"):
        kdstore.open(f"{server.url}/a.kds")


def test_two_addresses_share_no_copy(site, server, local, cache):
    shutil.copy(local.path, site / "b.kds")
    for name in ("a.kds?one", "a.kds?two", "b.kds"):
        kdstore.open(f"{server.url}/{name}")
    assert len(os.listdir(cache)) == 2


def test_what_a_crash_has_lost_is_fetched_again(rng, server, local, cache):
    kdstore.open(url := f"{server.url}/a.kds").warm()
    (copy,) = cache.iterdir()
    x = rng.random((50, 2))
    for _ in range(6):
        with copy.open("r+b") as file:
            for block in rng.integers(local.nbytes // 4096 + 1, size=40):
                file.seek(4096 * block)
                file.write(rng.choice([bytes, rng.bytes])(min(4096, local.nbytes - 4096 * block)))
        tree = kdstore.open(url)
        assert tree.match(x, k=3).to_dicts() == local.match(x, k=3).to_dicts()
        tree.warm()
    assert copy.read_bytes()[4096:] == (server.folder / "a.kds").read_bytes()[4096:]


def test_a_reader_outlives_its_cache(server, local, cache):
    tree = kdstore.open(f"{server.url}/a.kds")
    tree.query(X[0])
    shutil.rmtree(cache)
    assert_same(tree.query(X), local.query(X))
    tree.verify()
    assert tree.latest() is tree


@pytest.mark.parametrize("name", ["a.kds", "a"])
def test_a_truncated_copy_is_an_error_until_it_is_opened_again(site, server, local, cache, name):
    kdstore.build(local, site / "a", folder=True)
    tree, other = (kdstore.open(f"{server.url}/{name}") for _ in range(2))
    tree.query(X), other.query(X)
    os.truncate(max(cache.iterdir(), key=os.path.getsize), 8192)
    with pytest.raises(ReplacedError, match=r"cached copy of .* is spoiled"):
        tree.query(X)
    assert_same(tree.latest().query(X[0]), local.query(X[0]))
    with pytest.raises(ReplacedError, match="cached copy"):  # which is not lengthened under it
        other.query(X[1])


def test_a_cache_that_cannot_be_made_is_named(server, local):
    with pytest.raises(OSError, match=r"the cache cannot be written \(Not a directory\)"):
        kdstore.open(f"{server.url}/a.kds", cache=f"{local.path}/cache")


def test_the_oldest_copies_go_but_none_that_is_open(site, server, local, cache, monkeypatch):
    monkeypatch.setenv("KDSTORE_CACHE_LIMIT", "3.9MiB")
    cache.mkdir()
    (cache / "notes.txt").write_bytes(bytes(5 << 20))
    held, names = kdstore.open(f"{server.url}/a.kds"), []
    for number in range(6):
        shutil.copy(local.path, site / f"{number}.kds")
        before = set(os.listdir(cache))
        kdstore.open(f"{server.url}/{number}.kds").close()
        gc.collect()
        names += set(os.listdir(cache)) - before
    assert [x for x in names if (cache / x).exists()] == names[-2:]
    assert len(os.listdir(cache)) == 4
    assert_same(held.query(X), local.query(X))


def test_an_open_folder_holds_no_descriptors(site, server, local, small_members):
    kdstore.build(local.data[:9000], site / "a", folder=True)
    tree = kdstore.open(f"{server.url}/a")
    tree.warm()
    links = [os.path.realpath(x.path) for x in os.scandir("/proc/self/fd")]
    assert len(tree.segments) > 9
    assert not [x for x in links if "/cache/" in x]


def test_a_pickle_is_small_and_opens_from_the_cache_or_the_server(server, local, cache):
    view = kdstore.open(f"{server.url}/a.kds").where(col("v") < 500)
    expected = view.query(X)
    server.taken()
    pickled = pickle.dumps(view)
    assert len(pickled) < 1000
    assert_same(pickle.loads(pickled).query(X), expected)
    assert not server.taken()
    shutil.rmtree(cache)
    assert_same(pickle.loads(pickled).query(X), expected)
    shutil.rmtree(cache)
    kdstore.update(local, delete=[0])
    with pytest.raises(ReplacedError, match="no longer holds the index that was pickled"):
        pickle.loads(pickled).query(X)


def answer_of(tree, x):
    return tree.match(x, k=3).to_dicts()


@pytest.mark.unsanitized
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes_fill_one_copy(rng, server, local, stingy, method):
    tree, batches = kdstore.open(f"{server.url}/a.kds"), rng.random((28, 2))
    tree.query(X[0])  # so that a child inherits open connections
    with multiprocessing.get_context(method).Pool(4) as pool:
        found = pool.starmap(answer_of, [(tree, x) for x in batches], 1)
    assert found == [answer_of(local, x) for x in batches]
    server.taken()
    assert [answer_of(tree, x) for x in batches] == found
    assert not server.taken()
