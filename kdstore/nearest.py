"""Nearest-neighbour queries."""

from typing import Any

import numpy as np

from kdstore.index.segment import Index
from kdstore.inputs.arguments import distance, neighbour_ranks, real_number, row_mask, worker_count
from kdstore.inputs.points import as_queries
from kdstore.searchable import Found, Searchable, Wanted
from kdstore.support.resources import require_memory


def empty_found(count: int, columns: int, m: int, with_points: bool) -> Found:
    points = np.empty((count, columns, m)) if with_points else None
    return Found(np.empty((count, columns)), np.empty((count, columns), np.int64), points)


class NearestSearch:
    def __init__(
        self,
        index: Searchable,
        k: Any,
        eps: Any,
        p: Any,
        upper_bound: Any,
        workers: Any,
        mask: Any,
        return_points: bool,
    ) -> None:
        self._index = index
        self._columns, ranks = neighbour_ranks(k)
        self._deepest = min(index.n, self._columns if ranks is None else int(ranks.max()))
        self._wanted = Wanted(
            index.norm(p),
            ranks,
            real_number(eps, "eps", least=0),
            distance(upper_bound, "distance_upper_bound", index.geometry),
            row_mask(mask, index.n),
        )
        self._workers = worker_count(workers)
        self._return_points = bool(return_points)

    def from_points(self, x: Any) -> tuple[Any, ...]:
        index = self._index
        queries, shape = as_queries(x, index.geometry)
        found = self._allocate(len(queries))
        with index.searching(len(queries), len(queries) * self._deepest):
            for batch in index.batches(len(queries), index.geometry.dims):
                points = index.searched(queries[batch], batch.start, self._workers)
                index.nearest(points, self._wanted, found.lines(batch), self._workers)
        return self._shaped(found, shape)

    def from_own_points(self) -> tuple[Any, ...]:
        index = self._index
        assert isinstance(index, Index)
        found = self._allocate(index.n)
        if index.n_indexed < index.n:  # skipped rows have no neighbours
            found.distances.fill(np.inf)
            found.rows.fill(index.n)
        with index.container.reading_all():
            index.nearest(None, self._wanted, found, self._workers)
        return self._shaped(found, (index.n,))

    def _allocate(self, count: int) -> Found:
        m = self._index.geometry.m
        require_memory(
            count * self._columns * 8 * (3 + m if self._return_points else 2),
            f"{count:,} queries of {self._columns:,} neighbours",
            "query in smaller batches",
        )
        return empty_found(count, self._columns, m, self._return_points)

    def _shaped(self, found: Found, shape: tuple[int, ...]) -> tuple[Any, ...]:
        """As scipy returns them: a lone neighbour of a lone point is a float and an integer."""
        if self._wanted.ranks is not None or self._columns > 1:
            shape = (*shape, self._columns)
        distances, rows, *points = (x.reshape(shape + x.shape[2:]) for x in found if x is not None)
        return (distances if shape else float(distances), rows[()], *points)
