"""CSV, TSV and XYZ text, from a file or standard input."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

from kdstore.ingest.options import ReadOptions
from kdstore.ingest.sexagesimal import is_sexagesimal
from kdstore.ingest.source import Axis
from kdstore.readers.chunks import Chunk
from kdstore.readers.file_source import FileSource, NamesAxes
from kdstore.readers.text.layout import (
    Layout,
    filled_width,
    find_layout,
    is_comment,
    starts_as_comment,
)
from kdstore.readers.text.lines import (
    LineBlocks,
    LineError,
    lines_in,
)
from kdstore.readers.text.numbers import NumberParser, is_number
from kdstore.readers.text.quotes import weigh_quotes
from kdstore.readers.text.regular import parse_regular
from kdstore.readers.text.rows import Rows
from kdstore.support.errors import RowError

HEAD_LINES = 500  # the header must be among them; comments and blank lines do not count
MAX_HEAD_CHARACTERS = 16 << 20


class TextFile(FileSource):
    def __init__(self, path: str, options: ReadOptions, names_axes: NamesAxes) -> None:
        super().__init__("standard input" if path == "-" else path, options)
        self._blocks = LineBlocks(path, self.path, options)
        self._passed_over: Counter[str] = Counter()
        self._quotes = options.quotes
        with self._naming_the_file():
            head = self._read_head()
            self._layout = layout = self._find_layout(head, names_axes)
        self._blocks.unread("".join(head[layout.body_start :]))
        shape = layout.header or layout.body[0]
        self._most_cells = len(shape)
        self.width = (
            filled_width(shape)
            if layout.header
            else max(filled_width(x[: len(shape)]) for x in layout.body)
        )
        self.names = layout.header and layout.header[: self.width]
        self.units |= {i: unit for i, unit in enumerate(layout.units) if unit.strip("-")}
        self._numbers = NumberParser(options.decimal, layout.delimiter, options)
        if self._quotes is None and (
            layout.delimiter != "\t"
            or any(
                f'"{x}"' in line
                for x in self.names or ()
                for line in head[: layout.body_start][-1:]
            )
        ):
            self._quotes = True

    def _read_head(self) -> list[str]:
        head: list[str] = []
        filled = size = 0
        while filled < HEAD_LINES and size < MAX_HEAD_CHARACTERS and (text := self._blocks.read()):
            lines, size = lines_in(text), size + len(text)
            for place, line in enumerate(lines):
                head.append(line)
                filled += not (line.isspace() or starts_as_comment(line))
                if filled == HEAD_LINES:
                    self._blocks.unread("".join(lines[place + 1 :]))
                    break
        return head

    def _find_layout(self, head: list[str], names_axes: NamesAxes) -> Layout:
        # A comment may be the header, but not from deep in a long run of them.
        hidden = [i for i, line in enumerate(head) if starts_as_comment(line)][
            HEAD_LINES:-HEAD_LINES
        ]
        shown = head.copy()
        for place in hidden:
            shown[place] = "\n"
        layout = find_layout(shown, names_axes, self.options)
        if layout is None:
            raise ValueError(f"{self.path} is empty")
        if above := layout.title_lines + sum(place < layout.body_start for place in hidden):
            self.options.note(f"{self.path}: passed over {above} line(s) above the table")
        if (under := layout.header_lines - 1) > 0:
            self.options.note(f"{self.path}: took {under} more line(s) as part of the header")
        if layout.header and self.options.header is None and not names_axes(layout.header):
            self.options.note(f"{self.path}: taking {', '.join(layout.header):.60} as the header")
        return layout

    def unnamed_axes(self) -> list[int] | None:
        rows = (row[: self.width] for row in self._layout.body if len(row) >= self.width)
        columns = list(zip(*rows, strict=True))
        if not columns:
            return None
        if re.search(r"\.(xyz|pts)(\.gz)?$", self.path, re.IGNORECASE) and self.width >= 3:
            return None if self.width > 3 and _counts_up(columns[0]) else [0, 1, 2]
        if self.width > 3 or not all(any(map(is_number, column)) for column in columns):
            return None
        # An id counts up, or stands out as distinct whole numbers among fractions.
        whole = [all(cell.strip().isdecimal() for cell in column) for column in columns]
        ids = [
            integers and len(set(column)) == len(column) and (not all(whole) or _counts_up(column))
            for column, integers in zip(columns, whole, strict=True)
        ]
        return None if any(ids) and not all(ids) else list(range(self.width))

    def chunks(self, axes: Sequence[Axis], keep: Sequence[int]) -> Iterator[Chunk]:
        line = self._layout.body_start + 1
        with self._naming_the_file():
            text = self._blocks.read()
            while True:
                if self._quotes is None and '"' in text:
                    self._settle_quotes(lines_in(text), line, [*(x.column for x in axes), *keep])
                if chunk := self._regular_chunk(text, line, axes, keep):
                    line += len(chunk.points)
                else:
                    rows = Rows(
                        text, line, self._blocks, self._layout.delimiter, self._quotes is not False
                    )
                    if self.options.quotes is None:
                        rows.check_quotes(self.width, [x.column for x in axes], self.options)
                    chunk = self._chunk_by_rows(rows, axes, keep)
                    line += len(rows.lines)
                yield chunk
                if not (text := self._blocks.read()):
                    break
        for kind, count in self._passed_over.items():
            self.options.note(f"{self.path}: passed over {count:,} {kind}")

    def with_decimal_points(self, cells: list[str | None]) -> list[str | None]:
        return self._numbers.with_points(cells)

    def _settle_quotes(self, lines: list[str], first_line: int, used: Sequence[int]) -> None:
        found = weigh_quotes(lines, self._most_cells)
        doubts = [found.needless[column] for column in used if column in found.needless]
        if found.literal and found.enclosing:
            doubts = found.literal
        elif found.literal or found.enclosing or found.bare:
            self._quotes, doubts = bool(found.enclosing), []
        if doubts:
            raise LineError(
                first_line + min(doubts),
                f"do quotes enclose fields, or are they text? Pass {self.options.either('quotes')}",
            )

    def _regular_chunk(
        self, text: str, first_line: int, axes: Sequence[Axis], keep: Sequence[int]
    ) -> Chunk | None:
        shape = self._layout.delimiter, self.width, self._most_cells
        parsed = parse_regular(text, *shape, self._quotes is not False, self._numbers, axes, keep)
        return parsed and Chunk(*parsed, lambda row: (f"line {first_line + row}", None))

    def _chunk_by_rows(self, block: Rows, axes: Sequence[Axis], keep: Sequence[int]) -> Chunk:
        rows, places, misshapen = self._points_among(block, axes)
        try:
            points = self._numbers.parse([[row[x.column] for row in rows] for x in axes], axes)
        except RowError as error:
            message = f"{self.path}, line {block.line_of(places[error.row])}: {error.cause}"
            raise RowError(message, error.row, error.cause) from None

        def describe(row: int) -> tuple[str, str | None]:
            cause = misshapen.get(row)
            for (column, *_), value in zip(axes, points[row], strict=True):
                if cause is None and value - value != 0:
                    name = self.names[column] if self.names else f"column {column + 1}"
                    cause = f"{name} {self._numbers.complaint(rows[row][column])}"
            return f"line {block.line_of(places[row])}", cause

        kept = [
            ["" if at in misshapen else block.as_typed(place, i) for at, place in enumerate(places)]
            for i in keep
        ]
        return Chunk(points, kept, describe)

    def _points_among(
        self, block: Rows, axes: Sequence[Axis]
    ) -> tuple[list[list[str]], list[int], dict[int, str]]:
        """The rows that are meant as points, their places, and the faults in their shapes."""
        rows: list[list[str]] = []
        places, misshapen = [], {}
        header, first = self._layout.header, axes[0].column
        for place, row in enumerate(block.rows):
            fits = len(row) == self.width
            if not (
                fits
                and row[first][-1:].isdigit()
                and row[0][:1] not in ("#", "/", "%")
                and row != header
            ):
                if not filled_width(row):
                    self._passed_over["empty row(s), which get no numbers"] += 1
                    continue
                fits = self.width <= len(row) and filled_width(row) <= self._most_cells
                cells = [row[axis.column] for axis in axes if fits]
                is_point = fits and all(is_number(x) or is_sexagesimal(x) for x in cells)
                if not is_point and (is_comment(row) or [x.strip() for x in row] == header):
                    self._passed_over["comment or repeated header line(s)"] += 1
                    continue
                if not fits:
                    misshapen[len(rows)] = f"it has {len(row)} field(s), not {self.width}"
            rows.append(row if fits else [""] * self.width)
            places.append(place)
        return rows, places, misshapen

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except LineError as error:
            raise ValueError(f"{self.path}, {error}") from None


def _counts_up(cells: Sequence[str]) -> bool:
    whole = all(cell.strip().isdecimal() and len(cell) < 30 for cell in cells)
    return whole and len(cells) > 1 and all(int(b) - int(a) == 1 for a, b in pairwise(cells))
