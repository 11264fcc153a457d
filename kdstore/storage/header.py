"""The prefix and header of a file, as formats/index.md specifies them."""

import struct
from collections.abc import Callable, Collection, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import msgpack

from kdstore._native import kernels
from kdstore.support.errors import FormatError, VersionError

MAGIC = b"\x89KDS\r\n\x1a\n"  # like PNG's, it shows up a transfer in text mode
VERSION = 2
BLOCK_BYTES = 4096  # a page, so that checking a block reads nothing that a query did not need
ALIGNMENT = 64  # a cache line, and the most that a vector load can run past a section
MAX_HEADER_BYTES = 1 << 20
MAX_NESTING = 32

_PREFIX = struct.Struct("<8sII32sI")  # magic, version, header length, digest, checksum
PREFIX_BYTES = _PREFIX.size
_CHECKED_BYTES = PREFIX_BYTES - 4

# Every byte but those with which msgpack starts a map or an array.
_OPEN_NOTHING = bytes({*range(256)} - {*range(0x80, 0xA0), *range(0xDC, 0xE0)})


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


class Header(NamedTuple):
    packed: bytes
    requires: list[str]
    body_bytes: int
    sections: dict[str, list[int]]  # offset in the body, and length
    content: dict[str, Any]

    @property
    def body_offset(self) -> int:
        return round_up(PREFIX_BYTES + len(self.packed), BLOCK_BYTES)

    @property
    def table_offset(self) -> int:
        return self.body_offset + self.body_bytes

    @property
    def blocks(self) -> int:
        return -(-self.body_bytes // BLOCK_BYTES)

    @property
    def file_bytes(self) -> int:
        return self.table_offset + 4 * self.blocks

    def require_sections(self, sizes: Mapping[str, int]) -> None:
        for name, size in sizes.items():
            if name not in self.sections or self.sections[name][1] != size:
                raise ValueError(f"section {name!r} is missing or does not have {size:,} bytes")


class Head(NamedTuple):
    """All that comes before the body."""

    prefix: bytes
    version: int
    digest: bytes
    header: Header

    @classmethod
    def of(cls, header: Header, digest: bytes) -> "Head":
        checked = _PREFIX.pack(MAGIC, VERSION, len(header.packed), digest, 0)[:_CHECKED_BYTES]
        checksum = kernels.crc32c(checked + header.packed).to_bytes(4, "little")
        return cls(checked + checksum, VERSION, digest, header)

    @property
    def key(self) -> int:
        """The value mixed into each stored checksum, so that a block from another file fails."""
        return 0 if self.version == 1 else int.from_bytes(self.digest[:4], "little")


def plan_header(sizes: Mapping[str, int], content: dict[str, Any], requires: list[str]) -> Header:
    """Lay out sections of these sizes, in order."""
    sections, end = {}, 0
    for name, size in sizes.items():
        sections[name] = [end, size]
        end = round_up(end + size, ALIGNMENT)
    fields: dict[str, Any] = {
        "requires": requires,
        "body_bytes": end + ALIGNMENT,
        "sections": sections,
        "content": content,
    }
    packed = msgpack.packb(fields)
    if len(packed) > MAX_HEADER_BYTES:
        raise ValueError(
            f"the header needs {len(packed):,} bytes; the limit is {MAX_HEADER_BYTES:,}"
        )
    # Decoded again, so that subclasses of str or int become what a reader would find.
    return Header(packed, **msgpack.unpackb(packed))


def read_head(
    read_start: Callable[[int], bytes], size: int | None, name: str, features: Collection[str]
) -> Head:
    """Read a file's head, and check that every size in it fits, as does any known `size`."""
    start = read_start(BLOCK_BYTES)
    if not MAGIC.startswith(start[: len(MAGIC)]):
        cause = "it does not start with kdstore's signature"
        raise FormatError(f"{name} is not a kdstore index: {cause}")
    if len(start) < PREFIX_BYTES:
        raise damaged(name, f"it ends after {len(start)} bytes")
    _, version, length, digest, recorded = _PREFIX.unpack_from(start)
    if not 1 <= version <= VERSION:
        raise VersionError(
            f"{name} has format version {version}; "
            f"this release of kdstore reads up to version {VERSION}"
        )
    if length > MAX_HEADER_BYTES:
        raise damaged(
            name, f"its header claims {length:,} bytes; the limit is {MAX_HEADER_BYTES:,}"
        )
    end = PREFIX_BYTES + length
    packed = (start if end <= len(start) else read_start(end))[PREFIX_BYTES:end]
    if len(packed) < length:
        raise damaged(
            name, f"it ends after {PREFIX_BYTES + len(packed):,} bytes, within its header"
        )
    found = kernels.crc32c(start[:_CHECKED_BYTES] + packed)
    if found != recorded:
        raise damaged(name, f"its header has checksum {found:08x}, but {recorded:08x} is recorded")
    try:
        header = _parse(packed, name, features)
    except ValueError as error:
        raise damaged(name, f"its header is malformed: {error}") from error
    if size not in (None, header.file_bytes):
        raise damaged(name, f"it has {size:,} bytes, but its header says {header.file_bytes:,}")
    return Head(start[:PREFIX_BYTES], version, digest, header)


def digest_in(prefix: bytes) -> bytes | None:
    return _PREFIX.unpack(prefix)[3] if len(prefix) == PREFIX_BYTES else None


def damaged(name: str, cause: str) -> FormatError:
    return FormatError(f"{name} is damaged: {cause}")


def field(fields: Any, key: str, *types: type) -> Any:
    """Return a value of a decoded map. Raise ValueError unless its exact type is in `types`."""
    if type(fields) is not dict or type(fields.get(key)) not in types:
        raise ValueError(f"{key!r} is missing or has the wrong type")
    return fields.get(key)


def nests_within(value: Any, limit: int) -> bool:
    level = [value]
    for _ in range(limit + 1):
        containers = [item for item in level if type(item) is list or type(item) is dict]
        if not containers:
            return True
        level = [x for item in containers for x in (item.values() if type(item) is dict else item)]
    return False


def unpack(packed: bytes) -> Any:
    """Decode msgpack that may be malformed, which raises ValueError."""
    # Skipping builds nothing, so lengths that the bytes cannot back fail before any allocation.
    # A short header cannot claim much, and opening should be quick.
    try:
        if len(packed) > BLOCK_BYTES:
            dry_run = msgpack.Unpacker(max_buffer_size=len(packed) + 1)
            dry_run.feed(packed)
            dry_run.skip()
        fields = msgpack.unpackb(packed)
    except msgpack.UnpackException as error:
        raise ValueError("it is not valid msgpack") from error
    may_be_deep = len(packed.translate(None, _OPEN_NOTHING)) > MAX_NESTING
    if may_be_deep and not nests_within(fields, MAX_NESTING):
        raise ValueError(f"it nests more than {MAX_NESTING} deep")
    return fields


def _parse(packed: bytes, name: str, features: Collection[str]) -> Header:
    fields = unpack(packed)
    requires = field(fields, "requires", list)
    for feature in requires:
        if type(feature) is not str:
            raise ValueError("a required feature is not named by text")
        if feature not in features:
            raise VersionError(
                f"{name} needs the feature {feature[:80]!r}; "
                f"this release of kdstore knows {', '.join(sorted(features))}"
            )
    body_bytes = field(fields, "body_bytes", int)
    if body_bytes < ALIGNMENT or body_bytes % ALIGNMENT:
        raise ValueError(f"'body_bytes' is not a positive multiple of {ALIGNMENT}")
    sections = field(fields, "sections", dict)
    for section, span in sections.items():
        if type(span) is not list or tuple(map(type, span)) != (int, int):
            raise ValueError(f"section {section[:80]!r} has no offset and length")
        if min(span) < 0 or span[0] % ALIGNMENT or sum(span) + ALIGNMENT > body_bytes:
            raise ValueError(f"section {section[:80]!r} is misaligned or outside the body")
    spans = sorted((span, section) for section, span in sections.items() if span[1])
    for (first, section), (second, _) in pairwise(spans):
        if sum(first) > second[0]:
            raise ValueError(f"section {section[:80]!r} overlaps the next")
    return Header(packed, requires, body_bytes, sections, field(fields, "content", dict))
