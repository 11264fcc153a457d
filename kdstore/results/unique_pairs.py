"""Picks pairs so that no query and no row is in two, the nearest first."""

from collections.abc import Sequence

import numpy as np

from kdstore._native import kernels
from kdstore.results.lines import Lines
from kdstore.support.arrays import Flags, Ints


def without_repeats(batches: Sequence[Lines], firsts: Sequence[int]) -> list[Lines]:
    """Keep each pair whose query and row are in no earlier one, by distance, query and row.

    Each batch's lines are by query, distance and row, and number its queries from its first.
    """
    queries = np.concatenate([x.queries + first for x, first in zip(batches, firsts, strict=True)])
    rows = np.concatenate([lines.rows for lines in batches])
    distances = np.concatenate([np.asarray(lines.distances) for lines in batches])
    # Most pairs usually have no rival, and need no sorting.
    kept = _are_alone(queries) & _are_alone(rows)
    rivals = np.flatnonzero(~kept)
    rivals = rivals[distances[rivals].argsort(kind="stable")]
    kept[rivals] = kernels.unique_pairs(
        *(np.unique(x[rivals], return_inverse=True)[1] for x in (queries, rows))
    )
    parts = np.split(kept, np.cumsum([len(lines.rows) for lines in batches])[:-1])
    return [lines.at(np.flatnonzero(own)) for lines, own in zip(batches, parts, strict=True)]


def _are_alone(numbers: Ints) -> Flags:
    last = kernels.places_among(numbers, numbers)
    return np.asarray(np.bincount(last, minlength=len(numbers))[last] == 1)
