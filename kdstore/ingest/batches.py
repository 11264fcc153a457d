"""Whatever the caller gives as data, as batches of rows in one geometry. This is the one way in."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kdstore.arguments.labels import parts_of, require_same_labels
from kdstore.arguments.numbers import as_array, as_floats
from kdstore.format.geometry import Geometry
from kdstore.ingest.adapters import frame_of, named_columns
from kdstore.ingest.arrays import ArraySource, query_rows
from kdstore.ingest.options import Target
from kdstore.ingest.resolve import resolve
from kdstore.ingest.source import Batch, Plan, TableSource, TableStream
from kdstore.support.arrays import Array


class Batches:
    """Reads one table, an iterator of them or files, as one batch or more.

    While a batch is in use, `source` is its table and `plan` how that is read.
    """

    source: TableSource
    plan: Plan

    def __init__(self, data: Any, target: Target, first_row: int = 0) -> None:
        if isinstance(data, str | bytes | os.PathLike):
            kind = ValueError if target.use == "build" else TypeError
            raise kind(
                f"{os.fsdecode(data)!r:.80} is a name, not points: kdstore.read gives "
                "those of a file, and kdstore.open opens an index"
            )
        self.is_stream = isinstance(data, TableStream) or _is_stream(data)
        self._data, self._target, self._rows = data, target, first_row

    def __iter__(self) -> Iterator[Batch]:
        is_empty = True
        for source, paired in self._sources():
            is_empty, self.source = False, source
            self._check_shape(source)
            target = self._target if paired is None else self._target._replace(supplied=paired)
            self.plan = resolve(source, target)
            self._target = self._target._replace(geometry=self.plan.geometry)
            for batch in source.batches(self.plan, self._rows):
                self._check_width(batch.points.shape[1])
                self._rows += batch.points.shape[0]
                yield batch._replace(columns=batch.columns | paired) if paired else batch
        if is_empty:
            yield self._no_rows()

    def _sources(self) -> Iterator[tuple[TableSource, dict[str, Any] | None]]:
        data = self._data
        if isinstance(data, TableStream):
            yield from ((source, None) for source in data.sources(lambda: self._target))
            return
        for values, paired in map(_unpaired, data) if self.is_stream else [(data, None)]:
            is_nothing = isinstance(values, list | tuple) and not values
            if is_nothing and self._target.geometry:
                continue
            source = _source_of(values, self._target)
            if source.width or self._target.use != "append" or source.names is None:
                yield source, None if paired is None else named_columns(paired)

    def _no_rows(self) -> Batch:
        if (geometry := self._target.geometry) is None:
            raise ValueError("data gave no chunks; for an empty index, give one of shape (0, m)")
        points = np.empty((0, geometry.m))
        self.source = ArraySource(points, self._target)
        self.plan = Plan(self._target, geometry, (), {})
        return Batch(points, {})

    def _check_shape(self, source: TableSource) -> None:
        """Refuse to store anything but a run of rows, or one appended point that has names."""
        if not self._target.is_storing or source.shape is None or len(source.shape) == 1:
            return
        if source.shape or self._target.use != "append" or not source.names:
            shape = (*source.shape, source.width)
            what = "each chunk of data" if self.is_stream else "data"
            advice = "; pass a list of chunks as iter(chunks)" if len(shape) == 3 else ""
            raise ValueError(f"{what} must have shape (n, m), not {shape}{advice}")

    def _check_width(self, m: int) -> None:
        if m == (wanted := self.plan.geometry.m):
            return
        if self._target.use == "append":
            raise ValueError(
                f"the appended points have {m} coordinates, but the index has {wanted}"
            )
        raise ValueError(
            f"the chunk at row {self._rows} has {m} coordinates, but the first had {wanted}"
        )


def _source_of(values: Any, target: Target) -> TableSource:
    """Return one table in memory, or a tree, as a source."""
    is_tree = hasattr(type(values), "_as_source")
    source: TableSource | None = values._as_source() if is_tree else frame_of(values)
    if source is None:
        return ArraySource(values, target)
    source.label, source.options = target.label, target.options
    return source


def as_queries(x: Any, geometry: Geometry, what: str = "x") -> tuple[Array, tuple[int, ...]]:
    """Return points as rows, perhaps not yet floats, and the shape that they came in."""
    if (frame := frame_of(x)) is None:
        return query_rows(x, geometry, what)
    target = Target("query", geometry, label=what)
    frame.label, frame.options = what, target.options
    (batch,) = frame.batches(resolve(frame, target), 0)
    return batch.points[:], frame.shape


def with_periods(geometry: Geometry, boxsize: Any) -> Geometry:
    """Check a geometry, and give it the periods of a `boxsize`, which may have names and units."""
    if boxsize is not None:
        if frame_of(boxsize) is not None:
            boxsize = as_queries(boxsize, geometry, "boxsize")[0].reshape(-1)
        array = as_array(boxsize, "boxsize", geometry.coordinate_unit)
        if array.dtype.kind == "b":
            raise TypeError(
                "boxsize takes the periods' lengths, with 0 for an open axis; not flags"
            )
        boxsize = as_floats(array, "boxsize", may_round=True)
    return geometry.checked(boxsize)


def _unpaired(chunk: Any) -> tuple[Any, Any]:
    """Return a chunk's points, and its columns or None."""
    if type(chunk) is tuple and len(chunk) == 2:
        table = hasattr(chunk[1], "keys") or hasattr(type(chunk[1]), "columns")
        if chunk[1] is None or table or getattr(getattr(chunk[1], "dtype", None), "names", None):
            require_same_labels([*parts_of(chunk[0], "its chunk"), *parts_of(chunk[1], "columns")])
            return chunk[0], chunk[1]
    return chunk, None


def _is_stream(data: Any) -> bool:
    if isinstance(data, Iterator):
        return True
    is_array = hasattr(data, "__array__") or hasattr(data, "shape")
    return not is_array and isinstance(data, Iterable) and not isinstance(data, Sequence | Mapping)
