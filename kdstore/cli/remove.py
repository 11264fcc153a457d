"""kdstore remove"""

import argparse
from pathlib import PurePath

import numpy as np

import kdstore
from kdstore.cli.index import size_of, typed_points
from kdstore.cli.terminal import ProgressLine, say
from kdstore.inputs.arguments import local_path, row_numbers
from kdstore.inputs.names import listing


def run(options: argparse.Namespace) -> None:
    if sum(map(bool, (options.rows, options.box, options.source))) != 1:
        raise ValueError("give one of: --rows, --box or --source")
    before = kdstore.open(options.index)
    spans = options.rows + [rows for name in options.source for rows in _rows_from(before, name)]
    found = [row_numbers(span, "--rows", before.n) for span in spans]
    for box in typed_points(before, "--box", options.box, corners=2):
        found.append(before.query_box(*np.split(box, 2)).indices)
    rows = np.concatenate(found)
    with ProgressLine() as line:
        after = kdstore.update(
            before, delete=rows, memory=options.memory, progress=line, workers=options.workers
        )
    removed = min(len(rows), after.n_deleted - before.n_deleted)  # others may have deleted too
    say(f"removed {removed:,} point(s) from {options.index}, which has {size_of(after)}")


def _rows_from(tree: kdstore.KDTree, name: str) -> list[range]:
    """The name is a source's as `info` shows it, or the end of just one."""
    given, sources = PurePath(local_path(name)).parts, tree.sources
    names = list(dict.fromkeys(source.name for source in sources))
    matching = [x for x in names if PurePath(x).parts == given]
    matching = matching or [x for x in names if given and PurePath(x).parts[-len(given) :] == given]
    if not matching:
        known = f"its sources are {listing(names)}" if names else "it has no source files"
        raise ValueError(f"no point of the index came from {name!r}; {known}")
    if len(matching) > 1:
        raise ValueError(f"{name!r} could be any of {listing(matching)}; give more of its path")
    return [source.rows for source in sources if source.name == matching[0]]
