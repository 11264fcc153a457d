"""Places columns in LAS: in the fields of a point format, or else in extra dimensions."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.support.extras import needs

with needs("las"):
    import laspy

_FORMATS = [laspy.PointFormat(number) for number in range(11)]
_RESERVED_NAMES = {*"xyzXYZ", "bit_fields", "raw_classification", "classification_flags"}
_MOST_NAME_BYTES, _MOST_ELEMENTS, _MOST_RAW_BYTES = 32, 3, 255
_MOST_EXTRAS = 341  # whose descriptions fit in one record of the header


def why_not_held(name: str, own: ColumnType) -> str | None:
    """Say what keeps a column out of LAS, whatever its values are."""
    most = _MOST_RAW_BYTES if own.name == "uint8" else _MOST_ELEMENTS
    if own.dtype.kind not in "biuf" or (own.length or 1) > most:
        return f"it is {own}"
    if not 0 < len(name.encode()) <= _MOST_NAME_BYTES or "\0" in name:
        return f"a name takes from 1 to {_MOST_NAME_BYTES} bytes, with no NUL"
    is_reserved = name in _RESERVED_NAMES or name in laspy.point.dims.OLD_LASPY_NAMES
    return "that name stands for a standard field" if is_reserved else None


def refuse(causes: Mapping[str, str | None]) -> None:
    """Raise an error that names each column that has a cause."""
    if named := {name: cause for name, cause in causes.items() if cause}:
        listed = ", ".join(f"{name!r} ({cause})" for name, cause in named.items())
        words = shlex.quote(",".join(["all", *(f"-{name}" for name in named)]))
        raise ValueError(f"LAS cannot hold {listed}; --columns {words} writes the others")


class Survey:
    """What a column's values need of a field."""

    def __init__(self, own: ColumnType, pieces: Iterable[Values]) -> None:
        self._type, self.dtype = own, np.dtype("u1") if own.name == "bool" else own.dtype
        self._has_gaps, self._is_whole = False, True
        self.least: Any = 0
        self.greatest: Any = 0
        for values in pieces:
            data = values.data if values.missing is None else values.data[~values.missing]
            self._has_gaps |= len(data) < len(values)
            if self.dtype.kind == "f" and self._is_whole:
                self._is_whole = np.array_equal(data, np.rint(data))
            if len(data):
                self.least = min(self.least, np.fmin.reduce(data, None).item())
                self.greatest = max(self.greatest, np.fmax.reduce(data, None).item())

    def why_not_in(self, field: Any) -> str | None:
        """Say what keeps the values out of a standard field."""
        if self._has_gaps or self._type.length:
            return f"it has {'gaps' if self._has_gaps else 'vectors'}, which its field cannot have"
        least, greatest = field.min, field.max
        if field.kind == laspy.DimensionKind.FloatingPoint:
            if self.dtype.kind == "f":
                return None if self.dtype <= field.dtype else f"its field is {field.dtype}"
            least = -(greatest := 2 << np.finfo(field.dtype).nmant)
        fits = self._is_whole and least <= self.least and self.greatest <= greatest
        return None if fits else f"its field takes whole numbers from {least} to {greatest}"

    @property
    def no_data(self) -> Any:
        """The value that marks its gaps in an extra dimension, if it has any and one is spare."""
        if not self._has_gaps or (self._type.length or 1) > _MOST_ELEMENTS:
            return None
        if self.dtype.kind == "f":
            return np.nan
        limits = np.iinfo(self.dtype)
        spare = (x for x in (limits.max, limits.min) if not self.least <= x <= self.greatest)
        return next(spare, None)

    def why_not_extra(self) -> str | None:
        is_unmarked = self._has_gaps and self.no_data is None
        return "it has gaps, and no spare value to mark them" if is_unmarked else None

    def as_extra(self, name: str) -> Any:
        count, marker = self._type.length or 1, self.no_data
        no_data = None if marker is None else np.full(count, marker, self.dtype)
        kind = f"{count if count > 1 else ''}{self.dtype.str[1:]}"
        return laspy.ExtraBytesParams(name, kind, no_data=no_data)


def point_format(surveys: Mapping[str, Survey]) -> tuple[int, list[Any]]:
    """Return the format that holds the most columns in its own fields, and extras for the rest."""

    def causes(fields: Mapping[str, Any]) -> dict[str, str | None]:
        return {
            name: x.why_not_in(fields[name]) if name in fields else x.why_not_extra()
            for name, x in surveys.items()
        }

    def cost(number: int) -> tuple[int, int]:
        fields = formats[number]
        return sum(map(bool, causes(fields).values())), len(surveys.keys() - fields.keys())

    formats = [{field.name: field for field in own.dimensions} for own in _FORMATS]
    best = min(range(len(formats)), key=cost)
    refuse(causes(formats[best]))
    extras = [x.as_extra(name) for name, x in surveys.items() if name not in formats[best]]
    if len(extras) > _MOST_EXTRAS:
        raise ValueError(f"LAS holds at most {_MOST_EXTRAS} extra dimensions, not {len(extras)}")
    return best, extras
