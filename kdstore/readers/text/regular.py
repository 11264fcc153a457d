"""A block of text in which every line is a point, read by numpy's parser."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from kdstore.ingest.source import Axis
from kdstore.readers.text.numbers import NumberParser
from kdstore.support.arrays import FIRST_GAP, Array

_COMMA_AS_POINT = str.maketrans(",.", ".?")


def parse_regular(
    text: str,
    delimiter: str,
    width: int,
    cells: int,
    quotes: bool,
    numbers: NumberParser,
    axes: Sequence[Axis],
    keep: Sequence[int],
) -> tuple[Array, list[Any]] | None:
    """The points and kept columns; or None wherever reading row by row might give others.

    Each line has `cells` fields, of which those past `width` are empty.
    """
    columns = [axis.column for axis in axes]
    quoted = quotes and '"' in text
    if not text or text.isspace() or not set(columns).isdisjoint(keep):
        return None
    if quoted and not _plainly_quoted(text, delimiter):
        return None
    if numbers.mark is None and "." in text:
        return None  # until a block has settled it
    if numbers.mark == ",":
        if keep or delimiter == ",":
            return None
        text = text.translate(_COMMA_AS_POINT)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if delimiter == " " and not text.isascii():
        return None  # numpy would split at other spaces too
    lines = text.removesuffix("\n").split("\n")
    # Every field has a type, so that numpy refuses a row with too many or too few.
    kinds = {**dict.fromkeys(keep, "O"), **dict.fromkeys(columns, "f8")}
    try:
        records = np.loadtxt(
            lines,
            [(str(i), kinds.get(i, "U1")) for i in range(cells)],
            comments=None,
            delimiter=None if delimiter == " " else delimiter,
            quotechar='"' if quoted else None,
            ndmin=1,
        )
    except ValueError:
        return None
    if len(records) != len(lines) or any(
        (records[str(i)] != "").any() for i in range(width, cells)
    ):
        return None
    values = [records[str(i)] for i in columns]
    if not all((np.abs(x) < FIRST_GAP).all() for x in values):
        return None
    points = np.stack([axis.convert(x) for axis, x in zip(axes, values, strict=True)], axis=1)
    return points, [[cell.strip(" ") for cell in records[str(i)].tolist()] for i in keep]


def _plainly_quoted(text: str, delimiter: str) -> bool:
    """Whether quotes enclose only whole fields, each on one line and with no space at its ends."""
    others = rf"[^{re.escape(delimiter)}\r\n]"
    field = rf'"(?<!{others}")(?! )(?:[^"\r\n]++|"")*+(?<! )"(?!{others})'
    return delimiter != " " and '"' not in re.sub(field, "", text)
