"""A tree's clusters, aggregates and normals, none of which lists the neighbours that it is from."""

# The overload for one point comes before that for anything, which it so overlaps.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, SupportsFloat, SupportsIndex, TypeAlias, overload

from kdstore.handle import Handle
from kdstore.support.arrays import Floats, Ints
from kdstore.support.forks import LateModule

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike

    from kdstore.arguments.conditions import Condition
    from kdstore.results import neighbourhoods
    from kdstore.support.progress import Listener
else:
    neighbourhoods = LateModule("kdstore.results.neighbourhoods")

Aggregation: TypeAlias = Literal["sum", "mean", "min", "max"]


class NeighbourhoodQueries(Handle):
    def cluster(
        self,
        radius: SupportsFloat,
        *,
        min_samples: SupportsIndex = 1,
        min_size: SupportsIndex = 1,
        p: float = 2,
        workers: int = 1,
        progress: Listener = False,
    ) -> Ints:
        """Return a label for each row, by DBSCAN; with `min_samples=1`, by friends-of-friends.

        Clusters are numbered from 0 in the order of their lowest core rows. Noise, and a row that
        the tree lacks, is -1. It takes about 21 bytes a point at any radius. The core points and
        the noise are those of scikit-learn's DBSCAN, which gives a border point to the first
        cluster that reaches it, not the nearest.

        Args:
            radius: The greatest distance between neighbours, inclusive, in the unit of `query`.
            min_samples: A core point has so many within the radius, itself included. Any other
                point joins its nearest core point there, ties by row, or else is noise.
            min_size: A cluster of fewer points, border points included, is noise.
            p: The Minkowski norm, from 1 to infinity.
            workers: Threads; -1 is every usable CPU.
            progress: True for a display on standard error, or a callable that takes a Progress.
        """
        return neighbourhoods.cluster(
            self._opened(), radius, min_samples, min_size, p, workers, progress
        )

    @overload
    def aggregate(
        self,
        x: Sequence[float],
        values: str | None = None,
        how: Aggregation = "mean",
        *,
        k: SupportsIndex | None = None,
        radius: ArrayLike | str | None = None,
        power: float = 0,
        where: Condition | None = None,
        p: float = 2,
        workers: int = 1,
        progress: Listener = False,
    ) -> np.float64: ...
    @overload
    def aggregate(
        self,
        x: object,
        values: str | None = None,
        how: Aggregation = "mean",
        *,
        k: SupportsIndex | None = None,
        radius: ArrayLike | str | None = None,
        power: float = 0,
        where: Condition | None = None,
        p: float = 2,
        workers: int = 1,
        progress: Listener = False,
    ) -> Floats: ...
    def aggregate(
        self,
        x: object,
        values: str | None = None,
        how: Aggregation = "mean",
        *,
        k: SupportsIndex | None = None,
        radius: ArrayLike | str | None = None,
        power: float = 0,
        where: Condition | None = None,
        p: float = 2,
        workers: int = 1,
        progress: Listener = False,
    ) -> Any:
        """Sum up a column over each query's neighbours, as a float64 for each query.

        Missing values and NaN are passed over, but count among the `k`; to skip their rows, add
        `where=~col(name).is_missing()`. With no value left the result is NaN, or for a sum 0, as it
        is for a row that the tree lacks. Values are read as float64, which rounds integers beyond
        2^53.

        Args:
            x: Queries, as for `query`; or None for every row, which then leaves itself out.
            values: The name of a column of numbers or booleans, or of an axis; or None for the
                distances. An axis counts as plain numbers, so its mean does not wrap round a period
                or the 180th meridian.
            how: "sum", "mean", "min" or "max".
            k: How many neighbours, as for `match`. It needs this, `radius` or both.
            radius: The greatest distance, inclusive: one number, one for each query, or the name of
                a column of theirs.
            power: For a mean, weights the values by `1 / distance ** power`. Any neighbours at
                distance 0 then decide it alone.
            where: A condition that the neighbours must pass.
            p: The Minkowski norm, from 1 to infinity.
            workers: Threads; -1 is every usable CPU.
            progress: True for a display on standard error, or a callable that takes a Progress.
        """
        reach = neighbourhoods.Reach(k, radius, where, p)
        return neighbourhoods.aggregate(
            self._opened(), x, values, how, power, reach, workers, progress
        )

    def normals(
        self,
        k: SupportsIndex | None = 20,
        *,
        radius: SupportsFloat | None = None,
        workers: int = 1,
        progress: Listener = False,
    ) -> tuple[Floats, Floats]:
        """Return `(normals, eigenvalues)` of each row's neighbourhood, in flat 3-D, each (n, 3).

        A normal is the unit vector along which the points spread least. Its last component that is
        not zero is positive, so it points up, and on a vertical wall rounding decides its side.
        Points on a line get any normal that fits. The eigenvalues, rising, are those of the
        covariance, which is divided by the number of points. Both are NaN for fewer than three
        points, and for a row that the tree lacks. Map coordinates need no centring. In a periodic
        box, each neighbour is taken at its nearest image.

        Args:
            k: How many points, the row's own included; None for all within `radius`.
            radius: The greatest distance of those, inclusive.
            workers: Threads; -1 is every usable CPU.
            progress: True for a display on standard error, or a callable that takes a Progress.
        """
        return neighbourhoods.normals(self._opened(), k, radius, workers, progress)
