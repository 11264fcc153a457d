"""kdstore verify"""

import argparse

import kdstore
from kdstore.cli.index import size_of
from kdstore.cli.terminal import ProgressLine, printable


def run(options: argparse.Namespace) -> None:
    tree = kdstore.open(options.index)
    with ProgressLine() as line:
        tree.verify(progress=line)
    print(f"{printable(options.index)} is intact: {size_of(tree)}")
