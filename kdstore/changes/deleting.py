"""Deletes rows by listing their places beside the members, which stay as they are."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kdstore.changes.member_stores import MemberStore
from kdstore.changes.merge_policy import MERGED_MEMBERS, smallest_to_merge
from kdstore.format.manifest import deletions_header
from kdstore.format.schema import needs_wide_rows
from kdstore.index.contents import Contents
from kdstore.index.members import DeletedRun, Member, MemberFile
from kdstore.storage.draft import Blueprint, Draft
from kdstore.support.arrays import Ints

# What a row takes of the budget while it is found and listed.
DELETING_BYTES = 256

_PLACE_BYTES = 4
_LOOKING_BYTES = 16 << 20  # of a file, mapped at once
_NONE = np.empty(0, np.int64)


def live_among(contents: Contents, rows: Ints) -> Ints:
    """Return those of the ascending `rows` that still have a point or values."""
    found = [*_live_points(contents, rows, _LOOKING_BYTES), *_live_slots(contents, rows)]
    return np.unique(np.concatenate([_NONE, *(x.rows for x in found)]))


class _Found(NamedTuple):
    member: Member
    rows: Ints
    places: Ints  # positions in a shard, or slots in a column part


def _live_points(contents: Contents, rows: Ints, most_bytes: int) -> Iterator[_Found]:
    for shard in contents.shards:
        if len(own := _within(rows, shard)):
            contents.segment(shard)
            found, positions = shard.file.row_finder.find(own, most_bytes)
            live = ~shard.is_deleted(positions)
            yield _Found(shard, found[live], np.sort(positions[live]))


def _live_slots(contents: Contents, rows: Ints) -> Iterator[_Found]:
    for part in contents.parts:
        if len(own := _within(rows, part)):
            slots = contents.columns(part).slots.of(own - part.extent.rows[0])
            live = (slots >= 0) & ~part.is_deleted(slots)
            yield _Found(part, own[live], slots[live])


def without_rows(contents: Contents, rows: Ints, store: MemberStore) -> Contents:
    """Delete the rising `rows`. The same object comes back if all are gone already."""
    for shard in () if store.is_on_disk else contents.shards:
        if len(_within(rows, shard)):
            shard.file.row_finder.expect_more()
    in_shards = list(_live_points(contents, rows, store.workspace.budget_bytes // 8))
    in_parts = list(_live_slots(contents, rows))
    points, values = ([_NONE, *(x.rows for x in found)] for found in (in_shards, in_parts))
    places = {x.member: x.places for x in in_shards + in_parts if len(x.places)}
    if not places:
        return contents
    lost, history = np.sort(np.concatenate(points)), contents.summary.history
    summary = contents.summary._replace(
        history=history._replace(deleted=history.deleted + len(lost))
    )
    emptied = {member for member, own in places.items() if len(own) == member.live}
    remaining = replace(
        contents,
        summary=summary,
        shards=[x for x in contents.shards if x not in emptied],
        parts=[x for x in contents.parts if x not in emptied],
        sources=contents.sources.without(lost, np.concatenate(values)),
    )
    return with_deletions_listed(
        remaining, {x: own for x, own in places.items() if x not in emptied}, store
    )


def _within(rows: Ints, member: Member) -> Ints:
    start, stop = rows.searchsorted(member.extent.rows)
    return rows[start:stop]


def with_deletions_listed(
    contents: Contents, added: Mapping[Member, Ints], store: MemberStore
) -> Contents:
    """Write one list of the `added` deletions, merging in lists that are small or mostly unused."""
    members = [*contents.shards, *contents.parts]
    used: Counter[MemberFile] = Counter()
    for stretch in (x for member in members for x in member.deleted):
        used[stretch.file] += (stretch.stop - stretch.start) * _PLACE_BYTES
    added_bytes = sum(map(len, added.values())) * _PLACE_BYTES
    # A member's stretches are sorted in memory, at some six times their size.
    most_bytes = min(store.limits.member_bytes, store.workspace.budget_bytes / 16 / MERGED_MEMBERS)
    limits = store.limits._replace(member_bytes=most_bytes)
    merged = set(smallest_to_merge(used, limits, added_bytes))
    merged |= {file for file in used if _is_mostly_unused(file, used[file])}
    moved = {
        member: [x for x in member.deleted if x.file in merged]
        for member in members
        if member in added or any(x.file in merged for x in member.deleted)
    }
    if not moved:
        return contents
    spans, end = {}, 0
    for member, stretches in moved.items():
        count = len(added.get(member, ())) + sum(x.stop - x.start for x in stretches)
        spans[member] = end, (end := end + count)
    wide = needs_wide_rows(max(member.extent.size for member in moved))

    def fill(draft: Draft) -> None:
        section = draft.section("places").view("<u8" if wide else "<u4")
        for member, (start, stop) in spans.items():
            earlier = (x.places() for x in moved[member])
            section[start:stop] = np.sort(
                np.concatenate([*earlier, added.get(member, _NONE)]), kind="stable"
            )
            draft.release()

    file = store.keep("deletions", Blueprint(deletions_header(end, wide), fill))

    def renewed(member: Member) -> Member:
        if member not in moved:
            return member
        others = (x for x in member.deleted if x.file not in merged)
        return Member(member.file, member.extent, (*others, DeletedRun(file, *spans[member])))

    shards, parts = (list(map(renewed, x)) for x in (contents.shards, contents.parts))
    return replace(contents, shards=shards, parts=parts)


def _is_mostly_unused(file: MemberFile, used_bytes: int) -> bool:
    """Test for under a quarter in use: wide places and the envelope add size without waste."""
    return file.entry.file_bytes > 4 * max(used_bytes, 4096)
