"""A change that was worked out from one version never harms what another writer has done since."""

import pickle
import shutil

import numpy as np
import pytest

import kdstore
from kdstore import ConflictError, ReplacedError

pytestmark = pytest.mark.parametrize("folder", [False, True], ids=["file", "folder"])


def built(path, folder):
    columns = {"name": ["a", "b", "c"]}
    return kdstore.build([[0], [1], [np.nan]], path, columns=columns, invalid="skip", folder=folder)


def move(tree, row, name):
    return kdstore.update(tree, delete=[row], append=[[9]], columns={"name": [name]})


@pytest.mark.parametrize("carry", [lambda tree: tree, pickle.dumps])
def test_only_the_trees_own_rows_can_be_deleted(path, folder, carry):
    tree = built(path, folder)
    rows, carried = tree.query([0], k=3)[1], carry(tree)
    other = kdstore.update(path, append=[[5]], columns={"name": ["theirs"]})
    with pytest.raises(ValueError, match="missing neighbour"):
        kdstore.update(tree if carried is tree else pickle.loads(carried), delete=rows)
    assert other.latest() is other
    assert kdstore.update(path, delete=[3]).n_indexed == 2


@pytest.mark.parametrize("row", [0, 2], ids=["a point", "a row without one"])
@pytest.mark.parametrize("is_pickled", [False, True])
@pytest.mark.parametrize("then_compact", [False, True])
def test_the_second_writer_to_move_a_row_is_told(path, folder, row, is_pickled, then_compact):
    tree = built(path, folder)
    second = pickle.loads(pickle.dumps(tree)) if is_pickled else tree
    moved = move(tree, row, "first")
    moved = kdstore.compact(moved) if then_compact else moved
    with pytest.raises(ConflictError, match=f"row {row} .*latest"):
        move(second, row, "second")
    assert moved.latest() is moved
    assert kdstore.update(second, delete=[row]).identity == moved.identity
    assert move(second, 1, "another").columns["name"][3:].tolist() == ["first", "another"]


def test_a_conflict_leaves_a_stream_unread_for_the_next_try(path, folder):
    tree, chunks = built(path, folder), iter([([[7]], {"name": ["d"]})])
    move(tree, 0, "first")
    with pytest.raises(ConflictError):
        kdstore.update(tree, delete=iter([0]), append=chunks)
    assert kdstore.update(tree.latest(), delete=[3], append=chunks).columns["name"][4] == "d"


def test_there_is_no_conflict_over_a_row_that_was_gone_or_an_empty_append(path, folder):
    tree = kdstore.update(built(path, folder), delete=[0])
    kdstore.update(path, delete=[1])
    assert move(tree, 0, "again").n == 4
    assert kdstore.update(tree, delete=[1], append=[]).n == 4
    assert move(path, 1, "by path").n == 5


def test_a_row_named_twice_is_no_conflict_with_itself(path, folder):
    tree = kdstore.build(np.arange(20_000.0)[:, None], path, folder=folder)
    kdstore.update(path, append=[[-1]])
    twice = [range(9000), range(9000)]
    assert kdstore.update(tree, delete=twice, append=[[-2]], memory="1MB").n_indexed == 11_002


@pytest.mark.parametrize(
    ("point", "name", "is_same"),
    [(7, "mine", True), (8, "mine", False), (7, "theirs", False), (7, None, False)],
)
def test_beyond_the_history_only_the_very_same_row_is_deleted(
    path, tmp_path, monkeypatch, folder, point, name, is_same
):
    monkeypatch.setattr("kdstore.format.history._RECENT_VERSIONS", 4)
    copy = shutil.copytree if folder else shutil.copy
    kdstore.update(built(path, folder), delete=[0])
    copy(path, tmp_path / "backup")
    before = kdstore.update(path, append=[[7]], columns={"name": ["mine"]})
    unopened = pickle.loads(pickle.dumps(before))
    path.rename(tmp_path / "lost")
    (tmp_path / "backup").rename(path)
    for _ in range(7):
        latest = kdstore.update(path, append=[[point]], columns={"name": [name]})
    for tree in [unopened] if is_same else [unopened, before]:
        with pytest.raises(ReplacedError, match="restored"):
            kdstore.update(tree, delete=[3])
    assert latest.latest() is latest
    assert kdstore.update(before, delete=[1, 2, 3][: 2 + is_same]).n_indexed == 7 - is_same
