"""Tells the storage options that may be shown from those that may grant access."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from kdstore.support.paths import without_secrets

# These say where to connect and how, but grant nothing.
_WHERE = "account_name", "endpoint_url"
_PUBLIC = {
    *_WHERE,
    *("client_kwargs", "region_name", "use_ssl", "project"),
    *("anon", "profile", "requester_pays", "attempts", "cafile", "timeout"),
}


def public_options(options: Mapping[str, Any]) -> dict[str, Any]:
    def shown(value: Any) -> Any:
        if isinstance(value, Mapping):
            return public_options(value)
        return without_secrets(value) if isinstance(value, str) and "://" in value else value

    return {
        name: shown(value)
        for name, value in options.items()
        if name in _PUBLIC or (name, value) == ("token", "anon")
    }


def service_in(options: Mapping[str, Any]) -> list[Any]:
    """Return what tells one service's bucket from another's of the same name."""
    public = public_options(options)
    return [(public | (public.get("client_kwargs") or {})).get(name) for name in _WHERE]


def scrubbed(message: str, url: str, options: Mapping[str, Any]) -> str:
    """Take any secret of a URL or of its options out of another library's message."""
    parts = urlsplit(url)
    secrets = set(_texts_in(options)) - set(_texts_in(public_options(options)))
    for secret in sorted(filter(None, {*secrets, parts.query, parts.password}), key=len)[::-1]:
        message = message.replace(secret, "...")
    return message


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for item in value.values():
            yield from _texts_in(item)
