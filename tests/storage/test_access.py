"""A file that replaces another is open to the same people, and never to more."""

import errno
import os
import stat
import struct

import numpy as np
import pytest
from trees import sharded

import kdstore

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
OWNER, USER, GROUP, MASK, OTHERS = 0x01, 0x02, 0x04, 0x10, 0x20

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root may give files away")


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def access_of(path):
    listed = os.getxattr(path, ACCESS) if ACCESS in os.listxattr(path) else None
    return mode_of(path), os.stat(path).st_uid, os.stat(path).st_gid, listed


def with_reader(group=0):
    """The list of a private file that user 4321 may read."""
    entries = [(OWNER, 6, -1), (USER, 4, 4321), (GROUP, group, -1), (MASK, 4, -1), (OTHERS, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def set_list(path, name, value):
    try:
        os.setxattr(path, name, value)
    except OSError as error:
        pytest.skip(f"this file system has no access lists: {error}")


def refuse(*_):
    raise OSError(errno.EPERM, "injected")


@pytest.fixture(params=["build", "save", "folder", "output"])
def rewrite(request, tmp_path, command):
    """Writes the same destination again, and gives its files."""
    place = tmp_path / "place"
    place.mkdir()
    kdstore.build(np.eye(2), "source.kds")
    write = {
        "build": lambda: kdstore.build(np.eye(2), place / "index.kds"),
        "save": lambda: kdstore.open("source.kds").save(place / "index.kds"),
        "folder": lambda: sharded(place, np.eye(2), np.arange(2), {"name": ["a", "b"]}),
        "output": lambda: command("query source.kds --point 0,0 -o place/found.csv"),
    }[request.param]

    def rewrite():
        write()
        return list(place.iterdir())

    return rewrite


def test_a_new_file_respects_the_umask_and_a_replaced_one_keeps_its_mode(path):
    previous = os.umask(0o027)
    try:
        kdstore.build(np.eye(2), path)
        assert mode_of(path) == 0o640
        for mode in (0o600, 0o664):
            path.chmod(mode)
            exposed = set()
            kdstore.build(
                np.eye(2),
                path,
                progress=lambda _, exposed=exposed: exposed.update(
                    map(mode_of, path.parent.iterdir())
                ),
            )
            assert mode_of(path) == mode
            assert all(seen & ~mode == 0 for seen in exposed)
    finally:
        os.umask(previous)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_every_file_keeps_the_mode(rewrite, mode):
    for file in rewrite():
        file.chmod(mode)
    assert set(map(mode_of, rewrite())) == {mode}


def test_an_access_list_is_kept(rewrite):
    for file in rewrite():
        set_list(file, ACCESS, with_reader())
    before = access_of(file)
    assert set(map(access_of, rewrite())) == {before}


def test_the_folders_default_list_does_not_widen_a_replaced_file(rewrite):
    for file in rewrite():
        file.chmod(0o640)
    set_list(file.parent, DEFAULT, with_reader())
    before = access_of(file)
    assert set(map(access_of, rewrite())) == {before}


def test_without_its_list_a_file_is_private(rewrite, monkeypatch):
    for file in rewrite():
        set_list(file, ACCESS, with_reader())
    monkeypatch.setattr(os, "setxattr", refuse)
    assert set(map(mode_of, rewrite())) == {0o600}


@as_root
def test_the_owner_and_group_are_kept(rewrite):
    for file in rewrite():
        os.chown(file, 4321, 4322)
        file.chmod(0o640)
    assert set(map(access_of, rewrite())) == {(0o640, 4321, 4322, None)}


@as_root
@pytest.mark.parametrize(("mode", "narrowed"), [(0o640, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_another_group_gains_nothing(rewrite, monkeypatch, mode, narrowed):
    for file in rewrite():
        os.chown(file, -1, 4322)
        file.chmod(mode)
    monkeypatch.setattr(os, "fchown", refuse)
    assert set(map(mode_of, rewrite())) == {narrowed}


@as_root
def test_under_another_group_a_listed_reader_stays(rewrite, monkeypatch):
    for file in rewrite():
        os.chown(file, -1, 4322)
        set_list(file, ACCESS, with_reader(group=4))
    monkeypatch.setattr(os, "fchown", refuse)
    assert {access_of(file)[3] for file in rewrite()} == {with_reader(group=0)}


def test_members_are_private_from_the_start_and_follow_a_late_change(tmp_path):
    sharded(tmp_path, np.eye(2), np.arange(2))
    (tmp_path / "manifest.kds").chmod(0o640)
    writer = kdstore.ShardWriter(tmp_path, 2)
    name = writer.write_points(0, np.eye(2), [0, 1])
    assert mode_of(tmp_path / name) == 0o640
    (tmp_path / "manifest.kds").chmod(0o600)
    writer.publish(2, [name])
    assert set(map(mode_of, tmp_path.iterdir())) == {0o600}


def test_a_servers_access_list_is_copied(path, monkeypatch):
    # It stands in an attribute that a local disk can hold.
    monkeypatch.setattr("kdstore.storage.access._SERVER_LISTS", ["user.nfs4_acl"])
    kdstore.build(np.eye(2), path)
    set_list(path, "user.nfs4_acl", b"opaque")
    kdstore.build(np.eye(3), path)
    assert os.getxattr(path, "user.nfs4_acl") == b"opaque"
    monkeypatch.setattr(os, "setxattr", refuse)
    kdstore.build(np.eye(3), path)
    assert mode_of(path) == 0o600


def test_a_new_folder_follows_the_umask_of_whoever_made_the_writer(tmp_path):
    previous = os.umask(0o077)
    try:
        writer = kdstore.ShardWriter(tmp_path, 2)
        os.umask(0o022)
        writer.publish(2, [writer.write_points(0, np.eye(2), [0, 1])])
    finally:
        os.umask(previous)
    assert set(map(mode_of, tmp_path.iterdir())) == {0o600}
