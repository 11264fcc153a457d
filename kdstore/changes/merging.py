"""Rewrites shards together, without their deleted rows."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from kdstore.building.copying import CopiedPoints, stored_values
from kdstore.building.records import Block
from kdstore.building.row_values import RowValues
from kdstore.building.tree_build import TreeBuild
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
    row_bytes = sum(x.live_bytes for x in contents.shards) / max(
        1, sum(x.live_slots for x in contents.shards)
    )
    allowance = policy.rewriting_allowance(deleted * row_bytes, limit)

    def stale() -> list[Member]:
        return policy.stale(
            [x for x in contents.shards if x.dead_slots and store.may_rewrite(x)], allowance
        )

    if shards := policy.layers_to_merge(contents.shards, store.limits, stale=set(stale())):
        contents = _with_merged(contents, shards, next_layer(contents), store)
    for shard in stale():
        contents = _with_merged(contents, [shard], shard.extent.layer, store)
    contents = _with_less_overlap(
        contents, old_files, policy.recuts_allowed(added * row_bytes, limit), store
    )
    return with_deletions_listed(contents, {}, store)


def compacted(contents: Contents, store: MemberStore) -> Contents:
    """Merge all that can be merged. The same object comes back if there is nothing to gain."""
    contents = without_unused_categories(contents)
    shards, limit = contents.shards, store.limits.member_bytes
    layers = {shard.extent.layer for shard in shards}
    # Layer 0 was cut by someone else, and may overlap.
    well_cut = len(layers) == 1 and 0 not in layers
    well_filled = sum(x.live_bytes for x in shards) >= len(shards) * limit * _LEAST_FILL
    if (len(shards) <= 1 or (well_cut and well_filled)) and all(
        _is_settled(x, contents) for x in shards
    ):
        return contents
    return _with_merged(contents, shards, next_layer(contents), store)


def _is_settled(shard: Member, contents: Contents) -> bool:
    """Return whether rewriting it would change nothing."""
    segment = contents.segment(shard)
    return (
        not shard.dead_slots
        and segment.has_row_index
        and segment.schema.style.compress == contents.style.compress
        and not lists_forgotten_categories(shard, contents.summary.columns)
    )


def with_added(
    contents: Contents, build: TreeBuild, values: RowValues, store: MemberStore
) -> Contents:
    """Add rows as a new layer. A few are merged straight into the layers that they outgrow."""
    layer, size = next_layer(contents), build.indexed * build.record.itemsize + values.plain_bytes
    is_few = build.is_in_memory and 0 < size <= store.workspace.block_bytes
    old = (
        policy.layers_to_merge(contents.shards, store.limits, size)
        if is_few and store.outlasts_the_change
        else []
    )
    if old:
        points, room = build.take_points(), store.workspace.room
        assert isinstance(points, Block)
        both = CopiedPoints(contents, old, build.source.n).with_added(points, build.source.extreme)
        build, values = (
            store.gather(both, contents.style),
            stored_values(contents, old, room).followed_by(values, room),
        )
    return _replaced(contents, old, store.shards_of(build, values, layer))


def _with_merged(
    contents: Contents, shards: Sequence[Member], layer: int, store: MemberStore
) -> Contents:
    source = CopiedPoints(contents, shards, max(shard.extent.rows[1] for shard in shards))
    build, values = (
        store.gather(source, contents.style),
        stored_values(contents, shards, store.workspace.room),
    )
    return _replaced(contents, shards, store.shards_of(build, values, layer))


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
