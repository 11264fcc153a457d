"""Checks and normalises the caller's paths."""

import os
import re
from typing import TypeAlias

PathLike: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

# With one slash too, which is what pathlib makes of two; and chained, as in "cache::s3://".
_URL = r"(?:[A-Za-z][A-Za-z0-9+.-]+::)*[A-Za-z][A-Za-z0-9+.-]+:/"


# A user and a password, even one with an unescaped slash.
_USER = r"(?s)(?<=:/)(/?)(?:[^/?#]*@|[^/?#:\[]+:(?!\d*(?:[/?#]|$)).*@)"


def is_url(name: str) -> bool:
    return ":" in name and re.match(_URL, name) is not None


def is_http(url: str) -> bool:
    return re.match(r"(?i)(?:[^/]*::)?https?:", url) is not None


def without_secrets(name: str) -> str:
    """Return a path or a URL as it may be shown: with no user, and no query, which may sign it."""
    if not is_url(name):
        return name
    query = (
        r"[?#].*" if is_http(name) else r"\?[^/]*=.*"
    )  # in a bucket, a name may have either mark
    return re.sub(f"{_USER}|{query}", r"\1", name)


def local_path(path: PathLike) -> str:
    name = os.fsdecode(path)
    if not name:
        raise ValueError("the path is empty")
    if is_url(name):
        raise ValueError(
            f"{without_secrets(name)!r:.200} is a URL, from which only an index can be read: "
            "give a local or mounted path, and copy the files to or from there"
        )
    return os.path.expanduser(name) if name[0] == "~" else name


def absolute_path(path: PathLike) -> str:
    name = local_path(path)
    # Not abspath: it would cancel "link/.." as text, and so name another file.
    if os.pardir in name.split(os.sep):
        return os.path.join(os.path.realpath(os.path.dirname(name)), os.path.basename(name))
    return os.path.abspath(name)
