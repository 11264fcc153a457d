"""kdstore export"""

import argparse
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

import kdstore
from kdstore.cli.conditions import condition_of
from kdstore.cli.index import (
    long_way_round,
    periods_of,
    refuse_source,
    resources,
    size_of,
    typed_points,
)
from kdstore.cli.output import chosen_columns
from kdstore.cli.terminal import say
from kdstore.index.contents import Listed
from kdstore.index.row_flags import passing_rows
from kdstore.support.arrays import Bytes, Floats, Ints, set_bits
from kdstore.support.paths import absolute_path, is_url
from kdstore.support.resources import available_memory
from kdstore.writers.export import LAS_SUFFIXES, Export
from kdstore.writers.files import TABLE_SUFFIXES, suffix_of

# The rows only pass through, so more memory would save little time.
_DEFAULT_BUDGET_BYTES = 1 << 30

_MOST_LISTED_ROWS, _MOST_HALVINGS = 1 << 21, 24

# The places of so many rows take little of any budget.
_FEW_ROWS = 1 << 18


def run(options: argparse.Namespace) -> None:
    _check(options)
    tree = kdstore.open(options.index)
    refuse_source(tree, options)
    chosen = chosen_columns(tree, options.columns)
    names = list(tree.columns if chosen is None else chosen)
    if options.memory is None and available_memory() > 2 * _DEFAULT_BUDGET_BYTES:
        options.memory = _DEFAULT_BUDGET_BYTES
    snapshot, (kept, listed) = tree._live(), _chosen_rows(tree, options)
    by_row = snapshot.by_row_among(kept, listed)
    if suffix_of(options.output) == ".kds":
        if kept is not None:  # a view that is only read through needs no tree of its own
            snapshot = snapshot.narrowed(snapshot.engine.with_only(kept), kept)
            snapshot.cached_by_row = by_row
        written = _new_index(kdstore.KDTree._of(snapshot, None), tree, names, options)
        say(f"wrote {options.output}: {size_of(written)}")
        return
    export = Export(snapshot, by_row, names, options.output, say, **resources(options))
    count = export.write(options.index, raw=options.raw, scale=options.scale)
    if options.output != "-":
        say(f"wrote {options.output}: {count:,} row(s)")


def _new_index(
    rows: kdstore.KDTree, like: kdstore.KDTree, names: list[str], options: argparse.Namespace
) -> kdstore.KDTree:
    return kdstore.build(
        rows,
        options.output,
        leafsize=like.leafsize,
        split=like.split,
        dtype=like.dtype,
        columns=names or {},
        key=like.key if like.key in names else None,
        metadata=like.metadata,
        compress=like.compress,
        **resources(options),
    )


def _check(options: argparse.Namespace) -> None:
    path, suffix = options.output, suffix_of(options.output)
    if path != "-" and suffix not in (known := (*TABLE_SUFFIXES, *LAS_SUFFIXES, ".kds")):
        raise ValueError(f"the name after -o must end in one of {', '.join(known)}: {path}")
    if path.lower().endswith(".copc.laz"):
        raise ValueError(f"export writes ordinary LAZ, not COPC; leave .copc out of {path}")
    if options.raw and path != "-" and suffix != ".csv":
        raise ValueError("--raw applies only to CSV; the other formats are always exact")
    if options.scale is not None and suffix not in LAS_SUFFIXES:
        raise ValueError("--scale applies only to LAS and LAZ")
    if options.scale is not None and not 0 < options.scale < np.inf:
        raise ValueError(f"--scale must be a number above 0, not {options.scale:g}")
    if is_url(options.index):
        return
    target, index = (os.path.realpath(absolute_path(x)) for x in (path, options.index))
    for own in (target, os.path.dirname(target)) if path != "-" else ():
        if os.path.exists(own) and os.path.samefile(own, index):
            place = "" if own == target else "in "
            raise ValueError(f"refusing to write {path}, which is {place}the index being exported")


def _chosen_rows(
    tree: kdstore.KDTree, options: argparse.Namespace
) -> tuple[Bytes | None, Listed | None]:
    """Return a bit for each row that passes --where and is in a --box, and a list if they are few.

    None for the bits means all the rows.
    """
    where = condition_of(tree, options.where)
    if not options.box:
        return None if where is None else passing_rows(tree._live(), where), None
    bits, contents = np.zeros(-(-tree.n // 8), np.uint8), tree._live().contents
    found: list[tuple[Ints, Ints]] = []
    count = 0
    for box in typed_points(tree, "--box", options.box, corners=2):
        if doubt := long_way_round(tree, box):
            say(f"{doubt}; swap those if that is not meant")
        for places, rows in _rows_in_box(tree, box.reshape(2, -1), where, _MOST_HALVINGS):
            set_bits(bits, rows)
            if (count := count + len(rows)) <= _FEW_ROWS:
                found.append((places, rows))
    if count > _FEW_ROWS or contents.parts is not None:  # whose values lie elsewhere
        return bits, None
    return bits, contents.listed(*map(np.concatenate, zip(*found, strict=True)))


def _rows_in_box(
    tree: kdstore.KDTree, box: Floats, where: Any, halvings: int
) -> Iterator[tuple[Ints, Ints]]:
    """List the places and rows in a box, by halves if they are many. One on a cut comes twice."""
    if halvings and tree.count_box(box[0], box[1], where=where) > _MOST_LISTED_ROWS:
        periods = periods_of(tree)
        low, high = np.where(periods > 0, box, box.clip(tree.mins, tree.maxes))
        # An axis on which the box wraps, or goes all the way round, is left whole.
        can_cut = (low < high) & ((periods == 0) | (high < low + periods))
        widths = np.subtract(high, low, out=np.zeros(tree.m), where=can_cut)
        if widths[axis := widths.argmax()] > 0:
            for side in (0, 1):
                half = box.copy()
                half[side, axis] = low[axis] + widths[axis] / 2
                yield from _rows_in_box(tree, half, where, halvings - 1)
            return
    as_places: Any = tree._live().by_row().places_for(())
    hits = tree.query_box(box[0], box[1], where=where, return_points=as_places)
    yield np.asarray(hits.points, np.int64), hits.indices
