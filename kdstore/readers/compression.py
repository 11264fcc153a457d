"""Files and pipes that are compressed as a whole, with gzip, bz2, xz or zstd."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

from kdstore.support.cleanup import open_file
from kdstore.support.extras import needs
from kdstore.support.interrupts import interrupt_deferred

ENDINGS = "gz|gzip|bz2|xz|zst"

_STEP_BYTES = 1 << 17


class CompressionError(ValueError):
    """Compressed data is cut off or damaged. The reader adds its file's name."""


@contextmanager
def open_unpacked(path: str | int) -> Iterator[Any]:
    """Open a path or a descriptor as a binary file, decompressed if it starts as compressed."""
    with open_file(path, "rb", closefd=isinstance(path, str)) as file:
        start = file.peek(10)
        kind = next((x for x, (magic, _) in _KINDS.items() if re.match(magic, start)), None)
        yield io.BufferedReader(_Unpacked(file, kind)) if kind else file


class _Unpacked(io.RawIOBase):
    """The content of a compressed file. Seeking backwards starts again from the beginning."""

    def __init__(self, file: Any, kind: str) -> None:
        self._file, self._kind = file, kind
        self._start()

    def _start(self) -> None:
        self._pieces = filter(None, _KINDS[self._kind][1](self._file))
        self._piece, self._place = memoryview(b""), 0

    def _take(self, most: int) -> memoryview:
        try:
            piece = self._piece or memoryview(next(self._pieces, b""))
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # each library has its own types
            if getattr(error, "errno", None):
                raise
            cause = f"its {self._kind} data is cut off or damaged ({error})"
            raise CompressionError(cause) from None
        taken, self._piece = piece[:most], piece[most:]
        self._place += len(taken)
        return taken

    def readinto(self, buffer: Any) -> int:
        taken = self._take(len(buffer))
        buffer[: len(taken)] = taken
        return len(taken)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        while whence == io.SEEK_END and self._take(_STEP_BYTES):
            pass
        wanted = offset if whence == io.SEEK_SET else self._place + offset
        if wanted < self._place:
            self._file.seek(0)
            self._start()
        while self._place < wanted and self._take(wanted - self._place):
            pass
        return self._place

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(self._file.seekable())


def _from_gzip(file: Any) -> Iterator[bytes]:
    import gzip

    yield from iter(partial(gzip.GzipFile(fileobj=file).read1, _STEP_BYTES), b"")


def _from_bz2(file: Any) -> Iterator[bytes]:
    import bz2

    yield from _from_streams(file, bz2.BZ2Decompressor)


def _from_xz(file: Any) -> Iterator[bytes]:
    import lzma

    yield from _from_streams(file, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ))


def _from_streams(file: Any, new_decompressor: Callable[[], Any]) -> Iterator[bytes]:
    """Decompress streams that follow one another, perhaps with zeros between them.

    `BZ2File` and `LZMAFile` would take a damaged later stream for the end, and so lose its rows.
    """
    data = b""
    while data := data or file.read(_STEP_BYTES):
        if not (data := data.lstrip(b"\0")):
            continue
        stream = new_decompressor()
        while not stream.eof:
            if stream.needs_input and not (data := data or file.read(_STEP_BYTES)):
                raise EOFError("it ends within a stream")
            yield stream.decompress(data, _STEP_BYTES)
            data = b""
        data = stream.unused_data


def _from_zstd(file: Any) -> Iterator[bytes]:
    with needs("parquet"), interrupt_deferred():
        import pyarrow

    # pyarrow closes what it is given, but a seek may need the file again.
    borrowed = SimpleNamespace(read=file.read, closed=False, close=lambda: None)
    stream = pyarrow.CompressedInputStream(pyarrow.PythonFile(borrowed, "r"), "zstd")
    yield from iter(partial(stream.read, _STEP_BYTES), b"")


_KINDS = {
    "gzip": (rb"\x1f\x8b", _from_gzip),
    "bz2": (rb"BZh[1-9](1AY|\x17rE)", _from_bz2),
    "xz": (rb"\xfd7zXZ", _from_xz),
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", _from_zstd),  # or a frame to be skipped
}
