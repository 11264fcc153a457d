"""kdstore.read, on text as catalogues and exports have it."""

import csv
import gzip
import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sample_files import PLACES

import kdstore
import kdstore.readers.text.source
from kdstore import KDTree


@pytest.fixture
def notes():
    return []


@pytest.fixture
def tree_of(tmp_path, notes):
    """In `text`, an arrow is a tab and a slash between spaces ends a line."""

    def build(text, name="in.txt", **options):
        (tmp_path / name).write_bytes(text.replace("→", "\t").replace(" / ", "\n").encode())
        return KDTree(kdstore.read(tmp_path / name, notes=notes.append, **options))

    return build


def test_files_carry_their_axes_geometry_and_columns_and_can_be_read_again(tmp_path, path):
    source = tmp_path / "places.csv"
    source.write_text(PLACES + "5,Nowhere,,,,,\n", encoding="utf-8")
    files = pickle.loads(pickle.dumps(kdstore.read([source, source], keep="zip")))
    with pytest.raises(
        kdstore.RowError, match=r"line 6: latitude is empty \(skip_invalid=True"
    ) as failure:
        kdstore.build(files, path)
    assert (failure.value.row, failure.value.cause) == (4, "latitude is empty")
    tree = kdstore.build(files, path, invalid="skip", columns=["name"])
    assert (tree.axes, tree.coords, tree.n, tree.n_indexed) == (
        ("latitude", "longitude"),
        "latlon",
        10,
        8,
    )
    assert [column[5] for column in tree.columns.values()] == ["02000", "Sydney"]
    assert KDTree(kdstore.read(source), axes=["id"]).data[:, 0].tolist() == [1, 2, 3, 4, 5]
    with pytest.raises(FileNotFoundError):
        kdstore.read([source, tmp_path / "absent.csv"])


GBIF = 'a→10.5→20.5→"large flock / b→→→none / c→→→wing 12" / d→12.5→22.5→none'


@pytest.mark.parametrize(
    ("body", "remarks"),
    [
        (GBIF, ['"large flock', "none", 'wing 12"', "none"]),
        ('a→1→2→"Old Mill" lane / b→1→2→"Inn"', ['"Old Mill" lane', '"Inn"']),
        ('a→1→2→6" pipe / b→1→2→"Inn"', ['6" pipe', '"Inn"']),
        ('a→1→2→none / b→1→2→"open', ["none", '"open']),
        ('a→1→2→"Old Mill" / b→1→2→"Inn"', ["Old Mill", "Inn"]),
        ('a→1→2→"say ""hi""" / b→1→2→plain', ['say "hi"', "plain"]),
        ('a→1→2→"two / lines" / b→1→2→"a→tab" / c→1→2→plain', ["two\nlines", "a\ttab", "plain"]),
        ('a→1→2→"Paris, Île" / b→1→2→plain', ["Paris, Île", "plain"]),
    ],
)
def test_quotes_among_tabs_are_text_unless_they_enclose(tree_of, body, remarks):
    for header, axes, keep in (("id→lat→lon→remark / ", None, "remark"), ("", [2, 3], "4")):
        tree = tree_of(header + body, axes=axes, keep=keep, skip_invalid=True)
        assert list(tree.columns[keep]) == remarks


def test_where_both_readings_of_quotes_fit_the_option_is_named(tree_of):
    text = 'x→y→name / 1→2→plain / 3→4→"Inn"'
    assert tree_of(text).n == 2
    with pytest.raises(ValueError, match=r"line 3: .*quotes=True or quotes=False"):
        tree_of(text, keep="name")
    for quotes, name in ((True, "Inn"), (False, '"Inn"')):
        assert tree_of(text, keep="name", quotes=quotes).columns["name"][1] == name


def test_stray_quotes_among_commas_neither_swallow_rows_nor_vanish(tree_of):
    text = "id,lat,lon,remark / " + GBIF.replace("→", ",")
    with pytest.raises(ValueError, match=r"line 2: a quote is not closed"):
        tree_of(text, skip_invalid=True)
    assert tree_of(text, skip_invalid=True, quotes=False).n == 4
    tree = tree_of('x,y,a,b / 1,2,"Old Mill" lane,"c, d"', keep=["a", "b"])
    assert [column[0] for column in tree.columns.values()] == ['"Old Mill" lane', "c, d"]


@pytest.mark.parametrize(
    ("text", "axes"),
    [
        ("#INFO / _RAJ2000→_DEJ2000 / deg→deg / ---→--- / 006.5→-72.5", None),
        ("_RAJ2000→_DEJ2000 / deg→deg / ---→--- / 006.5→-72.5", ["_RAJ2000", "_DEJ2000"]),
        ("V;RA_ICRS;DE_ICRS / mag;deg;deg / ----;---;--- / 9.1;006.5;-72.5", [2, 3]),
        ('RAJ2000|DEJ2000 / "h:m:s"|"d:m:s" / ---|--- / 00 26 00.0|-72 30 00', None),
        ("ra,dec / h,arcmin / 0.43333333333333333,-4350", None),
        ("ra,dec / 00:26:00,-72:30:00", None),
        ("ra dec / 0h26m00s -72d30m00s", None),
        ("ra,dec / 6°30'00\",72°30'S", None),
        ("RA (hours),Dec (deg) / 0.43333333333333333,-72.5", [1, 2]),
        ("ra_hr,DErad / 0.43333333333333333,-1.265363707695889", [1, 2]),
        ("RA_deg,DE_deg / 6:30:00,72.5S", None),
        ("alpha_J2000,delta_J2000,ra_err / 6.5,-72.5,1", None),
    ],
)
def test_a_star_as_catalogues_write_it(tree_of, notes, text, axes):
    tree = tree_of(text, axes=axes)
    assert tree.coords == "radec"
    assert_allclose(tree.data, [[6.5, -72.5]], rtol=1e-15)
    assert any("degrees of arc" in note for note in notes)


@pytest.mark.parametrize("cell", ["25:00:00", "10:61:00", "10:20:75", "1:2:3:4", "10h20mN"])
def test_a_malformed_angle_is_refused(tree_of, cell):
    with pytest.raises(kdstore.RowError, match=f"line 3: ra is '{cell}'"):
        tree_of(f"ra,dec / 1,2 / {cell},-00:00:01")


@pytest.mark.parametrize(
    ("axes", "coords", "said"),
    [
        ("RAJ2000,DEJ2000", "radec", "degrees of arc"),
        ("GLON,GLAT", "radec", "degrees of arc"),
        ("stop_lat,stop_lon", "latlon", "great-circle"),
        ("pickupLongitude,pickupLatitude", "lonlat", "great-circle"),
        ("pm_ra,pm_dec", "cartesian", "flat"),
        ("lat_error,lon_error", "cartesian", "flat"),
        ("x (km),y (m)", "cartesian", "flat, in km"),
    ],
)
def test_the_geometry_follows_the_names_and_is_always_said(tree_of, notes, axes, coords, said):
    tree = tree_of(f"{axes} / 1,2", axes=axes.split(","))
    assert (tree.coords, ",".join(tree.axes), said in notes[-1] + notes[0]) == (coords, axes, True)


def test_empty_rows_are_counted(tree_of, notes):
    assert tree_of("x,y / 1,1 / , /  / 3,3").n == 2
    assert "passed over 2 empty row(s)" in notes[-1]


@pytest.mark.parametrize("skip", [False, True])
def test_an_integer_that_float64_cannot_hold_is_refused(tree_of, skip):
    with pytest.raises(kdstore.RowError, match=r"line 3: .*9007199254740993") as failure:
        tree_of("x,y / 1,2 / 9007199254740993,1", skip_invalid=skip)
    assert failure.value.row == 1
    assert tree_of("x,y / 9007199254740992,1e20").data.tolist() == [[2**53, 1e20]]


def test_long_cells_take_no_quadratic_time(tree_of, command):
    # At these lengths, that would be hours.
    padding, digits = " " * 400_000, "1" * 400_000 + "x"
    text = f'x,y,a,b / 1,2,pad{padding},"{padding}" / {digits},2,{digits}, / 3,4,-{digits},'
    tree = tree_of(text, keep=["a", "b"], skip_invalid=True)
    assert (tree.n_indexed, tree.columns["a"][0], tree.columns["b"][0]) == (2, "pad", padding)
    tree.save("long.kds")
    assert f"'-{digits}" in command("query long.kds --point 3,4")[0]


def test_skipping_every_row_is_an_error_and_no_rows_is_none(tree_of):
    with pytest.raises(ValueError, match=r"all 2 row.* line 2: x is 'a'"):
        tree_of("x,y / a,1 / b,2", skip_invalid=True)
    assert tree_of("x,y").n == 0


PTX = (
    "2 / 1 / 0 0 0 / 1 0 0 / 0 1 0 / 0 0 1 / 1 0 0 0 / 0 1 0 0 / 0 0 1 0 / 0 0 0 1 / 1 2 3 .5 0 0 0"
)


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("scan.ptx", PTX, "PTX"),
        ("scan.txt", PTX, "PTX"),
        ("cloud.txt", "# .PCD v0.7 / 1 2 3", "PCD"),
        ("mesh.obj", "v 1 2 3", r"mesh format \(\.obj\)"),
        ("places", '{"type": "FeatureCollection", / 1,2', "JSON"),
        ("book.csv", "PK\x03\x04", "archive"),
        ("dem.asc", "ncols 2 / nrows 1 / 1 2", "ESRI"),
        ("table.h5", "1,2", "HDF5"),
    ],
)
def test_a_format_that_is_not_read_is_named(tree_of, name, text, named):
    with pytest.raises(ValueError, match=f"{named}.*which is not read"):
        tree_of(text, name, skip_invalid=True)


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_blocks_of_any_size_and_either_parser_give_the_same(
    rng, tmp_path, monkeypatch, delimiter, ending
):
    points = np.round(rng.normal(size=(300, 2)) * 100, 3)
    odd = ['a "b"', "é, ü;", "#1", " pad ", "two\nlines", ""] if delimiter != " " else ["é", "#1"]
    names = ['say "so"'] + [
        str(rng.choice(odd)) if rng.random() < 0.1 else f"n{i}" for i in range(299)
    ]
    text = io.StringIO()
    text.write(delimiter.join(["x", "name", "y"]) + ending)
    for (x, y), name in zip(points.tolist(), names, strict=True):
        quoting = csv.QUOTE_NONNUMERIC if name in odd else csv.QUOTE_MINIMAL
        csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting).writerow(
            [x, name, y]
        )
    (tmp_path / "in.csv.gz").write_bytes(gzip.compress(text.getvalue().encode()))
    regular, parse = [], kdstore.readers.text.source.parse_regular
    monkeypatch.setattr("kdstore.readers.text.source.HEAD_LINES", 5)
    monkeypatch.setattr(
        "kdstore.readers.text.source.parse_regular",
        lambda *arguments: regular.append(parse(*arguments)) or regular[-1],
    )
    for size in (7, 100, 1 << 19):
        monkeypatch.setattr("kdstore.readers.text.lines._BLOCK_BYTES", size)
        tree = KDTree(kdstore.read(tmp_path / "in.csv.gz", keep="name"))
        assert_array_equal(tree.data, points)
        assert list(tree.columns["name"]) == names
    assert None in regular
    assert sum(map(bool, regular)) > len(regular) / 2


@pytest.mark.parametrize(
    "header",
    [
        "RArad,DErad",
        "ra_h,dec",
        "RA (hh.hh),Dec",
        "Latitude (S),Longitude (W)",
        "lat_deg,lon_deg,lat_min",
    ],
)
def test_names_that_may_not_be_plain_degrees_are_not_picked_unasked(tree_of, header):
    with pytest.raises(ValueError, match="say which"):
        tree_of(f"{header} / 1,2{',3' * (header.count(',') - 1)}")


def test_a_title_above_a_ruled_table_is_no_header(tree_of):
    assert tree_of("Survey points / x y / --- --- / 1.5 2").data.tolist() == [[1.5, 2]]


def test_the_first_block_settles_the_decimal_mark(tree_of, monkeypatch):
    monkeypatch.setattr("kdstore.readers.text.lines._BLOCK_BYTES", 100)
    with pytest.raises(ValueError, match="decimal mark is"):
        tree_of("x;y / " + "1.000;2.000 / " * 600 + "1,5;2,5")


@pytest.mark.parametrize(
    ("first", "later", "outcome"),
    [
        ("x_m,y_m", "x_km,y_km", "no column"),
        ("x (m),y (m)", "x (km),y (km)", [1000, 2000]),
        ("x,y", "x (km),y (km)", "the index has no unit"),
        ("ra,dec", "glon,glat", "no column"),
        ("RAJ2000,DEJ2000", "RAB1950,DEB1950", "no column"),
    ],
)
def test_a_later_file_is_converted_or_refused(tmp_path, first, later, outcome):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path, header in zip(paths, (first, later), strict=True):
        path.write_text(f"{header}\n1,2\n")
    files = kdstore.read(paths, axes=first.split(",") if "_" in first else None)
    if isinstance(outcome, list):
        assert KDTree(files).data[1].tolist() == outcome
    else:
        with pytest.raises(ValueError, match=outcome):
            KDTree(files)


def test_regular_text_never_becomes_strings_and_its_numbers_are_pythons(rng, tmp_path, monkeypatch):
    floats = [*map(repr, (rng.normal(size=900) * 10.0 ** rng.integers(-300, 15, 900)).tolist())]
    floats += ["+1.5", "-.5", "5.", "1E3", "5e-324", "0.1000000000000000055511151231257827"]
    whole = ["7", "-9223372036854775808", "+9223372036854775807", "12.00", "", "NA"]
    lines = [f'{x},"{x}", {x} ,{whole[i % 6]},"é, ""{i}"""\r\n' for i, x in enumerate(floats)]
    (tmp_path / "a.csv").write_text("x,y,f,n,name\r\n" + "".join(lines), "utf-8", newline="")
    monkeypatch.setattr("kdstore.readers.text.source.SplitBlock", None)
    monkeypatch.setattr("kdstore.columns.cells.TextCells._strings", None)
    tree = KDTree(
        kdstore.read(tmp_path / "a.csv", keep=["f:float", "n:int", "name"], decimal="point")
    )
    assert tree.data.tolist() == [[float(x)] * 2 for x in floats]
    assert tree.columns["f"][:].tolist() == list(map(float, floats))
    assert tree.columns["n"][:].tolist() == [7, -(2**63), 2**63 - 1, 12, None, None] * 151
    assert list(tree.columns["name"]) == [f'é, "{i}"' for i in range(906)]


@pytest.mark.parametrize("cell", ["+-1", "++1", "1e", "0x10", "1_0", "nan", "1e999", "1 2", "."])
def test_what_only_starts_as_a_number_is_no_coordinate(tree_of, cell):
    with pytest.raises(kdstore.RowError, match="line 3: y is"):
        tree_of(f"x,y / 1,2 / 3,{cell}", decimal="point")


def test_gaps_among_regular_lines_keep_their_numbers_and_causes(tree_of, notes):
    text = "name,x,y / " + "a,1.5,2 / " * 600 + "é,,2 / b,NA,NA / c,3,4"
    with pytest.raises(kdstore.RowError, match="line 602: x is empty"):
        tree_of(text)
    for others in ("", " / ,,", " / # d,,"):
        tree = tree_of(text + others, skip_invalid=True, keep="name")
        assert (tree.n, tree.n_indexed, tree.columns["name"][602]) == (603, 601, "c")
