"""What is hidden, deleted or private does not travel with an index."""

import pickle

import numpy as np
import pandas as pd
import pytest
from trees import changed

import kdstore
from kdstore import KDTree

SECRET = 123.456789


def all_bytes(path):
    return b"".join(x.read_bytes() for x in (path.iterdir() if path.is_dir() else [path]))


def with_a_secret(start, point=SECRET):
    names = [f"place {i}" for i in range(99)]
    columns = {
        "kind": pd.Categorical(["open"] * 99 + ["secret kind"]),
        "code": ["x"] * 99 + ["secret code"],
        "name": [*names, "secret name"],
    }
    data = np.append(np.arange(99.0), point)[:, None]
    return start(data, columns=columns, invalid="skip")


@pytest.mark.parametrize("kept", [3, 99], ids=["copied", "flagged"])
@pytest.mark.parametrize("is_updated", [False, True])
def test_a_pickled_view_has_only_its_own_rows(kept, is_updated):
    tree = with_a_secret(KDTree)
    tree = tree.updated(delete=[1]) if is_updated else tree
    view = tree.where(np.arange(100) < kept)
    pickled = pickle.dumps(view)
    assert b"secret" not in pickled
    assert np.float64(SECRET).tobytes() not in pickled
    found = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert (found.n, found.n_indexed, found.identity) == (100, view.n_indexed, view.identity)
    assert found.take(slice(None)).to_dicts() == view.take(slice(None)).to_dicts()


def test_a_view_has_only_its_own_categories(start):
    tree = with_a_secret(start)
    view = tree.where(np.arange(100) < 99)
    assert view.columns["kind"].categories == ("open",)
    assert list(view.match([0]).to_pandas()["kind"].cat.categories) == ["open"]
    assert view.take([0]).to_arrow()["kind"].chunk(0).dictionary.to_pylist() == ["open"]
    assert b"secret" not in pickle.dumps(view.take([0, 99]))
    assert tree.columns["kind"].categories == ("open", "secret kind")


@pytest.mark.parametrize("point", [SECRET, np.nan], ids=["a point", "a row without one"])
def test_no_byte_of_a_deleted_row_is_left(start, path, tmp_path, point):
    tree = changed(with_a_secret(start, point), delete=[99])
    tree.save(tmp_path / "saved")
    assert b"secret" not in all_bytes(tmp_path / "saved") + pickle.dumps(tree)
    if tree.path:
        kdstore.compact(tree)
        assert b"secret" not in all_bytes(path)


@pytest.fixture
def months(tmp_path):
    for number, month in enumerate(("jan", "feb", "mar")):
        (tmp_path / "acme" / month).mkdir(parents=True)
        (tmp_path / "acme" / month / "data.csv").write_text(f"x,y\n{number},0\n{number},1\n")
    return {month.name: month / "data.csv" for month in (tmp_path / "acme").iterdir()}


def test_an_absolute_path_is_listed_by_its_last_part(start, path, tmp_path, months):
    tree = start(kdstore.read([months["jan"], months["feb"]]))
    tree = changed(tree, append=kdstore.read([months["mar"], months["feb"]]))
    assert [x.name for x in tree.sources] == ["data.csv", "data.csv#2", "data.csv#3", "data.csv#2"]
    tree.save(tmp_path / "saved")
    assert b"acme" not in all_bytes(tmp_path / "saved") + (all_bytes(path) if tree.path else b"")


def test_a_relative_path_and_a_source_column_stay_as_given(months, monkeypatch):
    monkeypatch.chdir(months["jan"].parent)
    tree = KDTree(kdstore.read([months["mar"], "data.csv", "../feb/data.csv"], keep=["source"]))
    assert [x.name for x in tree.sources] == ["data.csv#2", "data.csv", "../feb/data.csv"]
    assert tree.columns["source"][0] == str(months["mar"])


def test_a_build_from_a_relative_path_is_the_same_in_any_folder(months, monkeypatch):
    months["feb"].write_text(months["jan"].read_text())
    identities = set()
    for month in ("jan", "feb"):
        monkeypatch.chdir(months[month].parent)
        identities.add(KDTree(kdstore.read("data.csv")).identity)
    assert len(identities) == 1


@pytest.fixture(params=["", "--folder"], ids=["file", "folder"])
def in_february(request, command, months, path, monkeypatch):
    """January's rows were built in its folder. Gives the months whose rows are left."""
    monkeypatch.chdir(months["jan"].parent)
    command(f"build data.csv -o {path} {request.param}")
    monkeypatch.chdir(months["feb"].parent)
    return lambda: sorted(set(kdstore.open(path).take(slice(None))["x"].tolist()) - {None})


@pytest.mark.parametrize("is_relative", [False, True])
@pytest.mark.parametrize("is_gone", [False, True])
def test_removing_a_file_leaves_another_of_its_name(
    in_february, command, months, path, is_relative, is_gone
):
    command(f"add {path} {'data.csv' if is_relative else months['feb']}")
    assert "0-1 and 2-3" in command(f"remove {path} --source data.csv", 1)[1]
    if is_gone:
        months["feb"].unlink()
    command(f"remove {path} --source {months['feb']}")
    assert in_february() == [0]
    assert "no row of the index" in command(f"remove {path} --source {months['feb']}", 1)[1]


def test_a_file_is_removed_by_its_listed_name_or_its_path(
    in_february, command, months, path, monkeypatch
):
    command(f"add {path} {months['feb']} {months['mar']}")
    command(f"remove {path} --source data.csv#3")
    assert in_february() == [0, 1]
    monkeypatch.chdir(months["jan"].parent)
    assert "already has rows" in command(f"add {path} data.csv")[1]
    assert "different files" in command(f"remove {path} --source data.csv", 1)[1]
    command(f"remove {path} --source {months['jan']}")  # what was added
    assert in_february() == [0, 1]
    command(f"remove {path} --source {months['jan']}")  # and what the build had, by its points
    assert in_february() == [1]
