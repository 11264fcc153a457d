"""Whatever happens to a build, the path holds the old file or the new one, whole."""

import errno
import itertools
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from mishaps import IO_CALLS
from oracle import python, run_python

import kdstore


def rows_in(path):
    with kdstore.open(path) as tree:
        tree.verify()
        return tree.n


def test_only_an_index_or_an_empty_file_is_replaced(tmp_path, path):
    source = tmp_path / "points.npy"
    np.save(source, np.eye(3))
    os.mkfifo(tmp_path / "pipe")
    for target in (source, tmp_path / "pipe"):
        with pytest.raises(FileExistsError, match="not a kdstore index"):
            kdstore.build(np.load(source), target)
        with pytest.raises(FileExistsError):
            kdstore.KDTree(np.eye(2)).save(target)
        with pytest.raises(kdstore.FormatError, match="not a kdstore index"):
            kdstore.open(target)
    assert np.load(source).shape == (3, 3)
    path.touch()
    kdstore.build(np.eye(2), path).save(path)
    assert kdstore.build(np.eye(3), path).n == 3


def test_a_file_that_appears_during_the_build_is_kept(path):
    def chunks():
        yield np.eye(2)
        path.write_text("precious")

    with pytest.raises(FileExistsError):
        kdstore.build(chunks(), path)
    assert (path.read_text(), os.listdir(path.parent)) == ("precious", [path.name])


def test_a_missing_folder_is_reported_by_the_callers_path(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        kdstore.build(np.eye(2), tmp_path / "nowhere" / "index.kds")
    with pytest.raises(IsADirectoryError):
        kdstore.build(np.eye(2), tmp_path)


def test_any_name_opens_read_only_with_no_side_file(tmp_path):
    folder = tmp_path / "étoiles 北京"
    folder.mkdir()
    names = ["a b é 星.kds", "x" * 255, os.fsdecode(b"\xff.kds")]
    for name in names:
        kdstore.build(np.eye(3), os.fsencode(folder / name))
        (folder / name).chmod(0o444)
    folder.chmod(0o555)
    assert [rows_in(folder / name) for name in names] == [3, 3, 3]
    assert sorted(os.listdir(folder)) == sorted(names)


def test_a_symbolic_link_is_followed(tmp_path, path):
    link = tmp_path / "link.kds"
    link.symlink_to(path)
    for size in (2, 3):
        kdstore.build(np.eye(size), link)
        assert (link.is_symlink(), rows_in(path)) == (True, size)


@pytest.mark.parametrize(
    "failure",
    [OSError(errno.ENOSPC, "full"), OSError(errno.EIO, "I/O"), KeyboardInterrupt()],
    ids=repr,
)
@pytest.mark.usefixtures("steady_calls")
def test_every_io_step_of_a_build_may_fail(rng, path, failure):
    data = rng.random((9000, 3))
    kdstore.build(data, path, memory="1MB")
    failed_in = set()
    for step in itertools.count():
        kdstore.build(np.eye(3), path)
        calls, alike = itertools.count(), itertools.count()

        def sabotage(frame, event, function, step=step, calls=calls, alike=alike):
            module = frame.f_globals["__name__"]
            if not (event == "c_call" and "kdstore" in module and function.__name__ in IO_CALLS):
                return
            # A column's scratch makes the same few calls hundreds of times.
            if not (module.endswith("stash") and next(alike) % 23) and next(calls) == step:
                failed_in.add(function.__name__)
                raise failure

        sys.setprofile(sabotage)
        try:
            kdstore.build(data, path, memory="1MB", columns={"x": data[:, 0]}, workers=1)
            outcomes = {9000}
        except type(failure):
            outcomes = {3, 9000}
        finally:
            sys.setprofile(None)
        assert rows_in(path) in outcomes
        assert os.listdir(path.parent) == [path.name]
        if next(calls) <= step:
            break
    assert failed_in >= {
        "open",
        "write",
        "preadv",
        "pwrite",
        "posix_fallocate",
        "flock",
        "fsync",
        "replace",
    }


@pytest.mark.parametrize("step", ["Map", "Watch", "Map.write_back", "Map.drop_pages"])
def test_a_failed_native_call_leaves_the_old_file(path, monkeypatch, step):
    class Failing:
        def __init__(self, *_):
            raise OSError(errno.EIO, "injected")

    kdstore.build(np.eye(3), path)
    with monkeypatch.context() as patch:
        patch.setattr(f"kdstore._native.kernels.{step}", Failing)
        with pytest.raises(OSError, match="injected"):
            kdstore.build(np.eye(4), path)
    assert (rows_in(path), os.listdir(path.parent)) == (3, [path.name])


@pytest.mark.parametrize("memory", ["1MB", None])
def test_a_temporary_file_cut_short_at_any_moment_is_an_error(rng, path, monkeypatch, memory):
    monkeypatch.setattr("kdstore.support.progress._INTERVAL_SECONDS", 0)
    data, failures = rng.random((20_000, 3)), 0
    for moment in itertools.count():
        kdstore.build(np.eye(3), path)
        reports = itertools.count()

        def cut(_, moment=moment, reports=reports):
            for temporary in path.parent.glob(".kdstore-*"):
                if temporary.stat().st_size and next(reports) == moment:
                    os.truncate(temporary, 5000)

        with suppress(OSError):
            kdstore.build(data, path, memory=memory, progress=cut)
            break
        failures += 1
        assert (rows_in(path), os.listdir(path.parent)) == (3, [path.name])
    assert (rows_in(path), failures > 2) == (20_000, True)


def test_a_map_that_turns_to_zeros_under_the_builder_is_survived(rng, path):
    data = rng.random((400_000, 3))
    for delay in rng.random(12) * 0.02:
        timers = []

        def cut_soon(progress, delay=delay, timers=timers):
            if progress.phase == "building" and not timers:
                file = open(next(path.parent.glob(".kdstore-*")), "r+b")  # noqa: SIM115
                timers.append(threading.Timer(delay, lambda: (file.truncate(0), file.close())))
                timers[0].start()
            elif timers and progress.phase == "writing":
                timers[0].join()

        with pytest.raises(OSError, match="cut short"):
            kdstore.build(data, path, progress=cut_soon, workers=2)
        timers[0].join()
    assert os.listdir(path.parent) == []


@pytest.mark.parametrize(
    ("m", "options"),
    [(3, {}), (9, {}), (2, {"coords": "latlon"}), (2, {"boxsize": 9}), (3, {"memory": "1MB"})],
    ids=str,
)
@pytest.mark.parametrize("values", [[0.5, 80], [1e-200, 0.1], [1e305, 0.1], [np.nan, 0.1]], ids=str)
def test_input_written_during_a_build_gives_a_valid_index_or_an_error(
    rng, path, m, options, values
):
    data, done = rng.random((40_000, m)), threading.Event()

    def scribble():
        for value in itertools.cycle(values):
            data[::50] = value
            if done.is_set():
                return

    scribbler, outcomes = threading.Thread(target=scribble), []
    scribbler.start()
    try:
        for _ in range(3):
            try:
                outcomes.append(kdstore.build(data, path, **options))
            except ValueError as error:
                outcomes.append(error)
    finally:
        done.set()
        scribbler.join()
    for outcome in outcomes:
        if isinstance(outcome, ValueError):
            assert re.search("changed while|out of range|finite|outside", str(outcome))
        else:
            outcome.verify()


@pytest.mark.parametrize("value", [1e-200, 1e305, np.nan])
def test_input_changed_after_its_check_is_refused(rng, path, value):
    data = rng.random((1000, 3))

    def change(progress):
        data[7, 1] = value if progress.phase == "building" else data[7, 1]

    with pytest.raises(ValueError, match="changed while it was being indexed"):
        kdstore.build(data, path, progress=change)


@pytest.mark.parametrize(
    "name", ["s3://bucket/x", Path("gs://bucket/x"), b"file:///x", "simplecache::s3://bucket/x"]
)
def test_a_url_is_not_written_to(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    for use in (
        kdstore.compact,
        kdstore.KDTree(np.eye(2)).save,
        lambda name: kdstore.build(np.eye(2), name),
        lambda name: kdstore.ShardWriter(name, 2),
    ):
        with pytest.raises(ValueError, match="is a URL"):
            use(name)
    assert os.listdir(tmp_path) == []


def test_a_tilde_is_the_home_folder_and_a_colon_is_no_url(tmp_path, monkeypatch, command):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    assert kdstore.build(np.eye(2), "~/a.kds").path == kdstore.open("~/a.kds").path
    kdstore.ShardWriter("~/folder", 2).publish(0, [])
    command("query ~/a.kds --point 0,0 -o ~/found.csv")
    assert sorted(os.listdir(home)) == ["a.kds", "folder", "found.csv"]
    assert kdstore.build(np.eye(2), "run:12.kds").n == 2


@pytest.mark.parametrize("memory", ["1MB", "1GB"])
def test_a_file_size_limit_is_an_error_not_a_signal(path, memory):
    kdstore.build(np.eye(3), path)
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))
        try:
            kdstore.build(np.zeros((50_000, 3)), sys.argv[1], memory=sys.argv[2])
        except OSError as error:
            print(error.errno)
    """
    assert run_python(code, path, memory) == str(errno.EFBIG)
    assert (rows_in(path), os.listdir(path.parent)) == (3, [path.name])


def test_builds_killed_at_random_leave_a_whole_file_and_the_next_clears_up(rng, path):
    code = """
        data = np.random.default_rng(0).random((20_000, 3))
        while True:
            for memory in "1MB", None:
                kdstore.build(data, sys.argv[1], memory=memory)
            print(flush=True)
    """
    littered = 0
    for delay in rng.random(8) * 0.05:
        with subprocess.Popen(python(code, path), stdout=subprocess.PIPE) as builder:
            builder.stdout.readline()
            time.sleep(delay)
            builder.kill()
        assert rows_in(path) == 20_000
        littered += len(os.listdir(path.parent)) > 1
        kdstore.build(np.eye(3), path)
        assert os.listdir(path.parent) == [path.name]
    assert littered


@pytest.mark.threaded
def test_two_builders_each_get_their_own_tree_and_leave_one_file(path):
    both_running = threading.Barrier(2)

    def build(size):
        def chunks():
            both_running.wait(30)
            kdstore.build(np.eye(1), path)  # clears litter while both are at work
            yield np.eye(size)

        return kdstore.build(chunks(), path).n

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(build, [2, 3])) == [2, 3]
    assert rows_in(path) in (2, 3)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(
    "call",
    [
        "tree.query(points, workers=1)",
        "tree.query_self(50, workers=2)",
        "tree.count_radius(points, 2.5, workers=2)",
        "tree.count_neighbors(tree, 2.5, workers=2)",
        "tree.query_pairs(0.9)",
        "tree.sparse_distance_matrix(tree, 0.9)",
        "tree.count_box(points - 1.4, points + 0.4)",
        "tree.query(points, mask=points[:, 0] < 1)",
        "tree.cluster(1.2)",
        "tree.cluster(1.5, min_samples=50, workers=2)",
        "tree.aggregate(points, 'x1', 'sum', radius=2.5)",
        "tree.aggregate(None, k=8, power=2, workers=2)",
        "tree.match(points, radius=np.full(len(points), 2.0), unique=True)",
        "cloud.normals(5000)",
        "cloud.normals(None, radius=0.5, workers=2)",
        "folder.cluster(1.2, workers=2)",
        "folder.query(points)",
        "folder.query_radius(points, 2.5, workers=2)",
        "kdstore.KDTree(points.reshape(-1, 4000)).query(points.reshape(-1, 4000) * 9, p=2.5)",
        "kdstore.build(itertools.repeat(points[:9]), sys.argv[1])",
    ],
)
def test_ctrl_c_stops_a_call_that_would_take_minutes(path, call):
    code = f"""
        import itertools, shutil, signal, time
        points = np.random.default_rng(0).random((300_000, 40), np.float32)
        tree = kdstore.KDTree(points)
        if {"folder" in call}:
            writer, rows = kdstore.ShardWriter(sys.argv[1], 40), np.arange(300_000)
            names = [writer.write_points(i, points[i::3], rows[i::3]) for i in range(3)]
            folder = writer.publish(300_000, names)
            shutil.rmtree(sys.argv[1])
        if {"cloud" in call}:
            cloud = kdstore.KDTree(points[:, :3])
        points += 0.5
        # As Ctrl-C, after 0.2 s of processor time, which a busy machine does not stretch.
        signal.signal(signal.SIGPROF, signal.default_int_handler)
        try:
            started = time.process_time()
            signal.setitimer(signal.ITIMER_PROF, 0.2)
            {call}
        except KeyboardInterrupt:
            print(time.process_time() - started - 0.2, tree.query(points[0] - 0.5)[1])
    """
    further_work, row = run_python(code, path).split()
    assert float(further_work) < (2 if "workers=2" in call else 1)  # a second on each thread
    assert row == "0"
    assert os.listdir(path.parent) == []


def test_a_new_file_that_does_not_open_replaces_nothing(path, monkeypatch):
    old = kdstore.build([[1, 2]], path).identity
    monkeypatch.setattr(
        "kdstore.format.column_types.ColumnType.details", lambda _: {"untyped": True}
    )
    with pytest.raises(kdstore.FormatError):
        kdstore.build([[3, 4]], path, columns={"a": [1]})
    assert kdstore.open(path).identity == old
