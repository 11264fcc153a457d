"""kdstore remove"""

import argparse
import os
from typing import Any

import numpy as np

import kdstore
from kdstore.arguments.row_numbers import rising_pieces, rows_to_delete
from kdstore.cli.conditions import flags_for
from kdstore.cli.index import axes_of, periods_of, resources, size_of, typed_points
from kdstore.cli.terminal import say
from kdstore.format.sources import NO_MARK
from kdstore.index.source_files import matching, rows_from
from kdstore.ingest.names import listing
from kdstore.support.arrays import STEP_VALUES
from kdstore.support.paths import local_path


def run(options: argparse.Namespace) -> None:
    if not (options.rows or options.box or options.source or options.where):
        raise ValueError("say what to remove, with --rows, --box, --source or --where")
    before = kdstore.open(options.index)
    found = options.rows + [rows for name in options.source for rows in _rows_from(before, name)]
    for box in typed_points(before, "--box", options.box, corners=2):
        low, high = np.split(box, 2)
        _refuse_long_way_round(before, low, high)
        found.append(before.query_box(low, high).indices)
    if options.where:
        flags = flags_for(before, options.where)
        named = rising_pieces(rows_to_delete(found, "--rows", before.n), STEP_VALUES)
        found = [rows[flags[rows]] for rows in named] if found else [np.flatnonzero(flags)]
    after = kdstore.update(before, delete=found, **resources(options))
    # Others may have deleted meanwhile.
    removed = min(sum(map(len, found)), after.n_deleted - before.n_deleted)
    say(f"removed {removed:,} point(s) from {options.index}, which has {size_of(after)}")


def _rows_from(tree: kdstore.KDTree, name: str) -> list[range]:
    path, sources = local_path(name), tree._live().contents.sources
    # A build keeps a relative path without its folder, so only the points tell if this is its file.
    alike = [rows for rows, mark in matching(sources, os.path.relpath(path)) if mark == NO_MARK]
    if not (found := rows_from(sources, path) or [x for x in alike if _gave(path, tree, x)]):
        names = list(dict.fromkeys(source.name for source in tree.sources))
        similar = [x for x in names if os.path.basename(x).startswith(os.path.basename(path))]
        known = f"its sources include {listing(similar or names)}" if names else "it has no sources"
        raise ValueError(f"no row of the index came from {name!r}; {known}")
    return found


def _gave(path: str, tree: kdstore.KDTree, rows: range) -> bool:
    """Whether a file starts with the points that some rows still have."""
    try:
        first = next(tree.iter_match(kdstore.read(path, skip_invalid=True), how="left"))
    except (OSError, ValueError):
        return False
    stored = tree.take(rows[: first.n_lines])
    is_live = ~np.ma.getmaskarray(stored[next(iter(stored))])
    distances = np.ma.filled(first["distance"], np.inf)
    return first.n_lines <= len(rows) and not distances[is_live].any()


def _refuse_long_way_round(tree: kdstore.KDTree, low: Any, high: Any) -> None:
    """Refuse a box that wraps over half way round: swapped ends would remove nearly everything."""
    for name, first, last, period in zip(axes_of(tree), low, high, periods_of(tree), strict=True):
        if period and first > last and (last - first) % period > period / 2:
            raise ValueError(
                f"--box has {name} from {first:g} down to {last:g}, which wraps more than half way "
                "round; swap those, or if that is meant, give it as two boxes"
            )
