"""The points in an Arrow column of geometries: WKB, WKT, or GeoArrow's own layouts."""

import struct
from typing import Any

import numpy as np

from kdstore.arguments.columns import as_numpy
from kdstore.columns.values import Values
from kdstore.format.column_types import BINARY
from kdstore.ingest.options import ReadOptions
from kdstore.readers.arrow_columns import BYTES, LISTS, TEXTS, decoded, is_any
from kdstore.readers.geoparquet import GeometryColumn
from kdstore.readers.text.numbers import NumberParser
from kdstore.readers.text.shapes import not_a_point, other_srid, point_in, shape_in
from kdstore.support.arrays import Array, Floats

# By their numbers in WKB, from 1.
_SHAPES = (
    *("Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon"),
    *("GeometryCollection", "CircularString", "CompoundCurve", "CurvePolygon", "MultiCurve"),
    *("MultiSurface", "Curve", "Surface", "PolyhedralSurface", "TIN", "Triangle"),
)
_BY_NAME = {name.lower(): name for name in _SHAPES}
_POINT, _MULTIPOINT = 1, 4

# ISO adds 1000 to WKB's type for a height and 2000 for a measure. PostGIS sets flags instead.
_FLAG_Z, _FLAG_SRID, _TYPE_BITS = 0x8000_0000, 0x2000_0000, 0x0FFF_FFFF
_HEAD_BYTES = 5

# The usual spelling, which Arrow reads in bulk. None of these numbers is too long for a float.
_NUMBER = r"-?\d{1,15}(?:\.\d+)?"
_PLAIN_POINT = rf"^POINT ?\((?P<x>{_NUMBER}) (?P<y>{_NUMBER})\)$"


def shape_of(value: Any, encoding: str = "") -> str | None:
    """Name the shape of one value, or return None if it is no geometry."""
    if isinstance(value, str):
        return shape.kind if (shape := shape_in(value)) else None
    if not isinstance(value, bytes):
        return None if value is None else _BY_NAME.get(encoding)
    if len(value) < _HEAD_BYTES + 4 or value[0] > 1:
        return None
    kind = int.from_bytes(value[1:_HEAD_BYTES], "little" if value[0] else "big") & _TYPE_BITS
    return _SHAPES[kind % 1000 - 1] if kind < 4000 and 0 < kind % 1000 <= len(_SHAPES) else None


def srid_of(shape: str | bytes) -> int:
    """Return the number of the system that PostGIS writes into a shape, or else 0."""
    if isinstance(shape, str):
        return found.srid if (found := shape_in(shape)) else 0
    kind, srid = struct.unpack_from("<II" if shape[0] else ">II", shape, 1)
    return int(srid) if kind & _FLAG_SRID else 0


def why_no_point(value: Any, geometry: GeometryColumn) -> str:
    """Finish a sentence that starts with the name of the value's column."""
    if isinstance(value, str):
        return point_in(value, geometry.srid)[1] or "is a point whose numbers cannot be read"
    shape = shape_of(value, geometry.encoding)
    if shape is None:
        return "is missing" if value is None else "is not a geometry in WKB or WKT"
    if geometry.srid is not None and srid_of(value) != geometry.srid:
        return other_srid(srid_of(value), geometry.srid)
    return "is an empty or damaged Point" if shape == "Point" else not_a_point(shape)


def points_in(array: Any, geometry: GeometryColumn) -> Floats:
    """Return rows of x, y and z, which are NaN where there is no such value or no one point."""
    array = decoded(array)
    if len(array) and is_any(array.type, *TEXTS):
        return _from_wkt(array.cast("large_string"), geometry.srid)
    points = np.full((len(array), 3), np.nan)
    present = as_numpy(array.is_valid())
    if not present.any():
        return points
    if is_any(array.type, *BYTES, "fixed_size_binary"):
        array = array.cast("large_binary").drop_null()
        _, offsets, data = array.buffers()
        ends = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
        points[present] = _from_wkb(np.frombuffer(data or b"", np.uint8), ends, geometry.srid)
    elif is_any(array.type, "struct"):
        for field, values in zip(array.type, array.flatten(), strict=True):
            if field.name in ("x", "y", "z"):
                points[:, "xyz".index(field.name)] = values.to_numpy(zero_copy_only=False)
    elif is_any(array.type, "fixed_size_list"):
        size = array.type.list_size
        used = 2 if array.type.value_field.name == "xym" else min(size, 3)
        values = array.drop_null().flatten().to_numpy(zero_copy_only=False).reshape(-1, size)
        points[present, :used] = values[:, :used]
    elif geometry.encoding == "multipoint":
        is_single = as_numpy(array.value_lengths().fill_null(0)) == 1
        points[is_single] = points_in(array.filter(is_single).flatten(), GeometryColumn())
    return points


def as_wkb(array: Any, encoding: str) -> Values:
    """Write geometries that are in one of GeoArrow's own layouts as ISO's WKB."""
    if _BY_NAME.get(encoding) not in _SHAPES[:6]:
        raise ValueError(f"it holds geometries as {encoding!r}, which is not converted to WKB")
    point = array.type
    while is_any(point, *LISTS) and is_any(point.value_type, "nested"):
        point = point.value_type
    is_struct = is_any(point, "struct")
    axes = "".join(x.name for x in point) if is_struct else point.value_field.name
    count = point.num_fields if is_struct else getattr(point, "list_size", 2)
    extras = 2000 if axes == "xym" else {3: 1000, 4: 3000}.get(count, 0)

    def body(value: Any, shape: int) -> bytes:
        if shape == _POINT:
            numbers = list(value.values()) if is_struct else value
            return np.array(numbers, "<f8").tobytes()
        # A line is bare points and a polygon bare lines, but a multiple shape has whole ones.
        parts = (body(x, shape - 1) if shape < _MULTIPOINT else whole(x, shape - 3) for x in value)
        return struct.pack("<I", len(value)) + b"".join(parts)

    def whole(value: Any, shape: int) -> bytes:
        return struct.pack("<BI", 1, shape + extras) + body(value, shape)

    own = _SHAPES.index(_BY_NAME[encoding]) + 1
    return Values.of_texts([x if x is None else whole(x, own) for x in array.to_pylist()], BINARY)


def _from_wkt(texts: Any, srid: int | None) -> Floats:
    import pyarrow.compute as pc

    points = np.full((len(texts), 3), np.nan)
    for axis, part in enumerate(() if srid else pc.extract_regex(texts, _PLAIN_POINT).flatten()):
        points[:, axis] = part.cast("float64").to_numpy(zero_copy_only=False)
    others = np.isnan(points[:, 0]) & as_numpy(texts.is_valid())
    found = (point_in(text, srid)[0] for text in texts.filter(others).to_pylist())
    cells = [cell for own in found for cell in (*own, "nan", "nan", "nan")[:3]]
    points[others] = NumberParser("point", "", ReadOptions()).floats(cells).reshape(-1, 3)
    return points


def _from_wkb(data: Array, ends: Array, srid: int | None) -> Floats:
    starts, stops = ends[:-1], ends[1:]
    padded = np.concatenate([data, np.zeros(64, np.uint8)])  # past anything read from a short one

    def numbers(heads: Array, places: Array, kind: str) -> Array:
        raw = np.lib.stride_tricks.sliding_window_view(padded, int(kind[1]))[places]
        is_little = padded[heads] == 1
        return np.where(is_little, raw.view(f"<{kind}")[:, 0], raw.view(f">{kind}")[:, 0])

    def headers(heads: Array) -> tuple[Array, Array, Array]:
        """Return each one's shape, whether it has a height, and where its body starts."""
        kinds = numbers(heads, heads + 1, "u4")
        extras, shapes = np.divmod(kinds & _TYPE_BITS, 1000)
        has_z = (extras % 2 == 1) | (kinds & _FLAG_Z != 0)
        shapes[(padded[heads] > 1) | (extras > 3)] = 0
        return shapes, has_z, heads + _HEAD_BYTES + 4 * (kinds & _FLAG_SRID != 0)

    shapes, has_z, bodies = headers(starts)
    if srid is not None:
        stated = numbers(starts, starts + _HEAD_BYTES, "u4") * (bodies > starts + _HEAD_BYTES)
        stops = np.where(stated == srid, stops, starts)  # the others count as cut short
    if (is_multiple := shapes == _MULTIPOINT).any():  # a count, and then whole points
        starts = np.where(is_multiple & (numbers(starts, bodies, "u4") == 1), bodies + 4, starts)
        shapes, has_z, bodies = headers(starts)
    points = np.stack([numbers(starts, bodies + 8 * axis, "f8") for axis in range(3)], axis=1)
    points[~has_z, 2] = np.nan
    points[(shapes != _POINT) | (bodies + 8 * (2 + has_z) > stops)] = np.nan
    return points
