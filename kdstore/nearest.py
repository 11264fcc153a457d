"""Nearest-neighbour queries."""

import math
from typing import Any

import numpy as np

from kdstore.arguments import neighbour_ranks, real_number, row_mask, worker_count
from kdstore.arrays import Array
from kdstore.coordinates import as_queries
from kdstore.index import Index
from kdstore.resources import require_memory

OWN_POINTS = object()
_ROW = np.dtype(np.int64)


def nearest_to_point(index: Index, x: Any, k: int, upper_bound: float) -> tuple[Any, ...] | None:
    """One plain point, at a fraction of the general path's fixed cost; None for anything else."""
    geometry = index.geometry
    if type(x) is not np.ndarray:
        if type(x) not in (list, tuple) or len(x) != geometry.m or set(map(type, x)) != {float}:
            return None
        x = np.array(x)
    if x.size != geometry.m or x.shape[-1:] != (x.size,):
        return None
    shape = x.shape[:-1] if k == 1 else (*x.shape[:-1], k)
    distances, rows = np.empty(shape), np.empty(shape, _ROW)
    if not index.reader.nearest_to_point(x, geometry.latitude_axis, upper_bound, distances, rows):
        return None
    return (distances, rows) if shape else (float(distances), rows[()])


def find_nearest(
    index: Index,
    x: Any,
    k: Any,
    eps: Any,
    p: Any,
    upper_bound: Any,
    workers: Any,
    mask: Any,
    return_points: bool,
) -> tuple[Any, ...]:
    """Neighbours of `x`, or with OWN_POINTS of every stored row."""
    n, m = index.schema.n, index.geometry.m
    columns, ranks = neighbour_ranks(k)
    options = (
        index.norm(p),
        ranks,
        real_number(eps, "eps", least=0),
        real_number(upper_bound, "distance_upper_bound"),
        row_mask(mask, n),
    )
    threads = worker_count(workers)
    queries, shape = (None, (n,)) if x is OWN_POINTS else as_queries(x, m)
    count = math.prod(shape)
    require_memory(
        count * columns * 8 * (3 + m if return_points else 2),
        f"{count:,} queries of {columns:,} neighbours",
        "query in smaller batches",
    )
    distances = np.empty((count, columns))
    rows = np.empty((count, columns), np.int64)
    positions = np.empty((count, columns), np.int64) if return_points else None
    deepest = min(n, columns if ranks is None else int(ranks.max()))
    with index.container.reading(index.expected_bytes(count, count * deepest)):
        if queries is None:
            if index.shape.size < n:  # skipped rows have no neighbours
                distances.fill(np.inf)
                rows.fill(n)
            if positions is not None:
                positions.fill(-1)
            index.reader.nearest(None, *options, distances, rows, positions, threads)
        else:
            for batch in index.batches(count, index.geometry.dims):
                points = index.searched(queries[batch], batch.start, threads)
                found_at = None if positions is None else positions[batch]
                index.reader.nearest(
                    points, *options, distances[batch], rows[batch], found_at, threads
                )
        results: list[Array] = [distances, rows]
        if positions is not None:
            results.append(index.points_at(positions))
    return shaped(results, shape if ranks is None and columns == 1 else (*shape, columns))


def shaped(results: list[Array], shape: tuple[int, ...]) -> tuple[Any, ...]:
    """As scipy returns them: a lone neighbour of a lone point is a float and an integer."""
    distances, rows, *points = (result.reshape(shape + result.shape[2:]) for result in results)
    return (distances if shape else float(distances), rows[()], *points)
