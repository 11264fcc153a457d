"""Reads a file or folder with numpy and msgpack alone, as specified here. Plain, not fast."""

import hashlib
import struct
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

INDEX_FEATURES = {"extreme", "float32", "periodic", "sphere", "wide-rows"}
INDEX_FEATURES |= {"coded-text", "sparse-columns"}
KNOWN_FEATURES = INDEX_FEATURES | {"column-part", "deletions", "manifest", "updates"}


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

    def section(self, name: str, dtype: str) -> Any:
        offset, length = self.header["sections"][name]
        return np.frombuffer(self.body[offset : offset + length], dtype)

    def slot_rows(self) -> list[int]:
        if "sparse-columns" not in self.features:
            return list(range(self.content["n"]))
        firsts, slots = (self.section(x, self.row).tolist() for x in ("run_rows", "run_slots"))
        runs = zip(firsts, pairwise(slots), strict=True)
        return [row for first, (a, b) in runs for row in range(first, first + b - a)]

    def slot_values(self, number: int) -> list[Any]:
        spec, prefix = self.content["columns"][number], f"column.{number}."
        if spec["type"] == "text":
            text = self.section(prefix + "text", "u1").tobytes()
            values = [
                text[a:b].decode() for a, b in pairwise(self.section(prefix + "offsets", "<u8"))
            ]
            if "coded-text" in self.features and "labels" in spec:
                codes = self.section(prefix + "values", "u1" if spec["labels"] <= 256 else "<u2")
                values = [values[code] for code in codes]
        elif spec["type"].startswith(("datetime64", "timedelta64")):
            values = list(self.section(prefix + "values", spec["type"]))
        else:
            values = self.section(prefix + "values", spec["type"]).tolist()
        if spec["has_missing"]:
            flags = self.section(prefix + "missing", "u1")
            return [None if gone else value for value, gone in zip(values, flags, strict=True)]
        return values

    def sources(self) -> list[tuple[Any, ...]]:
        """Each file's name, first row, end, and counts of points and slots."""
        if "source_names" not in self.header["sections"]:
            return []
        names = self.section("source_names", "u1").tobytes().split(b"\0")[:-1]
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
        self.depth = 0
        while self.content["leafsize"] << self.depth < self.count:
            self.depth += 1
        self.tier_levels = list(range(self.depth, 0, -3))[::-1] or [0]

    def span(self, level: int, node: int) -> slice:
        return slice(node * self.count >> level, (node + 1) * self.count >> level)

    def rows(self) -> Any:
        return self.section("rows", self.row)

    def points(self, degrees: bool = False) -> Any:
        """In leaf order."""
        values = self.section("degrees" if degrees else "points", self.coordinate)
        dims = 2 if degrees else self.dims
        leaves = (self.span(self.depth, leaf) for leaf in range(1 << self.depth))
        return np.vstack(
            [values[s.start * dims : s.stop * dims].reshape(dims, -1).T for s in leaves]
        )

    def data(self) -> Any:
        """In the caller's order and coordinates."""
        data = np.full((self.content["n"], self.content["m"]), np.nan)
        data[self.rows()] = self.points(degrees=self.sphere)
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
        boxes = self.section("degree_boxes" if degrees else "boxes", self.coordinate)
        lows, highs = boxes.reshape(-1, 2 if degrees else self.dims, 2, 8)[group, :, :, node % 8].T
        return lows, highs, self.section("least_rows", self.row)[8 * group + node % 8]

    def columns(self) -> dict[str, list[Any]]:
        """A value for each row."""
        found = {}
        for number, spec in enumerate(self.content["columns"]):
            by_row = dict(zip(self.slot_rows(), self.slot_values(number), strict=True))
            found[spec["name"]] = [by_row.get(row) for row in range(self.content["n"])]
        return found


class Folder(Envelope):
    def __init__(self, path: str | Path) -> None:
        super().__init__(Path(path, "manifest.kds"))
        require("manifest" in self.features, "manifest")
        self.path = path
        self.listing = msgpack.unpackb(self.section("listing", "u1").tobytes())

    def file(self, entry: dict[str, Any]) -> bytes:
        if entry["name"]:
            file = Path(self.path, entry["name"]).read_bytes()
        else:
            file = self.section(f"embedded.{entry['digest'].hex()}", "u1").tobytes()
        require(
            (Envelope(file).digest, len(file)) == (entry["digest"], entry["file_bytes"]), "member"
        )
        return file

    def live_places(self, member: dict[str, Any]) -> list[int]:
        dead = set()
        for number, start, stop in member.get("deleted", ()):
            deletions = Envelope(self.file(self.listing["deletions"][number]))
            dead.update(deletions.section("places", deletions.row)[start:stop].tolist())
        return [place for place in range(member["size"]) if place not in dead]

    def data(self) -> Any:
        data = np.full((self.content["n"], self.content["m"]), np.nan)
        for member in self.listing["shards"]:
            shard, live = IndexFile(self.file(member)), self.live_places(member)
            data[shard.rows()[live]] = shard.points(degrees=shard.sphere)[live]
        return data

    def columns(self) -> dict[str, list[Any]]:
        found = {name: [None] * self.content["n"] for name in self.content["columns"]}
        end = 0
        for member in self.listing["column_parts"]:
            start, end = member.get("rows", (end, end + member["size"]))
            part, live = Envelope(self.file(member)), self.live_places(member)
            for number, spec in enumerate(part.content["columns"]):
                rows, values = part.slot_rows(), part.slot_values(number)
                for slot in live:
                    found[spec["name"]][start + rows[slot]] = values[slot]
        return found


def read(path: str | Path) -> IndexFile | Folder:
    return Folder(path) if Path(path).is_dir() else IndexFile(path)
