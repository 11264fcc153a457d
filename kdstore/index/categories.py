"""Forgets the categories that no row has, since one may be all that is left of a deleted row."""

from dataclasses import replace

import numpy as np

from kdstore.format.column_types import ColumnType
from kdstore.index.contents import Contents
from kdstore.index.members import Member
from kdstore.support.arrays import Bytes, has_bits

_STEP_SLOTS = 1 << 14


def without_unused_categories(contents: Contents, kept: Bytes | None = None) -> Contents:
    """Drop the categories that no live row has, or none with a bit in `kept`.

    The same object comes back if no row has been lost. An order is a scale, and stays whole.
    """
    types = contents.summary.columns
    if kept is None and sum(part.live for part in contents.parts) == contents.summary.n:
        return contents
    used = {
        name: own._replace(categories=_used(contents, name, kept))
        for name, own in contents.column_types.items()
        if own.categories and not own.ordered
    }
    if types | used == types:
        return contents
    return replace(contents, summary=contents.summary._replace(columns=types | used))


def lists_forgotten_categories(part: Member, types: dict[str, ColumnType]) -> bool:
    listed = {name: x.type.categories for name, x in part.file.columns.specs.items()}
    return any(set(listed.get(x) or ()) - set(types[x].categories or ()) for x in types)


def _used(contents: Contents, name: str, kept: Bytes | None) -> tuple[object, ...]:
    listed = contents.summary.columns[name].categories or ()
    unused = set(listed)
    for part in contents.parts:
        for start in range(0, part.extent.size, _STEP_SLOTS):
            if not unused:
                return listed
            slots = np.arange(start, min(part.extent.size, start + _STEP_SLOTS))
            slots = slots[~part.has_lost(slots)]
            if kept is not None:
                slots = slots[
                    has_bits(kept, part.extent.rows[0] + contents.columns(part).rows_at(slots))
                ]
            unused -= set(contents.read_slots(part, name, slots).tolist())
            part.file.container.release()
    return tuple(x for x in listed if x not in unused)
