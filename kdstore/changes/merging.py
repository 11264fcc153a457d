"""Rewrites members together, without their deleted rows."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from kdstore.building.copying import CopiedPoints, copied_columns
from kdstore.building.new_points import NewPoints
from kdstore.building.records import Block
from kdstore.changes import merge_policy as policy
from kdstore.changes.deleting import with_deletions_listed
from kdstore.changes.member_stores import MemberStore
from kdstore.index.categories import lists_forgotten_categories, without_unused_categories
from kdstore.index.contents import Contents
from kdstore.index.members import Member, MemberFile

# Cuts come from a sample, and halve: so shards may have half the most, or somewhat less.
_LEAST_FILL = 1 / 3


def next_layer(contents: Contents) -> int:
    return 1 + max((shard.extent.layer for shard in contents.shards), default=0)


def merged_as_needed(contents: Contents, before: Contents, store: MemberStore) -> Contents:
    """Return the contents after the merges that the change from `before` calls for."""
    old_files, limit = set(before.files()), store.limits.member_bytes
    added = contents.summary.n - before.summary.n
    deleted = contents.summary.history.deleted - before.summary.history.deleted
    members = [*contents.shards, *contents.parts]
    row_bytes = sum(x.live_bytes for x in members) / max(1, sum(x.live for x in contents.shards))
    allowance = policy.rewriting_allowance(deleted * row_bytes, limit)
    added_bytes = added * row_bytes

    def stale(members: Sequence[Member]) -> list[Member]:
        return policy.stale([x for x in members if x.dead and store.may_rewrite(x)], allowance)

    if shards := policy.layers_to_merge(
        contents.shards, store.limits, stale=set(stale(contents.shards))
    ):
        contents = _with_merged(contents, shards, next_layer(contents), store)
    for shard in stale(contents.shards):
        contents = _with_merged(contents, [shard], shard.extent.layer, store)
    contents = _with_less_overlap(
        contents, old_files, policy.recuts_allowed(added_bytes, limit), store
    )
    stale_parts = set(stale(contents.parts))
    fresh = {part for part in contents.parts if part.file not in old_files}
    groups = policy.part_groups(contents.parts, stale_parts | fresh, store.limits)
    oversized = {part for part in fresh if part.live_bytes > limit}
    return with_deletions_listed(
        _with_parts(contents, groups, stale_parts | oversized, store), {}, store
    )


def compacted(contents: Contents, store: MemberStore) -> Contents:
    """Merge all that can be merged. The same object comes back if there is nothing to gain."""
    shards, limit = contents.shards, store.limits.member_bytes
    layers = {shard.extent.layer for shard in shards}
    # Layer 0 was cut by someone else, and may overlap.
    well_cut = len(layers) == 1 and 0 not in layers
    well_filled = sum(x.live_bytes for x in shards) >= len(shards) * limit * _LEAST_FILL
    is_compact = not any(x.dead for x in shards) and (
        len(shards) == 1 or (well_cut and well_filled)
    )
    if shards and not (is_compact and contents.segment(shards[0]).schema.has_row_order):
        contents = _with_merged(contents, shards, next_layer(contents), store)
    contents = without_unused_categories(contents)
    types = contents.summary.columns
    # Parts come out smaller than was reckoned, so more may then fit together.
    while True:
        groups, parts = policy.full_groups(contents.parts, limit), contents.parts
        stale = {part for part in parts if part.dead or lists_forgotten_categories(part, types)}
        contents = _with_parts(contents, groups, stale, store)
        if contents.parts is parts:
            return contents


def with_points(contents: Contents, source: NewPoints, store: MemberStore) -> Contents:
    """Add points as a new layer. A few are merged straight into the layers that they outgrow."""
    build, points = store.gather(source, contents.style)
    layer, size = next_layer(contents), build.indexed * build.record.itemsize
    is_few = isinstance(points, Block) and 0 < size <= store.workspace.block_bytes
    if (
        is_few
        and store.outlasts_the_change
        and (old := policy.layers_to_merge(contents.shards, store.limits, size))
    ):
        assert isinstance(points, Block)
        both = CopiedPoints(contents, old, source.n).with_added(points, source.extreme)
        return _replaced(contents, old, store.shards_of(*store.gather(both, contents.style), layer))
    return _replaced(contents, [], store.shards_of(build, points, layer))


def _with_merged(
    contents: Contents, shards: Sequence[Member], layer: int, store: MemberStore
) -> Contents:
    source = CopiedPoints(contents, shards, max(shard.extent.rows[1] for shard in shards))
    return _replaced(
        contents, shards, store.shards_of(*store.gather(source, contents.style), layer)
    )


def _replaced(contents: Contents, old: Sequence[Member], new: list[Member]) -> Contents:
    gone = set(old)
    return replace(contents, shards=[*(x for x in contents.shards if x not in gone), *new])


def _with_less_overlap(
    contents: Contents, old_files: Collection[MemberFile], merges: int, store: MemberStore
) -> Contents:
    for _ in range(merges):
        large = policy.large_ones(contents.shards, store.limits.member_bytes)
        fresh = {shard for shard in large if shard.file not in old_files}
        group = policy.overlapping_group(large, fresh, contents.summary.history.commits)
        if group is None:
            break
        contents = _with_merged(contents, group, next_layer(contents), store)
    return contents


def _with_parts(
    contents: Contents,
    groups: Sequence[list[Member]],
    rewritten: Collection[Member],
    store: MemberStore,
) -> Contents:
    """Merge each group into one part. A lone part is rewritten only if it is in `rewritten`."""
    parts: list[Member] = []
    for group in groups:
        if len(group) > 1:
            parts += _part_of(contents, [(x, range(x.extent.size)) for x in group], store)
        elif (part := group[0]) in rewritten:
            count = max(1, math.ceil(part.live_bytes / store.limits.member_bytes))
            for ends in pairwise(part.extent.size * i // count for i in range(count + 1)):
                parts += _part_of(contents, [(part, range(*ends))], store)
        else:
            parts.append(part)
    return contents if parts == list(contents.parts) else replace(contents, parts=parts)


def _part_of(
    contents: Contents, pieces: list[tuple[Member, range]], store: MemberStore
) -> list[Member]:
    """Copy the pieces' live rows to a new part, and return it in a list; empty if none is left."""
    first, span = pieces[0]
    first_row = first.extent.rows[0]
    if span and span.start:
        first_row += int(contents.columns(first).rows_at(np.array([span.start]))[0])
    writer = copied_columns(contents, pieces, first_row, store.workspace)
    if not writer.n:
        return []
    return [Member.of_part(store.keep("columns", writer.as_part()), first_row)]
