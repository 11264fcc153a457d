"""A snapshot's points and values, found by their rows or by their places.

A *place* is a member's number above one of its slots, and -1 stands for none.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kdstore._native import kernels
from kdstore.columns.values import Parts, Values
from kdstore.format.column_types import ColumnType
from kdstore.index.contents import Contents, Listed
from kdstore.index.members import Member
from kdstore.support.arrays import Bytes, Floats, Ints, has_bits
from kdstore.support.forks import late_import, once
from kdstore.support.resources import has_room

if TYPE_CHECKING:
    from kdstore.index.fields import Fields

# From so many lines, it may pay to read in leaf order and to share out the copying.
MANY_LINES = 1 << 15

# Leaf order pays if there is a line for every so many slots.
_DENSE_SLOTS = 16

_FLOAT64 = ColumnType("float64")


class ByRow:
    kept: Bytes | None
    listed: Listed | None = None  # the rows that are kept, if their places are known

    def __init__(self, contents: Contents, kept: Bytes | None, is_in_files: bool) -> None:
        self.contents, self.kept, self.is_whole = contents, kept, kept is None
        self.types: dict[str, ColumnType] = contents.column_types
        self.numbers = {name: number for number, name in enumerate(self.types)}
        self.is_released = contents.parts is not None
        self.native = kernels.Rows(
            contents.summary.n,
            contents.summary.geometry.m,
            np.array([shard.extent.rows for shard in contents.shards], np.int64),
            len(contents.holders),
            tuple(x.form for x in self.types.values()),
            kept,
            is_in_files,
            _Opener(contents, list(self.types)),
        )
        self.headings: dict[Any, Any] = {}  # for tables, which would work them out at each call
        self.is_direct = not self.is_released  # whether `native` can be asked with no more ado
        self.key, self._is_in_files = contents.key, is_in_files
        self._made: dict[str, Any] = {}
        self._places: dict[tuple[str, ...] | None, kernels.Places] = {}

    @property
    def fields(self) -> "Fields":
        found: Fields = self._made.get("fields") or once(self._made, "fields", self._new_fields)
        return found

    def _new_fields(self) -> "Fields":
        with late_import:
            from kdstore.index.fields import Fields

        contents = self.contents
        return Fields(contents, lambda rows, name: ByRow(contents, None, True).values(rows, name))

    def places_for(self, names: tuple[str, ...] | None) -> kernels.Places:
        """Return what asks a search for places, and has it fetch these columns, or all, too."""

        def made() -> kernels.Places:
            own = () if self.is_released else self.types if names is None else names
            return kernels.Places.for_reading(tuple(self.fields.get(name)[0] for name in own))

        return self._places.get(names) or once(self._places, names, made)

    def find(self, keys: Values) -> tuple[Ints, Ints]:
        """Return the rows and places of some keys, given as sort keys or bytes; else `n` and -1."""
        assert self.key is not None
        rows, places = self.native.find(
            self.numbers[self.key], keys.data, keys.missing, keys.offsets
        )
        return (rows, places) if self.is_whole else self._visible(rows)

    def _visible(self, rows: Ints) -> tuple[Ints, Ints]:
        places = self.places(rows)
        return np.where(places < 0, self.contents.summary.n, rows), places

    def read(
        self,
        rows: Ints,
        places: Ints | None,
        numbers: tuple[int, ...],
        coordinates: bool,
        threads: int = 1,
    ) -> list[Parts]:
        """Read any coordinates, and then some columns, at rows from 0 to `n`.

        `places` are those of the rows in the shards, if they are known.
        """
        if self.is_released:
            axes = (
                self._read(self.contents.shards, self.places(rows, places), (), True, threads)
                if coordinates
                else []
            )
            return axes + self._read(
                self.contents.holders, self.holder_places(rows), numbers, False, threads
            )
        return self._read(
            self.contents.shards, self.places(rows, places), numbers, coordinates, threads
        )

    def values(self, rows: Ints, name: str) -> Values:
        return Values(self.types[name], *self.read(rows, None, (self.numbers[name],), False)[0])

    def points(self, rows: Ints) -> Floats:
        """Read rows' points, which are NaN where there is none."""
        return np.column_stack([data for data, _, _ in self.read(rows, None, (), True)])

    def places(self, rows: Ints, known: Ints | None = None) -> Ints:
        if known is not None:
            return known
        is_cold = len(rows) >= MANY_LINES and not self.fits_in_memory()
        found: Ints = self.native.places(rows, len(rows), is_cold)
        return found

    def holder_places(self, rows: Ints) -> Ints:
        """Find where the rows' values lie, which for a live row is somewhere."""
        if self.contents.parts is None:
            return self.places(rows)
        places = np.full(len(rows), -1)
        for number, part in enumerate(self.contents.parts):
            first, stop = part.extent.rows
            if not len(own := np.flatnonzero((rows >= first) & (rows < stop))):
                continue
            self.contents.columns(part)
            slots = part.file.part.slots_of(rows[own] - first)
            live = (
                (slots >= 0)
                & ~part.is_deleted(slots)
                & (self.kept is None or has_bits(self.kept, rows[own]))
            )
            places[own[live]] = (number << kernels.POSITION_BITS) + slots[live]
        return places

    def fits_in_memory(self) -> bool:
        """Return whether its files could all be cached, so that no page is read twice."""
        return not self._is_in_files or has_room(
            sum(x.file.entry.file_bytes for x in self.contents.members)
        )

    def _read(
        self,
        members: Sequence[Member],
        places: Ints,
        numbers: tuple[int, ...],
        coordinates: bool,
        threads: int,
    ) -> list[Parts]:
        ranks = None
        if len(places) >= MANY_LINES:
            slots = np.array([member.extent.slots for member in members], np.int64)
            if _DENSE_SLOTS * len(places) >= slots.sum():
                places, ranks = kernels.distinct_places(places, slots, threads)
            elif not self.fits_in_memory():
                places, ranks = np.unique(places, return_inverse=True)
        parts = self.native.parts_at(places, coordinates, numbers, threads)
        if ranks is None:
            return parts
        types = list(self.types.values())
        own = [_FLOAT64] * (len(parts) - len(numbers)) + [types[number] for number in numbers]
        return taken([Values(x, *y) for x, y in zip(own, parts, strict=True)], ranks, threads)


def taken(columns: Sequence[Values], places: Ints, threads: int) -> list[Parts]:
    """Return each column's values at the same places."""
    found = (values.taken(places, threads) for values in columns)
    return [(x.data, x.missing, x.offsets) for x in found]


class _Opener(NamedTuple):
    """The callbacks by which the kernels open a member when they first need it."""

    contents: Contents
    names: list[str]

    def shard(self, number: int) -> kernels.Segment:
        return self.contents.live_tree(self.contents.shards[number])

    def order(self, number: int) -> Bytes | None:
        return self.contents.shards[number].file.row_finder.derived_order()

    def column(self, holder: int, number: int) -> kernels.Column:
        contents, name = self.contents, self.names[number]
        columns = contents.columns_with(contents.holders[holder], name)
        return columns.column(name, contents.summary.columns[name])
