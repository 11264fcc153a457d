"""KDTree: the queries that programs call."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from kdstore import pairs
from kdstore.arguments import real_number
from kdstore.handle import Handle
from kdstore.index import Index
from kdstore.nearest import OWN_POINTS, find_nearest, nearest_to_point
from kdstore.node import InnerNode, LeafNode, Node
from kdstore.ranges import DEFAULT_PIECE_HITS, BoxSearch, Hits, RadiusSearch, piece_limit

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

_PLAIN = (int, float)


class KDTree(Handle):
    """An exact k-d tree, built in memory. `kdstore.build` and `kdstore.open` give one in a file.

    The options are those of `kdstore.build`. scipy's `compact_nodes`, `copy_data` and
    `balanced_tree` are accepted and change nothing: the tree is always all three.
    """

    node = Node
    innernode = InnerNode
    leafnode = LeafNode

    def __init__(
        self,
        data: Any,
        leafsize: int | None = None,
        compact_nodes: bool = True,
        copy_data: bool = False,
        balanced_tree: bool = True,
        boxsize: ArrayLike | None = None,
        *,
        split: str = "variance",
        dtype: DTypeLike | None = None,
        coords: str = "cartesian",
        invalid: str = "raise",
        columns: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        workers: int = 1,
    ) -> None:
        # Imported late so that programs that only read start sooner.
        from kdstore.building.builder import build_in_memory
        from kdstore.building.options import Options

        options = Options.checked(
            leafsize, split, dtype, coords, boxsize, invalid, columns, metadata, workers
        )
        self._attach(build_in_memory(data, options))

    @property
    def root(self) -> Node:
        return Node._at(self._live, 0, 0)

    tree = root

    @property
    def size(self) -> int:
        """The number of nodes that a walk from `root` meets."""
        index = self._live()
        size, leaves = index.shape.size, index.shape.leaves
        # In the last level that splits, only nodes with more than `leafsize` points do.
        spill = size - leaves // 2 * index.schema.leafsize
        return 2 * min(leaves, leaves // 2 + max(spill, 1)) - 1

    def query(
        self,
        x: ArrayLike,
        k: Any = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: float = math.inf,
        workers: int = 1,
        *,
        mask: ArrayLike | None = None,
        return_points: bool = False,
    ) -> tuple[Any, ...]:
        """`(distances, rows)` of the `k` nearest neighbours, nearest first and then by row.

        `k` is a count or a list of ranks from 1. A missing neighbour is `(inf, n)`. With `eps`,
        each distance is at most `1 + eps` times the true one. `distance_upper_bound` is strict.
        True in `mask` hides a row. `return_points` adds the neighbours' coordinates.
        """
        index = self._live()
        if (
            type(k) is type(workers) is int
            and 1 <= k <= 1024
            and (workers >= 1 or workers == -1)
            and type(eps) in _PLAIN
            and type(p) in _PLAIN
            and type(distance_upper_bound) in _PLAIN
            and (eps, p, return_points) == (0, 2, False)
            and distance_upper_bound > 0
            and mask is None
            and (found := nearest_to_point(index, x, k, distance_upper_bound))
        ):
            return found
        return find_nearest(index, x, k, eps, p, distance_upper_bound, workers, mask, return_points)

    def query_self(
        self,
        k: Any = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: float = math.inf,
        workers: int = 1,
        *,
        mask: ArrayLike | None = None,
        return_points: bool = False,
    ) -> tuple[Any, ...]:
        """As `query` for every stored row, leaving the row itself out."""
        return find_nearest(
            self._live(), OWN_POINTS, k, eps, p, distance_upper_bound, workers, mask, return_points
        )

    def query_radius(
        self,
        x: ArrayLike,
        r: ArrayLike,
        *,
        sort: bool = False,
        p: float = 2,
        mask: ArrayLike | None = None,
        workers: int = 1,
    ) -> Hits:
        """The rows at distance `r` or less; with `sort`, nearest first and then by row."""
        return RadiusSearch(self._live(), x, r, p, mask, workers).list(
            distances=True, sort=bool(sort)
        )

    def iter_radius(
        self,
        x: ArrayLike,
        r: ArrayLike,
        *,
        sort: bool = False,
        p: float = 2,
        mask: ArrayLike | None = None,
        workers: int = 1,
        max_hits: int = DEFAULT_PIECE_HITS,
    ) -> Iterator[tuple[slice, Hits]]:
        """As `query_radius`, in pieces of at most `max_hits`, or of one query that has more."""
        search = RadiusSearch(self._live(), x, r, p, mask, workers)
        return self._while_live(search.iterate(piece_limit(max_hits), sort=bool(sort)))

    def _while_live(self, pieces: Iterator[tuple[slice, Hits]]) -> Iterator[tuple[slice, Hits]]:
        self._live()
        for piece in pieces:
            yield piece
            self._live()

    def count_radius(
        self,
        x: ArrayLike,
        r: ArrayLike,
        *,
        p: float = 2,
        mask: ArrayLike | None = None,
        workers: int = 1,
    ) -> Any:
        """How many rows lie at distance `r` or less."""
        return RadiusSearch(self._live(), x, r, p, mask, workers).count()

    def query_box(
        self,
        lo: ArrayLike,
        hi: ArrayLike,
        *,
        sort: bool = False,
        mask: ArrayLike | None = None,
        workers: int = 1,
    ) -> Hits:
        """The rows from `lo` to `hi` inclusive. On a circular axis, `lo > hi` wraps round."""
        search = BoxSearch(self._live(), lo, hi, mask, workers)
        return search.list(distances=False, sort=bool(sort), bytes_each=8)

    def count_box(
        self, lo: ArrayLike, hi: ArrayLike, *, mask: ArrayLike | None = None, workers: int = 1
    ) -> Any:
        """How many rows lie from `lo` to `hi` inclusive."""
        return BoxSearch(self._live(), lo, hi, mask, workers).count()

    def query_ball_point(
        self,
        x: ArrayLike,
        r: ArrayLike,
        p: float = 2.0,
        eps: float = 0,
        workers: int = 1,
        return_sorted: bool | None = None,
        return_length: bool = False,
        *,
        mask: ArrayLike | None = None,
    ) -> Any:
        """As scipy: a list of the rows within `r`, or an object array of such lists."""
        real_number(eps, "eps", least=0)
        search = RadiusSearch(self._live(), x, r, p, mask, workers, allow_negative=True)
        if return_length:
            return search.count()
        sort = return_sorted is None or bool(return_sorted)
        lists = pairs.hit_lists(
            search.list(distances=False, sort=sort, bytes_each=pairs.LISTED_BYTES)
        )
        return np.fromiter(lists, object, len(lists)).reshape(search.shape)[()]

    def query_ball_tree(
        self, other: KDTree, r: float, p: float = 2.0, eps: float = 0, *, workers: int = 1
    ) -> list[list[int]]:
        """As scipy: for each row here, a list of the rows of `other` within `r`."""
        real_number(eps, "eps", least=0)
        return pairs.ball_tree(self._live(), _index_of(other), r, p, workers)

    def query_pairs(
        self,
        r: float,
        p: float = 2.0,
        eps: float = 0,
        output_type: str = "set",
        *,
        mask: ArrayLike | None = None,
        workers: int = 1,
    ) -> Any:
        """As scipy: the pairs of rows `(i, j)`, with `i < j`, that lie within `r`."""
        real_number(eps, "eps", least=0)
        return pairs.pairs_within(self._live(), r, p, output_type, mask, workers)

    def count_neighbors(
        self,
        other: KDTree,
        r: ArrayLike,
        p: float = 2.0,
        weights: Any = None,
        cumulative: bool = True,
        *,
        workers: int = 1,
    ) -> Any:
        """As scipy: the number, or total weight, of pairs within each radius."""
        return pairs.count_pairs(self._live(), _index_of(other), r, p, weights, cumulative, workers)

    def sparse_distance_matrix(
        self,
        other: KDTree,
        max_distance: float,
        p: float = 2.0,
        output_type: str = "dok_matrix",
        *,
        workers: int = 1,
    ) -> Any:
        """As scipy: the distances of at most `max_distance` from rows here to rows of `other`."""
        return pairs.sparse_distances(
            self._live(), _index_of(other), max_distance, p, output_type, workers
        )


def _index_of(other: object) -> Index:
    if not isinstance(other, KDTree):
        kind = type(other)
        raise TypeError(f"other must be a kdstore.KDTree, not {kind.__module__}.{kind.__name__}")
    return other._live()
