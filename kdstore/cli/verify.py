"""kdstore verify"""

import argparse

import kdstore
from kdstore.cli.terminal import ProgressLine, printable


def run(options: argparse.Namespace) -> None:
    tree = kdstore.open(options.index)
    with ProgressLine() as line:
        tree.verify(progress=line)
    print(f"{printable(options.index)} is intact: {tree.n_indexed:,} points, {tree.nbytes:,} bytes")
