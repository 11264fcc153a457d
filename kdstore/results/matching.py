"""Joins of queries to an index: their neighbours, what lies in boxes, and counts, as tables."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kdstore.arguments.columns import values_of
from kdstore.arguments.coordinates import checked_rows
from kdstore.arguments.numbers import FLOAT64, as_floats
from kdstore.arguments.scalars import (
    INVALID_RULES,
    JOINS,
    choice,
    column_names,
    distance,
    whole_number,
)
from kdstore.columns.values import Values
from kdstore.format.geometry import Geometry
from kdstore.index.snapshot import Snapshot
from kdstore.ingest.batches import Batches
from kdstore.ingest.options import ReadOptions, Target
from kdstore.results.headings import MATCH_NAMES, free_names
from kdstore.results.hits import Hits, radius_pieces
from kdstore.results.lines import Lines, Wanted, chosen
from kdstore.results.table import Table, concatenated
from kdstore.support.arrays import DEFAULT_PIECE_LINES, Flags, Floats
from kdstore.support.cleanup import releases_on_failure
from kdstore.support.resources import require_memory


class Queries(NamedTuple):
    points: Floats
    first: int  # the number of the first
    valid: Flags | None  # the others are zeros, and match nothing
    columns: dict[str, Values]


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
        columns: Any = None,
    ) -> None:
        self._snapshot, self._p = snapshot, p
        self._wanted = Wanted(
            bool(coordinates),
            chosen(snapshot, columns),
            choice(how, "how", JOINS) == "left",
            workers,
        )
        self._extra = self._wanted.extra(snapshot)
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
        if not (is_plain and axes is None and invalid == "raise"):
            return self._joined(data, axes, invalid)
        try:  # the engine checks these itself, but calls them x
            count, lines = self._search(data)
        except ValueError as error:
            advice = '; invalid="skip" leaves such rows out' * str(error).startswith(
                "x must be finite"
            )
            error.args = (re.sub("^x ", "data ", str(error)) + advice, *error.args[1:])
            raise
        return self._table(lines, range(count), {}, 0)

    @releases_on_failure
    def _joined(self, data: Any, axes: Sequence[str] | None, invalid: Any) -> Table:
        return concatenated(list(self.pieces(data, axes, invalid, None)))

    def pieces(
        self,
        data: Any,
        axes: Sequence[str] | None,
        invalid: Any,
        most_lines: Any = DEFAULT_PIECE_LINES,
    ) -> Iterator[Table]:
        """Give one table or more. Without `most_lines`, there is one for each batch of the data."""
        if most_lines is not None and (most_lines := whole_number(most_lines, "max_lines")) < 1:
            raise ValueError(f"max_lines must be at least 1, not {most_lines}")
        batches = queries_in(data, self._snapshot.geometry, axes, invalid)
        return (piece for queries in batches for piece in self._pieces_of(queries, most_lines))

    def counts(self, data: Any) -> Iterator[Table]:
        """Give a line for each query, with how many rows lie within the radius."""
        for points, first, valid, own in queries_in(data, self._snapshot.geometry, None, "raise"):
            counts = self._snapshot.engine.count_in_balls(
                points, self._radius, self._p, None, self._wanted.workers
            )
            yield counts_table(
                counts if valid is None else np.ma.MaskedArray(counts, ~valid), first, own
            )

    def in_boxes(self, lows: Floats, highs: Floats) -> Iterator[Table]:
        """Give a line for each row in each box, in pieces."""
        engine = self._snapshot.engine
        for number, box in enumerate(zip(lows, highs, strict=True)):
            lines = Lines.of_hits(
                Hits(*engine.hits_in_boxes(*box, None, self._wanted.workers, True, self._extra))
            )
            for start in range(0, max(1, len(lines.rows)), DEFAULT_PIECE_LINES):
                yield self._table(
                    lines.at(slice(start, start + DEFAULT_PIECE_LINES)), range(1), {}, number
                )

    def _pieces_of(self, queries: Queries, most_lines: int | None) -> Iterator[Table]:
        for span, lines in self._searches(queries.points, most_lines):
            if span.start:
                lines = lines._replace(queries=lines.queries + span.start)
            if queries.valid is not None:
                lines = lines.at(np.flatnonzero(queries.valid[lines.queries]))
            yield self._table(lines, span, queries.columns, queries.first)

    def _searches(self, points: Floats, most_lines: int | None) -> Iterator[tuple[range, Lines]]:
        everything = range(len(points))
        if most_lines is None or not len(points):
            yield everything, self._search(points)[1]
        elif self._k:
            for start in range(0, len(points), step := max(1, most_lines // self._k)):
                yield everything[start : start + step], self._search(points[start:][:step])[1]
        else:
            options = (self._p, None, self._wanted.workers, True, self._extra, most_lines)
            for part, hits in radius_pieces(self._snapshot, points, self._radius, *options):
                yield everything[part], Lines.of_hits(hits)

    def _search(self, x: Any) -> tuple[int, Lines]:
        """Return how many queries there are, and a line for each neighbour."""
        engine, k, radius = self._snapshot.engine, self._k, self._radius
        if not k:
            hits = Hits(
                *engine.hits_in_balls(
                    x, radius, self._p, None, self._wanted.workers, True, self._extra
                )
            )
            return len(hits), Lines.of_hits(hits)
        bound = math.inf if radius is None else math.nextafter(radius, math.inf)
        ranks = [1] if k == 1 else k  # so that one point too gets arrays
        found = engine.nearest(x, ranks, 0, self._p, bound, self._wanted.workers, None, self._extra)
        rows = found[1].ravel()
        count = len(rows) // k
        lines = Lines(
            np.zeros(k, np.int64) if count == 1 else np.arange(count).repeat(k),
            rows,
            found[0].ravel(),
            found[2].ravel() if self._extra else None,
        )
        if (radius is not None or not self._live) and not (
            present := rows < self._snapshot.n
        ).all():
            lines = lines.at(np.flatnonzero(present))
        return count, lines

    def _table(self, lines: Lines, span: range, own: dict[str, Values], first: int) -> Table:
        if self._wanted.unmatched:
            lines = lines.with_unmatched(span, self._snapshot.n)
        return lines.table(self._snapshot, self._wanted, own, first)


def queries_in(
    data: Any, geometry: Geometry, axes: Sequence[str] | None, invalid: Any
) -> Iterator[Queries]:
    """Check the arguments now, and then give the data's batches as checked floats."""
    skip = choice(invalid, "invalid", INVALID_RULES) == "skip"
    options = ReadOptions(None if axes is None else column_names(axes, "axes"), skip_invalid=skip)
    return _checked(Batches(data, Target("match", geometry, options)), skip)


def counts_table(counts: Any, first: int, own: dict[str, Values]) -> Table:
    lines = {"query": np.arange(first, first + len(counts)), "count": counts}
    names = free_names(own, lines, "query_", [*lines, *MATCH_NAMES])
    return Table(lines | dict(zip(names, own.values(), strict=True)))


def _checked(batches: Batches, skip: bool) -> Iterator[Queries]:
    first = 0
    for unread, given in batches:
        count, m = unread.shape
        if (
            type(unread) is not np.ndarray
            or not unread.flags.c_contiguous
            or unread.dtype != FLOAT64
        ):
            require_memory(8 * count * m, f"a copy of {count:,} queries", "give them in chunks")
        floats = as_floats(unread[:], "data", first_row=first)
        points, valid = checked_rows(
            floats, batches.plan.geometry, "data", first, skip=skip or batches.source.is_checked
        )
        if valid is not None:
            usable, points = points, np.zeros((count, m))
            points[valid] = usable
        yield Queries(
            points,
            first,
            valid,
            {str(name): values_of(name, x, count) for name, x in given.items()},
        )
        first += count
