"""Coordinates in text, with either decimal mark."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from kdstore.arguments.numbers import too_precise
from kdstore.ingest.options import ReadOptions
from kdstore.ingest.sexagesimal import degrees_in, is_sexagesimal
from kdstore.ingest.source import Axis
from kdstore.support.arrays import FIRST_GAP, Array
from kdstore.support.errors import RowError

# Possessive, or a long cell that nearly matches would take quadratic time.
_NUMBER = re.compile(r"\s*+[-+\N{MINUS SIGN}]?(\d++[.,]?+\d*+|[.,]\d++)([eE][-+]?\d++)?\s*+")
_GROUPED = re.compile(r"\s*[-+\N{MINUS SIGN}]?[1-9]\d{0,2}[.,]\d{3}\s*")  # or is it 1 point 234?


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


class NumberParser:
    """A file has one decimal mark, settled by the first cells that show it."""

    def __init__(self, stated: str | None, delimiter: str, options: ReadOptions) -> None:
        self.mark = stated and {"point": ".", "comma": ","}[stated]
        self._delimiter, self._options = delimiter, options

    def parse(self, columns: Sequence[Sequence[str]], axes: Sequence[Axis]) -> Array:
        """Points, with NaN for each cell that is no coordinate. A RowError counts within these."""
        self.mark = self.mark or self._find_mark(columns)
        points = np.empty((len(columns[0]), len(columns)))
        for values, cells, axis in zip(points.T, columns, axes, strict=True):
            values[:] = axis.convert(self._floats(cells))
            for row in np.flatnonzero(np.isnan(values)).tolist() if axis.on_sphere else ():
                values[row] = degrees_in(cells[row], in_hours=axis.in_hours, upwards=axis.upwards)
        return points

    def with_points(self, cells: list[str | None]) -> list[str | None]:
        """Cells that are meant as numbers, with a point for the file's mark."""
        texts = [cell or "" for cell in cells]
        if self.mark is None and (mark := self._find_mark([texts])):
            marked = [row for row, text in enumerate(texts) if mark in text]
            # Where semicolons part the fields, a point may well group thousands.
            if (mark, self._delimiter) == (".", ";") and all(
                _GROUPED.fullmatch(texts[x]) for x in marked
            ):
                option = self._options.spelled("decimal", "point")
                cause = (
                    f"the point in {texts[marked[0]]!r} could mark thousands; if not, pass {option}"
                )
                raise RowError(cause, marked[0], cause)
            self.mark = mark
        if self.mark != ",":
            return cells
        for row in (row for row, text in enumerate(texts) if "." in text):
            cause = f"it {self.complaint(texts[row])}"
            raise RowError(cause, row, cause)
        return [x and x.replace(",", ".") for x in cells]

    def _floats(self, cells: Sequence[str]) -> Array:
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
        if not cell.strip():
            return "is empty"
        if is_number(cell) and self.mark and set(cell) & (set(".,") - {self.mark}):
            return f"is {cell!r:.40}, but this file's decimal mark is {self.mark!r}"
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
