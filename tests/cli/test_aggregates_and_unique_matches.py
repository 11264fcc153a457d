"""query's aggregates, --unique and a column as --radius, against brute force."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import kdstore


def lines(output):
    return pd.read_csv(io.StringIO(output))


@pytest.fixture
def pairs(rng, command):
    """Every pair of a query and a row, with the columns of both, by distance, query and row."""
    rows, seen = (
        pd.DataFrame(rng.integers(0, 40, (count, 2)), columns=["x", "y"]) for count in (300, 120)
    )
    rows["mass"] = np.where(rng.random(300) < 0.2, np.nan, rng.integers(1, 99, 300))
    rows["band"], seen["own"] = rng.choice(["g", "r"], 300), rng.choice(["g", "r"], 120)
    seen["error"] = rng.integers(0, 9, 120) / 2
    kdstore.build(rows, "stars", axes=["x", "y"], columns="all", folder=True)
    seen[:50].to_csv("a.csv", index=False)
    seen[50:].to_csv("b.csv", index=False)
    both = pd.merge(
        seen[["own", "error"]].reset_index(names="query"), rows.reset_index(), how="cross"
    )
    both["distance"] = cdist(seen[["x", "y"]], rows[["x", "y"]]).ravel()
    return both.sort_values(["distance", "query", "index"])


SCOPES = [
    ("--radius 3", lambda p: p[p.distance <= 3]),
    ("--radius error", lambda p: p[p.distance <= p.error]),
    ("--radius query.ERROR:float --where x<20", lambda p: p[(p.distance <= p.error) & (p.x < 20)]),
    ("--radius 3 --where band==query.own", lambda p: p[(p.distance <= 3) & (p.band == p.own)]),
    ("-k 4", lambda p: p.groupby("query").head(4)),
    ("-k 4 --where band==query.own", lambda p: p[p.band == p.own].groupby("query").head(4)),
    ("-k 2 --radius error", lambda p: p[p.distance <= p.error].groupby("query").head(2)),
]


def as_pairs(table):
    return table[["query", "index"]].to_numpy().tolist()


@pytest.mark.parametrize(("options", "within"), SCOPES)
def test_aggregates_are_over_the_neighbours_that_would_be_listed(command, pairs, options, within):
    line, near = f"query stars a.csv b.csv {options}", within(pairs)
    listed = lines(command(line)[0])
    assert list(listed) == ["query", "index", "distance", "mass", "band"]
    assert as_pairs(listed) == as_pairs(near.sort_values("query", kind="stable"))
    line += " --count" * ("-k" not in options)
    found = lines(command(f"{line} --sum mass --max Y,distance --mean mass --min mass")[0])
    groups, every = near.groupby("query"), range(120)
    expected = {
        "query": every,
        **({} if "-k" in options else {"count": groups.size().reindex(every, fill_value=0)}),
        "sum_mass": groups.mass.sum().reindex(every, fill_value=0),
        "max_y": groups.y.max(),
        "max_distance": groups.distance.max(),
        "mean_mass": groups.mass.mean(),
        "min_mass": groups.mass.min(),
    }
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected, every), check_dtype=False)


def test_power_weights_only_the_means(command, pairs):
    line = "query stars --point 3.5,7.25 -k 5 -p 1 --mean mass --sum mass --mean mass --power 2"
    tree, options = kdstore.open("stars"), {"k": 5, "p": 1}
    assert lines(command(line)[0]).iloc[0].to_dict() == {
        "query": 0,
        "mean_mass": pytest.approx(tree.aggregate([3.5, 7.25], "mass", power=2, **options)),
        "sum_mass": tree.aggregate([3.5, 7.25], "mass", "sum", **options),
    }


@pytest.mark.parametrize(("options", "within"), SCOPES[:4])
def test_unique_takes_the_nearest_pairs_first_across_files(command, pairs, options, within):
    chosen = {}
    for query, row in as_pairs(within(pairs)):
        if query not in chosen and row not in chosen.values():
            chosen[query] = row
    line = f"query stars a.csv b.csv {options} --unique"
    output, messages = command(line)
    assert as_pairs(lines(output)) == sorted(map(list, chosen.items()))
    assert f"{len(chosen)} of 120 matched" in messages
    left = lines(command(f"{line} --how left -k 1")[0])
    assert left["index"].fillna(-1).tolist() == [chosen.get(x, -1) for x in range(120)]


@pytest.fixture
def sky(command):
    kdstore.build([[10, 0], [10, 1 / 3600], [10, 5 / 3600]], "sky", coords="radec")


@pytest.mark.parametrize("name", ["error (arcsec)", "error_arcsec", "infrared_arcsec"])
def test_a_radius_has_the_unit_in_its_name(command, sky, name):
    Path("a.csv").write_text(f"ra,dec,{name}\n10,0,0.5\n10,0,2\n10,0,6\n")
    found = lines(command(f"query sky a.csv --radius '{name}' --count --carry '{name}'")[0])
    assert found.to_dict("list") == {"query": [0, 1, 2], "count": [1, 2, 3], name: [0.5, 2, 6]}


def test_a_radius_has_the_unit_that_its_file_declares(command, sky):
    table = pytest.importorskip("astropy.table").Table
    columns = {"ra": [10.0, 10], "dec": [0.0, 0], "error": [500, 2000]}
    table(columns, units={"error": "mas"}).write("a.fits")
    assert lines(command("query sky a.fits --radius error --count")[0])["count"].tolist() == [1, 2]


def test_a_name_that_is_a_distance_stays_one(command, sky):
    Path("a.csv").write_text("ra,dec,5,mas\n10,0,0,1\n")
    for radius, count in (("5", 3), ("query.5", 1), ("mas", 3)):
        line = f"query sky a.csv --header --radius {radius} --count"
        assert command(line)[0] == f"query,count\n0,{count}\n"


def test_a_query_without_a_radius_or_a_position_may_be_skipped(command, sky):
    Path("a.csv").write_text("ra,dec,error,count\n10,0,1,a\n10,0,,b\n,,1,c\n")
    Path("b.csv").write_text("ra,dec,error\n10,0,1\n10,0,\n")
    assert "query 1 is missing; --skip-invalid" in command("query sky b.csv --radius error", 1)[1]
    output = command("query sky a.csv --radius error --skip-invalid --sum ra --carry count")[0]
    assert output == "query,sum_ra,query_count\n0,30.0,a\n1,,b\n2,,c\n"


def test_no_queries_give_only_headings(command, sky):
    Path("a.csv").write_text("ra,dec,error\n")
    assert command("query sky a.csv --radius error --min dec")[0] == "query,min_dec\n"
    assert command("query sky a.csv --radius error --unique")[0] == "query,index,distance\n"


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("a.csv --unique", 1, "--radius"),
        ("a.csv --unique --radius 1 -k 2", 1, "-k cannot be 2"),
        ("a.csv --unique --radius 1 --count", 1, "--unique does not apply"),
        ("a.csv --radius size", 1, "no column 'size'"),
        ("a.csv --radius own", 1, "own"),
        ("a.csv --radius error --carry error:text", 1, "is text"),
        ("a.csv --radius 2mass", 2, "query.2mass"),
        ("a.csv --radius=-1", 2, "from 0 up"),
        ("negative.csv --radius error", 1, "query 0 must be at least 0"),
        ("--point 1,1 --radius error", 1, "no query files"),
        ("a.csv --sum mass", 1, "-k or --radius"),
        ("--box 0,0,1,1 --sum mass", 1, "not a --box"),
        ("a.csv -k 1 --max size", 1, "--max: the index has no column 'size'"),
        ("a.csv -k 1 --mean band", 1, "--keep band:float"),
        ("a.csv -k 1 --min mass --coordinates", 1, "--min lists no neighbours"),
        ("a.csv -k 1 --sum mass --power 2", 1, "--mean"),
        ("a.csv -k 1 --mean mass --power nan", 2, "finite"),
    ],
)
def test_mistakes_are_named(command, pairs, options, status, cause):
    Path("negative.csv").write_text("x,y,error\n1,1,-2\n")
    assert cause in command(f"query stars {options}", status)[1]
