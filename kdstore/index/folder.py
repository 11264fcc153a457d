"""A folder's files, all mapped at once, so that nothing done to their names can take them away."""

import os
from functools import partial

from kdstore.format.manifest import MANIFEST_FEATURE, MANIFEST_NAME, Manifest, Member
from kdstore.format.schema import FEATURES
from kdstore.index.segment import LazySegments, Segment
from kdstore.storage.container import Container, MappedFile
from kdstore.support.errors import FormatError, ReplacedError


class Folder:
    def __init__(self, container: Container) -> None:
        """Raises FileNotFoundError if a member is gone."""
        self.container = container
        self.manifest = manifest = Manifest.read(container)
        folder = os.path.dirname(os.path.realpath(str(container.path)))

        def mapped(members: list[Member]) -> LazySegments:
            files = [MappedFile.open(os.path.join(folder, x.name)) for x in members]
            return LazySegments(len(files), partial(_read, container, manifest, members, files))

        self.shards, self.column_parts = mapped(manifest.shards), mapped(manifest.column_parts)


def _read(
    head: Container, manifest: Manifest, members: list[Member], files: list[MappedFile], number: int
) -> Segment:
    member, file = members[number], files[number]
    container = file.read(FEATURES)
    if container.digest != member.digest:
        raise ReplacedError(f"{file.path!r} is not the file that the manifest lists")
    segment = Segment(container)
    if member.box:
        fits = segment.geometry.space == manifest.geometry.space and segment.n <= manifest.n
        fits &= segment.shape.size == member.size
    else:
        fits = segment.n == member.size and segment.columns.keys() >= manifest.column_types.keys()
    if not fits:
        raise head.damaged(f"it does not describe {member.name!r}")
    return segment


def head_file(path: str) -> str:
    return os.path.join(path, MANIFEST_NAME) if os.path.isdir(path) else path


def open_head(path: str) -> Container:
    """An index file, or a folder's manifest."""
    head = head_file(path)
    if head != path and not os.path.exists(head):
        raise FormatError(
            f"{path!r} is not a kdstore index: it is a folder with no {MANIFEST_NAME}"
        )
    container = Container.open(head, (*FEATURES, MANIFEST_FEATURE))
    if head != path and MANIFEST_FEATURE not in container.header.requires:
        raise FormatError(
            f"{path!r} is not a kdstore index: its {MANIFEST_NAME} is an index file, not a manifest"
        )
    return container


def published_names(folder: str) -> set[str]:
    """Those of the manifest, if there is one, and of its members."""
    if not os.path.lexists(os.path.join(folder, MANIFEST_NAME)):
        return set()
    return {MANIFEST_NAME, *Manifest.read(open_head(folder)).names()}
