"""kdstore remove"""

import argparse
import os
from typing import Any

import numpy as np

import kdstore
from kdstore.arguments.row_numbers import rising_pieces, rows_to_delete
from kdstore.cli.conditions import condition_of
from kdstore.cli.index import long_way_round, resources, rows_deleted, size_of, typed_points
from kdstore.cli.keys import Keys
from kdstore.cli.terminal import say
from kdstore.format.sources import NO_MARK
from kdstore.index.source_files import matching, rows_from
from kdstore.ingest.names import listing
from kdstore.support.arrays import STEP_VALUES
from kdstore.support.paths import local_path


def run(options: argparse.Namespace) -> None:
    by_row, by_key = (
        options.rows or options.box or options.source,
        options.keys or options.key_files,
    )
    if not (by_row or by_key or options.where):
        raise ValueError("say what to remove, with --key, --rows, --box, --source or --where")
    if by_row and by_key:
        raise ValueError("--key does not mix with --rows, --box or --source; remove those apart")
    before = kdstore.open(local_path(options.index))
    condition = condition_of(before, options.where, removes=True)
    keys = Keys.of(before, options, "--key") if by_key else None
    if keys is not None:
        # A condition finds a key's row even if another writer has just replaced it.
        has_key = kdstore.col(str(before.key)).isin(keys.values)
        condition = has_key if condition is None else has_key & condition
    delete = _rows(before, options, condition) if by_row else condition
    after = kdstore.update(before, delete=delete, **resources(options))
    if keys is not None:
        keys.note_absent(before.n)
    removed = rows_deleted(before, after)
    say(f"removed {removed} from {options.index}, which has {size_of(after)}")


def _rows(
    tree: kdstore.KDTree, options: argparse.Namespace, condition: kdstore.Condition | None
) -> list[Any]:
    """Return the rows that --rows, --source and --box name, and that pass any condition."""
    found: list[Any] = options.rows + [x for name in options.source for x in _rows_from(tree, name)]
    for box in typed_points(tree, "--box", options.box, corners=2):
        if doubt := long_way_round(tree, box):
            raise ValueError(f"{doubt}; swap those, or if that is meant, give it as two boxes")
        found.append(tree.query_box(*box.reshape(2, -1)).indices)
    if condition is None:
        return found
    passing = tree.where(condition)._live().by_row()
    named = rising_pieces(rows_to_delete(found, "--rows", tree.n), STEP_VALUES)
    return [rows[passing.holder_places(rows) >= 0] for rows in named]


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
