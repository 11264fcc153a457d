"""Real files, read by the reader that was written from the specification."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import SHAPES, assert_same, random_case, run_python
from reference_reader import IndexFile, crc32c

import kdstore
from kdstore._native import SUPPORTED, kernels


def assert_conforms(path, data):
    file = IndexFile(path)
    assert_array_equal(file.data(), data)
    rows, points = file.rows(), file.points()
    for level in file.tier_levels:
        for node in range(1 << level):
            span = file.span(level, node)
            for degrees in {False, file.sphere}:
                inside = data[rows[span]] if degrees else points[span]
                least = rows[span].min(initial=np.iinfo(rows.dtype).max)
                expected = inside.min(0, initial=np.inf), inside.max(0, initial=-np.inf), least
                assert_same(file.box(level, node, degrees), expected)
    for level in range(file.depth):
        for node in range(1 << level):
            axis, value = file.split(level, node)
            left, right = (points[file.span(level + 1, 2 * node + side), axis] for side in (0, 1))
            assert left.max(initial=-np.inf) <= value <= right.min(initial=np.inf)
    kdstore.open(path).verify()


@pytest.mark.parametrize("shape", SHAPES)
def test_files_follow_the_specification(rng, path, shape):
    for _ in range(4):
        data, _, options = random_case(rng, shape, most=200)
        data[rng.random(len(data)) < 0.1] = np.nan
        kdstore.build(data, path, invalid="skip", **options)
        assert_conforms(path, data)


@pytest.mark.parametrize("shape", ["lattice", "half equal", "near ties", "clusters"])
def test_medians_of_larger_nodes_are_exact_too(rng, path, shape):
    for n in (65, 300, 2047, 5000):
        data = SHAPES[shape](rng, n, 3) * 10.0 ** rng.choice([-300, 0, 299])
        kdstore.build(data, path)
        assert_conforms(path, data)


def test_spheres_wide_rows_and_columns_follow_it_too(rng, path, monkeypatch):
    monkeypatch.setattr("kdstore.format.schema.MAX_NARROW_ROWS", 10)
    data = rng.uniform(-90, 90, (100, 2))
    columns = {"name": [None, "é", ""] + ["x"] * 97, "count": [*range(99), None]}
    kdstore.build(data, path, coords="latlon", leafsize=3, columns=columns)
    assert_conforms(path, data)
    file = IndexFile(path)
    assert file.header["requires"] == ["coded-text", "sphere", "wide-rows"]
    assert file.columns() == columns


def test_checksums_are_crc32c(rng):
    assert kernels.crc32c(b"123456789") == crc32c(b"123456789") == 0xE3069283
    for size in (0, 7, 4095, 4096, 9001):
        data = rng.bytes(size)
        assert kernels.crc32c(data) == crc32c(data)


@pytest.mark.threaded
def test_memory_and_file_and_any_worker_count_give_the_same_bytes(rng, tmp_path, path):
    data = rng.integers(0, 99, (150_000, 3)) / 7
    kdstore.KDTree(data).save(tmp_path / "saved.kds")
    for workers in (1, 2, 5):
        kdstore.build(data, path, workers=workers)
        assert path.read_bytes() == (tmp_path / "saved.kds").read_bytes()


@pytest.mark.parametrize("shape", ["uniform", "lattice"])
@pytest.mark.parametrize(("m", "dtype"), [(1, "f4"), (3, "f8"), (7, "f4"), (11, "f8")])
@pytest.mark.threaded
def test_splitting_places_or_columns_gives_the_same_bytes(rng, shape, m, dtype):
    # One thread copies points into columns early; several go on splitting their places.
    data = SHAPES[shape](rng, 150_001, m).astype(dtype)
    tree = kdstore.KDTree(data)
    tree.verify()
    assert kdstore.KDTree(data, workers=4).identity == tree.identity


@pytest.mark.parametrize(("count", "leafsize"), [(700_003, None), (700_002, 7), (700_001, 50_000)])
@pytest.mark.threaded
def test_large_nodes_that_borrow_their_siblings_space_build_the_same_tree(rng, count, leafsize):
    data = rng.integers(0, 999, (count, 7)) / 7
    tree = kdstore.KDTree(data, leafsize)
    tree.verify()
    assert np.array_equal(tree.data, data)
    assert kdstore.KDTree(data, leafsize, workers=4).identity == tree.identity


def test_every_instruction_set_gives_the_same_bytes_and_answers(monkeypatch):
    outputs = set()
    for name in SUPPORTED:
        monkeypatch.setenv("KDSTORE_KERNEL", name)
        outputs.add(
            run_python((Path(__file__).parents[1] / "helpers" / "fingerprints.py").read_text())
        )
    assert len(outputs) == 1
