"""A sheet of an Excel workbook, through pyogrio."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

from kdstore.readers.arrow_columns import ArrowColumn, columns_in
from kdstore.readers.file_source import CHUNK_VALUES
from kdstore.readers.geoparquet import GeometryColumn
from kdstore.readers.gis import GisFile
from kdstore.readers.text.numbers import is_number
from kdstore.readers.text.source import HEAD_LINES
from kdstore.support.extras import needs

with needs("gis"):
    import pyarrow as pa
    import pyarrow.compute as pc

_INTEGER = r"-?(0|[1-9]\d{0,14})"  # a code may start with a zero, or be too long for a float
_NUMBERS = {"int64": f"^{_INTEGER}$", "float64": rf"^{_INTEGER}(\.\d+)?([eE][-+]?\d\d?)?$"}


class ExcelFile(GisFile):
    """It is held whole, as GDAL holds it, without its title and its empty rows."""

    kind, ending, has_layers = "an Excel workbook", "xlsx", True

    def open_options(self) -> dict[str, Any]:
        return {"HEADERS": {None: "AUTO", True: "FORCE", False: "DISABLE"}[self.options.header]}

    def take_schema(self, schema: Any, typed: Mapping[str, GeometryColumn] | None = None) -> None:
        if not schema:
            raise ValueError(f"{self.path}: the sheet {self.layer_name!r} is empty")
        header = self.options.header
        has_header = any(name != f"Field{i + 1}" for i, name in enumerate(schema.names))
        if header not in (None, has_header):  # as for the last of several sheets
            raise ValueError(
                f"{self.path}: GDAL does not apply {self.options.spelled('header', header)} to "
                "this sheet; save it in a workbook of its own"
            )
        with self.reading():
            batches = super().read_arrays(columns_in(schema), len(schema))
            table = pa.Table.from_batches([pa.record_batch(x, schema) for x in batches], schema)
        if header is None and not has_header:
            table = self._below_header(table)
        self._table = table.filter(reduce(pc.or_, map(pc.is_valid, table.columns)))
        if empty := len(table) - len(self._table):
            self.options.note(f"{self.path}: passed over {empty:,} empty row(s)")
        super().take_schema(self._table.schema)

    def _below_header(self, table: Any) -> Any:
        """Take as the header a row that names the coordinates, if one lies above all the data."""
        head = zip(*(x.to_pylist() for x in table[:HEAD_LINES].columns), strict=True)
        for place, row in enumerate(head):
            names = ["" if cell is None else str(cell).strip() for cell in row]
            if sum(map(is_number, names)) > 1 and not self.names_axes(names):
                break
            if self.names_axes(names):
                self.options.note(f"{self.path}: taking {', '.join(names):.60} as the header")
                body = table[place + 1 :]
                used = [i for i, x in enumerate(body.columns) if names[i] or x.null_count < len(x)]
                return pa.table([_typed(body[i]) for i in used], [names[i] for i in used])
        return table

    def read_arrays(self, columns: Sequence[ArrowColumn], width: int) -> Iterator[list[Any]]:
        for batch in self._table.to_batches(max(1, CHUNK_VALUES // width)):
            yield [batch.column(x.path[0]) for x in columns]


def _typed(column: Any) -> Any:
    """Make numbers again of a column that GDAL gave as text because of its heading."""
    for kind, pattern in _NUMBERS.items() if column.type == pa.string() else ():
        if pc.all(pc.match_substring_regex(column, pattern)).as_py():
            return column.cast(kind)
    return column
