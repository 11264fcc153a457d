"""kdstore add"""

import argparse

import kdstore
from kdstore.cli.index import (
    input_files,
    resources,
    reworded,
    rows_deleted,
    rows_in_words,
    size_of,
)
from kdstore.cli.keys import key_of
from kdstore.cli.terminal import say
from kdstore.index.source_files import matching
from kdstore.support.paths import local_path


def run(options: argparse.Namespace) -> None:
    before = kdstore.open(local_path(options.index))
    if options.upsert:
        key_of(before, "--upsert")
    files = input_files(options)
    for path in files.paths:
        if not options.upsert and matching(before._live().contents.sources, path):
            say(f"the index already has rows from a file called {path}")
    change = {"upsert" if options.upsert else "append": files}
    with reworded("an upsert replaces", "--upsert replaces"):
        tree = kdstore.update(before, **change, dtype=options.dtype, **resources(options))
    count = sum(rows for _, rows, _ in files.counts)
    added = rows_in_words(range(tree.n - count, tree.n)) if count else "no rows"
    replaced = f"; that replaced {rows_deleted(before, tree)}" if options.upsert else ""
    say(f"added {added} to {options.index}, which has {size_of(tree)}{replaced}")
