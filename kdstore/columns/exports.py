"""Columns as other libraries hold them, and as text."""

import base64
import json
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from kdstore.columns.cast import coded
from kdstore.columns.time_text import time_texts
from kdstore.columns.times import zone_called
from kdstore.columns.values import Values
from kdstore.format.column_types import DATE, TEXT, ColumnType
from kdstore.support.arrays import Array, is_missing_type
from kdstore.support.extras import needs

Columns = Mapping[str, Values]


def json_items(values: Values) -> list[Any]:
    """Return each value as JSON can hold it. Times, decimals and binary are text."""
    own = values.type
    if own.dtype.kind in "mM" and not own.length:
        return time_texts(values.to_numpy(), own.zone)
    items = (values.as_type(TEXT) if own.name == "decimal" else values).to_list()
    is_plain = not (own.length or own.is_foreign or own.name == "binary")
    return items if is_plain else list(map(_for_json, items))


def _for_json(item: Any) -> Any:
    item = item.tolist() if isinstance(item, np.ndarray | np.generic) else item
    if isinstance(item, list | tuple | set):
        return list(map(_for_json, item))
    if isinstance(item, Mapping):
        return {str(key): _for_json(x) for key, x in item.items()}
    if isinstance(item, bytes):
        return base64.b64encode(item).decode()
    if is_missing_type(type(item)) or (isinstance(item, float) and item - item != 0):
        return None
    if isinstance(item, str | int | float):
        return item
    if isinstance(item, Decimal):
        return format(item, "f")
    return item.isoformat() if hasattr(item, "isoformat") else format(item)


def as_text(values: Values) -> Values:
    """Spell each value out. A list or a mapping is spelled as JSON."""
    if values.type.name == "text":
        return values
    if values.type.name == "decimal":
        return values.as_type(TEXT)
    if values.type.dtype.kind in "biuf" and not values.type.length:
        return Values.of_texts(list(map(str, values.data))).without(values.missing_flags())
    items = json_items(values)
    return Values.of_texts([x if isinstance(x, str | None) else json.dumps(x) for x in items])


def to_pandas(columns: Columns) -> Any:
    with needs("pandas"):
        import pandas as pd

    text_type = pd.api.types.pandas_dtype("str")

    def column(values: Values) -> Any:
        own, kind = values.type, values.type.dtype.kind
        if own.categories is not None:
            codes, categories = _in_categories(values)
            listed = pd.Index(categories, dtype="str" if kind == "O" else own.dtype)
            return pd.Categorical.from_codes(codes, listed, own.ordered)
        if own.is_foreign:
            return values.data.to_pandas() if hasattr(values.data, "to_pylist") else values.data
        if own.length:
            rows = zip(values.data.copy(), values.missing_flags(), strict=True)
            return pd.Series([None if gone else row for row, gone in rows], dtype=object)
        if own.name == "text" and getattr(text_type, "storage", None) == "pyarrow":
            import pyarrow

            return pd.array(_arrow_array(pyarrow, values), text_type)  # with no Python strings
        array = values.to_numpy()
        if kind == "O":
            return pd.Series(array, dtype="str" if own.name == "text" else object)
        if own.name == DATE:  # pandas has no type for them, and Python none for far years
            dates = array.astype(object)
            is_far = int in set(map(type, dates))
            return array.astype("M8[s]") if is_far else pd.Series(dates, dtype=object)
        if own.zone:
            zone = zone_called(own.zone)
            # By name, so that pandas 2 gets pytz's zone, as in its own columns.
            return pd.Series(array).dt.tz_localize("UTC").dt.tz_convert(getattr(zone, "key", zone))
        if kind in "biu" and type(array) is not np.ndarray:
            nullable = pd.arrays.BooleanArray if kind == "b" else pd.arrays.IntegerArray
            return nullable(values.data, values.missing)
        return np.asarray(array)

    return pd.DataFrame({name: column(values) for name, values in columns.items()})


def to_astropy(columns: Columns) -> Any:
    with needs("astropy"):
        from astropy.table import Column, MaskedColumn, Table

    def column(values: Values) -> Any:
        array, missing = values.to_numpy(), values.missing_flags()
        if values.type.name == "text":
            array = np.ma.MaskedArray(np.where(missing, "", array).astype(str), missing)
        elif missing.any() and type(array) is np.ndarray:
            array = np.ma.MaskedArray(array, missing)
        return (MaskedColumn if missing.any() else Column)(array, unit=values.type.unit)

    return Table({name: column(values) for name, values in columns.items()})


def to_arrow(columns: Columns) -> Any:
    with needs("parquet"):
        import pyarrow as pa

    arrays = []
    for name, values in columns.items():
        try:
            arrays.append(_arrow_array(pa, values))
        except (pa.ArrowException, OverflowError) as error:
            raise TypeError(
                f"Arrow cannot hold column {name!r}, of {values.type}: {error}"
            ) from None
    fields = [
        pa.field(name, x.type, metadata={"unit": unit} if (unit := values.type.unit) else None)
        for (name, values), x in zip(columns.items(), arrays, strict=True)
    ]
    gappy = [field for field, x in zip(fields, arrays, strict=True) if x.null_count]
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields, kept_exact_in_pandas(gappy)))


def _arrow_array(pa: Any, values: Values) -> Any:
    """Build it from buffers where possible: `pa.array` imports pandas, which takes long."""
    own, data, missing = values.type, values.data, values.missing
    if own.categories is not None:
        codes, categories = _in_categories(values)
        plain = values[:0].as_type(ColumnType(own.name))
        listed = pa.array(categories, _arrow_array(pa, plain).type)
        return pa.DictionaryArray.from_arrays(codes, listed, codes < 0, own.ordered)
    if own.is_foreign:
        if len(data) and hasattr(data[0], "wkb"):
            data = [shape and shape.wkb for shape in data]
        return data if hasattr(data, "to_pylist") else pa.array(data, from_pandas=True)
    present = None if missing is None else pa.py_buffer(np.packbits(~missing, bitorder="little"))

    def from_buffers(kind: Any, *arrays: Array, children: Any = None) -> Any:
        buffers = [pa.py_buffer(np.ascontiguousarray(x).view(np.uint8)) for x in arrays]
        return pa.Array.from_buffers(kind, len(values), [present, *buffers], children=children)

    if own.length:
        items = _arrow_array(pa, Values(own._replace(length=None), data.reshape(-1)))
        return from_buffers(pa.list_(items.type, own.length), children=[items])
    if own.has_bytes:
        data, offsets = values.own_bytes()
        is_large, name = len(data) >= 1 << 31, "binary" if own.name == "binary" else "string"
        kind = pa.type_for_alias(f"large_{name}" if is_large else name)
        array = from_buffers(kind, offsets if is_large else offsets.astype("i4"), data)
        if not own.digits:
            return array
        return array.cast((pa.decimal128 if own.digits[0] <= 38 else pa.decimal256)(*own.digits))
    if own.name == "bool":
        data = np.packbits(data, bitorder="little")
    elif own.name == DATE:
        data = data.view("i8").astype("i4")
    kind = pa.from_numpy_dtype(own.dtype)
    return from_buffers(pa.timestamp(kind.unit, own.zone) if own.zone else kind, data)


def kept_exact_in_pandas(fields: Iterable[Any]) -> dict[str, str] | None:
    """Return the schema's metadata without which pandas would make floats of integers with gaps."""
    columns = []
    for name, kind in ((field.name, str(field.type)) for field in fields):
        if re.fullmatch(r"u?int\d+|bool", kind):
            nullable = "boolean" if kind == "bool" else kind.replace("u", "U").replace("i", "I")
            types = {"pandas_type": kind, "numpy_type": nullable, "metadata": None}
            columns.append({"name": name, "field_name": name, **types})
    described = {"index_columns": [], "column_indexes": [], "columns": columns}
    return {"pandas": json.dumps(described)} if columns else None


def _in_categories(values: Values) -> tuple[Array, list[Any]]:
    """Return codes, with -1 where missing, and the declared categories followed by any others."""
    (codes, found), declared = coded(values), values.type.categories or ()
    categories = [*declared, *sorted(set(found).difference(declared))]
    places = {category: code for code, category in enumerate(categories)}
    return np.array([*map(places.get, found), -1], np.int32)[codes], categories
