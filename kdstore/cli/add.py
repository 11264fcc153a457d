"""kdstore add"""

import argparse

import kdstore
from kdstore.cli.index import input_files, resources, rows_in_words, size_of
from kdstore.cli.terminal import say
from kdstore.index.source_files import matching


def run(options: argparse.Namespace) -> None:
    tree = kdstore.open(options.index)
    files = input_files(options)
    for path in files.paths:
        if matching(tree._live().contents.sources, path):
            say(f"the index already has rows from a file called {path}")
    tree = kdstore.update(tree, append=files, dtype=options.dtype, **resources(options))
    count = sum(rows for _, rows, _ in files.counts)
    added = rows_in_words(range(tree.n - count, tree.n)) if count else "no rows"
    say(f"added {added} to {options.index}, which has {size_of(tree)}")
