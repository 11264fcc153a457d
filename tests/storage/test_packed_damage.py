"""No width, offset or length in packed points, rows or columns is trusted."""

import os
from decimal import Decimal
from itertools import product

import numpy as np
import pytest
from forgery import (
    Forgery,
    answers,
    assert_right_or_refused,
    copy_of_sample,
    fields_in,
    in_memory,
    odd_values,
    scribble,
    survive,
    survive_changing_bytes,
)

import kdstore
from kdstore import FormatError

# Three blocks of packed values, of which the last is short.
ROWS = np.arange(300)
GROUPS = 19  # of boxes, with leaves of 4


def with_gaps(values):
    return [None if row % 11 == 3 else x for row, x in enumerate(values)]


def decimals():
    pyarrow = pytest.importorskip("pyarrow")
    values = with_gaps(Decimal(7 * row - 900).scaleb(-2) for row in range(300))
    return pyarrow.array(values, pyarrow.decimal128(9, 2))


COLUMNS = {
    "grid": lambda: np.where(ROWS == 9, np.pi, np.where(ROWS % 13 == 0, np.nan, ROWS / 100)),
    "gaps": lambda: with_gaps((ROWS * 1000 + 7).tolist()),
    "flags": lambda: with_gaps((ROWS % 3 == 0).tolist()),
    "times": lambda: np.array(with_gaps((ROWS * 60).tolist()), "M8[s]"),
    "text": lambda: with_gaps(f"é{row}" for row in ROWS),
    "codes": lambda: with_gaps(f"é{row % 9}" for row in ROWS),
    "vectors": lambda: (np.outer(ROWS, [1, 2, -3]) / 4).astype("f4"),
    "binary": lambda: with_gaps(b"\xff%d" % row for row in ROWS),
    "decimals": decimals,
}
KEYS = {"number key": lambda: ROWS * 2 - 99, "text key": lambda: [f"é{row}" for row in ROWS]}
COLUMNS |= KEYS
TREES = {
    "flat": {},
    "float32": {"dtype": "float32"},
    "sphere": {"coords": "latlon"},
    "3-D": {},  # which has normals
    "wide rows": {},
    "deleted": {},
}
RELEASED = ["v2-sphere", "v2-columns", "v2-types", "v2-updated-file"]
PLAIN = [f"plain {name}" for name in COLUMNS]
KINDS = [*TREES, *COLUMNS, *PLAIN, *RELEASED]


def build_sample(kind, path):
    """Write a tree with rows that have no point, and one column. Return its bytes."""
    if kind.startswith("v2"):
        return copy_of_sample(kind, path).read_bytes()
    points = np.random.default_rng(0).integers(0, 500, (300, 3 if kind == "3-D" else 2)) / 10
    points[7], points[::30] = np.pi, np.nan  # one is off the grid
    values = ROWS if kind in TREES else COLUMNS[kind.removeprefix("plain ")]()
    options = {"leafsize": 4, "invalid": "skip", "compress": kind not in PLAIN}
    options["key"] = "x" if kind.endswith("key") else None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kdstore.building.segment_plan._MOST_PACKED_SHARE", np.inf)
        if kind == "wide rows":
            patch.setattr("kdstore.format.schema.MAX_NARROW_ROWS", 0)
        kdstore.build(points, path, columns={"x": values}, **options, **TREES.get(kind, {}))
        if kind == "deleted":
            kdstore.update(path, delete=range(0, 300, 20))
    return path.read_bytes()


def parts_of(kind, forgery):
    """Name the sections or arrays that are what a kind of sample is for."""
    of_tree = [name for name in forgery.spans() if not name.startswith("column")]
    of_column = [name for name in forgery.spans() if "/" in name]
    return list(forgery.spans()) if kind in RELEASED else of_tree if kind in TREES else of_column


def test_the_samples_have_every_section_and_array(tmp_path):
    found = set()
    for kind in (*TREES, *COLUMNS.keys() - {"decimals"}):
        forgery = Forgery(build_sample(kind, tmp_path / kind))
        assert "packed" in forgery.header["requires"]
        found |= {name.split("/")[-1] for name in parts_of(kind, forgery)}
    assert found >= {
        *("leaf_starts", "packed_points", "packed_rows", "row_blocks", "sorted_rows"),
        *("degree_boxes", "gaps", "values", "corrections", "offsets", "text"),
        *("least", "greatest", "flags", "masks", "key_filter", "key_starts", "key_entries"),
    }


@pytest.mark.parametrize("kind", KINDS)
def test_kernels_survive_any_content(rng, path, kind):
    content = build_sample(kind, path)
    assert survive(path)
    names, accepted = parts_of(kind, Forgery(content)), []
    for name in np.resize(names, 24):
        forgery = Forgery(content)
        scribble(rng, forgery.section(name, "u1"))
        accepted.append(survive(forgery.write(path)))
    assert not all(accepted)


@pytest.mark.parametrize(
    "kind", [*TREES, "grid", "text", "codes", "vectors", "plain text", *KEYS, "v2-sphere"]
)
def test_kernels_survive_bytes_that_change_after_their_check(rng, path, kind):
    build_sample(kind, path)
    assert survive_changing_bytes(rng, path, 24)  # the changes did reach the kernels


@pytest.mark.parametrize("kind", KINDS)
def test_any_value_in_a_header_is_survived(rng, path, kind):
    forgery = Forgery(build_sample(kind, path))
    is_of_column = kind not in (*TREES, *RELEASED)
    fields = fields_in(forgery.header["content"]["columns"] if is_of_column else forgery.header)
    accepted = []
    for holder, key in fields:
        original = holder[key]
        (holder[key],) = odd_values(rng, original, 1)
        accepted.append(survive(forgery.write(path)))
        holder[key] = original
    assert not all(accepted)


@pytest.mark.parametrize("kind", KINDS)
def test_a_flipped_byte_gives_the_right_answer_or_an_error(rng, path, kind):
    forgery = Forgery(build_sample(kind, path))
    spread_out(forgery)
    content, expected = forgery.write(path).read_bytes(), answers(kdstore.open(path))
    with open(path, "r+b", buffering=0) as file:
        for name in parts_of(kind, forgery):
            start, size = forgery.spans()[name]
            for offset in forgery.body_offset + start + np.array([0, rng.integers(size), size - 1]):
                os.pwrite(file.fileno(), bytes([content[offset] ^ 1 << rng.integers(8)]), offset)
                assert_right_or_refused(path, expected)
                os.pwrite(file.fileno(), content[offset : offset + 1], offset)


def spread_out(forgery):
    """Put each section and array astride two blocks of its own, so that no other check saves it."""

    def astride(end, content):
        return bytes(-end % 4096 + 8192 - max(64, len(content) // 128 * 64 % 4096)) + content

    sections = {name: forgery.section(name, "u1").tobytes() for name in forgery.spans()}
    for name in (name for name in sections if "/" in name):
        section, array = name.split("/")
        start = len(sections[section])
        sections[section] += astride(start, sections[name])
        place = forgery.header["content"]["columns"][0]["arrays"][array]
        place[0] = len(sections[section]) - place[1]
    for name, content in sections.items():
        if "/" not in name:
            gap = len(astride(len(forgery.body), content)) - len(content)
            is_spread = any(other.startswith(f"{name}/") for other in sections)
            gap = -len(forgery.body) % 4096 if is_spread else gap
            forgery.body = np.append(forgery.body, np.zeros(gap, np.uint8))
            forgery.set_section(name, content)


def assert_verify_says(forgery, path, message):
    with pytest.raises(FormatError, match=message):
        kdstore.open(forgery.write(path)).verify()
    survive(path)


@pytest.mark.parametrize(
    ("kind", "name", "count", "index", "added", "message"),
    [
        ("flat", "packed_rows", 300, 5, 300, r"row \d+ of only 300"),
        ("flat", "packed_rows", 300, 5, -300, r"row \d+ of only 300"),
        ("flat", "packed_rows", 300, 290, 30, "row 30 twice"),
        ("flat", "row_blocks", 300, 0, -1, "does not lead to a row"),
        ("flat", "leaf_starts", 129, 128, 1, "leaf lies outside its section"),
        ("flat", "leaf_starts", 129, 7, -(2**40), "leaf lies outside its section"),
        ("deleted", "sorted_rows", 285, 0, -1, "index of rows"),
        ("deleted", "row_blocks", 285, slice(None), 1, "does not lead to a row"),
        ("gaps", "column.0/gaps", 300, slice(None), 2, "gap of an unknown kind"),
        ("grid", "column.0/gaps", 300, 5, 3, "gap of an unknown kind"),
        ("vectors", "column.0/gaps", 300, 5, 2, "gap of an unknown kind"),
        ("codes", "column.0/values", 300, 5, 256, "code that stands for no text"),
        ("codes", "column.0/offsets", 11, 3, 99, "offsets that fall, or lie outside"),
        ("text", "column.0/offsets", 301, 128, -20, "offsets that fall, or lie outside"),
        ("text", "column.0/offsets", 301, 300, 1, "offsets that fall, or lie outside"),
        ("text", "column.0/offsets", 301, 1, 1, "not UTF-8"),
        ("grid", "column.0/corrections", 300, slice(None), 1, "summaries of column 'x'"),
        ("codes", "column.0/masks", 4 * GROUPS, 0, -1, "summaries of column 'x'"),
        ("plain codes", "column.0/masks", 4 * GROUPS, -1, 1, "summaries of column 'x'"),
    ],
)
def test_verify_says_which_array_is_false(path, kind, name, count, index, added, message):
    forgery = Forgery(build_sample(kind, path))
    with forgery.integers(name, count):
        pass
    assert survive(forgery.write(path))
    with forgery.integers(name, count) as values:
        values[index] += added
    assert_verify_says(forgery, path, message)


@pytest.mark.parametrize("kind", [*COLUMNS, "plain grid", "plain text"])
def test_verify_finds_any_false_summary(path, kind):
    content = build_sample(kind, path)
    for name in ("least", "greatest", "flags"):
        for group in (0, GROUPS - 1):
            forgery = Forgery(content)
            with forgery.integers(f"column.0/{name}", GROUPS) as values:
                values[group] ^= 1
            assert_verify_says(forgery, path, "summaries of column 'x'")


@pytest.mark.parametrize(("kind", "name"), [("codes", "values"), ("text", "offsets")])
def test_verify_looks_under_gaps_as_a_comparison_does(path, kind, name):
    forgery = Forgery(build_sample(kind, path))
    with forgery.integers("column.0/gaps", 300) as gaps:
        gaps[-1] = 1  # which is in no summary, as it has no point
    assert survive(forgery.write(path))
    with forgery.integers(f"column.0/{name}", 300 + (kind == "text")) as values:
        values[-1] += 200
    assert_verify_says(forgery, path, "column 'x' has")


@pytest.mark.parametrize("kind", ["grid", "gaps", "text", "codes", "plain codes", "number key"])
def test_kernels_survive_any_content_of_summaries_that_can_be_read(rng, path, kind):
    """Scribbles mostly spoil an array's packing, so a search would never act on its values."""
    content = build_sample(kind, path)
    arrays = ["least", "greatest", "flags", *["masks"] * kind.endswith("codes")]
    for name, false in product(arrays, (0, 1, 2, 2**63 - 1, -(2**63))):
        forgery = Forgery(content)
        with forgery.integers(f"column.0/{name}", GROUPS * (4 if name == "masks" else 1)) as values:
            values[rng.random(len(values)) < rng.choice([0.3, 1])] = false
        survive(forgery.write(path))


@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize(
    ("name", "count"), [("key_filter", 51), ("key_starts", 52), ("key_entries", 300)]
)
def test_kernels_survive_any_content_of_a_key_table_and_verify_finds_it(
    rng, path, kind, name, count
):
    content = build_sample(kind, path)
    for place in (0, rng.integers(count), -1, slice(None)):
        for flipped in (1, 256, 1 << 17, -1, -(2**63)):
            forgery = Forgery(content)
            with forgery.integers(f"column.0/{name}", count) as values:
                values[place] ^= flipped
            assert_verify_says(forgery, path, "table of key 'x'")


@pytest.mark.parametrize("kind", KEYS)
def test_any_array_of_a_key_table_may_be_absent_or_constant(path, kind):
    content = build_sample(kind, path)
    with Forgery(content).integers("column.0/key_starts", 52) as starts:
        plain = starts.astype("u2").tobytes()
    for name, constant in product(("key_filter", "key_starts", "key_entries"), (None, -1, 0, 300)):
        forgery = Forgery(content)
        section = forgery.section("column.0", "u1").tobytes()
        forgery.set_section("column.0", section + plain)
        arrays = forgery.header["content"]["columns"][0]["arrays"]
        arrays["key_starts"] = [len(section), len(plain), 2]
        kdstore.open(forgery.write(path)).verify()
        arrays.pop(name) if constant is None else arrays.update({name: constant})
        assert_verify_says(forgery, path, "table of key 'x'")


def test_verify_goes_through_a_key_table_in_steps(path, monkeypatch):
    monkeypatch.setattr("kdstore.index.verify_columns._STEP_SLOTS", 4)
    content = build_sample("text key", path)
    kdstore.open(path).verify()
    for place in range(1, 13):
        forgery = Forgery(content)
        with forgery.integers("column.0/key_entries", 300) as entries:
            entries[place] = entries[place - 1]
        with pytest.raises(FormatError, match="table of key 'x'"):
            kdstore.open(forgery.write(path)).verify()


@pytest.mark.parametrize(("name", "value"), [("values", -97), ("gaps", 1)])
def test_verify_finds_a_key_that_is_repeated_or_missing(path, name, value):
    forgery = Forgery(build_sample("plain number key", path))
    with forgery.integers(f"column.0/{name}", 300) as values:
        values[-1] = value  # which is in no summary, as it has no point
    assert_verify_says(forgery, path, "key")


def test_verify_finds_a_repeated_key_under_a_table_that_fits(path, monkeypatch):
    monkeypatch.setattr("kdstore.building.new_points.require_keys", lambda *_, **__: None)
    kdstore.build(np.outer(ROWS, [1, 2]), path, columns={"x": ROWS % 299}, key="x")
    assert_verify_says(Forgery(path.read_bytes()), path, "is missing, repeated")


def test_verify_finds_a_boolean_that_reads_as_true_but_would_not_compare_so(path):
    forgery = Forgery(build_sample("plain flags", path))
    forgery.section("column.0/values", "u1")[:] *= 2
    assert_verify_says(forgery, path, "neither 0 nor 1")


def test_codes_have_no_grid_or_corrections(path):
    forgery = Forgery(build_sample("codes", path))
    expected, (column,) = answers(kdstore.open(path)), forgery.header["content"]["columns"]
    column["grid"], column["arrays"]["corrections"] = [0.0, 0.0, 1.0, 257], 256
    assert answers(kdstore.open(forgery.write(path))) == expected
    assert survive(path)


@pytest.mark.parametrize("section", ["run_rows", "run_slots"])
def test_verify_finds_false_runs_in_a_released_file(path, section):
    content = build_sample("v2-updated-file", path)
    for place in range(1, len(Forgery(content).section(section, "u4"))):
        for value in (0, 20):
            forgery = Forgery(content)
            forgery.section(section, "u4")[place] = value
            assert_verify_says(forgery, path, "runs of")


def test_verify_finds_rows_without_points_that_do_not_rise(path):
    forgery = Forgery(build_sample("flat", path))
    with forgery.integers("packed_rows", 300) as rows:
        rows[-2:] = rows[-2:][::-1].copy()
    assert_verify_says(forgery, path, "no point do not rise")


@pytest.mark.parametrize("text", [b"1e+5", b"NaN ", b"-.50", b"1,50", b"01.5", b"\xff.50"])
def test_a_decimal_that_is_none_is_damage(path, text):
    forgery = Forgery(build_sample("decimals", path))
    digits = forgery.section("column.0/text", "u1")
    digits[:] = np.frombuffer(digits.tobytes().replace(b"1.50", text), np.uint8)
    with pytest.raises(FormatError, match="column 'x' holds"):
        kdstore.open(forgery.write(path)).columns["x"][150]
    assert_verify_says(forgery, path, "column 'x' holds")


@pytest.mark.parametrize("kind", ["flat", "float32", "sphere"])
def test_any_grid_of_an_axis_is_survived(rng, path, kind):
    forgery = Forgery(build_sample(kind, path))
    axis = forgery.header["content"]["packed_axes"][1]
    for place, original in enumerate(list(axis)):
        for axis[place] in odd_values(rng, original, 10):
            survive(forgery.write(path))
        axis[place] = original
    axis[1] += 1000 * axis[2]
    assert_verify_says(forgery, path, "header does not allow" if kind == "sphere" else "a box")


@pytest.mark.parametrize("width", [0, 1, 7, 8, 31, 33, 55, 56, 57, 62, 63])
def test_kernels_survive_any_width_at_the_end_of_the_body(path, width):
    """Reads overrun the last run, into the 64 bytes that are all that must follow a section."""
    content, bits = build_sample("sphere", path), width + (width == 63)

    def use(forgery):
        assert not survive(forgery.write(path))
        answers(in_memory(np.fromfile(path, np.uint8)))

    forgery = Forgery(content)
    axes = forgery.header["content"]["packed_axes"]
    record = b"".join(bytes([width]) + bytes(x[5] + -(-3 * bits // 8)) for x in axes)
    size = -(-len(record) // 64) * 64
    with forgery.integers("leaf_starts", 129) as starts:
        starts[:] = size - len(record)
    forgery.set_section("packed_points", record.rjust(size, b"\0"))
    use(forgery)
    forgery, size = Forgery(content), 1 + 16 * bits
    start = -(9 + size) % 64
    entry = (width | start << 11).to_bytes(3, "little")
    forgery.set_section("packed_rows", entry * 3 + bytes(start + size))
    use(forgery)


@pytest.mark.parametrize("claimed", [-(2**63), 2**64 - 1])
def test_a_false_plain_size_does_not_cut_a_folder_into_crumbs(path, claimed):
    kdstore.build(np.outer(ROWS, [1, 2]), path, columns={"x": ROWS})
    forgery = Forgery(path.read_bytes())
    forgery.header["content"]["columns"][0]["plain_bytes"] = claimed
    tree = kdstore.open(forgery.write(path)).updated(delete=range(200))
    assert (len(tree.segments), tree.columns["x"][250]) == (1, 250)


@pytest.mark.parametrize("compress", [False, True])
def test_a_file_with_no_slots_may_have_an_index_of_rows(path, compress):
    kdstore.build(np.full((3, 2), np.nan), path, invalid="skip", compress=compress)
    forgery = Forgery(path.read_bytes())
    forgery.set_section("row_order", b"")
    assert survive(forgery.write(path))


def test_verify_does_not_count_through_slots_that_nothing_backs(path):
    forgery = Forgery(build_sample("v2-wide-rows", path))
    column = {"name": "x", "type": "polygon", "has_missing": False, "text_bytes": 0}
    forgery.header["content"] |= {"n": 2**48, "columns": [column]}
    kdstore.open(forgery.write(path)).verify()
