"""The per-row values stored in an index, as programs see them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kdstore.index.snapshot import Snapshot
from kdstore.inputs.numbers import bare
from kdstore.support.arrays import STEP_VALUES, Array, DType, Ints


class Column:
    """`column[rows]` reads just those rows.

    Text comes as an object array, with None where missing. Numbers and booleans come as a plain
    array, or a masked one if any is missing. Row `n`, the missing neighbour, is always missing.
    """

    def __init__(self, source: Callable[[], Snapshot], name: str) -> None:
        snapshot = source()
        stored = snapshot.contents.summary.column_types[name]
        self.name = name
        self.dtype: DType = np.dtype(object if stored == "text" else stored)
        self.unit = snapshot.contents.summary.column_units.get(name)
        self._n = snapshot.n
        self._source = source

    def __len__(self) -> int:
        return self._n

    def __getitem__(self, key: Any) -> Any:
        rows = self._row_numbers(key)
        flat = rows.reshape(-1)
        values, missing = np.zeros(len(flat), self.dtype), flat == self._n
        for start in range(0, len(flat), STEP_VALUES // 8):
            places = start + np.flatnonzero(~missing[start : start + STEP_VALUES // 8])
            values[places], missing[places] = self._source().read_column(self.name, flat[places])
        if not rows.ndim:
            return None if missing[0] else values[0]
        values, missing = values.reshape(rows.shape), missing.reshape(rows.shape)
        if self.dtype.kind in "Of":
            values[missing] = None  # NaN among floats, for those who ignore the mask
        if self.dtype.kind == "O" or not missing.any():
            return values
        return np.ma.MaskedArray(values, missing)

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, self._n, 1 << 16):
            yield from self[start : start + (1 << 16)].tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        values = self[:]
        if isinstance(values, np.ma.MaskedArray) and self.dtype.kind != "f":
            values = np.array(values.tolist(), object)
        return np.asarray(values, dtype)

    def __repr__(self) -> str:
        kind = "text" if self.dtype.kind == "O" else self.dtype
        return f"<Column {self.name!r} of {self._n:,} {kind} values>"

    def _row_numbers(self, key: Any) -> Ints:
        if isinstance(key, slice):
            return np.arange(*key.indices(self._n))
        rows = bare(key)[0]
        if type(rows) is not np.ndarray:  # a masked row has no value, and a masked flag is not set
            rows = np.ma.filled(rows, False if rows.dtype.kind == "b" else self._n)
        if rows.dtype.kind == "b" and rows.shape == (self._n,):
            return np.flatnonzero(rows)
        if rows.size and rows.dtype.kind not in "iu":
            raise TypeError(f"rows must be integers, a slice or one flag a row; not {rows.dtype}")
        for row in (int(rows.min()), int(rows.max())) if rows.size else ():
            if not -self._n <= row <= self._n:
                raise IndexError(f"row {row} is outside an index of {self._n} rows")
        rows = rows.astype(np.int64)
        return np.where(rows < 0, rows + self._n, rows)
