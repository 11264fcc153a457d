"""The same points as each kind of tree, and every question that a tree can be asked."""

from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import numpy as np
from oracle import assert_same

import kdstore
from kdstore import KDTree, ShardWriter
from kdstore._native import kernels

KINDS = ["memory", "file", "packed", "disjoint", "overlapping", "updated"]
PACKINGS = ["never", "if it pays", "always"]
HOMES = ["folder", "file", "memory"]  # of a tree that changes


@contextmanager
def always_packing():
    """Pack the points of all that is built with `compress`, even if that saves nothing."""
    with (
        patch("kdstore.building.tree_build._suit_packing", lambda _: True),
        patch("kdstore.building.segment_plan._MOST_PACKED_SHARE", np.inf),
    ):
        yield


def are_packed(tree):
    """Whether each segment that has points has them packed."""
    segments = tree._live().contents.segments()
    return [x.schema.packed_axes is not None for x in segments if x.shape.size]


def sharded(folder, data, labels, columns=None, **options):
    """A shard for each label from 0 up."""
    writer = ShardWriter(folder, data.shape[1], **options)
    rows = [np.flatnonzero(labels == label) for label in range(labels.max(initial=0) + 1)]
    names = [writer.write_points(i, data[own], own) for i, own in enumerate(rows)]
    parts = [
        writer.write_columns(i, {name: values[at : at + 100] for name, values in columns.items()})
        for i, at in enumerate(range(0, len(data) if columns else 0, 100))
    ]
    return writer.publish(len(data), names, parts, metadata={"a": 1})


def strips(data, count):
    return np.argsort(np.argsort(data[:, 0])) * count // max(1, len(data))


def with_history(folder, rng, data, invalid, compress, **options):
    """Built in three commits. The last deletes stand-ins for the rows that have no point."""
    absent = np.flatnonzero(np.isnan(data).any(axis=1)) if invalid == "skip" else []
    filled = data.copy()
    filled[absent] = rng.random((len(absent), data.shape[1]))
    dtype = KDTree(data, invalid=invalid, **options).dtype
    options["compress"] = compress
    first, second = np.split(filled, [len(data) * 7 // 8])
    kdstore.build(first, folder, folder=True, **{**options, "dtype": dtype})
    kdstore.update(folder, append=second, dtype=dtype)
    kdstore.update(folder, delete=absent)


def tree_of(kind, path, rng, data, leafsize=None, invalid="raise", **options):
    data, options = np.asarray(data), {"leafsize": leafsize, **options}
    if kind == "memory":
        return KDTree(data, invalid=invalid, **options)
    # A folder is at random plain, packed where that pays, or all packed.
    packing = {"file": "never", "packed": "always"}.get(kind) or rng.choice(PACKINGS)
    options["compress"] = bool(packing != "never")
    with always_packing() if packing == "always" else nullcontext():
        if kind in ("file", "packed"):
            kdstore.build(data, path, invalid=invalid, **options)
        elif kind == "updated":
            with_history(path, rng, data, invalid, **options)
        else:
            count = rng.choice([1, 2, 3, 11])
            own = strips(data, count) if kind == "disjoint" else rng.integers(count, size=len(data))
            sharded(path, data, np.where(np.isnan(data).any(axis=1), -1, own), **options)
    tree = kdstore.open(path)
    if packing != "if it pays" and (leafsize or 1) <= kernels.MOST_PACKED_LEAFSIZE:
        assert set(are_packed(tree)) <= {packing == "always"}
    return tree


def started(home, path, data, **options):
    if home == "memory":
        return KDTree(data, **options)
    return kdstore.build(data, path, folder=home == "folder", **options)


def changed(tree, **change):
    return kdstore.update(tree, **change) if tree.path else tree.updated(**change)


def flat(hits):
    return [x for x in vars(hits).values() if x is not None]


def by_row(pairs):
    return pairs[np.lexsort(pairs.T[::-1])]


def answers(tree, other, queries, radii, p, mask, weights):
    """Each is a sequence of arrays whose order does not depend on the tree's shape."""
    r, shared = np.median(radii), {"p": p, "mask": mask}
    for k in (1, 5, [500, 2, 90]):
        yield tree.query(queries, k, return_points=True, workers=2, **shared)
        yield tree.query(queries[:3], k, **shared)
        yield tree.query_self(k, return_points=True, workers=2, **shared)
    yield tree.query(queries, 30, distance_upper_bound=r, mask=mask)
    yield tree.query(queries[0])
    yield flat(tree.query_radius(queries, radii, sort=True, return_points=True, **shared))
    for _, hits in tree.iter_radius(queries, r, sort=True, max_hits=9000, **shared):
        yield flat(hits)
    lo, hi = np.sort([queries, queries[::-1]], axis=0)
    yield flat(tree.query_box(lo, hi, sort=True, mask=mask, return_points=True))
    yield tree.count_radius(queries, radii, **shared), tree.count_box(lo, hi, mask=mask)
    if tree.boxsize is not None or tree.coords != "cartesian":
        lo[:, 0], hi[:, 0] = hi[:, 0], lo[:, 0].copy()
        yield flat(tree.query_box(lo, hi, sort=True))
    yield tree.query_ball_point(queries[::9], r, **shared)
    yield [by_row(tree.query_pairs(r, output_type="ndarray", workers=2, **shared))]
    for first, second in ((tree, other), (other, tree), (tree, tree)):
        lists = first.query_ball_tree(second, r, p)
        yield list(map(len, lists)), [row for rows in lists for row in rows]
        yield [np.sort(first.sparse_distance_matrix(second, r, p, "ndarray"))]
        for both in (None, (weights[: first.n], weights[: second.n])):
            yield [first.count_neighbors(second, radii[:9], p, both)]
    yield tree.n, tree.n_indexed, tree.m, tree.mins, tree.maxes, tree.data, tree.dtype.name


def assert_answers_alike(rng, tree, expected, other, queries):
    radii = other.query(queries, [min(9, other.n_indexed)])[0][:, 0]
    p = rng.choice([1, 2, 2, 3, np.inf]) if tree.coords == "cartesian" else 2
    weights = rng.lognormal(0, 5, max(tree.n, other.n))
    for mask in (None, rng.random(tree.n) < 0.8):
        ours, theirs = (
            answers(x, other, queries, radii, p, mask, weights) for x in (tree, expected)
        )
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
