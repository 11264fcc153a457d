"""The point sets and their queries."""

import csv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.measure import Settings

Array = np.ndarray[Any, Any]

MOST_QUERIES = 200_000


class Workload(NamedTuple):
    name: str
    points: Array
    queries: Array


def uniform(count: int, dims: int, queries: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(1)
    return rng.random((count, dims)), rng.random((queries, dims))


def clusters(far: bool) -> tuple[Array, Array]:
    """200 Gaussian clusters in the unit cube, with widths from 0.001 to 0.03."""
    rng = np.random.default_rng(2)
    centres, widths = rng.random((200, 3)), 10 ** rng.uniform(-3, -1.5, (200, 1))
    members = rng.integers(200, size=2_000_000 + MOST_QUERIES)
    points = centres[members] + widths[members] * rng.normal(size=(len(members), 3))
    return points[:2_000_000], rng.random((20_000, 3)) if far else points[2_000_000:]


def halves(points: Array) -> tuple[Array, Array]:
    shuffled = np.random.default_rng(3).permutation(points)
    return shuffled[: len(points) // 2], shuffled[len(points) // 2 :][:MOST_QUERIES]


def lidar(data: Path) -> Array:
    import laspy

    with open(data / "lone-star.laz", "rb") as file:
        return np.ascontiguousarray(laspy.read(file).xyz)


def lidar_in_order(data: Path) -> tuple[Array, Array]:
    """The queries move by about a centimetre, or each would simply find itself."""
    points = lidar(data)
    return points, points[:MOST_QUERIES] + np.random.default_rng(6).normal(
        0, 0.01, (MOST_QUERIES, 3)
    )


def cities(data: Path) -> tuple[Array, Array]:
    """Latitudes and longitudes: the places, and 100,000 queries over the whole globe."""
    with open(data / "cities.csv", encoding="utf-8", newline="") as file:
        places = [(row["latitude"], row["longitude"]) for row in csv.DictReader(file)]
    rng = np.random.default_rng(4)
    latitudes = np.degrees(np.arcsin(rng.uniform(-1, 1, 100_000)))
    return np.array(places, float), np.column_stack([latitudes, rng.uniform(-180, 180, 100_000)])


def unit_vectors(degrees: Array) -> Array:
    lat, lon = np.radians(degrees).T
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


Maker = Callable[[Path], tuple[Array, ...]]

MAIN: dict[str, Maker] = {
    "uniform-3d": lambda _: uniform(10_000_000, 3, MOST_QUERIES),
    "uniform-2d": lambda _: uniform(1_000_000, 2, MOST_QUERIES),
    "clusters": lambda _: clusters(far=False),
    "clusters-far": lambda _: clusters(far=True),
    "lidar-shuffled": lambda data: halves(lidar(data)),
    "lidar-ordered": lidar_in_order,
    "cities": lambda data: tuple(map(unit_vectors, cities(data))),
    "uniform-8d": lambda _: uniform(1_000_000, 8, 20_000),
    "letter-16d": lambda data: halves(np.load(data / "letter_16d.npy").astype(float)),
}


def main_workloads(settings: Settings, dtype: str = "float64") -> Iterator[Workload]:
    for name, make in MAIN.items():
        # float32 cannot hold the LiDAR's map coordinates.
        if settings.wants(name) and not (dtype == "float32" and name.startswith("lidar")):
            try:
                yield Workload(name, *(np.ascontiguousarray(x, dtype) for x in make(settings.data)))
            except FileNotFoundError as error:
                print(f"| {name} | skipped: no {Path(error.filename).name} in the --data folder |")


def catalogue(count: int, rng: np.random.Generator) -> tuple[Array, dict[str, Array]]:
    """Stars in random order, whose values do not follow space."""
    points = np.column_stack(
        [rng.uniform(0, 360, count), np.degrees(np.arcsin(rng.uniform(-1, 1, count)))]
    )
    return points, {
        "id": rng.integers(2**62, size=count),
        "mag": rng.normal(18, 2, count).astype(np.float32),
        "parallax": rng.normal(0, 1, count).round(4),
        "visits": rng.integers(5, 200, count, np.int16),
    }
