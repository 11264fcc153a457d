"""Checks the arguments of `cluster`, `aggregate` and `normals`, and calls the engine."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np

from kdstore._native import kernels
from kdstore.arguments import scalars
from kdstore.arguments.conditions import col, is_several
from kdstore.index.filters import compiled
from kdstore.index.snapshot import Snapshot
from kdstore.ingest.gate import Gate
from kdstore.results.restriction import Restriction
from kdstore.support.arrays import NO_LIMIT, Floats, Ints
from kdstore.support.forks import late_import
from kdstore.support.progress import Listener, Reporter
from kdstore.support.resources import require_memory

AGGREGATIONS = ("sum", "mean", "min", "max")  # in the kernels' order

_CLUSTER_POINT_BYTES = 16  # beside the labels: its set, and the boxes of the core points
_NEIGHBOUR_BYTES = 320  # that a thread keeps for each that it seeks


class Reach(NamedTuple):
    """Which rows are a query's neighbours."""

    k: Any
    radius: Any
    where: Any
    p: Any


def cluster(
    snapshot: Snapshot,
    radius: Any,
    min_samples: Any,
    min_size: Any,
    p: Any,
    workers: Any,
    progress: Listener,
) -> Ints:
    radius = scalars.radius(radius, snapshot.geometry)
    samples, size = _count(min_samples, "min_samples"), _count(min_size, "min_size")
    engine = snapshot.engine
    needed = 8 * snapshot.n + _CLUSTER_POINT_BYTES * engine.live_count
    require_memory(needed, f"clustering {snapshot.n:,} rows", "cluster a view of a part at a time")
    with _reporting(progress) as reporter:
        return engine.cluster(radius, samples, size, p, workers, reporter)


def normals(
    snapshot: Snapshot, k: Any, radius: Any, workers: Any, progress: Listener
) -> tuple[Floats, Floats]:
    if (geometry := snapshot.geometry).m != 3:
        kind = "on a sphere" if geometry.spherical else f"in {geometry.m}-D"
        raise ValueError(f"normals need flat points in 3-D, and these are {kind}")
    count = neighbour_count(k, radius, snapshot, workers)
    radius = math.inf if radius is None else scalars.radius(radius, geometry)
    require_memory(48 * snapshot.n, f"the normals of {snapshot.n:,} rows", "index a part at a time")
    with _reporting(progress) as reporter:
        return snapshot.engine.normals(count, radius, workers, reporter)


def aggregate(
    snapshot: Snapshot,
    x: Any,
    values: Any,
    how: Any,
    power: Any,
    reach: Reach,
    workers: Any,
    progress: Listener,
) -> Any:
    number = AGGREGATIONS.index(scalars.choice(how, "how", AGGREGATIONS))
    if not math.isfinite(power := scalars.real_number(power, "power", least=0)):
        raise ValueError("power must be finite")
    if power and how != "mean":
        raise ValueError(f"power weights a mean, and does not apply to how={how!r}")
    count = neighbour_count(reach.k, reach.radius, snapshot, workers)
    source = None if values is None else source_of(values, snapshot)
    gate = Gate(snapshot.geometry, snapshot.n)
    points = None if x is None else gate.points(x)
    shape = (snapshot.n,) if points is None else points.shape[:-1]
    radii = None
    if isinstance(reach.radius, str) or is_several(reach.radius):
        radii = _radii_of_queries(snapshot, x, reach.radius)
    elif reach.radius is not None:
        radii = np.array([scalars.radius(reach.radius, snapshot.geometry)])
    gate.require_room_for_counts(math.prod(shape))
    engine = _engine(snapshot, x, reach.where)
    with _reporting(progress) as reporter:
        found = engine.aggregate(
            points, source, number, count, radii, power, reach.p, workers, reporter
        )
    return found[()]


def _radii_of_queries(snapshot: Snapshot, x: Any, given: Any) -> Floats:
    with late_import:
        from kdstore.results.query_values import QueryValues

    queries = (
        QueryValues.of_rows(snapshot) if x is None else QueryValues.of_points(snapshot.geometry, x)
    )
    radii = queries.radii(given, snapshot.geometry).copy()
    if x is None and not (radii >= 0).all():  # a row that has no point needs no radius
        radii[np.isnan(snapshot.by_row().points(np.arange(snapshot.n))[:, 0])] = 0
    if (is_wrong := ~(radii >= 0)).any():
        radius = radii[place := int(is_wrong.argmax())]
        cause = "is missing" if math.isnan(radius) else f"must be at least 0, not {radius}"
        raise ValueError(f"the radius of query {place} {cause}")
    return radii


def _engine(snapshot: Snapshot, x: Any, where: Any) -> kernels.Engine:
    """Return one that finds the neighbours beside their values."""
    if where is not None:
        own = (
            Restriction.of_own_rows(snapshot, where)
            if x is None
            else Restriction.of_points(snapshot, where, x)
        )
        return own.engine()
    is_tested = snapshot.condition is not None and x is not None
    return snapshot.searcher if is_tested else snapshot.settled().placed_engine()


def source_of(name: Any, snapshot: Snapshot) -> kernels.Filter:
    if not isinstance(name, str):
        raise TypeError(f"values is the name of a column or an axis, not {name!r:.80}")
    by_row = (snapshot.whole or snapshot).by_row()
    if name == "distance" and name not in by_row.types:
        raise ValueError("the index has no column 'distance': values=None aggregates the distances")
    if (own := by_row.fields.get(name)[1].type).length or own.dtype.kind not in "biuf":
        raise TypeError(f"aggregate needs integers, floats or booleans, and {name!r} is {own}")
    return compiled(~col(name).is_missing(), by_row)


def neighbour_count(k: Any, radius: Any, snapshot: Snapshot, workers: Any) -> int:
    """Return how many to seek; 0 for all within the radius."""
    if k is None:
        if radius is None:
            raise ValueError("give k, the number of neighbours, or a radius, or both")
        return 0
    count = min(_count(k, "k"), snapshot.searcher.live_count + 1)
    if (size := _NEIGHBOUR_BYTES * count) > kernels.SMALL_RESULT_BYTES / 64:
        require_memory(
            size * scalars.worker_count(workers), f"{count:,} neighbours", "give a radius alone"
        )
    return count


def _count(value: Any, name: str) -> int:
    if (count := scalars.whole_number(value, name)) < 1:
        raise ValueError(f"{name} must be at least 1, not {count}")
    return min(count, NO_LIMIT)


@contextmanager
def _reporting(progress: Listener) -> Iterator[Reporter | None]:
    with closing(Reporter(progress)) as reporter:
        yield None if progress is None or progress is False else reporter
