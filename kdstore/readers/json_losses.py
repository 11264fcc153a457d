"""Finding what pyarrow and GDAL would quietly lose from JSON: digits, and whole features."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from kdstore.readers.arrow_columns import ArrowColumn, is_any
from kdstore.readers.compression import open_unpacked
from kdstore.support.arrays import FIRST_GAP, Array

_BLOCK_BYTES = 1 << 20
_LONG_INTEGER = re.compile(rb"[:,\[]\s*+(-?\d{16,300}+)(?![.eE\d])")
_GEOMETRY = re.compile(rb'"geometry"\s*+:\s*+\{\s*+"(?:type|coordinates)"')


class RoundedIntegers:
    """Refuses the integers that a parser has rounded, as they are huge or among fractions."""

    def __init__(self, path: str) -> None:
        self._path = path

    @cached_property
    def _rounded(self) -> Array:
        integers = map(int, _found_in(self._path, _LONG_INTEGER))
        return np.unique(np.fromiter((x for x in integers if float(x) != x), float))

    def check(self, columns: Sequence[ArrowColumn], arrays: Sequence[Any]) -> None:
        for column, array in zip(columns, arrays, strict=True):
            if not is_any(array.type, "floating", "int64"):
                continue
            values = array.drop_null().to_numpy(zero_copy_only=False)
            if values.dtype.kind == "f":
                large = values[np.abs(values) >= FIRST_GAP]
                wrong = large[np.isin(large, self._rounded)] if len(large) else large
            else:  # before 3.12, GDAL clamps them
                is_clamped = np.isin(values, (-(2**63), 2**63 - 1)).any()
                wrong = self._rounded[np.abs(self._rounded) > 2.0**63] if is_clamped else values[:0]
            if len(wrong):
                raise ValueError(
                    f"column {column.name!r} has an integer near {wrong[0]:.6g} that would be "
                    "rounded; write such numbers in quotes"
                )


def require_all_features(path: str, count: int) -> None:
    """Raise if a GeoJSON collection has more features than the `count` that were read."""
    if sum(1 for _ in _found_in(path, _GEOMETRY)) <= count:
        return
    with open_unpacked(path) as file:  # a property may hold a geometry too, so count exactly
        features = json.load(file, object_hook=lambda x: x.get("features"), strict=False)
    if isinstance(features, list) and len(features) > count:
        raise ValueError(f'{len(features) - count:,} of its features lack "type": "Feature"')


def _found_in(path: str, pattern: re.Pattern[bytes]) -> Iterator[bytes]:
    """Give the matches of a pattern that has no closing brace, reading the file in blocks."""
    with open_unpacked(path) as file:
        rest = b""
        while block := file.read(_BLOCK_BYTES):
            whole, _, rest = (rest + block).rpartition(b"}")
            yield from pattern.findall(whole)
