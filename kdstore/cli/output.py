"""Query results as an aligned table, CSV, JSON Lines or Parquet."""

import argparse
import csv
import io
import math
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, TextIO

import numpy as np

from kdstore.cli.destination import output_file
from kdstore.cli.terminal import printable, spelled_out
from kdstore.support.extras import needs

Types = Mapping[str, np.dtype[Any]]
Write = Callable[[Sequence[Any]], None]  # takes an array for each column

_FORMULA = re.compile(r"\s*[-+=@\uff0d\uff0b\uff1d\uff20]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[-+]?(\d++[.,]?+\d*+|\.\d++)([eE][-+]?\d++)?")
# Line ends and tabs are at home in a quoted field; a lone return would overwrite a terminal's line.
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


@contextmanager
def result_writer(options: argparse.Namespace, types: Types) -> Iterator[Write]:
    if options.output in (None, "-"):
        aligned = sys.stdout.isatty() and not options.raw
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(
                encoding=sys.stdout.encoding if aligned else "utf-8", errors="backslashreplace"
            )
        with (
            _aligned(sys.stdout, types)
            if aligned
            else _csv(sys.stdout, types, options.raw) as write
        ):
            yield write
        return
    suffix = os.path.splitext(options.output)[1].lower()
    if suffix not in (".csv", ".jsonl", ".ndjson", ".parquet"):
        raise ValueError(
            f"the name after -o must end in .csv, .jsonl or .parquet: {options.output}"
        )
    with output_file(options.output, [options.index, *options.inputs]) as file:
        if suffix == ".parquet":
            with _parquet(file, types) as write:
                yield write
        else:
            with (
                io.TextIOWrapper(file, "utf-8", newline="") as text,
                _csv(text, types, options.raw)
                if suffix == ".csv"
                else _json_lines(text, types) as write,
            ):
                yield write


def _values(column: Any) -> list[Any]:
    """As Python values; float32 by its own shortest digits, not float64's."""
    values: list[Any] = column.tolist()
    if column.dtype == np.float32:
        return [x if x is None else float(str(np.float32(x))) for x in values]
    return values


def _inert(text: str | None) -> str | None:
    if text and _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text):
        text = f"'{text}"
    return text and _CONTROL.sub(spelled_out, text)


@contextmanager
def _csv(file: TextIO, types: Types, raw: bool) -> Iterator[Write]:
    """The heading waits for the first rows, so that an early error leaves no output."""
    plain = csv.writer(file, lineterminator="\n")
    # Before Python 3.13, a return is quoted only if everything is.
    quoting = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    heading = [list(types if raw else map(_inert, types))]

    def write(columns: Sequence[Any]) -> None:
        cells = [
            _values(x) if raw or x.dtype.kind != "O" else list(map(_inert, x.tolist()))
            for x in columns
        ]
        returns = raw and any(
            "\r" in (text or "") for x in columns if x.dtype.kind == "O" for text in x
        )
        plain.writerows(heading)
        heading.clear()
        (quoting if returns else plain).writerows(zip(*cells, strict=True))

    yield write
    plain.writerows(heading)


@contextmanager
def _json_lines(file: TextIO, types: Types) -> Iterator[Write]:
    import json

    def write(columns: Sequence[Any]) -> None:
        cells = [_values(column) for column in columns]
        for column, values in zip(columns, cells, strict=True):
            if column.dtype.kind == "f":  # JSON has no NaN or infinity
                values[:] = [x if x is not None and math.isfinite(x) else None for x in values]
        file.writelines(
            json.dumps(dict(zip(types, row, strict=True))) + "\n"
            for row in zip(*cells, strict=True)
        )

    yield write


@contextmanager
def _parquet(file: BinaryIO, types: Types) -> Iterator[Write]:
    with needs("parquet"):
        import pyarrow as pa
        import pyarrow.parquet

    schema = pa.schema(
        {
            name: pa.string() if x.kind == "O" else pa.from_numpy_dtype(x)
            for name, x in types.items()
        }
    )
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        yield lambda columns: writer.write_batch(
            pa.record_batch(
                [pa.array(x, kind) for x, kind in zip(columns, schema.types, strict=True)],
                schema=schema,
            )
        )


@contextmanager
def _aligned(file: TextIO, types: Types) -> Iterator[Write]:
    """Columns widen as the rows stream by."""
    from unicodedata import combining, east_asian_width

    def width_of(text: str) -> int:
        if text.isascii():
            return len(text)
        return sum(0 if combining(x) else 2 if east_asian_width(x) in "WF" else 1 for x in text)

    def cells_of(name: str, column: Any) -> list[str]:
        values, style = _values(column), ""
        if name == "distance":  # the same decimals all the way down, for six digits of the largest
            largest = max((x for x in values if x), default=1)
            style = (
                f".{max(0, 5 - math.floor(math.log10(largest)))}f"
                if 1e-6 < largest < 1e12
                else ".5e"
            )
        return ["" if x is None else printable(format(x, style)) for x in values]

    heading = [[printable(name) for name in types]]
    widths = [0] * len(types)

    def show(rows: list[Any]) -> None:
        for i, cells in enumerate(zip(*rows, strict=True)):
            widths[i] = max(widths[i], *map(width_of, cells))
        for row in rows:
            gaps = (" " * (width - width_of(cell)) for cell, width in zip(row, widths, strict=True))
            padded = (
                cell + gap if kind.kind == "O" else gap + cell
                for cell, gap, kind in zip(row, gaps, types.values(), strict=True)
            )
            print("  ".join(padded).rstrip(), file=file)
        heading.clear()

    yield lambda columns: show([*heading, *zip(*map(cells_of, types, columns), strict=True)])
    show(heading)
