"""kdstore info"""

import argparse
import json
import math
from typing import Any

import kdstore
from kdstore.cli.index import axes_of, rows_in_words
from kdstore.ingest.crs import name_of
from kdstore.support.terminal import printable


def run(options: argparse.Namespace) -> None:
    tree = kdstore.open(options.index)
    facts: dict[str, Any] = {
        "path": tree.path,
        "bytes": tree.nbytes,
        "n": tree.n,
        "n_indexed": tree.n_indexed,
        "n_deleted": tree.n_deleted,
        "m": tree.m,
        "axes": list(axes_of(tree)),
        "coords": tree.coords,
        "unit": tree.unit,
        "crs": tree.crs and name_of(tree.crs),
        "boxsize": None if tree.boxsize is None else tree.boxsize.tolist(),
        "mins": tree.mins.tolist(),
        "maxes": tree.maxes.tolist(),
    }
    if isinstance(tree, kdstore.ShardedTree):
        facts["shards"] = len(tree.shards)
    facts |= {"dtype": tree.dtype.name, "leafsize": tree.leafsize, "split": tree.split}
    facts["compress"] = tree.compress
    facts["key"] = tree.key
    facts["columns"] = {name: str(x.column_type) for name, x in tree.columns.items()}
    facts["units"] = {name: x.unit for name, x in tree.columns.items() if x.unit}
    facts |= {"metadata": _as_json(tree.metadata), "identity": tree.identity}
    segments, sources = tree.segments, tree.sources
    rows = tree.n - tree.n_deleted
    sizes = {
        "sizes": _per_row(tree.sizes, rows),
        "column_sizes": _per_row({name: x.nbytes for name, x in tree.columns.items()}, rows),
    }
    if options.json:
        facts |= sizes
        facts["segments"] = [
            {"name": x.name, "n_indexed": x.n_indexed, "n_deleted": x.n_deleted} for x in segments
        ]
        facts["sources"] = [
            {"name": name, "first_row": rows.start, "rows": len(rows), "n_indexed": points}
            for name, rows, points in sources
        ]
        print(json.dumps(facts, indent=2))
        return
    for name, value in facts.items():
        if name == "columns":
            units = {x: f" ({unit})" for x, unit in facts["units"].items()}
            _show(name, [f"{x}: {kind}{units.get(x, '')}" for x, kind in value.items()])
        elif name != "units" and value not in (None, {}):
            _show(name, [_shown(value)])
    _show("sizes", _size_lines(*sizes.values()))
    in_folder = isinstance(tree, kdstore.ShardedTree)
    _show("segments", [_segment_line(x, in_folder) for x in segments])
    _show("sources", [f"{x.name}: {rows_in_words(x.rows)}, {x.n_indexed:,} live" for x in sources])


def _show(name: str, lines: list[str]) -> None:
    for number, line in enumerate(lines):
        print(f"{'' if number else name:<10} {printable(line)}")


def _per_row(sizes: dict[str, int], rows: int) -> dict[str, Any]:
    return {
        name: {"bytes": size, "bytes_per_row": size / rows if rows else None}
        for name, size in sizes.items()
    }


def _size_lines(parts: dict[str, Any], columns: dict[str, Any]) -> list[str]:
    """Give a line for each part, with each column's indented below their sum."""

    def line(name: str, size: dict[str, Any]) -> str:
        each = size["bytes_per_row"]
        return f"{name}: {size['bytes']:,} bytes" + ("" if each is None else f", {each:,.2f} a row")

    lines = []
    for part, size in parts.items():
        lines.append(line(part, size))
        if part == "columns":
            lines += [f"  {line(name, own)}" for name, own in columns.items()]
    return lines


def _segment_line(segment: Any, in_folder: bool) -> str:
    place = f"{segment.name or 'in the manifest'}: " if in_folder else ""
    dead = f", {segment.n_deleted:,} deleted and still stored" if segment.n_deleted else ""
    return f"{place}{segment.n_indexed:,} live{dead}"


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, bytes):
        return value.hex()
    return value if value is None or isinstance(value, str | int | float) else repr(value)


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_shown(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    return f"{value:,}" if type(value) is int else str(value)
