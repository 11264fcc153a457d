"""The queries that one file and a folder of shards both answer."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from kdstore import single
from kdstore.handle import Handle, Opened
from kdstore.nearest import NearestSearch
from kdstore.search.ranges import DEFAULT_PIECE_HITS, BoxSearch, Hits, RadiusSearch, piece_limit

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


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
        plain = mask is None and not return_points
        if plain and (found := single.nearest(index, x, k, eps, p, distance_upper_bound, workers)):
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
        index, sort = self._live(), bool(sort)
        if mask is None and (
            hits := single.hits(index, x, r, p, workers, with_distances=True, sort=sort)
        ):
            return hits
        return RadiusSearch(index, x, r, p, mask, workers).list(distances=True, sort=sort)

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
        search.keep_own_arguments()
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
        index = self._live()
        if mask is None and (count := single.count(index, x, r, p, workers)) is not None:
            return np.int64(count)
        return RadiusSearch(index, x, r, p, mask, workers).count()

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
