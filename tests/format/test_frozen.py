"""Files, folders and pickles written by earlier releases still open, whole."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import reference_reader
from numpy.testing import assert_allclose, assert_array_equal

import kdstore
from kdstore.format.kinds import MANIFEST_FEATURES, MEMBER_FEATURES

FOLDER = Path(__file__).parents[2] / "formats" / "samples"
SAMPLES = sorted(FOLDER.glob("*.kds"))

needs_numpy_2 = pytest.mark.skipif(np.__version__ < "2", reason="the pickles hold numpy 2's arrays")


def recorded(sample):
    return json.loads((FOLDER / f"{sample.name.split('.')[0]}.json").read_text())


def recorded_data(sample):
    return np.reshape([point or [np.nan] * 2 for point in recorded(sample)["data"]], (-1, 2))


def listed(columns):
    is_time = np.datetime64 | np.timedelta64
    return {
        name: [str(x) if isinstance(x, is_time) else x for x in columns[name]] for name in columns
    }


def assert_as_recorded(tree, sample):
    expected = recorded(sample)
    tree.verify()
    distances, rows = tree.query(expected["queries"], 3)
    assert rows[:, : tree.n].tolist() == expected["rows"]
    assert_allclose(distances[:, : tree.n], expected["distances"], rtol=1e-12)
    assert listed(tree.columns) == expected["columns"]
    assert tree.metadata == expected["metadata"]
    assert_array_equal(tree.data, recorded_data(sample))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.stem)
def test_a_frozen_file_gives_its_recorded_answers(sample):
    assert_as_recorded(kdstore.open(sample), sample)
    plain = reference_reader.read(sample)
    assert_array_equal(plain.data(), recorded_data(sample))
    assert listed(plain.columns()) == recorded(sample)["columns"]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.stem)
def test_a_copy_of_a_frozen_file_can_be_updated(sample, path):
    (shutil.copytree if sample.is_dir() else shutil.copy)(sample, path)
    data, columns = recorded_data(sample), recorded(sample)["columns"]
    nothing = {name: [None] for name in columns}
    tree = kdstore.update(path, append=[[1, 2]], columns=nothing, delete=range(len(data))[1:2])
    data[1:2] = np.nan
    expected = {name: [x[0], None, *x[2:], None] for name, x in columns.items()}
    for each in (tree, kdstore.open(path), kdstore.compact(path)):
        each.verify()
        assert_array_equal(each.data, [*data, [1, 2]])
        assert listed(each.columns) == expected
    # Version 1 is all that kdstore 0.1 reads.
    assert (path / "manifest.kds" if sample.is_dir() else path).read_bytes()[8] == 2


@pytest.mark.parametrize("name", ["v2-updated-file.kds", "v2-updated-folder.kds"])
def test_history_is_kept(name):
    tree = kdstore.open(FOLDER / name)
    assert (tree.n_deleted, tree.sources) == (6, [("first.csv", range(17), 11)])
    assert reference_reader.read(FOLDER / name).sources() == [(b"first.csv", 0, 17, 11, 11)]


@needs_numpy_2
@pytest.mark.parametrize("sample", sorted(FOLDER.glob("*.protocol-*")), ids=lambda x: x.stem)
def test_a_frozen_pickle_gives_its_recorded_answers_and_can_be_kept_again(sample, path):
    tree = pickle.loads(sample.read_bytes())
    tree.save(path)
    for each in (tree, pickle.loads(pickle.dumps(tree)), kdstore.open(path)):
        assert_as_recorded(each, sample)


@needs_numpy_2
@pytest.mark.parametrize("sample", sorted(FOLDER.glob("*.sklearn.*")), ids=lambda x: x.stem)
def test_a_frozen_transformer_gives_its_recorded_graph(sample):
    pytest.importorskip("sklearn")
    expected = recorded(sample)
    graph = pickle.loads(sample.read_bytes()).transform(expected["queries"])
    assert graph.indices.reshape(-1, 3).tolist() == expected["rows"]
    assert_allclose(graph.data.reshape(-1, 3), expected["distances"], rtol=1e-12)


def test_labels_are_kept():
    tree = kdstore.open(FOLDER / "v2-labels.kds")
    assert (tree.axes, tree.unit, tree.columns["depth"].unit) == (("east", "north"), "m", "m")
    assert tree.crs.endswith('ID["EPSG",32632]]')


def test_types_are_kept():
    seen, _, _, grade = kdstore.open(FOLDER / "v2-types.kds").columns.values()
    assert (seen.zone, grade.categories) == ("CET", ("low", "middle", "high"))
    assert (grade > "middle").sum() == 10


def test_every_feature_has_a_frozen_file():
    files = (x for x in FOLDER.rglob("*.kds") if x.is_file())
    required = set().union(*(reference_reader.Envelope(file).features for file in files))
    assert required == {*MEMBER_FEATURES, *MANIFEST_FEATURES}
