"""Checks values that differ between lazy queries, and gives each block of queries its own."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd

import kdstore
from kdstore.arguments.conditions import is_several
from kdstore.arguments.labels import parts_of, require_same_labels
from kdstore.arguments.scalars import distance, distances
from kdstore.format.geometry import Geometry
from kdstore.integrations.dask.sources import cut


def require_one_each(
    values: Any, what: str, x: Any, count: float, *, for_frames: str, advice: str = ""
) -> None:
    """Refuse an array that cannot be cut as the queries are. `for_frames` says what else to do."""
    if isinstance(x, dd.DataFrame):
        raise TypeError(
            f"{what} cannot be an array, as a Dask data frame's partitions have no known lengths: "
            + for_frames
        )
    is_lazy = hasattr(values, "dask")
    shape = getattr(values.values if isinstance(values, dd.Series) else values, "shape", None)
    shape = shape or (len(values),)
    if math.isnan(count) or (is_lazy and math.isnan(shape[0])):
        raise ValueError(f"x and {what} need known chunk sizes: call compute_chunk_sizes() on them")
    if tuple(shape) != (count,):
        raise ValueError(
            f"{what} has {' by '.join(map(str, shape))} values for {count} queries: give one "
            f"value, or one for each query{advice}"
        )
    require_same_labels([*parts_of(x, "x"), (what, values)])


def shared_radii(
    tree: kdstore.KDTree, radius: Any, name: str, x: Any, sizes: Sequence[float]
) -> tuple[Any, list[Any]]:
    """Check one radius, or one for each query. Return it as for no queries, and for each block."""
    geometry = Geometry.of(tree)
    if not is_several(radius):
        radius = distance(radius, name, geometry)
        return radius, [radius] * len(sizes)
    for_frames = "give both as arrays, as to_dask_array(lengths=True) makes"
    require_one_each(radius, name, x, sum(sizes), for_frames=for_frames)
    if not hasattr(radius, "dask"):
        radius = distances(radius, name, geometry)
    return cut(radius, [int(size) for size in sizes])


def radius_of_match(tree: kdstore.KDTree, radius: Any, frame: Any, axes: Any) -> Any:
    """Check one radius, or the name of a column of the frame, and return what tasks are given."""
    if is_several(radius):
        for_frames = "assign it to the frame, and give that column's name"
        require_one_each(radius, "radius", frame, math.nan, for_frames=for_frames)
    if not isinstance(radius, str):
        return distance(radius, "radius", Geometry.of(tree))
    require_types(tree, frame, radius=radius, axes=axes)
    return radius


def require_types(tree: kdstore.KDTree, x: Any, **options: Any) -> None:
    """Match made-up queries, since a wrong type shows only in a value."""
    sample: Any = np.zeros((1, tree.m))
    if isinstance(x, dd.DataFrame):
        sample = x._meta_nonempty
        for place, own in enumerate(x.dtypes):
            if own == np.dtype(object) or isinstance(own, pd.CategoricalDtype):  # may hold anything
                sample.isetitem(place, None)
    # Any other error may be due to the made-up values. A real one shows with no queries too.
    with suppress(ValueError):
        tree.match(sample, **options)
