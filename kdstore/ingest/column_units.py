"""The units that a table declares for its coordinates, and how they meet an index's."""

from collections.abc import Sequence
from typing import Any

from kdstore.arguments.units import angle_name, converted, is_angle, unit_name
from kdstore.format.geometry import Geometry
from kdstore.ingest import crs as systems
from kdstore.ingest import names as naming
from kdstore.ingest.sexagesimal import counts_hours
from kdstore.ingest.source import Axis, TableSource
from kdstore.support.unit_names import length_unit_in, place_unit_in, size_of


def common_unit(source: TableSource, columns: Sequence[int]) -> str | None:
    """Return the unit of a flat index that is built from these columns: the first declared."""
    units = _flat_units(source, columns)
    if _are_alike(units):
        return unit_name(units[0]) if units else None
    # A quantity's unit is never dropped, but one in a header or a name can be overruled.
    is_only_written = source.is_file or all(source.unit(i) is None for i in columns)
    if is_only_written and source.options.coords:
        return None
    flat = source.options.spelled("coords", "cartesian")
    remedy = f"{flat} takes its numbers as they are" if is_only_written else "give plain numbers"
    raise ValueError(
        f"{source.label} has coordinates in {' and '.join(dict.fromkeys(map(str, units)))}, "
        f"which cannot be added; {remedy}"
    )


def require_one_unit(source: TableSource, columns: Sequence[int], geometry: Geometry) -> None:
    """Refuse a name such as "depth (km)" beside metres, unless `coords` says that it is meant."""
    shown = [x for i in columns if source.unit(i) is None and (x := _place_unit(source, i))]
    units = dict.fromkeys(filter(None, (geometry.unit, *shown)))
    if len(units) > 1 and not source.options.coords:
        raise ValueError(
            f"{source.label} has coordinates in {' and '.join(units)}: call them x, y and z, as in "
            f'"z ({shown[-1]})", to have them converted, or pass '
            f"{source.options.spelled('coords', 'cartesian')} to take the numbers as they are"
        )


def index_unit(geometry: Geometry) -> str | None:
    """Return an index's unit by its usual name. Earlier releases stored its system's own word."""
    unit = unit_name(geometry.coordinate_unit)
    if unit and geometry.crs and not size_of(unit):
        return systems.axis_units(geometry.crs)[0]
    return unit


def conversions(source: TableSource, columns: Sequence[int], geometry: Geometry) -> list[Axis]:
    """Return how to bring each column to a geometry's unit, or raise if one cannot be."""
    is_located = bool(source.located) and source.is_on_map(columns)
    common = index_unit(geometry) if is_located else geometry.coordinate_unit
    on_sphere, axes = geometry.spherical, []
    for place, column in enumerate(columns):
        # An index of unlike units has each axis in the one that its name shows.
        target = common or (length_unit_in(geometry.axes[place]) if geometry.axes else None)
        unit = _declared_unit(source, column, on_sphere)
        if unit is None and not on_sphere and (shown := _place_unit(source, column)):
            # Such an axis is stored as it came, and so in the unit that its own name shows.
            target = (geometry.axes and place_unit_in(geometry.axes[place])) or target
            unit = target and shown
        if unit is not None and target is None:
            # A map's unit, or a file's mixture of units, is taken as it is by an index with none.
            if not is_located and (not source.is_file or _are_alike(_flat_units(source, columns))):
                raise ValueError(
                    f"{_described(source, column)} is in {unit_name(unit)}, but the index has no "
                    f"unit; {_remedy(source)}"
                )
            unit = None
        elif unit is not None:
            try:
                converted(1.0, unit, target, _described(source, column))
            except ValueError as error:
                raise ValueError(f"{error}; {_remedy(source)}") from None
        hours = on_sphere and (
            counts_hours(geometry, place) if unit is None else angle_name(unit) == "hourangle"
        )
        axes.append(Axis(column, unit, target, on_sphere, place == geometry.latitude_axis, hours))
    return axes


def _place_unit(source: TableSource, column: int) -> str | None:
    return None if source.options.ignore_crs else place_unit_in(source.heading(column))


def _described(source: TableSource, column: int) -> str:
    return f"{source.label}: column {source.heading(column)}"


def _remedy(source: TableSource) -> str:
    if source.is_file:
        return f"{source.options.spelled('ignore_crs', True)} takes its numbers as they are"
    return "plain numbers, under names that show no unit, are taken as they are"


def _declared_unit(source: TableSource, column: int, on_sphere: bool) -> Any:
    """Return a column's unit, unless the caller has asked for it to be ignored."""
    unit = _written_unit(source, column, on_sphere)
    # Whatever frame radians are in, they must not pass for degrees.
    holds = not source.options.ignore_crs or (on_sphere and (angle_name(unit) or is_angle(unit)))
    return unit if holds else None


def _written_unit(source: TableSource, column: int, on_sphere: bool) -> Any:
    """Return the unit that a column carries, or else that its system or its name gives it."""
    if (unit := source.unit(column)) is not None:
        return unit
    if column in source.located:
        units = systems.axis_units(source.crs) if source.crs else ()
        place = source.located.index(column)
        return units[place] if place < len(units) else None
    name = source.names[column] if source.names else ""
    unit = naming.angle_unit_in(name) if on_sphere else length_unit_in(name)
    return None if unit == "?" else unit


def _flat_units(source: TableSource, columns: Sequence[int]) -> list[Any]:
    return [unit for i in columns if (unit := _declared_unit(source, i, False)) is not None]


def _are_alike(units: Sequence[Any]) -> bool:
    """Return whether all these units can be converted to the first."""
    try:
        for unit in units:
            converted(1.0, unit, unit_name(units[0]), "it")
    except ValueError:
        return False
    return True
