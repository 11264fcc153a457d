"""Brute force, and the awkward point sets that every query is checked on."""

import subprocess
import sys
import textwrap

import numpy as np
from numpy.testing import assert_array_equal

SHAPES = {
    "uniform": lambda rng, n, m: rng.random((n, m)),
    "clusters": lambda rng, n, m: (
        rng.random((5, m))[rng.integers(5, size=n)]
        + rng.normal(size=(n, m)) * 10.0 ** rng.integers(-6, -1, (n, 1))
    ),
    "lattice": lambda rng, n, m: rng.integers(0, 5, (n, m)) / 4,
    "equal": lambda rng, n, m: np.full((n, m), 0.25),
    "half equal": lambda rng, n, m: rng.random((n, m)) * (np.arange(n) % 2)[:, None],
    "line": lambda rng, n, m: np.linspace(1, 0, n)[:, None] * np.ones(m),
    "near ties": lambda rng, n, m: 0.5 + rng.integers(-3, 4, (n, m)) * 2.0**-52,
}


def random_case(rng, shape, most=700):
    """Points, queries and build options, of random size, dimension and type."""
    n = int(rng.choice([0, 1, 2, 9, rng.integers(most), rng.integers(most), most]))
    m = int(rng.choice([1, 2, 3, 3, 4, 9, 20]))
    data = SHAPES[shape](rng, n, m).astype(rng.choice([np.float32, np.float64]))
    # Small and large batches take different paths.
    each = int(rng.choice([3, 90]))
    queries = np.vstack(
        [
            SHAPES[shape](rng, each, m),
            rng.integers(0, 9, (each, m)) / 8,
            rng.normal(size=(each, m)) * 9,
        ]
    )
    options = {
        "leafsize": [None, 1, 2, 7, 100][rng.integers(5)],
        "split": str(rng.choice(["variance", "cycle"])),
        "workers": int(rng.integers(1, 4)),
    }
    return data, queries, options


def wrap(points, boxsize):
    points = np.array(points, float)
    for axis, size in enumerate(
        np.broadcast_to(0 if boxsize is None else boxsize, points.shape[1])
    ):
        if size:
            points[:, axis] = points[:, axis] % size % size
    return points


def distances(data, queries, p=2, boxsize=None):
    """All pairs in float64, summed axis by axis as the documentation says."""
    data, queries = wrap(data, boxsize), wrap(queries, boxsize)
    gaps = np.abs(queries.T[:, :, None] - data.T[:, None, :])
    if boxsize is not None:
        sizes = np.broadcast_to(boxsize, len(gaps))
        gaps = np.minimum(gaps, np.where(sizes, sizes, np.inf)[:, None, None] - gaps)
    if p == np.inf:
        return gaps.max(axis=0)
    if p == 1:
        return sum(gaps)
    if p == 2:
        return np.sqrt(sum(gaps * gaps))
    largest = gaps.max(axis=0)
    return largest * sum((gaps / np.where(largest, largest, 1)) ** p) ** (1 / p)


def arcs(data, queries):
    """Radians between (latitude, longitude) pairs, by Vincenty's well-conditioned formula."""
    lat, lon = np.radians(np.asarray(data, np.longdouble)).T
    qlat, qlon = np.radians(np.asarray(queries, np.longdouble)).T[:, :, None]
    across = np.cos(lat) * np.sin(lon - qlon)
    along = np.cos(qlat) * np.sin(lat) - np.sin(qlat) * np.cos(lat) * np.cos(lon - qlon)
    towards = np.sin(qlat) * np.sin(lat) + np.cos(qlat) * np.cos(lat) * np.cos(lon - qlon)
    return np.arctan2(np.hypot(across, along), towards).astype(float)


def nearest(table, k, upper_bound=np.inf):
    """(distances, rows) from a table of distances in which NaN hides a row."""
    n = table.shape[1]
    table = np.pad(
        np.where(table < upper_bound, table, np.inf), ((0, 0), (0, k)), constant_values=np.inf
    )
    rows = np.argsort(table, axis=1, kind="stable")[:, :k]
    found = np.take_along_axis(table, rows, axis=1)
    return found, np.where(np.isinf(found), n, rows)


def ranks(k):
    return list(range(1, k + 1))


def effort(tree):
    """Has the totals `leaves_scanned`, `queries_in_packets` and `joint_queries`."""
    return tree._live().engine


def assert_same(found, expected):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert np.shape(ours) == np.shape(theirs)
        assert_array_equal(ours, theirs)


def assert_hits(hits, inside, table=None):
    """Sorted hits are exactly the True cells, by distance if there is a table, then by row."""
    queries, rows = np.nonzero(inside)
    assert_array_equal(np.diff(hits.offsets), inside.sum(axis=1))
    if table is None:
        assert hits.distances is None
        assert_array_equal(hits.indices, rows)
    else:
        order = np.lexsort((rows, table[inside], queries))
        assert_same((hits.indices, hits.distances), (rows[order], table[inside][order]))


def python(code, *arguments):
    """The command that runs code in a new interpreter."""
    prelude = "import os, sys, numpy as np, kdstore\n"
    return [sys.executable, "-P", "-c", prelude + textwrap.dedent(code), *map(str, arguments)]


def run_python(code, *arguments, **options):
    done = subprocess.run(
        python(code, *arguments), capture_output=True, text=True, timeout=120, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def memory_growth(setup, code, *arguments):
    """How far `code` raises a new process's resident memory, the kernels' own included."""
    measure = """
        def resident(key):
            return 1024 * int(open("/proc/self/status").read().split(key)[1].split()[0])
        import ctypes
        ctypes.CDLL(None).malloc_trim(0)  # or what the setup freed would be reused unseen
        with open("/proc/self/clear_refs", "w") as peak:
            peak.write("5")
        before = resident("VmRSS:")
    """
    parts = (
        "rng = np.random.default_rng(0)",
        setup,
        measure,
        code,
        'print(resident("VmHWM:") - before)',
    )
    return int(run_python("\n".join(map(textwrap.dedent, parts)), *arguments))


def write_over(path, content, offset=0):
    """As `dd conv=notrunc` does."""
    with open(path, "r+b", buffering=0) as file:
        file.seek(offset)
        file.write(content)
