"""Remove a LiDAR survey's outliers, add clusters and normals, and write it back as LAZ.

python examples/lidar.py tile1.laz tile2.laz -o cleaned.laz --radius 3
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import kdstore

MEMORY = "256MB"  # for each write; a step's results come on top of it
START = time.perf_counter()


def report(text: str) -> None:
    print(f"{time.perf_counter() - START:6.1f} s  {text}", flush=True)


def process(inputs: list[str], index: Path, radius: float) -> None:
    cloud = kdstore.build(kdstore.read(inputs, keep=["all"]), index, folder=True, memory=MEMORY)
    report(f"indexed {cloud.n_indexed:,} points")

    spacing = cloud.aggregate(None, k=8, workers=-1)  # each point's mean distance to 8 others
    outliers = np.flatnonzero(spacing > np.nanmean(spacing) + 3 * np.nanstd(spacing))
    del spacing
    cloud = kdstore.update(cloud, delete=outliers, memory=MEMORY)
    report(f"removed {len(outliers):,} outliers")

    labels = cloud.cluster(radius, min_samples=10, workers=-1).astype(np.int32)
    cloud = kdstore.update(cloud, set_columns={"cluster": labels}, memory=MEMORY)
    report(f"found {labels.max() + 1:,} clusters")
    del labels

    normals = cloud.normals(k=20, workers=-1)[0].astype(np.float32)
    columns = dict(zip(("normal_x", "normal_y", "normal_z"), normals.T, strict=True))
    kdstore.update(cloud, set_columns=columns, memory=MEMORY)
    report("stored the normals")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--radius", type=float, default=3, help="of clusters, in the map's unit")
    options = parser.parse_args()
    if options.output.exists() and any(map(options.output.samefile, options.inputs)):
        parser.error(f"refusing to overwrite {options.output}, which is an input")
    with tempfile.TemporaryDirectory(dir=options.output.parent) as folder:
        process(options.inputs, index := Path(folder, "cloud"), options.radius)
        command = [sys.executable, "-m", "kdstore", "export", index, "-o", options.output]
        subprocess.run(list(map(str, command)), check=True)
    report(f"wrote {options.output}")


if __name__ == "__main__":
    main()
