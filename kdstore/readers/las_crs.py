"""The coordinate system and units that a LAS header declares, in WKT or in GeoTIFF's keys."""

from contextlib import suppress
from functools import cache
from typing import Any

from kdstore.ingest import crs as systems
from kdstore.support.extras import needs
from kdstore.support.unit_names import unit_of_size

with needs("las"):
    import pyproj
    from pyproj.crs import Datum, Ellipsoid  # type: ignore[attr-defined]

# GeoTIFF's keys, as OGC 19-008r4 numbers them.
_MODEL, _GEOGRAPHIC_SYSTEM, _DATUM, _ELLIPSOID = 1024, 2048, 2050, 2056
_PROJECTED_SYSTEM, _PROJECTION, _METHOD, _MAP_UNIT, _MAP_UNIT_SIZE = 3072, 3074, 3075, 3076, 3077
_VERTICAL_SYSTEM, _VERTICAL_DATUM, _VERTICAL_UNIT = 4096, 4098, 4099

_PROJECTED_MODEL = 1
_EPSG_CODES = range(1024, 32767)
_IN_DOUBLES = 34736  # where a key's value lies, if it is a float


def declared_system(header: Any) -> tuple[str | None, dict[int, str]]:
    """Return a file's system, and the units of any axes that GeoTIFF's keys give apart from it.

    The header's WKT bit says which declaration holds. The other is used only for what that leaves
    unsaid. Raises ValueError if the one that holds is not understood.
    """
    records = [*header.vlrs, *(header.evlrs or ())]
    text = next(filter(None, (x.string.strip() for x in _of(records, "WktCoordinateSystem"))), None)
    if text and header.global_encoding.wkt:
        return systems.as_wkt(text), {}
    doubles = [x.value for record in _of(records, "GeoDoubleParams") for x in record.doubles]
    keys = _keys(records, doubles)
    coded, written = _coded_system(keys), None
    try:
        written = text and systems.as_wkt(text)
    except ValueError:
        if not keys:
            raise
    crs = coded or written or _user_defined_system(keys, doubles)
    if crs and (heights := _vertical_system(keys)):
        whole = systems.parsed(crs)
        with suppress(ValueError):  # as when the system is already 3-D
            crs = systems.compound((whole.sub_crs_list or [whole])[0], heights)
    if systems.agree(crs, written):
        crs = systems.combined(crs, written)
    return crs, _units(keys, crs)


def _of(records: list[Any], kind: str) -> list[Any]:
    return [x for x in records if type(x).__name__ == f"{kind}Vlr"]


def _keys(records: list[Any], doubles: list[float]) -> dict[int, Any]:
    """Return the values of the keys that are numbers."""
    keys = {}
    for key in (x for record in _of(records, "GeoKeyDirectory") for x in record.geo_keys):
        if key.tiff_tag_location == 0:
            keys[key.id] = key.value_offset
        elif key.tiff_tag_location == _IN_DOUBLES and key.value_offset < len(doubles):
            keys[key.id] = doubles[key.value_offset]
    return keys


def _coded_system(keys: dict[int, Any]) -> str | None:
    """Return the horizontal system, if the keys give it as an EPSG code."""
    code = keys.get(_PROJECTED_SYSTEM)
    # Beside a projection, the geographic system is only what was projected.
    is_projected = _PROJECTION in keys or _METHOD in keys or keys.get(_MODEL) == _PROJECTED_MODEL
    if code not in _EPSG_CODES and not is_projected:
        code = keys.get(_GEOGRAPHIC_SYSTEM)
    return systems.as_wkt(f"EPSG:{code}") if code in _EPSG_CODES else None


def _user_defined_system(keys: dict[int, Any], doubles: list[float]) -> str | None:
    """Stand in for a projection that no library reads, with a name that tells it from others."""
    if _PROJECTION not in keys and _METHOD not in keys:
        return None
    numbers = (keys.get(_PROJECTION, 0), keys.get(_METHOD, 0), *doubles)
    name = f"a user-defined projection ({', '.join(f'{x:.9g}' for x in numbers)})"
    geographic = _looked_up(pyproj.CRS, keys.get(_GEOGRAPHIC_SYSTEM))
    datum = (
        (geographic and geographic.datum)
        or _looked_up(Datum, keys.get(_DATUM))
        or _looked_up(Ellipsoid, keys.get(_ELLIPSOID))
    )
    return systems.local_system(name, datum and datum.name.removesuffix(" ensemble"))


def _vertical_system(keys: dict[int, Any]) -> Any:
    if system := _coded_heights(keys):
        return system
    # GeoTIFF 1.0 listed datums, such as 5103 for NAVD88, among the codes of systems.
    for key in (_VERTICAL_DATUM, _VERTICAL_SYSTEM):
        datum = _looked_up(Datum, keys.get(key))
        if datum and datum.type_name == "Vertical Reference Frame":
            return pyproj.crs.VerticalCRS(datum.name, datum)
    return None


def _coded_heights(keys: dict[int, Any]) -> Any:
    system = _looked_up(pyproj.CRS, keys.get(_VERTICAL_SYSTEM))
    return system if system and system.is_vertical else None


def _units(keys: dict[int, Any], crs: str | None) -> dict[int, str]:
    if crs and systems.is_geographic(crs):
        return {}
    size = keys.get(_MAP_UNIT_SIZE)
    across = _unit(keys.get(_MAP_UNIT)) or (unit_of_size(size, "m") if size else None)
    upwards = _unit(keys.get(_VERTICAL_UNIT))
    if crs and not upwards and _vertical_system(keys) and not _coded_heights(keys):
        upwards = across or systems.axis_units(crs)[0]  # a datum has no unit of its own
    # A height's unit says nothing without the map's.
    return {i: x for i, x in enumerate((across, across, upwards)) if x and (across or crs)}


@cache
def _unit(code: int | None) -> str | None:
    units = pyproj.database.get_units_map("EPSG", "linear").values() if code else ()
    return next((unit_of_size(x.conv_factor, "m") for x in units if x.code == str(code)), None)


def _looked_up(kind: Any, code: int | None) -> Any:
    """Return one of pyproj's objects by its EPSG code, or None if there is no such thing."""
    with suppress(pyproj.exceptions.CRSError):
        return kind.from_epsg(code) if code in _EPSG_CODES else None
    return None
