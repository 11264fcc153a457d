"""kdstore build"""

import argparse

import kdstore
from kdstore.cli.inputs import Inputs
from kdstore.cli.terminal import ProgressLine, say


def run(options: argparse.Namespace) -> None:
    if options.output == "-":
        raise ValueError("an index is mapped from a file, so -o needs a file's name")
    inputs = Inputs(options)
    with ProgressLine() as line:
        tree = kdstore.build(
            inputs.chunks(list(dict.fromkeys(options.keep))),
            options.output,
            leafsize=options.leafsize,
            split=options.split,
            dtype=options.dtype,
            coords=inputs.axes.coords,
            boxsize=options.boxsize,
            invalid="skip",  # what remains invalid has been allowed and counted
            metadata={"axes": inputs.axes.names},
            memory=options.memory,
            progress=lambda x: (
                line.count(x.phase, x.done, inputs.known_rows) if x.total is None else line(x)
            ),
            workers=options.workers,
        )
    say(f"wrote {options.output}: {tree.n_indexed:,} points, {tree.nbytes:,} bytes")
