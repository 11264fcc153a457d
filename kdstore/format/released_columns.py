"""What a released header says of its columns, which lie in row order. Nothing writes these now."""

from typing import Any, NamedTuple

from kdstore.format import kinds
from kdstore.format.columns import ColumnSpec, checked_labels, named_type, with_distinct_names
from kdstore.format.integers import NO_GRID
from kdstore.format.schema import row_bytes_in
from kdstore.format.shape import MAX_ROWS
from kdstore.storage.header import Header, field


class ReleasedLayout(NamedTuple):
    specs: list[ColumnSpec]
    n: int
    slots: int  # rows that have values stored
    runs: int | None  # of consecutive rows; None if every row has a slot

    @classmethod
    def from_header(cls, header: Header) -> "ReleasedLayout":
        """Read the layout. Raise ValueError unless the header's sections can hold its columns."""
        content, runs, width = header.content, None, row_bytes_in(header)
        slots = n = field(content, "n", int)
        if kinds.SPARSE_COLUMNS in header.requires:
            slots, runs = field(content, "slots", int), field(content, "runs", int)
        if not 0 <= (runs or 0) <= slots <= n <= MAX_ROWS:
            raise ValueError(f"it cannot have values for {slots:,} of {n:,} rows")
        if runs is not None:
            header.require_sections({"run_rows": runs * width, "run_slots": (runs + 1) * width})
        listed = enumerate(field(content, "columns", list))
        return cls(with_distinct_names([_spec(header, *x, slots) for x in listed]), n, slots, runs)


def _spec(header: Header, number: int, fields: Any, slots: int) -> ColumnSpec:
    """Describe a column's sections as plain arrays within the whole body."""
    (name, own), text_bytes = named_type(fields), field(fields, "text_bytes", int)
    labels = checked_labels(fields, own) if kinds.CODED_TEXT in header.requires else None
    spec = ColumnSpec(name, own, labels, NO_GRID, {}, 0, (0, header.body_bytes))
    parts = {"missing": (slots, 1)} if field(fields, "has_missing", bool) else {}
    if spec.width:
        parts["values"] = slots, spec.width
    if own.has_bytes:
        parts |= {"offsets": (spec.texts(slots) + 1, 8), "text": (text_bytes, 1)}
    for part, (count, width) in parts.items() if own.is_known else ():
        header.require_sections({(section := f"column.{number}.{part}"): count * width})
        spec.arrays["gaps" if part == "missing" else part] = [*header.sections[section], width]
    return spec._replace(plain_bytes=sum(size for _, size, _ in spec.arrays.values()))
