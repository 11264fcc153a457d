"""A text file, plain or gzipped, as blocks of whole lines."""

import codecs
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterator

from kdstore.ingest.options import ReadOptions
from kdstore.readers.formats import refuse_as_text, refuse_piped
from kdstore.readers.text.private_csv import MAX_LINE_CHARACTERS
from kdstore.support.cleanup import open_file

_BLOCK_BYTES = 1 << 19  # as Python objects, more would fall out of the cache


class LineError(ValueError):
    """The reader puts its file's name before it."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


def lines_in(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


def _count_lines(text: str) -> int:
    """Of those that are ended."""
    returns = text.count("\r") - text.count("\r\n") if "\r" in text else 0
    return text.count("\n") + returns


class LineBlocks:
    def __init__(self, path: str, name: str, options: ReadOptions) -> None:
        self._blocks = _decoded(path, name, options)
        self._unread: list[str] = []

    def read(self) -> str:
        """Empty at the end."""
        return self._unread.pop() if self._unread else next(self._blocks, "")

    def unread(self, text: str) -> None:
        if text:
            self._unread.append(text)


def _decoded(path: str, name: str, options: ReadOptions) -> Iterator[str]:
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
                line = lines + 1 + _count_lines(text[: text.index("\0")])
                raise LineError(line, f"this is not text, or needs {options.spelled('encoding')}")
            if len(text) >= MAX_LINE_CHARACTERS and not re.search(
                r"[\r\n]", text[:MAX_LINE_CHARACTERS]
            ):
                raise LineError(lines + 1, f"over {MAX_LINE_CHARACTERS:,} characters")
            # A last return may be half of a line's end.
            end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1 if data else len(text)
            text, rest = text[:end], text[end:]
            lines += _count_lines(text)
            if text:
                yield text
    except UnicodeDecodeError as error:
        examples = " or ".join(options.spelled("encoding", x) for x in ("cp1252", "utf-16"))
        raise LineError(
            lines + 1 + error.object[: error.start].count(b"\n"),
            f"this is not {error.encoding} text; name its encoding, as in {examples}",
        ) from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{name}, after line {lines}: {error}") from None


def _unpacked(path: str, name: str) -> Iterator[bytes]:
    """The last is empty."""
    if path == "-" and sys.stdin is None:
        raise ValueError("standard input is closed")
    with open_file(
        sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-"
    ) as stored:
        content = gzip.GzipFile(fileobj=stored) if stored.peek(2)[:2] == b"\x1f\x8b" else stored
        data = content.read(_BLOCK_BYTES)
        refuse_as_text(name, data)
        if path == "-" or not os.path.isfile(path):
            refuse_piped(name, data)
        while data:
            yield data
            data = content.read(_BLOCK_BYTES)
    yield b""
