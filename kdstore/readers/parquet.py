"""Parquet files, through pyarrow."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kdstore.arguments.columns import as_numpy
from kdstore.readers.arrow_columns import EXTENSION_NAME, ArrowColumn, is_any, prepare_conversions
from kdstore.readers.arrow_file import ArrowFile, open_native
from kdstore.readers.file_source import CHUNK_VALUES
from kdstore.readers.geoparquet import DEFAULT_CRS, GeometryColumn, crs_text
from kdstore.readers.saved_sky import SavedSkyFile
from kdstore.support.extras import needs
from kdstore.support.interrupts import interrupt_deferred

with needs("parquet"), interrupt_deferred():
    import pyarrow as pa
    import pyarrow.parquet

_FIRST_WITH_GEOMETRY = 21  # of pyarrow's releases


class ParquetFile(ArrowFile, SavedSkyFile):
    """One Parquet file. Its folders' `partition` values follow its own columns."""

    kind = "Parquet"

    def read_schema(self) -> None:
        with self.reading():
            self._native = open_native(self.path)
            self._file = _open(self._native, int96_unit="us")  # nanoseconds end in the year 2262
            self._stored = self._file.schema_arrow.names
            metadata = self._file.metadata.metadata or {}
            types = {x.path: json.loads(x.logical_type.to_json()) for x in self._file.schema}
            if any(x.get("Type") == "Undefined" for x in types.values()):
                _require_geometry_types()
        self.rows = self._file.metadata.num_rows
        if self.partition:
            prepare_conversions()
        self._constants = {
            name: pa.scalar(text, pa.string()).cast(kind)
            for name, (text, kind) in self.partition.items()
            if name not in self._stored
        }
        fields = [_with_uuids(x, x.name, types) for x in self._file.schema_arrow]
        fields += [pa.field(name, x.type) for name, x in self._constants.items()]
        geometries = {
            name: GeometryColumn(crs_text(about.get("crs", DEFAULT_CRS), metadata))
            for name, about in types.items()
            if about.get("Type") in ("Geometry", "Geography")
        }
        self.take_schema(pa.schema(fields, metadata), geometries)
        if described := metadata.get(b"table_meta_yaml"):
            from kdstore.readers.declarations import read_description, take_description

            with self.reading_quietly():
                description = read_description(described.decode().splitlines())
                take_description(self, self._stored, description)
        if votable := metadata.get(b"IVOA.VOTable-Parquet.content"):
            from kdstore.readers.voparquet import take_votable

            take_votable(self, self._stored, votable)

    def read_arrays(self, columns: Sequence[ArrowColumn], width: int) -> Iterator[list[Any]]:
        rows = max(1, CHUNK_VALUES // width)
        batches = self._read(self._file, columns, rows)
        has_times = any(is_any(x.type, "timestamp") for x in columns)
        if has_times and any(x.physical_type == "INT96" for x in self._file.schema):
            finer = self._read(_open(self._native, int96_unit="ns"), columns, rows)
            batches = (list(map(_exact_times, *pair)) for pair in zip(batches, finer, strict=True))
        lost = [self._has_lost_order(x) for x in columns]
        for arrays in batches:
            yield [_unordered(x) if gone else x for x, gone in zip(arrays, lost, strict=True)]

    def _read(self, file: Any, columns: Sequence[ArrowColumn], rows: int) -> Iterator[list[Any]]:
        # By number, as names may be repeated or have dots.
        names = {self._stored[x.path[0]] for x in columns if x.path[0] < len(self._stored)}
        places = [i for i, name in enumerate(self._stored) if name in names]
        leaves = [i for i, path in enumerate(file.reader.column_paths) if path[0] in names]
        for batch in file.reader.iter_batches(rows, range(file.num_row_groups), leaves):
            arrays = dict(zip(places, batch.columns, strict=True))
            yield [
                x.within(arrays[x.path[0]])
                if x.path[0] in arrays
                else pa.repeat(self._constants[x.name], len(batch))
                for x in columns
            ]

    def _has_lost_order(self, column: ArrowColumn) -> bool:
        """Whether ordered categories were written without the dictionary that has their order."""
        if not getattr(column.type, "ordered", False):
            return False
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        leaves = [i for i, x in enumerate(self._file.schema) if x.path == column.name]
        return not all(
            x.column(i).has_dictionary_page for x in groups if x.num_rows for i in leaves
        )


def _open(native: Any, int96_unit: str) -> Any:
    try:
        return pyarrow.parquet.ParquetFile(
            native,
            buffer_size=1 << 20,  # without one, a whole row group's bytes are read at once
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=int96_unit,
        )
    except OSError as error:
        if "LogicalType" in str(error):
            _require_geometry_types()
        raise


def _require_geometry_types() -> None:
    if int(pa.__version__.partition(".")[0]) < _FIRST_WITH_GEOMETRY:
        raise ValueError(
            f"it has a type that pyarrow {pa.__version__} does not know; GEOMETRY and GEOGRAPHY "
            f"need pyarrow {_FIRST_WITH_GEOMETRY} or later"
        )


def _with_uuids(field: Any, path: str, types: Mapping[str, Any]) -> Any:
    """Mark Parquet's UUIDs, which older releases of pyarrow give as mere bytes."""
    if is_any(field.type, "struct"):
        members = [_with_uuids(x, f"{path}.{x.name}", types) for x in field.type]
        return field.with_type(pa.struct(members))
    is_uuid = field.type == pa.binary(16) and types.get(path, {}).get("Type") == "UUID"
    return field.with_metadata({EXTENSION_NAME: b"arrow.uuid"}) if is_uuid else field


def _unordered(array: Any) -> Any:
    return pa.DictionaryArray.from_arrays(array.indices, array.dictionary)


def _exact_times(coarse: Any, fine: Any) -> Any:
    """Choose between INT96 times in microseconds, and in nanoseconds that may have wrapped."""
    if coarse.type == fine.type or not is_any(coarse.type, "timestamp"):
        return coarse
    micro, nano = (np.ma.filled(as_numpy(x.view(pa.int64())), 0) for x in (coarse, fine))
    rest = nano - micro * 1000  # both wrap alike
    # Old releases of pyarrow wrote a negative time of day before 1970, which is read as unsigned.
    excess, odd = divmod(1 << 64, 1000)
    is_unsigned = (rest != 0) & (nano // 1000 != micro) & (micro <= excess)
    micro = micro - is_unsigned * (excess + (rest < odd))
    if (micro * 1000 == nano).all():
        return pa.array(micro, coarse.type, mask=as_numpy(coarse.is_null()))
    if (nano // 1000 != micro).any():
        raise ValueError("a column has both nanoseconds and years outside 1677 to 2262")
    return fine
