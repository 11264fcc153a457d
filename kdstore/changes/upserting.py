"""Keeps an index's keys unique as rows are appended: by refusing a clash, or by deleting it."""

from collections.abc import Iterator

from kdstore.arguments.row_numbers import rising_pieces
from kdstore.building.keys import with_starts
from kdstore.building.row_values import RowValues
from kdstore.changes.deleting import without_rows
from kdstore.changes.member_stores import MemberStore
from kdstore.columns.packers import as_sort_keys
from kdstore.index.by_row import ByRow
from kdstore.index.contents import Contents
from kdstore.index.row_sets import row_sets
from kdstore.support.arrays import Ints

_HELD_BYTES = 256  # of the budget, for each row that waits to be deleted


def with_keys_free(
    contents: Contents, appended: RowValues, store: MemberStore, *, replaces: bool
) -> Contents:
    """Return the contents with no live row that has an appended key. Raise unless it `replaces`."""
    if contents.key is None or not contents.shards:
        return contents
    budget = store.workspace.budget_bytes
    taken = _rows_with_keys(contents, appended, store.workspace.room.piece_bytes, replaces)
    for rows in rising_pieces(taken, budget // _HELD_BYTES):
        for wanted in row_sets([rows], budget):
            contents = without_rows(contents, wanted, store)
    return contents


def _rows_with_keys(
    contents: Contents, appended: RowValues, most_bytes: int, is_allowed: bool
) -> Iterator[Ints]:
    by_row, n, key = ByRow(contents, None, True), contents.summary.n, contents.key
    assert key is not None
    pieces = (piece for values in appended.column(key) for piece in values.pieces(most_bytes))
    for values, start in with_starts(pieces):
        rows = by_row.find(as_sort_keys(values))[0]
        if (is_taken := rows < n).any() and not is_allowed:
            place = int(is_taken.argmax())
            raise ValueError(
                f"the key {key!r} is {values[place : place + 1].to_list()[0]!r:.200} in row "
                f"{start + place} of what is appended, and already in row {rows[place]} of the "
                "index; an upsert replaces such rows"
            )
        yield rows[is_taken]
