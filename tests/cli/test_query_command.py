"""kdstore query, info, verify and plot."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import numpy as np
import pyarrow.parquet
import pytest
from sample_files import write_places

import kdstore

HOSTILE = ["=1+1", " @SUM(A1)", "-2+3", "\x1b[2Jé\x9b", "a\rb", "-1.5", "北京", None]


@pytest.fixture(autouse=True)
def indexes(command):
    write_places(Path("places.csv"))
    command("build places.csv -o places.kds --keep name")
    columns = {"text": HOSTILE, "index": [-1, None, *range(6)], "=f": np.full(8, 0.1, np.float32)}
    kdstore.build(
        np.arange(8)[:, None],
        "hostile.kds",
        columns=columns,
        metadata={"m": ["\x1b", b"\0", np.nan]},
    )


def table(output):
    return list(csv.DictReader(io.StringIO(output, newline="")))


def picked(output, *names):
    return [tuple(row[name] for name in names) for row in table(output)]


def test_nearest_radius_and_box(command):
    output = command("query places.kds --point -33.87,151.21 -k 9")[0]
    assert output.startswith("query,index,distance,name\n0,0,341.")
    assert picked(output, "index") == [("0",), ("3",), ("2",), ("1",)]
    output = command("query places.kds --point 0,0 --point -16.4,-179.9 --radius 1e5")[0]
    assert picked(output, "query", "name") == [("1", "Labasa")]
    output = command("query places.kds --box -40,150,0,-170")[0]
    assert picked(output, "name", "distance") == [("Sydney", ""), ("Labasa", "")]
    assert len(table(command("query hostile.kds --point 0 -k 5 --radius 2")[0])) == 3
    assert command("query places.kds --point 0,0 --radius 1")[0] == "query,index,distance,name\n"


def test_a_query_file_may_have_its_columns_in_any_order(command):
    Path("a.csv").write_text("LNG;id;Lat\n2,3;7;48,8\n;8;\n17;9;-22\n")
    Path("b.csv").write_text("-33.8,151.2\n")
    assert "a.csv, line 3" in command("query places.kds a.csv", status=1)[1]
    output = command("query places.kds -k 1 a.csv b.csv --skip-invalid")[0]
    assert picked(output, "query", "index") == [("0", "1"), ("2", "2"), ("3", "0")]


def test_csv_text_is_neither_formula_nor_escape(command):
    rows = table(command("query hostile.kds --box 0,9")[0])
    assert [row["text"] for row in rows] == [
        "'=1+1",
        "' @SUM(A1)",
        "'-2+3",
        "\\x1b[2Jé\\x9b",
        "a\\rb",
        "-1.5",
        "北京",
        "",
    ]
    assert (rows[0]["kept_index"], rows[1]["kept_index"], rows[0]["'=f"]) == ("-1", "", "0.1")


def test_raw_json_lines_and_parquet_give_text_exactly(command):
    for name in ("out.jsonl", "out.parquet", "out.csv --raw"):
        assert command(f"query hostile.kds --box 0,9 -o {name}")[0] == ""
    lines = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    for rows in (lines, pyarrow.parquet.read_table("out.parquet").to_pylist()):
        assert [row["text"] for row in rows] == HOSTILE
        assert (rows[1]["index"], rows[1]["kept_index"], rows[1]["distance"]) == (1, None, None)
    assert [row["text"] or None for row in table(Path("out.csv").read_bytes().decode())] == HOSTILE


def test_a_terminal_gets_an_aligned_inert_table(command, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    lines = command("query hostile.kds --point 6 -k 4")[0].splitlines()
    assert lines[:3] == [
        "query  index  distance    x  text  kept_index   =f",
        "    0      6   0.00000  6.0  北京           4  0.1",
        "    0      5   1.00000  5.0  -1.5           3  0.1",
    ]
    for line in ("query hostile.kds --box 0,9", "info hostile.kds"):
        assert command(line)[0].replace("\n", "").isprintable()


def test_output_never_overwrites_an_input_or_an_index(command):
    Path("link.csv").symlink_to("places.csv")
    Path("index.csv").hardlink_to("hostile.kds")
    Path("old.csv").write_text("kept")
    Path("bad.csv").write_text("lat,lon\n1,x\n")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    for name in ("places.csv", "link.csv", "index.csv"):
        assert "refusing" in command(f"query places.kds places.csv -o {name}", status=1)[1]
    command("query places.kds places.csv bad.csv -o old.csv", status=1)
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_info_and_verify(command):
    facts = json.loads(command("info places.kds --json")[0])
    assert (facts["n"], facts["axes"], facts["columns"]) == (
        4,
        ["latitude", "longitude"],
        {"name": "text"},
    )
    assert json.loads(command("info hostile.kds --json")[0])["metadata"] == {
        "m": ["\x1b", "00", None]
    }
    assert "intact" in command("verify places.kds")[0]
    Path("bad.kds").write_bytes(Path("places.kds").read_bytes()[:-1] + b"?")
    assert "damaged: bytes" in command("verify bad.kds", status=1)[1]


def test_a_folder_of_shards_is_an_index(command):
    folder = Path(__file__).parents[2] / "formats" / "samples" / "v1-folder.kds"
    assert json.loads(command(f"info '{folder}' --json")[0])["shards"] == 2
    assert "intact" in command(f"verify '{folder}'")[0]
    assert (
        "".join(row["name"] for row in table(command(f"query '{folder}' --box 0,0,99,99")[0]))
        == "abcdefghijklmnopqrst"
    )
    command(f"plot '{folder}' -o tree.png")


@pytest.mark.parametrize(
    "line", ["places.kds", "places.kds --point 0,-179 -k 9", "hostile.kds --point 3 --depth 0"]
)
def test_plot_draws_something_coloured(command, line):
    command(f"plot {line} -o tree.png")
    assert (np.ptp(matplotlib.image.imread("tree.png")[..., :3], axis=2) > 0.3).sum() > 100


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("query", 2, "required"),
        ("query places.kds", 1, "give one of"),
        ("query places.kds --point 1,2,3", 1, "2 numbers (latitude,longitude)"),
        ("query places.kds --point north", 2, "not numbers"),
        ("query places.kds --point 151,-33", 1, "--point has latitude 151"),
        ("query places.kds --point 1,2 -k 0", 2, "from 1 up"),
        ("query places.kds --point 1,2 -o out.xlsx", 1, ".parquet or .fits"),
        ("query places.csv --point 1,2", 1, "not a kdstore index"),
        ("info 'no\x1bthing'", 1, "no\\x1bthing: No such file"),
    ],
)
def test_a_mistake_is_one_line(command, line, status, message):
    assert message in command(line, status)[1]


def test_help_has_examples_and_version_is_the_packages(command):
    assert "kdstore query cities.kds --point" in command("query --help")[0]
    assert command("--version")[0] == f"kdstore {kdstore.__version__}\n"


def test_a_closed_pipe_is_quiet():
    kdstore.build(np.zeros((200_000, 1)), "many.kds")
    arguments = [sys.executable, "-m", "kdstore", "query", "many.kds", "--box", "0,1"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("text", ["lon,lat\n2.3,48.8\n", "2.3,48.8\n"])
def test_axes_named_in_another_order_are_not_swapped(command, text):
    Path("q.csv").write_text(text)
    assert picked(command("query places.kds q.csv --axes lon,lat")[0], "index") == [("1",)]


@pytest.mark.parametrize(
    "point",
    [
        "12:30:00,-00:30:00",
        "12h30m00s,-0d30m",
        "12 30 00 -00 30 00",
        "12:30:00 -00:30:00",
        "187.5,-0:30",
    ],
)
def test_a_point_may_be_sexagesimal_and_a_radius_may_have_a_unit(command, point):
    stars = [[187.5, 0.5], [187.5, -0.5], [187.5, -0.5 + 3 / 3600]]
    kdstore.build(stars, "stars.kds", coords="radec")
    for radius, rows in (("2arcsec", ["1"]), ("'0.1 arcmin' -k 3", ["1", "2"]), ("1", [*"120"])):
        output = command(f"query stars.kds --point '{point}' --radius {radius}")[0]
        assert [row["index"] for row in table(output)] == rows


def test_a_radius_in_a_unit_that_does_not_apply_is_refused(command):
    assert len(table(command("query places.kds --point 48.86,2.35 --radius 5km")[0])) == 1
    assert "no unit" in command("query hostile.kds --point 1 --radius 5km", status=1)[1]
    assert "not a unit" in command("query places.kds --point 1,1 --radius 5furlong", status=2)[1]
    assert "no value of" in command("query places.kds --point 1:75,1", status=1)[1]
