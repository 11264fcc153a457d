"""A folder's manifest, as formats/manifest.md specifies it."""

import math
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import msgpack

from kdstore._native import kernels
from kdstore.format import kinds
from kdstore.format.column_types import ColumnType
from kdstore.format.geometry import Geometry
from kdstore.format.history import MAX_COMMITS, History
from kdstore.format.schema import SPLIT_RULES, Style
from kdstore.format.shape import MAX_ROWS
from kdstore.storage.container import Container
from kdstore.storage.header import Header, field, plan_header, unpack

MEMBER_NAME = re.compile(
    r"(points|columns|deletions)-(?P<build>[0-9a-f]{12})-(?P<number>[0-9]{5,12})\.kds"
)
MAX_LISTING_BYTES = 64 << 20


def member_name(kind: str, build: str, number: int) -> str:
    return f"{kind}-{build}-{number:05}.kds"


class Summary(NamedTuple):
    """The facts that hold for a whole index, and not for one member."""

    n: int
    geometry: Geometry
    columns: dict[str, ColumnType]  # those that this release does not know too
    metadata: dict[str, Any]
    style: Style | None  # without it, the shards must be asked
    history: History

    def to_content(self) -> dict[str, Any]:
        details = {name: own for name, x in self.columns.items() if (own := x.details())}
        return {
            "n": self.n,
            **self.geometry.to_fields(),
            "columns": {name: x.name for name, x in self.columns.items()},
            **({"column_details": details} if details else {}),
            "metadata": self.metadata,
            **{
                name: x
                for name, x in (self.style._asdict() if self.style else {}).items()
                if x is not None
            },
            **self.history.to_content(),
        }

    @classmethod
    def from_content(cls, content: dict[str, Any], *, is_released: bool) -> "Summary":
        geometry, style = Geometry.from_fields(content), None
        names = field(content, "columns", dict)
        details = field(content, "column_details", dict, type(None)) or {}
        types = {
            x: ColumnType.from_details(field(names, x, str), details.get(x, {})) for x in names
        }
        key = field(content, "key", str, type(None))
        if "dtype" in content:
            dtype, leafsize, split = map(field, [content] * 3, Style._fields, (str, int, str))
            style = Style(
                dtype,
                leafsize,
                split,
                bool(field(content, "compress", bool, type(None))),
                key if not is_released and key in types and types[key].can_be_key else None,
            )
            dtypes = ("float64",) if geometry.spherical else ("float32", "float64")
            if style.dtype not in dtypes or style.leafsize < 1 or style.split not in SPLIT_RULES:
                raise ValueError("its 'dtype', 'leafsize' or 'split' is not valid")
        return cls(
            field(content, "n", int),
            geometry,
            types,
            field(content, "metadata", dict),
            style,
            History.from_content(content),
        )


class FileEntry(NamedTuple):
    name: str  # empty if it is embedded in the manifest
    digest: bytes
    file_bytes: int

    @property
    def section(self) -> str:
        return f"embedded.{self.digest.hex()}"


class Extent(NamedTuple):
    """What a shard or a released column part covers, its deleted rows included."""

    size: int  # points; or a part's slots
    rows: tuple[int, int]  # none is below the first, or as high as the second
    box: tuple[float, ...] = ()  # a shard's lows, then highs, as searched
    own_box: tuple[float, ...] = ()  # the same in the caller's coordinates
    layer: int = 0
    unplaced: int = 0  # rows that have values but no point
    plain_bytes: int = 0  # what it would take unpacked, which is what rewriting it costs

    @property
    def slots(self) -> int:
        return self.size + self.unplaced


class Entry(NamedTuple):
    file: FileEntry
    extent: Extent
    deleted: list[list[int]]  # each is a list's number, and a start and a stop in it
    deleted_unplaced: int


class Manifest(NamedTuple):
    summary: Summary
    shards: list[Entry]
    column_parts: list[Entry] | None  # only a released folder's columns lie apart
    deletions: list[FileEntry]

    def pack(self, others: Mapping[str, Any]) -> tuple[Header, dict[str, Any]]:
        """Return the header and the sections, given the bytes of every section but the listing."""
        shards = [
            {**file._asdict(), **extent._asdict(), "deleted": deleted, "deleted_unplaced": unplaced}
            for file, extent, deleted, unplaced in self.shards
        ]
        listing = msgpack.packb(
            {"shards": shards, "deletions": [x._asdict() for x in self.deletions]}
        )
        if len(listing) > MAX_LISTING_BYTES:
            raise ValueError(f"{len(self.shards):,} shards are too many to list; make them larger")
        sections = {"listing": listing, **others}
        sizes = {name: len(section) for name, section in sections.items()}
        return plan_header(sizes, self.summary.to_content(), [*kinds.MANIFEST_FEATURES]), sections

    @classmethod
    def read(cls, container: Container) -> "Manifest":
        try:
            return cls._parse(container)
        except ValueError as error:
            raise container.damaged(f"it is malformed: {error}") from error

    @classmethod
    def _parse(cls, container: Container) -> "Manifest":
        header = container.header
        if field(header.sections, "listing", list)[1] > MAX_LISTING_BYTES:
            raise ValueError(f"its listing is over {MAX_LISTING_BYTES:,} bytes")
        listing = unpack(container.read("listing", "u1").tobytes())
        is_released = kinds.LEAF_COLUMNS not in header.requires
        summary = Summary.from_content(header.content, is_released=is_released)
        if kinds.UPDATES not in header.requires:
            _add_defaults(listing, summary.n)
        geometry, parts = summary.geometry, None
        shards = [
            _entry(x, geometry.dims, geometry.m, is_released)
            for x in field(listing, "shards", list)
        ]
        if is_released and summary.columns:
            parts = [_entry(x, 0, 0, is_released) for x in field(listing, "column_parts", list)]
        if is_released and geometry.spherical:
            shards = list(map(_widened, shards))
        manifest = cls(
            summary, shards, parts, list(map(_file_entry, field(listing, "deletions", list)))
        )
        header.require_sections({x.section: x.file_bytes for x in manifest.files() if not x.name})
        manifest._check()
        return manifest

    def files(self) -> list[FileEntry]:
        return [*(x.file for x in self.shards + (self.column_parts or [])), *self.deletions]

    def _check(self) -> None:
        n, parts = self.summary.n, self.column_parts or []
        check_size(n, sum(shard.extent.size for shard in self.shards))
        for file, extent, deleted, unplaced in self.shards + parts:
            first, stop = extent.rows
            listed = all(0 <= x < len(self.deletions) and 0 <= a < b for x, a, b in deleted)
            lost = sum(b - a for _, a, b in deleted)
            fits = 0 <= unplaced <= extent.unplaced and 0 <= lost - unplaced <= extent.size
            if not (listed and fits and 0 <= first <= stop - extent.slots and stop <= n):
                raise ValueError(f"{file.name!r} has rows or deletions that cannot be")
        if any(a.extent.rows[1] > b.extent.rows[0] for a, b in pairwise(parts)):
            raise ValueError("its column parts are not in row order")


def check_size(n: int, points: int) -> None:
    if n > MAX_ROWS:
        raise ValueError(f"n is {n:,}; the limit is {MAX_ROWS:,}")
    if points > n:
        raise ValueError(f"the shards hold {points:,} points, but n is {n:,}")


def deletions_header(count: int, wide: bool) -> Header:
    features = [kinds.DELETIONS, kinds.WIDE_ROWS] if wide else [kinds.DELETIONS]
    return plan_header({"places": count * (8 if wide else 4)}, {}, features)


def _add_defaults(listing: Any, n: int) -> None:
    """Fill in the fields that a manifest without the "updates" feature leaves out."""
    for shard in field(listing, "shards", list):
        field(shard, "size", int)
        shard.update(rows=[0, n], layer=0, deleted=[])
    end = 0
    for part in field(listing, "column_parts", list):
        start, end = end, end + field(part, "size", int)
        part.update(rows=[start, end], layer=0, deleted=[])
    listing["deletions"] = []


def _file_entry(fields: Any) -> FileEntry:
    name = field(fields, "name", str)
    if name and not MEMBER_NAME.fullmatch(name):
        raise ValueError(f"{name[:80]!r} is not a valid member")
    return FileEntry(name, field(fields, "digest", bytes), field(fields, "file_bytes", int))


def _widened(shard: Entry) -> Entry:
    """Widen a released sphere's box, as its tree's are, to hold the vectors computed today."""
    box, error = shard.extent.box, kernels.RELEASED_VECTOR_ERROR
    ends = (*(low - error for low in box[:3]), *(high + error for high in box[3:]))
    return shard._replace(extent=shard.extent._replace(box=ends))


def _entry(fields: Any, dims: int, m: int, is_released: bool) -> Entry:
    file, deleted = _file_entry(fields), field(fields, "deleted", list)
    box, own_box, rows = (field(fields, key, list) for key in ("box", "own_box", "rows"))
    if not (_holds(box, float, 2 * dims) and _holds(own_box, float, 2 * m)) or not all(
        map(math.isfinite, box + own_box)
    ):
        raise ValueError(f"{file.name!r} has no valid box")
    if not (_holds(rows, int, 2) and all(_holds(x, int, 3) for x in deleted)):
        raise ValueError(f"{file.name!r} has no valid rows or deletions")
    size, layer = field(fields, "size", int), field(fields, "layer", int)
    unplaced, lost, plain_bytes = 0, 0, file.file_bytes
    if not is_released:
        keys = ("unplaced", "deleted_unplaced", "plain_bytes")
        unplaced, lost, plain_bytes = (field(fields, key, int) for key in keys)
    if not (0 <= layer <= MAX_COMMITS and plain_bytes >= 0):
        raise ValueError(f"{file.name!r} has no valid layer or size")
    extent = Extent(
        size, (rows[0], rows[1]), tuple(box), tuple(own_box), layer, unplaced, plain_bytes
    )
    return Entry(file, extent, deleted, lost)


def _holds(items: Any, kind: type, count: int) -> bool:
    return type(items) is list and list(map(type, items)) == [kind] * count
