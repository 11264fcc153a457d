"""Reads blocks of a table and deals their rows to cells of space, for a build in many processes."""

import math
import pickle
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from kdstore.arguments.columns import values_of, without_structs
from kdstore.arguments.coordinates import as_float32, checked_rows
from kdstore.arguments.numbers import FLOAT32, FLOAT64, as_floats, natural_dtype
from kdstore.building.column_agreement import PieceTypes, agreed_types
from kdstore.building.column_spool import storable
from kdstore.building.keys import require_present
from kdstore.building.medians import plan_brackets, route
from kdstore.building.options import Options
from kdstore.columns.cast import cast, coded, with_categories
from kdstore.columns.values import Values, joined
from kdstore.format.column_types import ColumnType, within_header
from kdstore.ingest.adapters import as_table
from kdstore.ingest.batches import Batches
from kdstore.support.arrays import Array, Ints

# A shard's values may take this much for each point that it was to have, or for a million.
_VALUE_BYTES_A_POINT, _LEAST_POINTS = 128, 1_000_000

# A shuffle holds several copies of each piece, outside what can be spilled.
_PIECE_ROWS, _PIECE_VALUE_BYTES = 250_000, 16 << 20


class Survey(NamedTuple):
    """What must be known of every block before any is dealt."""

    rows: range
    indexed: int
    sample: tuple[Array, Ints]  # points, and their rows
    types: PieceTypes
    value_bytes: int
    checksum: int

    def pieces(self) -> list[range]:
        """Cut the rows into runs that are small enough to deal at once."""
        rows = self.rows
        fitting = _PIECE_VALUE_BYTES * len(rows) // max(1, self.value_bytes)
        step = max(1, min(_PIECE_ROWS, fitting))
        return [rows[start : start + step] for start in range(0, len(rows), step)]


class CheckedBlock(NamedTuple):
    """Consecutive rows of a table: the points of those that have one, and the values of all."""

    rows: range
    points: Array
    point_rows: Ints
    columns: dict[str, Values]

    def survey(self, sampling_rate: float) -> Survey:
        random, count = np.random.default_rng(self.point_rows[:1]), len(self.points)
        chosen = random.choice(count, int(count * sampling_rate + random.random()), replace=False)
        types = PieceTypes(
            f"the partition at row {self.rows.start}",
            {name: _listed_type(name, values) for name, values in self.columns.items()},
            {name for name, values in self.columns.items() if values.is_blank},
        )
        sample = self.points[chosen], self.point_rows[chosen]
        size = sum(values.nbytes for values in self.columns.values())
        return Survey(self.rows, count, sample, types, size, self.checksum())

    def checksum(self) -> int:
        checksum = 0
        for arrays in [(self.points, self.point_rows), *map(_content, self.columns.values())]:
            for array in map(np.ascontiguousarray, arrays):
                checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
        return checksum


class BlockReader:
    """Reads each block of a table as any other data is read. It can be sent to other processes."""

    def __init__(self, empty: Any, **options: Any) -> None:
        """Settle the geometry and the columns from a block with no rows, and a build's options."""
        checked = Options.checked(**options)
        (_,) = batches = Batches(empty, checked.target())
        target, self._geometry, axes, kept = batches.plan
        self.axis_places = [axis.column for axis in axes]
        self.kept_places = {name: own.column for name, own in kept.items()}
        reading = target.options._replace(keep=tuple(kept))
        self._target = target._replace(geometry=self._geometry, options=reading)
        self._is_narrowed = checked.dtype is not None and checked.dtype == FLOAT32

    def read(self, block: Any, columns: Mapping[str, Any], first: int) -> CheckedBlock:
        """Check a block and any columns apart from it now, as a shuffle would obscure a bad row."""
        target, geometry = self._target, self._geometry
        (batch,) = Batches(block, target, first)
        array = batch.points[:]
        dtype = FLOAT64 if geometry.spherical else natural_dtype(array)
        floats = as_floats(array, "data", dtype, may_round=target.may_round, first_row=first)
        points, usable = checked_rows(
            floats, geometry, "data", first, skip=target.options.skip_invalid
        )
        rows = first + (np.arange(len(points)) if usable is None else np.flatnonzero(usable))
        if self._is_narrowed:
            as_float32(points, rows)
        values = {
            name: storable(name, values_of(name, given, len(array), to_store=True))
            for name, given in without_structs({**batch.columns, **columns}).items()
        }
        span = range(first, first + len(array))
        if target.key is not None and target.key in values:
            require_present(values[target.key], target.key, span.__getitem__)
        return CheckedBlock(span, points, rows, values)

    def labelled(self, points: Array) -> Any:
        """Give checked coordinates the names, unit and system that they came with."""
        return as_table(list(points.T), self._geometry)


class Cells:
    """Cuts space into cells of about equal population, as a build does from its sample.

    Rows that have values but no point go to further cells, in their order. What a piece of a block
    has for a cell travels as one parcel of bytes, so that no shuffle can change a column's type.
    """

    def __init__(self, surveys: Sequence[Survey], shard_points: float) -> None:
        self._types = agreed_types([x.types for x in surveys], may_cast=True)
        # Joined, the samples have the widest type of any block.
        points, rows = map(np.concatenate, zip(*(x.sample for x in surveys), strict=True))
        self._dtype, cell_rows = points.dtype, _rows_of_a_cell(surveys, shard_points)
        count = max(1, math.ceil(sum(x.indexed for x in surveys) / cell_rows))
        sample, levels = _records(points, rows, points.dtype), max(1, (count - 1).bit_length())
        self._brackets = plan_brackets(sample, 0, levels, False, cells=count)
        # A bucket that no sampled point reaches joins the cell before it.
        is_reached = route(sample, self._brackets, 0, 1)[1] > 0
        self._numbers = np.cumsum(is_reached, dtype=np.int32).clip(1) - 1
        self._cell_rows, self._spatial = cell_rows, int(self._numbers[-1]) + 1
        self._skipped_before, skipped = {}, 0
        for survey in surveys if self._types else ():
            self._skipped_before[survey.rows.start] = skipped
            skipped += len(survey.rows) - survey.indexed
        self.count = self._spatial + math.ceil(skipped / cell_rows)

    def deal(self, block: CheckedBlock, piece: range) -> dict[int, bytes]:
        """Return a parcel for each cell that has some of these rows of the block."""
        start, stop = block.point_rows.searchsorted([piece.start, piece.stop])
        records = _records(block.points[start:stop], block.point_rows[start:stop], self._dtype)
        records, sizes = route(records, self._brackets, 0, 1)
        cells = self._numbers.repeat(sizes)
        if self._types and len(records) < len(piece):
            rows = np.setdiff1d(np.arange(piece.start, piece.stop), records["row"], True)
            nowhere = np.full((len(rows), block.points.shape[1]), np.nan)
            records = np.append(records, _records(nowhere, rows, self._dtype))
            first = self._skipped_before[block.rows.start] + piece.start - block.rows.start - start
            cells = np.append(
                cells, self._spatial + (first + np.arange(len(rows))) // self._cell_rows
            )
        places = records["row"] - block.rows.start
        columns = [cast(block.columns[x][places], own) for x, own in self._types.items()]
        bounds = np.flatnonzero(np.diff(cells, prepend=-1, append=-1)).tolist()
        return {
            int(cells[a]): _parcel(records[a:b], (values[a:b] for values in columns))
            for a, b in pairwise(bounds)
        }

    def gather(self, parcels: Iterable[bytes]) -> tuple[Array, Ints, dict[str, Values]]:
        """Return the points, rows and columns of one cell, in row order. A skipped point is NaN."""
        runs, *columns = zip(*map(pickle.loads, parcels), strict=True)
        records = np.concatenate(runs)
        order, ordered = np.argsort(records["row"], kind="stable"), {}
        for name, own in self._types.items():  # each column's pieces are let go once it is joined
            ordered[name] = joined([Values(own, *parts) for parts in columns.pop(0)])[order]
        return records["point"][order], records["row"][order], ordered


def _rows_of_a_cell(surveys: Sequence[Survey], shard_points: float) -> int:
    """Return `shard_points`, or fewer if their values would be too much for a worker."""
    n, size = surveys[-1].rows.stop, sum(x.value_bytes for x in surveys)
    fitting = _VALUE_BYTES_A_POINT * max(shard_points, _LEAST_POINTS) * n / size if size else n
    return max(1, int(min(shard_points, fitting)))


def _listed_type(name: str, values: Values) -> ColumnType:
    """Return their type, with the categories that a header would list for them."""
    own = values.type
    if own.categories == ():
        own = with_categories(own, coded(values)[1])
    return within_header({name: own})[name]


def _content(values: Values) -> Iterator[Array]:
    """Yield arrays that tell the values, without what happens to lie under the missing ones."""
    missing = values.missing_flags()
    present = values[np.flatnonzero(~missing)] if missing.any() else values
    yield np.frombuffer(repr(values.type.stored_as).encode(), np.uint8)
    yield missing
    yield from [present.data] if present.offsets is None else present.own_bytes()


def _parcel(records: Array, columns: Iterable[Values]) -> bytes:
    """Pickle them without their types, whose lists of categories may outweigh them."""
    copies = (values.copy() for values in columns)  # a slice of text refers to all of it
    return pickle.dumps([records, *((x.data, x.missing, x.offsets) for x in copies)], 5)


def _records(points: Array, rows: Ints, dtype: Any) -> Array:
    records = np.empty(len(rows), [("point", dtype, points.shape[1:]), ("row", "<i8")])
    records["point"], records["row"] = points, rows
    return records
