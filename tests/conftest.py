import itertools
import shlex
import time
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from trees import HOMES, KINDS, started, tree_of


def pytest_addoption(parser):
    default = Path(__file__).parents[2] / "shared" / "data"
    parser.addoption("--data", type=Path, default=default, help="folder of real point sets")


@pytest.fixture
def rng(request):
    """Seeded by the test's name, so that each test replays on its own."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "index.kds"


@pytest.fixture(params=KINDS)
def make(request, rng, tmp_path):
    """As KDTree, but the test runs once for each kind of tree."""
    numbers = itertools.count()

    def make_tree(*arguments, **options):
        return tree_of(request.param, tmp_path / f"{next(numbers)}", rng, *arguments, **options)

    return make_tree


@pytest.fixture(params=HOMES)
def start(request, path):
    return lambda data, **options: started(request.param, path, data, **options)


@pytest.fixture
def small_members(monkeypatch):
    """So that a few hundred points need every kind of file, cut and merge."""
    monkeypatch.setattr("kdstore.changes.member_stores.MEMBER_BYTES", 6000)
    monkeypatch.setattr("kdstore.changes.member_stores._MOST_HELD_BYTES", 7000)
    monkeypatch.setattr("kdstore.changes.merge_policy._LEAST_BYTES", 0)
    monkeypatch.setattr("kdstore.changes.merge_policy.RATIO", 1.2)
    monkeypatch.setattr("kdstore.changes.folder._MOST_EMBEDDED_IN_ALL", 14_000)


@pytest.fixture
def steady_calls(monkeypatch):
    """What is asked of the system once a second would otherwise shift the count of calls."""
    now = time.monotonic()
    monkeypatch.setattr("kdstore.support.system.time", SimpleNamespace(monotonic=lambda: now))


@pytest.fixture
def real_data(request):
    def find(name):
        file = request.config.getoption("--data").resolve() / name
        if not file.exists():
            pytest.skip(f"{name} is not in the --data folder")
        return file

    return find


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command in a scratch folder, checks its status, and gives (output, messages)."""
    from kdstore.cli import main

    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        try:
            found = main(shlex.split(line))
        except SystemExit as exit_:
            found = exit_.code
        output, messages = capsys.readouterr()
        assert found == status, messages
        if status:
            assert (output, messages.count("error: ")) == ("", 1)
            assert messages.splitlines()[-1].startswith("kdstore: error: ")
        return output, messages

    return run
