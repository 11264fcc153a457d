"""Which of a file's columns are the coordinates, and in what geometry, units and system."""

from collections.abc import Sequence
from typing import Any

from kdstore.arguments.units import angle_name, converted, is_angle, unit_name
from kdstore.format.geometry import Geometry
from kdstore.ingest import crs as systems
from kdstore.ingest import names as naming
from kdstore.ingest.sexagesimal import counts_hours
from kdstore.readers.file_source import Table
from kdstore.readers.text.numbers import Axis

# The frames that an index's names can state, as files declare them.
_NAMED_FRAMES = {"GALACTIC": "galactic", "FK4 of equinox 1950": "B1950"}


def first_geometry(table: Table) -> tuple[Geometry, list[int]]:
    """What the first file settles for all, and its own columns."""
    options, stated = table.options, table.options.coords
    columns = _stated_columns(table) if options.axes else _obvious_columns(table)
    on_map = _is_on_map(table, columns)
    in_degrees = on_map and table.crs is not None and systems.is_geographic(table.crs)
    on_sphere = stated in naming.SPHERE_AXES or (in_degrees and stated is None)
    if on_map and on_sphere:
        columns = _without_heights(table, columns)
        if not options.axes and stated == "latlon":
            columns.reverse()
    names = _names_of(table, columns, on_sphere)
    coords = _implied_coords(table, names)
    if coords in naming.SPHERE_AXES and len(columns) != 2:
        raise ValueError(
            f"{options.spelled('coords', coords)} takes 2 coordinates, not {len(columns)}; "
            f"see {options.spelled('axes')}"
        )
    as_asked = options.axes and not are_numbers(options.axes) and not on_map
    labels = options.axes if as_asked else tuple(map(naming.folded, names))
    if not (labels and all(labels) and len(set(map(naming.folded, labels))) == len(columns)):
        labels = naming.usual_names(coords, len(columns))
    # Degrees that are taken as flat are no longer in their system.
    crs = table.crs if on_map and not (in_degrees and coords == "cartesian") else None
    unit = _flat_unit(table, columns, in_degrees) if coords == "cartesian" else None
    geometry = Geometry(len(columns), coords, None, labels, unit, crs)
    options.note(_description(table, columns, geometry))
    return geometry, columns


def columns_for(table: Table, geometry: Geometry) -> list[int]:
    """Those of a later file, or of a file of queries."""
    wanted = naming.axis_names(geometry)
    if table.options.axes:
        columns = _stated_columns(table, geometry.m)
    elif table.names is None:
        columns = _unnamed_columns(table, geometry.m)
    else:
        columns = _columns_named_as(table, geometry)
    # However they were picked, columns that bear the index's names go in the index's order.
    names = _names_of(table, columns, geometry.spherical)
    return [
        columns[i]
        for i in naming.matched_columns(wanted, geometry.coords, names) or range(len(columns))
    ]


def axes_of(table: Table, columns: Sequence[int], geometry: Geometry) -> list[Axis]:
    """How to bring the columns into the geometry; or an error, if they cannot be."""
    if _is_on_map(table, columns):
        _check_system(table, geometry)
    if geometry.spherical and not table.options.ignore_crs:
        _check_frame(table, columns, geometry)
    target, axes = geometry.coordinate_unit, []
    if target is None and not _is_on_map(table, columns):
        _refuse_unmatched_units(table, columns, geometry)
    for place, column in enumerate(columns):
        unit = _declared_unit(table, column, geometry.spherical) if target else None
        try:
            converted(1.0, unit, target, f"{table.path}: column {_label(table, column)}")
        except ValueError as error:
            raise ValueError(f"{error}; {_as_they_are(table)}") from None
        hours = counts_hours(geometry, place) if unit is None else angle_name(unit) == "hourangle"
        upwards = place == geometry.latitude_axis
        axes.append(Axis(column, unit, target, geometry.spherical, upwards, hours))
    return axes


def check_agreement(
    path: str, crs: str | None, other_name: str, other: str | None, ignore: str
) -> None:
    if not systems.agree(crs, other):
        raise ValueError(
            f"{path} is in {systems.name_of(str(crs))}, but {other_name} is in "
            f"{systems.name_of(str(other))}; reproject one, or pass {ignore} to mix their numbers"
        )


def _check_system(table: Table, geometry: Geometry) -> None:
    options = table.options
    ignore = options.spelled("ignore_crs", True)
    check_agreement(table.path, table.crs, "the index", geometry.crs, ignore)
    if geometry.spherical and table.crs and not systems.is_geographic(table.crs):
        raise ValueError(
            f"{table.path} is in {systems.name_of(table.crs)}, but great-circle distances "
            f"need degrees; reproject it, or pass {ignore} if that is what it holds"
        )


def _check_frame(table: Table, columns: Sequence[int], geometry: Geometry) -> None:
    around, on_sky = 1 - geometry.latitude_axis, geometry.coords == "radec"
    column, options = columns[around], table.options
    name = _label(table, column)
    ours = naming.stated_system(naming.axis_names(geometry)[around]) or "ICRS"
    frame = table.frames.get(column) if on_sky or naming.likely_role(name) == "ra" else None
    if naming.stated_system(name) in ("ICRS", ours):  # a header speaks for other columns too
        frame = None
    frame = table.saved_frames.get(column, frame)
    if frame and _NAMED_FRAMES.get(frame) != ours:
        sky = "" if on_sky else f" with {options.spelled('coords', 'radec')}"
        raise ValueError(
            f"{table.path}: column {name} is declared in {frame}, but would be taken as "
            f"{ours if on_sky else 'terrestrial'}; convert it, as a SkyCoord does, or pass "
            f"{options.spelled('ignore_crs', True)}{sky} to build and query in that frame"
        )


def are_numbers(axes: Sequence[str]) -> bool:
    return any(map(str.isdecimal, axes))


def _stated_columns(table: Table, m: int | None = None) -> list[int]:
    axes, option = table.options.axes, table.options.spelled("axes")
    if table.names is None and not are_numbers(axes):
        columns = _unnamed_columns(table, len(axes))
    else:
        columns = [i for name in axes for i in table.columns_called(name)]
    if len(set(columns)) < len(columns):
        raise ValueError(f"{option} names a column of {table.path} twice")
    if m is not None and len(columns) > len(axes):  # a column of points, perhaps with heights
        columns = columns[:m]
    if m not in (None, len(columns)):
        raise ValueError(f"the index has {m} axes, but {option} names {len(columns)}")
    return columns


def _unnamed_columns(table: Table, m: int) -> list[int]:
    columns = list(range(m)) if table.width == m else table.unnamed_axes() or []
    if len(columns) != m:
        raise ValueError(
            f"{table.path} has {table.listing()}, but {m} coordinates are needed; "
            f"number them with {table.options.spelled('axes')}"
        )
    return columns


def _columns_named_as(table: Table, geometry: Geometry) -> list[int]:
    wanted, whole = naming.axis_names(geometry), range(table.width)
    names = _names_of(table, whole, geometry.spherical)
    # A file's own columns come before its geometries, unless the index was made from such.
    own = [i for i in whole if i not in table.located]
    for group in (table.located, own) if geometry.crs else (own, table.located, whole):
        if found := naming.matched_columns(wanted, geometry.coords, [names[i] for i in group]):
            return [group[i] for i in found]
    advice = f"; name the coordinates with {table.options.spelled('axes')}"
    return [table.column(name, advice) for name in wanted]


def _obvious_columns(table: Table) -> list[int]:
    if table.names is None:
        columns = table.unnamed_axes() or []
    else:
        own = [name for i, name in enumerate(table.names) if i not in table.located]
        choices = naming.plain_choices(own, table.options.coords)
        if not choices and table.located:
            return list(table.located)
        choices = choices or naming.likely_choices(own, table.options.coords)
        columns = [table.column(name) for name in choices[0]] if len(choices) == 1 else []
        if any(naming.has_minutes_apart(table.names[i], own) for i in columns):
            columns = []
    if not columns:
        raise ValueError(
            f"{table.path} has {table.listing()}; "
            f"say which are the coordinates with {table.options.spelled('axes')}"
        )
    return columns


def _is_on_map(table: Table, columns: Sequence[int]) -> bool:
    return bool(table.located) and set(columns).issuperset(table.located[:2])


def _without_heights(table: Table, columns: list[int]) -> list[int]:
    options = table.options
    declares = f"{table.path} declares {systems.name_of(table.crs or '')}"
    flat = options.spelled("coords", "cartesian")
    if table.not_degrees:
        raise ValueError(
            f"{declares}, but holds {table.not_degrees}, which is not in degrees; "
            f"{flat} takes its numbers as flat"
        )
    if len(columns) > 2 and options.coords is None:
        raise ValueError(
            f"{declares}, so it has degrees beside heights in metres, which cannot be added; "
            f"{options.spelled('coords', 'lonlat')} leaves the heights out, "
            f"and {flat} takes its numbers as they are"
        )
    return [i for i in columns if i not in table.located[2:]]


def _names_of(table: Table, columns: Sequence[int], on_sphere: bool) -> list[str]:
    """Where the file has no names, those that were asked for stand in."""
    if table.names is None:
        axes = table.options.axes or ()
        return [] if are_numbers(axes) else list(axes)
    usual = ("longitude", "latitude", "z") if on_sphere else "xyz"
    located = dict(zip(table.located, usual, strict=False))
    return [located.get(i, table.names[i]) for i in columns]


def _label(table: Table, column: int) -> str:
    return table.names[column] if table.names else str(column + 1)


def _implied_coords(table: Table, names: Sequence[str]) -> str:
    options, stated = table.options, table.options.coords
    naming.check_order(names, stated, options.spelled("coords", stated), options.spelled("axes"))
    implied = stated or naming.named_coords(names)
    if implied is None and naming.hold_a_sphere(names):
        raise ValueError(
            "great-circle distances need just latitude,longitude or ra,dec as "
            f"{options.spelled('axes')}; to treat these as flat coordinates, "
            f"add {options.spelled('coords', 'cartesian')}"
        )
    return implied or "cartesian"


def _declared_unit(table: Table, column: int, on_sphere: bool) -> Any:
    unit = _written_unit(table, column, on_sphere)
    # Whatever frame radians are in, they must not pass for degrees.
    holds = not table.options.ignore_crs or (on_sphere and (angle_name(unit) or is_angle(unit)))
    return unit if holds else None


def _written_unit(table: Table, column: int, on_sphere: bool) -> Any:
    if column in table.units:
        return table.units[column]
    if column in table.located:
        units = systems.axis_units(table.crs) if table.crs else []
        place = table.located.index(column)
        return units[place] if place < len(units) else None
    name = table.names[column] if table.names else ""
    unit = naming.angle_unit_in(name) if on_sphere else naming.length_unit_in(name)
    return None if unit == "?" else unit


def _flat_units(table: Table, columns: Sequence[int]) -> tuple[list[Any], bool]:
    """Those declared, and whether all can be brought to the first."""
    units = [unit for i in columns if (unit := _declared_unit(table, i, False)) is not None]
    try:
        for unit in units:
            converted(1.0, unit, unit_name(units[0]), "it")
    except ValueError:
        return units, False
    return units, True


def _flat_unit(table: Table, columns: Sequence[int], in_degrees: bool) -> str | None:
    units, alike = _flat_units(table, columns)
    if in_degrees or not units or (table.options.coords and not alike):
        return None
    if not alike:
        raise ValueError(
            f"{table.path} has coordinates in {' and '.join(dict.fromkeys(map(str, units)))}, "
            f"which cannot be added; {table.options.spelled('coords', 'cartesian')} "
            "takes its numbers as they are"
        )
    return unit_name(units[0])


def _refuse_unmatched_units(table: Table, columns: Sequence[int], geometry: Geometry) -> None:
    """An index with no unit takes those that its axes' names show, or a mixture as it was given."""
    units, alike = _flat_units(table, columns)
    shown = [unit for name in geometry.axes or () if (unit := naming.length_unit_in(name))]
    if units and alike and list(map(unit_name, units)) != shown:
        raise ValueError(
            f"{table.path} is in {unit_name(units[0])}, but the index has no unit; "
            f"{_as_they_are(table)}"
        )


def _as_they_are(table: Table) -> str:
    return f"{table.options.spelled('ignore_crs', True)} takes its numbers as they are"


def _description(table: Table, columns: Sequence[int], geometry: Geometry) -> str:
    used = naming.listing([_label(table, i) for i in columns])
    distances = {
        "cartesian": f"flat, in {geometry.unit}" if geometry.unit else "flat",
        "radec": "degrees of arc",
    }.get(geometry.coords, "great-circle metres")
    system = f", in {systems.name_of(geometry.crs)}" if geometry.crs else ""
    return (
        f"using {'' if table.names else 'columns '}{used} as coordinates{system}; "
        f"distances are {distances} ({geometry.coords})"
    )
