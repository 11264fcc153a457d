"""The steps of a build, to memory or to a file."""

import errno
import io
import os
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any

import numpy as np

from kdstore.building.budget import Budget, memory_budget
from kdstore.building.column_writer import ColumnWriter
from kdstore.building.external import ExternalBuild, Spool
from kdstore.building.options import Options
from kdstore.building.scratch import Scratch, record_dtype, to_block, to_records
from kdstore.building.source import Block, Source
from kdstore.building.stored import StoredIndex, StoredPoints
from kdstore.building.tree_writer import TreeWriter
from kdstore.format import schema as schemas
from kdstore.format.manifest import MANIFEST_NAME, MEMBER_NAME
from kdstore.format.schema import FEATURES, Schema, default_leafsize
from kdstore.index.folder import published_names
from kdstore.index.snapshot import Snapshot
from kdstore.storage.access import Access
from kdstore.storage.container import Container
from kdstore.storage.draft import Draft, allocate
from kdstore.storage.header import Head
from kdstore.storage.publish import Publication, require_index
from kdstore.support.arrays import Array, Bytes
from kdstore.support.errors import FormatError
from kdstore.support.progress import Listener, Reporter

_UNLIMITED_BYTES = 1 << 62
_COPY_STEP_BYTES = 64 << 20
_HUGE_PAGES_FROM_BYTES = 16 << 20  # below it, a few would be a large share of the budget


def build_in_memory(data: Any, options: Options) -> Container:
    columns = ColumnWriter(io.BytesIO)
    return _to_memory(Source(data, options, columns), columns, options)


def rebuild_in_memory(snapshot: Snapshot, kept: Bytes) -> Container:
    """A tree of the points whose rows have a bit in `kept`, with no columns."""
    options = Options.plain(None, "variance", {}, 1)
    return _to_memory(StoredPoints(snapshot, kept), ColumnWriter(io.BytesIO), options)


def build_file(
    data: Any,
    path: str,
    options: Options,
    memory: str | float | None,
    progress: Listener,
    access: Access | None = None,
) -> Container:
    return _to_file(partial(Source, data, options), path, options, memory, progress, access)


def save(
    snapshot: Snapshot, path: str, memory: str | float | None, progress: Listener, workers: int
) -> None:
    """Write one file, in the current format. Damage is not passed on."""
    if snapshot.is_one_tree:
        step_bytes = min(memory_budget(memory) // 4, _COPY_STEP_BYTES)
        with closing(Reporter(progress)) as reporter:
            reporter.begin("writing", snapshot.engine.live_count)
            _copy(snapshot.head, path, step_bytes)
            reporter.advance(snapshot.engine.live_count)
    else:
        options = Options.plain(snapshot.leafsize, snapshot.split, snapshot.metadata, workers)
        _to_file(partial(StoredIndex, snapshot), path, options, memory, progress, None)


def _to_memory(source: Source | StoredPoints, columns: ColumnWriter, options: Options) -> Container:
    build = _Build(source, options, _UNLIMITED_BYTES, columns, Reporter(None))
    points = build.gather(None)
    schema = build.schema()
    header = schema.to_header()
    draft = Draft(header, allocate(header.file_bytes), options.workers)
    return Container(draft.bytes, build.write(points, schema, draft))


def _to_file(
    make_source: Callable[[ColumnWriter], Source | StoredPoints],
    path: str,
    options: Options,
    memory: str | float | None,
    progress: Listener,
    access: Access | None,
) -> Container:
    budget_bytes = memory_budget(memory)
    with (
        closing(Reporter(progress)) as reporter,
        Publication(path, check_replaced=_require_lone_index, access=access) as output,
        Scratch(output.folder, options.workers) as scratch,
    ):
        columns = ColumnWriter(scratch.new_file)
        build = _Build(make_source(columns), options, budget_bytes, columns, reporter)
        output.require_space(build.least_disk_bytes())
        points = build.gather(scratch)
        schema = build.schema()
        header = schema.to_header()
        draft = Draft(header, output.reserve(header.file_bytes), options.workers)
        build.write(points, schema, draft)
        del points, draft  # there may be room for only one map of the file
        reporter.begin("writing", schema.n_indexed)
        output.write_back(lambda fraction: reporter.preview(int(fraction * schema.n_indexed)))
        # Opened before the rename, so that it is this build's file even if another races it.
        container = Container.open(output.temporary_path, FEATURES, known_as=path)
        output.commit()
        reporter.advance(schema.n_indexed)
    return container


def _copy(container: Container, path: str, step_bytes: int) -> None:
    header = container.header
    with Publication(path, check_replaced=_require_lone_index) as output, container.reading_all():
        container.verify_head()
        draft = Draft(header, output.reserve(header.file_bytes), workers=1)
        for start in range(0, header.body_bytes, step_bytes):
            stop = min(header.body_bytes, start + step_bytes)
            container.read_body(start, stop, draft.body[start:stop])
            container.release()
            draft.release()
        if draft.finish(step_bytes).digest != container.digest:
            raise container.damaged("it changed while it was being copied")
        output.commit()


def _require_lone_index(path: str, status: os.stat_result) -> None:
    require_index(path, status)
    folder, name = os.path.split(path)
    with suppress(FormatError):  # a damaged folder is there to be replaced
        if (name == MANIFEST_NAME or MEMBER_NAME.fullmatch(name)) and name in published_names(
            folder
        ):
            message = "Refusing to replace a published file of a folder; write the folder anew"
            raise FileExistsError(errno.EEXIST, message, path)


class _Build:
    def __init__(
        self,
        source: Source | StoredPoints,
        options: Options,
        budget_bytes: int,
        columns: ColumnWriter,
        reporter: Reporter,
    ) -> None:
        self._options, self._columns, self._reporter = options, columns, reporter
        self._source = source
        self._leafsize = options.leafsize or default_leafsize(source.geometry.dims)
        self._record = record_dtype(source.geometry, source.dtype)
        self._budget = Budget(budget_bytes, self._record, self._leafsize)
        self._indexed = 0

    def least_disk_bytes(self) -> int:
        """What the file and scratch are already known to need."""
        rows = self._source.known_rows
        if rows is None or self._options.skip_invalid:
            return 0
        scratch = rows * self._record.itemsize if rows > self._budget.subtree else 0
        return scratch + self.schema()._replace(n=rows, n_indexed=rows).to_header().file_bytes

    def schema(self) -> Schema:
        source = self._source
        return Schema(
            n=source.n,
            n_indexed=self._indexed,
            geometry=source.geometry,
            leafsize=self._leafsize,
            split=self._options.split,
            dtype=source.dtype.type.__name__,  # dtype.name is slow enough to show in small builds
            wide_rows=max(source.n, source.known_rows or 0) > schemas.MAX_NARROW_ROWS,
            extreme=source.extreme,
            columns=self._columns.specs(),
            metadata=self._options.metadata,
        )

    def gather(self, scratch: Scratch | None) -> Block | Spool:
        """Read all the input: into memory while it fits, else onto disk."""
        known, budget = self._source.known_rows, self._budget
        self._reporter.begin("reading", known)
        fits = known is None or known <= budget.subtree
        if fits and (whole := self._source.in_place(budget)):
            self._indexed = len(whole.points)
            self._reporter.advance(self._indexed)
            return whole
        stream = self._records()
        held: list[Array] = []
        for records in stream if fits else ():
            held.append(records)
            if self._indexed > budget.subtree:
                break
        if scratch is None or (fits and self._indexed <= budget.subtree):
            return self._joined(held)
        spool = Spool(scratch, self._record, budget)
        while held:
            spool.append(held.pop(0))
        for records in stream:
            spool.append(records)
        return spool

    def _records(self) -> Iterator[Array]:
        counted = 0
        for block in self._source.blocks(self._budget):
            self._indexed += len(block.points)
            self._reporter.advance(self._source.rows_read - counted)
            counted = self._source.rows_read
            yield to_records(block, self._record)

    def _joined(self, held: list[Array]) -> Block:
        """Only a Source gets here, and its records are in row order."""
        records, end = np.empty(self._indexed, self._record), self._indexed
        while held:
            last = held.pop()
            records[end - len(last) : end].view(np.uint8)[:] = last.view(np.uint8)
            end -= len(last)
        block = to_block(records)
        complete = self._indexed == self._source.n
        return block._replace(rows=range(self._indexed)) if complete else block

    def write(self, points: Block | Spool, schema: Schema, draft: Draft) -> Head:
        writer = TreeWriter(schema, draft, self._options.workers)
        if isinstance(points, Spool):
            ExternalBuild(points, writer, self._reporter).run()
        else:
            # Not for a spool: its subtrees would each rewrite part of many huge pages.
            if points.points.nbytes >= _HUGE_PAGES_FROM_BYTES:
                draft.prefer_huge_pages()
            self._reporter.begin("building", self._indexed)
            writer.write_subtree(0, 0, points, self._reporter.preview)
            self._reporter.advance(self._indexed)
        del writer
        self._columns.copy_to(draft, self._budget.step_bytes)
        return draft.finish(self._budget.step_bytes)
