"""Shares out a condition among blocks of queries: each gets its own part of any array."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import dask.dataframe as dd
import numpy as np

import kdstore
from kdstore.arguments.conditions import Condition, Junction, Negation, Test, condition_in
from kdstore.ingest.adapters import frame_of
from kdstore.integrations.dask.query_values import require_one_each, require_types
from kdstore.integrations.dask.sources import cut


def with_arrays(where: Condition | None, arrays: Iterable[Any]) -> Condition | None:
    """Return the condition with these in place of its arrays of a value for each query."""
    return None if where is None else _rebuilt(where, iter(arrays))


def shared_out(
    tree: kdstore.KDTree, where: Any, x: Any, sizes: Sequence[float], axes: Any = None
) -> tuple[Condition | None, list[list[Any]]]:
    """Check a condition. Return it as for no queries, and the delayed arrays of each block."""
    if where is None or not condition_in(where, "where")._varies:
        return where, [[] for _ in sizes]
    tests = [test for test in where._tests() if test._varies]
    named = [test.operand for test in tests if not _has_array(test)]
    if named and not isinstance(x, dd.DataFrame) and frame_of(x) is not None:
        raise TypeError(
            f"{named[0]!r} needs a Dask data frame, as dask.dataframe.from_pandas makes"
        )
    arrays = [_checked_array(test, x, sum(sizes)) for test in tests if _has_array(test)]
    require_types(tree, x, radius=0, axes=axes, where=with_arrays(where, map(_one_like, arrays)))
    pieces = [cut(values, [int(size) for size in sizes])[1] for values in arrays]
    blocks = [[own[i] for own in pieces] for i in range(len(sizes))]
    return with_arrays(where, [[] for _ in arrays]), blocks


def _has_array(test: Test) -> bool:
    return test._varies and not isinstance(test.operand, kdstore.query_col)


def _rebuilt(own: Condition, arrays: Iterator[Any]) -> Condition:
    if isinstance(own, Negation):
        return ~_rebuilt(own.part, arrays)
    if isinstance(own, Junction):
        return reduce(partial(Junction, own.sign), [_rebuilt(x, arrays) for x in own.parts])
    assert isinstance(own, Test)
    return Test(own.name, own.relation, next(arrays), varies=True) if _has_array(own) else own


def _checked_array(test: Test, x: Any, count: float) -> Any:
    require_one_each(
        test.operand,
        f"what col({test.name!r}) is compared with",
        x,
        count,
        for_frames="assign it to the frame, and compare with query_col(name); isin takes several",
        advice="; isin tests for any of several",
    )
    return test.operand


def _one_like(values: Any) -> Any:
    if not hasattr(values, "dask"):
        return getattr(values, "iloc", values)[:1]
    return [None] if values.dtype.hasobject else np.zeros_like(values._meta, shape=1)
