"""KDTree: one tree, with scipy's methods."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kdstore import single
from kdstore.handle import attribute
from kdstore.index.segment import Index
from kdstore.inputs.arguments import PathLike, absolute_path, real_number
from kdstore.nearest import NearestSearch
from kdstore.queries import PointQueries
from kdstore.search import pairs
from kdstore.search.node import InnerNode, LeafNode, Node
from kdstore.search.ranges import RadiusSearch
from kdstore.storage.container import Container
from kdstore.support.arrays import DType, Floats, Ints
from kdstore.support.forks import late_import

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike


class KDTree(PointQueries[Index]):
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
        axes: Sequence[str] | None = None,
        coords: str | None = None,
        invalid: str = "raise",
        columns: Any = None,
        metadata: Mapping[str, Any] | None = None,
        workers: int = 1,
    ) -> None:
        with late_import:
            from kdstore.building.builder import build_in_memory
            from kdstore.building.options import Options

        options = Options.checked(
            leafsize, split, dtype, axes, coords, boxsize, invalid, columns, metadata, workers
        )
        self._attach(build_in_memory(data, options))

    def _load(self, container: Container) -> Index:
        return Index(container)

    @property
    def leafsize(self) -> int:
        return self._live().schema.leafsize

    @attribute
    def split(self) -> str:
        return self._live().schema.split

    @attribute
    def dtype(self) -> DType:
        """The storage type of the coordinates."""
        return np.dtype(self._live().schema.dtype)

    @property
    def indices(self) -> Ints:
        """Row numbers in leaf order."""
        return self._live().indices

    @property
    def data(self) -> Floats:
        """The points as float64 in the caller's row order, assembled on first use."""
        return self._live().data

    def save(self, path: PathLike) -> None:
        """Write the index to a file, atomically."""
        with late_import:
            from kdstore.building.builder import save

        save(self._live().container, absolute_path(path))

    @property
    def tree(self) -> Node:
        return Node._at(self._live, 0, 0)

    @attribute
    def root(self) -> Node:
        return Node._at(self._live, 0, 0)

    @property
    def size(self) -> int:
        """The number of nodes that a walk from `root` meets."""
        index = self._live()
        size, leaves = index.shape.size, index.shape.leaves
        # In the last level that splits, only nodes with more than `leafsize` points do.
        spill = size - leaves // 2 * index.schema.leafsize
        return 2 * min(leaves, leaves // 2 + max(spill, 1)) - 1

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
        search = NearestSearch(
            self._live(), k, eps, p, distance_upper_bound, workers, mask, return_points
        )
        return search.from_own_points()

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
        index, sort = self._live(), return_sorted is None or bool(return_sorted)
        if mask is None and return_length:
            if (count := single.count(index, x, r, p, workers)) is not None:
                return np.int64(count)
        elif mask is None and (
            hits := single.hits(index, x, r, p, workers, with_distances=False, sort=sort)
        ):
            return hits.indices.tolist()
        search = RadiusSearch(index, x, r, p, mask, workers, allow_negative=True)
        if return_length:
            return search.count()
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
