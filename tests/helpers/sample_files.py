"""Small input files for the command."""

import laspy
import numpy as np
import pyproj

PLACES = """\
id,name,latitude,longitude,countrycode,population,zip
1,Sydney,-33.8679,151.2073,AU,5000000,02000
2,"Paris, Île",48.8534,2.3488,FR,2000000,75001
3,Windhoek,-22.5594,17.0832,NA,400000,
4,Labasa,-16.4332,179.3645,FJ,30000,01234
"""


def write_places(path):
    path.write_text(PLACES, encoding="utf-8")
    return path


def write_las(path, points, crs=None, **header):
    las = laspy.create(**{"point_format": 3, **header})
    if crs:
        las.header.add_crs(pyproj.CRS(crs))
    las.header.scales, las.header.offsets = [0.25] * 3, [1000, 0, 0]
    las.x, las.y, las.z = points.T * 1.0
    las.classification = points[:, 0] % 32
    las.write(path)
    return path


def write_ply(path, points, encoding="ascii", kind="double", remarks=""):
    """With a face after the vertices."""
    properties = "".join(f"property {kind} {axis}\n" for axis in "xyz")
    header = (
        f"ply\nformat {encoding} 1.0\n{remarks}element vertex {len(points)}\n{properties}"
        "element face 1\nproperty list uchar uchar vertex_indices\nend_header\n"
    )
    if encoding == "ascii":
        body = "".join(f"{x} {y} {z}\n" for x, y, z in points).encode() + b"2 0 0\n"
    else:
        dtype = np.dtype(kind.replace("float", "f4")).newbyteorder(
            ">" if "big" in encoding else "<"
        )
        body = np.asarray(points, dtype).tobytes() + bytes([2, 0, 0])
    path.write_bytes(header.encode() + body)
    return path
