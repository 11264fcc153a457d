"""The answers that are recorded beside a sample, as JSON. They are found without kdstore."""

import json
import math
import struct
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

SAMPLES = Path(__file__).resolve().with_name("samples")


def as_json(value: Any) -> Any:
    """Spell a value so that JSON holds it, and so that equal spellings mean equal bits."""
    if isinstance(value, np.datetime64 | np.timedelta64 | Decimal):
        return f"{value:f}" if isinstance(value, Decimal) else str(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        # An index gives a missing vector as one whose numbers are all missing.
        return None if set(value) == {None} else list(map(as_json, value))
    if isinstance(value, float) and (not math.isfinite(value) or repr(value) == "-0.0"):
        return f"{value} 0x{struct.pack('>d', value).hex()}"
    return value.hex() if isinstance(value, bytes) else value


def columns_as_json(columns: Any) -> dict[str, list[Any]]:
    return {name: list(map(as_json, columns[name])) for name in columns}


def distances(data: Any, query: Any, options: dict[str, Any]) -> Any:
    if (coords := options.get("coords")) is None:
        gaps = np.abs(data - query)
        for axis, period in enumerate(options.get("boxsize", ())):
            gaps[:, axis] = np.minimum(gaps[:, axis], np.abs(period - gaps[:, axis]))
        return np.hypot(*gaps.T)
    order = slice(None, None, 1 if coords == "latlon" else -1)
    (lat, lon), (query_lat, query_lon) = np.radians(data).T[order], np.radians(query)[order]
    across = np.cos(lat) * np.cos(query_lat) * np.sin((lon - query_lon) / 2) ** 2
    radius = math.degrees(1) if coords == "radec" else 6_371_008.8
    return 2 * radius * np.arcsin(np.sqrt(np.sin((lat - query_lat) / 2) ** 2 + across))


def record(name: str, data: Any, columns: dict[str, Any], options: dict[str, Any]) -> None:
    """Write a sample's points and values, and some neighbours that brute force finds."""
    data, queries = data.astype(float), np.random.default_rng(0).random((4, 2)) * 64
    table = np.array([distances(data, query, options) for query in queries])
    expected = {
        "data": [None if np.isnan(x).any() else x.tolist() for x in data],
        "queries": queries.tolist(),
        "rows": np.argsort(table, kind="stable")[:, :3].tolist(),
        "distances": np.sort(table)[:, :3].tolist(),
        "columns": columns_as_json(columns),
        "metadata": options.get("metadata", {}),
        **({"key": options["key"]} if "key" in options else {}),
    }
    lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(x)}" for key, x in expected.items())
    (SAMPLES / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")


def recorded(sample: Path) -> dict[str, Any]:
    """Read the answers of a file, folder or pickle. `data` is an array, with NaN for no point."""
    found = json.loads(sample.with_name(f"{sample.name.split('.')[0]}.json").read_text())
    return found | {"data": np.reshape([x or [np.nan] * 2 for x in found["data"]], (-1, 2))}
