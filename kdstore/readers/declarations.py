"""What astronomers' files declare about their columns: units, and frames on the sky."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from kdstore.readers.file_source import FileSource, reading
from kdstore.support.extras import needs
from kdstore.support.quiet import warnings_ignored
from kdstore.support.unit_names import known_unit

with needs("astropy"):
    from astropy import units

_PLACEHOLDER = re.compile(r"\W*|N/?A|NAN|NONE|NULL|UNKNOWN|UNDEF(INED)?|INDEF|-?9{3,}(\.0*)?")


@contextmanager
def reading_quietly(path: str, kind: str) -> Iterator[None]:
    """astropy warns of every departure from a standard, and few files have none."""
    with reading(path, kind), warnings_ignored():
        yield


def declared_unit(text: Any) -> Any:
    """A name that kdstore knows, so that it converts alike from every format; or astropy's unit."""
    if not (text := str(text or "").strip(' "[]')).strip("-"):
        return None
    return known_unit(text.partition("(")[0]) or units.Unit(text, parse_strict="silent")


def other_frame(system: Any, equinox: Any) -> str | None:
    """Its name, unless it is ICRS or J2000, which catalogues do not tell apart."""
    system, year = _said(system).removeprefix("EQ_"), _year(equinox)
    if re.fullmatch(r"ICR[SF]\d?", system):
        return None
    if year not in (None, 2000) and system != "GALACTIC":
        return f"{system or 'a frame'} of equinox {year:g}"
    return None if re.fullmatch(r"(FK5)?\W*(J?2000(\.0*)?)?", system) else system


def _said(value: Any) -> str:
    text = str(value).strip().upper()
    return "" if _PLACEHOLDER.fullmatch(text) else text


def _year(equinox: Any) -> float | None:
    """Rounded, as a Time gives B1950 as the Julian year 1949.9998."""
    found = re.search(r"\d{4,}(\.\d+)?", _said(getattr(equinox, "jyear", equinox)))
    return round(float(found[0]), 2) if found else None


def frame_in(*headers: Mapping[str, Any]) -> str | None:
    """By FITS's keywords, which other formats borrow. The nearest header comes first."""
    system, year = "", None
    for header in headers:
        system = system or _said(header.get("RADESYS")) or _said(header.get("RADECSYS"))
        # EPOCH once meant the equinox; any other year is likelier that of the observations.
        year = _year(header.get("EQUINOX")) or (
            1950 if _year(header.get("EPOCH")) == 1950 else None
        )
        if year:
            break
    return other_frame(system, year)


def take_keywords(table: FileSource, width: int, keywords: Mapping[Any, Any]) -> None:
    if frame := frame_in({str(key).upper(): value for key, value in keywords.items()}):
        table.frames = dict.fromkeys(range(width), frame)


def read_description(lines: list[str]) -> Any:
    """The YAML that astropy writes beside a table."""
    from astropy.table.meta import get_header_from_yaml

    return get_header_from_yaml(lines)


def take_description(table: FileSource, names: Sequence[str], description: Any) -> None:
    places = {name: place for place, name in enumerate(names)}
    for column in description["datatype"]:
        unit, place = declared_unit(column.get("unit")), places.get(str(column["name"]))
        if unit is not None and place is not None:
            table.units.setdefault(place, unit)
    meta = dict(description.get("meta") or {})
    take_keywords(table, len(names), meta)
    for name, sky in meta.get("__serialized_columns__", {}).items():
        if "frame" in sky:
            parts = (places[x] for part in sky if (x := f"{name}.{part}") in places)
            table.saved_frames |= dict.fromkeys(
                parts, other_frame(sky["frame"], sky.get("equinox"))
            )
