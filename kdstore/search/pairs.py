"""Queries over pairs of stored points, with scipy's results."""

from itertools import pairwise
from typing import Any

import numpy as np

from kdstore.format.shape import GROUP
from kdstore.index.segment import Index
from kdstore.inputs.arguments import choice, distance, distances, row_mask, worker_count
from kdstore.inputs.numbers import as_array, as_floats
from kdstore.inputs.points import check_comparable
from kdstore.search.ranges import ITERATE_INSTEAD, Hits, RadiusSearch, offsets_of
from kdstore.searchable import STEP_VALUES, Listing
from kdstore.support.arrays import Array, Floats, Ints
from kdstore.support.extras import needs
from kdstore.support.forks import collector_paused
from kdstore.support.resources import require_memory

# What one hit costs once it is made of Python objects.
LISTED_BYTES = 56
_KEYED_BYTES = 250

_SPARSE_TYPES = ("dok_matrix", "coo_matrix", "dok_array", "coo_array", "dict", "ndarray")


def hit_lists(hits: Hits) -> list[list[int]]:
    # New lists of integers form no cycles, and collecting as they pile up triples the time.
    with collector_paused():
        return [hits.indices[a:b].tolist() for a, b in pairwise(hits.offsets.tolist())]


def pairs_within(index: Index, r: Any, p: Any, output_type: Any, mask: Any, workers: Any) -> Any:
    as_set = choice(output_type, "output_type", ("set", "ndarray")) == "set"
    radius, hidden = np.array([distance(r, "r", index.geometry)]), row_mask(mask, index.n)
    options = (None, radius, index.norm(p), None if hidden is None else hidden.copy())
    threads = worker_count(workers)
    counts = np.empty(index.shape.size, np.int64)
    with index.container.reading_all():
        index.within_radius(*options, Listing(counts), threads)
        offsets = offsets_of(counts)
        total = int(offsets[-1])
        require_memory(
            total * (_KEYED_BYTES if as_set else 16), f"{total:,} pairs", ITERATE_INSTEAD
        )
        pairs = np.empty((total, 2), np.int64)
        index.within_radius(*options, Listing(offsets, pairs), threads)
    if not as_set:
        return pairs
    found: set[tuple[int, int]] = set()
    for start in range(0, total, STEP_VALUES // 8):
        found.update(zip(*pairs[start : start + STEP_VALUES // 8].T.tolist(), strict=True))
    return found


def _search_from(
    index: Index, other: Index, r: float, p: Any, workers: Any
) -> tuple[Ints, RadiusSearch]:
    """The rows of `index` in leaf order, and a search of `other` from their points."""
    check_comparable(index.geometry, other.geometry)
    with index.container.reading_all():
        points = index.points_at(np.arange(index.shape.size))
    return index.indices, RadiusSearch(other, points, r, p, None, workers, allow_negative=True)


def ball_tree(index: Index, other: Index, r: Any, p: Any, workers: Any) -> list[list[int]]:
    rows, search = _search_from(index, other, distance(r, "r", index.geometry), p, workers)
    require_memory(index.n * LISTED_BYTES, "a list for each row", ITERATE_INSTEAD)
    lists = hit_lists(search.list(distances=False, sort=True, bytes_each=LISTED_BYTES))
    places = np.full(index.n, -1)
    places[rows] = np.arange(len(rows))
    return [lists[place] if place >= 0 else [] for place in places.tolist()]


def sparse_distances(
    index: Index, other: Index, max_distance: Any, p: Any, output_type: Any, workers: Any
) -> Any:
    kind = choice(output_type, "output_type", _SPARSE_TYPES)
    rows, search = _search_from(
        index, other, distance(max_distance, "max_distance", index.geometry), p, workers
    )
    keyed = kind.startswith("d")
    hits = search.list(distances=True, sort=False, bytes_each=_KEYED_BYTES if keyed else 48)
    assert hits.distances is not None
    i, j, v = np.repeat(rows, np.diff(hits.offsets)), hits.indices, hits.distances
    if kind == "dict":
        return dict(zip(zip(i.tolist(), j.tolist(), strict=True), v.tolist(), strict=True))
    if kind == "ndarray":
        entries = np.empty(
            len(v), np.dtype([("i", np.intp), ("j", np.intp), ("v", float)], align=True)
        )
        entries["i"], entries["j"], entries["v"] = i, j, v
        return entries
    with needs("scipy"):
        import scipy.sparse
    make = scipy.sparse.coo_array if kind.endswith("array") else scipy.sparse.coo_matrix
    matrix = make((v, (i, j)), shape=(index.n, other.n))
    return matrix.todok() if keyed else matrix


def count_pairs(
    index: Index, other: Index, r: Any, p: Any, weights: Any, cumulative: bool, workers: Any
) -> Any:
    check_comparable(index.geometry, other.geometry)
    radii = distances(r, "r", index.geometry)
    if radii.ndim > 1:
        raise ValueError("r must be either a single value or a one-dimensional array of values")
    if np.isnan(radii).any():
        raise ValueError("r must not be NaN")
    edges, places = np.unique(radii, return_inverse=True)
    if not cumulative:
        edges, places = radii.reshape(-1), np.arange(radii.size)
        if (edges[1:] < edges[:-1]).any():
            raise ValueError("r must be non-decreasing for non-cumulative counting")
    if weights is not None and not isinstance(weights, tuple):
        if index is not other:
            raise ValueError("two different trees are used: give weights for both in a tuple")
        weights = (weights, weights)
    if weights is not None and len(weights) != 2:
        raise ValueError(
            f"a tuple of weights must have one entry for each tree, not {len(weights)}"
        )
    first, second = weights or (None, None)
    weighted = first is not None or second is not None
    totals: Array = np.zeros(len(edges), np.float64 if weighted else np.int64)
    with index.container.reading_all(), other.container.reading_all():
        index.reader.count_pairs(
            other.reader,
            edges,
            index.norm(p),
            _tree_weights(index, first),
            _tree_weights(other, second),
            None if weighted else totals,
            totals if weighted else None,
            worker_count(workers),
        )
    result = (np.cumsum(totals) if cumulative else totals)[places.reshape(-1)]
    if radii.ndim:
        return result
    return result[0] if weighted else int(result[0])


def _tree_weights(index: Index, weights: Any) -> Floats | None:
    """The weight of each position, then of each node that has a box."""
    if weights is None:
        return None
    by_row = as_floats(as_array(weights, "weights"), "weights", may_round=True)
    if by_row.shape != (index.n,):
        raise ValueError(
            f"weights must have shape ({index.n},), one for each row, not {by_row.shape}"
        )
    shape = index.shape
    by_position = by_row[index.indices]
    if not np.isfinite(by_position).all():
        row = index.indices[~np.isfinite(by_position)].min()
        raise ValueError(f"weights must be finite, but row {row} is NaN, infinite or masked")
    leaf_of = np.repeat(np.arange(shape.leaves), np.diff(shape.leaf_starts(range(shape.leaves))))
    tiers = [np.bincount(leaf_of, by_position, shape.leaves).astype(np.float64)]
    while len(tiers) < shape.tiers:
        tiers.insert(0, tiers[0].reshape(-1, GROUP).sum(axis=1))
    tiers[0] = np.pad(tiers[0], (0, GROUP - len(tiers[0])))
    return np.concatenate([by_position, *tiers])
