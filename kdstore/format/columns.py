"""What a header says of columns, in an index file or in a folder's file of columns alone."""

from typing import Any, NamedTuple

from kdstore.format.column_types import ColumnType
from kdstore.format.shape import MAX_NARROW_ROWS, MAX_ROWS
from kdstore.storage.header import Header, field, plan_header

PART_FEATURE, SPARSE_FEATURE, WIDE_FEATURE = "column-part", "sparse-columns", "wide-rows"
CODED_FEATURE = "coded-text"

MAX_LABELS = 1 << 16


class ColumnSpec(NamedTuple):
    name: str
    type: ColumnType
    has_missing: bool
    text_bytes: int
    labels: int | None = None  # how many texts its codes stand for, if it has codes

    @classmethod
    def from_fields(cls, fields: Any, may_be_coded: bool) -> "ColumnSpec":
        spec = cls(
            field(fields, "name", str),
            ColumnType.from_details(field(fields, "type", str), fields),
            field(fields, "has_missing", bool),
            field(fields, "text_bytes", int),
            field(fields, "labels", int, type(None)) if may_be_coded else None,
        )
        if spec.labels is not None and not (
            spec.type.name == "text" and 0 <= spec.labels <= MAX_LABELS
        ):
            raise ValueError(f"column {spec.name!r} cannot have {spec.labels:,} labels")
        return spec

    def to_fields(self) -> dict[str, Any]:
        fields = self._asdict() | {"type": self.type.name} | self.type.details()
        return {key: value for key, value in fields.items() if value is not None}

    @property
    def value_bytes(self) -> int:
        """The bytes of each number or code; 0 for text without codes."""
        if self.labels is not None:
            return code_bytes(self.labels)
        return 0 if self.type.name == "text" else self.type.dtype.itemsize

    def section_sizes(self, number: int, slots: int) -> dict[str, int]:
        if not self.type.is_known:
            return {}
        sizes = {"values": self.value_bytes * slots} if self.value_bytes else {}
        if self.type.name == "text":
            texts = slots if self.labels is None else self.labels
            sizes |= {"offsets": 8 * (texts + 1), "text": self.text_bytes}
        if self.has_missing:
            sizes["missing"] = slots
        return {column_section(number, part): size for part, size in sizes.items()}


def code_bytes(labels: int) -> int:
    return 1 if labels <= 256 else 2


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
        """Read the layout. Raise ValueError unless the header's sections can hold its columns."""
        content, n = header.content, field(header.content, "n", int)
        coded = CODED_FEATURE in header.requires
        layout = cls([ColumnSpec.from_fields(x, coded) for x in field(content, "columns", list)], n)
        if SPARSE_FEATURE in header.requires:
            layout = cls(layout.specs, field(content, "slots", int), field(content, "runs", int))
        if not 0 <= (layout.runs or 0) <= layout.slots <= n <= MAX_ROWS:
            raise ValueError(f"it cannot have values for {layout.slots:,} of {n:,} rows")
        if len({spec.name for spec in layout.specs}) < len(layout.specs):
            raise ValueError("two columns have one name")
        header.require_sections(layout.section_sizes(row_bytes_in(header)))
        return layout

    @property
    def has_codes(self) -> bool:
        return any(spec.labels is not None for spec in self.specs)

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
        used = {
            CODED_FEATURE: self.has_codes,
            PART_FEATURE: True,
            SPARSE_FEATURE: self.runs is not None,
            WIDE_FEATURE: wide,
        }
        features = [feature for feature in used if used[feature]]
        sizes = self.section_sizes(8 if wide else 4)
        return plan_header(sizes, {"n": n, **self.to_fields()}, features)
