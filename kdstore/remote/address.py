"""Where a remote file is, and how to read ranges of it without showing its credentials."""

import errno
import hashlib
import os
import posixpath
from collections.abc import Callable, Mapping
from typing import Any, Self
from urllib.parse import quote

from kdstore.remote.credentials import public_options, service_in
from kdstore.remote.reply import Reply, Request, failure
from kdstore.remote.stores import StoreClient
from kdstore.support.forks import once
from kdstore.support.paths import PathLike, absolute_path, is_http, without_secrets

Client = Callable[[Request], Reply]

# By process, server and options. A child needs clients of its own, and must not close its parent's.
_clients: dict[int, dict[tuple[str, str], Client]] = {}
_MOST_CLIENTS = 16

# Options that hold what a pickle leaves out. One from this process or a fork finds its own by a
# mark; one from another finds those that its URL was last opened with here.
_private_options: dict[str, dict[str, Any]] = {}
_MOST_REMEMBERED = 2048
_SALT = os.urandom(16)


class Address:
    _has_lost_secrets = False  # in a pickle
    _moved_to: str | None = None

    def __init__(self, url: str, cache: str | None, options: Mapping[str, Any]) -> None:
        self._url, self.cache, self._options = url, cache, dict(options)
        self.shown = without_secrets(url)

    @classmethod
    def checked(cls, url: str, cache: PathLike | None, options: Any) -> Self:
        if "://" not in url:
            raise ValueError(
                f"{without_secrets(url)!r:.200} is a URL with one slash, as pathlib makes of two: "
                "give it as text"
            )
        if "::" in url.partition("://")[0]:
            raise ValueError("a chain of URLs is not needed, as kdstore has a cache: give the last")
        if options is not None and not isinstance(options, Mapping):
            raise TypeError(f"storage_options must be a mapping, not {type(options).__name__}")
        return cls(url, None if cache is None else absolute_path(cache), options or {})

    @property
    def name(self) -> str:
        return posixpath.basename(self.shown)

    @property
    def identity(self) -> str:
        """Which file it is, whatever the credentials."""
        return repr([self.shown, *service_in(self._options)])

    def child(self, name: str) -> "Address":
        """Return the address of a file in this folder. It has the same query, which may sign it."""
        return self._with_path(lambda path: f"{path.rstrip('/')}/{quote(name, safe='')}")

    def sibling(self, name: str) -> "Address":
        return self._with_path(posixpath.dirname).child(name)

    def _with_path(self, change: Callable[[str], str]) -> "Address":
        path, mark, query = self._url, "", ""
        if is_http(path):
            path, mark, query = path.partition("#")[0].partition("?")
        other = Address(change(path) + mark + query, self.cache, self._options)
        other._has_lost_secrets = self._has_lost_secrets
        return other

    def for_one_version(self) -> "Address":
        """Return a twin, which goes on to where this was last redirected whatever this does."""
        twin = object.__new__(Address)
        vars(twin).update(vars(self))
        return twin

    def read(self, start: int, stop: int, *, fresh: bool = False) -> Reply:
        request = Request(self._url, start, stop, fresh, None if fresh else self._moved_to)
        try:
            reply = self._client()(request)
        except PermissionError as error:
            if not self._has_lost_secrets:
                raise
            advice = (
                "a pickle holds no credentials, so open the URL with them in this process first"
            )
            raise failure(self._url, f"{error.strerror}; {advice}", errno.EACCES) from None
        self._moved_to = reply.moved_to if reply.data else None
        return reply

    def _client(self) -> Client:
        clients: dict[tuple[str, str], Client] = once(_clients, os.getpid(), dict)
        key = "/".join(self.shown.split("/")[:3]), repr(self._options)
        if (client := clients.get(key)) is None:
            client = clients.setdefault(key, self._new_client())
            _drop_oldest(clients, _MOST_CLIENTS)
        return client

    def _new_client(self) -> Client:
        if is_http(self._url):
            from kdstore.remote.http import HttpClient

            return HttpClient(self._url, self._options).read
        return StoreClient(self._url, self._options).read

    def remember(self) -> None:
        """Keep any credentials for the pickles of its index that other processes send."""
        self._remember_as(self._whereabouts())

    def _whereabouts(self) -> str:
        return repr([self._url, *service_in(self._options)])

    def _remember_as(self, name: str) -> bool:
        if is_private := public_options(self._options) != self._options:
            _private_options[name] = self._options
            _drop_oldest(_private_options, _MOST_REMEMBERED)
        return is_private

    def __reduce__(self) -> tuple[Any, ...]:
        mark = hashlib.blake2b(repr(self._options).encode(), digest_size=16, key=_SALT).hexdigest()
        is_private = self._remember_as(mark) or self._has_lost_secrets
        return _unpickled, (self._url, self.cache, public_options(self._options), mark * is_private)

    def __repr__(self) -> str:
        return f"<Address {self.shown!r}>"


def _unpickled(url: str, cache: str | None, public: dict[str, Any], mark: str) -> Address:
    address = Address(url, cache, public)
    options = _private_options.get(mark) or _private_options.get(address._whereabouts())
    if mark and options:
        return Address(url, cache, options)
    address._has_lost_secrets = bool(mark)
    return address


def _drop_oldest(items: dict[Any, Any], most: int) -> None:
    for key in list(items)[:-most]:
        items.pop(key, None)
