"""Lines a table's columns up with the axes of an index, for a query, an append or a later chunk."""

from collections.abc import Collection, Sequence

from kdstore.format.geometry import Geometry
from kdstore.ingest import choosing
from kdstore.ingest import names as naming
from kdstore.ingest.crs import is_geographic, name_of
from kdstore.ingest.frames import Frame
from kdstore.ingest.source import TableSource


def columns_for(
    source: TableSource, geometry: Geometry, use: str, kept: Collection[int]
) -> list[int]:
    """Return the column for each axis: as `axes` states, or else by name, or else by position."""
    if source.is_tree and source.own and not source.options.axes:
        _require_same_space(source, source.own, geometry)
        if geometry.spherical:
            return list(source.own_axes[:: 1 if source.own.coords == geometry.coords else -1])
    if choosing.states_columns(source):
        columns = _as_stated(source, geometry)
    elif source.names is None:
        columns = choosing.unnamed_columns(source, geometry.m)
    else:
        named = choosing.by_name(source, geometry, kept) or _vector_elements(source, geometry)
        if source.is_file:
            columns = named or _in_file(source, geometry)
        else:
            columns = named or _by_position(source, geometry, use, kept)
        _refuse_stale_columns(source, columns, geometry)
    names = choosing.names_at(source, columns, geometry.spherical)
    _refuse_degrees_on_a_map(source, names, geometry)
    if source.names and tuple(names) != geometry.axes:
        naming.check_order(names, geometry.coords, "the index", source.options.spelled("axes"))
    return columns


def _as_stated(source: TableSource, geometry: Geometry) -> list[int]:
    """Return the columns that `axes` states. A file's, or a map's, are put in the index's order."""
    axes, m = source.options.axes or (), geometry.m
    is_empty_vector = source.rows == 0 and axes == (_vector_name(geometry),)
    if is_empty_vector and (elements := _vector_elements(source, geometry)):
        return elements
    columns = choosing.stated_columns(source)
    if len(columns) > len(axes) and source.is_on_map(columns):
        columns = columns[:m]  # without any heights
    if len(columns) != m:
        option = source.options.spelled("axes")
        raise ValueError(f"the index has {m} axes, but {option} names {len(columns)}")
    names, own = choosing.names_at(source, columns, geometry.spherical), naming.axis_names(geometry)
    if source.located and source.is_on_map(columns):
        return _in_axis_order(source, columns, geometry) or columns
    crs = _system(source, geometry)
    if source.is_file or source.is_on_map(columns):
        if order := naming.matched_columns(own, geometry.coords, names):
            return [columns[i] for i in order]
        # Some grids have X northwards, so "easting" for "y" may be either a slip or meant.
        is_in_order = not naming.crosses_map_axes(own, names, crs)
    else:
        is_in_order = naming.fit_by_position(geometry.axes, geometry.coords, names, crs)
    if not is_in_order:
        raise ValueError(
            f"{source.options.named('axes')} is {naming.listing(names)}, but must be "
            f"in the index's order: {naming.listing(own)}"
        )
    return columns


def _in_axis_order(
    source: TableSource, columns: Sequence[int], geometry: Geometry
) -> list[int] | None:
    """Put the coordinates of geometries in the index's order, if its axes' names tell that."""
    own, names = naming.axis_names(geometry), choosing.names_at(source, columns, geometry.spherical)
    order = naming.matched_columns(own, geometry.coords, names) or naming.map_order(
        own, names, _system(source, geometry)
    )
    return [columns[i] for i in order] if order else None


def _located_in_frame(source: TableSource, geometry: Geometry) -> list[int]:
    """Return its geometries' coordinates, in the index's order unless that misplaces their z."""
    columns = list(source.located)
    found = _in_axis_order(source, columns, geometry) if len(columns) == geometry.m else None
    if found and (found[2:] == columns[2:] or _z_has_an_axis(source, found, geometry)):
        return found
    return columns


def _z_has_an_axis(source: TableSource, columns: Sequence[int], geometry: Geometry) -> bool:
    """Return whether any z among the columns would go to a height that has no column of its own."""
    own = naming.axis_names(geometry)
    takers = (name for name, i in zip(own, columns, strict=True) if i in source.located[2:])
    return all(naming.is_height(x) and not naming.matches(x, source.names or ()) for x in takers)


def _vector_name(geometry: Geometry) -> str | None:
    """Return "v" if the axes are called "v.0", "v.1" and so on."""
    name = geometry.axes[0].removesuffix(".0") if geometry.axes else ""
    return name if geometry.axes == tuple(f"{name}.{i}" for i in range(geometry.m)) else None


def _vector_elements(source: TableSource, geometry: Geometry) -> list[int] | None:
    """Take apart the column of vectors that the axes are named after, if there is one."""
    if (name := _vector_name(geometry)) is None or name not in (source.names or ()):
        return None
    found = list(source.columns_called(name))
    if source.rows == 0 and len(found) == 1:  # no vector shows its length
        found *= geometry.m
    return found if len(found) == geometry.m else None


def _in_file(source: TableSource, geometry: Geometry) -> list[int]:
    """Take a file's geometries, or else each axis by its name. A file never goes by position."""
    own, option = naming.axis_names(geometry), source.options.spelled("axes")
    if geometry.crs and not any(naming.matches(name, source.names or ()) for name in own):
        found = _in_axis_order(source, source.located[: geometry.m], geometry)
        if found and _z_has_an_axis(source, found, geometry):
            return found
    advice = f", and {_axes_clause(geometry)}; name the coordinates with {option}"
    return [source.column(name, advice) for name in own]


def _by_position(
    source: TableSource, geometry: Geometry, use: str, kept: Collection[int]
) -> list[int]:
    """Take a frame's columns as they come, if they are as many and their names say nothing else."""
    if source.on_sky:
        return list(source.located)  # whether it suits the index is a matter of their systems
    others = source.own_axes if source.is_tree else choosing.not_kept(source, kept)
    columns = _located_in_frame(source, geometry) if source.located else list(others)
    is_as_many = len(columns) == geometry.m
    names = choosing.names_at(source, columns, geometry.spherical)
    if source.located:  # geometries have no names, so an index of them may call its axes anything
        needs_names = use == "append" and geometry.axes and not geometry.crs
    else:
        in_degrees = naming.hold_a_sphere(names)
        is_strict = geometry.spherical or (geometry.axes and (use == "append" or in_degrees))
        needs_names = is_strict and any(map(source.is_named, columns))
    # scipy's methods go by position on an index that has no names; its tables call them x and y.
    placed = geometry.axes if use == "query" else naming.axis_names(geometry)
    fits = is_as_many and not needs_names
    if fits and naming.fit_by_position(placed, geometry.coords, names, _system(source, geometry)):
        return columns
    _refuse_degrees_on_a_map(source, names, geometry)  # which new names would not put right
    has_axes = _axes_clause(geometry)
    if not (geometry.axes or geometry.spherical or is_as_many):
        has_axes = f"the index has vectors of length {geometry.m}"
    advice = f"; {source.options.spelled('axes')} names the coordinates" if use == "match" else ""
    listed = naming.listing(names or source.names or ())
    raise ValueError(f"{source.label} has the columns {listed}, but {has_axes}{advice}")


def _system(source: TableSource, geometry: Geometry) -> str | None:
    return source.crs or geometry.crs


def _axes_clause(geometry: Geometry) -> str:
    return f"the index has the axes {naming.listing(naming.axis_names(geometry))}"


def _refuse_degrees_on_a_map(source: TableSource, names: list[str], geometry: Geometry) -> None:
    if not geometry.crs or source.options.ignore_crs or naming.hold_a_sphere(geometry.axes or ()):
        return
    if naming.hold_a_sphere(names) and not (geometry.spherical or is_geographic(geometry.crs)):
        raise ValueError(f"{source.label} is in degrees, but the index in {name_of(geometry.crs)}")


def _refuse_stale_columns(source: TableSource, columns: list[int], geometry: Geometry) -> None:
    """Refuse columns such as x and y if a frame's geometries suit too, but lie elsewhere."""
    if not isinstance(source, Frame) or not source.located or source.is_on_map(columns):
        return
    if not source.crs or is_geographic(source.crs) != geometry.spherical or source.has_other_shapes:
        return
    located = choosing.names_at(source, source.located, geometry.spherical)
    order = naming.matched_columns(naming.axis_names(geometry), geometry.coords, located)
    if order and not source.has_same_points(columns, [source.located[i] for i in order]):
        names = [source.heading(column) for column in columns]
        raise ValueError(
            f"{source.label} has other points in {naming.listing(names)} than in its "
            f"{source.geometry_name}, as it may after to_crs: drop one or the other"
        )


def _require_same_space(source: TableSource, own: Geometry, geometry: Geometry) -> None:
    is_alike = own.coords == geometry.coords or {own.coords, geometry.coords} == naming.ON_EARTH
    if not (is_alike and naming.same_system(geometry.axes, geometry.coords, own.axes or ())):
        kinds = (f"{x.coords} ({naming.listing(naming.axis_names(x))})" for x in (own, geometry))
        raise ValueError(f"{source.label} is a tree of {', but the index is of '.join(kinds)}")
