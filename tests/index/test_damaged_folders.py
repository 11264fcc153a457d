"""A folder with a history, damaged or forged, gives right answers or a FormatError."""

import shutil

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
    scribble,
    survive,
    survive_commits,
)

import kdstore
from kdstore import FormatError, VersionError

RELEASED = ["v1-folder", "v2-updated-folder"]


def build_folder(kind, path):
    """Write two shards with rows that have no point, and deletions from each, all in files."""
    if kind in RELEASED:
        return copy_of_sample(kind, path)
    points = np.random.default_rng(0).integers(0, 500, (330, 2)) / 10
    points[::15], names = np.nan, [f"é{i}" for i in range(330)]
    options = {"compress": kind != "plain", "coords": "latlon" if kind == "sphere" else "cartesian"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kdstore.changes.folder._MOST_EMBEDDED_BYTES", 0)
        patch.setattr("kdstore.changes.merge_policy.is_outgrown", lambda *_: False)
        first, rest = {"name": names[:300]}, {"name": names[300:]}
        kdstore.build(
            points[:300], path, leafsize=4, columns=first, invalid="skip", folder=True, **options
        )
        kdstore.update(path, delete=range(0, 300, 4))
        kdstore.update(path, append=points[300:], columns=rest, invalid="skip")
        kdstore.update(path, delete=[*range(1, 300, 20), 301, 315, 320])
    return path


@pytest.fixture
def folder(path):
    return build_folder("packed", path)


def with_listing(folder, change):
    """Rewrites the manifest with valid checksums."""
    forgery = Forgery((folder / "manifest.kds").read_bytes())
    listing = msgpack.unpackb(forgery.section("listing", "u1").tobytes())
    change(listing, forgery.header["content"])
    forgery.set_section("listing", msgpack.packb(listing))
    forgery.write(folder / "manifest.kds")


def forge(folder, file, change):
    forgery = Forgery(file.read_bytes())
    change(forgery)
    digest = forgery.write(file).read_bytes()[16:48]

    def relist(listing, _):
        for entry in (x for entries in listing.values() for x in entries):
            entry["digest"] = digest if entry["name"] == file.name else entry["digest"]

    with_listing(folder, relist)


def survive_in_a_copy(folder, forge_copy):
    """Return whether `verify` accepts a forged copy, which must survive commits too."""
    copy = shutil.copytree(folder, folder.with_name("copy"))
    forge_copy(copy)
    accepted = survive(copy)
    survive_commits(copy)
    shutil.rmtree(copy)
    return accepted


@pytest.mark.parametrize("kind", ["packed", "plain", *RELEASED])
def test_a_flipped_byte_in_any_file_gives_the_right_answer_or_an_error(rng, path, kind):
    expected = answers(kdstore.open(build_folder(kind, path)))
    for file in path.iterdir():
        content = file.read_bytes()
        for offset in (*rng.integers(300, size=3), *rng.integers(4096, len(content), 9)):
            file.write_bytes(
                content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]
            )
            assert_right_or_refused(path, expected)
        file.write_bytes(content)


@pytest.mark.parametrize("kind", ["packed", "sphere", "plain", *RELEASED])
def test_any_content_in_any_file_is_survived(rng, path, kind):
    assert survive_in_a_copy(build_folder(kind, path), lambda _: None)
    parts = [
        (file.name, name)
        for file in sorted(path.glob("*-*"), key=lambda file: file.stat().st_size)
        for name in Forgery(file.read_bytes()).spans()
    ]

    def scribble_on(file, name):
        return lambda copy: forge(copy, copy / file, lambda x: scribble(rng, x.section(name, "u1")))

    assert sum(survive_in_a_copy(path, scribble_on(*part)) for part in parts) < len(parts)


@pytest.mark.parametrize(
    ("kind", "section"),
    [("packed", "places"), ("plain", "row_order")],
)
def test_verify_finds_false_deletions_and_orders(rng, path, kind, section):
    files = sorted(build_folder(kind, path).iterdir())
    name = next(x.name for x in files if section in Forgery(x.read_bytes()).spans())
    for most in (2, 40, 400, 2**32) * 3:

        def scramble(forgery, most=most):
            values = forgery.section(section, "<u4")
            values[:] = np.sort(rng.integers(most, size=len(values)))[::-1]

        assert not survive_in_a_copy(path, lambda copy: forge(copy, copy / name, scramble))


@pytest.mark.parametrize("kind", ["packed", "sphere", *RELEASED])
def test_any_value_in_any_field_of_the_manifest_is_survived(rng, path, kind):
    both = []
    with_listing(build_folder(kind, path), lambda *parts: both.extend(parts))

    def with_odd_value(number):
        def change(listing, content):
            holder, key = (fields_in(listing) + fields_in(content))[number]
            (holder[key],) = odd_values(rng, holder[key], 1)

        return lambda copy: with_listing(copy, change)

    count = len(fields_in(both[0]) + fields_in(both[1]))
    accepted = [survive_in_a_copy(path, with_odd_value(number)) for number in range(count)]
    assert sum(accepted) < count / 2


@pytest.mark.parametrize(
    ("key", "change"),
    [("unplaced", 1), ("unplaced", -1), ("deleted_unplaced", 1), ("deleted_unplaced", -1)],
)
def test_a_false_count_of_rows_without_points_is_found(folder, key, change):
    def miscount(listing, _):
        listing["shards"][0][key] += change

    assert not survive_in_a_copy(folder, lambda copy: with_listing(copy, miscount))


@pytest.mark.parametrize(
    "details",
    [
        {"length": 3},
        {"length": 0},
        {"length": 2**40},
        {"digits": [9, 2]},
        {"digits": [2**40, 2**40]},
        {"categories": [1, "é1"]},
        {"ordered": True},
        {"untyped": True},
        {"half": True},
        {"zone": "UTC"},
        [],
    ],
    ids=str,
)
def test_a_manifest_may_claim_any_type_for_a_column(folder, details):
    for name in ("text", "binary", "decimal", "bool", "float32", "datetime64[s]"):
        claim = {"columns": {"name": name}, "column_details": {"name": details}}
        survive_in_a_copy(
            folder, lambda copy, claim=claim: with_listing(copy, lambda _, x: x.update(claim))
        )


def test_a_column_of_an_unknown_type_is_read_past_but_never_dropped_by_an_update(folder):
    with_listing(folder, lambda _, content: content["columns"].update(shape="polygon"))
    assert list(kdstore.open(folder).columns) == ["name"]
    for use in (kdstore.compact, lambda path: kdstore.update(path, delete=2)):
        with pytest.raises(VersionError, match="would lose its column 'shape'"):
            use(folder)


def test_a_file_of_columns_or_deletions_is_no_index(path):
    folder = build_folder("v2-updated-folder", path)
    for kind in ("columns", "deletions"):
        with pytest.raises(FormatError, match="one of a folder's files"):
            kdstore.open(next(folder.glob(f"{kind}*")))
