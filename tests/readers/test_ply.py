"""PLY's properties of type bool, which pyntcloud and others write."""

import struct

import pytest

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
