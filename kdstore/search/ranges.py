"""Radius and box queries. Hits are counted first, so a listing is allocated once, or refused."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kdstore.format.geometry import Geometry
from kdstore.inputs.arguments import radii_for, row_mask, whole_number, worker_count
from kdstore.inputs.numbers import as_floats
from kdstore.inputs.points import as_queries
from kdstore.inputs.rows import checked_degrees
from kdstore.searchable import STEP_VALUES, Listing, Searchable
from kdstore.support.arrays import Floats, Ints
from kdstore.support.errors import RowError
from kdstore.support.resources import require_memory

# 16 MB of rows and distances.
DEFAULT_PIECE_HITS = 1 << 20

ITERATE_INSTEAD = "iter_radius gives them in pieces, and count_radius only counts them"


@dataclass(frozen=True, eq=False)
class Hits:
    """Query `i` found the rows `indices[offsets[i]:offsets[i + 1]]`, which is also `hits[i]`."""

    offsets: Ints
    indices: Ints
    distances: Floats | None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, query: int) -> Ints:
        query = range(len(self))[operator.index(query)]
        return self.indices[self.offsets[query] : self.offsets[query + 1]]


def offsets_of(counts: Ints) -> Ints:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def bounded_pieces(counts: Ints, first: int, max_hits: int) -> Iterator[tuple[slice, Ints]]:
    """Runs of queries with at most `max_hits` in all, or single queries that have more."""
    offsets, start = offsets_of(counts), 0
    while start < len(counts):
        limit = min(int(offsets[start]) + max_hits, int(offsets[-1]))
        stop = max(start + 1, int(np.searchsorted(offsets, limit, "right")) - 1)
        yield slice(first + start, first + stop), counts[start:stop]
        start = stop


def piece_limit(max_hits: Any) -> int:
    limit = whole_number(max_hits, "max_hits")
    if limit < 1:
        raise ValueError(f"max_hits must be at least 1, not {limit}")
    return limit


class RangeSearch(ABC):
    advice: str

    def __init__(
        self, index: Searchable, shape: tuple[int, ...], values_each: int, mask: Any, workers: Any
    ) -> None:
        self.index = index
        self.shape = shape
        self.everything = slice(0, math.prod(shape))
        self.values_each = values_each
        self.hidden = row_mask(mask, index.n)
        self.workers = worker_count(workers)

    @abstractmethod
    def run(self, batch: slice, out: Listing) -> None: ...

    def keep_own_arguments(self) -> None:
        """Counting and listing must see the same values, whatever is written to the caller's."""
        self.hidden = None if self.hidden is None else self.hidden.copy()

    def batches(self, queries: slice) -> Iterator[tuple[slice, slice]]:
        """Each batch among all the queries, and among these."""
        for part in self.index.batches(queries.stop - queries.start, self.values_each):
            yield slice(queries.start + part.start, queries.start + part.stop), part

    def counts(self, queries: slice) -> Ints:
        counts = np.empty(queries.stop - queries.start, np.int64)
        with self.index.searching(len(counts), 0):
            for batch, part in self.batches(queries):
                self.run(batch, Listing(counts[part]))
        return counts

    def count(self) -> Any:
        return self.counts(self.everything).reshape(self.shape)[()]

    def hits(
        self, queries: slice, counts: Ints, *, distances: bool, sort: bool, bytes_each: int = 16
    ) -> Hits:
        offsets = offsets_of(counts)
        total = int(offsets[-1])
        # The kernels hold one query's hits a second time, and sorting holds them twice more.
        working = (
            int(counts.max(initial=0)) * self.workers * (72 if sort else 8) if distances else 0
        )
        require_memory(total * bytes_each + working, f"{total:,} hits", self.advice)
        hits = Hits(offsets, np.empty(total, np.int64), np.empty(total) if distances else None)
        with self.index.searching(len(counts), total):
            for batch, part in self.batches(queries):
                tally = offsets[part.start : part.stop + 1]
                self.run(batch, Listing(tally, hits.indices, hits.distances, sort))
        return hits

    def list(self, *, distances: bool, sort: bool, bytes_each: int = 16) -> Hits:
        if self.everything.stop * self.values_each <= 2 * STEP_VALUES:  # or it takes much memory
            self.keep_own_arguments()
        counts = self.counts(self.everything)
        return self.hits(
            self.everything, counts, distances=distances, sort=sort, bytes_each=bytes_each
        )

    def iterate(self, max_hits: int, *, sort: bool) -> Iterator[tuple[slice, Hits]]:
        for batch, _ in self.batches(self.everything):
            for piece, counts in bounded_pieces(self.counts(batch), batch.start, max_hits):
                yield piece, self.hits(piece, counts, distances=True, sort=sort)


class RadiusSearch(RangeSearch):
    advice = ITERATE_INSTEAD

    def __init__(
        self,
        index: Searchable,
        x: Any,
        r: Any,
        p: Any,
        mask: Any,
        workers: Any,
        *,
        allow_negative: bool = False,
    ) -> None:
        self.queries, shape = as_queries(x, index.geometry)
        self.radii = radii_for(r, shape, index.geometry, allow_negative=allow_negative)
        self.p = index.norm(p)
        super().__init__(index, shape, index.geometry.dims, mask, workers)

    def keep_own_arguments(self) -> None:
        super().keep_own_arguments()
        self.queries, self.radii = self.queries.copy(), self.radii.copy()

    def run(self, batch: slice, out: Listing) -> None:
        points = self.index.searched(self.queries[batch], batch.start, self.workers)
        radii = self.radii if len(self.radii) == 1 else self.radii[batch]
        self.index.within_radius(points, radii, self.p, self.hidden, out, self.workers)


def box_corners(lo: Any, hi: Any, geometry: Geometry) -> tuple[Floats, Floats, tuple[int, ...]]:
    """Corners as rows, and the shape of the batch. An infinite end leaves that side open."""
    corners, m = [], geometry.m
    for name, corner in (("lo", lo), ("hi", hi)):
        rows, shape = as_queries(corner, geometry, name)
        values = as_floats(rows, name)
        if np.isnan(values).any():
            raise RowError.of(name, int(np.isnan(values).any(axis=1).argmax()), "is NaN or masked")
        corners.append(checked_degrees(values, geometry, name, 0).reshape(*shape, m))
    try:
        low, high = np.broadcast_arrays(*corners)
    except ValueError:
        shapes = " and ".join(str(corner.shape) for corner in corners)
        raise ValueError(f"lo and hi must have matching shapes, not {shapes}") from None
    return low.reshape(-1, m), high.reshape(-1, m), low.shape[:-1]


class BoxSearch(RangeSearch):
    advice = "query fewer boxes at a time as iter_radius does for balls, or use count_box"

    def __init__(self, index: Searchable, lo: Any, hi: Any, mask: Any, workers: Any) -> None:
        self.lo, self.hi, shape = box_corners(lo, hi, index.geometry)
        super().__init__(index, shape, 16 * index.geometry.m, mask, workers)

    def keep_own_arguments(self) -> None:
        super().keep_own_arguments()
        self.lo, self.hi = self.lo.copy(), self.hi.copy()

    def run(self, batch: slice, out: Listing) -> None:
        pieces = self.index.geometry.box_pieces(self.lo[batch], self.hi[batch])
        self.index.within_box(pieces, self.hidden, out, self.workers)
