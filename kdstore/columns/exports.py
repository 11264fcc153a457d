"""A table's arrays as other libraries hold them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.columns.time_text import time_texts
from kdstore.columns.times import zone_called
from kdstore.format.column_types import DATE, ColumnType
from kdstore.support.arrays import Array, missing_in
from kdstore.support.extras import needs

Arrays = Mapping[str, Array]
Types = Mapping[str, ColumnType]


def to_dicts(arrays: dict[str, Array], types: Types, count: int) -> list[dict[str, Any]]:
    def as_list(name: str) -> Any:
        values = arrays[name]
        return (
            time_texts(values, types[name].zone) if values.dtype.kind in "mM" else values.tolist()
        )

    return kernels.dict_lines(arrays, count, as_list)


def to_pandas(arrays: Arrays, types: Types) -> Any:
    with needs("pandas"):
        import pandas as pd

    def column(values: Array, own: ColumnType) -> Any:
        kind, plain = values.dtype.kind, np.asarray(values)
        if own.categories is not None:
            codes, categories = _coded(values, own)
            listed = pd.Index(categories, dtype="str" if kind == "O" else values.dtype)
            return pd.Categorical.from_codes(codes, listed, own.ordered)
        if kind == "O":
            return pd.Series(values, dtype="str")
        if own.name == DATE:  # pandas has no type for them, and Python none for far years
            dates = values.astype(object)
            is_far = int in set(map(type, dates))
            return values.astype("M8[s]") if is_far else pd.Series(dates, dtype=object)
        if own.zone:
            zone = zone_called(own.zone)
            # By name, so that pandas 2 gets pytz's zone, as in its own columns.
            return pd.Series(values).dt.tz_localize("UTC").dt.tz_convert(getattr(zone, "key", zone))
        if kind in "biu" and (missing := missing_in(values)).any():
            return (pd.arrays.BooleanArray if kind == "b" else pd.arrays.IntegerArray)(
                plain, missing
            )
        return plain

    return pd.DataFrame({name: column(values, types[name]) for name, values in arrays.items()})


def to_arrow(arrays: Arrays, types: Types) -> Any:
    with needs("parquet"):
        import pyarrow as pa

    def plain(values: Array, own: ColumnType) -> Any:
        if own.name == "text":
            return pa.array(values, pa.string())
        if own.zone:
            return pa.array(values, pa.timestamp(np.datetime_data(values.dtype)[0], own.zone))
        mask = None if type(values) is np.ndarray else missing_in(values)
        if values.dtype.kind not in "iuf":
            return pa.array(np.asarray(values), mask=mask)
        # pa.array would import pandas, which takes longer than matching 500,000 stars.
        present = None if mask is None else pa.py_buffer(np.packbits(~mask, bitorder="little"))
        buffers = [present, pa.py_buffer(np.ascontiguousarray(values))]
        return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)

    def column(values: Array, own: ColumnType) -> Any:
        if own.categories is None:
            return plain(values, own)
        codes, categories = _coded(values, own)
        listed = plain(np.array(categories, values.dtype), own)
        return pa.DictionaryArray.from_arrays(codes, listed, codes < 0, own.ordered)

    columns = [column(values, types[name]) for name, values in arrays.items()]
    fields = [
        pa.field(name, x.type, metadata={"unit": unit} if (unit := types[name].unit) else None)
        for name, x in zip(arrays, columns, strict=True)
    ]
    gappy = [field for field, x in zip(fields, columns, strict=True) if x.null_count]
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, kept_exact_in_pandas(gappy)))


def kept_exact_in_pandas(fields: Iterable[Any]) -> dict[str, str] | None:
    """An Arrow schema's metadata, without which pandas would make floats of integers with gaps."""
    import json

    columns = []
    for name, kind in ((field.name, str(field.type)) for field in fields):
        if re.fullmatch(r"u?int\d+|bool", kind):
            nullable = "boolean" if kind == "bool" else kind.replace("u", "U").replace("i", "I")
            types = {"pandas_type": kind, "numpy_type": nullable, "metadata": None}
            columns.append({"name": name, "field_name": name, **types})
    described = {"index_columns": [], "column_indexes": [], "columns": columns}
    return {"pandas": json.dumps(described)} if columns else None


def _coded(values: Array, own: ColumnType) -> tuple[Array, list[Any]]:
    """Codes, with -1 where missing, into the declared categories and then any others."""
    items, declared = values.tolist(), own.categories or ()
    others = {x for x in set(items).difference(declared) if x is not None and x == x}
    categories = [*declared, *sorted(others)]
    codes = {category: code for code, category in enumerate(categories)}
    return np.fromiter((codes.get(x, -1) for x in items), np.int32, len(items)), categories
