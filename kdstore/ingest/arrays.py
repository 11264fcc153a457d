"""Plain arrays, and whatever else has numbers but no names."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kdstore.arguments.numbers import as_array
from kdstore.arguments.units import unit_name, unit_of
from kdstore.format.geometry import Geometry
from kdstore.ingest.names import SPHERE_AXES
from kdstore.ingest.options import Target
from kdstore.ingest.source import Batch, Plan, TableSource, TableStream, Unread
from kdstore.support.arrays import Array


class ArraySource(TableSource):
    """An (n, m) array. One that can be sliced, as h5py's can, stays unread until it is."""

    shape: tuple[int, ...]

    def __init__(self, values: Any, target: Target) -> None:
        super().__init__()
        self.label, self.options, geometry = target.label, target.options, target.geometry
        unit = geometry.coordinate_unit if geometry else None
        unit = "deg" if self.options.coords in SPHERE_AXES else unit
        if geometry and not target.is_storing:
            values = query_rows(values, geometry, self.label)[0]
        elif geometry and target.use == "append" and _is_one_point(values, geometry.m):
            values = [values]
        own = unit_name(unit_of(values[:1] if isinstance(values, list | tuple) else values))
        can_be_sliced = hasattr(values, "shape") and hasattr(values, "__getitem__")
        if not (can_be_sliced and isinstance(getattr(values, "dtype", None), np.dtype)):
            own = own and (unit or own)  # a list's items are brought to the unit of the first
            values = as_array(values, self.label, unit or own)
        _require_real(values, self.label)
        self._values, self._unit = values, own
        self.shape, self.width = tuple(values.shape[:-1]), (values.shape or [0])[-1]

    def unit(self, column: int) -> str | None:
        return self._unit

    def batches(self, plan: Plan, first_row: int) -> Iterator[Batch]:
        values, unit = self._values, plan.geometry.coordinate_unit
        if type(values) not in (np.ndarray, np.memmap):
            values = Unread(
                lambda rows: as_array(self._values[rows], self.label, unit),
                values.shape,
                values.dtype,
            )
        yield Batch(values, {})


def query_rows(x: Any, geometry: Geometry, what: str) -> tuple[Array, tuple[int, ...]]:
    """Return an array's points as rows, perhaps not yet floats, and the shape that they came in."""
    m, array = geometry.m, as_array(x, what, geometry.coordinate_unit)
    _require_real(array, what)
    if array.ndim == 0 and m == 1:
        array = array.reshape(1)
    if array.ndim == 0 or array.shape[-1] != m:
        found = f"has shape {array.shape}" if array.ndim else f"is of type {type(x).__name__}"
        advice = "; match takes files" * isinstance(x, TableStream)
        advice += "; match takes a tree" * hasattr(type(x), "_as_source")
        raise ValueError(f"{what} must consist of vectors of length {m} but {found}{advice}")
    return array.reshape(-1, m), array.shape[:-1]


def _is_one_point(values: Any, m: int) -> bool:
    if isinstance(values, list | tuple):
        return len(values) == m > 1 and not np.ndim(values[0])
    return m > 1 and getattr(values, "shape", None) == (m,)


def _require_real(array: Any, what: str) -> None:
    if array.dtype.kind == "c":
        raise TypeError(f"{what} must be real numbers, not complex data")
