"""Build an index, then search it from two other processes."""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import kdstore


def search(path: Path, seed: int) -> str:
    queries = np.random.default_rng(seed).random((200_000, 3))
    start = time.perf_counter()
    tree = kdstore.open(path)
    opened = time.perf_counter()
    distances, rows = tree.query(queries, k=5)
    return (
        f"process {os.getpid()}: opened in {(opened - start) * 1e3:.2f} ms, answered "
        f"{len(queries):,} queries in {time.perf_counter() - opened:.2f} s; "
        f"the first is {distances[0, 0]:.4f} from row {rows[0, 0]}"
    )


def main() -> None:
    points = np.random.default_rng(0).random((2_000_000, 3))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "points.kds")
        start = time.perf_counter()
        with kdstore.build(points, path) as tree:
            seconds = time.perf_counter() - start
            print(f"built {tree.n:,} points into {tree.nbytes / 1e6:.0f} MB in {seconds:.2f} s")
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(2, spawn, max_tasks_per_child=1) as pool:
            print(*pool.map(search, [path] * 2, [1, 2]), sep="\n")


if __name__ == "__main__":
    main()
