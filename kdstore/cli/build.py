"""kdstore build"""

import argparse

import kdstore
from kdstore.cli.index import input_files, name_and_type, resources, reworded, size_of
from kdstore.cli.terminal import say


def run(options: argparse.Namespace) -> None:
    if options.output == "-":
        raise ValueError("an index is mapped from a file, so -o needs a file's name")
    key = None
    if options.key is not None:
        key, _ = name_and_type(options.key)
        options.keep = [*options.keep, options.key]
    with reworded(f"key is {key!r}", f"--key is {key!r}"):
        tree = kdstore.build(
            input_files(options),
            options.output,
            leafsize=options.leafsize,
            split=options.split,
            dtype=options.dtype,
            crs=options.crs,
            boxsize=options.boxsize,
            key=key,
            folder=options.folder,
            compress=options.compress,
            **resources(options),
        )
    say(f"wrote {options.output}: {size_of(tree)}")
