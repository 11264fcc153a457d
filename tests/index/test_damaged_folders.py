"""A folder with a history, damaged or forged, gives right answers or a FormatError."""

import pickle
import shutil
from contextlib import suppress

import msgpack
import numpy as np
import pytest
from forgery import Forgery

import kdstore
from kdstore import FormatError, VersionError

QUERIES = np.random.default_rng(1).uniform(0, 50, (256, 2))

USES = [
    lambda tree: tree.query(QUERIES, 2, return_points=True),
    lambda tree: tree.query_self(),
    lambda tree: (tree.count_box([0, 0], [30, 40]), tree.count_neighbors(tree, 9)),
    lambda tree: tree.where(np.arange(330) % 2 == 0).query(QUERIES[0]),
    lambda tree: (tree.data, tree.mins, tree.n_deleted, tree.sources, tree.dtype),
    lambda tree: [column[:330].tolist() for column in tree.columns.values()],
    lambda tree: tree.updated([[1, 1]], {"name": ["a"]}, range(0, 330, 3)).query(QUERIES),
]


@pytest.fixture
def folder(path, monkeypatch):
    """Two shards, a sparse part and a dense one, and deletions from each, all in files."""
    monkeypatch.setattr("kdstore.changes.folder._MOST_EMBEDDED_BYTES", 0)
    monkeypatch.setattr("kdstore.changes.merge_policy.is_outgrown", lambda *_: False)
    points, names = np.random.default_rng(0).random((330, 2)) * 50, [f"é{i}" for i in range(330)]
    kdstore.build(points[:300], path, leafsize=4, columns={"name": names[:300]}, folder=True)
    kdstore.update(path, delete=range(0, 300, 4))
    kdstore.update(path, append=points[300:], columns={"name": names[300:]})
    kdstore.update(path, delete=[*range(1, 300, 20), 301, 320])
    return path


def with_listing(folder, change):
    """Rewrites the manifest with valid checksums."""
    forgery = Forgery((folder / "manifest.kds").read_bytes())
    listing = msgpack.unpackb(forgery.section("listing", "u1").tobytes())
    change(listing, forgery.header["content"])
    packed = np.frombuffer(msgpack.packb(listing), np.uint8)
    forgery.header["sections"]["listing"] = [len(forgery.body), len(packed)]
    forgery.body = np.concatenate([forgery.body, packed, np.zeros(-len(packed) % 64 + 64, "u1")])
    forgery.header["body_bytes"] = len(forgery.body)
    forgery.write(folder / "manifest.kds")


def forge(folder, file, change):
    forgery = Forgery(file.read_bytes())
    change(forgery)
    digest = forgery.write(file).read_bytes()[16:48]

    def relist(listing, _):
        for entry in (x for entries in listing.values() for x in entries):
            entry["digest"] = digest if entry["name"] == file.name else entry["digest"]

    with_listing(folder, relist)


def survive(folder):
    with suppress(FormatError):
        tree = kdstore.open(folder)
        for use in (*USES, lambda tree: tree.verify()) if tree.n == 330 else ():
            with suppress(FormatError):
                use(tree)


def test_a_flipped_byte_in_any_file_gives_the_right_answer_or_an_error(rng, folder):
    expected = [pickle.dumps(use(kdstore.open(folder))) for use in USES]
    for file in folder.iterdir():
        content = file.read_bytes()
        for offset in (*rng.integers(300, size=3), *rng.integers(4096, len(content), 9)):
            file.write_bytes(
                content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]
            )
            with pytest.raises(FormatError):
                kdstore.open(folder).verify()
            for use, answer in zip(USES, expected, strict=True):
                with suppress(FormatError):
                    assert pickle.dumps(use(kdstore.open(folder))) == answer
        file.write_bytes(content)


@pytest.mark.parametrize("section", ["places", "row_order", "run_rows", "run_slots"])
def test_any_content_is_survived_and_verify_finds_it(rng, folder, tmp_path, section):
    name = next(
        x.name for x in folder.iterdir() if section in Forgery(x.read_bytes()).header["sections"]
    )
    for number, most in enumerate((2, 40, 400, 2**32) * 3):
        copy = shutil.copytree(folder, tmp_path / f"{number}")

        def scramble(forgery, most=most):
            values = forgery.section(section, "<u4")
            values[1:] = rng.integers(most, size=len(values) - 1)

        forge(copy, copy / name, scramble)
        survive(copy)
        with pytest.raises(FormatError):
            kdstore.open(copy).verify()


def places_in(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield (*path, key)
        if isinstance(item, dict | list) and key not in ("box", "own_box"):
            yield from places_in(item, (*path, key))


def test_any_value_in_any_field_of_the_manifest_is_survived(rng, folder):
    content, both = (folder / "manifest.kds").read_bytes(), []
    with_listing(folder, lambda *parts: both.extend(parts))
    values = [None, -1, 0, 1, 7, 2**63, "", "x", b"", [], [0], [[0, 0, 1]], {}, 1.5]
    refused = 0
    for *parents, key in places_in(both):
        for value in (values[i] for i in rng.choice(len(values), 4, replace=False) if parents):

            def change(*holder, parents=parents, key=key, value=value):
                for parent in parents:
                    holder = holder[parent]
                holder[key] = value

            (folder / "manifest.kds").write_bytes(content)
            with_listing(folder, change)
            try:
                survive(folder)
            except ValueError as error:  # a use that no longer suits the columns or the axes
                assert "but the index has" in str(error)  # noqa: PT017
            try:
                kdstore.open(folder).verify()
            except FormatError:
                refused += 1
    assert refused > 200


def test_a_column_of_an_unknown_type_is_read_past_but_never_dropped_by_an_update(folder):
    with_listing(folder, lambda _, content: content["columns"].update(shape="polygon"))
    assert list(kdstore.open(folder).columns) == ["name"]
    for use in (kdstore.compact, lambda path: kdstore.update(path, delete=2)):
        with pytest.raises(VersionError, match="would lose its column 'shape'"):
            use(folder)


def test_a_file_of_columns_or_deletions_is_no_index(folder):
    for kind in ("columns", "deletions"):
        with pytest.raises(FormatError, match="one of a folder's files"):
            kdstore.open(next(folder.glob(f"{kind}*")))
