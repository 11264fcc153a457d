"""Reads ranges from S3, Google Cloud Storage and whatever else fsspec has a file system for."""

import errno
from collections.abc import Mapping
from typing import Any

from kdstore.remote.credentials import scrubbed
from kdstore.remote.reply import Reply, Request, failure
from kdstore.remote.transfers import CONNECTIONS
from kdstore.support.extras import needs

_CODES = {
    FileNotFoundError: errno.ENOENT,
    NotADirectoryError: errno.ENOENT,
    IsADirectoryError: errno.EISDIR,
    PermissionError: errno.EACCES,
}


class StoreClient:
    """A file system of fsspec's, which does its own signing and retrying."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        with needs("cloud"):
            import fsspec

        self._options = options
        if url.startswith(("s3:", "s3a:")):
            pool = {"max_pool_connections": CONNECTIONS} | options.get("config_kwargs", {})
            options = {**options, "config_kwargs": pool}
        self._files = fsspec.core.url_to_fs(url, skip_instance_cache=True, **options)[0]

    def read(self, request: Request) -> Reply:
        url, start, stop = request[:3]
        try:
            data = self._files.cat_file(url, start=start, end=stop)
        except Exception as error:  # each library has kinds of its own
            if "InvalidRange" in f"{error} {error.__cause__}":  # S3's code for one past the end
                return Reply(b"", None)
            code = next((x for kind, x in _CODES.items() if isinstance(error, kind)), errno.EIO)
            cause = f"{type(error).__name__}: {error}"
        else:
            return Reply(data, start + len(data) if 0 < len(data) < stop - start else None)
        # Raised out here so as to have no context, which could quote credentials.
        raise failure(url, scrubbed(cause, url, self._options)[:400], code)
