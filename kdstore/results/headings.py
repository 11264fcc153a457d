"""What a table's columns are called, and their types."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from kdstore.format.column_types import ColumnType
from kdstore.format.geometry import Geometry
from kdstore.ingest.names import axis_headings

MATCH_NAMES = ("query", "index", "distance")


class Headings(NamedTuple):
    """Those of a match first, if it is one; then any coordinates, and the stored columns."""

    types: dict[str, ColumnType]
    geometry: Geometry | None  # whose axes are the coordinates' headings
    numbers: tuple[int, ...]  # of the stored columns that it has
    width: int  # about how many values make a line

    @classmethod
    def of(
        cls,
        geometry: Geometry,
        stored: Mapping[str, ColumnType],
        chosen: Iterable[str] | None,
        *,
        in_match: bool,
        coordinates: bool,
    ) -> "Headings":
        types, reserved = {}, MATCH_NAMES if in_match else ()
        if in_match:
            whole, length = ColumnType("int64"), ColumnType("float64", geometry.distance_unit)
            types = dict(zip(MATCH_NAMES, (whole, whole, length), strict=True))
        axes = tuple(
            free_names(axis_headings(geometry) if coordinates else (), types, "kept_", reserved)
        )
        types |= dict.fromkeys(axes, ColumnType("float64", geometry.coordinate_unit))
        headings = dict(
            zip(stored, enumerate(free_names(stored, types, "kept_", reserved)), strict=True)
        )
        names = list(stored if chosen is None else chosen)
        types |= {headings[name][1]: stored[name] for name in names}
        width = sum(-(-(own.length or 1) // 4) for own in types.values())
        return cls(
            types,
            geometry._replace(axes=axes) if axes else None,
            tuple(headings[x][0] for x in names),
            width,
        )


def free_names(
    names: Collection[str], taken: Iterable[str], prefix: str, reserved: Collection[str]
) -> list[str]:
    """Put a prefix before each name that clashes or is `reserved`, as often as it needs."""
    used, free = set(taken), []
    for name in names:
        heading = name
        while (
            heading in used
            or heading.casefold() in reserved
            or (heading != name and heading in names)
        ):
            heading = prefix + heading
        used.add(heading)
        free.append(heading)
    return free
