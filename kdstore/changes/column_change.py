"""Gives shards other columns, and leaves their trees as they are."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from kdstore.arguments.column_choice import stored_as
from kdstore.arguments.columns import is_sequence
from kdstore.building.column_spool import ColumnSpool
from kdstore.building.copying import StoredPoints, forget_checks
from kdstore.building.new_columns import NewColumns, require_few_columns, values_in
from kdstore.building.row_values import RowValues
from kdstore.building.segment_plan import SegmentPlan, add_values
from kdstore.building.tree_build import TreeBuild
from kdstore.building.workspace import Workspace
from kdstore.changes.member_stores import MemberStore
from kdstore.columns.stash import Room
from kdstore.format.column_types import ColumnType, within_header
from kdstore.index.categories import with_live_categories
from kdstore.index.contents import Contents
from kdstore.index.members import Member
from kdstore.ingest.names import axis_headings, axis_names
from kdstore.storage.draft import Blueprint


class ColumnChange(NamedTuple):
    """The columns that an index is to have, and values for those among them that are new."""

    types: dict[str, ColumnType]
    values: RowValues
    adds_rows: bool  # whether rows that have no slot are to get one

    @classmethod
    def of(cls, given: Mapping[str, Any], contents: Contents, room: Room) -> "ColumnChange":
        """Read the caller's values for every row. None drops a column."""
        summary = contents.summary
        axes = {*axis_names(summary.geometry), *axis_headings(summary.geometry)}
        if moved := [name for name in given if name in axes and name not in summary.columns]:
            raise ValueError(
                f"set_columns has {moved[0]!r}, which is an axis; to move points, delete and "
                "append them"
            )
        dropped = [
            x for name in given if given[name] is None for x in stored_as(name, summary.columns)
        ]
        if unknown := [name for name in dropped if name not in summary.columns]:
            raise ValueError(
                f"set_columns drops {unknown[0]!r}, but the index has {list(summary.columns)}"
            )
        spools: dict[str, ColumnSpool] = {}
        for name in (x for x in given if given[x] is not None):
            fields = _spooled(name, given[name], summary.n, room)
            if name not in fields:  # a struct replaces all that had its name
                dropped += stored_as(name, summary.columns)
            spools |= fields
        dropped = [name for name in dropped if name not in spools]
        if (key := contents.key) in (*spools, *dropped):
            raise ValueError(
                f"set_columns cannot change the key {key!r}: kdstore.build(tree, path, key=...) "
                "makes an index with another"
            )
        require_few_columns(len({*summary.columns, *spools}.difference(dropped)))
        values = values_in(spools, range(summary.n))
        adds_rows, types = lacks_skipped_rows(contents), summary.columns | values.types
        for name, own in values.types.items() if not adds_rows else ():
            types[name] = with_live_categories(own, values.column(name), contents)
        kept = {name: own for name, own in types.items() if name not in dropped}
        return cls(within_header(kept), values, adds_rows)

    def described(self, contents: Contents) -> Contents:
        """Return the contents as they will be, but for their members."""
        sources = contents.sources
        if bool(self.types) != bool(contents.summary.columns):
            sources = sources.with_slots(
                "none" if not self.types else "rows" if self.adds_rows else "points"
            )
        return replace(
            contents,
            summary=contents.summary._replace(columns=self.types),
            sources=sources,
            parts=None,
        )

    def applied(self, contents: Contents, store: MemberStore) -> Contents:
        workspace, shards = store.workspace, [x for x in contents.shards if self.types or x.live]
        plans = [self._plan_of(shard, contents, workspace) for shard in shards]
        if self.adds_rows:  # to a shard of their own
            no_points = TreeBuild(
                StoredPoints(contents, [], contents.summary.n), contents.style, workspace
            )
            plans.append(no_points.gather().as_plan(in_memory=True))
        if plans:
            add_values(plans, self.values, workspace, keep_others=self.adds_rows)
        for name in self.types.keys() - self.values.types.keys() if self.adds_rows else ():
            plans[-1].set_missing(name, self.types[name])
        for number, old in enumerate(shards):
            new = Member.of_shard(store.keep_plan(plans.pop(0), self.types), old.extent.layer)
            shards[number] = old.rewritten_as(new)
        if plans and plans[0].schema.slots:
            layer = shards[-1].extent.layer if shards else 0
            shards.append(Member.of_shard(store.keep_plan(plans[0], self.types), layer))
        return replace(self.described(contents), shards=shards)

    def keeps_slots(self, contents: Contents) -> bool:
        """Return whether the columns that stay as they are can be copied into one file."""
        return contents.parts is None and not (self.adds_rows and contents.summary.columns)

    def as_one_index(self, contents: Contents, workspace: Workspace, **facts: Any) -> Blueprint:
        """Plan the same for an index that is one file, whose rows stay as they are."""
        plan = self._plan_of(contents.shards[0], contents, workspace)
        plan.schema = plan.schema._replace(**facts)
        add_values([plan], self.values, workspace, keep_others=self.adds_rows)
        sources = self.described(contents).sources.sections()
        return plan.blueprint(self.types, with_row_index=bool(self.types), others=sources)

    def _plan_of(self, shard: Member, contents: Contents, workspace: Workspace) -> SegmentPlan:
        forget_checks([shard])
        live_flags = shard.live_flags if shard.deleted else None
        plan = SegmentPlan(contents.segment(shard), workspace, live_flags)
        if not self.types:
            plan.drop_unplaced()
        return plan


def lacks_skipped_rows(contents: Contents) -> bool:
    """Return whether some rows have no slot, and are known to have been skipped and not deleted.

    A row may be skipped and have no slot, and then nothing tells it from one that is deleted.
    """
    return not (
        contents.key is not None or contents.has_every_row or contents.summary.history.has_lost_rows
    )


def _spooled(name: str, given: Any, n: int, room: Room) -> dict[str, ColumnSpool]:
    """Gather a column, or each field of a struct."""
    new = NewColumns(room)
    for chunk in given if isinstance(given, Iterator) else [given]:
        if chunk is not given and not is_sequence(chunk):
            raise TypeError(
                f"the iterator for column {name!r} must yield chunks of values, such as lists or "
                f"arrays, not {chunk!r:.80}"
            )
        if new.count + (count := n if chunk is given else len(chunk)) > n:
            raise ValueError(f"column {name!r} has more than {n} values for {n} rows")
        new.append({name: chunk}, count)
    if new.count < n:
        raise ValueError(f"column {name!r} has {new.count} values for {n} rows")
    return new.spools or {name: ColumnSpool(name, room)}
