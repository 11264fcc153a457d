"""Points that are ready to store: as blocks of arrays, and as records that move in one piece."""

from typing import NamedTuple

import numpy as np

from kdstore.format.geometry import Geometry
from kdstore.support.arrays import Array, DType, Floats, Ints


class Block(NamedTuple):
    points: Array  # as searched, in the storage type
    degrees: Floats | None
    rows: Ints | range

    def part(self, span: slice) -> "Block":
        return Block(
            self.points[span], None if self.degrees is None else self.degrees[span], self.rows[span]
        )

    def row_numbers(self) -> Ints:
        rows = self.rows
        return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows


def record_dtype(geometry: Geometry, dtype: DType) -> DType:
    degrees = [("degrees", "<f8", (2,))] if geometry.spherical else []
    return np.dtype([("point", dtype, (geometry.dims,)), *degrees, ("row", "<i8", ())])


def to_records(block: Block, dtype: DType) -> Array:
    records = np.empty(len(block.points), dtype)
    # As opaque items, each point is copied in one piece.
    whole = f"V{dtype['point'].itemsize}"
    records["point"].view(whole)[:] = block.points.view(whole)
    if block.degrees is not None:
        records["degrees"] = block.degrees
    records["row"] = block.row_numbers()
    return records


def to_block(records: Array) -> Block:
    degrees = records["degrees"] if "degrees" in (records.dtype.names or ()) else None
    return Block(records["point"], degrees, records["row"])
