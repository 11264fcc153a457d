"""A block of text split row by row, for whatever is not a regular table of numbers."""

import re
from collections.abc import Iterator, Sequence

from kdstore.ingest.options import ReadOptions
from kdstore.readers.text.layout import is_comment, split_lines
from kdstore.readers.text.lines import LineBlocks, LineError, lines_in
from kdstore.readers.text.numbers import is_number
from kdstore.readers.text.private_csv import csv
from kdstore.readers.text.shapes import shape_in


class SplitBlock:
    """Parsed rows, with the lines that they came from. The last may run on past the block."""

    def __init__(
        self, block: bytes, first_line: int, more: LineBlocks, delimiter: str, quotes: bool
    ) -> None:
        self._first_line, self._delimiter = first_line, delimiter
        self._quoted = quotes and b'"' in block
        self.lines = lines = lines_in(block)
        self.rows: list[list[str]] = []
        self._ends = [0]
        own = len(lines)

        def feed() -> Iterator[str]:
            yield from lines[:own]
            while following := lines_in(more.read()):
                lines.extend(following)
                yield from following

        reader = split_lines(feed(), delimiter, quotes=quotes)
        try:
            while reader.line_num < own:
                self.rows.append(next(reader))
                self._ends.append(reader.line_num)
        except csv.Error as error:
            line = self.line_of(len(self.rows))
            raise LineError(line, f"a quote is not closed ({error})") from None
        more.unread(lines[reader.line_num :])
        del lines[reader.line_num :]

    def line_of(self, place: int) -> int:
        return self._first_line + self._ends[place]

    def _lines_of(self, place: int) -> list[str]:
        return self.lines[self._ends[place] : self._ends[place + 1]]

    def check_quotes(self, width: int, axes: Sequence[int], options: ReadOptions) -> None:
        """Refuse a row of several lines if a stray quote seems to have swallowed other rows."""
        for place in range(len(self.rows)) if len(self.lines) > len(self.rows) else ():
            if len(lines := self._lines_of(place)) == 1:
                continue
            unquoted = list(split_lines((x.replace('"', "") for x in lines), self._delimiter))
            points = sum(
                len(x) >= width and all(is_number(x[i]) or shape_in(x[i]) for i in axes)
                for x in unquoted
            )
            try:
                list(split_lines(lines, self._delimiter, strict=True))
                if points > (not is_comment(self.rows[place])) or {*map(len, unquoted)} == {width}:
                    raise csv.Error("it takes in the rows below")
            except csv.Error as error:
                raise LineError(
                    self.line_of(place),
                    f"a quote is not closed ({error}); {options.either('quotes')} says "
                    "whether quotes enclose fields",
                ) from None

    def as_typed(self, place: int, column: int) -> str:
        """Return a cell with any spaces within its quotes, and any quotes that are its own."""
        cell = self.rows[place][column]
        trimmed = cell.rstrip(" ")
        if not self._quoted or '"' not in (text := "".join(self._lines_of(place))):
            return trimmed
        opening = '"' + trimmed.replace('"', '""')
        if cell == trimmed and (cell in text or opening in text):
            return cell
        for within in re.finditer(re.escape(opening) + '( *+)"', text):
            if len(trimmed) + len(within[1]) <= len(cell):
                return trimmed + within[1]
        if trimmed in text:
            return trimmed
        # As in `"Old Mill" lane`, where the parser has dropped the quotes.
        literal: list[str] = [
            x
            for row in split_lines(self._lines_of(place), self._delimiter, quotes=False)
            for x in row
        ]
        for candidate in literal:
            if candidate.replace('"', "").rstrip(" ") == trimmed.replace('"', ""):
                return candidate.rstrip(" ")
        raise LineError(self.line_of(place), f"text follows a closing quote, in {trimmed!r:.40}")
