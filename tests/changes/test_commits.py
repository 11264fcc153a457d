"""Commits are atomic and durable, writers take turns, and readers are never disturbed."""

import errno
import fcntl
import itertools
import os
import pickle
import shutil
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from mishaps import (
    IO_CALLS,
    MOUNTS,
    SHARED_LOCKS,
    failing,
    finishes,
    kill,
    litter,
    on_a_small_disk,
    waiting,
)
from oracle import python, run_python

import kdstore
from kdstore import FormatError, ReplacedError
from kdstore.support import system

BOTH = pytest.mark.parametrize("folder", [False, True], ids=["file", "folder"])


def line(start, stop):
    return np.arange(start, stop, dtype=float)[:, None]


def state_of(tree):
    return tree.data.tobytes(), np.ma.filled(tree.columns["a"][:], -9).tobytes()


@pytest.fixture
def all_in_files(monkeypatch):
    monkeypatch.setattr("kdstore.changes.folder._MOST_EMBEDDED_BYTES", 0)
    monkeypatch.setattr("kdstore.changes.member_stores._MOST_HELD_BYTES", 8000)


@BOTH
@pytest.mark.threaded
def test_writers_in_processes_and_threads_lose_nothing(path, folder):
    kdstore.build(line(0, 60), path, folder=folder)
    code = """
        tree, own = kdstore.open(sys.argv[1]), int(sys.argv[2])
        for step in range(15):
            mark = 1000 + own * 15 + step
            tree = kdstore.update(tree, append=[[mark]], delete=own * 15 + step)
            assert tree.query([mark]) == (0, tree.n - 1)
    """

    def write(own):
        for row in range(own * 15, own * 15 + 15):
            kdstore.update(path, append=[[1000 + row]], delete=row)
            kdstore.compact(path)

    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(run_python, code, path, own) for own in (0, 1)]
        calls += [pool.submit(write, own) for own in (2, 3)]
    assert [call.exception() for call in calls] == [None] * 4
    tree = kdstore.open(path)
    assert (sorted(tree.data[60:, 0]), tree.n_indexed) == (list(range(1000, 1060)), 60)
    assert not litter(path)


@BOTH
@pytest.mark.threaded
def test_readers_see_whole_versions_beside_merges_and_clearing(path, folder, all_in_files):
    first, done = kdstore.build(line(0, 300), path, columns={"row": range(300)}, folder=folder), []

    def read(advance):
        tree, versions = first, set()
        while not done:
            tree = advance(tree)
            rows = tree.query_box([0], [np.inf], sort=True).indices
            assert (
                rows.tolist()
                == tree.columns["row"][rows].tolist()
                == list(range(tree.n - 300, tree.n))
            )
            versions.add(tree.n)
        return len(versions)

    with ThreadPoolExecutor(2) as pool:
        readers = [
            pool.submit(read, x) for x in (lambda x: x.latest(), lambda _: kdstore.open(path))
        ]
        try:
            for n in range(300, 1100, 20):
                rows = range(n, n + 20)
                kdstore.update(
                    path, append=line(n, n + 20), columns={"row": rows}, delete=range(n - 280)
                )
        finally:
            done.append(True)
        assert min(reader.result() for reader in readers) > 1
    first.verify()


WAITING_UPDATE = """
def chunks():
    input("waiting\\n")
    yield [[-1]]
kdstore.update(sys.argv[1], append=chunks())
"""


@BOTH
@pytest.mark.parametrize("second", ["update", "build"])
@pytest.mark.threaded
def test_a_writer_waits_its_turn_and_a_reader_does_not(path, folder, second):
    kdstore.build(line(0, 2), path, folder=folder)
    calls = {
        "update": lambda: kdstore.update(path, append=[[7]]),
        "build": lambda: kdstore.build([[7]], path),
    }
    with ThreadPoolExecutor(1) as pool, waiting(WAITING_UPDATE, path) as writer:
        call = pool.submit(calls[second])
        time.sleep(0.2)
        assert (kdstore.open(path).n, call.done()) == (2, False)
        assert finishes(writer)
    expected = [0, 1, -1, 7] if second == "update" else [7]
    assert (kdstore.open(path).data.ravel().tolist(), litter(path)) == (expected, set())


@BOTH
def test_a_dead_writer_frees_the_lock(path, folder):
    kdstore.build(line(0, 2), path, folder=folder)
    with waiting(WAITING_UPDATE, path) as writer:
        kill(writer)
    assert litter(path)
    assert (kdstore.update(path, append=[[2]]).n, litter(path)) == (3, set())


def test_a_writer_that_would_wait_for_itself_is_told(path):
    kdstore.build(line(0, 2), path, folder=True)
    with pytest.raises(RuntimeError, match="wait for itself"):
        kdstore.update(path, append=(kdstore.update(path, delete=0).data for _ in "a"))


@BOTH
@pytest.mark.parametrize("mount", [*MOUNTS, "none"])
def test_without_locks_that_others_see_an_update_is_refused(path, monkeypatch, folder, mount):
    if mount == "none":
        monkeypatch.setattr(fcntl, "flock", failing(errno.ENOLCK))
    else:
        monkeypatch.setattr(system, "_mount_of", lambda _: MOUNTS[mount])
    tree = kdstore.build(line(0, 2), path, folder=folder)
    if mount in (*SHARED_LOCKS, "smb", "fuse"):
        assert kdstore.update(tree, delete=0).n_indexed == 1
    else:
        with pytest.raises(OSError, match="has no locks"):
            kdstore.update(tree, delete=0)
    assert not litter(path)


@BOTH
@pytest.mark.parametrize("count", [0, 1])
def test_an_index_moved_into_place_during_an_update_is_kept(
    tmp_path, path, folder, count, all_in_files
):
    kdstore.build(line(0, 2), path, folder=folder)
    kdstore.build(line(5, 6), tmp_path / "new", folder=folder)

    def chunks():
        path.rename(tmp_path / "old")
        (tmp_path / "new").rename(path)
        yield line(0, count)

    with pytest.raises(ReplacedError, match="has not been made") if count else nullcontext():
        kdstore.update(path, append=chunks())
    assert kdstore.open(path).data.tolist() == [[5]]


def test_a_file_removed_during_an_update_stays_removed(path):
    kdstore.build(line(0, 2), path)
    with pytest.raises(ReplacedError, match="has not been made"):
        kdstore.update(path, append=(path.unlink() or [[9]] for _ in "a"))
    assert not path.exists()


def test_a_living_shard_writer_does_not_keep_what_a_commit_has_dropped(path):
    writer = kdstore.ShardWriter(path, 1)
    (old,) = writer.publish(9, [writer.write_points(0, line(0, 9), range(9))]).shards
    pickle.dumps(writer)
    kdstore.compact(kdstore.update(path, delete=0))
    assert old not in os.listdir(path)


@pytest.mark.unsanitized
@pytest.mark.parametrize("use", ["file", "folder", "compact"])
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()], ids=repr)
@pytest.mark.usefixtures("steady_calls")
def test_every_io_step_of_a_commit_may_fail(tmp_path, use, failure, all_in_files):
    original, path = tmp_path / "original", tmp_path / "work" / "index"
    original.mkdir()
    kdstore.build(
        line(0, 3000), original / "index", columns={"a": range(3000)}, folder=use != "file"
    )
    old = kdstore.update(original / "index", append=[[-1]], columns={"a": [-1]}, delete=[0, 1])
    change = {"append": line(0, 2000), "columns": {"a": range(2000)}, "delete": [2]}
    new = old if use == "compact" else old.updated(**change)
    failed_in = set()
    for step in itertools.count():
        shutil.rmtree(path.parent, ignore_errors=True)
        shutil.copytree(original, path.parent)
        calls = itertools.count()

        def sabotage(frame, event, function, step=step, calls=calls):
            ours = frame.f_globals["__name__"].startswith("kdstore")
            is_io = event == "c_call" and function.__name__ in IO_CALLS | {"unlink"}
            if ours and is_io and next(calls) == step:
                failed_in.add(function.__name__)
                raise failure

        sys.setprofile(sabotage)
        try:
            kdstore.compact(path) if use == "compact" else kdstore.update(path, **change, workers=1)
            outcomes = [new]
        except type(failure):
            outcomes = [old, new]
        finally:
            sys.setprofile(None)
        found = kdstore.open(path)
        found.verify()
        assert state_of(found) in map(state_of, outcomes)
        kdstore.update(path, delete=[3])
        assert not litter(path), step
        if next(calls) <= step:
            break
    assert failed_in >= {"open", "flock", "fsync", "replace", "unlink", "posix_fallocate"}
    assert "write" in failed_in or use == "file"  # which is written only through its map


def test_everything_is_synced_before_it_is_relied_on(path, monkeypatch, all_in_files):
    kdstore.build(line(0, 9), path, folder=True)
    events = []

    def record(name, describe):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *x: (events.append(describe(*x)), real(*x))[1])

    record("fsync", lambda x: "sync folder" if stat.S_ISDIR(os.fstat(x).st_mode) else "sync")
    record("replace", lambda _, name: os.path.basename(name)[:6])
    record("unlink", lambda name: "remove" if name.endswith(".kds") else None)
    kdstore.update(path, append=line(9, 20))
    assert list(filter(None, events)) == [
        *("sync", "points", "sync folder"),
        *("sync", "manife", "sync folder", "remove"),
    ]


def test_while_a_commit_may_not_be_durable_both_versions_files_stay(
    path, monkeypatch, all_in_files
):
    (old,) = kdstore.build(line(0, 9), path, folder=True).shards
    real = os.replace

    def replace(source, target):
        real(source, target)
        if target.endswith("manifest.kds"):
            patch.setattr(os, "fsync", failing(errno.EIO))

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace)
        with pytest.raises(OSError, match="Input/output"):
            kdstore.update(path, append=line(9, 20))
    assert (kdstore.open(path).n_indexed, litter(path)) == (20, {old})
    assert (kdstore.update(path).n, litter(path)) == (20, set())


@BOTH
def test_writers_killed_at_random_lose_no_acknowledged_commit(rng, path, folder):
    kdstore.build(line(0, 3000), path, columns={"row": range(3000)}, folder=folder)
    code = """
        tree = kdstore.open(sys.argv[1])
        while True:
            rows = np.arange(tree.n, tree.n + 900)
            change = {"append": rows[:, None], "columns": {"row": rows}, "delete": rows - 3000}
            tree = kdstore.update(tree, **change)
            print(tree.n, flush=True)
    """
    littered = 0
    for delay in rng.random(8) * 0.05:
        with subprocess.Popen(python(code, path), stdout=subprocess.PIPE) as writer:
            told = writer.stdout.readline()
            time.sleep(delay)
            writer.kill()
            acknowledged = int((told + writer.stdout.read()).split()[-1])
        tree = kdstore.open(path)
        tree.verify()
        rows = tree.query_box([0], [np.inf], sort=True).indices
        assert tree.n in (acknowledged, acknowledged + 900)
        assert tree.columns["row"][rows].tolist() == list(range(tree.n - 3000, tree.n))
        littered += bool(litter(path))
        kdstore.update(path, delete=0)
        assert not litter(path)
    assert littered


@BOTH
def test_a_full_disk_keeps_the_last_commit_and_does_not_block_the_next(tmp_path, folder):
    code = f"""
        tree = kdstore.build(np.random.rand(9000, 3), sys.argv[1] + "/index", folder={folder})
        try:
            while True:
                tree = kdstore.update(tree, append=np.random.rand(3000, 3), delete=[tree.n - 1])
        except OSError as error:
            print(error.errno, tree.latest() is tree)
        files = [os.path.join(top, x) for top, _, names in os.walk(sys.argv[1]) for x in names]
        print(sum(map(os.path.getsize, files)) == tree.nbytes)
        kdstore.update(tree, delete=range(tree.n - 9)).verify()
    """
    assert on_a_small_disk(code, tmp_path) == [str(errno.ENOSPC), "True", "True"]


@BOTH
def test_new_files_get_the_indexs_access(path, folder, all_in_files):
    kdstore.build(line(0, 9), path, columns={"a": range(9)}, folder=folder)
    for file in path.iterdir() if folder else [path]:
        file.chmod(0o640)
    kdstore.update(path, append=line(0, 900), columns={"a": range(900)})
    kdstore.update(path, delete=[5])
    modes = [stat.S_IMODE(x.stat().st_mode) for x in (path.iterdir() if folder else [path])]
    assert modes == [0o640] * (3 if folder else 1)


@BOTH
def test_damage_is_not_merged_into_a_new_segment(path, folder):
    tree = kdstore.build(line(0, 9000), path, folder=folder, compress=False)
    tree.query(line(0, 9000))
    np.memmap(path / tree.shards[0] if folder else path, mode="r+")[40_000] ^= 1
    with pytest.raises(FormatError, match="checksum"):
        kdstore.update(tree, append=line(0, 9000))
    assert (kdstore.open(path).n, litter(path)) == (9000, set())


def test_a_failed_build_leaves_no_new_folder(path):
    with pytest.raises(ValueError, match="NaN"):
        kdstore.build([[np.nan]], path, folder=True)
    assert not path.exists()
