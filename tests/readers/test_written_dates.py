"""Dates as people write them."""

import os
import threading

import numpy as np
import pytest

import kdstore
from kdstore import KDTree
from kdstore._native import kernels
from kdstore.columns.time_text import moment_in, tick_of
from kdstore.columns.values import Values

MANY = ["01/02/2019"] * 700  # more than the first chunk


def table(cells):
    return "x;y;t\n" + "".join(f"1;2;{cell}\n" for cell in cells)


@pytest.fixture
def times(tmp_path):
    def read(*files, kind="date", **options):
        paths = [tmp_path / f"{i}.csv" for i in range(len(files))]
        for path, cells in zip(paths, files, strict=True):
            path.write_text(table(cells))
        tree = KDTree(kdstore.read(iter(paths), keep=f"t:{kind}", **options))
        return np.datetime_as_string(tree.columns["t"][:], "D" if kind == "date" else "s").tolist()

    return read


@pytest.mark.parametrize(
    "cell",
    [
        *("2019/05/31 00:00:00", "2019.5.31", "31.05.2019", "31. 5. 2019", "31-5-2019"),
        *("05/31/2019", "5/31/2019 12:00 AM", "31 May 2019", "31-MAY-2019", "31may2019"),
        *("May 31, 2019", "Friday, May 31st 2019", "2019-05-31T00:00:00Z", "2019-05-31 00:00+00"),
    ],
)
def test_a_date_that_fits_one_order_is_read(times, cell):
    assert times([cell, ""]) == ["2019-05-31", "NaT"]


@pytest.mark.parametrize(
    ("cell", "time"),
    [
        ("2016/02/04 00:00:00", "2016-02-04T00:00:00"),
        ("5/5/2019 6:30 pm", "2019-05-05T18:30:00"),
        ("13.9.2019, 12:05:09 PM", "2019-09-13T12:05:09"),
        ("Fri, 13 Sept 2019 08:00:00 GMT", "2019-09-13T08:00:00"),
        ("1909-09-18T12:09:21+00:09:21", "1909-09-18T12:00:00"),
        ("1909-09-18T11:34:39-00:25:21", "1909-09-18T12:00:00"),
    ],
)
def test_a_time_may_follow(times, cell, time):
    assert times([cell], kind="time") == [time]


@pytest.mark.parametrize("kind", ["date", "time"])
@pytest.mark.parametrize(("shows", "day"), [("31/05/2019", "02-01"), ("05/31/2019", "01-02")])
def test_one_date_anywhere_settles_the_whole_column(times, kind, shows, day):
    for files in ([[shows, *MANY]], [[*MANY, shows]], [[shows], MANY], [MANY, MANY, [shows]]):
        found = [x[:10] for x in times(*files, kind=kind)]
        assert found == ["2019-05-31" if x == shows else f"2019-{day}" for y in files for x in y]


def test_the_order_is_never_guessed(times):
    cells = ["05.05.2019", "2019-05-31", "31 May 2019", "01.02.2019"]
    with pytest.raises(ValueError, match=r"line 5.*date_order='dmy' or date_order='mdy'"):
        times(cells, MANY)
    assert times(cells, date_order="dmy")[-1] == "2019-02-01"
    assert times(cells, date_order="mdy")[-1] == "2019-01-02"
    with pytest.raises(ValueError, match="date_order"):
        times(cells, date_order="ymd")


def test_a_column_has_one_order(times):
    with pytest.raises(ValueError, match=r"1\.csv, line 2.*have the day first"):
        times(["31/05/2019", *MANY], ["05/31/2019"])
    with pytest.raises(ValueError, match="have the month first"):
        times(["31/05/2019"], date_order="mdy")


def test_a_pipe_whose_first_dates_fit_both_orders_needs_the_option(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    text = table([*MANY, "31/05/2019"])
    threading.Thread(target=pipe.write_text, args=[text], daemon=True).start()
    with pytest.raises(ValueError, match="date_order='dmy'"):
        KDTree(kdstore.read(pipe, keep="t:date"))


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("31/05/19", "not written as"),
        ("31/05-2019", "not written as"),
        ("31/02/2019", "day .*range"),
        ("31 Mai 2019", "not a month in English"),
        ("31 May 2019 13:00 PM", "from 1 to 12"),
        ("2019-05-31T00:00+02:00", "not midnight UTC"),
        ("2019-05-31T03:39+02:99", "not written as"),
    ],
)
def test_what_is_no_date_is_refused(times, cell, cause):
    with pytest.raises(ValueError, match=f"line 2.*{cause}"):
        times([cell])


def test_an_append_finds_its_own_order(tmp_path):
    (tmp_path / "a.csv").write_text(table(["31/05/2019"]))
    (tmp_path / "b.csv").write_text(table([*MANY, "05/30/2019"]))
    tree = kdstore.build(kdstore.read(tmp_path / "a.csv", keep="t:date"), tmp_path / "a.kds")
    tree = kdstore.update(tree, append=kdstore.read(tmp_path / "b.csv"))
    assert tree.columns["t"][[0, 1, 701]].astype(str).tolist() == [
        *("2019-05-31", "2019-01-02", "2019-05-30")
    ]


def test_the_option_applies_to_text_in_any_format(tmp_path):
    pandas, _ = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    pandas.DataFrame({"x": [1], "y": [2], "t": MANY[:1]}).to_parquet(tmp_path / "a.parquet")
    tree = KDTree(kdstore.read(tmp_path / "a.parquet", keep="t:date", date_order="dmy"))
    assert str(tree.columns["t"][0]) == "2019-02-01"


@pytest.mark.parametrize("unit", ["D", "s", "us", "ns"])
def test_the_kernel_reads_iso_times_as_python_does(rng, unit):
    def text():
        year, month, day, hour, minute, second = rng.integers([0] * 6, [3000, 14, 33, 25, 62, 62])
        clock = f"{hour:02}:{minute:02}" + rng.choice(["", f":{second:02}", f":{second:02}."])
        clock += "".join(rng.choice(list("0007"), rng.integers(11) * clock.endswith(".")))
        offset = rng.choice(["", "", "Z", "+02:00", "-11:30", "+24:00", "-00:60", "+02", "z"])
        time = rng.choice(["", "T00:00", f"T{clock}{offset}", f" {clock}{offset}"])
        whole = f"{year:04}-{month:02}-{day:02}{time}"
        cut = rng.integers(20 * len(whole))
        return whole[:cut] + whole[cut + 1 :]

    texts = [text() for _ in range(5000)] + [f"{x}-02-29" for x in (1900, 2000, 2023, 2024)]
    cells, tick = Values.of_texts(texts), tick_of(np.dtype(f"M8[{unit}]"))
    for have_offsets in (False, True):
        ticks, unread = kernels.plain_times(cells.data, cells.offsets, tick, have_offsets)
        assert have_offsets or ((~unread).sum() > 200 and unread[-4:].tolist() == [1, 0, 1, 0])
        for row in np.flatnonzero(~unread):
            assert moment_in(texts[row]) == (int(ticks[row]) * tick, have_offsets), texts[row]


@pytest.mark.parametrize("folder", [False, True])
@pytest.mark.parametrize("cells", [[], ["", "NaT"]])
def test_times_that_are_all_gaps_are_stored_and_appended_to(tmp_path, cells, folder):
    (tmp_path / "a.csv").write_text(table(cells))
    (tmp_path / "b.csv").write_text(table(["2019-05-31T18:30"]))
    tree = kdstore.build(
        kdstore.read(tmp_path / "a.csv", keep="t:time"), tmp_path / "a", folder=folder
    )
    tree = kdstore.update(tree, append=kdstore.read(tmp_path / "b.csv"))
    assert tree.columns["t"][:].astype(str).tolist() == ["NaT"] * len(cells) + [
        "2019-05-31T18:30:00.000000"
    ]


def test_a_time_that_the_columns_unit_cannot_hold_says_why(times):
    with pytest.raises(ValueError, match="finer digits than the column's first"):
        times(["2019-05-31T18:30"], ["2019-05-31T18:30:00.123456789"], kind="time")
    with pytest.raises(ValueError, match="need nanoseconds"):
        times(["1500-01-01", "2019-05-31T18:30:00.123456789"], kind="time")
