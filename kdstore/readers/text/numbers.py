"""Coordinates in text, with either decimal mark."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.numbers import too_precise
from kdstore.columns.values import Values
from kdstore.ingest.options import ReadOptions
from kdstore.ingest.sexagesimal import degrees_in, is_sexagesimal
from kdstore.ingest.source import Axis
from kdstore.readers.text.shapes import shape_in
from kdstore.support.arrays import FIRST_GAP, Array
from kdstore.support.errors import RowError

# Possessive, or a long cell that nearly matches would take quadratic time.
_NUMBER = re.compile(r"\s*+[-+\N{MINUS SIGN}]?(\d++[.,]?+\d*+|[.,]\d++)([eE][-+]?\d++)?\s*+")
_GROUPED = re.compile(r"\s*[-+\N{MINUS SIGN}]?[1-9]\d{0,2}[.,]\d{3}\s*")  # or is it 1 point 234?
_GAP = re.compile(r"\s*(na|nan|#?n/a|null|none|[-+]?inf|[-?])\s*", re.IGNORECASE)
_COMMA_AS_POINT = bytes.maketrans(b",.", b".?")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_gap(cell: str) -> bool:
    """Whether a cell is a word or a sign that stands for no number, such as NA."""
    return bool(_GAP.fullmatch(cell))


class NumberParser:
    """Reads a file's numbers with its one decimal mark, which the first cells to show it settle."""

    def __init__(self, stated: str | None, delimiter: str, options: ReadOptions) -> None:
        self.mark = stated and {"point": ".", "comma": ","}[stated]
        self._delimiter, self._options = delimiter, options

    def parse(self, columns: Sequence[Sequence[str]], axes: Sequence[Axis]) -> Array:
        """Return points, with NaN for a cell that is no coordinate. A RowError counts from 0."""
        self.mark = self.mark or self._find_mark(columns)
        points = np.empty((len(columns[0]), len(columns)))
        for values, cells, axis in zip(points.T, columns, axes, strict=True):
            values[:] = axis.convert(self.floats(cells))
            for row in np.flatnonzero(np.isnan(values)).tolist() if axis.on_sphere else ():
                values[row] = degrees_in(cells[row], in_hours=axis.in_hours, upwards=axis.upwards)
        return points

    def plain_floats(self, cells: Values) -> Array | None:
        """Read plain numbers, and gaps as NaN. Return None if any cell needs a closer look."""
        if self.mark is None and b"." in cells.data.tobytes():
            return None
        floats, others = kernels.plain_floats(self._repointed(cells).data, cells.offsets)
        if others.any():
            floats[others] = np.nan
            distinct = set(cells[np.flatnonzero(others)].to_numpy())
            return floats if all(not x or is_gap(x) for x in distinct) else None
        return floats

    def with_points(self, cells: Values) -> Values:
        """Return cells that are meant as numbers, with a point in place of the file's mark."""
        data = b"" if self.mark == "." else cells.data.tobytes()
        if b"." in data or (self.mark is None and b"," in data):
            texts = [cell or "" for cell in cells.to_numpy()]
            self.mark = self.mark or self._find_kept_mark(texts)
            row = next((row for row, text in enumerate(texts) if "." in text), None)
            if self.mark == "," and row is not None:
                cause = f"it {self.complaint(texts[row])}"
                raise RowError(cause, row, cause)
        return self._repointed(cells)

    def _repointed(self, cells: Values) -> Values:
        if self.mark != ",":
            return cells
        data = np.frombuffer(cells.data.tobytes().translate(_COMMA_AS_POINT), np.uint8)
        return Values(cells.type, data, cells.missing, cells.offsets)

    def _find_kept_mark(self, texts: Sequence[str]) -> str | None:
        mark = self._find_mark([texts])
        # Where semicolons part the fields, a point may well group thousands.
        if (mark, self._delimiter) == (".", ";"):
            marked = [row for row, text in enumerate(texts) if "." in text]
            if all(_GROUPED.fullmatch(texts[row]) for row in marked):
                option = self._options.spelled("decimal", "point")
                cause = (
                    f"the point in {texts[marked[0]]!r} could mark thousands; if not, pass {option}"
                )
                raise RowError(cause, marked[0], cause)
        return mark

    def floats(self, cells: Sequence[str]) -> Array:
        """Read numbers, and anything else as NaN. An integer that would be rounded is an error."""
        joined = "\0".join(cells)
        # float() would take an underscore, and a point where commas are the mark.
        cleaned = joined.replace("_", "?").replace("\N{MINUS SIGN}", "-")
        if self.mark == ",":
            cleaned = cleaned.replace(".", "?").replace(",", ".")
        if cleaned != joined and joined.count("\0") < len(cells):
            cells = cleaned.split("\0")
        try:
            values = np.fromiter(map(float, cells), float, len(cells))
        except ValueError:
            values = np.fromiter(map(_float_or_nan, cells), float, len(cells))
        for row in np.flatnonzero((np.abs(values) >= FIRST_GAP) & np.isfinite(values)).tolist():
            cell = cells[row].strip()
            if cell.lstrip("+-").isdecimal() and Decimal(cell) != Decimal(values[row]):
                cause = f"it {too_precise(cell[:80])}"
                raise RowError(cause, row, cause)
        return values

    def complaint(self, cell: str) -> str:
        """Say why a cell is no coordinate, in words that follow its column's name."""
        if not cell.strip():
            return "is empty"
        if is_number(cell) and self.mark and set(cell) & (set(".,") - {self.mark}):
            return f"is {cell!r:.40}, but this file's decimal mark is {self.mark!r}"
        if shape := shape_in(cell):
            return f"is a {shape.kind}, not a number"
        if is_sexagesimal(cell):
            return f"is {cell!r:.40}, which is no angle on this axis (a bare RA is in hours)"
        return f"is {cell!r:.40}, which is not a finite number"

    def _find_mark(self, columns: Sequence[Sequence[str]]) -> str | None:
        doubtful: dict[str, tuple[int, str]] = {}
        for row, cells in enumerate(zip(*columns, strict=True)):
            for cell in cells:
                mark = "," if "," in cell else "." if "." in cell else None
                if mark and is_number(cell):
                    if not _GROUPED.fullmatch(cell):
                        return mark
                    doubtful.setdefault(mark, (row, cell))
        # Semicolons are used where the comma is taken.
        if "," in doubtful and (self._delimiter != ";" or "." in doubtful):
            row, cell = doubtful[","]
            cause = (
                f"the comma in {cell.strip()!r} could mark decimals or thousands; "
                f"pass {self._options.spelled('decimal', 'comma')}, or remove thousands separators"
            )
            raise RowError(cause, row, cause)
        return next(iter(doubtful), None)


def _float_or_nan(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan
