"""Which files an index's rows came from."""

import os
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from kdstore.storage.container import Container
from kdstore.support.arrays import Ints

_FIRST, _STOP, _POINTS, _SLOTS = _FIELDS = range(4)


class SourceFile(NamedTuple):
    name: str  # as it was given
    rows: range
    n_indexed: int  # how many of those rows have a point now


class Sources(NamedTuple):
    """Left as they are stored, since a commit should not have to decode thousands."""

    names: bytes = b""  # each ends with a zero
    table: Ints = np.empty((0, len(_FIELDS)), np.int64)

    @classmethod
    def read(cls, container: Container) -> "Sources":
        sections = container.header.sections
        if "source_names" not in sections or "source_rows" not in sections:
            return cls()
        names = container.read("source_names", "u1").tobytes()
        numbers = container.read("source_rows", "<i8")
        if len(numbers) != len(_FIELDS) * names.count(0):
            raise container.damaged("its source files' names and rows do not match")
        return cls(names, numbers.reshape(-1, len(_FIELDS)))

    def sections(self) -> dict[str, bytes]:
        return (
            {"source_names": self.names, "source_rows": self.table.tobytes()} if self.names else {}
        )

    def listed(self) -> list[SourceFile]:
        return [
            SourceFile(os.fsdecode(name), range(first, stop), points)
            for name, (first, stop, points, _) in zip(
                self._split(), self.table.tolist(), strict=True
            )
        ]

    def followed_by(self, files: Sequence[SourceFile], *, with_columns: bool) -> "Sources":
        files = [file for file in files if file.n_indexed or (file.rows and with_columns)]
        if not files:
            return self
        names = b"".join(os.fsencode(file.name) + b"\0" for file in files)
        added = [(x.start, x.stop, points, len(x) * with_columns) for _, x, points in files]
        return Sources(self.names + names, np.vstack([self.table, added]))

    def without(self, points: Ints, slots: Ints) -> "Sources":
        """Less the rising rows that lose a point, and a slot. A file with neither is forgotten."""
        if not self.names:
            return self
        table = self.table.copy()
        for field, rows in ((_POINTS, points), (_SLOTS, slots)):
            table[:, field] -= rows.searchsorted(table[:, _STOP]) - rows.searchsorted(
                table[:, _FIRST]
            )
        left = (table[:, _POINTS] > 0) | (table[:, _SLOTS] > 0)
        if left.all():
            return Sources(self.names, table)
        return Sources(b"".join(x + b"\0" for x in compress(self._split(), left)), table[left])

    def _split(self) -> list[bytes]:
        return self.names.split(b"\0")[:-1]
