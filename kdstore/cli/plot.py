"""kdstore plot"""

import argparse
import os
import warnings
from typing import Any

import numpy as np

import kdstore
from kdstore.arguments.scalars import distance
from kdstore.cli.conditions import condition_of
from kdstore.cli.index import (
    axes_of,
    column_called,
    geometry_of,
    periods_of,
    type_advice,
    typed_points,
)
from kdstore.cli.terminal import say
from kdstore.format.column_types import ColumnType
from kdstore.ingest.names import matches
from kdstore.readers.text.numbers import is_number
from kdstore.support.arrays import Array
from kdstore.support.extras import needs
from kdstore.support.terminal import printable
from kdstore.writers.destination import output_file

with needs("plot"):
    from matplotlib import colormaps
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    from kdstore.cli.colours import scatter_by_value, scatter_clusters


# Each sampled point of a huge file costs a disk read, so such a file gets fewer.
_SAMPLE, _HUGE_SAMPLE, _HUGE_POINTS = 120_000, 20_000, 5_000_000

# With fewer points than one in so many rows, a sample of the rows would find too few.
_SPARSE_ROWS = 10

_MOST_LINKS = 200

# More numbers than this are hardly the codes of classes.
_MOST_CODES = 30

# So many of a column's first rows tell whether it has the labels of clusters.
_TELLING_ROWS = 100_000


def run(options: argparse.Namespace) -> None:
    kind = os.path.splitext(options.output)[1].lower().lstrip(".")
    if kind not in ("png", "svg", "pdf"):
        raise ValueError(f"the name after -o must end in .png, .svg or .pdf: {options.output}")
    if options.labels is not None and not options.color:
        raise ValueError("--labels says what the column of --color holds; give one")
    tree = kdstore.open(options.index)
    queries = typed_points(tree, "--point", options.point)
    if options.radius is not None:
        if not options.point:
            raise ValueError("--radius chooses the neighbours of a --point; give one")
        options.radius = distance(options.radius, "--radius", geometry_of(tree))
    with (
        output_file(options.output, [options.index]) as file,
        warnings.catch_warnings(record=True) as heard,
    ):
        _Picture(tree, options).draw(queries).savefig(file, format=kind, dpi=120)
    for warning in heard[:1]:  # such as of letters that the font lacks
        say(str(warning.message))


class _Picture:
    def __init__(self, tree: kdstore.KDTree, options: argparse.Namespace) -> None:
        self._whole, self._options = tree, options
        condition = condition_of(tree, options.where)
        self._tree = tree if condition is None else tree.where(condition)
        # The first two axes, with longitude across. A line is drawn along the middle.
        self._shown = [1, 0] if tree.coords == "latlon" else [0, 1][: tree.m]

    def draw(self, queries: Array) -> Figure:
        tree = self._tree
        width, height = self._flat(tree.maxes - tree.mins)
        shape = float(np.clip(height / width, 0.3, 1)) if width else 1
        inches = [6.5, 4] if len(queries) else [9]  # across each panel
        legend = 1.5 if self._options.color else 0
        size = sum(inches) + legend, max(3.4, inches[0] * shape * 0.92 + 0.7)
        figure = Figure(size, layout="constrained")
        (panels,) = figure.subplots(1, len(inches), width_ratios=inches, squeeze=False)
        if self._options.color or self._options.where:
            self._draw_rows(panels[0])
        else:
            self._draw_tree(panels[0], self._options.depth)
        if len(queries):
            self._draw_neighbours(panels, queries)
        names = axes_of(tree)
        for panel in panels:
            for axis, number in zip((panel.xaxis, panel.yaxis), self._shown, strict=False):
                axis.set_label_text(_label(names[number], tree.unit), parse_math=False)
            panel.ticklabel_format(useOffset=False, scilimits=(-4, 8))
            panel.locator_params(nbins=7 if panel is panels[0] else 4)
            if tree.m == 1:
                panel.set_yticks([])
            elif panel is not panels[0] and tree.coords != "cartesian":
                # Degrees of longitude shrink towards the poles.
                latitude = np.radians(self._flat(queries[0])[1])
                panel.set_aspect(1 / max(np.cos(latitude), 0.05), adjustable="datalim")
            elif panel is not panels[0] or 0.1 * width < height < 10 * width:
                panel.set_aspect("equal", adjustable="datalim")
        return figure

    def _share_sampled(self) -> float:
        total = self._tree.n_indexed
        return (_HUGE_SAMPLE if total > _HUGE_POINTS else _SAMPLE) / max(1, total)

    def _flat(self, points: Array) -> Array:
        shown = points[..., self._shown]
        return shown if self._tree.m > 1 else np.concatenate([shown, np.zeros_like(shown)], axis=-1)

    def _cells(self, depth: int) -> list[tuple[Array, Array, Array]]:
        """Return the corners and a sample of each node `depth` levels down, or of each segment."""
        tree, share = self._tree, self._share_sampled()
        if isinstance(tree, kdstore.ShardedTree):
            return [
                (x.mins, x.maxes, x.sample(int(x.n_indexed * share) + 1)) for x in tree.segments
            ]
        nodes: list[Any] = [tree.root]
        for _ in range(depth):
            nodes = [
                x for node in nodes for x in ([node.left, node.right] if node.left else [node])
            ]
        return [(x.mins, x.maxes, x.sample(int(x.count * share) + 1)) for x in nodes if x.count]

    def _draw_tree(self, panel: Any, depth: int) -> None:
        cells = self._cells(depth)
        drawn = sum(len(points) for *_, points in cells)
        for number, (mins, maxes, points) in enumerate(cells):
            colour = colormaps["tab10"](number % 10)
            panel.scatter(*self._flat(points).T, color=colour, **_dots(drawn))
            corner, sides = tuple(self._flat(mins)), self._flat(maxes - mins)
            panel.add_patch(Rectangle(corner, *sides, fill=False, color=colour, linewidth=0.7))
        total = self._tree.n_indexed
        sampled = f", {drawn:,} shown" if drawn < total else ""
        panel.set_title(f"{total:,} points in {len(cells)} cells{sampled}")

    def _sampled_rows(self) -> kdstore.Table:
        tree, share, random = self._tree, self._share_sampled(), np.random.default_rng(0)
        if share >= 1 or tree.n > _SPARSE_ROWS * tree.n_indexed:
            rows = tree.query_box(np.full(tree.m, -np.inf), np.full(tree.m, np.inf)).indices
            return tree.take(rows[random.random(len(rows)) < share])
        return tree.take(np.unique(random.integers(tree.n, size=int(tree.n * share))))

    def _draw_rows(self, panel: Any) -> None:
        """Draw a sample of the rows, without cells, which would say nothing of values."""
        tree, name, sample = self._tree, self._options.color, self._sampled_rows()
        headings = list(sample)
        has_point = ~np.ma.getmaskarray(sample[headings[0]])
        points = self._flat(np.stack([sample[x][has_point] for x in headings[: tree.m]], axis=1))
        if not tree.n_indexed and self._options.where:
            say("no row meets --where")
        if name is None:
            panel.scatter(*points.T, **_dots(len(points)))
        else:
            axes, stored = axes_of(tree), list(tree.columns)
            if not matches(name, stored) and (found := matches(name, axes)):
                place = found[0]
            else:
                place = tree.m + stored.index(column_called(tree, name, "--color").name)
            values, own_type = sample[headings[place]], sample.column_types[headings[place]]
            if own_type.length:
                raise ValueError(f"--color: column {name!r} is {own_type}, which have no colour")
            if own_type.digits:
                values = np.array([np.nan if x is None else float(x) for x in values])
            label = _label([*axes, *stored][place], own_type.unit or (own_type.zone and "UTC"))
            texts = set(filter(None, values.tolist())) if own_type == ColumnType("text") else ()
            if len(texts) > _MOST_CODES and all(map(is_number, texts)):
                say(f"{name} is text; for a scale of colours, {type_advice(name, 'float')}")
            values, style = values[has_point], _dots(len(points))
            if self._has_labels([*axes, *stored][place], own_type, values):
                scatter_clusters(panel, points, values, label, style)
            else:
                scatter_by_value(panel, points, values, own_type, label, style)
        whole = f" of {self._whole.n_indexed:,}" if self._options.where else ""
        sampled = f", {len(points):,} shown" if len(points) < tree.n_indexed else ""
        panel.set_title(f"{tree.n_indexed:,}{whole} points{sampled}")

    def _has_labels(self, name: str, own: ColumnType, sample: Array) -> bool:
        """Whether a column has the labels of clusters, as --labels says or else as it seems."""
        is_whole = own.dtype.kind in "iu" and own.categories is None
        if self._options.labels and not is_whole:
            raise ValueError(f"--labels are integers, but {name!r} is {own}")
        if self._options.labels is not None:
            return bool(self._options.labels)
        if not is_whole or own.unit:
            return False
        first = np.ma.compressed(self._whole.columns[name][:_TELLING_ROWS])
        shown = np.ma.compressed(sample)
        least = min(first.min(initial=0), shown.min(initial=0))
        if least < 0 or "cluster" in name.casefold():
            return bool(least >= -1)
        # Without noise, labels first appear in the order 0, 1, 2; unlike ids, some come again.
        steps = np.diff(np.maximum.accumulate(first), prepend=-1)
        return own.name == "int64" and steps.max(initial=0) == 1 and not steps.all()

    def _draw_neighbours(self, panels: Any, queries: Array) -> None:
        """Draw the first query's neighbours in their own panel; in the whole they are a speck."""
        tree, panel, radius = self._tree, panels[1], self._options.radius
        star = {"marker": "*", "s": 160, "color": "crimson", "edgecolors": "white", "zorder": 5}
        panels[0].scatter(*self._flat(queries).T, **star)
        within = tree.n_indexed if radius is None else int(tree.count_radius(queries[0], radius))
        k = min(within, self._options.k or (1 if radius is None else within))
        shown = min(max(4 * k, 60), _HUGE_SAMPLE)
        distances, rows, points = tree.query(queries[0], shown, return_points=True)
        is_around = (rows < tree.n) & (distances <= (np.inf if not radius else 1.5 * radius))
        query, near = self._flat(queries[0]), self._beside(queries[0], points[is_around])
        panel.scatter(*near[k:].T, s=12, color="silver")
        if k <= _MOST_LINKS:
            links = [[query, x] for x in near[:k]]
            panel.add_collection(LineCollection(links, colors="crimson", linewidths=0.6))
        panel.scatter(*near[:k].T, s=24 if k <= _MOST_LINKS else 4, color="black", zorder=4)
        panel.scatter(*query, **star)
        unit = geometry_of(tree).distance_unit
        unit = "°" if unit == "deg" else f" {printable(unit)}" if unit else ""
        if radius is None:
            title = f"{k:,} nearest, within {_number(distances[min(k, shown) - 1])}{unit}"
        else:
            nearest = f"{k:,} nearest of " if k < within else ""
            title = f"{nearest}{within:,} within {_number(radius)}{unit}"
            if radius < np.inf:
                panel.plot(*self._ring(query, radius).T, color="crimson", linewidth=0.8)
        cut = f", {shown:,} shown" if k > shown else ""
        panel.set_title(title + cut if k or radius is not None else "no points", parse_math=False)

    def _beside(self, query: Array, points: Array) -> Array:
        """Move neighbours across the date line or a periodic edge to the query's side of it."""
        offsets, periods = points - query, periods_of(self._tree)
        for axis in np.flatnonzero(periods):
            offsets[:, axis] -= np.round(offsets[:, axis] / periods[axis]) * periods[axis]
        return self._flat(query + offsets)

    def _ring(self, centre: Array, radius: float) -> Array:
        bearing, geometry = np.linspace(-np.pi, np.pi, 361), geometry_of(self._tree)
        sine, cosine = np.sin(bearing), np.cos(bearing)
        if not geometry.spherical:
            return np.asarray(centre + radius * np.stack([sine, cosine], axis=1))
        up, arc = np.radians(centre[1]), min(radius / geometry.sphere_radius, np.pi)
        height = np.sin(up) * np.cos(arc) + np.cos(up) * np.sin(arc) * cosine
        ahead = np.cos(up) * np.cos(arc) - np.sin(up) * np.sin(arc) * cosine
        east = np.degrees(np.arctan2(sine * np.sin(arc), ahead))
        east[1:][np.abs(np.diff(east)) > 180] = np.nan  # no line across the picture round a pole
        return np.stack([centre[0] + east, np.degrees(np.arcsin(height.clip(-1, 1)))], axis=1)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= value < 1e12 else f"{value:,.5g}"


def _dots(count: int) -> dict[str, Any]:
    size = float(np.clip(20_000 / max(1, count), 0.6, 25))
    return {"s": size, "linewidths": 0, "rasterized": True}


def _label(name: str, unit: str | None) -> str:
    return printable(f"{name} ({unit})" if unit else name)
