"""Rows of an index as tables, with all that is stored for them."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.row_numbers import rows_to_read
from kdstore.arguments.scalars import worker_count
from kdstore.columns.values import Parts, Values
from kdstore.index.snapshot import Snapshot
from kdstore.results.headings import MATCH_NAMES, Headings, free_names
from kdstore.results.hits import Hits
from kdstore.results.table import Table
from kdstore.support.arrays import Array, Flags, Floats, Ints
from kdstore.support.resources import require_memory
from kdstore.support.threads import run_on_threads

# What a value takes while it is read, if it is a short text.
_VALUE_BYTES = 32

_MANY_LINES = 1 << 15


def take(snapshot: Snapshot, key: Any) -> Table:
    by_row, (types, geometry) = snapshot.by_row(), _headings(snapshot, False, True)
    rows = key
    if not (type(key) is np.ndarray and key.ndim == 1 and key.dtype.kind == "i"):
        rows = rows_to_read(key, snapshot.n).reshape(-1)
    _require_room(len(rows), len(types), "take fewer rows at a time")
    if (points := by_row.native.points(rows)) is NotImplemented:
        points = by_row.native.points(rows := rows_to_read(rows, snapshot.n))
    lacking = np.isnan(points[:, 0])
    axes = _axes_of(points, lacking if np.count_nonzero(lacking) else None)
    return Table._of_parts(types, axes + by_row.native.columns(rows), geometry)


class Lines(NamedTuple):
    """Pairs of a query and a row, by query. Row `n` stands for no neighbour."""

    queries: Ints
    rows: Ints
    distances: Floats | None  # which a box has not
    points: Floats | None  # of the rows, if the search has given them

    @classmethod
    def of_hits(cls, hits: Hits) -> "Lines":
        queries = np.arange(len(hits)).repeat(np.diff(hits.offsets))
        return cls(queries, hits.indices, hits.distances, hits.points)

    def at(self, places: Array | slice) -> "Lines":
        arrays: list[Any] = [x if x is None else x[places] for x in self]
        return Lines(*arrays)

    def with_unmatched(self, span: range, n: int) -> "Lines":
        """Add a line for each query of the span that has none."""
        counts = np.bincount(self.queries - span.start, minlength=len(span))
        if counts.all():
            return self
        lacking = span.start + np.flatnonzero(counts == 0)
        places, fillers = self.queries.searchsorted(lacking), (lacking, n, np.nan, np.nan)
        both: Any = zip(self, fillers, strict=True)
        arrays: list[Any] = [x if x is None else np.insert(x, places, gap, 0) for x, gap in both]
        return Lines(*arrays)

    def table(
        self, snapshot: Snapshot, wanted: "Wanted", own: dict[str, Values], first: int
    ) -> Table:
        """Add the rows' columns and the queries' `own`, and number the queries from `first`."""
        queries, rows, distances, points = self
        types, geometry = _headings(snapshot, True, wanted.coordinates)
        _require_room(len(rows), len(types) + len(own), "iter_match gives pieces")
        lacking = rows == snapshot.n if wanted.unmatched else None
        parts: list[Parts] = [
            (queries + first if first else queries, None, None),
            (rows, lacking, None),
            (distances, lacking, None)
            if distances is not None
            else (np.zeros(len(rows)), np.ones(len(rows), bool), None),
        ]
        by_row, takes = snapshot.by_row(), []
        if points is not None:
            parts += _axes_of(points, lacking)
        if repeats_rows(len(rows), snapshot):
            stored = _each_once(snapshot, rows, wanted.coordinates and points is None)
            takes = [
                (Values(x, *y), rows)
                for x, y in zip(list(types.values())[len(parts) :], stored, strict=True)
            ]
        else:
            if wanted.coordinates and points is None:
                parts += _axes_of(by_row.native.points(rows), lacking)
            parts += by_row.native.columns(rows)
        if own:
            names = free_names(own, types, "query_", MATCH_NAMES)
            types = types | {name: x.type for name, x in zip(names, own.values(), strict=True)}
            takes += [(values, queries) for values in own.values()]
        if takes:
            parts += [(x.data, x.missing, x.offsets) for x in _taken(takes, wanted.workers)]
        return Table._of_parts(types, parts, geometry)


class Wanted(NamedTuple):
    coordinates: bool  # of the neighbours
    unmatched: bool  # a line for a query that has no neighbour
    workers: Any


def repeats_rows(lines: int, snapshot: Snapshot) -> bool:
    """Whether so many lines are made sooner by reading each row once, and copying from that."""
    return lines >= _MANY_LINES and lines >= 2 * snapshot.n


def _each_once(snapshot: Snapshot, rows: Ints, coordinates: bool) -> list[Parts]:
    """Return columns with a place for every row up to `n`, of which only `rows` are read."""
    native, is_wanted = snapshot.by_row().native, np.zeros(snapshot.n + 1, bool)
    is_wanted[rows] = True
    wanted = np.where(is_wanted, np.arange(len(is_wanted)), snapshot.n)
    axes = (
        _axes_of(np.asfortranarray(native.points(wanted)), wanted == snapshot.n)
        if coordinates
        else []
    )
    return [
        (data, missing if missing is not None and missing[is_wanted].any() else None, offsets)
        for data, missing, offsets in axes + native.columns(wanted)
    ]


def _taken(takes: list[tuple[Values, Ints]], workers: Any) -> Iterable[Values]:
    if len(takes[0][1]) < _MANY_LINES or (threads := worker_count(workers)) == 1:
        return [values[places] for values, places in takes]
    return run_on_threads(
        [partial(values.__getitem__, places) for values, places in takes], threads
    )


def _axes_of(points: Floats, lacking: Flags | None) -> list[Parts]:
    return [(points[:, axis], lacking, None) for axis in range(points.shape[1])]


def _headings(snapshot: Snapshot, in_match: bool, coordinates: bool) -> Headings:
    by_row = snapshot.by_row()
    found: Headings | None = by_row.headings.get((in_match, coordinates))
    if found is None:
        found = Headings.of(
            snapshot.geometry, by_row.types, in_match=in_match, coordinates=coordinates
        )
        by_row.headings[in_match, coordinates] = found
    return found


def _require_room(lines: int, columns: int, advice: str) -> None:
    if (size := lines * columns * _VALUE_BYTES) > kernels.SMALL_RESULT_BYTES:
        require_memory(size, f"a table of {lines:,} lines", advice)
