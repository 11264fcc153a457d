"""A tree's queries from points and boxes. Each is one call to the engine."""

# The overloads for one point come before those for anything, which they so overlap.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, SupportsFloat, SupportsIndex, TypeAlias, overload

from kdstore.handle import Handle
from kdstore.support.arrays import DEFAULT_PIECE_HITS, Array, Floats, Ints
from kdstore.support.forks import LateModule

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike

    from kdstore._native import kernels
    from kdstore.arguments.conditions import Condition
    from kdstore.results import hits, restriction
    from kdstore.results.hits import Hits
else:
    hits, restriction = (LateModule(f"kdstore.results.{x}") for x in ("hits", "restriction"))

# A checker cannot see an array's shape, so only a list or a tuple is known to be one point.
Point: TypeAlias = Sequence[float]
Points: TypeAlias = object  # arrays, frames, mappings, geometries and SkyCoords share no type
Ranks: TypeAlias = SupportsIndex | Iterable[SupportsIndex]


class PointQueries(Handle):
    @overload
    def query(
        self,
        x: Point,
        k: Literal[1] = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: SupportsFloat = math.inf,
        workers: int = 1,
        *,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        return_points: Literal[False] = False,
    ) -> tuple[float, np.intp]: ...
    @overload
    def query(
        self,
        x: Point,
        k: Literal[1] = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: SupportsFloat = math.inf,
        workers: int = 1,
        *,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        return_points: Literal[True],
    ) -> tuple[float, np.intp, Floats]: ...
    @overload
    def query(
        self,
        x: Points,
        k: Ranks = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: SupportsFloat = math.inf,
        workers: int = 1,
        *,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        return_points: Literal[False] = False,
    ) -> tuple[Floats, Ints]: ...
    @overload
    def query(
        self,
        x: Points,
        k: Ranks = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: SupportsFloat = math.inf,
        workers: int = 1,
        *,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        return_points: Literal[True],
    ) -> tuple[Floats, Ints, Floats]: ...
    @overload
    def query(
        self,
        x: Points,
        k: Ranks = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: SupportsFloat = math.inf,
        workers: int = 1,
        *,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        return_points: bool,
    ) -> tuple[Any, ...]: ...
    def query(
        self,
        x: Points,
        k: Ranks = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: SupportsFloat = math.inf,
        workers: int = 1,
        *,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        return_points: bool = False,
    ) -> tuple[Any, ...]:
        """Return `(distances, rows)` of the `k` nearest neighbours, by distance and then by row.

        Distances are in the coordinates' unit. On a sphere `x` is in degrees, and distances are
        metres on the Earth and degrees on the sky. A missing neighbour is `(inf, n)`. As in scipy,
        the results have a last axis for the neighbours unless `k` is 1.

        Args:
            x: One point, an array whose last axis is `m`, or a frame.
            k: A count, or a list of ranks from 1.
            eps: Each distance may be up to `1 + eps` times the true one. A sphere is always
                searched exactly.
            p: The Minkowski norm, from 1 to infinity. A sphere has only 2.
            distance_upper_bound: Strict, and in the unit of the distances.
            workers: Threads; -1 is every usable CPU.
            mask: A flag for each row, where True hides it.
            where: A condition that the neighbours must pass, such as `col("open") == True`.
            return_points: Add the neighbours' coordinates, as a third result; NaN for a missing
                one.
        """
        if where is not None:
            options = k, eps, p, distance_upper_bound, workers, mask, return_points
            return restriction.Restriction.of_points(self._opened(), where, x).nearest(x, *options)
        engine = (self._snapshot or self._reopen()).searcher  # a call less than _opened
        return engine.nearest(x, k, eps, p, distance_upper_bound, workers, mask, return_points)

    @overload
    def query_self(
        self,
        k: Ranks = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: SupportsFloat = math.inf,
        workers: int = 1,
        *,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        return_points: Literal[False] = False,
    ) -> tuple[Floats, Ints]: ...
    @overload
    def query_self(
        self,
        k: Ranks = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: SupportsFloat = math.inf,
        workers: int = 1,
        *,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        return_points: Literal[True],
    ) -> tuple[Floats, Ints, Floats]: ...
    @overload
    def query_self(
        self,
        k: Ranks = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: SupportsFloat = math.inf,
        workers: int = 1,
        *,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        return_points: bool,
    ) -> tuple[Any, ...]: ...
    def query_self(
        self,
        k: Ranks = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: SupportsFloat = math.inf,
        workers: int = 1,
        *,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        return_points: bool = False,
    ) -> tuple[Any, ...]:
        """Return `(distances, rows)` of each stored row's nearest other rows.

        A row that has no point has no neighbours. One that `mask` or `where` hides is nobody's
        neighbour, but has its own. In `where`, `query_col` is the row's own value. `k`, `eps`, `p`,
        `distance_upper_bound`, `workers` and `return_points` are as for `query`.
        """
        options = k, eps, p, distance_upper_bound, workers, mask, return_points
        if where is not None:
            return restriction.Restriction.of_own_rows(self._opened(), where).nearest(..., *options)
        return self._opened().engine.nearest_to_own(*options)

    def query_radius(
        self,
        x: Points,
        r: ArrayLike,
        *,
        sort: bool = False,
        p: float = 2,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        workers: int = 1,
        return_points: bool = False,
    ) -> Hits:
        """Find the rows at distance `r` or less, and return them as `Hits`.

        `x`, `p`, `mask`, `where`, `workers` and `return_points` are as for `query`. A result that
        would take over three quarters of the available memory is a MemoryError; `iter_radius` gives
        pieces.

        Args:
            r: One number from 0 up, or one for each query. It is in the coordinates' unit; on the
                Earth in metres, and on the sky in degrees.
            sort: Order each query's hits by distance, and then by row.
        """
        engine = self._searcher(where, x)
        return hits.Hits(*engine.hits_in_balls(x, r, p, mask, workers, sort, return_points))

    def iter_radius(
        self,
        x: Points,
        r: ArrayLike,
        *,
        sort: bool = False,
        p: float = 2,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        workers: int = 1,
        return_points: bool = False,
        max_hits: int = DEFAULT_PIECE_HITS,
    ) -> Iterator[tuple[slice, Hits]]:
        """Yield `query_radius`'s result in pieces: a slice of the flattened queries, and its hits.

        A piece has at most `max_hits`, or one query that has more. `x`, `r`, `sort`, `p`, `mask`,
        `where`, `workers` and `return_points` are as for `query_radius`, and are copied at the
        call.
        """
        options = p, mask, workers, bool(sort), bool(return_points), max_hits
        snapshot = self._live()
        own = None if where is None else restriction.Restriction.of_points(snapshot, where, x)
        engine_from = own.engine if own else lambda first: snapshot.searcher
        return self._while_live(hits.radius_pieces(snapshot, engine_from, x, r, *options))

    @overload
    def count_radius(
        self,
        x: Point,
        r: ArrayLike,
        *,
        p: float = 2,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        workers: int = 1,
    ) -> np.intp: ...
    @overload
    def count_radius(
        self,
        x: Points,
        r: ArrayLike,
        *,
        p: float = 2,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        workers: int = 1,
    ) -> Ints: ...
    def count_radius(
        self,
        x: Points,
        r: ArrayLike,
        *,
        p: float = 2,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        workers: int = 1,
    ) -> Any:
        """Count the rows at distance `r` or less, in the shape of the queries.

        `x`, `r`, `p`, `mask`, `where` and `workers` are as for `query_radius`.
        """
        return self._searcher(where, x).count_in_balls(x, r, p, mask, workers)

    def query_box(
        self,
        lo: Points,
        hi: Points,
        *,
        sort: bool = False,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        workers: int = 1,
        return_points: bool = False,
    ) -> Hits:
        """Find the rows from `lo` to `hi` inclusive, and return them as `Hits` without distances.

        `mask`, `where`, `workers` and `return_points` are as for `query`.

        Args:
            lo: One corner, or one for each box; on a sphere, in degrees. An end may be infinite.
            hi: The opposite corner. On a longitude or a periodic axis, `lo > hi` wraps round, and a
                whole turn or an infinite end takes all. On any other, `lo > hi` is an error.
            sort: Order each box's hits by row.
        """
        engine = self._searcher(where, lo, hi)
        return hits.Hits(*engine.hits_in_boxes(lo, hi, mask, workers, sort, return_points))

    @overload
    def count_box(
        self,
        lo: Point,
        hi: Point,
        *,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        workers: int = 1,
    ) -> np.intp: ...
    @overload
    def count_box(
        self,
        lo: Points,
        hi: Points,
        *,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        workers: int = 1,
    ) -> Ints: ...
    def count_box(
        self,
        lo: Points,
        hi: Points,
        *,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
        workers: int = 1,
    ) -> Any:
        """Count the rows from `lo` to `hi` inclusive, in the shape of the boxes.

        Those, `mask`, `where` and `workers` are as for `query_box`.
        """
        return self._searcher(where, lo, hi).count_in_boxes(lo, hi, mask, workers)

    @overload
    def query_ball_point(
        self,
        x: Point,
        r: ArrayLike,
        p: float = 2.0,
        eps: float = 0,
        workers: int = 1,
        return_sorted: bool | None = None,
        return_length: Literal[False] = False,
        *,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
    ) -> list[int]: ...
    @overload
    def query_ball_point(
        self,
        x: Point,
        r: ArrayLike,
        p: float = 2.0,
        eps: float = 0,
        workers: int = 1,
        return_sorted: bool | None = None,
        *,
        return_length: Literal[True],
        mask: ArrayLike | None = None,
        where: Condition | None = None,
    ) -> np.intp: ...
    @overload
    def query_ball_point(
        self,
        x: Points,
        r: ArrayLike,
        p: float = 2.0,
        eps: float = 0,
        workers: int = 1,
        return_sorted: bool | None = None,
        return_length: Literal[False] = False,
        *,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
    ) -> Array: ...
    @overload
    def query_ball_point(
        self,
        x: Points,
        r: ArrayLike,
        p: float = 2.0,
        eps: float = 0,
        workers: int = 1,
        return_sorted: bool | None = None,
        *,
        return_length: Literal[True],
        mask: ArrayLike | None = None,
        where: Condition | None = None,
    ) -> Ints: ...
    @overload
    def query_ball_point(
        self,
        x: Points,
        r: ArrayLike,
        p: float = 2.0,
        eps: float = 0,
        workers: int = 1,
        return_sorted: bool | None = None,
        return_length: bool = False,
        *,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
    ) -> Any: ...
    def query_ball_point(
        self,
        x: Points,
        r: ArrayLike,
        p: float = 2.0,
        eps: float = 0,
        workers: int = 1,
        return_sorted: bool | None = None,
        return_length: bool = False,
        *,
        mask: ArrayLike | None = None,
        where: Condition | None = None,
    ) -> Any:
        """Return a list of the rows within `r`, or an object array of such lists, as scipy does.

        `x`, `r`, `p`, `mask`, `where` and `workers` are as for `query_radius`, which is quicker on
        a batch.

        Args:
            eps: Accepted, and the answer is exact.
            return_sorted: Each list is in rising order unless this is False.
            return_length: Give only each list's length.
        """
        engine = self._searcher(where, x)
        return engine.lists_in_balls(x, r, p, eps, workers, return_sorted, return_length, mask)

    def _searcher(self, where: Condition | None, *points: Points) -> kernels.Engine:
        snapshot = self._snapshot or self._reopen()
        if where is None:
            return snapshot.searcher
        return restriction.Restriction.of_points(snapshot, where, *points).engine()
