"""Query results as CSV, JSON Lines or Parquet; and which form goes where."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from kdstore import Table
from kdstore._native import kernels
from kdstore.arguments.scalars import absolute_path
from kdstore.cli.terminal import spelled_out
from kdstore.columns.exports import kept_exact_in_pandas
from kdstore.columns.time_text import time_texts
from kdstore.format.column_types import ColumnType
from kdstore.results.table import conformed, lines_of
from kdstore.support.arrays import Array, missing_in
from kdstore.support.extras import needs
from kdstore.writers.destination import output_file

_FORMULA = re.compile(r"\s*[-+=@\uff0d\uff0b\uff1d\uff20]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[-+]?(\d++[.,]?+\d*+|\.\d++)([eE][-+]?\d++)?")
# Line ends and tabs are at home in a quoted field; a lone return would overwrite a terminal's line.
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")

# Lines in memory at a time as text.
_STEP = 1 << 15


def is_to_terminal(options: argparse.Namespace) -> bool:
    return options.output in (None, "-") and sys.stdout.isatty() and not options.raw


def write_results(options: argparse.Namespace, pieces: Iterable[Table]) -> None:
    """There is at least one piece. Nothing is written before it, so an early error leaves none."""
    if is_to_terminal(options):
        from kdstore.cli.aligned import show

        return show(pieces, options.distance_unit)
    csv = partial(write_csv, raw=options.raw)
    if options.output in (None, "-"):
        return csv(sys.stdout.buffer, pieces)
    folder = os.path.dirname(absolute_path(options.output))
    writers: dict[str, Callable[[BinaryIO, Iterable[Table]], None]] = {
        ".csv": csv,
        ".jsonl": _write_json_lines,
        ".ndjson": _write_json_lines,
        ".parquet": partial(_write_parquet, folder=folder, is_left=options.how == "left"),
        ".fits": partial(_write_fits, folder=folder),
    }
    if (write := writers.get(os.path.splitext(options.output)[1].lower())) is None:
        raise ValueError(
            f"the name after -o must end in .csv, .jsonl, .parquet or .fits: {options.output}"
        )
    with output_file(options.output, [options.index, *options.inputs]) as file:
        write(file, pieces)


def _in_steps(table: Table) -> Iterator[Table]:
    return (lines_of(table, slice(at, at + _STEP)) for at in range(0, table.n_lines, _STEP))


def _inert(text: str) -> str:
    if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text):
        text = f"'{text}"
    return _CONTROL.sub(spelled_out, text)


def write_csv(file: BinaryIO, pieces: Iterable[Table], raw: bool) -> None:
    def cells(values: Array, zone: str | None) -> tuple[Array, Array | None, Any]:
        kind = values.dtype.kind
        if kind in "mM":
            return np.array(time_texts(values, zone), object), None, None
        plain = np.ascontiguousarray(values, f"{kind}8" if kind in "iu" else None)
        missing = None if type(values) is np.ndarray else np.ascontiguousarray(missing_in(values))
        return plain, missing, None if raw else _inert

    def write(table: Table) -> None:
        columns = tuple(cells(x, table.column_types[name].zone) for name, x in table.items())
        file.write(kernels.csv_lines(columns, table.n_lines))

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
        for name in (name for name, values in step.items() if values.dtype == np.float32):
            for line in lines:
                line[name] = line[name] and float(str(np.float32(line[name])))
        file.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())


def _in_one_set_of_types(pieces: Iterable[Table], folder: str) -> Iterator[Table]:
    """Each column's first. Until all have had a value to give them one, pieces wait on the disk."""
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


def _write_parquet(file: BinaryIO, pieces: Iterable[Table], folder: str, is_left: bool) -> None:
    from concurrent.futures import ThreadPoolExecutor

    with needs("parquet"):
        import pyarrow.parquet

    later = _in_one_set_of_types(pieces, folder)
    first = next(later)
    types, table = first.column_types, first.to_arrow()
    schema = table.schema
    if is_left:  # any later piece may have gaps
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
