"""Points as a column of WKB, with the metadata of GeoParquet 1.1."""

import json
from collections.abc import Collection
from typing import Any

import numpy as np

from kdstore.columns.values import Values
from kdstore.format.column_types import BINARY
from kdstore.format.geometry import Geometry
from kdstore.ingest.crs import parsed
from kdstore.ingest.names import ON_EARTH
from kdstore.results.headings import free_names
from kdstore.results.table import Table
from kdstore.support.arrays import Array, offsets_of
from kdstore.writers.map_axes import map_axes

_LITTLE_ENDIAN = 1
_WKB_TYPES = {2: ("Point", 1), 3: ("Point Z", 1001)}


def suits(geometry: Geometry) -> bool:
    """Return whether an index is one of places, or of a map."""
    is_map = bool(geometry.crs) and not geometry.spherical and geometry.m in _WKB_TYPES
    return is_map or geometry.coords in ON_EARTH


class GeoParquet:
    def __init__(self, geometry: Geometry, names: Collection[str]) -> None:
        self._axes = map_axes(geometry)
        (self._name,) = free_names(["geometry"], names, "point_", ())
        kind, self._code = _WKB_TYPES[geometry.m]
        column: dict[str, Any] = {"encoding": "WKB", "geometry_types": [kind]}
        if geometry.crs:  # without one, it is longitude and latitude on WGS 84
            column["crs"] = parsed(geometry.crs).to_json_dict()
        about = {"version": "1.1.0", "primary_column": self._name, "columns": {self._name: column}}
        self.metadata = {"geo": json.dumps(about)}

    def table(self, points: Array, columns: dict[str, Values]) -> Table:
        """Put the points after the columns. One that is NaN is missing."""
        missing = np.isnan(points[:, 0])
        present = points[~missing]
        record = np.dtype([("order", "u1"), ("type", "<u4"), ("point", "<f8", len(self._axes))])
        shapes = np.empty(len(present), record)
        shapes["order"], shapes["type"] = _LITTLE_ENDIAN, self._code
        shapes["point"] = np.column_stack([axis.of(present) for axis in self._axes])
        wkb = Values(BINARY, shapes.view(np.uint8), None, offsets_of(record.itemsize * ~missing))
        return Table._of(columns | {self._name: wkb.without(missing)})
