"""What a client is asked for, and what it gives or raises."""

import errno
from typing import NamedTuple

from kdstore.support.paths import without_secrets

# The code of an answer that another path on the same server might not get.
UNFIT_ANSWER = errno.EPROTO


class Request(NamedTuple):
    url: str
    start: int
    stop: int
    is_fresh: bool  # so no cache on the way may answer
    moved_to: str | None  # where the server last redirected it


class Reply(NamedTuple):
    data: bytes  # which is short only if the file ends there
    file_bytes: int | None
    moved_to: str | None = None


def failure(url: str, cause: str, code: int = errno.EIO) -> OSError:
    return OSError(code, cause, without_secrets(url))


def web_page(url: str) -> OSError:
    cause = "the server sent a web page, such as a login page or a listing, and not an index"
    return failure(url, cause, UNFIT_ANSWER)
