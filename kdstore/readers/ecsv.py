"""ECSV: text whose header, read by astropy, declares its layout, types and units."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from kdstore.ingest.source import Axis
from kdstore.readers.chunks import Chunk
from kdstore.readers.declarations import read_description, take_description, with_nan_elements
from kdstore.readers.file_source import reading
from kdstore.readers.saved_sky import SavedSkyFile
from kdstore.readers.text.layout import Layout, split_lines
from kdstore.readers.text.source import TextFile
from kdstore.support.arrays import Array, Ints
from kdstore.support.quiet import warnings_ignored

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
    kind = "ECSV"

    def read_schema(self) -> None:
        self.options = self.options._replace(decimal="point", quotes=True)
        super().read_schema()

    def _find_layout(self, head: list[str]) -> Layout:
        above = list(takewhile(lambda line: line.isspace() or line.startswith("#"), head))
        with self.reading_quietly():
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
            # An invalid row is skipped or refused, whatever its other cells hold.
            invalid = np.flatnonzero(~np.isfinite(chunk.points).all(axis=1))
            kept = [self._parsed(i, x, invalid) for i, x in zip(keep, chunk.kept, strict=True)]
            yield chunk._replace(kept=kept)

    def _parsed(self, column: int, cells: list[str], invalid: Ints) -> Any:
        kind, subtype = self._types[column]
        if len(invalid) and (kind != "string" or subtype):
            cells = list(cells)
            for row in invalid:
                cells[row] = ""
        label = f"{self.path}: column {self.heading(column)!r}"
        with reading(label, subtype or kind), warnings_ignored(), np.errstate(over="raise"):
            if kind != "string":
                return _scalars(cells, kind)
            if subtype == "json" or "[" in subtype:  # the specification lets others be ignored
                return _decoded(cells, subtype)
            return [cell or None for cell in cells]


def _scalars(cells: list[str], kind: str) -> Array:
    if (parse := _PARSERS.get(np.dtype(kind).kind)) is None:
        raise ValueError("that type is not read; leave the column out")
    # Gaia's bulk files write "null".
    missing = np.array([cell in ("", "null") for cell in cells], bool)
    present = [cell for cell, gone in zip(cells, missing.tolist(), strict=True) if not gone]
    parsed = np.array(list(map(parse, present)), kind)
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
