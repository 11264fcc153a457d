"""Checks that every stored value can be read, and that the summaries tell the truth about them."""

from collections import defaultdict, deque

import numpy as np

from kdstore._native import kernels
from kdstore.columns.packers import give, new_packer
from kdstore.columns.stash import INT64
from kdstore.columns.values import Values
from kdstore.format.columns import HAS_VALUES, SUMMARY_ARRAYS, ColumnSpec
from kdstore.format.integers import NO_GRID
from kdstore.format.shape import Shape
from kdstore.index.columns import StoredColumns
from kdstore.index.contents import Contents
from kdstore.index.members import Member
from kdstore.index.released import ColumnPart
from kdstore.support.arrays import Ints

_STEP_SLOTS = 1 << 16


def check_columns(contents: Contents, holder: Member) -> None:
    for name in contents.column_types:
        contents.columns_with(holder, name)
    columns = contents.columns(holder)
    with columns.container.reading_all():
        if isinstance(columns, ColumnPart):
            _check_part(columns)
        else:
            for spec in columns.specs.values():
                _check_summaries(columns, spec, holder.file.segment.shape)


def _steps(count: int) -> list[range]:
    return [range(start, min(count, start + _STEP_SLOTS)) for start in range(0, count, _STEP_SLOTS)]


def _check_part(part: ColumnPart) -> None:
    last_row = -1
    for slots in (np.arange(x.start, x.stop) for x in _steps(part.slots)):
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
        places = {"values": columns.places(spec.name).get(name, 0)}
        stored = columns.opened(
            ColumnSpec(spec.name, INT64, None, NO_GRID, {}, 0), len(wanted), places
        )
        wrong = stored.read_run(0, len(wanted), INT64.form)[0] != wanted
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
        texts = Values(spec.type, *stored.read(np.arange(done, count), spec.type.form, 1 << 20))
        done += len(labels.add(texts.data, texts.offsets))
    if len(labels) < count:
        raise columns.container.damaged(f"column {spec.name!r} has a label twice")
    return labels
