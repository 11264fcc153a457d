"""What an index's header says, and the sections that it implies."""

from typing import Any, NamedTuple

import numpy as np

from kdstore.format.geometry import Geometry
from kdstore.format.shape import GROUP, MAX_ROWS, Shape
from kdstore.storage.header import Header, field, plan_header

FEATURES = ("extreme", "float32", "periodic", "sphere", "wide-rows")
SPLIT_RULES = ("variance", "cycle")
COLUMN_TYPES = (
    *("text", "bool", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)

# In the order that the kernels take them. A sphere has its degrees as a second set of points.
TREE_SECTIONS = ("split_axes", "split_values", "boxes", "least_rows", "points", "rows")
DEGREE_SECTIONS = ("split_axes", "split_values", "degree_boxes", "least_rows", "degrees", "rows")

MAX_NARROW_ROWS = (1 << 32) - 1


class ColumnSpec(NamedTuple):
    name: str
    type: str
    has_missing: bool
    text_bytes: int
    unit: str | None = None

    def to_fields(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value is not None}

    def section_sizes(self, number: int, n: int) -> dict[str, int]:
        if self.type not in COLUMN_TYPES:  # from a later release
            return {}
        if self.type == "text":
            sizes = {"offsets": 8 * (n + 1), "text": self.text_bytes}
        else:
            sizes = {"values": np.dtype(self.type).itemsize * n}
        if self.has_missing:
            sizes["missing"] = n
        return {column_section(number, part): size for part, size in sizes.items()}


def column_section(number: int, part: str) -> str:
    return f"column.{number}.{part}"


class Schema(NamedTuple):
    n: int
    n_indexed: int
    geometry: Geometry
    leafsize: int
    split: str
    dtype: str
    wide_rows: bool
    extreme: bool
    columns: list[ColumnSpec]
    metadata: dict[str, Any]

    @property
    def shape(self) -> Shape:
        return Shape.fitting(self.n_indexed, self.leafsize)

    @property
    def coordinate_bytes(self) -> int:
        return 4 if self.dtype == "float32" else 8

    @property
    def row_bytes(self) -> int:
        return 8 if self.wide_rows else 4

    @property
    def row_dtype(self) -> str:
        return f"<u{self.row_bytes}"

    def kernel_arguments(self, dims: int) -> tuple[int, int, int, int, int]:
        return self.n_indexed, dims, self.shape.depth, self.coordinate_bytes, self.row_bytes

    def section_sizes(self) -> dict[str, int]:
        shape = self.shape
        boxes = shape.groups * GROUP
        point_bytes = self.geometry.dims * self.coordinate_bytes
        sizes = {
            "split_axes": (shape.leaves - 1) * 2,
            "split_values": (shape.leaves - 1) * self.coordinate_bytes,
            "boxes": boxes * 2 * point_bytes,
            "least_rows": boxes * self.row_bytes,
            "points": self.n_indexed * point_bytes,
            "rows": self.n_indexed * self.row_bytes,
        }
        if self.geometry.spherical:
            sizes |= {"degree_boxes": boxes * 32, "degrees": self.n_indexed * 16}
        for number, column in enumerate(self.columns):
            sizes |= column.section_sizes(number, self.n)
        return sizes

    def features(self) -> list[str]:
        used = {
            "extreme": self.extreme,
            "float32": self.dtype == "float32",
            "periodic": self.geometry.boxsize is not None,
            "sphere": self.geometry.spherical,
            "wide-rows": self.wide_rows,
        }
        return [feature for feature in FEATURES if used[feature]]

    def to_header(self) -> Header:
        content = {
            "n": self.n,
            "n_indexed": self.n_indexed,
            **self.geometry.to_fields(),
            "leafsize": self.leafsize,
            "split": self.split,
            "columns": [column.to_fields() for column in self.columns],
            "metadata": self.metadata,
        }
        return plan_header(self.section_sizes(), content, self.features())

    @classmethod
    def from_header(cls, header: Header) -> "Schema":
        """Raises ValueError unless the header describes an index that its sections can hold."""
        content = header.content
        schema = cls(
            n=field(content, "n", int),
            n_indexed=field(content, "n_indexed", int),
            geometry=Geometry.from_fields(content),
            leafsize=field(content, "leafsize", int),
            split=field(content, "split", str),
            dtype="float32" if "float32" in header.requires else "float64",
            wide_rows="wide-rows" in header.requires,
            extreme="extreme" in header.requires,
            columns=[_column_spec(fields) for fields in field(content, "columns", list)],
            metadata=field(content, "metadata", dict),
        )
        if (
            not 0
            <= schema.n_indexed
            <= schema.n
            <= (MAX_ROWS if schema.wide_rows else MAX_NARROW_ROWS)
        ):
            raise ValueError(f"it cannot index {schema.n_indexed:,} of {schema.n:,} rows")
        if len({column.name for column in schema.columns}) < len(schema.columns):
            raise ValueError("two columns have one name")
        if schema.leafsize < 1:
            raise ValueError("'leafsize' is below 1")
        if set(schema.features()) != set(header.requires) or (
            schema.geometry.spherical and schema.dtype != "float64"
        ):
            raise ValueError("its required features do not match its geometry")
        for name, size in schema.section_sizes().items():
            if name not in header.sections or header.sections[name][1] != size:
                raise ValueError(f"section {name!r} is missing or does not have {size:,} bytes")
        return schema


def default_leafsize(dims: int) -> int:
    """Bigger leaves waste distance computations; smaller ones cost boxes, steps and file space."""
    return 48 if dims <= 4 else 96


def _column_spec(fields: Any) -> ColumnSpec:
    return ColumnSpec(
        field(fields, "name", str),
        field(fields, "type", str),
        field(fields, "has_missing", bool),
        field(fields, "text_bytes", int),
        field(fields, "unit", str, type(None)),
    )
