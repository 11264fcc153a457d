"""nginx and an S3 server, through the library, the command and Dask."""

import multiprocessing
import os
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_same
from servers import nginx, s3

import kdstore

X = [[0.3, 0.7], [0.9, 0.1]]
SECRET = "dummy" + "-secret"


@pytest.mark.parametrize("name", ["a.kds", "no ending", "f", "f/", "f/manifest.kds", "d.kds"])
def test_nginx_serves_files_and_folders_by_any_name(site, local, tmp_path, name):
    shutil.copy(local.path, site / "no ending")
    shutil.copytree(kdstore.build(local, site / "f", folder=True).path, site / "d.kds")
    with nginx(tmp_path / "nginx", site, "gzip on; gzip_types *; autoindex on;") as url:
        assert kdstore.open(f"{url}/{name}").match(X).to_dicts() == local.match(X).to_dicts()


def test_nginx_without_ranges(site, local, tmp_path):
    with (
        nginx(tmp_path / "nginx", site, "max_ranges 0;") as url,
        pytest.raises(OSError, match="ignores ranges"),
    ):
        kdstore.open(f"{url}/a.kds")


def test_certificates_are_verified(site, server, local, tmp_path):
    authority = pytest.importorskip("trustme").CA()
    authority.cert_pem.write_to_path(trusted := tmp_path / "authority.pem")
    pem = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    pem.write_to_path(own := tmp_path / "server.pem")
    options, settings = (
        {"cafile": str(trusted)},
        f"location /b.kds {{ return 302 {server.url}/a.kds; }}",
    )
    with nginx(tmp_path / "nginx", site, settings, own) as url:
        with pytest.raises(OSError, match="certificate could not be verified"):
            kdstore.open(f"{url}/a.kds")
        with pytest.raises(OSError, match="from HTTPS to HTTP"):
            kdstore.open(f"{url}/b.kds", storage_options=options)
        tree = kdstore.open(f"{url}/a.kds", storage_options=options)
        assert_same(tree.query(X), local.query(X))


def test_the_commands_give_what_they_do_for_a_path(site, local, tmp_path, command):
    kdstore.build(local.data, site / "a.kds", columns={"id": np.arange(local.n)}, key="id")
    Path("out.csv").touch()
    with nginx(tmp_path / "nginx", site) as url:
        for line in (
            "query {} --point 0.5,0.5 -k 3 --where id>7",
            "find {} 12",
            "cluster {} --radius 0.001",
            "export {} --box 0,0,0.1,0.1 -o -",
        ):
            assert command(line.format(f"{url}/a.kds"))[0] == command(line.format(local.path))[0]
        for line in ("query {} --point 0,0 -o out.csv", "plot {} -o out.png", "export {} -o b.kds"):
            command(line.format(f"{url}/a.kds"))
        assert f"{url}/a.kds" in command(f"info {url}/a.kds")[0]


def test_the_manuals_snippets(rng, site, tmp_path):
    points, page = rng.uniform(0, 80, (999, 2)), Path(__file__).parents[2] / "docs/remote.md"
    kdstore.build(points, site / "stars.kds", coords="radec", columns={"mag": rng.random(999)})
    snippets = re.findall(r"```py\n(.*?)```", page.read_text(), re.DOTALL)
    with nginx(tmp_path / "nginx", site) as url:
        code = "".join(snippets).replace("https://example.org", url)
        assert "://" not in code.replace(url, "")
        exec(code, names := {})
    assert names["stars"].n == 999


@pytest.fixture(scope="module")
def endpoint():
    with s3() as url:
        yield url


@pytest.fixture
def bucket(endpoint, confined):
    """Gives a new bucket's URL, its storage options, and what uploads to it."""
    options = {"endpoint_url": endpoint, "key": "dummy-key", "secret": SECRET}
    files = pytest.importorskip("s3fs").S3FileSystem(**options, skip_instance_cache=True)
    files.mkdir(name := f"bucket-{os.urandom(4).hex()}")
    return f"s3://{name}", options, lambda x, to: files.put(x, f"{name}/{to}", recursive=True)


def test_s3_files_and_folders_and_their_replacement(site, local, bucket):
    url, options, upload = bucket
    upload(local.path, "a.kds"), upload(kdstore.build(local, site / "f", folder=True).path, "f")
    for name in ("f", "a.kds"):
        tree = kdstore.open(f"{url}/{name}", storage_options=options)
        assert tree.match(X[0]).to_dicts() == local.match(X[0]).to_dicts()
        assert tree.latest() is tree
    assert SECRET.encode() not in pickle.dumps(tree)
    upload(kdstore.build(np.eye(2), site / "a.kds").path, "a.kds")
    with pytest.raises(kdstore.ReplacedError):
        tree.query(X[1])
    assert tree.latest().n == 2
    with pytest.raises(FileNotFoundError, match="absent"):
        kdstore.open(f"{url}/absent", storage_options=options)


def test_marks_in_a_buckets_names_are_ordinary(site, local, bucket):
    url, options, _ = bucket
    files = pytest.importorskip("s3fs").S3FileSystem(skip_instance_cache=True, **options)
    for number, name in enumerate(["a", "a#b", "a?b"]):
        for file in Path(
            kdstore.build(np.eye(2 + number), site / name, folder=True).path
        ).iterdir():
            files.pipe_file(f"{url}/{name}/{file.name}", file.read_bytes())
        tree = kdstore.open(f"{url}/{name}", storage_options=options)
        assert (tree.path, tree.data.shape) == (f"{url}/{name}", (2 + number,) * 2)


def test_another_librarys_message_loses_its_secrets(monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError(f"the key {SECRET} is wrong")

    monkeypatch.setattr("fsspec.implementations.memory.MemoryFileSystem.cat_file", refuse)
    with pytest.raises(OSError, match=r"RuntimeError: the key \.\.\. is wrong") as caught:
        kdstore.open("memory://a.kds", storage_options={"nested": {"secret": SECRET}})
    assert caught.value.__context__ is None


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_children_read_from_s3(rng, local, bucket, stingy):
    url, options, upload = bucket
    upload(local.path, "a.kds")
    tree, context = (
        kdstore.open(f"{url}/a.kds", storage_options=options),
        multiprocessing.get_context("fork"),
    )
    tree.query(X[0])
    check = lambda x: assert_same(tree.query(x), local.query(x))  # noqa: E731
    children = [context.Process(target=check, args=[x], daemon=True) for x in rng.random((4, 2))]
    for child in children:
        child.start()
    check(X[1])
    for child in children:
        child.join(120)
    assert [child.exitcode for child in children] == [0] * 4


@pytest.mark.parametrize("real", [False, True])
def test_dask_workers_cross_match_against_s3(
    rng, site, tmp_path, bucket, real_data, monkeypatch, real
):
    import dask.dataframe as dd
    import pandas as pd
    from distributed import Client, LocalCluster

    from kdstore.integrations import dask as kd

    url, options, upload = bucket
    stars = np.load(real_data("gaia_radec.npy")) if real else rng.uniform(0, 90, (30_000, 2))
    columns = {"number": np.arange(len(stars))}
    local = kdstore.build(stars, site / "stars", coords="radec", columns=columns, folder=True)
    seen = pd.DataFrame(stars * (1 - rng.random(stars.shape) * 1e-5), columns=["ra", "dec"])
    expected = local.match(seen, radius=1 / 3600).to_pandas()
    upload(local.path, "stars"), shutil.rmtree(local.path)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    )
    with cluster, Client(cluster) as client:
        client.run(
            exec, f"import os; os.environ['KDSTORE_CACHE'] = f'{tmp_path}/own/{{os.getpid()}}'", {}
        )
        tree = kdstore.open(f"{url}/stars", storage_options=options)
        found = kd.match(tree, dd.from_pandas(seen, npartitions=8), radius=1 / 3600).compute()
    assert len(os.listdir(tmp_path / "own")) == 2
    assert 0 < len(expected) < len(stars)
    for name in ("index", "distance", "number"):
        assert found[name].tolist() == expected[name].tolist()
