"""Applies appends and deletions to a version's contents, wherever those are kept."""

from dataclasses import replace
from typing import Any, NamedTuple

from kdstore.arguments.row_numbers import rising_pieces, rows_to_delete
from kdstore.building.copying import copied_columns
from kdstore.building.new_points import NewPoints
from kdstore.building.options import Options
from kdstore.building.workspace import Workspace
from kdstore.changes.appending import AppendedPoints
from kdstore.changes.deleting import DELETING_BYTES, without_rows
from kdstore.changes.member_stores import MemberStore
from kdstore.changes.merging import merged_as_needed, with_points
from kdstore.format.column_types import ColumnType
from kdstore.format.history import History
from kdstore.format.manifest import Summary
from kdstore.format.schema import Style, default_leafsize
from kdstore.format.sources import Sources
from kdstore.index.contents import Contents
from kdstore.index.members import Member
from kdstore.index.snapshot import Snapshot
from kdstore.index.source_files import with_files
from kdstore.storage.container import IN_MEMORY
from kdstore.support.errors import VersionError


class Change(NamedTuple):
    append: Any
    delete: Any
    options: Options

    @classmethod
    def checked(
        cls, append: Any, columns: Any, delete: Any, invalid: Any, dtype: Any, workers: Any
    ) -> "Change":
        if append is None and columns is not None:
            raise ValueError("columns are those of the appended rows, but there is no append")
        options = Options.checked(dtype=dtype, invalid=invalid, columns=columns, workers=workers)
        return cls(append, delete, options)

    def with_rows_below(self, n: int) -> "Change":
        """Check the rows to delete against the tree that they came from, before it is applied."""
        return self._replace(delete=rows_to_delete(self.delete, "delete", n))

    def applied(self, contents: Contents, store: MemberStore) -> Contents:
        """Return the contents with this change's deletions and appends. Merging comes later.

        The same object comes back if nothing changes.
        """
        for rows in rising_pieces(self.delete, store.workspace.budget_bytes // DELETING_BYTES):
            contents = without_rows(contents, rows, store)
        if self.append is None:
            return contents
        source = AppendedPoints(self.append, self.options, store.workspace, contents)
        grown = _with_rows(contents, source, store)
        if contents.summary.geometry.crs:  # the rows may be the first to name their heights' datum
            grown = replace(grown, summary=grown.summary._replace(geometry=source.geometry))
        return grown if source.rows_read else contents


def changeable(snapshot: Snapshot) -> Contents:
    """Return a tree's contents as members that others can join."""
    contents = snapshot.contents
    if unknown := contents.summary.columns.keys() - contents.column_types.keys():
        raise VersionError(
            f"{contents.name} cannot be changed by this release of kdstore, which would lose its "
            f"column {min(unknown)!r}"
        )
    if snapshot.is_listed and contents.summary.style:
        return contents
    shards = contents.shards
    if not snapshot.is_listed:
        shards = [Member.of_shard(x.file, layer=0) for x in shards if x.live]
    return replace(contents, summary=contents.summary._replace(style=contents.style), shards=shards)


def updated(snapshot: Snapshot, change: Change) -> Snapshot:
    store, before = MemberStore(Workspace.in_memory(change.options.workers)), changeable(snapshot)
    after = merged_as_needed(
        change.with_rows_below(snapshot.n).applied(before, store), before, store
    )
    return Snapshot.of_contents(replace(after, name=IN_MEMORY), None)


def first_contents(data: Any, options: Options, name: str, store: MemberStore) -> Contents:
    source = NewPoints(data, options, store.workspace)
    leafsize = options.leafsize or default_leafsize(source.geometry.dims)
    style = Style(source.dtype.name, leafsize, options.split)
    summary = Summary(0, source.geometry, {}, options.metadata, style, History())
    nothing = Contents(name, summary, [], [], Sources())
    grown = _with_rows(nothing, source, store)
    # A later chunk may be the first to name its coordinate system.
    grown = replace(grown, summary=grown.summary._replace(geometry=source.geometry))
    return merged_as_needed(grown, nothing, store)


def _with_rows(contents: Contents, source: NewPoints, store: MemberStore) -> Contents:
    contents, columns = with_points(contents, source, store), source.columns
    types = {x.name: x.type for x in columns.layout(columns.n).specs}
    parts = _retyped_parts(contents, types, store)
    if types and columns.n:
        parts.append(Member.of_part(store.keep("columns", columns.as_part()), source.first_row))
    summary = contents.summary._replace(n=source.n, columns=types)
    sources = with_files(
        contents.sources,
        source.files_read(),
        with_columns=bool(types),
        is_append=isinstance(source, AppendedPoints),
    )
    return Contents(contents.name, summary, contents.shards, parts, sources)


def _retyped_parts(
    contents: Contents, types: dict[str, ColumnType], store: MemberStore
) -> list[Member]:
    """Return the parts, rewritten if a column of just NaN has been given values of another kind."""
    before = contents.summary.columns
    if all(own.untyped or own.name == types[name].name for name, own in before.items()):
        return list(contents.parts)
    whole = [(part, range(part.extent.size)) for part in contents.parts]
    writer = copied_columns(contents, whole, 0, store.workspace, types=types)
    return [Member.of_part(store.keep("columns", writer.as_part()), 0)] if writer.n else []
