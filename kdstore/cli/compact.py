"""kdstore compact"""

import argparse

import kdstore
from kdstore.cli.index import size_of
from kdstore.cli.terminal import ProgressLine, say


def run(options: argparse.Namespace) -> None:
    with ProgressLine() as line:
        tree = kdstore.compact(
            options.index, memory=options.memory, progress=line, workers=options.workers
        )
    say(f"{options.index} has {size_of(tree)}, in {len(tree.segments):,} segment(s)")
