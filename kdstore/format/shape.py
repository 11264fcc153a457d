"""The arithmetic of the implicit tree: everything here follows from the count and the depth."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from kdstore.support.arrays import Ints

TIER_LEVELS = 3
GROUP = 1 << TIER_LEVELS
MAX_DEPTH = 48
MAX_ROWS = 1 << MAX_DEPTH
MAX_NARROW_ROWS = (1 << 32) - 1
MAX_DIMS = 4096


class Shape(NamedTuple):
    size: int
    depth: int

    @classmethod
    @lru_cache(16)  # a small build asks many times
    def fitting(cls, size: int, leafsize: int) -> "Shape":
        """Return the shallowest tree with at most `leafsize` points in a leaf."""
        return cls(size, (max(size - 1, 0) // leafsize).bit_length())

    @property
    def leaves(self) -> int:
        return 1 << self.depth

    @property
    def tiers(self) -> int:
        return max(self.depth - 1, 0) // TIER_LEVELS + 1

    @property
    def groups(self) -> int:
        return self.first_group(self.tiers)

    def level_of(self, tier: int) -> int:
        return self.depth - TIER_LEVELS * (self.tiers - 1 - tier)

    def tier_below(self, level: int) -> int:
        """Return the first tier at or below a level."""
        return max(0, self.tiers - 1 - (self.depth - level) // TIER_LEVELS)

    def first_group(self, tier: int) -> int:
        # The top tier has one group, and each other has one for each node of the tier above.
        return tier and 1 + ((GROUP ** (tier - 1) - 1) // (GROUP - 1) << self.level_of(0))

    def descendants(self, level: int, node: int, tier: int) -> range:
        levels = self.level_of(tier) - level
        return range(node << levels, (node + 1) << levels)

    def span(self, level: int, node: int) -> tuple[int, int]:
        """Return a node's first position, and one past its last."""
        return node * self.size >> level, (node + 1) * self.size >> level

    def leaf_starts(self, leaves: range) -> Ints:
        """Return the first position of each leaf, and the end of the last."""
        # Split up so that no product overflows 64 bits.
        whole, part = divmod(self.size, self.leaves)
        step = (1 << 62) // self.leaves
        pieces = []
        for first in range(leaves.start, leaves.stop + 1, step):
            start, carried = divmod(first * self.size, self.leaves)
            index = np.arange(min(step, leaves.stop + 1 - first), dtype=np.int64)
            pieces.append(start + index * whole + ((carried + index * part) >> self.depth))
        return np.concatenate(pieces)
