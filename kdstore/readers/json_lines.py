"""JSON Lines, through pyarrow."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

from kdstore.readers.arrow_columns import ArrowColumn, is_any
from kdstore.readers.arrow_file import ArrowFile
from kdstore.readers.compression import open_unpacked
from kdstore.readers.json_losses import RoundedIntegers
from kdstore.support.extras import needs

with needs("parquet"):
    import pyarrow as pa
    from pyarrow import json

_BLOCK_BYTES = 4 << 20


class JsonLinesFile(ArrowFile):
    """It is read twice, first for its types: any line may bring a new field or a first fraction.

    pyarrow's own streaming reader would fix the types by the first block, and refuse such a line.
    """

    kind = "JSON Lines"

    def read_schema(self) -> None:
        self._schema, self.rows = pa.schema([]), 0
        with self.reading():
            for table in self._tables(json.ParseOptions()):
                found = pa.schema(map(_without_times, table.schema))
                self._schema = pa.unify_schemas([self._schema, found], promote_options="permissive")
                self.rows += len(table)
        if not self._schema:
            raise ValueError(f"{self.path} is empty")
        self.take_schema(self._schema)

    def _tables(self, parsing: Any) -> Iterator[Any]:
        with (
            open_unpacked(self.path) as file,
            io.TextIOWrapper(file, self.options.encoding, newline="") as text,
        ):
            line = 1
            while block := (text.read(_BLOCK_BYTES) + text.readline()).encode():
                whole = json.ReadOptions(use_threads=False, block_size=len(block))
                try:
                    if block.strip():
                        yield json.read_json(pa.BufferReader(block), whole, parsing)
                except pa.ArrowInvalid as error:
                    raise ValueError(f"{error} (where row 0 is line {line})") from None
                line += block.count(b"\n")

    def read_arrays(self, columns: Sequence[ArrowColumn], width: int) -> Iterator[list[Any]]:
        places = sorted({x.path[0] for x in columns})
        wanted = pa.schema(map(self._schema.field, places))
        parsing = json.ParseOptions(explicit_schema=wanted, unexpected_field_behavior="ignore")
        integers = RoundedIntegers(self.path)
        for table in self._tables(parsing):
            for batch in table.to_batches():
                arrays = [x.within(batch.column(places.index(x.path[0]))) for x in columns]
                integers.check(columns, arrays)
                yield arrays


def _without_times(field: Any) -> Any:
    """Leave as text what pyarrow takes for times, as it would drop their offsets."""
    if is_any(field.type, "struct"):
        return field.with_type(pa.struct(map(_without_times, field.type)))
    if is_any(field.type, "list"):
        return field.with_type(pa.list_(_without_times(field.type.value_field)))
    return field.with_type(pa.string()) if is_any(field.type, "timestamp") else field
