"""What a table's columns are called, and their types."""

from collections.abc import Collection, Iterable, Mapping

from kdstore.format.column_types import ColumnType
from kdstore.format.geometry import Geometry
from kdstore.ingest.names import axis_names

Types = Mapping[str, ColumnType]

MATCH_NAMES = ("query", "index", "distance")


def of_rows(geometry: Geometry, columns: Types, *, in_match: bool, coordinates: bool) -> Types:
    """Those of a match first, if it is one; then the coordinates, and the stored columns."""
    types, reserved = {}, MATCH_NAMES if in_match else ()
    if in_match:
        whole, length = ColumnType("int64"), ColumnType("float64", geometry.distance_unit)
        types = dict(zip(MATCH_NAMES, (whole, whole, length), strict=True))
    axis = ColumnType("float64", geometry.coordinate_unit)
    for own in (dict.fromkeys(axis_names(geometry) if coordinates else (), axis), columns):
        types |= zip(free_names(own, types, "kept_", reserved), own.values(), strict=True)
    return types


def free_names(
    names: Collection[str], taken: Iterable[str], prefix: str, reserved: Collection[str]
) -> list[str]:
    """One that clashes gets the prefix, as often as it needs. The `reserved` do in any case."""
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
