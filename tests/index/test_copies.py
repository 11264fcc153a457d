"""Copies of an index that are made of links, and names that an index must not have."""

import os
import subprocess

import numpy as np
import pytest
from trees import sharded

import kdstore


def bytes_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
def original(rng, tmp_path):
    data = rng.random((9000, 2))
    kdstore.build(data, tmp_path / "original", columns={"a": np.arange(9000)}, folder=True)
    return tmp_path / "original"


def as_dvc_copies(original, copy):
    """Each file is a link to one of another name, in a store."""
    copy.mkdir()
    for number, file in enumerate(list(original.iterdir())):
        (copy / file.name).symlink_to(file.rename(original / f"object{number}"))


COPYING = {
    "dvc": as_dvc_copies,
    "cp -rs": lambda *paths: subprocess.run(["cp", "-rs", *paths], check=True),
    "cp -al": lambda *paths: subprocess.run(["cp", "-al", *paths], check=True),
}
CHANGES = {
    "update": (lambda path: kdstore.update(path, delete=range(5000)), 4000),
    "compact": (lambda path: kdstore.compact(kdstore.update(path, delete=[0])), 8999),
    "build": (lambda path: kdstore.build(np.eye(2), path), 2),
    "shards": (lambda path: sharded(path, np.eye(2), np.arange(2)), 2),
}


@pytest.mark.parametrize("copying", COPYING)
@pytest.mark.parametrize("change", CHANGES)
def test_a_folder_of_links_opens_and_changes_alone(original, path, copying, change):
    identity, (make, left) = kdstore.open(original).identity, CHANGES[change]
    COPYING[copying](original, path)
    before, tree = bytes_in(original), kdstore.open(path)
    tree.verify()
    assert tree.identity == identity
    make(path)
    assert tree.latest().n_indexed == left
    tree.latest().verify()
    assert bytes_in(original) == before


def test_a_linked_file_of_a_folder_is_not_written_through(original, path):
    as_dvc_copies(original, path)
    before = bytes_in(original)
    for name in os.listdir(path):
        with pytest.raises(FileExistsError, match="published"):
            kdstore.build(np.eye(2), path / name)
    with pytest.raises(FileExistsError, match="published"):
        kdstore.update(path / kdstore.open(path).shards[0], delete=[0])
    assert bytes_in(original) == before


@pytest.mark.parametrize("target", ["", "manifest.kds"])
def test_a_link_to_a_folder_or_its_manifest_is_followed(original, path, target):
    path.symlink_to(original / target)
    kdstore.update(path, delete=[0])
    assert path.is_symlink()
    assert kdstore.open(original).n_indexed == 8999


@pytest.mark.parametrize("name", ["out.laz", "a.CSV", "a.csv.gz", "a.parquet", "a.pkl", "a.npz"])
def test_an_index_is_not_written_under_another_formats_name(tmp_path, name):
    for write in (
        kdstore.KDTree(np.eye(2)).save,
        lambda path: kdstore.build(np.eye(2), path),
        lambda path: kdstore.build(np.eye(2), path, folder=True),
        lambda path: kdstore.ShardWriter(path, 2),
    ):
        with pytest.raises(ValueError, match=r"end its name in \.kds"):
            write(tmp_path / name)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("name", ["a.laz.kds", "a.index", "a.v2", "csv"])
def test_any_other_name_will_do(tmp_path, name):
    assert kdstore.build(np.eye(2), tmp_path / name).n == 2


def test_a_lock_that_was_copied_as_a_link_is_named(original, tmp_path):
    def copy(_):
        if not (tmp_path / "copy").exists():
            COPYING["cp -rs"](original, tmp_path / "copy")

    kdstore.update(original, append=np.eye(2), columns={"a": [1, 2]}, progress=copy)
    with pytest.raises(OSError, match=r"lock is a link.*delete it"):
        kdstore.update(tmp_path / "copy", delete=[0])
