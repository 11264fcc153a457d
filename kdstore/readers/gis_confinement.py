"""Keeping GDAL to the one local file that was named.

GDAL takes names as URLs, archives or connections, picks a driver by a file's content, and follows
links in some formats. Its settings against that are for the whole process, so none is used here.
"""

import json
import os
import re
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import Any
from urllib.parse import quote

from kdstore.support import system
from kdstore.support.cleanup import on_failure, open_file

# A prefix admits only that driver. The two formats without one have a zero byte so early that no
# driver for text, such as VRT's, can find its own signature.
_PREFIXES = {"geojson": "GeoJSON:", "gpkg": "GPKG:", "xlsx": "XLSX:"}
_STARTS = {
    "geojson": rb"(\xef\xbb\xbf)?\s*(\{|$)",
    "gpkg": rb"SQLite format 3\x00",
    "xlsx": rb"PK\x03\x04",
    "shp": rb"\x00\x00\x27\x0a",
    "fgb": rb"fgb\x03fgb....\x00",
}
_SHAPEFILE_PARTS = ("shx", "dbf", "prj", "cpg")

# GDAL's parsers ignore case, decode escapes, and allow single quotes and comments.
_CRS_KEY = re.compile(rb"""(?i)["'](c|\\u00[46]3)(r|\\u00[57]2)(s|\\u00[57]3)(["']|\\u0000)""")
_KEY_BYTES, _CRS_BYTES, _SCAN_BYTES = 32, 1 << 14, 1 << 20

# SQLite itself spells the start of each statement in its schema.
_SELF_CONTAINED = re.compile(
    r"(?ai)CREATE (TABLE|INDEX|UNIQUE INDEX|TRIGGER|VIEW)\s|CREATE VIRTUAL TABLE "
    r"""("([^"]|"")*+"|'([^']|'')*+'|\w+)\s+USING\s+(rtree|fts\d)\s*\("""
)


def require_self_contained(path: str, ending: str) -> None:
    """Raise unless a file is in the format that `ending` stands for, and links to nothing."""
    with open_file(path, "rb") as file:
        if not re.match(_STARTS[ending], file.read(64), re.DOTALL):
            raise ValueError("it does not start as that format does; if it is packed, unpack it")
        if ending == "geojson":
            _refuse_crs_links(file.fileno())
    if ending == "gpkg":
        _refuse_virtual_tables(path)


@contextmanager
def confined(path: str, ending: str) -> Iterator[str]:
    """Give GDAL a plain name for a file, in a folder that has no other but a shapefile's parts."""
    folder = tempfile.TemporaryDirectory(prefix="kdstore-")
    on_failure(folder.cleanup)
    with folder, _leaving_no_log(path) if ending == "gpkg" else nullcontext():
        for part, target in parts_of(path, ending).items():
            system.link_to(target, os.path.join(folder.name, f"layer.{part}"))
        link = os.path.join(folder.name, f"layer.{ending}")
        try:
            yield _PREFIXES.get(ending, "") + link
        except Exception as error:
            stems = link.removesuffix(f".{ending}"), os.path.splitext(path)[0]
            error.args = tuple(x.replace(*stems) if type(x) is str else x for x in error.args)
            raise


def parts_of(path: str, ending: str) -> dict[str, str]:
    """Return the files that make up a layer, by their endings."""
    targets, stem = {ending: path}, os.path.splitext(path)[0]
    for part in _SHAPEFILE_PARTS if ending == "shp" else ():
        for name in filter(os.path.isfile, (f"{stem}.{part.upper()}", f"{stem}.{part}")):
            targets[part] = name
    return targets


def _refuse_crs_links(descriptor: int) -> None:
    """Look at every `crs` member, as GDAL fetches that of a single geometry too."""
    for start in range(0, os.fstat(descriptor).st_size, _SCAN_BYTES):
        for key in _CRS_KEY.finditer(system.read_at(descriptor, start, _SCAN_BYTES + _KEY_BYTES)):
            rest = system.read_at(descriptor, start + key.end(), _CRS_BYTES).decode("latin-1")
            if len(key[4]) > 1 or _may_be_link(rest.lstrip().removeprefix(":").lstrip()):
                raise ValueError(
                    "it has a crs that is damaged, or is a link, which is not followed; "
                    'name the system, as {"type": "name", "properties": {"name": "EPSG:3857"}}'
                )


def _may_be_link(text: str) -> bool:
    if text[:1] not in ("{", "/", ""):
        return False
    try:
        members, _ = json.JSONDecoder(object_pairs_hook=list).raw_decode(text)
    except (ValueError, RecursionError):
        return True
    kinds = (str(value).lower() for key, value in members if key.lower().startswith("type"))
    return any(kind.startswith(("link", "url")) for kind in kinds)


def query_geopackage(path: str, statement: str) -> list[Any]:
    """Run a statement with Python's own SQLite, which has none of GDAL's ways to other files."""
    with _leaving_no_log(path):
        return _query(path, "ro", statement)


def _query(path: str, mode: str, statement: str) -> list[Any]:
    address = f"file:{quote(os.fsencode(os.path.realpath(path)))}?mode={mode}"
    with closing(sqlite3.connect(address, uri=True)) as database:
        return database.execute(statement).fetchall()


@contextmanager
def _leaving_no_log(path: str) -> Iterator[None]:
    """Have SQLite remove the -wal and -shm files that reading a database in WAL mode creates.

    It does so when the last connection closes, but only if that one could have written.
    """
    log = f"{os.path.realpath(path)}-wal"
    was_there = os.path.exists(log)
    try:
        yield
    finally:
        with suppress(OSError, sqlite3.Error):
            if not was_there and os.path.getsize(log) == 0:
                _query(path, "rw", "PRAGMA schema_version")


def _refuse_virtual_tables(path: str) -> None:
    """Refuse all but SQLite's own indexes, as the others can open any file or URL."""
    found = query_geopackage(path, "SELECT name, CAST(sql AS TEXT) FROM sqlite_master")
    for name, statement in found:
        if statement and not _SELF_CONTAINED.match(statement):
            raise ValueError(f"its table {name!r} is virtual: a link, which is not followed")
