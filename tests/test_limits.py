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
