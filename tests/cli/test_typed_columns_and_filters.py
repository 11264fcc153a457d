"""Typed columns, filters and joins in the command."""

import csv
import io
import json
import sys
from datetime import date
from pathlib import Path

import matplotlib.image
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import kdstore
from kdstore import Progress

TOWNS = """name,lat,lon,population,capital,founded,zip
Paris,48.86,2.35,2100000,yes,2001-02-03T04:05:06+01:00,07500
Rome,41.9,12.5,2.8e6,TRUE,1990-01-01 00:00Z,00100
Ostia,41.73,12.28,NA,0,,00121
"""
VISITS = "=who,lon,lat,name\n@ann,12.5,41.9,first\nbob,0,0,second\n"


@pytest.fixture(autouse=True)
def towns(command):
    Path("towns.csv").write_text(TOWNS)
    Path("visits.csv").write_text(VISITS)
    command("build towns.csv -o towns --folder --keep all,population:int,capital:bool,founded:time")


def column(output, name):
    return [row[name] for row in csv.DictReader(io.StringIO(output, newline=""))]


def stored(path):
    return kdstore.open(path).take(slice(None))


def test_kept_columns_get_their_types_and_an_append_follows_them(command):
    command("add towns towns.csv")
    table = stored("towns").to_arrow()
    assert table.column_names == ["lat", "lon", "name", "population", "capital", "founded", "zip"]
    assert table["population"].to_pylist() == [2_100_000, 2_800_000, None] * 2
    assert table["capital"].to_pylist() == [True, True, False] * 2
    assert table["founded"].type == pa.timestamp("us", "UTC")
    assert table["founded"][3].as_py().isoformat() == "2001-02-03T03:05:06+00:00"
    assert table["zip"][0].as_py() == "07500"


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1,5", "-2"], "float", [1.5, -2]),
        ([" 7 ", str(2**63 - 1)], "int", [7, 2**63 - 1]),
        (["2020-02-29", "null"], "date", ["2020-02-29", None]),
        (["2020-01-01", "1970-01-01 00:00:00.000000001"], "time", None),
    ],
)
def test_cells_are_read_exactly(command, cells, kind, values):
    Path("a.csv").write_text("x;y;c\n" + "".join(f"0,5;1;{cell}\n" for cell in cells))
    command(f"build a.csv -o a.kds --keep c:{kind}")
    values = values or ["2020-01-01T00:00:00", "1970-01-01T00:00:00.000000001"]
    assert [line["c"] for line in stored("a.kds").to_dicts()] == values


@pytest.mark.parametrize(
    ("first", "cell", "kind"),
    [
        ("1", "1.5", "int"),
        ("1", "1_000", "int"),
        ("1", '"1,000"', "int"),
        ("1", str(2**63), "int"),
        ("1", str(2**53 + 1), "float"),
        ("1", "2", "bool"),
        ("2020-01-01", "01/02/2020", "time"),
        ("2020-01-01", "2020-02-30", "time"),
        ("2020-01-01", "2020-01-01T00:00Z", "time"),
        ("2020-01-01", "2020-01-01T12:00", "date"),
    ],
)
def test_a_cell_that_its_type_cannot_hold_is_named_with_its_line(command, first, cell, kind):
    Path("a.csv").write_text(f"x,y,c\n0.5,1,{first}\n1,1,{cell}\n")
    assert "a.csv, line 3: column 'c'" in command(f"build a.csv -o a.kds --keep c:{kind}", 1)[1]


def test_typed_files_are_converted_only_on_request(command):
    columns = {"x": [0.5], "y": [1.0], "n": [2.0], "day": [date(2020, 1, 2)], "a:int": ["7"]}
    pyarrow.parquet.write_table(pa.table(columns), "a.parquet")
    command("build a.parquet -o a.kds --keep n:int,day:text,a:int")
    assert stored("a.kds").to_arrow().to_pylist() == [
        {"x": 0.5, "y": 1, "n": 2, "day": "2020-01-02", "a:int": "7"}
    ]
    assert "cannot hold the float64 0.5" in command("build a.parquet -o a.kds --keep x:int", 1)[1]
    assert "'real' after 'n' is no type" in command("build a.parquet -o a.kds --keep n:real", 1)[1]


def test_a_hit_is_traced_to_its_file_and_row(command):
    Path("a.csv").write_text("x,y\n0,0\n,1\n1,1\n")
    Path("b.csv").write_text("x,y\n2,2\n3,3\n")
    Path("c.csv").write_text("x,y,source\n4,4,own\n")
    command("build a.csv b.csv -o a --folder --skip-invalid --keep source,source_row")
    command("add a c.csv")
    output = command("query a --box 1,1,9,9")[0]
    assert column(output, "source") == ["a.csv", "b.csv", "b.csv", "c.csv"]
    assert column(output, "source_row") == ["2", "0", "1", "0"]
    command("build c.csv -o c.kds --keep source")
    assert stored("c.kds")["source"][0] == "own"
    assert "no column 'source'" in command("add c.kds b.csv", 1)[1]


def test_a_join_has_both_sides_and_says_how_many_matched(command):
    line = "query towns visits.csv --radius 1km --carry all --coordinates --how left"
    output, messages = command(line)
    assert output.splitlines() == [
        "query,index,distance,lat,lon,name,population,capital,founded,zip,"
        "'=who,query_lon,query_lat,query_name",
        "0,1,0.0,41.9,12.5,Rome,2800000,True,1990-01-01T00:00:00+00:00,00100,'@ann,12.5,41.9,first",
        "1,,,,,,,,,,bob,0.0,0.0,second",
    ]
    assert messages.splitlines()[-1] == "kdstore: 1 of 2 matched"
    assert column(command(f"{line} --raw")[0], "=who") == ["@ann", "bob"]


def test_counts_and_boxes_keep_their_empty_queries(command):
    output, messages = command("query towns visits.csv --radius 50km --count --carry name")
    assert (output, "1 of 2" in messages) == ("query,count,name\n0,2,first\n1,0,second\n", True)
    boxes = "query towns --box 0,0,1,1 --box 41,12,42,13"
    assert column(command(f"{boxes} --count")[0], "count") == ["0", "2"]
    output = command(f"{boxes} --how left --coordinates")[0]
    assert (column(output, "query"), column(output, "lat")) == (list("011"), ["", "41.9", "41.73"])


@pytest.mark.parametrize(
    ("conditions", "names"),
    [
        (["population>=2.5e6"], ["Rome"]),
        (["population != 2800000"], ["Paris"]),
        (["capital=true", "Name<Q"], ["Paris"]),
        (["zip==00100"], ["Rome"]),
        (['zip>"00100"'], ["Paris", "Ostia"]),
        (["founded<2000-01-01"], ["Rome"]),
        (["name==__import__(1)"], []),
    ],
)
def test_where_narrows_a_query_and_a_removal(command, conditions, names):
    where = " ".join(f"--where '{condition}'" for condition in conditions)
    assert column(command(f"query towns --point 50,2 -k 3 {where}")[0], "name") == names
    command(f"remove towns --rows 0-1 {where}")
    assert kdstore.open("towns").n_deleted == len(set(names) - {"Ostia"})
    command(f"remove towns {where}")
    assert set(stored("towns")["name"]) - {None} == {"Paris", "Rome", "Ostia"} - set(names)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--where 'zip>100'", "--keep zip:int"),
        ("--where population", "Quote it"),
        ("--where 'population>many'", "takes a number, not 'many'"),
        ("--where population==nan", "missing value"),
        ("--where zip>5km", "--keep zip:int"),
        ("""--where "name!='a' and name!='b'" """, "repeat --where"),
        ("--where 'population=>5'", "one operator"),
        ("--where 'name==Rome or name==Paris'", "repeat --where"),
        ("--where 'size>1'", "no column 'size'; its columns are"),
        ("--where 'size>1'", "its axes are lat, lon"),
        ("--where 'founded>soon'", "2024-05-31"),
        ("--carry all", "there are none"),
        ("--count", "--radius"),
        ("--count --radius 1 -k 2", "-k"),
    ],
)
def test_a_senseless_option_is_named(command, options, message):
    assert message in command(f"query towns --point 0,0 {options}", 1)[1]


def test_csv_numbers_are_written_as_python_writes_them(rng, command):
    doubles = rng.integers(0, 2**64, 3000, np.uint64).view(float)
    doubles[:400] = rng.integers(-99, 99, 400) * 10.0 ** rng.integers(-8, 20, 400)
    doubles[:4] = -0.0, np.inf, -np.inf, np.nan
    singles = rng.integers(0, 2**32, 3000, np.uint32).view(np.float32)
    columns = {"d": doubles, "f": singles, "t": ['a"b', "c,d", "e\nf"] * 1000}
    kdstore.build(np.zeros((3000, 1)), "a.kds", columns=columns)
    output = command("query a.kds --box 0,0")[0]
    assert column(output, "d") == list(map(repr, doubles.tolist()))
    assert column(output, "f") == [repr(float(str(x))) for x in singles]
    assert column(output, "t") == columns["t"]


def test_every_kind_of_file_holds_the_same_values(command):
    tables = pytest.importorskip("astropy.table")
    columns = {
        "text": ["=é", None],
        "tiny": pa.array([-128, None], pa.int8()),
        "least": pa.array([-(2**31), None], pa.int32()),
        "id": [2**62 + 1, None],
        "huge": [2**64 - 1, 0],
        "flag": [True, False],
        "unknown": [True, None],
        "half": pa.array([0.5, None], pa.float32()),
        "it's é": pa.array(["a", "b"]).dictionary_encode(),
        "took": pa.array([-5, None], pa.duration("s")),
    }
    tree = kdstore.build([[0, 0], [1, 1]], "a.kds", coords="latlon", columns=columns)
    expected = tree.match([0, 0], 2, coordinates=False)
    for name in ("o.parquet", "o.jsonl", "o.fits", "o.csv"):
        command(f"query a.kds --point 0,0 -k 2 -o {name}")
    assert pyarrow.parquet.read_table("o.parquet").equals(expected.to_arrow())
    assert list(map(json.loads, Path("o.jsonl").read_text().splitlines())) == expected.to_dicts()
    assert column(Path("o.csv").read_text(), "took") == ["-PT5S", ""]
    read = tables.Table.read("o.fits")
    assert (read["distance"].unit, read.colnames[-2]) == ("m", r"it\x27s \xe9")
    for line, row in zip(expected.to_dicts(), read, strict=True):
        assert [None if x is np.ma.masked else x for x in row] == list(line.values())


def test_the_command_streams_in_pieces(rng, command, monkeypatch):
    tables = pytest.importorskip("astropy.table")
    names = ["x" * (i // 100) for i in range(1000)]
    frame = {"lat": rng.uniform(41, 42, 1000), "lon": rng.uniform(12, 13, 1000), "own": names}
    pyarrow.parquet.write_table(pa.table(frame), "q.parquet")
    monkeypatch.setattr("kdstore.readers.parquet.CHUNK_VALUES", 300)
    for name in ("o.parquet", "o.fits"):
        assert "1,000 of 1,000" in command(f"query towns q.parquet --carry own -o {name}")[1]
    assert pyarrow.parquet.ParquetFile("o.parquet").num_row_groups == 10
    assert pyarrow.parquet.read_table("o.parquet")["own"].to_pylist() == names
    assert tables.Table.read("o.fits", mask_invalid=False)["own"].tolist() == names


def test_a_terminal_shows_units_and_both_ends(command, monkeypatch):
    kdstore.build(np.float32([[i / 10] for i in range(1000)]), "a.kds")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    lines = command("query a.kds --box 0,100")[0].splitlines()
    assert (len(lines), lines[2].split(), lines[-1].split()) == (
        32,
        ["0", "1", "0.1"],
        ["0", "999", "99.9"],
    )
    assert "970 more of 1,000 lines" in lines[16]
    assert command("query towns --point 0,0")[0].splitlines()[1].split() == [
        "(m)",
        "(deg)",
        "(deg)",
    ]
    assert command("query towns --point 0,0 --radius 1")[0] == "no results\n"


def test_the_bare_command_prints_the_help(command):
    assert command("")[0] == command("--help")[0]


@pytest.mark.parametrize(
    ("rate", "shown"), [(0.2, "points"), (40, "40 points/s"), (4e4, "40k points/s")]
)
def test_a_slow_rate_is_readable(rate, shown):
    assert str(Progress("reading", 1, None, rate, None)).endswith(shown)


def test_plots_follow_their_options(command):
    pictures = []
    for options in (
        *(f"--color {name}" for name in ("name", "population", "founded", "lat")),
        "--where capital==true",
        "--where name==none --color name",
        *(f"--point 41.9,12.5 --radius {radius}" for radius in ("0", "50km", "50km -k 1")),
    ):
        command(f"plot towns -o a.png {options}")
        pictures.append(matplotlib.image.imread("a.png").tobytes())
    assert len(set(pictures)) == len(pictures)
    assert "no column 'size'" in command("plot towns -o a.png --color size", 1)[1]


def test_text_that_spells_the_value_otherwise_removes_nothing(command):
    Path("a.csv").write_text("x,y,open,stars\n0.5,1,TRUE,5.0\n1,1,FALSE,4\n")
    assert "keeping stars as text" in command("build a.csv -o a.kds --keep all")[1]
    assert "--keep open:bool" in command("remove a.kds --where open!=true", 1)[1]
    assert "--keep stars:int" in command("remove a.kds --where stars!=5", 1)[1]
    assert "removed 1 " in command("remove a.kds --where stars==4")[1]


def test_all_keeps_columns_whose_names_are_shared_or_empty(command):
    Path("a.csv").write_text("x,y,a,a,,3,N\n0.5,2,A1,A2,E,T,7\n")
    Path("b.csv").write_text("a,a,3,,x,y,N\nA1,A2,T,E,0.5,2,7\n")
    command("build a.csv b.csv -o a.kds --keep all,n:int,n")
    command("add a.kds b.csv")
    line = {"x": 0.5, "y": 2, "a_1": "A1", "a_2": "A2", "unnamed_1": "E", "3": "T", "N": 7}
    assert stored("a.kds").to_dicts() == [line] * 3


@pytest.mark.parametrize(("first", "cell"), [("1", "12.000"), ("0,5", "1.5")])
def test_a_point_that_could_group_thousands_is_refused(command, first, cell):
    Path("a.csv").write_text(f"x;y;c\n{first};2;{cell}\n")
    assert f"{cell!r}" in command("build a.csv -o a.kds --keep c:float", 1)[1]


def test_a_column_may_get_its_type_late(command, monkeypatch):
    times = [None] * 500 + ["2024-01-01T00:00:00Z"]
    pyarrow.parquet.write_table(
        pa.table({"lat": [0.0] * 501, "lon": [0.0] * 501, "t": times}), "q.pq"
    )
    monkeypatch.setattr("kdstore.readers.parquet.CHUNK_VALUES", 300)
    command("query towns q.pq --carry t:time -o o.parquet")
    found = pyarrow.parquet.read_table("o.parquet")["t"]
    assert (found.type, found.null_count) == (pa.timestamp("us", "UTC"), 500)


def test_pandas_reads_a_left_joins_ids_exactly(command):
    kdstore.build([[41.9, 12.5]], "a.kds", coords="latlon", columns={"id": [2**62 + 1]})
    command("query a.kds visits.csv --radius 1 --how left -o o.parquet")
    assert pyarrow.parquet.read_table("o.parquet").to_pandas()["id"][0] == 2**62 + 1
    command("build o.parquet -o b.kds --axes query,index --skip-invalid --keep distance")
    assert kdstore.open("b.kds").columns["distance"].unit == "m"
    assert column(command("query b.kds --point 0,0 --where 'distance<1 m'")[0], "index") == ["0"]


def test_appends_take_what_the_outputs_write(command):
    columns = {"size": pa.DictionaryArray.from_arrays([0], ["s"], ordered=True), "day": ["old"]}
    kdstore.build([[0, 0]], "a.kds", axes=["x", "y"], columns=columns)
    Path("a.csv").write_text("x,y,size,day\n1,1,,\n")
    own = {"x": [2.0], "y": [2.0], "size": ["s"], "day": [date(2020, 1, 2)]}
    pyarrow.parquet.write_table(pa.table(own), "a.parquet")
    command("add a.kds a.csv a.parquet")
    assert [tuple(x.values())[2:] for x in stored("a.kds").to_dicts()[1:]] == [
        (None, ""),
        ("s", "2020-01-02"),
    ]
    command("build towns.csv -o t.kds --keep founded:time,source,source_row")
    (line,) = kdstore.open("t.kds").take(0).to_dicts()
    added = kdstore.update("t.kds", append={x: line[x] for x in ("lat", "lon", "founded")})
    assert added.take(3).to_dicts() == [line | {"source": None, "source_row": None}]


def test_a_wide_table_goes_on_below(command, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "60")
    output = command("query towns --point 41.9,12.5 --radius 50km")[0]
    assert max(map(len, output.splitlines())) <= 60
    assert all(x in output for x in ("(km)", "26.2", "2800000", "00121"))


def test_the_error_for_dates_of_either_order_names_the_option(command):
    Path("a.csv").write_text("x,y,day\n1,2,01/02/2019\n")
    build = "build a.csv -o a.kds --keep day:date"
    assert "pass --date-order dmy or --date-order mdy" in command(build, status=1)[1]
    command(f"{build} --date-order dmy")
    assert kdstore.open("a.kds").columns["day"][:].tolist() == [date(2019, 2, 1)]


@pytest.mark.parametrize("keep", ["all,-id", "all --keep -id", "-id,all"])
def test_a_column_can_be_left_out_of_all(command, keep):
    Path("a.csv").write_text("id,x,y,name\n7,1,2,a\n")
    command(f"build a.csv --keep {keep} -o a.kds")
    assert list(kdstore.open("a.kds").columns) == ["name"]
