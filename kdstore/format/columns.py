"""What a header says of columns, in an index file or in a folder's file of columns alone."""

from typing import Any, NamedTuple

import numpy as np

from kdstore.format.shape import MAX_NARROW_ROWS, MAX_ROWS
from kdstore.storage.header import Header, field, plan_header

COLUMN_TYPES = (
    *("text", "bool", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
PART_FEATURE, SPARSE_FEATURE, WIDE_FEATURE = "column-part", "sparse-columns", "wide-rows"


class ColumnSpec(NamedTuple):
    name: str
    type: str
    has_missing: bool
    text_bytes: int
    unit: str | None = None
    untyped: bool | None = None  # it has had no value, and is text only for want of a type

    @classmethod
    def from_fields(cls, fields: Any) -> "ColumnSpec":
        return cls(
            field(fields, "name", str),
            field(fields, "type", str),
            field(fields, "has_missing", bool),
            field(fields, "text_bytes", int),
            field(fields, "unit", str, type(None)),
            field(fields, "untyped", bool, type(None)),
        )

    def to_fields(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value is not None}

    def section_sizes(self, number: int, slots: int) -> dict[str, int]:
        if self.type not in COLUMN_TYPES:  # from a later release
            return {}
        if self.type == "text":
            sizes = {"offsets": 8 * (slots + 1), "text": self.text_bytes}
        else:
            sizes = {"values": np.dtype(self.type).itemsize * slots}
        if self.has_missing:
            sizes["missing"] = slots
        return {column_section(number, part): size for part, size in sizes.items()}


def column_section(number: int, part: str) -> str:
    return f"column.{number}.{part}"


def row_bytes_in(header: Header) -> int:
    return 8 if WIDE_FEATURE in header.requires else 4


class ColumnLayout(NamedTuple):
    specs: list[ColumnSpec]
    slots: int  # rows that have values stored
    runs: int | None = None  # of consecutive rows; None if every row has a slot

    @classmethod
    def from_header(cls, header: Header) -> "ColumnLayout":
        """Raises ValueError unless the header describes columns that its sections can hold."""
        content, n = header.content, field(header.content, "n", int)
        layout = cls([ColumnSpec.from_fields(x) for x in field(content, "columns", list)], n)
        if SPARSE_FEATURE in header.requires:
            layout = cls(layout.specs, field(content, "slots", int), field(content, "runs", int))
        if not 0 <= (layout.runs or 0) <= layout.slots <= n <= MAX_ROWS:
            raise ValueError(f"it cannot have values for {layout.slots:,} of {n:,} rows")
        if len({spec.name for spec in layout.specs}) < len(layout.specs):
            raise ValueError("two columns have one name")
        header.require_sections(layout.section_sizes(row_bytes_in(header)))
        return layout

    def to_fields(self) -> dict[str, Any]:
        sparse = {} if self.runs is None else {"slots": self.slots, "runs": self.runs}
        return {"columns": [spec.to_fields() for spec in self.specs], **sparse}

    def section_sizes(self, row_bytes: int) -> dict[str, int]:
        sizes = {}
        if self.runs is not None:
            sizes = {"run_rows": self.runs * row_bytes, "run_slots": (self.runs + 1) * row_bytes}
        for number, spec in enumerate(self.specs):
            sizes |= spec.section_sizes(number, self.slots)
        return sizes

    def to_part_header(self, n: int) -> Header:
        wide = n > MAX_NARROW_ROWS
        used = {PART_FEATURE: True, SPARSE_FEATURE: self.runs is not None, WIDE_FEATURE: wide}
        features = [feature for feature in used if used[feature]]
        sizes = self.section_sizes(8 if wide else 4)
        return plan_header(sizes, {"n": n, **self.to_fields()}, features)
