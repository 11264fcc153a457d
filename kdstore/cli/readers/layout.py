"""Finds the table in the first lines of a text file: its separator, header and first row."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from kdstore.cli.readers.numbers import is_number

# Where several fit, the first wins: a comma or a space may be part of a value.
DELIMITERS = "\t;|, "

_COMMENT = re.compile(r"\s*(#+|//|%)\s*")


class Row(NamedTuple):
    start: int  # lines before it
    end: int
    cells: list[str]

    @property
    def commented(self) -> bool:
        return bool(_COMMENT.match(self.cells[0]))

    @property
    def names(self) -> list[str]:
        names = [
            _COMMENT.sub("", self.cells[0], count=1) if self.commented else self.cells[0],
            *self.cells[1:],
        ]
        return [name.strip() for name in names[self.commented and not names[0] :]]

    @property
    def numbers(self) -> int:
        return sum(map(is_number, self.cells))


class Layout(NamedTuple):
    delimiter: str
    header: list[str] | None
    title_lines: int  # lines with text in them above the header or the first row
    body_start: int  # lines before the body
    body: list[list[str]]  # as far as it was seen


def split_lines(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Any:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def filled_width(cells: Sequence[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def is_comment(cells: Sequence[str]) -> bool:
    """A spreadsheet's #N/A or #REF! is a broken value, not a remark."""
    return bool(_COMMENT.match(cells[0])) and not re.match(r"\s*#[A-Z/0]+[!?A]\s*$", cells[0])


def find_layout(
    lines: list[str], names_axes: Callable[[list[str]], bool], header: bool | None
) -> Layout:
    """`names_axes` says if a row has the wanted names; `header` is the user's word, if any."""
    tables = {delimiter: _rows(lines, delimiter) for delimiter in DELIMITERS}
    for delimiter, rows in tables.items() if header is not False else ():
        if (at := _named_header(rows, names_axes, delimiter)) is not None:
            return _layout(delimiter, rows, at, True)

    counts = {delimiter: len(_data_rows(rows)) for delimiter, rows in tables.items()}
    delimiter = next(x for x in DELIMITERS if counts[x] >= 0.8 * max(counts.values()))
    rows = tables[delimiter]
    data = _data_rows(rows) or [
        i for i, row in enumerate(rows) if row.numbers and not row.commented
    ]
    if not data:
        if not rows:
            raise ValueError("is empty")
        return _layout(delimiter, rows, 0, True)
    width = Counter(filled_width(rows[i].cells) for i in data).most_common(1)[0][0]
    # Above the table, only a title's cells may be fewer or more, and those are not all numbers.
    first = next(
        i
        for i in data
        if filled_width(rows[i].cells) in (width, rows[i].numbers if rows[i].numbers > 1 else width)
    )
    above = filled_width(rows[first - 1].cells) if first and not rows[first - 1].commented else 0
    # A header may name more columns than are filled, but a title's words are no columns.
    if header is not False and (above == width or (above > width and delimiter != " ")):
        return _layout(delimiter, rows, first - 1, True)
    if header is None and _numbers_its_columns(rows[first:], width):
        raise ValueError(f"line {rows[first].end}: is this a header? Pass --header or --no-header")
    return _layout(delimiter, rows, first, bool(header))


def _rows(lines: list[str], delimiter: str) -> list[Row]:
    reader, rows, start = split_lines(lines, delimiter), [], 0
    with suppress(csv.Error):  # reading the body reports it, if this is the delimiter
        for cells in reader:
            if filled_width(cells):
                rows.append(Row(start, reader.line_num, cells))
            start = reader.line_num
    return rows


def _data_rows(rows: list[Row]) -> list[int]:
    return [
        i
        for i, row in enumerate(rows)
        if len(row.cells) > 1 and row.numbers and not is_comment(row.cells)
    ]


def _named_header(
    rows: list[Row], names_axes: Callable[[list[str]], bool], delimiter: str
) -> int | None:
    """A title or comment may mention the names too, but rows of its shape do not follow it."""
    for at, row in enumerate(rows):
        if not names_axes(row.names):
            continue
        following = next((x for x in rows[at + 1 :] if not x.commented), None)
        if following is None:
            if not row.commented or at == len(rows) - 1:
                return at
        elif not names_axes(following.names):
            same_shape = filled_width(following.cells) == filled_width(row.names)
            if (same_shape and following.numbers) or not (row.commented or delimiter == " "):
                return at
    return None


def _numbers_its_columns(rows: list[Row], width: int) -> bool:
    """As pandas heads unnamed columns: 0, 1, 2, above numbers that are not whole."""
    counting = [cell.strip() for cell in rows[0].cells[:width]] == [str(i) for i in range(width)]
    return (
        counting and width > 1 and any(all("." in cell for cell in row.cells) for row in rows[1:2])
    )


def _layout(delimiter: str, rows: list[Row], at: int, has_header: bool) -> Layout:
    row = rows[at]
    for earlier in rows[:at] if has_header else ():
        if not earlier.commented and earlier.numbers > 1 and len(earlier.cells) == len(row.cells):
            raise ValueError(
                f"line {earlier.end}: this looks like data, but the header is on line {row.end}"
            )
    body = [x.cells for x in rows[at + has_header :] if not is_comment(x.cells)]
    return Layout(
        delimiter, row.names if has_header else None, at, row.end if has_header else row.start, body
    )
