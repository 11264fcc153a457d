"""The caller's queries for a join, as batches of checked points with their own columns."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kdstore.arguments.columns import values_of
from kdstore.arguments.coordinates import checked_rows
from kdstore.arguments.numbers import FLOAT64, as_floats
from kdstore.arguments.scalars import (
    INVALID_RULES,
    choice,
    column_names,
)
from kdstore.columns.values import Values
from kdstore.format.geometry import Geometry
from kdstore.ingest.batches import Batches
from kdstore.ingest.options import ReadOptions, Target
from kdstore.support.arrays import Flags, Floats, Ints
from kdstore.support.resources import require_memory


class Queries(NamedTuple):
    points: Floats
    first: int  # the number of the first
    valid: Flags | None  # the others are zeros, and match nothing
    columns: dict[str, Values]
    rows: Ints | None = None  # by which a match names them, if they are a tree's


def queries_in(
    data: Any, geometry: Geometry, axes: Sequence[str] | None, invalid: Any
) -> Iterator[Queries]:
    """Check the arguments now, and then give the data's batches as checked floats."""
    skip = choice(invalid, "invalid", INVALID_RULES) == "skip"
    options = ReadOptions(None if axes is None else column_names(axes, "axes"), skip_invalid=skip)
    return _checked(Batches(data, Target("match", geometry, options)), skip)


def _checked(batches: Batches, skip: bool) -> Iterator[Queries]:
    first = 0
    for unread, given in batches:
        count, m = unread.shape
        if (
            type(unread) is not np.ndarray
            or not unread.flags.c_contiguous
            or unread.dtype != FLOAT64
        ):
            require_memory(8 * count * m, f"a copy of {count:,} queries", "give them in chunks")
        floats = as_floats(unread[:], "data", first_row=first)
        points, valid = checked_rows(
            floats, batches.plan.geometry, "data", first, skip=skip or batches.source.is_checked
        )
        if valid is not None:
            usable, points = points, np.zeros((count, m))
            points[valid] = usable
        yield Queries(
            points,
            first,
            valid,
            {str(name): values_of(name, x, count) for name, x in given.items()},
            None if batches.is_stream else batches.source.row_numbers,
        )
        first += count
