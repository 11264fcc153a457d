"""Chooses the scale and offset by which LAS holds an axis as 32-bit integers."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kdstore.index.row_order import LeafOrder
from kdstore.ingest.names import axis_names
from kdstore.support.arrays import Array, Floats
from kdstore.writers.map_axes import MapAxis

_MOST_STEPS = (1 << 31) - 1
_DECIMAL_SCALES = [float(f"1e{-digits}") for digits in range(16)]
_OTHER_SCALES = [*(2.0**-bits for bits in range(1, 41)), *(10.0**x for x in range(1, 16))]

# A reader multiplies and adds, which need not give the float that is nearest to a decimal.
_SLACK = 2 * np.finfo(np.float64).eps


class Grid(NamedTuple):
    scale: float
    offset: float

    def steps(self, values: Floats) -> Floats:
        return np.rint((values - self.offset) / self.scale)

    def reaches(self, ends: Floats) -> bool:
        steps = self.steps(ends)
        return bool(steps[0] >= -_MOST_STEPS - 1 and steps[1] <= _MOST_STEPS)

    def holds(self, points: Array, axis: MapAxis) -> bool:
        """Return whether the points would be read back as they are, but for their last bits."""
        values = axis.of(points)
        back = self.steps(values) * self.scale + self.offset
        if points.dtype == np.float32:
            return np.array_equal((back / axis.factor).astype(np.float32), points[:, axis.number])
        return bool((np.abs(back - values) <= _SLACK * (np.abs(values) + abs(self.offset))).all())


def grid_for(
    stored: LeafOrder, axis: MapAxis, scale: float | None, note: Callable[[str], None]
) -> Grid:
    """Return the source's grid if it holds every point, or else another that does.

    Given a `scale`, return a grid of such steps, to which the points are then rounded.
    """
    name, scaling = axis_names(stored.geometry)[axis.number], stored.geometry.scaling
    own = [Grid(*(x * axis.factor for x in scaling[axis.number]))] if scaling else []
    steps = [scale] if scale else []
    grid = _first_grid(name, lambda: (x for _, x in stored.points()), axis, own, steps)
    if own and not scale and grid != own[0]:
        note(
            f"the source's scale and offset do not hold every {name}, "
            f"so it gets {grid.scale:g} and {grid.offset:.15g}"
        )
    return grid


def grid_for_heights(stored: LeafOrder, name: str, scale: float | None) -> Grid:
    """Return a grid for a column. A `scale` that suits degrees is widened until it reaches."""
    steps = [scale * 10**x for x in range(16)] if scale else []
    return _first_grid(
        name, lambda: (x.data[:, None] for x in stored.column(name)), MapAxis(0, 1), [], steps
    )


def _first_grid(
    name: str,
    read: Callable[[], Iterator[Array]],
    axis: MapAxis,
    own: list[Grid],
    rounding: list[float],
) -> Grid:
    """Return the first grid that holds the points, or that reaches them in steps of `rounding`."""

    def runs() -> Iterator[Array]:
        return filter(len, read())

    extents = [(x.min(), x.max()) for x in map(axis.of, runs())] or [(0, 0)]
    ends = np.array([np.min(extents), np.max(extents)])
    scales = rounding or [*(x.scale for x in own), *_DECIMAL_SCALES, *_OTHER_SCALES]
    offsets = [*(x.offset for x in own), 0.0, float(np.rint(ends.mean()))]
    grids = [Grid(step, offset) for step in scales for offset in offsets]
    grids += [Grid(step, float(ends[0])) for step in scales]  # for steps from an unknown offset
    for grid in dict.fromkeys(grids):
        if grid.reaches(ends) and (rounding or all(grid.holds(x, axis) for x in runs())):
            return grid
    span = f"{name}, from {ends[0]:.15g} to {ends[1]:.15g}"
    fitting = [x for x in _DECIMAL_SCALES if Grid(x, offsets[-1]).reaches(ends)]
    advice = f"; --scale {fitting[-1]:g}, or a larger one, rounds them" if fitting else ""
    cause = f"steps of {scales[0]:g} do not reach" if rounding else "no scale holds every digit of"
    raise ValueError(f"LAS stores coordinates as 32-bit integers, and {cause} {span}{advice}")
