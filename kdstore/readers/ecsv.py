"""ECSV: text whose header, read by astropy, declares its layout, types and units."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from kdstore.ingest.options import ReadOptions
from kdstore.ingest.source import Axis
from kdstore.readers.chunks import Chunk
from kdstore.readers.declarations import read_description, reading_quietly, take_description
from kdstore.readers.file_source import NamesAxes, reading
from kdstore.readers.text.layout import Layout, split_lines
from kdstore.readers.text.source import TextFile

_TRUTHS = {"True": True, "False": False, "true": True, "false": False, "1": True, "0": False}


class EcsvFile(TextFile):
    def __init__(self, path: str, options: ReadOptions, names_axes: NamesAxes) -> None:
        super().__init__(path, options._replace(decimal="point", quotes=True), names_axes)

    def _find_layout(self, head: list[str], names_axes: NamesAxes) -> Layout:
        above = list(takewhile(lambda line: line.isspace() or line.startswith("#"), head))
        with reading_quietly(self.path, "ECSV"):
            lines = [x.rstrip("\r\n")[1:] for x in above if x.startswith("# ") and "%ECSV" not in x]
            header = read_description(lines)
            columns, delimiter = header["datatype"], header.get("delimiter", " ")
            names = [str(column["name"]) for column in columns]
            self._types = [column["datatype"] for column in columns]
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
        kind = self._types[column]
        if kind == "string":
            return [cell or None for cell in cells]
        # Gaia's bulk files write "null".
        missing = np.array([cell in ("", "null") for cell in cells], bool)
        present = [cell for cell, gone in zip(cells, missing.tolist(), strict=True) if not gone]
        with reading(f"{self.path}: column {(self.names or ())[column]!r}", kind):
            parse: Any = _TRUTHS.__getitem__ if kind == "bool" else int if "int" in kind else float
            values = np.zeros(len(cells), kind)
            values[~missing] = np.array(list(map(parse, present)), kind)
            return np.ma.MaskedArray(values, missing)
