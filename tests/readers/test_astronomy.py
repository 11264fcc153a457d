"""FITS, VOTable and ECSV files, against their specifications and what astropy writes."""

import json
from pathlib import Path

import astropy.units as u
import numpy as np
import pyarrow
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from astropy.time import Time
from numpy.testing import assert_allclose
from reading import tree_of

import kdstore
from kdstore import KDTree

pytestmark = pytest.mark.usefixtures("command")  # for its scratch folder

MAS = 1 / 3_600_000


def write(name, **columns):
    count = len(next(iter(columns.values())))
    table = Table({"x": np.arange(count) * 1.0, "y": np.zeros(count), **columns})
    table.write(name, format="votable" if name.endswith("vot") else None, overwrite=True)


def stored(name, column="v", **options):
    return list(tree_of(name, keep=column, **options).columns[column])


def carried(name, column="v"):
    lines = KDTree([[0, 0]]).match(kdstore.read(name, keep="all")).to_dicts()
    return [line[column] for line in lines]


def replace_bytes(name, old, new):
    data = Path(name).read_bytes()
    assert old in data
    Path(name).write_bytes(data.replace(old, new.ljust(len(old))))


@pytest.mark.parametrize("name", ["a.fits", "a.ecsv"])
@pytest.mark.parametrize(
    "frame",
    [
        {"frame": "icrs"},
        {"frame": "fk5"},
        {"frame": "fk5", "equinox": "J2025.5", "distance": 1 * u.AU},
        {"frame": "fk4", "obstime": "J1990"},
        {"frame": "galactic"},
        {"frame": "supergalactic"},
        {"frame": "barycentricmeanecliptic"},
        {"frame": "gcrs", "obstime": "J2010", "distance": 1 * u.AU},
    ],
    ids=lambda frame: frame["frame"],
)
def test_a_saved_skycoord_matches_itself(rng, name, frame):
    sky = SkyCoord(rng.uniform(0, 360, 200) * u.deg, rng.uniform(-89, 89, 200) * u.deg, **frame)
    Table({"pos": sky}).write(name)
    distances, rows = tree_of(name).query(sky)
    assert rows.tolist() == list(range(200))
    assert distances.max() < 0.01 * MAS
    assert KDTree(sky).match(kdstore.read(name))["distance"].max() < 0.01 * MAS


def test_a_saved_skycoord_is_converted_unless_frames_are_ignored():
    Table({"pos": SkyCoord([0, np.nan], [0, 0], unit="deg", frame="galactic")}).write("a.ecsv")
    for axes in (None, ["pos"], ["pos.l", "pos.b"]):
        notes = []
        tree = tree_of("a.ecsv", axes=axes, coords="radec", skip_invalid=True, notes=notes.append)
        assert tree.n_indexed == 1
        assert_allclose(tree.data[0], [266.40499, -28.93617], atol=1e-5)
        assert "a.ecsv: converting pos from GALACTIC to ICRS" in notes
    options = {"axes": [1, 2], "coords": "radec", "skip_invalid": True}
    assert tree_of("a.ecsv", ignore_crs=True, **options).data[0].tolist() == [0, 0]


def test_a_saved_skycoord_takes_the_frame_that_an_indexs_names_state():
    Table({"glon": [1.0], "glat": [2.0]}).write("first.ecsv")
    Table({"pos": SkyCoord([10], [20], unit="deg", frame="galactic").fk5}).write("a.ecsv")
    assert_allclose(tree_of(["first.ecsv", "a.ecsv"], axes=[1, 2]).data, [[1, 2], [10, 20]])


def test_a_saved_skycoord_is_no_place_on_earth():
    sky = SkyCoord([10], [20], unit="deg", frame="barycentricmeanecliptic")
    Table({"pos": sky}).write("a.ecsv")
    assert tree_of("a.ecsv").coords == "radec"
    with pytest.raises(ValueError, match="on the sky, which needs coords='radec'"):
        tree_of("a.ecsv", axes=["pos.lon", "pos.lat"])


def test_a_saved_frame_that_differs_by_row_is_refused():
    times = Time(["J1990", "J1991"])
    sky = SkyCoord([1, 2], [3, 4], unit="deg", frame="fk4", obstime=times)
    Table({"pos": sky}).write("a.ecsv")
    with pytest.raises(ValueError, match="declared in FK4"):
        tree_of("a.ecsv")


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
@pytest.mark.parametrize("fill", [None, 0, "most"])
def test_astropys_unsigned_gaps_are_missing(dtype, fill):
    most = np.iinfo(dtype).max
    values = [1, 2, most - 1, most // 2 + 1, 49727 % most]
    fill = most if fill == "most" else fill
    write("a.fits", v=MaskedColumn(values, dtype=dtype, mask=[0, 1, 0, 0, 0], fill_value=fill))
    assert stored("a.fits") == [1, None, *values[2:]]


@pytest.mark.parametrize(
    ("null", "expected"), [(-32768, [None, 32767, 65535]), (32767, [0, 32767, None])]
)
def test_the_standards_unsigned_gaps_are_missing(null, expected):
    write("a.fits", v=np.uint16([0, 32767, 65535]))
    fits.setval("a.fits", "TNULL3", value=null, ext=1)
    assert stored("a.fits") == expected


def test_fits_text_ends_at_a_nul():
    write("a.fits", v=["abQcd", "Qjunk", "e Q\tf", " full"])
    replace_bytes("a.fits", b"abQcd", b"ab\0\xffd")
    replace_bytes("a.fits", b"Qjunk", b"\0junk")
    replace_bytes("a.fits", b"e Q", b"e \0")
    assert stored("a.fits") == ["ab", "", "e", " full"]


def write_ascii_table(form, cells, **keywords):
    columns = [fits.Column(x, "I2", array=range(len(cells))) for x in "xy"]
    fits.TableHDU.from_columns([*columns, fits.Column("v", "A8", array=cells)]).writeto("a.fits")
    for key, value in keywords.items():
        fits.setval("a.fits", key, value=value, ext=1)
    replace_bytes("a.fits", b"'A8      '", f"'{form}'".encode())


@pytest.mark.parametrize(
    ("form", "keywords", "cells"),
    [
        ("A8", {}, {"None": "None", "": ""}),
        ("A8", {"TNULL3": "?"}, {"None": "None", "?": None}),
        ("I8", {"TNULL3": "*"}, {"12": 12, "*": None, "": None}),
        ("F8.3", {}, {"12345": 12.345, "      -5": -0.005, "12345.": 12345, "": None}),
        ("E8.2", {}, {"123E2": 123, "1.5D-1": 0.15, "1.5+3": 1500, "15-1": 0.015}),
        ("F8.0", {}, {"12345": 12345}),
        ("F8.1", {"TSCAL3": 2, "TZERO3": 1, "TNULL3": "*"}, {"15": 4, "*": None}),
    ],
)
def test_fits_ascii_tables_are_read_as_fortran_would(form, keywords, cells):
    write_ascii_table(form, list(cells), **keywords)
    assert stored("a.fits") == list(cells.values())


def test_fits_columns_need_no_names_of_their_own():
    write("a.fits", first=[7], second=[8], third=[9])
    replace_bytes("a.fits", b"TTYPE3  = 'first   '", b"")
    replace_bytes("a.fits", b"'third   '", b"'second  '")
    columns = tree_of("a.fits", keep="all").columns
    found = {name: list(column) for name, column in columns.items()}
    assert found == {"unnamed_1": [7], "second_1": [8], "second_2": [9]}


@pytest.mark.parametrize(
    ("written", "unit"),
    [
        ("[pc]", "dex(pc)"),
        ("[km/s]", "dex(km / s)"),
        ("cm(-2)", "1 / cm2"),
        ("m(2)", "m2"),
        ("[deg]", "deg"),
        ("deg (J2000)", "deg"),
        ("deg(2000)", "deg"),
        ("---", None),
    ],
)
def test_brackets_in_units(written, unit):
    write("a.fits", v=[1.5])
    fits.setval("a.fits", "TUNIT3", value=written, ext=1)
    write("a.ecsv", v=[1.5] * u.Jy)
    Path("a.ecsv").write_text(Path("a.ecsv").read_text().replace("Jy", repr(written)))
    assert [tree_of(x, keep="v").columns["v"].unit for x in ("a.fits", "a.ecsv")] == [unit] * 2


@pytest.mark.parametrize("name", ["a.fits", "a.ecsv", "a.vot"])
def test_names_keep_their_case(name):
    table = Table({"RAJ2000": [1.0], "DEJ2000": [2.0], "Vmag": [3.0]})
    table.write(name, format="votable" if name == "a.vot" else None)
    taken = tree_of(name, keep="all").take([0]).to_dicts()[0]
    assert taken.items() >= {"RAJ2000": 1, "DEJ2000": 2, "Vmag": 3}.items()


@pytest.mark.parametrize("name", ["a.fits", "a.ecsv", "a.vot"])
def test_vectors_pass_through_a_match_and_are_stored(command, name):
    counts = MaskedColumn([[1, 2], [3, 4]], mask=[[0, 0], [1, 1]])
    write(name, v=MaskedColumn([[0.5, 1], [2, 3]], mask=[[0, 1], [0, 0]]), n=counts, id=[7, 8])
    command(f"build {name} -o a.kds --keep all")
    tree = kdstore.open("a.kds")
    assert [x["v"] for x in tree.take([0, 1]).to_dicts()] == [[0.5, None], [2, 3]]
    matched = tree.match(kdstore.read(name, keep="all"))
    assert [matched.column_types[x].length for x in "vn"] == [2, 2]
    assert carried(name) == [[0.5, None], [2, 3]]
    pytest.importorskip("astropy", "7")  # before which it wrote no TNULL for vectors
    assert carried(name, "n") == list(tree.columns["n"]) == [[1, 2], None]


@pytest.mark.parametrize("name", ["a.fits", "a.ecsv", "a.vot"])
def test_arrays_of_varying_length_can_be_left_out(name):
    write(name, v=np.array([np.ones(1), np.ones(2)], object), id=[7, 8])
    with pytest.raises((TypeError, ValueError), match='"all", "-v"'):
        tree_of(name, keep="all")
    assert list(tree_of(name, keep=["all", "-v"]).columns) == ["id"]
    if name != "a.fits":
        assert carried(name) == [[1], [1, 1]]


@pytest.mark.parametrize("name", ["a.fits", "a.ecsv"])
@pytest.mark.parametrize(
    "values", [[[True, False]], [["a", "bc"]], [[[1, 2], [3, 4]]], [[2**63 + 1, 2**63]]]
)
def test_other_arrays_pass_through_a_match(name, values):
    write(name, v=np.array(values))
    assert json.dumps(carried(name)) == json.dumps(values)


@pytest.mark.parametrize("items", [["a b", 'say "hi"', "é", None], [1, None, 2**62 + 1]])
def test_ecsv_json_cells_are_decoded(items):
    write("a.ecsv", v=np.array(items, object))
    assert stored("a.ecsv") == items


def test_ecsv_json_objects_are_carried_or_kept_as_text():
    write("a.ecsv", v=np.array([{"a": [1, 2]}, None]))
    assert carried("a.ecsv") == [{"a": [1, 2]}, None]
    assert list(tree_of("a.ecsv", keep="v:text").columns["v"]) == ['{"a": [1, 2]}', None]


def test_an_ecsv_vector_of_the_wrong_length_is_refused():
    write("a.ecsv", v=[[1, 2]])
    replace_bytes("a.ecsv", b"[1,2]", b"[123]")
    with pytest.raises(ValueError, match=r"column 'v' .* not a list of 2 values"):
        carried("a.ecsv")


@pytest.mark.parametrize(
    "times",
    [
        np.array(["2020-01-02", "NaT"], "M8[D]"),
        np.array(["2020-01-02T03:04:05.123456789", "NaT"], "M8[ns]"),
        np.array([-5, "NaT"], "m8[ms]"),
    ],
)
def test_ecsv_times(times):
    write("a.ecsv", v=times)
    found = tree_of("a.ecsv", keep="v").take([0, 1])["v"]
    assert (found.dtype, found.tolist()) == (times.dtype, times.tolist())


TABLE = (
    '<TABLE><FIELD name="ra" datatype="double"/><FIELD name="dec" datatype="double"/>'
    "<DATA><TABLEDATA><TR><TD>10</TD><TD>20</TD></TR></TABLEDATA></DATA></TABLE>"
)


def status(value):
    return f'<INFO name="QUERY_STATUS" value="{value}">timed out</INFO>'


def write_reply(body):
    resource = f'<RESOURCE type="results">{body}</RESOURCE>'
    Path("a.vot").write_text(f'<?xml version="1.0"?><VOTABLE version="1.3">{resource}</VOTABLE>')


@pytest.mark.parametrize(
    "body", [status("ERROR"), status("ERROR") + TABLE, status("OK") + TABLE + status("ERROR")]
)
def test_a_failed_query_is_an_error(body):
    write_reply(body)
    with pytest.raises(ValueError, match="a query that failed: timed out"):
        tree_of("a.vot")


@pytest.mark.parametrize("last", ["OK", "OVERFLOW"])
def test_a_reply_that_overflowed_gets_a_note(last):
    write_reply(status("OK") + TABLE + status(last))
    notes = []
    assert tree_of("a.vot", notes=notes.append).data.tolist() == [[10, 20]]
    assert sum("cut this reply off" in note for note in notes) == (last == "OVERFLOW")


@pytest.mark.parametrize("codec", ["gzip", "bz2", "zstd"])
def test_fits_may_be_compressed(tmp_path, codec):
    Table({"x": [1.5], "y": [2.5]}).write(tmp_path / "a.fits")
    with pyarrow.CompressedOutputStream(tmp_path / "packed", codec) as file:
        file.write((tmp_path / "a.fits").read_bytes())
    assert kdstore.KDTree(kdstore.read(tmp_path / "packed")).data.tolist() == [[1.5, 2.5]]


@pytest.mark.parametrize(
    ("form", "scale", "zero"), [("K", 1, 10), ("K", 0.5, 10), ("I", 0.5, 32768), ("I", 2, 32768)]
)
def test_scaled_fits_integers_are_not_taken_for_unsigned(form, scale, zero):
    columns = [fits.Column(x, form, array=[-3, 30000]) for x in "xyv"]
    fits.BinTableHDU.from_columns(columns).writeto("a.fits")
    fits.setval("a.fits", "TSCAL3", value=scale, ext=1)
    fits.setval("a.fits", "TZERO3", value=zero, ext=1)
    assert stored("a.fits") == [-3 * scale + zero, 30000 * scale + zero]


def test_a_skipped_ecsv_row_may_hold_anything():
    write("a.ecsv", v=[7, 8])
    replace_bytes("a.ecsv", b"1.0 0.0 8", b"? ? ?")
    assert stored("a.ecsv", skip_invalid=True) == [7, None]
    with pytest.raises(ValueError, match=r"line \d+: x is '\?'"):
        stored("a.ecsv")


def test_ecsv_values_that_cannot_be_held_are_refused():
    write("a.ecsv", v=np.float32([1.25]), c=[1j])
    replace_bytes("a.ecsv", b"1.25", b"1e60")
    with pytest.raises(ValueError, match=r"column 'v' .* float32: overflow"):
        stored("a.ecsv")
    with pytest.raises(ValueError, match=r"column 'c' .* complex128: that type is not read"):
        stored("a.ecsv", "c")
