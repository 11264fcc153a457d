"""Cuts space into cells of about equal population, from a sample."""

from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]


class Cut(NamedTuple):
    """Points are ordered by (coordinate, row), so that a heap of duplicates can be divided."""

    axis: int
    value: float
    row: int
    left: "Cut | int"  # or the number of a cell
    right: "Cut | int"


def _plan(points: Array, rows: Array, weights: Array, cells: range) -> Cut | int:
    if len(cells) == 1 or len(points) < 2:
        return cells[0]
    offsets = points.astype(np.float64) - points[0]
    axis = int((offsets / (np.abs(offsets).max() or 1)).var(axis=0).argmax())
    order = np.lexsort((rows, points[:, axis]))
    half, totals = len(cells) // 2, np.cumsum(weights[order])
    rank = int(
        np.clip(np.searchsorted(totals, totals[-1] * half / len(cells), "right"), 1, len(order) - 1)
    )
    left, right = (
        _plan(points[side], rows[side], weights[side], numbers)
        for side, numbers in ((order[:rank], cells[:half]), (order[rank:], cells[half:]))
    )
    return Cut(axis, float(points[order[rank], axis]), int(rows[order[rank]]), left, right)


class Cells:
    def __init__(self, points: Array, rows: Array, weights: Array, count: int) -> None:
        self._cuts = _plan(points, rows, weights, range(count))

    def locate(self, points: Array, rows: Array) -> Array:
        cells = np.empty(len(points), np.int32)
        pending = [(self._cuts, np.arange(len(points)))]
        while pending:
            cut, members = pending.pop()
            if isinstance(cut, int):
                cells[members] = cut
            elif len(members):
                values = points[members, cut.axis]
                left = values < cut.value
                tied = np.flatnonzero(values == cut.value)
                left[tied] = rows[members[tied]] < cut.row
                pending += [(cut.left, members[left]), (cut.right, members[~left])]
        return cells
