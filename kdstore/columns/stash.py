"""Columns set aside during long work: in memory while there is room, and then in scratch files."""

import os
import tempfile
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np

from kdstore.columns.values import Values, joined
from kdstore.format.column_types import ColumnType
from kdstore.support import system
from kdstore.support.arrays import Bytes, Ints
from kdstore.support.resources import available_memory

INT64 = ColumnType("int64")

_LEAST_READING_BYTES = 16 << 20
_PIECE_OVERHEAD_BYTES = 512  # of its objects
_MOST_PIECE_BYTES = 1 << 20  # in a file, from which it is read whole


class ScratchFile:
    """Runs of bytes in a file, which is opened for the first of them."""

    def __init__(self, new_file: Callable[[], IO[bytes]]) -> None:
        self._new_file = new_file
        self._file: IO[bytes] | None = None

    def close(self) -> None:
        if self._file:
            self._file.close()

    def store(self, *parts: Any) -> range:
        self._file = self._file or self._new_file()
        start = self._file.seek(0, os.SEEK_END)
        for part in parts:
            self._file.write(part)
        self._file.flush()
        return range(start, self._file.tell())

    def load(self, extent: range) -> Bytes:
        assert self._file is not None
        content = system.read_at(self._file.fileno(), extent.start, len(extent))
        if len(content) < len(extent):
            raise OSError("a scratch file was cut short")
        return np.frombuffer(content, np.uint8)


class Room:
    """The shares of a memory budget that columns may take, and the scratch for the rest."""

    def __init__(
        self, budget_bytes: int, new_file: Callable[[], IO[bytes]], workers: int = 1
    ) -> None:
        self.workers = workers
        self.free_bytes = budget_bytes // 8  # for what is set aside
        self.sorting_bytes = budget_bytes // 4  # for one column on its way into order
        self.piece_bytes = min(
            budget_bytes // 32, 8 << 20
        )  # larger ones only fall out of the cache
        self.new_file, self.shared = new_file, ScratchFile(new_file)

    @classmethod
    @contextmanager
    def for_reading(cls) -> Iterator["Room"]:
        """Make one for a reader, which has no budget and may not write beside its index."""
        with ExitStack() as files:
            budget = max(available_memory() // 2, _LEAST_READING_BYTES)
            yield cls(budget, lambda: files.enter_context(tempfile.TemporaryFile()))

    def take(self, size: int) -> bool:
        """Claim so many bytes of memory, if they are free."""
        has_room = size <= self.free_bytes
        self.free_bytes -= size * has_room
        return has_room


class Stash:
    """A column that is added to piece by piece, and can be read any number of times."""

    def __init__(self, own: ColumnType, room: Room, file: ScratchFile | None = None) -> None:
        """Start empty. What memory cannot hold goes to `file`, or else to the room's."""
        self.type, self.nbytes, self._room = own, 0, room
        self._file, self._held_bytes = file or room.shared, 0
        self._pieces: list[Values | int] = []  # a number is a place in the file
        self._starts = array("q", [0])

    @classmethod
    def apart(cls, own: ColumnType, room: Room) -> "Stash":
        """Make one with a file of its own, whose space `discard` gives back."""
        return cls(own, room, ScratchFile(room.new_file))

    def discard(self) -> None:
        self._pieces.clear()
        self._room.free_bytes += self._held_bytes
        self._held_bytes = 0
        if self._file is not self._room.shared:
            self._file.close()

    @classmethod
    def of_integers(cls, runs: Iterable[Ints], room: Room) -> "Stash":
        stash = cls(INT64, room)
        for run in runs:
            stash.append(Values(INT64, run))
        return stash

    def __len__(self) -> int:
        return self._starts[-1]

    def append(self, values: Values, *, is_borrowed: bool = False) -> None:
        """Add values, which are copied if they are borrowed from someone who may change them."""
        size = values.nbytes
        if len(values) and self._room.take(claimed := size + len(values) + _PIECE_OVERHEAD_BYTES):
            self._held_bytes += claimed
            self._add(values.copy() if is_borrowed else values, values)
        else:
            self.spill(values)

    def spill(self, values: Values) -> None:
        """Add values that go straight to the file."""
        count = -(-values.nbytes // min(_MOST_PIECE_BYTES, self._room.piece_bytes))
        step = max(1, -(-len(values) // max(1, count)))
        for piece in (values[start : start + step] for start in range(0, len(values), step)):
            data, offsets = (piece.data, None) if piece.offsets is None else piece.own_bytes()
            parts = [
                b"" if x is None else np.ascontiguousarray(x).reshape(-1).view(np.uint8).data
                for x in (offsets, data, piece.missing)
            ]
            self._add(self._file.store(array("q", map(len, parts)), *parts).start, piece)

    def __iter__(self) -> Iterator[Values]:
        return self.between(0, len(self))

    def integers(self) -> Iterator[Ints]:
        return (values.data for values in self)

    def between(self, start: int, stop: int) -> Iterator[Values]:
        for number in range(bisect_right(self._starts, start) - 1, len(self._pieces)):
            if (first := self._starts[number]) >= stop:
                return
            values = self._load(number)
            is_whole = start <= first and self._starts[number + 1] <= stop
            yield values if is_whole else values[max(0, start - first) : stop - first]

    def read(self, start: int, stop: int) -> Values:
        pieces = list(self.between(start, stop)) or [Values.all_missing(self.type, 0)]
        return joined(pieces).as_type(self.type)

    def _add(self, piece: Values | int, values: Values) -> None:
        self._pieces.append(piece)
        self._starts.append(len(self) + len(values))
        self.nbytes += values.nbytes

    def _load(self, number: int) -> Values:
        if isinstance(place := self._pieces[number], Values):
            return place
        first, second, third = self._file.load(range(place, place + 24)).view(np.int64).tolist()
        content, own = (
            self._file.load(range(place + 24, place + 24 + first + second + third)),
            self.type,
        )
        data, missing = (
            content[first : first + second],
            content[first + second :].view(bool) if third else None,
        )
        if own.has_bytes:
            return Values(own, data, missing, content[:first].view(np.int64))
        numbers = data.view(own.dtype)
        return Values(own, numbers.reshape(-1, own.length) if own.length else numbers, missing)
