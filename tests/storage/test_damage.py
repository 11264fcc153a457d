"""Damaged files give the right answer or FormatError; malformed ones never do worse than err."""

import os
import pickle
import struct
import threading
from contextlib import suppress

import msgpack
import numpy as np
import pytest
from forgery import Forgery
from oracle import effort, write_over

import kdstore
from kdstore import FormatError, KDTree, VersionError
from kdstore.format.schema import FEATURES
from kdstore.index.snapshot import Snapshot
from kdstore.storage.container import Container

QUERIES = np.random.default_rng(1).uniform(0, 50, (256, 2))
OTHERS = {coords: KDTree(QUERIES[:20], coords=coords) for coords in ("cartesian", "latlon")}

USES = [
    lambda tree: tree.query(QUERIES),
    lambda tree: tree.query(QUERIES[:5], 4, return_points=True),
    lambda tree: tree.query(QUERIES[0], 20, mask=np.arange(300) % 2 == 0),
    lambda tree: tree.query_self(2),
    lambda tree: vars(
        tree.query_radius(QUERIES[:5], 9e5 if tree.coords == "latlon" else 9, sort=True)
    ),
    lambda tree: tree.count_radius(QUERIES[:5], 30),
    lambda tree: vars(tree.query_box([0, 0], [30, 40])),
    lambda tree: tree.query_pairs(2, output_type="ndarray"),
    lambda tree: tree.count_neighbors(OTHERS[tree.coords], [1, 30], weights=(np.ones(300), None)),
    lambda tree: tree.query_ball_tree(OTHERS[tree.coords], 3),
    lambda tree: tree.where(np.arange(300) % 2 == 0).query_self(2, return_points=True),
    lambda tree: tree.where(np.arange(300) % 20 == 0).query(QUERIES[:5]),
    lambda tree: (tree.data, tree.indices, tree.mins, tree.metadata),
    lambda tree: (tree.root.point, tree.root.left.split),
    lambda tree: [column[::7].tolist() for column in tree.columns.values()],
]


def build_sample(path, **options):
    points = np.random.default_rng(0).integers(0, 50, (300, 2))
    columns = {"name": [f"é{i}" for i in range(300)], "odd": [i % 2 or None for i in range(300)]}
    kdstore.build(points, path, leafsize=4, columns=columns, metadata={"a": [1]}, **options).close()
    return path.read_bytes()


@pytest.mark.unsanitized
def test_every_flipped_byte_gives_the_right_answer_or_an_error_and_verify_finds_it(path):
    content = build_sample(path, dtype="float32")
    expected = [pickle.dumps(use(kdstore.open(path))) for use in USES]
    with open(path, "r+b", buffering=0) as file:
        for offset, byte in enumerate(content):
            os.pwrite(file.fileno(), bytes([byte ^ 1 << offset % 8]), offset)
            with pytest.raises(FormatError):
                kdstore.open(path).verify()
            # The padding after the header is all alike, and so is sampled.
            with suppress(FormatError):
                tree = kdstore.open(path)
                for use, answer in (
                    zip(USES, expected, strict=True) if offset >= 4096 or offset % 64 == 0 else ()
                ):
                    with suppress(FormatError):
                        assert pickle.dumps(use(tree)) == answer, offset
            os.pwrite(file.fileno(), bytes([byte]), offset)


def test_every_truncation_and_any_extension_is_refused(path):
    size = len(build_sample(path))
    for length in (size + 1, *reversed(range(size))):
        os.truncate(path, length)
        with pytest.raises(FormatError):
            kdstore.open(path)


def test_damage_is_located_and_spoils_only_queries_that_touch_it(path, tmp_path):
    tree = kdstore.build(np.arange(100_000.0)[:, None], path)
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
    expected = [pickle.dumps(use(kdstore.open(path))) for use in USES]
    forgery.header["sections"]["future"] = [len(forgery.body), 100]
    forgery.body = np.append(forgery.body, np.ones(192, np.uint8))
    forgery.header |= {"body_bytes": len(forgery.body), "later": {}}
    forgery.header["content"]["later"] = 1
    dates = {"name": "day", "type": "date", "has_missing": False, "text_bytes": 0}
    forgery.header["content"]["columns"].append(dates)
    tree = kdstore.open(forgery.write(path))
    tree.verify()
    assert [pickle.dumps(use(tree)) for use in USES] == expected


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


def survive(path):
    """Anything may come back from a forged file, but only as an answer or a FormatError."""
    try:
        tree = kdstore.open(path)
    except FormatError:
        return False
    # A forged header may describe another tree, which these arguments do not fit.
    fits = (tree.n, tree.m) == (300, 2) and tree.coords in OTHERS and tree.boxsize is None
    for use in (*USES, KDTree.verify):
        with suppress(FormatError, *(() if fits else (ValueError,))), np.errstate(all="ignore"):
            use(tree)
    return True


def test_any_value_in_any_header_field_is_survived(path):
    forgery = Forgery(build_sample(path))
    values = [
        None,
        True,
        -1,
        0,
        1,
        3,
        64,
        301,
        4097,
        2**32,
        2**48,
        2**63,
        2**64 - 1,
        0.5,
        "",
        "latlon",
        "int8",
        b"",
        [],
        [1.0, np.nan],
        [0, 0],
        ["sphere"],
        ["wide-rows"],
        {},
    ]
    containers, opened = [forgery.header], []
    for container in containers:
        for key in list(container) if isinstance(container, dict) else range(len(container)):
            original = container[key]
            containers += [original] * isinstance(original, dict | list)
            for container[key] in values:
                opened.append(survive(forgery.write(path)))
            container[key] = original
    assert 0 < sum(opened) < len(opened) / 3


def test_random_header_bytes_are_survived(rng, path):
    forgery = Forgery(build_sample(path))
    opened = 0
    for _ in range(1000):
        packed = np.frombuffer(msgpack.packb(forgery.header), np.uint8).copy()
        packed[rng.integers(len(packed))] = rng.integers(256)
        opened += survive(forgery.write(path, packed.tobytes()))
    assert 0 < opened < 300


def poisoned(rng, content, dtype):
    poisons = [0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e308, -1e308, 1e-320, 25]
    forgery = Forgery(content)
    forgery.header["requires"] += ["extreme"] * (rng.random() < 0.2)
    for name in rng.choice(list(forgery.header["sections"]), 2):
        floats = name in ("points", "boxes", "degrees", "degree_boxes") and rng.random() < 0.7
        section = forgery.section(name, dtype if floats else "u1")
        chosen = rng.random(len(section)) < rng.choice([0.01, 0.3, 1])
        with np.errstate(all="ignore"):
            section[chosen] = rng.choice(poisons if floats else rng.choice([1, 256]), chosen.sum())
    return forgery


@pytest.mark.parametrize("m", [3, 20])
def test_kernels_survive_any_content_in_dense_batches(rng, path, m):
    data = rng.uniform(0, 50, (2500, m))
    kdstore.build(data, path).close()
    content, together = path.read_bytes(), 0
    for _ in range(60):
        with suppress(FormatError):
            tree = kdstore.open(poisoned(rng, content, "f8").write(path))
            for k in (1, 5, rng.choice([20, 20, 64, 128])):
                assert (tree.query(data[:: m // 2] + 9 / m, k)[1] <= tree.n).all()
            together += effort(tree).queries_in_packets + effort(tree).queries_in_convoys
    assert together


@pytest.mark.parametrize(
    "options", [{}, {"dtype": "float32"}, {"coords": "latlon"}, {"boxsize": 40}], ids=str
)
def test_kernels_survive_any_content(rng, path, options):
    content = build_sample(path, **options)
    for _ in range(120):
        forgery = poisoned(rng, content, options.get("dtype", "f8"))
        assert survive(forgery.write(path))


@pytest.mark.parametrize(
    "options", [{}, {"dtype": "float32"}, {"coords": "latlon"}, {"wide": True}], ids=str
)
def test_kernels_survive_bytes_that_change_after_their_check(rng, path, monkeypatch, options):
    if options.get("wide"):
        options = {}
        monkeypatch.setattr("kdstore.format.schema.MAX_NARROW_ROWS", 0)
        content = build_sample(path)
        monkeypatch.undo()
    else:
        content = build_sample(path, **options)
    # In memory nothing watches the bytes, so every change goes unnoticed.
    changing = np.frombuffer(content, np.uint8).copy()
    tree = KDTree._of(Snapshot.of_file(Container.in_memory(changing[:], FEATURES)), None)
    tree.query_box([-90, -90], [90, 90], mask=np.zeros(300, bool))
    expected = [pickle.dumps(use(tree)) for use in USES]
    original, done = changing.copy(), threading.Event()

    def scribble(rng):
        start, size = rng.integers(4096, len(changing)), rng.choice([8, 500, len(changing)])
        run = changing[start : start + size]
        run[:] = rng.choice([0, 255]) if rng.random() < 0.5 else rng.integers(256, size=len(run))

    def keep_scribbling(rng):
        while not done.is_set():
            scribble(rng)
            changing[:] = original

    def differences():
        for use, answer in zip(USES, expected, strict=True):
            with suppress(FormatError), np.errstate(all="ignore"):
                yield pickle.dumps(use(tree)) != answer

    differed = 0
    for _ in range(100):
        scribble(rng)
        differed += sum(differences())
        changing[:] = original
    scribbler = threading.Thread(target=keep_scribbling, args=[rng])
    scribbler.start()
    try:
        differed += sum(sum(differences()) for _ in range(30))
    finally:
        done.set()
        scribbler.join()
    assert differed > 100  # the changes did reach the kernels


def spliced(path, other, version):
    """The start of an index whose column is 2.0, on the end of one whose column is 1.0."""
    points = np.random.default_rng(0).random((10_000, 3))
    for target, value in ((path, 1.0), (other, 2.0)):
        kdstore.build(points, target, columns={"value": np.full(10_000, value)})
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


def test_saving_brings_version_1_up_to_date_under_the_same_identity(path):
    content = build_sample(path)
    old = kdstore.open(Forgery(content).write(path, version=1))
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
        ("column.0.offsets", "i8", 3, 10**9, "column 'name' has offsets"),
        ("column.0.text", "u1", 0, 255, "not UTF-8"),
    ],
)
def test_verify_says_which_invariant_fails_and_where(path, section, dtype, index, value, message):
    forgery = Forgery(build_sample(path))
    forgery.section(section, dtype)[index] = value
    with pytest.raises(FormatError, match=message):
        kdstore.open(forgery.write(path)).verify()


def test_sections_may_not_overlap(path):
    forgery = Forgery(build_sample(path))
    forgery.header["sections"]["column.1.values"][0] = forgery.header["sections"]["points"][0]
    with pytest.raises(FormatError, match="overlaps"):
        kdstore.open(forgery.write(path))
