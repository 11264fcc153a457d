"""Draws points coloured by their values, with a legend or a colour bar."""

from collections import Counter
from typing import Any

import numpy as np
from matplotlib import colormaps, dates
from matplotlib.colors import LogNorm, Normalize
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
