"""Tables that come in pieces, as CSV, JSON Lines, Parquet or FITS."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from kdstore._native import kernels
from kdstore.columns.exports import as_text, kept_exact_in_pandas
from kdstore.columns.values import Values
from kdstore.format.column_types import ColumnType
from kdstore.results.table import Table, conformed, lines_of
from kdstore.support.extras import needs
from kdstore.support.paths import absolute_path
from kdstore.support.terminal import spelled_out

Writer = Callable[[BinaryIO, Iterable[Table]], None]

_FORMULA = re.compile(r"\s*[-+=@\uff0d\uff0b\uff1d\uff20]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[-+]?(\d++[.,]?+\d*+|\.\d++)([eE][-+]?\d++)?")
# Line ends and tabs are at home in a quoted field; a lone return would overwrite a terminal's line.
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")

# Lines in memory at a time as text.
_STEP = 1 << 15


def writer_for(path: str, *, raw: bool, may_have_gaps: bool) -> Writer:
    """Choose a format by a file's name. Its writer takes one piece or more."""
    folder = os.path.dirname(absolute_path(path))
    writers: dict[str, Writer] = {
        ".csv": partial(write_csv, raw=raw),
        ".jsonl": _write_json_lines,
        ".ndjson": _write_json_lines,
        ".parquet": partial(_write_parquet, folder=folder, may_have_gaps=may_have_gaps),
        ".fits": partial(_write_fits, folder=folder),
    }
    if (write := writers.get(os.path.splitext(path)[1].lower())) is None:
        raise ValueError(f"the name after -o must end in .csv, .jsonl, .parquet or .fits: {path}")
    return write


def _in_steps(table: Table) -> Iterator[Table]:
    return (lines_of(table, slice(at, at + _STEP)) for at in range(0, table.n_lines, _STEP))


def _inert(text: str) -> str:
    if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text):
        text = f"'{text}"
    return _CONTROL.sub(spelled_out, text)


def write_csv(file: BinaryIO, pieces: Iterable[Table], raw: bool) -> None:
    def cells(values: Values) -> tuple[Any, Any, Any, Any]:
        kind = values.type.dtype.kind
        if kind in "biuf" and not values.type.length:
            data = np.ascontiguousarray(values.data, f"{kind}8" if kind in "iu" else None)
            return data, values.missing, None, None
        texts = as_text(values)  # no time is a formula, though a duration may start with a sign
        return texts.data, texts.missing, texts.offsets, None if raw or kind in "mM" else _inert

    def write(table: Table) -> None:
        file.write(kernels.csv_lines(tuple(map(cells, table._columns.values())), table.n_lines))

    for number, piece in enumerate(pieces):
        if not number:
            write(Table({name: [name] for name in piece}))
        for step in _in_steps(piece):
            write(step)


def _write_json_lines(file: BinaryIO, pieces: Iterable[Table]) -> None:
    import json

    for step in (step for piece in pieces for step in _in_steps(piece)):
        lines = step.to_dicts()
        # By its own shortest digits, not float64's.
        for name in (
            name for name, x in step.column_types.items() if x.name == "float32" and not x.length
        ):
            for line in lines:
                line[name] = line[name] and float(str(np.float32(line[name])))
        file.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())


def _in_one_set_of_types(pieces: Iterable[Table], folder: str) -> Iterator[Table]:
    """Give each column its first type. Until all have had one, the pieces wait on the disk."""
    import pickle
    import tempfile

    later, types, waiting = iter(pieces), dict[str, ColumnType](), 0
    with tempfile.TemporaryFile(dir=folder) as scratch:
        for piece in later:
            types = {**piece.column_types, **{x: y for x, y in types.items() if not y.untyped}}
            if not any(own.untyped for own in types.values()):
                later = chain([piece], later)
                break
            pickle.dump(piece, scratch)
            waiting += 1
        scratch.seek(0)
        for piece in chain((pickle.load(scratch) for _ in range(waiting)), later):
            yield conformed(piece, types)


def _write_parquet(
    file: BinaryIO, pieces: Iterable[Table], folder: str, may_have_gaps: bool
) -> None:
    from concurrent.futures import ThreadPoolExecutor

    with needs("parquet"):
        import pyarrow.parquet

    later = _in_one_set_of_types(pieces, folder)
    first = next(later)
    types, table = first.column_types, first.to_arrow()
    schema = table.schema
    if may_have_gaps:  # in a later piece, if not in this
        schema = schema.with_metadata(kept_exact_in_pandas(list(schema)[1:]))
    # Trying a dictionary on numbers that seldom repeat would take half the time.
    coded = [name for name, own in types.items() if own.dtype.itemsize < 8 or own.name == "text"]
    with (
        pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=coded) as writer,
        ThreadPoolExecutor(1) as beside,  # one piece is compressed while the next is read
    ):
        writing = beside.submit(writer.write_table, table)
        for table in (piece.to_arrow() for piece in later if piece.n_lines):
            writing.result()
            writing = beside.submit(writer.write_table, table)
        writing.result()


def _write_fits(file: BinaryIO, pieces: Iterable[Table], folder: str) -> None:
    from kdstore.writers.fits import write_fits

    write_fits(file, _in_one_set_of_types(pieces, folder), folder)
