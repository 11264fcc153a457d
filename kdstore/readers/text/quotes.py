"""Whether the quotes in a tab-separated file enclose fields, or are part of the text.

Spreadsheets and R quote; GeoNames and GBIF do not, and their text may start with a quote.
"""

import re
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from kdstore.readers.text.numbers import is_number
from kdstore.readers.text.private_csv import csv
from kdstore.readers.text.shapes import shape_in

_PADDING = re.compile(r'" ++(?=[\t\r\n]|$)')


class Evidence(NamedTuple):
    """The lines, numbered from 0, whose quotes speak for each reading."""

    enclosing: list[int]  # only a writer that quotes would give them
    literal: list[int]  # they make no sense as quoting
    bare: list[int]  # a quote within a field, which a writer that quotes would have enclosed
    needless: dict[int, int]  # by column: a field in quotes for no reason, among some that are not


def weigh_quotes(lines: Sequence[str], width: int) -> Evidence:
    """Sort the lines that have quotes by what those show, in a table of `width` columns."""
    found = Evidence([], [], [], {})
    unquoted: set[int] = set()
    resume = 0
    for place, line in enumerate(lines):
        if place < resume or line.startswith("#"):
            continue
        cells = [cell.strip() for cell in line.split("\t")]
        opening = [i for i, cell in enumerate(cells) if cell.startswith('"')]
        unquoted.update(i for i, x in enumerate(cells) if x not in ("", "NA") and x[0] != '"')
        if not opening:
            found.bare.extend([place] * ('"' in line))
            continue
        following = lines[place + 1] if place + 1 < len(lines) else ""
        # Quotes may span lines, but hardly lines that are each a whole row.
        whole_rows = len(cells) == width and following.count("\t") + 1 == width
        parsed, used = _record(lines, place, 1 if whole_rows else len(lines))
        if parsed is None and len(cells) < width and place + used == len(lines):
            break  # it may close in the next block
        if parsed is None or (len(parsed) != width and len(cells) == width):
            found.literal.append(place)
        elif (
            used > 1 or len(parsed) != len(cells) or any(_needs_quotes(parsed[i]) for i in opening)
        ):
            found.enclosing.append(place)
            resume = place + used
        else:
            found.needless.update({i: found.needless.get(i, place) for i in opening})
    for column in () if found.literal else found.needless.keys() - unquoted:
        found.enclosing.append(found.needless.pop(column))
    return found


def _record(lines: Sequence[str], place: int, most: int) -> tuple[list[str] | None, int]:
    """Return the cells of a row that starts there, if it is well quoted, and the lines read."""
    ahead = (_PADDING.sub('"', lines[i]) for i in range(place, len(lines)))
    reader = csv.reader(islice(ahead, most), delimiter="\t", skipinitialspace=True, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return None, reader.line_num


def _needs_quotes(text: str) -> bool:
    """Whether only a writer that quotes would enclose this text. Excel does so for a comma."""
    is_value = is_number(text) or bool(shape_in(text))
    return not text or is_value or '"' in text or "," in text or text != text.strip()
