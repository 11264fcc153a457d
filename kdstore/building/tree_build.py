"""Turns a source of points into a tree, and that into the plan of a file."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol, Self

import numpy as np

from kdstore._native import kernels
from kdstore.building.external import ExternalBuild, Spool
from kdstore.building.records import Block, record_dtype, to_block, to_records
from kdstore.building.row_values import RowValues
from kdstore.building.segment_plan import SegmentPlan, add_values
from kdstore.building.subtrees import TreeWriter
from kdstore.building.workspace import Shares, Workspace
from kdstore.format.geometry import Geometry
from kdstore.format.history import History
from kdstore.format.integers import Grid
from kdstore.format.schema import Schema, Style, needs_wide_rows
from kdstore.index.segment import Segment
from kdstore.storage.draft import Blueprint, Draft
from kdstore.support.arrays import Array, DType

_HUGE_PAGES_FROM_BYTES = 16 << 20  # below it, a few would be a large share of the budget

# With more, a query reads so many leaves that unpacking them would double its time.
_MOST_PACKED_DIMS = 4

# Which points show the grids. At even steps, regular data would seem to lie on a coarser one.
_SCATTERED = np.arange(1024) ** 3 * 2_654_435_761 >> 7


class PointSource(Protocol):
    geometry: Geometry
    dtype: DType
    known_rows: int | None
    rows_read: int
    extreme: bool

    @property
    def n(self) -> int: ...
    def in_place(self, shares: Shares) -> Block | None: ...
    def blocks(self, shares: Shares) -> Iterator[Block]: ...


def _suit_packing(grids: list[Grid]) -> bool:
    return len(grids) <= _MOST_PACKED_DIMS and any(step for step, *_ in grids)


class TreeBuild:
    def __init__(self, source: PointSource, style: Style, workspace: Workspace) -> None:
        self.source, self.style, self.workspace = source, style, workspace
        self.record = record_dtype(source.geometry, source.dtype)
        self.shares = workspace.shares(self.record, style.leafsize)
        self.indexed = 0
        self._points: Block | Spool | None = None  # until they are in the tree

    def least_disk_bytes(self) -> int:
        """Return the bytes that the file and scratch will need, if no row is skipped."""
        rows = self.source.known_rows or 0
        schema = self._schema()._replace(n=rows, n_indexed=rows, slots=rows)
        plain = schema.to_header(schema.section_sizes()).file_bytes
        return plain + (rows * self.record.itemsize if rows > self.shares.subtree else 0)

    def gather(self, most_held: float = np.inf) -> Self:
        """Read all the input: into memory while it fits, else onto disk."""
        self._points = self._gathered(most_held)
        return self

    def take_points(self) -> Block | Spool:
        """Hand over what was gathered, so that its memory can go as soon as it has been used."""
        points, self._points = self._points, None
        assert points is not None
        return points

    def take_spool(self) -> Spool:
        if isinstance(points := self.take_points(), Spool):
            return points
        assert self.workspace.scratch is not None
        spool = Spool(self.workspace.scratch, self.record, self.shares)
        for start in range(0, self.indexed, self.shares.block):
            spool.append(
                to_records(points.part(slice(start, start + self.shares.block)), self.record)
            )
        return spool

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self._points, Block)

    def _gathered(self, most_held: float) -> Block | Spool:
        known, shares, reporter = self.source.known_rows, self.shares, self.workspace.reporter
        most_held = min(most_held, shares.subtree)
        reporter.begin("reading", known)
        fits = known is None or known <= most_held
        if fits and (whole := self.source.in_place(shares)):
            self.indexed = len(whole.points)
            reporter.advance(self.indexed)
            return whole
        stream = self._records()
        held: list[Array] = []
        for records in stream if fits else ():
            held.append(records)
            if self.indexed > most_held:
                break
        if self.workspace.scratch is None or (fits and self.indexed <= most_held):
            return self._joined(held)
        spool = Spool(self.workspace.scratch, self.record, shares)
        while held:
            spool.append(held.pop(0))
        for records in stream:
            spool.append(records)
        return spool

    def _records(self) -> Iterator[Array]:
        counted = 0
        for block in self.source.blocks(self.shares):
            self.indexed += len(block.points)
            self.workspace.reporter.advance(self.source.rows_read - counted)
            counted = self.source.rows_read
            yield to_records(block, self.record)

    def _joined(self, held: list[Array]) -> Block:
        """Join records into one block. Only the caller's data gets here, so it is in row order."""
        records, end = np.empty(self.indexed, self.record), self.indexed
        while held:
            last = held.pop()
            records[end - len(last) : end].view(np.uint8)[:] = last.view(np.uint8)
            end -= len(last)
        block = to_block(records)
        complete = self.indexed == self.source.n
        return block._replace(rows=range(self.indexed)) if complete else block

    def as_file(
        self,
        values: RowValues,
        *,
        with_row_index: bool,
        others: Mapping[str, bytes] = {},
        **facts: Any,
    ) -> Blueprint:
        """Plan the gathered points' file, with `others` as sections and `facts` in its schema."""
        schema, grids = self._schema()._replace(**facts), self._grids()
        if grids is None and not (values.types or with_row_index):
            return self._plain(schema, others)  # which is built where it will stay
        plan = self._planned(schema, grids, self.is_in_memory)
        add_values([plan], values, self.workspace)
        return plan.blueprint(values.types, with_row_index=with_row_index, others=others)

    def as_plan(self, *, in_memory: bool) -> SegmentPlan:
        return self._planned(self._schema(), self._grids(), in_memory and self.is_in_memory)

    def _planned(self, schema: Schema, grids: list[Grid] | None, in_memory: bool) -> SegmentPlan:
        sketch = self.workspace.sketch(self._plain(schema, {}), in_memory=in_memory)
        plan = SegmentPlan(Segment(sketch), self.workspace)
        if grids is not None:
            plan.pack_points(grids)
        return plan

    def _grids(self) -> list[Grid] | None:
        """Return each axis's grid, as a sample shows it; or None if the points stay plain."""
        geometry, points = self.source.geometry, self._points
        if not (
            self.style.compress
            and self.indexed
            and self.style.leafsize <= kernels.MOST_PACKED_LEAFSIZE
        ):
            return None
        assert points is not None
        block = points if isinstance(points, Block) else to_block(points.sample.items())
        own = block.points if block.degrees is None else block.degrees
        sample = (
            own[_SCATTERED % len(own)] if len(own) > len(_SCATTERED) else np.ascontiguousarray(own)
        )
        grids = kernels.grids_of(sample, [(*pair, 1.0, 1) for pair in geometry.scaling or ()])
        return grids if geometry.spherical or _suit_packing(grids) else None

    def _schema(self) -> Schema:
        source = self.source
        return Schema(
            n=source.n,
            n_indexed=self.indexed,
            slots=self.indexed,
            geometry=source.geometry,
            style=self.style,
            wide_rows=needs_wide_rows(max(source.n, source.known_rows or 0)),
            extreme=source.extreme,
            metadata={},
            history=History(),
        )

    def _plain(self, schema: Schema, others: Mapping[str, bytes]) -> Blueprint:
        def fill(draft: Draft) -> None:
            self._write(
                self.take_points(), TreeWriter(schema, draft, self.workspace.workers), draft
            )
            draft.fill(others)

        sizes = schema.section_sizes() | {name: len(content) for name, content in others.items()}
        return Blueprint(schema.to_header(sizes), fill, self.indexed)

    def _write(self, points: Block | Spool, writer: TreeWriter, draft: Draft) -> None:
        reporter = self.workspace.reporter
        if isinstance(points, Spool):
            ExternalBuild(points, writer, reporter).run()
            return
        # Not for a spool: its subtrees would each rewrite part of many huge pages.
        if points.points.nbytes >= _HUGE_PAGES_FROM_BYTES:
            draft.prefer_huge_pages()
        reporter.begin("building", self.indexed)
        writer.write_subtree(0, 0, points, reporter.preview)
        reporter.advance(self.indexed)
