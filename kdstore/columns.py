"""Reading the per-row values stored in an index."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from kdstore.arrays import Array, DType, Flags, Ints
from kdstore.index import STEP_VALUES, Index
from kdstore.schema import column_section

# Gives the values of valid row numbers, and flags for those that are missing.
Fetch = Callable[[Ints], tuple[Array, Flags]]


class Column:
    """`column[rows]` reads just those rows.

    Text comes as an object array, with None where missing. Numbers and booleans come as a plain
    array, or a masked one if any is missing. Row `n`, the missing neighbour, is always missing.
    """

    def __init__(self, name: str, type_name: str, n: int, fetch: Fetch) -> None:
        self.name = name
        self.dtype: DType = np.dtype(object if type_name == "text" else type_name)
        self._n = n
        self._fetch = fetch

    def __len__(self) -> int:
        return self._n

    def __getitem__(self, key: Any) -> Any:
        rows = self._row_numbers(key)
        flat = rows.reshape(-1)
        values, missing = np.zeros(len(flat), self.dtype), flat == self._n
        for start in range(0, len(flat), STEP_VALUES // 8):
            places = start + np.flatnonzero(~missing[start : start + STEP_VALUES // 8])
            values[places], missing[places] = self._fetch(flat[places])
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
        rows = np.asarray(key)
        if rows.dtype.kind == "b" and rows.shape == (self._n,):
            return np.flatnonzero(rows)
        if rows.size and rows.dtype.kind not in "iu":
            raise TypeError(f"rows must be integers, a slice or one flag a row; not {rows.dtype}")
        for row in (int(rows.min()), int(rows.max())) if rows.size else ():
            if not -self._n <= row <= self._n:
                raise IndexError(f"row {row} is outside an index of {self._n} rows")
        rows = rows.astype(np.int64)
        return np.where(rows < 0, rows + self._n, rows)


def stored_columns(source: Callable[[], Index]) -> Mapping[str, Column]:
    def fetcher(number: int) -> Fetch:
        return lambda rows: read_rows(source(), number, rows)

    schema = source().schema
    return {
        spec.name: Column(spec.name, spec.type, schema.n, fetcher(number))
        for number, spec in enumerate(schema.columns)
    }


def read_rows(index: Index, number: int, rows: Ints) -> tuple[Array, Flags]:
    container, spec = index.container, index.schema.columns[number]
    missing = np.zeros(len(rows), bool)
    if spec.has_missing:
        missing = container.gather(column_section(number, "missing"), "u1", rows) != 0
    if spec.type != "text":
        stored = "u1" if spec.type == "bool" else spec.type
        values = container.gather(column_section(number, "values"), stored, rows)
        return values.astype(spec.type, copy=False), missing
    starts, stops = (
        container.gather(column_section(number, "offsets"), "<i8", rows + step) for step in (0, 1)
    )
    if ((starts < 0) | (starts > stops) | (stops > spec.text_bytes)).any():
        raise container.damaged(f"column {spec.name!r} has offsets outside its text")
    container.check(column_section(number, "text"), starts, stops)
    text = container.unchecked(column_section(number, "text")).data
    values = np.empty(len(rows), object)
    try:
        values[:] = [
            str(text[a:b], "utf-8") for a, b in zip(starts.tolist(), stops.tolist(), strict=True)
        ]
    except UnicodeDecodeError as error:
        raise container.damaged(f"column {spec.name!r} holds text that is not UTF-8") from error
    return values, missing


def verify_columns(index: Index) -> None:
    n, step = index.schema.n, STEP_VALUES // 8
    for number, spec in enumerate(index.schema.columns):
        for start in range(0, n if spec.type == "text" else 0, step):
            read_rows(index, number, np.arange(start, min(n, start + step)))
