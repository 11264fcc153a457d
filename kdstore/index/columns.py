"""Checked reads of the values that one file stores for its rows."""

import numpy as np

from kdstore._native import kernels
from kdstore.format.columns import ColumnLayout, column_section, row_bytes_in
from kdstore.storage.container import Container
from kdstore.support.arrays import Array, Flags, Ints
from kdstore.support.forks import once

_PARTS = ("missing", "values", "offsets", "text")  # in the order that the kernels take them


class ColumnPart:
    """The columns of an index file, or of a file that has nothing else. Its rows count from 0."""

    def __init__(self, container: Container) -> None:
        self.container = container
        try:
            self.layout = layout = ColumnLayout.from_header(container.header)
        except ValueError as error:
            raise container.damaged(f"its header is malformed: {error}") from error
        self.n: int = container.header.content["n"]
        self.specs = {x.name: x for x in layout.specs if x.type.is_known}
        self._numbers = {x.name: number for number, x in enumerate(layout.specs)}
        self._width = row_bytes_in(container.header)
        rows, slots = (
            None if layout.runs is None else container.unchecked(section)
            for section in ("run_rows", "run_slots")
        )
        self.slots = kernels.Slots(container.blocks, layout.slots, rows, slots, self._width)
        self._columns: dict[tuple[str, bool], kernels.Column] = {}

    def rows_at(self, slots: Ints) -> Ints:
        if self.layout.runs is None or not len(slots):
            return slots
        container = self.container
        first_slots, runs = container.floors(container.unchecked("run_slots"), self._width, slots)
        if runs.min() >= 0 and runs.max() < self.layout.runs:
            first_rows = container.gather("run_rows", f"<u{self._width}", runs).astype(np.int64)
            rows: Ints = first_rows + (slots - first_slots)
            if rows.min() >= 0 and rows.max() < self.n:
                return rows
        raise container.damaged("its columns' runs of rows do not fit its slots")

    def column(self, name: str, type_name: str) -> kernels.Column:
        """Open a column. If a part has no values of it, and so another type, it reads as gaps."""
        spec = self.specs[name]

        def opened(is_typed: bool) -> kernels.Column:
            sections = {
                x: column_section(self._numbers[name], x) for x in _PARTS[: 4 if is_typed else 1]
            }
            present = spec.section_sizes(self._numbers[name], self.layout.slots)
            own = {
                x: self.container.unchecked(sections[x]) for x in sections if sections[x] in present
            }
            width = spec.value_bytes if is_typed else 0
            return kernels.Column(
                self.container.blocks, repr(name), self.layout.slots, width, *map(own.get, _PARTS)
            )

        is_typed = spec.type.name == type_name
        return once(self._columns, (name, is_typed), lambda: opened(is_typed))

    def stored_run(self, name: str, slots: range) -> Array:
        """Read the numbers or codes of consecutive slots."""
        spec = self.specs[name]
        stored = spec.type.name if spec.labels is None else f"<u{spec.value_bytes}"
        return (
            self._read(name, "values", slots) != 0
            if stored == "bool"
            else self._read(name, "values", slots, stored)
        )

    def missing_run(self, name: str, slots: range) -> Flags | None:
        return self._read(name, "missing", slots) != 0 if self.specs[name].has_missing else None

    def _read(self, name: str, part: str, slots: range, dtype: str = "u1") -> Array:
        section = column_section(self._numbers[name], part)
        return self.container.read(section, dtype, slots.start, slots.stop)
