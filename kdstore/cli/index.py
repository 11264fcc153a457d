"""What the commands need to know of an opened index."""

from typing import Any

import numpy as np

import kdstore
from kdstore.cli.axes import Axes, usual_names

Tree = kdstore.KDTree | kdstore.ShardedTree


def axes_of(tree: Tree) -> Axes:
    """By the names that `kdstore build` recorded, or else the usual ones."""
    names = tree.metadata.get("axes")
    if isinstance(names, list) and [type(name) for name in names] == [str] * tree.m:
        return Axes(tuple(names), tree.coords)
    return Axes(usual_names(tree.coords, tree.m), tree.coords)


def typed_points(tree: Tree, option: str, given: list[list[float]], corners: int = 1) -> Any:
    for numbers in given:
        if len(numbers) != corners * tree.m:
            expected = ",".join(axes_of(tree).names * corners)
            raise ValueError(
                f"{option} takes {corners * tree.m} numbers ({expected:.80}), not {len(numbers)}"
            )
    return np.array(given).reshape(len(given), corners * tree.m)
