"""Points in one column, as Well-Known Text: `POINT (2 48)`."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

_KIND = (
    r"(?:MULTI)?(?:POINT|LINESTRING|POLYGON|CURVE|SURFACE)|GEOMETRYCOLLECTION|LINEARRING"
    r"|CIRCULARSTRING|COMPOUNDCURVE|CURVEPOLYGON|POLYHEDRALSURFACE|TRIANGLE|TIN"
)
# These are compiled on first use, as few files have shapes.
_SHAPE = (
    rf"(?ais)(?:SRID=(\d{{1,9}});\s*+)?({_KIND})\s*+(Z?M?)\s*+(EMPTY|\("
    r"(?=.*?[\d.]\s++[-+.\d])"  # two numbers, which a heading such as "Surface (m2)" lacks
    rf"(?:[-+.,()\s\d]++|{_KIND}|EMPTY|NAN|[EZM])*+(?<=\)))"
)
_ONE_POINT = r"\(\s*+(\()?([^(),]++)(?(1)\)\s*+)\)"


class Shape(NamedTuple):
    kind: str
    srid: int  # 0 if it names no coordinate system
    coordinates: Sequence[str]  # x, y and perhaps z, if it is one point
    fault: str | None  # why it is not one point


def shape_in(cell: str) -> Shape | None:
    """Read a cell as a shape, or return None if it is not written as one."""
    cell = cell.strip()
    if not (match := cell.endswith((")", "Y", "y")) and re.fullmatch(_SHAPE, cell)):
        return None
    srid, kind, extras = int(match[1] or 0), match[2].upper(), match[3].upper()
    point = re.fullmatch(_ONE_POINT, match[4]) if kind in ("POINT", "MULTIPOINT") else None
    numbers = point[2].split() if point else []
    if len(numbers) in ((2 + len(extras),) if extras else (2, 3, 4)):
        return Shape(kind, srid, numbers[: 2 if extras == "M" else 3], None)
    depths = list(accumulate(1 if x == "(" else -1 for x in re.findall(r"[()]", match[4])))
    if 0 in depths[:-1]:  # several shapes, as in a line that is split at the wrong delimiter
        return None
    if kind != "POINT":
        return Shape(kind, srid, (), not_a_point(kind))
    return Shape(kind, srid, (), f"is {cell!r:.40}, which has no position")


def not_a_point(kind: str) -> str:
    return f"is a {kind}, not a single point"


def other_srid(srid: int, first: int) -> str:
    return f"has SRID {srid}, but the first point has {first}"


def point_in(cell: str, srid: int | None) -> tuple[Sequence[str], str | None]:
    """Return a cell's coordinates; or none, and its fault. It must state any `srid` given."""
    if (shape := shape_in(cell)) is None:
        return (), f"is {cell!r:.40}, which is not a point" if cell.strip() else "is empty"
    if srid is not None and shape.srid != srid and not shape.fault:
        return (), other_srid(shape.srid, srid)
    return shape.coordinates, shape.fault


class PointColumn(NamedTuple):
    """A column of shapes, whose first points settle the number of axes and the system."""

    column: int
    axes: int
    srid: int

    @classmethod
    def among(cls, rows: Sequence[Sequence[str]], column: int) -> "PointColumn | None":
        """Describe a column by a file's first rows, unless it holds mostly other things."""
        cells = [
            row[column] for row in rows if column < len(row) and len(row[column]) > len("None")
        ]
        shapes = list(filter(None, map(shape_in, cells)))
        if not shapes or 2 * len(shapes) < len(cells):
            return None
        return cls(column, max(2, *(len(x.coordinates) for x in shapes)), shapes[0].srid)

    def read(self, cell: str) -> tuple[Sequence[str], str | None]:
        """Return a cell's coordinates; or empty ones, and what is wrong with it."""
        coordinates, fault = point_in(cell, self.srid)
        if len(coordinates) > self.axes:
            coordinates, fault = (), "has a height, but the first points have none"
        return [*coordinates, "", "", ""][: self.axes], fault
