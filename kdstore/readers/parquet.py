"""Parquet files, through pyarrow."""

import uuid
import weakref
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.columns import as_numpy
from kdstore.arguments.libraries import arrow_unit
from kdstore.ingest import crs as systems
from kdstore.ingest.names import matches
from kdstore.ingest.options import ReadOptions
from kdstore.ingest.source import Axis
from kdstore.readers.chunks import Chunk
from kdstore.readers.file_source import CHUNK_VALUES, NamesAxes, TypedFile, reading
from kdstore.readers.geoparquet import geometry_columns, points_in
from kdstore.support.cleanup import on_failure
from kdstore.support.extras import needs
from kdstore.support.interrupts import interrupt_deferred

with needs("parquet"), interrupt_deferred():
    import pyarrow as pa
    import pyarrow.parquet

_SAMPLED_POINTS = 1024


class ParquetFile(TypedFile):
    """Its columns are the file's own, its folders' partitions, then its points' coordinates."""

    def __init__(
        self,
        path: str,
        options: ReadOptions,
        _: NamesAxes,
        partition: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(path, options)
        with reading(path, "Parquet"):
            # Without a buffer, a whole row group's bytes are read at once.
            self._file = pyarrow.parquet.ParquetFile(
                path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
            on_failure(partial(_close, weakref.ref(self._file)))  # which must not keep it open
            stored = self._file.schema_arrow.names
            geometries = geometry_columns(self._file)
        if partition or geometries or not self._file.metadata.num_rows:
            _prepare_conversions()
        self._partition = {
            name: pa.scalar(text, pa.string()).cast(kind)
            for name, (text, kind) in (partition or {}).items()
            if name not in stored
        }
        self.names = self._names = [*stored, *self._partition]
        self.rows = self._file.metadata.num_rows
        self._derived: Sequence[int] = ()
        for place, field in enumerate(self._file.schema_arrow):
            if unit := arrow_unit(field):
                self.units[place] = unit
        if described := (self._file.metadata.metadata or {}).get(b"table_meta_yaml"):
            from kdstore.readers import declarations

            with declarations.reading_quietly(path, "Parquet"):
                description = declarations.read_description(described.decode().splitlines())
                declarations.take_description(self, stored, description)
        if geometries:
            asked = (x for x in geometries if x.name in (options.axes or ()))
            self._add_coordinates(next(asked, geometries[0]))
        self.width = len(self._names)

    def _add_coordinates(self, geometry: Any) -> None:
        own = [found[0] for axis in "xyz" if (found := matches(axis, self._names))]
        with reading(self.path, "GeoParquet"):
            beside = [self._names[i] for i in own[:2] if self._names[i] not in self._partition]
            first = next(self._batches([geometry.name, *beside], _SAMPLED_POINTS))
            sample, shapes = points_in(first[geometry.name]), first[geometry.name]
            if shapes.null_count < len(shapes) and np.isnan(sample).all():
                return  # lines or polygons, beside which there may still be plain coordinates
            repeated = len(beside) == 2 and all(
                pa.types.is_floating(first[name].type)
                and np.array_equal(first[name].to_numpy(zero_copy_only=False), x, equal_nan=True)
                for name, x in zip(beside, sample.T, strict=False)
            )
        self.geometry_name = geometry.name
        if repeated:  # its own x and y are the points, and so in their system
            self.located = own
        else:
            axes = "xyz"[: 2 + bool(geometry.says_heights or np.isfinite(sample[:, 2]).any())]
            self.located = self._derived = range(len(self._names), len(self._names) + len(axes))
            self._names += [f"{geometry.name}.{axis}" if own else axis for axis in axes]
        if geometry.crs and not self.options.ignore_crs:
            with reading(self.path, "GeoParquet"):
                self.crs = systems.parsed(geometry.crs).to_wkt()
            extent = np.nanmax(np.abs(sample[:, :2]), initial=0)
            if systems.is_geographic(self.crs) and extent > kernels.MAX_LONGITUDE:
                self.not_degrees = extent

    def all_columns(self) -> dict[str, int]:
        return {
            name: place
            for name, place in super().all_columns().items()
            if place not in self._derived
            and name != self.geometry_name
            and not name.startswith("__index_level_")
        }

    def _batches(self, names: list[str], rows: int) -> Iterator[Any]:
        if not self.rows:
            empty = [pa.array([], field.type) for field in self._file.schema_arrow]
            return iter([pa.record_batch(empty, schema=self._file.schema_arrow)])
        batches: Iterator[Any] = self._file.iter_batches(rows, columns=names)
        return batches

    def blocks(self, wanted: Sequence[int], axes: Sequence[int]) -> Iterator[dict[int, Any]]:
        sources = {i: self.geometry_name if i in self._derived else self._names[i] for i in wanted}
        stored = [x for x in dict.fromkeys(sources.values()) if x and x not in self._partition]
        batches = self._batches(stored, max(1, CHUNK_VALUES // len(wanted)))
        while True:
            with reading(self.path, "Parquet"):
                if (batch := next(batches, None)) is None:
                    return
                points = (
                    points_in(batch[self.geometry_name]) if self.geometry_name in stored else None
                )
            block = {}
            for i, name in sources.items():
                if points is not None and i in self._derived:
                    block[i] = points[:, self.located.index(i)]
                    continue
                with reading(f"{self.path}: column {name!r}", "numbers" if i in axes else "values"):
                    partition = name in self._partition
                    column = (
                        pa.repeat(self._partition[str(name)], len(batch))
                        if partition
                        else batch[name]
                    )
                    block[i] = _converted(column, i in axes)
            if points is not None and len(self.located) == 2 and np.isfinite(points[:, 2]).any():
                raise ValueError(f"{self.path}: only some of its points have heights")
            yield block

    def _chunk(
        self, start: int, block: dict[int, Any], axes: Sequence[Axis], keep: Sequence[int]
    ) -> Chunk:
        chunk = super()._chunk(start, block, axes, keep)

        def describe(row: int) -> tuple[str, str | None]:
            lacking = axes[0].column in self._derived and np.isnan(chunk.points[row, :2]).all()
            cause = f"{self.geometry_name} is missing, empty or not a point" if lacking else None
            return chunk.describe(row)[0], cause

        return chunk._replace(describe=describe)


def _close(file: "weakref.ref[Any]") -> None:
    if (opened := file()) is not None:
        opened.close()


@cache
def _prepare_conversions() -> None:
    """pyarrow's first imports pandas, which takes long, and drops any exception meanwhile."""
    with interrupt_deferred():
        pa.array([0]).to_numpy()


def _converted(column: Any, is_axis: bool) -> Any:
    is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if is_number and not column.null_count:
        return np.from_dlpack(column)
    _prepare_conversions()
    return _coordinates(column) if is_axis else _kept(column)


def _kept(column: Any) -> Any:
    """Decimals, times of day and the like as text."""
    if pa.types.is_dictionary(column.type):
        inner = column.type.value_type
        if _is_plain(inner) or pa.types.is_string(inner) or pa.types.is_large_string(inner):
            return column
        column = column.cast(inner)
    if getattr(column.type, "extension_name", "") == "arrow.uuid" or column.type == pa.binary(16):
        raw = getattr(column, "storage", column).to_pylist()
        return [x and str(uuid.UUID(bytes=x)) for x in raw]
    column = getattr(column, "storage", column)
    if pa.types.is_nested(column.type):
        raise ValueError(f"it holds {column.type}, which cannot be kept; name the others")
    return column if _is_plain(column.type) else column.cast("string")


def _is_plain(kind: Any) -> bool:
    names = ("integer", "floating", "boolean", "timestamp", "date", "duration")
    return any(getattr(pa.types, f"is_{name}")(kind) for name in names)


def _coordinates(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_decimal(column.type):
        # Through text, as the direct cast does not give the nearest float.
        whole = column.type.scale <= 0
        column = column.cast("string") if whole else column.cast("string").cast("float64")
    elif pa.types.is_temporal(column.type):
        raise ValueError(f"it holds {column.type}")
    return as_numpy(_kept(column))
