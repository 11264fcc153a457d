"""scipy's queries for pairs of stored points, within a tree or between two."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, SupportsFloat, TypeAlias, overload

from kdstore.handle import Handle
from kdstore.index.snapshot import Snapshot
from kdstore.support.arrays import Array, Ints
from kdstore.support.forks import LateModule

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from kdstore.arguments import scalars
    from kdstore.ingest import agreement
    from kdstore.results import pairs

    Weights: TypeAlias = ArrayLike | tuple[ArrayLike | None, ArrayLike | None] | None
else:
    scalars = LateModule("kdstore.arguments.scalars")
    agreement = LateModule("kdstore.ingest.agreement")
    pairs = LateModule("kdstore.results.pairs")


class PairQueries(Handle):
    def query_ball_tree(
        self,
        other: PairQueries,
        r: SupportsFloat,
        p: float = 2.0,
        eps: float = 0,
        *,
        workers: int = 1,
    ) -> list[list[int]]:
        """List, for each row here, the rows of `other` within `r`, as scipy does.

        `r` is in the coordinates' unit; on the Earth in metres, and on the sky in degrees. `p` and
        `workers` are as for `query`. `eps` is accepted, and the answer is exact.
        """
        ours, theirs = self._paired_with(other)
        return ours.engine.lists_by_row(theirs.engine, r, p, eps, workers)

    @overload
    def query_pairs(
        self,
        r: SupportsFloat,
        p: float = 2.0,
        eps: float = 0,
        output_type: Literal["set"] = "set",
        *,
        mask: ArrayLike | None = None,
        workers: int = 1,
    ) -> set[tuple[int, int]]: ...
    @overload
    def query_pairs(
        self,
        r: SupportsFloat,
        p: float = 2.0,
        eps: float = 0,
        *,
        output_type: Literal["ndarray"],
        mask: ArrayLike | None = None,
        workers: int = 1,
    ) -> Ints: ...
    @overload
    def query_pairs(
        self,
        r: SupportsFloat,
        p: float = 2.0,
        eps: float = 0,
        output_type: Literal["set", "ndarray"] = "set",
        *,
        mask: ArrayLike | None = None,
        workers: int = 1,
    ) -> Any: ...
    def query_pairs(
        self,
        r: SupportsFloat,
        p: float = 2.0,
        eps: float = 0,
        output_type: Literal["set", "ndarray"] = "set",
        *,
        mask: ArrayLike | None = None,
        workers: int = 1,
    ) -> Any:
        """Find the pairs of rows `(i, j)`, with `i < j`, that lie within `r`, as scipy does.

        `r` is in the coordinates' unit; on the Earth in metres, and on the sky in degrees.
        `output_type` is "set", or "ndarray" for an array of two columns, which is quicker. `p`,
        `mask` and `workers` are as for `query`. `eps` is accepted, and the answer is exact.
        """
        as_set = scalars.choice(output_type, "output_type", ("set", "ndarray")) == "set"
        return self._opened().engine.pairs_within(r, p, eps, as_set, mask, workers)

    @overload
    def count_neighbors(
        self,
        other: PairQueries,
        r: float,
        p: float = 2.0,
        weights: None = None,
        cumulative: bool = True,
        *,
        workers: int = 1,
    ) -> int: ...
    @overload
    def count_neighbors(
        self,
        other: PairQueries,
        r: float,
        p: float = 2.0,
        weights: Weights = None,
        cumulative: bool = True,
        *,
        workers: int = 1,
    ) -> float: ...
    @overload
    def count_neighbors(
        self,
        other: PairQueries,
        r: ArrayLike,
        p: float = 2.0,
        weights: Weights = None,
        cumulative: bool = True,
        *,
        workers: int = 1,
    ) -> Array: ...
    def count_neighbors(
        self,
        other: PairQueries,
        r: ArrayLike,
        p: float = 2.0,
        weights: Weights = None,
        cumulative: bool = True,
        *,
        workers: int = 1,
    ) -> Any:
        """Count the pairs of a row here and a row of `other` within each radius, as scipy does.

        If `other` is this tree, each pair counts twice, and each row once with itself. `p` and
        `workers` are as for `query`.

        Args:
            r: One radius or several, in the coordinates' unit; on the Earth in metres, and on the
                sky in degrees.
            weights: One for each row, if `other` is this tree; or a pair of such arrays, of which
                either may be None. A pair of rows then counts as the product of its weights.
            cumulative: False counts only the pairs between each radius and the one before; the
                first count has all up to the first radius.
        """
        return pairs.count_pairs(*self._paired_with(other), r, p, weights, cumulative, workers)

    @overload
    def sparse_distance_matrix(
        self,
        other: PairQueries,
        max_distance: SupportsFloat,
        p: float = 2.0,
        *,
        output_type: Literal["dict"],
        workers: int = 1,
    ) -> dict[tuple[int, int], float]: ...
    @overload
    def sparse_distance_matrix(
        self,
        other: PairQueries,
        max_distance: SupportsFloat,
        p: float = 2.0,
        *,
        output_type: Literal["ndarray"],
        workers: int = 1,
    ) -> Array: ...
    @overload
    def sparse_distance_matrix(
        self,
        other: PairQueries,
        max_distance: SupportsFloat,
        p: float = 2.0,
        output_type: pairs.SparseType = "dok_matrix",
        *,
        workers: int = 1,
    ) -> Any: ...
    def sparse_distance_matrix(
        self,
        other: PairQueries,
        max_distance: SupportsFloat,
        p: float = 2.0,
        output_type: pairs.SparseType = "dok_matrix",
        *,
        workers: int = 1,
    ) -> Any:
        """Return the distances up to `max_distance` from rows here to `other`'s, as scipy does.

        They are in the coordinates' unit; on the Earth in metres, and on the sky in degrees.
        `output_type` is "dict", "ndarray", or with scipy installed "dok_matrix", "coo_matrix",
        "dok_array" or "coo_array". `p` and `workers` are as for `query`.
        """
        both = self._paired_with(other)
        return pairs.sparse_distances(*both, max_distance, p, output_type, workers)

    def _paired_with(self, other: object) -> tuple[Snapshot, Snapshot]:
        if not isinstance(other, PairQueries):
            kind = f"{type(other).__module__}.{type(other).__name__}"
            raise TypeError(f"other must be a kdstore.KDTree, not {kind}")
        ours, theirs = self._opened(), other._opened()
        if ours.geometry != theirs.geometry:
            agreement.check_comparable(ours.geometry, theirs.geometry)
        return ours, theirs
