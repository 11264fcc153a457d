"""A reverse geocoder that stays up while its places change.

    python examples/geocoder.py cities.csv    # with name, countrycode, latitude and longitude

Four processes answer while two others add, move and close places. At the end, each answer is
checked by brute force against the version that gave it.
"""

import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import kdstore

POSITIONS = [(-33.87, 151.21), (48.86, 2.35), (-22.57, 17.08), (-16.8, -179.99), (0.0, -140.0)]
READERS, WRITERS, COMMITS = 4, 2, 60


class Commit(NamedTuple):
    version: tuple[int, int]
    closed: list[int]
    opened: list[tuple[int, Any, str]]  # row, position and name


def locate(places: kdstore.KDTree, position: Any) -> str:
    for line in places.match(position, radius=200_000).to_dicts():
        kilometres = line["distance"] / 1000
        return f"{position}: {kilometres:.1f} km from {line['name']!r}, {line['countrycode']!r}"
    return f"{position}: nothing within 200 km"


def version_of(places: kdstore.KDTree) -> tuple[int, int]:
    """Neither count ever falls, and a commit that changes anything raises one."""
    return places.n, places.n_deleted


def somewhere_busy(rng: np.random.Generator) -> Any:
    """Readers and writers keep to the same few spots, so that changes show in the answers."""
    return POSITIONS[rng.integers(3)] + rng.normal(0, 0.05, 2)


def answer(folder: Path, stop: Path, seed: int) -> list[Any]:
    places, rng = kdstore.open(folder), np.random.default_rng(seed)
    answers: list[Any] = []
    while not (answers and stop.exists()):
        places = places.latest()  # the same object, unless there has been a commit
        position = somewhere_busy(rng)
        metres, row = places.query(position)
        answers.append((version_of(places), position, metres, row, places.columns["name"][row]))
        time.sleep(0.03)
    return answers


def edit(folder: Path, seed: int) -> list[Commit]:
    places, rng, commits = kdstore.open(folder), np.random.default_rng(seed), []
    for step in range(COMMITS):
        position, verb = somewhere_busy(rng), ("add", "move", "close")[step % 3]
        while True:
            row = places.query(position)[1]
            place = {name: [column[row]] for name, column in places.columns.items()}
            if verb == "add":
                place["name"] = [f"New place {seed}.{step}"]
            # To move a place is to delete its row and append another, in one commit.
            closed = [] if verb == "add" else [row]
            more, columns = (None, None) if verb == "close" else ([position], place)
            try:
                places = kdstore.update(places, append=more, columns=columns, delete=closed)
                break
            except kdstore.ConflictError:  # the other writer has moved or closed it meanwhile
                places = places.latest()
        opened = [(places.n - 1, position, place["name"][0])] if more else []
        commits.append(Commit(version_of(places), closed, opened))
        time.sleep(0.01)
    return commits


def check(first: kdstore.KDTree, commits: list[Commit], answers: list[Any]) -> None:
    """Replays the commits on plain arrays."""
    room = np.full((len(commits), 2), np.nan)
    radians, names = np.radians([*first.data, *room]), dict(enumerate(first.columns["name"]))
    pending = sorted(commits, key=lambda commit: commit.version, reverse=True)
    for version, position, metres, row, name in sorted(answers, key=lambda x: x[0]):
        while pending and pending[-1].version <= version:
            commit = pending.pop()
            radians[commit.closed] = np.nan
            for own_row, own_position, own_name in commit.opened:
                radians[own_row], names[own_row] = np.radians(own_position), own_name
        here = np.radians(position)
        north, east = np.sin((radians - here) / 2).T ** 2
        haversines = north + np.cos(radians[:, 0]) * np.cos(here[0]) * east
        distances = 2 * 6_371_008.8 * np.arcsin(np.sqrt(haversines))
        assert np.allclose([distances[row], np.nanmin(distances)], metres, rtol=0, atol=1e-5)
        assert name == names[row]


def main(source: str) -> None:
    cities = kdstore.read(source, axes=["latitude", "longitude"], keep=["name", "countrycode"])
    with tempfile.TemporaryDirectory() as work, ProcessPoolExecutor(READERS + WRITERS) as pool:
        folder, stop = Path(work, "places"), Path(work, "stop")
        first = kdstore.build(cities, folder, coords="latlon", folder=True)
        print(*(locate(first, position) for position in POSITIONS), sep="\n")
        readers = [pool.submit(answer, folder, stop, seed) for seed in range(READERS)]
        writers = [pool.submit(edit, folder, READERS + seed) for seed in range(WRITERS)]
        try:
            commits = [commit for writer in writers for commit in writer.result()]
        finally:
            stop.touch()
        answers = [found for reader in readers for found in reader.result()]
    check(first, commits, answers)  # a tree outlives its files
    versions = len({found[0] for found in answers})
    print(f"{len(commits)} commits; all {len(answers):,} answers match their {versions} versions")


if __name__ == "__main__":
    main(*sys.argv[1:])
