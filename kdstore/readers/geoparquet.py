"""What GeoParquet's and GeoArrow's metadata say about a table's columns of geometries."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kdstore.readers.arrow_columns import ArrowColumn

DEFAULT_CRS = "OGC:CRS84"


class GeometryColumn(NamedTuple):
    crs: str | None = None  # in any form that pyproj reads
    encoding: str = ""  # GeoArrow's name for its layout, such as "multipoint"
    says_heights: bool = False
    box: str | None = None  # the column of its bounding boxes
    srid: int | None = None  # that each value must state, if only the values tell the system


def declared_geometries(
    columns: Sequence[ArrowColumn],
    metadata: Mapping[bytes, bytes],
    typed: Mapping[str, GeometryColumn],
) -> dict[int, GeometryColumn]:
    """Find the geometries by place, the primary one first. The format itself has `typed` some."""
    geo = json.loads(metadata.get(b"geo", "{}"))
    found = {}
    for place, column in enumerate(columns):
        if (about := geo.get("columns", {}).get(column.name)) is not None:
            found[place] = GeometryColumn(
                crs_text(about.get("crs", DEFAULT_CRS), metadata),
                about.get("encoding", ""),
                any(x.endswith("Point Z") for x in about.get("geometry_types", ())),
                about.get("covering", {}).get("bbox", {}).get("xmin", ["bbox"])[0],
            )
        elif column.name in typed:
            found[place] = typed[column.name]
        elif column.extension.startswith("geoarrow."):
            crs = crs_text(column.extension_details.get("crs"), metadata)
            found[place] = GeometryColumn(crs, column.extension.removeprefix("geoarrow."))
    primary = geo.get("primary_column")
    return dict(sorted(found.items(), key=lambda item: columns[item[0]].name != primary))


def crs_text(crs: Any, metadata: Mapping[bytes, bytes]) -> str | None:
    """Spell a declared system as pyproj reads it. Parquet's `srid:0` means that it is unknown."""
    if not isinstance(crs, str):
        return json.dumps(crs) if crs else None
    kind, _, identifier = crs.partition(":")
    if kind == "srid":
        return None if identifier == "0" else f"EPSG:{identifier}"
    if kind == "projjson" and identifier.encode() in metadata:
        return metadata[identifier.encode()].decode()
    return crs or None
