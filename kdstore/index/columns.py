"""Checked reads of the values that one file stores for its rows."""

import numpy as np

from kdstore._native import kernels
from kdstore.format.columns import ColumnLayout, column_section, row_bytes_in
from kdstore.storage.container import Container
from kdstore.support.arrays import Array, Bytes, Flags, Ints
from kdstore.support.forks import once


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
        self._columns: dict[str, kernels.Column] = {}
        self._labels: dict[str, list[str]] = {}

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
        """A run with no values has no type of its own. Any value of another type is damage."""
        spec = self.specs[name]
        if spec.type.name != type_name:
            return self._native(name, self.layout.slots, "missing")
        return once(self._columns, name, lambda: self._whole(name))

    def labels(self, name: str) -> list[str] | None:
        """The texts that its codes stand for, if it has codes."""
        if (count := self.specs[name].labels) is None:
            return None

        def decoded() -> list[str]:
            texts = self._native(name, count, "offsets", "text")
            return list(texts.read(np.arange(count), np.dtype(object)))

        return once(self._labels, name, decoded)

    def stored_run(self, name: str, slots: range) -> tuple[Array, Flags | None]:
        """The numbers or codes of consecutive slots, and flags for those that are missing."""
        spec, number = self.specs[name], self._numbers[name]
        stored = spec.type.name if spec.labels is None else f"<u{spec.value_bytes}"

        def read(part: str, dtype: str) -> Array:
            return self.container.read(column_section(number, part), dtype, slots.start, slots.stop)

        values = read("values", "u1") != 0 if stored == "bool" else read("values", stored)
        return values, read("missing", "u1") != 0 if spec.has_missing else None

    def is_all_missing(self, name: str) -> bool:
        return bool(self.container.read(column_section(self._numbers[name], "missing"), "u1").all())

    def _whole(self, name: str) -> kernels.Column:
        parts = ["values"] if self.specs[name].value_bytes else ["offsets", "text"]
        return self._native(name, self.layout.slots, "missing", *parts)

    def _native(self, name: str, count: int, *parts: str) -> kernels.Column:
        spec, has_values = self.specs[name], "values" in parts

        def section(part: str) -> Bytes | None:
            if part not in parts or (part == "missing" and not spec.has_missing):
                return None
            return self.container.unchecked(column_section(self._numbers[name], part))

        return kernels.Column(
            self.container.blocks,
            repr(name),
            count,
            section("missing"),
            section("values"),
            spec.value_bytes if has_values else 0,
            section("offsets"),
            section("text"),
            self.labels(name) if has_values else None,
        )
