"""The examples, and every snippet of the manual."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sample_files import write_las, write_places

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def example(folder, name, *arguments):
    return run(folder, sys.executable, ROOT / "examples" / name, *arguments)


def test_the_demo_answers_from_other_processes(tmp_path):
    assert example(tmp_path, "demo.py").count("answered 200,000 queries") == 2


@pytest.mark.parametrize("real", [False, True])
def test_the_geocoders_answers_match_their_versions(tmp_path, real_data, real):
    cities = real_data("cities.csv") if real else write_places(tmp_path / "cities.csv")
    output = example(tmp_path, "geocoder.py", cities)
    assert int(re.search(r"120 commits; all .* answers match their (\d+) versions", output)[1]) > 1
    assert "from 'Windhoek', 'NA'" in output
    assert "nothing within 200 km" in output


@pytest.mark.parametrize("real", [False, True])
def test_the_crossmatch_agrees_with_astropy(rng, tmp_path, real_data, real):
    np.save(tmp_path / "stars.npy", rng.uniform([0, -90], [360, 90], (5000, 2)))
    assert "agrees on all" in example(
        tmp_path, "crossmatch.py", real_data("gaia_radec.npy") if real else "stars.npy"
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_snippets_run_and_its_links_lead_somewhere(rng, tmp_path, page):
    text = page.read_text()
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()
    if code := "".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)):
        run(tmp_path, sys.executable, "-c", code)
    for name in ("cities.csv", "towns.csv", "visits.csv"):
        write_places(tmp_path / name)
    for name in set(re.findall(r"\w+\.laz", text)):
        write_las(tmp_path / name, rng.integers(0, 99, (50, 3)))
    for command in re.findall(r"^\$ (kdstore .*)", text, re.MULTILINE):
        run(tmp_path, sys.executable, "-m", *shlex.split(command))
