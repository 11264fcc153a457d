"""Collects per-row values as they stream by, and copies them into the index at the end."""

from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np

from kdstore.arguments.columns import Incoming, incoming
from kdstore.building.column_spool import ColumnValues, Pieces
from kdstore.format.column_types import ColumnType, within_header
from kdstore.format.columns import ColumnLayout, column_section, row_bytes_in
from kdstore.storage.draft import Blueprint, Draft
from kdstore.support.arrays import Ints

MAX_COLUMNS = 1024

_RUN_BYTES = 16


class ColumnWriter:
    def __init__(
        self, new_scratch: Callable[[], IO[bytes]], types: Mapping[str, ColumnType] | None = None
    ) -> None:
        """Given an index's `types`, the values must fit those."""
        self._pieces = Pieces(new_scratch)
        self._columns: dict[str, ColumnValues] | None = None
        self._is_for_an_index = types is not None
        if types is not None:
            self._columns = {name: ColumnValues(name, self._pieces, types[name]) for name in types}
        self._traces = [name for name, own in (types or {}).items() if own.traces]
        self._slots = 0
        self.n = 0  # one past the last row
        self._runs: list[range] = []  # of scratch, with each run's first row and slot

    def append(self, columns: dict[Any, Any], count: int, step_bytes: int) -> None:
        """The next rows. Those that come from no file need not say which."""
        columns = {name: [None] * count for name in self._traces if name not in columns} | columns
        readers = {name: incoming(name, values, count) for name, values in columns.items()}
        self._append(readers, count, step_bytes)
        self.n += count

    def append_at(self, rows: Ints, readers: Mapping[str, Incoming], step_bytes: int) -> None:
        """Later rows, which rise."""
        if not len(rows):
            return
        starts = np.flatnonzero(np.diff(rows, prepend=self.n - 1 if self._slots else -2) != 1)
        runs = np.stack([rows[starts], self._slots + starts], 1)
        self._runs.append(self._pieces.store(runs.tobytes()))
        self._append(readers, len(rows), step_bytes)
        self.n = int(rows[-1]) + 1

    def _append(self, readers: Mapping[str, Incoming], count: int, step_bytes: int) -> None:
        for name, column in self._check_names(list(readers)).items():
            column.append(readers[name], count, step_bytes)
        self._slots += count

    def _check_names(self, names: list[Any]) -> dict[str, ColumnValues]:
        if self._columns is None:
            if len(names) > MAX_COLUMNS:
                raise ValueError(f"an index holds at most {MAX_COLUMNS} columns, not {len(names)}")
            self._columns = {name: ColumnValues(name, self._pieces, None) for name in names}
        if len(names) != len(self._columns) or set(names) != set(self._columns):
            first = self._is_for_an_index and not self._slots
            what = "what is appended" if first else f"the chunk at row {self._slots}"
            raise ValueError(f"{what} has columns {names}, but the index has {list(self._columns)}")
        return self._columns

    def layout(self, n: int) -> ColumnLayout:
        """Once all rows have come, in a file that numbers them below `n`."""
        specs = [column.finish() for column in (self._columns or {}).values()]
        types = within_header({spec.name: spec.type for spec in specs})
        specs = [spec._replace(type=types[spec.name]) for spec in specs]
        if not specs or self._slots == n:
            return ColumnLayout(specs, n)
        return ColumnLayout(specs, self._slots, sum(map(len, self._runs)) // _RUN_BYTES)

    def as_part(self, step_bytes: int, *, with_details: bool = False) -> Blueprint:
        """The types' details are the manifest's. A part has them only to tell its writer."""
        layout = self.layout(self.n)
        if not with_details:
            specs = [x._replace(type=ColumnType(x.type.name)) for x in layout.specs]
            layout = layout._replace(specs=specs)
        header = layout.to_part_header(self.n)
        return Blueprint(header, lambda draft: self.copy_to(draft, self.n, step_bytes))

    def copy_to(self, draft: Draft, n: int, step_bytes: int) -> None:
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
                    section[start:end] = np.frombuffer(self._pieces.load(extent), np.uint8)
                    if end - settled >= step_bytes or end == len(section):
                        draft.settle(name, settled, end)
                        draft.release()
                        settled = end

    def _copy_runs(self, draft: Draft) -> None:
        dtype, end = f"<u{row_bytes_in(draft.header)}", 0
        rows, slots = (draft.section(name).view(dtype) for name in ("run_rows", "run_slots"))
        for extent in self._runs:
            runs = np.frombuffer(self._pieces.load(extent), np.int64).reshape(-1, 2)
            start, end = end, end + len(runs)
            rows[start:end], slots[start:end] = runs.T
            draft.release()
        slots[end] = self._slots
