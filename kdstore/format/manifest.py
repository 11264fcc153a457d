"""A folder's manifest, as formats/manifest.md specifies it."""

import math
import re
from typing import Any, NamedTuple

import msgpack

from kdstore.format.geometry import Geometry
from kdstore.format.schema import COLUMN_TYPES
from kdstore.format.shape import MAX_ROWS
from kdstore.storage.container import Container
from kdstore.storage.header import Header, field, plan_header, unpack

MANIFEST_NAME = "manifest.kds"
MANIFEST_FEATURE = "manifest"
MEMBER_NAME = re.compile(r"(points|columns)-(?P<build>[0-9a-f]{12})-(?P<number>[0-9]{5,12})\.kds")
MAX_LISTING_BYTES = 64 << 20


class Member(NamedTuple):
    """A shard of points, or the columns of a run of rows."""

    name: str
    digest: bytes
    file_bytes: int
    size: int  # points, or rows
    box: list[float]  # a shard's lows, then highs, as searched
    own_box: list[float]  # the same in the caller's coordinates


class Manifest(NamedTuple):
    n: int
    geometry: Geometry
    column_types: dict[str, str]
    column_units: dict[str, str]
    metadata: dict[str, Any]
    shards: list[Member]
    column_parts: list[Member]

    def pack(self) -> tuple[Header, bytes]:
        """The header, and the section that lists the members."""
        listing = msgpack.packb(
            {
                key: [member._asdict() for member in getattr(self, key)]
                for key in ("shards", "column_parts")
            }
        )
        if len(listing) > MAX_LISTING_BYTES:
            raise ValueError(f"{len(self.shards):,} shards are too many to list; make them larger")
        content = {
            "n": self.n,
            **self.geometry.to_fields(),
            "columns": self.column_types,
            **({"units": self.column_units} if self.column_units else {}),
            "metadata": self.metadata,
        }
        return plan_header({"listing": len(listing)}, content, [MANIFEST_FEATURE]), listing

    @classmethod
    def read(cls, container: Container) -> "Manifest":
        try:
            return cls._parse(container)
        except ValueError as error:
            raise container.damaged(f"it is malformed: {error}") from error

    @classmethod
    def _parse(cls, container: Container) -> "Manifest":
        content = container.header.content
        if field(container.header.sections, "listing", list)[1] > MAX_LISTING_BYTES:
            raise ValueError(f"its listing is over {MAX_LISTING_BYTES:,} bytes")
        listing = unpack(container.read("listing", "u1").tobytes())
        geometry = Geometry.from_fields(content)
        units = field(content, "units", dict, type(None)) or {}
        manifest = cls(
            field(content, "n", int),
            geometry,
            {name: x for name, x in field(content, "columns", dict).items() if x in COLUMN_TYPES},
            {name: field(units, name, str) for name in units},
            field(content, "metadata", dict),
            [_member(x, geometry.dims, geometry.m) for x in field(listing, "shards", list)],
            [_member(x, 0, 0) for x in field(listing, "column_parts", list)],
        )
        manifest.check()
        return manifest

    def names(self) -> set[str]:
        return {member.name for member in self.shards + self.column_parts}

    def check(self) -> None:
        indexed = sum(shard.size for shard in self.shards)
        if self.n > MAX_ROWS:
            raise ValueError(f"n is {self.n:,}; the limit is {MAX_ROWS:,}")
        if indexed > self.n:
            raise ValueError(f"the shards hold {indexed:,} points, but n is {self.n:,}")
        with_columns = sum(part.size for part in self.column_parts)
        if self.column_types and with_columns != self.n:
            raise ValueError(f"the columns have {with_columns:,} rows, but n is {self.n:,}")


def _member(fields: Any, dims: int, m: int) -> Member:
    kinds = (str, bytes, int, int, list, list)
    member = Member(*(field(fields, *pair) for pair in zip(Member._fields, kinds, strict=True)))
    if not MEMBER_NAME.fullmatch(member.name) or member.size < 0:
        raise ValueError(f"{member.name[:80]!r} is not a valid member")
    for box, size in ((member.box, dims), (member.own_box, m)):
        if [type(x) for x in box] != [float] * (2 * size) or not all(map(math.isfinite, box)):
            raise ValueError(f"{member.name!r} has no valid box")
    return member
