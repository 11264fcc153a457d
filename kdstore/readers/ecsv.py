"""ECSV: text whose header, read by astropy, declares its layout, types and units."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from kdstore.ingest.options import ReadOptions
from kdstore.ingest.source import Axis
from kdstore.readers.chunks import Chunk
from kdstore.readers.declarations import (
    read_description,
    reading_quietly,
    take_description,
    with_nan_elements,
)
from kdstore.readers.file_source import NamesAxes
from kdstore.readers.saved_sky import SavedSkyFile
from kdstore.readers.text.layout import Layout, split_lines
from kdstore.readers.text.source import TextFile
from kdstore.support.arrays import Array

_TRUTHS = {"True": True, "False": False, "true": True, "false": False, "1": True, "0": False}

# By numpy's kind. Times are not in the specification, but astropy writes them, as "5 seconds" too.
_PARSERS: dict[str, Callable[[str], Any]] = {
    "b": _TRUTHS.__getitem__,
    "i": int,
    "u": int,
    "f": float,
    "M": str,
    "m": lambda cell: cell if cell == "NaT" else int(cell.split()[0]),
}


class EcsvFile(TextFile, SavedSkyFile):
    def __init__(self, path: str, options: ReadOptions, names_axes: NamesAxes) -> None:
        super().__init__(path, options._replace(decimal="point", quotes=True), names_axes)

    def _find_layout(self, head: list[str], names_axes: NamesAxes) -> Layout:
        above = list(takewhile(lambda line: line.isspace() or line.startswith("#"), head))
        with reading_quietly(self.path, "ECSV"):
            lines = [x.rstrip("\r\n")[1:] for x in above if x.startswith("# ") and "%ECSV" not in x]
            header = read_description(lines)
            columns, delimiter = header["datatype"], header.get("delimiter", " ")
            names = [str(column["name"]) for column in columns]
            self._types = [(str(x["datatype"]), str(x.get("subtype") or "")) for x in columns]
            take_description(self, names, header)
            written: list[str] = next(split_lines(head[len(above) :], delimiter), [])
            if [name.strip() for name in written] != names:
                raise ValueError("the names above its rows are not those in its header")
        return Layout(delimiter, names, 0, len(above) + 1, [])

    def chunks(self, axes: Sequence[Axis], keep: Sequence[int]) -> Iterator[Chunk]:
        for chunk in super().chunks(axes, keep):
            kept = [self._parsed(i, cells) for i, cells in zip(keep, chunk.kept, strict=True)]
            yield chunk._replace(kept=kept)

    def _parsed(self, column: int, cells: list[str]) -> Any:
        kind, subtype = self._types[column]
        with reading_quietly(f"{self.path}: column {self.heading(column)!r}", subtype or kind):
            if kind != "string":
                return _scalars(cells, kind)
            if subtype == "json" or "[" in subtype:  # the specification lets others be ignored
                return _decoded(cells, subtype)
            return [cell or None for cell in cells]


def _scalars(cells: list[str], kind: str) -> Array:
    # Gaia's bulk files write "null".
    missing = np.array([cell in ("", "null") for cell in cells], bool)
    present = [cell for cell, gone in zip(cells, missing.tolist(), strict=True) if not gone]
    parsed = np.array(list(map(_PARSERS[np.dtype(kind).kind], present)), kind)
    values = np.zeros(len(cells), parsed.dtype)
    values[~missing] = parsed
    return np.ma.MaskedArray(values, missing)


def _decoded(cells: list[str], subtype: str) -> Array:
    """Decode cells of JSON: as vectors if the subtype is like "float32[3]", or else as objects."""
    items = [json.loads(cell) if cell else None for cell in cells]
    if not (vector := re.fullmatch(r"(bool|u?int\d+|float\d+)\[ *(\d+) *\]", subtype)):
        return np.fromiter(items, object, len(items))
    kind, length = vector[1], int(vector[2])
    if any(x is not None and (not isinstance(x, list) or len(x) != length) for x in items):
        raise ValueError(f"a cell is not a list of {length} values")
    elements = ["" if x is None else str(x) for item in items for x in item or [None] * length]
    return with_nan_elements(_scalars(elements, kind).reshape(len(items), length))
