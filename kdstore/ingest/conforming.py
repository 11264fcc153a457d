"""What a table's coordinates mean: their geometry, units and system, and an index's."""

from collections.abc import Sequence
from typing import Any

from kdstore.arguments.units import angle_name, converted, is_angle, unit_name
from kdstore.format.geometry import Geometry
from kdstore.ingest import crs as systems
from kdstore.ingest import names as naming
from kdstore.ingest.choosing import are_numbers, names_at, only_renames
from kdstore.ingest.options import ReadOptions
from kdstore.ingest.sexagesimal import counts_hours
from kdstore.ingest.source import Axis, TableSource
from kdstore.support.unit_names import length_unit_in

# The frames that an index's names can state, as files declare them.
_NAMED_FRAMES = {"GALACTIC": "galactic", "FK4 of equinox 1950": "B1950"}


def first_geometry(
    source: TableSource, columns: list[int], stated_crs: str | None
) -> tuple[Geometry, list[int]]:
    """Return the geometry that a build's first table settles, and its columns in that order."""
    options, on_map = source.options, source.is_on_map(columns)
    own, stated = source.own if on_map else None, options.coords
    if own and source.is_tree and stated in (None, own.coords) and columns == list(source.own_axes):
        return in_stated_system(own._replace(axes=options.axes or own.axes), stated_crs), columns
    in_degrees = on_map and source.crs is not None and systems.is_geographic(source.crs)
    if on_map and source.located and (stated in naming.SPHERE_AXES or (in_degrees and not stated)):
        columns = _without_heights(source, columns)
        if (
            stated == "latlon"
            and columns == list(source.located[:2])
            and len(options.axes or ()) != 2
        ):
            columns.reverse()
    # A file's degrees that are taken as flat are plain numbers, and no longer in their system.
    is_stripped = source.is_file and in_degrees and stated == "cartesian"
    names = names_at(
        source, columns, stated in naming.SPHERE_AXES or (in_degrees and not is_stripped)
    )
    coords = stated_coords(
        options,
        names,
        stated_crs,
        own,
        may_imply=source.is_file or (on_map and bool(source.located)),
    )
    if coords in naming.SPHERE_AXES and len(columns) != 2:
        raise ValueError(
            f"{options.spelled('coords', coords)} takes 2 coordinates, not {len(columns)}; "
            f"see {options.spelled('axes')}"
        )
    unit = None if coords != "cartesian" or is_stripped else _flat_unit(source, columns)
    crs = source.crs if on_map and not is_stripped else None
    geometry = Geometry(
        len(columns), coords, None, _labels(source, columns, names, coords), unit, crs
    )
    geometry = in_stated_system(geometry, stated_crs)
    if options.notes:
        options.note(_description(source, columns, geometry))
    return geometry, columns


def stated_coords(
    options: ReadOptions,
    names: Sequence[str],
    crs: str | None = None,
    own: Geometry | None = None,
    *,
    may_imply: bool = False,
) -> str:
    """Return the `coords` that were given, or those that the names imply.

    Only a file's names and geometries `may_imply` a sphere. A frame's have always been flat, so
    either guess would change some program's distances.
    """
    stated = options.coords
    naming.check_order(names, stated, options.spelled("coords", stated), options.spelled("axes"))
    if stated:
        return stated
    named, is_geographic = naming.named_coords(names), crs and systems.is_geographic(crs)
    if named and (may_imply or is_geographic):
        return named
    if not (naming.hold_a_sphere(names) or is_geographic or (own and own.spherical)):
        return "cartesian"
    flat = f"to treat these as flat coordinates, add {options.spelled('coords', 'cartesian')}"
    if len(names or "xy") != 2:
        raise ValueError(
            "great-circle distances need just latitude,longitude or ra,dec as "
            f"{options.spelled('axes')}; {flat}"
        )
    sphere = [named or own.coords] if own or named else ["latlon", "lonlat"]  # type: ignore[union-attr]
    raise ValueError(
        f"data has {naming.listing(names) or 'coordinates'} in degrees: for distances on the "
        f"sphere, pass {' or '.join(options.spelled('coords', x) for x in sphere)}; {flat}"
    )


def in_stated_system(geometry: Geometry, crs: str | None) -> Geometry:
    """Give a geometry the system that a build states, which must suit it."""
    if crs is None:
        return geometry
    name, units = systems.name_of(crs), set(map(unit_name, systems.axis_units(crs)[: geometry.m]))
    if not systems.agree(geometry.crs, crs):
        raise ValueError(
            f"crs is {name}, but data is in {systems.name_of(str(geometry.crs))}; crs only "
            "states a system, so convert the points with to_crs"
        )
    if geometry.spherical and (geometry.coords == "radec" or units != {"deg"}):
        raise ValueError(f"coords={geometry.coords!r} does not take points in {name}")
    if len(units) > 1:
        raise ValueError(f"crs is {name}, whose axes are in different units, which cannot be added")
    return geometry._replace(crs=crs, unit=None if geometry.spherical else units.pop())


def with_system_of(source: TableSource, columns: Sequence[int], geometry: Geometry) -> Geometry:
    """Let a later table be the first to name the system, with which the rest must then agree."""
    is_declared = source.crs and source.is_on_map(columns) and not source.is_file
    return geometry._replace(crs=source.crs) if is_declared else geometry


def axes_of(source: TableSource, columns: Sequence[int], geometry: Geometry) -> list[Axis]:
    """Say how to bring some columns into a geometry, or raise if they cannot be."""
    if on_map := source.is_on_map(columns):
        _check_system(source, geometry)
    if geometry.spherical and source.is_file and not source.options.ignore_crs:
        _check_frame(source, columns, geometry)
    on_sphere, common, axes = geometry.spherical, geometry.coordinate_unit, []
    for place, column in enumerate(columns):
        # An index of unlike units has each axis in the one that its name shows.
        target = common or (length_unit_in(geometry.axes[place]) if geometry.axes else None)
        unit = _declared_unit(source, column, on_sphere)
        if unit is not None:
            what = f"{source.label}: column {source.heading(column)}"
            if target is None and not (on_map and source.located) and _is_measured(source, columns):
                raise ValueError(
                    f"{what} is in {unit_name(unit)}, but the index has no unit; "
                    + _as_they_are(source)
                )
            unit = None if target is None else unit
            try:
                converted(1.0, unit, target, what)
            except ValueError as error:
                raise ValueError(f"{error}; {_as_they_are(source)}") from None
        hours = on_sphere and (
            counts_hours(geometry, place) if unit is None else angle_name(unit) == "hourangle"
        )
        axes.append(Axis(column, unit, target, on_sphere, place == geometry.latitude_axis, hours))
    return axes


def check_agreement(source: TableSource, other_name: str, other: str | None) -> None:
    if not systems.agree(source.crs, other):
        raise ValueError(
            f"{source.label} is in {systems.name_of(str(source.crs))}, but {other_name} is in "
            f"{systems.name_of(str(other))}; {_reproject(source, 'to mix their numbers')}"
        )


def check_comparable(first: Geometry, second: Geometry) -> None:
    """Raise unless the points of one tree mean the same in another."""
    boxes = [x.boxsize or (0,) * x.m for x in (first, second)]
    units = [x.coordinate_unit for x in (first, second)]
    for what, ours, theirs, differ in (
        ("dimensions", first.m, second.m, first.m != second.m),
        ("coords", first.coords, second.coords, first.coords != second.coords),
        ("boxsize", first.boxsize, second.boxsize, boxes[0] != boxes[1]),
        ("units", units[0], units[1], len(set(units) - {None}) > 1),
    ):
        if differ:
            raise ValueError(f"the trees have different {what}: {ours!r} and {theirs!r}")
    if not naming.fit_by_position(first.axes, "cartesian", second.axes or ()):
        raise ValueError(
            f"the trees have different axes, or orders of axes: {first.axes} and {second.axes}"
        )
    if not systems.agree(first.crs, second.crs):
        names = " and ".join(systems.name_of(str(x.crs)) for x in (first, second))
        raise ValueError(f"the trees have different coordinate systems: {names}")


def _labels(
    source: TableSource, columns: Sequence[int], names: list[str], coords: str
) -> tuple[str, ...] | None:
    """Name the axes as they were asked for, or else as the table has them."""
    asked, labels = source.options.axes or (), tuple(names)
    is_by_number = source.is_file and (are_numbers(asked) or source.is_on_map(columns))
    if only_renames(source) or (len(asked) == len(columns) and not is_by_number):
        labels = asked
    elif not all(map(source.is_named, columns)):
        labels = ()
    if (
        labels
        and all(labels)
        and len(set(map(naming.folded if source.is_file else str, labels))) == len(columns)
    ):
        return labels
    return naming.usual_names(coords, len(columns)) if source.is_file else None


def _reproject(source: TableSource, reason: str) -> str:
    ignore = source.options.spelled("ignore_crs", True)
    return (
        f"reproject it, or pass {ignore} {reason}" if source.is_file else "convert it with to_crs"
    )


def _as_they_are(source: TableSource) -> str:
    if source.is_file:
        return f"{source.options.spelled('ignore_crs', True)} takes its numbers as they are"
    return "plain numbers, under names that show no unit, are taken as they are"


def _check_system(source: TableSource, geometry: Geometry) -> None:
    if source.on_sky and geometry.coords != "radec":
        raise ValueError(f"{source.label} is a position on the sky, which needs coords='radec'")
    if source.on_sky and not naming.same_system(geometry.axes, "radec", ("ra", "dec")):
        axes = naming.listing(geometry.axes or ())
        raise ValueError(
            f"{source.label} would be converted to ICRS, but the index has the axes {axes}"
        )
    check_agreement(source, "the index", geometry.crs)
    if geometry.spherical and source.crs and not systems.is_geographic(source.crs):
        raise ValueError(
            f"{source.label} is in {systems.name_of(source.crs)}, but great-circle distances "
            f"need degrees; {_reproject(source, 'if that is what it holds')}"
        )


def _check_frame(source: TableSource, columns: Sequence[int], geometry: Geometry) -> None:
    around, on_sky = 1 - geometry.latitude_axis, geometry.coords == "radec"
    column, options = columns[around], source.options
    name = source.heading(column)
    ours = naming.stated_system(naming.axis_names(geometry)[around]) or "ICRS"
    frame = source.frames.get(column) if on_sky or naming.likely_role(name) == "ra" else None
    if naming.stated_system(name) in ("ICRS", ours):  # a header speaks for other columns too
        frame = None
    frame = source.saved_frames.get(column, frame)
    if frame and _NAMED_FRAMES.get(frame) != ours:
        sky = "" if on_sky else f" with {options.spelled('coords', 'radec')}"
        raise ValueError(
            f"{source.label}: column {name} is declared in {frame}, but would be taken as "
            f"{ours if on_sky else 'terrestrial'}; convert it, as a SkyCoord does, or pass "
            f"{options.spelled('ignore_crs', True)}{sky} to build and query in that frame"
        )


def _without_heights(source: TableSource, columns: list[int]) -> list[int]:
    options = source.options
    declares = f"{source.label} declares {systems.name_of(source.crs or '')}"
    flat = f"{options.spelled('coords', 'cartesian')} takes its numbers as"
    if source.not_degrees:
        raise ValueError(
            f"{declares}, but holds {source.not_degrees}, which is not in degrees; {flat} flat"
        )
    if len(columns) > 2 and options.coords is None:
        raise ValueError(
            f"{declares}, so it has degrees beside heights in metres, which cannot be added; "
            f"{options.spelled('coords', 'lonlat')} leaves the heights out, and "
            + (f"{flat} they are" if source.is_file else "to_crs projects the points")
        )
    return [i for i in columns if i not in source.located[2:]]


def _declared_unit(source: TableSource, column: int, on_sphere: bool) -> Any:
    unit = _written_unit(source, column, on_sphere)
    # Whatever frame radians are in, they must not pass for degrees.
    holds = not source.options.ignore_crs or (on_sphere and (angle_name(unit) or is_angle(unit)))
    return unit if holds else None


def _written_unit(source: TableSource, column: int, on_sphere: bool) -> Any:
    if (unit := source.unit(column)) is not None:
        return unit
    if column in source.located:
        units = systems.axis_units(source.crs) if source.crs else []
        place = source.located.index(column)
        return units[place] if place < len(units) else None
    name = source.names[column] if source.names else ""
    unit = naming.angle_unit_in(name) if on_sphere else length_unit_in(name)
    return None if unit == "?" else unit


def _flat_units(source: TableSource, columns: Sequence[int]) -> tuple[list[Any], bool]:
    """Return the units that are declared, and whether all can be brought to the first."""
    units = [unit for i in columns if (unit := _declared_unit(source, i, False)) is not None]
    try:
        for unit in units:
            converted(1.0, unit, unit_name(units[0]), "it")
    except ValueError:
        return units, False
    return units, True


def _is_measured(source: TableSource, columns: Sequence[int]) -> bool:
    """Whether its units count against an index with none, which takes a file's mixture as it is."""
    return not source.is_file or _flat_units(source, columns)[1]


def _flat_unit(source: TableSource, columns: Sequence[int]) -> str | None:
    units, alike = _flat_units(source, columns)
    is_only_written = source.is_file or all(source.unit(i) is None for i in columns)
    if not units or (source.options.coords and is_only_written and not alike):
        return None
    if not alike:
        flat = source.options.spelled("coords", "cartesian")
        raise ValueError(
            f"{source.label} has coordinates in {' and '.join(dict.fromkeys(map(str, units)))}, "
            f"which cannot be added; {f'{flat} takes its' if is_only_written else 'give plain'} "
            f"numbers{' as they are' * is_only_written}"
        )
    return unit_name(units[0])


def _description(source: TableSource, columns: Sequence[int], geometry: Geometry) -> str:
    used = naming.listing(list(map(source.heading, columns)))
    distances = {
        "cartesian": f"flat, in {geometry.unit}" if geometry.unit else "flat",
        "radec": "degrees of arc",
    }.get(geometry.coords, "great-circle metres")
    system = f", in {systems.name_of(geometry.crs)}" if geometry.crs else ""
    return (
        f"using {'' if source.names else 'columns '}{used} as coordinates{system}; "
        f"distances are {distances} ({geometry.coords})"
    )
