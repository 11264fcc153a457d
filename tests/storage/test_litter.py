"""What dead writers leave is cleared, and what live ones have is not, on any file system."""

import errno
import fcntl
import os
import pickle
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from mishaps import MOUNTS, SHARED_LOCKS, failing, finishes, kill, on_a_small_disk, waiting
from oracle import run_python
from trees import sharded

import kdstore
from kdstore import ShardWriter
from kdstore.support import system

BUILD = """
def chunks():
    yield np.eye(2)
    input("waiting\\n")
kdstore.build(chunks(), sys.argv[1] + "/theirs.kds")
"""
FOLDER_BUILD = """
writer = kdstore.ShardWriter(sys.argv[1], 2)
name = writer.write_points(0, np.eye(2), [0, 1])
input("waiting\\n")
writer.publish(2, [name]).verify()
"""


def litter_after_a_write(folder):
    kdstore.build(np.eye(2), folder / "ours.kds")
    return len(list(folder.glob(".*")))


@pytest.mark.parametrize("flock", ["fcntl.flock", "lambda *_: None", "ENOSYS", "ENOLCK"])
def test_on_one_machine_no_lock_is_needed_to_tell_the_dead(tmp_path, monkeypatch, flock):
    if code := getattr(errno, flock, None):
        flock = f"lambda *_: (_ for _ in ()).throw(OSError({code}, 'injected'))"
    monkeypatch.setattr(fcntl, "flock", eval(flock))
    with (
        waiting(BUILD, tmp_path, f"fcntl.flock = {flock}") as live,
        waiting(BUILD, tmp_path, f"fcntl.flock = {flock}") as doomed,
    ):
        assert litter_after_a_write(tmp_path) == 2
        doomed.kill()
        os.waitid(os.P_PID, doomed.pid, os.WEXITED | os.WNOWAIT)  # its parent has yet to notice
        assert litter_after_a_write(tmp_path) == 1
        assert finishes(live)


@pytest.mark.parametrize("mount", MOUNTS)
def test_another_machines_file_goes_only_if_its_lock_could_have_been_seen(
    tmp_path, monkeypatch, mount
):
    monkeypatch.setattr(system, "_mount_of", lambda _: MOUNTS[mount])
    settings = ["system._boot = lambda: 'far'", f"system._mount_of = lambda _: {MOUNTS[mount]}"]
    settings += ["fcntl.flock = lambda *_: None"] * (mount not in SHARED_LOCKS)
    with waiting(BUILD, tmp_path, *settings) as live, waiting(BUILD, tmp_path, *settings) as doomed:
        assert litter_after_a_write(tmp_path) == 2
        kill(doomed)
        assert litter_after_a_write(tmp_path) == (1 if mount in SHARED_LOCKS else 2)
        assert finishes(live)


@pytest.mark.parametrize(
    "setting",
    [
        "system.lock = lambda _: False",
        f"fcntl.flock = lambda *_: None; system._mount_of = lambda _: {MOUNTS['nfs']}",
    ],
    ids=["its lock failed", "a client of this disk"],
)
def test_a_free_lock_proves_nothing_unless_the_writer_took_one_like_it(tmp_path, setting):
    with waiting(BUILD, tmp_path, "system._boot = lambda: 'far'", setting) as live:
        assert litter_after_a_write(tmp_path) == 1
        assert finishes(live)


def test_another_containers_file_goes_by_its_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "_mount_of", lambda _: MOUNTS["fuse"])
    settings = "system.process_space = lambda: 'box'", "system._mount_of = lambda _: ('fuse', [])"
    with waiting(BUILD, tmp_path, *settings) as writer:
        assert litter_after_a_write(tmp_path) == 1
        kill(writer)
        assert litter_after_a_write(tmp_path) == 0


def test_a_process_number_given_out_again_protects_nothing(tmp_path):
    birth = system.birth_of(os.getpid())
    for born in (birth, birth - 1):
        (tmp_path / f".kdstore-{system.process_space()}-{os.getpid()}-{born}-disk--0.tmp").touch()
    assert litter_after_a_write(tmp_path) == 1
    assert f"-{birth}-" in next(tmp_path.glob(".*")).name


def test_the_file_system_is_read_from_the_mount_table():
    assert system._mount_of("/proc/self")[0] == "proc"


def test_on_smb_no_lock_is_taken_on_a_file_that_will_be_read(path, monkeypatch):
    locked = []

    def flock(descriptor, operation):
        if operation == fcntl.LOCK_EX:
            locked.append(Path(f"/proc/self/fd/{descriptor}").resolve().suffix)

    monkeypatch.setattr(system, "_mount_of", lambda _: MOUNTS["smb"])
    monkeypatch.setattr(fcntl, "flock", flock)
    kdstore.update(kdstore.build(np.eye(2), path), delete=0)
    assert locked == [".lock", ".lock"]


def sync_failing_on_folders(code, real=os.fsync):
    return lambda file: (failing(code) if stat.S_ISDIR(os.fstat(file).st_mode) else real)(file)


@pytest.mark.parametrize(
    ("call", "reply"),
    [
        *(("fcntl.flock", code) for code in ("ENOSYS", "ENOLCK", "EBADF", "EOPNOTSUPP")),
        *(("folder's fsync", code) for code in ("EINVAL", "EBADF", "EOPNOTSUPP")),
        *(("os.posix_fallocate", code) for code in ("EOPNOTSUPP", "EINVAL", "ENOSYS")),
        *((f"os.{x}", code) for x in ("fchmod", "fchown") for code in ("EPERM", "EOPNOTSUPP")),
        ("os.fsync", "ENOSYS"),
        ("os.statvfs", "ENOSYS"),
        ("os.getxattr", "EOPNOTSUPP"),
        ("kdstore._native.kernels.Map.write_back", "EINVAL"),
    ],
)
def test_every_writer_works_without_a_call(tmp_path, monkeypatch, command, call, reply):
    if call == "folder's fsync":
        monkeypatch.setattr(os, "fsync", sync_failing_on_folders(getattr(errno, reply)))
    else:
        monkeypatch.setattr(call, failing(getattr(errno, reply)))
    for size in (2, 3):
        kdstore.build(np.eye(size, 2), "built.kds").save("saved.kds")
        sharded("folder", np.eye(size, 2), np.arange(size))
        command("query saved.kds --point 0,0 -k 9 -o found.csv")
        for name in ("built.kds", "saved.kds", "folder"):
            kdstore.open(name).verify()
            assert kdstore.open(name).n == size
        assert len((tmp_path / "found.csv").read_text().splitlines()) == 1 + size
    assert len(list(tmp_path.rglob("*"))) == 8


@pytest.mark.parametrize("reply", [errno.EIO, errno.ENOSPC, errno.EDQUOT])
def test_a_sync_that_really_fails_keeps_the_old_file(path, monkeypatch, reply):
    kdstore.build(np.eye(2), path)
    monkeypatch.setattr(os, "fsync", failing(reply))
    with pytest.raises(OSError, match=os.strerror(reply)):
        kdstore.build(np.eye(3), path)
    assert (kdstore.open(path).n, os.listdir(path.parent)) == (2, [path.name])


def test_a_terminated_command_leaves_what_the_next_write_clears(tmp_path, command):
    kdstore.build(np.eye(2), "index.kds")
    line = [sys.executable, "-m", "kdstore", "query", "index.kds", "-", "-o", "found.csv"]
    with subprocess.Popen(line, stdin=subprocess.PIPE) as query:
        while len(os.listdir()) < 2 and query.poll() is None:
            time.sleep(0.01)
        command("query index.kds --point 0,0 -o other.csv")
        assert len(os.listdir()) == 3
        query.send_signal(signal.SIGTERM)
        query.wait()
    command("query index.kds --point 0,0 -o other.csv")
    assert sorted(os.listdir()) == ["index.kds", "other.csv"]


@pytest.mark.parametrize("earlier", [False, True])
def test_a_killed_folder_build_is_cleared_before_the_next_writes(tmp_path, earlier):
    if earlier:
        sharded(tmp_path, np.eye(2), np.arange(2))
    published = set(os.listdir(tmp_path))
    with waiting(FOLDER_BUILD, tmp_path) as writer:
        kill(writer)
    assert len(os.listdir(tmp_path)) == len(published) + 2
    ShardWriter(tmp_path, 2)
    assert set(os.listdir(tmp_path)) == published


@pytest.mark.parametrize(
    "setting", ["", "system._boot = lambda: 'far'; system.lock = lambda _: False"]
)
def test_a_live_folder_build_outlasts_anothers_publishing(tmp_path, setting):
    with waiting(FOLDER_BUILD, tmp_path, setting) as writer:
        sharded(tmp_path, np.eye(3), np.arange(3))
        assert finishes(writer)
    assert sorted(os.listdir(tmp_path)) == ["manifest.kds", *kdstore.open(tmp_path).shards]


def test_a_writer_and_a_builds_data_are_freed_without_the_cycle_collector(tmp_path):
    code = """
        import gc, weakref
        gc.disable()
        for _ in range(2):  # the second round replaces files, and imports nothing
            data, writer = np.eye(3), kdstore.ShardWriter(sys.argv[1] + "/folder", 3)
            kdstore.build(data, sys.argv[1] + "/a.kds").close()
            writer.publish(3, [writer.write_points(0, data, [0, 1, 2])])
            references = weakref.ref(data), weakref.ref(writer)
            del data, writer
        print(*(reference() is None for reference in references))
    """
    assert run_python(code, tmp_path).split() == ["True", "True"]


def test_a_copy_that_has_written_keeps_its_build_alive(tmp_path):
    copy = pickle.loads(pickle.dumps(ShardWriter(tmp_path, 2)))
    name = copy.write_points(0, np.eye(2), [0, 1])
    sharded(tmp_path, np.eye(3), np.arange(3))
    assert copy.publish(2, [name]).query([0, 1]) == (0, 1)


def test_discarding_removes_what_is_not_published(tmp_path):
    writer = ShardWriter(tmp_path, 2)
    tree = writer.publish(2, [writer.write_points(0, np.eye(2), [0, 1])])
    copy = pickle.loads(pickle.dumps(writer))
    copy.write_points(1, np.eye(2), [0, 1])
    writer.discard()
    assert sorted(os.listdir(tmp_path)) == ["manifest.kds", *tree.shards]


def test_a_writer_that_is_used_again_keeps_its_new_files(tmp_path):
    writer = ShardWriter(tmp_path, 2)
    writer.discard()
    name = pickle.loads(pickle.dumps(writer)).write_points(0, np.eye(2), [0, 1])
    ShardWriter(tmp_path, 2)
    assert writer.publish(2, [name]).n_indexed == 2


def test_nothing_is_cleared_that_an_unreadable_manifest_may_list(tmp_path):
    sharded(tmp_path, np.eye(3), np.arange(3))
    os.truncate(tmp_path / "manifest.kds", 100)
    ShardWriter(tmp_path, 3)
    assert len(os.listdir(tmp_path)) == 4
    assert len(sharded(tmp_path, np.eye(2), np.arange(2)).shards) + 1 == len(os.listdir(tmp_path))


@pytest.mark.parametrize("memory", ["1MB", None])
def test_a_disk_that_fills_under_a_map_is_an_error(tmp_path, memory):
    code = f"""
        del os.posix_fallocate
        path = sys.argv[1] + "/index.kds"
        kdstore.build(np.eye(3), path)
        def fill(progress):
            if progress.phase == "building" and progress.done == 0:
                os.system(f"cat /dev/zero > {{sys.argv[1]}}/other 2> /dev/null")
        try:
            kdstore.build(np.random.rand(30_000, 3), path, memory={memory!r}, progress=fill)
        except OSError as error:
            print(error.errno, kdstore.open(path).n, len(os.listdir(sys.argv[1])))
    """
    assert on_a_small_disk(code, tmp_path) == [str(errno.ENOSPC), "3", "2"]


def test_a_folder_build_that_fills_the_disk_does_not_block_the_retry(tmp_path):
    code = """
        def build(shards):
            writer, rows = kdstore.ShardWriter(sys.argv[1], 3), np.arange(10_000)
            points = np.random.rand(10_000, 3)
            names = [writer.write_points(i, points, rows + i * 10_000) for i in range(shards)]
            return writer.publish(shards * 10_000, names)
        try:
            build(20)
        except OSError as error:
            print(error.errno)
        print(build(8).n)
    """
    assert on_a_small_disk(code, tmp_path) == [str(errno.ENOSPC), "80000"]


def test_a_page_that_cannot_be_read_is_an_os_error(tmp_path):
    # Reading a hole on a full tmpfs fails, with the file unchanged.
    code = """
        path = sys.argv[1] + "/index.kds"
        columns = {"zero": np.eye(1, 20_000)[0]}
        kdstore.build(np.ones((20_000, 1)), path, columns=columns, compress=False).close()
        os.system(f"fallocate --dig-holes {path}; cat /dev/zero > {path}.other 2> /dev/null")
        tree = kdstore.open(path)
        try:
            tree.columns["zero"][:]
        except OSError as error:
            print(error.errno, error.filename == path, tree.is_stale())
    """
    assert on_a_small_disk(code, tmp_path) == [str(errno.EIO), "True", "True"]
