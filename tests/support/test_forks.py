"""A child inherits nothing that another thread was in the middle of."""

import pytest
from oracle import run_python

pytestmark = pytest.mark.unsanitized

# Holds a thread inside `owner.name`, forks, and lets it go on. The child outlives `in_parent`.
FORK = """
    import gc, signal, threading
    signal.alarm(60)
    tree = kdstore.KDTree(np.eye(3))
    def publish():
        writer = kdstore.ShardWriter(sys.argv[1], 3)
        return writer.publish(3, [writer.write_points(0, np.eye(3), range(3))]).n
    publish()
    folder = kdstore.open(sys.argv[1])
    owner, inside, forked = {owner}, threading.Event(), threading.Event()
    def held(*arguments, real=owner.{name}):
        owner.{name} = real
        inside.set()
        forked.wait()
        return real(*arguments)
    owner.{name} = held
    thread = threading.Thread(target=lambda: {in_thread})
    thread.start()
    inside.wait()
    go, say_go = os.pipe()
    if not (child := os.fork()):
        signal.alarm(60)
        os.read(go, 1)
        print({in_child}, flush=True)
        os._exit(0)
    forked.set()
    thread.join()
    print({in_parent}, flush=True)
    os.write(say_go, b"!")
    os.wait()
"""


@pytest.mark.parametrize(
    ("owner", "name", "in_thread", "afterwards", "expected"),
    [
        ("kdstore.changes.folder", "require_members", "publish()", "publish()", "3"),
        (
            "kdstore.index.members",
            "Segment",
            "folder.query(np.eye(3))",
            "folder.query([0, 0, 1])[1]",
            "2",
        ),
        (
            "kdstore.index.snapshot.resources",
            "require_memory",
            "tree.data",
            "tree.data.shape[0]",
            "3",
        ),
    ],
    ids=["a folder's lock", "a shard being opened", "an attribute being assembled"],
)
def test_both_processes_go_on(tmp_path, owner, name, in_thread, afterwards, expected):
    code = FORK.format(**locals(), in_child=afterwards, in_parent=afterwards)
    assert run_python(code, tmp_path).split() == [expected] * 2


def test_the_collector_is_on_whenever_another_thread_could_fork():
    code = """
        import gc, threading
        tree, seen = kdstore.KDTree(np.zeros((1500, 1))), set()
        work = lambda: (tree.query_ball_tree(tree, 1), tree.query_pairs(1))
        thread = threading.Thread(target=work)
        thread.start()
        while thread.is_alive():
            seen.add(gc.isenabled())
            thread.join(0.0005)
        print(seen)
    """
    assert run_python(code) == "{True}"


def test_a_child_that_exits_leaves_its_parents_files(tmp_path):
    code = """
        writer = kdstore.ShardWriter(sys.argv[1], 3)
        name = writer.write_points(0, np.eye(3), range(3))
        if not os.fork():
            sys.exit()
        os.wait()
        kdstore.ShardWriter(sys.argv[1], 3)
        print(writer.publish(3, [name]).n)
    """
    assert run_python(code, tmp_path) == "3"


def test_a_child_does_not_keep_the_lock_of_a_parent_that_dies(tmp_path):
    code = """
        import signal
        from kdstore.changes.folder import folder_lock
        with folder_lock(sys.argv[1]):
            if os.fork():
                os._exit(0)
            signal.alarm(60)
            print(kdstore.ShardWriter(sys.argv[1], 3).publish(5, []).n)
    """
    assert run_python(code, tmp_path) == "5"


@pytest.mark.parametrize("first_use", ["kdstore.KDTree([[1]])", "kdstore.ShardWriter"])
def test_a_fork_during_the_first_build_finds_no_module_half_imported(first_use):
    code = f"""
        import logging, signal, threading, time
        signal.alarm(60)
        importing = threading.Event()
        class Slow:
            def find_spec(self, name, *_):
                if name == "kdstore.building.workspace":
                    importing.set()
                    time.sleep(0.2)
        sys.meta_path.insert(0, Slow())
        threading.Thread(target=lambda: {first_use}).start()
        importing.wait()
        if not os.fork():
            signal.alarm(20)
            print(kdstore.KDTree(np.eye(3)).n, flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(code) == "3"
