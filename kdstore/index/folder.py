"""Opens a folder, mapping all its files at once so that renaming or removing them does no harm."""

import os
from collections.abc import Callable

from kdstore.format.kinds import MANIFEST_NAME
from kdstore.format.manifest import Entry, FileEntry, Manifest
from kdstore.format.sources import Sources
from kdstore.index.contents import Contents
from kdstore.index.heads import folder_of, open_head
from kdstore.index.members import Content, DeletedRun, Member, MemberFile
from kdstore.storage.container import Container, MappedFile, allocate


def read_local_folder(head: Container, earlier: Contents | None) -> Contents:
    """Map a manifest's files, or share them with `earlier`. A lost one raises FileNotFoundError."""
    folder = folder_of(head)
    return read_folder(head, earlier, lambda x: MappedFile.open(os.path.join(folder, x.name)))


def read_folder(
    head: Container, earlier: Contents | None, find: Callable[[FileEntry], Content]
) -> Contents:
    """Describe what a manifest lists. `find` is called for each file that `earlier` lacks."""
    manifest = Manifest.read(head)
    files = {x.entry: x for x in earlier.files()} if earlier else {}
    members = {(x.file, x.extent, x.deleted): x for x in earlier.shards} if earlier else {}

    def file_for(entry: FileEntry) -> MemberFile:
        if entry in files:
            return files[entry]
        if entry.name:
            return MemberFile(entry, find(entry))
        content, (start, size) = allocate(entry.file_bytes), head.header.sections[entry.section]
        head.read_body(start, start + size, content)
        return files.setdefault(entry, MemberFile(entry, content))

    def member_for(entry: Entry) -> Member:
        deleted = tuple(DeletedRun(lists[number], *ends) for number, *ends in entry.deleted)
        key = file_for(entry.file), entry.extent, deleted
        return members.get(key) or Member(*key, entry.deleted_unplaced)

    lists = list(map(file_for, manifest.deletions))
    shards, listed = list(map(member_for, manifest.shards)), manifest.column_parts
    parts = None if listed is None else list(map(member_for, listed))
    return Contents(head.name, manifest.summary, shards, Sources.read(head), parts)


def published_names(folder: str) -> set[str]:
    """Return the file names of the manifest, if there is one, and of its members."""
    if not os.path.lexists(os.path.join(folder, MANIFEST_NAME)):
        return set()
    return {MANIFEST_NAME, *(x.name for x in Manifest.read(open_head(folder)).files())}
