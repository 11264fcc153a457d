"""Points waiting on disk, in files that have no name and so vanish with the process."""

import tempfile
from collections.abc import Iterator
from typing import IO, Self

import numpy as np

from kdstore.arrays import Array, DType
from kdstore.building.source import Block
from kdstore.geometry import Geometry


class Scratch:
    """Makes scratch files in a folder, and closes them all at the end."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._files: list[IO[bytes]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for file in self._files:
            try:
                file.close()
            except OSError:  # flushing what is no longer wanted
                continue

    def new_file(self) -> IO[bytes]:
        self._files = [file for file in self._files if not file.closed]
        self._files.append(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
        return self._files[-1]


def record_dtype(geometry: Geometry, dtype: DType) -> DType:
    degrees = [("degrees", "<f8", (2,))] if geometry.spherical else []
    return np.dtype([("point", dtype, (geometry.dims,)), *degrees, ("row", "<i8", ())])


def to_records(block: Block, dtype: DType) -> Array:
    records = np.empty(len(block.points), dtype)
    # As opaque items, each point is copied in one piece.
    whole = f"V{dtype['point'].itemsize}"
    records["point"].view(whole)[:] = block.points.view(whole)
    if block.degrees is not None:
        records["degrees"] = block.degrees
    rows = block.rows
    records["row"] = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
    return records


def to_block(records: Array) -> Block:
    degrees = records["degrees"] if "degrees" in (records.dtype.names or ()) else None
    return Block(records["point"], degrees, records["row"])


class Bucket:
    """A file of records."""

    def __init__(self, scratch: Scratch, dtype: DType) -> None:
        self._scratch = scratch
        self._dtype = dtype
        self._file: IO[bytes] | None = None
        self.count = 0

    def append(self, records: Array) -> None:
        if len(records):
            self._file = self._file or self._scratch.new_file()
            self._file.seek(self.count * self._dtype.itemsize)
            self._file.write(records.view(np.uint8).data)
            self.count += len(records)

    def read(self, start: int, out: Array) -> Array:
        if self._file is not None:
            self._file.seek(start * self._dtype.itemsize)
            if self._file.readinto(out.view(np.uint8).data) != out.nbytes:  # type: ignore[attr-defined]
                raise OSError("a scratch file was cut short")
        return out

    def scan(self, buffer: Array) -> Iterator[Array]:
        for start in range(0, self.count, len(buffer)):
            yield self.read(start, buffer[: self.count - start])

    def drain(self, buffer: Array) -> Iterator[Array]:
        """From the end, so that the file shrinks as fast as others grow."""
        while self._file is not None and self.count:
            start = max(0, self.count - len(buffer))
            records = self.read(start, buffer[: self.count - start])
            self._file.truncate(start * self._dtype.itemsize)
            self.count = start
            yield records
        self.discard()

    def discard(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file, self.count = None, 0
