"""Checked reads of the values stored for each row."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kdstore.format.schema import column_section
from kdstore.index.segment import Segment
from kdstore.support.arrays import Array, Flags, Ints, offsets_of


class StoredColumns(NamedTuple):
    types: dict[str, str]
    units: dict[str, str]
    parts: Sequence[Segment]  # each has a run of consecutive rows
    first_rows: Sequence[int] | Ints

    @classmethod
    def of(cls, segment: Segment) -> "StoredColumns":
        specs = segment.columns.values()
        units = {x.name: x.unit for x in specs if x.unit}
        return cls({x.name: x.type for x in specs}, units, [segment], [0])

    def read(self, name: str, rows: Ints) -> tuple[Array, Flags]:
        """The values of existing rows, and flags for those that are missing."""
        kind = self.types[name]
        values: Array = np.zeros(len(rows), object if kind == "text" else kind)
        missing = np.empty(len(rows), bool)
        for number, places in self.by_part(rows):
            part = self.parts[number]
            read, missing[places] = read_rows(part, name, rows[places] - self.first_rows[number])
            if part.columns[name].type == kind:
                values[places] = read
            elif not missing[places].all():  # a run with no values has no type of its own
                raise part.container.damaged(f"its column {name!r} is not {kind}, as in the others")
        return values, missing

    def by_part(self, rows: Ints) -> Sequence[tuple[int, Ints | slice]]:
        if len(self.parts) == 1:
            return [(0, slice(None))]
        numbers = np.searchsorted(self.first_rows, rows, "right") - 1
        # Narrow integers get numpy's radix sort.
        order = np.argsort(numbers.astype(np.min_scalar_type(len(self.parts))), kind="stable")
        ends = offsets_of(np.bincount(numbers))
        return [(i, order[ends[i] : ends[i + 1]]) for i in np.flatnonzero(np.diff(ends)).tolist()]


def read_rows(segment: Segment, name: str, rows: Ints) -> tuple[Array, Flags]:
    container, spec = segment.container, segment.columns[name]
    number = segment.schema.columns.index(spec)
    missing = np.zeros(len(rows), bool)
    if spec.has_missing:
        missing = container.gather(column_section(number, "missing"), "u1", rows) != 0
    if spec.type != "text":
        stored = "u1" if spec.type == "bool" else spec.type
        values = container.gather(column_section(number, "values"), stored, rows)
        return values.astype(spec.type, copy=False), missing
    starts, stops = (
        container.gather(column_section(number, "offsets"), "<i8", rows + step) for step in (0, 1)
    )
    if ((starts < 0) | (starts > stops) | (stops > spec.text_bytes)).any():
        raise container.damaged(f"column {spec.name!r} has offsets outside its text")
    text = container.join(column_section(number, "text"), starts, stops).data
    ends = np.cumsum(stops - starts).tolist()
    values = np.empty(len(rows), object)
    try:
        values[:] = [str(text[a:b], "utf-8") for a, b in pairwise([0, *ends])]
    except UnicodeDecodeError as error:
        raise container.damaged(f"column {spec.name!r} holds text that is not UTF-8") from error
    return values, missing
