"""A reader survives whatever is done to its file."""

import os
import signal
import subprocess
import threading
import time

import numpy as np
import pytest
from forgery import Forgery
from oracle import assert_same, python, run_python, write_over
from trees import sharded, strips

import kdstore
from kdstore import FormatError, ReplacedError

SERVICE = """
    import threading, collections
    live, *versions = sys.argv[1:]
    points = kdstore.open(versions[0]).data
    few, many = points[::5000] + 0.01, points[::100] + 0.01
    radius = kdstore.KDTree(points).query(few[0], 30)[0][-1]
    uses = [
        lambda tree: tree.query(many, 5, workers=2),
        lambda tree: tree.query(few[0]),
        lambda tree: tree.query(few, 3, return_points=True, mask=np.arange(tree.n) % 3 == 0),
        lambda tree: vars(tree.query_radius(few, radius, sort=True)).values(),
        lambda tree: [tree.count_box(few, few + radius), tree.root.left.mins],
        lambda tree: [tree.columns["row"][::99]],
        lambda tree: [tree.columns["name"][::999], tree.columns["name"] == "7"],
    ]
    expected = {
        tree.identity: [list(use(tree)) for use in uses] for tree in map(kdstore.open, versions)
    }
    shared, outcomes, done = [kdstore.open(versions[0])], [], threading.Event()

    def serve(number):
        while not done.is_set():
            number += 1
            tree = shared[0]
            try:
                if tree.path != live or (number % 7 == 0 and tree.is_stale()):
                    tree = shared[0] = kdstore.open(live)
                found = uses[number % len(uses)](tree)
                right = all(map(np.array_equal, found, expected[tree.identity][number % len(uses)]))
                outcomes.append("right" if right else "wrong")
            except Exception as error:
                outcomes.append(type(error).__name__)
                done.wait(0.001)

    threads = [threading.Thread(target=serve, args=[number]) for number in range(3)]
    for thread in threads:
        thread.start()
    input("serving\\n")
    done.set()
    for thread in threads:
        thread.join()
    print(dict(collections.Counter(outcomes)))
"""


@pytest.mark.unsanitized
@pytest.mark.parametrize(("kind", "rounds"), [("plain", 40), ("packed", 40), ("real", 200)])
def test_a_service_gives_only_right_answers_and_clean_errors(
    rng, real_data, tmp_path, path, kind, rounds
):
    points = rng.random((100_000, 3)).round(4)
    if kind == "real":
        points = pytest.importorskip("laspy").read(real_data("lone-star.laz")).xyz
    contents = [points, points[::-1] + 0.005, points[::2]]  # about as long, and shorter

    def build(number, target):
        rows = np.arange(len(contents[number])) + number
        columns, compress = {"row": rows, "name": (rows % 1000).astype(str)}, kind != "plain"
        return kdstore.build(contents[number], target, columns=columns, compress=compress).path

    versions = [build(number, tmp_path / f"{number}.kds") for number in range(3)]
    build(0, path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    services = [subprocess.Popen(python(SERVICE, path, *versions), **pipes) for _ in range(2)]
    try:
        assert [service.stdout.readline() for service in services] == ["serving\n"] * 2
        for round_ in range(rounds):
            number = rng.choice(3, p=[0.4, 0.4, 0.2])
            if round_ % 4 == 0:
                subprocess.run(["cp", versions[number], path], check=True)
            elif round_ % 4 == 1:
                for source in rng.choice(versions, 2):
                    copy = ["dd", f"if={source}", f"of={path}", "bs=256K", "conv=notrunc"]
                    subprocess.run(copy, check=True, capture_output=True)
            elif round_ % 4 == 2:
                os.truncate(path, rng.choice([0, rng.integers(8, path.stat().st_size)]))
            else:
                build(number, path)
            time.sleep(rng.random() * 0.04)
        reports = [service.communicate("\n", timeout=60)[0] for service in services]
    finally:
        for service in services:
            service.kill()
    assert [service.returncode for service in services] == [0, 0]
    for outcomes in map(eval, reports):
        print(outcomes)
        assert (
            {"right", "ReplacedError"} <= set(outcomes) <= {"right", "ReplacedError", "FormatError"}
        )


@pytest.fixture
def points(rng):
    return rng.random((40_000, 24))


LONG_CALLS = {
    "nearest": lambda tree, points: tree.query(points + 0.5, 9, p=3, workers=2),
    "masked": lambda tree, points: tree.query(points + 0.5, p=3, mask=np.arange(len(points)) == 0),
    "self": lambda tree, _: tree.query_self(30, p=3, workers=2),
    "radius": lambda tree, points: tree.count_radius(points, 1, p=3),
    "pairs": lambda tree, points: kdstore.KDTree(points).count_neighbors(tree, 1, p=3),
}


@pytest.mark.parametrize("call", LONG_CALLS)
@pytest.mark.parametrize("how", ["truncated", "overwritten"])
@pytest.mark.parametrize("packed", [False, True])
def test_a_call_under_way_ends_in_an_error(points, path, tmp_path, call, how, packed):
    points = points.round(3) if packed else points
    tree = kdstore.build(points, path)
    tree.warm()
    kdstore.build(points[::-1], tmp_path / "other.kds")
    other = (tmp_path / "other.kds").read_bytes()
    change = threading.Timer(
        0.2,
        lambda: os.truncate(path, 0) if how == "truncated" else write_over(path, other),
    )
    change.start()
    with pytest.raises(ReplacedError, match="overwritten in place"):
        LONG_CALLS[call](tree, points)
    change.join()


@pytest.mark.parametrize("lost", [1, 100, 5000])
def test_a_truncation_too_slight_to_fault_is_noticed(rng, path, lost):
    tree = kdstore.build(rng.random((100, 2)), path, columns={"one": np.ones(100)})
    assert tree.columns["one"][99] == 1
    content = path.read_bytes().rstrip(b"\0")
    os.truncate(path, len(content) - lost)
    with pytest.raises(ReplacedError):
        tree.columns["one"][99]


def test_a_reader_that_slept_through_a_copy_is_not_fooled_by_half_a_rollback(rng, path, tmp_path):
    points = rng.random((50_000, 3))
    tree, content = kdstore.build(points, path), path.read_bytes()
    expected = tree.query(points)
    kdstore.build(points[:30_000] + 0.1, tmp_path / "shorter.kds")
    write_over(path, (tmp_path / "shorter.kds").read_bytes())
    write_over(path, content[:100_000])
    time.sleep(0.002)
    with pytest.raises(FormatError, match="checksum"):
        tree.query(points)
    write_over(path, content)
    assert_same(tree.query(points), expected)


@pytest.fixture(params=["points", "packed_points"])
def line(request, rng, path):
    """A tree of 90,000 points in a row, and the offset in its file of the middle of their bytes."""
    tree = kdstore.build(rng.permutation(90_000)[:, None], path, compress=request.param != "points")
    forgery = Forgery(path.read_bytes())
    start, size = forgery.spans()[request.param]
    return tree, forgery.body_offset + start + size // 2


def test_damage_in_the_middle_of_a_used_file_is_found(line, path):
    tree, at = line
    assert tree.query([45_001])[0] == 0
    time.sleep(0.02)  # for clocks that tick coarsely
    write_over(path, b"damaged!", at)
    with pytest.raises(FormatError, match="checksum"):
        tree.query([45_001])


def test_a_slow_write_is_not_trusted_for_the_blocks_that_it_had_yet_to_reach(line, path):
    tree, at = line
    time.sleep(0.02)
    # As in one long write, the time is recorded first and the bytes follow.
    file = np.memmap(path, mode="r+")
    file[at] = file[at]
    assert tree.query([45_001])[0] == 0
    file[at : at + 8] ^= 1
    time.sleep(0.002)
    with pytest.raises(FormatError, match="checksum"):
        tree.query([45_001])


@pytest.mark.parametrize("change", [os.utime, lambda path: path.chmod(0o600)])
def test_endless_touches_or_changes_of_mode_cost_only_time(points, path, change):
    tree, done = kdstore.build(points[:5000], path), threading.Event()

    def answers():
        return tree.count_neighbors(tree, 1.5), tree.query(points[:3000], 3)[1]

    def keep_changing():
        while not done.wait(0.003):
            change(path)

    expected, changer = answers(), threading.Thread(target=keep_changing)
    changer.start()
    try:
        assert_same(answers(), expected)
    finally:
        done.set()
        changer.join()


def test_a_spoiled_tree_is_stale_even_if_the_same_bytes_come_back(path):
    tree, content = kdstore.build(np.eye(3), path), path.read_bytes()
    os.truncate(path, 0)
    with pytest.raises(ReplacedError):
        tree.query([0, 0, 1])
    path.write_bytes(content)
    assert tree.is_stale()
    assert kdstore.open(path).query([0, 0, 1]) == (0, 2)


def test_an_overwritten_shard_makes_its_folder_stale(rng, tmp_path):
    data = rng.random((900, 2))
    tree = sharded(tmp_path, data, strips(data, 3))
    expected, shard = tree.query(data), tmp_path / tree.shards[1]
    content = shard.read_bytes()
    write_over(shard, (tmp_path / tree.shards[0]).read_bytes())
    for _ in range(2):
        with pytest.raises(ReplacedError):
            tree.query(data)
    shard.write_bytes(content)
    assert tree.is_stale()
    assert_same(kdstore.open(tmp_path).query(data), expected)


@pytest.mark.parametrize("size", [0, 5000, None, 50_000])
def test_a_shard_overwritten_before_its_first_use_makes_its_folder_stale(rng, tmp_path, size):
    data = rng.random((900, 2))
    tree = sharded(tmp_path, data, strips(data, 3))
    time.sleep(0.02)  # for clocks that tick coarsely
    other = (tmp_path / tree.shards[0]).read_bytes()
    (tmp_path / tree.shards[1]).write_bytes((other * 9)[: len(other) if size is None else size])
    with pytest.raises(ReplacedError, match="overwritten in place"):
        tree.query(data)
    assert tree.is_stale()


FAULTS = """
    import faulthandler, mmap, signal
    {before}
    tree = kdstore.build(np.eye(3), sys.argv[1])
    tree.query([0, 0, 0])
    {after}
    os.truncate(sys.argv[1], 0)
    try:
        tree.query([0, 0, 0])
    except kdstore.ReplacedError:
        print("survived", flush=True)
    with open(sys.argv[1], "r+b", buffering=0) as file:
        file.write(b"not ours")
        theirs = mmap.mmap(file.fileno(), 0)
        file.truncate(0)
    {fault}
"""


@pytest.mark.unsanitized
@pytest.mark.parametrize("fault", ["theirs[0]", "signal.raise_signal(signal.SIGBUS)"])
@pytest.mark.parametrize(
    ("before", "after", "reports"),
    [
        ("", "", 0),
        ("faulthandler.enable()", "", 1),
        ("", "faulthandler.enable()", 1),
        ("faulthandler.enable()", "faulthandler.disable()", 0),
        ("", "[(faulthandler.disable(), faulthandler.enable(), tree.n) for _ in range(20)]", 1),
    ],
)
def test_other_faults_reach_the_other_handler(path, before, after, reports, fault):
    code = FAULTS.format(before=before, after=after, fault=fault)
    done = subprocess.run(python(code, path), capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.returncode) == ("survived\n", -signal.SIGBUS)
    assert done.stderr.count("Fatal Python error: Bus error") == reports


@pytest.mark.parametrize(
    ("handler", "shown"), [("lambda *_: print('heard')", ["heard"]), ("signal.SIG_IGN", [])]
)
def test_a_signal_that_the_program_handles_or_ignores_is_not_fatal(path, handler, shown):
    before, fault = f"signal.signal(signal.SIGBUS, {handler})", "signal.raise_signal(signal.SIGBUS)"
    output = run_python(FAULTS.format(before=before, after="", fault=fault), path)
    assert output.split() == ["survived", *shown]
