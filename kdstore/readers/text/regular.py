"""The quick way through a block of text in which every line is a row of the table."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.columns.cells import TextCells
from kdstore.columns.values import Values
from kdstore.format.column_types import TEXT
from kdstore.ingest.source import Axis
from kdstore.readers.text.numbers import NumberParser
from kdstore.support.arrays import Array

_STARTS_AS_DATA = re.compile(r'[ \t",;|]*+[-+.\w]')  # so it is neither empty nor a comment


def parse_regular(
    block: bytes,
    delimiter: str,
    width: int,
    fields: int,
    quotes: bool,
    numbers: NumberParser,
    axes: Sequence[Axis],
    keep: Sequence[int],
) -> tuple[Array, list[Any]] | None:
    """Return the points and kept columns, or None if the block must be read row by row.

    Each line must have `fields` fields, of which those past `width` are empty.
    """
    wanted = [*(axis.column for axis in axes), *keep]
    if not block or max(wanted) >= width:
        return None
    if (split := kernels.split_cells(block, ord(delimiter), quotes, width, fields, wanted)) is None:
        return None
    columns = {place: Values(TEXT, *parts) for place, parts in split.items()}
    points = np.empty((len(columns[wanted[0]]), len(axes)))
    for coordinates, axis in zip(points.T, axes, strict=True):
        if (floats := numbers.plain_floats(columns[axis.column])) is None:
            return None
        coordinates[:] = axis.convert(floats)
    if np.isnan(points).any():
        lines, rows = block.splitlines(), np.flatnonzero(np.isnan(points).any(axis=1))
        if not all(_STARTS_AS_DATA.match(lines[row].decode()) for row in rows.tolist()):
            return None
    return points, [TextCells(columns[place]) for place in keep]
