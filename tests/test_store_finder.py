"""The manual's store finder, served by gunicorn while two processes upsert the same ids.

Run as a program, this file is one of those writers.
"""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import pytest

import kdstore

RECIPES = Path(__file__).parents[1] / "docs" / "recipes.md"
WORKERS, WRITERS, CLIENTS = 4, 2, 6
STORES, CHANGING = 2000, 40
K, RADIUS = 5, 20_000  # as in the recipe
PATIENCE = 60  # seconds
KINDS = ["books", "toys", "café", "a&b=c", "", "x' OR '1'='1", 'col("open") == False']
BAD_QUERIES = [
    "",
    "lat=48",
    "lat=north&lon=2",
    "lat=91&lon=2",
    "lat=nan&lon=2",
    "lat=48&lon=inf",
    "lat=48&lat=49&lon=2",
    "lat=%ff&lon=2",
    "lat=48&lon=2&min_rating=",
    "lat=48&lon=2&min_rating=nan",
    "lat=48&lon=2&min_rating=2*2",
    "lat=48&lon=2&open=False",
    "lat=48&lon=2" + "&kind=a" * 100,
]


class Commit(NamedTuple):
    n: int  # which every upsert raises, and so puts the commits in order
    version: str
    acknowledged: float
    stores: list[dict]


class Answer(NamedTuple):
    sent: float
    asked: dict
    version: str
    stores: list[dict]


def somewhere(rng, spread):
    return {"lat": rng.normal(48.86, spread), "lon": rng.normal(2.35, spread)}


def store(rng, number):
    """Those that change lie close together, where most requests are, so that answers show them."""
    return {
        "id": f"store-{number}",
        **somewhere(rng, 0.005 if number < CHANGING else 0.4),
        "kind": KINDS[rng.integers(len(KINDS))],
        "rating": None if rng.random() < 0.1 else int(rng.integers(51)) / 10,
        "open": rng.random() < 0.8,
    }


def upsert(path, stores):
    tree = kdstore.update(path, upsert=stores)
    return Commit(tree.n, tree.identity, time.monotonic(), stores)


def write_until_stopped(seed):
    rng = np.random.default_rng(seed)
    while not Path("stop").exists():
        numbers = rng.choice(CHANGING, rng.integers(1, 9), replace=False)
        print(json.dumps(upsert("stores", [store(rng, x) for x in numbers])), flush=True)


def set_up(folder, rng):
    """Run the recipe's build, add many stores, and write its service. Return both commits."""
    section = RECIPES.read_text().split("## A store finder")[1]
    build, service, *_ = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    (folder / "finder.py").write_text(service)
    names = {"pd": pd, "kdstore": kdstore}
    exec(build.replace('"stores"', repr(str(folder / "stores"))), names)
    tree = kdstore.open(folder / "stores")
    first = Commit(tree.n, tree.identity, time.monotonic(), names["first"].to_dict("records"))
    return [first, upsert(folder / "stores", [store(rng, x) for x in range(STORES)])]


@contextmanager
def running(folder, name, *arguments, **options):
    """Run Python, with its output in the file `name`. It and its children are killed at the end."""
    with open(folder / name, "w") as output:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, cwd=folder, stdout=output, process_group=0, **options)
    try:
        yield process
    finally:
        if process.returncode != 0:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def serving(folder):
    """Yield gunicorn's port. The file "served" gets a worker's process id for each request."""
    with ExitStack() as stack:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port, descriptor = listener.getsockname()[1], listener.fileno()
            options = f"--workers {WORKERS} --bind fd://{descriptor} --no-control-socket"
            options += " --access-logfile - --access-logformat %(p)s"
            arguments = "-m", "gunicorn", *options.split(), "finder:app"
            stack.enter_context(running(folder, "served", *arguments, pass_fds=[descriptor]))
        yield port


def get(port, query):
    with closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request("GET", f"/?{query}")
        response = connection.getresponse()
        return response.status, json.load(response)


def random_request(rng):
    asked = somewhere(rng, 0.005 if rng.random() < 0.8 else 0.6)
    if rng.random() < 0.8:
        asked["kind"] = rng.choice([*KINDS, "unheard of"], rng.integers(1, 4)).tolist()
    if rng.random() < 0.8:
        asked["min_rating"] = int(rng.integers(51)) / 10
    return asked


def ask(port, asked):
    sent = time.monotonic()
    status, body = get(port, urlencode(asked, doseq=True))
    assert status == 200, body
    return Answer(sent, asked, **body)


def lines_in(path):
    return path.read_text().splitlines()


def serve_while_writing(folder, rng, rounds):
    """Return every commit and answer. It goes on until all the processes have had a part."""
    commits, answers = set_up(folder, rng), []
    logs = [folder / f"commits-{seed}" for seed in range(WRITERS)]
    with ExitStack() as stack:
        clients = stack.enter_context(ThreadPoolExecutor(CLIENTS))
        port = stack.enter_context(serving(folder))
        writers = [
            stack.enter_context(running(folder, log.name, __file__, seed))
            for seed, log in enumerate(logs)
        ]

        def ask_some():
            assert all(writer.poll() is None for writer in writers)
            requests = [random_request(rng) for _ in range(50)]
            answers.extend(clients.map(ask, [port] * len(requests), requests))

        deadline = time.monotonic() + PATIENCE
        while len(set(lines_in(folder / "served"))) < WORKERS or not all(map(lines_in, logs)):
            assert time.monotonic() < deadline, "a worker or a writer has not started"
            ask_some()
        for _ in rounds:
            ask_some()
        while len({answer.version for answer in answers}) < 20:
            assert time.monotonic() < deadline, "the answers do not follow the commits"
            ask_some()
        for query in BAD_QUERIES:
            status, body = get(port, query)
            assert (status, list(body)) == (400, ["error"]), query
        (folder / "stop").touch()
        assert [writer.wait(PATIENCE) for writer in writers] == [0] * WRITERS
    assert len(set(lines_in(folder / "served"))) == WORKERS  # so none died and was replaced
    commits += [Commit(*json.loads(line)) for log in logs for line in lines_in(log)]
    return sorted(commits, key=lambda commit: commit.n), answers


def by_brute_force(live, asked):
    """Return the nearest that pass, from a mapping of ids to their rows and stores."""
    passing = [
        {"index": row, **own}
        for row, own in live.values()
        if own["open"]
        and ("kind" not in asked or own["kind"] in asked["kind"])
        and ("min_rating" not in asked or own["rating"] is not None)
        and ("min_rating" not in asked or own["rating"] >= asked["min_rating"])
    ]
    here = np.radians([asked["lat"], asked["lon"]])
    there = np.radians([[x["lat"] for x in passing], [x["lon"] for x in passing]])
    north, east = np.sin((there - here[:, None]) / 2) ** 2
    haversines = north + np.cos(there[0]) * np.cos(here[0]) * east
    metres = 2 * 6_371_008.8 * np.arcsin(np.sqrt(haversines))
    return [
        {"query": 0, "distance": pytest.approx(metres[i], rel=0, abs=1e-5), **passing[i]}
        for i in np.lexsort(([x["index"] for x in passing], metres))[:K]  # ties go by row
        if metres[i] <= RADIUS
    ]


def mismatches(commits, answers):
    """Replay the commits on a dict, and list the answers that differ from their own version's."""
    by_version = {commit.version: [] for commit in commits}
    for answer in answers:
        by_version[answer.version].append(answer)
    live, n, wrong = {}, 0, []
    for commit in commits:
        live |= {own["id"]: (row, own) for row, own in enumerate(commit.stores, n)}
        n += len(commit.stores)
        assert n == commit.n
        for answer in by_version[commit.version]:
            found = [
                {name: x for name, x in line.items() if not name.startswith("query_")}
                for line in answer.stores
            ]
            if found != (expected := by_brute_force(live, answer.asked)):
                wrong.append((answer, expected))
    return wrong


def stale(commits, answers):
    """List the answers that lack a commit that had returned before their request was sent."""
    outdated = {x.version: after.acknowledged for x, after in pairwise(commits)}
    return [x for x in answers if x.sent > outdated.get(x.version, np.inf)]


@pytest.mark.unsanitized
def test_every_answer_matches_the_version_that_gave_it(tmp_path, rng):
    pytest.importorskip("gunicorn", minversion="25.1")
    commits, answers = serve_while_writing(tmp_path, rng, range(10))
    assert not mismatches(commits, answers)
    assert not stale(commits, answers)
    assert {len(x.stores) for x in answers} > {0, K}
    tree = kdstore.open(tmp_path / "stores")
    assert tree.n_indexed == len({own["id"] for commit in commits for own in commit.stores})
    tree.verify()


if __name__ == "__main__":
    write_until_stopped(int(sys.argv[1]))
