"""Times and categories keep their types, and repeated text is stored once."""

import json
import pickle
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal
from trees import changed

import kdstore
from kdstore import KDTree

POINTS = [[0], [1], [2]]
PARIS = ZoneInfo("Europe/Paris")
MOMENTS = pd.Series(pd.to_datetime(["2024-03-31 00:59:59", None, "2024-03-31 01:00:00"]))

ARROW = {
    **{
        f"{unit} {zone}": pa.array([-1, None, 1711846800], pa.timestamp(unit, zone))
        for unit in ("s", "ms", "us", "ns")
        for zone in (None, "UTC", "Europe/Paris", "-03:30")
    },
    **{unit: pa.array([-1, None, 2**40], pa.duration(unit)) for unit in ("s", "ms", "us", "ns")},
    "date": pa.array([date(1, 1, 1), None, date(9999, 12, 31)]),
    "category": pa.DictionaryArray.from_arrays(pa.array([2, None, 0], "int32"), ["z", "y", "x"]),
    "ordered": pa.DictionaryArray.from_arrays(
        pa.array([1, 0, None], "int32"), [7, 3], ordered=True
    ),
    "id": pa.array([2**63 - 1, None, -(2**63)]),
    "unsigned": pa.array([2**64 - 1, None, 0], pa.uint64()),
    "float": pa.array([0.1, None, np.inf], pa.float32()),
    "flag": pa.array([True, None, False]),
    "text": pa.array(["", None, "é"]),
    "no text": pa.array([None] * 3, pa.string()),
}

PANDAS = {
    "naive": MOMENTS.dt.as_unit("ms"),
    "zoned": MOMENTS.dt.as_unit("ns").dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
    "offset": MOMENTS.dt.tz_localize(timezone(timedelta(hours=5, minutes=30))),
    "took": pd.to_timedelta([1, None, -5]),
    "day": [date(2020, 2, 29), None, date(1600, 1, 1)],
    "kind": pd.Categorical(["b", None, "a"], ["c", "b", "a"]),
    "size": pd.Categorical(["small", "large", None], ["small", "large"], ordered=True),
    "class": pd.Categorical([2, 6, None]),
    "id": pd.array([2**62 + 1, None, 3], "Int64"),
    "flag": pd.array([True, None, False]),
    "name": pd.Series(["a", None, ""], dtype="str"),
}


def versions(tree, tmp_path, append):
    """Each has the three rows first."""
    yield tree
    tree = changed(tree, append=POINTS, columns=append)
    yield tree
    tree = changed(tree, append=tree.take([0, 1, 2]), delete=[3])
    yield tree
    yield pickle.loads(pickle.dumps(tree))
    if tree.path:
        yield kdstore.compact(tree)
    tree.save(tmp_path / "saved.kds")
    yield kdstore.open(tmp_path / "saved.kds")


def test_arrow_comes_back_as_it_went(start, tmp_path):
    given = pa.table(ARROW)
    for tree in versions(start(POINTS, columns=given), tmp_path, given):
        tree.verify()
        found = tree.take([0, 1, 2]).to_arrow().drop_columns("x")
        assert found.schema == given.schema
        assert found["category"].to_pylist() == given["category"].to_pylist()
        assert found.drop_columns("category").equals(given.drop_columns("category"))


def test_pandas_comes_back_as_it_went(start, tmp_path):
    given = pd.DataFrame(PANDAS)
    for tree in versions(start(POINTS, columns=given), tmp_path, given):
        found = tree.take([0, 1, 2]).to_pandas().drop(columns="x")
        assert_frame_equal(found, given, check_categorical=not tree.n_deleted)
        assert found["size"].dtype == given["size"].dtype


def test_polars_and_pandas_backed_by_arrow_give_the_same():
    polars = pytest.importorskip("polars")
    given = pa.table({x: ARROW[x] for x in ("ms Europe/Paris", "us None", "ns", "date", "id")})
    expected = KDTree(POINTS, columns=given).identity
    for frame in (polars.from_arrow(given), given.to_pandas(types_mapper=pd.ArrowDtype)):
        assert KDTree(POINTS, columns=frame).identity == expected
    columns = {
        "size": polars.Series(["s", None, "l"], dtype=polars.Enum(["s", "l"])),
        "kind": polars.Series(["b", "a", None], dtype=polars.Categorical),
    }
    found = KDTree(POINTS, columns=columns).take([0, 1, 2]).to_pandas()
    assert (found["size"].min(), list(found["kind"].cat.categories)) == ("s", ["b", "a"])


@pytest.mark.parametrize(
    ("given", "kind", "texts"),
    [
        (np.array(["2020-02", "NaT"], "M8[M]"), "date", ["2020-02-01", None]),
        (
            np.array([1, -1], ">M8[h]"),
            "datetime64[s]",
            ["1970-01-01T01:00:00", "1969-12-31T23:00:00"],
        ),
        (np.array([2, -1], "m8[m]"), "timedelta64[s]", ["PT120S", "-PT60S"]),
        (np.ma.MaskedArray([-1500, 3], [0, 1], "m8[ms]"), "timedelta64[ms]", ["-PT1.500S", None]),
        ([timedelta(days=1), None], "timedelta64[us]", ["PT86400S", None]),
        ([np.timedelta64(1, "ns"), pd.NaT], "timedelta64[ns]", ["PT0.000000001S", None]),
        (pa.array([86_400_000, None], pa.date64()), "date", ["1970-01-02", None]),
        (
            [datetime(1969, 12, 31, 23, 59, 59, 5), np.nan],
            "datetime64[us]",
            ["1969-12-31T23:59:59.000005", None],
        ),
        (
            [datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=x) for x in (0, 1)],
            "datetime64[us] in Europe/Paris",
            ["2024-10-27T02:30:00+02:00", "2024-10-27T02:30:00+01:00"],
        ),
        (
            [datetime(2024, 1, 1, tzinfo=PARIS), pd.Timestamp(1, tz=UTC)],
            "datetime64[ns] in UTC",
            ["2023-12-31T23:00:00+00:00", "1970-01-01T00:00:00.000000001+00:00"],
        ),
        (np.array(["é".encode(), b""]), "text", ["é", ""]),
        (pd.Series([b"M31", None]), "text", ["M31", None]),
    ],
)
def test_other_spellings_are_taken_exactly_and_written_for_json(given, kind, texts):
    tree = KDTree(POINTS[:2], columns={"c": given})
    assert str(tree.columns["c"].column_type) == kind
    assert [x["c"] for x in json.loads(json.dumps(tree.take([0, 1]).to_dicts()))] == texts
    assert KDTree(POINTS[:2], columns=tree.columns).identity == tree.identity


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ([Decimal("Infinity")] * 3, "Decimal"),
        ([time(1)] * 3, "time"),
        (pa.array([[1], [2, 3], None]), "list"),
        (pd.cut([1, 2, 3], 2), "interval"),
        (pd.period_range("2020", periods=3), "period"),
        (np.zeros(3, "M8[ps]"), "ps"),
        (np.zeros(3, "m8[Y]"), "Y"),
        ([date(2020, 1, 1), timedelta(1), None], "date, timedelta"),
        ([np.timedelta64(1, "s"), 1, 2], "durations"),
        ([datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC), None], "without"),
        ([datetime(1, 1, 1), np.datetime64(1, "ns"), None], "too far apart"),
        (pd.Categorical(range(3), range(99_999), ordered=True), "too many ordered"),
        (pd.Categorical(["a"] * 3, [1, "a"]), "int, str"),
        (pd.Categorical([None] * 3, [date(2, 1, 1), date(1, 1, 1)], ordered=True), "of date"),
        (
            pa.chunked_array(
                [
                    pa.DictionaryArray.from_arrays(*x, ordered=True)
                    for x in (([0], ["a", "b"]), ([0, 0], ["b", "a"]))
                ]
            ),
            "differ",
        ),
        (np.array([2**40] * 3, "M8[D]"), "years away"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(given, named):
    with pytest.raises((TypeError, ValueError), match=f"'odd'.*{named}"):
        KDTree(POINTS, columns={"odd": given})


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("naive", np.datetime64(1, "us"), "cannot hold"),
        ("naive", 5, "cannot hold"),
        ("naive", datetime(2020, 1, 1, tzinfo=UTC), "others have none"),
        ("zoned", datetime(2020, 1, 1), "have no zone"),
        ("zoned", datetime(3000, 1, 1, tzinfo=UTC), "cannot hold"),
        ("day", datetime(2020, 1, 1, 12), "cannot hold"),
        ("took", date(2020, 1, 1), "cannot hold"),
        ("id", timedelta(1), "cannot hold"),
        ("size", "huge", "not among its ordered categories"),
    ],
)
def test_an_append_that_would_change_a_value_is_refused(name, value, message):
    tree = KDTree(POINTS, columns={name: PANDAS[name]})
    with pytest.raises(ValueError, match=message):
        tree.updated([[5]], {name: [value]})


def test_an_append_may_bring_categories_and_other_zones(start):
    tree = start(POINTS, columns={x: PANDAS[x] for x in ("kind", "zoned")})
    noon = datetime(2020, 1, 1, 12, tzinfo=UTC)
    for kind in (pd.Categorical(["e"], ["e", "f"]), ["d"]):
        tree = changed(tree, append=[[5]], columns={"kind": kind, "zoned": [noon]})
    found = tree.take([3, 4]).to_pandas()
    assert (list(found["kind"]), "".join(found["kind"].cat.categories)) == (["e", "d"], "cbaefd")
    assert tree.columns["kind"].categories == tuple("cbaefd")
    assert str(found["zoned"][1]) == "2020-01-01 13:00:00+01:00"


@pytest.mark.parametrize("home", ["file", "folder", "shards"])
def test_a_deleted_rows_category_leaves_the_disk(path, home):
    names = pd.Categorical(["Secret", "Open", "Open"])
    if home == "shards":
        writer = kdstore.ShardWriter(path, 1)
        parts = [writer.write_columns(i, {"c": names[i : i + 1]}) for i in range(3)]
        writer.publish(3, [writer.write_points(0, POINTS, range(3))], parts)
    else:
        kdstore.build(POINTS, path, columns={"c": names}, folder=home == "folder")
    tree = kdstore.compact(kdstore.update(path, delete=0))
    assert tree.columns["c"].categories == ("Open",)
    assert not any(b"Secret" in x.read_bytes() for x in [*path.glob("*"), path] if x.is_file())


def test_too_many_categories_to_list_still_come_back_as_categories():
    names = pd.Categorical([f"name {i}" for i in range(30_000)])
    tree = KDTree(np.zeros((len(names), 1)), columns={"c": names})
    assert tree.take([7, 3]).to_pandas()["c"].cat.categories.tolist() == ["name 3", "name 7"]


def test_parts_must_agree_on_zones_and_orders(path):
    writer = kdstore.ShardWriter(path, 1)
    for first, second in (
        (PANDAS["zoned"], MOMENTS.dt.as_unit("ns")),
        (PANDAS["size"], list("abc")),
    ):
        parts = [writer.write_columns(i, {"c": x}) for i, x in enumerate((first, second))]
        with pytest.raises(ValueError, match="one type throughout"):
            writer.check_columns(parts)


@pytest.mark.parametrize(("distinct", "most_bytes"), [(255, 1.1), (256, 2.1), (70_000, 15)])
def test_repeated_text_is_stored_once_however_it_comes(rng, path, distinct, most_bytes):
    data, codes = rng.random((100_000, 1)), rng.permutation(100_000) % distinct
    names = [f"é{code}" for code in codes]
    tree = kdstore.build(data, path, columns={"c": names}, memory="2MB")
    tree.verify()
    assert list(tree.columns["c"]) == names
    chunks = ((data[at], {"c": names[at]}) for at in (slice(777), slice(777, None)))
    assert KDTree(chunks).identity == KDTree(data, columns={"c": names}).identity
    summary_bytes = 0.2
    assert tree.columns["c"].nbytes / len(data) < most_bytes + summary_bytes
