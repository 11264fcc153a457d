"""The types of columns, apart from how any file stores them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgpack
import numpy as np

from kdstore.storage.header import field
from kdstore.support.arrays import DType

TIME_UNITS = ("s", "ms", "us", "ns")
DATE = "datetime64[D]"
TYPE_NAMES = (
    *("text", "binary", "decimal", "bool", "float32", "float64", DATE),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *(f"{kind}64[{unit}]" for kind in ("datetime", "timedelta") for unit in TIME_UNITS),
)

_OF_BYTES = ("text", "binary", "decimal")
_DTYPES = {name: np.dtype(name) for name in TYPE_NAMES if name not in _OF_BYTES}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}  # numpy is slow to tell
_OBJECT = np.dtype(object)

# They lie in a header, which is read at each opening and written at each commit.
MOST_CATEGORY_BYTES = 128 << 10

MAX_VECTOR_LENGTH = 1 << 16
MOST_DIGITS = 76  # of a decimal, as in Arrow


class ColumnType(NamedTuple):
    name: str  # one of TYPE_NAMES; in memory also a description
    unit: str | None = None
    zone: str | None = None  # in which its times, which are UTC, are shown
    categories: tuple[Any, ...] | None = None  # empty if they are too many to list
    ordered: bool = False  # then it can have no others
    traces: bool = False  # it tells where each row came from, and is no column of the files
    untyped: bool = False  # it has had no value, and is text only for want of a type
    half: bool = False  # its float32 values are all those of float16
    length: int | None = None  # of its vectors
    digits: tuple[int, int] | None = None  # of its decimals: in all, and after the point

    @classmethod
    def of(cls, dtype: DType) -> "ColumnType":
        """Return the type that holds numpy's numbers or times."""
        return (
            cls("float32", half=True) if dtype.char == "e" else cls(_NAMES.get(dtype) or dtype.name)
        )

    @property
    def is_known(self) -> bool:
        """Whether this release can store it and read it. A later one may know others."""
        if self.length is not None:
            return self.dtype.kind in "biuf" and self.length <= MAX_VECTOR_LENGTH
        return self.name in TYPE_NAMES

    @property
    def stored_as(self) -> tuple[Any, ...]:
        """What must be the same for two columns' stored values to mean the same."""
        return self.name, self.length, self.digits and self.digits[1]

    @property
    def form(self) -> tuple[DType, int, bool, tuple[int, int] | None]:
        """What the kernels need to read it: a dtype, a length, if bytes are text, and digits."""
        return self.dtype, self.length or 0, self.name != "binary", self.digits

    @property
    def has_bytes(self) -> bool:
        return self.name in _OF_BYTES

    @property
    def is_foreign(self) -> bool:
        """Whether its values can only be passed on as they are."""
        return not (self.name in _DTYPES or self.has_bytes)

    @property
    def dtype(self) -> DType:
        return _DTYPES.get(self.name, _OBJECT)

    @property
    def can_be_key(self) -> bool:
        return not self.length and (self.dtype.kind in "iu" or self.name in ("text", "binary"))

    @property
    def is_timestamp(self) -> bool:
        return self.dtype.kind == "M" and self.name != DATE

    def details(self) -> dict[str, Any]:
        """Return its fields but the name, where they differ from their defaults."""
        fields = self._asdict()
        return {key: fields[key] for key, x in self._field_defaults.items() if fields[key] != x}

    @classmethod
    def from_details(cls, name: str, fields: Any) -> "ColumnType":
        unit, zone = (field(fields, key, str, type(None)) for key in ("unit", "zone"))
        listed = field(fields, "categories", list, type(None))
        flags: dict[str, Any] = {key: bool(field(fields, key, bool, type(None))) for key in _FLAGS}
        if listed and not (
            set(map(type, listed)) <= _category_types(name) and len(set(listed)) == len(listed)
        ):
            raise ValueError("a column's categories are not distinct values of its type")
        if flags["untyped"] and name in _DTYPES:
            raise ValueError(f"a column of {name} cannot be untyped")
        length = field(fields, "length", int, type(None))
        digits = tuple(field(fields, "digits", list)) if name == "decimal" else None
        if (length is not None and length < 1) or (
            digits is not None
            and not (
                list(map(type, digits)) == [int, int] and 0 <= digits[1] <= digits[0] <= MOST_DIGITS
            )
        ):
            raise ValueError("a column's length or digits are not valid")
        categories = None if listed is None else tuple(listed)
        return cls(name, unit, zone, categories, **flags, length=length, digits=digits)

    def __str__(self) -> str:
        name = "date" if self.name == DATE else "float16" if self.half else self.name
        if self.length:
            return f"vectors of {self.length} {name}"
        if self.categories is not None:
            return f"{'ordered ' * self.ordered}categories of {name}"
        return f"{name} in {self.zone}" if self.zone else name


_FLAGS = ("ordered", "traces", "untyped", "half")

TEXT, BINARY, UNTYPED = ColumnType("text"), ColumnType("binary"), ColumnType("text", untyped=True)


def _category_types(name: str) -> set[type]:
    """Return what may be among a type's categories. A later release's type may have any."""
    if name not in TYPE_NAMES:
        return {str, int, float, bool}
    if name == "text":
        return {str}
    return {int, float, bool} if ColumnType(name).dtype.kind in "biuf" else set()


def within_header(types: Mapping[str, ColumnType]) -> dict[str, ColumnType]:
    """Fit the lists of categories into a header. Past the limit a column keeps no list."""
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
