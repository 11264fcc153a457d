"""The trees that people could install instead, each with its default settings."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flannrust
import numpy as np
import oxvox.nns
import pykdtree.kdtree
import pynanoflann
import scipy.spatial
import sklearn.neighbors
from joblib import Parallel, delayed

from benchmarks.workloads import Array


class Peer(NamedTuple):
    build: Callable[[Array, int], Any]  # points, threads
    query: Callable[[Any, Array, int, int], tuple[Array, Array]]  # tree, queries, k, threads
    squared: bool = False  # roots are then taken outside its time


def _nanoflann(points: Array, threads: int) -> Any:
    tree = pynanoflann.KDTree()
    tree.fit(points)
    return tree


def _sklearn_query(tree: Any, queries: Array, k: int, threads: int) -> tuple[Array, Array]:
    """Threads as its own NearestNeighbors uses them."""
    if threads == 1:
        return tree.query(queries, k)
    parts = Parallel(threads, prefer="threads")(
        delayed(tree.query)(part, k) for part in np.array_split(queries, threads)
    )
    return np.vstack([part[0] for part in parts]), np.vstack([part[1] for part in parts])


# pykdtree's threads are OpenMP's, which the suites set with threadpoolctl.
PEERS = {
    "scipy": Peer(
        lambda points, _: scipy.spatial.cKDTree(points),
        lambda tree, x, k, threads: tree.query(x, k, workers=threads),
    ),
    "pykdtree": Peer(
        lambda points, _: pykdtree.kdtree.KDTree(points), lambda tree, x, k, _: tree.query(x, k)
    ),
    "flannrust": Peer(
        lambda points, threads: flannrust.KDTree(points, threads=threads),
        lambda tree, x, k, threads: tree.query(x, k, workers=threads),
        squared=True,
    ),
    "pynanoflann": Peer(_nanoflann, lambda tree, x, k, threads: tree.kneighbors(x, k, threads)),
    "sklearn": Peer(lambda points, _: sklearn.neighbors.KDTree(points), _sklearn_query),
}

# It always has a radius, which here takes in every point.
_OXVOX = Peer(
    lambda points, _: oxvox.nns.OxVoxNNS(points, 1e6, method="kdtree"),
    lambda tree, x, k, threads: tree.find_neighbours(x, k, num_threads=threads)[::-1],
)


def peers_for(points: Array) -> dict[str, Peer]:
    """oxvox takes only float32, in three dimensions."""
    is_for_oxvox = points.dtype == np.float32 and points.shape[1] == 3
    return PEERS | {"oxvox": _OXVOX} if is_for_oxvox else PEERS
