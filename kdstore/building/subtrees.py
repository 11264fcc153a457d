"""Fills the tree's sections of a draft, one subtree at a time."""

from collections.abc import Callable

import numpy as np

from kdstore._native import kernels
from kdstore.building.records import Block
from kdstore.format.schema import DEGREE_SECTIONS, TREE_SECTIONS, Schema
from kdstore.storage.draft import Draft


class TreeWriter:
    def __init__(self, schema: Schema, draft: Draft, workers: int) -> None:
        self.schema = schema
        self.shape = schema.shape
        self.workers = workers
        self._draft = draft
        self._views = {TREE_SECTIONS: schema.geometry.dims}
        if schema.geometry.spherical:
            self._views[DEGREE_SECTIONS] = 2
        self._kernels = [
            kernels.Writer(
                schema.n_indexed,
                dims,
                self.shape.depth,
                schema.coordinate_bytes,
                schema.row_bytes,
                [draft.section(name) for name in names],
            )
            for names, dims in self._views.items()
        ]

    def write_subtree(
        self, level: int, node: int, block: Block, report: Callable[[int], None]
    ) -> None:
        start, stop = self.shape.span(level, node)
        cycle = self.schema.style.split == "cycle"
        rows = None if isinstance(block.rows, range) else block.rows
        # Degrees are fetched by their places in the block, so rows replace those only afterwards.
        numbers = None
        if rows is not None and block.degrees is None:
            numbers = rows[:, np.newaxis].view(np.uint8)
        extreme = self.schema.extreme or block.degrees is not None  # unit vectors may be tiny
        self._kernels[0].build(
            level, node, block.points, numbers, extreme, cycle, self.workers, report
        )
        if block.degrees is not None:
            self._kernels[1].arrange(level, node, block.degrees, self.workers)
            places = self._draft.section("rows").view(self.schema.row_dtype)[start:stop]
            for at in range(0, len(places), 1 << 14):
                if rows is not None:
                    places[at : at + (1 << 14)] = rows[places[at : at + (1 << 14)]]
        for tier in reversed(range(self.shape.tier_below(level), self.shape.tiers)):
            self._fit(tier, self.shape.descendants(level, node, tier))
        for names, dims in self._views.items():
            point_bytes = dims * self.schema.coordinate_bytes
            self._draft.settle(names[4], start * point_bytes, stop * point_bytes)
        self._draft.settle("rows", start * self.schema.row_bytes, stop * self.schema.row_bytes)
        self._draft.release()

    def write_split(self, level: int, node: int, axis: int, value: float) -> None:
        slot = (1 << level) - 1 + node
        self._draft.section("split_axes").view("<u2")[slot] = axis
        self._draft.section("split_values").view(self.schema.style.dtype)[slot] = value

    def fit_above(self, level: int) -> None:
        """Once every subtree of a level is written, give their ancestors boxes."""
        for tier in reversed(range(self.shape.tier_below(level))):
            self._fit(tier, self.shape.descendants(0, 0, tier))

    def _fit(self, tier: int, nodes: range) -> None:
        for kernel in self._kernels:
            has_splits = kernel is self._kernels[0]
            kernel.fit(tier, nodes.start, nodes.stop, has_splits, self.workers)
