"""An output file that appears whole or not at all, and never in place of an input."""

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

from kdstore.support.paths import absolute_path, is_url


@contextmanager
def output_file(path: str, sources: Sequence[str]) -> Iterator[BinaryIO]:
    """Open a file that takes the name `path` on success, unless that is one of the `sources`."""
    from kdstore.storage.publish import Publication, has_signature

    inputs = [
        os.stat(sys.stdin.fileno() if x == "-" else absolute_path(x))
        for x in sources
        if not is_url(x)
    ]

    def check_replaced(target: str, status: os.stat_result) -> None:
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"refusing to overwrite {path}, which is not a regular file")
        if any(os.path.samestat(status, source) for source in inputs):
            raise ValueError(f"refusing to overwrite {path}, which is an input")
        if has_signature(target):
            raise ValueError(f"refusing to overwrite {path}, which is an index")

    with Publication(absolute_path(path), check_replaced=check_replaced) as output:
        with output.stream() as file:
            yield file
        output.commit()
