"""kdstore find"""

import argparse
from collections.abc import Iterator

import numpy as np

import kdstore
from kdstore import Table
from kdstore.cli.keys import Keys
from kdstore.cli.output import chosen_columns, without_columns, write
from kdstore.columns.values import Values
from kdstore.results.lines import Lines, Wanted
from kdstore.support.arrays import DEFAULT_PIECE_LINES


def run(options: argparse.Namespace) -> None:
    if not (options.keys or options.key_files):
        raise ValueError("say which keys to find: after the index, or with --key-file")
    tree = kdstore.open(options.index)
    keys = Keys.of(tree, options, "find")
    wanted = Wanted(True, chosen_columns(tree, options.columns), options.how == "left", -1)
    write(tree, _pieces(tree, keys, wanted), options, options.key_files)
    keys.note_absent(tree.n)


def _pieces(tree: kdstore.KDTree, keys: Keys, wanted: Wanted) -> Iterator[Table]:
    """Give the lines of a match, in which each key is a query."""
    for first in range(0, max(1, len(keys.rows)), DEFAULT_PIECE_LINES):
        part = slice(first, first + DEFAULT_PIECE_LINES)
        rows = keys.rows[part]
        shown = np.arange(len(rows)) if wanted.unmatched else np.flatnonzero(rows < tree.n)
        # The line of an absent key has nothing else to tell it by.
        own = {"key": Values.of_texts(keys.typed[part])} if wanted.unmatched else {}
        table = Lines(shown, rows[shown], None, None).table(tree._live(), wanted, own, first)
        yield without_columns(table, ["distance"])
