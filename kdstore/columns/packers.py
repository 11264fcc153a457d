"""Hands columns to the kernels that pack them."""

import numpy as np

from kdstore._native import kernels
from kdstore.columns.stash import INT64
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.format.columns import code_bytes
from kdstore.format.shape import Shape
from kdstore.support.arrays import Bytes

_KINDS = {"b": "u", "u": "u", "f": "f", "i": "i", "m": "i", "M": "i"}


def new_packer(
    own: ColumnType, labels: kernels.TextCodes | None, slots: int, shape: Shape, *, compress: bool
) -> kernels.ColumnPacker:
    """Make a packer for a column. One that has `labels` is to be given their codes."""
    if own.has_bytes:
        width = 0 if labels is None else code_bytes(len(labels))
    else:
        width = own.dtype.itemsize
    return kernels.ColumnPacker(
        kind_of(own), width, own.length or 0, slots, *shape, compress, labels
    )


def kind_of(own: ColumnType) -> str:
    """Return the letter by which the kernels know how a type's values are ordered."""
    return "d" if own.digits else "t" if own.has_bytes else _KINDS[own.dtype.kind]


def as_sort_keys(values: Values) -> Values:
    """Turn numbers or times into their sort keys. Bytes stay as they are."""
    if (own := values.type).has_bytes:
        return values
    keys = kernels.sort_keys(bytes_of(values), kind_of(own), own.dtype.itemsize)
    return Values(INT64, keys, values.missing)


def give(packer: kernels.ColumnPacker, values: Values) -> None:
    if values.offsets is None:
        packer.add_numbers(bytes_of(values), values.missing)
    else:
        packer.add_texts(values.data, values.missing, values.offsets)


def bytes_of(numbers: Values) -> Bytes:
    return np.ascontiguousarray(numbers.data).reshape(-1).view(np.uint8)
