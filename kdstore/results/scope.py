"""Which rows the queries of a join may match: how many, how near, and passing what condition."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.arguments import scalars
from kdstore.arguments.conditions import condition_in, is_several
from kdstore.index.filters import require_names
from kdstore.index.snapshot import Snapshot
from kdstore.results import neighbourhoods
from kdstore.results.hits import Hits, radius_pieces
from kdstore.results.lines import Lines
from kdstore.results.queries import Queries
from kdstore.results.restriction import Restriction, count_all
from kdstore.support.arrays import Floats
from kdstore.support.forks import late_import

# With more, it pays to count the rows that pass before making room for so many for each query.
_MANY_NEIGHBOURS = 1 << 12


class Scope:
    """Searches for a join. One that `varies` between queries is first given them, by `over`."""

    def __init__(
        self, snapshot: Snapshot, k: Any, radius: Any, where: Any, p: Any, workers: Any, extra: Any
    ) -> None:
        """`extra` is what to ask of each search as `return_points`."""
        self._snapshot, self._where, self._p, self._workers, self._extra = (
            snapshot,
            where,
            p,
            workers,
            extra,
        )
        self._restriction: Restriction | None = None
        self._where_varies = where is not None and condition_in(where, "where")._varies
        if self._where_varies:
            require_names(where, snapshot.by_row())
        elif where is not None:
            self._restriction = Restriction(snapshot, where, None)
        self._radius_varies = radius is not None and (isinstance(radius, str) or is_several(radius))
        if radius is not None and not self._radius_varies:
            radius = scalars.radius(radius, snapshot.geometry)
        if k is None and radius is None:
            raise ValueError("k=None takes every neighbour within a radius, so give one")
        if k is not None and (k := scalars.whole_number(k, "k")) < 1:
            raise ValueError(f"k must be at least 1, or None for all within the radius; not {k}")
        self._radius, live = radius, snapshot.searcher.live_count
        is_tested = self._restriction is not None or snapshot.condition is not None
        if k and k > _MANY_NEIGHBOURS and is_tested:
            live = count_all(self.engine(), snapshot.geometry)
        self._k = k and max(1, min(k, live))
        self._may_lack = not (
            live and radius is None and where is None and snapshot.condition is None
        )
        self.varies = self._where_varies or self._radius_varies

    def over(
        self, data: Any, batches: Iterator[Queries], *, skips: bool
    ) -> Iterator[tuple[Queries, "Scope"]]:
        """Yield each batch with the scope that its queries have.

        If it `skips`, a query that lacks a radius matches nothing.
        """
        if not self.varies:
            yield from ((queries, self) for queries in batches)
            return
        with late_import:
            from kdstore.results.query_values import QueryValues

        coming, snapshot = next(batches, None), self._snapshot
        while (queries := coming) is not None:
            coming, own = next(batches, None), copy.copy(self)
            operands = QueryValues.of_batch(queries, coming is None, data, snapshot.geometry)
            if self._where_varies:
                own._restriction = Restriction(snapshot, self._where, operands)
            if self._radius_varies:
                radii = operands.radii(self._radius, snapshot.geometry)
                own._radius, queries = _usable_radii(radii, queries, skips)
            yield queries, own

    def engine(self, first: int = 0) -> kernels.Engine:
        return self._restriction.engine(first) if self._restriction else self._snapshot.searcher

    def counts(self, points: Floats) -> Any:
        return self.engine().count_in_balls(points, self._radius, self._p, None, self._workers)

    def aggregates(self, points: Floats, name: str | None, how: str, power: float) -> Floats:
        """Return an aggregate of a column or an axis for each query; of distances for None."""
        snapshot, radius, workers = self._snapshot, self._radius, self._workers
        engine = self.engine() if self._restriction else snapshot.settled().placed_engine()
        return engine.aggregate(
            points,
            None if name is None else neighbourhoods.source_of(name, snapshot),
            neighbourhoods.AGGREGATIONS.index(how),
            neighbourhoods.neighbour_count(self._k, radius, snapshot, workers),
            None if radius is None else np.array(radius, ndmin=1),
            power,
            self._p,
            workers,
            None,
        )

    def in_box(self, low: Floats, high: Floats) -> Lines:
        return Lines.of_hits(
            Hits(*self.engine().hits_in_boxes(low, high, None, self._workers, True, self._extra))
        )

    def in_pieces(self, points: Floats, most_lines: int | None) -> Iterator[tuple[range, Lines]]:
        """Yield spans of the queries with their lines, which number them from the span's start."""
        everything = range(len(points))
        if most_lines is None or not len(points):
            yield everything, self.search(points)[1]
        elif self._k:
            for start in range(0, len(points), step := max(1, most_lines // self._k)):
                yield everything[start : start + step], self.search(points[start:][:step], start)[1]
        else:
            options = self._radius, self._p, None, self._workers, True, self._extra, most_lines
            for part, hits in radius_pieces(self._snapshot, self.engine, points, *options):
                yield everything[part], Lines.of_hits(hits)

    def search(self, x: Any, first: int = 0) -> tuple[int, Lines]:
        """Return how many queries there are, and a line for each neighbour."""
        k, radius, n = self._k, self._radius, self._snapshot.n
        if not k:
            hits = Hits(
                *self.engine().hits_in_balls(
                    x, radius, self._p, None, self._workers, True, self._extra
                )
            )
            return len(hits), Lines.of_hits(hits)
        if self._radius_varies:
            radius = (radii := radius[first : first + len(x)]).max(initial=0)
        bound = math.inf if radius is None else math.nextafter(radius, math.inf)
        ranks = [1] if k == 1 else k  # so that one point too gets arrays
        options = ranks, 0, self._p, bound, self._workers, None, self._extra
        if self._restriction:
            found = self._restriction.nearest(x, *options, first=first)
        else:
            found = self._snapshot.searcher.nearest(x, *options)
        distances, rows = found[0].ravel(), found[1].ravel()
        count = len(rows) // k
        queries = np.zeros(k, np.int64) if count == 1 else np.arange(count).repeat(k)
        lines = Lines(queries, rows, distances, found[2].ravel() if self._extra else None)
        if self._radius_varies:
            return count, lines.at(np.flatnonzero((rows < n) & (distances <= radii.repeat(k))))
        if self._may_lack and count == 1:  # those that are missing come last
            return 1, lines if rows[-1] < n else lines.at(slice(rows.tolist().index(n)))
        if self._may_lack and not (present := rows < n).all():
            lines = lines.at(np.flatnonzero(present))
        return count, lines


def _usable_radii(radii: Floats, queries: Queries, skips: bool) -> tuple[Floats, Queries]:
    valid = np.ones(len(radii), bool) if queries.valid is None else queries.valid
    valid = valid & ~np.isnan(radii) if skips else valid
    if (is_wrong := valid & ~(radii >= 0)).any():
        place = int(is_wrong.argmax())
        cause = 'is missing; invalid="skip" lets it match nothing'
        cause = cause if np.isnan(radii[place]) else f"must be at least 0, not {radii[place]}"
        raise ValueError(f"the radius of query {queries.first + place} {cause}")
    return np.where(valid, radii, 0), queries._replace(valid=None if valid.all() else valid)
