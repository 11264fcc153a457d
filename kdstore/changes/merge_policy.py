"""Chooses which members a change should merge. Sizes are in bytes, of what is live, unpacked.

Shards that were written together do not overlap, and are a *layer*. A query visits every layer, so
they are kept few: each is several times as large as all the smaller ones together.
"""

import math
import random
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from kdstore.index.members import Member
from kdstore.support.arrays import Floats

# A higher ratio means fewer layers to query, and more times that each point is written. A folder's
# layers are queried by many processes for each one that writes.
RATIO, RATIO_IN_MEMORY = 5, 3

# Anything smaller is rewritten sooner than a second one is made.
_LEAST_BYTES = 32 << 10

# A member is rewritten once one in so many of its rows is deleted.
_DEAD_SHARE = 5

# How many full members one merge may read.
MERGED_MEMBERS = 4

Item = TypeVar("Item")


class Limits(NamedTuple):
    ratio: float
    member_bytes: float


def is_outgrown(size: float, by: float, ratio: float) -> bool:
    return size < max(ratio * by, _LEAST_BYTES)


def smallest_to_merge(
    sizes: Mapping[Item, float], limits: Limits, added: float = 0, stale: Collection[Item] = ()
) -> list[Item]:
    """Choose all up to the largest that is stale, or outgrown by the smaller ones plus `added`."""
    rising, count, total = sorted(sizes, key=sizes.__getitem__), 0, added
    for number, item in enumerate(rising, start=1):
        if total + sizes[item] > MERGED_MEMBERS * limits.member_bytes:
            break
        if total and (item in stale or is_outgrown(sizes[item], total, limits.ratio)):
            count = number
        total += sizes[item]
    return rising[:count]


def layers_to_merge(
    shards: Sequence[Member], limits: Limits, added: float = 0, stale: Collection[Member] = ()
) -> list[Member]:
    sizes: dict[int, float] = defaultdict(float)
    for shard in shards:
        sizes[shard.extent.layer] += shard.live_bytes
    all_stale = sizes.keys() - {shard.extent.layer for shard in shards if shard not in stale}
    chosen = smallest_to_merge(sizes, limits, added, all_stale)
    return [shard for shard in shards if shard.extent.layer in chosen]


def stale(members: Sequence[Member], most_bytes: float) -> list[Member]:
    """Choose members to rewrite, most deleted first, up to `most_bytes`. The rest can wait."""
    chosen = []
    for member in sorted(
        (x for x in members if x.dead_slots and x.dead_slots * _DEAD_SHARE >= x.extent.slots),
        key=lambda x: x.live_slots / x.extent.slots,
    ):
        if most_bytes <= 0:
            break
        chosen.append(member)
        most_bytes -= member.live_bytes
    return chosen


def rewriting_allowance(deleted_bytes: float, member_bytes: float) -> float:
    """Return enough bytes to keep up with deletions, though all shards may go stale at once."""
    return MERGED_MEMBERS * member_bytes + _DEAD_SHARE * deleted_bytes


def recuts_allowed(added_bytes: float, member_bytes: float) -> int:
    """Return how many overlapping groups to cut anew: a new full shard calls for about one."""
    return 1 + math.ceil(2 * added_bytes / member_bytes)


def large_ones(shards: Sequence[Member], member_bytes: float) -> list[Member]:
    return [shard for shard in shards if shard.live_bytes * MERGED_MEMBERS >= member_bytes]


def overlapping_group(
    large: Sequence[Member], fresh: Collection[Member], seed: int
) -> list[Member] | None:
    """Find a few shards of different layers that cover much the same space.

    Layers too large to merge whole would pile up. Cutting such a group anew at least halves the
    space that its boxes cover, and so the number of shards that a query there enters. The search
    starts from the `fresh`, and from a few at random for what earlier changes have left.
    """
    layers = np.array([shard.extent.layer for shard in large])
    if len(set(layers.tolist())) < MERGED_MEMBERS:
        return None
    lows, highs = np.reshape([x.extent.box for x in large], (len(large), 2, -1)).transpose(1, 0, 2)
    starts = [number for number, shard in enumerate(large) if shard in fresh]
    for start in starts + random.Random(seed).sample(range(len(large)), MERGED_MEMBERS):
        common = np.minimum(highs, highs[start]) - np.maximum(lows, lows[start])
        spanned = np.maximum(highs, highs[start]) - np.minimum(lows, lows[start])
        likeness = _share(common.clip(0), spanned)
        group = [start]
        while len(group) < MERGED_MEMBERS:
            likeness[layers == layers[group[-1]]] = -1
            group.append(int(likeness.argmax()))
        whole = highs[group].max(axis=0) - lows[group].min(axis=0)
        if whole.any() and _share(highs[group] - lows[group], whole).sum() >= 2:
            return [large[number] for number in group]
    return None


def _share(widths: Floats, of: Floats) -> Floats:
    """Return each box's volume as a fraction of `of`, over the axes where that has a width."""
    shares = np.divide(widths, of, out=np.ones_like(widths), where=of > 0)
    return np.asarray(shares.prod(axis=1))
