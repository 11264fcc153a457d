"""Deletes rows by listing their slots beside the shards, which stay as they are."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from kdstore.arguments.conditions import Condition
from kdstore.changes.member_stores import MemberStore
from kdstore.changes.merge_policy import MERGED_MEMBERS, smallest_to_merge
from kdstore.columns.sorting import sorted_integers
from kdstore.columns.stash import INT64, Stash
from kdstore.columns.values import Values
from kdstore.format.manifest import deletions_header
from kdstore.format.schema import needs_wide_rows
from kdstore.index.by_row import ByRow
from kdstore.index.contents import Contents
from kdstore.index.filters import compiled, passing_slots
from kdstore.index.members import DeletedRun, Member, MemberFile
from kdstore.index.row_sets import RowSet
from kdstore.storage.draft import Blueprint, Draft
from kdstore.support.arrays import Ints

_SLOT_BYTES = 4

# Runs of a shard's rows and of their slots, which rise throughout.
Found = Iterable[tuple[Ints, Ints]]


class Lost(NamedTuple):
    """The slots that one shard loses, rising, and how many of them have no point."""

    slots: Stash
    unplaced: int


def without_rows(contents: Contents, wanted: RowSet, store: MemberStore) -> Contents:
    """Delete a set of rows. The same object comes back if all are gone already."""

    def find(number: int, shard: Member) -> Found:
        if not wanted.most_in(span := range(*shard.extent.rows)):
            return ()
        contents.segment(shard)
        if not store.is_on_disk:
            shard.file.row_finder.expect_more()
        return shard.file.row_finder.find(wanted, span, store.workspace.budget_bytes // 8)

    return _without(contents, find, store)


def without_passing(contents: Contents, condition: Condition, store: MemberStore) -> Contents:
    """Delete the rows that pass. The same object comes back if there are none."""
    return _without(contents, passing_finder(contents, condition), store)


def passing_finder(contents: Contents, condition: Condition) -> Callable[[int, Member], Found]:
    native = compiled(condition, ByRow(contents, None, True))

    def find(number: int, shard: Member) -> Found:
        for found in passing_slots(native, contents, number):
            yield found
            shard.file.container.release()

    return find


def _without(
    contents: Contents, find: Callable[[int, Member], Found], store: MemberStore
) -> Contents:
    lost, sources, room = {}, contents.sources, store.workspace.room
    for number, shard in enumerate(contents.shards):
        stash, unplaced = Stash(INT64, room), 0
        for rows, slots in find(number, shard):
            live = ~shard.is_deleted(slots)
            rows, slots = rows[live], slots[live]
            points = int(slots.searchsorted(shard.extent.size))
            stash.append(Values(INT64, slots))
            unplaced += len(slots) - points
            sources = sources.without(rows[:points], rows if contents.summary.columns else rows[:0])
        if len(stash):
            lost[shard] = Lost(stash, unplaced)
    if not lost:
        return contents
    history = contents.summary.history
    history = history._replace(
        deleted=history.deleted + sum(len(x.slots) - x.unplaced for x in lost.values()),
        has_holes=history.has_holes or any(x.unplaced for x in lost.values()),
    )
    emptied = {shard for shard, own in lost.items() if len(own.slots) == shard.live_slots}
    remaining = replace(
        contents,
        summary=contents.summary._replace(history=history),
        shards=[x for x in contents.shards if x not in emptied],
        sources=sources,
    )
    return with_deletions_listed(
        remaining, {x: own for x, own in lost.items() if x not in emptied}, store
    )


def with_deletions_listed(
    contents: Contents, added: Mapping[Member, Lost], store: MemberStore
) -> Contents:
    """Write one list of the `added` deletions, merging in lists that are small or mostly unused."""
    used: Counter[MemberFile] = Counter()
    for stretch in (x for shard in contents.shards for x in shard.deleted):
        used[stretch.file] += (stretch.stop - stretch.start) * _SLOT_BYTES
    added_bytes = sum(len(x.slots) for x in added.values()) * _SLOT_BYTES
    most_bytes = min(store.limits.member_bytes, store.workspace.budget_bytes / 16 / MERGED_MEMBERS)
    merged = set(
        smallest_to_merge(used, store.limits._replace(member_bytes=most_bytes), added_bytes)
    )
    merged |= {file for file in used if _is_mostly_unused(file, used[file])}
    moved = {
        shard: [x for x in shard.deleted if x.file in merged]
        for shard in contents.shards
        if shard in added or any(x.file in merged for x in shard.deleted)
    }
    if not moved:
        return contents
    spans, end = {}, 0
    for shard, stretches in moved.items():
        count = sum(x.stop - x.start for x in stretches) + (
            len(added[shard].slots) if shard in added else 0
        )
        spans[shard] = end, (end := end + count)
    wide = needs_wide_rows(max(shard.extent.slots for shard in moved))

    def slots_lost_by(shard: Member) -> Iterable[Ints]:
        lists = [x.pieces() for x in moved[shard]] + (
            [added[shard].slots.integers()] if shard in added else []
        )
        if len(lists) == 1:
            return lists[0]
        pairs = ((slots, slots) for slots in chain(*lists))
        return (
            x
            for x, _ in sorted_integers(
                pairs, range(shard.extent.slots), store.workspace.room, shard.extent.slots
            )
        )

    def fill(draft: Draft) -> None:
        section, done = draft.section("places").view("<u8" if wide else "<u4"), 0
        for slots in chain.from_iterable(map(slots_lost_by, moved)):
            section[done : (done := done + len(slots))] = slots
            draft.release()

    file = store.keep("deletions", Blueprint(deletions_header(end, wide), fill))

    def renewed(shard: Member) -> Member:
        if shard not in moved:
            return shard
        deleted = (
            *(x for x in shard.deleted if x.file not in merged),
            DeletedRun(file, *spans[shard]),
        )
        unplaced = shard.dead_unplaced + (added[shard].unplaced if shard in added else 0)
        return Member(shard.file, shard.extent, deleted, unplaced)

    return replace(contents, shards=list(map(renewed, contents.shards)))


def _is_mostly_unused(file: MemberFile, used_bytes: int) -> bool:
    """Test for under a quarter in use: wide places and the envelope add size without waste."""
    return file.entry.file_bytes > 4 * max(used_bytes, 4096)
