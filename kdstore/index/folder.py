"""A folder's files, all mapped at once, so that nothing done to their names can take them away."""

import os

from kdstore.format.columns import PART_FEATURE
from kdstore.format.manifest import (
    DELETIONS_FEATURE,
    MANIFEST_FEATURE,
    MANIFEST_FEATURES,
    MANIFEST_NAME,
    Entry,
    FileEntry,
    Manifest,
)
from kdstore.format.sources import Sources
from kdstore.index.contents import Contents
from kdstore.index.members import MEMBER_FEATURES, Deleted, Member, MemberFile
from kdstore.storage.container import Container, MappedFile, allocate, digest_at
from kdstore.support.errors import FormatError


def read_folder(head: Container, earlier: Contents | None) -> Contents:
    """It shares what it can with an earlier version. Raises FileNotFoundError if a file is gone."""
    manifest, folder = Manifest.read(head), folder_of(head)
    files = {x.entry: x for x in earlier.files()} if earlier else {}
    members = {(x.file, x.extent, x.deleted): x for x in earlier.shards} if earlier else {}

    def file_for(entry: FileEntry) -> MemberFile:
        if entry in files:
            return files[entry]
        if entry.name:
            return MemberFile(entry, MappedFile.open(os.path.join(folder, entry.name)))
        content, (start, size) = allocate(entry.file_bytes), head.header.sections[entry.section]
        head.read_body(start, start + size, content)
        return files.setdefault(entry, MemberFile(entry, content))

    def member_for(entry: Entry) -> Member:
        deleted = tuple(Deleted(lists[number], *ends) for number, *ends in entry.deleted)
        key = file_for(entry.file), entry.extent, deleted
        return members.get(key) or Member(*key)

    lists = list(map(file_for, manifest.deletions))
    shards, parts = (list(map(member_for, x)) for x in (manifest.shards, manifest.column_parts))
    return Contents(head.name, manifest.summary, shards, parts, Sources.read(head))


def folder_of(head: Container) -> str:
    return os.path.dirname(own_file(str(head.path)))


def own_file(path: str) -> str:
    """The real path of an index's file or manifest, which is what a commit replaces.

    A manifest belongs to the folder that it is in, even if it is a link, as in DVC's copies.
    """
    folder, name = os.path.split(path)
    if name == MANIFEST_NAME:
        return os.path.join(os.path.realpath(folder), name)
    return os.path.realpath(path)


def is_manifest(head: Container) -> bool:
    return MANIFEST_FEATURE in head.header.requires


def head_file(path: str) -> str:
    return os.path.join(path, MANIFEST_NAME) if os.path.isdir(path) else path


def holds(path: str, digest: bytes, head: Container | None) -> bool:
    """Whether a path has the index of that digest, and if it is open, of its size too."""
    try:
        found, size = digest_at(head_file(path))
    except (FormatError, IsADirectoryError):
        return False
    return found == digest and (head is None or size == len(head.bytes))


def open_head(path: str) -> Container:
    """An index file, or a folder's manifest."""
    head, cause = head_file(path), None
    if head != path and not os.path.exists(head):
        cause = f"it is a folder with no {MANIFEST_NAME}"
    else:
        container = Container.open(head, (*MEMBER_FEATURES, *MANIFEST_FEATURES))
        if head != path and not is_manifest(container):
            cause = f"its {MANIFEST_NAME} is an index file, not a manifest"
        elif {PART_FEATURE, DELETIONS_FEATURE} & set(container.header.requires):
            cause = "it is one of a folder's files; open the folder"
    if cause:
        raise FormatError(f"{path!r} is not a kdstore index: {cause}")
    return container


def published_names(folder: str) -> set[str]:
    """Those of the manifest, if there is one, and of its members."""
    if not os.path.lexists(os.path.join(folder, MANIFEST_NAME)):
        return set()
    return {MANIFEST_NAME, *(x.name for x in Manifest.read(open_head(folder)).files())}
