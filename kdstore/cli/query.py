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
from kdstore.cli.index import geometry_of, input_files, name_and_type, reworded, typed_points
from kdstore.cli.output import chosen_columns, is_to_terminal, without_columns, write
from kdstore.cli.terminal import say, shows_progress
from kdstore.columns.values import Values
from kdstore.results.matching import Match, summary_table
from kdstore.support.progress import Reporter


def run(options: argparse.Namespace) -> None:
    _check(options)
    tree = kdstore.open(options.index)
    distance_unit = None
    if isinstance(options.radius, Measured):
        if unit := unit_name(options.radius.unit):  # a terminal shows distances in it
            distance_unit = unit, distance(Measured(1, unit), "--radius", geometry_of(tree))
        options.radius = distance(options.radius, "--radius", geometry_of(tree))
    options.coordinates |= is_to_terminal(options)
    files = input_files(options) if options.inputs else None
    # A progress line would tear lines that go to the same terminal.
    is_torn = options.raw and options.output == "-" and sys.stdout.isatty()
    with (
        closing(Reporter(shows_progress() and not is_torn)) as reporter,
        reworded('invalid="skip"', "--skip-invalid"),
    ):
        tally = _Tally(reporter, files)
        pieces = map(tally.counted, _results(tree, files, options))
        write(tree, pieces, options, options.inputs, distance_unit)
    if options.aggregates and not options.count:  # they do not tell which queries found something
        return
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
    if isinstance(options.radius, str) and not options.inputs:
        raise ValueError(
            f"--radius {options.radius!r} is not a distance such as 5km, and there are no query "
            "files to have such a column"
        )
    if options.unique and options.radius is None:
        raise ValueError("--unique picks among the pairs within --radius; give one")
    if options.unique and (options.k or 1) > 1:
        raise ValueError(f"--unique gives each query one row at most, so -k cannot be {options.k}")
    _check_summaries(options)


def _check_summaries(options: argparse.Namespace) -> None:
    hows = [how for how, _ in options.aggregates]
    if options.power is not None and "mean" not in hows:
        raise ValueError("--power weights a --mean; give one")
    if not (options.count or hows):
        return
    summary = "--count" if options.count else f"--{hows[0]}"
    listing = {
        "--coordinates": options.coordinates,
        "--columns": options.columns is not None,
        "--unique": options.unique,
    }
    if given := [name for name, is_given in listing.items() if is_given]:
        raise ValueError(f"{summary} lists no neighbours, so {given[0]} does not apply")
    if hows and not options.k and options.radius is None:
        advice = "not a --box" if options.box else "give one, or both"
        raise ValueError(f"--{hows[0]} is over the neighbours that -k or --radius finds; {advice}")
    if options.count and options.k:
        raise ValueError("--count counts all the points within --radius, so -k does not apply")
    if options.count and options.radius is None and not options.box:
        raise ValueError("--count counts the points within --radius or in a --box; give one")


class _Tally:
    """Counts the queries that have a match, as their lines go by."""

    def __init__(self, reporter: Reporter, files: Any) -> None:
        self._reporter, self._files = reporter, files
        self.matched, self._last = 0, -1
        reporter.begin("querying", None)

    def counted(self, piece: Table) -> Table:
        name = next(x for x in ("index", "count", "query") if x in piece)
        is_match = np.asarray(found := piece[name]) >= (1 if name == "count" else 0)
        is_match &= ~getattr(found, "mask", np.False_)  # numpy's own test takes long to import
        if len(queries := piece["query"][is_match]):
            # A large box comes in several pieces.
            self.matched += int(np.count_nonzero(np.diff(queries, prepend=self._last)))
            self._reporter.expect(self._files.known_rows if self._files else None)
            self._reporter.advance(int(queries[-1]) - self._last)
            self._last = int(queries[-1])
        return piece


def _results(tree: kdstore.KDTree, files: Any, options: argparse.Namespace) -> Iterator[Table]:
    if not (options.where or isinstance(options.radius, str)):
        return _searched(tree, files, options, None)
    from kdstore.cli.conditions import condition_of
    from kdstore.cli.query_columns import QueryColumns

    compared = QueryColumns(files, geometry_of(tree))
    where = condition_of(tree, options.where, None if options.box else compared)
    if isinstance(options.radius, str):
        options.radius = compared.radius(*name_and_type(options.radius))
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
        options.unique,
    )
    if options.box:
        lows, highs = np.hsplit(typed_points(tree, "--box", options.box, corners=2), 2)
        if options.count:
            counts = Values.of_array(tree.count_box(lows, highs, where=where))
            return iter([summary_table({"count": counts}, 0, {})])
        return match.in_boxes(lows, highs)
    queries = files or typed_points(tree, "--point", options.point)
    invalid = "skip" if options.skip_invalid else "raise"  # a query may also lack its radius
    if not (options.count or options.aggregates):
        return match.pieces(queries, None, invalid)
    from kdstore.cli.aggregates import aggregates_of

    return match.summaries(queries, invalid, options.count, aggregates_of(tree, options))
