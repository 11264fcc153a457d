"""The one place that decides how a table is read: its coordinates and units, and what is kept."""

from collections.abc import Sequence

from kdstore.format.geometry import Geometry
from kdstore.ingest import choosing, conforming
from kdstore.ingest import names as naming
from kdstore.ingest.arrays import ArraySource
from kdstore.ingest.options import Target
from kdstore.ingest.source import Axis, Kept, Plan, TableSource

TRACES = ("source", "source_row")


def resolve(source: TableSource, target: Target) -> Plan:
    """Plan how to read a table for a target, or raise an error that says why it cannot be."""
    if isinstance(source, ArraySource):
        return _array_plan(source, target)
    keep = _names_to_keep(source, target)
    has_all = "all" in keep and not _is_own("all", source, target)
    asked = [x for x in keep if not (has_all and _is_rule(x, source, target))]
    taken = {place for name in asked for place in naming.matches(name, source.names or ())}
    if (geometry := target.geometry) is None:
        for name in asked:  # a misspelt one would be taken for a coordinate
            _kept(name, source, target)
        columns = choosing.first_columns(source, taken, by_name=has_all)
        geometry, columns = conforming.first_geometry(source, columns, target.crs)
    else:
        columns = choosing.columns_for(source, geometry, target.use, taken)
    axes = conforming.axes_of(source, columns, geometry)
    if target.is_storing and target.geometry:
        geometry = conforming.with_system_of(source, columns, geometry)
    kept: dict[str, Kept] = {}
    for name, own in (_kept(x, source, target) for x in asked):
        kept[name] = own if own.asked else kept.get(name, own)
    if has_all or (target.use == "match" and not source.is_file):
        kept = _with_all(keep, kept, source, target, axes)
    if target.use == "append" and (source.is_records or source.shape == ()):
        _refuse_unknown_fields(
            source, target, {*columns, *taken, *source.located, *source.taken_apart}
        )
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
        geometry = conforming.in_stated_system(geometry, target.crs)
    return Plan(target, geometry, (), {})


def _names_to_keep(source: TableSource, target: Target) -> Sequence[str]:
    """Return what was asked for; or by default all that a tree has, or that an index stores."""
    if source.options.keep or (source.is_file and target.supplied is not None):
        return source.options.keep
    if source.is_tree and target.use == "build" and target.supplied is None:
        return ["all"] if source.width > len(source.own_axes) else []
    return [
        name
        for name, own in target.stored.items()
        if name not in (target.supplied or ())
        and (source.is_file or not own.traces or name in (source.names or ()))
    ]


def _is_own(name: str, source: TableSource, target: Target) -> bool:
    """Whether it is a column's name, which always comes before any other meaning."""
    return name in target.stored or bool(naming.matches(name, source.names or ()))


def _is_rule(name: str, source: TableSource, target: Target) -> bool:
    return name == "all" or (name.startswith("-") and not _is_own(name, source, target))


def _kept(name: str, source: TableSource, target: Target) -> tuple[str, Kept]:
    asked = None
    if source.is_file and ":" in name and not _is_own(name, source, target):
        name, _, asked = (x.strip() for x in name.rpartition(":"))
    if name in target.stored:
        traces = target.stored[name].traces
    else:
        traces = name in TRACES and not _is_own(name, source, target)
    return name, Kept(None if traces and source.is_file else source.column(name), asked)


def _with_all(
    keep: Sequence[str],
    named: dict[str, Kept],
    source: TableSource,
    target: Target,
    axes: Sequence[Axis],
) -> dict[str, Kept]:
    """Put all the other columns where "all" stands among the `named`, but those given as -NAME."""
    rules = [x for x in keep if _is_rule(x, source, target)]
    left_out = {source.column(rule[1:]) for rule in rules if rule != "all"}
    if target.is_storing:  # an index has its coordinates anyway, but a match's lines lack a query's
        left_out |= {*source.taken_apart, *(axis.column for axis in axes)}
        left_out |= set(source.located if source.is_on_map(left_out) else ())  # heights too
    plain = {axis.column: number for number, axis in enumerate(axes) if not axis.converts}
    asked = {kept.column: kept for kept in named.values()}
    covered = {
        name: asked.get(column) or Kept(column, None, plain.get(column))
        for name, column in source.all_columns().items()
        if column not in left_out
    }
    columns = {kept.column for kept in covered.values()}
    before = len([x for x in keep[: keep.index("all")] if x not in rules]) if rules else 0
    headings = {kept.column: name for name, kept in covered.items()}
    own = [(headings[x.column] if x.column in columns else name, x) for name, x in named.items()]
    return dict([*own[:before], *covered.items(), *own[before:]])


def _refuse_unknown_fields(records: TableSource, target: Target, used: set[int]) -> None:
    """A frame may be wider than the index, but a record's every field was meant to be kept."""
    others = (x for place, x in enumerate(records.names or ()) if place not in used)
    if unknown := [name for name in others if name not in (target.supplied or ())]:
        raise ValueError(
            f"what is appended has the field(s) {naming.listing(unknown)}, which would be lost: "
            f"the index has the columns [{naming.listing(list(target.stored))}]. Leave them out of "
            "the records"
        )
