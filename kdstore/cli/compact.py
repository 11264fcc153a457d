"""kdstore compact"""

import argparse

import kdstore
from kdstore.cli.index import resources, size_of
from kdstore.cli.terminal import say


def run(options: argparse.Namespace) -> None:
    tree = kdstore.compact(options.index, compress=options.compress, **resources(options))
    say(f"{options.index} has {size_of(tree)}, in {len(tree.segments):,} segment(s)")
