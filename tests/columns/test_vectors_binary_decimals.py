"""Vectors, binary and decimals are stored, and come back exactly by every way out."""

import base64
import json
import operator
from decimal import Decimal
from fractions import Fraction
from itertools import product

import geopandas
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import shapely
from trees import changed

import kdstore
from kdstore import KDTree

POINTS = [[0.0, 0.0], [1.0, 1.0], [2.0, 2.0]]
PRICES = [Decimal("9.50"), None, Decimal("-100.00")]
BLOBS = [b"", None, b"\xff\0"]
VECTORS = [[1.5, 2.0], None, [3.0, 4.0]]
TABLE = pa.table(
    {
        "x": [0.0, 1.0, 2.0],
        "y": [0.0, 1.0, 2.0],
        "price": PRICES,
        "blob": BLOBS,
        "v": pa.array(VECTORS, pa.list_(pa.float32(), 2)),
        "flags": pa.array([[True], [False], None], pa.list_(pa.bool_(), 1)),
    }
)
RELATIONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def column_of(values):
    return KDTree(np.zeros((len(values), 1)), columns={"c": values}).columns["c"]


def test_every_way_out(start):
    tree = start(TABLE, columns="all")
    tree.verify()
    for name in TABLE.column_names[2:]:
        column, given = tree.columns[name], TABLE[name].to_pylist()
        assert list(column) == given
        assert [np.asarray(column[i], object).tolist() for i in range(3)] == given
        assert column.is_missing().tolist() == [x is None for x in given]
    assert tree.columns["v"][[[2, 3]]].tolist() == [[[3, 4], [None, None]]]
    for table in (tree.take(range(3)), tree.match(POINTS)):
        assert table.to_arrow().select(TABLE.column_names).equals(TABLE)
        lines = json.loads(json.dumps(table.to_dicts()))
        assert [(x["price"], x["blob"], x["v"]) for x in lines] == list(
            zip(["9.50", None, "-100.00"], ["", None, "/wA="], VECTORS, strict=True)
        )
        assert table.to_pandas()["price"].tolist() == table.to_astropy()["price"].tolist() == PRICES


@pytest.mark.parametrize(
    "convert",
    [
        lambda tree: tree,
        lambda tree: tree.take(range(3)),
        lambda tree: tree.take(range(3)).to_pandas(),
        lambda tree: tree.take(range(3)).to_arrow().to_pandas(types_mapper=pd.ArrowDtype),
        lambda tree: pl.from_arrow(tree.take(range(3)).to_arrow()),
        lambda tree: tree.take(range(3)).to_arrow().to_pylist(),
        lambda tree: dict(tree.take(range(3))),
    ],
)
def test_every_way_in(start, convert):
    data = convert(KDTree(TABLE, columns="all"))
    tree = changed(start(data, columns="all"), append=data, delete=[1])
    tree.verify()
    for name in TABLE.column_names[2:]:
        first, second, third = TABLE[name].to_pylist()
        assert list(tree.columns[name]) == [first, None, third, first, second, third]


@pytest.mark.parametrize(
    ("given", "texts"),
    [
        ([Decimal("-0.0"), Decimal("1E+2"), 3, Decimal("NaN")], ["0.0", "100.0", "3.0", None]),
        (
            pa.array([0, Decimal("-1E-9")], pa.decimal128(12, 10)),
            ["0." + "0" * 10, "-0.0000000010"],
        ),
        (pa.array([1200, 0, None], pa.decimal128(3, -2)), ["1200", "0", None]),
        (pa.array([1], pa.decimal128(1, 0)).view(pa.decimal128(1, 3)), ["0.001"]),
        ([Decimal("9" * 70 + ".5")], ["9" * 70 + ".5"]),
        (pd.Categorical([Decimal("1.5"), Decimal(2)]), ["1.5", "2.0"]),
    ],
)
def test_decimals_have_one_spelling(given, texts):
    tree = KDTree(np.zeros((len(texts), 1)), columns={"c": given})
    tree.verify()
    table = tree.take(slice(None))
    assert [x["c"] for x in table.to_dicts()] == texts
    assert table.to_arrow()["c"].to_pylist() == [x and Decimal(x) for x in texts]


def test_later_decimals_are_rescaled_exactly_or_refused(start):
    tree = start([[0]], columns={"c": pa.array([Decimal("9.50")])})
    for later in ([Decimal("12345.5")], pa.array([Decimal("0.1000")]), [-7], [0.25], ["1e6"]):
        tree = changed(tree, append=[[1]], columns={"c": later})
    tree.verify()
    found = tree.take(slice(None)).to_arrow()["c"]
    assert found.cast("string").to_pylist()[1:] == [
        "12345.50",
        "0.10",
        "-7.00",
        "0.25",
        "1000000.00",
    ]
    assert found.type == pa.decimal128(9, 2)
    for later in ([Decimal("0.125")], [0.1], ["cheap"], [np.inf], ["1e999999999"], [True]):
        with pytest.raises(
            ValueError, match="'c' is decimal in the index, and decimal cannot hold"
        ):
            changed(tree, append=[[1]], columns={"c": later})


def test_decimals_fit_other_numbers_only_exactly(start):
    tree = start([[0]], columns={"i": [1], "f": [1.0]})
    tree = changed(tree, append=[[1]], columns={"i": [Decimal("2.00")], "f": [Decimal("0.5")]})
    assert (list(tree.columns["i"]), list(tree.columns["f"])) == ([1, 2], [1, 0.5])
    for name in "if":
        with pytest.raises(ValueError, match="cannot hold"):
            changed(tree, append=[[1]], columns={"i": [1], "f": [1], name: [Decimal("0.1")]})


@pytest.mark.parametrize("distinct", [5, 400])
def test_decimals_compare_as_in_python(start, rng, distinct):
    steps = rng.integers(-2000, 2000, distinct).tolist()
    values = [Decimal(x).scaleb(-2) for x in [*rng.choice(steps, 400).tolist(), 0, 10, -1, 950]]
    column = start(rng.random((405, 2)), columns={"c": [*values, None]}).columns["c"]
    operands = [0, -0.0, 0.1, 9.5, np.float32(9.5), np.int8(-3), Fraction(-1, 300), Fraction(1, 10)]
    operands += [values[0], Decimal("9.500"), 10**400, -np.inf, Decimal("1E+999999999")]
    operands += [Decimal("-1E-999999999"), Decimal("9.5000000000000000000000000000000000001")]
    plain = [x.item() if isinstance(x, np.generic) else x for x in operands]
    plain[2] = Decimal("0.1")  # as the float is written
    for operand, number in zip(operands, plain, strict=True):
        for relation in RELATIONS:
            expected = [*(relation(x, number) for x in values), False]
            assert relation(column, operand).tolist() == expected, (relation, operand)
    assert column.isin([*operands, None, np.nan]).tolist() == [*(x in plain for x in values), False]
    assert column.isin(pa.array(values[:3])).tolist() == [*(x in values[:3] for x in values), False]
    assert not (column != np.nan).any()


def test_binary_compares_with_bytes(start, rng):
    values = [rng.bytes(size) for size in rng.integers(0, 3, 300)] + [b"a"]
    column = start(rng.random((301, 2)), columns={"c": values}).columns["c"]
    for operand in (b"", b"a", bytearray(b"\x80"), values[0]):
        for relation in RELATIONS:
            assert relation(column, operand).tolist() == [relation(x, operand) for x in values]
    for kind in (list, np.array, pa.array, pd.Series):
        assert column.isin(kind([b"a"])).tolist() == [x == b"a" for x in values]


@pytest.mark.parametrize(
    ("given", "operand"), [(PRICES, "9.50"), (PRICES, b"9"), (BLOBS, "a"), (BLOBS, 1), (VECTORS, 1)]
)
def test_what_does_not_compare(given, operand):
    column = column_of(given)
    for compare in (column.__eq__, column.__gt__, lambda x: column.isin([x])):
        with pytest.raises(TypeError, match=r"does not compare|only is_missing"):
            compare(operand)


def test_bytes_are_text_until_some_are_not_utf8(start):
    assert list(column_of([b"a", bytearray(b"b")])) == ["a", "b"]
    chunks = [([[0]], {"c": x}) for x in ([b"a"], [None], pa.array([b"\xff"]), [b"b"])]
    tree = changed(start(iter(chunks)), append=[[1]], columns={"c": [b"c"]})
    assert list(tree.columns["c"]) == [b"a", None, b"\xff", b"b", b"c"]
    assert list(KDTree(tree.take([0]), columns="all").columns["c"]) == [b"a"]
    with pytest.raises(ValueError, match=r"is text in the index.*not UTF-8"):
        changed(start([[0]], columns={"c": [b"a"]}), append=[[1]], columns={"c": [b"\xff"]})


@pytest.mark.parametrize(
    ("gap", "later"),
    [*product([[None], [np.nan]], [PRICES, BLOBS, VECTORS]), (pa.nulls(1, pa.binary()), BLOBS)],
)
def test_gaps_may_come_first_and_last(start, gap, later):
    tree = changed(start([[0, 0]], columns={"c": gap}), append=POINTS, columns={"c": later})
    tree = changed(tree, append=[[0, 0]], columns={"c": gap})
    tree.verify()
    assert list(tree.columns["c"]) == [None, *later, None]


def test_a_long_list_has_one_type_throughout(path):
    count = 70_000
    columns = {"v": [[1, 2]] * count + [[0.5, None]], "d": [Decimal(1)] * count + [Decimal("0.5")]}
    tree = kdstore.build(np.zeros((count + 1, 1)), path, columns=columns, memory="32MB")
    ends = [(x["v"], x["d"]) for x in tree.take([0, count]).to_dicts()]
    assert ends == [([1, 2], "1.0"), ([0.5, None], "0.5")]
    assert not tree.columns["v"].is_missing().any()


def test_the_longest_vectors(path, rng):
    vectors = rng.integers(0, 9, (3, 1 << 16), np.uint8)
    assert np.array_equal(kdstore.build(POINTS, path, columns={"v": vectors}).columns["v"], vectors)


@pytest.mark.parametrize(
    "given",
    [
        [[1], [2, 3]],
        [[], []],
        [["a"], ["b"]],
        [[1, None], [2, 3]],
        [[[1]], [[2]]],
        pa.array([[1], [2, 3]]),
        pa.array([[("a", 1)], [("b", 2)]], pa.map_(pa.string(), pa.int8())),
        np.zeros((2, 2, 2)),
        np.zeros((2, (1 << 16) + 1), bool),
        [Decimal("Infinity"), Decimal(1)],
        [Decimal("1E+76"), Decimal(1)],
        [Decimal(1), 0.5],
    ],
)
def test_the_rest_is_refused_with_a_way_to_leave_it_out(given):
    with pytest.raises(TypeError, match=r"or leave it out$"):
        column_of(given)


def test_vectors_keep_their_length():
    with pytest.raises(ValueError, match=r"is vectors of 1 int64 at row 1.* leave it out$"):
        KDTree(([[0]], {"c": [x]}) for x in ([1, 2], [3]))
    with pytest.raises(ValueError, match="vectors of 2 int64 in the index"):
        KDTree([[0]], columns={"c": [[1, 2]]}).updated(append=[[1]], columns={"c": [5]})


@pytest.mark.parametrize(
    "convert",
    [
        pa.table,
        pl.from_arrow,
        pa.Table.to_pandas,
        pa.Table.to_pylist,
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_a_structs_fields_get_dotted_names(convert):
    homes = [{"town": "Rye", "at": {"floor": 2.5}}, None]
    data = convert(pa.table({"x": [0.0, 1.0], "y": [0.0, 1.0], "home": homes}))
    both = {"home.town": ["Rye", None], "home.at.floor": [2.5, None]}
    for words, count in [("all", 2), (["home"], 2), (["home.town"], 1), (["all", "-home.at"], 1)]:
        tree = KDTree(data, columns=words)
        found = {name: list(column) for name, column in tree.columns.items()}
        assert (tree.m, found) == (2, dict(list(both.items())[:count]))
    assert not KDTree(data, columns=["all", "-home"]).columns
    tree = KDTree(data, columns="all").updated(append=data)
    assert list(tree.columns["home.town"]) == ["Rye", None] * 2
    assert tree.match(data)["home"][0] == homes[0]


def test_a_second_geometry_is_stored_as_wkb():
    other = geopandas.GeoSeries([shapely.Point(2, 48), None])
    frame = geopandas.GeoDataFrame({"other": other}, geometry=shapely.points([0, 1], [0, 1]))
    assert list(KDTree(frame, columns="all").columns["other"]) == [other[0].wkb, None]


def test_edits_to_a_tables_arrays_reach_its_exports():
    tree = KDTree(TABLE, columns="all")
    table = tree.take([0, 1])
    table["price"][0] *= Decimal("1000.001")
    table["blob"][1], table["v"][1] = b"a", [7, 8]
    first, second = table.to_dicts()
    assert (first["price"], second["v"]) == ("9500.00950", [7, 8])
    assert base64.b64decode(second["blob"]) == b"a"
    assert tree.take([0]).to_dicts()[0]["price"] == "9.50"
