"""Files written by earlier releases still open, whole."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference_reader import IndexFile

import kdstore
from kdstore.schema import FEATURES

SAMPLES = sorted((Path(__file__).parents[1] / "formats" / "samples").glob("*.kds"))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.stem)
def test_a_frozen_file_gives_its_recorded_answers(sample):
    expected = json.loads(sample.with_suffix(".json").read_text())
    tree = kdstore.open(sample)
    tree.verify()
    distances, rows = tree.query(expected["queries"], 3)
    assert rows[:, : tree.n].tolist() == expected["rows"]
    assert_allclose(distances[:, : tree.n], expected["distances"], rtol=1e-12)
    assert {name: list(column) for name, column in tree.columns.items()} == expected["columns"]
    assert tree.metadata == expected["metadata"]
    if sample.is_file():
        data = np.reshape([point or [np.nan] * 2 for point in expected["data"]], (-1, 2))
        assert_array_equal(tree.data, data)
        assert_array_equal(IndexFile(sample).data(), data)


def test_every_feature_has_a_frozen_file():
    required = [IndexFile(sample).header["requires"] for sample in SAMPLES if sample.is_file()]
    assert set().union(*required) == set(FEATURES)
