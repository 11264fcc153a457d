"""What astronomers' files declare about their columns: units, frames on the sky and gaps."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kdstore.readers.file_source import FileSource
from kdstore.readers.saved_sky import SavedSkyFile
from kdstore.support.arrays import Array
from kdstore.support.extras import needs
from kdstore.support.unit_names import known_unit

with needs("astropy"):
    from astropy import units

_PLACEHOLDER = re.compile(r"\W*|N/?A|NAN|NONE|NULL|UNKNOWN|UNDEF(INED)?|INDEF|-?9{3,}(\.0*)?")


def declared_unit(declared: Any) -> Any:
    """Return a declared unit: by kdstore's name if it has one, and else as astropy's unit.

    A name converts alike from every format.
    """
    text = str(declared or "").strip(' "')
    if not (inner := text.strip("[] ")).strip("-"):
        return None
    if name := known_unit(text):
        return name
    if text.startswith("["):
        # To the CDS, brackets mean a logarithm. Nobody takes that of a position on the sky.
        if (name := known_unit(inner)) in ("deg", "rad", "hourangle"):
            return name
        return units.Unit(text, format="cds", parse_strict="silent")
    unit = units.Unit(text, parse_strict="silent")
    # Parentheses hold a power in "cm(-2)", but a remark in "deg (ICRS)" and "deg(2000)".
    may_be_remark = isinstance(unit, units.UnrecognizedUnit) or re.search(r"\(\d{4}", text)
    return (may_be_remark and known_unit(text.partition("(")[0])) or unit


def other_frame(system: Any, equinox: Any) -> str | None:
    """Name a frame, or return None for ICRS and J2000, which catalogues do not tell apart."""
    system, year = _stated(system).removeprefix("EQ_"), _year(equinox)
    if re.fullmatch(r"ICR[SF]\d?", system):
        return None
    if year not in (None, 2000) and system != "GALACTIC":
        return f"{system or 'a frame'} of equinox {year:g}"
    return None if re.fullmatch(r"(FK5)?\W*(J?2000(\.0*)?)?", system) else system


def default_frame(frames: Mapping[Any, str | None], references: Iterable[Any]) -> str | None:
    """Return the frame of a VOTable's only COOSYS, which is for all if no field refers to it."""
    unclaimed = frames.keys() - set(references)
    return frames[unclaimed.pop()] if unclaimed and len(frames) == 1 else None


def _stated(value: Any) -> str:
    """Return a keyword's value in capitals, or nothing if it is only a placeholder."""
    text = str(value).strip().upper()
    return "" if _PLACEHOLDER.fullmatch(text) else text


def _year(equinox: Any) -> float | None:
    """Return an equinox's year, rounded because a Time gives B1950 as 1949.9998."""
    found = re.search(r"\d{4,}(\.\d+)?", _stated(getattr(equinox, "jyear", equinox)))
    return round(float(found[0]), 2) if found else None


def frame_in(*headers: Mapping[str, Any]) -> str | None:
    """Name the frame that FITS's keywords declare. The nearest header comes first."""
    system, year = "", None
    for header in headers:
        system = system or _stated(header.get("RADESYS")) or _stated(header.get("RADECSYS"))
        # EPOCH once meant the equinox; any other year is likelier that of the observations.
        year = _year(header.get("EQUINOX")) or (
            1950 if _year(header.get("EPOCH")) == 1950 else None
        )
        if year:
            break
    return other_frame(system, year)


def take_keywords(table: FileSource, width: int, keywords: Mapping[Any, Any]) -> None:
    """Give all of a table's columns the frame that keywords borrowed from FITS declare."""
    if frame := frame_in({str(key).upper(): value for key, value in keywords.items()}):
        table.frames = dict.fromkeys(range(width), frame)


def read_description(lines: list[str]) -> Any:
    """Parse the YAML that astropy writes beside a table."""
    from astropy.table.meta import get_header_from_yaml

    return get_header_from_yaml(lines)


def take_description(table: FileSource, names: Sequence[str], description: Any) -> None:
    """Give a table the units, frames and SkyCoords that astropy's YAML describes."""
    places = {name: place for place, name in enumerate(names)}
    for column in description["datatype"]:
        unit, place = declared_unit(column.get("unit")), places.get(str(column["name"]))
        if unit is not None and place is not None:
            table.units.setdefault(place, unit)
    meta = dict(description.get("meta") or {})
    take_keywords(table, len(names), meta)
    for name, sky in meta.get("__serialized_columns__", {}).items():
        if "frame" in sky:
            converts = isinstance(table, SavedSkyFile) and table.declare_sky(name, sky, places)
            frame = None if converts else other_frame(sky["frame"], sky.get("equinox"))
            parts = (places[x] for part in sky if (x := f"{name}.{part}") in places)
            table.saved_frames |= dict.fromkeys(parts, frame)


def with_nan_elements(values: Array) -> Array:
    """Put NaN for a vector's missing floats, so that only whole vectors are masked."""
    if values.ndim != 2 or values.dtype.kind != "f" or not isinstance(values, np.ma.MaskedArray):
        return values
    gaps = np.ma.getmaskarray(values)
    return np.ma.MaskedArray(values.filled(np.nan), gaps & gaps.all(axis=1, keepdims=True))
