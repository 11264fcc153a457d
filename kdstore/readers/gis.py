"""GeoJSON, GeoPackage, shapefiles and FlatGeobuf, through pyogrio."""

import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from kdstore.ingest.options import ReadOptions
from kdstore.readers.arrow_columns import ArrowColumn
from kdstore.readers.arrow_file import ArrowFile
from kdstore.readers.file_source import CHUNK_VALUES
from kdstore.readers.geoparquet import GeometryColumn
from kdstore.readers.gis_confinement import (
    confined,
    parts_of,
    query_geopackage,
    require_self_contained,
)
from kdstore.readers.json_losses import RoundedIntegers, require_all_features
from kdstore.support.cleanup import on_failure, open_file
from kdstore.support.extras import needs
from kdstore.support.interrupts import interrupt_deferred
from kdstore.support.quiet import warnings_ignored

with needs("gis"), interrupt_deferred():
    import pyogrio


class GisFile(ArrowFile):
    """One layer or sheet of a file that GDAL reads."""

    ending: str
    has_layers = False
    layer_name: str  # if it has layers

    def read_schema(self) -> None:
        with self.reading():
            require_self_contained(self.path, self.ending)
        must_choose = self.has_layers or self.options.table is not None
        self._layer = self._chosen_layer() if must_choose else 0
        with self.reading(), self._opened(1) as (about, reader):
            schema, shape = reader.schema, about["geometry_type"]
        self._fields = len(schema)
        geometry = GeometryColumn(about["crs"], says_heights=str(shape).endswith("Point Z"))
        name = about["geometry_name"] or "wkb_geometry"
        if shape and not about["geometry_name"] and "geometry" not in schema.names:
            name = "geometry"  # as GeoJSON and geopandas call it
            schema = schema.set(self._fields - 1, schema.field(-1).with_name(name))
        self.take_schema(schema, {name: geometry} if shape else {})

    def open_options(self) -> dict[str, Any]:
        return {}

    def _chosen_layer(self) -> int:
        points, tables = list(self.names_axes.wanted or "xy"), []
        with self.reading_quietly(), confined(self.path, self.ending) as source:
            layers = pyogrio.list_layers(source)
            for place, (name, shape) in enumerate(layers):
                fields = pyogrio.read_info(source, place)["fields"] if len(layers) > 1 else ()
                has_points = shape and ("Point" in shape or shape == "Unknown")
                tables.append((name, points if has_points else list(fields)))
        place = self.chosen_table(tables)
        self.layer_name = tables[place][0]
        return place

    @contextmanager
    def _opened(self, rows: int) -> Iterator[tuple[dict[str, Any], Any]]:
        options = {"batch_size": rows, "use_pyarrow": True, **self.open_options()}
        with confined(self.path, self.ending) as source, ExitStack() as stack:
            on_failure(stack.close)
            with warnings_ignored():  # such as that measures are left out
                opened = stack.enter_context(pyogrio.open_arrow(source, self._layer, **options))
            yield opened

    def read_arrays(self, columns: Sequence[ArrowColumn], width: int) -> Iterator[list[Any]]:
        # GDAL allocates for a whole batch of every field, however few rows there are.
        rows = max(1, CHUNK_VALUES // max(width, self._fields, 16))
        with self._opened(rows) as (_, reader):
            while True:
                with warnings_ignored():  # such as that features share an id
                    if (batch := next(reader, None)) is None:
                        return
                arrays = [x.within(batch.column(x.path[0])) for x in columns]
                for array in arrays:
                    array.validate(full=True)  # GDAL passes on text in an unknown encoding
                yield arrays


class GeoJsonFile(GisFile):
    kind, ending = "GeoJSON", "geojson"

    def open_options(self) -> dict[str, Any]:
        return {"DATE_AS_STRING": True}  # a guess would drop digits and mixed offsets

    def read_arrays(self, columns: Sequence[ArrowColumn], width: int) -> Iterator[list[Any]]:
        integers, count = RoundedIntegers(self.path), 0
        for arrays in super().read_arrays(columns, width):
            integers.check(columns, arrays)
            count += len(arrays[0])
            yield arrays
        require_all_features(self.path, count)


class GeoPackageFile(GisFile):
    kind, ending, has_layers = "GeoPackage", "gpkg", True

    def read_schema(self) -> None:
        super().read_schema()
        # GDAL would stop quietly at a damaged page. A view may need GDAL's own functions.
        with self.reading():
            tables = "SELECT name FROM sqlite_master WHERE type = 'table'"
            if (self.layer_name,) in query_geopackage(self.path, tables):
                name = self.layer_name.replace('"', '""')
                [(self.rows,)] = query_geopackage(self.path, f'SELECT count(*) FROM "{name}"')

    def open_options(self) -> dict[str, Any]:
        return {"return_fids": True}  # the primary key is one of the table's columns


class Shapefile(GisFile):
    kind, ending = "a shapefile", "shp"

    def read_schema(self) -> None:
        super().read_schema()
        # GDAL would give the lost shapes as missing, and stop quietly at the first lost record.
        path = self.path
        parts = parts_of(path, self.ending)
        _require_size(path, 2 * int.from_bytes(_header_of(path)[24:], "big"))  # in 16-bit words
        if table := parts.get("dbf"):
            records, header_bytes, record_bytes = struct.unpack_from("<IHH", _header_of(table), 4)
            _require_size(table, header_bytes + records * record_bytes)
            shapes = (int.from_bytes(_header_of(parts["shx"])[24:], "big") - 50) // 4
            if records != shapes:
                raise ValueError(f"{path} has {shapes:,} shapes, but {table} has {records:,} rows")

    def open_options(self) -> dict[str, Any]:
        is_stated = self.options.encoding != ReadOptions().encoding
        return {"encoding": self.options.encoding} if is_stated else {}


class FlatGeobufFile(GisFile):
    kind, ending = "FlatGeobuf", "fgb"

    def read_schema(self) -> None:
        super().read_schema()
        with self.reading_quietly(), confined(self.path, self.ending) as source:
            count = pyogrio.read_info(source)["features"]
        self.rows = count if count > 0 else None  # which shows a file cut between two features

    def open_options(self) -> dict[str, Any]:
        return {"datetime_as_string": True}  # or GDAL would drop their offsets


def _header_of(path: str) -> bytes:
    with open_file(path, "rb") as file:
        return bytes(file.read(28)).ljust(28, b"\xff")


def _require_size(path: str, declared: int) -> None:
    if os.path.getsize(path) < declared:
        raise ValueError(f"{path} is cut short")
