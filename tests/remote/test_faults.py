"""Whatever the server does, an answer is right or an error."""

import gzip
import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from answers import SAMPLES
from oracle import assert_same
from servers import free_port
from trees import sharded, strips

import kdstore
from kdstore import FormatError, ReplacedError

X = [[0.3, 0.7], [0.9, 0.1]]


@pytest.mark.parametrize("size", [1000, 60_000, 90_000])
def test_a_replaced_file_is_never_mixed_in(rng, site, local, cold, size):
    tree = cold("a.kds")
    expected = tree.query(X[0], 3)
    newer = kdstore.build(rng.random((size, 2)), site / "a.kds", columns={"v": np.arange(size)})
    with pytest.raises(ReplacedError, match=r"a\.kds' has been replaced"):
        tree.query(X[1], 3)
    assert_same(tree.query(X[0], 3), expected)
    assert tree.is_stale()
    assert_same(tree.latest().query(X, 3), newer.query(X, 3))
    local.save(site / "a.kds")
    assert_same(tree.query(X, 3), local.query(X, 3))


def test_a_file_of_version_1_is_told_from_another_by_its_digest(site, cold, stingy, monkeypatch):
    monkeypatch.setattr("kdstore.index.remote.FIRST_BYTES", 100)
    content = bytearray((SAMPLES / "v1-plain.kds").read_bytes())
    (site / "a.kds").write_bytes(content)
    tree = cold("a.kds")
    head = tree._live().file.header
    content[head.body_offset] ^= 1
    block = content[head.body_offset : head.table_offset][:4096]
    checksum = kdstore._native.kernels.crc32c(bytes(block)).to_bytes(4, "little")
    content[head.table_offset : head.table_offset + 4] = checksum
    (site / "a.kds").write_bytes(content)
    with pytest.raises(FormatError, match="do not match its digest"):
        tree.query([1, 2])


def test_files_that_are_gone(rng, site, local, cold):
    kdstore.build(local, site / "folder", folder=True)
    file, folder = cold("a.kds"), cold("folder")
    (site / "a.kds").unlink()
    kdstore.build(rng.random((9, 2)), site / "folder")
    for tree in (file, folder):
        with pytest.raises(ReplacedError, match=r"tree\.latest\(\)"):
            tree.query(X)
        assert tree.is_stale()
    assert folder.latest().n == 9
    for name in ("a.kds", "absent", "absent/"):
        with pytest.raises(FileNotFoundError, match="status 404"):
            cold(name)


def test_damaged_bytes_are_refused_and_not_kept(server, local, cold):
    tree = cold("a.kds")
    server.mischief = lambda h, x: x.start and h.answer(x, lambda data: data[::-1])
    with pytest.raises(FormatError, match=r"is damaged: the block at byte .* its checksum"):
        tree.query(X)
    server.mischief = lambda *_: False
    assert_same(tree.query(X), local.query(X))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda _: b"", "it is empty"),
        (lambda _: b"x,y\n1,2\n", "signature"),
        (lambda whole: whole[:70], "within its header"),
        (lambda whole: whole[:-1], "but its header says"),
    ],
)
def test_what_is_not_a_whole_index_is_refused_at_once(site, local, cold, content, cause):
    (site / "b.kds").write_bytes(content(Path(local.path).read_bytes()))
    with pytest.raises(FormatError, match=cause):
        cold("b.kds")


def test_a_manifest_can_name_nothing_outside_its_folder(site, server, local, cold, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("kdstore.format.manifest.MEMBER_NAME", re.compile(".*"))
        patch.setattr("kdstore.changes.member_stores.member_name", lambda *_: "../outside.kds")
        kdstore.build(np.eye(2), site / "a", folder=True)
        kdstore.update(site / "a", append=local.data)
    assert b"../outside.kds" in (site / "a/manifest.kds").read_bytes()
    with pytest.raises(FormatError, match="not a valid member"):
        cold("a")
    assert {x.path for x in server.taken()} == {"/a/manifest.kds"}


PASSING = {
    "429": lambda h, _: h.reply(429, Retry_After=0),
    "503": lambda h, _: h.reply(503, b"<html>", Retry_After="soon", Content_Type="text/html"),
    "500": lambda h, _: h.reply(500),
    "connection broke": lambda h, _: h.hang_up(),
    "length was not|connection broke": lambda h, x: (
        h.answer(x, lambda data: data[:-1]) and h.hang_up()
    ),
    "in time": lambda h, _: threading.Event().wait(0.5) or h.hang_up(),
}


@pytest.mark.parametrize("cause", PASSING)
def test_a_passing_fault_is_retried_a_few_times(server, local, cause):
    options, numbers = {"timeout": 0.2 if cause == "in time" else 20}, itertools.count()
    server.mischief = lambda *x: next(numbers) in (0, 1, 4) and PASSING[cause](*x)
    tree = kdstore.open(f"{server.url}/a.kds", storage_options=options)
    assert_same(tree.query(X[0]), local.query(X[0]))
    server.mischief = PASSING[cause]
    server.taken()
    with pytest.raises(OSError, match=f"({cause}).*, after 5 attempt"):
        tree.latest()
    assert len(server.taken()) == 5
    with pytest.raises(OSError, match=cause):
        tree.query(X[1])
    server.mischief = lambda *_: False
    assert_same(tree.query(X), local.query(X))


def test_a_server_that_allows_one_request_at_a_time_is_waited_for(rng, server, local, stingy):
    tree, lock = kdstore.open(f"{server.url}/a.kds"), threading.Lock()

    def one_at_a_time(handler, request):
        if not lock.acquire(blocking=False):
            return handler.reply(503)
        threading.Event().wait(0.005)
        return lock.release() or handler.answer(request)

    server.mischief, x = one_at_a_time, rng.random((30, 2))
    assert tree.match(x).to_dicts() == local.match(x).to_dicts()


def test_a_server_may_shorten_ranges(server, local, cold):
    server.mischief = lambda h, x: h.answer(x._replace(stop=min(x.stop, x.start + 50_000)))
    cold("a.kds").verify()
    assert len(server.taken()) > local.nbytes / 50_000


@pytest.mark.parametrize("status", [400, 403, 405, 500])
def test_any_refusal_of_a_wrong_guess_is_passed_over(site, server, local, cold, status):
    shutil.copy(local.path, site / "a")
    server.mischief = lambda h, x: "manifest" in x.path and h.reply(status)
    assert cold("a").identity == local.identity
    with pytest.raises(OSError, match=f"manifest.kds, .*status {status}.*; as a file, .*404"):
        cold("absent")


def test_a_redirect_is_remembered_until_its_target_fails(server, local, cold):
    signature = "one"

    def signing(handler, request):
        if not request.query:
            return handler.reply(302, Location=f"{request.path}?{signature}")
        return request.query != signature and handler.reply(403)

    server.mischief = signing
    tree = cold("a.kds")
    assert_same(tree.query(X[0]), local.query(X[0]))
    assert [x.query for x in server.taken()].count("") == 1
    signature = "two"
    assert_same(tree.query(X), local.query(X))


@pytest.mark.parametrize("size", [100, 10**7])
def test_a_redirect_to_a_login_page_is_named_and_forgotten(site, server, local, cold, size):
    (site / "login").write_bytes(b"<html>".ljust(size))
    tree = cold("a.kds")

    def serve_login(handler, request):
        return "login" in request.path and handler.answer(request, Content_Type="text/html")

    server.mischief = lambda h, x: serve_login(h, x) or h.reply(302, Location="/login")
    with pytest.raises(OSError, match="login page"):
        tree.query(X)
    server.mischief = serve_login  # which the failed query's last requests may still reach
    assert_same(tree.query(X), local.query(X))


def test_verify_asks_the_url_itself_and_not_where_it_led(server, local, cold):
    server.mischief = lambda h, x: "moved" in x.path and h.reply(302, Location="/a.kds")
    tree, server.mischief = cold("moved.kds"), lambda *_: False
    with pytest.raises(ReplacedError, match="no longer there"):
        tree.verify()


def test_an_outage_is_not_taken_for_a_refusal(server, cold):
    server.mischief = lambda h, x: h.reply(403 if "manifest" in x.path else 500)
    with pytest.raises(OSError, match="status 500") as caught:
        cold("a.kds")
    assert type(caught.value) is OSError


@pytest.mark.parametrize("place", [60, 4000, 500_000, -1])
def test_verify_reads_the_servers_file_and_not_the_cache(site, local, cold, place):
    (tree := cold("a.kds")).verify()
    content = bytearray((site / "a.kds").read_bytes())
    content[place] ^= 1
    (site / "new").write_bytes(content)
    (site / "new").rename(site / "a.kds")
    with pytest.raises(FormatError, match="is damaged"):
        tree.verify()
    assert_same(tree.query(X), local.query(X))


def test_no_server():
    with pytest.raises(OSError, match=r"no connection was made \(Connection refused\), after 2"):
        kdstore.open(f"http://127.0.0.1:{free_port()}/a.kds", storage_options={"attempts": 2})


# Those that claim a terabyte would stall a client that read their bodies.
LASTING = {
    "ignores ranges": lambda h, _: h.reply(200, Content_Length=1 << 40),
    "compresses its reply": lambda h, x: h.answer(x, gzip.compress, Content_Encoding="gzip"),
    "login page": lambda h, _: h.reply(200, Content_Length=1 << 40, Content_Type="text/html"),
    "such as a login": lambda h, x: h.reply(206, b" <html>", Content_Range="bytes 0-6/7"),
    "another range": lambda h, x: h.answer(x._replace(start=x.start + 1)),
    "range than": lambda h, x: h.answer(x, Content_Range="bytes 0-1099511627775/*"),
    "status 403": lambda h, _: h.reply(403, Content_Length=1 << 40),
    "without end": lambda h, _: h.reply(302, Location="/again"),
    "not an HTTP URL": lambda h, _: h.reply(302, Location="file:///a.kds"),
}


@pytest.mark.parametrize("cause", LASTING)
@pytest.mark.parametrize("name", ["a.kds", "a"])
def test_an_unfit_server_is_named_as_such(server, local, cold, cause, name):
    shutil.copy(local.path, local.path.removesuffix(".kds"))
    server.mischief = LASTING[cause]
    with pytest.raises(OSError, match=cause):
        cold(name)


def test_a_whole_small_file_may_come_with_status_200(site, server, cold):
    tree = kdstore.build(np.eye(2), site / "a.kds")
    server.mischief = lambda h, _: h.reply(200, Path(tree.path).read_bytes())
    assert_same(cold("a.kds").query(X), tree.query(X))


STALLED_PROGRAM = """
import signal, sys, kdstore
signal.signal(signal.SIGINT, signal.default_int_handler)
tree = kdstore.open(sys.argv[1], storage_options={"timeout": 600})
tree.query([0, 0.5], k=500)
tree.query([[0, 0.5]] * 200 + [[1, 0.5]] * 55, k=500, workers=2)  # each thread opens the last shard
"""


@pytest.mark.parametrize(
    "stalls",
    [lambda x: "manifest" in x.path, lambda x: x.start, lambda x: x.path.endswith("19.kds")],
    ids=["manifest", "blocks", "member"],
)
def test_ctrl_c_ends_a_stalled_program(rng, site, server, stalls):
    data, stalled, ended = rng.random((200_000, 2)), threading.Semaphore(0), threading.Event()
    sharded(site / "a", data, strips(data, 20))
    server.mischief = lambda _, x: stalls(x) and (stalled.release() or ended.wait())
    program = [sys.executable, "-P", "-c", STALLED_PROGRAM, f"{server.url}/a"]
    with subprocess.Popen(program, stderr=subprocess.PIPE) as child:
        try:
            assert stalled.acquire(timeout=60)
            stalled.acquire(timeout=0.3)
            os.kill(child.pid, signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=60)[1]
        finally:
            ended.set(), child.kill()


def test_writes_refuse_a_url(server, local, cold, command):
    tree, url = cold("a.kds"), f"{server.url}/a.kds"
    server.taken()
    for write in (kdstore.update, kdstore.compact):
        for target in (tree, url):
            with pytest.raises(ValueError, match="is a URL"):
                write(target)
    for line in (
        "add {} a.csv",
        "remove {} --rows 1",
        "compact {}",
        "cluster {} --radius 1 --store c",
    ):
        assert "is a URL" in command(line.format(url), 1)[1]
    assert not server.taken()


@pytest.mark.parametrize(
    ("url", "options", "cause"),
    [
        (Path("http://127.0.0.1:1/a"), None, "one slash"),
        ("simplecache::http://127.0.0.1:1/a", None, "chain"),
        ("http:///a.kds", None, "not a valid URL"),
        ("http://127.0.0.1:1/a", {"anon": True}, "'anon', but HTTP takes only headers"),
        ("http://127.0.0.1:1/a", {"attempts": 0}, "attempts must be"),
        ("http://127.0.0.1:1/a", {"headers": {"A": "b\r\nC: d"}}, "one line"),
        ("https://127.0.0.1:1/a", {"cafile": "absent"}, "the cafile 'absent' cannot be read"),
        ("http://127.0.0.1:1/a", "anon", "must be a mapping"),
    ],
)
def test_bad_arguments(url, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        kdstore.open(url, storage_options=options)
