"""NPY files: an (n, m) array, or records with named fields."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kdstore.ingest.options import ReadOptions
from kdstore.readers.file_source import CHUNK_VALUES, NamesAxes, TypedFile, read_items, reading
from kdstore.support.cleanup import open_file


class NpyFile(TypedFile):
    rows: int

    def __init__(self, path: str, options: ReadOptions, _: NamesAxes) -> None:
        super().__init__(path, options)
        with reading(path, "NPY"):
            array = np.lib.format.open_memmap(path, "r")  # only for what its header says
        self.names = array.dtype.names
        if array.ndim != (1 if self.names else 2) or not (self.names or array.shape[1]):
            raise ValueError(f"{path} must hold an array of shape (n, m), not {array.shape}")
        self.width = len(self.names) if self.names else array.shape[1]
        self.rows = len(array)
        self._dtype, self._offset = array.dtype, array.offset
        self._by_column = not array.flags.c_contiguous

    def blocks(self, wanted: Sequence[int], axes: Sequence[int]) -> Iterator[dict[int, Any]]:
        step = max(1, CHUNK_VALUES // self.width)
        record = self._dtype if self.names else np.dtype((self._dtype, (self.width,)))
        with open_file(self.path, "rb") as file:

            def items(first: int, dtype: Any, count: int) -> Any:
                file.seek(self._offset + first * dtype.itemsize)
                found = read_items(file, dtype, count)
                if len(found) < count:
                    raise ValueError(f"{self.path} was cut short while it was being read")
                return found

            for start in range(0, max(1, self.rows), step):
                count = min(step, self.rows - start)
                if self._by_column:
                    yield {i: items(i * self.rows + start, self._dtype, count) for i in wanted}
                else:
                    block = items(start, record, count)
                    yield {i: block[self.names[i]] if self.names else block[:, i] for i in wanted}
