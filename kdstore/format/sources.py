"""Which files an index's rows came from."""

import os
from collections.abc import Sequence
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np

from kdstore.storage.container import Container
from kdstore.support.arrays import Ints

_FIRST, _STOP, _POINTS, _SLOTS, _MARK = _FIELDS = range(5)
NO_MARK = 0


class SourceFile(NamedTuple):
    name: str  # a relative path as it was given, or the last part of an absolute one
    rows: range
    n_indexed: int  # how many of those rows have a point now


class Sources(NamedTuple):
    """The list of source files, left encoded so that a commit need not decode thousands."""

    names: bytes = b""  # each ends with a zero
    table: Ints = np.empty((0, len(_FIELDS)), np.int64)

    @classmethod
    def read(cls, container: Container) -> "Sources":
        sections = container.header.sections
        if "source_names" not in sections or "source_rows" not in sections:
            return cls()
        names = container.read("source_names", "u1").tobytes()
        numbers = container.read("source_rows", "<i8")
        count, has_marks = names.count(0), "source_marks" in sections
        marks = container.read("source_marks", "<i8") if has_marks else np.full(count, NO_MARK)
        if (len(numbers), len(marks)) != (_MARK * count, count):
            raise container.damaged("its source files' names and rows do not match")
        return cls(names, np.column_stack([numbers.reshape(count, _MARK), marks]))

    def sections(self) -> dict[str, bytes]:
        if not self.names:
            return {}
        marks = self.table[:, _MARK]
        sections = {"source_names": self.names, "source_rows": self.table[:, :_MARK].tobytes()}
        return sections | ({"source_marks": marks.tobytes()} if marks.any() else {})

    def listed(self) -> list[SourceFile]:
        return [
            SourceFile(os.fsdecode(name), range(first, stop), points)
            for name, (first, stop, points, *_) in zip(
                self._split(), self.table.tolist(), strict=True
            )
        ]

    def marks(self) -> list[int]:
        return list(self.table[:, _MARK].tolist())

    def followed_by(
        self, files: Sequence[SourceFile], marks: Sequence[int], *, with_columns: bool
    ) -> "Sources":
        names = b"".join(os.fsencode(file.name) + b"\0" for file in files)
        added = [
            (rows.start, rows.stop, points, len(rows) * with_columns, mark)
            for (_, rows, points), mark in zip(files, marks, strict=True)
        ]
        return Sources(self.names + names, np.vstack([self.table, added]))

    def without(self, points: Ints, slots: Ints) -> "Sources":
        """Subtract rows that lose a point or a slot, and drop files left with neither."""
        if not self.names:
            return self
        table = self.table.copy()
        for field, rows in ((_POINTS, np.sort(points)), (_SLOTS, np.sort(slots))):
            table[:, field] -= rows.searchsorted(table[:, _STOP]) - rows.searchsorted(
                table[:, _FIRST]
            )
        left = (table[:, _POINTS] > 0) | (table[:, _SLOTS] > 0)
        if left.all():
            return Sources(self.names, table)
        return Sources(b"".join(x + b"\0" for x in compress(self._split(), left)), table[left])

    def with_slots(self, which: Literal["none", "points", "rows"]) -> "Sources":
        """Say which rows have values, once the first column has come or the last has gone."""
        table = self.table.copy()
        counts = {
            "none": table[:, _POINTS] * 0,
            "points": table[:, _POINTS],
            "rows": table[:, _STOP] - table[:, _FIRST],
        }
        table[:, _SLOTS] = counts[which]
        return Sources(self.names, table).without(table[:0, 0], table[:0, 0])

    def _split(self) -> list[bytes]:
        return self.names.split(b"\0")[:-1]
