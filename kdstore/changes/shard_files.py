"""The files that a ShardWriter's workers write, and the folder that they add up to."""

import errno
import os
from collections.abc import Iterator, Sequence, Sized
from typing import Any

import numpy as np

from kdstore.building.column_agreement import PieceTypes, agreed_types
from kdstore.building.copying import stored_values
from kdstore.building.keys import require_keys
from kdstore.building.new_columns import NewColumns
from kdstore.building.new_points import NewPoints
from kdstore.building.options import Options
from kdstore.building.row_values import RowValues
from kdstore.building.tree_build import TreeBuild
from kdstore.building.workspace import Workspace
from kdstore.changes.column_change import ColumnChange
from kdstore.changes.member_stores import MemberStore
from kdstore.columns.cast import cast
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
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

_STEP_SLOTS = 1 << 14
_PROBE_BYTES = 16 << 10  # read at a time, in search of a column's first value


def plan_shard(points: Any, options: Options, m: int, workspace: Workspace) -> Blueprint:
    source = NewPoints(points, options, workspace)
    if source.geometry.m != m:
        raise ValueError(f"points must have {m} coordinates each, not {source.geometry.m}")
    build = TreeBuild(source, source.style, workspace).gather()
    return build.as_file(source.values(), with_row_index=True)


def plan_part(columns: dict[Any, Any], compress: bool, workspace: Workspace) -> Blueprint:
    """Plan a file of rows that have only values, which `publish` then moves to their points."""
    first = next(iter(columns.values()), ())
    given, count = NewColumns(workspace.room), len(first) if isinstance(first, Sized) else 0
    workspace.require_room(count * len(columns), f"{count:,} rows of columns")
    given.append(columns, count)
    source = NewPoints(np.empty((0, 1)), Options.checked(compress=compress), workspace)
    source.first_row = count
    build = TreeBuild(source, source.style, workspace).gather()
    return build.as_file(given.at_rows(range(count)), with_row_index=False)


def assemble(
    folder: str,
    shard_names: Sequence[str],
    part_names: Sequence[str],
    store: MemberStore,
    *,
    n: int,
    geometry: Geometry,
    metadata: dict[str, Any],
    compress: bool,
    key: str | None,
) -> Contents:
    """Check that the files make one index, and return it, with any parts moved into the shards."""
    files, parts = _open_all(folder, shard_names, "points"), _open_parts(folder, part_names)
    geometry = _checked_geometry(files, geometry, n)
    segments = [file.segment for file in files]
    if (row := repeated_row(segments)) is not None:
        raise ValueError(f"row {row} is in two shards")
    shards = [Member.of_shard(file, layer=0) for file in files if file.segment.slots]
    check_size(n, sum(shard.live for shard in shards))
    types, part_types = _types_in(files, may_cast=False), _types_in(parts, may_cast=True)
    if types and part_types:
        raise ValueError("give the columns either with the points or as column_parts, not both")
    style = common_style([x.file.segment for x in shards] or segments, geometry.dims)
    summary = Summary(
        n, geometry, types, metadata, style._replace(compress=compress, key=key), History()
    )
    contents = Contents(repr(folder), summary, shards, Sources())
    if others := [file.entry.name for file in files if file.segment.schema.style.key != key]:
        raise ValueError(f"{others[0]!r} was written with another key than {key!r}")
    room = store.workspace.room
    apart = _values_of_parts(parts, part_types, n, room.piece_bytes) if part_types else None
    if key is not None:
        require_keys(apart or stored_values(contents, shards, room), key, room)
    if apart is None:
        return contents
    return ColumnChange(part_types, apart, adds_rows=True).applied(contents, store)


def check_parts(folder: str, part_names: Sequence[str]) -> None:
    _types_in(_open_parts(folder, part_names), may_cast=True)


def _checked_geometry(shards: Sequence[MemberFile], geometry: Geometry, n: int) -> Geometry:
    """Check the shards against the whole. Return its geometry, with any labels that they add."""
    for file in shards:
        name, end, theirs = file.entry.name, file.segment.n, file.segment.geometry
        if end > n:
            raise ValueError(f"{name!r} has row {end - 1:,}, but n is {n:,}")
        if theirs.space != geometry.space:
            raise ValueError(f"{name!r} has another geometry: {theirs.space}")
        check_comparable(geometry, theirs)
        geometry = geometry._replace(
            axes=geometry.axes or theirs.axes,
            unit=geometry.unit or theirs.unit,
            crs=combined(geometry.crs, theirs.crs),
        )
    return geometry


def _values_of_parts(
    parts: Sequence[MemberFile], types: dict[str, ColumnType], n: int, most_bytes: int
) -> RowValues:
    if (count := sum(part.segment.slots for part in parts)) != n:
        raise ValueError(f"the columns have {count:,} rows, but n is {n:,}")

    def column(name: str) -> Iterator[Values]:
        return (cast(x, types[name]) for part in parts for x in _values(part, name, most_bytes))

    size = sum(spec.plain_bytes for part in parts for spec in part.segment.specs)
    return RowValues(range(n), types, column, size)


def _types_in(files: Sequence[MemberFile], *, may_cast: bool) -> dict[str, ColumnType]:
    """Return the types that the files agree on. One with no rows need not name the columns."""
    pieces = []
    for file in files:
        types = {name: spec.type for name, spec in file.columns.specs.items()}
        blank = {x for x in types if all(own.is_blank for own in _values(file, x, _PROBE_BYTES))}
        file.container.release()
        if types or file.segment.n:
            pieces.append(PieceTypes(repr(file.entry.name), types, blank))
    return agreed_types(pieces, may_cast=may_cast)


def _values(file: MemberFile, name: str, most_bytes: int) -> Iterator[Values]:
    columns = file.columns
    for start in range(0, columns.slots, _STEP_SLOTS):
        slots = np.arange(start, min(columns.slots, start + _STEP_SLOTS))
        yield from columns.read(name, columns.specs[name].type, slots, most_bytes)
        file.container.release()


def _open_parts(folder: str, names: Sequence[str]) -> list[MemberFile]:
    parts = _open_all(folder, names, "columns")
    numbers = [int(x["number"]) for x in map(MEMBER_NAME.fullmatch, names) if x]
    if numbers != sorted(numbers):
        raise ValueError("column_parts go in row order, so their numbers must rise")
    return parts


def _open_all(folder: str, names: Sequence[str], kind: str) -> list[MemberFile]:
    files: dict[str, MemberFile] = {}
    for name in names:
        if not (MEMBER_NAME.fullmatch(name) and name.startswith(kind)) or name in files:
            what = "shards" if kind == "points" else "column_parts"
            raise ValueError(
                f"{what} must be names that write_{kind} returned, each once; not {name!r}"
            )
        path = os.path.join(folder, name)
        try:
            files[name] = MemberFile.of(Container.open(path, MEMBER_FEATURES), name)
        except FileNotFoundError:
            cause = "Write this file again: it was discarded, or used up by an earlier publish"
            raise FileNotFoundError(errno.ENOENT, cause, path) from None
    return list(files.values())
