"""The hits of radius and box queries, whole or in pieces."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.index.snapshot import Snapshot
from kdstore.support.arrays import Flags, Floats, Ints, offsets_of
from kdstore.support.forks import late_import

_COUNTED_AT_ONCE = 1 << 20

# So few queries are answered sooner than a large mask is copied.
_FEW_QUERIES = 256


@dataclass(frozen=True, eq=False)
class Hits:
    """The rows found: query `i` has `indices[offsets[i]:offsets[i + 1]]`, or `hits[i]`.

    `distances` are in the unit of the radius, and None for a box. `points` are in the
    coordinates' unit, and None without `return_points`.
    """

    offsets: Ints
    indices: Ints
    # The call decides whether these are None, so a checker should not ask each use to test them.
    distances: Floats | Any
    points: Floats | Any = None

    def __iter__(self) -> Iterator[Ints]:
        return map(self.__getitem__, range(len(self)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, query: int) -> Ints:
        query = range(len(self))[operator.index(query)]
        return self.indices[self.offsets[query] : self.offsets[query + 1]]


def radius_pieces(
    snapshot: Snapshot,
    engine_from: Callable[[int], kernels.Engine],  # for the queries from one on
    x: Any,
    r: Any,
    p: Any,
    mask: Any,
    workers: Any,
    sort: bool,
    return_points: bool,
    max_hits: Any,
) -> Iterator[tuple[slice, Hits]]:
    """Return the hits in pieces, which later writes to the caller's arrays do not affect."""
    with late_import:
        from kdstore.ingest.gate import Gate

    gate = Gate(snapshot.geometry, snapshot.n)
    points, shape = gate.copied_points(x)
    radii = gate.radii(r, x, shape, False).copy()
    norm, threads = gate.norm(p), gate.workers(workers)
    hidden = None if mask is None else gate.mask(mask)
    limit = gate.most_hits(max_hits)

    def balls(part: slice) -> tuple[Floats, Any, float, Flags | None, int]:
        return points[part], radii[0] if len(radii) == 1 else radii[part], norm, hidden, threads

    def piece(part: slice) -> tuple[slice, Hits]:
        return part, Hits(*engine_from(part.start).hits_in_balls(*balls(part), sort, return_points))

    def pieces() -> Iterator[tuple[slice, Hits]]:
        for first in range(0, len(points), _COUNTED_AT_ONCE):
            counts = engine_from(first).count_in_balls(
                *balls(slice(first, first + _COUNTED_AT_ONCE))
            )
            yield from map(piece, _bounded_runs(counts, first, limit))

    if hidden is None:
        return pieces()
    everything = slice(0, len(points))
    if (
        0 < len(points) <= _FEW_QUERIES
        and engine_from(0).count_in_balls(*balls(everything)).sum() <= limit
    ):
        return iter([piece(everything)])
    hidden = hidden.copy()
    return pieces()


def _bounded_runs(counts: Ints, first: int, max_hits: int) -> Iterator[slice]:
    """Yield runs of queries with at most `max_hits` in all, or single queries that have more."""
    offsets, start = offsets_of(counts), 0
    while start < len(counts):
        limit = min(int(offsets[start]) + max_hits, int(offsets[-1]))
        stop = max(start + 1, int(np.searchsorted(offsets, limit, "right")) - 1)
        yield slice(first + start, first + stop)
        start = stop
