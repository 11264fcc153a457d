"""kdstore cluster"""

import argparse
from collections.abc import Iterator
from functools import cached_property

import numpy as np

import kdstore
from kdstore import Table
from kdstore.arguments.scalars import distance
from kdstore.cli.conditions import condition_of
from kdstore.cli.index import axes_of, geometry_of, resources
from kdstore.cli.output import chosen_columns, is_to_terminal, without_columns, write
from kdstore.cli.terminal import say, shows_progress
from kdstore.columns.values import Values
from kdstore.ingest.names import matches
from kdstore.results.headings import free_names
from kdstore.results.lines import Lines, Wanted
from kdstore.support.arrays import DEFAULT_PIECE_LINES, Flags, Ints
from kdstore.support.paths import local_path

_HEADING = "cluster"


def run(options: argparse.Namespace) -> None:
    _check(options)
    tree = kdstore.open(options.index if options.store is None else local_path(options.index))
    clusters = _Clusters(tree, options)
    if options.store is None:
        coordinates = options.coordinates or is_to_terminal(options)
        wanted = Wanted(coordinates, chosen_columns(tree, options.columns), False, options.workers)
        write(tree, _pieces(tree, clusters, wanted), options, [])
        say(clusters.in_words())
    else:
        _column_name(tree, options)  # a mistake in it is found before the work
        name = _store(tree, clusters, options)
        say(f"{clusters.in_words()}; stored as column {name!r} of {options.index}")


def _check(options: argparse.Namespace) -> None:
    if options.store is None:
        if options.replace:
            raise ValueError("--replace is for the column that --store names; give one")
    elif options.output != "-" or options.raw or options.columns or options.coordinates:
        raise ValueError(
            "--store writes no table, so -o, --raw, --columns and --coordinates do not apply"
        )


class _Clusters:
    """Clusters only when first asked for the labels, so that other mistakes are found before."""

    def __init__(self, tree: kdstore.KDTree, options: argparse.Namespace) -> None:
        self._options = options
        self._radius = distance(options.radius, "--radius", geometry_of(tree))
        condition = condition_of(tree, options.where)
        self._tree = tree if condition is None else tree.where(condition)

    @cached_property
    def labels(self) -> Ints:
        return self._tree.cluster(
            self._radius,
            min_samples=self._options.min_samples,
            min_size=self._options.min_size,
            p=self._options.p,
            workers=self._options.workers,
            progress=shows_progress(),
        )

    @cached_property
    def took_part(self) -> Flags:
        """A flag for each row, which tells noise from the rows that were left out."""
        flags = np.full(self._tree.n, self._tree.n_indexed == self._tree.n)
        if not flags.all():
            for _, rows, _ in self._tree._live().live_points():
                flags[rows] = True
        return flags

    def in_words(self) -> str:
        total, count = self._tree.n_indexed, int(self.labels.max(initial=-1)) + 1
        noise = total - np.count_nonzero(self.labels >= 0)
        share = f" ({noise / total:.1%})" if noise else ""
        return f"found {count:,} cluster(s) in {total:,} point(s), with {noise:,} as noise{share}"


def _pieces(tree: kdstore.KDTree, clusters: _Clusters, wanted: Wanted) -> Iterator[Table]:
    for first in range(0, max(1, tree.n), DEFAULT_PIECE_LINES):
        rows = first + np.flatnonzero(clusters.took_part[first : first + DEFAULT_PIECE_LINES])
        table = Lines(rows, rows, None, None).table(tree._live(), wanted, {}, 0)
        yield _with_labels(without_columns(table, ["query", "distance"]), clusters.labels[rows])


def _with_labels(table: Table, labels: Ints) -> Table:
    """Put the labels after `index`. A stored column or an axis gives way to their name."""
    names = dict(zip(table, free_names(table, [], "kept_", [_HEADING]), strict=True))
    columns = {names[name]: values for name, values in table._columns.items()}
    if geometry := table._geometry:
        geometry = geometry._replace(axes=tuple(names[x] for x in geometry.axes or ()))
    leading = {"index": columns["index"], _HEADING: Values.of_array(labels)}
    return Table._of(leading | columns, geometry)


def _column_name(tree: kdstore.KDTree, options: argparse.Namespace) -> str:
    """Return the name to store the labels under, as the index spells it if it has it."""
    name, stored = str(options.store).strip(), list(tree.columns)
    if not name:
        raise ValueError("--store needs a name for the column")
    if not (found := matches(name, stored)):
        if matches(name, axes_of(tree)):
            raise ValueError(f"--store: {name!r} is an axis; choose another name")
        return name
    if (name := stored[found[0]]) == tree.key:
        raise ValueError(f"--store: {name!r} is the index's key; choose another name")
    if not options.replace:
        raise ValueError(f"--store: the index has a column {name!r}; --replace replaces it")
    return name


def _store(tree: kdstore.KDTree, clusters: _Clusters, options: argparse.Namespace) -> str:
    """Cluster and store the labels, and return their column's name."""
    # As -1, the rows that --where left out would be removed along with the noise.
    labels = np.ma.MaskedArray(clusters.labels, ~clusters.took_part)
    name = _column_name(tree.latest(), options)  # another writer may have taken it meanwhile
    try:
        kdstore.update(tree, set_columns={name: labels}, **resources(options))
    except kdstore.ConflictError:
        raise kdstore.ConflictError(
            f"rows were added to {options.index} while it was being clustered, so nothing was "
            "stored; run this again"
        ) from None
    return name
