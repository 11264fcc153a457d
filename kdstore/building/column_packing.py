"""Turns one segment's values of a column into a section, in the smallest form that suits them."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from kdstore._native import kernels
from kdstore.building.keys import key_table
from kdstore.building.sections import Chunks, Collector
from kdstore.columns.packers import bytes_of, give, new_packer
from kdstore.columns.stash import Room, Stash
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.format.columns import MAX_LABELS, ColumnSpec, code_bytes
from kdstore.format.schema import Schema

# Not a share of the budget, which must not change a file's bytes.
_MOST_LABEL_BYTES = 2 << 20

_CODE = ColumnType("uint16")
_CODING_BYTES = 1 << 19  # of text at a time, so that too many labels are soon noticed


def packed_column(
    name: str, own: ColumnType, read: Callable[[], Iterable[Values]], schema: Schema, room: Room
) -> tuple[ColumnSpec, Chunks]:
    """Pack the values that each call of `read` gives, which are in the order of the slots."""
    compress, labels, plain_bytes, pieces = schema.style.compress, None, 0, read()
    if own.has_bytes and (coded := _coded(read(), compress, room)):
        labels, pieces, plain_bytes = coded
    packer = new_packer(own, labels, schema.slots, schema.shape, compress=compress)
    for values in read() if compress and not own.has_bytes else ():
        packer.sample(bytes_of(values), values.missing)
    collector = Collector(packer, room)
    for values in _in_steps(pieces, room.piece_bytes):
        give(packer, values)
        collector.collect()
        plain_bytes += values.nbytes if labels is None else 0
    packed, count = collector.as_one_section(), None if labels is None else len(labels)
    if name == schema.style.key:
        packed = key_table(read(), schema.slots, room).as_one_section(packed)
    return ColumnSpec(name, own, count, packer.grid(), packed.arrays, plain_bytes), packed.chunks


def _in_steps(pieces: Iterable[Values], most_bytes: int) -> Iterator[Values]:
    """Cut the pieces small, and leave no text under a gap, where even its length would tell."""
    for values in pieces:
        steps = [values] if values.nbytes <= most_bytes else values.pieces(most_bytes)
        yield from map(Values.blanked, steps)


def _coded(
    pieces: Iterable[Values], compress: bool, room: Room
) -> tuple[kernels.TextCodes, Iterator[Values], int] | None:
    """Number the distinct texts, if that is smaller. Return them, the codes and the texts' size."""
    labels, codes, size = kernels.TextCodes(), Stash.apart(_CODE, room), 0
    for values in _in_steps(pieces, min(_CODING_BYTES, room.piece_bytes)):
        own = labels.add(values.data, values.offsets)
        if len(labels) > MAX_LABELS or labels.nbytes > _MOST_LABEL_BYTES:
            codes.discard()
            return None
        codes.append(Values(_CODE, own.astype(np.uint16), values.missing))
        size += values.nbytes
    count, offset_bytes = len(codes), 1 if compress else 8
    each = math.log2(max(1, len(labels))) / 8 if compress else code_bytes(len(labels))
    as_codes = each * count + offset_bytes * len(labels) + labels.nbytes
    if as_codes < size - (8 - offset_bytes) * count:
        return labels, _drained(codes, f"u{code_bytes(len(labels))}"), size
    codes.discard()
    return None


def _drained(codes: Stash, dtype: str) -> Iterator[Values]:
    for values in codes:
        yield Values(_CODE, values.data.astype(dtype), values.missing)
    codes.discard()
