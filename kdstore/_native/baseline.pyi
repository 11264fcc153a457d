# The avx2 and avx512 modules are built from the same source and have the same names.
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from kdstore.support.arrays import Array, Bytes, DType, Flags, Floats, Ints

COORDINATE_LIMIT: float
MOST_WRAPPING_ERROR: float
EXTREME: int
UNUSABLE: int
MAX_LONGITUDE: int
DEGREE_SLACK: float
SMALL_RESULT_BYTES: int
MOST_PACKED_LEAFSIZE: int
POSITION_BITS: int
SLOTS_IN_A_KEY_BUCKET: int
RELEASED_VECTOR_ERROR: float

def crc32c(data: bytes, /) -> int: ...
def affordable_helpers(wanted: int, /) -> int: ...
def checksum_blocks(body: Bytes, checksums: Array, workers: int) -> None: ...
def worst_magnitude(values: Array, workers: int) -> int: ...
def unit_vectors(degrees: Floats, latitude_axis: int, out: Floats, workers: int) -> None: ...
def wrap_points(points: Floats, periods: Floats) -> bool: ...
def clamp_degrees(
    degrees: Floats, latitude_axis: int, clamped: Floats, allows_infinity: bool, workers: int
) -> int: ...
def copy_of_few_points(data: object, most_values: int) -> Array | None: ...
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
    def set_readahead(self, on: bool, /) -> None: ...
    def prefer_huge_pages(self) -> None: ...
    def drop_pages(self) -> None: ...
    def write_back(self, start: int, size: int, /) -> None: ...

class Watch:
    def __init__(
        self, map: Map, descriptor: int, path: bytes, name: str, is_being_filled: bool = False
    ) -> None: ...
    def start(self, prefix_bytes: int, /) -> bytes: ...
    def fail_if_written(self) -> None: ...

def any_spoiled(watches: list[Watch], /) -> bool: ...
def is_abandoned() -> bool: ...

class Origin:
    file: Any
    def __init__(
        self, file: Any, fetch: Callable[[list[tuple[Any, int, int]]], None], start: bytes
    ) -> None: ...

class Body:
    def __init__(
        self,
        body: Bytes,
        checksums: Array | None,
        key: int,
        name: str,
        file_offset: int,
        watch: Watch | None,
        origin: Origin | None = None,
    ) -> None: ...
    def ensure_unchanged(self) -> None: ...
    def forget(self) -> None: ...
    def begin_bulk(self) -> None: ...
    def end_bulk(self) -> None: ...
    def read(self, starts: Ints, stops: Ints, out: Bytes | None) -> None: ...
    def floors(self, keys: Bytes, width: int, wanted: Ints, out: Ints) -> None: ...

class Segment:
    def __init__(
        self,
        body: Body,
        sections: dict[str, list[int]],
        count: int,
        slots: int,
        m: int,
        depth: int,
        coordinate_bytes: int,
        row_bytes: int,
        row_limit: int,
        extreme: bool,
        latitude_axis: int,
        has_released_vectors: bool,
        packed_axes: Sequence[tuple[float, float, float, int, int, int]] | None,
    ) -> None: ...
    @property
    def live_count(self) -> int: ...
    def boxes(self, tier: int, first: int, end: int, searched: bool) -> Floats: ...
    def rows(self, start: int, stop: int) -> Ints: ...
    def slots_of(self, rows: Ints, order: Bytes | None) -> Ints: ...
    def spread_bits(self, by_slot: Bytes, by_row: Bytes) -> None: ...
    @staticmethod
    def built(points: Array, degrees: Array | None, depth: int, cycle_axes: bool) -> Segment: ...
    def without(self, pieces: Iterable[Ints]) -> Segment: ...
    def live_points(self, start: int, stop: int, kept: Bytes | None) -> tuple[Ints, Floats]: ...
    def live_extent(self, searched: bool) -> Floats: ...
    def points_at(self, positions: Ints, searched: bool, out: Floats) -> None: ...

_Space: TypeAlias = tuple[int, float, int, list[float] | None]
_Hits: TypeAlias = tuple[Ints, Ints, Floats | None, Floats | None]

# The data, missing flags and offsets of `Values`.
_Parts: TypeAlias = tuple[Array, Flags | None, Ints | None]

def encode_texts(items: list[Any], most_bytes: int, /) -> _Parts: ...
def decode_texts(data: Bytes, missing: Flags | None, offsets: Ints, as_bytes: bool, /) -> Array: ...
def take_texts(data: Bytes, offsets: Ints, places: Ints, workers: int, /) -> tuple[Bytes, Ints]: ...
def are_utf8(data: Bytes, offsets: Ints, /) -> bool: ...
def split_cells(
    text: bytes, delimiter: int, quotes: bool, width: int, fields: int, wanted: list[int], /
) -> dict[int, _Parts] | None: ...
def plain_integers(data: Bytes, offsets: Ints, /) -> tuple[Ints, Flags]: ...
def plain_floats(data: Bytes, offsets: Ints, /) -> tuple[Array, Flags]: ...
def plain_times(
    data: Bytes, offsets: Ints, tick: int, have_offsets: bool, /
) -> tuple[Array, Flags]: ...

class TextCodes:
    def add(self, data: Bytes, offsets: Ints, /) -> Ints: ...
    def labels(self) -> _Parts: ...
    def __len__(self) -> int: ...
    @property
    def nbytes(self) -> int: ...

_Grid: TypeAlias = tuple[float, float, float, int]
_Form: TypeAlias = tuple[DType, int, bool, tuple[int, int] | None]

class Column:
    def __init__(
        self,
        body: Body,
        name: str,
        slots: int,
        groups: int,
        kind: str,
        width: int,
        length: int,
        texts: int,
        grid: _Grid,
        arrays: dict[str, int | tuple[int, int, int]],
    ) -> None: ...
    def read(self, slots: Ints, form: _Form, most_bytes: int) -> _Parts: ...
    def read_run(self, start: int, stop: int, form: _Form) -> tuple[Any, Flags | None]: ...

# Where `offsets` is None, `data` holds sort keys; otherwise it is the bytes of texts.
def sort_keys(data: Bytes, kind: str, width: int) -> Ints: ...
def key_hashes(data: Array, offsets: Ints | None) -> Ints: ...

class Places:
    """As `return_points`, it asks for where the rows are stored instead."""

    @staticmethod
    def for_reading(fields: tuple[Field | int, ...], /) -> Places: ...

class Field:
    def __init__(
        self, segments: int, open: Callable[[int], Column], has_text: bool, is_vector: bool
    ) -> None: ...

class Lookup:
    @staticmethod
    def of_keys(keys: Ints) -> Lookup: ...
    @staticmethod
    def of_texts(data: Bytes, offsets: Ints, kind: str, sorts: bool, /) -> Lookup: ...
    def places_of(self, data: Array, offsets: Ints | None) -> Ints: ...

class Filter:
    def __init__(self, tree: tuple[Any, ...], /) -> None: ...
    def flag(
        self,
        number: int,
        body: Body,
        slots: int,
        segment: Segment | None,
        first: int,
        end: int,
        bits: Bytes,
    ) -> int: ...

# A method with a `key` gives NotImplemented for one that is not plain rows of this index.
class Rows:
    def __init__(
        self,
        n: int,
        m: int,
        shards: Ints,
        holders: int,
        forms: tuple[_Form, ...],
        kept: Bytes | None,
        is_in_files: bool,
        opener: object,
    ) -> None: ...
    def values(self, column: int, key: object, most_rows: int) -> Any: ...
    def places(self, key: object, most_rows: int, is_cold: bool) -> Any: ...
    def find(
        self, key: int, data: Array, missing: Flags | None, offsets: Ints | None
    ) -> tuple[Ints, Ints]: ...
    def parts_at(
        self, places: Ints, coordinates: bool, numbers: tuple[int, ...], workers: int
    ) -> list[_Parts]: ...

def distinct_places(places: Ints, slot_counts: Ints, workers: int) -> tuple[Ints, Ints]: ...
def take_items(items: Bytes, item_bytes: int, places: Ints, out: Bytes, workers: int) -> None: ...
def unique_pairs(firsts: Ints, seconds: Ints) -> Flags: ...
def places_among(numbers: Ints, wanted: Ints) -> Ints: ...
def grids_of(sample: Array, known: list[_Grid]) -> list[_Grid]: ...

class Packer:
    def drain(self) -> list[tuple[str, bytes, bytes]]: ...
    def forms(self) -> dict[str, tuple[int | None, int]]: ...

class IntegerPacker(Packer):
    def __init__(self, name: str, count: int, width: int, rise: bool) -> None: ...
    def add(self, values: Ints) -> None: ...

class KeyPacker(Packer):
    def __init__(self, slots: int) -> None: ...
    def entries(self, hashes: Ints, first_slot: int) -> tuple[Ints, Ints]: ...
    def add(self, buckets: Ints, entries: Ints) -> None: ...

class LeafPacker(Packer):
    def __init__(self, segment: Segment, grids: list[_Grid]) -> None: ...
    def bases(self) -> list[tuple[int, int]]: ...
    def add(self, end: int, workers: int) -> None: ...

class ColumnPacker(Packer):
    def __init__(
        self,
        kind: str,
        width: int,
        length: int,
        slots: int,
        count: int,
        depth: int,
        compress: bool,
        labels: TextCodes | None,
    ) -> None: ...
    def sample(self, data: Bytes, missing: Flags | None) -> None: ...
    def grid(self) -> _Grid: ...
    def add_numbers(self, data: Bytes, missing: Flags | None) -> None: ...
    def add_texts(self, data: Bytes, missing: Flags | None, offsets: Ints) -> None: ...

def csv_lines(
    columns: tuple[tuple[Array, Flags | None, Ints | None, Callable[[str], str] | None], ...],
    count: int,
    /,
) -> bytes: ...
def dict_lines(
    types: dict[str, Any],
    columns: dict[str, _Parts],
    count: int,
    as_list: Callable[[str], list[Any]],
    /,
) -> list[dict[str, Any]]: ...

# An argument of type object is the caller's own: what is not plain goes to the gate.
class Engine:
    @staticmethod
    def of_one_segment(
        gate: object, name: str, space: _Space, n: int, only: Segment, /
    ) -> Engine: ...
    @staticmethod
    def of_segments(
        gate: object,
        name: str,
        space: _Space,
        n: int,
        sizes: Ints,
        searched_boxes: Floats,
        own_boxes: Floats,
        open: Callable[[int], Segment],
        /,
    ) -> Engine: ...
    @property
    def live_count(self) -> int: ...
    @property
    def leaves_scanned(self) -> int: ...
    @property
    def joint_queries(self) -> int: ...
    @property
    def queries_in_packets(self) -> int: ...
    def extent(self) -> Floats: ...
    def with_only(self, kept: Bytes) -> Engine: ...
    def filtered(self, filter: Filter, first_query: int, may_give_up: bool, /) -> Engine: ...
    def passing(self, places: Ints) -> Flags: ...
    def nearest(
        self,
        x: object,
        k: object,
        eps: object,
        p: object,
        upper_bound: object,
        workers: object,
        mask: object,
        return_points: object,
        /,
    ) -> tuple[Any, ...]: ...
    def nearest_to_own(
        self,
        k: object,
        eps: object,
        p: object,
        upper_bound: object,
        workers: object,
        mask: object,
        return_points: object,
        /,
    ) -> tuple[Any, ...]: ...
    def count_in_balls(
        self, x: object, r: object, p: object, mask: object, workers: object, /
    ) -> Any: ...
    def hits_in_balls(
        self,
        x: object,
        r: object,
        p: object,
        mask: object,
        workers: object,
        sort: object,
        return_points: object,
        /,
    ) -> _Hits: ...
    def lists_in_balls(
        self,
        x: object,
        r: object,
        p: object,
        eps: object,
        workers: object,
        sort: object,
        return_length: object,
        mask: object,
        /,
    ) -> Any: ...
    def count_in_boxes(self, lo: object, hi: object, mask: object, workers: object, /) -> Any: ...
    def hits_in_boxes(
        self,
        lo: object,
        hi: object,
        mask: object,
        workers: object,
        sort: object,
        return_points: object,
        /,
    ) -> _Hits: ...
    def pairs_within(
        self, r: object, p: object, eps: object, as_set: bool, mask: object, workers: object, /
    ) -> Any: ...
    def lists_by_row(
        self, other: Engine, r: object, p: object, eps: object, workers: object, /
    ) -> list[list[int]]: ...
    def distance_entries(
        self, other: Engine, max_distance: object, p: object, keyed: bool, workers: object, /
    ) -> Ints: ...
    def cluster(
        self,
        radius: float,
        min_samples: int,
        min_size: int,
        p: object,
        workers: object,
        reporter: object,
        /,
    ) -> Ints: ...
    def normals(
        self, k: int, radius: float, workers: object, reporter: object, /
    ) -> tuple[Floats, Floats]: ...
    def aggregate(
        self,
        x: object,
        values: Filter | None,
        how: int,
        k: int,
        radii: Floats | None,
        power: float,
        p: object,
        workers: object,
        reporter: object,
        /,
    ) -> Floats: ...
    def count_by_distance(
        self, other: Engine, radii: Floats, p: object, cumulative: object, workers: object, /
    ) -> Array: ...
    def weigh_by_distance(
        self,
        other: Engine,
        radii: Floats,
        p: object,
        weights: Floats | None,
        other_weights: Floats | None,
        cumulative: object,
        workers: object,
        /,
    ) -> Array: ...
