"""Files, folders and pickles written by earlier releases still open, whole."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference_reader import IndexFile

import kdstore
from kdstore.format.schema import FEATURES

FOLDER = Path(__file__).parents[1] / "formats" / "samples"
SAMPLES = sorted(FOLDER.glob("*.kds"))

needs_numpy_2 = pytest.mark.skipif(np.__version__ < "2", reason="the pickles hold numpy 2's arrays")


def recorded(sample):
    return json.loads((FOLDER / f"{sample.name.split('.')[0]}.json").read_text())


def recorded_data(sample):
    return np.reshape([point or [np.nan] * 2 for point in recorded(sample)["data"]], (-1, 2))


def assert_as_recorded(tree, sample):
    expected = recorded(sample)
    tree.verify()
    distances, rows = tree.query(expected["queries"], 3)
    assert rows[:, : tree.n].tolist() == expected["rows"]
    assert_allclose(distances[:, : tree.n], expected["distances"], rtol=1e-12)
    assert {name: list(column) for name, column in tree.columns.items()} == expected["columns"]
    assert tree.metadata == expected["metadata"]
    if sample.is_file():
        assert_array_equal(tree.data, recorded_data(sample))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.stem)
def test_a_frozen_file_gives_its_recorded_answers(sample):
    assert_as_recorded(kdstore.open(sample), sample)
    if sample.is_file():
        assert_array_equal(IndexFile(sample).data(), recorded_data(sample))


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


def test_every_feature_has_a_frozen_file():
    required = [IndexFile(sample).header["requires"] for sample in SAMPLES if sample.is_file()]
    assert set().union(*required) == set(FEATURES)
