"""Turns a source of points into a blueprint of one tree's file."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from kdstore.building.column_writer import ColumnWriter
from kdstore.building.external import ExternalBuild, Spool
from kdstore.building.records import Block, record_dtype, to_block, to_records
from kdstore.building.subtrees import TreeWriter
from kdstore.building.workspace import Shares, Workspace
from kdstore.format.columns import ColumnLayout
from kdstore.format.geometry import Geometry
from kdstore.format.history import History
from kdstore.format.schema import Schema, default_leafsize, needs_wide_rows
from kdstore.format.sources import Sources
from kdstore.storage.draft import Blueprint, Draft
from kdstore.support.arrays import Array, DType

_HUGE_PAGES_FROM_BYTES = 16 << 20  # below it, a few would be a large share of the budget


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


class TreeBuild:
    def __init__(
        self, source: PointSource, leafsize: int | None, split: str, workspace: Workspace
    ) -> None:
        self.source, self.workspace = source, workspace
        self.leafsize, self.split = leafsize or default_leafsize(source.geometry.dims), split
        self.record = record_dtype(source.geometry, source.dtype)
        self.shares = workspace.shares(self.record, self.leafsize)
        self.indexed = 0

    def least_disk_bytes(self) -> int:
        """Return the bytes that the file and scratch will need, if no row is skipped."""
        rows = self.source.known_rows or 0
        scratch = rows * self.record.itemsize if rows > self.shares.subtree else 0
        schema = self._schema()._replace(n=rows, n_indexed=rows)
        return scratch + schema.to_header({}).file_bytes

    def gather(self, most_held: float = np.inf) -> Block | Spool:
        """Read all the input: into memory while it fits, else onto disk."""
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

    def as_index(
        self,
        points: Block | Spool,
        columns: ColumnWriter,
        metadata: dict[str, Any],
        history: History,
        sources: Sources,
    ) -> Blueprint:
        layout = columns.layout(self.source.n)
        schema = self._schema()._replace(
            has_row_order=bool(layout.specs), columns=layout, metadata=metadata, history=history
        )
        tree, sections = self._blueprint(points, schema, sources.sections()), sources.sections()

        def fill(draft: Draft) -> None:
            tree.fill(draft)
            columns.copy_to(draft, self.source.n)
            draft.fill(sections)

        return tree._replace(fill=fill)

    def as_shard(self, points: Block | Spool, *, with_row_order: bool) -> Blueprint:
        return self._blueprint(points, self._schema()._replace(has_row_order=with_row_order), {})

    def _schema(self) -> Schema:
        source = self.source
        return Schema(
            n=source.n,
            n_indexed=self.indexed,
            geometry=source.geometry,
            leafsize=self.leafsize,
            split=self.split,
            dtype=source.dtype.type.__name__,  # dtype.name is slow enough to show in small builds
            wide_rows=needs_wide_rows(max(source.n, source.known_rows or 0)),
            extreme=source.extreme,
            has_row_order=False,
            columns=ColumnLayout([], source.n),
            metadata={},
            history=History(),
        )

    def _blueprint(
        self, points: Block | Spool, schema: Schema, others: dict[str, bytes]
    ) -> Blueprint:
        unwritten = [points]  # so that their memory goes as soon as they are in the file

        def fill(draft: Draft) -> None:
            writer = TreeWriter(schema, draft, self.workspace.workers)
            self._write(unwritten.pop(), writer, draft)
            if schema.has_row_order:
                writer.write_row_order(self.workspace.budget_bytes // 4)

        return Blueprint(schema.to_header(others), fill, self.indexed)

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
