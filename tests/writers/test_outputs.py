"""Vectors, binary, decimals and other carried columns, in each of the command's outputs."""

import csv
import json
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import astropy.units as u
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.table import Table as AstropyTable

from kdstore import Table
from kdstore.results.table import lines_of
from kdstore.writers.aligned import show
from kdstore.writers.files import writer_for

pytestmark = pytest.mark.usefixtures("command")  # for its scratch folder

PRICES = [Decimal("-9.50"), None, Decimal("12345678901234567890.01")]
COLUMNS = {
    "vector": pa.array([[0.1, 2], None, [-3, 4]], pa.list_(pa.float32(), 2)),
    "binary": pa.array([b"\xff\0", None, b"\xf8ab"]),
    "price": pa.array(PRICES, pa.decimal128(22, 2)),
    "list": pa.array([[], None, [1, None]], pa.list_(pa.int16())),
    "struct": pa.array([{"a": "=1"}, None, {"a": "\x1b"}]),
}
IN_PARQUET = {name: x.type for name, x in COLUMNS.items()} | {"vector": pa.list_(pa.float32())}
TEXTS = {
    "vector": ["[0.1, 2.0]", "", "[-3.0, 4.0]"],
    "binary": ["/wA=", "", "+GFi"],
    "price": ["-9.50", "", "12345678901234567890.01"],
    "list": ["[]", "", "[1, null]"],
    "struct": ['{"a": "=1"}', "", '{"a": "\\u001b"}'],
}


@pytest.fixture(params=[[0, 3], [0, 0, 1, 2, 3]], ids=["whole", "in pieces"])
def pieces(request):
    table, cuts = Table(COLUMNS), request.param
    return [lines_of(table, slice(a, b)) for a, b in pairwise(cuts)]


def write(name, pieces, raw=False):
    with open(name, "wb") as file:
        writer_for(name, raw=raw, may_have_gaps=True)(file, iter(pieces))
    return name


def objects(*items):
    return np.fromiter(items, object, len(items))


@pytest.mark.parametrize("raw", [False, True])
def test_csv(pieces, raw):
    with open(write("a.csv", pieces, raw)) as file:
        found = {name: cells for name, *cells in zip(*csv.reader(file), strict=True)}
    assert found == TEXTS | ({} if raw else {"binary": ["/wA=", "", "'+GFi"]})


def test_json_lines(pieces):
    lines = map(json.loads, Path(write("a.jsonl", pieces)).read_text().splitlines())
    assert [list(line.values()) for line in lines] == [
        [[0.1, 2], "/wA=", "-9.50", [], {"a": "=1"}],
        [None] * 5,
        [[-3, 4], "+GFi", "12345678901234567890.01", [1, None], {"a": "\x1b"}],
    ]


def test_parquet(pieces):
    found = pq.read_table(write("a.parquet", pieces))
    assert found.schema.types == list(IN_PARQUET.values())
    assert found.to_pydict() == pa.table(COLUMNS).to_pydict()


def test_fits(pieces):
    found = AstropyTable.read(write("a.fits", pieces), mask_invalid=False)
    np.testing.assert_array_equal(found["vector"], np.float32([[0.1, 2], [np.nan] * 2, [-3, 4]]))
    for name in ("binary", "price", "list", "struct"):
        assert list(found[name]) == TEXTS[name]


def test_the_terminal(pieces, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    show(pieces, None)
    assert capsys.readouterr().out.splitlines() == [
        "vector       binary                    price  list       struct",
        '[0.1, 2.0]   /wA=                      -9.50  []         {"a": "=1"}',
        "",
        '[-3.0, 4.0]  +GFi    12345678901234567890.01  [1, null]  {"a": "\\u001b"}',
    ]


@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize("has_gap", [False, True])
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u4", "i8", "u8", "f2", "f8"])
def test_fits_vectors_of_every_type(dtype, has_gap, length):
    limits = np.iinfo(dtype) if dtype[0] in "iu" else None
    ends = [limits.min, limits.max] if limits else [0, 1]
    rows = np.array([[x] * length for x in (*ends, 1)], dtype)
    column = np.ma.MaskedArray(rows, [[False] * length] * 2 + [[has_gap] * length])
    found = AstropyTable.read(write("a.fits", [Table({"v": column[i : i + 1]}) for i in range(3)]))
    expected = column.tolist()
    if has_gap and dtype in ("i8", "u8"):  # no value is spare
        expected = [["" if x is None else str(x) for x in row] for row in expected]
    assert found["v"].tolist() == expected


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([[], None, [1], [2.5]], None),
        ([None, [[1, 2]], [[3]]], None),
        ([{"a": 1}, {"b": "x"}], [{"a": 1, "b": None}, {"a": None, "b": "x"}]),
        ([{"a": 1}, [2], 3, None], ['{"a": 1}', "[2]", "3", None]),
        ([{}], ["{}"]),
    ],
)
def test_parquet_finds_one_type_for_pythons_objects(items, expected):
    name = write("a.parquet", [Table({"v": objects(item)}) for item in items])
    assert pq.read_table(name)["v"].to_pylist() == (expected or items)


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("place", [0, 1])
def test_a_piece_of_only_gaps_takes_the_others_type(name, place):
    pieces, expected = [Table({"v": COLUMNS[name]})], COLUMNS[name].to_pylist()
    pieces.insert(place, Table({"v": [None]}))
    expected.insert(3 * place, None)
    found = pq.read_table(write("a.parquet", pieces))["v"]
    assert (found.type, found.to_pylist()) == (IN_PARQUET[name], expected)
    assert len(AstropyTable.read(write("a.fits", pieces))) == 4


@pytest.mark.parametrize("rows", [[[1, 2], None, [3, None]], [[3, None], None, [1, 2]]])
def test_integer_vectors_with_a_partial_gap_in_any_piece_are_lists(rows):
    column = pa.array(rows, pa.list_(pa.int32(), 2))
    pieces = [Table({"v": column[i : i + 1]}) for i in range(3)]
    found = pq.read_table(write("a.parquet", pieces))["v"]
    assert (found.type, found.to_pylist()) == (pa.list_(pa.int32()), rows)
    found = AstropyTable.read(write("a.fits", pieces), mask_invalid=False)["v"]
    assert list(found) == [json.dumps(row) if row else "" for row in rows]


@pytest.mark.parametrize("unit", ["1 / s", "km / s", "mas / yr", "erg / (s cm2)", "%", "AU"])
def test_astropy_reads_back_the_units_in_fits(command, unit):
    AstropyTable({"x": [0.0], "y": [0.0], "v": [2.0] * u.Unit(unit)}).write("a.ecsv")
    command("build a.ecsv -o a.kds --keep v")
    command("query a.kds --point 0,0 -o a.fits")
    assert AstropyTable.read("a.fits", unit_parse_strict="raise")["v"].unit == u.Unit(unit)


@pytest.mark.parametrize("unit", [u.dex(u.pc), u.electron / u.s, u.hourangle, u.ABmag])
def test_a_unit_that_fits_lacks_keeps_its_name(unit):
    name = write("a.fits", [Table({"v": [2.0] * unit})])
    assert u.Unit(str(AstropyTable.read(name, unit_parse_strict="silent")["v"].unit)) == unit
