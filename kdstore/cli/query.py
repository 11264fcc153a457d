"""kdstore query"""

import argparse
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import kdstore
from kdstore import Table
from kdstore.arguments.scalars import distance
from kdstore.arguments.series import Typed, typed_columns
from kdstore.arguments.units import Measured, unit_name
from kdstore.cli.index import geometry_of, input_files, typed_points
from kdstore.cli.output import is_to_terminal, write_results
from kdstore.cli.terminal import ProgressLine, say
from kdstore.results import headings
from kdstore.results.matching import DEFAULT_PIECE_LINES
from kdstore.support.arrays import Array, missing_in, with_missing


def run(options: argparse.Namespace) -> None:
    _check(options)
    tree = kdstore.open(options.index)
    if options.where:
        from kdstore.cli.conditions import narrowed

        tree = narrowed(tree, options.where)
    options.distance_unit = None
    if options.radius is not None:
        if unit := unit_name(options.radius.unit):  # a terminal shows distances in it
            options.distance_unit = unit, distance(Measured(1, unit), "--radius", geometry_of(tree))
        options.radius = distance(options.radius, "--radius", geometry_of(tree))
    options.keep = options.carry
    options.coordinates |= is_to_terminal(options)
    files = input_files(options, tree) if options.inputs else None
    # A progress line would tear lines that go to the same terminal.
    is_torn = options.raw and options.output in (None, "-") and sys.stdout.isatty()
    with ProgressLine(not is_torn) as line:
        tally = _Tally(line, files)
        write_results(options, map(tally.counted, _results(tree, files, options)))
    asked = sum(rows for _, rows, _ in files.counts) if files else len(options.point + options.box)
    if files or (asked > 1 and tally.matched < asked):
        if sys.stdout:
            sys.stdout.flush()
        say(f"{tally.matched:,} of {asked:,} matched")


def _check(options: argparse.Namespace) -> None:
    if sum(map(bool, (options.inputs, options.point, options.box))) != 1:
        raise ValueError("give one of: files of query points, --point, or --box")
    if options.box and (options.k or options.radius is not None):
        raise ValueError("--box lists everything in the box, so -k and --radius do not apply")
    if options.carry and not options.inputs:
        raise ValueError("--carry names columns of the query files, but there are none")
    if options.count and (options.k or options.coordinates):
        raise ValueError("--count lists no neighbours, so -k and --coordinates do not apply")
    if options.count and options.radius is None and not options.box:
        raise ValueError("--count counts the points within --radius or in a --box; give one")


class _Tally:
    def __init__(self, line: ProgressLine, files: Any) -> None:
        self._line, self._files = line, files
        self.matched, self._last = 0, -1

    def counted(self, piece: Table) -> Table:
        is_match = (
            ~missing_in(piece["index"]) if "index" in piece else np.asarray(piece["count"]) > 0
        )
        if len(queries := piece["query"][is_match]):
            # A large box comes in several pieces.
            self.matched += int(np.count_nonzero(np.diff(queries, prepend=self._last)))
            self._last = int(queries[-1])
        if self._files:
            self._line.count("querying", self._last + 1, self._files.known_rows)
        return piece


def _results(tree: kdstore.KDTree, files: Any, options: argparse.Namespace) -> Iterator[Table]:
    if options.box:
        boxes = typed_points(tree, "--box", options.box, corners=2)
        if options.count:
            return iter([_counts(0, tree.count_box(*np.hsplit(boxes, 2)), {})])
        return _in_own_type(tree, _in_boxes(tree, boxes, options), options)
    queries = files or typed_points(tree, "--point", options.point)
    if options.count:
        return _counts_in_balls(tree, files or [(queries, {})], options)
    pieces = tree.iter_match(
        queries,
        options.k or (1 if options.radius is None else None),
        radius=options.radius,
        how=options.how,
        p=options.p,
        workers=options.workers,
        coordinates=options.coordinates,
    )
    return _in_own_type(tree, pieces, options)


def _in_own_type(
    tree: kdstore.KDTree, pieces: Iterator[Table], options: argparse.Namespace
) -> Iterator[Table]:
    """Coordinates that are stored as float32 are written with no more digits than it has."""
    for piece in pieces:
        if options.coordinates and tree.dtype == np.float32:
            columns = dict(typed_columns(piece))
            for name in list(piece)[len(headings.MATCH_NAMES) :][: tree.m]:
                columns[name] = Typed(piece[name].astype(np.float32), piece.column_types[name])
            piece = Table(columns)
        yield piece


def _in_boxes(tree: kdstore.KDTree, boxes: Array, options: argparse.Namespace) -> Iterator[Table]:
    columns, with_points = tree.columns, options.coordinates
    stored = {name: column.column_type for name, column in columns.items()}
    types = headings.of_rows(geometry_of(tree), stored, in_match=True, coordinates=with_points)
    for number, box in enumerate(boxes):
        hits = tree.query_box(*np.split(box, 2), sort=True, return_points=with_points)
        found = [hits.indices, *(() if hits.points is None else hits.points.T)]
        if options.how == "left" and not len(hits.indices):
            found = [_nothing(1, values.dtype) for values in found]
        for start in range(0, max(1, len(found[0])), DEFAULT_PIECE_LINES):
            rows, *axes = (values[start : start + DEFAULT_PIECE_LINES] for values in found)
            leading = [np.full(len(rows), number), rows, _nothing(len(rows), float)]
            arrays = [*leading, *axes, *(column[rows] for column in columns.values())]
            yield Table(dict(zip(types, map(Typed, arrays, types.values()), strict=True)))


def _nothing(count: int, dtype: Any) -> Array:
    return with_missing(np.zeros(count, dtype), np.ones(count, bool))


def _counts_in_balls(
    tree: kdstore.KDTree, chunks: Iterable[tuple[Array, Any]], options: argparse.Namespace
) -> Iterator[Table]:
    first = 0
    for points, carried in chunks:
        valid, counts = ~np.isnan(points[:, 0]), np.zeros(len(points), np.int64)
        counts[valid] = tree.count_radius(
            points[valid], options.radius, p=options.p, workers=options.workers
        )
        yield _counts(first, with_missing(counts, ~valid), carried)
        first += len(points)


def _counts(first: int, counts: Array, carried: dict[str, Any]) -> Table:
    own = {"query": np.arange(first, first + len(counts)), "count": counts}
    names = headings.free_names(carried, own, "query_", [*own, *headings.MATCH_NAMES])
    return Table(own | dict(zip(names, carried.values(), strict=True)))
