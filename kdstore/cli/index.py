"""Helpers that the commands share: describing an index, and reading their options."""

import argparse
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

import kdstore
from kdstore.arguments.coordinates import checked_rows
from kdstore.cli.terminal import say, shows_progress
from kdstore.format.geometry import Geometry
from kdstore.ingest.names import axis_names, listing, matches
from kdstore.ingest.sexagesimal import counts_hours, degrees_in
from kdstore.support.arrays import Floats
from kdstore.support.paths import absolute_path, is_url


def axes_of(tree: kdstore.KDTree) -> tuple[str, ...]:
    return axis_names(Geometry.of(tree))


def geometry_of(tree: kdstore.KDTree) -> Geometry:
    return Geometry.of(tree)._replace(axes=axes_of(tree))


def column_called(tree: kdstore.KDTree, name: str, option: str) -> kdstore.Column:
    names = list(tree.columns)
    if len(found := matches(name, names)) == 1:
        return tree.columns[names[found[0]]]
    own = f"its columns are {listing(names)}" if names else "it has none; build --keep stores them"
    if matches(name, axes_of(tree)):
        own += f". {name} is an axis"
    raise ValueError(f"{option}: the index has no column {name!r}; {own}")


def name_and_type(word: str) -> tuple[str, str | None]:
    """Split a word such as "id:int". A name such as "osm:id" stays whole."""
    from kdstore.readers.keeping import ASKED_TYPES

    name, _, asked = (x.strip() for x in word.rpartition(":"))
    return (name, asked) if name and asked in ASKED_TYPES else (word, None)


def type_advice(name: str, word: str) -> str:
    return f"build the index with --keep {shlex.quote(f'{name}:{word}')}"


def periods_of(tree: kdstore.KDTree) -> Floats:
    """Return each axis's period, which is 0 if it is open and 360 for a longitude."""
    if tree.coords != "cartesian":
        return np.array([0.0, 360.0] if tree.coords == "latlon" else [360.0, 0.0])
    return np.zeros(tree.m) if tree.boxsize is None else tree.boxsize


def resources(options: argparse.Namespace) -> dict[str, Any]:
    """Return the options that `build`, `update` and `compact` all take."""
    return {"memory": options.memory, "progress": shows_progress(), "workers": options.workers}


def input_files(options: argparse.Namespace) -> Any:
    from kdstore.ingest.options import ReadOptions
    from kdstore.readers.files import Files

    given = {name: x for name, x in vars(options).items() if name in ReadOptions._fields}
    return Files(options.inputs, ReadOptions(**given, notes=say, on_command_line=True))


def size_of(tree: kdstore.KDTree) -> str:
    return f"{tree.n_indexed:,} point{'s' * (tree.n_indexed != 1)}, {tree.nbytes:,} bytes"


def rows_deleted(before: kdstore.KDTree, after: kdstore.KDTree) -> str:
    """Say how many rows an update deleted. It may have come after those of other writers."""
    is_alone = after._version()[1].commits <= before._version()[1].commits + 1
    # `n_deleted` would leave out the rows that have no coordinates.
    old, new = (
        tree.n - sum(x.live_slots for x in tree._live().contents.holders)
        for tree in (before, after)
    )
    return f"{'' if is_alone else 'at most '}{new - old:,} row(s)"


def refuse_source(tree: kdstore.KDTree, options: argparse.Namespace) -> None:
    """Refuse an output that would replace a file that the index's rows came from."""
    if options.output == "-" or not os.path.isfile(path := absolute_path(options.output)):
        return
    from kdstore.index.source_files import matching  # which loads OpenSSL

    # A build keeps a relative path without its folder, which was most likely one of these.
    folders = [os.curdir]
    if not is_url(options.index):
        folders.append(os.path.dirname(absolute_path(options.index)))
    names = [os.path.relpath(x, own) for x in (path, os.path.realpath(path)) for own in folders]
    if any(matching(tree._live().contents.sources, x) for x in (path, *names)):
        raise ValueError(
            f"refusing to overwrite {options.output}, which the index lists as a source of its "
            "rows; choose another name"
        )


def long_way_round(tree: kdstore.KDTree, box: Floats) -> str | None:
    """Describe a box that wraps over half way round, as one with swapped ends does."""
    low, high = box.reshape(2, -1)
    for name, first, last, period in zip(axes_of(tree), low, high, periods_of(tree), strict=True):
        if period and first > last and (last - first) % period > period / 2:
            return (
                f"--box has {name} from {first:g} down to {last:g}, which wraps more than half way "
                "round"
            )
    return None


@contextmanager
def reworded(library_words: str, own_words: str) -> Iterator[None]:
    """Name an option of the command where an error of the library's names its own argument."""
    try:
        yield
    except ValueError as error:
        if library_words not in str(error):
            raise
        raise ValueError(own_words.join(str(error).rsplit(library_words, 1))) from None


def rows_in_words(rows: range) -> str:
    """Format a range of rows without thousands separators, as `remove --rows` takes it."""
    return f"row {rows[0]}" if len(rows) == 1 else f"rows {rows[0]}-{rows[-1]}"


def typed_points(tree: kdstore.KDTree, option: str, given: Sequence[str], corners: int = 1) -> Any:
    geometry = geometry_of(tree)
    typed = [_coordinates(text, geometry, option, corners) for text in given]
    points = np.array(typed).reshape(len(given), corners * tree.m)
    try:
        return points if corners > 1 else checked_rows(points, geometry, option, 0)[0]
    except kdstore.RowError as error:
        raise ValueError(f"{option} {error.cause}") from None


def _coordinates(text: str, geometry: Geometry, option: str, corners: int) -> list[float]:
    count = corners * geometry.m
    parts = [part.strip() for part in text.replace("\N{MINUS SIGN}", "-").split(",")]
    if len(parts) != count:
        parts = re.split(r"\s*,\s*|\s+", ",".join(parts))
    if geometry.spherical and len(parts) == 3 * count and "," not in text:  # "12 30 45 +10 20 30"
        parts = [" ".join(parts[at : at + 3]) for at in range(0, len(parts), 3)]
    if len(parts) != count:
        expected = ",".join((geometry.axes or ()) * corners)
        is_short = corners > 1 and geometry.m > 2 and len(parts) < count
        advice = "; give -inf and inf for an axis that is to be open" * is_short
        raise ValueError(
            f"{option} takes {count} numbers ({expected:.80}), not {len(parts)}{advice}"
        )
    values = []
    for place, part in enumerate(parts):
        try:
            values.append(float(part))
        except ValueError:
            axis = place % geometry.m
            upwards = axis == geometry.latitude_axis
            values.append(degrees_in(part, in_hours=counts_hours(geometry, axis), upwards=upwards))
            if not geometry.spherical or np.isnan(values[-1]):
                name = (geometry.axes or ())[axis]
                raise ValueError(
                    f"{option} has {part!r:.80}, which is no value of {name}"
                ) from None
    return values
