"""What differs on macOS, against stand-ins that reply as Apple documents."""

import ctypes
import errno
import fcntl
import os
import stat
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import kdstore
from kdstore.support import resources

F_FULLFSYNC = 51


@pytest.fixture
def syncs(monkeypatch):
    """Gives the list of calls made. Its `refusal` is the reply to each full sync."""
    log = SimpleNamespace(calls=[], refusal=0)

    def record(name, descriptor):
        log.calls.append((name, stat.S_ISDIR(os.fstat(descriptor).st_mode)))

    def control(descriptor, command):
        assert command == F_FULLFSYNC
        if log.refusal:
            raise OSError(log.refusal, os.strerror(log.refusal))
        record("full", descriptor)

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda descriptor: record("plain", descriptor))
    return log


@pytest.mark.parametrize(
    ("refusal", "used"), [(0, "full"), (errno.ENOTSUP, "plain"), (errno.ENOTTY, "plain")]
)
def test_the_drive_is_flushed_where_the_file_system_can_ask_for_it(path, syncs, refusal, used):
    syncs.refusal = refusal
    kdstore.build(np.eye(3), path)
    assert syncs.calls == [(used, False), (used, True)]


def test_a_flush_that_fails_leaves_the_old_index(path, syncs):
    kdstore.build(np.eye(3), path)
    syncs.refusal = errno.EIO
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        kdstore.build(np.eye(2), path)
    assert kdstore.open(path).n == 3


@pytest.mark.parametrize("fails", [False, True])
def test_memory_is_the_free_and_inactive_pages(monkeypatch, fails):
    ports = []

    def statistics(host, flavor, words, count):
        assert (host, flavor, count.contents.value) == (7, 4, len(words))
        words[:4] = 100, 20_000, 3, 400_000
        return 5 * fails

    mach = SimpleNamespace(
        mach_host_self=lambda: ports.append(7) or 7,
        mach_task_self=lambda: 1,
        mach_port_deallocate=lambda task, port: ports.remove(port),
        host_statistics64=statistics,
    )
    monkeypatch.setattr(ctypes, "CDLL", lambda name: mach)
    monkeypatch.setattr(sys, "platform", "darwin")
    pages = os.sysconf("SC_PHYS_PAGES") if fails else 103
    assert (resources.available_memory(), ports) == (pages * os.sysconf("SC_PAGE_SIZE"), [])


def test_a_system_without_linuxs_own_calls_can_build_and_update(rng, path, monkeypatch):
    for name in ("posix_fallocate", "getxattr", "sched_getaffinity", "O_PATH"):
        monkeypatch.delattr(os, name, raising=False)
    for module in ("system", "resources"):
        monkeypatch.setattr(f"kdstore.support.{module}.text_of", lambda path: "")
    data = rng.random((60_000, 3))
    kdstore.build(data, path, folder=True, memory="1MB")
    tree = kdstore.update(path, append=[[2, 2, 2]], delete=[0])
    assert tree.query([[3, 3, 3], data[1]])[1].tolist() == [60_000, 1]
