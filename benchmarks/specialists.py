"""Against libraries that do one thing: self-joins, periodic pairs and brute force."""

import os
import pickle
import subprocess
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

import kdstore
from benchmarks.measure import OURS, Settings, python, race, row, table, versus
from benchmarks.peers import PEERS
from benchmarks.workloads import Array, lidar, uniform
from kdstore._native import SUPPORTED


def self_joins(settings: Settings) -> None:
    import quitefastmst

    def by_peer(name: str, points: Array, k: int) -> Array:
        found = PEERS[name].query(PEERS[name].build(points, 1), points, k + 1, 1)[0]
        return found[:, 1:]

    def contest(points: Array, k: int) -> str:
        entrants = {
            OURS: lambda: kdstore.KDTree(points).query_self(k)[0],
            "quitefastmst": lambda: quitefastmst.knn_euclid(points, k)[0],
            **{name: partial(by_peer, name, points, k) for name in PEERS},
        }
        expected = entrants[OURS]()

        def check(name: str, found: Array) -> None:
            is_squared = name in PEERS and PEERS[name].squared
            np.testing.assert_allclose(
                np.sqrt(found) if is_squared else found, expected, rtol=1e-12
            )

        with threadpool_limits(1):
            return versus(race(entrants, settings.rounds, check), len(points))

    table(
        "`query_self` with its build, one thread: ratio (times a point)", "Points", "k=10", "k=30"
    )
    for name, points in (
        ("LiDAR", lidar(settings.data)),
        ("500k uniform", uniform(500_000, 3, 0)[0]),
    ):
        row(name, *(contest(points, k) for k in (10, 30)))


def periodic_pairs(settings: Settings) -> None:
    import vesin

    points = uniform(300_000, 3, 0)[0]
    r = (30 / len(points) / (4 / 3 * np.pi)) ** (1 / 3)
    entrants = {
        OURS: lambda: kdstore.KDTree(points, boxsize=1).query_pairs(r, output_type="ndarray"),
        "vesin": lambda: vesin.NeighborList(cutoff=r, full_list=False, n_threads=1).compute(
            points, np.eye(3), True, "P"
        )[0],
    }
    np.testing.assert_array_equal(
        *(np.sort(np.sort(call().astype(int)) @ [len(points), 1]) for call in entrants.values())
    )
    table("Periodic `query_pairs` with its build, one thread", "Points", "Ratio")
    row("300k, with 30 neighbours each", versus(race(entrants, 2 * settings.rounds)))


def high_dimensions(settings: Settings) -> None:
    """In a process of its own, where OpenBLAS runs the CPU's widest kernel."""
    unset = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    code = """
        import pickle
        from benchmarks.specialists import against_brute_force
        against_brute_force(pickle.load(sys.stdin.buffer))
    """
    environment = {name: x for name, x in os.environ.items() if name not in unset}
    # Left to choose, faiss's copy falls back to SSE on a CPU that is newer than itself.
    if widest := {"avx2": "Haswell", "avx512": "SkylakeX"}.get(SUPPORTED[-1]):
        environment["OPENBLAS_CORETYPE"] = widest
    subprocess.run(python(code), input=pickle.dumps(settings), env=environment, check=True)


def against_brute_force(settings: Settings) -> None:
    import faiss
    from sklearn.neighbors import NearestNeighbors

    def contest(points: Array, queries: Array) -> str:
        tree = kdstore.build(points, settings.folder / "high.kds")
        flat = faiss.IndexFlatL2(points.shape[1])
        flat.add(points)
        brute = NearestNeighbors(n_neighbors=10, algorithm="brute").fit(points)
        entrants = {
            OURS: partial(tree.query, queries, 10),
            "faiss": partial(flat.search, queries, 10),
            "scikit-learn": partial(brute.kneighbors, queries),
        }
        expected = entrants[OURS]()[0]

        def check(name: str, found: Any) -> None:
            distances = np.sqrt(found[0]) if name == "faiss" else found[0]
            np.testing.assert_allclose(distances, expected, rtol=1e-4, err_msg=name)

        with threadpool_limits(1):
            return versus(race(entrants, settings.rounds, check), len(queries))

    counts, rng = (2000, 100), np.random.default_rng(8)
    title = "100k float32 points, k=10, one thread, against the better brute force"
    table(title, "Points", *(f"{count:,} queries" for count in counts))
    for kind, dims in (*(("uniform", x) for x in (16, 32, 64, 128)), ("normal", 128)):
        both = getattr(rng, kind)(size=(100_000 + max(counts), dims)).astype(np.float32)
        row(f"{kind}, {dims}-D", *(contest(both[:100_000], both[-count:]) for count in counts))
    kernels = {
        f"{x['prefix']}: {x['architecture']}" for x in threadpool_info() if "architecture" in x
    }
    print(f"\nBLAS kernels: {'; '.join(sorted(kernels))}")
