"""Neighbour graphs for scikit-learn estimators that take `metric="precomputed"`."""

import math
from numbers import Integral
from typing import Any, Literal, Self, get_args

import numpy as np

import kdstore
from kdstore.arguments.coordinates import limits_of
from kdstore.arguments.numbers import as_array
from kdstore.arguments.units import Measured, unit_of
from kdstore.format.geometry import Geometry
from kdstore.support.extras import needs

with needs("sklearn"):
    from joblib import effective_n_jobs
    from scipy.sparse import csr_array, csr_matrix
    from sklearn import get_config
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["KNeighborsTransformer", "RadiusNeighborsTransformer"]

Mode = Literal["distance", "connectivity"]
Metric = Literal[
    "minkowski", "euclidean", "l2", "manhattan", "cityblock", "l1", "chebyshev", "haversine"
]

_NORMS = {"euclidean": 2, "l2": 2, "manhattan": 1, "cityblock": 1, "l1": 1, "chebyshev": math.inf}
_METRICS = get_args(Metric)
_FLOATS = [np.float64, np.float32]
_GLOBE = Geometry(2, "latlon", None)


class _GraphTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    mode: str
    leaf_size: int | None
    metric: str
    p: float
    n_jobs: int | None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index `X`, and keep the tree as `tree_`."""
        if self.mode not in get_args(Mode):
            raise ValueError(f"mode must be 'distance' or 'connectivity', not {self.mode!r}")
        if self.metric not in _METRICS:
            raise ValueError(f"metric must be one of {', '.join(_METRICS)}; not {self.metric!r}")
        self._check_size()
        workers = effective_n_jobs(self.n_jobs)
        if self.metric == "haversine":
            points = self._in_degrees(X, reset=True)
            self.tree_ = kdstore.KDTree(points, self.leaf_size, coords="latlon", workers=workers)
        else:
            points = validate_data(self, X, dtype=_FLOATS)
            data = points if (unit := unit_of(X)) is None else Measured(points, unit)
            self.tree_ = kdstore.KDTree(data, self.leaf_size, workers=workers)
        self.n_samples_fit_ = self._n_features_out = len(points)
        return self

    def transform(self, X: Any) -> Any:
        """Return a CSR graph from the rows of `X` to their neighbours, nearest first."""
        check_is_fitted(self)
        if self.tree_.coords == "latlon":
            points, p = self._in_degrees(X, reset=False), 2.0
        else:
            if unit_of(X) is not None:  # scikit-learn would drop it
                X = as_array(X, "X", self.tree_.unit)
            points = validate_data(self, X, dtype=_FLOATS, reset=False)
            p = _NORMS.get(self.metric, self.p)
        hits = self._search(points, p, effective_n_jobs(self.n_jobs))
        is_distance = self.mode == "distance"
        values = hits.distances / self._scale() if is_distance else np.ones(len(hits.indices))
        kind = csr_array if get_config().get("sparse_interface") == "sparray" else csr_matrix
        return kind((values, hits.indices, hits.offsets), (len(points), self.n_samples_fit_))

    def _in_degrees(self, X: Any, reset: bool) -> Any:
        radians = X if unit_of(X) is None else as_array(X, "X", "rad")
        points = np.degrees(validate_data(self, radians, dtype=np.float64, reset=reset))
        if points.shape[1] != 2 or (np.abs(points) > limits_of(_GLOBE)).any():
            raise ValueError(
                "the haversine metric takes latitude and longitude, in that order and in radians; "
                "np.radians converts degrees"
            )
        return points

    def _scale(self) -> float:
        """Return the tree's distance for one unit of the metric's: on a sphere, a radian."""
        return _GLOBE.sphere_radius if self.tree_.coords == "latlon" else 1

    def _check_size(self) -> None:
        raise NotImplementedError

    def _search(self, points: Any, p: float, workers: int) -> kdstore.Hits:
        raise NotImplementedError


class KNeighborsTransformer(_GraphTransformer):
    """Transforms points into a graph of their nearest neighbours, as scikit-learn's class does.

    Ties are broken by row, and the input must be dense.

    Args:
        mode: "distance" or "connectivity". The first finds one more, since a row is its own
            neighbour.
        n_neighbors: How many neighbours.
        leaf_size: The most points in a leaf.
        metric: Minkowski, Euclidean, Manhattan, Chebyshev, or "haversine", which takes latitude and
            longitude in radians, and gives radians.
        p: The Minkowski norm.
        n_jobs: Threads, as in scikit-learn.
    """

    def __init__(
        self,
        *,
        mode: Mode = "distance",
        n_neighbors: int = 5,
        leaf_size: int | None = None,
        metric: Metric = "minkowski",
        p: float = 2,
        n_jobs: int | None = None,
    ) -> None:
        self.mode, self.n_neighbors, self.leaf_size = mode, n_neighbors, leaf_size
        self.metric, self.p, self.n_jobs = metric, p, n_jobs

    def _check_size(self) -> None:
        if not isinstance(self.n_neighbors, Integral) or self.n_neighbors < 1:
            raise ValueError(f"n_neighbors must be at least 1, not {self.n_neighbors!r}")

    def _search(self, points: Any, p: float, workers: int) -> kdstore.Hits:
        k = self.n_neighbors + (self.mode == "distance")
        if k > self.n_samples_fit_:
            raise ValueError(
                f"{k} neighbours are needed, but n_samples_fit = {self.n_samples_fit_}"
            )
        distances, rows = self.tree_.query(points, k, p=p, workers=workers)
        return kdstore.Hits(np.arange(len(points) + 1) * k, rows.ravel(), distances.ravel())


class RadiusNeighborsTransformer(_GraphTransformer):
    """Transforms points into a graph of the rows at `radius` or less, as scikit-learn's does.

    `mode`, `leaf_size`, `metric`, `p` and `n_jobs` are as for `KNeighborsTransformer`.
    """

    def __init__(
        self,
        *,
        mode: Mode = "distance",
        radius: float = 1.0,
        leaf_size: int | None = None,
        metric: Metric = "minkowski",
        p: float = 2,
        n_jobs: int | None = None,
    ) -> None:
        self.mode, self.radius, self.leaf_size = mode, radius, leaf_size
        self.metric, self.p, self.n_jobs = metric, p, n_jobs

    def _check_size(self) -> None:
        if not self.radius >= 0:
            raise ValueError(f"radius must be at least 0, not {self.radius!r}")

    def _search(self, points: Any, p: float, workers: int) -> kdstore.Hits:
        # The greatest distance that is still reported as within the radius.
        scale = self._scale()
        near = float(self.radius) * scale
        around = (math.nextafter(near, 0), near, math.nextafter(near, math.inf))
        reach = max(x for x in around if x / scale <= self.radius)
        return self.tree_.query_radius(points, reach, sort=True, p=p, workers=workers)
