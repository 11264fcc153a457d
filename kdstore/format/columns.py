"""What a header says of the columns that lie beside its points."""

from typing import Any, NamedTuple

from kdstore._native import kernels
from kdstore.format.column_types import ColumnType
from kdstore.format.integers import NO_GRID, Grid, Place, checked_grid, checked_place
from kdstore.storage.header import Header, field

MAX_COLUMNS = 1024
MAX_LABELS = 1 << 16

MISSING, USUAL_NAN = 1, 2  # among its gaps

SUMMARY_ARRAYS = ("least", "greatest", "flags", "masks")
HAS_VALUES = 2  # among a summary's flags
MASK_WORDS = 4


class ColumnSpec(NamedTuple):
    name: str
    type: ColumnType
    labels: int | None  # how many texts its codes stand for, if it has codes
    grid: Grid
    arrays: dict[str, Any]  # within its section, and not yet checked
    plain_bytes: int
    section: tuple[int, int] = (0, 0)

    def to_fields(self) -> dict[str, Any]:
        fields = {"name": self.name, "type": self.type.name, **self.type.details()}
        if self.labels is not None:
            fields["labels"] = self.labels
        if self.grid != NO_GRID:
            fields["grid"] = self.grid
        return fields | {"arrays": self.arrays, "plain_bytes": self.plain_bytes}

    @property
    def width(self) -> int:
        """The bytes of each number or code; 0 for text without codes."""
        if self.labels is not None:
            return code_bytes(self.labels)
        return 0 if self.type.has_bytes else self.type.dtype.itemsize

    @property
    def has_key_table(self) -> bool:
        return "key_filter" in self.arrays

    def texts(self, slots: int) -> int:
        """Return how many texts or labels it stores; -1 if it holds numbers."""
        return -1 if not self.type.has_bytes else slots if self.labels is None else self.labels

    def places(self, slots: int, groups: int) -> dict[str, Place]:
        """Return where its arrays lie in the body. Raise ValueError unless they fit."""
        numbers = slots * (self.type.length or 1)
        counts = {
            **(key_table_counts(slots) if self.has_key_table else {}),
            **{"gaps": slots, "values": numbers},
            **({} if self.type.has_bytes else {"corrections": numbers}),
            **{"offsets": self.texts(slots) + 1, "text": None},
            **dict(zip(SUMMARY_ARRAYS, (groups, groups, groups, MASK_WORDS * groups), strict=True)),
        }
        return {
            name: checked_place(given, counts[name], self.section)
            for name, given in self.arrays.items()
            if name in counts
        }


def key_table_counts(slots: int) -> dict[str, int]:
    """Return the number of items in each array of a key column's table."""
    buckets = slots // kernels.SLOTS_IN_A_KEY_BUCKET + 1
    return {"key_filter": buckets, "key_starts": buckets + 1, "key_entries": slots}


def code_bytes(labels: int) -> int:
    return 1 if labels <= 256 else 2


def column_section(number: int) -> str:
    return f"column.{number}"


def specs_in(header: Header) -> list[ColumnSpec]:
    """Read the columns of a file with `leaf-columns`. Raise ValueError if they are malformed."""
    specs = []
    for number, fields in enumerate(field(header.content, "columns", list)):
        name, own = named_type(fields)
        grid, (start, size) = (
            fields.get("grid"),
            field(header.sections, column_section(number), list),
        )
        spec = ColumnSpec(
            name,
            own,
            checked_labels(fields, own),
            NO_GRID if grid is None or own.has_bytes else checked_grid(grid),
            field(fields, "arrays", dict),
            field(fields, "plain_bytes", int),
            (start, size),
        )
        specs.append(_with_likely_size(spec, field(header.content, "slots", int)))
    return with_distinct_names(specs)


def _with_likely_size(spec: ColumnSpec, slots: int) -> ColumnSpec:
    """Keep `plain_bytes` to what the section can hold, or a merge could make a file of each row."""
    texts = spec.section[1] * (1 if spec.labels is None else slots)
    most = 8 * slots * (spec.type.length or 1) + texts * spec.type.has_bytes
    return spec._replace(plain_bytes=max(0, min(spec.plain_bytes, most)))


def named_type(fields: Any) -> tuple[str, ColumnType]:
    return field(fields, "name", str), ColumnType.from_details(field(fields, "type", str), fields)


def checked_labels(fields: Any, own: ColumnType) -> int | None:
    labels: int | None = field(fields, "labels", int, type(None))
    if labels is not None and own.is_known and not (own.has_bytes and 0 <= labels <= MAX_LABELS):
        raise ValueError(f"column {fields['name']!r} cannot have {labels:,} labels")
    return labels


def with_distinct_names(specs: list[ColumnSpec]) -> list[ColumnSpec]:
    if len({spec.name for spec in specs}) < len(specs):
        raise ValueError("two columns have one name")
    return specs
