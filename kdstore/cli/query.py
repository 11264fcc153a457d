"""kdstore query"""

import argparse
import sys
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

import kdstore
from kdstore import Table
from kdstore.arguments.scalars import distance
from kdstore.arguments.units import Measured, unit_name
from kdstore.cli.index import geometry_of, input_files, typed_points
from kdstore.cli.output import chosen_columns, is_to_terminal, without_columns, write
from kdstore.cli.terminal import say, shows_progress
from kdstore.results.matching import Match, counts_table
from kdstore.support.progress import Reporter


def run(options: argparse.Namespace) -> None:
    _check(options)
    tree = kdstore.open(options.index)
    distance_unit = None
    if options.radius is not None:
        if unit := unit_name(options.radius.unit):  # a terminal shows distances in it
            distance_unit = unit, distance(Measured(1, unit), "--radius", geometry_of(tree))
        options.radius = distance(options.radius, "--radius", geometry_of(tree))
    options.coordinates |= is_to_terminal(options)
    files = input_files(options) if options.inputs else None
    # A progress line would tear lines that go to the same terminal.
    is_torn = options.raw and options.output == "-" and sys.stdout.isatty()
    with closing(Reporter(shows_progress() and not is_torn)) as reporter:
        tally = _Tally(reporter, files)
        pieces = map(tally.counted, _results(tree, files, options))
        write(tree, pieces, options, options.inputs, distance_unit)
    asked = sum(rows for _, rows, _ in files.counts) if files else len(options.point + options.box)
    if files or (asked > 1 and tally.matched < asked):
        say(f"{tally.matched:,} of {asked:,} matched")


def _check(options: argparse.Namespace) -> None:
    if sum(map(bool, (options.inputs, options.point, options.box))) != 1:
        raise ValueError("give one of: files of query points, --point, or --box")
    if options.box and (options.k or options.radius is not None):
        raise ValueError("--box lists everything in the box, so -k and --radius do not apply")
    if options.keep and not options.inputs:
        raise ValueError("--carry names columns of the query files, but there are none")
    if options.count and (options.k or options.coordinates):
        raise ValueError("--count lists no neighbours, so -k and --coordinates do not apply")
    if options.count and options.columns is not None:
        raise ValueError("--count lists no neighbours, so --columns does not apply")
    if options.count and options.radius is None and not options.box:
        raise ValueError("--count counts the points within --radius or in a --box; give one")


class _Tally:
    """Counts the queries that have a match, as their lines go by."""

    def __init__(self, reporter: Reporter, files: Any) -> None:
        self._reporter, self._files = reporter, files
        self.matched, self._last = 0, -1
        reporter.begin("querying", None)

    def counted(self, piece: Table) -> Table:
        found = piece["index" if "index" in piece else "count"]
        is_match = np.asarray(found) >= (0 if "index" in piece else 1)
        is_match &= ~getattr(found, "mask", np.False_)  # numpy's own test takes long to import
        if len(queries := piece["query"][is_match]):
            # A large box comes in several pieces.
            self.matched += int(np.count_nonzero(np.diff(queries, prepend=self._last)))
            self._reporter.expect(self._files.known_rows if self._files else None)
            self._reporter.advance(int(queries[-1]) - self._last)
            self._last = int(queries[-1])
        return piece


def _results(tree: kdstore.KDTree, files: Any, options: argparse.Namespace) -> Iterator[Table]:
    if not options.where:
        return _searched(tree, files, options, None)
    from kdstore.cli.conditions import condition_of
    from kdstore.cli.query_columns import QueryColumns

    compared = QueryColumns(files, geometry_of(tree))
    where = condition_of(tree, options.where, None if options.box else compared)
    if not compared.added:
        return _searched(tree, files, options, where)
    return (without_columns(x, compared.added) for x in _searched(tree, compared, options, where))


def _searched(
    tree: kdstore.KDTree, files: Any, options: argparse.Namespace, where: kdstore.Condition | None
) -> Iterator[Table]:
    match = Match(
        tree._live(),
        options.k or (1 if options.radius is None else None),
        options.radius,
        options.how,
        options.p,
        options.workers,
        options.coordinates,
        chosen_columns(tree, options.columns),
        where,
    )
    if options.box:
        lows, highs = np.hsplit(typed_points(tree, "--box", options.box, corners=2), 2)
        if options.count:
            return iter([counts_table(tree.count_box(lows, highs, where=where), 0, {})])
        return match.in_boxes(lows, highs)
    queries = files or typed_points(tree, "--point", options.point)
    return match.counts(queries) if options.count else match.pieces(queries, None, "raise")
