"""The options of a build, checked before any data is read."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from kdstore.arguments.columns import named_columns
from kdstore.arguments.scalars import (
    INVALID_RULES,
    choice,
    column_names,
    plain_metadata,
    real_number,
    worker_count,
)
from kdstore.format.geometry import COORDS
from kdstore.format.schema import SPLIT_RULES
from kdstore.format.shape import MAX_ROWS
from kdstore.support.arrays import DType, Ints


class Options(NamedTuple):
    leafsize: int | None
    split: str
    dtype: DType | None
    axes: tuple[str, ...] | None
    coords: str | None
    boxsize: Any
    skip_invalid: bool
    columns: dict[Any, Any] | None
    kept: tuple[str, ...]  # names of the data's own columns
    metadata: dict[str, Any]
    workers: int
    row_numbers: Ints | None = None  # rising; for a shard, its rows' numbers in the whole

    @property
    def takes_points_as_they_are(self) -> bool:
        unset = self.dtype is None and self.columns is None
        is_flat = self.coords in (None, "cartesian")
        return unset and is_flat and not (self.axes or self.kept)

    @classmethod
    def checked(
        cls,
        leafsize: Any,
        split: Any,
        dtype: Any,
        axes: Any,
        coords: Any,
        boxsize: Any,
        invalid: Any,
        columns: Any,
        metadata: Any,
        workers: Any,
    ) -> "Options":
        if leafsize is not None:
            # scipy rounds a fraction down, as from a square root.
            leafsize = int(min(real_number(leafsize, "leafsize", least=1), MAX_ROWS))
        coords = None if coords is None else choice(coords, "coords", COORDS)
        by_name = isinstance(columns, str) or (
            isinstance(columns, Collection) and not hasattr(columns, "keys") and _all_text(columns)
        )
        if dtype is not None:
            dtype = np.dtype(choice(np.dtype(dtype).name, "dtype", ("float32", "float64")))
            check_storage(dtype, coords)
        return cls(
            leafsize,
            choice(split, "split", SPLIT_RULES),
            dtype,
            None if axes is None else _axes(axes),
            coords,
            boxsize,
            choice(invalid, "invalid", INVALID_RULES) == "skip",
            None if columns is None or by_name else named_columns(columns),
            tuple(dict.fromkeys(column_names(columns, "columns"))) if by_name else (),
            plain_metadata(metadata),
            worker_count(workers),
        )


def check_storage(dtype: DType | None, coords: str | None) -> None:
    if coords not in (None, "cartesian") and dtype == np.float32:
        raise ValueError(f"coords={coords!r} is always stored as float64")


def _all_text(values: Any) -> bool:
    return len(getattr(values, "shape", [0])) == 1 and all(isinstance(x, str) for x in values)


def _axes(axes: Any) -> tuple[str, ...]:
    names = column_names(axes, "axes")
    if not names or len(set(names)) < len(names):
        raise ValueError(f"axes must name each coordinate once, not {axes!r:.80}")
    return names
