"""The geometry that a build's first table settles."""

from collections.abc import Sequence

from kdstore.format.geometry import Geometry
from kdstore.ingest import crs as systems
from kdstore.ingest import names as naming
from kdstore.ingest.agreement import in_stated_system
from kdstore.ingest.choosing import are_numbers, names_at, only_renames
from kdstore.ingest.column_units import common_unit, require_one_unit
from kdstore.ingest.options import ReadOptions
from kdstore.ingest.source import TableSource


def first_geometry(
    source: TableSource, columns: list[int], stated_crs: str | None
) -> tuple[Geometry, list[int]]:
    """Return the geometry that a build's first table settles, and its columns in that order."""
    options, on_map = source.options, source.is_on_map(columns)
    own, stated = source.own if on_map else None, options.coords
    if own and source.is_tree and stated in (None, own.coords) and columns == list(source.own_axes):
        if not (own.spherical or own.crs):
            stated_coords(options, (), stated_crs)  # degrees are flat only if the caller says so
        renamed = own._replace(axes=options.axes or own.axes)
        return in_stated_system(renamed, stated_crs, options), columns
    declared, is_located = source.crs if on_map else None, on_map and bool(source.located)
    system = declared or (stated_crs if is_located else None)
    in_degrees = systems.is_geographic(system)
    on_sphere = stated in naming.SPHERE_AXES or (in_degrees and not stated)
    if is_located and on_sphere:
        columns = _without_heights(source, columns, system)
        is_x_first = columns == list(source.located[:2]) and len(options.axes or ()) != 2
        if stated == "latlon" and is_x_first:
            columns.reverse()
    # A file's degrees that are taken as flat are plain numbers, and no longer in their system.
    is_stripped = source.is_file and in_degrees and stated == "cartesian"
    names = names_at(source, columns, on_sphere or (in_degrees and not is_stripped))
    may_imply = source.is_file or is_located
    coords = stated_coords(options, names, declared or stated_crs, own, may_imply=may_imply)
    if coords in naming.SPHERE_AXES and len(columns) != 2:
        raise ValueError(
            f"{options.spelled('coords', coords)} takes 2 coordinates, not {len(columns)}; "
            f"see {options.spelled('axes')}"
        )
    unit = None if coords != "cartesian" or is_stripped else common_unit(source, columns)
    axes = _axis_names(source, columns, names, coords)
    if is_located and not on_sphere and axes and naming.crosses_map_axes(axes, names, system):
        raise ValueError(
            f"axes only renames the geometries' {naming.listing(names)}, so it cannot be "
            f"{naming.listing(axes)}; give the names in that order"
        )
    geometry = Geometry(len(columns), coords, None, axes, unit, None if is_stripped else declared)
    geometry = in_stated_system(geometry, stated_crs, options)
    require_one_unit(source, columns, geometry)
    if source.located and not is_located and not options.axes:
        options.note(f"{source.label}: passing over its points in {source.geometry_name}")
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
    """Return the `coords` that were given, or those that the names and the system imply.

    With no system, only a file's names and geometries `may_imply` a sphere. A frame's were flat in
    earlier releases, so either guess would change some program's distances.
    """
    stated = options.coords
    naming.check_order(names, stated, options.spelled("coords", stated), options.spelled("axes"))
    if stated:
        return stated
    named, is_geographic = naming.named_coords(names), systems.is_geographic(crs)
    if is_geographic and not named:  # on a map, x is the longitude
        named = {"x,y": "lonlat", "y,x": "latlon"}.get(",".join(map(naming.role, names)))
    if named and (may_imply or is_geographic):
        return named
    own_coords = own.coords if own and own.spherical else None
    if not (naming.hold_a_sphere(names) or is_geographic or own_coords):
        return "cartesian"
    flat = f"to treat these as flat coordinates, add {options.spelled('coords', 'cartesian')}"
    if names and len(names) != 2 and not own_coords:
        raise ValueError(
            "great-circle distances need just latitude,longitude or ra,dec as "
            f"{options.spelled('axes')}; {flat}"
        )
    guesses = ["radec"] if "ra" in map(naming.likely_role, names) else ["latlon", "lonlat"]
    choices = [known] if (known := named or own_coords) else guesses
    why = f", if {systems.name_of(crs)} is the right system" if crs and is_geographic else ""
    raise ValueError(
        f"data has {naming.listing(names) or 'coordinates'} in degrees{why}: for distances on the "
        f"sphere, pass {' or '.join(options.spelled('coords', x) for x in choices)}; {flat}"
    )


def _axis_names(
    source: TableSource, columns: Sequence[int], names: list[str], coords: str
) -> tuple[str, ...] | None:
    """Name the axes as they were asked for, or else as the table has them."""
    asked, labels = source.options.axes or (), tuple(names)
    is_by_number = source.is_file and (are_numbers(asked) or source.is_on_map(columns))
    if only_renames(source) or (len(asked) == len(columns) and not is_by_number):
        labels = asked
    elif not all(map(source.is_named, columns)):
        labels = ()
    distinct = set(map(naming.folded if source.is_file else str, labels))
    if labels and all(labels) and len(distinct) == len(columns):
        return labels
    return naming.usual_names(coords, len(columns)) if source.is_file else None


def _without_heights(source: TableSource, columns: list[int], crs: str | None) -> list[int]:
    """Return the two columns that go on a sphere. Heights are dropped only if `coords` says so."""
    options = source.options
    verb = "declares" if source.crs else "is in"
    declares = f"{source.label} {verb} {systems.name_of(crs or '')}"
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


def _description(source: TableSource, columns: Sequence[int], geometry: Geometry) -> str:
    """Word the note that says which columns a build uses, and what its distances will be."""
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
