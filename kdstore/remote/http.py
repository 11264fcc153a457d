"""Reads ranges over HTTP and HTTPS, as section 14 of RFC 9110 describes them."""

import errno
import logging
import random
import re
import ssl
import time
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urljoin

import urllib3
from urllib3.util import Url, parse_url

from kdstore.remote.reply import UNFIT_ANSWER, Reply, Request, failure, web_page
from kdstore.remote.transfers import CONNECTIONS
from kdstore.support.paths import without_secrets

_DEFAULTS: dict[str, Any] = {"headers": {}, "timeout": 20.0, "attempts": 5, "cafile": None}
_MOST_REDIRECTS, _MOST_REDIRECT_BYTES = 5, 1 << 16
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 10.0
_BUSY, _MOST_QUEUED_TRIES = (429, 503), 100
_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19}|\*)", re.IGNORECASE)
_CODES = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}


class _Passing(Exception):
    """A failure that another attempt may not meet."""

    def __init__(self, cause: str, status: int | None = None, wait: float | None = None) -> None:
        self.cause, self.status, self.wait = cause, status, wait


def _hide_secrets(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], urllib3.exceptions.HeaderParsingError):
        record.msg, record.args, record.exc_info = "A reply has a malformed header", (), None
    return True


# Its warning about a malformed header quotes the URL, and any that the reply redirects to.
logging.getLogger("urllib3.connection").addFilter(_hide_secrets)


class HttpClient:
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        if unknown := sorted(options.keys() - _DEFAULTS):
            raise ValueError(
                f"storage_options has {unknown[0]!r}, but HTTP takes only {', '.join(_DEFAULTS)}"
            )
        options = _DEFAULTS | dict(options)
        self._headers, self._attempts = _checked_headers(options["headers"]), options["attempts"]
        if type(self._attempts) is not int or self._attempts < 1:
            raise ValueError(f"attempts must be a whole number from 1, not {self._attempts!r:.80}")
        self._pool = _pool_for(
            _parsed(url),
            maxsize=CONNECTIONS,
            timeout=urllib3.Timeout(connect=options["timeout"], read=options["timeout"]),
            ssl_context=_trusting(options["cafile"]),
        )
        self._last_served = 0.0

    def read(self, request: Request) -> Reply:
        """Read a range, in parts if the server limits their size."""
        parts, reply = [], self._retried(request)
        while (start := request.start + len(reply.data)) < min(request.stop, reply.file_bytes or 0):
            parts.append(reply.data)
            reply = self._retried(request := request._replace(start=start, moved_to=reply.moved_to))
        return reply._replace(data=b"".join([*parts, reply.data]))

    def _retried(self, request: Request) -> Reply:
        if request.moved_to:
            with suppress(_Passing, OSError):  # as when its signature has expired
                return self._attempt(request)
        failures, tries, since = 0, 0, time.monotonic()
        while True:
            try:
                return self._attempt(request._replace(moved_to=None))
            except _Passing as passing:
                cause, status, wait = passing.cause, passing.status, passing.wait
            # A server that limits connections or their rate is serving our other requests.
            is_queued = status in _BUSY and self._last_served > since and tries < _MOST_QUEUED_TRIES
            failures, tries, since = failures + (not is_queued), tries + 1, time.monotonic()
            if failures == self._attempts:
                code = UNFIT_ANSWER if status and status not in _BUSY else errno.EIO
                raise failure(request.url, f"{cause}, after {tries} attempt(s)", code)
            backoff = _FIRST_WAIT * 2 ** min(tries - 1, 8)
            time.sleep(
                min(wait or min(backoff, _LONGEST_WAIT) * random.uniform(0.5, 1), _LONGEST_WAIT)
            )

    def _attempt(self, request: Request) -> Reply:
        """Make a request and follow its redirects. urllib3 would log each URL, query and all."""
        own, private = _parsed(request.url), dict(self._headers)
        if own.auth:
            private |= urllib3.make_headers(basic_auth=unquote(own.auth))
        span = f"bytes={request.start}-{request.stop - 1}"
        public = {"Range": span, "Accept-Encoding": "identity"}
        if request.is_fresh:
            public["Cache-Control"] = "no-cache"
        home = own._replace(auth=None)
        target = parse_url(request.moved_to) if request.moved_to else home
        for _ in range(_MOST_REDIRECTS + 1):
            is_home = (target.scheme, target.netloc) == (own.scheme, own.netloc)
            found = self._get(
                target, private | public if is_home else public, request, target != home
            )
            if isinstance(found, Reply):
                self._last_served = time.monotonic()
                return found._replace(moved_to=None if target == home else target.url)
            target = _redirected(target, found, request.url)
        raise failure(request.url, "the server redirects without end", UNFIT_ANSWER)

    def _get(
        self, target: Url, headers: dict[str, str], request: Request, is_moved: bool
    ) -> Reply | str:
        """Return the reply, or where the server redirects to."""
        try:
            response = self._pool.urlopen(
                "GET",
                target.url,
                headers=headers,
                retries=False,
                redirect=False,
                preload_content=False,
                decode_content=False,
            )
            try:
                if not (location := response.get_redirect_location()):
                    return _reply_in(response, request, is_moved)
                response.read(_MOST_REDIRECT_BYTES)  # so that the connection can be used again
                return location
            finally:
                response.close()  # which drops the connection if any of the body is unread
                response.release_conn()
        except urllib3.exceptions.HTTPError as error:
            reason = error
        # Raised out here so as to have no context, since urllib3's errors quote the URL.
        raise _translated(reason, request.url)


def _redirected(source: Url, location: str, url: str) -> Url:
    target = Url()
    with suppress(ValueError):
        target = parse_url(urljoin(source.url, location))
    if target.scheme not in ("http", "https") or not target.host:
        raise failure(url, "the server redirects to what is not an HTTP URL")
    if (source.scheme, target.scheme) == ("https", "http"):
        raise failure(url, "the server redirects from HTTPS to HTTP, which is not verified")
    return target._replace(auth=None)


def _reply_in(response: Any, request: Request, is_moved: bool) -> Reply:
    """Read a response's body, but only if its headers show it to be what was asked for."""
    (url, start, stop), status, headers = request[:3], response.status, response.headers
    answer = f"the server answered with status {status}"
    if status in (408, 429) or status >= 500:
        wait = None
        with suppress(urllib3.exceptions.InvalidHeader):
            wait = urllib3.Retry().get_retry_after(response)
        raise _Passing(answer, status, wait)
    if status == 416:
        return Reply(b"", None)
    if status not in (200, 206):
        raise failure(url, answer, _CODES.get(status, UNFIT_ANSWER))
    if (status == 200 or is_moved) and "html" in headers.get("Content-Type", ""):
        raise web_page(url)
    if (coding := headers.get("Content-Encoding", "identity").lower()) != "identity":
        raise failure(url, f"the server compresses its reply ({coding!r:.40}); turn that off")
    if status == 200:  # as a server may answer a range that covers the whole file
        first, end, size = 0, response.length_remaining, response.length_remaining
        if start or end is None or end > stop:
            raise failure(url, "the server ignores ranges: use another, or download the index")
    else:
        found = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", "").strip())
        first, end = (int(found[1]), int(found[2]) + 1) if found else (-1, -1)
        size = int(found[3]) if found and found[3] != "*" else None
        if first != start or not start < end <= stop:
            raise failure(url, "the server sent another range than was asked for")
    data = response.read(end - first + 1) if end else b""
    if len(data) != end - first:
        raise _Passing("the reply's length was not the one that it gave")
    return Reply(data, size)


def _translated(reason: Any, url: str) -> Exception:
    errors = urllib3.exceptions
    if isinstance(reason, errors.ProxyError):
        return _Passing("the proxy could not be used")
    if isinstance(reason, errors.SSLError):
        if isinstance(cause := reason.args[0], ssl.SSLCertVerificationError):
            return failure(url, f"its certificate could not be verified: {cause.verify_message}")
        return _Passing(f"TLS failed ({getattr(cause, 'reason', None) or 'no reason given'})")
    if isinstance(reason, errors.NewConnectionError):
        return _Passing(f"no connection was made ({getattr(reason.__cause__, 'strerror', '')})")
    if isinstance(reason, errors.TimeoutError):
        return _Passing("the server did not answer in time")
    if isinstance(reason, errors.LocationValueError):
        return failure(url, "its host's name is not valid")
    return _Passing("the connection broke")


def _parsed(url: str) -> Url:
    with suppress(ValueError):  # which would quote it
        if (parts := parse_url(url)).host:
            return parts
    raise ValueError(f"{without_secrets(url)!r:.200} is not a valid URL")


def _checked_headers(headers: Any) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise TypeError("the headers in storage_options must be a mapping")
    for name, value in headers.items():
        if not (isinstance(value, str) and value.isascii() and value.isprintable()):
            raise ValueError(f"the header {name!r:.80} must be one line of ASCII text")
    return dict(headers)


def _trusting(cafile: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=cafile)
    except OSError as error:
        raise ValueError(f"the cafile {cafile!r:.200} cannot be read: {error.strerror}") from None


def _pool_for(url: Url, **settings: Any) -> urllib3.PoolManager:
    proxy = urllib.request.getproxies().get(url.scheme or "")
    if not proxy or urllib.request.proxy_bypass(url.netloc or ""):
        return urllib3.PoolManager(**settings)
    parts = _parsed(proxy if "://" in proxy else f"http://{proxy}")
    headers = urllib3.make_headers(proxy_basic_auth=parts.auth and unquote(parts.auth))
    return urllib3.ProxyManager(parts._replace(auth=None).url, proxy_headers=headers, **settings)
