"""CSV, TSV and XYZ text, from a file or standard input."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import numpy as np

from kdstore.columns.values import Values
from kdstore.ingest import crs as systems
from kdstore.ingest import names as naming
from kdstore.ingest.sexagesimal import is_sexagesimal
from kdstore.ingest.source import Axis
from kdstore.readers.chunks import Chunk
from kdstore.readers.compression import ENDINGS
from kdstore.readers.file_source import FileSource, reading
from kdstore.readers.text.layout import (
    Layout,
    filled_width,
    find_layout,
    is_comment,
    starts_as_comment,
)
from kdstore.readers.text.lines import LineBlocks, LineError, lines_in
from kdstore.readers.text.numbers import NumberParser, is_number
from kdstore.readers.text.quotes import weigh_quotes
from kdstore.readers.text.regular import parse_regular
from kdstore.readers.text.rows import SplitBlock
from kdstore.readers.text.shapes import PointColumn, shape_in
from kdstore.support.arrays import Array
from kdstore.support.errors import RowError

HEAD_LINES = 500  # the header must be among them; comments and blank lines do not count
MAX_HEAD_CHARACTERS = 16 << 20


class TextFile(FileSource):
    """A text file. Its columns are its fields, and then the coordinates of any column of points."""

    kind, reads_pipes = "text", True

    def read_schema(self) -> None:
        path, options = self.path, self.options
        self.path = self.label = "standard input" if path == "-" else path
        self._blocks = LineBlocks(path, self.path, options)
        self._passed_over: Counter[str] = Counter()
        with self._naming_the_file():
            head = self._read_head()
            self._layout = layout = self._find_layout(head)
        self._blocks.unread(head[layout.body_start :])
        shape = layout.header or layout.body[0]
        self._most_cells = len(shape)
        self.width = self._fields = (
            filled_width(shape)
            if layout.header
            else max(filled_width(x[: len(shape)]) for x in layout.body)
        )
        self.names = layout.header and layout.header[: self.width]
        self.units |= {i: unit for i, unit in enumerate(layout.units) if unit.strip("-")}
        self._numbers = NumberParser(options.decimal, layout.delimiter, options)
        # Tabs leave it in doubt whether quotes enclose fields, unless they enclose a name.
        header_line = head[layout.body_start - 1] if layout.header else ""
        encloses = layout.delimiter != "\t" or any(
            f'"{x}"' in header_line for x in self.names or ()
        )
        self._quotes = True if options.quotes is None and encloses else options.quotes
        self._shapes = self._find_point_column()
        if self._shapes:
            self._add_coordinates(self._shapes)

    def _read_head(self) -> list[str]:
        head: list[str] = []
        filled = size = 0
        while filled < HEAD_LINES and size < MAX_HEAD_CHARACTERS and (block := self._blocks.read()):
            lines = lines_in(block)
            size += sum(map(len, lines))
            for place, line in enumerate(lines):
                head.append(line)
                filled += not (line.isspace() or starts_as_comment(line))
                if filled == HEAD_LINES:
                    self._blocks.unread(lines[place + 1 :])
                    break
        return head

    def _find_layout(self, head: list[str]) -> Layout:
        # A comment may be the header, but not from deep in a long run of them.
        comments = [i for i, line in enumerate(head) if starts_as_comment(line)]
        hidden = comments[HEAD_LINES:-HEAD_LINES]
        shown = head.copy()
        for place in hidden:
            shown[place] = "\n"
        layout = find_layout(shown, self.names_axes, self.options)
        if layout is None:
            raise ValueError(f"{self.path} is empty")
        if above := layout.title_lines + sum(place < layout.body_start for place in hidden):
            self.options.note(f"{self.path}: passed over {above} line(s) above the table")
        if (under := layout.header_lines - 1) > 0:
            self.options.note(f"{self.path}: took {under} more line(s) as part of the header")
        if layout.header and self.options.header is None and not self.names_axes(layout.header):
            self.options.note(f"{self.path}: taking {', '.join(layout.header):.60} as the header")
        return layout

    def _find_point_column(self) -> PointColumn | None:
        """Find the column of points that `axes` names; or the only one, if nothing else serves."""
        rows, names, axes = self._layout.body, self.names or (), self.options.axes or ()
        found = [x for i in range(self.width) if (x := PointColumn.among(rows, i))]
        for shapes in found:
            if any(self._is_called(shapes.column, name) for name in axes):
                return shapes
        if len(found) != 1 or self.names_axes(names) or any(map(str.isdecimal, axes)):
            return None
        if not names and self._is_xyz and found[0].column >= 3:
            return None
        return None if naming.likely_choices(names, self.options.coords) else found[0]

    @property
    def _is_xyz(self) -> bool:
        """Whether its name says that the first three columns are the coordinates."""
        return bool(re.search(rf"(?i)\.(xyz|pts)(\.({ENDINGS}))?$", self.path))

    def _is_called(self, column: int, name: str) -> bool:
        return name == str(column + 1) or column in naming.matches(name, self.names or ())

    def _add_coordinates(self, shapes: PointColumn) -> None:
        self.geometry_name = name = self.heading(shapes.column)
        self.located = range(self.width, self.width + shapes.axes)
        self.width += shapes.axes
        if names := self.names:
            is_taken = any(naming.matches(axis, names) for axis in "xyz")
            self.names = [*names, *(f"{name}.{x}" if is_taken else x for x in "xyz"[: shapes.axes])]
        if shapes.srid and not self.options.ignore_crs:
            with reading(self.path, "WKT"):
                self.crs = systems.parsed(f"EPSG:{shapes.srid}").to_wkt()

    def columns_called(self, name: str) -> Sequence[int]:
        is_points = self._shapes and self._is_called(self._shapes.column, name)
        return self.located if is_points else super().columns_called(name)

    def all_columns(self) -> dict[str, int]:
        left_out = (self._shapes.column, *self.located) if self._shapes else ()
        return {name: i for name, i in super().all_columns().items() if i not in left_out}

    def unnamed_axes(self) -> list[int] | None:
        if self.located:
            return list(self.located)
        rows = (row[: self.width] for row in self._layout.body if len(row) >= self.width)
        columns = list(zip(*rows, strict=True))
        if not columns:
            return None
        if self._is_xyz and self.width >= 3:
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
        line, fields = self._layout.body_start + 1, [self._field_of(x.column) for x in axes]
        with self._naming_the_file():
            block = self._blocks.read()
            while True:
                if self._quotes is None and b'"' in block:
                    self._settle_quotes(lines_in(block), line, [*fields, *keep])
                if chunk := self._regular_chunk(block, line, axes, keep):
                    line += len(chunk.points)
                else:
                    rows = SplitBlock(
                        block, line, self._blocks, self._layout.delimiter, self._quotes is not False
                    )
                    if self.options.quotes is None:
                        rows.check_quotes(self._fields, fields, self.options)
                    chunk = self._chunk_by_rows(rows, axes, keep)
                    line += len(rows.lines)
                yield chunk
                if not (block := self._blocks.read()):
                    break
        for kind, count in self._passed_over.items():
            self.options.note(f"{self.path}: passed over {count:,} {kind}")

    def with_decimal_points(self, cells: Values) -> Values:
        return self._numbers.with_points(cells)

    def _field_of(self, column: int) -> int:
        """Return the field of a line that a column is read from."""
        return self._shapes.column if self._shapes and column >= self._fields else column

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
        self, block: bytes, first_line: int, axes: Sequence[Axis], keep: Sequence[int]
    ) -> Chunk | None:
        shape = self._layout.delimiter, self._fields, self._most_cells
        quotes = self._quotes is not False
        parsed = parse_regular(block, *shape, quotes, self._numbers, axes, keep)

        def describe(row: int) -> tuple[str, str | None]:
            line = block.splitlines(keepends=True)[row]
            rows = SplitBlock(line, first_line + row, self._blocks, self._layout.delimiter, quotes)
            return self._chunk_by_rows(rows, axes, ()).describe(0)

        return parsed and Chunk(*parsed, describe)

    def _chunk_by_rows(self, block: SplitBlock, axes: Sequence[Axis], keep: Sequence[int]) -> Chunk:
        fields = [self._field_of(x.column) for x in axes]
        rows, places, misshapen = self._points_among(block, fields)
        faults = self._append_coordinates(rows)
        try:
            points = self._points_in(rows, axes)
        except RowError as error:
            message = f"{self.path}, line {block.line_of(places[error.row])}: {error.cause}"
            raise RowError(message, error.row, error.cause) from None

        def describe(row: int) -> tuple[str, str | None]:
            cause = misshapen.get(row)
            for (column, *_), value in zip(axes, points[row], strict=True):
                if cause is None and not np.isfinite(value):
                    fault = faults.get(row) if column >= self._fields else None
                    shown = self._field_of(column) if fault else column
                    name = self.names[shown] if self.names else f"column {shown + 1}"
                    cause = f"{name} {fault or self._numbers.complaint(rows[row][column])}"
            return f"line {block.line_of(places[row])}", cause

        kept = [
            [row[i] for row in rows]
            if i >= self._fields
            else ["" if at in misshapen else block.as_typed(x, i) for at, x in enumerate(places)]
            for i in keep
        ]
        return Chunk(points, kept, describe)

    def _append_coordinates(self, rows: list[list[str]]) -> dict[int, str]:
        """Give each row the coordinates of its point, and return the faults of rows with none."""
        faults = {}
        if shapes := self._shapes:
            for at, row in enumerate(rows):
                coordinates, fault = shapes.read(row[shapes.column])
                rows[at] = [*row[: self._fields], *coordinates]
                if fault:
                    faults[at] = fault
        return faults

    def _points_in(self, rows: list[list[str]], axes: Sequence[Axis]) -> Array:
        points = np.empty((len(rows), len(axes)))
        # Shapes have decimal points, whatever mark the file's other numbers have.
        shape_numbers = NumberParser("point", "", self.options)
        for parser, are_shapes in ((self._numbers, False), (shape_numbers, True)):
            own = {i: x for i, x in enumerate(axes) if (x.column >= self._fields) == are_shapes}
            if own:
                cells = [[row[axis.column] for row in rows] for axis in own.values()]
                points[:, list(own)] = parser.parse(cells, list(own.values()))
        return points

    def _points_among(
        self, block: SplitBlock, fields: Sequence[int]
    ) -> tuple[list[list[str]], list[int], dict[int, str]]:
        """Return the rows that are meant as points, their places, and faults in their widths."""
        rows: list[list[str]] = []
        places, misshapen = [], {}
        header, first = self._layout.header, fields[0]
        for place, row in enumerate(block.rows):
            fits = len(row) == self._fields
            if not (
                fits
                and row[first][-1:].isdigit()
                and row[0][:1] not in ("#", "/", "%")
                and row != header
            ):
                if not filled_width(row):
                    self._passed_over["empty row(s), which get no numbers"] += 1
                    continue
                fits = self._fields <= len(row) and filled_width(row) <= self._most_cells
                is_remark = is_comment(row) or [x.strip() for x in row] == header
                if is_remark and not (fits and all(_is_coordinate(row[i]) for i in fields)):
                    self._passed_over["comment or repeated header line(s)"] += 1
                    continue
                if not fits:
                    misshapen[len(rows)] = f"it has {len(row)} field(s), not {self._fields}"
            rows.append(row if fits else [""] * self._fields)
            places.append(place)
        return rows, places, misshapen

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except LineError as error:
            raise ValueError(f"{self.path}, {error}") from None


def _is_coordinate(cell: str) -> bool:
    return is_number(cell) or is_sexagesimal(cell) or bool(shape_in(cell))


def _counts_up(cells: Sequence[str]) -> bool:
    whole = all(cell.strip().isdecimal() and len(cell) < 30 for cell in cells)
    return whole and len(cells) > 1 and all(int(b) - int(a) == 1 for a, b in pairwise(cells))
