"""Forgets the categories that no row has, since one may be all that is left of a deleted row."""

from dataclasses import replace

from kdstore.columns.cast import coded
from kdstore.format.column_types import ColumnType
from kdstore.index.contents import Contents
from kdstore.index.members import Member
from kdstore.support.arrays import Bytes


def without_unused_categories(contents: Contents, kept: Bytes | None = None) -> Contents:
    """Drop the categories that no live row has, or none with a bit in `kept`.

    The same object comes back if no row has been lost. An order is a scale, and stays whole.
    """
    types = contents.summary.columns
    if kept is None and sum(x.live_slots for x in contents.holders) == contents.summary.n:
        return contents
    used = {
        name: own._replace(categories=_used(contents, name, kept))
        for name, own in contents.column_types.items()
        if own.categories and not own.ordered
    }
    if types | used == types:
        return contents
    return replace(contents, summary=contents.summary._replace(columns=types | used))


def lists_forgotten_categories(shard: Member, types: dict[str, ColumnType]) -> bool:
    listed = {name: x.type.categories for name, x in shard.file.columns.specs.items()}
    return any(set(listed.get(x) or ()) - set(types[x].categories or ()) for x in types)


def _used(contents: Contents, name: str, kept: Bytes | None) -> tuple[object, ...]:
    listed = contents.summary.columns[name].categories or ()
    unused = set(listed)
    for values in contents.live_values(name, kept=kept):
        if not (unused := unused.difference(coded(values)[1])):
            break
    return tuple(x for x in listed if x not in unused)
