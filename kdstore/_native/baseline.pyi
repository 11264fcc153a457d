# The avx2 and avx512 modules are built from the same source and have the same names.
from collections.abc import Callable, Sequence

from kdstore.support.arrays import Array, Bytes, Flags, Floats, Ints

COORDINATE_LIMIT: float
EXTREME: int
UNUSABLE: int
MAX_BATCH: int

def crc32c(data: bytes, /) -> int: ...
def affordable_helpers(wanted: int, /) -> int: ...
def checksum_blocks(body: Bytes, checksums: Array, workers: int) -> None: ...
def worst_magnitude(values: Array, workers: int) -> int: ...
def unit_vectors(degrees: Floats, latitude_axis: int, out: Floats, workers: int) -> None: ...
def search_boxes(
    boxes: Floats,
    points: Floats,
    p: float,
    periods: Floats | None,
    sphere_radius: float,
    radii: Floats | None,
    nearest: Ints | None,
    reached: Bytes | None,
    workers: int,
) -> None: ...
def route(
    records: Bytes,
    record_bytes: int,
    coordinate_bytes: int,
    brackets: Bytes,
    start: int,
    out: Bytes,
    sizes: Ints,
    workers: int,
) -> None: ...

class Writer:
    def __init__(
        self,
        count: int,
        dims: int,
        depth: int,
        coordinate_bytes: int,
        row_bytes: int,
        sections: Sequence[Bytes],
    ) -> None: ...
    def build(
        self,
        level: int,
        node: int,
        source: Array,
        rows: Bytes | None,
        extreme: bool,
        cycle_axes: bool,
        workers: int,
        report: Callable[[int], None],
    ) -> None: ...
    def arrange(self, level: int, node: int, source: Array, workers: int) -> None: ...
    def fit(self, tier: int, first: int, end: int, has_splits: bool, workers: int) -> None: ...

class Map:
    def __init__(self, descriptor: int, size: int, writable: bool) -> None: ...
    def __len__(self) -> int: ...
    def array(self) -> Bytes: ...
    def faulted(self) -> bool: ...
    def advise(self, advice: int, /) -> None: ...
    def write_back(self, start: int, size: int, /) -> None: ...

class Watch:
    def __init__(
        self, map: Map, descriptor: int, path: bytes, name: str, prefix: bytes, suffix: bytes, /
    ) -> None: ...

class Body:
    def __init__(
        self,
        body: Bytes,
        checksums: Array,
        key: int,
        name: str,
        file_offset: int,
        watch: Watch | None,
    ) -> None: ...
    def ensure_unchanged(self) -> None: ...
    def forget(self) -> None: ...
    def set_scattered(self, scattered: bool, /) -> None: ...
    def read(self, starts: Ints, stops: Ints, out: Bytes | None) -> None: ...

class Reader:
    @property
    def leaves_scanned_alone(self) -> int: ...
    @property
    def queries_in_convoys(self) -> int: ...
    def __init__(
        self,
        body: Body,
        count: int,
        dims: int,
        depth: int,
        coordinate_bytes: int,
        row_bytes: int,
        sections: Sequence[Bytes],
        row_limit: int,
        periods: Floats | None,
        sphere_radius: float,
        extreme: bool,
    ) -> None: ...
    def nearest(
        self,
        points: Floats | None,
        p: float,
        ranks: Ints | None,
        eps: float,
        upper_bound: float,
        hidden: Flags | None,
        distances: Floats,
        rows: Ints,
        positions: Ints | None,
        workers: int,
    ) -> None: ...
    def nearest_to_point(
        self,
        point: Array,
        latitude_axis: int,
        p: float,
        upper_bound: float,
        distances: Floats,
        rows: Ints,
        /,
    ) -> bool: ...
    def around_point(
        self,
        point: Array,
        latitude_axis: int,
        p: float,
        radius: float,
        rows: Ints | None,
        distances: Floats | None,
        sort: bool,
    ) -> int | None: ...
    def within_radius(
        self,
        points: Floats | None,
        radii: Floats,
        p: float,
        hidden: Flags | None,
        tally: Ints,
        rows: Ints | None,
        distances: Floats | None,
        sort: bool,
        workers: int,
    ) -> None: ...
    def within_box(
        self,
        boxes: Floats,
        pieces: int,
        hidden: Flags | None,
        tally: Ints,
        rows: Ints | None,
        sort: bool,
        workers: int,
    ) -> None: ...
    def count_pairs(
        self,
        other: Reader,
        radii: Floats,
        p: float,
        weights: Floats | None,
        other_weights: Floats | None,
        counts: Ints | None,
        sums: Floats | None,
        workers: int,
    ) -> None: ...
    def points_at(self, positions: Ints, out: Floats) -> None: ...
