"""Short ways for one plain point, whose search takes less time than the general path's checks.

Each returns None for anything that needs converting, wrapping or an error message.
"""

from typing import Any

import numpy as np

from kdstore.index.segment import Index
from kdstore.search.ranges import Hits
from kdstore.searchable import Searchable
from kdstore.support.arrays import Array

_ROW = np.dtype(np.int64)
_NUMBERS = frozenset((int, float, np.float64))

# Larger results need the general path's checks on memory, and do not notice its fixed cost.
_MOST_RESULTS = 1 << 14


def _plain_point(index: Index, x: Any, p: Any, workers: Any) -> Array | None:
    m = index.geometry.m
    if type(p) not in _NUMBERS or type(workers) is not int or not (workers >= 1 or workers == -1):
        return None
    if type(x) is np.ndarray:
        return x if x.size == m and x.shape[-1:] == (m,) else None
    if type(x) in (list, tuple) and len(x) == m and _NUMBERS.issuperset(map(type, x)):
        return np.array(x, float) if all(-(2**53) < value < 2**53 for value in x) else None
    return None


def nearest(
    index: Searchable, x: Any, k: Any, eps: Any, p: Any, upper_bound: Any, workers: Any
) -> tuple[Any, Any] | None:
    if (
        type(index) is not Index
        or not (type(k) is int and 1 <= k <= _MOST_RESULTS)
        or not (type(eps) in _NUMBERS and eps == 0)
        or not (type(upper_bound) in _NUMBERS and upper_bound > 0)
        or (point := _plain_point(index, x, p, workers)) is None
    ):
        return None
    shape = point.shape[:-1] if k == 1 else (*point.shape[:-1], k)
    distances, rows = np.empty(shape), np.empty(shape, _ROW)
    if not index.reader.nearest_to_point(
        point, index.latitude_axis, p, upper_bound, distances, rows
    ):
        return None
    return (distances, rows) if shape else (float(distances), rows[()])


def _ball_centre(index: Index, x: Any, r: Any, p: Any, workers: Any) -> Array | None:
    """Only a point of shape (m,)."""
    if (
        not (type(r) in _NUMBERS and r >= 0)
        or (point := _plain_point(index, x, p, workers)) is None
    ):
        return None
    return point if point.ndim == 1 else None


def count(index: Searchable, x: Any, r: Any, p: Any, workers: Any) -> int | None:
    if type(index) is not Index or (point := _ball_centre(index, x, r, p, workers)) is None:
        return None
    return index.reader.around_point(point, index.latitude_axis, p, r, None, None, False)


def hits(
    index: Searchable, x: Any, r: Any, p: Any, workers: Any, *, with_distances: bool, sort: bool
) -> Hits | None:
    if type(index) is not Index or (point := _ball_centre(index, x, r, p, workers)) is None:
        return None
    point = point.copy()  # it is read twice
    total = index.reader.around_point(point, index.latitude_axis, p, r, None, None, False)
    if total is None or total > _MOST_RESULTS:
        return None
    rows, distances = np.empty(total, _ROW), np.empty(total) if with_distances else None
    if total:
        index.reader.around_point(point, index.latitude_axis, p, r, rows, distances, sort)
    return Hits(np.array((0, total)), rows, distances)
