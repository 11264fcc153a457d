"""Rows of an index as tables, with all that is stored for them."""

from typing import Any, NamedTuple

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.row_numbers import rows_to_read
from kdstore.columns.values import Values
from kdstore.index.snapshot import Snapshot
from kdstore.results.headings import MATCH_NAMES, Headings, free_names
from kdstore.results.hits import Hits
from kdstore.results.table import Table
from kdstore.support.arrays import Array, Floats, Ints
from kdstore.support.resources import require_memory

# What a value takes while it is read, if it is a short text.
_VALUE_BYTES = 32


def take(snapshot: Snapshot, key: Any) -> Table:
    by_row, (types, geometry) = snapshot.by_row(), _headings(snapshot, False, True)
    rows = key
    if not (type(key) is np.ndarray and key.ndim == 1 and key.dtype.kind == "i"):
        rows = rows_to_read(key, snapshot.n).reshape(-1)
    _require_room(len(rows), len(types), "take fewer rows at a time")
    if (points := by_row.native.points(rows)) is NotImplemented:
        points = by_row.native.points(rows := rows_to_read(rows, snapshot.n))
    lacking = np.isnan(points[:, 0])
    lacking = lacking if np.count_nonzero(lacking) else None
    axes = [Values(own, axis, lacking) for own, axis in zip(types.values(), points.T, strict=False)]
    return Table._of(dict(zip(types, axes + by_row.columns(rows), strict=True)), geometry)


class Lines(NamedTuple):
    """Pairs of a query and a row, by query. Row `n` stands for no neighbour."""

    queries: Ints
    rows: Ints
    distances: Floats | None  # which a box has not
    points: Floats | None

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
        self, snapshot: Snapshot, may_lack: bool, own: dict[str, Values], first: int = 0
    ) -> Table:
        """Add the rows' columns and the queries' `own`, and number the queries from `first`."""
        queries, rows, distances, points = self
        types, geometry = _headings(snapshot, True, points is not None)
        _require_room(len(rows), len(types) + len(own), "iter_match gives pieces")
        lacking = rows == snapshot.n if may_lack else None
        whole, _, length, *others = types.values()
        columns = [
            Values(whole, queries + first if first else queries),
            Values(whole, rows, lacking),
            Values.all_missing(length, len(rows))
            if distances is None
            else Values(length, distances, lacking),
        ]
        if points is not None:
            columns += [Values(others[0], axis, lacking) for axis in points.T]
        named = dict(zip(types, columns + snapshot.by_row().columns(rows), strict=True))
        if own:
            names = free_names(own, types, "query_", MATCH_NAMES)
            named |= zip(names, (values[queries] for values in own.values()), strict=True)
        return Table._of(named, geometry)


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
