"""The options of a build, checked before any data is read."""

from collections.abc import Collection
from typing import Any, Literal, NamedTuple

import numpy as np

from kdstore.arguments.columns import without_structs
from kdstore.arguments.scalars import (
    INVALID_RULES,
    choice,
    column_names,
    flag,
    plain_metadata,
    real_number,
    worker_count,
)
from kdstore.format.geometry import COORDS, Geometry
from kdstore.format.schema import SPLIT_RULES, Style, default_leafsize
from kdstore.format.shape import MAX_ROWS
from kdstore.ingest.adapters import named_columns
from kdstore.ingest.crs import as_wkt
from kdstore.ingest.options import ReadOptions, Target
from kdstore.support.arrays import DType, Ints


class Options(NamedTuple):
    leafsize: int | None
    split: str
    dtype: DType | None
    reading: ReadOptions  # the axes, the coords, which of the data's columns to keep, and skipping
    crs: str | None
    boxsize: Any
    columns: dict[Any, Any] | None  # that come apart from the data
    metadata: dict[str, Any]
    workers: int
    compress: bool = False
    key: str | None = None
    row_numbers: Ints | None = None  # rising; for a shard, its rows' numbers in the whole
    geometry: Geometry | None = None  # if it is settled already

    @classmethod
    def checked(
        cls,
        *,
        leafsize: Any = None,
        split: Any = "variance",
        dtype: Any = None,
        axes: Any = None,
        coords: Any = None,
        crs: Any = None,
        boxsize: Any = None,
        invalid: Any = "raise",
        columns: Any = None,
        metadata: Any = None,
        workers: Any = 1,
        compress: Any = False,
        key: Any = None,
    ) -> "Options":
        if not (key is None or isinstance(key, str)):
            raise TypeError(f"key is the name of one column, not {key!r:.80}")
        if leafsize is not None:
            # scipy rounds a fraction down, as from a square root.
            leafsize = int(min(real_number(leafsize, "leafsize", least=1), MAX_ROWS))
        coords = None if coords is None else choice(coords, "coords", COORDS)
        keep: tuple[str, ...] = ()
        if columns is not None and _are_names(columns):
            keep = tuple(dict.fromkeys(column_names(columns, "columns")))
            columns = None if keep else {}
        if dtype is not None:
            dtype = np.dtype(choice(np.dtype(dtype).name, "dtype", ("float32", "float64")))
            check_storage(dtype, coords)
        reading = ReadOptions(
            None if axes is None else _axes(axes),
            coords,
            keep,
            choice(invalid, "invalid", INVALID_RULES) == "skip",
        )
        return cls(
            leafsize,
            choice(split, "split", SPLIT_RULES),
            dtype,
            reading,
            None if crs is None else as_wkt(crs),
            boxsize,
            None if columns is None else without_structs(named_columns(columns)),
            plain_metadata(metadata),
            worker_count(workers),
            flag(compress, "compress"),
            key,
        )

    def style(self, dtype: DType, dims: int) -> Style:
        name = dtype.type.__name__  # dtype.name is slow enough to show in small builds
        return Style(
            name, self.leafsize or default_leafsize(dims), self.split, self.compress, self.key
        )

    def target(self, use: Literal["build", "append"] = "build") -> Target:
        may_round = self.dtype is not None
        return Target(
            use,
            self.geometry,
            self.reading,
            crs=self.crs,
            supplied=self.columns,
            may_round=may_round,
            key=self.key,
        )


def check_storage(dtype: DType | None, coords: str | None) -> None:
    if coords not in (None, "cartesian") and dtype == np.float32:
        raise ValueError(f"coords={coords!r} is always stored as float64")


def _are_names(values: Any) -> bool:
    if hasattr(values, "keys") or not isinstance(values, Collection):
        return False
    return len(getattr(values, "shape", [0])) == 1 and all(isinstance(x, str) for x in values)


def _axes(axes: Any) -> tuple[str, ...]:
    names = column_names(axes, "axes")
    if not names or len(set(names)) < len(names):
        raise ValueError(f"axes must name each coordinate once, not {axes!r:.80}")
    return names
