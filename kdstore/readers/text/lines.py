"""A text file in any encoding, plain or compressed, as blocks of whole lines in UTF-8."""

import codecs
import io
import re
import sys
from collections.abc import Iterator

import numpy as np

from kdstore.ingest.options import ReadOptions
from kdstore.readers.compression import CompressionError, open_unpacked
from kdstore.readers.formats import is_pipe, refuse_as_text
from kdstore.readers.text.private_csv import MAX_LINE_CHARACTERS

_BLOCK_BYTES = 1 << 19  # as Python objects, more would fall out of the cache


class LineError(ValueError):
    """A fault on one line of a text file. The reader adds the file's name."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


def lines_in(block: bytes) -> list[str]:
    """Split a block into lines, which keep their ends."""
    return io.StringIO(block.decode(), newline="").readlines()


def _count_line_ends(block: bytes) -> int:
    codes = np.frombuffer(block, np.uint8)  # ten times as quick as bytes.count
    ends = codes == ord("\n")
    if b"\r" in block:
        ends[:-1] |= (codes[:-1] == ord("\r")) & ~ends[1:]
        ends[-1] |= block.endswith(b"\r")
    return int(np.count_nonzero(ends))


class LineBlocks:
    """Reads a file in blocks of whole lines, and takes back lines that were read too soon."""

    def __init__(self, path: str, name: str, options: ReadOptions) -> None:
        self._blocks = _decoded(path, name, options)
        self._unread: list[bytes] = []

    def read(self) -> bytes:
        """Return the next block, which is empty at the end of the file."""
        return self._unread.pop() if self._unread else next(self._blocks, b"")

    def unread(self, lines: list[str]) -> None:
        """Make these lines the next block."""
        if lines:
            self._unread.append("".join(lines).encode())


def _decoded(path: str, name: str, options: ReadOptions) -> Iterator[bytes]:
    try:
        "".encode(options.encoding)
    except LookupError:
        raise ValueError(f"there is no text encoding {options.encoding!r}") from None
    decoder = codecs.getincrementaldecoder(options.encoding)()
    lines, rest = 0, ""
    try:
        for data in _unpacked(path, name):
            text = rest + decoder.decode(data, not data)
            if "\0" in text:
                line = lines + 1 + _count_line_ends(text[: text.index("\0")].encode())
                raise LineError(line, f"this is not text, or needs {options.spelled('encoding')}")
            if len(text) >= MAX_LINE_CHARACTERS and not re.search(
                r"[\r\n]", text[:MAX_LINE_CHARACTERS]
            ):
                raise LineError(lines + 1, f"over {MAX_LINE_CHARACTERS:,} characters")
            # A last return may be half of a line's end.
            end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1 if data else len(text)
            block, rest = text[:end].encode(), text[end:]
            lines += _count_line_ends(block)
            if block:
                yield block
    except UnicodeDecodeError as error:
        examples = " or ".join(options.spelled("encoding", x) for x in ("cp1252", "utf-16"))
        raise LineError(
            lines + 1 + error.object[: error.start].count(b"\n"),
            f"this is not {error.encoding} text; name its encoding, as in {examples}",
        ) from None
    except CompressionError as error:
        raise ValueError(f"{name}, after line {lines}: {error}") from None


def _unpacked(path: str, name: str) -> Iterator[bytes]:
    """Give the bytes of a file or of standard input in pieces, of which the last is empty."""
    if path == "-" and sys.stdin is None:
        raise ValueError("standard input is closed")
    with open_unpacked(sys.stdin.fileno() if path == "-" else path) as content:
        data = content.read(_BLOCK_BYTES)
        refuse_as_text(name, data, is_piped=is_pipe(path))
        while data:
            yield data
            data = content.read(_BLOCK_BYTES)
    yield b""
