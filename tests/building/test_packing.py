"""Packing loses nothing, keeps nothing that is gone, and saves what it should."""

from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from trees import always_packing, are_packed, assert_answers_alike

import kdstore
from kdstore import KDTree

SIZES = [0, 1, 2, 47, 48, 49, 96, 97, 127, 128, 129, 255, 256, 257, 385, 1537]
INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]

# Each is of `n` float64, which may be rounded to float32.
FLOATS = {
    "random": lambda rng, n: rng.normal(size=n),
    "quotients": lambda rng, n: rng.integers(-9000, 9000, n) / 1000,
    "products": lambda rng, n: rng.integers(-9000, 9000, n) * 0.001,
    "far from 0": lambda rng, n: rng.integers(10**5, size=n) * 0.00025 + 4_918_348,
    "offset across 0": lambda rng, n: rng.integers(10**4, size=n) * 0.01 - 50.005,
    "tiny": lambda rng, n: rng.integers(-99, 99, n) * 1e-20,
    "huge": lambda rng, n: rng.integers(-99, 99, n) * 1e30,
    "wide": lambda rng, n: rng.integers(-(2**50), 2**50, n) * 1.0,
    "zeros": lambda rng, n: rng.choice([0.0, -0.0], n),
    "constant": lambda rng, n: np.full(n, 0.1),
}


def finite_oddities(dtype):
    info = np.finfo(dtype)
    most = min(float(info.max), 1e300)  # which is the limit of a coordinate
    odd = [0, info.smallest_subnormal, info.tiny, most, np.pi, np.nextafter(dtype(1), dtype(2))]
    return np.array([*odd, *np.negative(odd)], dtype)


def oddities(dtype):
    """With infinities, and NaNs that are quiet and signalling, of both signs and with payloads."""
    whole = np.dtype(f"u{np.dtype(dtype).itemsize}").type
    quiet = 1 << np.finfo(dtype).nmant - 1
    ends = np.array([np.inf, -np.inf], dtype).view(whole)[:, None]
    others = ends | np.array([0, 1, quiet - 1, quiet, quiet + 5, 2 * quiet - 1], whole)
    return np.concatenate(
        [finite_oddities(dtype), others.view(dtype).ravel(), (ends[:, 0] - 1).view(dtype)]
    )


def sprinkled(rng, values, odd):
    values = values.copy()
    count = min(len(values), len(odd))
    values[rng.permutation(len(values))[:count]] = rng.permutation(odd)[:count]
    return values


def numbers_of(rng, n):
    columns = {"flag": rng.random(n) < 0.5, "true": np.ones(n, bool)}
    for dtype in (np.float32, np.float64):
        odd, name = oddities(dtype), dtype.__name__
        for kind, draw in FLOATS.items():
            columns[f"{name} {kind}"] = values = draw(rng, n).astype(dtype)
            columns[f"{name} {kind}, odd"] = sprinkled(rng, values, odd[rng.random(len(odd)) < 0.2])
        columns[f"{name} odd"] = rng.choice(odd, n)
        columns[f"{name} NaN"] = np.full(n, np.nan, dtype)
        columns[f"{name} bits"] = np.frombuffer(rng.bytes(n * odd.itemsize), dtype)
        columns[f"{name} vectors"] = sprinkled(rng, np.arange(3 * n, dtype=dtype), odd).reshape(
            n, 3
        )
    for dtype in INTEGERS:
        least, most = ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        columns[dtype] = rng.integers(least, most, n, dtype, endpoint=True)
        columns[f"{dtype} ends"] = rng.choice(ends, n)
        columns[f"{dtype} least"], columns[f"{dtype} most"] = np.full(n, least), np.full(n, most)
        columns[f"{dtype} steps"] = steps = most - rng.integers(9, size=n, dtype=dtype) * 7
        columns[f"{dtype} steps, odd"] = sprinkled(rng, steps, ends)
        columns[f"{dtype} thirds"] = rng.integers(3, size=n, dtype=dtype) * (most // 3) + least
    for name in list(columns)[::3]:
        if columns[name].ndim == 1:
            gaps = rng.random(n) < rng.choice([0.01, 0.5, 0.99, 1])
            columns[f"{name}, masked"] = np.ma.array(columns[name], mask=gaps)
    return columns


def assert_same_bits(found, expected, name=""):
    present = ~np.ma.getmaskarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
    assert_array_equal(~np.ma.getmaskarray(found), present, name)
    assert np.asarray(found)[present].tobytes() == np.asarray(expected)[present].tobytes(), name


def assert_columns_kept(rng, tree, columns):
    tree.verify()
    rows = rng.permutation(tree.n)[:20]
    table = tree.take(rows)
    for name, values in columns.items():
        assert_same_bits(tree.columns[name][:], values, name)
        assert_same_bits(table[name], values[rows], name)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("n", SIZES[1:])
def test_every_number_comes_back_bit_for_bit(rng, path, n, compress):
    data, columns = rng.random((n, 2)).round(2), numbers_of(rng, n)
    data[rng.random(n) < rng.choice([0, 0.1, 1])] = np.nan
    tree = kdstore.build(data, path, columns=columns, invalid="skip", compress=compress)
    assert_columns_kept(rng, tree, columns)


@pytest.mark.parametrize("folder", [False, True])
def test_numbers_keep_their_bits_through_scratch_merges_and_copies(rng, tmp_path, path, folder):
    data, columns = rng.random((3000, 2)), numbers_of(rng, 3000)
    first, later = ({x: y[rows] for x, y in columns.items()} for rows in np.s_[:2000, 2000:])
    kdstore.build(data[:2000], path, columns=first, folder=folder, memory="1MB")
    tree = kdstore.update(path, append=data[2000:], columns=later, memory="1MB")
    tree.save(tmp_path / "plain", compress=False)
    copy = kdstore.build(tree, tmp_path / "copy", memory="1MB")
    for each in (tree, kdstore.open(tmp_path / "plain"), copy):
        assert_columns_kept(rng, each, columns)


@pytest.mark.parametrize("compress", [False, True])
def test_texts_and_times_come_back(rng, path, compress):
    for n in SIZES:
        pools = {
            "few": ["", "é", "a\0b", None],
            "many": [f"{i:09}" for i in range(300)],
            "empty": [""],
            "none": [None],
            "long": ["x" * 3000, "y", None],
            "binary": [b"", b"\xff\0", None],
            "decimal": [Decimal("-1.50"), Decimal("12345678901234567890123.25"), None],
        }
        columns = {x: [own[i] for i in rng.integers(len(own), size=n)] for x, own in pools.items()}
        columns["binary"][:1] = [b"\xff"][:n]  # or bytes that are all UTF-8 would become text
        columns["distinct"] = [rng.bytes(i % 9).hex() for i in range(n)]
        times = rng.choice([-(2**63), 1 - 2**63, 2**63 - 1, 0, 10**9], n).view("M8[ns]")
        given = columns | {"time": times}
        tree = kdstore.build(rng.random((n, 2)), path, columns=given, compress=compress)
        tree.verify()
        assert {name: list(tree.columns[name]) for name in columns} == columns
        assert tree.columns["time"][:].tobytes() == times.tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", FLOATS)
def test_every_coordinate_comes_back_bit_for_bit(rng, path, kind, dtype):
    for n in SIZES:
        data, odd = FLOATS[kind](rng, 3 * n).astype(dtype), finite_oddities(dtype)
        data = sprinkled(rng, data, rng.permutation(odd)[: rng.choice([0, 1, 12])]).reshape(n, 3)
        with always_packing():
            tree = kdstore.build(data, path, leafsize=[None, 1, 5, 128][rng.integers(4)])
        tree.verify()
        assert (all(are_packed(tree)), tree.dtype) == (True, dtype)
        assert_same_bits(tree.data, data.astype(float))
        assert_same_bits(tree.take(range(n))["y"], data[:, 1].astype(float))
        assert not tree.query(data)[0].any()


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("digits", [0, 5, 20])
def test_every_place_comes_back_bit_for_bit(rng, path, digits, compress):
    for n in SIZES:
        latitudes, longitudes = rng.uniform([-90, -180], [90, 360], (n, 2)).round(digits).T
        odd = [0, -0.0, 5e-324, 90, -90, np.pi]
        data = np.c_[sprinkled(rng, latitudes, odd), sprinkled(rng, longitudes, [*odd, -180, 720])]
        tree = kdstore.build(data, path, coords="latlon", compress=compress)
        tree.verify()
        assert are_packed(tree) == [compress][:n]
        assert_same_bits(tree.data, data)
        assert not tree.query(data)[0].any()


@pytest.mark.parametrize("memory", [None, "1MB"])
@pytest.mark.parametrize("stray", [np.pi, -0.0, 1e300, np.nextafter(0.5, 1)])
def test_one_value_off_the_grid_is_kept_and_costs_little(rng, path, stray, memory):
    data = rng.random((40_000, 2)).round(3)
    before = kdstore.build(data, path, columns={"a": data[:, 0]}, memory=memory).nbytes
    data[rng.integers(40_000), 0] = stray
    tree = kdstore.build(data, path, columns={"a": data[:, 0]}, memory=memory)
    tree.verify()
    assert_same_bits(np.c_[tree.columns["a"][:], tree.data[:, 1]], data)
    assert_same_bits(tree.data, data)
    assert tree.nbytes < 1.1 * before


@pytest.mark.parametrize(
    "options",
    [{}, {"dtype": "float32"}, {"boxsize": [70, 0]}, {"coords": "lonlat"}, {"leafsize": 3}],
    ids=str,
)
def test_packed_and_plain_trees_give_the_same_answers(rng, tmp_path, options):
    data, queries = rng.uniform(0, 70, (700, 2)).round(1), rng.uniform(0, 70, (120, 2))
    data[::50], queries[::3] = np.nan, data[1:41]
    with always_packing():
        packed, plain = (
            kdstore.build(data, tmp_path / f"{x}", invalid="skip", compress=x, **options)
            for x in (True, False)
        )
    assert (are_packed(packed), are_packed(plain)) == ([True], [False])
    assert_array_equal(packed.indices, plain.indices)
    assert_answers_alike(rng, packed, plain, KDTree(queries, **options), queries)


def columns_on_disk(tree):
    """What each segment has of each column: its description, and the bytes of its section."""
    return [
        (spec._replace(section=None), segment.container.read(f"column.{number}", "u1").tobytes())
        for segment in tree._live().contents.segments()
        for number, spec in enumerate(segment.specs)
    ]


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("how", ["masked", "file", "folder", "saved", "view", "set"])
def test_a_value_that_is_gone_leaves_no_trace(rng, tmp_path, how, compress):
    """Two indexes that differ only in what is gone end up with the same bytes for their columns."""
    data, gone = rng.random((2000, 2)).round(3), rng.random(2000) < 0.05
    data[::40], whole, found = np.nan, rng.integers(50, size=2000) * 10, []
    for secret in (7, -(2**40) - 1):
        numbers = np.ma.array(np.where(gone, secret, whole), mask=gone & (how == "masked"))
        columns = {"whole": numbers, "real": numbers / 100}
        if how != "masked":
            columns["label"] = [f"label {x}" for x in numbers]
            columns["text"] = [f"{x} of {row}" for row, x in enumerate(numbers)]
        path, saved = tmp_path / f"{secret}", tmp_path / f"{secret}.kds"
        options = {"invalid": "skip", "compress": compress, "folder": how not in ("masked", "file")}
        tree = kdstore.build(data, path, columns=columns, **options)
        if how not in ("masked", "view"):
            tree = kdstore.update(tree, delete=np.flatnonzero(gone))
        if how in ("saved", "view"):
            tree.where(~gone).save(saved) if how == "view" else tree.save(saved)
            tree = kdstore.open(saved)
        tree = kdstore.update(tree, set_columns=columns) if how == "set" else kdstore.compact(tree)
        found.append(columns_on_disk(tree))
    assert found[0] == found[1] != []


@pytest.mark.parametrize(
    ("draw", "most_bits"),
    [
        (lambda rng, n: np.full(n, 2**62), 0),
        (lambda rng, n: np.full(n, np.pi), 0),
        (lambda rng, n: np.full(n, np.nan), 0),
        (lambda rng, n: ["the same"] * n, 0),
        (lambda rng, n: np.ma.masked_all(n), 0),
        (lambda rng, n: rng.random(n) < 0.5, 1.5),
        (lambda rng, n: rng.choice(["north", "south", "east", "west"], n), 3),
        (lambda rng, n: rng.integers(256, size=n) * 257 + 10**12, 9),
        (lambda rng, n: rng.integers(1024, size=n) / 100, 11),
        (lambda rng, n: rng.normal(size=n), 66),
    ],
)
def test_a_column_takes_about_the_bits_that_it_needs(rng, path, draw, most_bits):
    tree = kdstore.build(rng.random((20_000, 2)), path, columns={"a": draw(rng, 20_000)})
    ((_, section),) = columns_on_disk(tree)
    assert len(section) <= 20_000 * most_bits / 8 + 64


def test_points_are_packed_only_if_that_pays(rng, path):
    data = rng.random((30_000, 3))
    for points, is_packed in ((data, False), (data.round(3), True), (data.round(14), False)):
        plain, tree = KDTree(points), kdstore.build(points, path)
        assert (are_packed(tree), are_packed(plain)) == ([is_packed], [False])
        assert tree.nbytes < plain.nbytes / 3 if is_packed else tree.nbytes == plain.nbytes


@pytest.mark.parametrize("folder", [False, True])
@pytest.mark.parametrize("compress", [False, True])
def test_an_index_keeps_its_choice_until_it_is_given_another(rng, tmp_path, path, folder, compress):
    def assert_stored(tree, compress):
        tree.verify()
        assert set(are_packed(tree)) == {compress}
        sizes = sum(len(section) for _, section in columns_on_disk(tree))
        assert (sizes < 2 * tree.n * len(tree.columns)) == compress
        assert_array_equal(tree.columns["a"][1:], numbers[1 : tree.n])
        assert_array_equal(tree.data[1:], data[1 : tree.n])

    def grown(change):
        rows = slice(tree.n, tree.n + 500)
        return change(tree, append=data[rows], columns={"a": numbers[rows]}, delete=0)

    data, numbers = rng.random((6500, 2)).round(3), rng.integers(9, size=6500)
    options = {"columns": {"a": numbers[:5000]}, "folder": folder, "compress": compress}
    tree = kdstore.build(data[:5000], path, **options)
    for choice in (compress, not compress):
        assert_stored(tree := grown(kdstore.update), choice)
        assert_stored(tree := kdstore.update(tree, set_columns={"a": numbers[: tree.n]}), choice)
        assert_stored(grown(type(tree).updated), choice)
        for given, expected in ((None, choice), (True, True), (False, False)):
            tree.save(tmp_path / "saved.kds", compress=given)
            assert_stored(kdstore.open(tmp_path / "saved.kds"), expected)
        assert_stored(tree := kdstore.compact(tree), choice)
        assert kdstore.compact(tree, compress=choice).identity == tree.identity
        assert_stored(tree := kdstore.compact(tree, compress=not choice), not choice)


def test_compress_is_true_or_false(path):
    tree = kdstore.build(np.eye(3), path)
    for call in (kdstore.compact, tree.save, lambda x, **y: kdstore.build(np.eye(3), x, **y)):
        with pytest.raises((TypeError, ValueError), match="compress"):
            call(path, compress="zstd")


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("name", "keep", "most_bytes"),
    [
        ("lone-star.laz", None, 8.5),
        ("lone-star.laz", ["all"], 11),
        ("autzen_trim.laz", ["all"], 19),
        ("cities.csv", [], 10),
        ("cities.csv", ["all", "geonameid:int", "population:int"], 27),
        ("gaia_radec.npy", [], 19),
    ],
)
def test_real_data_takes_few_bytes_a_row(real_data, path, name, keep, most_bytes):
    coords = "radec" if name.startswith("gaia") else None
    files = kdstore.read(real_data(name), keep=keep or (), coords=coords)
    plain = KDTree(files)
    tree = kdstore.build(np.array(plain.data) if keep is None else files, path)
    assert tree.nbytes / tree.n <= most_bytes
    assert_same_bits(tree.data, plain.data)
    for column in plain.columns.values():
        found, expected = tree.columns[column.name][:], column[:]
        (assert_array_equal if column.dtype == object else assert_same_bits)(found, expected)


@pytest.mark.parametrize("size", [3000, 90_000])
def test_regular_data_is_not_taken_for_a_coarser_grid(rng, path, size):
    rising = np.arange(size) / 10
    in_order, shuffled = (
        kdstore.build(x[:, None], path, columns={"x": x}).sizes
        for x in (rising, rng.permutation(rising))
    )
    assert in_order["coordinates"] == shuffled["coordinates"] < 2 * size
    assert in_order["columns"] < 2 * size
