"""Query results in a terminal: the first and last lines, in aligned columns."""

import io
import math
import shutil
import sys
from collections.abc import Iterable, Iterator
from unicodedata import combining, east_asian_width

from kdstore.results.table import Table, lines_of
from kdstore.support.terminal import printable
from kdstore.writers.digits import cell_texts

_Line = tuple[str | None, ...]

_MOST_LINES, _LINES_AT_EACH_END = 50, 15


def show(pieces: Iterable[Table], distance_unit: tuple[str, float] | None) -> None:
    """Print a table. `distance_unit` is the name and size of a unit to show distances in."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    count, head, tail = 0, list[_Line](), list[_Line]()
    for piece in pieces:
        count += piece.n_lines
        head += _lines(lines_of(piece, slice(_MOST_LINES - len(head))))
        tail += _lines(lines_of(piece, slice(-_LINES_AT_EACH_END, None)))
        del tail[:-_LINES_AT_EACH_END]
    if not count:
        print("no results")
        return
    shown = head if count <= _MOST_LINES else head[:_LINES_AT_EACH_END] + tail
    hidden = f"... {count - len(shown):,} more of {count:,} lines; -o or a pipe gets them all ..."
    for number, block in enumerate(_side_by_side(_columns(piece, shown, distance_unit))):
        lines = ["  ".join(cells).rstrip() for cells in zip(*block, strict=True)]
        if count > len(shown):
            lines.insert(len(lines) - len(tail), hidden)
        print("\n" * bool(number) + "\n".join(lines))


def _columns(
    like: Table, lines: list[_Line], distance_unit: tuple[str, float] | None
) -> Iterator[list[str]]:
    units, size = like.units, 1.0
    if distance_unit and "distance" in like:
        units["distance"], size = distance_unit
    for (name, column), own in zip(
        like.column_types.items(), zip(*lines, strict=True), strict=True
    ):
        if name == "distance" and not any(own):  # as for a box
            continue
        above = [name, *([f"({units[name]})" if name in units else ""] if units else [])]
        cells = _distances(own, size) if name == "distance" else [x or "" for x in own]
        kind = "O" if column.length else "f" if column.name == "decimal" else column.dtype.kind
        cells = _aligned_on_points(cells) if kind == "f" else cells
        yield _padded([*above, *cells], to_right=kind in "biuf")


def _side_by_side(columns: Iterator[list[str]]) -> list[list[list[str]]]:
    """Group columns into blocks that fit the terminal, each starting with `query` and `index`."""
    leading = [next(columns), next(columns)]
    blocks, room = [leading.copy()], shutil.get_terminal_size().columns
    for column in columns:
        width = sum(_width(x[0]) + 2 for x in blocks[-1]) + _width(column[0])
        if width > room and len(blocks[-1]) > len(leading):
            blocks.append(leading.copy())
        blocks[-1].append(column)
    return blocks


def _lines(table: Table) -> list[_Line]:
    return list(zip(*(cell_texts(x).to_numpy() for x in table._columns.values()), strict=True))


def _distances(cells: Iterable[str | None], size: float) -> list[str]:
    """Write distances with one number of decimals, which gives the largest six digits."""
    values = [None if x is None else float(x) / size for x in cells]
    largest = max((x for x in values if x), default=1)
    style = f".{max(0, 5 - math.floor(math.log10(largest)))}f" if 1e-6 < largest < 1e12 else ".5e"
    return ["" if x is None else format(x, style) for x in values]


def _aligned_on_points(cells: list[str]) -> list[str]:
    decimals = [len(cell) - len(cell.partition(".")[0]) for cell in cells]
    return [cell + " " * (max(decimals) - own) for cell, own in zip(cells, decimals, strict=True)]


def _padded(cells: list[str], *, to_right: bool) -> list[str]:
    cells = list(map(printable, cells))
    widths = list(map(_width, cells))
    gaps = (" " * (max(widths) - width) for width in widths)
    return [gap + x if to_right else x + gap for x, gap in zip(cells, gaps, strict=True)]


def _width(text: str) -> int:
    return sum(0 if combining(x) else 2 if east_asian_width(x) in "WF" else 1 for x in text)
