"""Finds the vectors, decimals and bytes that an index can store among values of other types.

A match passes such values on as they are, so this is only for a column that is to be stored.
"""

import sys
from collections.abc import Callable
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.libraries import Convert, Slices
from kdstore.columns.cast import cast_later, unify
from kdstore.columns.cells import decimal_text
from kdstore.columns.values import Values
from kdstore.format.column_types import BINARY, MOST_DIGITS, TEXT, UNTYPED, ColumnType
from kdstore.support.arrays import Flags, is_missing_type

# Gives some rows of a column of Python's objects.
Objects = Callable[[slice], list[Any]]

_SCANNED_VALUES = 1 << 16
_OBJECT_BYTES = 200


def as_storable(values: Values, convert: Convert) -> Values:
    """Take UTF-8 bytes as text, lists of one length as vectors, and geometries as WKB."""
    if values.type == BINARY:
        values = values.blanked()
        return values.as_type(TEXT) if kernels.are_utf8(values.data, values.offsets) else values
    if not values.type.is_foreign:
        return values
    if hasattr(values.data, "value_lengths"):
        found = _of_arrow_lists(values, convert)
    elif hasattr(values.data, "to_pylist"):
        found = None
    else:
        items = list(values.data)
        found = _of_sequences(items, convert) or _of_geometries(items)
    return values if found is None else found


def storable_objects(name: str, objects: Objects, count: int, convert: Convert) -> Slices | None:
    """Say how to convert decimals or sequences, whose type only all of them together can tell."""
    blocks = (objects(slice(x, x + _SCANNED_VALUES)) for x in range(0, count, _SCANNED_VALUES))
    present = (x for block in blocks for x in block if not _is_gap(x))
    first: Any = next(present, None)
    if _is_sequence(first):
        return _vector_slices(name, objects, count, max(1, len(first)), convert)
    if is_uuid(first):  # as text, like those of a file
        texts = Slices(
            lambda rows: Values.of_texts([is_uuid(x) and str(x) for x in objects(rows)]),
            _OBJECT_BYTES,
        )
        return texts if all(map(is_uuid, present)) else None
    whole = scale = 0
    for item in () if first is None else chain([first], present):
        if type(item) is not int and not (isinstance(item, Decimal) and item.is_finite()):
            return None
        number = Decimal(item)
        whole = max(whole, number.adjusted() + 1 if number else 0)
        scale = max(scale, -int(number.as_tuple().exponent))
    if whole + scale > MOST_DIGITS:
        return None
    digits = max(1, whole + scale), scale

    def decimals(rows: slice) -> Values:
        texts = [None if _is_gap(x) else decimal_text(Decimal(x), digits) for x in objects(rows)]
        return Values.of_texts(texts, ColumnType("decimal", digits=digits))

    return Slices(decimals, _OBJECT_BYTES)


def is_uuid(item: Any) -> bool:
    library = sys.modules.get("uuid")  # without which there can be none
    return library is not None and isinstance(item, library.UUID)


def _vector_slices(
    name: str, objects: Objects, count: int, length: int, convert: Convert
) -> Slices | None:
    own, step = UNTYPED, max(1, _SCANNED_VALUES // length)
    for start in range(0, count, step):
        found = _of_sequences(objects(slice(start, start + step)), convert)
        if found is None or found.type.length not in (None, length):
            return None
        own = unify(name, own, found.type, widen=True)

    def vectors(rows: slice) -> Values:
        # Elements take the whole column's type first, as only floats can stand for a gap.
        found = _of_sequences(
            objects(rows), lambda flat: cast_later(name, convert(flat), own._replace(length=None))
        )
        assert found is not None
        return cast_later(name, found, own)

    return Slices(vectors, _OBJECT_BYTES * length)


def _is_sequence(item: Any) -> bool:
    # numpy's masked arrays take long to import, and other subclasses may carry a unit.
    is_masked = type(item).__name__ == "MaskedArray" and type(item) is np.ma.MaskedArray
    return (is_masked or type(item) in (list, tuple, np.ndarray)) and getattr(item, "ndim", 1) == 1


def _is_gap(item: Any) -> bool:
    if isinstance(item, Decimal):
        return item.is_nan()
    return is_missing_type(type(item)) or (isinstance(item, float) and item != item)


def _of_geometries(items: list[Any]) -> Values | None:
    if not all(_is_gap(x) or hasattr(x, "wkb") for x in items):
        return None
    return Values.of_texts([getattr(x, "wkb", None) for x in items], BINARY)


def _of_sequences(items: list[Any], convert: Convert) -> Values | None:
    missing = np.fromiter(map(_is_gap, items), bool, len(items))
    if missing.all():
        return Values.all_missing(UNTYPED, len(items))
    rows = [x for x, gone in zip(items, missing.tolist(), strict=True) if not gone]
    if not all(map(_is_sequence, rows)):
        return None
    if len(set(map(len, rows))) > 1:
        return None
    if all(type(x) is np.ndarray and x.dtype == rows[0].dtype for x in rows):
        return _vectors(convert(np.concatenate(rows)), missing)
    flat = [x for row in rows for x in (row.tolist() if isinstance(row, np.ndarray) else row)]
    return _vectors(convert(flat), missing)


def _of_arrow_lists(lists: Values, convert: Convert) -> Values | None:
    missing = lists.missing_flags()
    if missing.all():
        return Values.all_missing(UNTYPED, len(lists))
    if lists.data.type.field(0).type.num_fields:  # its items are nested, as a map's are
        return None
    lengths = convert(lists.data.value_lengths()).data[~missing]
    return None if np.ptp(lengths) else _vectors(convert(lists.data.flatten()), missing)


def _vectors(items: Values, missing: Flags) -> Values | None:
    """Deal numbers out equally among the rows that are not missing. Only floats may have gaps."""
    own, data = items.type, items.data
    if own.dtype.kind not in "biuf" or own.length or own.categories is not None or not len(items):
        return None
    if (gaps := items.missing_flags()).any():
        if own.dtype.kind != "f":
            return None
        data = np.where(gaps, np.array(np.nan, own.dtype), data)
    rows = data.reshape(len(missing) - np.count_nonzero(missing), -1)
    own = own._replace(length=rows.shape[1])
    if not missing.any():
        return Values(own, rows)
    every = np.zeros((len(missing), rows.shape[1]), own.dtype)
    every[~missing] = rows
    return Values(own, every, missing)
