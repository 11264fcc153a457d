"""Publishes a version of a folder, and removes the files that no version needs."""

import errno
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from kdstore.building.workspace import Workspace, write_from_memory
from kdstore.changes.member_stores import FolderStore
from kdstore.format.kinds import MANIFEST_NAME
from kdstore.format.manifest import MEMBER_NAME
from kdstore.index.contents import Contents
from kdstore.index.folder import published_names
from kdstore.index.members import Member, MemberFile
from kdstore.index.snapshot import Snapshot
from kdstore.readers.formats import require_index_name
from kdstore.storage.access import Access
from kdstore.storage.claims import TEMPORARY_NAME, remove_orphans
from kdstore.storage.container import digest_at
from kdstore.storage.draft import Blueprint
from kdstore.storage.lock import LOCK_NAME, WritersLock
from kdstore.storage.publish import Publication
from kdstore.support import system
from kdstore.support.errors import FormatError, ReplacedError

# Writing so much again with each manifest takes less time than syncing a file of its own once.
_MOST_EMBEDDED_BYTES, _MOST_EMBEDDED_IN_ALL = 64 << 10, 256 << 10


def manifest_in(folder: str) -> str:
    return os.path.join(folder, MANIFEST_NAME)


def folder_lock(folder: str) -> WritersLock:
    return WritersLock(manifest_in(folder), required=False)


def prepare(folder: str) -> None:
    """Create or sweep a build's folder, which must be new, empty or an earlier index."""
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise FileExistsError(errno.EEXIST, "Refusing to replace a file with a folder", folder)
    require_index_name(folder)
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
        system.sync_folder(os.path.dirname(folder))
    names = os.listdir(folder)
    # NFS keeps a file that is removed while open under a name of its own.
    if MANIFEST_NAME not in names and not all(
        x.startswith(".nfs")
        or any(y.fullmatch(x) for y in (MEMBER_NAME, TEMPORARY_NAME, LOCK_NAME))
        for x in names
    ):
        raise FileExistsError(errno.EEXIST, "Refusing a folder that holds other files", folder)
    with folder_lock(folder):
        sweep(folder)


def with_members_written(
    contents: Contents, store: FolderStore, *, embeds: bool = True
) -> Contents:
    """Write a file for each member in memory that the manifest is not to embed."""
    kinds = {x.file: "points" for x in contents.shards}
    room, files = _MOST_EMBEDDED_IN_ALL * embeds, {}
    unnamed = (file for file in contents.files() if not file.entry.name)
    for file in sorted(unnamed, key=lambda file: file.entry.file_bytes):
        room -= file.entry.file_bytes
        if room < 0 or file.entry.file_bytes > _MOST_EMBEDDED_BYTES:
            files[file] = store.written(kinds.get(file, "deletions"), file)
    if not files:
        return contents
    return replace(contents, shards=[_moved(x, files) for x in contents.shards])


def _moved(member: Member, files: dict[MemberFile, MemberFile]) -> Member:
    deleted = tuple(x._replace(file=files.get(x.file, x.file)) for x in member.deleted)
    if member.file not in files and deleted == member.deleted:
        return member
    return Member(files.get(member.file, member.file), member.extent, deleted, member.dead_unplaced)


def require_members(folder: str, contents: Contents) -> None:
    """Raise unless each member's file is still the one that was checked."""
    for entry in (file.entry for file in contents.files() if file.entry.name):
        if digest_at(path := os.path.join(folder, entry.name))[0] != entry.digest:
            raise ReplacedError(f"{path!r} was written again while it was being published")


def apply_access(folder: str, contents: Contents, access: Access | None) -> None:
    """Give every member file `access`, since the manifest's may have changed during a build."""
    for name in (file.entry.name for file in contents.files()):
        if access and name and Access.of(path := os.path.join(folder, name)) != access:
            with open(path, "rb") as file:
                access.give_to(file.fileno())


def write_manifest(
    folder: str,
    contents: Contents,
    access: Access | None,
    before_commit: Callable[[], None] = lambda: None,
) -> Snapshot:
    path = manifest_in(folder)
    embedded = {x.entry.section: x.container.bytes for x in contents.files() if not x.entry.name}
    packed = contents.to_manifest().pack(contents.sources.sections() | embedded)
    held = Workspace.in_memory(workers=1).hold(Blueprint.of_sections(*packed))
    with Publication(path, access=access, replaces_link=True) as output:
        head = write_from_memory(held, output, path)
        snapshot = Snapshot.of_contents(replace(contents, name=head.name), head)
        before_commit()
        output.commit()
    return snapshot


def sweep(folder: str, finished_build: str | None = None) -> None:
    """Remove the members that neither the manifest nor a build under way has a use for.

    A build has a claim from before its first member until after its manifest, and they are looked
    at in that order. So this is safe even where the folder's lock excludes no one.
    """
    if unclaimed := _unclaimed(folder, finished_build):
        try:
            published = published_names(folder)
            # Its writer may have failed to, and then a power cut could bring the one before back.
            system.sync_folder(folder)
        except (FormatError, OSError):
            return  # it may list any of them
        _remove(folder, unclaimed - published)


def sweep_after_commit(folder: str, before: Contents, after: Contents) -> None:
    """Sweep without reading the manifest, which a writer that holds a real lock knows already."""
    old, new = ({x.entry.name for x in own.files() if x.entry.name} for own in (before, after))
    _remove(folder, (old | _unclaimed(folder, None)) - new)


def _unclaimed(folder: str, finished_build: str | None) -> set[str]:
    members = list(filter(None, map(MEMBER_NAME.fullmatch, os.listdir(folder))))
    under_way = remove_orphans(folder, finished_build)
    return {member[0] for member in members if member["build"] not in under_way}


def _remove(folder: str, names: Iterable[str]) -> None:
    for name in names:
        with suppress(OSError):
            os.unlink(os.path.join(folder, name))
