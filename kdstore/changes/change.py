"""From one version's contents to the next, wherever they are kept."""

from dataclasses import replace
from typing import Any, NamedTuple

from kdstore.arguments.row_numbers import rising_pieces, rows_to_delete
from kdstore.building.column_writer import ColumnWriter
from kdstore.building.new_points import Source
from kdstore.building.options import Options
from kdstore.building.workspace import Site
from kdstore.changes.appending import Appended
from kdstore.changes.deleting import DELETING_BYTES, without_rows
from kdstore.changes.member_stores import Store
from kdstore.changes.merging import tidied, with_points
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
        options = Options.checked(
            None, "variance", dtype, None, None, None, invalid, columns, None, workers
        )
        return cls(append, delete, options)

    def with_rows_below(self, n: int) -> "Change":
        """Check the rows to delete against the tree that they came from, before it is applied."""
        return self._replace(delete=rows_to_delete(self.delete, "delete", n))

    def applied(self, contents: Contents, store: Store) -> Contents:
        """Return the contents with this change's deletions and appends. Merging comes later.

        The same object comes back if nothing changes.
        """
        for rows in rising_pieces(self.delete, store.site.budget_bytes // DELETING_BYTES):
            contents = without_rows(contents, rows, store)
        if self.append is None:
            return contents
        columns = ColumnWriter(store.site.new_scratch, contents.column_types)
        source = Appended(self.append, self.options, columns, store.site.require_room, contents)
        grown = _with_rows(contents, source, columns, store)
        return grown if source.rows_read else contents


def changeable(snapshot: Snapshot) -> Contents:
    """As members that others can join."""
    contents = snapshot.contents
    for name in contents.summary.columns.keys() - contents.column_types.keys():
        raise VersionError(
            f"{contents.name} cannot be changed by this release of kdstore, which would lose its "
            f"column {name!r}"
        )
    if snapshot.is_listed and contents.summary.style:
        return contents
    shards = contents.shards
    if not snapshot.is_listed:
        shards = [Member.of_shard(x.file, layer=0) for x in shards if x.live]
    return replace(contents, summary=contents.summary._replace(style=contents.style), shards=shards)


def updated(snapshot: Snapshot, change: Change) -> Snapshot:
    store, before = Store(Site.in_memory(change.options.workers)), changeable(snapshot)
    after = tidied(change.with_rows_below(snapshot.n).applied(before, store), before, store)
    return Snapshot.of_contents(replace(after, name=IN_MEMORY), None)


def first_contents(data: Any, options: Options, name: str, store: Store) -> Contents:
    columns = ColumnWriter(store.site.new_scratch)
    source = Source(data, options, columns, store.site.require_room)
    leafsize = options.leafsize or default_leafsize(source.geometry.dims)
    style = Style(source.dtype.name, leafsize, options.split)
    summary = Summary(0, source.geometry, {}, options.metadata, style, History())
    nothing = Contents(name, summary, [], [], Sources())
    grown = _with_rows(nothing, source, columns, store)
    # A later chunk may be the first to name its coordinate system.
    grown = replace(grown, summary=grown.summary._replace(geometry=source.geometry))
    return tidied(grown, nothing, store)


def _with_rows(contents: Contents, source: Source, columns: ColumnWriter, store: Store) -> Contents:
    contents = with_points(contents, source, store)
    specs, parts = columns.layout(columns.n).specs, []
    if specs and columns.n:
        file = store.keep("columns", columns.as_part(store.site.step_bytes))
        parts = [Member.of_part(file, source.first_row)]
    summary = contents.summary._replace(n=source.n, columns={x.name: x.type for x in specs})
    sources = with_files(
        contents.sources,
        source.files_read(),
        with_columns=bool(specs),
        is_append=isinstance(source, Appended),
    )
    return Contents(contents.name, summary, contents.shards, [*contents.parts, *parts], sources)
