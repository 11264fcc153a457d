"""The coordinate system and units of a LAS file, which has two ways to declare them."""

from pathlib import Path

import laspy
import numpy as np
import pyproj
import pytest
from sample_files import write_las

import kdstore
from kdstore import KDTree
from kdstore.ingest.crs import local_system

POINTS = np.array([[1000, 0, 100], [1010, 20, 200]])

MODEL, GEOGRAPHIC, DATUM, SYSTEM, PROJECTION = 1024, 2048, 2050, 3072, 3074
UNIT, UNIT_SIZE, HEIGHTS, HEIGHT_DATUM, HEIGHT_UNIT = 3076, 3077, 4096, 4098, 4099
USER_DEFINED, METRE, FOOT, CLARKES_FOOT = 32767, 9001, 9002, 9005
UTM_10 = {SYSTEM: USER_DEFINED, PROJECTION: 16010}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def wkt1(system):
    return pyproj.CRS(system).to_wkt("WKT1_GDAL")


def tile(name, keys=None, wkt=None, bit=False):
    las = laspy.read(write_las(Path(name), POINTS, file_version="1.4"))
    las.header.global_encoding.value = 16 * bit
    records, entries, doubles = {}, [], []
    for key, value in (keys or {}).items():
        is_float = isinstance(value, float)
        entries += [key, 34736, 1, len(doubles)] if is_float else [key, 0, 1, value]
        doubles += [value] * is_float
    if keys:
        records[34735] = np.array([1, 1, 0, len(keys), *entries], "<u2").tobytes()
    if doubles:
        records[34736] = np.array(doubles, "<f8").tobytes()
    if wkt is not None:
        records[2112] = wkt.encode() + b"\0"
    las.vlrs.extend(laspy.VLR("LASF_Projection", i, record_data=x) for i, x in records.items())
    las.write(name)
    return name


def tree_of(*paths, **options):
    return KDTree(kdstore.read(paths, **options))


@pytest.mark.parametrize(
    ("wkt", "bit", "zone", "height"),
    [
        (None, False, "10N", 30.48),
        ("", False, "10N", 30.48),
        ("nonsense", False, "10N", 30.48),
        (wkt1(26910), False, "10N", 30.48),
        (wkt1("EPSG:26910+5703"), False, "10N", 30.48),
        (wkt1(26911), False, "10N", 30.48),
        (wkt1(26911), True, "11N", 100),
        ("", True, "10N", 30.48),
    ],
    ids=range(8),
)
def test_the_wkt_bit_says_which_declaration_holds(wkt, bit, zone, height):
    tree = tree_of(tile("a.las", {SYSTEM: 26910, HEIGHT_UNIT: FOOT}, wkt, bit))
    assert f"UTM zone {zone}" in tree.crs
    assert (tree.unit, tree.data[0, 2]) == ("m", pytest.approx(height))


@pytest.mark.parametrize("keys", [None, {SYSTEM: 26910}, UTM_10, {MODEL: 1, GEOGRAPHIC: 4269}])
def test_wkt_gives_what_the_keys_do_not(keys):
    tree = tree_of(tile("a.las", keys, wkt1("EPSG:26910+8228")))
    assert pyproj.CRS(tree.crs).name == "NAD83 / UTM zone 10N + NAVD88 height (ft)"
    assert tree.data[0, 2] == pytest.approx(30.48)


def test_a_system_that_is_not_understood_is_noted():
    for name in (tile("a.las", wkt="nonsense", bit=True), tile("b.las", {SYSTEM: 1025})):
        notes = []
        assert tree_of(name, notes=notes.append).crs is None
        assert "not understood" in notes[-1]


@pytest.mark.parametrize(
    ("keys", "unit", "height"),
    [
        ({SYSTEM: 26910, HEIGHT_UNIT: CLARKES_FOOT}, "m", 30.47972654),
        ({SYSTEM: 26910, HEIGHTS: 5703, HEIGHT_UNIT: FOOT}, "m", 30.48),
        ({SYSTEM: 2263, HEIGHTS: 5703}, "ftUS", 100 * 3937 / 1200),
        ({SYSTEM: 2263, HEIGHTS: 5103}, "ftUS", 100),
        ({**UTM_10, UNIT: FOOT, HEIGHT_DATUM: 5103}, "ft", 100),
        ({**UTM_10, UNIT: USER_DEFINED, UNIT_SIZE: 0.5, HEIGHT_UNIT: METRE}, "0.5 m", 200),
    ],
)
def test_heights_are_converted_to_the_maps_unit(keys, unit, height):
    tree = tree_of(tile("a.las", keys))
    assert (tree.unit, tree.data[0].tolist()) == (unit, [1000, 0, pytest.approx(height, 1e-12)])


def test_survey_feet_by_another_name():
    flat = wkt1(2263).replace("US survey foot", "US Survey Feet").replace("9003", "0")
    tree = tree_of(tile("a.las", wkt=f'COMPD_CS["both",{flat},{wkt1(5703)}]', bit=True))
    assert (tree.unit, tree.data[0, 2]) == ("ftUS", pytest.approx(100 * 3937 / 1200, 1e-12))


def test_a_northing_first_system_agrees_with_its_wkt1(command):
    text = wkt1(3006)
    without_axes = text[: text.index(",AXIS")] + "]" if ",AXIS" in text else text
    tile("code.las", {SYSTEM: 3006})
    tile("text.las", wkt=without_axes, bit=True)
    command("build code.las text.las -o out.kds")
    command("add out.kds text.las")
    assert kdstore.open("out.kds").count_radius(POINTS[0], 0) == 3


@pytest.mark.parametrize(
    ("first", "alike", "other", "words"),
    [
        (
            {**UTM_10, GEOGRAPHIC: 4269},
            {**UTM_10, GEOGRAPHIC: USER_DEFINED, DATUM: 6269},
            {**UTM_10, GEOGRAPHIC: 4267},
            "Datum 1927.*Datum 1983",
        ),
        (
            {SYSTEM: 26910, HEIGHTS: 5703},
            {SYSTEM: 26910, HEIGHTS: 8228},
            {SYSTEM: 26910, HEIGHTS: 5702},
            "NGVD29.*NAVD88",
        ),
        (
            {**UTM_10, HEIGHTS: 5703},
            {**UTM_10, HEIGHTS: 5103},
            {**UTM_10, HEIGHT_DATUM: 5102},
            "Datum 1929.*NAVD88",
        ),
    ],
)
def test_tiles_on_different_datums_are_refused(first, alike, other, words):
    paths = [tile(f"{i}.las", keys) for i, keys in enumerate((first, alike, other))]
    tree = tree_of(*paths[:2])
    assert tree.n == 4
    for call in (
        lambda: tree_of(*paths),
        lambda: tree.updated(kdstore.read(paths[2])),
        lambda: tree.match(kdstore.read(paths[2])),
    ):
        with pytest.raises(ValueError, match=f"2.las is in .*{words}.*ignore_crs"):
            call()
    assert tree_of(*paths, ignore_crs=True).n == 6


def test_an_index_that_recorded_no_datum_still_takes_its_tiles():
    tree = KDTree(POINTS, crs=local_system("a user-defined projection (16010, 0)"))
    assert tree.updated(kdstore.read(tile("a.las", {**UTM_10, GEOGRAPHIC: 4269}))).n == 4


def test_a_public_file_with_both_declarations(real_data):
    tree = tree_of(real_data("autzen_trim.laz"))
    assert (pyproj.CRS(tree.crs).name, tree.unit) == ("NAD_1983_HARN_Lambert_Conformal_Conic", "ft")


def scaling_of(tree):
    return tree._live().geometry.scaling


def test_the_first_files_scale_and_offset_are_kept():
    other = laspy.read(tile("a.las"))
    other.change_scaling([0.5] * 3, [0, 0, 0])
    other.write("b.las")
    first = ((0.25, 1000), (0.25, 0), (0.25, 0))
    tree = kdstore.build(kdstore.read(["a.las", "b.las"]), "index", folder=True)
    tree = kdstore.compact(kdstore.update(tree, append=kdstore.read("b.las"), delete=[0]))
    tree.save("saved")
    for own in (tree, kdstore.open("saved"), KDTree(tree), KDTree(tree.where(np.ones(6, bool)))):
        assert scaling_of(own) == first
    assert scaling_of(tree_of("a.las", axes=["x", "y"])) == first[:2]
    # Trees that differ only in this are still in one space.
    assert tree_of("a.las").count_neighbors(tree_of("b.las"), 0) == 2


def test_other_or_converted_axes_have_no_scale_and_offset():
    assert scaling_of(tree_of(tile("a.las"), axes=["x", "y", "intensity"])) is None
    in_feet = tile("b.las", {MODEL: 1, SYSTEM: 26910, HEIGHT_UNIT: FOOT})
    assert scaling_of(tree_of(in_feet)) is None
    assert scaling_of(KDTree(tree_of("a.las"), axes=["x", "z"])) == ((0.25, 1000), (0.25, 0))
