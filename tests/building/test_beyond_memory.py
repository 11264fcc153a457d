"""Builds beyond the memory budget."""

import errno
import os
import resource

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import SHAPES, assert_same, memory_growth, run_python
from trees import are_packed

import kdstore
from kdstore import KDTree
from kdstore.support import resources

LOAD_THE_BUILDER = 'kdstore.build(rng.random((30_000, 3)), sys.argv[1], memory="1MB")'


def assert_as_in_memory(tree, data, **options):
    tree.verify()
    expected = KDTree(data, **options)
    queries = np.nan_to_num(data[:: len(data) // 300]) + 0.001
    if any(are_packed(tree)) or tree.columns:
        assert tree.nbytes < expected.nbytes
    else:
        assert tree.nbytes == expected.nbytes
    assert_same((*tree.query(queries, 5), tree.data), (*expected.query(queries, 5), expected.data))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("m", "dtype", "split"), [(3, "f8", "variance"), (1, "f4", "cycle")])
def test_a_bounded_build_answers_as_one_in_memory(rng, path, shape, m, dtype, split):
    data = SHAPES[shape](rng, 120_001, m).astype(dtype)
    phases = set()
    tree = kdstore.build(
        iter(np.array_split(data, 7)),
        path,
        memory="1MB",
        split=split,
        progress=lambda p: phases.add(p.phase),
    )
    assert "partitioning" in phases
    assert_as_in_memory(tree, data)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(
    "options", [{"coords": "latlon"}, {"boxsize": 7}, {"leafsize": 1}, {"leafsize": 10**6}]
)
def test_it_carries_every_option(rng, path, tmp_path, options):
    data = rng.uniform(-80, 80, (50_000, 2))
    data[::9] = np.nan
    np.save(tmp_path / "points.npy", data)
    mapped = np.load(tmp_path / "points.npy", mmap_mode="r")
    tree = kdstore.build(
        mapped, path, memory="1MB", invalid="skip", columns={"x": data[:, 0]}, **options
    )
    assert_as_in_memory(tree, data, invalid="skip", columns={"x": data[:, 0]}, **options)
    assert_array_equal(tree.columns["x"][:], data[:, 0])


def test_points_too_wide_for_a_good_sample_still_build(rng, path):
    data = rng.random((600, 1500))
    assert_as_in_memory(kdstore.build(data, path, memory="1MB", leafsize=4), data, leafsize=4)


@pytest.mark.parametrize("margin", [0.3, 12])
def test_brackets_that_miss_or_overflow_cost_only_time(rng, path, monkeypatch, margin):
    monkeypatch.setattr("kdstore.building.medians.MARGIN", margin)
    data = rng.integers(0, 50, (100_000, 2)).astype(float)
    assert_as_in_memory(kdstore.build(data, path, memory="1MB"), data)


@pytest.mark.threaded
def test_its_bytes_do_not_depend_on_the_worker_count(rng, path):
    data = rng.integers(0, 50, (1_500_000, 2))
    assert len({kdstore.build(data, path, memory="40MB", workers=w).identity for w in (1, 3)}) == 1


@pytest.mark.parametrize(
    "chunk",
    ["rng.random((10**4, 3))", "np.ones((10**4, 3))", "i + np.arange(3e4).reshape(-1, 3) / 3e4"],
)
@pytest.mark.unsanitized
def test_resident_memory_stays_within_the_budget(path, chunk):
    build = f'kdstore.build(({chunk} for i in range(500)), sys.argv[1], memory="64MB")'
    assert memory_growth(LOAD_THE_BUILDER, build, path) < 64e6


@pytest.mark.unsanitized
@pytest.mark.parametrize("given", ["x.astype('f4')", "np.ma.array(x, '>f8')"])
def test_a_batch_needs_little_beyond_its_results(given):
    setup = f"tree, x = kdstore.KDTree(np.eye(2)), rng.random((6_000_000, 2)); x = {given}"
    results = 16 * 6_000_000
    assert results < memory_growth(setup, "tree.query(x)") < results + 60e6


@pytest.mark.parametrize("memory", ["1MB", None])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.threaded
def test_wide_row_numbers_give_the_same_answers(rng, path, monkeypatch, memory, compress):
    data = rng.integers(0, 200, (30_000, 2))
    narrow = KDTree(data)
    monkeypatch.setattr("kdstore.format.schema.MAX_NARROW_ROWS", 1000)
    wide = kdstore.build(data, path, memory=memory, compress=compress)
    wide.verify()
    assert wide._live().only_segment.schema.wide_rows
    assert compress or wide.nbytes > narrow.nbytes + 4 * len(data)
    assert_same(wide.query_self(3), narrow.query_self(3))
    assert wide.query_pairs(1) == narrow.query_pairs(1)


def test_row_numbers_above_32_bits_come_back_whole(rng, path, monkeypatch):
    from kdstore.building.new_points import NewPoints

    def start_late(source, *arguments, real=NewPoints.__init__):
        real(source, *arguments)
        source.rows_read = 2**33  # as if that many rows had been skipped

    monkeypatch.setattr(NewPoints, "__init__", start_late)
    data = rng.integers(0, 2, (30_000, 1))
    for memory in ("1MB", None):
        tree = kdstore.build(iter([data]), path, memory=memory)
        tree.verify()
        assert_array_equal(tree.query([0], 3)[1], 2**33 + np.flatnonzero(data == 0)[:3])
        assert tree.query([9], distance_upper_bound=1)[1] == tree.n == 2**33 + 30_000


def test_too_little_disk_is_known_before_any_data_is_read(path):
    enormous = np.broadcast_to(np.nan, (2**44, 3))
    with pytest.raises(OSError, match="bytes of disk are needed") as failure:
        kdstore.build(enormous, path)
    assert failure.value.errno == errno.ENOSPC


def test_progress_has_phases_rates_and_time_left(rng, path, capsys):
    data, seen = rng.random((50_000, 2)), []
    kdstore.build(iter([data]), path, memory="1MB", progress=seen.append)
    assert list(dict.fromkeys(p.phase for p in seen)) == [
        "reading",
        "partitioning",
        "building",
        "writing",
    ]
    assert (seen[0].total, seen[0].seconds_left) == (None, None)
    assert (seen[-1].done, seen[-1].seconds_left, seen[-1].rate > 0) == (50_000, 0, True)
    assert capsys.readouterr().err == ""
    kdstore.build(data, path, progress=True)
    assert "points/s, 0 s left" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "size"),
    [("512MB", 512e6), ("1.5 GiB", 1.5 * 2**30), ("2g", 2e9), (10**7, 1e7), (1e9, 1e9)],
)
def test_sizes_are_read_as_people_write_them(text, size):
    assert resources.parse_size(text) == size


@pytest.mark.parametrize(
    "files",
    [
        {
            "self/cgroup": "0::/a/b",
            "a/memory.max": "9000",
            "a/memory.stat": "anon 300\nfile 7000\nshmem 700\nshmem_thp 5",
            "a/b/memory.max": "max",
            "a/cpu.max": "50000 100000",
        },
        {
            "self/cgroup": "4:memory:/ecs/task/box\n1:cpu,cpuacct:/",
            "memory/memory.limit_in_bytes": "9223372036854771712",
            "memory/memory.stat": "hierarchical_memory_limit 9000\ntotal_rss 1000",
            "cpu/cpu.cfs_quota_us": "100000",
            "cpu/cpu.cfs_period_us": "100000",
        },
        {
            "self/cgroup": "4:memory:/a\n1:cpu,cpuacct:/",
            "memory/a/memory.limit_in_bytes": "9000",
            "memory/a/memory.stat": "cache 5\nshmem 9\ntotal_rss 300\ntotal_shmem 700",
            "cpu/cpu.cfs_quota_us": "100000",
            "cpu/cpu.cfs_period_us": "100000",
        },
    ],
)
def test_container_limits_are_respected(tmp_path, monkeypatch, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resources, "_PROC", str(tmp_path))
    monkeypatch.setattr(resources, "_CGROUP_ROOT", str(tmp_path))
    for name in ("_cgroup_limits", "usable_cpus"):  # or they would remember this machine's
        monkeypatch.setattr(resources, name, getattr(resources, name).__wrapped__)
    assert (resources.available_memory(), resources.usable_cpus()) == (8000, 1)


def test_a_data_segment_limit_is_respected(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda limit: (10**9, 10**9))
    assert resources.available_memory() < 10**9


def test_scattered_queries_read_little_and_warm_reads_all(rng, path):
    kdstore.build(rng.random((2_000_000, 3)), path).close()
    code = """
        def read():
            return int(open("/proc/self/io").read().split("read_bytes:")[1].split()[0])
        os.posix_fadvise(os.open(sys.argv[1], os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED)
        queries, start = np.random.default_rng(0).random((30, 3)), read()
        tree = kdstore.open(sys.argv[1])
        tree.query(queries, 10)
        print(read() - start)
        tree.warm()
        print(read() - start)
    """
    scattered, warmed = map(int, run_python(code, path).split())
    if not warmed:
        pytest.skip("this file system keeps files in memory")
    assert scattered < 30 * 128 * 1024
    assert warmed >= path.stat().st_size * 0.99


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("data", "columns"),
    [
        ("pd.DataFrame(rng.random((1_500_000, 3))).astype({0: 'f4'})", None),
        ("rng.random((1_500_000, 3))", "{'c': pd.array([None, *range(1_499_999)], 'Int64')}"),
        ("rng.random((8000, 3))", "{'c': ['x' * 5000] * 8000}"),
        ("rng.random((7000, 700))", None),
        ("rng.random((1_500_000, 3)).round(3)", None),
        ("rng.random((700_000, 2))", "{'c': rng.random(700_000)}"),
        ("rng.random((60_000, 3))", "{str(i): rng.random(60_000) for i in range(100)}"),
        ("rng.random((8000, 3))", "{'c': [rng.bytes(2500).hex() for _ in range(8000)]}"),
        ("rng.random((8000, 3))", "{'c': rng.random((8000, 600))}"),
    ],
    ids=["frame", "nullable", "long text", "wide", "packed", "floats", "table", "texts", "vectors"],
)
def test_frames_columns_and_wide_points_keep_to_the_budget(path, data, columns):
    setup = f"import narwhals, pandas as pd; data, columns = {data}, {columns}; {LOAD_THE_BUILDER}"
    build = 'kdstore.build(data, sys.argv[1], columns=columns, memory="16MB")'
    assert memory_growth(setup, build, path) < 16e6
