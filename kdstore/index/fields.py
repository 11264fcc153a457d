"""What the names in a condition stand for: columns, opened as a search needs them, and axes."""

from collections.abc import Callable
from typing import Any

from kdstore._native import kernels
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.index.contents import Contents
from kdstore.index.operands import Operands
from kdstore.index.released import column_in_memory
from kdstore.ingest.names import axis_headings, axis_names
from kdstore.support.arrays import Ints
from kdstore.support.forks import once
from kdstore.support.resources import require_memory

_COPYING_BYTES = 64  # for a value of a released column, if it is short


class Fields:
    def __init__(self, contents: Contents, read: Callable[[Ints, str], Values]) -> None:
        """`read` gives a column's values at some rows. It must not keep this object alive."""
        self._contents, self._read = contents, read
        self._known: dict[tuple[str, bool], tuple[kernels.Field | int, Operands]] = {}

    def get(self, name: str, in_parts: bool = False) -> tuple[kernels.Field | int, Operands]:
        """Return a column or the number of an axis, and what converts values to compare with it."""
        known = self._known.get((name, in_parts))
        return known or once(self._known, (name, in_parts), lambda: self._found(name, in_parts))

    def _found(self, name: str, in_parts: bool) -> tuple[kernels.Field | int, Operands]:
        contents = self._contents
        geometry, types = contents.summary.geometry, contents.column_types
        if own := types.get(name):
            members = contents.holders if in_parts else contents.shards
            is_apart = contents.parts is not None and not in_parts
            opener = _copier(contents, name, self._read) if is_apart else _opener(contents, name)
            field = kernels.Field(len(members), opener, own.has_bytes, bool(own.length))
            return field, Operands(name, own)
        for axes in (axis_headings(geometry), list(axis_names(geometry))):
            if name in axes:
                own = ColumnType(contents.style.dtype, geometry.coordinate_unit)
                return axes.index(name), Operands(name, own)
        raise ValueError(
            f"the index has no column or axis {name!r}: its columns are {list(types)!r:.400}, and "
            f"its axes {axis_headings(geometry)!r:.200}"
        )


def _opener(contents: Contents, name: str) -> Callable[[int], kernels.Column]:
    own = contents.summary.columns[name]
    return lambda number: contents.columns_with(contents.holders[number], name).column(name, own)


def _copier(
    contents: Contents, name: str, read: Callable[[Ints, str], Values]
) -> Callable[[int], kernels.Column]:
    """Return an opener of a released column, which copies a shard's values into leaf order."""
    copies: dict[Any, kernels.Column] = {}

    def copy(number: int) -> kernels.Column:
        segment = contents.segment(contents.shards[number])
        advice = "kdstore.compact(path, compress=True) writes a format that needs no copy"
        require_memory(_COPYING_BYTES * segment.slots, f"a copy of column {name!r}", advice)
        return column_in_memory(name, read(segment.rows(0, segment.slots), name))

    return lambda number: once(copies, number, lambda: copy(number))
