"""Collects per-row values as they stream by, and copies them into the index at the end."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from kdstore.arguments.columns import pieces_of
from kdstore.building.column_spool import ColumnSpool, SharedScratch
from kdstore.building.workspace import Workspace
from kdstore.columns.values import Values
from kdstore.format.column_types import UNTYPED, ColumnType, within_header
from kdstore.format.columns import ColumnLayout, column_section, row_bytes_in
from kdstore.storage.draft import Blueprint, Draft
from kdstore.support.arrays import Ints

MAX_COLUMNS = 1024

_RUN_BYTES = 16

# What turns a column into its pieces, given the most bytes that one should take.
Pieces = Callable[[int], Iterable[Values]]


class ColumnWriter:
    def __init__(
        self,
        workspace: Workspace,
        types: Mapping[str, ColumnType] | None = None,
        is_blank_in_index: Callable[[str], bool] = lambda name: False,
    ) -> None:
        """Start with no rows. Given an index's `types`, the values must fit those."""
        self._scratch, self._workspace = SharedScratch(workspace.new_scratch), workspace
        self._columns: dict[str, ColumnSpool] | None = None
        self._is_for_an_index = types is not None
        if types is not None:
            self._columns = {
                x: ColumnSpool(x, self._scratch, types[x], is_blank_in_index) for x in types
            }
        self._traces = [name for name, own in (types or {}).items() if own.traces]
        self._slots = 0
        self.n = 0  # one past the last row
        self._runs: list[range] = []  # of scratch, with each run's first row and slot

    def append(self, columns: dict[Any, Any], count: int) -> None:
        """Add the next `count` rows. Columns that trace a row to its file may be left out."""
        absent = {x: Values.all_missing(UNTYPED, count) for x in self._traces if x not in columns}
        self._append(
            {x: partial(pieces_of, x, given, count) for x, given in (absent | columns).items()},
            count,
        )
        self.n += count

    def append_at(self, rows: Ints, columns: Mapping[str, Pieces]) -> None:
        """Add values at ascending `rows`, which come after all rows so far and may have gaps."""
        if not len(rows):
            return
        starts = np.flatnonzero(np.diff(rows, prepend=self.n - 1 if self._slots else -2) != 1)
        self._runs.append(self._scratch.store(np.stack([rows[starts], self._slots + starts], 1)))
        self._append(columns, len(rows))
        self.n = int(rows[-1]) + 1

    def _append(self, columns: Mapping[str, Pieces], count: int) -> None:
        for name, spool in self._check_names(list(columns)).items():
            for values in columns[name](self._workspace.block_bytes):
                spool.append(values)
        self._slots += count

    def _check_names(self, names: list[Any]) -> dict[str, ColumnSpool]:
        if self._columns is None:
            require_few_columns(len(names))
            self._columns = {name: ColumnSpool(name, self._scratch) for name in names}
        if len(names) != len(self._columns) or set(names) != set(self._columns):
            first = self._is_for_an_index and not self._slots
            what = "what is appended" if first else f"the chunk at row {self._slots}"
            raise ValueError(f"{what} has columns {names}, but the index has {list(self._columns)}")
        return self._columns

    def layout(self, n: int) -> ColumnLayout:
        """Describe the columns once all rows have come, for a file that numbers them below `n`."""
        specs = [column.finish() for column in (self._columns or {}).values()]
        types = within_header({spec.name: spec.type for spec in specs})
        specs = [spec._replace(type=types[spec.name]) for spec in specs]
        if not specs or self._slots == n:
            return ColumnLayout(specs, n)
        return ColumnLayout(specs, self._slots, sum(map(len, self._runs)) // _RUN_BYTES)

    def as_part(self, *, with_details: bool = False) -> Blueprint:
        """Plan a column part. It needs its types' details only to tell them to a `ShardWriter`."""
        layout = self.layout(self.n)
        if not with_details:
            specs = [x._replace(type=ColumnType(x.type.name)) for x in layout.specs]
            layout = layout._replace(specs=specs)
        header = layout.to_part_header(self.n)
        return Blueprint(header, lambda draft: self.copy_to(draft, self.n))

    def copy_to(self, draft: Draft, n: int) -> None:
        if self.layout(n).runs is not None:
            self._copy_runs(draft)
        for number, column in enumerate((self._columns or {}).values()):
            for part, extents in column.extents.items():
                name = column_section(number, part)
                section = draft.section(name)
                # Rows from before a part was first needed are left as zeros.
                settled = end = len(section) - sum(map(len, extents))
                for extent in extents:
                    start, end = end, end + len(extent)
                    section[start:end] = self._scratch.load(extent)
                    if end - settled >= self._workspace.step_bytes or end == len(section):
                        draft.settle(name, settled, end)
                        draft.release()
                        settled = end

    def _copy_runs(self, draft: Draft) -> None:
        dtype, end = f"<u{row_bytes_in(draft.header)}", 0
        rows, slots = (draft.section(name).view(dtype) for name in ("run_rows", "run_slots"))
        for extent in self._runs:
            runs = self._scratch.load(extent).view(np.int64).reshape(-1, 2)
            start, end = end, end + len(runs)
            rows[start:end], slots[start:end] = runs.T
            draft.release()
        slots[end] = self._slots


def require_few_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise ValueError(f"an index holds at most {MAX_COLUMNS} columns, not {count}")
