"""kdstore verify"""

import argparse

import kdstore
from kdstore.cli.index import size_of
from kdstore.cli.terminal import shows_progress
from kdstore.support.paths import without_secrets
from kdstore.support.terminal import printable


def run(options: argparse.Namespace) -> None:
    tree = kdstore.open(options.index)
    tree.verify(progress=shows_progress())
    print(f"{printable(without_secrets(options.index))} is intact: {size_of(tree)}")
