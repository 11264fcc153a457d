"""The queries that one file and a folder of shards both answer."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from kdstore.handle import Handle, Opened
from kdstore.nearest import NearestSearch, nearest_to_point
from kdstore.ranges import DEFAULT_PIECE_HITS, BoxSearch, Hits, RadiusSearch, piece_limit

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_PLAIN = (int, float)


class PointQueries(Handle[Opened]):
    def query(
        self,
        x: ArrayLike,
        k: Any = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: float = math.inf,
        workers: int = 1,
        *,
        mask: ArrayLike | None = None,
        return_points: bool = False,
    ) -> tuple[Any, ...]:
        """`(distances, rows)` of the `k` nearest neighbours, nearest first and then by row.

        `k` is a count or a list of ranks from 1. A missing neighbour is `(inf, n)`. With `eps`,
        each distance is at most `1 + eps` times the true one. `distance_upper_bound` is strict.
        True in `mask` hides a row. `return_points` adds the neighbours' coordinates.
        """
        index = self._live()
        if (
            type(k) is type(workers) is int
            and 1 <= k <= 1024
            and (workers >= 1 or workers == -1)
            and type(eps) in _PLAIN
            and type(p) in _PLAIN
            and type(distance_upper_bound) in _PLAIN
            and (eps, p, return_points) == (0, 2, False)
            and distance_upper_bound > 0
            and mask is None
            and (found := nearest_to_point(index, x, k, distance_upper_bound))
        ):
            return found
        return NearestSearch(
            index, k, eps, p, distance_upper_bound, workers, mask, return_points
        ).from_points(x)

    def query_radius(
        self,
        x: ArrayLike,
        r: ArrayLike,
        *,
        sort: bool = False,
        p: float = 2,
        mask: ArrayLike | None = None,
        workers: int = 1,
    ) -> Hits:
        """The rows at distance `r` or less; with `sort`, nearest first and then by row."""
        return RadiusSearch(self._live(), x, r, p, mask, workers).list(
            distances=True, sort=bool(sort)
        )

    def iter_radius(
        self,
        x: ArrayLike,
        r: ArrayLike,
        *,
        sort: bool = False,
        p: float = 2,
        mask: ArrayLike | None = None,
        workers: int = 1,
        max_hits: int = DEFAULT_PIECE_HITS,
    ) -> Iterator[tuple[slice, Hits]]:
        """As `query_radius`, in pieces of at most `max_hits`, or of one query that has more."""
        search = RadiusSearch(self._live(), x, r, p, mask, workers)
        return self._while_live(search.iterate(piece_limit(max_hits), sort=bool(sort)))

    def _while_live(self, pieces: Iterator[tuple[slice, Hits]]) -> Iterator[tuple[slice, Hits]]:
        self._live()
        for piece in pieces:
            yield piece
            self._live()

    def count_radius(
        self,
        x: ArrayLike,
        r: ArrayLike,
        *,
        p: float = 2,
        mask: ArrayLike | None = None,
        workers: int = 1,
    ) -> Any:
        """How many rows lie at distance `r` or less."""
        return RadiusSearch(self._live(), x, r, p, mask, workers).count()

    def query_box(
        self,
        lo: ArrayLike,
        hi: ArrayLike,
        *,
        sort: bool = False,
        mask: ArrayLike | None = None,
        workers: int = 1,
    ) -> Hits:
        """The rows from `lo` to `hi` inclusive. On a circular axis, `lo > hi` wraps round."""
        search = BoxSearch(self._live(), lo, hi, mask, workers)
        return search.list(distances=False, sort=bool(sort), bytes_each=8)

    def count_box(
        self, lo: ArrayLike, hi: ArrayLike, *, mask: ArrayLike | None = None, workers: int = 1
    ) -> Any:
        """How many rows lie from `lo` to `hi` inclusive."""
        return BoxSearch(self._live(), lo, hi, mask, workers).count()
