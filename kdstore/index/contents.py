"""What one version of an index consists of, whether it is a file, a folder or in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from kdstore._native import kernels
from kdstore.format.columns import COLUMN_TYPES
from kdstore.format.manifest import Entry, Extent, Manifest, Summary
from kdstore.format.schema import SPLIT_RULES, Style, default_leafsize
from kdstore.format.sources import Sources
from kdstore.index.columns import ColumnPart
from kdstore.index.members import Member, MemberFile
from kdstore.index.segment import Segment
from kdstore.storage.header import damaged
from kdstore.support.arrays import STEP_VALUES, Array, Bytes, Flags, Floats, Ints, offsets_of
from kdstore.support.errors import FormatError


@dataclass(eq=False)
class Contents:
    name: str  # for messages
    summary: Summary
    shards: Sequence[Member]
    parts: Sequence[Member]  # in row order
    sources: Sources
    _first_rows: Ints | None = field(default=None, init=False)

    @classmethod
    def of_segment(cls, segment: Segment) -> "Contents":
        schema, file, container = segment.schema, MemberFile.of_segment(segment), segment.container
        specs = schema.columns.specs
        summary = Summary(
            schema.n,
            segment.geometry,
            {x.name: x.type for x in specs},
            {x.name: x.unit for x in specs if x.unit},
            schema.metadata,
            Style(schema.dtype, schema.leafsize, schema.split),
            schema.history,
            tuple(x.name for x in specs if x.untyped),
        )
        shard = Member(file, Extent(schema.n_indexed, (0, schema.n)))
        parts = [Member.of_part(file, 0)] if specs else []
        return cls(container.name, summary, [shard], parts, Sources.read(container))

    @property
    def column_types(self) -> dict[str, str]:
        """Those that this release can read."""
        return {name: x for name, x in self.summary.column_types.items() if x in COLUMN_TYPES}

    @property
    def style(self) -> Style:
        return self.summary.style or common_style(self.segments(), self.summary.geometry.dims)

    def lists(self) -> list[MemberFile]:
        """Of deletions."""
        members = [*self.shards, *self.parts]
        return list(dict.fromkeys(x.file for member in members for x in member.deleted))

    def files(self) -> list[MemberFile]:
        return [*dict.fromkeys(x.file for x in (*self.shards, *self.parts)), *self.lists()]

    def to_manifest(self) -> Manifest:
        numbers = {file: number for number, file in enumerate(self.lists())}

        def entry(member: Member) -> Entry:
            deleted = [[numbers[x.file], x.start, x.stop] for x in member.deleted]
            return Entry(member.file.entry, member.extent, deleted)

        shards, parts = (list(map(entry, x)) for x in (self.shards, self.parts))
        return Manifest(self.summary, shards, parts, [file.entry for file in numbers])

    def segment(self, shard: Member) -> Segment:
        found, (size, rows, *_) = shard.file.segment, shard.extent
        same_space = found.geometry.space == self.summary.geometry.space
        if not (same_space and found.n <= rows[1] and found.shape.size == size):
            raise self.misdescribes(shard)
        return found

    def segments(self) -> list[Segment]:
        return list(map(self.segment, self.shards))

    def live_tree(self, shard: Member) -> kernels.Segment:
        self.segment(shard)
        return shard.live_tree()

    def columns(self, part: Member) -> ColumnPart:
        found, (size, (first, stop), *_) = part.file.columns, part.extent
        if (found.n, found.layout.slots) != (stop - first, size):
            raise self.misdescribes(part)
        return found

    def misdescribes(self, member: Member) -> FormatError:
        name = repr(member.file.entry.name) if member.file.entry.name else "what it embeds"
        return damaged(self.name, f"it does not describe {name}")

    def live_points(
        self, shards: Sequence[Member], step_values: int = STEP_VALUES, kept: Bytes | None = None
    ) -> Iterator[tuple[Segment, Ints, Floats]]:
        """Runs of rows and their own coordinates, in leaf order."""
        for shard in shards:
            segment, tree = self.segment(shard), shard.live_tree()
            with segment.container.reading_all():
                for start, stop in segment.steps(step_values):
                    yield segment, *tree.live_points(start, stop, kept)

    def read_column(self, name: str, rows: Ints) -> tuple[Array, Flags]:
        """The values of rows below n, and flags for those that are missing."""
        if len(self.parts) == 1 and self.parts[0].live == self.summary.n:  # a slot is its row
            return self.read_slots(self.parts[0], name, rows)
        kind = self.summary.column_types[name]
        values: Array = np.zeros(len(rows), object if kind == "text" else kind)
        missing = np.ones(len(rows), bool)
        for part, places in self.by_part(rows):
            slots = self.columns(part).slots_of(rows[places] - part.extent.rows[0])
            live = (slots >= 0) & ~part.has_lost(slots)
            values[places[live]], missing[places[live]] = self.read_slots(part, name, slots[live])
        return values, missing

    def read_slots(self, part: Member, name: str, slots: Ints) -> tuple[Array, Flags]:
        columns, kind = self.columns(part), self.summary.column_types[name]
        if name not in columns.specs:
            raise self.misdescribes(part)
        values, missing = columns.read(name, slots)
        if columns.specs[name].type == kind:
            return values, missing
        if not missing.all():  # a run with no values has no type of its own
            raise columns.container.damaged(f"its column {name!r} is not {kind}, as in the others")
        return np.zeros(len(slots), object if kind == "text" else kind), missing

    def by_part(self, rows: Ints) -> list[tuple[Member, Ints]]:
        """Each part that could have some of the rows, and their places among them."""
        if len(self.parts) == 1:
            return [(self.parts[0], np.flatnonzero(rows >= self.parts[0].extent.rows[0]))]
        if self._first_rows is None:
            self._first_rows = np.array([x.extent.rows[0] for x in self.parts], np.int64)
        after = self._first_rows.searchsorted(rows, "right")
        # Narrow integers get numpy's radix sort.
        order = np.argsort(after.astype(np.min_scalar_type(len(self.parts))), kind="stable")
        ends = offsets_of(np.bincount(after))
        filled = np.flatnonzero(np.diff(ends)).tolist()
        return [(self.parts[i - 1], order[ends[i] : ends[i + 1]]) for i in filled if i]


def common_style(segments: Sequence[Segment], dims: int) -> Style:
    """The narrowest type that holds every coordinate, the largest leaves and the first's split."""
    schemas = [segment.schema for segment in segments]
    return Style(
        "float32" if {x.dtype for x in schemas} == {"float32"} else "float64",
        max((x.leafsize for x in schemas), default=default_leafsize(dims)),
        next((x.split for x in schemas), SPLIT_RULES[0]),
    )
