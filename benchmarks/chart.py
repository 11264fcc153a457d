"""The chart on the performance page."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure


def draw(ratios: Mapping[tuple[str, int], float], path: Path) -> None:
    names = list(dict.fromkeys(name for name, _ in ratios))
    figure = Figure(figsize=(7.5, 5.5), layout="constrained")
    axes = figure.subplots()
    for offset, k, colour in ((-0.28, 1, "#1b6ca8"), (0, 10, "#f0a202"), (0.28, 30, "#5b8c5a")):
        bars = axes.barh(
            np.arange(len(names)) + offset,
            [ratios[name, k] for name in names],
            0.26,
            color=colour,
            label=f"k={k}",
        )
        axes.bar_label(bars, fmt="%.1f", padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.set_xlabel("Times as fast as the fastest peer on that workload (the line is 1)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside upper right", ncols=3)
    figure.savefig(path, dpi=110)
