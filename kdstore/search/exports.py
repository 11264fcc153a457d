"""A table's arrays as other libraries hold them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.format.column_types import DATE, ColumnType
from kdstore.inputs.time_text import time_texts
from kdstore.inputs.times import zone_called
from kdstore.support.arrays import Array, missing_in
from kdstore.support.extras import needs

Arrays = Mapping[str, Array]
Types = Mapping[str, ColumnType]


def to_dicts(arrays: Arrays, types: Types) -> list[dict[str, Any]]:
    columns = []
    for name, array in arrays.items():
        kind = array.dtype.kind
        values: Any = time_texts(array, types[name].zone) if kind in "mM" else array.tolist()
        # A sum is the quickest way to tell that a short list has nothing to replace.
        if kind == "f" and (type(array) is not np.ndarray or not math.isfinite(sum(values))):
            values = [x if x is not None and math.isfinite(x) else None for x in values]
        columns.append(values)
    return kernels.dict_lines(dict.fromkeys(arrays), columns)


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
        if own.name == DATE:  # pandas has no type for them
            return pd.Series(values.astype(object), dtype=object)
        if own.zone:
            return pd.Series(values).dt.tz_localize("UTC").dt.tz_convert(zone_called(own.zone))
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
        return pa.array(np.asarray(values), mask=mask)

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
    return pa.table(columns, schema=pa.schema(fields))


def _coded(values: Array, own: ColumnType) -> tuple[Array, list[Any]]:
    """Codes, with -1 where missing, into the declared categories and then any others."""
    items, declared = values.tolist(), own.categories or ()
    others = {x for x in set(items).difference(declared) if x is not None and x == x}
    categories = [*declared, *sorted(others)]
    codes = {category: code for code, category in enumerate(categories)}
    return np.fromiter((codes.get(x, -1) for x in items), np.int32, len(items)), categories
