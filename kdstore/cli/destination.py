"""An output file that appears whole or not at all, and never in place of an input."""

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

import kdstore


@contextmanager
def output_file(path: str, sources: Sequence[str]) -> Iterator[BinaryIO]:
    target = os.path.realpath(path)
    replaced = os.stat(target) if os.path.exists(target) else None
    if replaced:
        _check_replaceable(path, replaced, sources)
    temporary = os.path.join(os.path.dirname(target), f".kdstore-{os.urandom(8).hex()}.part")
    mode = stat.S_IMODE(replaced.st_mode) if replaced else 0o666
    try:
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    try:
        with open(descriptor, "wb") as file:
            if replaced:
                os.fchmod(descriptor, mode)
            yield file
        os.replace(temporary, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


def _check_replaceable(path: str, status: os.stat_result, sources: Sequence[str]) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(f"refusing to overwrite {path}, which is not a regular file")
    for source in sources:
        if os.path.samestat(status, os.stat(sys.stdin.fileno() if source == "-" else source)):
            raise ValueError(f"refusing to overwrite {path}, which is an input")
    with suppress(kdstore.FormatError), kdstore.open(path):
        raise ValueError(f"refusing to overwrite {path}, which is an index")
