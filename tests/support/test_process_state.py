"""kdstore works in any state that a process may be in, and leaves that state as it was."""

import numpy as np
import pytest
from oracle import run_python

pytestmark = pytest.mark.unsanitized

WRITE_LAZ = """
    import laspy
    cloud = laspy.create(point_format=3)
    cloud.x = cloud.y = cloud.z = np.arange(200_000.0)
    cloud.write(sys.argv[1])
"""


@pytest.mark.parametrize(
    "in_parent", ["kdstore.KDTree(kdstore.read(path))", "laspy.read(path); del sys.modules[FORKS]"]
)
def test_a_forked_child_reads_laz_after_its_parent(tmp_path, in_parent):
    run_python(WRITE_LAZ, tmp_path / "a.laz")
    code = f"""
        import laspy, signal
        path, FORKS = sys.argv[1], "kdstore.support.forks"  # as if imported only in the child
        {in_parent}
        if not (child := os.fork()):
            signal.alarm(20)
            print(kdstore.KDTree(kdstore.read(path)).n, flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(code, tmp_path / "a.laz") == "200000"


def test_a_forked_child_takes_a_polars_frame_after_its_parent():
    code = """
        import polars, signal
        frame = polars.DataFrame(np.zeros((100_000, 3)))
        kdstore.KDTree(frame)
        if not os.fork():
            signal.alarm(20)
            print(kdstore.KDTree(frame).n, flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(code) == "100000"


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("call", ["tree.query(points, workers=workers)", "tree.verify()", "tree.n"])
def test_a_thread_that_blocks_all_signals_survives_a_truncation(path, call, workers):
    code = f"""
        import signal, threading
        points, workers = np.random.default_rng(0).random((200_000, 3)), {workers}
        tree = kdstore.build(points, sys.argv[1])
        def serve():
            tree.query(points[0])
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            os.truncate(sys.argv[1], 0)
            try:
                {call}
            except kdstore.ReplacedError:
                print(signal.SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, []))
        threading.Thread(target=serve).start()
    """
    assert run_python(code, path) == "True"


def test_reading_files_in_threads_leaves_warnings_and_csv_as_they_were(tmp_path):
    from astropy.table import Table

    table = Table({"ra": np.zeros(9), "dec": np.zeros(9)}, units={"ra": "deg", "dec": "deg"})
    for name in ("a.fits", "a.ecsv"):
        table.write(tmp_path / name)
    (tmp_path / "a.csv").write_text(f'x,y,text\n1,2,"{"a" * 200_000}"\n')
    code = """
        import csv, warnings
        from concurrent.futures import ThreadPoolExecutor
        os.chdir(sys.argv[1])
        def read(name):
            return kdstore.KDTree(kdstore.read(name, keep=["all"])).n
        names = ["a.fits", "a.ecsv", "a.fits", "a.csv"]
        limit = csv.field_size_limit()
        print(sum(map(read, names)))  # astropy adds filters when it is imported
        warnings.filterwarnings("error", "ours")
        filters, heard, said = list(warnings.filters), 0, 0
        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(2) as pool:
            for future in [pool.submit(read, name) for name in names * 10]:
                while not future.done():
                    try:
                        said += 1
                        warnings.warn("ours")
                    except UserWarning:
                        heard += 1
                future.result()
        print(warnings.filters == filters, heard == said, csv.field_size_limit() == limit)
    """
    assert run_python(code, tmp_path).split() == ["28", "True", "True", "True"]


def test_every_write_works_with_memory_locked(tmp_path):
    code = """
        import ctypes
        if ctypes.CDLL(None).mlockall(3):  # now and in future
            sys.exit(print("refused"))
        os.chdir(sys.argv[1])
        data = np.random.default_rng(0).random((30_000, 3))
        for path in ("file", "folder"):
            options = {"columns": {"a": data[:, 0]}, "folder": path != "file", "memory": "1MB"}
            kdstore.build(data, path, **options)
            kdstore.compact(kdstore.update(path, delete=range(999))).save("saved")
            print(kdstore.open("saved").n_indexed)
    """
    if (printed := run_python(code, tmp_path)) == "refused":
        pytest.skip("this process may not lock its memory")
    assert printed.split() == ["29001"] * 2
