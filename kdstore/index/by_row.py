"""A snapshot's points and values, found by their rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kdstore._native import kernels
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.index.contents import Contents
from kdstore.index.members import Member
from kdstore.support.arrays import Bytes, Ints


class ByRow:
    def __init__(self, contents: Contents, kept: Bytes | None, is_in_files: bool) -> None:
        self.types: dict[str, ColumnType] = contents.column_types
        self.numbers = {name: number for number, name in enumerate(self.types)}
        self.native = kernels.Rows(
            contents.summary.n,
            contents.summary.geometry.m,
            _row_ranges(contents.shards),
            _row_ranges(contents.parts),
            tuple(x.dtype for x in self.types.values()),
            kept,
            is_in_files,
            _Opener(contents, list(self.types)),
        )
        self.headings: dict[Any, Any] = {}  # for tables, which would work them out at each call

    def columns(self, rows: Ints) -> list[Values]:
        """Read every column at some rows, from 0 to `n`."""
        read = zip(self.types.values(), self.native.columns(rows), strict=True)
        return [Values(own, *parts) for own, parts in read]


class _Opener(NamedTuple):
    """The callbacks by which the kernels open a member when they first need it."""

    contents: Contents
    names: list[str]

    def shard(self, number: int) -> tuple[kernels.Segment, Bytes | None]:
        shard = self.contents.shards[number]
        return self.contents.live_tree(shard), shard.file.row_finder.table()

    def slots(self, number: int) -> kernels.Slots:
        part = self.contents.parts[number]
        self.contents.columns(part)
        return part.live_slots()

    def column(self, part: int, number: int) -> kernels.Column:
        return self.contents.column(self.contents.parts[part], self.names[number])


def _row_ranges(members: Sequence[Member]) -> Ints:
    return np.array([member.extent.rows for member in members], np.int64)
