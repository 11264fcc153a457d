"""What one version of an index consists of, whether it is a file, a folder or in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from kdstore._native import kernels
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.format.manifest import Entry, Extent, Manifest, Summary
from kdstore.format.schema import SPLIT_RULES, Style, default_leafsize
from kdstore.format.sources import Sources
from kdstore.index.columns import StoredColumns
from kdstore.index.members import Member, MemberFile
from kdstore.index.segment import Segment
from kdstore.storage.header import damaged
from kdstore.support.arrays import STEP_VALUES, Bytes, Floats, Ints, has_bits
from kdstore.support.errors import FormatError

_PIECE_BYTES = 2 << 20
_SLOT_BYTES = 32  # what a slot's number and row take while its values are read

# A few live rows, by their holder: their slots, which rise, and their numbers.
Listed: TypeAlias = dict[Member, tuple[Ints, Ints]]


@dataclass(eq=False)
class Contents:
    name: str  # for messages
    summary: Summary
    shards: Sequence[Member]
    sources: Sources
    parts: Sequence[Member] | None = None  # in which a released index has its columns, in row order

    @classmethod
    def of_segment(cls, segment: Segment) -> "Contents":
        schema, file, container = segment.schema, MemberFile.of_segment(segment), segment.container
        types, rows, parts = {x.name: x.type for x in segment.specs}, (0, schema.n), None
        summary = Summary(
            schema.n, segment.geometry, types, schema.metadata, schema.style, schema.history
        )
        shard = Member(
            file, Extent(schema.n_indexed, rows, unplaced=schema.slots - schema.n_indexed)
        )
        if types and not schema.has_leaf_columns:
            parts = [Member(file, Extent(file.part.slots, rows))]
        return cls(container.name, summary, [shard], Sources.read(container), parts)

    @property
    def holders(self) -> Sequence[Member]:
        """The members that hold the columns."""
        return self.shards if self.parts is None else self.parts

    @property
    def members(self) -> list[Member]:
        return [*self.shards, *(self.parts or ())]

    @property
    def has_every_row(self) -> bool:
        """Whether each of its `n` rows has a live slot."""
        return sum(x.live_slots for x in self.holders) == self.summary.n

    @property
    def column_types(self) -> dict[str, ColumnType]:
        """The types of the columns that this release can read."""
        return {name: x for name, x in self.summary.columns.items() if x.is_known}

    @property
    def key(self) -> str | None:
        """The name of the column whose values tell its rows apart."""
        name = self.summary.style.key if self.summary.style else None
        own = None if name is None else self.summary.columns.get(name)
        return name if own and own.can_be_key else None

    @property
    def style(self) -> Style:
        return self.summary.style or common_style(self.segments(), self.summary.geometry.dims)

    def deletion_lists(self) -> list[MemberFile]:
        return list(dict.fromkeys(x.file for member in self.members for x in member.deleted))

    def files(self) -> list[MemberFile]:
        return [*dict.fromkeys(x.file for x in self.members), *self.deletion_lists()]

    def to_manifest(self) -> Manifest:
        numbers = {file: number for number, file in enumerate(self.deletion_lists())}

        def entry(member: Member) -> Entry:
            deleted = [[numbers[x.file], x.start, x.stop] for x in member.deleted]
            return Entry(member.file.entry, member.extent, deleted, member.dead_unplaced)

        assert self.parts is None
        return Manifest(
            self.summary, list(map(entry, self.shards)), None, [file.entry for file in numbers]
        )

    def segment(self, shard: Member) -> Segment:
        found, extent = shard.file.segment, shard.extent
        same_space = found.geometry.space == self.summary.geometry.space
        same_size = (found.shape.size, found.slots) == (extent.size, extent.slots)
        if not (same_space and same_size and found.n <= extent.rows[1]):
            raise self.misdescribes(shard)
        return found

    def segments(self) -> list[Segment]:
        return list(map(self.segment, self.shards))

    def live_tree(self, shard: Member) -> kernels.Segment:
        self.segment(shard)
        if (tree := shard.live_tree()).live_count != shard.live:
            raise self.misdescribes(shard)
        return tree

    def columns(self, holder: Member) -> StoredColumns:
        if self.parts is None:
            self.segment(holder)
            return holder.file.columns
        found, (first, stop) = holder.file.part, holder.extent.rows
        if (found.n, found.slots) != (stop - first, holder.extent.size):
            raise self.misdescribes(holder)
        return found

    def columns_with(self, holder: Member, name: str) -> StoredColumns:
        if name not in (columns := self.columns(holder)).specs:
            raise self.misdescribes(holder)
        return columns

    def misdescribes(self, member: Member) -> FormatError:
        name = repr(member.file.entry.name) if member.file.entry.name else "what it embeds"
        return damaged(self.name, f"it does not describe {name}")

    def live_points(
        self, shards: Sequence[Member], step_values: int = STEP_VALUES, kept: Bytes | None = None
    ) -> Iterator[tuple[Segment, Ints, Floats]]:
        """Yield runs of live rows with their segment and their own coordinates, in leaf order."""
        for shard in shards:
            segment, tree = self.segment(shard), self.live_tree(shard)
            with segment.container.reading_all():
                for start, stop in segment.steps(step_values):
                    yield segment, *tree.live_points(start, stop, kept)

    def listed(self, places: Ints, rows: Ints) -> Listed:
        """Sort rows by their places in the holders, leaving out repeats and those with none."""
        rows = rows[places >= 0]
        places, firsts = np.unique(places[places >= 0], return_index=True)
        numbers, slots = np.divmod(places, 1 << kernels.POSITION_BITS)
        ends = [*np.flatnonzero(np.diff(numbers, prepend=-1)), len(places)]
        return {
            self.holders[numbers[a]]: (slots[a:b], rows[firsts[a:b]]) for a, b in pairwise(ends)
        }

    def live_slots(
        self, holder: Member, kept: Bytes | Listed | None = None, most_bytes: int = _PIECE_BYTES
    ) -> Iterator[tuple[Ints, Ints]]:
        """Yield runs of a holder's live slots and their rows; with `kept`, only those kept."""
        step = max(1, most_bytes // _SLOT_BYTES)
        if not isinstance(kept, dict):
            yield from self._scanned_slots(holder, kept, step)
        elif holder in kept:
            slots, rows = kept[holder]
            yield from (
                (slots[x : x + step], rows[x : x + step]) for x in range(0, len(rows), step)
            )

    def _scanned_slots(
        self, holder: Member, kept: Bytes | None, step: int
    ) -> Iterator[tuple[Ints, Ints]]:
        container, count = self.columns(holder).container, holder.extent.slots
        with container.reading_all():
            for span in (range(start, min(count, start + step)) for start in range(0, count, step)):
                slots = np.arange(span.start, span.stop)
                if self.parts is None:
                    rows = holder.file.segment.native.rows(span.start, span.stop)
                else:
                    rows = holder.extent.rows[0] + holder.file.part.rows_at(slots)
                if kept is not None or holder.deleted:
                    live = holder.live_flags(span) & (kept is None or has_bits(kept, rows))
                    slots, rows = slots[live], rows[live]
                yield slots, rows
                container.release()

    def live_values(
        self,
        name: str,
        holders: Sequence[Member] | None = None,
        kept: Bytes | Listed | None = None,
        most_bytes: int = _PIECE_BYTES,
    ) -> Iterator[Values]:
        """Yield a column's values in pieces, for the slots that `live_slots` gives."""
        own = self.summary.columns[name]
        for holder in self.holders if holders is None else holders:
            for slots, _ in self.live_slots(holder, kept, most_bytes):
                yield from self.columns_with(holder, name).read(name, own, slots, most_bytes)


def common_style(segments: Sequence[Segment], dims: int) -> Style:
    """Return the narrowest type that fits them all, the largest leafsize and the first split."""
    styles = [segment.schema.style for segment in segments]
    return Style(
        "float32" if {x.dtype for x in styles} == {"float32"} else "float64",
        max((x.leafsize for x in styles), default=default_leafsize(dims)),
        next((x.split for x in styles), SPLIT_RULES[0]),
        any(x.compress for x in styles),
    )
