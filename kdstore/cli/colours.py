"""Draws points coloured by their values, with a legend or a colour bar."""

from collections import Counter
from typing import Any

import numpy as np
from matplotlib import colormaps, dates
from matplotlib.colors import LogNorm, Normalize, hsv_to_rgb
from matplotlib.lines import Line2D

from kdstore.format.column_types import ColumnType
from kdstore.support.arrays import Array
from kdstore.support.terminal import printable

# Grey is for the values that have no colour of their own.
_COLOURS: list[Any] = [colormaps["tab10"](i) for i in (0, 1, 2, 3, 4, 5, 6, 8, 9)]
_OTHERS, _MISSING = "darkgrey", "gainsboro"

# Counts whose greatest is so many times their median would be all one colour on a linear scale.
_SKEWED = 100

_MOST_LABEL_CHARACTERS = 24

# Multiples of these spread evenly from 0 to 1, so labels with near numbers get unlike colours.
_HUE_STEP, _SHADE_STEP = (5**0.5 - 1) / 2, 2**0.5 - 1


def scatter_by_value(
    panel: Any, points: Array, values: Array, own: ColumnType, label: str, style: dict[str, Any]
) -> None:
    kind, plain = values.dtype.kind, np.asarray(values)
    missing = np.ma.getmaskarray(values) | (
        np.equal(plain, np.array(None)) if kind == "O" else ~np.isfinite(plain)
    )
    panel.scatter(*points[missing].T, color=_MISSING, **style)
    points, plain = points[~missing], plain[~missing]
    is_few = kind in "iu" and len(np.unique(plain)) <= len(_COLOURS)
    if kind in "Ob" or own.categories is not None or is_few or not len(plain):
        _with_legend(panel, points, plain.tolist(), own, bool(missing.any()), label, style)
    else:
        _with_scale(panel, points, plain, label, style)


def scatter_clusters(
    panel: Any, points: Array, labels: Array, title: str, style: dict[str, Any]
) -> None:
    """Give each cluster a colour, over the noise in grey. The legend names only the largest."""
    missing, labels = np.ma.getmaskarray(labels), np.asarray(labels)
    is_noise = ~missing & (labels == -1)
    is_member = ~missing & ~is_noise
    clusters, own, sizes = np.unique(labels[is_member], return_inverse=True, return_counts=True)
    largest = np.argsort(-sizes, kind="stable")[: len(_COLOURS)]
    hues, shades = clusters * _HUE_STEP % 1, clusters * _SHADE_STEP % 1
    colours = hsv_to_rgb(np.stack([hues, 0.9 - 0.45 * shades, 0.6 + 0.4 * shades], axis=1))
    colours[largest] = np.array(_COLOURS)[: len(largest), :3]
    panel.scatter(*points[missing].T, color=_MISSING, **style)
    panel.scatter(*points[is_noise].T, color=_OTHERS, **style)
    panel.scatter(*points[is_member].T, c=colours[own], **style)
    key: list[tuple[str, Any]] = [(str(clusters[i]), colours[i]) for i in largest]
    key += [(f"{len(clusters) - len(key):,} smaller", "none")] * (len(clusters) > len(key))
    key += [("noise", _OTHERS)] * bool(is_noise.any())
    key += [("missing", _MISSING)] * bool(missing.any())
    _add_legend(panel, key, title)


def _with_legend(
    panel: Any,
    points: Array,
    items: list[Any],
    kind: ColumnType,
    has_gaps: bool,
    label: str,
    style: dict[str, Any],
) -> None:
    counts = Counter(items)
    commonest = sorted(item for item, _ in counts.most_common(len(_COLOURS)))
    if kind.ordered and kind.categories:
        commonest.sort(key=kind.categories.index)
    colours = dict(zip(commonest, _COLOURS, strict=False))
    codes = {item: code for code, item in enumerate(commonest)}
    own = np.array([codes.get(item, -1) for item in items], int)
    panel.scatter(*points[own < 0].T, color=_OTHERS, **style)
    panel.scatter(*points[own >= 0].T, c=np.array(_COLOURS)[own[own >= 0]], **style)
    key = [(printable(str(item))[:_MOST_LABEL_CHARACTERS], x) for item, x in colours.items()]
    key += [(f"{len(counts) - len(colours):,} others", _OTHERS)] * (len(counts) > len(colours))
    key += [("missing", _MISSING)] * has_gaps
    _add_legend(panel, key, label)


def _add_legend(panel: Any, key: list[tuple[str, Any]], label: str) -> None:
    handles = [Line2D([], [], linestyle="", marker="o", color=colour) for _, colour in key]
    # A label that starts with an underscore would be left out, so they are set afterwards.
    legend = panel.legend(
        handles, ["x"] * len(key), title=label, loc="upper left", bbox_to_anchor=(1, 1)
    )
    for text, (name, _) in zip(legend.get_texts(), key, strict=True):
        text.set(text=name, parse_math=False)
    legend.get_title().set_parse_math(False)


def _with_scale(
    panel: Any, points: Array, values: Array, label: str, style: dict[str, Any]
) -> None:
    kind, ticks = values.dtype.kind, {}
    if kind == "M":
        values, locator = dates.date2num(values), dates.AutoDateLocator()  # type: ignore[no-untyped-call]
        ticks = {"ticks": locator, "format": dates.ConciseDateFormatter(locator)}  # type: ignore[no-untyped-call]
    elif kind == "m":
        values, label = values / np.timedelta64(1, "s"), f"{label} (s)"
    positive = values[values > 0]
    is_skewed = values.min() >= 0 < len(positive) and positive.max() > _SKEWED * np.median(positive)
    if is_skewed:  # the rare large ones go on top
        order = np.argsort(values, kind="stable")
        points, values = points[order], np.maximum(values[order], positive.min())
    dots = panel.scatter(*points.T, c=values, norm=LogNorm() if is_skewed else Normalize(), **style)
    panel.figure.colorbar(dots, ax=panel, **ticks).set_label(label, parse_math=False)
