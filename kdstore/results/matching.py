"""Joins of queries to an index: their neighbours, what lies in boxes, and counts, as tables."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.arguments.conditions import condition_in, require_single_values
from kdstore.arguments.scalars import (
    JOINS,
    choice,
    distance,
    whole_number,
)
from kdstore.columns.values import Values
from kdstore.index.filters import require_names
from kdstore.index.snapshot import Snapshot
from kdstore.results.headings import MATCH_NAMES, free_names
from kdstore.results.hits import Hits, radius_pieces
from kdstore.results.lines import Lines, Wanted, chosen
from kdstore.results.queries import Queries, queries_in
from kdstore.results.restriction import Restriction
from kdstore.results.table import Table, concatenated
from kdstore.support.arrays import DEFAULT_PIECE_LINES, Floats
from kdstore.support.cleanup import releases_on_failure
from kdstore.support.forks import late_import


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
        where: Any = None,
    ) -> None:
        self._snapshot, self._p, self._where = snapshot, p, where
        # For the queries at hand; one that differs between queries is made for each batch.
        self._restriction: Restriction | None = None
        self._varies = where is not None and condition_in(where, "where")._varies
        if self._varies:
            require_names(where, snapshot.by_row())
        elif where is not None:
            self._restriction = Restriction(snapshot, where, None)
        self._wanted = Wanted(
            bool(coordinates),
            chosen(snapshot, columns),
            choice(how, "how", JOINS) == "left",
            workers,
        )
        self._extra = self._wanted.extra(snapshot, is_restricted=where is not None)
        if (
            radius is not None
            and not (radius := distance(radius, "radius", snapshot.geometry)) >= 0
        ):
            raise ValueError(f"radius must be at least 0, not {radius}")
        if k is None and radius is None:
            raise ValueError("k=None takes every neighbour within a radius, so give one")
        if k is not None and (k := whole_number(k, "k")) < 1:
            raise ValueError(f"k must be at least 1, or None for all within the radius; not {k}")
        self._radius, live = radius, snapshot.searcher.live_count
        self._k = k and max(1, min(k, live))
        self._may_lack = not (
            live and radius is None and where is None and snapshot.condition is None
        )

    def whole(self, data: Any, axes: Sequence[str] | None, invalid: Any) -> Table:
        kind = type(data)
        is_plain = (kind is np.ndarray and data.dtype.kind in "fiu") or (
            (kind is list or kind is tuple) and data and type(data[0]) in (float, int)
        )
        if self._varies or not (is_plain and axes is None and invalid == "raise"):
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
        batches = self._restricting(data, queries_in(data, self._snapshot.geometry, axes, invalid))
        return (piece for queries in batches for piece in self._pieces_of(queries, most_lines))

    def counts(self, data: Any) -> Iterator[Table]:
        """Give a line for each query, with how many rows lie within the radius."""
        batches = queries_in(data, self._snapshot.geometry, None, "raise")
        for points, first, valid, own in self._restricting(data, batches):
            counts = self._engine().count_in_balls(
                points, self._radius, self._p, None, self._wanted.workers
            )
            yield counts_table(
                counts if valid is None else np.ma.MaskedArray(counts, ~valid), first, own
            )

    def in_boxes(self, lows: Floats, highs: Floats) -> Iterator[Table]:
        """Give a line for each row in each box, in pieces."""
        if self._varies:
            require_single_values(self._where, "a box")
        engine = self._engine()
        for number, box in enumerate(zip(lows, highs, strict=True)):
            lines = Lines.of_hits(
                Hits(*engine.hits_in_boxes(*box, None, self._wanted.workers, True, self._extra))
            )
            for start in range(0, max(1, len(lines.rows)), DEFAULT_PIECE_LINES):
                yield self._table(
                    lines.at(slice(start, start + DEFAULT_PIECE_LINES)), range(1), {}, number
                )

    def _restricting(self, data: Any, batches: Iterator[Queries]) -> Iterator[Queries]:
        """Yield the same batches, each once the restriction has its operands."""
        if not self._varies:
            yield from batches
            return
        with late_import:
            from kdstore.results.query_values import QueryValues

        coming = next(batches, None)
        while (queries := coming) is not None:
            coming = next(batches, None)
            operands = QueryValues.of_batch(queries, coming is None, data, self._snapshot.geometry)
            self._restriction = Restriction(self._snapshot, self._where, operands)
            yield queries

    def _engine(self, first: int = 0) -> kernels.Engine:
        return self._restriction.engine(first) if self._restriction else self._snapshot.searcher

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
                yield (
                    everything[start : start + step],
                    self._search(points[start:][:step], start)[1],
                )
        else:
            options = (self._p, None, self._wanted.workers, True, self._extra, most_lines)
            for part, hits in radius_pieces(
                self._snapshot, self._engine, points, self._radius, *options
            ):
                yield everything[part], Lines.of_hits(hits)

    def _search(self, x: Any, first: int = 0) -> tuple[int, Lines]:
        """Return how many queries there are, and a line for each neighbour."""
        k, radius = self._k, self._radius
        if not k:
            hits = Hits(
                *self._engine().hits_in_balls(
                    x, radius, self._p, None, self._wanted.workers, True, self._extra
                )
            )
            return len(hits), Lines.of_hits(hits)
        bound = math.inf if radius is None else math.nextafter(radius, math.inf)
        ranks = [1] if k == 1 else k  # so that one point too gets arrays
        options = ranks, 0, self._p, bound, self._wanted.workers, None, self._extra
        if self._restriction:
            found = self._restriction.nearest(x, *options, first=first)
        else:
            found = self._snapshot.searcher.nearest(x, *options)
        rows = found[1].ravel()
        count = len(rows) // k
        lines = Lines(
            np.zeros(k, np.int64) if count == 1 else np.arange(count).repeat(k),
            rows,
            found[0].ravel(),
            found[2].ravel() if self._extra else None,
        )
        # Those that are missing come last.
        n = self._snapshot.n
        if self._may_lack and count == 1:
            return 1, lines if rows[-1] < n else lines.at(slice(rows.tolist().index(n)))
        if self._may_lack and not (present := rows < n).all():
            lines = lines.at(np.flatnonzero(present))
        return count, lines

    def _table(self, lines: Lines, span: range, own: dict[str, Values], first: int) -> Table:
        if self._wanted.unmatched:
            lines = lines.with_unmatched(span, self._snapshot.n)
        return lines.table(self._snapshot, self._wanted, own, first)


def counts_table(counts: Any, first: int, own: dict[str, Values]) -> Table:
    lines = {"query": np.arange(first, first + len(counts)), "count": counts}
    names = free_names(own, lines, "query_", [*lines, *MATCH_NAMES])
    return Table(lines | dict(zip(names, own.values(), strict=True)))
