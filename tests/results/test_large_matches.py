"""Matches that are large enough for threads to share."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kdstore


@pytest.mark.threaded
@pytest.mark.parametrize(("dense_slots", "appended"), [(16, 0), (16, 5000), (0, 5000)])
def test_threads_share_the_reading_of_a_large_match(rng, path, monkeypatch, dense_slots, appended):
    monkeypatch.setattr("kdstore.index.by_row._DENSE_SLOTS", dense_slots)
    n = 100_000
    data, numbers = rng.random((n, 2)).round(4), rng.integers(10 ** rng.integers(1, 18, n))
    texts = np.where(numbers % 7, numbers.astype(str).astype(object), None)
    table = {"x": data[:, 0], "y": data[:, 1], "a": numbers, "b": texts}
    first, later = (
        {x: y[rows] for x, y in table.items()} for rows in np.s_[: n - appended, n - appended :]
    )
    tree = kdstore.build(first, path, columns=["a", "b"]).updated(later)
    queries = {"x": rng.random(35_000), "y": rng.random(35_000), "c": texts[:35_000]}
    lines = tree.match(queries, k=2, workers=3)
    rows = tree.query(np.c_[queries["x"], queries["y"]], 2)[1].ravel()
    assert_array_equal(np.c_[lines["x"], lines["y"]], data[rows])
    assert_array_equal(lines["a"], numbers[rows])
    assert lines["b"].tolist() == texts[rows].tolist()
    assert lines["c"].tolist() == texts[:35_000].repeat(2).tolist()
