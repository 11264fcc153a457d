"""Where a remote file is, and how to read ranges of it without showing its credentials."""

import hashlib
import os
import posixpath
from collections.abc import Callable, Mapping
from typing import Any, Self
from urllib.parse import quote

from kdstore.remote.credentials import public_options
from kdstore.remote.reply import Reply
from kdstore.remote.stores import StoreClient
from kdstore.support.forks import once
from kdstore.support.paths import PathLike, absolute_path, without_secrets

# Takes a URL and the ends of a range, and whether caches on the way must not answer.
Client = Callable[[str, int, int, bool], Reply]

# Both are by a token for the options. A pickle holds the token, so this process and its forks can
# find the options again. A child needs clients of its own, and must not close its parent's.
_options: dict[bytes, dict[str, Any]] = {}
_clients: dict[tuple[int, str, bytes], Client] = {}
_SALT = os.urandom(16)


class Address:
    def __init__(self, url: str, cache: str | None, options: Mapping[str, Any]) -> None:
        self._url, self.cache, self._options = url, cache, dict(options)
        self.shown = without_secrets(url)
        self._token = hashlib.blake2b(repr(self._options).encode(), key=_SALT).digest()[:16]
        _options[self._token] = self._options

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

    def child(self, name: str) -> "Address":
        """Return the address of a file in this folder. It has the same query, which may sign it."""
        return self._with_path(lambda path: f"{path.rstrip('/')}/{quote(name, safe='')}")

    def sibling(self, name: str) -> "Address":
        return self._with_path(posixpath.dirname).child(name)

    def _with_path(self, change: Callable[[str], str]) -> "Address":
        path, mark, query = self._url.partition("#")[0].partition("?")
        return Address(change(path) + mark + query, self.cache, self._options)

    def read(self, start: int, stop: int, *, fresh: bool = False) -> Reply:
        key = os.getpid(), self._url.partition("/")[0] + self.shown.split("/")[2], self._token
        client: Client = once(_clients, key, self._new_client)
        return client(self._url, start, stop, fresh)

    def _new_client(self) -> Client:
        if self._url.lower().startswith(("http:", "https:")):
            from kdstore.remote.http import HttpClient

            return HttpClient(self._url, self._options).read
        return StoreClient(self._url, self._options).read

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._url, self.cache, self._token, public_options(self._options))

    def __repr__(self) -> str:
        return f"<Address {self.shown!r}>"


def _unpickled(url: str, cache: str | None, token: bytes, public: dict[str, Any]) -> Address:
    return Address(url, cache, _options.get(token, public))
