"""kdstore build"""

import argparse

import kdstore
from kdstore.cli.index import input_files, size_of
from kdstore.cli.terminal import say, shows_progress


def run(options: argparse.Namespace) -> None:
    if options.output == "-":
        raise ValueError("an index is mapped from a file, so -o needs a file's name")
    files = input_files(options)
    tree = kdstore.build(
        files,
        options.output,
        leafsize=options.leafsize,
        split=options.split,
        dtype=options.dtype,
        boxsize=options.boxsize,
        folder=options.folder,
        memory=options.memory,
        progress=shows_progress(),
        workers=options.workers,
    )
    say(f"wrote {options.output}: {size_of(tree)}")
