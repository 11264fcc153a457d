"""Files that are compressed as a whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kdstore.support.cleanup import open_file


@contextmanager
def open_unpacked(path: str) -> Iterator[Any]:
    """Open a binary file, through gzip if it is so packed."""
    import gzip

    with open_file(path, "rb") as file:
        yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
