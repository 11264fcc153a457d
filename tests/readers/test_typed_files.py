"""kdstore.read, on formats with types, units and coordinate systems."""

import gzip
import os
import struct
from pathlib import Path

import astropy.units as u
import laspy
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from astropy.time import Time
from numpy.testing import assert_allclose
from oracle import memory_growth
from reading import columns_of, tree_of
from sample_files import write_las, write_ply

import kdstore

pytestmark = pytest.mark.usefixtures("command")  # for its scratch folder

POINTS = np.array([[1001, 2, 3], [1004, 5, 6], [1007, 8, 9]])


@pytest.mark.parametrize(
    ("name", "format_"),
    [
        ("a.fits", "fits"),
        ("a.fits.gz", "fits"),
        ("a.ecsv", "ascii.ecsv"),
        ("ecsv.csv", "ascii.ecsv"),
        ("a.vot", "votable"),
        ("a.xml", "votable"),
        ("a.tbl", "ascii.ipac"),
        ("ipac.txt", "ascii.ipac"),
        ("a.parquet", "parquet"),
    ],
)
@pytest.mark.parametrize("unit", ["deg", "rad", "h"])
def test_astronomers_tables_keep_their_types_and_units(name, format_, unit):
    scale = {"deg": 1, "rad": np.pi / 180, "h": 1 / 15}[unit]
    table = Table({"dec": [-3600, 7200, 0] * u.arcsec, "ra": np.array([15.0, 300, 45]) * scale})
    table["ra"].unit = unit
    table["id"] = MaskedColumn([2**62 + 1, 0, 7], mask=[0, 1, 0])
    table["name"], table["flux"] = ["a b", "c", "d"], [1.5, 2.5, 3.5] * u.Jy
    table.write(name, format=format_)
    tree = tree_of(name, keep=["id", "name", "flux"])
    assert (tree.coords, tree.columns["flux"].unit) == ("radec", "Jy")
    assert_allclose(tree.data, [[15, -1], [300, 2], [45, 0]], rtol=1e-12)
    assert columns_of(tree) == {
        "id": [2**62 + 1, None, 7],
        "name": ["a b", "c", "d"],
        "flux": [1.5, 2.5, 3.5],
    }


def test_fits_tables_are_chosen_scaled_and_read_in_blocks(monkeypatch):
    monkeypatch.setattr("kdstore.readers.astronomy._BLOCK_BYTES", 50)
    stars = Table({"RA": ["01 00 00", "02:00:00", "03h00m"], "DEC": np.float32([1, 2, 3])})
    stars["count"], stars["flag"] = np.uint16([1, 65535, 3]), [True, False, True]
    stars["curve"] = np.array([np.ones(1), np.ones(5), np.ones(2)], object)
    text = fits.TableHDU.from_columns(
        [fits.Column(x, "F8.2", array=[1.25]) for x in "xy"], name="T"
    )
    parts = [fits.PrimaryHDU(), fits.BinTableHDU(Table({"log": [1]})), fits.BinTableHDU(stars)]
    fits.HDUList(parts).writeto("a.fits")
    tree = tree_of("a.fits", keep=["count", "flag"])
    assert tree.data.tolist() == [[15, 1], [30, 2], [45, 3]]
    assert columns_of(tree) == {"count": [1, 65535, 3], "flag": [True, False, True]}
    fits.HDUList([*parts, text]).writeto("b.fits")
    with pytest.raises(ValueError, match="tables 1, 2, 3 T; choose one with table="):
        tree_of("b.fits")
    assert tree_of("b.fits", table="t").data.tolist() == [[1.25, 1.25]]
    Table({"x": np.zeros(999), "y": np.zeros(999)}).write("cut.fits")
    os.truncate("cut.fits", 9000)
    with pytest.raises(ValueError, match="cut short"):
        tree_of("cut.fits")


def test_flat_units_are_made_alike_or_refused():
    Table({"x": [1.0] * u.kpc, "y": [500.0] * u.pc, "v": [3.0] * u.km / u.s}).write("a.ecsv")
    tree = tree_of("a.ecsv")
    assert (tree.unit, tree.data.tolist()) == ("kpc", [[1, 0.5]])
    with pytest.raises(ValueError, match="kpc and km / s, which cannot be added"):
        tree_of("a.ecsv", axes=["x", "v"])
    assert tree_of("a.ecsv", axes=["x", "v"], coords="cartesian").data.tolist() == [[1, 3]]


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["a.fits", "a.ply", "a.npy"])
def test_a_large_file_is_streamed(rng, path, name):
    points = rng.integers(99, size=(1000, 3)) * 1.0
    for target, repeats in (("small-" + name, 1), (name, 4000)):
        if name == "a.ply":
            head, body = write_ply(Path(target), points).read_text()[:-6].split("end_header\n")
            head = head.replace("1000", str(1000 * repeats))
            Path(target).write_text(f"{head}end_header\n{body * repeats}")
        elif name == "a.fits":
            Table(np.tile(points, (repeats, 1)), names=[*"xyz"]).write(target)
        else:
            np.save(target, np.tile(points, (repeats, 1)))
    build = 'kdstore.build(kdstore.read("{}"), sys.argv[1], memory="16MB")'
    # The points are 96 MB.
    assert memory_growth(build.format("small-" + name), build.format(name), path) < 64e6
    assert kdstore.open(path).n == 4_000_000


def test_an_npy_file_cut_short_while_it_is_read_is_an_error():
    np.save("a.npy", np.zeros((1 << 20, 2)))
    chunks = iter(kdstore.read("a.npy"))
    next(chunks)
    os.truncate("a.npy", 1000)
    with pytest.raises(ValueError, match="cut short"):
        next(chunks)


def test_tiles_in_different_systems_are_refused_unless_that_is_overridden(command):
    write_las(Path("32.las"), POINTS, 32632)
    write_las(Path("wkt.las"), POINTS, 32632, point_format=6, file_version="1.4")
    write_las(Path("33.las"), POINTS, 32633)
    write_las(Path("none.las"), POINTS)
    command("build 32.las none.las wkt.las -o out.kds")
    assert "UTM zone 32N (EPSG:32632)" in command("info out.kds")[0]
    for line in ("build none.las 32.las 33.las -o out.kds", "query out.kds 33.las"):
        message = command(line, status=1)[1]
        assert all(word in message for word in ("zone 32N", "zone 33N", "--ignore-crs"))
        command(f"{line} --ignore-crs")
        command("build 32.las -o out.kds")


def test_degrees_are_not_added_to_heights(command):
    write_las(Path("a.las"), POINTS - [1000, 0, 0], 4326)
    message = command("build a.las -o out.kds", status=1)[1]
    assert all(word in message for word in ("degrees", "metres", "--coords cartesian"))
    assert tree_of("a.las", coords="cartesian").m == 3
    assert tree_of("a.las", axes=["x", "y"]).coords == "lonlat"
    assert tree_of("a.las", coords="latlon").data[0].tolist() == [2, 1]


def test_heights_in_another_unit_are_converted():
    write_las(Path("a.las"), POINTS, "EPSG:26910+8228", point_format=6, file_version="1.4")
    assert_allclose(tree_of("a.las").data, POINTS * [1, 1, 0.3048])


def test_las_flags_counts_and_gaps(command):
    las = laspy.read(write_las(Path("a.las"), POINTS, file_version="1.4"))
    las.add_extra_dim(
        laspy.ExtraBytesParams("depth", "i2", scales=[0.5], offsets=[0], no_data=[-9])
    )
    las.points.array["depth"], las.withheld = [2, 4, -9], [0, 1, 0]
    las.write("a.las")
    content = bytearray(Path("a.las").read_bytes())
    content[107:111], content[247:255] = struct.pack("<I", 3), bytes(8)
    Path("a.las").write_bytes(content)
    assert "skipped 1 withheld" in command("build a.las -o out.kds --keep depth")[1]
    for tree in (kdstore.open("out.kds"), tree_of("a.las", keep="depth")):
        assert (tree.n, tree.n_indexed, list(tree.columns["depth"])) == (3, 2, [1, 2, None])
    assert tree_of("a.las", withheld=True).n_indexed == 3


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"ply\n", b"ply \n"),
        (b" 1.0\n", b" 1.0\nCreated by a scanner\ncomment \xe9\n"),
        (b"element vertex", b"element nothing 0\nproperty list uchar int i\nelement vertex"),
        (b"end_header\n", b"end_header\r\n"),
    ],
)
def test_ply_as_exported(encoding, old, new):
    points = [[0.5, 5400000.12, 1], [0.25, 5400000.24, 2]]
    file = write_ply(Path("a.ply"), points, encoding, "float" if encoding == "ascii" else "double")
    Path("a.ply.gz").write_bytes(gzip.compress(file.read_bytes().replace(old, new, 1)))
    assert tree_of("a.ply.gz").data.tolist() == points


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
def test_ply_lists_before_and_among_the_vertices(encoding):
    header = (
        f"ply\nformat {encoding} 1.0\nelement face 1\nproperty list uchar uchar i\n"
        "element vertex 2\nproperty uchar x\nproperty list uchar uchar views\n"
        "property uchar y\nend_header\n"
    )
    rows = [[2, 0, 1], [5, 2, 9, 9, 6], [7, 0, 8]]
    text = "".join(" ".join(map(str, row)) + "\n" for row in rows).encode()
    Path("a.ply").write_bytes(
        header.encode() + (text if encoding == "ascii" else b"".join(map(bytes, rows)))
    )
    assert tree_of("a.ply").data.tolist() == [[5, 6], [7, 8]]


def test_a_ply_vertex_that_does_not_fit_is_named():
    file = write_ply(Path("a.ply"), POINTS)
    file.write_text(file.read_text().replace("1004 5 6", "1004 5"))
    with pytest.raises(ValueError, match="vertex 1 is '1004 5'"):
        tree_of("a.ply")


@pytest.mark.parametrize(
    ("name", "options", "count", "first"),
    [
        ("old-compressor.laz", {}, 1065, [637012.24, 849028.31, 431.66]),
        ("points-list.parquet", {"coords": "cartesian"}, 1065, [637012.24, 849028.31, 431.66]),
        ("points-wkb.parquet", {"coords": "cartesian"}, 1065, [637012.24, 849028.31, 431.66]),
        ("gaia-archive.ecsv", {}, 5, [280.0002534562339, -60.00259557514462]),
        ("irsa.tbl", {}, 6, [330.347004, -2.774481]),
    ],
)
def test_public_files(real_data, command, name, options, count, first):
    tree = tree_of(real_data(f"public/{name}"), **options)
    assert tree.n == count
    assert_allclose(tree.data[0], first, rtol=1e-15)
    if options:
        line = f"build '{real_data(f'public/{name}')}' -o out.kds"
        assert "--coords cartesian" in command(line, status=1)[1]


def test_a_false_declaration_of_degrees_is_noted_and_not_believed(real_data):
    notes = []
    tree = tree_of(real_data("lone-star.laz"), notes=notes.append)
    assert (tree.coords, tree.crs, "not in degrees" in notes[-1]) == ("cartesian", None, True)


@pytest.mark.parametrize("name", ["a.fits", "a.ecsv", "a.parquet"])
def test_a_mask_saved_as_a_column_is_applied(name):
    table = Table({x: MaskedColumn([0, 5], mask=[1, 0]) for x in ("ra", "dec", "id")})
    table.write(name, **({} if "parquet" in name else {"serialize_method": "data_mask"}))
    tree = tree_of(name, keep="id", skip_invalid=True)
    assert (tree.n_indexed, list(tree.columns["id"])) == (1, [None, 5])


@pytest.mark.parametrize("name", ["a.fits", "a.ecsv", "a.parquet"])
@pytest.mark.parametrize(
    "frame",
    [
        {"frame": "icrs"},
        {"frame": "fk5"},
        {"frame": "fk5", "equinox": Time(2451545.0, format="jd", scale="tt")},
        {"frame": "fk4"},
        {"frame": "fk5", "equinox": "J2025.5"},
    ],
)
def test_a_saved_skycoord_does_not_lose_its_frame(name, frame):
    sky = SkyCoord([10], [20], unit="deg", **frame)
    Table({"pos": sky}).write(name)
    assert_allclose(tree_of(name).data, in_icrs(sky), rtol=1e-12)
    assert tree_of(name, ignore_crs=True).data.tolist() == [[10, 20]]


def in_icrs(sky):
    return np.stack([sky.icrs.ra.deg, sky.icrs.dec.deg], axis=1)


def write_votable(systems, refs):
    fields = "".join(f'<FIELD name="{x}" datatype="double" {ref}/>' for x, ref in refs.items())
    Path("a.vot").write_text(
        f'<?xml version="1.0"?><VOTABLE version="1.3"><RESOURCE>{systems}<TABLE>{fields}<DATA>'
        f"<TABLEDATA><TR>{'<TD>10</TD><TD>20</TD>' * (len(refs) // 2)}</TR></TABLEDATA>"
        "</DATA></TABLE></RESOURCE></VOTABLE>"
    )


def write_with_keywords(name, keywords, axes=("ra", "dec")):
    table = Table([[10.0], [20.0]], names=axes)
    if name == "a.tbl":
        table.meta["keywords"] = {key.lower(): {"value": x} for key, x in keywords.items()}
        table.write(name, format="ascii.ipac", overwrite=True)
    else:
        table.meta.update(keywords)
        table.write(name, overwrite=True)


OLD_COOSYS = '<COOSYS ID="old" system="eq_FK4" equinox="B1950"/>'


def write_in_b1950(name, *axes):
    if name == "a.vot":
        write_votable(OLD_COOSYS, dict.fromkeys(axes, 'ref="old"'))
    else:
        write_with_keywords(name, {"EQUINOX": "B1950" if name == "a.tbl" else 1950.0}, axes)


def check_frame(paths, refused, **options):
    if refused:
        with pytest.raises(ValueError, match=f"declared in {refused}, .*ignore_crs"):
            tree_of(paths, **options)
    assert tree_of(paths, ignore_crs=bool(refused), **options).data[-1].tolist() == [10, 20]


@pytest.mark.parametrize("name", ["a.fits", "a.vot", "a.tbl"])
def test_an_old_equinox_is_refused_unless_the_names_say_their_own(name):
    write_in_b1950(name, "ra", "dec")
    with pytest.raises(ValueError, match="of equinox 1950"):
        tree_of(name)
    write_in_b1950(name, "RAB1950", "DEB1950")
    assert tree_of(name).data.tolist() == [[10, 20]]


@pytest.mark.parametrize(
    ("unit", "degrees"), [("rad", 180 / np.pi), ("mrad", 0.18 / np.pi), ("h", 15), ("m", 1)]
)
def test_ignoring_a_frame_keeps_the_units_of_angles(unit, degrees):
    table = Table({"ra": [1.0], "dec": [0.5]}, units=[unit, unit], meta={"EQUINOX": 1950.0})
    table.write("a.fits")
    assert_allclose(tree_of("a.fits", ignore_crs=True).data, [[degrees, degrees / 2]])
    assert tree_of("a.fits", ignore_crs=True, coords="cartesian").data.tolist() == [[1, 0.5]]


@pytest.mark.parametrize("copies", [["whole", "whole"], ["stripped"], ["stripped", "whole"]])
def test_fits_comments_as_other_tools_copy_them(copies):
    sky = SkyCoord([10], [20], unit="deg", frame="fk4")
    Table({"pos": sky}).write("saved.fits")
    data, header = fits.getdata("saved.fits", header=True)
    lines = list(header["COMMENT"])
    del header["COMMENT"]
    for copy in copies:
        for line in lines:
            header["COMMENT"] = line if copy == "whole" else line.strip()
    fits.writeto("a.fits", data, header)
    notes = []
    assert tree_of("a.fits", ignore_crs=True, notes=notes.append).data.tolist() == [[10, 20]]
    assert ("passed over" in notes[0]) == ("stripped" in copies)
    if "whole" in copies:
        assert_allclose(tree_of("a.fits").data, in_icrs(sky), rtol=1e-12)
    else:
        with pytest.raises(ValueError, match="damaged"):
            tree_of("a.fits")


@pytest.mark.parametrize("name", ["a.fits", "a.ecsv", "a.parquet", "a.tbl"])
@pytest.mark.parametrize(
    ("keywords", "refused"),
    [
        ({"RADESYS": "FK4"}, "FK4"),
        ({"RADESYS": "N/A", "RADECSYS": "GAPPT"}, "GAPPT"),
        ({"RADESYS": "N/A", "EQUINOX": 1975.0}, "a frame of equinox 1975"),
        ({"EPOCH": 1950.0}, "a frame of equinox 1950"),
        ({"EPOCH": 1950.0, "EQUINOX": 2000.0}, None),
        ({"EPOCH": 2016.0}, None),
        ({"RADECSYS": "J2000.0"}, None),
        ({"RADESYS": "ICRF", "EQUINOX": 2016.0}, None),
        ({"RADESYS": "N/A", "EQUINOX": -9999.0}, None),
    ],
)
def test_keywords_declare_a_frame_alike_in_every_format(name, keywords, refused):
    write_with_keywords(name, keywords)
    check_frame(name, refused)


@pytest.mark.parametrize(
    ("primary", "own", "refused"),
    [
        ({"RADESYS": "FK4"}, {}, "FK4"),
        ({"EQUINOX": 1975.0}, {"RADESYS": "FK5"}, "FK5 of equinox 1975"),
        ({"RADESYS": "FK4", "EQUINOX": 1950.0}, {"EQUINOX": 2000.0}, None),
        ({}, {"RADESYS": "ICRS", "RADE1": "FK4", "EQUI1": 1950.0}, "FK4 of equinox 1950"),
        ({}, {"EQUINOX": 1950.0, "RADE1": "ICRS"}, None),
        ({}, {"RADE3": "FK4"}, None),
    ],
)
def test_the_nearest_fits_keywords_count(primary, own, refused):
    table = fits.table_to_hdu(Table({"ra": [10.0], "dec": [20.0], "old": [9.0]}, meta=own))
    fits.HDUList([fits.PrimaryHDU(header=fits.Header(primary)), table]).writeto("a.fits")
    check_frame("a.fits", refused)


def test_a_fits_keyword_without_its_quotes_is_read():
    write_with_keywords("a.fits", {"EPOCH": "B1950"})
    Path("a.fits").write_bytes(Path("a.fits").read_bytes().replace(b"'B1950   '", b" B1950    "))
    check_frame("a.fits", "a frame of equinox 1950")


@pytest.mark.parametrize(
    ("systems", "others", "refused"),
    [
        (OLD_COOSYS, {}, "FK4 of equinox 1950"),
        (OLD_COOSYS, {"a": 'ref="old"', "b": 'ref="old"'}, None),
        (OLD_COOSYS + '<COOSYS ID="new" system="ICRS"/>', {}, None),
    ],
)
def test_a_votables_only_system_needs_no_reference(systems, others, refused):
    write_votable(systems, {"ra": "", "dec": "", **others})
    check_frame("a.vot", refused)


@pytest.mark.parametrize(
    ("axes", "alone", "mixed"),
    [
        (("RA_OBJ", "DEC_OBJ"), False, False),
        (("c1", "c2"), False, False),
        (("RAB1950", "DEB1950"), True, False),
        (("GLON", "GLAT"), True, False),
        (("RAJ2000", "DEJ2000"), True, True),
        (("RA_ICRS", "DE_ICRS"), True, True),
    ],
)
def test_only_a_name_that_states_a_system_overrides_a_header(axes, alone, mixed):
    write_with_keywords("icrs.fits", {})
    write_with_keywords("a.fits", {"RADESYS": "FK4"}, axes)
    check_frame("a.fits", None if alone else "FK4", axes=axes, coords="radec")
    check_frame(["icrs.fits", "a.fits"], None if mixed else "FK4", axes=[1, 2])


def test_a_header_says_nothing_of_places_on_earth():
    write_with_keywords("a.fits", {"RADESYS": "FK4"}, ("lat", "lon"))
    check_frame("a.fits", None)


@pytest.mark.parametrize(
    ("frame", "axes", "is_converted"),
    [
        ("fk4", ("ra", "dec"), True),
        ("fk4", ("RAB1950", "DEB1950"), False),
        ("galactic", ("ra", "dec"), True),
        ("galactic", ("glon", "glat"), False),
        ("barycentricmeanecliptic", ("ra", "dec"), True),
    ],
)
def test_a_saved_skycoord_joins_an_index_in_that_indexs_frame(frame, axes, is_converted):
    write_with_keywords("first.fits", {}, axes)
    sky = SkyCoord([10], [20], unit="deg", frame=frame)
    Table({"obs2000": sky}).write("a.ecsv")
    found = tree_of(["first.fits", "a.ecsv"], axes=[1, 2]).data[1:]
    assert_allclose(found, in_icrs(sky) if is_converted else [[10, 20]], rtol=1e-12)


def test_a_damaged_ecsv_header_is_refused_with_its_cause():
    Path("a.ecsv").write_text("# %ECSV 1.0\n# ---\n# datatype: [{name: x\nx y\n1 2\n")
    with pytest.raises(ValueError, match="cannot be read as ECSV: while parsing"):
        tree_of("a.ecsv")


def test_an_ecliptic_skycoord_is_no_place_on_earth():
    sky = SkyCoord([10], [20], unit="deg", frame="barycentricmeanecliptic")
    Table({"pos": sky}).write("a.ecsv")
    tree = tree_of("a.ecsv")
    assert tree.coords == "radec"
    assert_allclose(tree.data, in_icrs(sky), rtol=1e-12)


def test_files_given_as_queries_are_refused_by_their_type():
    np.save("a.npy", POINTS)
    with pytest.raises(ValueError, match="vectors of length 3 but is of type Files"):
        tree_of("a.npy").query(kdstore.read("a.npy"))


def with_geotiff_keys(name, keys):
    las = laspy.read(write_las(Path(name), POINTS))
    entries = [x for key, value in keys.items() for x in (key, 0, 1, value)]
    record = np.array([1, 1, 0, len(keys), *entries], "<u2").tobytes()
    las.vlrs.append(laspy.VLR("LASF_Projection", 34735, record_data=record))
    las.write(name)
    return name


@pytest.mark.parametrize(
    ("keys", "unit", "height"),
    [({4099: 9002}, "m", 0.9144), ({4096: 8228}, "m", 0.9144), ({3076: 9002}, "ft", 3)],
)
def test_units_in_geotiff_keys(keys, unit, height):
    tree = tree_of(with_geotiff_keys("a.las", {3072: 26910, **keys}))
    assert (tree.unit, tree.data[0, 2]) == (unit, pytest.approx(height))


def test_user_defined_projections_are_told_apart():
    tiles = [
        with_geotiff_keys(f"{i}.las", {2048: 4269, 3072: 32767, 3074: 16010 + i // 2})
        for i in range(3)
    ]
    assert tree_of(tiles[:2]).n == 6
    with pytest.raises(ValueError, match=r"16011.*16010"):
        tree_of(tiles)


def test_each_element_of_a_las_dimension_has_its_own_gap():
    las = laspy.read(write_las(Path("a.las"), POINTS, file_version="1.4"))
    las.add_extra_dim(laspy.ExtraBytesParams("pair", "2i2", no_data=[-1, -2]))
    las.pair = [[-1, -2], [-2, -1], [3, 4]]
    las.write("a.las")
    lines = kdstore.KDTree(POINTS).match(kdstore.read("a.las", keep="pair")).to_dicts()
    assert [line["pair"] for line in lines] == [None, [-2, -1], [3, 4]]


@pytest.mark.parametrize("ending", ["npy", "las", "ply", "fits", "parquet", "feather", "gpkg"])
def test_only_text_comes_from_a_pipe(ending):
    os.mkfifo(f"a.{ending}")
    with pytest.raises(ValueError, match=r"is a pipe, but \w+ is read only from a file"):
        tree_of(f"a.{ending}")
