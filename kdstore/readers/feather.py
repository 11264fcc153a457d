"""Arrow's own files and streams, which are also called Feather, through pyarrow."""

from collections.abc import Iterator, Sequence
from typing import Any

from kdstore.readers.arrow_columns import ArrowColumn
from kdstore.readers.arrow_file import ArrowFile, open_native
from kdstore.readers.file_source import CHUNK_VALUES
from kdstore.support.extras import needs

with needs("parquet"):
    from pyarrow import ipc


class FeatherFile(ArrowFile):
    kind = "Arrow"

    def read_schema(self) -> None:
        with self.reading():
            self._native = open_native(self.path)
            start = self._native.read(4)
            if start == b"FEA1":
                raise ValueError("it is in Feather's version 1; save it as version 2")
            self._is_stream = start != b"ARRO"
            schema = self._open([]).schema
        self.take_schema(schema)

    def _open(self, places: list[int]) -> Any:
        self._native.seek(0)
        open_ = ipc.open_stream if self._is_stream else ipc.open_file
        return open_(self._native, options=ipc.IpcReadOptions(included_fields=places))

    def read_arrays(self, columns: Sequence[ArrowColumn], width: int) -> Iterator[list[Any]]:
        places, rows = sorted({x.path[0] for x in columns}), max(1, CHUNK_VALUES // width)
        batches = reader = self._open(places)
        if not self._is_stream:
            batches = map(reader.get_batch, range(reader.num_record_batches))
        for batch in batches:
            batch.validate(full=True)  # pyarrow trusts the offsets in a file
            for start in range(0, len(batch), rows):
                arrays = dict(zip(places, batch.slice(start, rows).columns, strict=True))
                yield [x.within(arrays[x.path[0]]) for x in columns]
        if self._is_stream and self._native.read(1):
            raise ValueError("more follows the end of its stream; give each stream as its own file")
