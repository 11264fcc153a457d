"""Writes the samples of the layout that is in development afresh, and touches no others.

Their names start with PREFIX. Once they are released, change it, so that they stay as they are.
"""

import pickle
import shutil
import tempfile
from contextlib import nullcontext
from decimal import Decimal
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas
import pyarrow
from answers import SAMPLES, record

import kdstore

PREFIX = "leaf"

_ROWS = 150  # more than one run of a packed array
_LEAFSIZE = 4  # which gives them two tiers
_SKIPPED = [3, 40, 41, 100, 140, 147]


def columns_of_each_kind(count: int) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """Return columns as a build takes them, and their values with None for the missing."""
    rng, rows = np.random.default_rng(1), range(count)
    prices, single = rng.integers(-999, 9999, count) / 100, rng.integers(0, 999, count) / 8
    unusual_nan = np.array([0xFFF8_0000_0000_0123], "u8").view(float)[0]
    prices[1:6] = np.nan, unusual_nan, -0.0, np.inf, np.nextafter(prices[5], np.inf)
    single[2] = np.nan
    arrays = {
        "constant": np.full(count, -7, "i2"),
        "zero": np.zeros(count, "u1"),
        "even": np.arange(count) % 2 == 0,
        "small": rng.integers(-128, 128, count, "i1"),
        "thousands": rng.integers(-50, 50, count) * 1000 + 7,
        "signed": np.array([-(2**63), 2**63 - 1, *range(count - 2)]),
        "unsigned": np.array([2**64 - 1, 2**63, *range(count - 2)], "u8"),
        "price": prices,
        "single": single.astype("f4"),
        "random": rng.normal(size=count),
        "day": rng.integers(-9999, 9999, count).astype("M8[D]"),
        "took": rng.integers(-9, 9, count).astype("m8[ns]"),
        "colour": rng.integers(0, 256, (count, 3), "u1"),
    }

    def with_gaps(values: Any) -> list[Any]:
        return [None if row % 7 == 5 else value for row, value in enumerate(values)]

    moments = (rng.integers(0, 10**6, count) * 1000 + 1_700_000_000_000).astype("M8[ms]")
    cents = [Decimal(int(x)).scaleb(-2) for x in rng.integers(-200, 200, count)]
    typed = {
        "count": (with_gaps(row - 9 for row in rows), pyarrow.int32()),
        "never": ([None] * count, pyarrow.float64()),
        "name": (with_gaps(f"é{row}" * (row % 4) for row in rows), pyarrow.string()),
        "kind": (with_gaps(["cafe", "", "railway station"][row % 3] for row in rows), None),
        "blob": (with_gaps(rng.bytes(row % 11) for row in rows), pyarrow.binary()),
        "tag": (with_gaps([b"\0\xff", b"\x80"][row % 2] for row in rows), pyarrow.binary()),
        "amount": (
            with_gaps([Decimal(f"{sign}{'9' * 25}.00") for sign in "+-"] + cents[2:]),
            pyarrow.decimal128(30, 2),
        ),
        "whole": (with_gaps(Decimal(row % 3 * 10 - 10) for row in rows), pyarrow.decimal128(4, 0)),
        "normal": (
            with_gaps([row / 4, -0.5] for row in rows),
            pyarrow.list_(pyarrow.float32(), 2),
        ),
    }
    grades = with_gaps(["low", "high"][row % 2] for row in rows)
    given = arrays | {name: pyarrow.array(*pair) for name, pair in typed.items()}
    given["seen"] = pyarrow.array(moments, pyarrow.timestamp("ms", "CET"))
    given["grade"] = pandas.Categorical(grades, ["low", "middle", "high"], ordered=True)
    values = {name: list(x) for name, x in arrays.items()}
    values |= {name: x for name, (x, _) in typed.items()} | {"seen": list(moments), "grade": grades}
    return given, values


def points(count: int = _ROWS, *, skipped: bool = False) -> Any:
    """Return points that have two decimals."""
    data = np.random.default_rng(2).integers(0, 6400, (count, 2)) / 100
    data[_SKIPPED if skipped else []] = np.nan
    return data


def few_columns() -> dict[str, list[Any]]:
    rows = range(_ROWS)
    return {"name": [f"é{row}" if row % 5 else None for row in rows], "id": list(rows)}


def path_of(name: str) -> Path:
    return SAMPLES / f"{PREFIX}-{name}.kds"


def freeze_file(
    name: str, data: Any, columns: Any = None, values: Any = None, **options: Any
) -> None:
    options = {"leafsize": _LEAFSIZE, "invalid": "skip", **options}
    kdstore.build(data, path_of(name), columns=columns, **options)
    record(path_of(name).stem, data, values or columns or {}, options)


def freeze_points() -> None:
    # A grid allows for one stray value in some hundreds.
    off_grid = points(600)
    off_grid[[1, 2, 3], [0, 0, 1]] = np.pi, -0.0, 1e100
    off_grid[4:9, 1] = np.nextafter(off_grid[4:9, 1], [0, 99, 0, 99, 0])
    freeze_file("packed", off_grid, leafsize=20, metadata={"title": "sample"})
    freeze_file("packed-float32", (points() // 0.25 / 4).astype("f4"), leafsize=20, dtype="float32")
    freeze_file("packed-periodic", points(), leafsize=20, boxsize=[64.0, 0.0])
    freeze_file("plain", points(20), compress=False)
    places = points() * [1, 4] - [20, 100]
    places[:4] = [90, 0], [-90, 45], [0, 180], [-0.0, -720]
    places = places.round(2)
    freeze_file("packed-sphere", places, coords="latlon")
    freeze_file("plain-sphere", places[:40], coords="latlon", compress=False)
    freeze_file("packed-sky", np.random.default_rng(3).uniform(-90, 90, (20, 2)), coords="radec")


def freeze_columns() -> None:
    given, values = columns_of_each_kind(_ROWS)
    freeze_file("packed-columns", points(), given, values, leafsize=9)
    freeze_file("plain-columns", points(), given, values, leafsize=9, compress=False)
    tree = kdstore.KDTree(points(), 9, columns=given)
    path_of("plain-columns").with_suffix(".protocol-5.pickle").write_bytes(pickle.dumps(tree, 5))
    for name, compress in (("packed-unplaced", True), ("plain-unplaced", False)):
        freeze_file(name, points(skipped=True), few_columns(), leafsize=20, compress=compress)
    with mock.patch("kdstore.format.schema.MAX_NARROW_ROWS", 0):
        freeze_file("packed-wide-rows", points(skipped=True), few_columns(), leafsize=20)


def freeze_updated(name: str, *, folder: bool) -> None:
    """Delete points and unplaced rows, and append more. A folder gets named and embedded files."""
    data, columns, path = points(skipped=True), few_columns(), path_of(name)
    deleted = [0, 3, 9, 41], [11, 100], [147]

    def part(rows: slice) -> dict[str, Any]:
        return {"columns": {x: own[rows] for x, own in columns.items()}, "invalid": "skip"}

    unmerged = mock.patch("kdstore.changes.merge_policy.is_outgrown", return_value=False)
    with unmerged if folder else nullcontext():
        with mock.patch("kdstore.changes.folder._MOST_EMBEDDED_BYTES", 0):
            kdstore.build(data[:140], path, leafsize=20, folder=folder, **part(slice(140)))
            kdstore.update(path, delete=deleted[0])
        for rows in (slice(140, 141), slice(141, None)):  # the first has no point
            kdstore.update(path, append=data[rows], delete=deleted[1], **part(rows))
        kdstore.update(path, delete=deleted[2])
    record_without([row for rows in deleted for row in rows], path, data, columns, {})


def freeze_scaled() -> None:
    """Build from a LAS file, whose scales and offsets the index keeps."""
    import laspy

    header = laspy.LasHeader()
    header.scales, header.offsets = np.array([[0.01, 0.005, 1], [-0.125, 20, 0]])
    las = laspy.LasData(header)
    las.X, las.Y = np.random.default_rng(4).integers(0, 6400, (2, _ROWS))
    with tempfile.TemporaryDirectory() as folder:
        las.write(source := Path(folder, "scan.las"))
        kdstore.build(kdstore.read(source), path_of("packed-scaled"), leafsize=20, axes=["x", "y"])
    record(path_of("packed-scaled").stem, np.column_stack([las.x, las.y]), {}, {})


def freeze_keyed_files() -> None:
    data, rows = points(skipped=True), range(_ROWS)
    keys = {
        "signed": np.array([-(2**31), 2**31 - 1, *range(-70, _ROWS - 72)], "i4"),
        "unsigned": np.array([2**64 - 1, 2**63, *range(_ROWS - 2)], "u8"),
        "binary": [b"\0" * row if row < 18 else b"\xff%d" % row for row in rows],
    }
    for name, own in keys.items():
        key = "tag" if name == "binary" else "id"
        freeze_file(
            f"keyed-{name}", data, {key: own}, key=key, leafsize=20, compress=name != "unsigned"
        )


def freeze_keyed_folder() -> None:
    """Upsert so that one key lies in three shards, and delete another key for good."""
    data, path = points(skipped=True), path_of("keyed-folder")
    ids = [f"é{row}" + "-" * (row % 15) for row in range(_ROWS)]
    ids[140:144], ids[146:148] = [ids[row] for row in (0, 3, 9, 77)], [ids[0], ids[20]]
    columns: dict[str, list[Any]] = {"name": ids, "visits": list(range(_ROWS))}

    def part(rows: slice) -> dict[str, Any]:
        return {"columns": {x: own[rows] for x, own in columns.items()}, "invalid": "skip"}

    with mock.patch("kdstore.changes.merge_policy.is_outgrown", return_value=False):
        with mock.patch("kdstore.changes.folder._MOST_EMBEDDED_BYTES", 0):
            kdstore.build(
                data[:140], path, leafsize=20, folder=True, key="name", **part(slice(140))
            )
        for rows in (slice(140, 146), slice(146, None)):
            kdstore.update(path, upsert=data[rows], **part(rows))
        kdstore.update(path, delete=kdstore.col("name") == ids[50])
    record_without([0, 3, 9, 77, 140, 20, 50], path, data, columns, {"key": "name"})


def record_without(
    gone: list[int], path: Path, data: Any, columns: dict[str, list[Any]], options: dict[str, Any]
) -> None:
    data[gone] = np.nan
    left = {x: [None if i in gone else own[i] for i in range(_ROWS)] for x, own in columns.items()}
    record(path.stem, data, left, options)


if __name__ == "__main__":
    for old in SAMPLES.glob(f"{PREFIX}-*"):
        shutil.rmtree(old) if old.is_dir() else old.unlink()
    freeze_points()
    freeze_columns()
    freeze_updated("updated-file", folder=False)
    freeze_updated("updated-folder", folder=True)
    freeze_scaled()
    freeze_keyed_files()
    freeze_keyed_folder()
