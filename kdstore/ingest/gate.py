"""What the engine asks of Python during a query: to make an argument plain, or word an error.

The engine reads plain numbers, lists and arrays itself, and comes here for anything else.
"""

from typing import Any, NamedTuple

import numpy as np

from kdstore.arguments import scalars as arguments
from kdstore.arguments.coordinates import checked_degrees, checked_rows, require_wrappable
from kdstore.arguments.labels import parts_of, require_same_labels
from kdstore.arguments.numbers import as_floats
from kdstore.format.geometry import Geometry
from kdstore.ingest.batches import as_queries
from kdstore.support import resources
from kdstore.support.arrays import Array, Flags, Floats
from kdstore.support.errors import RowError

_MAX_RANK = 1 << 62
_RANK_BYTES = 64  # as a Python integer, and in one query's answer


class Gate(NamedTuple):
    """Checks the arguments of one tree's queries. The engine calls these methods by name."""

    geometry: Geometry
    n: int

    def points(self, x: Any, name: str = "x") -> Array:
        """Return queries as an array. Real numbers keep their type, which the engine converts."""
        rows, shape = as_queries(x, self.geometry, name)
        is_real = rows.dtype.kind in "iu" or rows.dtype.char in "fd"
        rows = np.asarray(rows) if is_real and not np.ma.is_masked(rows) else as_floats(rows, name)
        rows = np.ascontiguousarray(rows) if len(shape) > 1 else rows
        return rows.reshape(*shape, self.geometry.m)

    def copied_points(self, x: Any) -> tuple[Floats, tuple[int, ...]]:
        """Return checked rows that the caller cannot change, and the shape that they came in."""
        rows, shape = as_queries(x, self.geometry)
        resources.require_memory(
            8 * rows.size, f"a copy of {len(rows):,} queries", "give fewer at a time"
        )
        return checked_rows(as_floats(rows, "x").copy(), self.geometry, "x", 0)[0], shape

    def most_hits(self, max_hits: Any) -> int:
        if (limit := arguments.whole_number(max_hits, "max_hits")) < 1:
            raise ValueError(f"max_hits must be at least 1, not {limit}")
        return limit

    def refuse_point(self, x: Any, row: int) -> None:
        """Raise the error for a query that the engine found unusable."""
        point = as_floats(as_queries(x, self.geometry)[0][row : row + 1], "x", first_row=row)
        checked_rows(point, self.geometry, "x", row)
        require_wrappable(point, self.geometry, "x", [row])

    def corners(self, lo: Any, hi: Any) -> list[Array]:
        """Return the low and high corners of boxes, checked and in one shape."""
        require_same_labels([*parts_of(lo, "lo"), *parts_of(hi, "hi")])
        both = [self._corner(self.points(x, name), name) for x, name in ((lo, "lo"), (hi, "hi"))]
        try:
            matched = np.broadcast_arrays(*both)
        except ValueError:
            shapes = " and ".join(str(corner.shape) for corner in both)
            raise ValueError(f"lo and hi must have matching shapes, not {shapes}") from None
        return [np.ascontiguousarray(x) if x.ndim > 2 else x for x in matched]

    def _corner(self, corner: Array, name: str) -> Floats:
        """Check one corner of each box. An infinite end is allowed, and leaves that side open."""
        rows = as_floats(corner.reshape(-1, self.geometry.m), name)
        if np.isnan(rows).any():
            raise RowError.of(name, int(np.isnan(rows).any(axis=1).argmax()), "is NaN or masked")
        return checked_degrees(rows, self.geometry, name, 0, allows_infinity=True).reshape(
            corner.shape
        )

    def refuse_box(self, lo: Any, hi: Any, row: int) -> None:
        """Raise the error for a box that the engine found unusable."""
        geometry = self.geometry
        low, high = (x.reshape(-1, geometry.m)[row] for x in self.corners(lo, hi))
        wraps = np.array(geometry.boxsize or [0] * geometry.m, bool)
        if geometry.spherical:
            wraps[1 - geometry.latitude_axis] = True
        if (reversed_axes := (low > high) & ~wraps).any():
            axis = reversed_axes.argmax()
            raise ValueError(
                f"a box has lo {low[axis]} above hi {high[axis]} on axis {axis}, "
                "which does not wrap round"
            )
        for name, corner in (("lo", low), ("hi", high)):
            require_wrappable(corner[np.newaxis], geometry, name, [row])

    def ranks(self, k: Any) -> int | list[int]:
        """Return `k` as a count of neighbours, or as a list of their ranks."""
        if k is None:
            raise ValueError("k must be an integer or a sequence of integers")
        listed = isinstance(k, range) or np.ndim(k) == 1
        if listed:
            resources.require_memory(_RANK_BYTES * len(k), f"{len(k):,} ranks", "k may be a count")
        ranks = [min(arguments.whole_number(x, "k"), _MAX_RANK) for x in (k if listed else [k])]
        if not ranks or min(ranks) < 1:
            raise ValueError(f"k must be at least 1, or a list of such ranks; not {k!r:.80}")
        return ranks if listed else ranks[0]

    def norm(self, p: Any) -> float:
        checked = arguments.real_number(p, "p", least=1)
        self.geometry.check_p(checked)
        return checked

    def eps(self, eps: Any) -> float:
        return arguments.real_number(eps, "eps", least=0)

    def distance(self, value: Any, name: str) -> float:
        return arguments.distance(value, name, self.geometry)

    def radii(self, r: Any, x: Any, shape: tuple[int, ...], allow_negative: bool) -> Floats:
        """Return one radius for all the queries `x`, or one for each."""
        require_same_labels([*parts_of(x, "x"), ("r", r)])
        radii = arguments.distances(r, "r", self.geometry)
        if not (radii >= (-np.inf if allow_negative else 0)).all():
            raise ValueError(f"r must be at least 0, not {r if r is None else radii.min()}")
        if radii.size != 1 and radii.shape != shape:
            try:
                radii = np.broadcast_to(radii, shape)
            except ValueError:
                raise ValueError(
                    f"r must be one number, or one for each query {shape}; not shape {radii.shape}"
                ) from None
        return np.ascontiguousarray(radii).reshape(-1)

    def mask(self, mask: Any) -> Flags:
        flags, missing = arguments.row_flags(mask, "mask", "True hides a row", self.n)
        if missing:
            raise ValueError("mask must have no missing flags; fill them with True or False")
        return flags

    def workers(self, workers: Any) -> int:
        return arguments.worker_count(workers)

    def refuse_weight(self, row: int) -> None:
        raise ValueError(f"weights must be finite, but row {row} is NaN, infinite or masked")

    def has_room(self, size: float) -> bool:
        return resources.has_room(size)

    def require_room_for_neighbours(self, size: float, queries: int, columns: int) -> None:
        what = f"{queries:,} queries of {columns:,} neighbours"
        resources.require_memory(size, what, "query in smaller batches")

    def require_room_for_counts(self, queries: int) -> None:
        resources.require_memory(8 * queries, f"{queries:,} counts", "query in smaller batches")

    def require_room_for_balls(self, size: float, count: int, things: str) -> None:
        advice = "iter_radius gives hits in pieces, and count_radius only counts them"
        resources.require_memory(size, f"{count:,} {things}", advice)

    def require_room_for_boxes(self, size: float, count: int, things: str) -> None:
        advice = "query fewer boxes at a time as iter_radius does for balls, or use count_box"
        resources.require_memory(size, f"{count:,} {things}", advice)

    def require_room_for_weights(self, size: float) -> None:
        advice = "a count without weights needs none"
        resources.require_memory(size, "weights in the trees' order", advice)

    def require_room_for_flags(self, size: float) -> None:
        resources.require_memory(size, "a view", "mask= hides rows with no memory of its own")
