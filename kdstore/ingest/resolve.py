"""The one place that decides how a table is read: its coordinates and units, and what is kept."""

from kdstore.format.geometry import Geometry
from kdstore.ingest import agreement, aligning, choosing, conforming
from kdstore.ingest import names as naming
from kdstore.ingest.arrays import ArraySource
from kdstore.ingest.column_units import conversions
from kdstore.ingest.kept import Request
from kdstore.ingest.options import Target
from kdstore.ingest.source import Plan, TableSource


def resolve(source: TableSource, target: Target) -> Plan:
    """Plan how to read a table for a target, or raise an error that says why it cannot be."""
    if isinstance(source, ArraySource):
        return _array_plan(source, target)
    request = Request(source, target)
    if (geometry := target.geometry) is None:
        request.require_found()  # a misspelt column would be taken for a coordinate
        columns = choosing.first_columns(source, request.taken, keeps_all=request.has_all)
        geometry, columns = conforming.first_geometry(source, columns, target.crs)
    else:
        columns = aligning.columns_for(source, geometry, target.use, request.taken)
    if source.is_on_map(columns):
        agreement.check_system(source, geometry)
    if source.is_file and geometry.spherical and not source.options.ignore_crs:
        agreement.check_sky_frame(source, columns, geometry)
    axes = conversions(source, columns, geometry)
    if target.geometry is None:  # it is only a hint, so later tables need not agree
        geometry = geometry._replace(scaling=source.scaling(axes))
    elif target.is_storing:
        geometry = agreement.with_system_of(source, columns, geometry)
    kept = request.columns(axes)
    if target.use == "append" and (source.is_records or source.shape == ()):
        used = {*columns, *request.taken, *source.located, *source.taken_apart}
        _refuse_unknown_fields(source, target, used)
    return Plan(target, geometry, axes, kept)


def _array_plan(source: ArraySource, target: Target) -> Plan:
    options, geometry = source.options, target.geometry
    if options.keep and (target.use != "build" or options.keep != ("all",)):
        raise TypeError("columns must map names to values, unless data is a frame")
    if options.axes and target.use == "match":
        raise TypeError("axes names the coordinates among a frame's columns, but data has no names")
    if geometry is None:
        coords = conforming.stated_coords(options, options.axes or (), target.crs)
        unit = None if coords in naming.SPHERE_AXES else source.unit(0)
        geometry = Geometry(source.width, coords, None, options.axes, unit)
        geometry = agreement.in_stated_system(geometry, target.crs, options)
    return Plan(target, geometry, (), {})


def _refuse_unknown_fields(records: TableSource, target: Target, used: set[int]) -> None:
    """Refuse a field that would be lost. A frame may be wider than the index, but no record."""
    others = (x for place, x in enumerate(records.names or ()) if place not in used)
    if unknown := [name for name in others if name not in (target.supplied or ())]:
        raise ValueError(
            f"what is appended has the field(s) {naming.listing(unknown)}, which would be lost: "
            f"the index has the columns [{naming.listing(list(target.stored))}]. Leave them out of "
            "the records"
        )
