"""Writes any missing file of samples/, with answers found by brute force. Never rewrites one."""

import json
import pickle
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import geopandas
import numpy as np
import pandas
import pyarrow
from astropy import units

import kdstore
from kdstore.integrations.sklearn import KNeighborsTransformer
from kdstore.storage.header import VERSION

SAMPLES = Path(__file__).resolve().with_name("samples")

OPTIONS: dict[str, dict[str, Any]] = {
    "plain": {"metadata": {"title": "sample", "numbers": [1, 2.5, None]}},
    "empty": {},
    "float32": {"dtype": "float32", "split": "cycle"},
    "extreme": {},
    "periodic": {"boxsize": [64.0, 0.0]},
    "sphere": {"coords": "latlon"},
    "wide-rows": {},
    "columns": {
        "invalid": "skip",
        "columns": {
            "name": [None if i % 5 == 0 else f"é{i}" for i in range(20)],
            "count": [None if i % 7 == 0 else i - 9 for i in range(20)],
            "even": [i % 2 == 0 for i in range(20)],
            "half": [i / 2 for i in range(20)],
        },
    },
    "types": {},
    "labels": {"axes": ["east", "north"]},
    "folder": {"columns": {"name": list("abcdefghijklmnopqrst")}},
    "updated-file": {"columns": {"name": list("abcdefghijklmnopqrst")}},
    "updated-folder": {"columns": {"name": list("abcdefghijklmnopqrst")}},
}


def distances(name: str, data: Any, query: Any) -> Any:
    if name == "sphere":
        (lat, lon), (query_lat, query_lon) = np.radians(data).T, np.radians(query)
        across = np.cos(lat) * np.cos(query_lat) * np.sin((lon - query_lon) / 2) ** 2
        return 2 * 6_371_008.8 * np.arcsin(np.sqrt(np.sin((lat - query_lat) / 2) ** 2 + across))
    gaps = np.abs(data - query)
    if name == "periodic":
        gaps[:, 0] = np.minimum(gaps[:, 0], 64 - gaps[:, 0])
    return np.hypot(*gaps.T)


def typed_values() -> dict[str, list[Any]]:
    """Times as numpy writes them."""
    values = {
        "seen": [f"2024-03-{i + 10}T01:30:00.{i:03}" for i in range(20)],
        "day": [f"19{i + 50}-12-31" for i in range(20)],
        "took": [f"{i - 9} nanoseconds" for i in range(20)],
        "grade": ["low", "high"] * 10,
    }
    return {name: [None, *own[1:]] for name, own in values.items()}


def typed_columns() -> dict[str, Any]:
    values = typed_values()
    return {
        "seen": pyarrow.array(np.array(values["seen"], "M8[ms]"), pyarrow.timestamp("ms", "CET")),
        "day": np.array(values["day"], "M8[D]"),
        "took": np.array([None, *range(-8, 11)], "m8[ns]"),
        "grade": pandas.Categorical(values["grade"], ["low", "middle", "high"], ordered=True),
    }


def with_history(path: Path, data: Any, names: list[Any], folder: bool) -> dict[str, Any]:
    """Leaves NaN in the deleted rows. A folder gets named and embedded files of every kind."""
    with TemporaryDirectory() as scratch, chdir(scratch):
        lines = [f"{x},{y},{name}\n" for (x, y), name in zip(data[:17], names, strict=False)]
        Path("first.csv").write_text("".join(["x,y,name\n", *lines]))
        first = kdstore.read("first.csv", keep=["name"])
        with mock.patch("kdstore.changes.folder._MOST_EMBEDDED_BYTES", 0):
            kdstore.build(first, path, leafsize=2, folder=folder)
            kdstore.update(path, delete=[0, 3, 4, 9])
            kdstore.update(path, delete=[11])
    with mock.patch("kdstore.changes.merge_policy.is_outgrown", return_value=False):
        kdstore.update(path, append=data[17:], columns={"name": names[17:]}, delete=[6])
    gone = [0, 3, 4, 6, 9, 11]
    data[gone] = np.nan
    return {"columns": {"name": [None if i in gone else x for i, x in enumerate(names)]}}


def freeze(name: str, path: Path, options: dict[str, Any]) -> None:
    rng = np.random.default_rng(0)
    scale = 2.0**-700 if name == "extreme" else 1
    data, queries = rng.integers(0, 64, (20, 2)) * scale * 1.0, rng.random((4, 2)) * 64 * scale
    data = data[:0] if name == "empty" else data
    if name == "columns":
        data[3] = np.nan
    if name == "folder":
        writer, halves = kdstore.ShardWriter(path, 2), (np.arange(0, 20, 2), np.arange(1, 20, 2))
        shards = [writer.write_points(i, data[rows], rows) for i, rows in enumerate(halves)]
        writer.publish(20, shards, [writer.write_columns(0, options["columns"])])
    elif name.startswith("updated"):
        options = with_history(path, data, options["columns"]["name"], name.endswith("folder"))
    else:
        with mock.patch("kdstore.format.schema.MAX_NARROW_ROWS", 0 if name == "wide-rows" else 20):
            if name == "labels":
                mapped = geopandas.GeoSeries.from_xy(*data.T, crs=32632)
                kdstore.build(mapped, path, columns={"depth": data[:, 0] * units.m}, **options)
                options = {"columns": {"depth": data[:, 0].tolist()}}
            elif name == "types":
                kdstore.build(data, path, columns=typed_columns())
                options = {"columns": typed_values()}
            else:
                kdstore.build(data, path, leafsize=2, **options)
    table = np.array([distances(name, data, query) for query in queries])
    expected = {
        "data": [None if np.isnan(x).any() else x.tolist() for x in data],
        "queries": queries.tolist(),
        "rows": np.argsort(table, kind="stable")[:, :3].tolist(),
        "distances": np.sort(table)[:, :3].tolist(),
        "columns": options.get("columns", {}),
        "metadata": options.get("metadata", {}),
    }
    lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(x)}" for key, x in expected.items())
    path.with_suffix(".json").write_text(f"{{\n{lines}\n}}\n")


def freeze_pickles(name: str, options: dict[str, Any]) -> None:
    """A tree in memory, with the answers of the file of that name."""
    data = kdstore.open(SAMPLES / f"v{VERSION}-{name}.kds").data
    tree = kdstore.KDTree(data, leafsize=2, **{"invalid": "skip", **options})
    held = {"protocol-2": (tree, 2), "protocol-5": (tree, 5)}
    if name == "updated-file":
        gone = np.flatnonzero(np.isnan(data[:, 0]))
        whole = kdstore.KDTree(np.nan_to_num(data), leafsize=2, **options)
        held = {"protocol-5": (whole.updated(delete=gone), 5)}
    if name == "plain":
        held["sklearn"] = KNeighborsTransformer(n_neighbors=2).fit(data), 4
    for label, arguments in held.items():
        if not (path := SAMPLES / f"v{VERSION}-{name}.{label}.pickle").exists():
            path.write_bytes(pickle.dumps(*arguments))


if __name__ == "__main__":
    SAMPLES.mkdir(exist_ok=True)
    for name, options in OPTIONS.items():
        if not (path := SAMPLES / f"v{VERSION}-{name}.kds").exists():
            freeze(name, path, options)
    for name in ("plain", "sphere", "columns", "updated-file"):
        freeze_pickles(name, OPTIONS[name])
