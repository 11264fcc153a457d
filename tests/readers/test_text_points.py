"""Points in one column of a text file, as Well-Known Text."""

import pytest

import kdstore
from kdstore import KDTree


@pytest.fixture
def read(tmp_path):
    def read(*lines, **options):
        (tmp_path / "a.csv").write_text("\n".join(lines))
        return kdstore.read(tmp_path / "a.csv", **options)

    return read


@pytest.mark.parametrize("axes", [None, ["GEOM"], [2]])
@pytest.mark.parametrize("delimiter", ",;\t|")
def test_the_column_is_found_or_named(read, axes, delimiter):
    cells = ["POINT (2 48)", '"point(-1.5 5e1)"', "MULTIPOINT ((3 4))", "POINT M ( 5 6 7 )"]
    lines = [f"n{i}{delimiter}{cell}" for i, cell in enumerate(cells * 200)]
    tree = KDTree(read(f"name{delimiter}geom", *lines, axes=axes, keep="all"))
    assert tree.data.tolist() == [[2, 48], [-1.5, 50], [3, 4], [5, 6]] * 200
    assert (tree.axes, list(tree.columns), tree.columns["name"][799]) == (
        ("x", "y"),
        ["name"],
        "n799",
    )


@pytest.mark.parametrize("header", [[], ["WKT"]])
def test_it_may_be_the_only_column_and_have_heights(read, header):
    tree = KDTree(read(*header, "POINT Z (1 2 3)", "POINT (4 5 6)", "POINT ZM (7 8 9 0)"))
    assert tree.data.tolist() == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]


def test_its_longitude_comes_first(read):
    lines = "id,geom", "1,POINT (2 48)"
    assert KDTree(read(*lines, coords="lonlat")).data.tolist() == [[2, 48]]
    assert KDTree(read(*lines, coords="latlon")).data.tolist() == [[48, 2]]
    places = KDTree([[2, 48], [48, 2]], coords="latlon")
    found = places.match(read(*lines))
    assert (found["index"].tolist(), found["distance"].tolist()) == ([1], [0])


def test_an_srid_declares_the_system(read):
    pytest.importorskip("pyproj")
    lines = "id,geom", "1,SRID=4326;POINT(2 48)"
    assert KDTree(read(*lines)).coords == "lonlat"
    assert KDTree(read(*lines, ignore_crs=True)).coords == "cartesian"
    with pytest.raises(kdstore.RowError, match="line 3: geom has SRID 3857, but the first"):
        KDTree(read(*lines, "2,SRID=3857;POINT(2 48)"))


@pytest.mark.parametrize("names", ["lat,lon", "stop_lat,stop_lon"])
def test_named_coordinates_come_before_it(read, names):
    lines = f"{names},geom", "10,20,POINT (2 48)"
    tree = KDTree(read(*lines, keep="all"))
    assert (tree.data.tolist(), tree.columns["geom"][0]) == ([[10, 20]], "POINT (2 48)")
    assert KDTree(read(*lines, axes=["geom"])).data.tolist() == [[2, 48]]


def test_an_xyz_files_first_columns_come_before_it(tmp_path):
    (tmp_path / "a.xyz").write_text("1,2,3,POINT (7 8)\n4,5,9,POINT (7 8)\n")
    assert KDTree(kdstore.read(tmp_path / "a.xyz")).data.tolist() == [[1, 2, 3], [4, 5, 9]]


def test_one_of_two_such_columns_must_be_named(read):
    lines = "start,end", "POINT (1 2),POINT (3 4)"
    with pytest.raises(ValueError, match="say which are the coordinates"):
        KDTree(read(*lines))
    assert KDTree(read(*lines, axes=["end"])).data.tolist() == [[3, 4]]


def test_other_columns_keep_their_decimal_commas(read):
    lines = "geom;depth;Surface (m2)", "POINT (1.5 2);3,5;4,25"
    tree = KDTree(read(*lines, axes=["geom", "depth"], keep="Surface (m2):float"))
    assert (tree.data.tolist(), tree.columns["Surface (m2)"][0]) == ([[1.5, 2, 3.5]], 4.25)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ('"LINESTRING (1 2, 3 4)"', "is a LINESTRING, not a single point"),
        ('"POLYGON ((0 0, 1 0, 1 1, 0 0))"', "is a POLYGON"),
        ('"MULTIPOINT (1 2, 3 4)"', "is a MULTIPOINT"),
        ("GEOMETRYCOLLECTION (POINT (1 2))", "is a GEOMETRYCOLLECTION"),
        ("POINT EMPTY", "is 'POINT EMPTY', which has no position"),
        ("POINT (1 2 3)", "has a height, but the first points have none"),
        ("POINT (1 2", r"is 'POINT \(1 2', which is not a point"),
        ("", "is empty"),
    ],
)
def test_anything_else_is_refused_by_name_or_skipped(read, cell, cause):
    lines = "id,geom", *["1,POINT (2 48)"] * 600, f"2,{cell}"
    with pytest.raises(kdstore.RowError, match=f"line 602: geom {cause}"):
        KDTree(read(*lines))
    tree = KDTree(read(*lines, skip_invalid=True))
    assert (tree.n, tree.n_indexed) == (601, 600)


@pytest.mark.parametrize("axes", [None, ["geom"]])
def test_a_column_of_other_shapes_is_refused_by_their_name(read, axes):
    with pytest.raises(ValueError, match="line 2: geom is a POLYGON"):
        KDTree(read("id,geom", '1,"POLYGON ((0 0, 1 0, 1 1, 0 0))"', axes=axes))
