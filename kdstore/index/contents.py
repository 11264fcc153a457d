"""What one version of an index consists of, whether it is a file, a folder or in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kdstore._native import kernels
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.format.manifest import Entry, Extent, Manifest, Summary
from kdstore.format.schema import SPLIT_RULES, Style, default_leafsize
from kdstore.format.sources import Sources
from kdstore.index.columns import ColumnPart
from kdstore.index.members import Member, MemberFile
from kdstore.index.segment import Segment
from kdstore.storage.header import damaged
from kdstore.support.arrays import STEP_VALUES, Bytes, Floats, Ints, has_bits
from kdstore.support.errors import FormatError

_PIECE_BYTES, _STEP_SLOTS = 8 << 20, 1 << 16


@dataclass(eq=False)
class Contents:
    name: str  # for messages
    summary: Summary
    shards: Sequence[Member]
    parts: Sequence[Member]  # in row order
    sources: Sources

    @classmethod
    def of_segment(cls, segment: Segment) -> "Contents":
        schema, file, container = segment.schema, MemberFile.of_segment(segment), segment.container
        specs = schema.columns.specs
        summary = Summary(
            schema.n,
            segment.geometry,
            {x.name: x.type for x in specs},
            schema.metadata,
            Style(schema.dtype, schema.leafsize, schema.split),
            schema.history,
        )
        shard = Member(file, Extent(schema.n_indexed, (0, schema.n)))
        parts = [Member.of_part(file, 0)] if specs else []
        return cls(container.name, summary, [shard], parts, Sources.read(container))

    @property
    def column_types(self) -> dict[str, ColumnType]:
        """The types of the columns that this release can read."""
        return {name: x for name, x in self.summary.columns.items() if x.is_known}

    @property
    def style(self) -> Style:
        return self.summary.style or common_style(self.segments(), self.summary.geometry.dims)

    def deletion_lists(self) -> list[MemberFile]:
        members = [*self.shards, *self.parts]
        return list(dict.fromkeys(x.file for member in members for x in member.deleted))

    def files(self) -> list[MemberFile]:
        return [*dict.fromkeys(x.file for x in (*self.shards, *self.parts)), *self.deletion_lists()]

    def to_manifest(self) -> Manifest:
        numbers = {file: number for number, file in enumerate(self.deletion_lists())}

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
        """Yield runs of live rows with their segment and their own coordinates, in leaf order."""
        for shard in shards:
            segment, tree = self.segment(shard), shard.live_tree()
            with segment.container.reading_all():
                for start, stop in segment.steps(step_values):
                    yield segment, *tree.live_points(start, stop, kept)

    def column(self, part: Member, name: str) -> kernels.Column:
        columns = self.columns(part)
        if name not in columns.specs:
            raise self.misdescribes(part)
        return columns.column(name, self.summary.columns[name].name)

    def live_slots(
        self, part: Member, span: range, step: int, kept: Bytes | None = None
    ) -> Iterator[tuple[Ints, Ints]]:
        """Yield runs of a part's live slots and their rows; with `kept`, only rows that it has."""
        for start in range(span.start, span.stop, step):
            slots = np.arange(start, min(span.stop, start + step))
            slots = slots[~part.is_deleted(slots)]
            rows = part.extent.rows[0] + self.columns(part).rows_at(slots)
            own = slice(None) if kept is None else has_bits(kept, rows)
            yield slots[own], rows[own]

    def read_slots(
        self, part: Member, name: str, slots: Ints, most_bytes: int = _PIECE_BYTES
    ) -> Iterator[Values]:
        """Yield a column's values at some slots, in pieces of about `most_bytes` at most."""
        column, own = self.column(part, name), self.summary.columns[name]
        while len(slots):
            values = Values(own, *column.read(slots, own.dtype, most_bytes))
            yield values
            slots = slots[len(values) :]

    def live_values(self, name: str, kept: Bytes | None = None) -> Iterator[Values]:
        """Yield all of a column's live values, in pieces."""
        for part in self.parts:
            for slots, _ in self.live_slots(part, range(part.extent.size), _STEP_SLOTS, kept):
                yield from self.read_slots(part, name, slots)
                part.file.container.release()


def common_style(segments: Sequence[Segment], dims: int) -> Style:
    """Return the narrowest type that fits them all, the largest leafsize and the first split."""
    schemas = [segment.schema for segment in segments]
    return Style(
        "float32" if {x.dtype for x in schemas} == {"float32"} else "float64",
        max((x.leafsize for x in schemas), default=default_leafsize(dims)),
        next((x.split for x in schemas), SPLIT_RULES[0]),
    )
