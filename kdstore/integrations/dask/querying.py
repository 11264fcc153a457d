"""Lazy queries. A tree in a file pickles as its path, so that is all the workers are sent."""

import math
import os
import pickle
import re
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, Literal, SupportsFloat, Unpack

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.utils import UNKNOWN_CATEGORIES

import kdstore
from kdstore.arguments.conditions import Condition
from kdstore.arguments.numbers import as_floats
from kdstore.arguments.scalars import flag
from kdstore.arguments.units import unit_of
from kdstore.format.geometry import Geometry
from kdstore.ingest.adapters import frame_of
from kdstore.ingest.batches import as_queries
from kdstore.integrations.dask.conditions import shared_out, with_arrays
from kdstore.integrations.dask.options import (
    AggregateOptions,
    MatchOptions,
    QueryOptions,
    RadiusOptions,
)
from kdstore.integrations.dask.query_values import radius_of_match, shared_radii
from kdstore.integrations.dask.sources import blocks_of
from kdstore.neighbourhood_queries import Aggregation
from kdstore.point_queries import Ranks
from kdstore.results.headings import MATCH_NAMES, free_names

Index = kdstore.KDTree | str | os.PathLike[str]


def query(
    index: Index,
    x: Any,
    k: Ranks = 1,
    *,
    where: Condition | None = None,
    **options: Unpack[QueryOptions],
) -> tuple[Any, ...]:
    """Run `tree.query` on the rows of an (n, m) Dask array or a frame, and return Dask arrays.

    Bad arguments raise at the call, before any task runs. Only a lazy column of objects or
    categories is checked later.

    Args:
        index: A tree in a file, a view of one, a path or a URL. Each worker opens it once.
        x: The queries, with names and units as for the tree.
        k: As for `tree.query`.
        where: A condition. `query_col` needs a Dask frame. An array with a value for each query
            needs queries whose chunk sizes are known, or a frame in memory; the chunks need not
            agree.
        options: Those of `tree.query`.
    """
    tree, blocks, sizes = _prepare(index, x)
    where, arrays = shared_out(tree, where, x, sizes)
    templates = tree.query(_no_queries(tree, x), k, where=where, **options)
    search = _shared(tree, where, options)
    chunks: list[list[Any]] = [[] for _ in templates]
    for block, start, size, own in zip(blocks, _starts(sizes), sizes, arrays, strict=True):
        answer = search.nearest(block, start, own, k)
        for i, like in enumerate(templates):
            chunks[i].append(da.from_delayed(answer[i], (size, *like.shape[1:]), like.dtype))
    return tuple(map(da.concatenate, chunks))


def query_radius(
    index: Index,
    x: Any,
    r: Any,
    *,
    where: Condition | None = None,
    **options: Unpack[RadiusOptions],
) -> Any:
    """Run `tree.query_radius`, and return a Dask data frame of hits: query, index, distance.

    `index`, `x` and `where` are as for `query`. `r` is one radius, or an array of them if the
    queries' chunk sizes are known. The `options` are those of `tree.query_radius`, and
    `return_points` adds a column for each axis.
    """
    tree, blocks, sizes = _prepare(index, x)
    where, arrays = shared_out(tree, where, x, sizes)
    radius, radii = shared_radii(tree, r, "r", x, sizes)
    none = tree.query_radius(_no_queries(tree, x), radius, where=where, **options)
    if math.isnan(sum(sizes)):
        if not isinstance(x, dd.DataFrame):
            raise ValueError("queries cannot be numbered until x.compute_chunk_sizes() is called")
        sizes = dask.compute(*map(dask.delayed(len), blocks))
    search = _shared(tree, where, options)
    numbered = zip(blocks, _starts(sizes), arrays, radii, strict=True)
    return dd.from_delayed([search.within(*own) for own in numbered], _as_frame(none, 0, tree))


def aggregate(
    index: Index,
    x: Any,
    values: str | None = None,
    how: Aggregation = "mean",
    *,
    radius: Any = None,
    where: Condition | None = None,
    **options: Unpack[AggregateOptions],
) -> Any:
    """Run `tree.aggregate` on the rows of an (n, m) Dask array or a frame; return a Dask array.

    `index`, `x` and `where` are as for `query`, and `x` cannot be None. `values`, `how`, `radius`
    and the `options` are those of `tree.aggregate`. An array of radii needs queries whose chunk
    sizes are known.
    """
    if x is None:
        raise TypeError(
            "x=None, for the index's own rows, is only for tree.aggregate: give queries"
        )
    tree, blocks, sizes = _prepare(index, x)
    where, arrays = shared_out(tree, where, x, sizes)
    radii = [None] * len(blocks)
    if radius is not None:
        radius, radii = shared_radii(tree, radius, "radius", x, sizes)
    tree.aggregate(_no_queries(tree, x), values, how, radius=radius, where=where, **options)
    search = _shared(tree, where, {**options, "values": values, "how": how})
    numbered = zip(sizes, blocks, _starts(sizes), arrays, radii, strict=True)
    return da.concatenate(
        [da.from_delayed(search.aggregated(*own), (size,), float) for size, *own in numbered]
    )


def match(
    index: Index,
    frame: Any,
    k: int | None = 1,
    *,
    radius: SupportsFloat | str | None = None,
    columns: Sequence[str] | None = None,
    where: Condition | None = None,
    unique: Literal[False] = False,
    **options: Unpack[MatchOptions],
) -> Any:
    """Run `tree.match` on each partition of a Dask data `frame`, and return a Dask data frame.

    `index` and `where` are as for `query`. `radius` is one distance, or the name of a column of the
    frame. `k`, `columns` and the `options` are those of `tree.match`. `unique` is refused, since
    each partition is matched alone. Integers and booleans that could have a gap get pandas's
    nullable types in every partition.
    """
    if not isinstance(frame, dd.DataFrame):
        raise TypeError(f"frame must be a Dask data frame, not {type(frame).__name__}")
    if flag(unique, "unique"):
        raise ValueError(
            "unique needs all the queries at once, and Dask matches each partition alone: "
            "use tree.match(frame.compute(), ..., unique=True)"
        )
    tree = _opened(index)
    if radius is not None:
        radius = radius_of_match(tree, radius, frame, options.get("axes"))
    given = {**options, "radius": radius, "columns": columns}
    where, _ = shared_out(tree, where, frame, (), options.get("axes"))
    meta = _match_template(tree, frame._meta, k, given | {"where": where})
    search, blocks = _shared(tree, where, given), frame.to_delayed()
    # Each partition waits only for the lengths of those before it, so they can stream.
    starts = accumulate(map(dask.delayed(len), blocks[:-1]), initial=0)
    pieces = [search.matched(*numbered, k, meta) for numbered in zip(blocks, starts, strict=True)]
    # Shown a column of objects, from_delayed would make text of dates.
    untyped = dd.from_delayed(
        pieces, pd.DataFrame(columns=meta.columns, dtype=float), verify_meta=False
    )
    return untyped.map_partitions(lambda lines: lines, meta=meta, enforce_metadata=False)


def _match_template(tree: kdstore.KDTree, frame: Any, k: Any, options: dict[str, Any]) -> Any:
    empty = tree.match(frame, k, **options)
    unnamed: dict[str, Any] = options | {"axes": None, "where": None, "radius": 0}
    meta, ours = empty.to_pandas(), list(tree.match(np.empty((0, tree.m)), k, **unnamed))
    for name in ours[1 if options.get("how") == "left" else len(MATCH_NAMES) :]:
        if meta[name].dtype.kind in "biu":
            meta[name] = pd.array(empty[name])
    # A frame's own unknown categories already have Dask's mark.
    for name in (x for x in ours if empty.column_types[x].categories == ()):
        meta[name] = meta[name].cat.set_categories([UNKNOWN_CATEGORIES])
    theirs = free_names(list(map(str, frame)), ours, "query_", MATCH_NAMES)
    own = zip(theirs, frame.dtypes, strict=True)
    return meta.astype({name: x for name, x in own if name in meta and x.kind in "biuf"})


def _opened(index: Index) -> kdstore.KDTree:
    tree = kdstore.open(index) if isinstance(index, str | os.PathLike) else index
    if tree.path is None:
        raise ValueError("the workers open the index by its path: save it, and pass that path")
    return tree


def _prepare(index: Index, x: Any) -> tuple[Any, list[Any], Sequence[float]]:
    """Return the tree, delayed blocks of queries, and their sizes, which are NaN if unknown."""
    tree = _opened(index)
    if isinstance(x, dd.DataFrame):
        blocks = x.to_delayed()  # fewer than npartitions, if Dask fuses small reads
        return tree, blocks, [math.nan] * len(blocks)
    # Dask would drop names, units and masks; but what has only numbers may be large, and lazy.
    plain = hasattr(x, "dask") or (
        isinstance(getattr(x, "dtype", None), np.dtype)
        and frame_of(x) is None
        and unit_of(x) is None
        and not hasattr(x, "mask")
    )
    if not plain:
        rows, shape = as_queries(x, Geometry.of(tree))
        x = as_floats(rows, "x").reshape(*shape, tree.m)
    points = da.asarray(x)
    if points.ndim != 2 or points.shape[1] != tree.m:
        raise ValueError(f"x must have shape (n, {tree.m}), not {points.shape}")
    return tree, blocks_of(points), points.chunks[0]


def _no_queries(tree: kdstore.KDTree, x: Any) -> Any:
    """Return queries on which bad names, types and options fail before any task runs."""
    return x._meta if isinstance(x, dd.DataFrame) else np.empty((0, tree.m))


def _starts(sizes: Sequence[float]) -> list[int | None]:
    return [None if math.isnan(x) else int(x) for x in np.cumsum([0, *sizes[:-1]])]


def _shared(tree: kdstore.KDTree, where: Condition | None, options: Mapping[str, Any]) -> Any:
    """Wrap the tree as one item of the graph, which each worker holds once for all its tasks."""
    # Dask would hide a ReplacedError from pickling, so it comes now, or else from a worker.
    search = _Search(pickle.dumps(tree), where, dict(options))
    return dask.delayed(search, name=f"kdstore-{uuid.uuid4().hex}", traverse=False)


class _Search:
    """Opens the tree for the first task that needs it."""

    def __init__(
        self, pickled_tree: bytes, where: Condition | None, options: dict[str, Any]
    ) -> None:
        self._arguments = pickled_tree, where, options
        self._tree: kdstore.KDTree = pickle.loads(pickled_tree)
        self._where, self._options, self._opening = where, options, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Search, self._arguments

    def _opened(self) -> kdstore.KDTree:
        with self._opening:
            return self._tree.__enter__()

    def nearest(self, block: Any, start: int | None, arrays: list[Any], k: Any) -> Any:
        where = with_arrays(self._where, arrays)
        with _numbered_from(start):
            return self._opened().query(block, k, where=where, **self._options)

    def aggregated(self, block: Any, start: int | None, arrays: list[Any], radius: Any) -> Any:
        where = with_arrays(self._where, arrays)
        with _numbered_from(start):
            return self._opened().aggregate(block, radius=radius, where=where, **self._options)

    def matched(self, block: Any, start: int, k: int | None, meta: Any) -> Any:
        with _numbered_from(start):
            lines = self._opened().match(block, k, where=self._where, **self._options).to_pandas()
        lines["query"] += start
        numbers = {name: x for name, x in meta.dtypes.items() if not isinstance(x, np.dtype)}
        return lines.astype({name: x for name, x in numbers.items() if x.kind in "biuf"})

    def within(self, block: Any, start: int, arrays: list[Any], r: Any) -> Any:
        where = with_arrays(self._where, arrays)
        with _numbered_from(start):
            hits = self._opened().query_radius(block, r, where=where, **self._options)
        return _as_frame(hits, start, self._tree)


def _as_frame(hits: kdstore.Hits, start: int, tree: kdstore.KDTree) -> Any:
    queries = start + np.repeat(np.arange(len(hits)), np.diff(hits.offsets))
    columns = {"query": queries, "index": hits.indices, "distance": hits.distances}
    if hits.points is not None:
        names = tree.match(np.empty((0, tree.m)))
        columns |= zip(list(names)[len(columns) :][: tree.m], hits.points.T, strict=True)
    return pd.DataFrame(columns)


@contextmanager
def _numbered_from(start: int | None) -> Iterator[None]:
    try:
        yield
    except kdstore.RowError as error:
        what = "in one partition of x," if start is None else "x"
        raise kdstore.RowError.of(what, (start or 0) + error.row, error.cause) from None
    except ValueError as error:
        if start and (own := re.fullmatch(r"(the radius of query )(\d+)(.*)", str(error))):
            raise ValueError(f"{own[1]}{start + int(own[2])}{own[3]}") from None
        raise
