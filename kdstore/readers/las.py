"""LAS and LAZ files, through laspy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.ingest.crs import is_geographic, name_of
from kdstore.readers.file_source import CHUNK_VALUES, Block, TypedFile
from kdstore.support.cleanup import open_file
from kdstore.support.extras import needs
from kdstore.support.system import is_forked

with needs("las"):
    import laspy

_LEGACY_COUNT = slice(107, 111)  # of the header
_POINTWISE = b"\x01\x00"  # the compressor of LASzip 1, at the start of its record


class LasFile(TypedFile):
    """Reads a point cloud, whose dimensions are its columns."""

    kind = "LAS"
    names: list[str]
    located = (0, 1, 2)

    def read_schema(self) -> None:
        with self._opened() as file:
            header = file.header
            # In lower case the coordinates come scaled, rather than as the stored integers.
            self.names = ["x", "y", "z", *list(header.point_format.dimension_names)[3:]]
            self.width, self.rows = len(self.names), header.point_count
            self.scalings = {
                axis: (float(scale), float(offset))
                for axis, (scale, offset) in enumerate(
                    zip(header.scales, header.offsets, strict=True)
                )
                if 0 < scale < np.inf and np.isfinite(offset)
            }
            self._no_data = {
                extra.format_name(): extra.no_data
                for record in header.vlrs.get("ExtraBytesVlr")
                for extra in record.extra_bytes_structs
                if extra.data_type and extra.no_data is not None
            }
        self._doubt: str | None = None
        if not self.options.ignore_crs:
            self._find_crs(header)

    def _find_crs(self, header: Any) -> None:
        if not any(x.user_id == "LASF_Projection" for x in (*header.vlrs, *(header.evlrs or ()))):
            return
        from kdstore.readers.las_crs import declared_system  # only such a file needs pyproj

        try:
            self.crs, self.units = declared_system(header)
        except ValueError:
            self._doubt = "its coordinate system is not understood"
        extent = np.abs([*header.mins[:2], *header.maxs[:2]]).max()
        if self.crs and is_geographic(self.crs) and extent > kernels.MAX_LONGITUDE:
            self._doubt = f"it declares {name_of(self.crs)}, but its points are not in degrees"
            self.crs = None

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with self.reading(), open_file(self.path, "rb") as stored:
            legacy_count = int.from_bytes(stored.read(_LEGACY_COUNT.stop)[_LEGACY_COUNT], "little")
            stored.seek(0)
            file = laspy.LasReader(stored, closefd=False)
            # Some programs write version 1.4 and fill in only the old count.
            file.header.point_count = file.header.point_count or legacy_count
            if file.header.are_points_compressed:
                file.laz_backend = _decoders(file.header)
            yield file

    def blocks(self, wanted: Sequence[int], axes: Sequence[int]) -> Iterator[Block]:
        if self._doubt:
            self.options.note(f"{self.path}: {self._doubt}, so none is assumed")
        with self._opened() as file:
            while True:
                points = file.read_points(CHUNK_VALUES // 4)
                withheld = None if self.options.withheld else np.array(points.withheld, bool)
                yield Block({i: self._column(points, self.names[i]) for i in wanted}, withheld)
                if file.points_read >= file.header.point_count:
                    return

    def _column(self, points: Any, name: str) -> Any:
        """Return one dimension's values, masked where an extra dimension has no data."""
        values = np.array(points[name])
        if name not in self._no_data:
            return values
        # There is a marker for each of its elements, as stored, before any scale.
        stored, markers = points.array[name], self._no_data[name]
        missing = (stored == markers) | (np.isnan(stored) & np.isnan(markers))
        return np.ma.MaskedArray(values, missing)


def _decoders(header: Any) -> list[Any]:
    """Return the backends that can safely decompress this file, the quickest first."""
    with needs("las"):
        if any(x.record_data.startswith(_POINTWISE) for x in header.vlrs.get("LasZipVlr")):
            import laszip  # noqa: F401

            return [laspy.LazBackend.Laszip]  # lazrs would panic
    return lazrs_backends()


def lazrs_backends() -> list[Any]:
    """Return those of lazrs's backends that this process can use, the quickest first."""
    with needs("las"):
        import lazrs  # noqa: F401
    if is_forked():  # lazrs would wait for ever for any threads that it started in the parent
        return [laspy.LazBackend.Lazrs]
    return [laspy.LazBackend.LazrsParallel, laspy.LazBackend.Lazrs]
