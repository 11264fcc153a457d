"""Builds one index from the caller's data, in memory or in a file."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kdstore.building.new_points import NewPoints
from kdstore.building.options import Options
from kdstore.building.tree_build import TreeBuild
from kdstore.building.workspace import Workspace
from kdstore.format.kinds import MANIFEST_NAME
from kdstore.format.manifest import MEMBER_NAME
from kdstore.format.sources import Sources
from kdstore.index.folder import published_names
from kdstore.index.snapshot import Snapshot
from kdstore.index.source_files import with_files
from kdstore.readers.formats import require_index_name
from kdstore.storage.access import Access
from kdstore.storage.container import Container
from kdstore.storage.draft import Blueprint
from kdstore.storage.lock import WritersLock
from kdstore.storage.publish import Publication, require_index
from kdstore.support.cleanup import releases_on_failure
from kdstore.support.errors import FormatError, ReplacedError


@releases_on_failure
def build_in_memory(data: Any, options: Options) -> Container:
    workspace = Workspace.in_memory(options.workers)
    return workspace.hold(_plan(data, options, workspace))


def build_file(data: Any, path: str, options: Options, workspace: Workspace) -> Snapshot:
    """Write the index, and commit it only once it has been opened."""
    with index_publication(path) as output, workspace.in_folder(output.folder) as workspace:
        return Snapshot.of_file(workspace.write(_plan(data, options, workspace), output, path))


def _plan(data: Any, options: Options, workspace: Workspace) -> Blueprint:
    source = NewPoints(data, options, workspace)
    build = TreeBuild(source, source.style, workspace)
    if workspace.scratch and not options.reading.skip_invalid:
        workspace.require_room(build.least_disk_bytes(), "the index and its scratch")
    build.gather()
    values = source.values()
    has_columns = bool(values.types)
    sources = with_files(Sources(), source.files_read(), with_columns=has_columns, is_append=False)
    return build.as_file(
        values, with_row_index=has_columns, others=sources.sections(), metadata=options.metadata
    )


@contextmanager
def index_publication(path: str, copied: bytes | None = None) -> Iterator[Publication]:
    """Yield a new index file, and commit it after any update under way, which would undo it.

    Given the digest that was `copied` from this path, it refuses to undo later commits there.
    """
    with suppress(FileNotFoundError):  # the path itself, which may be a link out of a folder
        require_unlisted_index(path, os.stat(path))
    require_index_name(path)
    with unlisted_publication(path) as output:
        yield output
        output.write_back()
        with WritersLock(os.path.realpath(path), required=False):
            if copied and _has_commits_after(path, copied):
                raise ReplacedError(
                    f"{path!r} has been updated since this tree was opened, and saving over it "
                    "would undo that: start from tree.latest(), or save elsewhere"
                )
            output.commit()


def _has_commits_after(path: str, digest: bytes) -> bool:
    with suppress(FileNotFoundError, FormatError):
        found = Snapshot.open(path)
        return found.digest != digest and found.contents.summary.history.commits > 0
    return False


def unlisted_publication(path: str, access: Access | None = None) -> Publication:
    """Return a publication that refuses to replace a file that a folder's manifest lists."""
    return Publication(path, check_replaced=require_unlisted_index, access=access)


def require_unlisted_index(path: str, status: os.stat_result) -> None:
    require_index(path, status)
    folder, name = os.path.split(path)
    may_be_listed = name == MANIFEST_NAME or MEMBER_NAME.fullmatch(name)
    with suppress(FormatError):  # a damaged folder is there to be replaced
        if may_be_listed and name in published_names(folder):
            message = "Refusing to replace a published file of a folder; write to the folder"
            raise FileExistsError(errno.EEXIST, message, path)
