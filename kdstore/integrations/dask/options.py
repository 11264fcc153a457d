"""The options that Dask's calls pass on, as a type checker sees them."""

from collections.abc import Sequence
from typing import Any, SupportsFloat, SupportsIndex, TypedDict

from numpy.typing import ArrayLike, DTypeLike

from kdstore import Coords
from kdstore.arguments.scalars import How, Invalid
from kdstore.format.schema import Split


class BuildOptions(TypedDict, total=False):
    leafsize: int | None
    split: Split
    dtype: DTypeLike | None
    coords: Coords | None
    crs: Any
    boxsize: ArrayLike | None
    compress: bool
    memory: str | float | None
    workers: int


class _SearchOptions(TypedDict, total=False):
    p: float
    workers: int


class QueryOptions(_SearchOptions, total=False):
    eps: float
    distance_upper_bound: SupportsFloat
    mask: ArrayLike | None
    return_points: bool


class RadiusOptions(_SearchOptions, total=False):
    sort: bool
    mask: ArrayLike | None
    return_points: bool


class AggregateOptions(_SearchOptions, total=False):
    k: SupportsIndex | None
    power: float


class MatchOptions(_SearchOptions, total=False):
    how: How
    axes: Sequence[str] | None
    invalid: Invalid
    coordinates: bool
