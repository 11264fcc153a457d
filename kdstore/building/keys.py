"""Checks that a key column's values are present and unique, and writes the table of them."""

from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np

from kdstore._native import kernels
from kdstore.building.row_values import RowValues
from kdstore.building.sections import Collector
from kdstore.columns.packers import as_sort_keys
from kdstore.columns.sorting import numbered, sorted_integers
from kdstore.columns.stash import Room
from kdstore.columns.values import Values
from kdstore.support.arrays import Ints

_HASH_BITS = 62  # that the sort can take
_MOST_COMPARED = 1024  # of a piece's values that have one hash


def key_table(pieces: Iterable[Values], slots: int, room: Room) -> Collector:
    """Pack the table that leads from each value to its slot."""
    packer = kernels.KeyPacker(slots)
    collector, step = Collector(packer, room), max(1, room.piece_bytes // 16)
    runs = numbered(_hashes(pieces, room))
    entries = (packer.entries(hashes, int(own[0])) for hashes, own in runs if len(own))
    span = range(slots // kernels.SLOTS_IN_A_KEY_BUCKET + 1)
    for buckets, own in sorted_integers(entries, span, room, slots):
        for start in range(0, len(own), step):
            packer.add(buckets[start : start + step], own[start : start + step])
            collector.collect()
    return collector


def require_keys(
    values: RowValues,
    key: str,
    room: Room,
    what: str = "",
    first: int = 0,
    *,
    may_be_empty: bool = True,
) -> None:
    """Raise unless each row has a key of its own. Messages count rows from `first`, in `what`."""
    require_among(key, values.types)
    # Gaps come first, as pandas makes floats of integers that have any.
    for piece, start in with_starts(values.column(key)):
        if not may_be_empty and piece.offsets is not None:
            piece = piece.without(np.diff(piece.offsets) == 0)
        require_present(piece, key, lambda x: values.row_at(x) - first, what, start)
    if not (own := values.types[key]).can_be_key:
        raise TypeError(f"the key {key!r} must hold integers, text or binary, not {own}")
    for suspect in _repeated_hashes(values, key, room):
        rows_of: dict[object, int] = {}
        for piece, start in with_starts(values.column(key)):
            hashes = np.concatenate(list(_hashes([piece], room)))
            places = np.flatnonzero(_sortable(hashes) == suspect)[:_MOST_COMPARED]
            for value, place in zip(piece[places].to_list(), places.tolist(), strict=True):
                row = values.row_at(start + place) - first
                if (other := rows_of.setdefault(value, row)) != row:
                    raise ValueError(
                        f"the key {key!r} is {value!r:.200} in both rows {min(row, other)} and "
                        f"{max(row, other)}{what}, but each row must have its own"
                    )


def require_among(key: str, names: Collection[str]) -> None:
    if key not in names:
        raise ValueError(f"key is {key!r}, but the columns are {list(names)!r:.400}")


def require_present(
    keys: Values, name: str, row_at: Callable[[int], int], what: str = "", start: int = 0
) -> None:
    """Raise if a key is missing. `row_at` gives the row of a place, counted from `start`."""
    if (blank := keys.blank_flags()).any():
        row = row_at(start + int(blank.argmax()))
        raise ValueError(f"the key {name!r} is missing in row {row}{what}, but each needs one")


def _repeated_hashes(values: RowValues, key: str, room: Room) -> Iterator[int]:
    if (count := len(values.rows)) < 2:
        return
    pairs = ((x, x) for x in map(_sortable, _hashes(values.column(key), room)))
    last = -1
    for hashes, _ in sorted_integers(pairs, range(1 << _HASH_BITS), room, count):
        yield from np.unique(hashes[np.diff(hashes, prepend=last) == 0]).tolist()
        last = hashes[-1] if len(hashes) else last


def _hashes(pieces: Iterable[Values], room: Room) -> Iterator[Ints]:
    for values in (as_sort_keys(x) for piece in pieces for x in piece.pieces(room.piece_bytes)):
        yield kernels.key_hashes(values.data, values.offsets)


def _sortable(hashes: Ints) -> Ints:
    return hashes & (1 << _HASH_BITS) - 1


def with_starts(pieces: Iterable[Values]) -> Iterator[tuple[Values, int]]:
    start = 0
    for piece in pieces:
        yield piece, start
        start += len(piece)
