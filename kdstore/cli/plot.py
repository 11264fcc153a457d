"""kdstore plot"""

import argparse
import os
from typing import Any

import numpy as np

import kdstore
from kdstore.cli.destination import output_file
from kdstore.cli.index import axes_of, typed_points
from kdstore.cli.terminal import printable
from kdstore.support.extras import needs

with needs("plot"):
    from matplotlib import colormaps
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

Array = np.ndarray[Any, Any]

# Each sampled point of a huge file costs a disk read, so such a file gets fewer.
_SAMPLE, _HUGE_SAMPLE, _HUGE_POINTS = 120_000, 20_000, 5_000_000


def run(options: argparse.Namespace) -> None:
    kind = os.path.splitext(options.output)[1].lower().lstrip(".")
    if kind not in ("png", "svg", "pdf"):
        raise ValueError(f"the name after -o must end in .png, .svg or .pdf: {options.output}")
    tree = kdstore.open(options.index)
    queries = typed_points(tree, "--point", options.point)
    with output_file(options.output, [options.index]) as file:
        _Picture(tree).draw(options.depth, queries, options.k or 1).savefig(
            file, format=kind, dpi=120
        )


class _Picture:
    def __init__(self, tree: kdstore.KDTree) -> None:
        self._tree = tree
        # The first two axes, with longitude across. A line is drawn along the middle.
        self._shown = [1, 0] if tree.coords == "latlon" else [0, 1][: tree.m]

    def draw(self, depth: int, queries: Array, k: int) -> Figure:
        tree = self._tree
        width, height = self._flat(tree.maxes - tree.mins)
        shape = float(np.clip(height / width, 0.3, 1)) if width else 1
        across = 6.5 if len(queries) else 9
        figure = Figure(
            (across + (4 if len(queries) else 0), max(3.4, across * shape * 0.92 + 0.7)),
            layout="constrained",
        )
        panels = (
            figure.subplots(1, 2, width_ratios=[across, 4]) if len(queries) else [figure.subplots()]
        )
        self._draw_tree(panels[0], depth)
        if len(queries):
            self._draw_neighbours(panels, queries, k)
        names = axes_of(tree)
        for panel in panels:
            for axis, number in zip((panel.xaxis, panel.yaxis), self._shown, strict=False):
                axis.set_label_text(printable(names[number]), parse_math=False)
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

    def _flat(self, points: Array) -> Array:
        shown = points[..., self._shown]
        return (
            shown
            if len(self._shown) == 2
            else np.concatenate([shown, np.zeros_like(shown)], axis=-1)
        )

    def _cells(self, depth: int) -> list[tuple[Array, Array, Array]]:
        """The corners and some points of each node `depth` levels down, or of each segment."""
        tree = self._tree
        share = (_HUGE_SAMPLE if tree.n_indexed > _HUGE_POINTS else _SAMPLE) / max(
            1, tree.n_indexed
        )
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
            size = float(np.clip(20_000 / drawn, 0.6, 25))
            panel.scatter(
                *self._flat(points).T, s=size, color=colour, linewidths=0, rasterized=True
            )
            panel.add_patch(
                Rectangle(
                    tuple(self._flat(mins)),
                    *self._flat(maxes - mins),
                    fill=False,
                    color=colour,
                    linewidth=0.7,
                )
            )
        total = self._tree.n_indexed
        sampled = f", {drawn:,} shown" if drawn < total else ""
        panel.set_title(f"{total:,} points in {len(cells)} cells{sampled}")

    def _draw_neighbours(self, panels: Any, queries: Array, k: int) -> None:
        """On the whole picture they would be a speck, so the first query has a panel of its own."""
        tree, panel = self._tree, panels[1]
        star = {"marker": "*", "s": 160, "color": "crimson", "edgecolors": "white", "zorder": 5}
        panels[0].scatter(*self._flat(queries).T, **star)
        k = min(k, tree.n_indexed)
        distances, rows, points = tree.query(queries[0], max(2, 4 * k, 60), return_points=True)
        offsets = points[rows < tree.n] - queries[0]
        # A neighbour across the date line or a periodic edge is drawn on the near side.
        periods = tree.boxsize if tree.coords == "cartesian" else np.array([360, 360])
        for axis in np.flatnonzero(periods) if periods is not None else ():
            assert periods is not None
            offsets[:, axis] -= np.round(offsets[:, axis] / periods[axis]) * periods[axis]
        query, near = self._flat(queries[0]), self._flat(queries[0] + offsets)
        panel.scatter(*near[k:].T, s=12, color="silver")
        panel.add_collection(
            LineCollection([[query, x] for x in near[:k]], colors="crimson", linewidths=0.6)
        )
        panel.scatter(*near[:k].T, s=24, color="black", zorder=4)
        panel.scatter(*query, **star)
        unit = {"cartesian": "", "radec": "°"}.get(tree.coords, " m")
        panel.set_title(
            f"{k:,} nearest, within {distances[k - 1]:,.5g}{unit}" if k else "no points"
        )
