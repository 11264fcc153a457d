"""kdstore compact"""

import argparse

import kdstore
from kdstore.cli.index import size_of
from kdstore.cli.terminal import say, shows_progress


def run(options: argparse.Namespace) -> None:
    tree = kdstore.compact(
        options.index, memory=options.memory, progress=shows_progress(), workers=options.workers
    )
    say(f"{options.index} has {size_of(tree)}, in {len(tree.segments):,} segment(s)")
