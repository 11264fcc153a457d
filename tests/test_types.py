"""The surface's types, as strict mypy sees them in the manual, the examples and other programs."""

import inspect
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import kdstore

ROOT = Path(__file__).parents[1]

# This also runs, so that each result is seen to have the type that it is given.
RESULTS = {
    "tree.query([0, 0])": "tuple[float, np.intp]",
    "tree.query((0.5, 0), return_points=True)": "tuple[float, np.intp, Floats]",
    "tree.query([0, 0], k=2)": "tuple[Floats, Ints]",
    "tree.query([[0, 0]])": "tuple[Floats, Ints]",
    "tree.query(points, [1, 3], return_points=True)": "tuple[Floats, Ints, Floats]",
    "tree.query({'x': [0.5], 'y': [1]})": "tuple[Floats, Ints]",
    "tree.query_self(2)": "tuple[Floats, Ints]",
    "tree.count_radius([0, 0], 1)": "np.intp",
    "tree.count_radius(points, 1)": "Ints",
    "tree.count_box([0, 0], [1, 1])": "np.intp",
    "tree.query_radius(points, 1)[0]": "Ints",
    "tree.query_ball_point([0, 0], 1)": "list[int]",
    "tree.query_ball_point(points, 1, return_length=True)": "Ints",
    "tree.query_pairs(2)": "set[tuple[int, int]]",
    "tree.query_pairs(2, output_type='ndarray')": "Ints",
    "tree.count_neighbors(tree, 1)": "int",
    "tree.count_neighbors(tree, 1, weights=[1, 2])": "float",
    "tree.sparse_distance_matrix(tree, 2, output_type='dict')": "dict[tuple[int, int], float]",
    "tree.updated(delete=[range(1), np.array([1])]).match([0, 0], k=np.int64(2))": "kdstore.Table",
    "tree.find(1)": "np.intp",
    "tree.find(np.int32(7))": "np.intp",
    "kdstore.KDTree(points, columns={'a': ['b', 'c']}, key='a').find('b')": "np.intp",
    "tree.find([1, 7])": "Ints",
    "tree.find(np.arange(3))": "Ints",
    "tree.find(tree.columns['a'])": "Ints",
    "tree.cluster(1, min_samples=np.int64(2))": "Ints",
    "tree.aggregate([0, 0], 'a', k=1)": "np.float64",
    "tree.aggregate([[0, 0]], 'a', 'sum', radius=1)": "Floats",
    "tree.aggregate(points, 'x', radius=[1, 2], power=2, where=col('a') > 1)": "Floats",
    "tree.aggregate(None, k=1)": "Floats",
    "kdstore.KDTree(np.eye(3)).normals(None, radius=2)": "tuple[Floats, Floats]",
    "tree.match(points, radius=[1, 2], unique=True)": "kdstore.Table",
    "tree.tree.idx": "Ints",
    "tree.columns['a'] > 1": "Flags",
    "tree.where([True, False]).match([0, 0])": "kdstore.Table",
    "col('a') == 1": "kdstore.Condition",
    "1 < col('a')": "kdstore.Condition",
    "~col('a').isin([1]) | col('x').between(0, 1) & col('a').is_missing()": "kdstore.Condition",
    "query_col('a') + 1 - 0.5": "query_col",
    "tree.query([0, 0], where=col('a') > 1)": "tuple[float, np.intp]",
    "tree.query(points, where=col('a') != [1, 2])": "tuple[Floats, Ints]",
    "tree.query_self(where=col('a') < query_col('a') + 1)": "tuple[Floats, Ints]",
    "tree.count_radius([0, 0], 1, where=col('a') > 1)": "np.intp",
    "tree.count_box(points, points, where=col('a') > 1)": "Ints",
    "tree.query_ball_point([0, 0], 1, where=col('a') > 1)": "list[int]",
    "tree.where(col('a') > 1).latest().match([0, 0], where=col('x') < 1)": "kdstore.Table",
    "tree.updated(upsert={'x': 1, 'y': 1, 'a': 2}, delete=col('a') == 1)": "kdstore.KDTree",
}
MISTAKES = [
    "kdstore.KDTree(points, coords='latlong')",
    "kdstore.build(points, 'x', split='median')",
    "kdstore.update('x', invalid='ignore')",
    "kdstore.read('x', decimal=',')",
    "kdstore.ShardWriter('x', 2, coords='wgs84')",
    "tree.match(points, how='outer')",
    "tree.query_pairs(1, output_type='array')",
    "tree.query(points, k=1.5)",
    "distances, rows, neighbours = tree.query(points)",
    "tree.quarry(points)",
    "tree.query(points, where=[True, False])",
    "tree.match(points, where='a > 1')",
    "tree.match(points, where=col('a'))",
    "tree.query_pairs(1, where=col('a') > 1)",
    "col('a').isin(1)",
    "tree.find(None)",
    "tree.aggregate(points, 'a', 'median', k=1)",
    "tree.aggregate(points, [1, 2], k=1)",
    "tree.iter_match(points, radius=1, unique=True)",
    "kdstore.KDTree(points, key=['a', 'b'])",
    "kd.build(points, 'x', coords='latlong')",
    "kd.match(tree, points, how='outer')",
    "kd.aggregate(tree, points, 'a', 'median', k=1)",
    "kd.query(tree, points, radius=1)",
]
PRELUDE = """
from typing import assert_type
import numpy as np
import kdstore
from kdstore import col, query_col
from kdstore.support.arrays import Flags, Floats, Ints
points = np.eye(2)
tree = kdstore.KDTree(points, axes=["x", "y"], columns={"a": [1, 2]}, key="a")
"""


def test_the_manual_and_the_examples_pass_and_mistakes_do_not(tmp_path):
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        code = "".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
        (tmp_path / f"page_{page.stem.replace('-', '_')}.py").write_text(code)
    lines = [f"assert_type({call}, {result})" for call, result in RESULTS.items()]
    lines.append("assert_type(tree.key, str | None)")
    lines += [
        "assert_type(tree.coords, kdstore.Coords)",
        "assert_type(kdstore.read('x'), kdstore.Files)",
    ]
    # Strict mypy reports a comment that ignores nothing.
    lines.append("from kdstore.integrations import dask as kd")
    lines += [f"{call}  # type: ignore" for call in MISTAKES]
    (tmp_path / "program.py").write_text(PRELUDE + "\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path, "examples"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def has_type(value, expected):
    kind, parts = getattr(expected, "__origin__", expected), getattr(expected, "__args__", ())
    if not isinstance(value, kind):
        return False
    if kind is tuple:
        return all(has_type(*pair) for pair in zip(value, parts, strict=True))
    if hasattr(kind, "dtype") and parts:
        return value.dtype == parts[1].__args__[0]
    return not parts or has_type(next(iter(value)), parts[0])


@pytest.mark.parametrize(("call", "result"), RESULTS.items())
def test_a_result_has_the_type_that_is_declared(call, result):
    names = {}
    exec(PRELUDE, names)
    assert has_type(eval(call, names), eval(result, names))


def test_the_version_is_that_of_the_distribution():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert kdstore.__version__ == project["version"]


def test_only_public_names_are_listed_and_each_is_described():
    assert set(dir(kdstore)) == {*kdstore.__all__, "__version__"}
    members = [getattr(kdstore.KDTree, x) for x in dir(kdstore.KDTree) if not x.startswith("_")]
    for public in (*(getattr(kdstore, x) for x in kdstore.__all__ if x != "Coords"), *members):
        assert inspect.getdoc(public), public
