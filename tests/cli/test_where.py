"""--where against pandas: lists, gaps, axes and the columns of query files."""

import io
import shlex
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kdstore

BANDS = ["g", "r", "query.band", "a, b", "x in y"]
DAY = pd.Timedelta(days=1)


def frame_of(rng, count):
    frame = pd.DataFrame(
        {
            "x": rng.random(count),
            "y": rng.random(count),
            "band": rng.choice(BANDS, count),
            "mag": rng.integers(0, 40, count) / 4,
            "n": pd.array(rng.integers(0, 6, count), "Int64"),
            "seen": pd.Timestamp("2024-01-01") + rng.integers(0, 9, count) * DAY,
            "ok": rng.random(count) < 0.5,
        }
    )
    for name in ("mag", "n", "seen"):
        frame[name] = frame[name].mask(rng.random(count) < 0.1)
    return frame


@pytest.fixture
def stars(rng, command):
    frame = frame_of(rng, 400)
    stored = frame.astype({"mag": "float32", "n": "Int8"})
    kdstore.build(stored, "stars", axes=["x", "y"], columns="all", folder=True)
    return frame


def where(*conditions):
    return " ".join(f"--where {shlex.quote(x)}" for x in conditions)


def lines(output):
    return pd.read_csv(io.StringIO(output))


def nearest_first(stars, passes, x, y):
    distances = np.hypot(stars["x"] - x, stars["y"] - y)
    return distances[passes.fillna(False).astype(bool)].sort_values()


@pytest.mark.parametrize(
    ("conditions", "passing"),
    [
        (["band in g,r"], lambda s: s.band.isin(["g", "r"])),
        (["band NOT IN ('a, b', x in y)"], lambda s: ~s.band.isin(["a, b", "x in y"])),
        (["band==x in y"], lambda s: s.band == "x in y"),
        (["band=='query.band'"], lambda s: s.band == "query.band"),
        (['band in ["query.band"]'], lambda s: s.band == "query.band"),
        (["n not in 1, 2,300"], lambda s: s.n.notna() & ~s.n.isin([1, 2])),
        (["mag in(0.25,3)"], lambda s: s.mag.isin([0.25, 3])),
        (["seen in 2024-01-02,2024-01-03"], lambda s: s.seen.dt.day.isin([2, 3])),
        (["mag is missing"], lambda s: s.mag.isna()),
        (["n is not missing", "seen IS NULL"], lambda s: s.n.notna() & s.seen.isna()),
        (["x>0.5", "Y<=0.25", "ok==true"], lambda s: (s.x > 0.5) & (s.y <= 0.25) & s.ok),
        (["x is missing"], lambda s: s.x.isna()),
    ],
)
def test_every_command_takes_the_rows_that_pandas_does(stars, command, conditions, passing):
    option, near = where(*conditions), nearest_first(stars, passing(stars), 0.5, 0.5)
    rows = sorted(near.index)

    def found(options, name="index"):
        return lines(command(f"query stars {options} {option}")[0])[name].tolist()

    assert found("--point 0.5,0.5 -k 7") == list(near.index[:7])
    assert found("--point 0.5,0.5 --radius 0.3 --count", "count") == [(near <= 0.3).sum()]
    assert sorted(found("--box 0,0,1,1")) == rows
    assert found("--box 0,0,1,1 --count", "count") == [len(rows)]
    first = sum(row < 100 for row in rows)
    assert f"removed {first} row" in command(f"remove stars --rows 0-99 {option}")[1]
    assert f"removed {len(rows) - first} row" in command(f"remove stars {option}")[1]
    left = kdstore.open("stars").query_box([0, 0], [1, 1]).indices
    assert sorted(left) == sorted(set(stars.index) - set(rows))


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl"])
@pytest.mark.parametrize(
    ("conditions", "passing"),
    [
        (["band==query.band"], lambda s, q: s.band == q.band),
        (["mag<query.mag+0.5"], lambda s, q: s.mag < q.mag + 0.5),
        (
            ["mag >= query.MAG - 1e0", "mag<=query.'mag'+1", "band!=g"],
            lambda s, q: ((s.mag - q.mag).abs() <= 1) & (s.band != "g"),
        ),
        (["n!=query.n", "ok=query.ok"], lambda s, q: (s.n != q.n) & (s.ok == q.ok)),
        (["n<query.mag:float"], lambda s, q: (s.n < q.mag) & (q.mag == q.mag)),
        (["n<query.mag", "mag>query.mag"], lambda s, q: (s.n < q.mag) & (s.mag > q.mag)),
        (["seen<query.seen-P1DT1H"], lambda s, q: s.seen < q.seen - DAY * 25 / 24),
        (["x>query.x+0.125"], lambda s, q: s.x > q.x + 0.125),
    ],
)
def test_each_query_has_its_own_condition(rng, stars, command, ending, conditions, passing):
    queries = frame_of(rng, 30)
    for name, part in (("a", queries[:20]), ("b", queries[20:].iloc[:, ::-1])):
        part.to_csv(f"{name}.csv", index=False)
        part.to_parquet(f"{name}.parquet", index=False)
        part.to_json(f"{name}.jsonl", orient="records", lines=True, date_format="iso")
    near = [nearest_first(stars, passing(stars, q), q.x, q.y) for q in queries.itertuples()]
    line = f"query stars a.{ending} b.{ending} {where(*conditions)}"
    found = lines(command(f"{line} -k 3 --columns ''")[0])
    assert list(found) == ["query", "index", "distance"]
    assert found[["query", "index"]].to_numpy().tolist() == [
        [i, row] for i, own in enumerate(near) for row in own.index[:3]
    ]
    assert lines(command(f"{line} --radius 0.2 --count")[0]).to_dict("list") == {
        "query": list(range(30)),
        "count": [(own <= 0.2).sum() for own in near],
    }


def test_a_compared_column_appears_only_if_it_is_carried(stars, command):
    Path("q.csv").write_text("x;y;Mag;note\n0,5;0,5;2,25;a\n;;bad;b\n")
    line = f"query stars q.csv --skip-invalid --how left --columns mag {where('mag==query.mag')}"
    for carry, own in [
        ("", []),
        ("--carry note", ["note"]),
        ("--carry mag", ["query_mag"]),
        ("--carry all", ["x", "y", "Mag", "note"]),
    ]:
        output, messages = command(f"{line} {carry}")
        assert list(lines(output))[3:] == ["mag", *own]
        assert (lines(output)["mag"].fillna(-1).tolist(), "1 of 2" in messages) == (
            [2.25, -1],
            True,
        )


def test_points_without_names_have_their_coordinates(stars, command):
    np.save("q.npy", [[0.5, 0.5]])
    Path("empty.csv").write_text("x,y,band\n")
    expected = nearest_first(stars, stars.y > 0.75, 0.5, 0.5).index[0]
    for queries in ("q.npy", "--point 0.5,0.5"):
        output = command(f"query stars {queries} {where('y>query.y+0.25')}")[0]
        assert lines(output)["index"].tolist() == [expected]
    assert "0 of 0" in command(f"query stars empty.csv {where('band==query.band')}")[1]


def test_units_decimals_binary_and_odd_names(command):
    units = pytest.importorskip("astropy.units")
    columns = {
        "h": [1000.0, 3000.0] * units.m,
        "price": [Decimal("0.10"), Decimal("0.30")],
        "blob": [b"\xff", b"b"],
        "built in": [1, 2],
        "v": [[1.0, 2.0], None],
    }
    kdstore.build([[0, 0], [10, 0]], "a.kds", coords="latlon", columns=columns)
    Path("q.csv").write_text("lat,lon,h,price,blob,b-2\n0,0,500,0.1,Yg==,2\n")
    for condition in (
        "h>query.h+1km",
        "h>2km",
        "h in 3km,4km",
        "price==query.price+0.2",
        "blob==query.blob",
        'built in == query."b-2"',
        "built in in 2,3",
        "v is missing",
        "latitude>query.lat+60arcmin",
        "lat>5deg",
    ):
        assert lines(command(f"query a.kds q.csv {where(condition)}")[0])["index"].tolist() == [1]
    queries = {"lat": [0.0], "lon": [0.0], "h": [2.5] * units.km}
    pytest.importorskip("astropy.table").Table(queries).write("q.fits")
    for shift in ("500", "500m", "0.5km"):
        output = command(f"query a.kds q.fits {where(f'h==query.h+{shift}')}")[0]
        assert lines(output)["index"].tolist() == [1]


@pytest.mark.parametrize(
    ("options", "condition", "message"),
    [
        ("query stars q.csv", "band in", "values with commas"),
        ("query stars q.csv", "band in g,,r", "values with commas"),
        ("query stars q.csv", "band in (g) or n in (1)", "repeat --where"),
        ("query stars q.csv", "band in g,r and n>1", "repeat --where"),
        ("query stars q.csv", "band==g or band is missing", "repeat --where"),
        ("query stars q.csv", "band is g", "name is missing"),
        ("query stars q.csv", "n in 1,many", "takes a number, not 'many'"),
        ("query stars q.csv", "mag in 1,nan", '"mag is missing"'),
        ("query stars q.csv", "size is missing", "no column 'size'"),
        ("query stars q.csv", "band in query.band", "the same for every query"),
        ("query stars q.csv", "query.band==band", "goes after the sign"),
        ("query stars q.csv", "band==query.size", "query.size, but q.csv has no column 'size'"),
        ("query stars q.csv", "n==query.band", "q.csv, line 2: column 'band': int64 cannot hold"),
        ("query stars q.csv", "band==query.band+1", "cannot be added"),
        ("query stars q.csv", "mag<query.mag+1+1", "takes a number, not '1+1'"),
        ("query stars q.csv", "seen<query.seen+1", "a duration such as PT90S"),
        ("query stars q.csv --carry mag:text", "mag<query.mag", "query.mag is text"),
        ("query stars q.csv", "band==query.mag:float", "query.mag:text"),
        ("query stars --point 0,0", "band==query.band", "there are none; if it is text"),
        ("query stars --box 0,0,1,1", "x<query.x", "there are none"),
        ("remove stars", "band!=query.band", "there are none"),
    ],
)
def test_a_bad_condition_is_named(stars, command, options, condition, message):
    Path("q.csv").write_text("x,y,band,mag,seen\n0.5,0.5,g,1.5,2024-01-01\n")
    assert message in command(f"{options} {where(condition)}", 1)[1]
    assert not kdstore.open("stars").n_deleted


def test_other_spellings_are_sought_in_a_sample_for_a_query_and_everywhere_for_a_removal(command):
    codes = ["5.0", *["7"] * 5000, "6.0"]
    kdstore.build(np.arange(len(codes))[:, None], "a.kds", columns={"code": codes})
    assert "spells 5 in" in command(f"query a.kds --point 0 {where('code in 7,5')}", 1)[1]
    command(f"query a.kds --point 0 {where('code in 5,5.0', 'code!=6')}")
    assert "spells 6 in" in command(f"remove a.kds {where('code not in 6')}", 1)[1]


def test_no_search_flags_every_row(stars, command, monkeypatch):
    monkeypatch.setattr("kdstore.results.condition_views.passing_rows", None)
    monkeypatch.setattr("kdstore.index.row_flags.flag_rows", None)
    option = where("mag>3", "band!='5'")
    for line in ("query stars --point 0,0", "query stars --box 0,0,1,1", "remove stars --rows 3"):
        command(f"{line} {option}")


@pytest.mark.parametrize("slip", ["c not in FR DE", "c!=FR,DE", "c != (FR)", "c!=FR/DE", "c!=fr"])
def test_a_mistyped_list_does_not_empty_an_index(command, slip):
    kdstore.build([[0], [1], [2]], "a.kds", columns={"c": ["FR", "DE", "New York"]})
    assert "nothing would be spared" in command(f"remove a.kds --where '{slip}'", status=1)[1]
    command("remove a.kds --where 'c!=New York'")
    assert kdstore.open("a.kds").n_indexed == 1


@pytest.mark.parametrize("listed", ["(FR),(DE)", "(FR,DE", "[FR,DE)", "{FR,DE}", "'FR','DE", 'FR"'])
def test_a_list_must_be_balanced(command, listed):
    kdstore.build([[0], [1], [2]], "a.kds", columns={"c": ["FR", "O'Brien", "Halle (Saale)"]})
    for line in ("remove a.kds", "query a.kds --point 0", "export a.kds -o -"):
        assert "unbalanced" in command(f"{line} {where(f'c not in {listed}')}", 1)[1]
    spared = where("c not in (O'Brien,Halle (Saale),'(absent')")
    assert "removed 1 row(s)" in command(f"remove a.kds {spared}")[1]


def test_a_querys_cells_are_explained(command):
    kdstore.build([[1, 2]], "a.kds", coords="radec", columns={"stars": [3]})
    Path("q.csv").write_text("ra,dec,r,stars,error,error_mas\n1,2,5arcsec,4.5,3,3\n")
    assert "header, as in r_arcsec" in command("query a.kds q.csv --radius r", 1)[1]
    assert "stars:float" in command("query a.kds q.csv --where stars>=query.stars", 1)[1]
    assert "'error' to be in deg;" in command("query a.kds q.csv --radius error")[1]
    assert "to be in mas\n" in command("query a.kds q.csv --radius error_mas")[1]
