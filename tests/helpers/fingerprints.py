"""Prints digests of files and answers, which must not depend on the CPU or the compiler."""

import hashlib
import tempfile
from pathlib import Path

import numpy as np

import kdstore
from kdstore import col, query_col

rng = np.random.default_rng(0)
SUMMED = "whole", "real", "single", "off the grid"


def values(*shape, steps=2**20):
    """From integers, as numpy's own floats may differ between CPUs. Some zeros are negative."""
    return rng.integers(-steps, steps, shape) / steps * 87 * rng.choice([-1, 1], shape)


def decimals(*shape):
    return rng.integers(-870_000, 870_000, shape)


def columns(n):
    return {
        "whole": np.ma.masked_less(decimals(n) * 257, -(10**8)),
        "real": np.where(decimals(n) % 999, decimals(n) / 100, np.nan),
        "single": (decimals(n) * 0.01).astype("f4"),
        "off the grid": values(n),
        "vector": decimals(n, 3) / 8,
        "label": [f"{x % 300}" * 4 for x in decimals(n)],
        "text": list(map(str, decimals(n))),
    }


def cases():
    for m, dtype in (1, "f8"), (2, "f8"), (3, "f4"), (11, "f8"), (40, "f4"):
        for steps in (3, 2**20):
            yield values(9000, m, steps=steps), {"dtype": dtype}
    yield values(9000, 3), {"boxsize": [50, 0, 7.3]}
    yield values(9000, 3) * 1e200, {"split": "cycle"}
    yield values(60_000, 3), {"memory": "1MB"}
    yield values(9000, 2), {"coords": "latlon", "columns": {"name": list("abc") * 3000}}
    yield values(9000, 2), {"coords": "latlon", "compress": False, "columns": columns(9000)}
    yield decimals(9000, 2) / 1e4, {"coords": "radec", "columns": columns(9000)}
    yield decimals(9000, 3) / 1e4, {"columns": columns(9000)}
    yield decimals(9000, 3) * 1e-4 + 0.00005, {"leafsize": 128}
    yield decimals(9000, 9) // 1000 / 10, {"dtype": "f4"}
    yield decimals(30_000, 2) / 1e4, {"memory": "1MB", "columns": {"a": decimals(30_000)}}
    numbers = rng.permutation(9000) * 1_000_003 - 4_000_000_000
    texts = [f"é{x}" + "-" * (x % 13) for x in numbers.tolist()]
    for ids, options in (
        (numbers, {"compress": False}),
        (numbers.astype("u8"), {"memory": "1MB"}),
        (texts, {"coords": "latlon"}),
    ):
        given = columns(9000) | {"id": ids}
        yield decimals(9000, 2) / 1e4, {"key": "id", "columns": given, **options}


def filtered_answers(tree):
    queries, keys = values(600, tree.m), tree.columns["id"][::7]
    yield tree.find(keys)
    for where in (
        (col("real") > 100) & ~(col("single") >= 5000) | col("whole").is_missing(),
        col("label").isin(["7777", "12121212", "none"]) | (col("text") < "-8"),
        col("id").isin(keys) & (col(next(iter(tree.take([])))) > 0),
        col("off the grid") < values(600),
        col("label") == tree.columns["label"][:600],
    ):
        yield from tree.query(queries, 9, where=where)
        yield tree.count_box(queries / 2 - 20, queries / 2 + 20, where=where)
    yield from tree.query_self(2, where=col("real") < query_col("real"))
    newer = tree.updated(delete=col("real") < 0, upsert=tree.take(np.arange(0, 9000, 21)))
    yield newer.find(keys)


def neighbourhoods(tree, queries):
    radii = tree.query(queries[:200], [20])[0][:, 0]
    r = np.sort(tree.query(tree.data[:99], [5])[0][:, 0])[50]
    if tree.m <= 11:  # beyond which each takes a pass over all pairs
        yield tree.cluster(r, min_size=2)
        yield tree.cluster(r, min_samples=5, workers=2)
    names = [next(iter(tree.take([]))), *(x for x in SUMMED if x in tree.columns)]
    for name in (None, *names):
        for how in ("sum", "min"):
            yield tree.aggregate(queries[:200], name, how, radius=radii)
        yield tree.aggregate(queries, name, k=8, power=2)
    if tree.m <= 3:
        yield tree.aggregate(None, names[-1], k=6)
    if tree.m == 3:
        yield from tree.normals(12)
        yield from tree.normals(None, radius=r)
    yield tree.match(queries[:200], radius=radii, unique=True, columns=[])["index"]


def answers(tree):
    queries = values(2000 if tree.m <= 3 else 100, tree.m)
    for k in (1, 9, 50):
        yield from tree.query(queries, k)
    for p in (2, 1, np.inf) if tree.coords == "cartesian" else (2,):
        r = tree.query(queries[0], [20], p=p)[0][0]
        hits = tree.query_radius(queries[:100], r, p=p, sort=True)
        yield from (hits.indices, hits.distances)
    for column in tree.columns.values():
        found = column[:]
        yield "".join(found).encode() if found.dtype == object else found.tobytes()
    yield from neighbourhoods(tree, queries)
    if tree.key:
        yield from filtered_answers(tree)


with tempfile.TemporaryDirectory() as folder:
    for data, options in cases():
        tree = kdstore.build(data, Path(folder, "index.kds"), **options)
        contents = Path(tree.path).read_bytes(), b"".join(answers(tree))
        digests = (hashlib.sha256(x).hexdigest()[:20] for x in contents)
        print(data.shape, *options, tree.nbytes, *digests)
