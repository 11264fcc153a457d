"""Trees between processes and threads, and files that change under them."""

import copy
import gc
import itertools
import multiprocessing
import os
import pickle
import shutil
import sys
import sysconfig
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from operator import methodcaller

import joblib
import numpy as np
import pytest
from oracle import assert_same, run_python

import kdstore
from kdstore import KDTree, ReplacedError

POINTS = np.random.default_rng(0).random((3000, 2))
ask = methodcaller("query", POINTS[:50], 3)

USES = [
    ask,
    methodcaller("query", POINTS[0]),
    methodcaller("query_self"),
    methodcaller("query_radius", POINTS[0], 0.1),
    methodcaller("count_box", [0, 0], [1, 1]),
    methodcaller("query_pairs", 0.01),
    methodcaller("verify"),
    methodcaller("warm"),
    lambda tree: KDTree(POINTS).count_neighbors(tree, 0.1),
    lambda tree: tree.save(f"{tree.path}.copy"),
    lambda tree: tree.data,
    lambda tree: tree.mins,
]


@pytest.fixture
def tree(path):
    return kdstore.build(POINTS, path, columns={"row": range(3000)})


def test_a_file_pickles_as_its_path(tree, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    relative = kdstore.open("index.kds")
    assert len(relative.data) == 3000
    pickled = pickle.dumps(relative)
    monkeypatch.chdir("/")
    assert len(pickled) < 1000
    assert_same(ask(pickle.loads(pickled)), ask(tree))


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_tree_in_memory_pickles_by_value(protocol):
    tree = KDTree(POINTS)
    tree.label = "a program's own attribute"
    twin = pickle.loads(pickle.dumps(tree, protocol))
    assert_same(ask(twin), ask(tree))
    assert twin.label == tree.label


@pytest.mark.parametrize("make_copy", [copy.copy, copy.deepcopy])
def test_a_copy_shares_the_map_and_is_closed_on_its_own(tree, path, make_copy):
    twin, expected = make_copy(tree), ask(tree)
    path.unlink()
    tree.close()
    assert_same(ask(twin), expected)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.unsanitized
def test_pools_get_answers_or_errors_and_never_hang(tree, path, method):
    context = multiprocessing.get_context(method)
    with context.Pool(1) as pool, ProcessPoolExecutor(1, context) as executor:
        assert_same(pool.apply(ask, [tree]), ask(tree))
        assert_same(executor.submit(ask, tree).result(60), ask(tree))
        kdstore.build(POINTS + 1, path)
        with pytest.raises(ReplacedError):
            pool.apply_async(ask, [tree]).get(60)
        path.unlink()
        with pytest.raises(FileNotFoundError):
            executor.submit(ask, tree).result(60)


@pytest.mark.unsanitized
def test_joblib_workers_share_a_tree(tree):
    trees = [tree, KDTree(POINTS)]
    for found in joblib.Parallel(2, max_nbytes=1000)(joblib.delayed(ask)(each) for each in trees):
        assert_same(found, ask(tree))


def test_a_pickle_survives_an_identical_rebuild_but_not_other_content(path):
    pickled = pickle.dumps(kdstore.build(POINTS, path))
    assert kdstore.build(POINTS, path).n == pickle.loads(pickled).n
    path.write_text("something else")
    with pytest.raises(ReplacedError):
        ask(pickle.loads(pickled))


def test_pickling_a_tree_that_its_path_no_longer_holds_fails_at_once(tree, path):
    passed_on = pickle.loads(pickle.dumps(tree))
    kdstore.build(POINTS + 1, path)
    with pytest.raises(ReplacedError, match="pickles as its path"):
        pickle.dumps(tree)
    path.unlink()
    with pytest.raises(FileNotFoundError):
        pickle.dumps(tree)
    assert pickle.loads(pickle.dumps(passed_on)).identity == tree.identity


@pytest.mark.parametrize("use", [KDTree.is_stale, repr, pickle.dumps, lambda tree: tree.n])
@pytest.mark.parametrize("unpickled", [False, True])
def test_a_close_between_any_two_steps_is_heard(tree, use, unpickled):
    for step in range(10_000):
        victim = pickle.loads(pickle.dumps(tree)) if unpickled else copy.copy(tree)
        steps = itertools.count()

        def close_now(frame, event, _, step=step, steps=steps, victim=victim):
            frame.f_trace_opcodes = True
            if event == "opcode" and next(steps) == step:
                victim.close()
            return close_now if frame.f_globals["__name__"] == "kdstore.handle" else None

        sys.settrace(close_now)
        try:
            outcome = use(victim)
        except ValueError as error:
            outcome = str(error)
        finally:
            sys.settrace(None)
        if next(steps) <= step:
            break
        assert use is not KDTree.is_stale or outcome is False
        with pytest.raises(ValueError, match="closed"):
            ask(victim)
    assert step > 5


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.write_text("text")])
def test_anything_else_at_the_path_makes_a_tree_stale(tree, path, make):
    path.unlink()
    make(path)
    assert tree.is_stale()


@pytest.mark.threaded
def test_many_threads_query_one_tree_from_its_first_touch(tree, path):
    fresh = kdstore.open(path)
    with ThreadPoolExecutor(8) as pool:
        for found in pool.map(lambda _: fresh.query(POINTS, 3, workers=2), range(16)):
            assert_same(found, tree.query(POINTS, 3))


@pytest.mark.threaded
def test_small_calls_from_many_threads_share_one_folder_and_one_list(path):
    """In a free-threaded Python these really run at once."""
    whole = kdstore.build(POINTS, path, folder=True, columns={"row": range(len(POINTS))})
    whole = kdstore.update(whole, append=POINTS[:100] + 2, columns={"row": range(100)})
    shared, start = [[0.5, 0.5]], threading.Barrier(6)
    middle = whole.query(shared)[1][0]

    def work(fresh_trees):
        start.wait()
        for i, fresh in enumerate(fresh_trees):
            assert fresh.match(POINTS[i]).to_dicts()[0]["row"] == i
            assert kdstore.open(path).columns["row"][i] == i
            for size in range(1, 40, 3):
                shared[:] = [[0.5, 0.5] for _ in range(size)]
                assert set(fresh.query(shared)[1]) == {middle}

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, [[kdstore.open(path) for _ in range(60)]] * 6))


@pytest.mark.skipif(
    not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a lock"
)
def test_a_free_threaded_python_stays_so():
    assert run_python("kdstore.KDTree(np.eye(2)); print(sys._is_gil_enabled())") == "False"


@pytest.mark.threaded
def test_closing_during_queries_gives_answers_then_errors(tree, path):
    expected = tree.query(POINTS, 20)
    for _ in range(10):
        fresh, started = kdstore.open(path), threading.Event()

        def query_until_closed(fresh=fresh, started=started):
            while True:
                started.set()
                assert_same(fresh.query(POINTS, 20, workers=2), expected)

        with ThreadPoolExecutor(2) as pool:
            futures = [pool.submit(query_until_closed) for _ in range(2)]
            started.wait()
            fresh.close()
        assert [str(future.exception()) for future in futures] == ["the tree is closed"] * 2


def test_use_after_close_is_an_error_and_arrays_outlive_it(tree):
    with tree:
        indices, node, column = tree.indices, tree.root, tree.columns["row"]
        pieces = tree.iter_radius(POINTS, 0.1)
    for use in [
        *USES,
        pickle.dumps,
        lambda _: node.left,
        lambda _: column[0],
        lambda _: next(pieces),
    ]:
        with pytest.raises(ValueError, match="closed"):
            use(tree)
    tree.close()
    assert sorted(indices) == list(range(3000))


def test_a_query_in_a_daemon_thread_does_not_spoil_the_exit():
    code = """
        import threading, time
        points = np.random.default_rng(0).random((2000, 3))
        tree = kdstore.KDTree(points)
        def work():
            while True:
                tree.query(points, 5)
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05)
        print("done")
    """
    assert run_python(code) == "done"


@pytest.mark.unsanitized
def test_ten_thousand_opens_leak_nothing(tree, path):
    def held():
        with open("/proc/self/maps") as maps:
            return len(os.listdir("/proc/self/fd")), maps.read().count(str(path))

    gc.collect()
    before, objects = held(), len(gc.get_objects())
    gc.disable()  # nothing may wait for the cycle collector
    try:
        for i in range(10_000):
            opened = kdstore.open(path)
            opened.query(POINTS[0])
            if i % 2:
                opened.close()
        assert held() == before
        assert len(gc.get_objects()) < objects + 1000
    finally:
        gc.enable()


def test_readers_keep_their_answers_through_a_rebuild_and_can_notice_it(tree, path):
    reader, expected = kdstore.open(path), ask(tree)
    assert not reader.is_stale()
    kdstore.build(POINTS[:7], path)
    assert_same(ask(reader), expected)
    assert (reader.is_stale(), kdstore.open(path).n) == (True, 7)
    path.unlink()
    assert reader.is_stale()
    assert_same(ask(reader), expected)


@pytest.mark.parametrize("size", [None, 0, 5000])
def test_a_file_overwritten_in_place_is_noticed(tree, path, tmp_path, size):
    node, column, pieces = tree.root, tree.columns["row"], tree.iter_radius(POINTS, 0.1, max_hits=1)
    data = tree.data
    next(pieces)
    if size is None:
        other = kdstore.build(POINTS[::-1], tmp_path / "other.kds", columns={"row": range(3000)})
        assert other.nbytes == tree.nbytes
        shutil.copyfile(other.path, path)
    else:
        os.truncate(path, size)
    for use in [*USES, lambda _: node.mins, lambda _: column[0], lambda _: next(pieces)]:
        with pytest.raises(ReplacedError, match="overwritten in place"):
            use(tree)
    assert tree.is_stale()
    assert (data == POINTS).all()


def test_touching_or_renaming_a_file_is_no_change(tree, path):
    expected = ask(tree)
    os.utime(path, (0, 0))
    path.rename(path.with_suffix(".moved"))
    assert_same(ask(tree), expected)
