"""Arrow's columns as a file's coordinates, and as the values that are stored or carried."""

import json
import uuid
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from kdstore.arguments.columns import as_numpy, lengths_in, values_of
from kdstore.support.arrays import Array
from kdstore.support.extras import needs
from kdstore.support.interrupts import interrupt_deferred

with needs("parquet"), interrupt_deferred():
    import pyarrow as pa

EXTENSION_NAME = b"ARROW:extension:name"
TEXTS = ("string", "large_string", "string_view")
BYTES = ("binary", "large_binary", "binary_view")
LISTS = ("list", "large_list", "fixed_size_list")
_PLAIN = ("integer", "floating", "boolean", "timestamp", "date", "duration", "null", *TEXTS)


class ArrowColumn(NamedTuple):
    """A top-level column of a schema, or a field of a struct at any depth."""

    name: str  # with dots between a struct's name and its field's
    field: Any
    path: tuple[int, ...]  # its place in the schema, and then in each struct

    @property
    def type(self) -> Any:
        return getattr(self.field.type, "storage_type", self.field.type)

    @property
    def extension(self) -> str:
        """The name of its extension type, whether or not a library has registered that."""
        written = (self.field.metadata or {}).get(EXTENSION_NAME, b"").decode()
        return str(getattr(self.field.type, "extension_name", written))

    @property
    def extension_details(self) -> Any:
        written = (self.field.metadata or {}).get(b"ARROW:extension:metadata")
        serialize = getattr(self.field.type, "__arrow_ext_serialize__", None)
        return json.loads((serialize() if serialize else written) or "{}")

    def members(self) -> Iterator["ArrowColumn"]:
        """Give a struct's fields, each followed by its own."""
        for place, field in enumerate(self.type if pa.types.is_struct(self.type) else ()):
            member = ArrowColumn(f"{self.name}.{field.name}", field, (*self.path, place))
            yield from (member, *member.members())

    def within(self, array: Any) -> Any:
        """Pick it out of its top-level column. It is missing wherever a struct around it is."""
        for place in self.path[1:]:
            array = storage_of(array).flatten()[place]
        return array


def columns_in(schema: Any) -> list[ArrowColumn]:
    return [ArrowColumn(field.name, field, (place,)) for place, field in enumerate(schema)]


def is_any(kind: Any, *names: str) -> bool:
    return any(getattr(pa.types, f"is_{name}")(kind) for name in names)


def storage_of(array: Any) -> Any:
    return getattr(array, "storage", array)


def decoded(array: Any) -> Any:
    """Return the bare values, without an extension type or a dictionary."""
    array = storage_of(array)
    return array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array


@cache
def prepare_conversions() -> None:
    """Have pyarrow import pandas now, as its first conversion does so and swallows any Ctrl-C."""
    with interrupt_deferred():
        pa.array([0]).to_numpy()


def as_coordinates(column: ArrowColumn, array: Any) -> Array:
    """Return numbers, masked where they are missing, or text that is still to be parsed."""
    array = decoded(array)
    if is_any(array.type, *LISTS) and set(array.value_lengths().to_pylist()) <= {1, None}:
        return as_vectors(column, array, 1)[:, 0]  # whose one axis has the column's own name
    if is_any(array.type, "temporal", "nested") or column.extension == "pandas.period":
        raise ValueError(f"it holds {column.extension or array.type}")
    if pa.types.is_decimal(array.type):
        # Through text, as the direct cast does not give the nearest float.
        is_whole = array.type.scale <= 0
        array = array.cast("string") if is_whole else array.cast("string").cast("float64")
    return as_numpy(array)


def as_vectors(column: ArrowColumn, array: Any, length: int) -> Array:
    """Return a column of lists as rows, masked where a list is missing or of another length."""
    array = storage_of(array)
    fits = as_numpy(array.value_lengths().fill_null(-1)) == length
    items = (array if fits.all() else array.filter(fits)).flatten()
    rows = as_coordinates(column, items).reshape(-1, length)
    if fits.all():
        return rows
    every: Array = np.ma.MaskedArray(np.zeros((len(array), length), rows.dtype), True)
    every[fits] = rows
    return every


def as_carried(column: ArrowColumn, array: Any) -> Any:
    """Return a column as it is, unless its numbers would mean nothing apart from the file."""
    if column.extension != "pandas.period":
        return array
    with needs("pandas"):
        import pandas as pd

    ordinals, frequency = storage_of(array), column.extension_details["freq"]
    periods = pd.PeriodIndex.from_ordinals(as_numpy(ordinals.fill_null(0)), freq=frequency)
    return pa.array(list(map(str, periods)), pa.string(), mask=as_numpy(ordinals.is_null()))


def as_stored(column: ArrowColumn, array: Any) -> Any:
    """Return a column in a type that an index has: UUIDs, times of day and the like become text."""
    array = storage_of(as_carried(column, array))
    if pa.types.is_dictionary(array.type) and is_any(array.type.value_type, *_PLAIN):
        return array
    array = decoded(array)
    if column.extension == "arrow.uuid":
        return pa.array([x and str(uuid.UUID(bytes=x)) for x in array.to_pylist()], pa.string())
    if column.extension == "arrow.bool8":
        return array.cast("bool")
    if pa.types.is_nested(array.type):
        if not (vectors := values_of(column.name, array, to_store=True)).type.is_known:
            raise ValueError(
                f"it holds {array.type}{lengths_in(vectors)}, and not vectors of numbers, "
                "all of one length"
            )
        return vectors
    is_kept = is_any(array.type, *_PLAIN, *BYTES, "fixed_size_binary", "decimal")
    return array if is_kept else array.cast("large_string")
