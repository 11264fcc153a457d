"""Checks that every stored value can be read, and that summaries and key tables fit them."""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from kdstore._native import kernels
from kdstore.columns.packers import as_sort_keys, give, new_packer
from kdstore.columns.stash import INT64
from kdstore.columns.values import Values
from kdstore.format.column_types import BINARY, ColumnType
from kdstore.format.columns import (
    HAS_VALUES,
    MISSING,
    SUMMARY_ARRAYS,
    USUAL_NAN,
    ColumnSpec,
    key_table_counts,
)
from kdstore.format.integers import NO_GRID
from kdstore.format.kinds import SPARSE_COLUMNS
from kdstore.format.schema import row_bytes_in
from kdstore.format.shape import Shape
from kdstore.index.columns import StoredColumns
from kdstore.index.contents import Contents
from kdstore.index.members import Member
from kdstore.index.released import ColumnPart
from kdstore.support.arrays import Ints

_STEP_SLOTS = 1 << 16
_BYTE = ColumnType("uint8")
_MARK_BITS = 8  # of a stored entry of a key table


def check_columns(contents: Contents, holder: Member) -> None:
    for name in contents.column_types:
        contents.columns_with(holder, name)
    columns = contents.columns(holder)
    with columns.container.reading_all():
        for spec in columns.specs.values():
            _check_arrays(columns, spec)
        if isinstance(columns, ColumnPart):
            _check_part(columns)
        else:
            for spec in columns.specs.values():
                _check_summaries(columns, spec, holder.file.segment.shape)


def _steps(count: int) -> Iterator[range]:
    return (range(start, min(count, start + _STEP_SLOTS)) for start in range(0, count, _STEP_SLOTS))


def _reader(
    columns: StoredColumns, spec: ColumnSpec, name: str, count: int
) -> Callable[[range], Ints]:
    """Return a function that reads some items of one of a column's arrays, as they are stored."""
    places = {"values": columns.places(spec.name).get(name, 0)}
    stored = columns.opened(ColumnSpec(spec.name, INT64, None, NO_GRID, {}, 0), count, places)
    return lambda span: stored.read_run(span.start, span.stop, INT64.form)[0]


def _array(columns: StoredColumns, spec: ColumnSpec, name: str, count: int) -> Iterator[Ints]:
    return map(_reader(columns, spec, name, count), _steps(count))


def _check_arrays(columns: StoredColumns, spec: ColumnSpec) -> None:
    """Check what reading the values passes over, but a comparison reads even in a gap."""

    def require_between(pieces: Iterable[Ints], least: int, most: int, cause: str) -> None:
        if any(x.min() < least or x.max() > most for x in pieces):
            raise columns.container.damaged(f"column {spec.name!r} has {cause}")

    may_be_nan = spec.type.dtype.kind == "f" and not spec.type.length
    gaps = _array(columns, spec, "gaps", columns.slots)
    require_between(gaps, 0, USUAL_NAN if may_be_nan else MISSING, "a gap of an unknown kind")
    if spec.labels is not None:
        codes = _array(columns, spec, "values", columns.slots)
        require_between(codes, 0, spec.labels - 1, "a code that stands for no text")
    if spec.type.name == "bool" and not spec.type.length:  # reading makes any other byte true
        places = columns.places(spec.name)
        as_bytes = columns.opened(spec._replace(type=_BYTE), columns.slots, places, columns.groups)
        runs = (as_bytes.read_run(x.start, x.stop, _BYTE.form) for x in _steps(columns.slots))
        truths = (own if gaps is None else own * ~gaps for own, gaps in runs)
        require_between(truths, 0, 1, "a boolean that is neither 0 nor 1")
    text, last = columns.places(spec.name).get("text"), 0
    size = text[1] if isinstance(text, tuple) else 0
    for ends in _array(columns, spec, "offsets", spec.texts(columns.slots) + 1):
        sizes = np.diff(ends, prepend=last)
        require_between([ends, sizes], 0, size, "offsets that fall, or lie outside its text")
        last = ends[-1]


def _check_runs(part: ColumnPart) -> None:
    """Check that the runs' first slots rise, so that no other row is led to a slot."""
    if SPARSE_COLUMNS not in part.container.header.requires:
        return
    dtype, runs = f"<u{row_bytes_in(part.container.header)}", part.container.header.content["runs"]
    read = partial(part.container.read, "run_slots", dtype)
    pieces = (read(x.start, x.stop + 1) for x in _steps(runs))
    if read(0, 1)[0] or read(runs)[0] != part.slots or any((x[1:] <= x[:-1]).any() for x in pieces):
        raise part.container.damaged("its columns' runs of slots do not rise")


def _check_part(part: ColumnPart) -> None:
    _check_runs(part)
    last_row = -1
    # Only the sections of a column that can be read put a limit on the slots.
    for slots in (np.arange(x.start, x.stop) for x in _steps(part.slots if part.specs else 0)):
        rows = part.rows_at(slots)
        if (np.diff(rows, prepend=last_row) <= 0).any() or (part.slots_of(rows) != slots).any():
            raise part.container.damaged("its columns' runs of rows do not rise")
        last_row = rows[-1]
        for spec in part.specs.values():
            deque(part.read(spec.name, spec.type, slots), maxlen=0)


def _check_summaries(columns: StoredColumns, spec: ColumnSpec, shape: Shape) -> None:
    expected = _summaries_of(columns, spec, shape)
    has_values = expected["flags"] & HAS_VALUES != 0
    for name, wanted in expected.items():
        wrong = np.concatenate(list(_array(columns, spec, name, len(wanted)))) != wanted
        if (wrong & has_values if name in ("least", "greatest") else wrong).any():
            raise columns.container.damaged(
                f"the summaries of column {spec.name!r} do not fit its values"
            )


def _summaries_of(columns: StoredColumns, spec: ColumnSpec, shape: Shape) -> dict[str, Ints]:
    """Read all of a column, and sum it up as a writer would."""
    labels = None if spec.labels is None else _labels_of(columns, spec, spec.labels)
    packer = new_packer(spec.type, labels, columns.slots, shape, compress=False)
    found: dict[str, bytearray] = defaultdict(bytearray)

    def collect() -> None:
        for name, _, data in packer.drain():
            if name in SUMMARY_ARRAYS:
                found[name] += data

    for span in _steps(columns.slots):
        for values in columns.read(spec.name, spec.type, np.arange(span.start, span.stop)):
            if labels is None:
                give(packer, values)
                collect()
        if labels is not None:
            give(packer, Values(spec.type, *columns.read_run(spec.name, span)))
            collect()
    collect()
    return {name: np.frombuffer(data, np.int64) for name, data in found.items()}


def _labels_of(columns: StoredColumns, spec: ColumnSpec, count: int) -> kernels.TextCodes:
    places = {x: own for x, own in columns.places(spec.name).items() if x in ("offsets", "text")}
    stored, labels = columns.opened(spec._replace(labels=None), count, places), kernels.TextCodes()
    done = 0
    while done < count:
        # As mere bytes: one that no slot has, such as the blank under gaps, need not be a decimal.
        texts = Values(BINARY, *stored.read(np.arange(done, count), BINARY.form, 1 << 20))
        done += len(labels.add(texts.data, texts.offsets))
    if len(labels) < count:
        raise columns.container.damaged(f"column {spec.name!r} has a label twice")
    return labels


def check_key_table(columns: StoredColumns, spec: ColumnSpec) -> None:
    """Check that the key column's table is exactly that of its slots, the deleted included."""

    def require(holds: Any) -> None:
        if not np.all(holds):
            raise columns.container.damaged(
                f"the table of key {spec.name!r} does not fit its values"
            )

    require(spec.has_key_table)
    counts, packer = key_table_counts(columns.slots), kernels.KeyPacker(columns.slots)
    read_starts, read_entries = (
        _reader(columns, spec, name, counts[name]) for name in ("key_starts", "key_entries")
    )
    expected, last = hashlib.sha256(), (-1, -1)

    def collect() -> None:
        for name, _, data in packer.drain():
            if name == "key_filter":
                expected.update(data)

    def add(entries: Ints, buckets: Ints) -> None:
        # Slots that rise within their own buckets are distinct, so all of them are there.
        nonlocal last
        slots = entries >> _MARK_BITS
        require((slots >= 0) & (slots < columns.slots))
        require((np.diff(buckets, prepend=last[0]) > 0) | (np.diff(slots, prepend=last[1]) > 0))
        pieces = map(as_sort_keys, columns.read(spec.name, spec.type, slots))
        hashes = np.concatenate([kernels.key_hashes(x.data, x.offsets) for x in pieces])
        own_buckets, marked = packer.entries(hashes, 0)
        require((own_buckets == buckets) & ((entries ^ hashes) % (1 << _MARK_BITS) == 0))
        packer.add(own_buckets, marked)
        collect()
        last = buckets[-1], slots[-1]

    count = counts["key_filter"]
    require(
        read_starts(range(1))[0] == 0 and read_starts(range(count, count + 1))[0] == columns.slots
    )
    for span in _steps(count):
        starts = read_starts(range(span.start, span.stop + 1))
        require((starts[:-1] <= starts[1:]) & (starts[1:] <= columns.slots))
        for step in _steps(starts[-1] - starts[0]):
            own = range(starts[0] + step.start, starts[0] + step.stop)
            ends = starts.searchsorted(np.arange(own.start, own.stop), "right")
            add(read_entries(own), span.start + ends - 1)
    collect()
    found = hashlib.sha256()
    for words in _array(columns, spec, "key_filter", count):
        found.update(words.tobytes())
    require(found.digest() == expected.digest())
