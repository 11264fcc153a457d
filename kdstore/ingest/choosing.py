"""Which of a table's columns are the coordinates, and in which order."""

from collections.abc import Collection, Sequence
from itertools import product

from kdstore.format.geometry import Geometry
from kdstore.ingest import crs as systems
from kdstore.ingest import names as naming
from kdstore.ingest.frames import Frame
from kdstore.ingest.source import TableSource

_ON_EARTH = ("latlon", "lonlat")


def first_columns(source: TableSource, kept: Collection[int], *, by_name: bool) -> list[int]:
    """Choose them for a build. Unless found `by_name`, a frame's are all that are not `kept`."""
    coords = source.options.coords
    if _states_columns(source):
        return _stated(source)
    if source.is_tree or (source.own_axes and by_name) or (source.located and not source.is_file):
        return list(source.located or source.own_axes)
    if source.is_file or by_name:
        return _obvious(source)
    on_sphere = Geometry(2, coords, None) if coords in naming.SPHERE_AXES else None
    return (on_sphere and _named(source, on_sphere, kept)) or _others(source, kept)


def columns_for(
    source: TableSource, geometry: Geometry, use: str, kept: Collection[int]
) -> list[int]:
    """Choose them for a geometry that is settled, in its order."""
    if source.is_tree and source.own and not source.options.axes:
        _require_same_space(source, source.own, geometry)
        if geometry.spherical:
            return list(source.own_axes[:: 1 if source.own.coords == geometry.coords else -1])
    if _states_columns(source):
        own = geometry.axes or ()
        is_empty_vector = source.rows == 0 and source.options.axes == (_vector_name(own),)
        vector = _vector(source, own) if is_empty_vector else None
        columns = vector or _in_order(source, _stated(source, geometry.m), geometry)
    elif source.names is None:
        columns = _unnamed(source, geometry.m)
    else:
        columns = _named(source, geometry, kept) or _by_position(source, geometry, use, kept)
        _refuse_stale_columns(source, columns, geometry)
    names = names_at(source, columns, geometry.spherical)
    if source.names and tuple(names) != geometry.axes:
        naming.check_order(names, geometry.coords, "the index", source.options.spelled("axes"))
    return columns


def names_at(source: TableSource, columns: Sequence[int], in_degrees: bool) -> list[str]:
    """Return what some columns are called. Where a file has no names, those asked for stand in."""
    if source.names is None:
        axes = source.options.axes or ()
        return [] if are_numbers(axes) else list(axes)
    usual = (
        ("ra", "dec") if source.on_sky else ("longitude", "latitude", "z") if in_degrees else "xyz"
    )
    located = dict(zip(source.located, usual, strict=False))
    return [located.get(i, source.names[i]) for i in columns]


def are_numbers(axes: Sequence[str]) -> bool:
    return any(map(str.isdecimal, axes))


def only_renames(source: TableSource) -> bool:
    """Whether `axes` only names coordinates that are known, as it does an array's."""
    axes, known = source.options.axes or (), source.located or source.own_axes
    is_renamed_tree = source.is_tree and set(axes).isdisjoint(source.names or ())
    return len(axes) == len(known) > 0 and (source.is_only_points or is_renamed_tree)


def _states_columns(source: TableSource) -> bool:
    return bool(source.options.axes) and not (source.is_only_points or only_renames(source))


def _others(source: TableSource, kept: Collection[int]) -> list[int]:
    return [column for column in source.by_position() if column not in kept]


def _stated(source: TableSource, m: int | None = None) -> list[int]:
    axes, option = source.options.axes or (), source.options.spelled("axes")
    if source.names is None and not are_numbers(axes):
        columns = _unnamed(source, len(axes))
    else:
        columns = [i for name in axes for i in source.columns_called(name)]
    if len(set(columns)) < len(columns):
        raise ValueError(f"{option} names a column of {source.label} twice")
    if m is not None and len(columns) > len(axes) and source.is_on_map(columns):
        columns = columns[:m]  # without any heights
    if m not in (None, len(columns)):
        raise ValueError(f"the index has {m} axes, but {option} names {len(columns)}")
    return columns


def _in_order(source: TableSource, columns: list[int], geometry: Geometry) -> list[int]:
    """Put columns that bear the index's names in its order, unless a program gave another."""
    names, own = names_at(source, columns, geometry.spherical), naming.axis_names(geometry)
    if source.is_file or source.is_on_map(columns):
        order = naming.matched_columns(own, geometry.coords, names)
        return [columns[i] for i in order] if order else columns
    if not naming.fit_by_position(geometry.axes, geometry.coords, names):
        raise ValueError(
            f"axes is {naming.listing(names)}, but must be in the index's order: "
            + naming.listing(own)
        )
    return columns


def _unnamed(source: TableSource, m: int) -> list[int]:
    columns = list(range(m)) if source.width == m else source.unnamed_axes() or []
    if len(columns) != m:
        raise ValueError(
            f"{source.label} has {source.listing()}, but {m} coordinates are needed; "
            f"number them with {source.options.spelled('axes')}"
        )
    return columns


def _obvious(source: TableSource) -> list[int]:
    """Find the one set of columns whose names say that they are coordinates."""
    coords = source.options.coords
    if source.names is None:
        columns = source.unnamed_axes() or []
    else:
        own = [name for i, name in enumerate(source.names) if i not in source.located]
        choices = naming.plain_choices(own, coords)
        if not choices and source.located:
            return list(source.located)
        choices = choices or naming.likely_choices(own, coords)
        columns = [source.column(name) for name in choices[0]] if len(choices) == 1 else []
        if not choices and coords in _ON_EARTH:
            columns = sorted(_x_and_y(source), key=lambda i: naming.role(source.heading(i)))
        if any(naming.has_minutes_apart(source.names[i], own) for i in columns):
            columns = []
    if not columns:
        raise ValueError(
            f"{source.label} has {source.listing()}; "
            f"say which are the coordinates with {source.options.spelled('axes')}"
        )
    return columns


def _x_and_y(source: TableSource) -> list[int]:
    """Find plain X and Y, in the table's own order: an index may have them either way round."""
    roles = {i: naming.role(x) for i, x in enumerate(source.names or ()) if i not in source.located}
    found = [column for column, role in roles.items() if role in ("x", "y")]
    return found if sorted(roles[i] for i in found) == ["x", "y"] else []


def _named(source: TableSource, geometry: Geometry, kept: Collection[int]) -> list[int] | None:
    """Find a column for each axis by its name."""
    wanted = naming.axis_names(geometry) if source.is_file else geometry.axes
    own = [i for i in range(source.width) if i not in source.located]
    # A coordinate may be kept too, but one that is not kept comes first.
    groups = [[i for i in own if i not in kept], own] if kept and not source.is_file else [own]
    # A table's own columns come before its geometries, unless the index was made from such.
    groups.insert(0 if geometry.crs else len(groups), list(source.located))
    if source.is_file and not geometry.crs:
        groups.append(list(range(source.width)))
    # Geometries in degrees answer both to x and y, and to longitude and latitude.
    is_geographic = bool(source.located and source.crs and systems.is_geographic(source.crs))
    for group, in_degrees in product(
        groups, {geometry.spherical, geometry.spherical or is_geographic}
    ):
        names = names_at(source, group, in_degrees)
        if found := naming.matched_columns(wanted, geometry.coords, names):
            return [group[i] for i in found]
    if geometry.coords in _ON_EARTH and (plain := _x_and_y(source)):
        return plain
    return _vector(source, wanted or ())


def _refuse_stale_columns(source: TableSource, columns: list[int], geometry: Geometry) -> None:
    """Refuse columns such as x and y if a frame's geometries suit too, but lie elsewhere."""
    if not isinstance(source, Frame) or not source.located or source.is_on_map(columns):
        return
    in_degrees = bool(source.crs and systems.is_geographic(source.crs))
    if not source.crs or in_degrees != geometry.spherical or source.has_other_shapes:
        return
    located = names_at(source, source.located, in_degrees)
    order = naming.matched_columns(naming.axis_names(geometry), geometry.coords, located)
    if order and not source.has_same_points(columns, [source.located[i] for i in order]):
        names = [source.heading(column) for column in columns]
        raise ValueError(
            f"{source.label} has other points in {naming.listing(names)} than in its "
            f"{source.geometry_name}, as it may after to_crs: drop one or the other"
        )


def _vector(source: TableSource, axes: Sequence[str]) -> list[int] | None:
    """Find the column of vectors whose elements are called as the axes are: "v.0", "v.1"."""
    if (name := _vector_name(axes)) not in (source.names or ()):
        return None
    found = list(source.columns_called(str(name)))
    if source.rows == 0 and len(found) == 1:  # no vector shows its length
        found *= len(axes)
    return found if len(found) == len(axes) else None


def _vector_name(axes: Sequence[str]) -> str | None:
    name = axes[0].removesuffix(".0") if axes else ""
    return name if axes and list(axes) == [f"{name}.{i}" for i in range(len(axes))] else None


def _by_position(
    source: TableSource, geometry: Geometry, use: str, kept: Collection[int]
) -> list[int]:
    """Take a frame's columns as they come, if they are as many and their names say nothing else."""
    own, axes = naming.axis_names(geometry), source.options.spelled("axes")
    has_axes = f"the index has the axes {naming.listing(own)}"
    if source.is_file:
        advice = f", and {has_axes}; name the coordinates with {axes}"
        return [source.column(name, advice) for name in own]
    columns = list(source.located or (source.own_axes if source.is_tree else _others(source, kept)))
    names = names_at(source, columns, geometry.spherical)
    in_degrees = naming.hold_a_sphere(names)
    if in_degrees and geometry.crs and not systems.is_geographic(geometry.crs):
        raise ValueError(
            f"{source.label} is in degrees, but the index in {systems.name_of(geometry.crs)}"
        )
    if source.on_sky:
        return columns  # whether it suits the index is a matter of their systems
    if source.located:  # geometries have no names, so an index of them may call its axes anything
        needs_names = use == "append" and geometry.axes and not geometry.crs
        if naming.is_north_first(own):
            columns[:2], names[:2] = columns[1::-1], names[1::-1]
    else:
        is_strict = geometry.spherical or (geometry.axes and (use == "append" or in_degrees))
        needs_names = is_strict and any(map(source.is_named, columns))
    # scipy's methods go by position on an index that has no names; its tables call them x and y.
    placed = geometry.axes if use == "query" else own
    if (
        len(columns) == geometry.m
        and not needs_names
        and naming.fit_by_position(placed, geometry.coords, names)
    ):
        return columns
    if not (geometry.axes or geometry.spherical or len(columns) == geometry.m):
        has_axes = f"the index has vectors of length {geometry.m}"
    advice = f"; {axes} names the coordinates" if use == "match" else ""
    raise ValueError(
        f"{source.label} has the columns {naming.listing(names)}, but {has_axes}{advice}"
    )


def _require_same_space(source: TableSource, own: Geometry, geometry: Geometry) -> None:
    is_alike = own.coords == geometry.coords or {own.coords, geometry.coords} == set(_ON_EARTH)
    if not (is_alike and naming.same_system(geometry.axes, geometry.coords, own.axes or ())):
        kinds = (f"{x.coords} ({naming.listing(naming.axis_names(x))})" for x in (own, geometry))
        raise ValueError(f"{source.label} is a tree of {', but the index is of '.join(kinds)}")
