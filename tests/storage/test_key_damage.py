"""A header may name any key, and a keyed folder's members may disagree with it or each other."""

import shutil

import msgpack
import numpy as np
import pytest
import reference_reader
from forgery import (
    Forgery,
    answers,
    assert_right_or_refused,
    copy_of_sample,
    fields_in,
    odd_values,
    survive,
    survive_commits,
)

import kdstore
from kdstore import FormatError

ROWS = np.arange(40)
POINTS = np.outer(ROWS, [1, 2])
COLUMNS = {"id": ROWS, "other": ROWS % 7, "real": ROWS / 2, "pair": POINTS}

file_and_folder = pytest.mark.parametrize("folder", [False, True], ids=["file", "folder"])


def head_of(path):
    return path / "manifest.kds" if path.is_dir() else path


def claim(path, **fields):
    forgery = Forgery(head_of(path).read_bytes())
    forgery.header["content"] |= fields
    forgery.write(head_of(path))
    return path


def built(path, folder, key=None):
    kdstore.build(POINTS, path, columns=COLUMNS, key=key, folder=folder)
    return path


@file_and_folder
@pytest.mark.parametrize("key", [None, "absent", "real", "pair", "x", ""])
def test_a_key_that_no_column_can_be_is_ignored(path, folder, key):
    expected = answers(kdstore.open(built(path, folder)))
    tree = kdstore.open(claim(path, key=key))
    assert tree.key is reference_reader.read(path).key is None
    assert answers(tree) == expected
    assert survive(path)
    with pytest.raises(ValueError, match="built with key="):
        tree.find(1)
    # Nor does it come to life with a column that could be one.
    tree = kdstore.update(path, set_columns={"absent": ROWS * 0, "real": ROWS * 0})
    assert tree.key is None
    survive_commits(path)
    assert survive(path)


@pytest.mark.parametrize(
    ("name", "key"), [("v1-columns", "name"), ("v2-columns", "name"), ("v2-updated-folder", "name")]
)
def test_a_released_index_has_no_key(path, name, key):
    expected = answers(tree := kdstore.open(copy_of_sample(name, path)))
    assert tree.columns[key].column_type.can_be_key
    tree = kdstore.open(claim(path, key=key))
    assert tree.key is reference_reader.read(path).key is None
    assert answers(tree) == expected
    assert kdstore.update(path, delete=2).key is None


@file_and_folder
@pytest.mark.parametrize("key", [0, b"id", ["id"], {}, True], ids=repr)
def test_a_key_that_is_no_name_is_damage(path, folder, key):
    with pytest.raises(FormatError, match="'key'"):
        kdstore.open(claim(built(path, folder, "id"), key=key))


@file_and_folder
@pytest.mark.parametrize("key", [None, "id"])
def test_a_key_without_a_table_is_damage(path, folder, key):
    tree = kdstore.open(claim(built(path, folder, key), key="other"))
    row = {name: own[:1] for name, own in COLUMNS.items()}
    for use in (
        lambda: tree.find(1),
        lambda: tree.query([0, 0], where=kdstore.col("other") == 1),
        lambda: kdstore.update(path, upsert=POINTS[:1], columns=row),
        tree.verify,
    ):
        with pytest.raises(FormatError, match="key"):
            use()
    assert not survive(path)
    survive_commits(path)


@pytest.mark.parametrize(("ours", "theirs"), [(None, "id"), ("id", None), ("other", "id")])
def test_verify_finds_a_manifest_whose_key_is_not_a_shards(path, ours, theirs):
    claim(built(path, True, theirs), key=ours)
    with pytest.raises(FormatError, match=f"its key is {ours!r}, but a shard's is {theirs!r}"):
        kdstore.open(path).verify()
    with pytest.raises(ValueError, match="key of a shard"):
        reference_reader.read(path).check()


@pytest.mark.parametrize("kind", ["binary", "uint64", "int8", "float64", "polygon"])
def test_a_manifest_may_claim_any_type_for_its_key(path, kind):
    claim(copy_of_sample("leaf-keyed-folder", path), columns={"name": kind, "visits": "int64"})
    assert not survive(path)
    survive_commits(path)


def relisted(path, change):
    forgery = Forgery(head_of(path).read_bytes())
    listing = msgpack.unpackb(forgery.section("listing", "u1").tobytes())
    change(listing, forgery.header["content"])
    forgery.set_section("listing", msgpack.packb(listing))
    forgery.write(head_of(path))
    return path


def test_verify_finds_a_key_that_is_live_in_two_shards(path):
    def restore(listing, _):
        listing["shards"][0] |= {"deleted": [], "deleted_unplaced": 0}

    relisted(copy_of_sample("leaf-keyed-folder", path), restore)
    with pytest.raises(FormatError, match=r"key of row \d+ is missing, repeated"):
        kdstore.open(path).verify()
    with pytest.raises(ValueError, match="repeated"):
        reference_reader.read(path).check()
    assert not survive(path)
    survive_commits(path)


def test_any_value_in_a_keyed_manifest_is_survived(rng, path):
    fields = []
    relisted(
        copy_of_sample("leaf-keyed-folder", path), lambda *x: fields.extend(fields_in(list(x)))
    )
    for number in range(2, len(fields)):

        def change(*parts, number=number):
            holder, key = fields_in(list(parts))[number]
            (holder[key],) = odd_values(rng, holder[key], 1)

        shutil.rmtree(path)
        survive(relisted(copy_of_sample("leaf-keyed-folder", path), change))
        survive_commits(path)


def test_a_flipped_byte_in_a_keyed_folder_gives_the_right_answer_or_an_error(rng, path):
    expected = answers(kdstore.open(copy_of_sample("leaf-keyed-folder", path)))
    for file in sorted(path.iterdir()):
        content = file.read_bytes()
        for offset in rng.integers(4096, len(content), 12):
            file.write_bytes(
                content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]
            )
            assert_right_or_refused(path, expected)
        file.write_bytes(content)
