"""kdstore build, on files as people have them."""

import csv
import gzip
import io
import os
import re
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal
from oracle import run_python
from sample_files import PLACES, write_las, write_places, write_ply

import kdstore


def rewritten(change=lambda cell: cell, **dialect):
    text = io.StringIO()
    rows = ([change(cell) for cell in row] for row in csv.reader(io.StringIO(PLACES)))
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


HEADER, BODY = PLACES.split("\n", 1)
SAVED_AS = {
    "semicolons": rewritten(lambda cell: cell.replace(".", ","), delimiter=";"),
    "quoted decimal commas": rewritten(lambda cell: cell.replace(".", ",")),
    "tabs": rewritten(delimiter="\t"),
    "all quoted": rewritten(quoting=csv.QUOTE_ALL),
    "byte-order mark": "\ufeff" + PLACES,
    "CRLF": PLACES.replace("\n", "\r\n"),
    "CR": PLACES.replace("\n", "\r"),
    "no last line end": PLACES.rstrip(),
    "blank rows": "\n" + PLACES.replace("\n", "\n\n,,,,,\n  \n"),
    "title": "Places by latitude and longitude\nExported; 2024,,,,,\n\n" + PLACES,
    "comments": "# id, latitude, longitude\n" + PLACES.replace("\n3,", "\n# checked\n3,"),
    "commented header": "# " + PLACES,
    "repeated header": PLACES.replace("\n3,", f"\n{HEADER}\n3,"),
    "upper case": f"{HEADER.upper()}\n{BODY}",
    "stray spaces": re.sub(r",(?! Île)", " , ", PLACES),
    "trailing commas": PLACES.replace("\n", ",\n"),
    "long comment": "# a, b\n" * 1000 + PLACES,
    "title and long comment": "Places\n" + "# remark\n\n" * 5000 + PLACES,
    "ruler": f"{HEADER}\n--,----,-----,-----,--,---,---\n{BODY}",
    "units": f"{HEADER}\n,,degrees_north,degrees_east,,,\n{BODY}",
    "tabs, text quoted": rewritten(delimiter="\t", quoting=csv.QUOTE_ALL),
    "minus signs": PLACES.replace("-", "\N{MINUS SIGN}"),
}


def built(command, text, options="", name="in.csv"):
    Path(name).write_bytes(text.encode())
    command(f"build {name} -o out.kds {options}")
    return kdstore.open("out.kds")


def test_plain_names_are_found_and_text_is_kept_as_typed(command):
    write_places(Path("in.csv"))
    messages = command("build in.csv -o out.kds --keep countrycode,zip")[1]
    tree = kdstore.open("out.kds")
    assert "using latitude, longitude" in messages
    assert (tree.coords, tree.data[0].tolist()) == ("latlon", [-33.8679, 151.2073])
    assert [list(x) for x in tree.columns.values()] == [
        ["AU", "FR", "NA", "FJ"],
        ["02000", "75001", "", "01234"],
    ]


@pytest.mark.parametrize("style", SAVED_AS)
def test_a_table_as_people_save_it_gives_the_same_index(command, style):
    trees = [built(command, text, "--keep name,zip") for text in (PLACES, SAVED_AS[style])]
    tables = [(x.coords, x.data.tolist(), [list(y) for y in x.columns.values()]) for x in trees]
    assert tables[0] == tables[1]
    assert trees[0].identity == trees[1].identity or trees[0].axes != trees[1].axes


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n-3,4.25\n",
        "  1.5    2\n -3 \t 4.25  \n",
        "1,5;2\n-3;4,25\n",
        "Survey of 3 May\n1.5 2\n-3 4.25\n",
        "# x and y in metres\n1.5 2\n-3 4.25\n",
        "//x y\n1.5 2\n-3 4.25\n",
        "#,x,y\n1,1.5,2\n2,-3,4.25\n",
        "#,x,y,note\n1,1.5,2,\n2,-3,4.25,\n",
        "# x y\n1.5 2\n-3 4.25\n",
        "1,5 2\n-3 4,25\n",
        "y,id,x\n2,7,1.5\n4.25,8,-3\n",
    ],
)
def test_bare_numbers_need_no_header(command, text):
    assert built(command, text).identity == built(command, "x,y\n1.5,2\n-3,4.25\n").identity


def test_axes_choose_columns_and_imply_the_geometry(command):
    assert built(command, BODY, "--axes 4,3 --coords lonlat").data[0].tolist() == [
        151.2073,
        -33.8679,
    ]
    assert built(command, PLACES, "--axes longitude,latitude").coords == "lonlat"
    assert built(command, PLACES, "--coords cartesian").coords == "cartesian"
    assert built(command, "Dec (deg),RA_deg\n1,200\n").coords == "radec"
    assert built(command, "1 2 3 255 0 0\n", name="cloud.xyz").data.tolist() == [[1, 2, 3]]
    assert built(command, "t\n5\n6\n", "--axes t").data.tolist() == [[5], [6]]


def test_quoted_text_keeps_its_spaces_and_lines(command):
    tree = built(command, 'x,y,n\n1,2," a "\n3,4,"b\r\n""c"""\n5,6,#7\n', "--keep n")
    assert list(tree.columns["n"]) == [" a ", 'b\r\n"c"', "#7"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n1,2\n", "", "has the columns a, b; say which"),
        ("1,0.5,0.7\n2,0.1,0.2\n", "", "3 unnamed columns.*--axes"),
        ("x,y,lat,lon\n1,2,3,4\n", "", "say which"),
        ("x,y,X\n1,2,3\n", "--axes y,z", "no column 'z'"),
        ("x,y,x\n1,2,3\n", "", "columns 1 and 3 are both"),
        ("0,1\n0.5,0.7\n", "", "line 1: is this a header"),
        ("1,2\nx,y\n3,4\n", "", "line 1: this looks like data"),
        ('x,y,n\n1,2,"a\nb"\n\n3,oops,c\n', "", "in.csv, line 5: y is 'oops'"),
        ("x,y\n1,2\n1_0,2\n", "", "line 3: x is '1_0'"),
        ("x,y\n1,2\n#REF!,#REF!\n", "", "line 3: x is '#REF!'"),
        ("x,y\n1,2\n1,5,2,5\n", "", "line 3: it has 4 field"),
        ("x,y,n\n1,2,a\n1,2\n", "", "line 3: it has 2 field"),
        ('x,y,n\n1,2,"a\n3,4,b\n5,6,"c"\n', "", "line 2: a quote is not closed"),
        ("x\ty\n1,234\t5\n", "", "line 2: the comma in '1,234'.*--decimal"),
        ("x;y\n1,5;2\n1.234;2\n", "", "line 3: .*decimal mark is ','"),
        ("lat,lon\n1,2\n151,3\n", "", "line 3: lat is 151.0.*swapped"),
        ("lat,lon\n1,2\n", "--axes lon,lat --coords latlon", "reverse"),
        ("lat,lon,z\n1,2,3\n", "--axes lat,lon,z", "--coords cartesian"),
        ("x,y\n1,2\n", "--axes x,1", "twice"),
        ("x,y\n1,2\n", "--encoding nonesuch", "no text encoding"),
        ("", "", "in.csv is empty"),
        ("Paris,NA,NA\nRome,41.9,12.5\n", "--axes 2,3", "line 1: column 2 is 'NA'"),
        ("nan,nan\n1.5,2.5\n", "", "line 1: column 1 is 'nan'"),
        ("x y z\n1.5 2.5 3.5 # origin\n4 5 6\n", "", "line 2: it has 5 field"),
        ("1,10,20\n2,30,40\n3,50,60\n", "", "--axes"),
        ('x y\n1 2\n# the "north\n3 4\n# pipe 6"\n7 8\n', "", "line 3: a quote"),
        ('x,y,n\n1,2,a\n3,4,"\n5,6,"\n', "", "line 3: a quote"),
        (",0,1\n0,1.5,2.5\n", "--axes 2,3", "line 1: is this a header"),
        ("0;1\n1,5;2,5\n", "", "line 1: is this a header"),
        ("48,86, 2,35\n", "--axes 1,2 --decimal comma", "line 1|no column"),
        ("RA (hours),Dec (deg)\n1,2\n", "", "say which"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_file_line_and_cause(command, text, options, message):
    Path("in.csv").write_text(text)
    assert re.search(message, command(f"build in.csv -o out.kds {options}", status=1)[1])
    assert [file.name for file in Path().iterdir()] == ["in.csv"]


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 3), ("utf-16", 1)])
def test_another_encoding_is_named_not_guessed(command, encoding, line):
    Path("other.csv").write_text(PLACES, encoding)
    assert re.search(f"line {line}: .*--encoding", command("build other.csv -o a.kds", status=1)[1])
    command(f"build other.csv -o a.kds --keep name --encoding {encoding}")
    assert kdstore.open("a.kds").columns["name"][1] == "Paris, Île"


def test_lines_are_counted_and_rows_skipped_across_chunks(command):
    Path("in.csv").write_text("x,y\n" + "1,2\n\n" * 40_000 + "3\n4,\n5,6.5\n")
    assert "line 80002" in command("build in.csv -o out.kds", status=1)[1]
    assert "skipped 2 invalid" in command("build in.csv -o out.kds --skip-invalid")[1]
    assert kdstore.open("out.kds").query([5, 6.5]) == (0, 40_002)


def test_every_format_gives_the_same_points(command, rng):
    points = rng.integers(0, 999, (40, 3))
    text = "z,y,x\n" + "".join(f"{z},{y},{x}\n" for x, y, z in points)
    Path("a.csv.gz").write_bytes(gzip.compress(text.encode()))
    np.save("a.npy", np.asfortranarray(points))
    pyarrow.parquet.write_table(
        pa.table({"id": range(40), **dict(zip("XYZ", points.T, strict=True))}), "a.parquet"
    )
    write_las(Path("a.las"), points)
    write_las(Path("a.laz"), points)
    write_ply(Path("a.ply"), points, "binary_big_endian")
    write_ply(Path("text.ply"), points)
    names = ["a.csv.gz", "a.npy", "a.parquet", "a.las", "a.laz", "a.ply", "text.ply"]
    for name in names:
        command(f"build {name} -o one.kds")
        assert_array_equal(kdstore.open("one.kds").data, points)
        Path(f"cut-{name}").write_bytes(Path(name).read_bytes()[:-68])
        assert f"cut-{name}" in command(f"build cut-{name} -o one.kds", status=1)[1]
    arguments = [
        sys.executable,
        "-m",
        "kdstore",
        "build",
        *names,
        "-",
        "-o",
        "all.kds",
        "--memory",
        "1MB",
    ]
    subprocess.run(arguments, input=text, text=True, check=True)
    assert_array_equal(kdstore.open("all.kds").data, np.tile(points, (8, 1)))
    command("build a.laz -o one.kds --keep classification")
    assert_array_equal(kdstore.open("one.kds").columns["classification"], points[:, 0] % 32)


def test_parquet_columns_keep_their_types_and_gaps(command):
    columns = {
        "x": [Decimal("1.5"), Decimal(2), None],
        "y": pa.array([1, 2, 3], pa.int8()),
        "big": [2**62 + 1, None, 0],
        "day": [date(2020, 1, 2), None, None],
        "kind": pa.array(["a", "b", None]).dictionary_encode(),
    }
    pyarrow.parquet.write_table(pa.table(columns), "in.parquet")
    assert "in.parquet, row 2: x is nan" in command("build in.parquet -o out.kds", status=1)[1]
    assert "in.parquet" in command("build in.parquet -o out.kds --axes y,big", status=1)[1]
    command("build in.parquet -o out.kds --skip-invalid --keep big,day,kind")
    stored = [list(column) for column in kdstore.open("out.kds").columns.values()]
    assert stored == [columns["big"], columns["day"], ["a", "b", None]]


def test_a_missing_extra_is_named_with_its_install_command(command, monkeypatch):
    Path("in.las").touch()
    monkeypatch.delitem(sys.modules, "kdstore.readers.las", raising=False)
    monkeypatch.setitem(sys.modules, "laspy", None)
    assert 'pip install ".[las]"' in command("build in.las -o out.kds", status=1)[1]


def test_an_input_is_never_replaced_by_its_index(command):
    write_places(Path("in.csv"))
    assert "Refusing" in command("build in.csv -o in.csv", status=1)[1]
    assert Path("in.csv").read_text(encoding="utf-8") == PLACES


@pytest.mark.parametrize("notes", [("capital", "", ""), ("", "IT", "NO")])
def test_a_first_row_unlike_the_rest_is_still_a_point(command, notes):
    text = "".join(f"place,{i}.5,2.5,{note}\n" for i, note in enumerate(notes))
    assert built(command, text, "--axes 2,3").data[:, 0].tolist() == [0.5, 1.5, 2.5]


def test_later_files_follow_their_own_headers_and_are_named(command):
    Path("b.csv").write_text("id,y,x\n9,2,1\n")
    Path("a.csv").write_text("id,x,y\n9,1,2\n")
    command("build a.csv b.csv -o out.kds --axes 2,3")
    assert kdstore.open("out.kds").data.tolist() == [[1, 2], [1, 2]]
    np.save("narrow.npy", np.eye(2, dtype="f4"))
    assert re.search("b.csv: .*--dtype", command("build narrow.npy b.csv -o out.kds", status=1)[1])


@pytest.mark.parametrize("kind", ["build", "query"])
def test_a_closed_standard_output_gives_no_traceback(command, kind):
    built(command, PLACES)
    line = {"build": "build in.csv -o new.kds", "query": "query out.kds in.csv"}[kind]
    done = subprocess.run(
        [sys.executable, "-m", "kdstore", *line.split()],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: os.close(1),
    )
    last = {"build": "wrote new.kds", "query": "error: standard output is closed"}[kind]
    assert done.stderr.splitlines()[-1].startswith(f"kdstore: {last}")
    assert done.returncode == (kind == "query")


def test_ctrl_c_is_heard_while_pyarrow_loads_pandas(command):
    pyarrow.parquet.write_table(pa.table({"x": [1], "y": [2], "t": ["a"]}), "in.parquet")
    code = """
        import signal
        from kdstore.cli import main
        signal.signal(signal.SIGINT, signal.default_int_handler)
        class Interrupt:
            def find_spec(self, name, *_):
                if name == "pandas.core":
                    signal.raise_signal(signal.SIGINT)
        sys.meta_path.insert(0, Interrupt())
        print(main("build in.parquet -o out.kds --keep t".split()), os.listdir())
    """
    assert run_python(code) == "130 ['in.parquet']"


def test_a_stated_system_gives_text_its_unit_and_reaches_an_export(command):
    Path("in.csv").write_text("x,y\n0,0\n1000,0\n")
    command("build in.csv -o feet.kds --crs EPSG:2992")
    assert kdstore.open("feet.kds").unit == "ft"
    for radius, count in [("304m", "1"), ("305m", "2")]:
        output, _ = command(f"query feet.kds --point 0,0 --radius {radius} --count")
        assert output.split(",")[-1].strip() == count

    command("export feet.kds -o out.parquet")
    _, messages = command("build out.parquet -o metres.kds --crs EPSG:27700", 1)
    assert "EPSG:2992" in messages
    assert "--ignore-crs" in messages
    command("build out.parquet -o metres.kds --crs EPSG:27700 --ignore-crs")
    assert_array_equal(kdstore.open("metres.kds").data, [[0, 0], [1000, 0]])
    assert kdstore.open("metres.kds").unit == "m"
    assert "not understood" in command("build in.csv -o none.kds --crs EPSG:0", 1)[1]
