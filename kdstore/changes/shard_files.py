"""The files that a ShardWriter's workers write, and the folder that they add up to."""

import os
from collections.abc import Sequence
from typing import Any

from kdstore.building.column_writer import ColumnWriter
from kdstore.building.new_points import NewPoints
from kdstore.building.options import Options
from kdstore.building.tree_blueprint import TreeBuild
from kdstore.building.workspace import Workspace
from kdstore.columns.cast import unify
from kdstore.format.column_types import UNTYPED, ColumnType, within_header
from kdstore.format.geometry import Geometry
from kdstore.format.history import History
from kdstore.format.kinds import MEMBER_FEATURES
from kdstore.format.manifest import MEMBER_NAME, Summary, check_size
from kdstore.format.sources import Sources
from kdstore.index.contents import Contents, common_style
from kdstore.index.members import Member, MemberFile
from kdstore.index.verify import repeated_row
from kdstore.ingest.agreement import check_comparable
from kdstore.ingest.crs import combined
from kdstore.storage.container import Container
from kdstore.storage.draft import Blueprint


def plan_shard(points: Any, options: Options, m: int, workspace: Workspace) -> Blueprint:
    source = NewPoints(points, options, workspace)
    if source.geometry.m != m:
        raise ValueError(f"points must have {m} coordinates each, not {source.geometry.m}")
    build = TreeBuild(source, options.leafsize, options.split, workspace)
    return build.as_shard(build.gather(), with_row_order=True)


def plan_part(columns: dict[Any, Any], workspace: Workspace) -> Blueprint:
    writer, count = ColumnWriter(workspace), len(next(iter(columns.values()), ()))
    workspace.require_room(count * len(columns), f"{count:,} rows of columns")
    writer.append(columns, count)
    return writer.as_part(with_details=True)


def describe(
    folder: str,
    n: int,
    geometry: Geometry,
    metadata: dict[str, Any],
    shard_names: Sequence[str],
    part_names: Sequence[str],
) -> Contents:
    names = [*shard_names, *part_names]
    parsed = list(filter(None, map(MEMBER_NAME.fullmatch, dict.fromkeys(names))))
    if len(parsed) < len(names):
        raise ValueError("give each name that write_points or write_columns returned, once")
    numbers = [int(name["number"]) for name in parsed[len(shard_names) :]]
    if numbers != sorted(numbers):
        raise ValueError("column_parts go in row order, so their numbers must rise")
    files = {name: _open(folder, name) for name in shard_names}
    for name, file in files.items():
        shard = file.segment
        if shard.n > n:
            raise ValueError(f"{name!r} has row {shard.n - 1:,}, but n is {n:,}")
        if shard.geometry.space != geometry.space:
            raise ValueError(f"{name!r} has another geometry: {shard.geometry.space}")
        theirs = shard.geometry
        check_comparable(geometry, theirs)
        geometry = geometry._replace(
            axes=geometry.axes or theirs.axes,
            unit=geometry.unit or theirs.unit,
            crs=combined(geometry.crs, theirs.crs),
        )
    segments = [file.segment for file in files.values()]
    if (row := repeated_row(segments)) is not None:
        raise ValueError(f"row {row} is in two shards")
    shards = [Member.of_shard(x, layer=0) for x in files.values() if x.segment.shape.size]
    check_size(n, sum(shard.live for shard in shards))
    types, parts = describe_columns(folder, part_names)
    with_columns = sum(part.live for part in parts)
    if types and with_columns != n:
        raise ValueError(f"the columns have {with_columns:,} rows, but n is {n:,}")
    style = common_style([x.file.segment for x in shards] or segments, geometry.dims)
    summary = Summary(n, geometry, types, metadata, style, History())
    return Contents(repr(folder), summary, shards, [x for x in parts if x.live], Sources())


def describe_columns(
    folder: str, part_names: Sequence[str]
) -> tuple[dict[str, ColumnType], list[Member]]:
    """Return the columns' types, on which the parts must agree, and the parts."""
    declared: dict[str, ColumnType] = {}
    settled: set[str] = set()  # by a value
    parts: list[Member] = []
    for name in part_names:
        file = _open(folder, name)
        part = file.columns
        declared = declared or {x.name: x.type for x in part.specs.values()}
        if part.specs.keys() != declared.keys():
            raise ValueError(f"{name!r} has columns {list(part.specs)}, not {list(declared)}")
        for column, own, *_ in part.specs.values():
            missing = part.missing_run(column, range(part.n))
            is_blank = not part.n or (missing is not None and missing.all())
            before = declared[column]
            if column in settled and not is_blank and _type_key(before) != _type_key(own):
                raise ValueError(
                    f"column {column!r} is {own} in {name!r}, but {before} before; "
                    "it must have one type throughout"
                )
            if not is_blank and column not in settled:
                before = UNTYPED._replace(unit=before.unit)
                settled.add(column)
            own = UNTYPED._replace(unit=own.unit) if is_blank and not before.untyped else own
            declared |= within_header({column: unify(column, before, own)})
        parts.append(Member.of_part(file, parts[-1].extent.rows[1] if parts else 0))
    return within_header(declared), parts


def _type_key(own: ColumnType) -> tuple[Any, ...]:
    return own.name, own.zone is None, own.ordered and own.categories


def _open(folder: str, name: str) -> MemberFile:
    return MemberFile.of(Container.open(os.path.join(folder, name), MEMBER_FEATURES), name)
