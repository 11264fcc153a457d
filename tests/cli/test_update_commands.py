"""kdstore add, remove and compact."""

import json
from pathlib import Path

import numpy as np
import pytest

import kdstore


@pytest.fixture(params=["", "--folder"], ids=["file", "folder"])
def places(request, command):
    for name, text in {
        "a.csv": "name,lat,lon\nParis,48.9,2.4\nNowhere,,\nRome,41.9,12.5\n",
        "north/b.csv": "longitude;other;name;latitude\n10,7;x;Oslo;59,9\n18,1;y;Stockholm;59,3\n",
        "south/b.csv": "lat,lon,name\n-33.9,151.2,Sydney\n",
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    command(f"build a.csv -o places --keep name --skip-invalid {request.param}")
    assert "added rows 3-5 to places" in command("add places north/b.csv ./south/b.csv")[1]
    return lambda: list(kdstore.open("places").columns["name"])


def test_files_are_added_by_their_columns_names(places, command):
    assert places() == ["Paris", "Nowhere", "Rome", "Oslo", "Stockholm", "Sydney"]
    assert command("query places --point 60,10")[0].endswith(",Oslo\n")


@pytest.mark.parametrize(
    ("option", "left", "count"),
    [
        ("--rows 0,2-3 --rows 0", ["Nowhere", "Stockholm", "Sydney"], 3),
        ("--rows '1, 4 - 5'", ["Paris", "Rome", "Oslo"], 3),
        ("--box 55,0,65,20 --box -40,150,-30,-170", ["Paris", "Nowhere", "Rome"], 3),
        ("--box 0,0,1,1", ["Paris", "Nowhere", "Rome", "Oslo", "Stockholm", "Sydney"], 0),
        ("--source ./a.csv south/b.csv --rows 0", ["Oslo", "Stockholm"], 4),
    ],
)
def test_rows_are_removed(places, command, option, left, count):
    assert f"removed {count} row(s)" in command(f"remove places {option}")[1]
    assert "removed 0" in command("remove places --box 0,0,0,0")[1]
    assert "in 1 segment(s)" in command("compact places")[1]
    assert list(filter(None, places())) == left


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("remove places", 1, "say what to remove"),
        ("remove places --box -34,152,-33,151", 1, "lon from 152 down to 151, which wraps more"),
        ("remove places --rows 0,6", 1, "row 6, which an index of 6 rows never gave out"),
        ("remove places --rows 0-99999999999999", 1, "never gave out"),
        ("remove places --rows 1,000", 2, "'000' is not a row"),
        ("remove places --rows 3-1", 2, "rising range"),
        ("remove places --source b.csv", 1, "include north/b.csv, south/b.csv"),
        ("add places a.csv", 1, "--skip-invalid"),
        ("add places south/b.csv bare.csv", 1, "name"),
        ("add nowhere a.csv", 1, "No such file"),
        ("compact a.csv", 1, "not a kdstore index"),
    ],
)
def test_a_mistake_changes_nothing(places, command, line, status, message):
    Path("bare.csv").write_text("lat,lon\n1,2\n")
    before = kdstore.open("places")
    assert message in command(line, status)[1]
    assert not before.is_stale()


def test_info_shows_segments_deletions_and_sources(places, command):
    command("remove places --rows 3,5")
    facts = json.loads(command("info places --json")[0])
    assert [facts[key] for key in ("n", "n_indexed", "n_deleted")] == [6, 3, 2]
    assert [x["n_indexed"] for x in facts["segments"]] == [3]
    assert facts["sources"] == [
        {"name": "a.csv", "first_row": 0, "rows": 3, "n_indexed": 2},
        {"name": "north/b.csv", "first_row": 3, "rows": 2, "n_indexed": 1},
    ]
    assert "sources    a.csv: rows 0-2, 2 live\n           north/b.csv" in command("info places")[0]


def test_skipped_rows_keep_their_source_listed(places, command):
    command("remove places --rows 0,2")
    command(f"remove places --source {Path('a.csv').resolve()}")
    assert (places()[1], len(kdstore.open("places").sources)) == (None, 2)
    assert "already has rows from" in command("add places south/b.csv")[1]


def test_cells_are_read_as_the_indexs_types(command):
    columns = {"id": [1], "share": np.float32([0]), "open": [True], "code": ["a"]}
    kdstore.build([[0, 0]], "index", axes=["x", "y"], columns=columns)
    Path("a.csv").write_text(f"x,y,id,share,open,code\n1,1,{2**53 + 1},0.1,FALSE,007\n2,2,5.0,,,\n")
    command("add index a.csv")
    assert [list(x)[1:] for x in kdstore.open("index").columns.values()] == [
        [2**53 + 1, 5],
        [np.float32(0.1), None],
        [False, None],
        ["007", ""],
    ]
    for cells, shown in (
        ("1.5,0,1", "'1.5'"),
        ("1,0.123456789,1", "'0.123456789'"),
        ("1,0,x", "'x'"),
    ):
        Path("a.csv").write_text(f"x,y,id,share,open,code\n1,1,{cells},a\n")
        assert command("add index a.csv", 1)[1].endswith(f"{shown}\n")


def test_rounding_to_float32_must_be_asked_for(command):
    Path("a.csv").write_text("x,y\n0.1,2\n")
    command("build a.csv -o index --folder --dtype float32")
    assert "--dtype float32 allows that" in command("add index a.csv", 1)[1]
    command("add index a.csv --dtype float32")
    assert kdstore.open("index").count_radius(np.float32([0.1, 2]), 0) == 2


def test_a_plot_shows_only_live_points(rng, command):
    data = rng.random((3000, 2))
    data[0] = 9
    tree = kdstore.update(kdstore.build(data, "index", folder=True), append=[[2, 2]], delete=0)
    assert [len(x.sample(9999)) for x in tree.segments] == [2999, 1]
    assert [x.maxes.max() <= 1 for x in tree.segments] == [True, False]
    command("plot index -o index.png")
    assert Path("index.png").stat().st_size


def test_add_says_what_it_leaves_out(places, command):
    assert command("add places north/b.csv north/b.csv")[1].count("leaving out other,") == 1
    assert "leaving out" not in command("add places south/b.csv")[1]


def test_an_upsert_counts_a_row_that_had_no_coordinates(command):
    Path("a.csv").write_text("id,x,y\na,1,2\nb,,\n")
    Path("b.csv").write_text("id,x,y\nb,3,4\nc,,\n")
    command("build a.csv -o a.kds --key id --skip-invalid")
    assert "replaced 1 row(s)" in command("add a.kds b.csv --upsert --skip-invalid")[1]
