"""Damaged files give the right answer or FormatError; malformed ones never do worse than err."""

import os
import pickle
import struct
from contextlib import suppress

import msgpack
import numpy as np
import pytest
from forgery import (
    Forgery,
    answers,
    assert_right_or_refused,
    copy_of_sample,
    fields_in,
    odd_values,
    survive,
    survive_changing_bytes,
)
from oracle import effort, write_over

import kdstore
from kdstore import FormatError, KDTree, VersionError, col

QUERIES = np.random.default_rng(1).uniform(0, 50, (256, 2))


def build_sample(path, compress=False, **options):
    points = np.random.default_rng(0).integers(0, 50, (300, 2))
    columns = {"name": [f"é{i}" for i in range(300)], "odd": [i % 2 or None for i in range(300)]}
    kdstore.build(
        points, path, leafsize=4, columns=columns, metadata={"a": [1]}, compress=compress, **options
    ).close()
    return path.read_bytes()


@pytest.mark.unsanitized
@pytest.mark.parametrize("compress", [False, True])
def test_every_flipped_byte_gives_the_right_answer_or_an_error_and_verify_finds_it(path, compress):
    content = build_sample(path, dtype="float32", compress=compress)
    expected = answers(kdstore.open(path))
    with open(path, "r+b", buffering=0) as file:
        for offset, byte in enumerate(content):
            os.pwrite(file.fileno(), bytes([byte ^ 1 << offset % 8]), offset)
            with pytest.raises(FormatError):
                kdstore.open(path).verify()
            # All the bytes of a block have one checksum, so a few stand for the rest.
            if offset % 61 == 0 or offset >= len(content) - 32:
                assert_right_or_refused(path, expected)
            os.pwrite(file.fileno(), bytes([byte]), offset)


def test_every_truncation_and_any_extension_is_refused(path):
    size = len(build_sample(path, compress=True))
    for length in (size + 1, *reversed(range(size))):
        os.truncate(path, length)
        with pytest.raises(FormatError):
            kdstore.open(path)


def test_damage_is_located_and_spoils_only_queries_that_touch_it(path, tmp_path):
    tree = kdstore.build(np.arange(100_000.0)[:, None], path, compress=False)
    tree.verify()
    offset = path.read_bytes().rindex(struct.pack("<d", 90_001))
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), b"!", offset)
    fresh = kdstore.open(path)
    assert fresh.query([5.0]) == (0, 5)
    for use in (tree.verify, lambda: fresh.query([90_001]), lambda: fresh.save(tmp_path / "copy")):
        with pytest.raises(
            FormatError, match=f"index.kds' is damaged: bytes {offset // 4096 * 4096} to"
        ):
            use()


def test_a_newer_version_or_feature_names_both_sides(path):
    forgery = Forgery(build_sample(path))
    with pytest.raises(VersionError, match=r"version 3; .* version 2"):
        kdstore.open(forgery.write(path, version=3))
    forgery.header["requires"].append("teleport")
    with pytest.raises(VersionError, match=r"'teleport'; .* periodic, .*sphere"):
        kdstore.open(forgery.write(path))


def test_unknown_optional_sections_and_keys_are_ignored(path):
    forgery = Forgery(build_sample(path))
    expected = answers(kdstore.open(path))
    forgery.set_section("future", bytes(range(100)))
    forgery.set_section("column.2", bytes(range(100)))
    forgery.header["later"] = {}
    forgery.header["content"]["later"] = 1
    columns = forgery.header["content"]["columns"]
    columns[0]["later"] = columns[0]["arrays"]["later"] = "anything"
    columns.append({"name": "shape", "type": "polygon", "arrays": {"values": {}}, "plain_bytes": 0})
    tree = kdstore.open(forgery.write(path))
    tree.verify()
    assert answers(tree) == expected


@pytest.mark.parametrize(
    ("packed", "message"),
    [
        (msgpack.packb(bytes(2**20)), "limit is 1,048,576"),
        (b"\x91" * 33 + b"\x00", "nests more than 32"),
        (b"\x91" * 100_000, "malformed"),
        (b"\xdd\x00\x0f\x00\x00" * 1000 + bytes(10**6), "malformed"),
        (b"\x81\x90\x00", "malformed"),
        (b"", "malformed"),
    ],
    ids=["long", "deep", "very deep", "false lengths", "list as key", "empty"],
)
def test_a_header_past_a_limit_is_refused(path, packed, message):
    with pytest.raises(FormatError, match=message):
        kdstore.open(Forgery(build_sample(path)).write(path, packed))


def test_any_value_in_any_header_field_is_survived(rng, path):
    forgery, accepted = Forgery(build_sample(path)), []
    for holder, key in fields_in(forgery.header):
        original = holder[key]
        for holder[key] in odd_values(rng, original, 4):
            accepted.append(survive(forgery.write(path)))
        holder[key] = original
    assert 0 < sum(accepted) < len(accepted) / 3


def test_random_header_bytes_are_survived(rng, path):
    forgery = Forgery(build_sample(path, compress=True))
    accepted = 0
    for _ in range(500):
        packed = np.frombuffer(msgpack.packb(forgery.header), np.uint8).copy()
        packed[rng.integers(len(packed))] = rng.integers(256)
        accepted += survive(forgery.write(path, packed.tobytes()))
    assert 0 < accepted < 150


def poisoned(rng, content, dtype):
    poisons = [0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e308, -1e308, 1e-320, 25]
    forgery = Forgery(content)
    forgery.header["requires"] += ["extreme"] * (rng.random() < 0.2)
    for name in rng.choice(list(forgery.spans()), 2):
        floats = name in ("points", "boxes", "degrees", "degree_boxes") and rng.random() < 0.7
        section = forgery.section(name, dtype if floats else "u1")
        chosen = rng.random(len(section)) < rng.choice([0.01, 0.3, 1])
        with np.errstate(all="ignore"):
            section[chosen] = rng.choice(poisons if floats else rng.choice([1, 256]), chosen.sum())
    return forgery


@pytest.mark.parametrize("m", [3, 20])
@pytest.mark.parametrize("compress", [False, True])
def test_kernels_survive_any_content_in_dense_batches(rng, path, m, compress):
    data = rng.uniform(0, 50, (2500, m)).round(2)
    kdstore.build(data, path, compress=compress).close()
    content, together = path.read_bytes(), 0
    for _ in range(60):
        with suppress(FormatError):
            tree = kdstore.open(poisoned(rng, content, "f8").write(path))
            for k in (1, 5, rng.choice([20, 20, 64, 128])):
                assert (tree.query(data[:: m // 2] + 9 / m, k)[1] <= tree.n).all()
            together += effort(tree).queries_in_packets + effort(tree).joint_queries
    assert together


@pytest.mark.parametrize("m", [3, 20])
@pytest.mark.parametrize("compress", [False, True])
def test_kernels_survive_any_content_under_conditions_in_dense_batches(rng, path, m, compress):
    data, rows = rng.uniform(0, 50, (2500, m)).round(2), np.arange(2500)
    columns = {"id": [f"é{x}" for x in rows], "kind": [f"é{x % 300}" for x in rows], "x": rows / 4}
    kdstore.build(data, path, columns=columns, key="id", compress=compress).close()
    content, together, queries = path.read_bytes(), 0, data[:: m // 2] + 9 / m
    conditions = (
        (col("x") > 50) | col("id").isin(columns["id"][::9]),
        (col("kind") == "é7") | (col("id") > "é995"),
        col("kind") != columns["kind"][: len(queries)],
    )
    for number in range(60):
        where, forgery = conditions[number % 3], poisoned(rng, content, "f8")
        with suppress(FormatError):
            tree = kdstore.open(forgery.write(path))
            assert (tree.query(queries, rng.choice([1, 5]), where=where)[1] <= tree.n).all()
            together += effort(tree).queries_in_packets + effort(tree).joint_queries
            boxes = queries - 2 * m, queries + 2 * m
            assert (tree.query_box(*boxes, where=where).indices < tree.n).all()
    assert together


@pytest.mark.parametrize("options", [{}, {"dtype": "float32"}, {"boxsize": 50}], ids=str)
@pytest.mark.parametrize("compress", [False, True])
def test_clusters_aggregates_and_normals_survive_any_content(rng, path, options, compress):
    data = rng.uniform(0, 50, (2500, 3)).round(2)
    columns = {"v": data[:, 0] * 3}
    kdstore.build(data, path, columns=columns, leafsize=16, compress=compress, **options).close()
    uses = [
        lambda tree: tree.cluster(rng.choice([0, 3, 99]), min_size=2, workers=2),
        lambda tree: tree.cluster(rng.choice([3, 8]), min_samples=4, p=rng.choice([1, 2])),
        lambda tree: tree.aggregate(data + 1, "v", k=8, power=2),
        lambda tree: tree.aggregate(data + 1, "z", "sum", radius=6),
        lambda tree: tree.aggregate(None, "v", "min", radius=6, where=col("v") > 30),
        lambda tree: tree.aggregate(None, k=4),
        lambda tree: tree.normals(rng.choice([5, 20]))[0],
        lambda tree: tree.normals(None, radius=4)[1],
    ]
    content, answered = path.read_bytes(), np.zeros(len(uses), int)
    for _ in range(40):
        poisoned(rng, content, options.get("dtype", "f8")).write(path)
        for number, use in enumerate(uses):
            with suppress(FormatError):
                found = use(kdstore.open(path))
                assert len(found) == len(data)
                assert found.dtype == float or -1 <= found.min() <= found.max() < len(data)
                answered[number] += 1
    assert answered.all()


@pytest.mark.parametrize(
    "options", [{}, {"dtype": "float32"}, {"coords": "latlon"}, {"boxsize": 40}], ids=str
)
def test_kernels_survive_any_content(rng, path, options):
    content = build_sample(path, **options)
    forgeries = (poisoned(rng, content, options.get("dtype", "f8")) for _ in range(80))
    assert sum(survive(forgery.write(path)) for forgery in forgeries) < 40


@pytest.mark.parametrize(
    "options", [{}, {"dtype": "float32"}, {"coords": "latlon"}, {"wide": True}], ids=str
)
def test_kernels_survive_bytes_that_change_after_their_check(rng, path, monkeypatch, options):
    with monkeypatch.context() as patch:
        if options.get("wide"):
            options = {}
            patch.setattr("kdstore.format.schema.MAX_NARROW_ROWS", 0)
        build_sample(path, **options)
    assert survive_changing_bytes(rng, path, 64) > 50  # the changes did reach the kernels


def spliced(path, other, version):
    """The start of an index whose column is 2.0, on the end of one whose column is 1.0."""
    points = np.random.default_rng(0).random((10_000, 3))
    for target, value in ((path, 1.0), (other, 2.0)):
        kdstore.build(points, target, columns={"value": np.full(10_000, value)}, compress=False)
        Forgery(target.read_bytes()).write(target, version=version)
    write_over(path, other.read_bytes()[: 256 << 10])  # up to the column
    return kdstore.open(path)


def test_blocks_from_another_file_fail_when_first_touched(path, tmp_path):
    tree = spliced(path, tmp_path / "other.kds", version=2)
    for use in (lambda: tree.columns["value"][9999], lambda: tree.query([0, 0, 0]), tree.warm):
        with pytest.raises(FormatError, match="checksum"):
            use()


def test_in_version_1_warming_and_saving_find_a_splice(path, tmp_path):
    tree = spliced(path, tmp_path / "other.kds", version=1)
    for use in (tree.warm, tree.verify, lambda: tree.save(tmp_path / "copy.kds")):
        with pytest.raises(FormatError, match="do not match its digest"):
            use()


def test_saving_brings_version_1_up_to_date_under_the_same_identity(path, tmp_path):
    old = kdstore.open(copy_of_sample("v1-columns", path))
    content = (
        Forgery(path.read_bytes()).write(copy_of_sample("v1-columns", tmp_path / "2")).read_bytes()
    )
    old.save(path)
    assert (path.read_bytes(), old.is_stale()) == (content, False)


@pytest.mark.parametrize("offset", [60, 4000, 4096, 9000, -20, -8])
@pytest.mark.parametrize("verified_first", [False, True])
def test_damage_after_use_is_not_saved_over_a_good_copy(path, tmp_path, offset, verified_first):
    content = build_sample(path)
    tree = kdstore.open(path)
    tree.save(tmp_path / "copy.kds")
    write_over(path, b"damaged!", offset % len(content))
    with pytest.raises(FormatError):
        tree.verify() if verified_first else tree.save(tmp_path / "copy.kds")
    with pytest.raises(FormatError):
        tree.save(tmp_path / "copy.kds")
    assert (tmp_path / "copy.kds").read_bytes() == content


def test_damage_while_saving_is_not_passed_on(path, tmp_path, monkeypatch):
    build_sample(path)
    tree = pickle.loads(pickle.dumps(KDTree(QUERIES)))
    container = tree._live().only_segment.container

    def verify_then_damage(real=container.verify_head):
        real()
        container.read_body(0, container.header.body_bytes, None)
        container.bytes.flags.writeable = True
        container.bytes[5000] ^= 1

    monkeypatch.setattr(container, "verify_head", verify_then_damage)
    with pytest.raises(FormatError, match="changed while it was being copied"):
        tree.save(path)
    assert kdstore.open(path).n == 300


def test_after_a_failed_verify_queries_check_again():
    tree = pickle.loads(pickle.dumps(KDTree(QUERIES)))
    tree.query(QUERIES)
    container = tree._live().only_segment.container
    container.bytes.flags.writeable = True
    container.bytes[container.header.body_offset + container.header.sections["rows"][0]] ^= 1
    for use in (tree.verify, lambda: tree.query(QUERIES)):
        with pytest.raises(FormatError, match="checksum"):
            use()


@pytest.mark.parametrize(
    ("section", "dtype", "index", "value", "message"),
    [
        ("rows", "u4", 5, 300, "row 300 of only 300"),
        ("rows", "u4", slice(0, 2), 9, "row 9 twice"),
        ("points", "f8", 0, np.nan, "leaves 0 to 127 hold a point"),
        ("points", "f8", -1, 99, "node 127 of level 7 has a box that does not fit its points"),
        ("boxes", "f8", 1, -5, "node 1 of level 1 has a box that does not fit its children"),
        ("least_rows", "u4", -1, 299, "node 127 of level 7 has the wrong least row"),
        ("least_rows", "u4", 0, 299, "node 0 of level 1 has the wrong least row"),
        ("split_axes", "u2", 2, 2, "node 1 of level 1 splits an axis"),
        ("split_values", "f8", 0, -1, "node 0 of level 0 has a split"),
        ("column.0/offsets", "i8", 3, 10**9, "column 'name' has offsets"),
        ("column.0/text", "u1", 0, 255, "not UTF-8"),
        ("row_order", "u4", slice(0, 2), 9, "index of rows is not in the order"),
    ],
)
def test_verify_says_which_invariant_fails_and_where(path, section, dtype, index, value, message):
    forgery = Forgery(build_sample(path))
    forgery.section(section, dtype)[index] = value
    with pytest.raises(FormatError, match=message):
        kdstore.open(forgery.write(path)).verify()


def test_sections_may_not_overlap(path):
    forgery = Forgery(build_sample(path))
    forgery.header["sections"]["column.1"][0] = forgery.header["sections"]["points"][0]
    with pytest.raises(FormatError, match="overlaps"):
        kdstore.open(forgery.write(path))
