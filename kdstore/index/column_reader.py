"""Checked reads of one file's column sections."""

from itertools import pairwise

import numpy as np

from kdstore.format.schema import ColumnSpec, column_section
from kdstore.storage.container import Container
from kdstore.support.arrays import Array, Flags, Ints


def read_rows(
    container: Container, number: int, spec: ColumnSpec, rows: Ints
) -> tuple[Array, Flags]:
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
