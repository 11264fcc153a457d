"""Reads a file or folder with numpy and msgpack alone, as specified here. Plain, not fast."""

import hashlib
import math
import re
import struct
from decimal import Decimal
from functools import cached_property
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

INDEX_FEATURES = {"extreme", "float32", "periodic", "sphere", "wide-rows"}
INDEX_FEATURES |= {"exact-vectors", "leaf-columns", "packed", "coded-text", "sparse-columns"}
KNOWN_FEATURES = INDEX_FEATURES | {"column-part", "deletions", "manifest", "updates"}

TYPES_OF_BYTES = ("text", "binary", "decimal")
NO_GRID = [0.0, 0.0, 1.0, 1]
MISSING, USUAL_NAN = 1, 2

KEY_TYPES = {"text", "binary", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))}
HASH_START = 0x9E3779B97F4A7C15


def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [crc >> 1 ^ (0x82F63B78 if crc & 1 else 0) for crc in table]
    return table


CRC_TABLE = _crc_table()


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    return crc ^ 0xFFFFFFFF


def require(condition: bool, what: str) -> None:
    if not condition:
        raise ValueError(f"bad {what}")


def signed(value: int) -> int:
    """Wrap an integer to 64 bits, in two's complement."""
    return (value + 2**63) % 2**64 - 2**63


class Cursor:
    """Reads fields one after another, and refuses to pass the end."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def take(self, size: int) -> bytes:
        self.at += size
        require(self.at <= len(self.data), "size of packed data")
        return self.data[self.at - size : self.at]

    def integer(self, size: int, *, is_signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "little", signed=is_signed)

    def bit_string(self, count: int, width: int) -> list[int]:
        bits = self.integer(-(-count * width // 8))
        return [(bits >> i * width) % 2**width for i in range(count)]


def width_in(field: int) -> int:
    require(not 56 < (code := field & 63) < 63, "width code")
    return 64 if code == 63 else code


def packed_array(data: bytes, count: int) -> list[int]:
    entry_bytes, firsts = -(-(11 + (9 * count).bit_length()) // 8), range(0, count, 128)
    directory, values = Cursor(data), []
    for first in firsts:
        entry = directory.integer(entry_bytes)
        run = Cursor(data, len(firsts) * entry_bytes + (entry >> 11))
        base, slope = run.integer((entry >> 6 & 7) + 1, is_signed=True), run.integer(entry >> 9 & 3)
        offsets = run.bit_string(min(128, count - first), width_in(entry))
        values += [signed(base + i * slope + offset) for i, offset in enumerate(offsets)]
    return values


def on_grid(grid: list[Any], steps: list[int], corrections: list[int], dtype: str) -> Any:
    """Turn steps and corrections into an array of numbers."""
    (step, origin, divisor, factor), size = grid, np.dtype(dtype).itemsize
    if step:
        require(all(abs(k) <= 2**50 for k in steps), "number of steps")
        with np.errstate(over="ignore"):
            floats = ((np.array(steps, float) * step + origin) / divisor).astype(dtype)
        bits = floats.view(f"<i{size}").tolist()
    else:
        bits = [k * factor for k in steps]
    sums = [(own + added) % 256**size for own, added in zip(bits, corrections, strict=True)]
    return np.array(sums, f"<u{size}").view(dtype)


def packed_leaf(record: bytes, count: int, axes: list[Any], dtype: str) -> Any:
    """Decode a leaf's points, one a row."""
    fields, coordinates = Cursor(record), []
    for *grid, least, base_bytes in axes:
        head, base = fields.integer(1), fields.integer(base_bytes)
        steps = [signed(least + base + x) for x in fields.bit_string(count, width_in(head))]
        corrections = [0] * count
        if head & 0x80:
            width = width_in(fields.integer(1))
            corrections = [x - 2 ** (width - 1) for x in fields.bit_string(count, width)]
        coordinates.append(on_grid(grid, steps, corrections, dtype))
    require(fields.at == len(record), "size of a packed leaf")
    return np.column_stack(coordinates)


def mix(x: int) -> int:
    x %= 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def hash_of(value: int | str | bytes, kind: str) -> int:
    """Hash a value of a key column of some type."""
    if isinstance(value, int):
        return mix(HASH_START + value - 2**63 * (kind == "uint64"))
    string = value.encode() if isinstance(value, str) else value
    found = mix(HASH_START + len(string))
    for at in range(0, len(string), 8):
        found = mix(found ^ int.from_bytes(string[at : at + 8], "little"))
    return found


def bucket_of(hashed: int, slots: int) -> int:
    return hashed * (slots // 6 + 1) >> 64


def pattern_of(hashed: int) -> int:
    choices = mix(hashed % 2**16 + 1)
    return sum({1 << (choices >> 6 * i) % 64 for i in range(4)})


def can_be_key(kind: str | None, details: dict[str, Any]) -> bool:
    return kind in KEY_TYPES and "length" not in details


def cosine_and_sine(degrees: float) -> tuple[float, float]:
    shift = 1.5 * 2**52
    quarters = (degrees * (1 / 90) + shift) - shift
    x = (degrees - quarters * 90) * (math.pi / 180)
    square = x * x

    def series(highest: int) -> float:
        total = 0.0
        for k in range(highest, 1, -2):
            total = (1 if k % 4 < 2 else -1) / math.factorial(k) + square * total
        return total

    a, b = 1 + square * series(16), x + (x * square) * series(15)
    return [(a, b), (-b, a), (-a, -b), (b, -a)][int(quarters) % 4]


def unit_vectors(degrees: Any, coords: str) -> Any:
    vectors = []
    for point in degrees.tolist():
        latitude, longitude = point if coords == "latlon" else point[::-1]
        (level, height), (cosine, sine) = cosine_and_sine(latitude), cosine_and_sine(longitude)
        vectors.append([level * cosine, level * sine, height])
    return np.reshape(vectors, (-1, 3))


class Column:
    """One column of a file with `leaf-columns`."""

    def __init__(self, spec: dict[str, Any], section: bytes, slots: int) -> None:
        self.spec, self.section, self.slots = spec, section, slots
        self.length = spec.get("length", 1)

    def array(self, name: str, count: int) -> list[int]:
        form = self.spec["arrays"].get(name, 0)
        if isinstance(form, int):
            return [form] * count
        start, size, width = form
        data = Cursor(self.section, start).take(size)
        if width == 0:
            return packed_array(data, count)
        require(size == count * width, "size of a plain array")
        return [signed(x) for x in np.frombuffer(data, f"<u{width}").tolist()]

    @cached_property
    def values(self) -> list[Any]:
        """Each slot's value, or None. Numbers are numpy's, which keep every bit."""
        gaps, kind = self.array("gaps", self.slots), self.spec["type"]
        if kind in TYPES_OF_BYTES:
            strings = self.strings()
            codes = self.array("values", self.slots) if "labels" in self.spec else range(self.slots)
            pairs = zip(codes, gaps, strict=True)
            return [None if gap else self.parsed(strings[code]) for code, gap in pairs]
        count = self.slots * self.length
        steps, corrections = self.array("values", count), self.array("corrections", count)
        numbers = on_grid(self.spec.get("grid", NO_GRID), steps, corrections, kind)
        if "length" in self.spec:
            numbers = numbers.reshape(self.slots, self.length)
        if USUAL_NAN in gaps:
            bits = 0x7FC00000 if kind == "float32" else 0x7FF8000000000000
            numbers.view(f"<u{numbers.itemsize}")[np.equal(gaps, USUAL_NAN)] = bits
        return [None if gap == MISSING else x for x, gap in zip(numbers, gaps, strict=True)]

    def strings(self) -> list[bytes]:
        start, size, _ = self.spec["arrays"].get("text", (0, 0, 1))
        text = Cursor(self.section, start).take(size)
        offsets = self.array("offsets", self.spec.get("labels", self.slots) + 1)
        require(all(a <= b for a, b in pairwise([0, *offsets, size])), "offsets")
        return [text[a:b] for a, b in pairwise(offsets)]

    def parsed(self, string: bytes) -> str | bytes | Decimal:
        if self.spec["type"] != "decimal":
            return string.decode() if self.spec["type"] == "text" else string
        scale = self.spec["digits"][1]
        pattern = r"(?!-[0.]*$)-?(0|[1-9][0-9]*)" + (rf"\.[0-9]{{{scale}}}" if scale else "")
        require(bool(re.fullmatch(pattern, string.decode())), "form of a decimal")
        return Decimal(string.decode())

    def sort_key(self, value: Any) -> int | None:
        """Return a value's key in the summaries, or None if it counts as a gap."""
        kind = self.spec["type"]
        if value is None:
            return None
        if "length" in self.spec:
            return 0
        if kind == "decimal":
            return max(1 - 2**63, min(2**63 - 1, int(f"{value:f}".replace(".", ""))))
        if kind in TYPES_OF_BYTES:
            string = value.encode() if kind == "text" else value
            return int.from_bytes(string[:8].ljust(8, b"\0"), "big") - 2**63
        if kind.startswith("float"):
            (bits,) = struct.unpack("<q", struct.pack("<d", float(value) + 0.0))
            return None if math.isnan(value) else bits ^ (2**63 - 1) if bits < 0 else bits
        return int(value) - 2**63 if kind == "uint64" else int(value.astype("<i8"))

    def check_summaries(self, spans: list[slice]) -> None:
        """Check the summaries, given the positions that each covers."""
        keys, count = list(map(self.sort_key, self.values)), len(spans)
        least, greatest, flags = (self.array(x, count) for x in ("least", "greatest", "flags"))
        masks, codes = (
            self.array("masks", 4 * count),
            self.array("values", self.slots * self.length),
        )
        for g, span in enumerate(spans):
            present = [key for key in keys[span] if key is not None]
            require(flags[g] == (None in keys[span]) + 2 * bool(present), "summary's flags")
            if present:
                require((least[g], greatest[g]) == (min(present), max(present)), "summary's keys")
            if "labels" in self.spec:
                pairs = zip(codes[span], keys[span], strict=True)
                mask = sum({1 << code % 256 for code, key in pairs if key is not None})
                words = [signed(mask >> 64 * i) for i in range(4)]
                require(masks[4 * g : 4 * g + 4] == words, "summary's mask")

    @cached_property
    def keys(self) -> list[Any]:
        """The values of a key column, as Python's integers, strings or bytes."""
        return [int(x) if isinstance(x, np.integer) else x for x in self.values]

    @cached_property
    def key_table(self) -> tuple[list[int], list[int], list[int]]:
        require("key_filter" in self.spec["arrays"], "key table")
        buckets = self.slots // 6 + 1
        words = [x % 2**64 for x in self.array("key_filter", buckets)]
        return words, self.array("key_starts", buckets + 1), self.array("key_entries", self.slots)

    def slot_of(self, value: int | str | bytes) -> int | None:
        """Look a value up in a key column's table."""
        hashed, (words, starts, entries) = hash_of(value, self.spec["type"]), self.key_table
        bucket = bucket_of(hashed, self.slots)
        if pattern_of(hashed) & ~words[bucket]:
            return None
        require(0 <= starts[bucket] < starts[bucket + 1] <= self.slots, "key table")
        for entry in entries[starts[bucket] : starts[bucket + 1]]:
            if entry % 256 == hashed % 256:
                require(0 <= (slot := entry // 256) < self.slots, "key table")
                if self.keys[slot] == value:
                    return slot
        return None

    def check_key_table(self) -> None:
        require(len(set(self.keys) - {None}) == self.slots, "key, which is missing or repeated")
        words = [0] * (self.slots // 6 + 1)
        buckets: list[list[int]] = [[] for _ in words]
        for slot, value in enumerate(self.keys):
            hashed = hash_of(value, self.spec["type"])
            words[bucket := bucket_of(hashed, self.slots)] |= pattern_of(hashed)
            buckets[bucket].append(256 * slot + hashed % 256)
        starts = list(accumulate(map(len, buckets), initial=0))
        require(self.key_table == (words, starts, list(chain(*buckets))), "key table")


class Envelope:
    def __init__(self, source: str | Path | bytes) -> None:
        file = source if isinstance(source, bytes) else Path(source).read_bytes()
        magic, version, length, digest, checksum = struct.unpack_from("<8sII32sI", file)
        require(magic == b"\x89KDS\r\n\x1a\n" and version in (1, 2), "signature or version")
        packed = file[52 : 52 + length]
        require(crc32c(file[:48] + packed) == checksum, "header checksum")
        self.header = msgpack.unpackb(packed)
        self.content = self.header["content"]
        self.features = features = set(self.header["requires"])
        require(features <= KNOWN_FEATURES, "feature")

        start = -(-(52 + length) // 4096) * 4096
        self.body = file[start : start + self.header["body_bytes"]]
        table = file[start + len(self.body) :]
        sums = [crc32c(self.body[at : at + 4096]) for at in range(0, len(self.body), 4096)]
        key = 0 if version == 1 else struct.unpack_from("<I", digest)[0]
        require(table == b"".join(struct.pack("<I", x ^ key) for x in sums), "block checksum")
        plain = struct.pack(f"<{len(sums)}I", *sums)
        require(hashlib.sha256(packed + plain).digest() == digest, "digest")

        self.digest = digest
        self.row = "<u8" if "wide-rows" in features else "<u4"

    def bytes_of(self, name: str) -> bytes:
        offset, length = self.header["sections"][name]
        return self.body[offset : offset + length]

    def section(self, name: str, dtype: str) -> Any:
        return np.frombuffer(self.bytes_of(name), dtype)

    def sources(self) -> list[tuple[Any, ...]]:
        """Each file's name, first row, end, and counts of points and slots."""
        if "source_names" not in self.header["sections"]:
            return []
        names = self.bytes_of("source_names").split(b"\0")[:-1]
        numbers = self.section("source_rows", "<u8").reshape(-1, 4).tolist()
        return [(name, *own) for name, own in zip(names, numbers, strict=True)]


class IndexFile(Envelope):
    def __init__(self, source: str | Path | bytes) -> None:
        super().__init__(source)
        require(self.features <= INDEX_FEATURES, "feature")
        self.coordinate = "<f4" if "float32" in self.features else "<f8"
        self.sphere = "sphere" in self.features
        self.dims = 3 if self.sphere else self.content["m"]
        self.count = self.content["n_indexed"]
        self.packed = "packed" in self.features
        self.has_leaf_columns = "leaf-columns" in self.features
        self.slots = self.content["slots"] if self.has_leaf_columns else self.count
        self.depth = 0
        while self.content["leafsize"] << self.depth < self.count:
            self.depth += 1
        self.tier_levels = list(range(self.depth, 0, -3))[::-1] or [0]

    def span(self, level: int, node: int) -> slice:
        return slice(node * self.count >> level, (node + 1) * self.count >> level)

    def rows(self) -> Any:
        """Each slot's row: first those of the points, and then the unplaced."""
        if self.packed:
            return np.array(packed_array(self.bytes_of("packed_rows"), self.slots), self.row)
        return self.section("rows", self.row)

    @cached_property
    def own_points(self) -> Any:
        """The points in leaf order, in the user's coordinates."""
        if not self.packed:
            return self.plain_points("degrees" if self.sphere else "points", self.content["m"])
        records, axes = self.bytes_of("packed_points"), self.content["packed_axes"]
        starts = packed_array(self.bytes_of("leaf_starts"), (1 << self.depth) + 1)
        return np.vstack(
            [
                packed_leaf(records[start:end], leaf.stop - leaf.start, axes, self.coordinate)
                for leaf, (start, end) in zip(self.leaves(), pairwise(starts), strict=True)
            ]
        )

    def points(self) -> Any:
        """The points in leaf order, as they are searched."""
        if self.sphere:
            return unit_vectors(self.own_points, self.content["coords"])
        return self.own_points

    def plain_points(self, section: str, dims: int) -> Any:
        values = self.section(section, self.coordinate)
        return np.vstack(
            [values[s.start * dims : s.stop * dims].reshape(dims, -1).T for s in self.leaves()]
        )

    def leaves(self) -> list[slice]:
        return [self.span(self.depth, leaf) for leaf in range(1 << self.depth)]

    def data(self) -> Any:
        """The points in row order and the user's coordinates, with NaN where a row has none."""
        data = np.full((self.content["n"], self.content["m"]), np.nan)
        data[self.rows()[: self.count]] = self.own_points
        return data

    def split(self, level: int, node: int) -> tuple[int, float]:
        slot = (1 << level) - 1 + node
        return self.section("split_axes", "<u2")[slot], self.section(
            "split_values", self.coordinate
        )[slot]

    def box(self, level: int, node: int, degrees: bool = False) -> tuple[Any, Any, int]:
        """The lows, highs and least row of a node in a tier."""
        above = self.tier_levels[: self.tier_levels.index(level)]
        group = sum(-(-(1 << tier_level) // 8) for tier_level in above) + node // 8
        least_row = self.section("least_rows", self.row)[8 * group + node % 8]
        if degrees and self.packed and level == self.depth:
            inside = self.own_points[self.span(level, node)]
            return inside.min(0, initial=np.inf), inside.max(0, initial=-np.inf), least_row
        boxes = self.section("degree_boxes" if degrees else "boxes", self.coordinate)
        lows, highs = boxes.reshape(-1, 2 if degrees else self.dims, 2, 8)[group, :, :, node % 8].T
        return lows, highs, least_row

    def leaf_columns(self) -> dict[str, Column]:
        return {
            spec["name"]: Column(spec, self.bytes_of(f"column.{number}"), self.slots)
            for number, spec in enumerate(self.content["columns"] if self.has_leaf_columns else ())
        }

    @cached_property
    def key_column(self) -> Column | None:
        column = self.leaf_columns().get(self.content.get("key"))
        return column if column and can_be_key(column.spec["type"], column.spec) else None

    @property
    def key(self) -> str | None:
        return self.key_column.spec["name"] if self.key_column else None

    def find(self, value: int | str | bytes) -> int | None:
        """Return the row that has a value of the key, if there is one."""
        slot = self.slot_of(value)
        return None if slot is None else int(self.rows()[slot])

    def slot_of(self, value: int | str | bytes) -> int | None:
        if self.key_column is None:
            raise ValueError("it has no key")
        return self.key_column.slot_of(value)

    def columns(self) -> dict[str, list[Any]]:
        """Each column's value for every row, or None."""
        found = {spec["name"]: [None] * self.content["n"] for spec in self.content["columns"]}
        if self.has_leaf_columns:
            rows, values = self.rows(), {name: x.values for name, x in self.leaf_columns().items()}
        else:
            rows, values = released_columns(self)
        for name, own in values.items():
            for row, value in zip(rows, own, strict=True):
                found[name][row] = value
        return found

    def check(self) -> None:
        """Check the tree, rows, summaries and key table. Raise ValueError if one is wrong."""
        self.check_tree()
        self.check_rows()
        groups = [
            slice(self.span(level, first).start, self.span(level, min(first + 8, 1 << level)).start)
            for level in reversed(self.tier_levels)
            for first in range(0, 1 << level, 8)
        ]
        for column in self.leaf_columns().values():
            column.check_summaries(groups)
        if self.key_column:
            self.key_column.check_key_table()

    def check_tree(self) -> None:
        rows, points = self.rows(), self.points()
        if self.sphere and not self.packed:
            stored = self.plain_points("points", 3)
            if "exact-vectors" in self.features:
                require(stored.tobytes() == points.tobytes(), "unit vector")
            require(np.abs(stored - points).max(initial=0) < 2e-15, "released unit vector")
            points = stored
        for level in self.tier_levels:
            for node in range(1 << level):
                span = self.span(level, node)
                least_row = rows[span].min(initial=np.iinfo(self.row).max)
                for degrees in {False, self.sphere}:
                    inside = (self.own_points if degrees else points)[span]
                    tight = inside.min(0, initial=np.inf), inside.max(0, initial=-np.inf), least_row
                    require(all(map(np.array_equal, self.box(level, node, degrees), tight)), "box")
        for level in range(self.depth):
            for node in range(1 << level):
                axis, value = self.split(level, node)
                left, right = (points[self.span(level + 1, 2 * node + x), axis] for x in (0, 1))
                require(left.max(initial=-np.inf) <= value <= right.min(initial=np.inf), "split")

    def check_rows(self) -> None:
        rows, n, sections = self.rows().tolist(), self.content["n"], self.header["sections"]
        order, rising = sorted(range(self.slots), key=rows.__getitem__), sorted(rows)
        require(all(a < b for a, b in pairwise([*rising, n])), "rows")
        require(rows[self.count :] == sorted(rows[self.count :]), "order of unplaced rows")
        if "row_order" in sections:
            require(self.section("row_order", self.row).tolist() == order, "row_order")
        if "row_blocks" in sections:
            blocks = packed_array(self.bytes_of("row_blocks"), self.slots)
            require(blocks == [slot // 128 for slot in order], "row_blocks")
            ranked = list(range(n - self.slots, n))
            if "sorted_rows" in sections:
                ranked = packed_array(self.bytes_of("sorted_rows"), self.slots)
            require(ranked == rising, "sorted_rows")


class Folder(Envelope):
    def __init__(self, path: str | Path) -> None:
        super().__init__(Path(path, "manifest.kds"))
        require("manifest" in self.features, "manifest")
        self.path = path
        self.listing = msgpack.unpackb(self.bytes_of("listing"))

    def file(self, entry: dict[str, Any]) -> bytes:
        if entry["name"]:
            file = Path(self.path, entry["name"]).read_bytes()
        else:
            file = self.bytes_of(f"embedded.{entry['digest'].hex()}")
        require(
            (Envelope(file).digest, len(file)) == (entry["digest"], entry["file_bytes"]), "member"
        )
        return file

    def live_slots(self, member: dict[str, Any]) -> list[int]:
        dead = set()
        for number, start, stop in member.get("deleted", ()):
            deletions = Envelope(self.file(self.listing["deletions"][number]))
            dead.update(deletions.section("places", deletions.row)[start:stop].tolist())
        return [x for x in range(member["size"] + member.get("unplaced", 0)) if x not in dead]

    @cached_property
    def shards(self) -> list[tuple[dict[str, Any], IndexFile]]:
        return [(member, IndexFile(self.file(member))) for member in self.listing["shards"]]

    def data(self) -> Any:
        data = np.full((self.content["n"], self.content["m"]), np.nan)
        for member, shard in self.shards:
            live = [slot for slot in self.live_slots(member) if slot < shard.count]
            data[shard.rows()[live]] = shard.own_points[live]
        return data

    def columns(self) -> dict[str, list[Any]]:
        found = {name: [None] * self.content["n"] for name in self.content["columns"]}

        def fill(member: dict[str, Any], rows: Any, values: dict[str, list[Any]]) -> None:
            for slot in self.live_slots(member):
                for name in found:
                    found[name][rows[slot]] = values[name][slot]

        if "leaf-columns" in self.features:
            for member, shard in self.shards:
                fill(
                    member, shard.rows(), {x: own.values for x, own in shard.leaf_columns().items()}
                )
            return found
        end = 0
        for member in self.listing["column_parts"]:
            start, end = member.get("rows", (end, end + member["size"]))
            rows, values = released_columns(Envelope(self.file(member)))
            fill(member, [start + row for row in rows], values)
        return found

    @property
    def key(self) -> str | None:
        content, name = self.content, self.content.get("key")
        details = content.get("column_details", {}).get(name, {})
        applies = "leaf-columns" in self.features and "dtype" in content
        return name if applies and can_be_key(content["columns"].get(name), details) else None

    def find(self, value: int | str | bytes) -> int | None:
        """Return the live row that has a value of the key, if there is one."""
        if self.key is None:
            raise ValueError("it has no key")
        for member, shard in self.shards:
            if (slot := shard.slot_of(value)) is not None and slot in self.live_slots(member):
                return int(shard.rows()[slot])
        return None

    def check_keys(self) -> None:
        live = []
        for member, shard in self.shards:
            require(shard.key == self.key, "key of a shard")
            if column := shard.key_column:
                require(column.spec["type"] == self.content["columns"][self.key], "type of a key")
                live += [column.keys[slot] for slot in self.live_slots(member)]
        require(len(set(live)) == len(live), "key, which is repeated")

    def check(self) -> None:
        """Check each shard, and what the manifest says of it. Raise ValueError if it is wrong."""
        self.check_keys()
        for member, shard in self.shards:
            shard.check()
            require(member["size"] == shard.count, "size of a member")
            if "leaf-columns" not in self.features:
                continue
            unplaced, (first, end) = shard.slots - shard.count, member["rows"]
            lost = unplaced - sum(slot >= shard.count for slot in self.live_slots(member))
            require(
                (member["unplaced"], member["deleted_unplaced"]) == (unplaced, lost), "unplaced"
            )
            require(first <= shard.rows().min() and shard.content["n"] <= end, "rows of a member")
            for key, points in (("box", shard.points()), ("own_box", shard.own_points)):
                lows, highs = np.reshape(member[key], (2, -1))
                require(((lows <= points) & (points <= highs)).all(), "box of a member")


def released_columns(file: Envelope) -> tuple[list[int], dict[str, list[Any]]]:
    """Read columns that lie in row order. Return each slot's row, and each column's values."""
    rows, found = list(range(file.content["n"])), {}
    if "sparse-columns" in file.features:
        firsts, slots = (file.section(x, file.row).tolist() for x in ("run_rows", "run_slots"))
        runs = zip(firsts, pairwise(slots), strict=True)
        rows = [row for first, (a, b) in runs for row in range(first, first + b - a)]
    for number, spec in enumerate(file.content["columns"]):
        prefix = f"column.{number}."
        if spec["type"] == "text":
            text, offsets = file.bytes_of(prefix + "text"), file.section(prefix + "offsets", "<u8")
            values = [text[a:b].decode() for a, b in pairwise(offsets)]
            if "coded-text" in file.features and "labels" in spec:
                codes = file.section(prefix + "values", "u1" if spec["labels"] <= 256 else "<u2")
                values = [values[code] for code in codes]
        else:
            values = list(file.section(prefix + "values", spec["type"]))
        if spec["has_missing"]:
            flags = file.section(prefix + "missing", "u1")
            values = [None if gone else value for value, gone in zip(values, flags, strict=True)]
        found[spec["name"]] = values
    return rows, found


def read(path: str | Path) -> IndexFile | Folder:
    return Folder(path) if Path(path).is_dir() else IndexFile(path)
