"""What astronomers' files declare about their columns: units, and frames on the sky."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kdstore.inputs.readers.table import Table, reading
from kdstore.inputs.units import known_unit
from kdstore.support.extras import needs

with needs("astropy"):
    from astropy import units


@contextmanager
def reading_quietly(path: str, kind: str) -> Iterator[None]:
    """astropy warns of every departure from a standard, and few files have none."""
    with reading(path, kind), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def declared_unit(text: Any) -> Any:
    """A name that kdstore knows, so that it converts alike from every format; or astropy's unit."""
    if not (text := str(text or "").strip(' "[]')).strip("-"):
        return None
    return known_unit(text.partition("(")[0]) or units.Unit(text, parse_strict="silent")


def other_frame(system: Any, equinox: Any) -> str | None:
    """Its name, unless it is ICRS or J2000, which catalogues do not tell apart."""
    system = str(system or "").upper().removeprefix("EQ_")
    year = re.search(r"\d{4}(\.\d+)?", str(equinox))
    if system == "ICRS":
        return None
    if year and float(year[0]) != 2000:
        return f"{system or 'a frame'} of equinox {float(year[0]):g}"
    return None if system in ("", "FK5", "J2000") else system


def read_description(lines: list[str]) -> Any:
    """The YAML that astropy writes beside a table."""
    from astropy.table.meta import get_header_from_yaml

    return get_header_from_yaml(lines)


def take_description(table: Table, names: Sequence[str], description: Any) -> None:
    places = {name: place for place, name in enumerate(names)}
    for column in description["datatype"]:
        unit, place = declared_unit(column.get("unit")), places.get(str(column["name"]))
        if unit is not None and place is not None:
            table.units.setdefault(place, unit)
    saved = dict(description.get("meta") or {}).get("__serialized_columns__", {})
    for name, sky in saved.items():
        if "frame" in sky and f"{name}.ra" in places:
            equinox = getattr(sky.get("equinox"), "value", None)
            table.frames[places[f"{name}.ra"]] = other_frame(sky["frame"], equinox)
