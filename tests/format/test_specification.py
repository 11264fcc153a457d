"""Real files, read by the reader that was written from the specification."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import reference_reader
from answers import SAMPLES, columns_as_json
from numpy.testing import assert_array_equal
from oracle import SHAPES, random_case, run_python
from reference_reader import bucket_of, crc32c, hash_of, pattern_of

import kdstore
from kdstore._native import SUPPORTED, kernels

packed_and_plain = pytest.mark.parametrize("compress", [True, False], ids=["packed", "plain"])


def assert_conforms(path, data, columns=None):
    file = reference_reader.read(path)
    file.check()
    assert_array_equal(file.data(), data)
    assert columns_as_json(file.columns()) == columns_as_json(columns or {})
    kdstore.open(path).verify()
    return file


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


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("leafsize", [1, 7, 256])
def test_packed_leaves_keep_every_bit_of_points_off_their_grid(rng, path, dtype, leafsize):
    steps = rng.integers(-2000, 2000, (1500, 3))
    data = np.column_stack([steps[:, 0] / 100, steps[:, 1] * 0.25 + 1000, steps[:, 2] * 0])
    data = data.astype(dtype)
    data[[5, 6, 7, 8], [0, 0, 1, 2]] = -0.0, np.pi, -1e30, 1e-30
    data[:50, 1] = np.nextafter(data[:50, 1], np.array(0, dtype))
    kdstore.build(data, path, leafsize=leafsize, dtype=dtype)
    file = assert_conforms(path, data)
    assert file.packed or leafsize < 256  # small leaves may save too little
    assert file.data().astype(dtype).tobytes() == data.tobytes()


@packed_and_plain
@pytest.mark.parametrize("coords", ["latlon", "lonlat", "radec"])
def test_unit_vectors_have_the_specified_bits(rng, path, coords, compress):
    eighths = np.arange(-720, 721, 45.0)
    near = np.concatenate([eighths, np.nextafter(eighths, 0), [-0.0, 1e-300, -1e-20]])
    latitudes = np.concatenate([rng.choice(near[abs(near) <= 90], len(near)), rng.random(900) * 90])
    data = np.column_stack([latitudes, [*near, *rng.uniform(-720, 720, 900)]])
    data = data if coords == "latlon" else data[:, ::-1]
    # A packed file has no vectors, but with one point in a leaf its boxes show them.
    kdstore.build(data, path, coords=coords, leafsize=1, compress=compress)
    file = assert_conforms(path, data)
    assert file.features == {"sphere", "exact-vectors", *(["packed"] if compress else [])}


@packed_and_plain
@pytest.mark.parametrize(("count", "leafsize"), [(9, 48), (700, 1), (1100, 48)])
def test_columns_of_each_kind_follow_the_specification(rng, path, count, leafsize, compress):
    pytest.importorskip("pandas")
    pytest.importorskip("pyarrow")
    from freeze import columns_of_each_kind

    given, values = columns_of_each_kind(count)
    for columns in (given, values):
        columns["many labels"] = [f"a long label, number {row % 300}" for row in range(count)]
        columns["strays"] = np.array([1e300, -np.inf, *(np.arange(count - 2) / 10)])
    data = rng.integers(0, 999, (count, 2)) / 10
    data[rng.random(count) < 0.1] = np.nan
    kdstore.build(data, path, leafsize=leafsize, columns=given, invalid="skip", compress=compress)
    assert_conforms(path, data, values)


@pytest.mark.parametrize("scale", [0, 2, 10, 30])
def test_decimals_are_stored_in_canonical_form(rng, path, scale):
    pyarrow = pytest.importorskip("pyarrow")
    values = [Decimal(x).scaleb(-scale) for x in (0, 1, -1, 10, -1200, 10**20)]
    data, column = rng.random((6, 2)), pyarrow.array(values, pyarrow.decimal128(38, scale))
    kdstore.build(data, path, columns={"amount": column})
    assert_conforms(path, data, {"amount": values})


@packed_and_plain
@pytest.mark.parametrize("folder", [False, True])
def test_wide_rows_and_updates_follow_it_too(rng, path, monkeypatch, folder, compress):
    monkeypatch.setattr("kdstore.format.schema.MAX_NARROW_ROWS", 10)
    data = rng.uniform(-90, 90, (400, 2))
    data[::9] = np.nan
    names, options = [None, "é", "", "x"] * 100, {"invalid": "skip"}
    layout = {"coords": "latlon", "leafsize": 3, "folder": folder, "compress": compress}
    kdstore.build(data[:350], path, columns={"name": names[:350]}, **layout, **options)
    gone = range(0, 350, 6)
    kdstore.update(path, append=data[350:], columns={"name": names[350:]}, delete=gone, **options)
    kdstore.update(path, set_columns={"count": np.arange(400)})
    data[gone] = np.nan
    columns = {"name": names, "count": range(400)}
    left = {x: [None if i in gone else own[i] for i in range(400)] for x, own in columns.items()}
    file = assert_conforms(path, data, left)
    assert "wide-rows" in (file.shards[0][1] if folder else file).features


def keys_of(rng, kind, count):
    """Return distinct values, as Python's own, with a type's extremes among them."""
    if kind == "text":
        return ["", *(f"é{i}" + "-" * (i % 23) for i in range(1, count))]
    if kind == "binary":
        return [bytes(i) if i < 20 else b"%d\xff" % i + rng.bytes(i % 19) for i in range(count)]
    least, most = int(np.iinfo(kind).min), int(np.iinfo(kind).max)
    drawn = rng.integers(least, most, 9 * count, kind).tolist()
    return list(dict.fromkeys([least, most, 0, *drawn]))[:count]


@packed_and_plain
@pytest.mark.parametrize("kind", sorted(reference_reader.KEY_TYPES))
@pytest.mark.parametrize("folder", [False, True], ids=["file", "folder"])
def test_keys_are_found_as_specified(rng, path, kind, folder, compress):
    keys, data = keys_of(rng, kind, 220), rng.random((230, 2))
    data[::9] = np.nan
    stored = [*keys[:180], *keys[150:200]]

    def part(rows):
        own = stored[rows] if kind in ("text", "binary") else np.array(stored[rows], kind)
        return {"columns": {"id": own}, "invalid": "skip"}

    kdstore.build(data[:180], path, key="id", folder=folder, compress=compress, **part(slice(180)))
    tree = kdstore.update(path, upsert=data[180:], delete=range(5, 20), **part(slice(180, None)))
    gone = [*range(5, 20), *range(150, 180)]
    data[gone], left = np.nan, [None if row in gone else x for row, x in enumerate(stored)]
    file = assert_conforms(path, data, {"id": left})
    rows = [left.index(key) if key in left else None for key in keys]
    assert list(map(file.find, keys)) == rows
    assert tree.find(keys).tolist() == [tree.n if row is None else row for row in rows]


@pytest.mark.parametrize("count", [0, 1, 5, 6, 20_000])
def test_a_key_table_of_any_size_follows_it_beyond_memory_too(rng, path, count):
    data, columns = rng.random((count, 1)), {"id": rng.permutation(count) * 3}
    kdstore.build(data, path, columns=columns, key="id", memory="1MB")
    assert assert_conforms(path, data, columns).find(1) is None


@pytest.mark.parametrize(
    ("value", "kind"), [(-7, "int32"), (7, "uint64"), ("station 12", "text")], ids=str
)
def test_the_examples_of_hashes(value, kind):
    hashed = hash_of(value, kind)
    cells = (
        f"`{value}` | `0x{hashed:016X}` | {bucket_of(hashed, 150)} | `0x{pattern_of(hashed):016X}`"
    )
    assert cells in (SAMPLES.parent / "keys.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("array", ["key_filter", "key_starts", "key_entries"])
def test_the_reference_reader_notices_a_wrong_key_table(array):
    file = reference_reader.read(SAMPLES / "leaf-keyed-signed.kds")
    file.content["columns"][0]["arrays"][array] = -1
    with pytest.raises(ValueError, match="key table"):
        file.check()


def test_the_example_of_a_packed_array():
    assert reference_reader.packed_array(bytes.fromhex("4200E8031C"), 3) == [1000, 1003, 1001]


@pytest.mark.parametrize("array", ["least", "greatest", "flags", "masks"])
def test_the_reference_reader_notices_a_wrong_summary(array):
    file = reference_reader.read(SAMPLES / "leaf-packed-columns.kds")
    (column,) = (x for x in file.content["columns"] if x["name"] == "kind")
    column["arrays"][array] = 1
    with pytest.raises(ValueError, match="summary"):
        file.check()


def test_checksums_are_crc32c(rng):
    assert kernels.crc32c(b"123456789") == crc32c(b"123456789") == 0xE3069283
    for size in (0, 7, 4095, 4096, 9001):
        data = rng.bytes(size)
        assert kernels.crc32c(data) == crc32c(data)


@pytest.mark.threaded
@packed_and_plain
def test_memory_and_file_and_any_worker_count_give_the_same_bytes(rng, tmp_path, path, compress):
    data = rng.integers(0, 99, (150_000, 3)) / 8
    if compress:  # a tree in memory is plain
        kdstore.build(data, tmp_path / "saved.kds", workers=3)
    else:
        kdstore.KDTree(data).save(tmp_path / "saved.kds")
    for workers in (1, 2, 5):
        kdstore.build(data, path, workers=workers, compress=compress)
        assert path.read_bytes() == (tmp_path / "saved.kds").read_bytes()


@pytest.mark.parametrize("shape", ["uniform", "lattice"])
@pytest.mark.parametrize(("m", "dtype"), [(1, "f4"), (3, "f8"), (7, "f4"), (11, "f8")])
@pytest.mark.threaded
def test_any_worker_count_builds_awkward_points_into_the_same_bytes(rng, shape, m, dtype):
    data = SHAPES[shape](rng, 150_001, m).astype(dtype)
    tree = kdstore.KDTree(data)
    tree.verify()
    assert kdstore.KDTree(data, workers=4).identity == tree.identity


@pytest.mark.parametrize(("count", "leafsize"), [(700_003, None), (700_002, 7), (700_001, 50_000)])
@pytest.mark.threaded
def test_large_nodes_that_threads_share_build_the_same_tree(rng, count, leafsize):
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
