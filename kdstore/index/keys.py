"""Finds rows by the values of the key column."""

from typing import Any

import numpy as np

from kdstore.arguments.conditions import is_several
from kdstore.columns.packers import as_sort_keys
from kdstore.index.by_row import ByRow
from kdstore.index.contents import Contents
from kdstore.index.operands import EQUAL
from kdstore.index.snapshot import Snapshot
from kdstore.storage.header import damaged
from kdstore.support.arrays import Ints


def find(snapshot: Snapshot, keys: Any) -> Ints | np.intp:
    """Return the row of each key, in their shape; `n` for one that is absent."""
    by_row = snapshot.by_row()
    if (name := by_row.key) is None:
        raise ValueError("find needs an index that was built with key=, the name of a column")
    operands = by_row.fields.get(name)[1]
    if isinstance(keys, set | frozenset | dict):
        raise TypeError(f"find gives rows in the order of the keys, and {keys!r:.80} has none")
    if hasattr(type(keys), "columns"):
        raise TypeError(f"find takes keys, not a table: give its column, as in table[{name!r}]")
    keys = list(keys) if hasattr(keys, "__next__") else keys
    if not is_several(keys):
        rows = by_row.find(operands.listed([keys]))[0]
        return rows[0] if len(rows) else np.intp(snapshot.n)
    if isinstance(keys, list | tuple) and len(keys) and is_several(keys[0]):
        keys = np.array(keys, object)
    elif getattr(keys, "ndim", 1) > 1:
        keys = np.asanyarray(keys)
    shape = keys.shape if isinstance(keys, np.ndarray) else (len(keys),)
    floors, ties = operands.each(keys, False)
    return by_row.find(floors.without(ties != EQUAL))[0].reshape(shape)


def check_keys(contents: Contents) -> None:
    """Check that the key of each live row leads to that row."""
    if (key := contents.key) is None:
        return
    by_row, own = ByRow(contents, None, True), contents.summary.columns[key]
    for shard in contents.shards:
        for slots, rows in contents.live_slots(shard):
            for values in map(as_sort_keys, contents.columns(shard).read(key, own, slots)):
                if len(wrong := np.flatnonzero(by_row.find(values)[0] != rows[: len(values)])):
                    cause = (
                        f"the key of row {rows[wrong[0]]} is missing, repeated or not in its table"
                    )
                    raise damaged(contents.name, cause)
                rows = rows[len(values) :]
