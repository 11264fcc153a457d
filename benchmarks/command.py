"""The command's overheads, in time and in memory."""

import resource
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv
import pyarrow.parquet
from astropy.table import Table

from benchmarks.measure import Settings, compile_package, duration, numbers_from, row, table, timed
from benchmarks.workloads import uniform

COMMAND = Path(sys.executable).with_name("kdstore")

_FROM_ARRAY = """
import sys, numpy, pyarrow.parquet, kdstore
columns = pyarrow.parquet.read_table(sys.argv[1]).columns
kdstore.build(numpy.column_stack([column.to_numpy() for column in columns]), sys.argv[2])
"""


def _compare(
    title: str, ours: Sequence[object], against: str, other: Sequence[object], runs: int
) -> None:
    calls = [
        partial(subprocess.run, list(map(str, x)), check=True, capture_output=True)
        for x in (ours, other)
    ]
    first, second = np.median([[timed(call)[0] for call in calls] for _ in range(runs)], axis=0)
    row(title, duration(first), against, duration(second), f"{first / second:.2f}")


def command(settings: Settings) -> None:
    table(
        "Whole processes, 3-D points (medians)",
        "Command",
        "Time",
        "Against",
        "Time",
        "Ours over that",
    )
    compile_package()
    parquet, index = (settings.folder / f"points.{x}" for x in ("parquet", "kds"))
    points = pyarrow.table(dict(zip("xyz", uniform(10_000_000, 3, 0)[0].T, strict=True)))
    pyarrow.parquet.write_table(points, parquet)
    python, build = [sys.executable, "-c"], [COMMAND, "build", "-o", index]
    _compare(
        "`build`, 10M rows of Parquet",
        [*build, parquet],
        "reading it and building from the array",
        [*python, _FROM_ARRAY, parquet, index],
        5,
    )
    _compare(
        "`query --point` on that index",
        [COMMAND, "query", index, "--point", "0.1,0.2,0.3"],
        "`import numpy`",
        [*python, "import numpy"],
        31,
    )
    _csv_builds(settings)


_FROM_CSV = """
import sys, numpy, pyarrow.csv, kdstore
path, index, axes, keep = *sys.argv[1:3], *(x.split(",") for x in sys.argv[3:])
kinds = {"": "string", "int": "int64", "float": "float64"}
types = {name: kinds[kind] for name, _, kind in (x.partition(":") for x in keep) if name}
options = pyarrow.csv.ConvertOptions(column_types=types, include_columns=[*axes, *types])
table = pyarrow.csv.read_csv(path, convert_options=options)
# to_numpy would import pandas, which takes longer than reading the cities.
points = numpy.column_stack([numpy.from_dlpack(table[x].combine_chunks()) for x in axes])
coords = "latlon" if axes[0] == "latitude" else "cartesian"
kdstore.build(points, index, coords=coords, columns={x: table[x] for x in types}, workers=-1)
"""


def _wall_and_cpu(command: Sequence[object]) -> tuple[float, float]:
    run = partial(subprocess.run, list(map(str, command)), check=True, capture_output=True)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return timed(run)[0], sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _csv_inputs(settings: Settings) -> Iterator[tuple[str, Path, str, str]]:
    """Give each file's title, its path, its axes and the columns that may be kept."""
    if (cities := settings.data / "cities.csv").exists():
        yield "Cities", cities, "latitude,longitude", "name,countrycode,population:int"
    path, rng, count = settings.folder / "points.csv", np.random.default_rng(0), 3_000_000
    points = dict(zip("xyz", uniform(count, 3, 0)[0].T, strict=True))
    pyarrow.csv.write_csv(pyarrow.table(points)[:1_000_000], path)
    yield "1M rows of 17 digits", path, "x,y,z", ""
    streets = np.array(["Rue de l'Église", "High Street, rear", 'The "Mews"', "Hauptstraße"])
    columns = {name: (1000 * x).round(3) for name, x in points.items()} | {
        "id": rng.permutation(count),
        "address": np.char.add(
            rng.choice(streets, count), rng.integers(9999, size=count).astype(str)
        ),
        "price": pyarrow.array(rng.lognormal(5, 1, count).round(2), mask=rng.random(count) < 0.1),
    }
    pyarrow.csv.write_csv(pyarrow.table(columns), path)
    yield "3M rows with quoted text and gaps", path, "x,y,z", "id:int,address,price:float"


def _csv_builds(settings: Settings) -> None:
    table(
        "`build` on CSV against pyarrow's reader and a build, as whole processes (medians)",
        "File",
        "Kept",
        "Time",
        "With pyarrow",
        "Ours over that",
        "In CPU time",
    )
    compile_package()
    index = settings.folder / "points.kds"
    for title, path, axes, columns in _csv_inputs(settings):
        for keep in dict.fromkeys(("", columns)):
            ours = [COMMAND, "build", path, "-o", index, *(["--keep", keep] if keep else [])]
            theirs = [sys.executable, "-c", _FROM_CSV, path, index, axes, keep]
            runs = [
                [_wall_and_cpu(x) for x in (ours, theirs)] for _ in range(2 * settings.rounds + 1)
            ]
            first, second = np.median(runs, axis=0)
            ratios = (f"{x:.2f}" for x in first / second)
            row(title, keep or "Nothing", duration(first[0]), duration(second[0]), *ratios)


def streaming(settings: Settings) -> None:
    count = 20_000_000
    columns = dict(zip("xyz", (1000 * uniform(count, 3, 0)[0].T).round(3), strict=True))
    fits, ply, index = (settings.folder / f"points.{x}" for x in ("fits", "ply", "kds"))
    Table(columns).write(fits)
    with open(ply, "wb") as file:
        properties = "".join(f"property float {axis}\n" for axis in columns)
        file.write(
            f"ply\nformat ascii 1.0\nelement vertex {count}\n{properties}end_header\n".encode()
        )
        plain = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ")
        pyarrow.csv.write_csv(pyarrow.table(columns), file, plain)
    code = """
        from kdstore.cli import main
        seconds, status = timed(lambda: main(sys.argv[1:]))
        print(seconds, process_counter("status", "VmHWM"))
        sys.exit(status)
    """
    table("`build --memory 256MB`, 20M rows", "File", "Time", "Peak memory of the whole process")
    for name, path in (("FITS", fits), ("ASCII PLY", ply)):
        seconds, peak = numbers_from(code, "build", path, "-o", index, "--memory", "256MB")
        row(name, duration(seconds), f"{peak / 1e6:.0f} MB")
