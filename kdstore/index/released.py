"""Reads the columns of a released index, which lie in row order and apart from the points."""

import numpy as np

from kdstore._native import kernels
from kdstore.columns.packers import bytes_of, kind_of
from kdstore.columns.values import Values
from kdstore.format.integers import NO_GRID, Place
from kdstore.format.released_columns import ReleasedLayout
from kdstore.format.schema import row_bytes_in
from kdstore.index.columns import StoredColumns
from kdstore.storage.container import Container
from kdstore.support.arrays import Ints

_READ_PAST_BYTES = 64


class ColumnPart(StoredColumns):
    """The columns of an index file, or of a file that has nothing else. Its rows count from 0."""

    def __init__(self, container: Container) -> None:
        try:
            specs, self.n, slots, self._runs = ReleasedLayout.from_header(container.header)
        except ValueError as error:
            raise container.damaged(f"its header is malformed: {error}") from error
        super().__init__(container, specs, slots, groups=0)
        self._width = row_bytes_in(container.header)

    def rows_at(self, slots: Ints) -> Ints:
        if self._runs is None or not len(slots):
            return slots
        first_slots, runs = self._floors("run_slots", slots)
        if runs.min() >= 0 and runs.max() < self._runs:
            rows: Ints = self._items("run_rows", runs) + (slots - first_slots)
            if rows.min() >= 0 and rows.max() < self.n:
                return rows
        raise self.container.damaged("its columns' runs of rows do not fit its slots")

    def slots_of(self, rows: Ints) -> Ints:
        """Return the slot of each of its rows, or -1."""
        if self._runs is None:
            return rows
        first_rows, runs = self._floors("run_rows", rows)
        slots = self._items("run_slots", runs.clip(0)) + (rows - first_rows)
        ends = np.minimum(self._items("run_slots", runs + 1), self.slots)
        return np.where((runs >= 0) & (slots >= 0) & (slots < ends), slots, -1)

    def _floors(self, section: str, wanted: Ints) -> Ints:
        return self.container.floors(self.container.unchecked(section), self._width, wanted)

    def _items(self, section: str, indices: Ints) -> Ints:
        return self.container.gather(section, f"<u{self._width}", indices).astype(np.int64)


def column_in_memory(name: str, values: Values) -> kernels.Column:
    """Make a column for the kernels to test, which has no summaries."""
    own, count = values.type, len(values)
    arrays = {"gaps": (values.missing_flags().view(np.uint8), 1)}
    if own.has_bytes:
        text, offsets = values.own_bytes()
        arrays |= {"offsets": (offsets.view(np.uint8), 8), "text": (text, 1)}
    elif not own.length:  # of a vector, only the gaps can be tested
        arrays["values"] = bytes_of(values), own.dtype.itemsize
    places: dict[str, Place] = {}
    end = 0
    for key, (content, width) in arrays.items():
        places[key], end = (end, len(content), width), end + len(content)
    padding = np.zeros(_READ_PAST_BYTES, np.uint8)
    content = np.concatenate([*(x for x, _ in arrays.values()), padding])
    body = kernels.Body(content, None, 0, f"a copy of column {name!r}", 0, None)
    width, texts = (0, count) if own.has_bytes else (own.dtype.itemsize, -1)
    return kernels.Column(
        body, repr(name), count, 0, kind_of(own), width, own.length or 1, texts, NO_GRID, places
    )
