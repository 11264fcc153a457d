"""The one kind of column in memory."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.format.column_types import TEXT, ColumnType
from kdstore.format.geometry import Geometry
from kdstore.support.arrays import NO_LIMIT, Array, Flags, Ints, offsets_of
from kdstore.support.forks import late_import

Parts = tuple[Any, Flags | None, Any]  # the data, missing flags and offsets of `Values`

_CACHED_VALUES = 1 << 16


class Values:
    """A column's type, its data and which of its values are missing, in Arrow's shape.

    Numbers and times are an array, and vectors an array of rows. Text, binary and the digits of
    decimals are bytes, with `offsets` between them. Values of any other type stay in the array
    that they came in, which may be Arrow's or pandas's. None of these is ever written to.
    """

    __slots__ = ("data", "missing", "offsets", "type")

    def __init__(
        self, type: ColumnType, data: Any, missing: Flags | None = None, offsets: Any = None
    ) -> None:
        self.type, self.data, self.missing, self.offsets = type, data, missing, offsets

    @classmethod
    def of_array(cls, array: Array, own: ColumnType | None = None) -> "Values":
        """Take native numbers or times, which are missing where they are masked or NaT."""
        values = cls(own or ColumnType.of(array.dtype), np.asarray(array))
        if type(array) is not np.ndarray:
            values = values.without(np.ma.getmaskarray(array))
        return values.without(np.isnat(values.data)) if array.dtype.kind in "mM" else values

    @classmethod
    def of_texts(cls, items: list[Any], own: ColumnType = TEXT) -> "Values":
        """Take strings or bytes. Any other item is missing."""
        return cls(own, *kernels.encode_texts(items, NO_LIMIT))

    @classmethod
    def all_missing(cls, own: ColumnType, count: int) -> "Values":
        missing = np.ones(count, bool) if count else None
        if own.has_bytes:
            return cls(own, np.empty(0, np.uint8), missing, np.zeros(count + 1, np.int64))
        shape = (count, own.length) if own.length else count
        return cls(
            own, np.full(count, None) if own.is_foreign else np.zeros(shape, own.dtype), missing
        )

    def __len__(self) -> int:
        return len(self.data) if self.offsets is None else len(self.offsets) - 1

    def __getitem__(self, rows: slice | Ints) -> "Values":
        """Return consecutive values, which share their data; or those that `taken` gives."""
        if not isinstance(rows, slice):
            return self.taken(rows)
        missing = None if self.missing is None else self.missing[rows]
        if self.offsets is None:
            return Values(self.type, self.data[rows], missing)
        start, stop, _ = rows.indices(len(self))
        return Values(self.type, self.data, missing, self.offsets[start : max(start, stop) + 1])

    def taken(self, places: Ints, workers: int = 1) -> "Values":
        """Return the values at some places, none of which is negative."""
        assert places.dtype.kind in "iu"
        places = np.ascontiguousarray(places, np.int64)
        if self.offsets is None:
            data, offsets = _taken(self.data, places, workers), None
        else:
            data, offsets = kernels.take_texts(self.data, self.offsets, places, workers)
        missing = None if self.missing is None else _taken(self.missing, places, workers)
        return Values(self.type, data, missing, offsets)

    def as_type(self, own: ColumnType) -> "Values":
        """Label the same data with a type that holds it in the same way."""
        return Values(own, self.data, self.missing, self.offsets)

    def without(self, absent: Flags) -> "Values":
        """Make more values missing."""
        if not absent.any():
            return self
        return Values(self.type, self.data, absent | self.missing_flags(), self.offsets)

    def missing_flags(self) -> Flags:
        return np.zeros(len(self), bool) if self.missing is None else self.missing

    def blank_flags(self) -> Flags:
        """Flag what is missing or NaN, which is how pandas leaves a gap in any column."""
        is_float = self.type.dtype.kind == "f" and not self.type.length
        return self.missing_flags() | np.isnan(self.data) if is_float else self.missing_flags()

    @property
    def is_blank(self) -> bool:
        """Whether it has no value but NaN, and so no say in its column's type."""
        return bool(self[:1].blank_flags().all() and self.blank_flags().all())

    @property
    def nbytes(self) -> int:
        """The bytes of its own numbers, or of its own texts and their offsets."""
        if self.offsets is None:
            return int(self.data.nbytes)
        return int(self.offsets[-1] - self.offsets[0]) + 8 * len(self)

    def copy(self) -> "Values":
        data, offsets = (self.data, None) if self.offsets is None else self.own_bytes()
        parts: Any = [x if x is None else x.copy() for x in (data, self.missing, offsets)]
        return Values(self.type, *parts)

    def blanked(self) -> "Values":
        """Return the same values, with no text left under those that are missing."""
        if self.offsets is None or self.missing is None:
            return self
        if not (sizes := np.diff(self.offsets))[self.missing].any():
            return self
        data = self[np.flatnonzero(~self.missing)].data
        return Values(self.type, data, self.missing, offsets_of(sizes * ~self.missing))

    def own_bytes(self) -> tuple[Array, Ints]:
        """Return just its own texts' bytes, and their offsets from 0."""
        first, end = self.offsets[[0, -1]]
        return self.data[first:end], self.offsets - first if first else self.offsets

    def pieces(self, most_bytes: int) -> Iterator["Values"]:
        """Cut it into one piece or more, each of about `most_bytes` at most, or of one value."""
        start, step = 0, max(1, most_bytes // (24 + 8 * (self.type.length or 1)))
        while True:
            piece = self[start : start + step]
            if self.offsets is not None and len(piece):
                end = int(piece.offsets[0]) + most_bytes
                piece = piece[: max(1, piece.offsets.searchsorted(end, "right") - 1)]
            yield piece
            if (start := start + len(piece)) >= len(self):
                return

    def to_list(self) -> list[Any]:
        """Return Python's objects, with None for each that is missing."""
        items: list[Any] = self.to_numpy().tolist()
        if self.missing is None or not self.type.length:
            return items
        return [None if gone else x for x, gone in zip(items, self.missing, strict=True)]

    def to_numpy(self) -> Array:
        """Return what programs get: objects with None, times with NaT, or masked numbers."""
        data, missing, name = self.data, self.missing, self.type.name
        if self.offsets is not None:
            items = kernels.decode_texts(data, missing, self.offsets, name == "binary")
            return items if name != "decimal" else _decimals(items)
        if not isinstance(data, np.ndarray):
            listed = data.to_pylist() if hasattr(data, "to_pylist") else data
            return np.fromiter(listed, object, len(data))
        if missing is None or not missing.any():
            return data
        missing = np.broadcast_to(missing, data.T.shape).T.copy()
        if (kind := data.dtype.kind) in "fmMO":  # NaN is for those who ignore a mask
            data = np.where(missing, np.array(None, data.dtype), data)
        return data if kind in "mMO" else np.ma.MaskedArray(data, missing)


def _taken(array: Any, places: Ints, workers: int) -> Any:
    if not isinstance(array, np.ndarray):
        return array.take(places)
    if not array.flags.c_contiguous:  # its `take` would copy it all first
        return array[places]
    if array.dtype.hasobject or (len(array) if workers == 1 else len(places)) < _CACHED_VALUES:
        return array.take(places, 0)
    out = np.empty((len(places), *array.shape[1:]), array.dtype)
    items, room = (x.reshape(-1).view(np.uint8) for x in (array, out))
    kernels.take_items(items, array.nbytes // len(array), places, room, workers)
    return out


def joined(pieces: Sequence[Values]) -> Values:
    """Join pieces that have one type."""
    if len(pieces) == 1:
        return pieces[0]
    own, missing = pieces[-1].type, None
    if any(x.missing is not None and x.missing.any() for x in pieces):
        missing = np.concatenate([piece.missing_flags() for piece in pieces])
    if not own.has_bytes:
        return Values(own, np.concatenate([piece.data for piece in pieces]), missing)
    texts = [piece.data[piece.offsets[0] : piece.offsets[-1]] for piece in pieces]
    offsets, end = np.zeros(sum(map(len, pieces)) + 1, np.int64), 0
    for piece in pieces:
        start, end = end, end + len(piece)
        np.add(
            piece.offsets[1:], offsets[start] - piece.offsets[0], out=offsets[start + 1 : end + 1]
        )
    return Values(own, np.concatenate(texts), missing, offsets)


class NamedValues:
    """Columns of one length. If some are a tree's coordinates, the geometry's axes name them.

    They are held in parts, as the kernels give and take them, which is quicker for a small table.
    """

    __slots__ = ("_geometry", "_parts", "_types")
    _types: dict[str, ColumnType]
    _parts: dict[str, Parts]
    _geometry: Geometry | None

    def _column(self, name: str) -> Values:
        return Values(self._types[name], *self._parts[name])

    @property
    def _columns(self) -> dict[str, Values]:
        return {name: self._column(name) for name in self._types}


def _decimals(texts: Array) -> Array:
    with late_import:
        from decimal import Decimal

    return np.fromiter((text and Decimal(text) for text in texts), object, len(texts))
