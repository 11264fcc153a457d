"""Applies deletions, new columns and appends to a version's contents, wherever those are kept."""

from dataclasses import replace
from typing import Any, NamedTuple

from kdstore.arguments.conditions import (
    Condition,
    condition_in,
    is_expression,
    require_single_values,
)
from kdstore.arguments.labels import parts_of, require_row_order
from kdstore.arguments.row_numbers import rows_to_delete
from kdstore.building.new_points import NewPoints
from kdstore.building.options import Options
from kdstore.building.workspace import Workspace
from kdstore.changes.appending import AppendedPoints
from kdstore.changes.column_change import ColumnChange, lacks_skipped_rows
from kdstore.changes.deleting import passing_finder, without_passing, without_rows
from kdstore.changes.member_stores import MemberStore
from kdstore.changes.merging import merged_as_needed, with_added
from kdstore.changes.migration import migrated
from kdstore.changes.upserting import with_keys_free
from kdstore.format.history import History
from kdstore.format.manifest import Summary
from kdstore.format.sources import Sources
from kdstore.index.contents import Contents
from kdstore.index.members import Member
from kdstore.index.row_sets import row_sets
from kdstore.index.snapshot import Snapshot
from kdstore.index.source_files import with_files
from kdstore.ingest.adapters import named_columns
from kdstore.storage.container import IN_MEMORY
from kdstore.support.errors import VersionError


class Change(NamedTuple):
    append: Any
    delete: Any
    set_columns: dict[str, Any]
    options: Options
    condition: Condition | None  # that the rows to delete pass, in place of `delete`
    replaces: bool  # whether the appended rows take the place of those that have their keys

    @classmethod
    def checked(
        cls, *, append: Any, upsert: Any, delete: Any, set_columns: Any, **options: Any
    ) -> "Change":
        """Check the arguments of `update`. The `options` are those that a build has too."""
        if upsert is not None and append is not None:
            raise ValueError(
                "give append or upsert, not both: upsert appends rows with new keys too"
            )
        append, condition = append if upsert is None else upsert, None
        if is_expression(delete):
            delete, condition = None, condition_in(delete, "delete")
            require_single_values(condition, "delete")
        if append is None and options["columns"] is not None:
            raise ValueError("columns are those of the appended rows, but there is no append")
        if set_columns is not None:
            for name, part in parts_of(set_columns, "set_columns"):
                require_row_order(part, name)
        given = {} if set_columns is None else named_columns(set_columns, "set_columns")
        return cls(append, delete, given, Options.checked(**options), condition, upsert is not None)

    def with_rows_below(self, n: int, key: str | None) -> "Change":
        """Check the rows to delete against the tree that they came from, before it is applied."""
        try:
            return self._replace(delete=rows_to_delete(self.delete, "delete", n))
        except (TypeError, ValueError) as error:
            if key is not None:
                error.args = (f"{error}. To delete by key, give col({key!r}).isin(keys)",)
            raise

    @property
    def changes_rows(self) -> bool:
        return self.append is not None or self.condition is not None or any(map(len, self.delete))

    def applied(self, contents: Contents, store: MemberStore) -> Contents:
        """Return the contents with this change's deletions, columns and appends, in that order.

        Merging comes later. The same object comes back if nothing changes.
        """
        workspace = store.workspace
        if self.replaces and contents.key is None:
            raise ValueError("upsert needs an index that was built with key=, the name of a column")
        if self.changes_rows or self.set_columns:
            contents = migrated(contents, store)
        if self.set_columns and lacks_skipped_rows(contents):  # which a deletion would hide
            change = self._with_condition_as_rows(contents)
            contents = change._with_deletions(self._with_columns(contents, store), store)
        else:
            contents = self._with_columns(self._with_deletions(contents, store), store)
        if self.append is None:
            return contents
        source = AppendedPoints(self.append, self.options, workspace, contents)
        grown = _with_rows(contents, source, store, replaces=self.replaces)
        if contents.summary.geometry.crs:  # the rows may be the first to name their heights' datum
            grown = replace(grown, summary=grown.summary._replace(geometry=source.geometry))
        return grown if source.rows_read else contents

    def merged(self, before: Contents, store: MemberStore) -> Contents:
        """Apply it, and then merge as its rows call for. Columns alone rebuild no tree."""
        after = self.applied(before, store)
        is_due = after is not before and self.changes_rows
        return merged_as_needed(after, before, store) if is_due else after

    def _with_condition_as_rows(self, contents: Contents) -> "Change":
        if self.condition is None:
            return self
        find = passing_finder(contents, self.condition)
        found = (rows for pair in enumerate(contents.shards) for rows, _ in find(*pair))
        return self._replace(delete=list(found), condition=None)

    def _with_deletions(self, contents: Contents, store: MemberStore) -> Contents:
        if self.condition is not None:
            return without_passing(contents, self.condition, store)
        for rows in row_sets(self.delete, store.workspace.budget_bytes):
            contents = without_rows(contents, rows, store)
        return contents

    def _with_columns(self, contents: Contents, store: MemberStore) -> Contents:
        if not self.set_columns:
            return contents
        return ColumnChange.of(self.set_columns, contents, store.workspace.room).applied(
            contents, store
        )


def changeable(snapshot: Snapshot) -> Contents:
    """Return a tree's contents as members that others can join."""
    contents = snapshot.contents
    if unknown := contents.summary.columns.keys() - contents.column_types.keys():
        raise VersionError(
            f"{contents.name} cannot be changed by this release of kdstore, which would lose its "
            f"column {min(unknown)!r}"
        )
    if snapshot.is_listed and contents.summary.style and contents.style.key == contents.key:
        return contents
    shards = contents.shards
    if not snapshot.is_listed:
        shards = [Member.of_shard(x.file, layer=0) for x in shards if x.live_slots]
    style = contents.style._replace(key=contents.key)
    return replace(contents, summary=contents.summary._replace(style=style), shards=shards)


def updated(snapshot: Snapshot, change: Change) -> Snapshot:
    store = MemberStore(Workspace.in_memory(change.options.workers))
    before = migrated(changeable(snapshot), store)
    after = change.with_rows_below(snapshot.n, before.key).merged(before, store)
    return Snapshot.of_contents(replace(after, name=IN_MEMORY), None)


def first_contents(data: Any, options: Options, name: str, store: MemberStore) -> Contents:
    source = NewPoints(data, options, store.workspace)
    summary = Summary(0, source.geometry, {}, options.metadata, source.style, History())
    nothing = Contents(name, summary, [], Sources())
    grown = _with_rows(nothing, source, store)
    # A later chunk may be the first to name its coordinate system.
    grown = replace(grown, summary=grown.summary._replace(geometry=source.geometry))
    return merged_as_needed(grown, nothing, store)


def _with_rows(
    contents: Contents, source: NewPoints, store: MemberStore, *, replaces: bool = False
) -> Contents:
    build = store.gather(source, contents.style)
    values = source.values()
    contents = with_keys_free(contents, values, store, replaces=replaces)
    sources = with_files(
        contents.sources,
        source.files_read(),
        with_columns=bool(values.types),
        is_append=isinstance(source, AppendedPoints),
    )
    summary = contents.summary._replace(n=source.n, columns=values.types)
    return with_added(replace(contents, summary=summary, sources=sources), build, values, store)
