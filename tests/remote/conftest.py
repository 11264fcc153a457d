import itertools
import os

import numpy as np
import pytest
from servers import Server

import kdstore
from kdstore.remote import copy


@pytest.fixture(autouse=True)
def confined(tmp_path, monkeypatch):
    """Keeps every client from proxies, from the user's credentials and from instance metadata."""
    for name in os.environ:
        if name.lower().endswith("_proxy") or name.startswith(("AWS_", "FSSPEC_", "KDSTORE_CACHE")):
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("KDSTORE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("kdstore.remote.http._FIRST_WAIT", 0.001)


@pytest.fixture
def site(tmp_path):
    (folder := tmp_path / "site").mkdir()
    return folder


@pytest.fixture
def server(site):
    with Server(site) as own:
        yield own


@pytest.fixture
def cold(server, tmp_path):
    """Opens a name on the server with an empty cache."""
    numbers = itertools.count()
    return lambda name: kdstore.open(f"{server.url}/{name}", cache=tmp_path / f"{next(numbers)}")


@pytest.fixture
def stingy(monkeypatch):
    """Fetches only what is asked for, so that a small index has holes as a large one would."""
    monkeypatch.setattr("kdstore.index.remote.FIRST_BYTES", 9000)
    monkeypatch.setattr("kdstore.remote.opening.FIRST_BYTES", 9000)
    monkeypatch.setattr("kdstore.remote.copy._WIDEST_GAP_BYTES", 0)


@pytest.fixture
def rounds(monkeypatch):
    """Gets an item for each round of fetching blocks."""
    found, real = [], copy.side_by_side
    monkeypatch.setattr(copy, "side_by_side", lambda x: found.append(len(x)) or real(x))
    return found


@pytest.fixture
def local(site, rng):
    """An index at "a.kds" on the site, which is many times larger than a first read."""
    points = rng.random((60_000, 2))
    return kdstore.build(points, site / "a.kds", columns={"v": np.arange(len(points)) % 1000})
