"""scipy's results for pairs of points from two trees."""

from collections import deque
from typing import Any, Literal, get_args

import numpy as np

from kdstore.arguments.labels import require_row_order
from kdstore.arguments.numbers import as_array, as_floats
from kdstore.arguments.scalars import choice, distances
from kdstore.index.snapshot import Snapshot
from kdstore.support.arrays import STEP_VALUES, Array, Floats
from kdstore.support.extras import needs

SparseType = Literal["dok_matrix", "coo_matrix", "dok_array", "coo_array", "dict", "ndarray"]
_ENTRY = np.dtype([("i", np.intp), ("j", np.intp), ("v", float)], align=True)


def sparse_distances(
    first: Snapshot, second: Snapshot, max_distance: Any, p: Any, output_type: Any, workers: Any
) -> Any:
    kind = choice(output_type, "output_type", get_args(SparseType))
    keyed = kind in ("dict", "dok_matrix", "dok_array")
    words = first.engine.distance_entries(second.engine, max_distance, p, keyed, workers)
    entries = words.reshape(-1).view(_ENTRY)
    if kind == "ndarray":
        return entries
    if kind == "dict":
        return _filled({}, entries)
    with needs("scipy"):
        import scipy.sparse
    make, shape = getattr(scipy.sparse, kind), (first.n, second.n)
    if keyed:
        return _filled(make(shape), entries)
    return make((entries["v"].copy(), (entries["i"], entries["j"])), shape=shape)


def _filled(mapping: Any, entries: Array) -> Any:
    """Add the entries in steps, for Ctrl-C, and by setdefault, so a sparse matrix keeps zeros."""
    for start in range(0, len(entries), STEP_VALUES // 16):
        part = entries[start : start + STEP_VALUES // 16]
        keys = zip(part["i"].tolist(), part["j"].tolist(), strict=True)
        deque(map(mapping.setdefault, keys, part["v"].tolist()), maxlen=0)
    return mapping


def count_pairs(
    first: Snapshot, second: Snapshot, r: Any, p: Any, weights: Any, cumulative: bool, workers: Any
) -> Any:
    radii = distances(r, "r", first.geometry)
    if radii.ndim > 1:
        raise ValueError("r must be either a single value or a one-dimensional array of values")
    if np.isnan(radii).any():
        raise ValueError("r must not be NaN")
    order = radii.argsort(kind="stable")
    edges = radii.reshape(-1)[order]
    if not cumulative and (edges != radii).any():
        raise ValueError("r must be non-decreasing for non-cumulative counting")
    own, others = _weights_of_each(first, second, weights)
    if own is None and others is None:
        totals = first.engine.count_by_distance(second.engine, edges, p, cumulative, workers)
    else:
        totals = first.engine.weigh_by_distance(
            second.engine, edges, p, own, others, cumulative, workers
        )
    if radii.ndim:
        return totals[order.argsort()]
    return totals[0] if totals.dtype.kind == "f" else int(totals[0])


def _weights_of_each(first: Snapshot, second: Snapshot, weights: Any) -> list[Floats | None]:
    if not isinstance(weights, tuple):
        if weights is not None and first is not second:
            raise ValueError("two different trees are used: give weights for both in a tuple")
        weights = (weights, weights)
    if len(weights) != 2:
        raise ValueError(
            f"a tuple of weights must have one entry for each tree, not {len(weights)}"
        )
    return [_by_row(weights[0], first.n), _by_row(weights[1], second.n)]


def _by_row(weights: Any, n: int) -> Floats | None:
    if weights is None:
        return None
    require_row_order(weights, "weights")
    by_row = as_floats(as_array(weights, "weights"), "weights", may_round=True)
    if by_row.shape != (n,):
        raise ValueError(f"weights must have shape ({n},), one for each row, not {by_row.shape}")
    return by_row
