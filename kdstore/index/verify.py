"""Checks that an index is the tree it claims to be, beyond having the right checksums."""

from collections.abc import Sequence

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.coordinates import limits_of
from kdstore.format.shape import GROUP
from kdstore.index.contents import Contents
from kdstore.index.keys import check_keys
from kdstore.index.members import Member
from kdstore.index.segment import Segment
from kdstore.index.snapshot import Snapshot
from kdstore.index.verify_columns import check_columns, check_key_table
from kdstore.storage.header import damaged
from kdstore.support.arrays import STEP_VALUES, Array, Flags, Floats, Ints
from kdstore.support.progress import Reporter

# The most row numbers that are sorted at once, in 128 MB.
_SORTED_ROWS = 1 << 24


def verify(snapshot: Snapshot, reporter: Reporter) -> None:
    contents = snapshot.contents
    reporter.begin("verifying", sum(shard.extent.size for shard in contents.shards))
    for container in snapshot.containers():
        container.verify()
    if (row := repeated_row(contents.segments())) is not None:
        raise damaged(contents.name, f"it holds row {row} twice")
    for segment in contents.segments():
        with segment.container.reading_all():
            _Verifier(Segment(segment.container, as_stored=True)).run(reporter)
    for member in contents.members:
        _check_deletions(contents, member)
    for holder in contents.holders:
        check_columns(contents, holder)
    for shard in contents.shards if contents.summary.columns else ():
        _check_key_of(contents, shard)
    check_keys(contents)
    for shard in contents.shards if snapshot.is_listed else ():
        found, listed = Member.of_shard(shard.file, shard.extent.layer).extent, shard.extent
        same = found._replace(rows=listed.rows, plain_bytes=listed.plain_bytes) == listed
        if not same or found.rows[0] < listed.rows[0]:
            raise contents.misdescribes(shard)


def _check_deletions(contents: Contents, member: Member) -> None:
    stretches = [np.concatenate(list(stretch.pieces())) for stretch in member.deleted]
    slots = np.sort(np.concatenate([np.empty(0, np.int64), *stretches]))
    in_order = all(_rise(stretch, -1) for stretch in stretches) and _rise(slots, -1)
    counted = np.count_nonzero(slots >= member.extent.size) == member.dead_unplaced
    if not (in_order and counted and slots.max(initial=-1) < member.extent.slots):
        raise contents.misdescribes(member)


def _check_key_of(contents: Contents, shard: Member) -> None:
    if (own := contents.segment(shard).schema.style.key) != (key := contents.key):
        raise damaged(contents.name, f"its key is {key!r:.200}, but a shard's is {own!r:.200}")
    if key is not None:
        columns = contents.columns_with(shard, key)
        if not columns.has_values(key, contents.summary.columns[key]):
            raise contents.misdescribes(shard)
        with columns.container.reading_all():
            check_key_table(columns, columns.specs[key])


def _rise(numbers: Ints, above: int) -> bool:
    return bool((np.diff(numbers, prepend=above) > 0).all())


def repeated_row(segments: Sequence[Segment]) -> int | None:
    """Find a row that is stored twice, in memory that follows the points, not their numbers."""
    n, count = max((x.n for x in segments), default=0), sum(x.slots for x in segments)
    if n <= 16 * count:
        return _repeated_bit(segments, n)
    shares = count // _SORTED_ROWS + 1
    for share in range(shares):
        runs = (rows for segment in segments for rows in segment.row_runs())
        own = [rows[_scattered(rows) % shares == share] for rows in runs]
        rows = np.sort(np.concatenate(own or [[]]))
        if len(repeated := rows[1:][rows[1:] == rows[:-1]]):
            return int(repeated[0])
    return None


def _scattered(rows: Array) -> Array:
    """Hash rows, so that no regular numbering puts most of them in one share."""
    return rows.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)


def _repeated_bit(segments: Sequence[Segment], n: int) -> int | None:
    seen = np.zeros(n // 8 + 1, np.uint8)
    for rows in (np.sort(rows) for segment in segments for rows in segment.row_runs()):
        bits = (1 << (rows & 7)).astype(np.uint8)
        repeated = seen[rows >> 3] & bits != 0
        repeated[1:] |= rows[1:] == rows[:-1]
        if repeated.any():
            return int(rows[repeated.argmax()])
        np.add.at(seen, rows >> 3, bits)
    return None


class _Verifier:
    def __init__(self, segment: Segment) -> None:
        self.segment = segment
        self.shape = segment.shape
        # Whether each is the searched one: on a sphere the degrees are a second.
        self.spaces = (True, False) if segment.geometry.spherical else (True,)
        self.step_nodes = max(GROUP, STEP_VALUES // (4 * segment.geometry.dims) // GROUP * GROUP)

    def run(self, reporter: Reporter) -> None:
        leaves_per_step = max(1, self.step_nodes * self.shape.leaves // max(1, self.shape.size))
        for leaves in _runs(self.shape.leaves, min(leaves_per_step, self.step_nodes)):
            reporter.advance(self.check_leaves(leaves))
        for tier in range(self.shape.tiers - 1):
            for nodes in _runs(1 << self.shape.level_of(tier), self.step_nodes // GROUP):
                self.check_parents(tier, nodes)
        for level in range(self.shape.depth):
            for nodes in _runs(1 << level, self.step_nodes // GROUP):
                self.check_splits(level, nodes)
        self.check_rows()

    def require(self, holds: Flags, level: int, nodes: range, cause: str) -> None:
        if not holds.all():
            node = nodes[int(holds.reshape(len(nodes), -1).all(axis=1).argmin())]
            raise self.segment.container.damaged(f"node {node} of level {level} {cause}")

    def check_rows(self) -> None:
        """Check that the unplaced rows rise, and that the index of rows leads to each slot."""
        segment, last_row = self.segment, -1
        for run in _runs(segment.slots, STEP_VALUES):
            rows = segment.rows(run.start, run.stop)
            unplaced = rows[max(0, self.shape.size - run.start) :]
            if not _rise(unplaced, last_row):
                raise segment.container.damaged("its rows that have no point do not rise")
            last_row = unplaced.max(initial=last_row)
            if (
                segment.has_row_index
                and (segment.native.slots_of(rows, None) != np.arange(run.start, run.stop)).any()
            ):
                raise segment.container.damaged("its index of rows is not in the order of the rows")

    def check_leaves(self, leaves: range) -> int:
        """Check some leaves' points, boxes and least rows, and return how many points they hold."""
        starts = self.shape.leaf_starts(leaves)
        positions = np.arange(starts[0], starts[-1])
        filled = np.diff(starts) > 0
        firsts = starts[:-1][filled] - starts[0]

        def fold(extreme: np.ufunc, values: Array, empty: float) -> Array:
            folded = np.full((len(leaves), *values.shape[1:]), empty, values.dtype)
            folded[filled] = extreme.reduceat(values, firsts)
            return folded

        tier, level = self.shape.tiers - 1, self.shape.depth
        points = [self.segment.points_at(positions, searched=searched) for searched in self.spaces]
        self.check_values(points[0], points[-1], leaves)
        for searched, values in zip(self.spaces, points, strict=True):
            tight = np.stack(
                [fold(np.minimum, values, np.inf), fold(np.maximum, values, -np.inf)], 2
            )
            stored = self.segment.boxes(tier, leaves, searched=searched)
            self.require(stored == tight, level, leaves, "has a box that does not fit its points")
        rows = self.segment.rows(starts[0], starts[-1]).astype(self.segment.schema.row_dtype)
        least = fold(np.minimum, rows, np.iinfo(rows.dtype).max)
        self.require(
            self.segment.least_rows(tier, leaves) == least, level, leaves, "has the wrong least row"
        )
        return len(positions)

    def check_values(self, searched: Floats, own: Floats, leaves: range) -> None:
        geometry = self.segment.geometry
        worst = max(kernels.worst_magnitude(searched, 1), kernels.worst_magnitude(own, 1))
        allowed = kernels.EXTREME if self.segment.schema.extreme or geometry.spherical else 0
        error = kernels.RELEASED_VECTOR_ERROR * self.segment.schema.has_released_vectors
        is_off_the_sphere = geometry.spherical and (np.abs(own) > limits_of(geometry)).any()
        if (
            worst > allowed
            or is_off_the_sphere
            or not np.allclose(geometry.to_searched(own, 1), searched, rtol=0, atol=error)
        ):
            raise self.segment.container.damaged(
                f"leaves {leaves[0]} to {leaves[-1]} hold a point that the header does not allow"
            )

    def check_parents(self, tier: int, nodes: range) -> None:
        level = self.shape.level_of(tier)
        for searched in self.spaces:
            holds = self.segment.boxes(tier, nodes, searched=searched) == self.united(
                level, nodes, tier + 1, searched
            )
            self.require(holds, level, nodes, "has a box that does not fit its children")
        children = range(nodes.start * GROUP, nodes.stop * GROUP)
        least = self.segment.least_rows(tier + 1, children).reshape(-1, GROUP).min(axis=1)
        self.require(
            self.segment.least_rows(tier, nodes) == least, level, nodes, "has the wrong least row"
        )

    def united(self, level: int, nodes: range, tier: int, searched: bool) -> Array:
        """Compute the boxes of nodes from those of their descendants in a tier."""
        below = self.shape.level_of(tier) - level
        boxes = self.segment.boxes(
            tier, range(nodes.start << below, nodes.stop << below), searched=searched
        )
        boxes = boxes.reshape(len(nodes), 1 << below, -1, 2)
        return np.stack([boxes[..., 0].min(axis=1), boxes[..., 1].max(axis=1)], axis=2)

    def check_splits(self, level: int, nodes: range) -> None:
        first = (1 << level) - 1
        slots = (first + nodes.start, first + nodes.stop)
        axes = self.segment.container.read("split_axes", "<u2", *slots)
        values = self.segment.container.read(
            "split_values", self.segment.schema.style.dtype, *slots
        )
        self.require(
            axes < self.segment.geometry.dims, level, nodes, "splits an axis that does not exist"
        )
        children = range(2 * nodes.start, 2 * nodes.stop)
        boxes = self.united(level + 1, children, self.shape.tier_below(level + 1), True)
        lefts = 2 * np.arange(len(nodes))
        separates = (boxes[lefts, axes, 1] <= values) & (values <= boxes[lefts + 1, axes, 0])
        self.require(separates, level, nodes, "has a split that does not separate its children")


def _runs(count: int, step: int) -> list[range]:
    return [range(start, min(count, start + step)) for start in range(0, count, step)]
