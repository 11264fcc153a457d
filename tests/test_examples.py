"""The examples, and every snippet of the manual."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sample_files import write_places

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


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings}


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("formats/*.md"))],
    ids=lambda page: page.name,
)
def test_a_pages_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), f"{link}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_snippets_and_commands_run_in_order(tmp_path, page):
    text, program = page.read_text(), ["import subprocess, sys"]
    for name in ("cities.csv", "towns.csv", "visits.csv"):
        write_places(tmp_path / name)
    for name, content in re.findall(r"`(\w+\.csv)`:\n\n```csv\n(.*?)```", text, re.DOTALL):
        (tmp_path / name).write_text(content)
    for language, block in re.findall(r"```(python|console)\n(.*?)```", text, re.DOTALL):
        commands = map(shlex.split, re.findall(r"^\$ (.*)", block, re.MULTILINE))
        program += (
            [block]
            if language == "python"
            else [f"subprocess.run([sys.executable, '-m', *{x}], check=True)" for x in commands]
        )
    run(tmp_path, sys.executable, "-c", "\n".join(program))
