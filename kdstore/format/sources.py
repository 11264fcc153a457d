"""Which files an index's rows came from."""

import os
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from kdstore.storage.container import Container
from kdstore.support.arrays import Ints

_FIRST, _STOP, _POINTS = range(3)


class SourceFile(NamedTuple):
    name: str  # as it was given
    rows: range
    n_indexed: int  # how many of those rows have a point now


class Sources(NamedTuple):
    """Left as they are stored, since a commit should not have to decode thousands."""

    names: bytes = b""  # each ends with a zero
    table: Ints = np.empty((0, 3), np.int64)

    @classmethod
    def read(cls, container: Container) -> "Sources":
        sections = container.header.sections
        if "source_names" not in sections or "source_rows" not in sections:
            return cls()
        names = container.read("source_names", "u1").tobytes()
        numbers = container.read("source_rows", "<i8")
        if len(numbers) != 3 * names.count(0):
            raise container.damaged("its source files' names and rows do not match")
        return cls(names, numbers.reshape(-1, 3))

    def sections(self) -> dict[str, bytes]:
        return (
            {"source_names": self.names, "source_rows": self.table.tobytes()} if self.names else {}
        )

    def listed(self) -> list[SourceFile]:
        return [
            SourceFile(os.fsdecode(name), range(first, stop), points)
            for name, (first, stop, points) in zip(self._split(), self.table.tolist(), strict=True)
        ]

    def followed_by(self, files: Sequence[SourceFile]) -> "Sources":
        if not files:
            return self
        names = b"".join(os.fsencode(file.name) + b"\0" for file in files)
        added = [(file.rows.start, file.rows.stop, file.n_indexed) for file in files]
        return Sources(self.names + names, np.vstack([self.table, added]))

    def without(self, rows: Ints) -> "Sources":
        """Less the points of these rising rows. A file that has none left is forgotten."""
        if not self.names:
            return self
        table = self.table.copy()
        table[:, _POINTS] -= rows.searchsorted(table[:, _STOP]) - rows.searchsorted(
            table[:, _FIRST]
        )
        left = table[:, _POINTS] > 0
        if left.all():
            return Sources(self.names, table)
        return Sources(b"".join(x + b"\0" for x in compress(self._split(), left)), table[left])

    def _split(self) -> list[bytes]:
        return self.names.split(b"\0")[:-1]
