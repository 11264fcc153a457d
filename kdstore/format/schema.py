"""What an index's header says, and the sections that it implies."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args

from kdstore.format.columns import CODED_FEATURE, SPARSE_FEATURE, WIDE_FEATURE, ColumnLayout
from kdstore.format.geometry import Geometry
from kdstore.format.history import History
from kdstore.format.shape import GROUP, MAX_NARROW_ROWS, MAX_ROWS, Shape
from kdstore.storage.header import Header, field, plan_header

FEATURES = (CODED_FEATURE, "extreme", "float32", "periodic", SPARSE_FEATURE, "sphere", WIDE_FEATURE)
Split = Literal["variance", "cycle"]
SPLIT_RULES: tuple[Split, ...] = get_args(Split)

# In the order that the kernels take them. A sphere has its degrees as a second set of points.
TREE_SECTIONS = ("split_axes", "split_values", "boxes", "least_rows", "points", "rows")
DEGREE_SECTIONS = ("split_axes", "split_values", "degree_boxes", "least_rows", "degrees", "rows")


class Style(NamedTuple):
    """The settings that a tree was built with, and that its later segments get too."""

    dtype: str
    leafsize: int
    split: str


class Schema(NamedTuple):
    n: int
    n_indexed: int
    geometry: Geometry
    leafsize: int
    split: str
    dtype: str
    wide_rows: bool
    extreme: bool
    has_row_order: bool
    columns: ColumnLayout
    metadata: dict[str, Any]
    history: History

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
        if self.has_row_order:
            sizes["row_order"] = sizes["rows"]
        return sizes

    def features(self) -> list[str]:
        used = {
            CODED_FEATURE: self.columns.has_codes,
            "extreme": self.extreme,
            "float32": self.dtype == "float32",
            "periodic": self.geometry.boxsize is not None,
            SPARSE_FEATURE: self.columns.runs is not None,
            "sphere": self.geometry.spherical,
            WIDE_FEATURE: self.wide_rows,
        }
        return [feature for feature in FEATURES if used[feature]]

    def to_header(self, other_sections: Mapping[str, bytes]) -> Header:
        content = {
            "n": self.n,
            "n_indexed": self.n_indexed,
            **({"axes": None} if "axes" in self.metadata else {}),
            **self.geometry.to_fields(),
            "leafsize": self.leafsize,
            "split": self.split,
            **self.columns.to_fields(),
            "metadata": self.metadata,
            **self.history.to_content(),
        }
        sizes = self.section_sizes() | self.columns.section_sizes(self.row_bytes)
        sizes |= {name: len(section) for name, section in other_sections.items()}
        return plan_header(sizes, content, self.features())

    @classmethod
    def from_header(cls, header: Header) -> "Schema":
        """Read the schema. Raise ValueError unless the header's sections can hold its index."""
        content = header.content
        schema = cls(
            n=field(content, "n", int),
            n_indexed=field(content, "n_indexed", int),
            geometry=_geometry_in(content),
            leafsize=field(content, "leafsize", int),
            split=field(content, "split", str),
            dtype="float32" if "float32" in header.requires else "float64",
            wide_rows=WIDE_FEATURE in header.requires,
            extreme="extreme" in header.requires,
            has_row_order="row_order" in header.sections,
            columns=ColumnLayout.from_header(header),
            metadata=field(content, "metadata", dict),
            history=History.from_content(content),
        )
        most_rows = MAX_ROWS if schema.wide_rows else MAX_NARROW_ROWS
        if not 0 <= schema.n_indexed <= schema.n <= most_rows:
            raise ValueError(f"it cannot index {schema.n_indexed:,} of {schema.n:,} rows")
        if schema.leafsize < 1:
            raise ValueError("'leafsize' is below 1")
        if set(schema.features()) != set(header.requires) or (
            schema.geometry.spherical and schema.dtype != "float64"
        ):
            raise ValueError("its required features do not match its geometry")
        header.require_sections(schema.section_sizes())
        return schema


def needs_wide_rows(n: int) -> bool:
    return n > MAX_NARROW_ROWS


def default_leafsize(dims: int) -> int:
    """Balance the wasted distances of big leaves against the boxes, steps and bytes of small."""
    return 48 if dims <= 4 else 96


def _geometry_in(content: dict[str, Any]) -> Geometry:
    """Read a header's geometry. The command of kdstore 0.1 kept the axes' names in the metadata."""
    geometry, names = Geometry.from_fields(content), field(content, "metadata", dict).get("axes")
    if "axes" in content or type(names) is not list or list(map(type, names)) != [str] * geometry.m:
        return geometry
    return geometry._replace(axes=tuple(names))
