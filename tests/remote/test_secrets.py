"""Credentials go to their own server, and nowhere else."""

import base64
import gc
import logging
import os
import pickle
import traceback

import pytest
from oracle import assert_same
from servers import Server

import kdstore
from kdstore.cli import main
from kdstore.remote import address
from kdstore.support.paths import without_secrets

SECRET = "hunter" + "2"  # so that no traceback quotes it from here
OPTIONS = {"headers": {"X-Key": SECRET}, "attempts": 2}


def signed(server, name):
    return f"{server.url}/{name}?signature={SECRET}".replace("//", f"//ann:{SECRET}@")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://ann:pw@host:1/a@b.kds?sig=x@y#z", "https://host:1/a@b.kds"),
        ("https://ann:p/w?@host/a", "https://host/a"),
        ("https://ann:p@w@host/a", "https://host/a"),
        ("https:/ann:pw@host/a?sig", "https:/host/a"),
        ("http://[::1]:80/a@b", "http://[::1]:80/a@b"),
        ("s3://bucket/a:b@c", "s3://bucket/a:b@c"),
        ("s3://bucket/a#b/c?d.kds", "s3://bucket/a#b/c?d.kds"),
        ("az://box/a.kds?sv=1&sig=x/y", "az://box/a.kds"),
        ("what?a@b.kds", "what?a@b.kds"),
    ],
)
def test_a_url_as_it_is_shown(url, shown):
    assert without_secrets(url) == shown


def test_they_reach_every_file_of_a_folder_and_are_shown_nowhere(
    site, server, local, command, tmp_path, caplog
):
    caplog.set_level(logging.INFO)
    kdstore.build(local, site / "a", folder=True)
    tree = kdstore.open(url := signed(server, "a"), storage_options=OPTIONS)
    tree.query([0.5, 0.5])
    basic = "Basic " + base64.b64encode(f"ann:{SECRET}".encode()).decode()
    sent = {(x.query, x.headers["X-Key"], x.headers["Authorization"]) for x in server.taken()}
    assert sent == {(f"signature={SECRET}", SECRET, basic)}
    shown = [
        tree,
        tree.path,
        vars(tree),
        tree.segments,
        tree.shards,
        os.listdir(tmp_path / "cache"),
    ]
    shown += [command(f"{x} {url}") for x in ("info", "verify")]
    shown += [command(f"{x} {url}", 1) for x in ("compact", "find 1")]
    for mischief in (lambda h, _: h.hang_up(), lambda h, _: h.reply(302, Location=h.path)):
        server.mischief = mischief
        with pytest.raises(OSError, match=r"manifest\.kds") as caught:
            tree.latest()
        shown += [traceback.format_exception(caught.value), caught.value.__context__]
    assert SECRET not in repr(shown) + caplog.text


def test_they_do_not_follow_a_redirect_to_another_host(site, server, local):
    with Server(site) as other:
        server.mischief = lambda h, x: h.reply(307, Location=other.url + x.path)
        tree = kdstore.open(signed(server, "a.kds"), storage_options=OPTIONS)
        assert_same(tree.query([0.5, 0.5]), local.query([0.5, 0.5]))
        assert len(other.requests) > 1
        assert not any(
            "Authorization" in x.headers or SECRET in f"{x}{x.headers}" for x in other.requests
        )


def test_a_pickle_lacks_the_options_secrets_but_this_process_remembers_them(
    server, local, monkeypatch
):
    pickled = pickle.dumps(kdstore.open(f"{server.url}/a.kds", storage_options=OPTIONS))
    assert SECRET.encode() not in pickled
    server.mischief = lambda h, x: "X-Key" not in x.headers and h.reply(401)
    assert_same(pickle.loads(pickled).query([0.1, 0.1]), local.query([0.1, 0.1]))
    monkeypatch.setattr(address, "_private_options", {})
    with pytest.raises(PermissionError, match="status 401; a pickle holds no credentials"):
        pickle.loads(pickled).query([0.9, 0.9])
    kdstore.open(f"{server.url}/a.kds", storage_options=OPTIONS)
    assert_same(pickle.loads(pickled).query([0.9, 0.9]), local.query([0.9, 0.9]))


def test_a_pickle_gets_its_own_credentials_and_not_the_latest(server, local):
    url = f"{server.url}/a.kds"
    pickled = pickle.dumps(kdstore.open(url, storage_options=OPTIONS))
    pickle.dumps(kdstore.open(url, storage_options={"headers": {"X-Key": "another's"}}))
    server.taken()
    pickle.loads(pickled).query([0.5, 0.5])
    assert {x.headers["X-Key"] for x in server.taken()} == {SECRET}


def test_tokens_that_change_leave_few_connections(server, local):
    before = len(os.listdir("/proc/self/fd"))
    for number in range(60):
        kdstore.open(f"{server.url}/a.kds", storage_options={"headers": {"X-Key": f"{number}"}})
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) - before < 60  # with the server's ends


def test_a_malformed_header_or_command_shows_no_url_whole(server, local, caplog, capsys):
    server.mischief = lambda h, x: h.answer(x, **{"Not a name": 1, "Location": h.path})
    kdstore.open(signed(server, "a.kds"))
    assert "malformed header" in caplog.text
    url = signed(server, "o'hare.kds")
    for words in (["info", "a.kds", url], [url], ["query", "a.kds", "-k", url]):
        with pytest.raises(SystemExit):
            main(words)
    shown = caplog.text + capsys.readouterr().err
    assert (shown.count(":" + server.url.rpartition(":")[2]), SECRET in shown) == (3, False)


def test_a_proxy_in_the_environment_is_used(site, server, local, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url.replace("//", f"//ann:{SECRET}@"))
    server.mischief = lambda h, x: h.answer(x._replace(path="a.kds"))
    assert kdstore.open("http://127.0.0.1:2/a.kds").identity == local.identity
    ((path, *_, headers),) = server.taken()
    assert (path, "Proxy-Authorization" in headers) == ("http://127.0.0.1:2/a.kds", True)
