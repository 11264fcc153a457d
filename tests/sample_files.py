"""Small input files for the command."""

import laspy

PLACES = """\
id,name,latitude,longitude,countrycode,zip
1,Sydney,-33.8679,151.2073,AU,02000
2,"Paris, Île",48.8534,2.3488,FR,75001
3,Windhoek,-22.5594,17.0832,NA,
4,Labasa,-16.4332,179.3645,FJ,01234
"""


def write_places(path):
    path.write_text(PLACES, encoding="utf-8")
    return path


def write_las(path, points):
    las = laspy.create(point_format=3)
    las.header.scales, las.header.offsets = [0.25] * 3, [1000, 0, 0]
    las.x, las.y, las.z = points.T * 1.0
    las.classification = points[:, 0] % 32
    las.write(path)
    return path
