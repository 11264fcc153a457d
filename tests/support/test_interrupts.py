"""Wherever Ctrl-C lands in a write, all that it held is released, though the exception is kept."""

import gc
import itertools
import os
import shutil
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from mishaps import litter
from oracle import run_python

import kdstore

# An interrupt just after `open` leaves the file for its count of references to close.
pytestmark = [pytest.mark.unsanitized, pytest.mark.filterwarnings("ignore::ResourceWarning")]

# These hold locks, descriptors and temporary files, or enter and leave the blocks that do.
HOLDERS = (
    *("contextlib", "weakref", "kdstore.operations", "kdstore.shard_writer", "kdstore.support."),
    *(f"kdstore.storage.{x}" for x in ("claims", "lock", "publish")),
    *(f"kdstore.building.{x}" for x in ("one_file", "scratch", "workspace")),
    *(f"kdstore.changes.{x}" for x in ("commits", "folder")),
    *(f"kdstore.readers.{x}" for x in ("formats", "text.lines")),
)
MORE = {"append": np.zeros((2, 2)), "columns": {"a": [1, 2]}, "delete": [0]}


def with_shards(path):
    writer = kdstore.ShardWriter(path, 2)
    try:
        writer.publish(
            1, [writer.write_points(0, [[0, 0]], [0])], [writer.write_columns(0, {"a": [1]})]
        )
    finally:
        writer.discard()


WRITES = {
    "update a file": lambda path: kdstore.update(path, **MORE),
    "update a folder": lambda path: kdstore.update(path, **MORE),
    "compact a folder": kdstore.compact,
    "save a folder": lambda path: kdstore.open(path).save(path.parent / "saved"),
    "add to a folder": lambda path: kdstore.update(
        path, append=kdstore.read(path.parent / "a.csv")
    ),
    "shard a folder": with_shards,
}


def interrupted(write, path, step):
    """Raise KeyboardInterrupt at that one of the places where Python checks, and return it."""
    places = itertools.count()

    def interrupt(frame, event, _):
        # A generator expression is also "called" when it is dropped, where nothing is checked.
        is_checked = event in ("call", "c_return") and frame.f_code.co_name != "<genexpr>"
        module = frame.f_globals.get("__name__", "")
        if is_checked and module.startswith(HOLDERS) and next(places) == step:
            raise KeyboardInterrupt

    sys.setprofile(interrupt)
    try:
        write(path)
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.setprofile(None)
    assert next(places) <= step, "the interrupt was lost"


@pytest.mark.parametrize("name", WRITES)
@pytest.mark.usefixtures("steady_calls")
def test_an_interrupt_at_any_step_leaves_nothing_held(tmp_path, monkeypatch, name):
    monkeypatch.setattr("kdstore.changes.folder._MOST_EMBEDDED_BYTES", 0)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    original, path = tmp_path / "original", tmp_path / "work" / "index"
    original.mkdir()
    (original / "a.csv").write_text("x,y,a\n1,2,3\n")
    options = {"columns": {"a": range(9)}, "folder": "folder" in name}
    kdstore.update(kdstore.build(np.ones((9, 2)), original / "index", **options), delete=[1])
    gc.collect()
    descriptors = os.listdir("/proc/self/fd")
    for step in itertools.count(-1):
        shutil.rmtree(path.parent, ignore_errors=True)
        shutil.copytree(original, path.parent)
        if step < 0:
            WRITES[name](path)  # which imports all that it needs
            continue
        kept = interrupted(WRITES[name], path, step)
        assert os.listdir("/proc/self/fd") == descriptors, step
        assert not [x for x in litter(path) if x.startswith(".")], step
        kdstore.compact(path).verify()  # which would find the lock held
        if kept is None:
            break
    assert step > 100


# Each edit deletes a place's row and appends another, so a lost or repeated one would show.
CROWD = """
    import fcntl, glob, random, shutil, signal, subprocess, time
    source, path, commits = sys.argv[1], sys.argv[2], int(sys.argv[3])
    places = kdstore.KDTree(kdstore.read(source, keep=["name"])).take(slice(None))
    count, axes = places.n_lines, list(places)[:2]
    more = {"id": np.arange(count), "open": np.ones(count, bool), "edits": np.zeros(count, int)}
    table = {**places, **more}
    kdstore.build(table, path, axes=axes, coords="latlon", columns=["name", *more], folder=True)

    def edit_once(tree, rng):
        (row,) = np.flatnonzero(tree.columns["id"] == rng.randrange(5))
        (place,) = tree.take(row).to_dicts()
        place["edits"] += 1
        if place["open"] and rng.random() < 0.5:
            place[axes[0]] = rng.uniform(-80, 80)
        else:
            place["open"] = not place["open"]
        kdstore.update(tree, delete=[row], append=place)

    def edit(seed):
        tree, rng, kept, conflicts, armed = kdstore.open(path), random.Random(seed), [], 0, [False]
        def on_ctrl_c(*_):
            if armed[0]:
                armed[0] = False
                raise KeyboardInterrupt
        signal.signal(signal.SIGINT, on_ctrl_c)
        descriptors = len(os.listdir("/proc/self/fd"))
        while (tree := tree.latest()).n < count + commits:
            try:
                armed[0] = True
                edit_once(tree, rng)
                armed[0] = False
            except KeyboardInterrupt as error:
                kept.append(error)
            except kdstore.ConflictError:
                armed[0], conflicts = False, conflicts + 1
        assert len(os.listdir("/proc/self/fd")) == descriptors
        assert not glob.glob(f"{path}/.kdstore-*-{os.getpid()}-*")
        os.write(1, b"%d %d\\n" % (len(kept), conflicts))  # in one piece, among the others'

    def check(tree):
        tree.verify()
        live = tree.take(~tree.columns["id"].is_missing())
        assert (np.sort(live["id"]) == np.arange(count)).all()
        assert live["edits"].sum() == tree.n - count

    def back_up(backup):
        if len(backups) % 2:
            return kdstore.open(path).save(backup)
        while True:  # as docs/updates.md has it
            os.mkdir(backup)
            subprocess.run(["cp", "-al", f"{path}/.", backup], stderr=subprocess.DEVNULL)
            try:
                return kdstore.open(backup).verify()
            except kdstore.FormatError:
                shutil.rmtree(backup)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    children, backups = [], []
    for seed in range(1, 6):
        if not (child := os.fork()):
            while seed == 5:
                time.sleep(random.uniform(0, 0.01))
                os.kill(random.choice(children), signal.SIGINT)
            edit(seed)
            os._exit(0)
        children.append(child)
    try:
        while (done := kdstore.open(path).n - count) < commits:
            if done >= len(backups) * commits / 20:
                back_up(backup := f"{path}-{len(backups)}")
                backups.append(backup)
            time.sleep(0.02)
    finally:
        os.kill(children.pop(), signal.SIGKILL)
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
    assert not glob.glob(f"{path}/.*")
    for each in (path, *backups):
        check(kdstore.open(each))
    print(len(backups), kdstore.open(path).n - count)
"""


@pytest.mark.parametrize("is_real", [False, True])
def test_four_interrupted_writers_of_the_same_places_lose_and_repeat_nothing(
    rng, path, tmp_path, real_data, is_real
):
    source, commits = real_data("cities.csv") if is_real else tmp_path / "a.csv", 200
    if not is_real:
        lines = (f"{a},{b},x" for a, b in rng.uniform(-80, 80, (20_000, 2)))
        source.write_text("\n".join(["lat,lon,name", *lines]))
    printed = run_python(CROWD, source, path, commits := commits * (10 if is_real else 1))
    *writers, (backups, made) = (map(int, line.split()) for line in printed.splitlines())
    interrupts, conflicts = np.sum([list(x) for x in writers], axis=0)
    assert min(interrupts, conflicts, backups - 1, made - commits + 1) > 0


def test_an_interrupt_while_fits_is_read_leaves_warnings_and_other_threads_alone(
    tmp_path, monkeypatch
):
    path = tmp_path / "a.fits"
    pytest.importorskip("astropy.table").Table({"x": [1.0], "y": [2.0]}).write(path)
    monkeypatch.setitem(globals(), "HOLDERS", ("kdstore.support.quiet", "contextlib"))

    def build(path):
        return kdstore.KDTree(kdstore.read(path)).n

    build(path)
    with ThreadPoolExecutor(1) as other:
        for step in itertools.count():
            if (kept := interrupted(build, path, step)) is None:
                break
            assert "_Pattern" not in repr(warnings.filters), kept
            assert other.submit(build, path).result(30) == 1
    assert step > 100
