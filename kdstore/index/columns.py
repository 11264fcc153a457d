"""Checked reads of the values that one file stores for its rows."""

from itertools import pairwise

import numpy as np

from kdstore.format.columns import COLUMN_TYPES, ColumnLayout, column_section, row_bytes_in
from kdstore.storage.container import Container
from kdstore.support.arrays import Array, Flags, Ints


class ColumnPart:
    """The columns of an index file, or of a file that has nothing else. Its rows count from 0."""

    def __init__(self, container: Container) -> None:
        self.container = container
        try:
            self.layout = layout = ColumnLayout.from_header(container.header)
        except ValueError as error:
            raise container.damaged(f"its header is malformed: {error}") from error
        self.n: int = container.header.content["n"]
        self.specs = {x.name: x for x in layout.specs if x.type in COLUMN_TYPES}
        self._numbers = {x.name: number for number, x in enumerate(layout.specs)}
        self._width = row_bytes_in(container.header)

    def slots_of(self, rows: Ints) -> Ints:
        """-1 for a row that has none."""
        if self.layout.runs is None:
            return np.where(rows < self.n, rows, -1)
        first_rows, runs = self._floors("run_rows", rows)
        slots = self._gather("run_slots", np.maximum(runs, 0)) + (rows - first_rows)
        ends = np.minimum(self._gather("run_slots", runs + 1), self.layout.slots)
        return np.where((runs >= 0) & (slots >= 0) & (slots < ends), slots, -1)

    def rows_at(self, slots: Ints) -> Ints:
        if self.layout.runs is None or not len(slots):
            return slots
        first_slots, runs = self._floors("run_slots", slots)
        if runs.min() >= 0 and runs.max() < self.layout.runs:
            rows: Ints = self._gather("run_rows", runs) + (slots - first_slots)
            if rows.min() >= 0 and rows.max() < self.n:
                return rows
        raise self.container.damaged("its columns' runs of rows do not fit its slots")

    def _floors(self, section: str, wanted: Ints) -> Ints:
        return self.container.floors(self.container.unchecked(section), self._width, wanted)

    def _gather(self, section: str, runs: Ints) -> Ints:
        return self.container.gather(section, f"<u{self._width}", runs).astype(np.int64)

    def read(self, name: str, slots: Ints) -> tuple[Array, Flags]:
        """The values, and flags for those that are missing."""
        container, spec, number = self.container, self.specs[name], self._numbers[name]
        missing = np.zeros(len(slots), bool)
        if spec.has_missing:
            missing = container.gather(column_section(number, "missing"), "u1", slots) != 0
        if spec.type != "text":
            stored = "u1" if spec.type == "bool" else spec.type
            values = container.gather(column_section(number, "values"), stored, slots)
            return values.astype(spec.type, copy=False), missing
        offsets = column_section(number, "offsets")
        starts, stops = (container.gather(offsets, "<i8", slots + step) for step in (0, 1))
        if ((starts < 0) | (starts > stops) | (stops > spec.text_bytes)).any():
            raise container.damaged(f"column {name!r} has offsets outside its text")
        text = container.join(column_section(number, "text"), starts, stops).data
        ends = np.cumsum(stops - starts).tolist()
        values = np.empty(len(slots), object)
        try:
            values[:] = [str(text[a:b], "utf-8") for a, b in pairwise([0, *ends])]
        except UnicodeDecodeError as error:
            raise container.damaged(f"column {name!r} holds text that is not UTF-8") from error
        return values, missing
