"""Reads the columns of a released index, which lie in row order and apart from the points."""

import numpy as np

from kdstore.format.released_columns import ReleasedLayout
from kdstore.format.schema import row_bytes_in
from kdstore.index.columns import StoredColumns
from kdstore.storage.container import Container
from kdstore.support.arrays import Ints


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
