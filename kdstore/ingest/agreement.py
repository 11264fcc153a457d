"""Checks that a table, an index and a stated `crs` are in one coordinate system."""

import math
from collections.abc import Sequence

from kdstore.arguments.ground import other_body_radius
from kdstore.arguments.units import converted
from kdstore.format.geometry import Geometry
from kdstore.ingest import crs as systems
from kdstore.ingest import names as naming
from kdstore.ingest.column_units import index_unit
from kdstore.ingest.options import ReadOptions
from kdstore.ingest.source import TableSource
from kdstore.support.unit_names import length_unit_in, place_unit_in

# The frames that an index's names can state, as files declare them.
_NAMED_FRAMES = {"GALACTIC": "galactic", "FK4 of equinox 1950": "B1950"}


def in_stated_system(geometry: Geometry, crs: str | None, options: ReadOptions) -> Geometry:
    """Give a geometry the system that a build states, and that system's unit."""
    if crs is None:
        return geometry
    option = options.named("crs")
    if geometry.crs and not systems.agree(geometry.crs, crs):
        stated, declared = systems.distinct_names(crs, geometry.crs)
        way = "" if options.on_command_line else "set_crs or read's "
        raise ValueError(
            f"{option} is {stated}, but the points are in {declared}; {option} does not convert "
            f"points, so reproject them, or drop a wrong system with {way}"
            + options.spelled("ignore_crs", True)
        )
    said, units = f"{option} is {systems.name_of(crs)}", systems.axis_units(crs)
    least = 3 if systems.parsed(crs).is_geocentric else 2
    if len(units) < 2 or not least <= geometry.m <= 3:
        raise ValueError(
            f"{said}, which has {len(units)} axes, but there are {geometry.m} coordinates"
        )
    _check_body("data", crs, geometry, options)
    if geometry.crs:  # the data has declared its units too
        return geometry._replace(crs=systems.combined(crs, geometry.crs))
    if not geometry.spherical:
        return _in_unit_of(geometry, crs, said)._replace(crs=crs)
    axes = naming.listing(naming.axis_names(geometry))
    if units[0] != "deg":
        raise ValueError(f"a sphere of {axes} takes degrees, but {said}, which is in {units[0]}")
    if geometry.coords == "radec" and not other_body_radius(crs):
        raise ValueError(f"a sphere of {axes} is for the sky, but {said}, on the Earth")
    return geometry._replace(crs=crs)


def _in_unit_of(geometry: Geometry, crs: str, said: str) -> Geometry:
    """Give a flat geometry a system's unit. Points that have their own are converted to it."""
    units, axes = systems.axis_units(crs)[: geometry.m], geometry.axes or ()
    if systems.is_geographic(crs) and geometry.m > 2:
        raise ValueError(f"{said}, whose degrees cannot be added to heights; leave them out")
    if geometry.unit:
        scale = float(converted(1.0, geometry.unit, units[0], f"{said}, but data"))
        periods = geometry.boxsize and tuple(size * scale for size in geometry.boxsize)
        return geometry._replace(unit=units[0], boxsize=periods)
    if len(set(units)) > 1:
        raise ValueError(
            f"{said}, whose heights are in {units[-1]} and the rest in {units[0]}; give "
            "each coordinate its unit, or give the points as a GeoSeries in that system"
        )
    for place, axis in enumerate(axes):
        shown = place_unit_in(axis) if place < 2 else None  # a height may differ on purpose
        if (length_unit_in(axis) or shown) not in (None, units[0]):
            advice = f'; to have them converted, call the columns "x ({shown})" and "y ({shown})"'
            raise ValueError(
                f"{said}, which is in {units[0]}, but an axis is {axis!r}{advice if shown else ''}"
            )
    return geometry._replace(unit=units[0])


def with_system_of(source: TableSource, columns: Sequence[int], geometry: Geometry) -> Geometry:
    """Add what a later table is the first to say of the system, so that the rest must agree."""
    if source.crs and source.is_on_map(columns):
        return geometry._replace(crs=systems.combined(geometry.crs, source.crs))
    return geometry


def check_agreement(source: TableSource, other_name: str, other: str | None) -> None:
    """Raise if a table declares a system that cannot be mixed with another."""
    if source.crs and other and not systems.agree(source.crs, other):
        ours, theirs = systems.distinct_names(source.crs, other)
        raise ValueError(
            f"{source.label} is in {ours}, but {other_name} is in {theirs}; "
            + _remedy(source, "to mix their numbers")
        )


def check_comparable(first: Geometry, second: Geometry) -> None:
    """Raise unless the points of one tree mean the same in another."""
    boxes = [x.boxsize or (0,) * x.m for x in (first, second)]
    units = [index_unit(x) for x in (first, second)]
    for what, ours, theirs, differ in (
        ("dimensions", first.m, second.m, first.m != second.m),
        ("coords", first.coords, second.coords, first.coords != second.coords),
        ("boxsize", first.boxsize, second.boxsize, boxes[0] != boxes[1]),
        ("units", units[0], units[1], len(set(units) - {None}) > 1),
    ):
        if differ:
            raise ValueError(f"the trees have different {what}: {ours!r} and {theirs!r}")
    crs = None if first.spherical else first.crs or second.crs  # a sphere's order is its coords
    if not naming.fit_by_position(first.axes, "cartesian", second.axes or (), crs):
        raise ValueError(
            f"the trees have different axes, or orders of axes: {first.axes} and {second.axes}"
        )
    if first.crs and second.crs and not systems.agree(first.crs, second.crs):
        names = " and ".join(systems.distinct_names(first.crs, second.crs))
        raise ValueError(f"the trees have different coordinate systems: {names}")


def check_system(source: TableSource, geometry: Geometry) -> None:
    """Raise unless a table's geometries, or its positions on the sky, suit an index."""
    if source.on_sky and geometry.coords != "radec":
        raise ValueError(f"{source.label} is a position on the sky, which needs coords='radec'")
    if source.on_sky and geometry.crs:
        name = systems.name_of(geometry.crs)
        raise ValueError(f"{source.label} is a position on the sky, but the index is in {name}")
    if source.on_sky and not naming.same_system(geometry.axes, "radec", ("ra", "dec")):
        axes = naming.listing(geometry.axes or ())
        raise ValueError(
            f"{source.label} would be converted to ICRS, but the index has the axes {axes}"
        )
    check_agreement(source, "the index", geometry.crs)
    if geometry.spherical and source.crs:
        if not systems.is_geographic(source.crs):
            raise ValueError(
                f"{source.label} is in {systems.name_of(source.crs)}, but great-circle distances "
                f"need degrees; {_remedy(source, 'if that is what it holds')}"
            )
        _check_body(source.label, source.crs, geometry, source.options)


def check_sky_frame(source: TableSource, columns: Sequence[int], geometry: Geometry) -> None:
    """Raise if a file declares another frame on the sky than the one that an index is in."""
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


def _check_body(label: str, crs: str, geometry: Geometry, options: ReadOptions) -> None:
    """Raise if degrees on another body would be measured in the Earth's metres."""
    if geometry.coords in naming.ON_EARTH and (radius := other_body_radius(crs)):
        raise ValueError(
            f"{label} is in {systems.name_of(crs)}, but great-circle metres are the Earth's; "
            f"project the points, or build with {options.spelled('coords', 'radec')}, longitude "
            f"first, for degrees of arc, each of which is {math.radians(radius):,.0f} m there"
        )


def _remedy(source: TableSource, reason: str) -> str:
    if source.is_file:
        return f"reproject it, or pass {source.options.spelled('ignore_crs', True)} {reason}"
    return "convert it with to_crs"
