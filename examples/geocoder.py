"""A reverse geocoder whose worker processes share one file.

python examples/geocoder.py cities.csv    # with name, countrycode, latitude and longitude
"""

import csv
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import kdstore

POSITIONS = [(-33.87, 151.21), (48.86, 2.35), (-22.57, 17.08), (-16.8, -179.99), (0.0, -140.0)]


def locate(places: kdstore.KDTree, position: tuple[float, float]) -> str:
    metres, row = places.query(position, distance_upper_bound=200_000)
    name, country = (places.columns[column][row] for column in ("name", "countrycode"))
    if name is None:
        return f"{position}: nothing within 200 km"
    return f"{position}: {metres / 1000:.1f} km from {name!r}, {country!r}"


def main(source: str) -> None:
    with open(source, encoding="utf-8-sig", newline="") as file:
        records = list(csv.DictReader(file))
    points = [(float(record["latitude"]), float(record["longitude"])) for record in records]
    columns = {name: [record[name] for record in records] for name in ("name", "countrycode")}
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(2) as pool:
        places = kdstore.build(points, Path(folder, "places.kds"), coords="latlon", columns=columns)
        # The tree travels as its path; each worker maps the same pages.
        print(*pool.map(partial(locate, places), POSITIONS), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
