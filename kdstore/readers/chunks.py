"""A reader's chunks of rows, and the checks on their coordinates."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kdstore.arguments.coordinates import limits_of
from kdstore.format.geometry import Geometry
from kdstore.ingest.names import axis_names, role
from kdstore.ingest.options import ReadOptions
from kdstore.support.arrays import Array, Flags
from kdstore.support.errors import RowError


class Chunk(NamedTuple):
    """Consecutive rows as a reader gives them, before they are checked and typed."""

    points: Array  # NaN where a row has no valid coordinate
    kept: list[Any]  # a text file's cells as lists, and any other's columns in their own types
    # Where a row is in its file, and what is wrong with it if the reader knows.
    describe: Callable[[int], tuple[str, str | None]]
    withheld: Flags | None = None


class RowChecks:
    """Checks the coordinates of all the files' rows, and counts those that are skipped."""

    def __init__(self, options: ReadOptions) -> None:
        self._options, self._first_skipped = options, ""
        self.rows = self._invalid = self._withheld = 0

    @property
    def points(self) -> int:
        return self.rows - self._invalid - self._withheld

    def check(self, path: str, chunk: Chunk, geometry: Geometry) -> None:
        """Raise for the first invalid row; or if such rows are skipped, make them NaN."""
        points, first_row, options = chunk.points, self.rows, self._options
        self.rows += len(points)
        limits, withheld = limits_of(geometry), chunk.withheld
        if withheld is not None and withheld.any():
            points[withheld] = np.nan
            self._withheld += int(withheld.sum())
        elif float(np.abs(points).max(initial=0)) <= limits.min():  # much quicker than by axis
            return
        invalid = ~(np.abs(points) <= limits)
        if withheld is not None:
            invalid[withheld] = False
        if not invalid.any():
            return
        rows = np.flatnonzero(invalid.any(axis=1))
        row = int(rows[0])
        place, cause = chunk.describe(row)
        cause = cause or _cause(points[row], int(invalid[row].argmax()), geometry)
        if not options.skip_invalid:
            advice = f"{options.spelled('skip_invalid', True)} skips such rows"
            raise RowError(f"{path}, {place}: {cause} ({advice})", first_row + row, cause)
        if not self._invalid:
            self._first_skipped = f"{path}, {place}: {cause}"
            options.note(f"first skipped: {self._first_skipped}")
        self._invalid += len(rows)
        points[rows] = np.nan

    def note_if_degrees(self, points: Array, geometry: Geometry) -> None:
        """Suggest a sphere for a new index whose X and Y could be longitudes and latitudes."""
        is_guessed = self._options.coords is None and not (geometry.unit or geometry.crs)
        if is_guessed and list(map(role, geometry.axes or ())) == ["x", "y"]:
            reach = np.fmax.reduce(np.abs(points), axis=0, initial=0)
            if (reach <= (180, 90)).all() and reach.max() > 1 and (points % 1 > 0).any():
                option = self._options.spelled("coords", "lonlat")
                self._options.note(f"these look like degrees; if they are, pass {option}")

    def sum_up(self) -> None:
        """Note how many rows were skipped, or raise if all were."""
        include, note = self._options.spelled("withheld", True), self._options.note
        if self.rows and not self.points:
            reason = self._first_skipped or f"they are withheld; see {include}"
            raise ValueError(f"all {self.rows:,} row(s) would be skipped: {reason}")
        if self._invalid:
            note(f"skipped {self._invalid:,} invalid row(s); the others keep their numbers")
        if self._withheld:
            note(f"skipped {self._withheld:,} withheld point(s); {include} keeps them")


def _cause(point: Array, axis: int, geometry: Geometry) -> str:
    name = axis_names(geometry)[axis]
    if not np.isfinite(point[axis]):
        return f"{name} is {point[axis]}, which is missing or not finite"
    hint = "; are the axes swapped?" if geometry.spherical else ""
    return f"{name} is {point[axis]}, which is out of range{hint}"
