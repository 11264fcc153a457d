"""kdstore query"""

import argparse
import math
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import kdstore
from kdstore.cli.index import geometry_of, input_files, typed_points
from kdstore.cli.output import result_writer
from kdstore.cli.terminal import ProgressLine
from kdstore.inputs.arguments import distance

Array = np.ndarray[Any, Any]

# Result rows in memory at a time, as Python objects.
_STEP = 1 << 16


class Results(NamedTuple):
    query: Array
    index: Array  # type: ignore[assignment]
    distance: Array


def run(options: argparse.Namespace) -> None:
    if sum(map(bool, (options.inputs, options.point, options.box))) != 1:
        raise ValueError("give one of: files of query points, --point, or --box")
    if options.box and (options.k or options.radius is not None):
        raise ValueError("--box lists everything in the box, so -k and --radius do not apply")
    tree = kdstore.open(options.index)
    if options.radius is not None:
        options.radius = distance(options.radius, "--radius", geometry_of(tree))
    columns = tree.columns
    types = {"query": np.dtype(np.int64), "index": np.dtype(np.int64), "distance": np.dtype(float)}
    for name, column in columns.items():
        heading = name
        while (
            heading.casefold() in Results._fields
            or heading in types
            or (heading != name and heading in columns)
        ):
            heading = f"kept_{heading}"
        types[heading] = column.dtype
    # A progress line would tear rows that go to the same terminal.
    quiet = options.output is None and sys.stdout.isatty()
    with result_writer(options, types) as write, ProgressLine(not quiet) as line:
        for results in (
            _in_boxes(tree, options) if options.box else _around_points(tree, options, line)
        ):
            for start in range(0, len(results.query), _STEP):
                step = Results(*(values[start : start + _STEP] for values in results))
                write([*step, *(column[step.index] for column in columns.values())])


def _in_boxes(tree: kdstore.KDTree, options: argparse.Namespace) -> Iterator[Results]:
    for number, box in enumerate(typed_points(tree, "--box", options.box, corners=2)):
        rows = tree.query_box(*np.split(box, 2), sort=True).indices
        no_distance = np.ma.MaskedArray(
            np.broadcast_to(np.nan, len(rows)), np.ones(len(rows), bool)
        )
        yield Results(np.broadcast_to(number, len(rows)), rows, no_distance)


def _around_points(
    tree: kdstore.KDTree, options: argparse.Namespace, line: ProgressLine
) -> Iterator[Results]:
    search = _nearest if options.k or options.radius is None else _within
    if options.point:
        points = typed_points(tree, "--point", options.point)
        yield from search(tree, points, np.arange(len(points)), options)
        return
    inputs, done = input_files(options, tree), 0
    for points, _ in inputs:
        valid = np.flatnonzero(~np.isnan(points[:, 0]))
        for results in search(tree, points[valid], done + valid, options):
            yield results
            line.count("querying", int(results.query.max(initial=done)), inputs.known_rows)
        done += len(points)


def _nearest(
    tree: kdstore.KDTree, points: Array, numbers: Array, options: argparse.Namespace
) -> Iterator[Results]:
    k = max(1, min(options.k or 1, tree.n_indexed))
    bound = math.inf if options.radius is None else math.nextafter(options.radius, math.inf)
    step = max(1, 16 * _STEP // k)
    for start in range(0, len(points), step):
        found = tree.query(points[start : start + step], k, 0, options.p, bound, options.workers)
        distances, rows = (values.ravel() for values in found)
        present = rows < tree.n
        yield Results(
            np.repeat(numbers[start : start + step], k)[present], rows[present], distances[present]
        )


def _within(
    tree: kdstore.KDTree, points: Array, numbers: Array, options: argparse.Namespace
) -> Iterator[Results]:
    for piece, hits in tree.iter_radius(
        points, options.radius, sort=True, p=options.p, workers=options.workers
    ):
        assert hits.distances is not None
        yield Results(
            np.repeat(numbers[piece], np.diff(hits.offsets)), hits.indices, hits.distances
        )
