"""Query results in a terminal: the first and last lines, in aligned columns."""

import io
import math
import sys
from collections.abc import Iterable
from unicodedata import combining, east_asian_width

import numpy as np

from kdstore import Table
from kdstore.cli.terminal import printable
from kdstore.inputs.time_text import time_texts
from kdstore.search.table import lines_of
from kdstore.support.arrays import missing_in

_MOST_LINES, _LINES_AT_EACH_END = 50, 15


def show(pieces: Iterable[Table]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    count, first = 0, None
    head: list[tuple[str | None, ...]] = []
    tail = head.copy()
    for piece in pieces:
        count, first = count + piece.n_lines, first or lines_of(piece, [])
        head += _lines(lines_of(piece, slice(_MOST_LINES - len(head))))
        tail = (tail + _lines(lines_of(piece, slice(-_LINES_AT_EACH_END, None))))[
            -_LINES_AT_EACH_END:
        ]
    if first is None or not count:
        print("no results")
        return
    shown = head if count <= _MOST_LINES else head[:_LINES_AT_EACH_END] + tail
    units = first.units
    columns = []
    for (name, values), own in zip(first.items(), zip(*shown, strict=True), strict=True):
        above = [name, *([f"({units[name]})" if name in units else ""] if units else [])]
        cells = _distances(own) if name == "distance" else [str(x or "") for x in own]
        cells = _on_their_points(cells) if values.dtype.kind == "f" else cells
        columns.append(_padded([*above, *cells], to_right=values.dtype.kind in "biuf"))
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    if count > len(shown):
        hidden = (
            f"... {count - len(shown):,} more of {count:,} lines; -o or a pipe gets them all ..."
        )
        lines.insert(len(lines) - len(tail), hidden)
    print("\n".join(lines))


def _lines(table: Table) -> list[tuple[str | None, ...]]:
    columns = []
    for name, values in table.items():
        if values.dtype.kind in "mM":
            columns.append(time_texts(values, table.column_types[name].zone))
        else:
            cells = zip(np.asarray(values), missing_in(values), strict=True)
            columns.append([None if missing else str(x) for x, missing in cells])
    return list(zip(*columns, strict=True))


def _distances(cells: Iterable[str | None]) -> list[str]:
    """The same decimals all the way down, for six digits of the largest."""
    values = [None if x is None else float(x) for x in cells]
    largest = max((x for x in values if x), default=1)
    style = f".{max(0, 5 - math.floor(math.log10(largest)))}f" if 1e-6 < largest < 1e12 else ".5e"
    return ["" if x is None else format(x, style) for x in values]


def _on_their_points(cells: list[str]) -> list[str]:
    decimals = [len(cell) - len(cell.partition(".")[0]) for cell in cells]
    return [cell + " " * (max(decimals) - own) for cell, own in zip(cells, decimals, strict=True)]


def _padded(cells: list[str], *, to_right: bool) -> list[str]:
    cells = list(map(printable, cells))
    widths = list(map(_width, cells))
    gaps = (" " * (max(widths) - width) for width in widths)
    return [gap + x if to_right else x + gap for x, gap in zip(cells, gaps, strict=True)]


def _width(text: str) -> int:
    return sum(0 if combining(x) else 2 if east_asian_width(x) in "WF" else 1 for x in text)
