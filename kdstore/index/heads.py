"""The file that an index's path leads to: the index itself, or a folder's manifest."""

import os

from kdstore.format.kinds import (
    COLUMN_PART,
    DELETIONS,
    MANIFEST,
    MANIFEST_FEATURES,
    MANIFEST_NAME,
    MEMBER_FEATURES,
)
from kdstore.storage.container import Container, digest_at
from kdstore.support.errors import FormatError

HEAD_FEATURES = (*MEMBER_FEATURES, *MANIFEST_FEATURES)


def folder_of(head: Container) -> str:
    return os.path.dirname(real_head_path(str(head.path)))


def real_head_path(path: str) -> str:
    """Return the real path of an index's file or manifest, which is what a commit replaces.

    A manifest belongs to the folder that it is in, even if it is a link, as in DVC's copies.
    """
    folder, name = os.path.split(path)
    if name == MANIFEST_NAME:
        return os.path.join(os.path.realpath(folder), name)
    return os.path.realpath(path)


def is_manifest(head: Container) -> bool:
    return MANIFEST in head.header.requires


def head_file(path: str) -> str:
    return os.path.join(path, MANIFEST_NAME) if os.path.isdir(path) else path


def holds(path: str, digest: bytes, head: Container | None) -> bool:
    """Return whether a path has the index of that digest and, given `head`, of its size too."""
    try:
        found, size = digest_at(head_file(path))
    except (FormatError, IsADirectoryError):
        return False
    return found == digest and (head is None or size == len(head.bytes))


def open_head(path: str) -> Container:
    """Open an index file, or a folder's manifest."""
    head = head_file(path)
    if head != path and not os.path.exists(head):
        raise _not_an_index(path, f"it is a folder with no {MANIFEST_NAME}")
    container = Container.open(head, HEAD_FEATURES)
    if head != path and not is_manifest(container):
        raise _not_an_index(path, f"its {MANIFEST_NAME} is an index file, not a manifest")
    return require_head(container, path)


def require_head(container: Container, path: str) -> Container:
    if {COLUMN_PART, DELETIONS} & set(container.header.requires):
        raise _not_an_index(path, "it is one of a folder's files; open the folder")
    return container


def _not_an_index(path: str, cause: str) -> FormatError:
    return FormatError(f"{path!r} is not a kdstore index: {cause}")
