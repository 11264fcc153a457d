"""What a client gives for a range, or raises."""

import errno
from typing import NamedTuple

from kdstore.support.paths import without_secrets


class Reply(NamedTuple):
    data: bytes  # which is short only if the file ends there
    file_bytes: int | None


class WebPageError(OSError):
    @classmethod
    def at(cls, url: str) -> "WebPageError":
        cause = "the server sent a web page, such as a login page or a listing, and not an index"
        return cls(errno.EIO, cause, without_secrets(url))


def failure(url: str, cause: str, code: int = errno.EIO) -> OSError:
    return OSError(code, cause, without_secrets(url))
