"""The files that a ShardWriter's workers write, and the folder that they add up to."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kdstore.building.new_columns import NewColumns
from kdstore.building.new_points import NewPoints
from kdstore.building.options import Options
from kdstore.building.row_values import RowValues
from kdstore.building.tree_build import TreeBuild
from kdstore.building.workspace import Workspace
from kdstore.changes.member_stores import MemberStore
from kdstore.changes.setting import Setting
from kdstore.columns.cast import unify
from kdstore.columns.values import Values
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

_STEP_SLOTS, _PIECE_BYTES = 1 << 14, 1 << 20


def plan_shard(points: Any, options: Options, m: int, workspace: Workspace) -> Blueprint:
    source = NewPoints(points, options, workspace)
    if source.geometry.m != m:
        raise ValueError(f"points must have {m} coordinates each, not {source.geometry.m}")
    build = TreeBuild(source, source.style, workspace).gather()
    return build.as_file(source.values(), with_row_index=True)


def plan_part(columns: dict[Any, Any], compress: bool, workspace: Workspace) -> Blueprint:
    """Plan a file of rows that have only values, which `publish` then moves to their points."""
    given, count = NewColumns(workspace.room), len(next(iter(columns.values()), ()))
    workspace.require_room(count * len(columns), f"{count:,} rows of columns")
    given.append(columns, count)
    source = NewPoints(np.empty((0, 1)), Options.checked(compress=compress), workspace)
    source.first_row = count
    build = TreeBuild(source, source.style, workspace).gather()
    return build.as_file(given.at_rows(range(count)), with_row_index=False)


def describe(
    folder: str,
    n: int,
    geometry: Geometry,
    metadata: dict[str, Any],
    shard_names: Sequence[str],
    part_names: Sequence[str],
    compress: bool,
    store: MemberStore,
) -> Contents:
    """Check that the files make one index, and return it, with any parts moved into the shards."""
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
    shards = [Member.of_shard(x, layer=0) for x in files.values() if x.segment.slots]
    check_size(n, sum(shard.live for shard in shards))
    types, parts = agreed_types(list(files.values())), [_open(folder, name) for name in part_names]
    if types and parts:
        raise ValueError("give the columns either with the points or as column_parts, not both")
    style = common_style([x.file.segment for x in shards] or segments, geometry.dims)._replace(
        compress=compress
    )
    contents = Contents(
        repr(folder), Summary(n, geometry, types, metadata, style, History()), shards, Sources()
    )
    if not (types := agreed_types(parts)):
        return contents
    if (count := sum(part.segment.slots for part in parts)) != n:
        raise ValueError(f"the columns have {count:,} rows, but n is {n:,}")
    values = RowValues(
        range(n),
        types,
        lambda name: (x for part in parts for x in _values(part, name, types[name])),
        0,
    )
    return Setting(types, values, adds_rows=True).applied(contents, store)


def check_parts(folder: str, part_names: Sequence[str]) -> None:
    agreed_types([_open(folder, name) for name in part_names])


def agreed_types(files: Sequence[MemberFile]) -> dict[str, ColumnType]:
    """Return the columns' types, on which the files must agree."""
    declared = {x.name: x.type for file in files[:1] for x in file.columns.specs.values()}
    settled: set[str] = set()  # by a value
    for file in files:
        name, specs = file.entry.name, file.columns.specs
        if specs.keys() != declared.keys():
            raise ValueError(f"{name!r} has columns {list(specs)}, not {list(declared)}")
        for column, own, *_ in specs.values():
            is_blank = all(x.missing_flags().all() for x in _values(file, column, own))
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
    return within_header(declared)


def _values(file: MemberFile, name: str, own: ColumnType) -> Iterator[Values]:
    columns = file.columns
    for start in range(0, columns.slots, _STEP_SLOTS):
        yield from columns.read(
            name, own, np.arange(start, min(columns.slots, start + _STEP_SLOTS)), _PIECE_BYTES
        )
        file.container.release()


def _type_key(own: ColumnType) -> tuple[Any, ...]:
    return own.stored_as, own.zone is None, own.ordered and own.categories


def _open(folder: str, name: str) -> MemberFile:
    return MemberFile.of(Container.open(os.path.join(folder, name), MEMBER_FEATURES), name)
