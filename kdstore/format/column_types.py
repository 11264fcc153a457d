"""What a column's values are, apart from how any file stores them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgpack
import numpy as np

from kdstore.storage.header import field
from kdstore.support.arrays import DType

TIME_UNITS = ("s", "ms", "us", "ns")
DATE = "datetime64[D]"
TYPE_NAMES = (
    *("text", "bool", "float32", "float64", DATE),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *(f"{kind}64[{unit}]" for kind in ("datetime", "timedelta") for unit in TIME_UNITS),
)

# They lie in a header, which is read at each opening and written at each commit.
MOST_CATEGORY_BYTES = 128 << 10


class ColumnType(NamedTuple):
    name: str
    unit: str | None = None
    zone: str | None = None  # in which its times, which are UTC, are shown
    categories: tuple[Any, ...] | None = None  # empty if they are too many to list
    ordered: bool = False  # then it can have no others
    traces: bool = False  # it tells where each row came from, and is no column of the files
    untyped: bool = False  # it has had no value, and is text only for want of a type

    @classmethod
    def of(cls, dtype: DType) -> "ColumnType":
        return cls("text" if dtype.kind == "O" else dtype.name)

    @property
    def is_known(self) -> bool:
        """A later release may have others."""
        return self.name in TYPE_NAMES

    @property
    def dtype(self) -> DType:
        return np.dtype(object if self.name == "text" else self.name)

    @property
    def is_timestamp(self) -> bool:
        return self.name.startswith("datetime64") and self.name != DATE

    def details(self) -> dict[str, Any]:
        """All but its name, where they say anything."""
        fields = self._asdict()
        return {key: fields[key] for key, x in self._field_defaults.items() if fields[key] != x}

    @classmethod
    def from_details(cls, name: str, fields: Any) -> "ColumnType":
        unit, zone = (field(fields, key, str, type(None)) for key in ("unit", "zone"))
        listed = field(fields, "categories", list, type(None))
        flags = (bool(field(fields, key, bool, type(None))) for key in cls._fields[-3:])
        if listed and not (
            set(map(type, listed)) <= {str, int, float, bool} and len(set(listed)) == len(listed)
        ):
            raise ValueError("a column's categories are not distinct values")
        return cls(name, unit, zone, None if listed is None else tuple(listed), *flags)

    def with_categories_of(self, other: "ColumnType") -> "ColumnType":
        if self.categories is None or self.ordered or not other.categories:
            return self
        if isinstance(other.categories[0], str) != (self.name == "text"):  # and it has no value
            return self
        return self._replace(categories=tuple(dict.fromkeys(self.categories + other.categories)))

    def __str__(self) -> str:
        name = "date" if self.name == DATE else self.name
        if self.categories is not None:
            return f"{'ordered ' * self.ordered}categories of {name}"
        return f"{name} in {self.zone}" if self.zone else name


def within_header(types: Mapping[str, ColumnType]) -> dict[str, ColumnType]:
    """Past the limit a column still has categories, but no list of them."""
    room, fitted = MOST_CATEGORY_BYTES, dict(types)
    for name in sorted((x for x in types if types[x].categories), key=lambda x: -types[x].ordered):
        if (size := len(msgpack.packb(types[name].categories))) <= room:
            room -= size
        elif types[name].ordered:
            raise ValueError(
                f"column {name!r} has too many ordered categories: all columns' may take "
                f"{MOST_CATEGORY_BYTES >> 10} KiB. Give it as plain values"
            )
        else:
            fitted[name] = types[name]._replace(categories=())
    return fitted
