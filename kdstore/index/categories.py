"""Forgets the categories that no row has, since one may be all that is left of a deleted row."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from kdstore.columns.cast import coded
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.index.contents import Contents, Listed
from kdstore.index.members import Member
from kdstore.support.arrays import Bytes, has_bits, set_bits

_STEP_BYTES = 256 << 10  # small, since the first piece usually has every category


def without_unused_categories(contents: Contents, kept: Bytes | Listed | None = None) -> Contents:
    """Drop the categories that no live row has, or none of those `kept`.

    The same object comes back if no row has been lost. An order is a scale, and stays whole.
    """
    types = contents.summary.columns
    if kept is None and contents.has_every_row:
        return contents
    used = {
        name: _narrowed(own, contents.live_values(name, None, kept, _STEP_BYTES))
        for name, own in contents.column_types.items()
        if own.categories and not own.ordered
    }
    if types | used == types:
        return contents
    return replace(contents, summary=contents.summary._replace(columns=types | used))


def lists_forgotten_categories(shard: Member, types: dict[str, ColumnType]) -> bool:
    listed = {name: x.type.categories for name, x in shard.file.columns.specs.items()}
    return any(set(listed.get(x) or ()) - set(types[x].categories or ()) for x in types)


def with_live_categories(
    own: ColumnType, by_row: Iterable[Values], contents: Contents
) -> ColumnType:
    """Drop the categories that no live row would have, given new values for all the rows."""
    if not own.categories or own.ordered or contents.has_every_row:
        return own
    live = np.zeros(contents.summary.n // 8 + 1, np.uint8)
    for holder in contents.holders:
        for _, rows in contents.live_slots(holder, most_bytes=_STEP_BYTES):
            set_bits(live, rows)

    def live_values() -> Iterator[Values]:
        end = 0
        for values in by_row:
            yield values.without(~has_bits(live, np.arange(end, end := end + len(values))))

    return _narrowed(own, live_values())


def _narrowed(own: ColumnType, pieces: Iterable[Values]) -> ColumnType:
    listed = own.categories or ()
    unused = set(listed)
    for values in pieces:
        if not (unused := unused.difference(coded(values)[1])):
            break
    return own._replace(categories=tuple(x for x in listed if x not in unused))
