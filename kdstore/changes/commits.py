"""Builds of folders, and updates of folders and files: each is one atomic, durable commit."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from kdstore.building.one_file import require_unlisted_index
from kdstore.building.options import Options
from kdstore.building.saving import as_one_index, with_compress
from kdstore.building.workspace import Workspace
from kdstore.changes import folder as folders
from kdstore.changes.change import Change, changeable, first_contents
from kdstore.changes.column_change import ColumnChange
from kdstore.changes.conflicts import Version, rebuilt_or_restored, require_no_conflict
from kdstore.changes.member_stores import FolderStore, SpillingStore
from kdstore.changes.merging import compacted
from kdstore.changes.migration import migrated
from kdstore.index.contents import Contents
from kdstore.index.heads import folder_of, head_file, holds, real_head_path
from kdstore.index.snapshot import Snapshot
from kdstore.storage.access import Access
from kdstore.storage.draft import Blueprint
from kdstore.storage.lock import WritersLock
from kdstore.storage.publish import Publication
from kdstore.support import system
from kdstore.support.cleanup import on_failure
from kdstore.support.errors import ReplacedError


class Destination(NamedTuple):
    """The index that a change is for."""

    path: str
    given: Version | None = None  # if the caller gave a tree


def build_folder(data: Any, folder: str, options: Options, workspace: Workspace) -> Snapshot:
    if not os.path.lexists(folder):
        on_failure(partial(os.rmdir, folder))
    folders.prepare(folder)
    with store_in(folder, workspace) as store:
        contents = folders.with_members_written(
            first_contents(data, options, repr(folder), store), store
        )
        with folders.folder_lock(folder):
            access = Access.of(folders.manifest_in(folder))
            folders.apply_access(folder, contents, access)
            snapshot = folders.write_manifest(folder, contents, access)
    with suppress(OSError):
        folders.sweep(folder)
    return snapshot


def update(destination: Destination, change: Change, workspace: Workspace) -> Snapshot:
    with _lock_on(destination):
        latest = _latest(destination)
        change = change.with_rows_below((destination.given or latest).n, latest.contents.key)
        if destination.given and destination.given.digest != latest.digest:
            require_no_conflict(change, destination.given, latest)
        if not latest.is_folder:
            return _commit_to_file(latest, partial(_changed_file, change), workspace)
        return _commit_to_folder(latest, change.merged, workspace)


def compact(destination: Destination, compress: bool | None, workspace: Workspace) -> Snapshot:
    def for_folder(before: Contents, store: FolderStore) -> Contents:
        return compacted(with_compress(migrated(before, store), compress), store)

    def for_file(before: Contents, digest: bytes, store: SpillingStore) -> Blueprint:
        return as_one_index(
            with_compress(before, compress),
            before.summary.history.committed(digest),
            store.workspace,
        )

    with _lock_on(destination):
        latest = _latest(destination)
        if latest.is_folder:
            return _commit_to_folder(latest, for_folder, workspace)
        is_unchanged = compress in (None, latest.contents.style.compress)
        return latest if is_unchanged else _commit_to_file(latest, for_file, workspace)


def _changed_file(
    change: Change, before: Contents, digest: bytes, store: SpillingStore
) -> Blueprint | None:
    """Plan the changed file that follows the one of that digest; None if nothing changes."""
    workspace = store.workspace
    if change.set_columns and before.shards and not change.changes_rows:
        new_columns = ColumnChange.of(change.set_columns, before, workspace.room)
        if new_columns.keeps_slots(before):
            return new_columns.as_one_index(
                before, workspace, history=before.summary.history.committed(digest)
            )
        after = new_columns.applied(migrated(before, store), store)
    elif (after := change.applied(before, store)) is before:
        return None
    return as_one_index(after, after.summary.history.committed(digest), workspace)


def _lock_on(destination: Destination) -> WritersLock:
    os.stat(destination.path)  # or the error would be about a lock
    return WritersLock(real_head_path(head_file(destination.path)), required=True)


def _latest(destination: Destination) -> Snapshot:
    """Open what the path holds, and refuse it unless commits led there from the caller's tree."""
    given = destination.given
    latest = Snapshot.latest_at(destination.path, given and given.snapshot)
    if given is None or given.digest == latest.digest:
        return latest
    if not latest.contents.summary.history.follows(given.history, given.digest):
        raise rebuilt_or_restored(latest)
    return latest


@contextmanager
def store_in(folder: str, workspace: Workspace) -> Iterator[FolderStore]:
    with workspace.in_folder(folder) as workspace:
        store = FolderStore(workspace, folder, Access.of(folders.manifest_in(folder)))
        # After a failure, even one whose outcome is unknown, the manifest says what stays.
        on_failure(partial(folders.sweep, folder, store.build))
        yield store
        with suppress(OSError):
            store.release()


def _commit_to_folder(
    latest: Snapshot, make: Callable[[Contents, FolderStore], Contents], workspace: Workspace
) -> Snapshot:
    assert latest.file is not None
    folder, before = folder_of(latest.file), changeable(latest)
    with store_in(folder, workspace) as store:
        after = make(before, store)
        if after is before:
            system.sync_folder(folder)  # what is acknowledged here may be another's unsynced commit
            folders.sweep(folder)
            return latest
        summary = after.summary._replace(history=after.summary.history.committed(latest.digest))
        after = folders.with_members_written(replace(after, summary=summary), store)
        snapshot = folders.write_manifest(
            folder, after, store.access, partial(_require_still, latest)
        )
    with suppress(OSError):
        folders.sweep_after_commit(folder, before, after)
    return snapshot


def _commit_to_file(
    latest: Snapshot,
    plan: Callable[[Contents, bytes, SpillingStore], Blueprint | None],
    workspace: Workspace,
) -> Snapshot:
    assert latest.file is not None
    path, before = str(latest.file.path), changeable(latest)
    for name in {path, os.path.realpath(path)}:
        require_unlisted_index(name, os.stat(path))
    with (
        Publication(path) as output,
        workspace.in_folder(output.folder) as workspace,
    ):
        store = SpillingStore(workspace, path)
        if (blueprint := plan(before, latest.digest, store)) is None:
            system.sync_folder(output.folder)
            return latest
        snapshot = Snapshot.of_file(store.workspace.write(blueprint, output, path))
        _require_still(latest)
        output.commit()
    return snapshot


def _require_still(latest: Snapshot) -> None:
    """Raise if the index was replaced by something that takes no lock, such as `mv`."""
    assert latest.file is not None
    path = str(latest.file.path)
    if not (os.path.exists(path) and holds(path, latest.digest, latest.file)):
        raise ReplacedError(f"{path!r} was replaced during this update, which has not been made")
