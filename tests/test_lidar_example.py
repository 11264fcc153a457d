"""The example that takes a survey from LAZ to LAZ."""

import subprocess
import sys

import laspy
import numpy as np
from test_examples import ROOT, example


def test_it_removes_the_outliers_and_adds_clusters_and_normals(rng, tmp_path):
    roof = np.column_stack([rng.uniform(0, 20, (900, 2)), np.full(900, 5)])
    wall = np.column_stack([np.full(900, 60), rng.uniform(0, 20, (900, 2))])
    for name, points in {"a.laz": np.vstack([roof, [[0, 0, 90]]]), "b.laz": wall}.items():
        tile = laspy.create(point_format=1)
        tile.xyz = points
        tile.intensity = np.arange(len(points))
        tile.write(tmp_path / name)
    assert "removed 1 outliers" in example(tmp_path, "lidar.py", "a.laz", "b.laz", "-o", "out.laz")
    cloud = laspy.read(tmp_path / "out.laz")
    np.testing.assert_allclose(cloud.xyz, np.vstack([roof, wall]), rtol=0, atol=0.005)
    assert list(cloud.intensity) == [*range(900)] * 2
    assert list(cloud.cluster) == [0] * 900 + [1] * 900
    normals = np.column_stack([cloud[f"normal_{axis}"] for axis in "xyz"])
    np.testing.assert_allclose(normals, [[0, 0, 1]] * 900 + [[1, 0, 0]] * 900, atol=1e-6)


def test_it_never_writes_over_an_input(tmp_path):
    (tile := tmp_path / "a.laz").write_text("survey")
    command = [sys.executable, ROOT / "examples" / "lidar.py", "a.laz", "-o", tile]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (result.returncode, tile.read_text()) == (2, "survey")
    assert "which is an input" in result.stderr
