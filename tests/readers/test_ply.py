"""PLY as other programs write it."""

import struct

import pytest
from reading import columns_of, tree_of

import kdstore

BODIES = {
    "ascii": b"0 0 1\n1 0 0\n2 0 True\n3 0 false\n",
    "binary_little_endian": b"".join(
        struct.pack("<ffB", i, 0, x) for i, x in enumerate(b"\1\0\xff\0")
    ),
    "binary_big_endian": b"".join(struct.pack(">ffB", i, 0, x) for i, x in enumerate(b"\1\0\2\0")),
}


@pytest.mark.parametrize("encoding", BODIES)
def test_a_property_of_type_bool(tmp_path, encoding):
    header = (
        f"ply\nformat {encoding} 1.0\nelement vertex 4\n"
        "property float x\nproperty float y\nproperty bool seen\nend_header\n"
    )
    (tmp_path / "a.ply").write_bytes(header.encode() + BODIES[encoding])
    tree = kdstore.KDTree(kdstore.read(tmp_path / "a.ply", keep="seen"))
    seen = tree.take([0, 1, 2, 3])["seen"]
    assert tree.data[:, 0].tolist() == [0, 1, 2, 3]
    assert (seen.dtype, seen.tobytes()) == (bool, b"\1\0\1\0")


def read_ply(folder, declarations, body, encoding="ascii", above=""):
    header = f"ply\nformat {encoding} 1.0\n{above}{declarations}end_header\n"
    (folder / "a.ply").write_bytes(header.encode() + body)
    return tree_of(folder / "a.ply", keep="all")


def vertices(count, *others):
    properties = "".join(f"property {x}\n" for x in ("float x", "float y", *others))
    return f"element vertex {count}\n{properties}"


def test_a_header_in_utf_8(tmp_path):
    remark = "comment 全 element of the survey\n"  # whose byte 0x85 ends a line in Latin-1
    tree = read_ply(tmp_path, vertices(1, "short höhe"), b"1 2 3\n", above=remark)
    assert columns_of(tree) == {"höhe": [3]}


def test_long_integers_are_not_rounded_by_a_float_in_another_line(tmp_path):
    tree = read_ply(tmp_path, vertices(2, "int64 id"), b"1 2 9007199254740993\n3 4 1.0\n")
    assert columns_of(tree) == {"id": [2**53 + 1, 1]}
    with pytest.raises(ValueError, match=r"vertex 0 is .* does not fit"):
        read_ply(tmp_path, vertices(1, "int64 id"), b"1 2 9007199254740993.0\n")


@pytest.mark.parametrize(
    ("encoding", "body"),
    [("ascii", b"\n\n7\n1 2\n"), ("binary_big_endian", struct.pack(">hff", 7, 1, 2))],
)
def test_earlier_elements_are_passed_over_and_a_false_count_is_refused(tmp_path, encoding, body):
    earlier = "element bare 2\nelement camera 1\nproperty short zoom\n"
    assert read_ply(tmp_path, vertices(1), body, encoding, earlier).data.tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="cut short: it has 1 of"):
        read_ply(tmp_path, vertices(10**7), body, encoding, earlier)
