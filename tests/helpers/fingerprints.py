"""Prints digests of files and answers, which must not depend on the CPU or the compiler."""

import hashlib
import tempfile
from pathlib import Path

import numpy as np

import kdstore

rng = np.random.default_rng(0)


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


with tempfile.TemporaryDirectory() as folder:
    for data, options in cases():
        tree = kdstore.build(data, Path(folder, "index.kds"), **options)
        contents = Path(tree.path).read_bytes(), b"".join(answers(tree))
        digests = (hashlib.sha256(x).hexdigest()[:20] for x in contents)
        print(data.shape, *options, tree.nbytes, *digests)
