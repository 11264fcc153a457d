"""kdstore query"""

import argparse
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np

import kdstore
from kdstore import Table
from kdstore.arguments.column_choice import among_stored
from kdstore.arguments.scalars import distance
from kdstore.arguments.units import Measured, unit_name
from kdstore.cli.index import column_called, geometry_of, input_files, typed_points
from kdstore.cli.terminal import say, shows_progress
from kdstore.results.matching import Match, counts_table
from kdstore.results.table import with_float32_axes
from kdstore.support.progress import Reporter
from kdstore.writers.destination import output_file
from kdstore.writers.files import write_csv, writer_for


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
    options.coordinates |= _is_to_terminal(options)
    files = input_files(options) if options.inputs else None
    # A progress line would tear lines that go to the same terminal.
    is_torn = options.raw and options.output == "-" and sys.stdout.isatty()
    with closing(Reporter(shows_progress() and not is_torn)) as reporter:
        tally = _Tally(reporter, files)
        _write(options, map(tally.counted, _results(tree, files, options)))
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
    k = options.k or (1 if options.radius is None else None)
    radius, coordinates = options.radius, options.coordinates
    columns = options.columns and among_stored(
        options.columns, tree.columns, lambda x: column_called(tree, x, "--columns").name
    )
    match = Match(
        tree._live(), k, radius, options.how, options.p, options.workers, coordinates, columns
    )
    if options.box:
        lows, highs = np.hsplit(typed_points(tree, "--box", options.box, corners=2), 2)
        if options.count:
            return iter([counts_table(tree.count_box(lows, highs), 0, {})])
        pieces = match.in_boxes(lows, highs)
    else:
        queries = files or typed_points(tree, "--point", options.point)
        if options.count:
            return match.counts(queries)
        pieces = match.pieces(queries, None, "raise")
    # Coordinates are written with no more digits than they are stored with.
    return map(with_float32_axes, pieces) if tree.dtype == np.float32 else pieces


def _is_to_terminal(options: argparse.Namespace) -> bool:
    return options.output == "-" and sys.stdout.isatty() and not options.raw


def _write(options: argparse.Namespace, pieces: Iterable[Table]) -> None:
    """Write nothing before the first piece, so that an early error leaves no output."""
    if _is_to_terminal(options):
        from kdstore.writers.aligned import show

        show(pieces, options.distance_unit)
    elif options.output == "-":
        write_csv(sys.stdout.buffer, pieces, options.raw)
    else:
        write = writer_for(options.output, raw=options.raw, may_have_gaps=options.how == "left")
        with output_file(options.output, [options.index, *options.inputs]) as file:
            write(file, pieces)
