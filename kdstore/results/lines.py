"""Rows of an index as tables, with what is stored for them."""

from typing import Any, NamedTuple

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.column_choice import among_stored
from kdstore.arguments.row_numbers import rows_to_read
from kdstore.arguments.scalars import column_names, worker_count
from kdstore.columns.values import Parts, Values
from kdstore.index.by_row import MANY_LINES, taken
from kdstore.index.snapshot import Snapshot
from kdstore.results.headings import MATCH_NAMES, Headings, free_names
from kdstore.results.hits import Hits
from kdstore.results.table import Table
from kdstore.support.arrays import Array, Floats, Ints
from kdstore.support.resources import require_memory

# What a value takes while it is read, if it is a short text.
_VALUE_BYTES = 32

_PLACES = kernels.Places.for_reading(())

_MOST_HEADINGS = 64  # that a snapshot remembers


def take(snapshot: Snapshot, key: Any, columns: Any) -> Table:
    by_row, headings = (
        snapshot.by_row(),
        _headings(snapshot, False, True, chosen(snapshot, columns)),
    )
    rows = key
    if not (type(key) is np.ndarray and key.ndim == 1 and key.dtype.kind == "i"):
        rows = rows_to_read(key, snapshot.n).reshape(-1)
    _require_room(len(rows), headings.width, "take fewer rows at a time")
    places = by_row.native.places(rows, MANY_LINES, False) if by_row.is_direct else NotImplemented
    if places is NotImplemented:
        places = by_row.places(rows := rows_to_read(rows, snapshot.n))
    parts = by_row.read(rows, places, headings.numbers, True)
    return Table._of_parts(headings.types, parts, headings.geometry)


def chosen(snapshot: Snapshot, columns: Any) -> tuple[str, ...] | None:
    """Return the names of the stored columns that are wanted. None stands for all."""
    if columns is None:
        return None
    names, stored = tuple(dict.fromkeys(column_names(columns, "columns"))), snapshot.by_row().types
    if not [name for name in names if name not in stored]:
        return names

    def find(name: str) -> str:
        if name not in stored:
            raise ValueError(f"columns has {name!r}, but the index stores {list(stored)!r:.400}")
        return name

    return among_stored(names, stored, find)


class Wanted(NamedTuple):
    coordinates: bool  # of the neighbours
    columns: tuple[str, ...] | None
    unmatched: bool  # a line for a query that has no neighbour
    workers: Any

    def extra(self, snapshot: Snapshot, *, is_restricted: bool) -> Any:
        """Return what to ask of a search as `return_points`: places, if they would be of use."""
        reads = self.coordinates or (snapshot.by_row().types and self.columns != ())
        if not (reads and (is_restricted or snapshot.has_own_places)):
            return False
        return snapshot.by_row().places_for(self.columns) if snapshot.is_remote else _PLACES


class Lines(NamedTuple):
    """Pairs of a query and a row, by query. Row `n` stands for no neighbour."""

    queries: Ints
    rows: Ints
    distances: Floats | None  # which a box has not
    places: Ints | None  # of the rows, if the search has given them

    @classmethod
    def of_hits(cls, hits: Hits) -> "Lines":
        queries = np.arange(len(hits)).repeat(np.diff(hits.offsets))
        places: Any = hits.points
        return cls(queries, hits.indices, hits.distances, places)

    def at(self, lines: Array | slice) -> "Lines":
        arrays: list[Any] = [x if x is None else x[lines] for x in self]
        return Lines(*arrays)

    def with_unmatched(self, span: range, n: int) -> "Lines":
        """Add a line for each query of the span that has none."""
        counts = np.bincount(self.queries - span.start, minlength=len(span))
        if counts.all():
            return self
        lacking = span.start + np.flatnonzero(counts == 0)
        lines, fillers = self.queries.searchsorted(lacking), (lacking, n, np.nan, -1)
        both: Any = zip(self, fillers, strict=True)
        arrays: list[Any] = [x if x is None else np.insert(x, lines, gap, 0) for x, gap in both]
        return Lines(*arrays)

    def table(
        self, snapshot: Snapshot, wanted: Wanted, own: dict[str, Values], named: int | Ints
    ) -> Table:
        """Add the rows' columns and the queries' `own`. `named` has their numbers, or the first."""
        queries, rows, distances, places = self
        types, geometry, numbers, width = _headings(
            snapshot, True, wanted.coordinates, wanted.columns
        )
        _require_room(len(rows), width + len(own), "iter_match gives pieces")
        lacking = rows == snapshot.n if wanted.unmatched else None
        if isinstance(named, np.ndarray):
            shown = named[queries]
        else:
            shown = queries + named if named else queries
        parts: list[Parts] = [
            (shown, None, None),
            (rows, lacking, None),
            (distances, lacking, None)
            if distances is not None
            else (np.zeros(len(rows)), np.ones(len(rows), bool), None),
        ]
        threads = worker_count(wanted.workers) if len(rows) >= MANY_LINES else 1
        if numbers or wanted.coordinates:
            parts += snapshot.by_row().read(rows, places, numbers, wanted.coordinates, threads)
        if own:
            names = free_names(own, types, "query_", MATCH_NAMES)
            types = types | {name: x.type for name, x in zip(names, own.values(), strict=True)}
            parts += taken(list(own.values()), queries, threads)
        return Table._of_parts(types, parts, geometry)


def _headings(
    snapshot: Snapshot, in_match: bool, coordinates: bool, columns: tuple[str, ...] | None
) -> Headings:
    by_row = snapshot.by_row()
    found: Headings | None = by_row.headings.get((in_match, coordinates, columns))
    if found is None:
        found = Headings.of(
            snapshot.geometry, by_row.types, columns, in_match=in_match, coordinates=coordinates
        )
        if len(by_row.headings) < _MOST_HEADINGS:
            by_row.headings[in_match, coordinates, columns] = found
    return found


def _require_room(lines: int, width: int, advice: str) -> None:
    if (size := lines * width * _VALUE_BYTES) > kernels.SMALL_RESULT_BYTES:
        require_memory(size, f"a table of {lines:,} lines", advice)
