"""Points waiting on disk, in files that have no name and so vanish with the process."""

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO

import numpy as np

from kdstore._native import kernels
from kdstore.storage.claims import remove_temporary, temporary_path
from kdstore.support import system
from kdstore.support.arrays import Array, DType
from kdstore.support.cleanup import on_failure, open_file

# Filling the page cache takes as long as producing the records, so it runs alongside. Each write
# under way holds one block of the budget.
WRITERS = 2


class Scratch:
    """Makes scratch files in a folder, writes to them in the background, and closes them all."""

    def __init__(self, folder: str, workers: int) -> None:
        self.folder = folder
        self._files: list[IO[bytes]] = []
        self._writers = kernels.affordable_helpers(WRITERS) if workers > 1 else 0
        self._pending: deque[_Write] = deque()
        on_failure(self.close)

    def close(self) -> None:
        for write in self._pending:
            write.cancel()
        for file in self._files:
            with suppress(OSError):  # from flushing what is no longer wanted
                file.close()

    def new_file(self) -> IO[bytes]:
        # Not tempfile's, which loses the descriptor if an interrupt comes while it opens one.
        path = temporary_path(self.folder)
        on_failure(partial(remove_temporary, path))
        # From Python 3.14 the default buffer is 128 KiB, and there may be hundreds of files.
        file = open_file(path, "x+b", buffering=4096, opener=partial(os.open, mode=0o600))
        self._files = [*(x for x in self._files if not x.closed), file]
        remove_temporary(path)
        return self._files[-1]

    def append(self, additions: Iterable[tuple["Bucket", Array]]) -> None:
        """Add records to buckets. The arrays must not change afterwards."""
        write = _Write([(*bucket.grow(len(records)), records) for bucket, records in additions])
        if self._writers:
            self.wait(self._writers - 1)
            self._pending.append(write)
            with suppress(RuntimeError):  # the system has no thread to give
                write.start()
                return
            self._pending.pop()
        write.run()
        write.check()

    def wait(self, leaving: int = 0) -> None:
        while len(self._pending) > leaving:
            self._pending[0].join()
            self._pending.popleft().check()


class _Write(threading.Thread):
    # Not concurrent.futures: importing it takes a lock of logging's, which a fork takes first.
    def __init__(self, pieces: list[tuple[int, int, Array]]) -> None:
        super().__init__()
        self._pieces = pieces
        self._writing = threading.Lock()
        self._failure: Exception | None = None

    def run(self) -> None:
        try:
            with self._writing:
                while self._pieces:
                    descriptor, offset, records = self._pieces.pop()
                    system.write_at(descriptor, offset, records.view(np.uint8).data)
        except Exception as error:
            self._failure = error

    def cancel(self) -> None:
        """Make sure that it writes no more, even if an interrupt left it about to start."""
        with self._writing:
            self._pieces.clear()
        if self.is_alive():
            self.join()

    def check(self) -> None:
        if self._failure:
            raise self._failure


class Bucket:
    """A file of records."""

    def __init__(self, scratch: Scratch, dtype: DType) -> None:
        self._scratch = scratch
        self._dtype = dtype
        self._file: IO[bytes] | None = None
        self.count = 0

    def grow(self, count: int) -> tuple[int, int]:
        """Count `count` more records, and return the descriptor and offset to write them at."""
        self._file = self._file or self._scratch.new_file()
        self.count += count
        return self._file.fileno(), (self.count - count) * self._dtype.itemsize

    def scan(self, buffer: Array) -> Iterator[Array]:
        self._scratch.wait()
        for start in range(0, self.count, len(buffer)):
            yield self._read(start, buffer[: self.count - start])

    def drain(self, buffer: Array) -> Iterator[Array]:
        """Yield and remove records from the end, so that the file shrinks as others grow."""
        self._scratch.wait()
        while self._file is not None and self.count:
            start = max(0, self.count - len(buffer))
            records = self._read(start, buffer[: self.count - start])
            os.ftruncate(self._file.fileno(), start * self._dtype.itemsize)
            self.count = start
            yield records
        self._discard()

    def move_to(self, out: Array, step: int) -> None:
        self._scratch.wait()
        for start in range(0, self.count, step):
            self._read(start, out[start : min(self.count, start + step)])
        self._discard()

    def _read(self, start: int, out: Array) -> Array:
        assert self._file is not None
        offset = start * self._dtype.itemsize
        if system.read_into(self._file.fileno(), offset, out.view(np.uint8).data) != out.nbytes:
            raise OSError("a scratch file was cut short")
        return out

    def _discard(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file, self.count = None, 0
