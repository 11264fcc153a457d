"""Finds a table's coordinates: where `axes` states them, or by the names of its columns."""

from collections.abc import Collection, Sequence

from kdstore.format.geometry import Geometry
from kdstore.ingest import names as naming
from kdstore.ingest.crs import is_geographic
from kdstore.ingest.source import TableSource


def first_columns(source: TableSource, kept: Collection[int], *, keeps_all: bool) -> list[int]:
    """Choose the coordinates of a build's first table, by the first rule that applies."""
    if states_columns(source):
        return stated_columns(source)
    if source.is_file:
        return _obvious_columns(source)
    if source.located:
        return list(source.located)
    if source.is_tree or (source.own_axes and keeps_all):
        return list(source.own_axes)
    if keeps_all:  # so being kept does not tell the other columns from the coordinates
        return _obvious_columns(source)
    coords = source.options.coords
    if coords in naming.SPHERE_AXES and (found := by_name(source, Geometry(2, coords, None), kept)):
        return found
    return not_kept(source, kept)


def not_kept(source: TableSource, kept: Collection[int]) -> list[int]:
    taken = {*kept, *source.taken_apart}
    return [column for column in source.by_position() if column not in taken]


def names_at(source: TableSource, columns: Sequence[int], in_degrees: bool) -> list[str]:
    """Return what some columns are called. Where a file has no names, those asked for stand in."""
    if source.names is None:
        axes = source.options.axes or ()
        return [] if are_numbers(axes) else list(axes)
    on_map = ("longitude", "latitude", "z") if in_degrees else ("x", "y", "z")
    located = dict(zip(source.located, ("ra", "dec") if source.on_sky else on_map, strict=False))
    return [located.get(i, source.names[i]) for i in columns]


def are_numbers(axes: Sequence[str]) -> bool:
    return any(map(str.isdecimal, axes))


def only_renames(source: TableSource) -> bool:
    """Whether `axes` only names coordinates that are known, as it does an array's."""
    axes, known = source.options.axes or (), source.located or source.own_axes
    is_renamed_tree = source.is_tree and set(axes).isdisjoint(source.names or ())
    return len(axes) == len(known) > 0 and (source.is_only_points or is_renamed_tree)


def states_columns(source: TableSource) -> bool:
    """Whether `axes` says which of the table's columns are the coordinates."""
    return bool(source.options.axes) and not (source.is_only_points or only_renames(source))


def stated_columns(source: TableSource) -> list[int]:
    """Return the columns that `axes` names or numbers. One of points or vectors gives several."""
    axes = source.options.axes or ()
    if source.names is None and not are_numbers(axes):
        return unnamed_columns(source, len(axes))
    columns = [i for name in axes for i in source.columns_called(name)]
    if len(set(columns)) < len(columns):
        raise ValueError(f"{source.options.spelled('axes')} names a column of {source.label} twice")
    return columns


def unnamed_columns(source: TableSource, m: int) -> list[int]:
    """Return the `m` coordinates of a file that has no header."""
    columns = list(range(m)) if source.width == m else source.unnamed_axes() or []
    if len(columns) != m:
        raise ValueError(
            f"{source.label} has {source.listing()}, but {m} coordinates are needed; "
            f"number them with {source.options.spelled('axes')}"
        )
    return columns


def by_name(source: TableSource, geometry: Geometry, kept: Collection[int]) -> list[int] | None:
    """Find a column for each of a geometry's axes by its name."""
    wanted = naming.axis_names(geometry) if source.is_file else geometry.axes
    # Geometries in degrees answer both to x and y, and to longitude and latitude.
    has_both = source.located and not geometry.spherical and is_geographic(source.crs)
    for group in _groups_to_search(source, geometry, kept):
        for in_degrees in (False, True) if has_both else (geometry.spherical,):
            names = names_at(source, group, in_degrees)
            if found := naming.matched_columns(wanted, geometry.coords, names):
                return [group[i] for i in found]
    return _x_and_y(source) if geometry.coords in naming.ON_EARTH else None


def _groups_to_search(
    source: TableSource, geometry: Geometry, kept: Collection[int]
) -> list[Sequence[int]]:
    """List the sets of columns that may hold all the coordinates, the likeliest first."""
    own = [i for i in range(source.width) if i not in source.located]
    # A coordinate may be kept too, but one that is not kept comes first.
    groups = [[i for i in own if i not in kept], own] if kept and not source.is_file else [own]
    # A table's own columns come before its geometries, unless the index was made from such.
    if geometry.crs:
        return [source.located, *groups]
    return [*groups, source.located, range(source.width) if source.is_file else ()]


def _obvious_columns(source: TableSource) -> list[int]:
    """Find the one set of columns whose names say that they are coordinates, or raise."""
    columns = source.unnamed_axes() if source.names is None else _suggested(source, source.names)
    if not columns:
        raise ValueError(
            f"{source.label} has {source.listing()}; "
            f"say which are the coordinates with {source.options.spelled('axes')}"
        )
    return columns


def _suggested(source: TableSource, names: Sequence[str]) -> list[int] | None:
    """Try plain names, then geometries, then names such as "stop_lat", and last X and Y."""
    coords = source.options.coords
    own = [name for i, name in enumerate(names) if i not in source.located]
    choices = naming.plain_choices(own, coords)
    if not choices and source.located:
        return list(source.located)
    choices = choices or naming.likely_choices(own, coords)
    if len(choices) == 1:
        columns = [source.column(name) for name in choices[0]]
    elif not choices and coords in naming.ON_EARTH:
        columns = sorted(_x_and_y(source) or (), key=lambda i: naming.role(names[i]))
    else:
        return None
    return None if any(naming.has_minutes_apart(names[i], own) for i in columns) else columns


def _x_and_y(source: TableSource) -> list[int] | None:
    """Find plain X and Y, in the table's own order: an index may have them either way round."""
    roles = {i: naming.role(x) for i, x in enumerate(source.names or ()) if i not in source.located}
    found = [column for column, role in roles.items() if role in ("x", "y")]
    return found if sorted(roles[i] for i in found) == ["x", "y"] else None
