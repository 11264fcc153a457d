"""Under a limit of the system's, work fits or fails cleanly."""

import pytest
from oracle import run_python

pytestmark = pytest.mark.unsanitized

# Each trial is a child, since a limit cannot be raised again.
TRIALS = """
    import resource
    data, path = np.random.default_rng(0).random((500_000, 3)), sys.argv[1]
    tree = kdstore.build(data[:50_000], path, workers=1)
    for spare in {spares}:
        if not (child := os.fork()):
            used = 1024 * int(open("/proc/self/status").read().split("{usage}:")[1].split()[0])
            resource.setrlimit(resource.{limit}, (used + int(spare * 1e6),) * 2)
            try:
                {call}
            except MemoryError:
                os._exit(12)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.parametrize(("limit", "usage"), [("RLIMIT_AS", "VmSize"), ("RLIMIT_DATA", "VmData")])
@pytest.mark.parametrize(
    "call",
    [
        "kdstore.build(data, path, workers=8).verify()",
        "kdstore.KDTree(data, workers=8)",
        "tree.query(data[:50_000], 20, workers=8)",
    ],
)
def test_eight_workers_near_a_limit_fit_or_raise_memory_error(path, limit, usage, call):
    spares = [1, 4, 8.5, 17, 25.3, 34, 60, 76, 140, 280]
    outcomes = run_python(TRIALS.format(**locals()), path).split()
    assert set(outcomes) <= {"0", "12"}
    assert outcomes[-4:] == ["0"] * 4


def test_a_build_needs_room_for_only_one_map_of_its_file(path):
    call = "kdstore.build(np.broadcast_to(data[0], (2_000_000, 3)), path, memory='8MB', workers=8)"
    code = TRIALS.format(spares=[90], limit="RLIMIT_AS", usage="VmSize", call=call)
    assert (run_python(code, path), path.stat().st_size // 10**7) == ("0", 6)


def test_a_build_of_many_passes_fits_the_descriptors_that_are_left(path):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        others = [open(os.devnull) for _ in range(220)]
        data = np.random.default_rng(0).random((2_000_000, 1), "f4")
        tree = kdstore.build(data, sys.argv[1], memory="2MB")
        tree.verify()
        print(np.array_equal(tree.data, data))
    """
    assert run_python(code, path) == "True"


def test_five_thousand_trees_stay_open_with_few_descriptors(path):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        kdstore.build(np.eye(3), sys.argv[1])
        trees = [kdstore.open(sys.argv[1]) for _ in range(5000)]
        print({int(tree.query([0, 0, 1])[1]) for tree in trees})
    """
    assert run_python(code, path) == "{2}"


# Under a limit on processor time, a call that ran on would be killed.
AT_ONCE = """
    import itertools, resource
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    def many(count, dtype=float):
        return np.broadcast_to(np.zeros(2, dtype), (count, 2))
    os.chdir(sys.argv[1])
    small = {{"data": np.eye(2), "columns": {{"a": [1, 2]}}}}
    tree, file = kdstore.KDTree(**small), kdstore.build(np.eye(2), "file")
    folder = kdstore.build(np.eye(2), "folder", folder=True)
    try:
        {call}
    except (IndexError, MemoryError, OSError, ValueError) as error:
        print(error)
    assert sorted(os.listdir()) == ["file", "folder"] and folder.latest() is folder
"""


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("kdstore.KDTree(many(2**48 + 1))", "at most 281,474,976,710,656"),
        ("kdstore.KDTree(iter([many(1), many(2**48)]), invalid='skip')", "at most 281,474"),
        ("kdstore.build(many(2**48 + 1), 'new', folder=True)", "at most 281,474"),
        ("kdstore.build(many(2**48 + 1), 'new')", "at most 281,474"),
        ("kdstore.KDTree(many(2**40))", "GB is available"),
        ("kdstore.KDTree(many(2**40, 'f4'), boxsize=1)", "GB is available"),
        ("kdstore.KDTree({'x': range(2**40)})", "GB is available"),
        ("kdstore.build(many(2**44), 'new', folder=True)", "bytes of disk are needed"),
        ("kdstore.update(folder, append=many(2**44))", "bytes of disk are needed"),
        ("kdstore.update(file, append=many(2**44))", "bytes of disk are needed"),
        ("file.updated(many(2**40))", "GB is available"),
        ("kdstore.ShardWriter('folder', 2).write_points(0, many(2**40), range(2**40))", "GB is"),
        ("kdstore.ShardWriter('folder', 2).write_columns(0, {'a': range(2**46)})", "of disk"),
        ("kdstore.KDTree(np.eye(2), metadata={'a': np.zeros(30_000_000)})", "limit is 262,144"),
        ("kdstore.KDTree(np.eye(2), metadata={'a': [[[0] * 999] * 999] * 999})", "limit is 262"),
        ("kdstore.KDTree(np.eye(2), axes=range(10**10))", "the limit is"),
        ("tree.take(range(10**10))", "outside an index of 2 rows"),
        ("tree.columns['a'][range(10**10)]", "outside an index of 2 rows"),
        ("tree.take(many(2**40, int))", "GB is available"),
        ("tree.columns['a'].isin(range(10**9))", "at most 100,000,000"),
        ("tree.columns['a'].isin(many(2**40))", "at most 100,000,000"),
        ("tree.where(range(10**10))", "one flag for each"),
        ("tree.query([0, 0], range(1, 10**12))", "GB is available"),
        ("tree.query(many(2**40))", "GB is available"),
        ("tree.count_radius(many(2**40), 1)", "GB is available"),
        ("tree.query_radius(many(2**40), 1)", "GB is available"),
        ("tree.count_box(many(2**40), many(2**40))", "GB is available"),
        ("tree.iter_radius(many(2**40), 1)", "GB is available"),
        ("tree.match(many(2**40))", "GB is available"),
        ("next(tree.iter_match(many(2**40)))", "GB is available"),
    ],
)
def test_what_is_past_a_limit_is_refused_at_once(tmp_path, call, message):
    assert message in run_python(AT_ONCE.format(call=call), tmp_path)
