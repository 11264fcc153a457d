"""Telling a file's format by how it starts, or else by its name."""

import importlib
import os
import re
from typing import NamedTuple

from kdstore.ingest.options import ReadOptions
from kdstore.readers.compression import ENDINGS, open_unpacked
from kdstore.readers.file_source import FileSource, NamesAxes, Partition

_START_BYTES = 2048
PARQUET = "parquet.ParquetFile"

# Each reader, the endings of its files' names, and how those files start.
_READ = [
    ("npy.NpyFile", "npy", rb"\x93NUMPY"),
    (PARQUET, "parquet pq parq geoparquet", rb"PAR1[\x00-\x08\x0e-\x1f]"),  # not by a tab
    ("las.LasFile", "las laz", rb"LASF.{0,100}\x00"),
    ("ply.PlyFile", "ply", rb"ply\s+(format|comment) "),
    ("astronomy.FitsFile", "fits fit fts", rb"SIMPLE  = "),
    ("ecsv.EcsvFile", "ecsv", rb"# %ECSV"),
    ("astronomy.VoTableFile", "vot votable", rb"\s*(<.*)?<(\w+:)?VOTABLE"),
    (
        "astronomy.IpacFile",
        "ipac",
        rb"\\\w+ *=|(\\[^\n]*\n)*\|[^\n]*\n\|[ -]*(double|int|char|real|float|long)\b",
    ),
    ("feather.FeatherFile", "feather arrow arrows ipc", rb"ARROW1\0\0|\xff{4}...\0"),
    ("json_lines.JsonLinesFile", "jsonl ndjson", rb'\s*\{\s*"[^\n]*\}[ \r]*\n\s*\{'),
    (
        "gis.GeoJsonFile",
        "geojson",
        rb'(\xef\xbb\xbf)?\s*\{(?=.*"type"\s*:\s*"FeatureCollection").*"features"\s*:',
    ),
    ("gis.GeoPackageFile", "gpkg", rb"SQLite format 3\0.{52}GP(KG|1\d)"),
    ("gis.Shapefile", "shp", None),  # its .shx starts in the same way
    ("gis.FlatGeobufFile", "fgb", rb"fgb\x03fgb"),
    ("excel.ExcelFile", "xlsx xlsm", None),
]
_IPAC_START = re.compile(rb"\s*(\\|\|.*\|\s*[\r\n]\|)")  # for .tbl, which other tables end in too

# Likewise for the formats that are refused by name.
_REFUSED = [
    (
        "PTX",
        "ptx ptg",
        rb"(\d+\s*[\r\n]){2}((\S+[ \t]+){2}\S+\s*[\r\n]){4}((\S+[ \t]+){3}\S+\s*[\r\n]){4}",
    ),
    ("E57", "e57", rb"ASTM-E57"),
    ("PCD", "pcd", rb"# \.PCD"),
    ("a mesh format", "obj stl off vtk vtp vtu glb gltf dxf dwg", None),
    ("a spreadsheet other than .xlsx", "xls xlsb ods numbers", rb"\xd0\xcf\x11\xe0"),
    ("an archive", "zip npz tar tgz 7z rar", rb"PK\x03\x04"),
    ("packed by LZ4", "lz4", rb"\x04\x22\x4d\x18"),
    ("HDF5 or NetCDF", "h5 hdf5 hdf nc nc4", rb"\x89HDF|CDF[\x01\x02\x05]"),
    (
        "JSON other than a GeoJSON or JSON Lines file",
        "json geojsonl topojson",
        rb'\s*(\[\s*)?\{\s*"',
    ),
    ("a part of a shapefile other than its .shp", "dbf shx", None),
    ("a GIS format", "gdb vrt kml kmz gpx gml osm pbf tif tiff", None),
    ("an ESRI grid", "", rb"(?i)ncols\s+\d+\s+nrows"),
    ("XML or HTML", "xml html htm", rb"\s*<(\?xml|!DOCTYPE|html)"),
    ("a database", "sqlite duckdb", rb"SQLite format"),
    ("ORC or Avro", "orc avro", None),
    ("another program's own format", "pkl pickle mat rds rdata sav dta pdf", rb"%PDF"),
    ("a kdstore index", "kds", rb"\x89KDS"),
]

_OTHER_ENDINGS = "csv tsv txt xyz pts tbl png svg jpg jpeg"  # of text, and of the command's output


class InputFile(NamedTuple):
    """A file that is not yet open. Its reader is named, as importing one may need an extra."""

    path: str
    reader: str
    partition: Partition

    @property
    def may_declare_crs(self) -> bool:
        return self.reader.startswith(("las.", "parquet.", "feather.", "gis."))

    def open(self, options: ReadOptions, names_axes: NamesAxes) -> FileSource:
        module, kind = self.reader.rsplit(".", 1)
        make = getattr(importlib.import_module(f"{__package__}.{module}"), kind)
        source: FileSource = make(self.path, options, names_axes, self.partition)
        if is_pipe(self.path) and not source.reads_pipes:
            raise ValueError(f"{self.path} is a pipe, but {source.kind} is read only from a file")
        source.read_schema()
        return source


def require_index_name(path: str) -> None:
    """Refuse to write an index under a name that says it is something else."""
    ending = os.path.splitext(path)[1][1:].lower()
    others = [
        ENDINGS.replace("|", " "),
        _OTHER_ENDINGS,
        *(endings for _, endings, _ in _READ + _REFUSED),
    ]
    if ending != "kds" and any(ending in endings.split() for endings in others):
        raise ValueError(
            f"{path!r} would be a kdstore index, not a .{ending} file: end its name in .kds. "
            "For a table of the rows, use tree.take(...).to_pandas() or kdstore query -o"
        )


def is_pipe(path: str) -> bool:
    return path == "-" or not os.path.isfile(path)


def is_parquet(path: str) -> bool:
    try:
        return reader_for(path) == PARQUET
    except ValueError:
        return False


def reader_for(path: str) -> str:
    """Name the reader of a file, or raise if its name is that of a format that is not read."""
    name = re.sub(rf"\.({ENDINGS})$", "", os.path.basename(path).lower())
    ending = os.path.splitext(name)[1][1:]
    start = _start_of(path)
    # A start says more than a name: archives send ECSV as .csv, and VOTable as .xml.
    for reader, _, pattern in _READ:
        if pattern and re.match(pattern, start, re.DOTALL):
            return reader
    for reader, endings, _ in _READ:
        if ending in endings.split():
            return reader
    if ending == "tbl" and _IPAC_START.match(start):
        return "astronomy.IpacFile"
    for kind, endings, _ in _REFUSED:
        if ending in endings.split():
            raise refusal(path, f"{kind} (.{ending})")
    return "text.source.TextFile"


def _start_of(path: str) -> bytes:
    """Return a file's first bytes, unpacked. A pipe gives none, as it can be read only once."""
    if is_pipe(path):
        return b""
    with open_unpacked(path) as file:
        try:
            start: bytes = file.read(_START_BYTES)
        except Exception:  # damage, which its reader will report
            return b""
    return start


def refuse_as_text(path: str, start: bytes, *, is_piped: bool) -> None:
    """Raise if what is about to be read as text starts as another format."""
    for kind, _, pattern in _REFUSED:
        if pattern and re.match(pattern, start[:_START_BYTES]):
            raise refusal(path, kind)
    for _, endings, pattern in _READ if is_piped else ():
        if pattern and re.match(pattern, start[:_START_BYTES], re.DOTALL):
            ending = endings.split()[0]
            raise ValueError(f"{path} is in the .{ending} format, which is read only from a file")


def refusal(path: str, kind: str) -> ValueError:
    how = ", as kdstore export does" * kind.startswith("a kdstore index")
    advice = f"convert it to CSV, Parquet, NPY, LAS, PLY or FITS{how}"
    return ValueError(f"{path} is {kind}, which is not read; {advice}")
