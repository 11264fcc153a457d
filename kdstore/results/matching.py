"""`take` and `match`: rows, with all that is stored for them."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.row_numbers import rows_to_read
from kdstore.arguments.scalars import (
    INVALID_RULES,
    JOINS,
    choice,
    column_names,
    distance,
    whole_number,
)
from kdstore.index.snapshot import Snapshot
from kdstore.results import headings
from kdstore.results.hits import Hits, radius_pieces
from kdstore.results.table import Table, concatenated
from kdstore.support.arrays import Array, Floats, Ints, with_missing
from kdstore.support.forks import late_import
from kdstore.support.resources import require_memory

if TYPE_CHECKING:
    from kdstore.ingest.query_tables import Queries

DEFAULT_PIECE_LINES = 1 << 17

# What a value takes while it is read, if it is a short text.
_VALUE_BYTES = 32


def take(snapshot: Snapshot, key: Any) -> Table:
    native, types = snapshot.by_row().native, _types(snapshot, False, True)
    rows = key
    if not (type(key) is np.ndarray and key.ndim == 1 and key.dtype.kind == "i"):
        rows = rows_to_read(key, snapshot.n).reshape(-1)
    _require_room(len(rows), types, "take fewer rows at a time")
    if (points := native.points(rows)) is NotImplemented:
        points = native.points(rows := rows_to_read(rows, snapshot.n))
    axes = _axes_of(points)
    if np.count_nonzero(lacking := np.isnan(axes[0])):
        axes = [with_missing(axis, lacking.copy()) for axis in axes]
    return Table._of(dict(zip(types, axes + native.columns(rows), strict=True)), types)


class _Lines(NamedTuple):
    queries: Ints
    rows: Ints
    distances: Floats
    points: Floats | None


class Match:
    def __init__(
        self,
        snapshot: Snapshot,
        k: Any,
        radius: Any,
        how: Any,
        p: Any,
        workers: Any,
        coordinates: bool,
    ) -> None:
        self._snapshot, self._p, self._workers = snapshot, p, workers
        self._coordinates = bool(coordinates)
        self._is_left = choice(how, "how", JOINS) == "left"
        if (
            radius is not None
            and not (radius := distance(radius, "radius", snapshot.geometry)) >= 0
        ):
            raise ValueError(f"radius must be at least 0, not {radius}")
        if k is None and radius is None:
            raise ValueError("k=None takes every neighbour within a radius, so give one")
        if k is not None and (k := whole_number(k, "k")) < 1:
            raise ValueError(f"k must be at least 1, or None for all within the radius; not {k}")
        self._radius, self._live = radius, snapshot.engine.live_count
        self._k = k and max(1, min(k, self._live))

    def whole(self, data: Any, axes: Sequence[str] | None, invalid: Any) -> Table:
        kind = type(data)
        is_plain = (kind is np.ndarray and data.dtype.kind in "fiu") or (
            (kind is list or kind is tuple) and data and type(data[0]) in (float, int)
        )
        if is_plain and axes is None and invalid == "raise":  # the engine checks these itself
            try:
                count, lines = self._search(data)
            except ValueError:
                pass  # the longer way words it for a match
            else:
                return self._table(lines, range(count), None, 0)
        return concatenated(list(self.pieces(data, axes, invalid, None)))

    def pieces(
        self, data: Any, axes: Sequence[str] | None, invalid: Any, most_lines: Any
    ) -> Iterator[Table]:
        """At least one. Without `most_lines`, one for each chunk of the data."""
        with late_import:
            from kdstore.ingest.query_tables import query_chunks

        skip = choice(invalid, "invalid", INVALID_RULES) == "skip"
        if most_lines is not None and (most_lines := whole_number(most_lines, "max_lines")) < 1:
            raise ValueError(f"max_lines must be at least 1, not {most_lines}")
        names = None if axes is None else column_names(axes, "axes")
        chunks = query_chunks(data, self._snapshot.geometry, names, skip)
        return (piece for chunk in chunks for piece in self._pieces_of(chunk, most_lines))

    def _pieces_of(self, chunk: "Queries", most_lines: int | None) -> Iterator[Table]:
        own = Table(chunk.columns)
        if len(own) and own.n_lines != len(chunk.points):
            raise ValueError(f"the columns have {own.n_lines} values for {len(chunk.points)} rows")
        for span, lines in self._searches(chunk.points, most_lines):
            lines = lines._replace(queries=lines.queries + span.start)
            if chunk.valid is not None:
                lines = _some(lines, chunk.valid[lines.queries])
            yield self._table(lines, span, own, chunk.first)

    def _searches(self, points: Floats, most_lines: int | None) -> Iterator[tuple[range, _Lines]]:
        everything = range(len(points))
        if most_lines is None or not len(points):
            yield everything, self._search(points)[1]
        elif self._k:
            for start in range(0, len(points), step := max(1, most_lines // self._k)):
                yield everything[start : start + step], self._search(points[start:][:step])[1]
        else:
            options = self._p, None, self._workers, True, self._coordinates, most_lines
            for part, hits in radius_pieces(self._snapshot, points, self._radius, *options):
                yield everything[part], _of_hits(hits)

    def _search(self, x: Any) -> tuple[int, _Lines]:
        """How many queries there are, and a line for each neighbour."""
        engine, k, radius, with_points = (
            self._snapshot.engine,
            self._k,
            self._radius,
            self._coordinates,
        )
        if not k:
            hits = Hits(
                *engine.hits_in_balls(x, radius, self._p, None, self._workers, True, with_points)
            )
            return len(hits), _of_hits(hits)
        bound = math.inf if radius is None else math.nextafter(radius, math.inf)
        ranks = [1] if k == 1 else k  # so that one point too gets arrays
        found = engine.nearest(x, ranks, 0, self._p, bound, self._workers, None, with_points)
        rows = found[1].ravel()
        count = len(rows) // k
        lines = _Lines(
            np.zeros(k, np.int64) if count == 1 else np.arange(count).repeat(k),
            rows,
            found[0].ravel(),
            found[2].reshape(-1, self._snapshot.geometry.m) if with_points else None,
        )
        if (radius is not None or not self._live) and not (
            present := rows < self._snapshot.n
        ).all():
            lines = _some(lines, present)
        return count, lines

    def _table(self, lines: _Lines, span: range, own: Table | None, first: int) -> Table:
        snapshot = self._snapshot
        types = _types(snapshot, True, self._coordinates)
        _require_room(
            len(lines.rows), types if own is None else [*types, *own], "iter_match gives pieces"
        )
        if self._is_left:
            lines = _with_unmatched(lines, span, snapshot.n)
        queries, rows, distances, points = lines
        arrays: list[Array] = [queries + first if first else queries, rows, distances]
        if points is not None:
            arrays += _axes_of(points)
        stored = snapshot.by_row().native.columns(rows)
        if self._is_left and (lacking := rows == snapshot.n).any():
            arrays[1:] = [np.ma.MaskedArray(x, lacking.copy()) for x in arrays[1:]]
        arrays += stored
        if own is not None:
            names = headings.free_names(own, types, "query_", headings.MATCH_NAMES)
            types = {**types, **dict(zip(names, own.column_types.values(), strict=True))}
            arrays += [values[queries] for values in own.values()]
        return Table._of(dict(zip(types, arrays, strict=True)), types)


def _types(snapshot: Snapshot, in_match: bool, coordinates: bool) -> headings.Types:
    by_row = snapshot.by_row()
    types: headings.Types | None = by_row.headings.get((in_match, coordinates))
    if types is None:
        types = by_row.headings[in_match, coordinates] = headings.of_rows(
            snapshot.geometry, by_row.types, in_match=in_match, coordinates=coordinates
        )
    return types


def _require_room(lines: int, names: Any, advice: str) -> None:
    if (size := lines * len(names) * _VALUE_BYTES) > kernels.SMALL_RESULT_BYTES:
        require_memory(size, f"a table of {lines:,} lines", advice)


def _axes_of(points: Floats) -> list[Array]:
    return [points[:, axis] for axis in range(points.shape[1])]


def _of_hits(hits: Hits) -> _Lines:
    assert hits.distances is not None
    queries = np.arange(len(hits)).repeat(np.diff(hits.offsets))
    return _Lines(queries, hits.indices, hits.distances, hits.points)


def _some(lines: _Lines, chosen: Array) -> _Lines:
    at = np.flatnonzero(chosen)
    points = None if lines.points is None else lines.points.take(at, axis=0)
    return _Lines(lines.queries[at], lines.rows[at], lines.distances[at], points)


def _with_unmatched(lines: _Lines, span: range, n: int) -> _Lines:
    counts = np.bincount(lines.queries - span.start, minlength=len(span))
    if counts.all():
        return lines
    lacking = span.start + np.flatnonzero(counts == 0)
    places = lines.queries.searchsorted(lacking)
    return _Lines(
        np.insert(lines.queries, places, lacking),
        np.insert(lines.rows, places, n),
        np.insert(lines.distances, places, np.nan),
        None if lines.points is None else np.insert(lines.points, places, np.nan, axis=0),
    )
