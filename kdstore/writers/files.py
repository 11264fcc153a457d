"""Tables that come in pieces, as CSV, JSON Lines, Parquet or FITS."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from kdstore._native import kernels
from kdstore.columns.exports import kept_exact_in_pandas
from kdstore.columns.values import Values
from kdstore.results.table import Table, lines_of
from kdstore.support.extras import needs
from kdstore.support.paths import absolute_path
from kdstore.support.terminal import spelled_out
from kdstore.writers.digits import cell_texts, with_short_digits

Writer = Callable[[BinaryIO, Iterable[Table]], None]

_FORMULA = re.compile(r"\s*[-+=@\uff0d\uff0b\uff1d\uff20]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[-+]?(\d++[.,]?+\d*+|\.\d++)([eE][-+]?\d++)?")
# Line ends and tabs are at home in a quoted field; a lone return would overwrite a terminal's line.
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")

# Lines in memory at a time as text.
_STEP = 1 << 15

_WRITERS: dict[str, Callable[[bool, str, Callable[[str], bool]], Writer]] = {
    ".csv": lambda raw, *_: partial(write_csv, raw=raw),
    ".jsonl": lambda *_: _write_json_lines,
    ".ndjson": lambda *_: _write_json_lines,
    ".parquet": lambda _, folder, gaps: partial(write_parquet, folder=folder, has_gaps=gaps),
    ".fits": lambda _, folder, __: partial(_write_fits, folder=folder),
}
TABLE_SUFFIXES = tuple(_WRITERS)


def suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def writer_for(path: str, *, raw: bool, may_have_gaps: bool) -> Writer:
    """Choose a format by a file's name. Its writer takes one piece or more."""
    folder = os.path.dirname(absolute_path(path))

    def has_gaps(name: str) -> bool:
        return may_have_gaps and name != "query"

    if (make := _WRITERS.get(suffix_of(path))) is None:
        raise ValueError(f"the name after -o must end in .csv, .jsonl, .parquet or .fits: {path}")
    return make(raw, folder, has_gaps)


def _in_steps(table: Table) -> Iterator[Table]:
    return (lines_of(table, slice(at, at + _STEP)) for at in range(0, table.n_lines, _STEP))


def _inert(text: str) -> str:
    """Escape text that a spreadsheet would take as a formula, or a terminal as a command."""
    if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text):
        text = f"'{text}"
    return _CONTROL.sub(spelled_out, text)


def write_csv(file: BinaryIO, pieces: Iterable[Table], raw: bool) -> None:
    """Write CSV, whose text is made safe to open unless it is to be `raw`."""

    def cells(values: Values) -> tuple[Any, Any, Any, Any]:
        kind = values.type.dtype.kind
        if kind in "biuf" and not values.type.length:
            data = np.ascontiguousarray(values.data, f"{kind}8" if kind in "iu" else None)
            return data, values.missing, None, None
        texts = cell_texts(values)
        # No time is a formula, though a duration may start with a sign.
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
        lines = Table._of({x: with_short_digits(y) for x, y in step._columns.items()}).to_dicts()
        file.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())


def write_parquet(
    file: BinaryIO,
    pieces: Iterable[Table],
    folder: str,
    has_gaps: Callable[[str], bool],
    metadata: dict[str, str] | None = None,
) -> None:
    """Write Parquet. `has_gaps` tells whether a column may have any after the first piece."""
    from concurrent.futures import ThreadPoolExecutor

    from kdstore.writers.settling import with_arrow_objects, with_settled_types

    with needs("parquet"):
        import pyarrow.parquet

    later = with_arrow_objects(pyarrow, with_settled_types(pieces, folder), folder)
    first = next(later)
    types, table = first.column_types, first.to_arrow()
    gappy = [x for x in table.schema if table[x.name].null_count or has_gaps(x.name)]
    # Before version 26, pyarrow can neither write nor read a gap among lists of a fixed size.
    loosened = {
        x.name: x.with_type(pyarrow.list_(x.type.value_field))
        for x in gappy
        if pyarrow.types.is_fixed_size_list(x.type)
    }
    schema = pyarrow.schema(
        [loosened.get(x.name, x) for x in table.schema],
        (kept_exact_in_pandas(gappy) or {}) | (metadata or {}),
    )

    def typed(table: Any) -> Any:
        # A piece with only gaps in a column of lists does not know their type.
        table = table if table.schema == schema else table.cast(schema)
        for name in loosened:  # Parquet has no place for the values under a gap; `take` drops them
            emptied = table[name].take(np.arange(len(table)))
            table = table.set_column(schema.get_field_index(name), schema.field(name), emptied)
        return table

    # Trying a dictionary on numbers that seldom repeat would take half the time.
    coded = [name for name, own in types.items() if own.dtype.itemsize < 8 or own.name == "text"]
    with (
        pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=coded) as writer,
        ThreadPoolExecutor(1) as beside,  # one piece is compressed while the next is read
    ):
        writing = beside.submit(writer.write_table, typed(table))
        for table in (typed(piece.to_arrow()) for piece in later if piece.n_lines):
            writing.result()
            writing = beside.submit(writer.write_table, table)
        writing.result()


def _write_fits(file: BinaryIO, pieces: Iterable[Table], folder: str) -> None:
    from kdstore.writers.fits import write_fits
    from kdstore.writers.settling import with_settled_types

    write_fits(file, with_settled_types(pieces, folder), folder)
