"""The points in a Parquet file's column of geometries: WKB, or GeoArrow's own layouts."""

import json
from typing import Any, NamedTuple

import numpy as np

from kdstore.support.arrays import Array, Floats

_DEFAULT_CRS = "OGC:CRS84"

# ISO adds 1000 to WKB's type for a height and 2000 for a measure. PostGIS sets flags instead.
_POINT = 1
_FLAG_Z, _FLAG_SRID, _TYPE_BITS = 0x8000_0000, 0x2000_0000, 0x0FFF_FFFF
_HEAD_BYTES = 5


class GeometryColumn(NamedTuple):
    name: str
    crs: str | None  # in any form that pyproj reads
    says_heights: bool


def geometry_columns(file: Any) -> list[GeometryColumn]:
    """The primary one first."""
    geo = json.loads((file.metadata.metadata or {}).get(b"geo", "{}"))
    found = {
        name: GeometryColumn(
            name,
            _as_text(about.get("crs", _DEFAULT_CRS)),
            "Point Z" in about.get("geometry_types", ()),
        )
        for name, about in geo.get("columns", {}).items()
    }
    for column in file.schema:
        about = json.loads(column.logical_type.to_json())
        if about.get("Type") in ("Geometry", "Geography"):
            crs = _as_text(about.get("crs", _DEFAULT_CRS))
            found.setdefault(column.name, GeometryColumn(column.name, crs, False))
    for field in file.schema_arrow:
        about = field.metadata or {}
        if about.get(b"ARROW:extension:name") in (b"geoarrow.point", b"geoarrow.wkb"):
            crs = json.loads(about.get(b"ARROW:extension:metadata") or "{}").get("crs")
            found.setdefault(field.name, GeometryColumn(field.name, _as_text(crs), False))
    present = [x for x in found.values() if x.name in file.schema_arrow.names]
    return sorted(present, key=lambda column: column.name != geo.get("primary_column"))


def _as_text(crs: Any) -> str | None:
    return json.dumps(crs) if isinstance(crs, dict) else crs or None


def points_in(column: Any) -> Floats:
    """Rows of x, y and z. They are NaN where there is no such value, or no point."""
    import pyarrow as pa

    column = getattr(column, "storage", column)
    points = np.full((len(column), 3), np.nan)
    present = column.is_valid().to_numpy(zero_copy_only=False)
    column = column.drop_null()
    if pa.types.is_struct(column.type):
        names = [field.name for field in column.type]
        for axis, name in enumerate("xyz"):
            if name in names:
                points[present, axis] = column.field(name).to_numpy(zero_copy_only=False)
    elif pa.types.is_fixed_size_list(column.type):
        size = column.type.list_size
        used = 2 if column.type.value_field.name == "xym" else min(size, 3)
        values = column.flatten().to_numpy(zero_copy_only=False).reshape(-1, size)
        points[present, :used] = values[:, :used]
    elif len(column) and not pa.types.is_nested(column.type):
        column = column.cast(pa.large_binary())
        _, offsets, data = column.buffers()
        ends = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset)
        points[present] = _from_wkb(np.frombuffer(data, np.uint8), ends[:-1], ends[1:])
    return points


def _from_wkb(data: Array, starts: Array, stops: Array) -> Floats:
    padded = np.concatenate([data, np.zeros(64, np.uint8)])  # past anything read from a short one
    little = padded[starts] == 1

    def numbers(places: Array, kind: str) -> Array:
        raw = np.lib.stride_tricks.sliding_window_view(padded, int(kind[1]))[places]
        return np.where(little, raw.view(f"<{kind}")[:, 0], raw.view(f">{kind}")[:, 0])

    kinds = numbers(starts + 1, "u4")
    extras, shapes = np.divmod(kinds & _TYPE_BITS, 1000)
    has_z = (extras % 2 == 1) | (kinds & _FLAG_Z != 0)
    firsts = starts + _HEAD_BYTES + 4 * (kinds & _FLAG_SRID != 0)
    points = np.stack([numbers(firsts + 8 * axis, "f8") for axis in range(3)], axis=1)
    points[~has_z, 2] = np.nan
    points[(shapes != _POINT) | (firsts + 8 * (2 + has_z) > stops)] = np.nan
    return points
