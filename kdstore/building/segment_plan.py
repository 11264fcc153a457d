"""Makes a segment's file from a finished tree: packs its points, and adds columns in leaf order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.building.column_packing import packed_column
from kdstore.building.row_values import RowValues
from kdstore.building.sections import Chunks, Collector, Copied, size_of, write_sections
from kdstore.building.workspace import Workspace
from kdstore.columns.reordering import into_slots
from kdstore.columns.sorting import ORDERING_BYTES, numbered, order_of, sorted_integers
from kdstore.columns.stash import Stash
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.format.columns import ColumnSpec, column_section
from kdstore.format.integers import BLOCK_VALUES, PACKED_WIDTH, Grid
from kdstore.format.schema import SECTION_PARTS
from kdstore.index.segment import Segment
from kdstore.storage.draft import Blueprint
from kdstore.support.arrays import Flags, Ints

# Flat points that would keep more of their size stay plain, which is quicker to search.
_MOST_PACKED_SHARE = 2 / 3

_ROW_INDEX = ("row_order", "row_blocks", "sorted_rows")


class SegmentPlan:
    """A file in the making. It starts as a copy of a segment, which may be a mere sketch."""

    def __init__(
        self,
        tree: Segment,
        workspace: Workspace,
        live_flags: Callable[[range], Flags] | None = None,
    ) -> None:
        """`live_flags` tells which slots have not been deleted, and so may be given values."""
        self._tree, self._workspace, self._live_flags = tree, workspace, live_flags
        self.schema, container = tree.schema, tree.container
        listed = container.header.sections
        self._sections: dict[str, Chunks] = {
            x: [Copied(container, *listed[x])] for x in SECTION_PARTS if x in listed
        }
        self._columns: dict[str, tuple[ColumnSpec, Chunks]] = {
            spec.name: (spec, [Copied(container, *spec.section)])
            for spec in tree.specs
            if self.schema.has_leaf_columns
        }
        self._unplaced: Stash | None = None  # the rows of any slots that the tree lacks

    def pack_points(self, grids: Sequence[Grid]) -> None:
        """Pack a plain tree's points on these grids, unless that would save too little."""
        tree, schema, workspace = self._tree, self.schema, self._workspace
        packer = kernels.LeafPacker(tree.native, list(grids))
        collector, leaves = Collector(packer, workspace.room), tree.shape.leaves
        step = max(1, workspace.block_bytes // (schema.style.leafsize * tree.geometry.m * 8))
        for start in range(0, leaves, step):
            packer.add(min(leaves, start + step), workspace.workers)
            collector.collect()
            tree.container.release()
        packed = collector.as_sections()
        share = sum(map(size_of, packed.values())) / size_of(self._sections["points"])
        if share > _MOST_PACKED_SHARE and not tree.geometry.spherical:
            return
        axes = [(*grid, *base) for grid, base in zip(grids, packer.bases(), strict=True)]
        self.schema = schema._replace(packed_axes=axes)
        self._sections = packed | {
            name: [Copied(tree.container, tree.container.header.sections[name][0], size)]
            for name, size in self.schema.section_sizes().items()
        }

    def add_unplaced(self, rows: Stash) -> None:
        """Give slots to rows that have no point, if it has no such slots yet."""
        if len(rows):
            self._unplaced = rows
            self._set_slots(self.schema.slots + len(rows))

    def drop_unplaced(self) -> None:
        """Take away the slots of rows that have no point, since no column is left for them."""
        if self.schema.slots > self.schema.n_indexed:
            self._set_slots(self.schema.n_indexed)

    def set_column(self, name: str, own: ColumnType, values: Stash, first: int) -> None:
        """Store a column, whose values for this segment's slots start at `first`."""
        read = partial(self._live_values, values, first)
        self._columns[name] = packed_column(name, own, read, self.schema, self._workspace.room)

    def set_missing(self, name: str, own: ColumnType) -> None:
        """Store a column that has no value for any slot."""
        room, slots = self._workspace.room, self.schema.slots
        step = max(1, room.piece_bytes // (8 * (own.length or 1)))

        def read() -> Iterator[Values]:
            return (Values.all_missing(own, min(step, slots - x)) for x in range(0, slots, step))

        self._columns[name] = packed_column(name, own, read, self.schema, room)

    def row_runs(self) -> Iterator[Ints]:
        stop = min(self._tree.slots, self.schema.slots)
        for rows in self._tree.row_runs(self._workspace.block_bytes // 16, stop):
            self._tree.container.release()
            yield rows
        yield from self._unplaced.integers() if self._unplaced else ()

    def blueprint(
        self,
        types: Mapping[str, ColumnType],
        *,
        with_row_index: bool,
        others: Mapping[str, bytes] = {},
    ) -> Blueprint:
        """Plan the file, with just these columns and with the details that their types have."""
        schema = self.schema._replace(has_leaf_columns=bool(types))
        if not self._sections.keys() & {"rows", "packed_rows"}:
            self._sections |= self._packed_rows()
        if with_row_index and not self._sections.keys() & _ROW_INDEX:
            self._sections |= self._row_index()
        sections, fields = {x: self._sections[x] for x in SECTION_PARTS if x in self._sections}, []
        for number, (name, own) in enumerate(types.items()):
            spec, sections[column_section(number)] = self._columns[name]
            is_alike = spec.type.stored_as == own.stored_as
            fields.append((spec._replace(type=own) if is_alike else spec).to_fields())
        sections |= {name: [content] for name, content in others.items()}
        header = schema.to_header(
            {name: size_of(chunks) for name, chunks in sections.items()}, fields
        )
        workspace = self._workspace
        return Blueprint(
            header,
            lambda draft: write_sections(sections, draft, workspace.room, workspace.block_bytes),
            schema.n_indexed,
        )

    def _set_slots(self, slots: int) -> None:
        self.schema = self.schema._replace(slots=slots)
        self._sections = {x: own for x, own in self._sections.items() if SECTION_PARTS[x] != "rows"}

    def _live_values(self, values: Stash, first: int) -> Iterator[Values]:
        end = 0
        for piece in values.between(first, first + self.schema.slots):
            slots = range(end, end := end + len(piece))
            yield piece.without(~self._live_flags(slots)) if self._live_flags else piece

    def _packed_rows(self) -> dict[str, Chunks]:
        array = self._array("rows" if self.schema.packed_axes is None else "packed_rows")
        for rows in self.row_runs():
            array.add(rows)
        return array.as_sections()

    def _row_index(self) -> dict[str, Chunks]:
        schema, room = self.schema, self._workspace.room
        is_plain, span = schema.packed_axes is None, range(schema.n)
        slots, rows = (
            self._array("row_order" if is_plain else "row_blocks"),
            self._array("sorted_rows", rise=True),
        )
        first = 0 if is_plain else schema.n - schema.slots  # if its rows are the last, with no gap
        needs_rows = first > 0 and min(int(x.min()) for x in self.row_runs()) < first
        if ORDERING_BYTES * schema.slots <= room.sorting_bytes:  # which spares two passes
            order = order_of(whole := np.concatenate([np.empty(0, np.int64), *self.row_runs()]))
            pairs: Any = [(whole[order] if needs_rows else None, order)]
        else:
            pairs = sorted_integers(numbered(self.row_runs()), span, room, schema.slots)
        for own_rows, own_slots in pairs:
            slots.add(own_slots if is_plain else own_slots // BLOCK_VALUES)
            if needs_rows:
                rows.add(own_rows)
        return slots.as_sections() | (rows.as_sections() if needs_rows else {})

    def _array(self, name: str, *, rise: bool = False) -> "_SlotArray":
        width = self.schema.row_bytes if self.schema.packed_axes is None else PACKED_WIDTH
        return _SlotArray(
            kernels.IntegerPacker(name, self.schema.slots, width, rise), self._workspace
        )


class _SlotArray(Collector):
    """A section of one integer for each slot."""

    def __init__(self, packer: kernels.IntegerPacker, workspace: Workspace) -> None:
        super().__init__(packer, workspace.room)
        self._add, self._step = packer.add, workspace.block_bytes // 8

    def add(self, values: Any) -> None:
        for start in range(0, len(values), self._step):
            self._add(values[start : start + self._step].astype(np.int64, copy=False))
            self.collect()


def add_values(
    plans: Sequence[SegmentPlan],
    values: RowValues,
    workspace: Workspace,
    *,
    keep_others: bool = True,
) -> None:
    """Store each value in the segment that has its row. The last takes any other rows."""
    if not values.types:
        return
    stored, slots = (
        chain.from_iterable(x.row_runs() for x in plans),
        sum(x.schema.slots for x in plans),
    )
    n = max(plan.schema.n for plan in plans)
    reordering, others = into_slots(
        stored, slots, values.rows, n, workspace.room, keep_others=keep_others
    )
    plans[-1].add_unplaced(others)
    for name, own in values.types.items():
        ordered, first = (
            reordering.applied(values.column(name), Stash.apart(own, workspace.room)),
            0,
        )
        for plan in plans:
            plan.set_column(name, own, ordered, first)
            first += plan.schema.slots
        ordered.discard()
