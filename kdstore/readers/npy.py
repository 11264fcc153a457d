"""NPY files: an (n, m) array, or records with named fields."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kdstore.readers.file_source import CHUNK_VALUES, Block, TypedFile, read_items, spans
from kdstore.support.cleanup import open_file


class NpyFile(TypedFile):
    kind = "NPY"
    rows: int

    def read_schema(self) -> None:
        with self.reading():
            array = np.lib.format.open_memmap(self.path, "r")  # only for what its header says
        self.names = array.dtype.names
        if array.ndim != (1 if self.names else 2) or not (self.names or array.shape[1]):
            raise ValueError(f"{self.path} must hold an array of shape (n, m), not {array.shape}")
        self.width = len(self.names) if self.names else array.shape[1]
        self.rows = len(array)
        self._dtype, self._offset = array.dtype, array.offset
        self._by_column = not array.flags.c_contiguous

    def blocks(self, wanted: Sequence[int], axes: Sequence[int]) -> Iterator[Block]:
        record = self._dtype if self.names else np.dtype((self._dtype, (self.width,)))
        with open_file(self.path, "rb") as file:

            def items(first: int, dtype: Any, count: int) -> Any:
                file.seek(self._offset + first * dtype.itemsize)
                found = read_items(file, dtype, count)
                if len(found) < count:
                    raise ValueError(f"{self.path} was cut short while it was being read")
                return found

            for rows in spans(self.rows, CHUNK_VALUES // self.width):
                start, count = rows.start, len(rows)
                if self._by_column:
                    columns = {i: items(i * self.rows + start, self._dtype, count) for i in wanted}
                else:
                    data = items(start, record, count)
                    columns = {i: data[self.names[i]] if self.names else data[:, i] for i in wanted}
                yield Block(columns)
