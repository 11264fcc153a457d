"""An index's rows as LAS 1.4 or LAZ, through laspy."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.format.geometry import Geometry
from kdstore.index.row_order import LeafOrder
from kdstore.ingest.crs import parsed
from kdstore.ingest.names import ON_EARTH
from kdstore.readers.las import lazrs_backends
from kdstore.support.arrays import Array
from kdstore.support.extras import needs
from kdstore.writers.las_fields import Survey, point_format, refuse, why_not_held
from kdstore.writers.las_grid import Grid, grid_for, grid_for_heights
from kdstore.writers.map_axes import map_axes

with needs("las"):
    import laspy
    import pyproj

_WEEK_SECONDS = 7 * 24 * 3600


def require_holdable(geometry: Geometry, types: Mapping[str, ColumnType]) -> None:
    """Refuse what LAS cannot hold, as far as that can be told without reading any values."""
    if geometry.m not in (2, 3):
        raise ValueError(f"LAS holds points of 2 or 3 coordinates, not {geometry.m}")
    heights = _heights(geometry, types)
    refuse({name: why_not_held(name, own) for name, own in types.items() if name != heights})


def _heights(geometry: Geometry, types: Mapping[str, ColumnType]) -> str | None:
    """Return the name of the column that is written as Z, if two axes leave room for one."""
    numbers = (x for x, own in types.items() if own.dtype.kind in "iuf" and not own.length)
    return next((x for x in numbers if x in ("z", "Z")), None) if geometry.m == 2 else None


class LasOutput:
    """Settles a header by reading the rows as they are stored, and then writes them."""

    def __init__(
        self,
        stored: LeafOrder,
        names: Sequence[str],
        scale: float | None,
        note: Callable[[str], None],
    ) -> None:
        geometry, types = stored.geometry, {x: stored.by_row.types[x] for x in names}
        self._heights = z = _heights(geometry, types)
        self._surveys = {x: Survey(own, stored.column(x)) for x, own in types.items() if x != z}
        number, extras = point_format(self._surveys)
        self._axes = map_axes(geometry)
        self._grids = [grid_for(stored, axis, scale, note) for axis in self._axes]
        if z:
            if any(
                x.missing_flags().any() or not np.isfinite(x.data).all() for x in stored.column(z)
            ):
                refuse({z: "it has gaps or infinities, which Z cannot have"})
            self._grids.append(grid_for_heights(stored, z, scale))
        elif geometry.m == 2:
            note("every Z is 0: the index has two axes, and no column z of numbers is exported")
        self._header = header = laspy.LasHeader(version="1.4", point_format=number)
        header.generating_software = "kdstore"
        header.scales, header.offsets = np.array([*self._grids, Grid(1, 0)][:3], float).T
        header.global_encoding.wkt = True
        if crs := geometry.crs or (geometry.coords in ON_EARTH and "EPSG:4326"):
            header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(_wkt(crs)))
        elif geometry.spherical:
            note("LAS has no coordinate system for the sky, so X and Y are written with none")
        # An index does not keep the kind of its times, but only one kind goes beyond a week.
        times = self._surveys.get("gps_time")
        if times and (times.least < 0 or times.greatest > _WEEK_SECONDS):
            header.global_encoding.gps_time_type = laspy.header.GpsTimeType.STANDARD
        header.add_extra_dims(extras)
        self._extras = {extra.name for extra in extras}
        for record in header.vlrs.get("ExtraBytesVlr"):
            for extra in record.extra_bytes_structs:
                if extra.data_type:  # laspy would take a range from each piece's first point alone
                    extra.options &= ~(extra.MIN_BIT_MASK | extra.MAX_BIT_MASK)

    def write(
        self, file: BinaryIO, pieces: Iterable[tuple[Array, dict[str, Values]]], *, compress: bool
    ) -> None:
        backends, watched = self._encoders() if compress else None, _WatchedFile(file)
        try:
            with laspy.LasWriter(watched, self._header, compress, backends, False) as writer:
                for points, columns in pieces:
                    writer.write_points(self._records(points, columns))
        finally:
            if watched.error:
                raise watched.error from None

    def _encoders(self) -> list[Any]:
        if not self._header.point_format.has_waveform_packet:
            return lazrs_backends()
        # lazrs 0.8 changes some wave packets, and gives others a version that LASzip refuses.
        with needs("las"):
            import laszip  # noqa: F401
        return [laspy.LazBackend.Laszip]

    def _records(self, points: Array, columns: dict[str, Values]) -> Any:
        records = laspy.PackedPointRecord.zeros(len(points), self._header.point_format)
        if not len(points):
            return records
        for name, axis, grid in zip("XYZ", self._axes, self._grids, strict=False):
            records.array[name] = grid.steps(axis.of(points))
        for name in {"return_number", "number_of_returns"} - columns.keys():
            records[name] = np.ones(len(points), np.uint8)  # LAS counts them from 1
        for name, values in columns.items():
            if name == self._heights:
                records.array["Z"] = self._grids[2].steps(values.data.astype(np.float64))
            elif name in self._extras:
                field = records.array[name]
                field[:] = values.data.reshape(field.shape)
                if values.missing is not None and values.missing.any():
                    field[values.missing] = self._surveys[name].no_data
            else:
                dtype = records.point_format.dimension_by_name(name).dtype
                records[name] = values.data.astype(dtype or np.uint8, copy=False)
        return records


class _WatchedFile:
    """Keeps a file's first error, such as a full disk's, which an encoder would hide in its own."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.error: BaseException | None = None

    def __getattr__(self, name: str) -> Any:
        return partial(self._call, getattr(self._file, name))

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except (OSError, KeyboardInterrupt) as error:
            self.error = self.error or error
            raise


def _wkt(crs: str) -> str:
    """Spell a system in WKT 1, which LAS 1.4 asks for, unless only WKT 2 can say it."""
    system = parsed(crs)
    with suppress(pyproj.exceptions.CRSError):
        if parsed(text := system.to_wkt("WKT1_GDAL")).equals(system, ignore_axis_order=True):
            return str(text)
    return str(system.to_wkt())
