"""Writes the commands' tables: to a terminal, a pipe or a file."""

import argparse
import sys
from collections.abc import Collection, Iterable, Sequence

import numpy as np

import kdstore
from kdstore import Table
from kdstore.arguments.column_choice import among_stored
from kdstore.cli.index import column_called, refuse_source
from kdstore.results.table import with_float32_axes
from kdstore.writers.destination import output_file
from kdstore.writers.files import write_csv, writer_for


def chosen_columns(tree: kdstore.KDTree, words: Sequence[str] | None) -> tuple[str, ...] | None:
    """Return the stored columns that --columns asks for. None stands for all."""
    if words is None:
        return None
    return among_stored(words, tree.columns, lambda x: column_called(tree, x, "--columns").name)


def without_columns(table: Table, names: Collection[str]) -> Table:
    kept = {name: x for name, x in table._columns.items() if name not in names}
    return Table._of(kept, table._geometry)


def is_to_terminal(options: argparse.Namespace) -> bool:
    return options.output == "-" and sys.stdout.isatty() and not options.raw


def write(
    tree: kdstore.KDTree,
    pieces: Iterable[Table],
    options: argparse.Namespace,
    inputs: Sequence[str],
    distance_unit: tuple[str, float] | None = None,
) -> None:
    """Write nothing before the first piece, so that an early error leaves no output."""
    if tree.dtype == np.float32:  # coordinates get no more digits than they are stored with
        pieces = map(with_float32_axes, pieces)
    if is_to_terminal(options):
        from kdstore.writers.aligned import show

        show(pieces, distance_unit)
    elif options.output == "-":
        write_csv(sys.stdout.buffer, pieces, options.raw)
    else:
        refuse_source(tree, options)
        is_left = getattr(options, "how", None) == "left"
        writer = writer_for(options.output, raw=options.raw, may_have_gaps=is_left)
        with output_file(options.output, [options.index, *inputs]) as file:
            writer(file, pieces)
    if sys.stdout:  # so that a closing note comes last
        sys.stdout.flush()
