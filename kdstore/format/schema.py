"""What an index's header says of its tree, and the sections that it implies."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from kdstore._native import kernels
from kdstore.format import kinds
from kdstore.format.column_types import ColumnType
from kdstore.format.geometry import Geometry
from kdstore.format.history import History
from kdstore.format.integers import checked_grid, directory_bytes, is_int64
from kdstore.format.shape import GROUP, MAX_NARROW_ROWS, MAX_ROWS, Shape
from kdstore.storage.header import Header, field, plan_header

Split = Literal["variance", "cycle"]
SPLIT_RULES: tuple[Split, ...] = get_args(Split)

# In the order that the kernels take them. A sphere has its degrees as a second set of points.
TREE_SECTIONS = ("split_axes", "split_values", "boxes", "least_rows", "points", "rows")
DEGREE_SECTIONS = ("split_axes", "split_values", "degree_boxes", "least_rows", "degrees", "rows")

# What each section holds, in the order that they are written.
SECTION_PARTS = {
    **dict.fromkeys(("boxes", "split_axes", "split_values", "least_rows", "degree_boxes"), "tree"),
    **dict.fromkeys(("leaf_starts", "packed_points", "points", "degrees"), "coordinates"),
    **dict.fromkeys(("rows", "packed_rows", "row_order", "row_blocks", "sorted_rows"), "rows"),
}

# A grid, the least of the steps on it, and the bytes of each leaf's base.
PackedAxis: TypeAlias = tuple[float, float, float, int, int, int]


class Style(NamedTuple):
    """The settings that a tree was built with, and that its later segments get too."""

    dtype: str
    leafsize: int
    split: str
    compress: bool
    key: str | None = None


class Schema(NamedTuple):
    n: int
    n_indexed: int
    slots: int  # the points, and then the rows that have only values
    geometry: Geometry
    style: Style
    wide_rows: bool
    extreme: bool
    metadata: dict[str, Any]
    history: History
    packed_axes: Sequence[PackedAxis] | None = None
    has_leaf_columns: bool = False
    has_released_vectors: bool = False

    @property
    def shape(self) -> Shape:
        return Shape.fitting(self.n_indexed, self.style.leafsize)

    @property
    def coordinate_bytes(self) -> int:
        return 4 if self.style.dtype == "float32" else 8

    @property
    def row_bytes(self) -> int:
        return 8 if self.wide_rows else 4

    @property
    def row_dtype(self) -> str:
        return f"<u{self.row_bytes}"

    def section_sizes(self) -> dict[str, int]:
        """Return the sizes of the sections that it must have, but for the packed ones."""
        shape, is_plain = self.shape, self.packed_axes is None
        boxes, point_bytes = shape.groups * GROUP, self.geometry.dims * self.coordinate_bytes
        sizes = {
            "boxes": boxes * 2 * point_bytes,
            "split_axes": (shape.leaves - 1) * 2,
            "split_values": (shape.leaves - 1) * self.coordinate_bytes,
            "least_rows": boxes * self.row_bytes,
        }
        if self.geometry.spherical:
            groups = shape.groups if is_plain else shape.first_group(shape.tiers - 1)
            sizes["degree_boxes"] = groups * GROUP * 32
        if is_plain:
            sizes["points"] = self.n_indexed * point_bytes
            if self.geometry.spherical:
                sizes["degrees"] = self.n_indexed * 16
            sizes["rows"] = self.slots * self.row_bytes
        return sizes

    def features(self) -> list[str]:
        spherical = self.geometry.spherical
        used = {
            kinds.EXACT_VECTORS: spherical and not self.has_released_vectors,
            kinds.EXTREME: self.extreme,
            kinds.FLOAT32: self.style.dtype == "float32",
            kinds.LEAF_COLUMNS: self.has_leaf_columns,
            kinds.PACKED: self.packed_axes is not None,
            kinds.PERIODIC: self.geometry.boxsize is not None,
            kinds.SPHERE: spherical,
            kinds.WIDE_ROWS: self.wide_rows,
        }
        return [feature for feature in used if used[feature]]

    def to_header(self, sizes: Mapping[str, int], columns: Sequence[dict[str, Any]] = ()) -> Header:
        """Lay out a file that has sections of these sizes, and columns with these fields."""
        content = {
            "n": self.n,
            "n_indexed": self.n_indexed,
            **({"slots": self.slots} if self.has_leaf_columns else {}),
            **({"axes": None} if "axes" in self.metadata else {}),
            **self.geometry.to_fields(),
            "leafsize": self.style.leafsize,
            "split": self.style.split,
            **({"compress": True} if self.style.compress else {}),
            **({} if self.style.key is None else {"key": self.style.key}),
            **({} if self.packed_axes is None else {"packed_axes": self.packed_axes}),
            "columns": columns,
            "metadata": self.metadata,
            **self.history.to_content(),
        }
        return plan_header(sizes, content, self.features())

    @classmethod
    def from_header(cls, header: Header) -> "Schema":
        """Read the schema. Raise ValueError unless the header's sections can hold its tree."""
        content, requires = header.content, header.requires
        geometry, has_columns = _geometry_in(content), kinds.LEAF_COLUMNS in requires
        style = Style(
            "float32" if kinds.FLOAT32 in requires else "float64",
            field(content, "leafsize", int),
            field(content, "split", str),
            bool(field(content, "compress", bool, type(None))),
            _key_in(content, has_columns),
        )
        schema = cls(
            n=field(content, "n", int),
            n_indexed=field(content, "n_indexed", int),
            slots=field(content, "slots" if has_columns else "n_indexed", int),
            geometry=geometry,
            style=style,
            wide_rows=kinds.WIDE_ROWS in requires,
            extreme=kinds.EXTREME in requires,
            metadata=field(content, "metadata", dict),
            history=History.from_content(content),
            packed_axes=_packed_axes(content, geometry.m) if kinds.PACKED in requires else None,
            has_leaf_columns=has_columns,
            has_released_vectors=geometry.spherical and kinds.EXACT_VECTORS not in requires,
        )
        schema._check(header)
        return schema

    def _check(self, header: Header) -> None:
        most_rows = MAX_ROWS if self.wide_rows else MAX_NARROW_ROWS
        if not 0 <= self.n_indexed <= self.slots <= self.n <= most_rows:
            raise ValueError(f"it cannot index {self.n_indexed:,} of {self.n:,} rows")
        if self.style.leafsize < 1:
            raise ValueError("'leafsize' is below 1")
        released = () if self.has_leaf_columns else (kinds.CODED_TEXT, kinds.SPARSE_COLUMNS)
        if set(self.features()) != set(header.requires).difference(released) or (
            self.geometry.spherical and self.style.dtype != "float64"
        ):
            raise ValueError("its required features do not match its geometry")
        header.require_sections(self.section_sizes())
        if "row_order" in header.sections:
            header.require_sections({"row_order": self.slots * self.row_bytes})
        if self.packed_axes is not None:
            self._check_packed(header.sections)

    def _check_packed(self, sections: dict[str, list[int]]) -> None:
        if self.style.leafsize > kernels.MOST_PACKED_LEAFSIZE or self.has_released_vectors:
            raise ValueError("its points cannot be packed")
        counts = {
            "packed_points": 0,
            "leaf_starts": self.shape.leaves + 1,
            "packed_rows": self.slots,
        }
        counts |= {name: self.slots for name in ("row_blocks", "sorted_rows") if name in sections}
        for name, count in counts.items():
            if name not in sections or sections[name][1] < directory_bytes(count):
                raise ValueError(f"section {name!r} is missing or too short")


def needs_wide_rows(n: int) -> bool:
    return n > MAX_NARROW_ROWS


def row_bytes_in(header: Header) -> int:
    return 8 if kinds.WIDE_ROWS in header.requires else 4


def default_leafsize(dims: int) -> int:
    """Balance the wasted distances of big leaves against the boxes, steps and bytes of small."""
    return 48 if dims <= 4 else 96


def _packed_axes(content: dict[str, Any], m: int) -> list[PackedAxis]:
    axes = field(content, "packed_axes", list)
    if (
        len(axes) != m
        or not all(
            type(x) is list and len(x) == 6 and is_int64(x[4]) and is_int64(x[5]) and 0 <= x[5] <= 8
            for x in axes
        )
        or any(x[3] != 1 for x in axes)
    ):
        raise ValueError("'packed_axes' does not describe each axis")
    return [(*checked_grid(x[:4]), x[4], x[5]) for x in axes]


def _key_in(content: dict[str, Any], has_leaf_columns: bool) -> str | None:
    """Read the key's name, unless no column of that name can be one."""
    key: str | None = field(content, "key", str, type(None))
    if key is None or not (columns := field(content, "columns", list)):
        return key  # a shard whose columns come apart has yet to get them
    named = (x for x in columns if has_leaf_columns and field(x, "name", str) == key)
    is_fit = any(ColumnType.from_details(field(x, "type", str), x).can_be_key for x in named)
    return key if is_fit else None


def _geometry_in(content: dict[str, Any]) -> Geometry:
    """Read a header's geometry. The command of kdstore 0.1 kept the axes' names in the metadata."""
    geometry, names = Geometry.from_fields(content), field(content, "metadata", dict).get("axes")
    if "axes" in content or type(names) is not list or list(map(type, names)) != [str] * geometry.m:
        return geometry
    return geometry._replace(axes=tuple(names))
