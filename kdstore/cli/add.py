"""kdstore add"""

import argparse
import os

import kdstore
from kdstore.cli.index import input_files, rows_in_words, size_of
from kdstore.cli.terminal import ProgressLine, say


def run(options: argparse.Namespace) -> None:
    tree = kdstore.open(options.index)
    options.keep = list(tree.columns)
    files = input_files(options, tree)
    known = {source.name for source in tree.sources}
    for name in (x for x in files.paths if os.path.normpath(x) in known):
        say(f"the index already has rows from {name}; remove --source would take those and these")
    with ProgressLine() as line:
        tree = kdstore.update(
            tree,
            append=files,
            dtype=options.dtype,
            memory=options.memory,
            progress=line.reading(files),
            workers=options.workers,
        )
    count = sum(rows for _, rows, _ in files.counts)
    added = rows_in_words(range(tree.n - count, tree.n)) if count else "no rows"
    say(f"added {added} to {options.index}, which has {size_of(tree)}")
