"""Finds the table in the first lines of a text file: its separator, header and first row."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from kdstore.arguments.units import angle_name
from kdstore.ingest.options import ReadOptions
from kdstore.ingest.sexagesimal import is_sexagesimal
from kdstore.readers.file_source import NamesAxes
from kdstore.readers.text.lines import LineError
from kdstore.readers.text.numbers import is_gap, is_number
from kdstore.readers.text.private_csv import csv
from kdstore.readers.text.quotes import weigh_quotes
from kdstore.readers.text.shapes import shape_in
from kdstore.support.unit_names import known_unit

# Where several fit, the first wins: a comma or a space may be part of a value.
DELIMITERS = "\t;|, "

_COMMENT = re.compile(r"\s*(#+|//|%)\s*")
_RULER = re.compile(r"\s*+(-++|=++)\s*+")


class HeadRow(NamedTuple):
    """One of a file's first rows, as some delimiter would split it."""

    start: int  # lines before it
    end: int
    cells: list[str]
    units: Sequence[str] = ()  # from a row below it

    @property
    def commented(self) -> bool:
        return bool(_COMMENT.match(self.cells[0]))

    def names(self, cells_below: int) -> list[str]:
        """Return its cells as a header. A lone comment mark is a name if a cell lies below it."""
        first = _COMMENT.sub("", self.cells[0], count=1) if self.commented else self.cells[0]
        if self.commented and not first:
            names = self.cells if cells_below >= len(self.cells) else self.cells[1:]
        else:
            names = [first, *self.cells[1:]]
        return [name.strip() for name in names]

    @property
    def numbers(self) -> int:
        return sum(map(_is_value, self.cells))


class Layout(NamedTuple):
    """Where the table lies in a text file, and how its fields are separated."""

    delimiter: str
    header: list[str] | None
    title_lines: int  # lines with text in them above the header or the first row
    body_start: int  # lines before the body
    body: list[list[str]]  # as far as it was seen
    units: Sequence[str] = ()
    header_lines: int = 1


def split_lines(
    lines: Iterable[str], delimiter: str, *, strict: bool = False, quotes: bool = True
) -> Any:
    """Return a CSV reader of the lines. A space as the delimiter stands for any run of blanks."""
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines)
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    return csv.reader(
        lines, delimiter=delimiter, skipinitialspace=True, strict=strict, quoting=quoting
    )


def _is_value(cell: str) -> bool:
    if is_number(cell) or shape_in(cell):
        return True
    # Spaces between whole numbers more often part the columns.
    return is_sexagesimal(cell) and not re.fullmatch(r"\s*\S+ +\S+\s*", cell)


def starts_as_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


def filled_width(cells: Sequence[str]) -> int:
    """Count the cells up to the last that is not blank."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def is_comment(cells: Sequence[str]) -> bool:
    """Whether a row is a comment. A spreadsheet's #N/A or #REF! is a broken value, not one."""
    return bool(_COMMENT.match(cells[0])) and not re.match(r"\s*#[A-Z/0]+[!?A]\s*$", cells[0])


def find_layout(lines: list[str], names_axes: NamesAxes, options: ReadOptions) -> Layout | None:
    """Find the table in a file's first lines, or return None if they are blank."""
    header = options.header
    commas_taken = options.decimal == "comma" and not any('"' in line for line in lines)
    delimiters = [x for x in DELIMITERS if not (x == "," and commas_taken)]
    rows_by, text = cache(lambda x: _rows(lines, x, options.quotes)), "".join(lines)
    for delimiter in delimiters if header is not False else ():
        if delimiter in ";|," and delimiter not in text:
            continue  # it gives one column, as a tab would have
        if (at := _named_header(rows_by(delimiter), names_axes, delimiter)) is not None:
            return _layout(delimiter, rows_by(delimiter), at, True)
    delimiter = _likely_delimiter({x: rows_by(x) for x in delimiters})
    rows = rows_by(delimiter)
    if not rows:
        return None
    data = _data_rows(rows) or [row for row in rows if row.numbers and not row.commented]
    if not data:
        return _layout(delimiter, rows, 0, header is not False)
    width = Counter(len(row.cells) for row in data).most_common(1)[0][0]
    first = _first_point(rows, [row for row in data if len(row.cells) == width], width)
    above = rows[first - 1] if first and not rows[first - 1].commented else None
    # A header may lack a trailing separator or have one more, but a title's words are no columns.
    filled = max(filled_width(row.cells) for row in data if len(row.cells) == width)
    if (
        header is not False
        and above
        and (len(above.cells) == width or delimiter != " ")
        and filled_width(above.cells) >= filled
    ):
        return _layout(delimiter, rows, first - 1, True)
    if header is None and _numbers_its_columns(rows[first:]):
        raise LineError(rows[first].end, f"is this a header? Pass {options.either('header')}")
    return _layout(delimiter, rows, first, bool(header))


def _likely_delimiter(tables: dict[str, list[HeadRow]]) -> str:
    data = {delimiter: _data_rows(rows) for delimiter, rows in tables.items()}
    most = max(map(len, data.values()))
    likely = [delimiter for delimiter, rows in data.items() if len(rows) >= 0.8 * most]
    all_numbers = (x for x in likely if all(row.numbers == len(row.cells) for row in data[x]))
    return next(all_numbers, likely[0])


def _first_point(rows: list[HeadRow], typical: list[HeadRow], width: int) -> int:
    """Find the first row that is a point, or was meant to be one."""
    numeric = [
        i
        for i in range(width)
        if 2 * sum(_is_value(row.cells[i]) for row in typical) >= len(typical)
    ]
    for at, row in enumerate(rows):
        if is_comment(row.cells):
            continue
        cells = [row.cells[i] for i in numeric if i < len(row.cells) and row.cells[i].strip()]
        values = sum(_is_value(cell) or is_gap(cell) for cell in cells)
        if len(row.cells) == width and values and 2 * values >= len(cells):
            return at
        if values == len(cells) > 1:
            return at
    return rows.index(typical[0])


def _rows(lines: list[str], delimiter: str, quotes: bool | None) -> list[HeadRow]:
    if quotes is None and delimiter == "\t":
        widths = Counter(line.count("\t") + 1 for line in lines if "\t" in line).most_common(1)
        quotes = not (widths and weigh_quotes(lines, widths[0][0]).literal)
    reader, start = split_lines(lines, delimiter, quotes=quotes is not False), 0
    rows: list[HeadRow] = []
    with suppress(csv.Error):  # reading the body reports it, if this is the delimiter
        for cells in reader:
            if filled_width(cells):
                _add_row(rows, HeadRow(start, reader.line_num, cells))
            start = reader.line_num
    return rows


def _add_row(rows: list[HeadRow], row: HeadRow) -> None:
    """Append a row; or if it holds units or a ruler, make it part of the names above it."""

    def may_be_names(other: HeadRow) -> bool:
        return len(other.cells) == len(row.cells) > 1 and not (other.numbers or other.commented)

    filled = [cell for cell in row.cells if cell.strip()]
    is_ruler = all(map(_RULER.fullmatch, filled)) and max(map(len, filled)) > 2
    under_two = len(rows) > 1 and all(map(may_be_names, rows[-2:])) and not rows[-1].units
    if is_ruler and under_two and _count_units(rows[-1].cells):
        units = rows.pop().cells
    elif is_ruler and rows and may_be_names(rows[-1]):
        units = list(rows[-1].units)
    elif rows and may_be_names(row) and may_be_names(rows[-1]) and _count_units(filled) > 1:
        units = row.cells
    else:
        rows.append(row)
        return
    rows[-1] = rows[-1]._replace(end=row.end, units=[x.strip(' "[]()') for x in units])


def _count_units(cells: list[str]) -> int:
    bare = (cell.strip(' "[]()') for cell in cells)
    return sum(bool(known_unit(x) or angle_name(x) or x in ("pix", "mag")) for x in bare)


def _data_rows(rows: list[HeadRow]) -> list[HeadRow]:
    wide = (row for row in rows if len(row.cells) > 1 or shape_in(row.cells[0]))
    return [row for row in wide if row.numbers and not is_comment(row.cells)]


def _below(rows: list[HeadRow], at: int) -> list[HeadRow]:
    return list(islice((row for row in rows[at + 1 :] if not row.commented), 5))


def _names(rows: list[HeadRow], at: int) -> list[str]:
    return rows[at].names(min((len(row.cells) for row in _below(rows, at)), default=0))


def _named_header(rows: list[HeadRow], names_axes: NamesAxes, delimiter: str) -> int | None:
    """Find the row that names the coordinates.

    A title or comment may mention them too, but rows of its shape do not follow it.
    """
    for at, row in enumerate(rows):
        if not names_axes(names := _names(rows, at)):
            continue
        below = _below(rows, at)
        if not below:
            if not row.commented or at == len(rows) - 1:
                return at
        elif not names_axes(below[0].cells):
            same_shape = any(
                x.numbers and filled_width(x.cells) <= filled_width(names) <= len(x.cells)
                for x in below
            )
            if same_shape or not (row.commented or delimiter == " "):
                return at
    return None


def _numbers_its_columns(rows: list[HeadRow]) -> bool:
    """Whether the first row is 0, 1, 2 above fractions, as pandas heads unnamed columns."""
    cells = [cell.strip() for cell in rows[0].cells]
    labels = cells if cells[0] else cells[1:]
    if len(labels) < 2 or labels != [str(i) for i in range(len(labels))]:
        return False
    return not cells[0] or any(
        all(set(cell) & set(".,") for cell in row.cells) for row in rows[1:2]
    )


def _layout(delimiter: str, rows: list[HeadRow], at: int, has_header: bool) -> Layout:
    row = rows[at]
    for earlier in rows[:at]:
        if earlier.commented and earlier.end - earlier.start > 1:
            raise LineError(earlier.start + 1, "a quote is not closed")
        if (
            has_header
            and not earlier.commented
            and earlier.numbers > 1
            and len(earlier.cells) == len(row.cells)
        ):
            raise LineError(
                earlier.end, f"this looks like data, but the header is on line {row.start + 1}"
            )
    body = [x.cells for x in rows[at + has_header :] if not is_comment(x.cells)]
    if has_header:
        return Layout(
            delimiter, _names(rows, at), at, row.end, body, row.units, row.end - row.start
        )
    return Layout(delimiter, None, at, row.start, body or [row.cells])
